"""Adds derived columns to prepared rows: learns their tables, and bins them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array, DenseBins, as_float64
from ...collective.caching import unlocked_property
from ...collective.reductions import fixed_point_scale, fixed_point_sums, group_totals, merged, peak
from ...collective.rows import row_numbers
from ..binning.edges import gather_sample
from ..binning.selection import joined_bins
from ..binning.table import bin_table
from ..encoding.continuation import carried_over, earlier_codes
from ..encoding.outcomes import EncodingTarget, fences
from ..encoding.target_encoding import FOLDS, hashed_folds, target_statistics, training_table
from ..preparation import Prepared, Rows, with_grouping
from ..schema import Column, Derived, Schema
from ..sources import ALL, Index, LazySource, Source, dense, parts, row_blocks
from .program import OperandIndices
from .reading import DerivedSource, by_part, reading_of, with_codes


def add_derived(
    backend: Backend, data: Prepared, columns: Sequence[Derived], earlier: Schema | None = None
) -> Prepared:
    """`data`, which has no derived columns, with these. They have tables only if they continue `earlier`."""
    if not columns:
        return data
    data = with_grouping(backend, data)
    learner = _Learner(backend, data, sorted({n for derived in columns for n in derived.categories}))
    learnt = (learner.learnt(derived, earlier) if derived.categories else derived for derived in columns)
    schema, max_bin = replace(data.schema, derived=tuple(learnt)), data.options.max_bin

    def sources(first: int) -> list[Source]:
        others = (prediction_source(rows, schema, first) for rows in data.sets[1:])
        return [learner.training_source(schema, first), *others]

    known, added = data.bins, sources(len(data.schema.column_of_feature))
    if not isinstance(known, DenseBins):
        inputs = [by_part(r.source, r.source.shape[1], lambda _, part: dense(part)) for r in data.sets]
        known = bin_table(backend, inputs, data.schema.n_levels, max_bin)
    bins = bin_table(backend, added, np.zeros(added[0].shape[1], np.int64), max_bin, computed=True)
    sets = [rows._replace(source=source) for rows, source in zip(data.sets, sources(0), strict=True)]
    return data._replace(schema=schema, bins=joined_bins(backend, known, bins), sets=sets)


def prediction_source(rows: Rows, schema: Schema, first: int = 0) -> Source:
    """The rows' features from `first` on, as `predict` computes them, with no fold left out."""
    assert rows.reread is not None
    if not schema.derived:
        return rows.reread(schema)
    operands, indices, _ = reading_of(schema)
    width = len(schema.column_of_feature) - first
    return by_part(rows.reread(operands), width, lambda _, part: DerivedSource(part, schema, indices, first))


class _Learner:
    """Learns the derived columns' tables. A training row's statistics leave its own fold out."""

    def __init__(self, backend: Backend, data: Prepared, coded: list[int]) -> None:
        rows = data.sets[0]
        assert rows.placement is not None and rows.grouping is not None and rows.reread is not None
        self.backend, self.data, self.placement, self._train = backend, data, rows.placement, rows
        arrays = rows.target, rows.weight, rows.offset
        self.outcomes = EncodingTarget(
            backend, rows.placement, *arrays, data.n_classes, data.options.statistic_kind, rows.times
        )
        folds = rows.grouping.folds
        self._folds = hashed_folds(backend, row_numbers(backend, rows.placement)) if folds is None else folds
        self._by_fold: dict[Derived, np.ndarray] = {}
        self._codes: dict[int, Array] = {}  # the training rows' codes, by category column
        if coded:
            operands, indices = with_codes(data.schema, coded)
            codes = self._columns(rows.reread(operands), list(indices.codes.values()), np.int32)
            self._codes = {number: codes[index, :] for index, number in enumerate(coded)}

    @unlocked_property
    def summaries(self) -> tuple[str | float, ...]:
        return self.outcomes.summaries()

    def _columns(self, source: Source, features: list[int], dtype: type) -> Array:
        """(features, rows)."""
        backend, xp = self.backend, self.backend.xp
        found = xp.empty((len(features), source.shape[0]), dtype=getattr(xp, dtype.__name__))
        for first, part in parts(source):
            for rows in row_blocks(backend, part := dense(part)):
                block = as_float64(part.read(backend, rows, np.array(features)))
                found[:, first + rows.start : first + rows.stop] = xp.astype(block.T, found.dtype)
        return found

    def training_source(self, schema: Schema, first: int) -> Source:
        """The training rows' features from `first` on."""
        inputs, further = self._train.source, [*self._codes.values(), self._folds]
        codes = {number: inputs.shape[1] + index for index, number in enumerate(self._codes)}
        indices = OperandIndices(range(inputs.shape[1]), codes, inputs.shape[1] + len(codes), self._by_fold)

        def of_part(start: int, part: Source) -> Source:
            own = [values[start : start + part.shape[0]] for values in further]
            return DerivedSource(_with_integers(dense(part), own), schema, indices, first)

        return by_part(inputs, len(schema.column_of_feature) - first, of_part)

    def learnt(self, derived: Derived, earlier: Schema | None) -> Derived:
        backend, xp, schema = self.backend, self.backend.xp, self.data.schema
        key = xp.zeros(self._train.n_rows, dtype=xp.int64)
        for number in derived.categories:
            if schema.columns[number].n_levels + 2 > derived.radix:
                raise ValueError(
                    f"Column {schema.names[number]!r} now has too many categories for the model's derived "
                    f"columns; the limit is {derived.radix - 2:,}. Fit a new model."
                )
            key = key * derived.radix + xp.astype(self._codes[number], xp.int64)
        before = _recoded(derived, earlier, schema) if earlier else None
        known = [] if before is None else [before.levels]
        # Asking for the counts makes NumPy sort, which is several times faster here than its hashing.
        levels = merged(
            backend, backend.to_host(xp.unique_counts(key).values), lambda own: np.concatenate(own + known)
        )
        table = Column(kind="category", levels=(levels := np.unique_counts(levels).values))
        entry = xp.astype(xp.searchsorted(backend.asarray(levels), key), xp.int32) * FOLDS + self._folds
        if derived.operation == "&":
            summaries = before.summaries if before else self.summaries
            (found,) = target_statistics(self.outcomes, summaries, [entry], [len(levels)], [before])
            whole = carried_over(before, table, found.whole) if before else found.whole
            table, by_fold = replace(table, summaries=summaries), training_table(found, whole)
        else:
            whole, elsewhere = self._means(derived.operands[0], entry, len(levels))
            if before and before.statistics is not None:  # only a new level's mean is learnt
                codes = earlier_codes(before, table)
                new = (codes == codes[-1]) & elsewhere.any(axis=1)
                whole = np.where(new[:, None], whole, before.statistics[codes])
            by_fold = np.where(elsewhere, whole, whole[-1])[:, :, None]
        derived = replace(derived, table=replace(table, statistics=whole))
        self._by_fold[derived] = by_fold
        return derived

    def _means(self, column: int, entry: Array, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        """An input column's mean for each level, and whether each fold has rows of the level outside it.

        The mean is NaN for an unseen level, since there is nothing to compare the number with.
        Far outliers, such as a sentinel for missing values, are left out.
        """
        backend, xp, size = self.backend, self.backend.xp, (n_levels + 2) * FOLDS
        feature = self.data.schema.features_of(column)[-1]
        values = self._columns(self._train.source, [feature], np.float64)[0, :]
        low, high = fences(gather_sample(backend, self.placement, values))
        usual = xp.isfinite(values) & (values >= low) & (values <= high)
        values, scale = xp.where(usual, values, 0.0), fixed_point_scale(self.placement.total)
        largest = peak(backend, values) or 1.0
        sums = fixed_point_sums(backend, values / largest, scale, entry, size).reshape(-1, FOLDS)
        counts = group_totals(backend, xp.astype(usual, xp.int64), entry, size).reshape(-1, FOLDS)
        count = counts.sum(axis=1, keepdims=True)
        means = sums.sum(axis=1, keepdims=True) / np.where(count, count, np.nan)
        return means / scale * largest, count > counts


def _recoded(derived: Derived, earlier: Schema, schema: Schema) -> Column:
    """Its table, for the codes of the continued fit, whose columns may have gained levels."""
    table, count = derived.table, len(derived.categories)
    assert table is not None and table.levels is not None and table.statistics is not None
    keys = np.zeros_like(table.levels)
    for digit, number in enumerate(derived.categories, 1):
        old = earlier_codes(earlier.columns[number], schema.columns[number])
        new = np.empty(old[-1] + 1, np.int64)
        new[old] = np.arange(len(old))
        keys = keys * derived.radix + new[table.levels // derived.radix ** (count - digit) % derived.radix]
    order = np.argsort(keys)
    return replace(table, levels=keys[order], statistics=table.statistics[np.r_[order, -2, -1]])


def _with_integers(source: Source, arrays: list[Array]) -> Source:
    """The source, followed by features that are arrays on the device."""
    n_rows, width = source.shape

    def read(backend: Backend, rows: Index, features: Index) -> Array:
        xp, features = backend.xp, np.arange(width + len(arrays))[features]
        columns = [arrays[feature - width] for feature in features[features >= width].tolist()]
        if rows is not ALL:
            at = rows if isinstance(rows, slice) else backend.asarray(rows)
            columns = [column[at] if isinstance(rows, slice) else xp.take(column, at) for column in columns]
        found = [xp.astype(column[None, :], xp.float64) for column in columns]
        if len(own := features[features < width]):
            found.insert(0, as_float64(source.read(backend, rows, own)).T)
        return xp.concat(found).T

    return LazySource((n_rows, width + len(arrays)), read)
