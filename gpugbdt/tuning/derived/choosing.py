"""Chooses derived columns: those that best explain the residuals of a quick pilot model.

The choice uses all rows, the held-out ones included. The significance threshold is therefore high, so that
a column which only fits noise, and would bias the validation, is seldom chosen.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...backends.tables import DenseBins
from ...collective.reductions import total
from ...data import (
    CELLS_PER_STORED,
    MAX_OUTPUTS,
    Source,
    add_derived,
    feature_table,
    sample_rows,
    with_codes,
)
from ...data.schema import Derived, Schema
from ...training.constraints import derivable
from ..training_set import TrainingSet
from .combinations import choose_combinations
from .numbers import choose_numbers
from .residuals import run_pilot

_FEW_ROWS = 100  # too few to compare hundreds of candidates
_GENERATIONS = 3  # each has its own pilot, and may build on the columns of the earlier ones
_MAX_TERMS = 4  # which keeps a name readable
_NUMBERS, _CATEGORIES = 12, 8  # how many columns are tried, by descending gain in the pilot
_MIN_BINS = 8  # a numeric column with fewer values is left alone
_ROWS_FOR_NUMBERS = 10_000  # combinations of categories need more, so that their levels recur
_COMBINED_FEATURES, _COMBINED_LEVELS = 56, 1 << 22  # at most, over all pairs


def choose_derived(ts: TrainingSet) -> tuple[Derived, ...]:
    """`ts` must have no derived columns yet."""
    if ts.train.total_rows <= _FEW_ROWS or _is_mostly_zeros(ts):
        return ()
    config = ts.config
    keeps = derivable(ts.data.schema, config.monotone_constraints, config.interaction_constraints)
    rows = np.r_[sample_rows(ts.train.total_rows)]
    fewer = slice(None, None, -(-len(rows) // _ROWS_FOR_NUMBERS))
    numbers, combinations, current = list[Derived](), list[Derived](), ts
    for generation in range(_GENERATIONS):
        if generation:
            current = ts._replace(data=add_derived(ts.backend, ts.data, numbers))
        schema, pilot = current.data.schema, run_pilot(current, rows)
        allowed = _allowed(schema, keeps)
        inputs = schema.columns
        usable = [n for n in pilot.columns if n >= len(inputs) or (keeps([n]) and inputs[n].anchors is None)]
        codes = {} if generation else _category_codes(ts, usable, rows)
        if len(codes) > 1:
            width = 1 + min(ts.train.n_outputs, MAX_OUTPUTS)
            most = min(_COMBINED_FEATURES // width, _COMBINED_LEVELS // ts.train.total_rows)
            combinations = choose_combinations(codes, pilot.residuals, allowed, max(most, 2))
        values = _numeric_values(current, usable, rows[fewer])
        codes = {number: own[fewer] for number, own in codes.items()}
        found = choose_numbers(ts.backend, values, codes, pilot.of_rows(fewer), allowed)
        numbers += found
        if not found:
            break
    return (*numbers, *combinations)


def _is_mostly_zeros(ts: TrainingSet) -> bool:
    """Whether a sparse matrix of the table would be binned as one. The input's form must not matter."""
    backend, bins = ts.backend, ts.data.bins
    if not isinstance(bins, DenseBins):
        return True
    zero_bins = 1 + np.add.reduceat(bins.edges.upper < 0, bins.edges.starts[:-1], dtype=np.int64)
    room = ts.train.total_rows * len(zero_bins) // CELLS_PER_STORED
    for feature, zero in enumerate(zero_bins.tolist()):
        room -= total(
            backend, int(backend.xp.count_nonzero(bins.columns[feature, : ts.train.n_rows] != zero))
        )
        if room < 0:
            return False
    return True


def _allowed(schema: Schema, keeps: Callable[[Sequence[int]], bool]) -> Callable[[Derived], bool]:
    """A test of whether a column makes sense, respects the constraints, and is not in the schema yet."""
    columns, known = schema.columns, {(d.operation, frozenset(d.operands), d.scale) for d in schema.derived}
    terms = [[number] for number in range(len(columns))]
    for derived in schema.derived:
        terms.append([term for number in derived.operands for term in terms[number]])

    def allowed(derived: Derived) -> bool:
        own = [term for number in derived.operands for term in terms[number]]
        if derived.categories:
            return keeps(own) and all(
                2 * len(feature_table(columns[n])) < derived.radix for n in derived.categories
            )
        times = [n < len(columns) and columns[n].kind == "datetime" for n in derived.operands]
        if any(times) and not (all(times) and derived.scale == -1):  # only their difference means anything
            return False
        is_new = (derived.operation, frozenset(derived.operands), derived.scale) not in known
        return is_new and len(own) <= _MAX_TERMS and keeps(own)

    return allowed


def _is_category(schema: Schema, number: int) -> bool:
    return number < len(schema.columns) and schema.columns[number].kind == "category"


def _category_codes(ts: TrainingSet, ranked: list[int], rows: np.ndarray) -> dict[int, np.ndarray]:
    reread = ts.data.sets[0].reread
    numbers = [n for n in ranked if _is_category(ts.data.schema, n)][:_CATEGORIES]
    if not numbers:
        return {}
    assert reread is not None
    operands, where = with_codes(ts.data.schema, numbers)
    return {n: own.astype(np.int64) for n, own in _read(ts, reread(operands), where.codes, rows).items()}


def _numeric_values(ts: TrainingSet, ranked: list[int], rows: np.ndarray) -> dict[int, np.ndarray]:
    schema, n_bins = ts.data.schema, ts.data.bins.edges.n_bins
    features: dict[int, int] = {}
    for number in ranked:
        if len(features) < _NUMBERS and not _is_category(schema, number):
            feature = schema.features_of(number)[-1]
            features |= {number: feature} if n_bins[feature] > _MIN_BINS else {}
    return _read(ts, ts.data.sets[0].source, features, rows) if features else {}


def _read(
    ts: TrainingSet, source: Source, features: Mapping[int, int], rows: np.ndarray
) -> dict[int, np.ndarray]:
    """By column, its feature's values in the sampled rows of all shards."""
    ascending = np.sort(list(features.values()))
    found = ts.data.sets[0].gather(ts.backend, source, rows, ascending)
    return {number: found[np.searchsorted(ascending, feature)] for number, feature in features.items()}
