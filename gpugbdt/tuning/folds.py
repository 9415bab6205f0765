"""Splits the training rows for validation. Held-out rows get weight zero, so the table is never copied."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array
from ..collective.reductions import group_totals
from ..data import Prepared, Units
from ..formulas.sampling import mix
from ..formulas.trace import Bool, Int, formula, where
from ..losses.classification import LambdaRank
from ..losses.regression import SquaredError
from ..training.objective import Objective
from ..training.ranking import RankingObjective

_FOLD_STREAM = 4  # the grower has the lower ones
Split = tuple[np.ndarray, np.ndarray]  # the rows that train, and those that are held out


class Folds:
    """`used` models, each of which trains on some of the rows and is measured on others."""

    def __init__(
        self, objective: Objective, used: int, rows: Array, fold: Array, trained_share: float
    ) -> None:
        """`rows` are the held-out ones, each from the model that `fold` gives."""
        self.objective, self.used, self.trained_share = objective, used, trained_share
        self.rows, self._fold = rows, fold
        self.validation = objective.take(rows)

    def trains(self, fold: int) -> Array:
        """Which rows that model trains on."""
        raise NotImplementedError

    def training(self, fold: int) -> Objective:
        xp, weight = self.objective.backend.xp, self.objective.weight
        kept = xp.astype(self.trains(fold), xp.float64)
        return replace(self.objective, weight=kept if weight is None else kept * weight)

    def side_by_side(self) -> Objective:
        """Turns one output into one for each fold, whose targets are missing where it does not train."""
        xp, target = self.objective.backend.xp, self.objective.target
        trains = xp.stack([self.trains(fold) for fold in range(self.used)])
        return replace(self.objective, target=xp.where(trains, target, xp.nan))

    def held_out(self, scores: list[Array]) -> Array:
        """The validation rows' scores, each from the model that did not train on it."""
        xp = self.objective.backend.xp
        if len(scores) < self.used:  # one booster has the folds side by side
            scores = [scores[0][fold : fold + 1, :] for fold in range(self.used)]
        result = xp.take(scores[0], self.rows, axis=1)
        for number, score in enumerate(scores[1:], 1):
            result = xp.where(self._fold == number, xp.take(score, self.rows, axis=1), result)
        return result


class GivenFolds(Folds):
    """The splits of a scikit-learn splitter, for rows that are all on one device."""

    def __init__(self, objective: Objective, splits: Sequence[Split]) -> None:
        backend, self._trains = objective.backend, np.zeros((len(splits), objective.n_rows), bool)
        for trains, (rows, _) in zip(self._trains, splits, strict=True):
            trains[rows] = True
        rows = np.concatenate([held for _, held in splits])
        fold = np.repeat(np.arange(len(splits)), [len(held) for _, held in splits])
        if objective.loss.pairwise:  # a query is ranked once
            rows, first = np.unique(rows, return_index=True)
            fold = fold[first]
        weight = np.ones(objective.n_rows) if objective.weight is None else backend.to_host(objective.weight)
        share = math.fsum(weight * self._trains.sum(axis=0)) / (math.fsum(weight) * len(splits))
        super().__init__(objective, len(splits), backend.asarray(rows), backend.asarray(fold), share)

    def trains(self, fold: int) -> Array:
        return self.objective.backend.asarray(self._trains[fold])


@formula
def _fold(key: Int, rank: Int, count: Int, parts: Int, whole_blocks: Bool) -> Int:
    """Each block of `parts` ranks gives one to each fold, from a random start.

    With `whole_blocks`, a last short block is in no fold.
    """
    block = rank - rank % parts
    return where(whole_blocks & (block + parts > count), parts, (rank + mix(key, block)) % parts)


class DealtFolds(Folds):
    """The first `used` of `parts` folds that are alike in size and classes. Units and queries stay whole."""

    def __init__(
        self, objective: Objective, units: Units, n_classes: int, parts: int, used: int, seed: int,
        refit: bool = True,
    ) -> None:  # fmt: skip
        """Without a `refit`, held-out rows never train, so none is of a class that has fewer than `parts`."""
        backend, xp, self.parts, self.refit = objective.backend, objective.backend.xp, parts, refit
        key = int(mix.function(seed, _FOLD_STREAM))

        def dealt(stratum: int, rank: Array, count: int) -> Array:
            args = int(mix.function(key, stratum)), rank, count, parts, not refit
            return xp.astype(backend.elementwise(_fold.program, *args)[0], xp.int8)

        alone = None if units.of_row is None else units.of_row < 0
        if n_classes:
            self.of_row = xp.zeros(objective.n_rows, dtype=xp.int8)
            for k in range(n_classes):
                member = objective.target[0, :] == k
                member = member if alone is None else member & alone
                self.of_row = xp.where(member, dealt(k, *objective.numbering.ranks(member)), self.of_row)
        elif isinstance(objective, RankingObjective):
            # Queries count in the order of their first rows, which shards can work out without the ids.
            self.of_row = dealt(
                0, *objective.numbering.ranks(objective.first_rows == xp.arange(objective.n_rows))
            )
        elif alone is None:
            self.of_row = dealt(0, objective.numbering.each(), objective.total_rows)
        else:
            self.of_row = dealt(0, *objective.numbering.ranks(alone))
        if units.of_row is not None:
            rank, has_rare = _rank_units(objective, units, n_classes, 0 if refit else parts)
            of_unit = dealt(n_classes + 1, backend.asarray(rank), units.n_units)
            of_unit = xp.where(backend.asarray(has_rare), parts, of_unit)
            self.of_row = xp.where(alone, self.of_row, xp.take(of_unit, xp.clip(units.of_row, min=0)))
        if isinstance(objective, RankingObjective):
            self.of_row = xp.take(self.of_row, objective.first_rows)
        rows = xp.nonzero(self.of_row < used)[0]
        super().__init__(objective, used, rows, xp.take(self.of_row, rows), 1 - 1 / parts)

    def trains(self, fold: int) -> Array:
        return self.of_row != fold


def dealt_splits(backend: Backend, data: Prepared, parts: int, seed: int) -> list[Split]:
    """All the `DealtFolds` of rows on one device, whose units are known."""
    (rows,) = data.sets
    objective = Objective(backend, SquaredError(), rows.target, placement=rows.placement)
    if rows.query is not None:
        objective = RankingObjective.of(backend, LambdaRank(), rows, 1)
    assert rows.units is not None
    fold = backend.to_host(DealtFolds(objective, rows.units, data.n_classes, parts, parts, seed).of_row)
    if (filled := np.count_nonzero(np.bincount(fold))) < parts:
        raise ValueError(
            f"cv={parts} is too many: with classes spread evenly and related rows kept together, the "
            f"{rows.n_rows} sample(s) fill {filled} fold(s). Ask for fewer, or give a splitter."
        )
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(parts)]


def _rank_units(
    objective: Objective, units: Units, n_classes: int, rare: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's rank by its mean class and its size; and whether it has a class of under `rare` rows."""
    backend, xp = objective.backend, objective.backend.xp
    assert units.of_row is not None

    ones = xp.ones(objective.n_rows, dtype=xp.int64)
    label = xp.astype(objective.target[0, :], xp.int64) if n_classes else 0 * ones
    is_rare = backend.asarray((group_totals(backend, ones, label, n_classes or 1) < rare).astype(np.int64))
    size, labels, rare_rows = (
        group_totals(backend, values, units.of_row + 1, units.n_units + 1)[1:]
        for values in (ones, label, xp.take(is_rare, label))
    )
    return np.argsort(np.lexsort((np.frexp(size)[1], labels / np.maximum(size, 1)))), rare_rows > 0
