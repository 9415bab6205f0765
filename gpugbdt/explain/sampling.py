"""Estimates the effects of the inputs of derived columns, by predicting rows in which some are unknown.

The players are the plan's `operands`, and then all other columns as one. A draw is a coalition of known
players, and a background row that stands in for the rest. A player's effect is the change in the score when
it joins the coalition, and a pair's is the second difference. Each player is known with a probability that
is uniform over the draws, so the mean effect estimates the Shapley value.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array, Derivation
from ..data import Source, as_float64, dense, program, reading_of
from ..data.schema import Schema
from ..formulas.sampling import mix
from ..model.forest import Forest
from .background import BACKGROUND_ROWS
from .plan import ShapPlan

# Neighbouring rounds learn much the same, so a large forest's rounds are split into parts that share the
# draws. Its errors then average out over the parts, at a fraction of the cost. The number of parts is a
# power of two, which keeps a background row with its mirror image and with both of its coalitions.
_MAX_PARTS, _ROUNDS_PER_PART = 8, 16


class Effects(NamedTuple):
    """Int64 multiples of the plan's `unit`."""

    mean: Array  # (rows, players, outputs)
    size: Array  # the same, of the effects' magnitudes
    pairs: Array  # (rows, pairs of players, outputs), ordered as `itertools.combinations`; or of no pairs


class _Part(NamedTuple):
    forest: Forest  # some rounds, on the features that the derivation gives
    derivation: Derivation
    known: np.ndarray  # bool (players, draws)
    background: np.ndarray  # (inputs, draws)


class Sampler:
    """The draws are fixed, so a row's effects depend on nothing but the row."""

    def __init__(self, forest: Forest, schema: Schema, plan: ShapPlan, background: np.ndarray) -> None:
        operands, indices, _ = reading_of(schema)
        self.inputs, derivation = program(schema, indices, plan.features.tolist())
        self.n_players, self.unit = len(plan.operands) + 1, plan.unit
        player = np.full(len(schema.columns), len(plan.operands))
        player[plan.operands] = np.arange(len(plan.operands))
        self.player = player[operands.column_of_feature[self.inputs]]  # of each input

        # Each background row gets a coalition and its complement, which makes the draws exact for pairs.
        rows = np.arange(BACKGROUND_ROWS)
        chance = (rows + 0.5) / BACKGROUND_ROWS
        known = mix.function(np.arange(self.n_players)[:, None], rows) < chance * 2.0**32
        known, background = np.c_[known, ~known], np.r_[background, background]

        n_parts = _MAX_PARTS
        while n_parts > 1 and forest.n_rounds < n_parts * _ROUNDS_PER_PART:
            n_parts //= 2
        feature = np.where(forest.feature < 0, -1, np.searchsorted(plan.features, forest.feature))
        forest = replace(forest, n_features=len(plan.features), feature=feature)
        self.parts = [
            _Part(
                forest.take_rounds(np.arange(first, forest.n_rounds, n_parts)),
                derivation,
                known[:, first::n_parts],
                background[first::n_parts, self.inputs].T,
            )
            for first in range(n_parts)
        ]

    def effects(self, backend: Backend, operands: Source, rows: slice, pairs: bool) -> Effects:
        """`operands` has the features of `reading_of(schema).operands`."""
        xp, block = backend.xp, as_float64(dense(operands).read(backend, rows, self.inputs)).T
        players = range(self.n_players)
        couples = np.array(list(itertools.combinations(players, 2)) if pairs else [], np.int64).reshape(-1, 2)
        part = self.parts[0]
        width = max(len(self.inputs), part.derivation.n_slots, len(self.unit))
        cells = width * part.known.shape[1] * (1 + len(players) + len(couples))
        step, n_rows, found = max(backend.block_cells // cells, 1), block.shape[1], []
        for first in range(0, n_rows, step):
            some = block[:, first : min(first + step, n_rows)]
            by_part = [self._part_effects(backend, part, some, couples) for part in self.parts]
            found.append([xp.permute_dims(sum(terms), (2, 1, 0)) for terms in zip(*by_part, strict=True)])
        return Effects(*(xp.concat(pieces) for pieces in zip(*found, strict=True)))

    def _part_effects(self, backend: Backend, part: _Part, block: Array, couples: np.ndarray) -> list[Array]:
        """The fields of `Effects`, each as (outputs, players or pairs, rows)."""
        xp, n = backend.xp, self.n_players
        # Each coalition as drawn, then with each player switched, then with each pair switched.
        one = np.eye(n, dtype=bool)
        switched = np.c_[np.zeros(n, bool), one, one[:, couples[:, 0]] | one[:, couples[:, 1]]]
        known = backend.asarray((switched[:, :, None] ^ part.known[:, None, :])[self.player, :, :, None])
        unknown = backend.asarray(part.background[:, None, :, None])
        mixed = xp.where(known, block[:, None, None, :], unknown)  # (inputs, switches, draws, rows)
        features = backend.derive(part.derivation, xp.reshape(mixed, (mixed.shape[0], -1)).T)
        score = xp.zeros((len(self.unit), features.shape[0]), dtype=xp.float64)
        backend.add_scores(part.forest, features, score)
        score = xp.reshape(score, (len(self.unit), *mixed.shape[1:]))

        # As integers, the draws add up alike on every device.
        unit = backend.asarray(self.unit[:, None, None, None] * part.known.shape[1])
        change = xp.astype((score[:, 1:, :, :] - score[:, :1, :, :]) / unit, xp.int64)
        single, double = change[:, :n, :, :], change[:, n:, :, :]
        sign = np.where(part.known, -1, 1)[:, :, None]  # switching a known player takes it out
        for member in couples.T:
            double = double - xp.take(single, backend.asarray(member), axis=1)
        double = double * backend.asarray(sign[couples[:, 0]] * sign[couples[:, 1]])
        return [xp.sum(terms, axis=2) for terms in (single * backend.asarray(sign), xp.abs(single), double)]
