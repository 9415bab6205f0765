"""Chooses a candidate's derived columns on the rows that it trains on, so that held-out rows judge fairly."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...backends.tables import DenseBins, as_float64
from ...collective.caching import unlocked_property
from ...collective.reductions import total
from ...collective.rows import gather_rows, gather_values, places_of
from ...data import CELLS_PER_STORED, MAX_OUTPUTS, dense, feature_table, sample_rows
from ...data.schema import Derived, Schema
from ...training.config import Candidate
from ...training.constraints import derivable
from ...training.objective import Objective
from ..folds import Folds
from ..problem import Problem
from .combinations import choose_combinations
from .numbers import choose_numbers
from .residuals import Pilot, run_pilot


class Style(NamedTuple):
    depth: int  # of the pilot's trees
    generations: int  # each has a pilot of its own, and may build on the earlier ones
    numbers: int  # the most that a generation adds
    standard_errors: float  # of evidence that each needs
    columns: int  # how many numeric ones are tried


STYLES = {1: Style(2, 3, 5, 1.5, 12), 2: Style(3, 3, 8, 0.5, 16)}
_FEW_ROWS = 100  # they cannot tell hundreds of candidates apart
_ROWS_FOR_NUMBERS, _FEWEST_BINS = 20_000, 8  # a numeric column with fewer values is left alone
_MOST_TERMS = 4  # which keeps a name readable
_CATEGORIES, _CENTRING = 8, 3  # how many are tried in combinations, and for centring
_COMBINED_FEATURES, _COMBINED_LEVELS = 56, 1 << 22  # of all pairs together, at most


class _Sample(NamedTuple):
    """Combinations are judged on many rows, in which their levels recur, and numbers on a `part` of those."""

    places: np.ndarray  # among the shard's rows
    part: slice
    part_places: np.ndarray


class Chooser:
    """Adds what it chooses to the problem's data, and remembers it."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.backend, self.deriver = problem, problem.backend, problem.deriver
        config = problem.config
        self._keeps = derivable(self._schema, config.monotone_constraints, config.interaction_constraints)
        self._places: dict[tuple[object, ...], int] = {}
        self._chosen: dict[tuple[int, int | None], tuple[int, ...]] = {}

    @property
    def _schema(self) -> Schema:
        return self.deriver.data.schema

    def settled(self, candidate: Candidate, folds: Folds | None = None, fold: int = 0) -> Candidate:
        """With its columns, for the training rows of one of the `folds`, or else for all."""
        if not candidate.style or not self._may_derive:
            return replace(candidate, style=0)
        if (key := (candidate.style, fold if folds else None)) not in self._chosen:
            train = folds.training(fold) if folds else self.problem.train
            self._chosen[key] = self._choose(STYLES[candidate.style], train)
        return replace(candidate, style=0, derived=self._chosen[key])

    @unlocked_property
    def _may_derive(self) -> bool:
        """Not if a sparse matrix of the table would be binned as one. The input's form must not matter."""
        backend, bins, train = self.backend, self.deriver.data.bins, self.problem.train
        if train.total_rows <= _FEW_ROWS or not isinstance(bins, DenseBins):
            return False
        zero_bins = 1 + np.add.reduceat(bins.edges.upper < 0, bins.edges.starts[:-1], dtype=np.int64)
        n_inputs = len(self._schema.inputs.column_of_feature)
        room = train.total_rows * n_inputs // CELLS_PER_STORED
        for feature, zero in enumerate(zero_bins[:n_inputs].tolist()):
            room -= total(
                backend, int(backend.xp.count_nonzero(bins.columns[feature, : train.n_rows] != zero))
            )
            if room < 0:
                return True
        return False

    def _sample(self, train: Objective) -> _Sample:
        placement, rows = self.deriver.placement, np.r_[sample_rows(train.total_rows)]
        if train.weight is not None:
            rows = rows[gather_values(self.backend, placement, places_of(placement, rows), train.weight) > 0]
        part = slice(None, None, -(-len(rows) // _ROWS_FOR_NUMBERS) or 1)
        return _Sample(places_of(placement, rows), part, places_of(placement, rows[part]))

    def _choose(self, style: Style, train: Objective) -> tuple[int, ...]:
        sample, chosen = self._sample(train), tuple[int, ...]()
        for generation in range(style.generations if total(self.backend, len(sample.places)) else 0):
            pilot = run_pilot(self.problem, train, style.depth, chosen, sample.places)
            numbers = self._numbers(pilot, sample, style, chosen)
            found = numbers + ([] if generation else self._combinations(pilot, sample))
            new = [derived for derived in found if _key(derived) not in self._places]
            self._places |= zip(map(_key, new), self.deriver.add(new), strict=True)
            chosen = tuple(sorted({*chosen, *(self._places[_key(derived)] for derived in found)}))
            if not numbers:
                break
        return chosen

    def _kind(self, number: int) -> str:
        """Empty for a column that nothing may be derived from."""
        columns = self._schema.columns
        if number >= len(columns):
            return "" if self._schema.derived[number - len(columns)].operation == "&" else "number"
        return columns[number].kind if self._keeps([number]) and columns[number].anchors is None else ""

    def _terms(self, number: int) -> list[int]:
        """The input columns in its name."""
        if (place := number - len(self._schema.columns)) < 0:
            return [number]
        return [term for operand in self._schema.derived[place].operands for term in self._terms(operand)]

    def _allowed(self, derived: Derived) -> bool:
        columns, terms = self._schema.columns, [term for n in derived.operands for term in self._terms(n)]
        if derived.categories:
            small = all(2 * len(feature_table(columns[n])) < derived.radix for n in derived.categories)
            return small and max(derived.operands) < len(columns) and self._keeps(terms)
        times = [n < len(columns) and columns[n].kind == "datetime" for n in derived.operands]
        sensible = not any(times) or (all(times) and derived.scale == -1)
        return sensible and len(terms) <= _MOST_TERMS and self._keeps(terms)

    def _codes(self, pilot: Pilot, most: int, places: np.ndarray) -> dict[int, np.ndarray]:
        numbers = [number for number in pilot.columns if self._kind(number) == "category"][:most]
        found = zip(numbers, self.deriver.codes(numbers), strict=True)
        return {n: gather_values(self.backend, self.deriver.placement, places, codes) for n, codes in found}

    def _numbers(self, pilot: Pilot, sample: _Sample, style: Style, chosen: tuple[int, ...]) -> list[Derived]:
        backend, data, n_bins = self.backend, self.deriver.data, self.deriver.data.bins.edges.n_bins
        numeric = (number for number in pilot.columns if self._kind(number) not in ("", "category"))
        feature = {n: own for n in numeric if n_bins[own := data.schema.features_of(n)[0]] > _FEWEST_BINS}
        if not (tried := list(feature)[: style.columns]):
            return []
        features = np.array(sorted(feature[number] for number in tried))

        def read(_: object) -> np.ndarray:
            block = dense(data.sets[0].source).read(backend, sample.part_places, features)
            return backend.to_host(as_float64(block)).T

        def allowed(derived: Derived) -> bool:
            return self._allowed(derived) and self._places.get(_key(derived)) not in chosen

        found = gather_rows(backend, self.deriver.placement, sample.part_places, read)[1]
        values = {number: found[np.searchsorted(features, feature[number])] for number in tried}
        codes, residuals = self._codes(pilot, _CENTRING, sample.part_places), pilot.residuals[:, sample.part]
        return choose_numbers(
            backend, values, codes, residuals, allowed, style.numbers, style.standard_errors
        )

    def _combinations(self, pilot: Pilot, sample: _Sample) -> list[Derived]:
        if len(codes := self._codes(pilot, _CATEGORIES, sample.places)) < 2:
            return []
        outcomes = self.deriver.outcomes
        width = 1 + min(outcomes.n_outputs, MAX_OUTPUTS) * len(self.deriver.summaries)
        most = min(_COMBINED_FEATURES // width, _COMBINED_LEVELS // self.problem.train.total_rows)
        return choose_combinations(codes, pilot.residuals, self._allowed, max(most, 2))


def _key(derived: Derived) -> tuple[object, ...]:
    """Without a scale, swapping the operands at most reverses the order of the rows."""
    operands = frozenset(derived.operands) if abs(derived.scale) == 1 else derived.operands
    return derived.operation, operands, derived.scale
