"""Adds derived columns to prepared rows: learns their tables, and bins them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array, Bins, DenseBins, as_float64
from ...collective.caching import unlocked_property
from ...collective.communicator import Placement
from ...collective.reductions import fixed_point_scale, fixed_point_sums, group_totals, merged, peak
from ...collective.rows import row_numbers
from ..binning.selection import joined_bins
from ..binning.table import bin_table
from ..encoding.continuation import carried_over, earlier_codes
from ..encoding.outcomes import Outcomes
from ..encoding.target_encoding import FOLDS, hashed_folds, target_statistics, training_table
from ..preparation import Prepared, Rows, with_units
from ..schema import Column, Derived, Schema
from ..sources import ALL, Index, Source, dense, parts, row_blocks
from .program import Places
from .reading import DerivedSource, by_part, with_codes


class Deriver:
    """`data` grows with each call of `add`. A training row's statistics leave its fold out, as ever."""

    def __init__(self, backend: Backend, data: Prepared) -> None:
        self.backend, self.data = backend, data
        self._inputs = [rows.source for rows in data.sets]
        self._codes: dict[int, Array] = {}
        self._by_fold: dict[Derived, np.ndarray] = {}

    def find_units(self) -> None:
        """They are sought in the input columns, so this comes before any are derived."""
        self.data = with_units(self.backend, self.data)

    @property
    def _train(self) -> Rows:
        return self.data.sets[0]

    @property
    def placement(self) -> Placement:
        assert self._train.placement is not None
        return self._train.placement

    @unlocked_property
    def outcomes(self) -> Outcomes:
        rows, data = self._train, self.data
        arrays = rows.target, rows.weight, rows.offset
        return Outcomes(self.backend, self.placement, *arrays, data.n_classes, data.options.aim, rows.times)

    @unlocked_property
    def summaries(self) -> tuple[str | float, ...]:
        return self.outcomes.summaries()

    @unlocked_property
    def _folds(self) -> Array:
        folds = self._train.units and self._train.units.folds
        return (
            hashed_folds(self.backend, row_numbers(self.backend, self.placement)) if folds is None else folds
        )

    def codes(self, numbers: Collection[int]) -> list[Array]:
        """The training rows' int32 codes in these category columns."""
        if unread := sorted(set(numbers) - set(self._codes)):
            operands, places = with_codes(self.data.schema, unread)
            found = self._columns(_reread(self._train, operands), list(places.codes.values()), np.int32)
            self._codes |= {number: found[place, :] for place, number in enumerate(unread)}
        return [self._codes[number] for number in numbers]

    def _columns(self, source: Source, features: list[int], dtype: type) -> Array:
        """(features, rows)."""
        backend, xp = self.backend, self.backend.xp
        found = xp.empty((len(features), source.shape[0]), dtype=getattr(xp, dtype.__name__))
        for first, part in parts(source):
            for rows in row_blocks(backend, part := dense(part)):
                block = as_float64(part.read(backend, rows, np.array(features)))
                found[:, first + rows.start : first + rows.stop] = xp.astype(block.T, found.dtype)
        return found

    def add(self, columns: Sequence[Derived], earlier: Schema | None = None) -> range:
        """Returns their places. They have tables only if they are of a continued fit's `earlier` schema."""
        count = len(self.data.schema.derived)
        if not columns:
            return range(count, count)
        self.find_units()
        backend, data, before = self.backend, self.data, self.data.schema
        self.codes({number for derived in columns for number in derived.categories})
        learnt = [self._learnt(derived, earlier) if derived.categories else derived for derived in columns]
        schema = replace(before, derived=(*before.derived, *learnt))
        sources = self._sources(schema, len(before.column_of_feature))
        bins = bin_table(
            backend, sources, np.zeros(sources[0].shape[1], np.int64), data.options.max_bin, computed=True
        )
        sets = [r._replace(source=s) for r, s in zip(data.sets, self._sources(schema, 0), strict=True)]
        self.data = data._replace(
            schema=schema, bins=joined_bins(backend, self._dense_bins(), bins), sets=sets
        )
        return range(count, len(schema.derived))

    def _dense_bins(self) -> Bins:
        data = self.data
        if isinstance(data.bins, DenseBins):
            return data.bins
        sources = [by_part(r.source, r.source.shape[1], lambda _, part: dense(part)) for r in data.sets]
        return bin_table(self.backend, sources, data.schema.n_levels, data.options.max_bin)

    def _sources(self, schema: Schema, first: int) -> list[Source]:
        """Each set's features from `first` on."""
        coded = sorted({number for derived in schema.derived for number in derived.categories})
        width, n_inputs = len(schema.column_of_feature) - first, self._inputs[0].shape[1]
        further = [*self.codes(coded), self._folds]
        codes = {number: n_inputs + place for place, number in enumerate(coded)}
        places = Places(range(n_inputs), codes, n_inputs + len(coded), self._by_fold)

        def training(start: int, part: Source) -> Source:
            own = [values[start : start + part.shape[0]] for values in further]
            return DerivedSource(_WithIntegers(dense(part), own), schema, places, first)

        def evaluated(rows: Rows, inputs: Source) -> Source:
            operands, places = with_codes(schema, coded)
            source = _reread(rows, operands) if coded else inputs
            return by_part(source, width, lambda _, part: DerivedSource(part, schema, places, first))

        return [
            by_part(self._inputs[0], width, training),
            *map(evaluated, self.data.sets[1:], self._inputs[1:]),
        ]

    def _learnt(self, derived: Derived, earlier: Schema | None) -> Derived:
        backend, xp, schema = self.backend, self.backend.xp, self.data.schema
        key = xp.zeros(self._train.n_rows, dtype=xp.int64)
        for number in derived.categories:
            if len(schema.columns[number].levels) + 2 > derived.radix:  # type: ignore[arg-type]
                raise ValueError(
                    f"Column {schema.names[number]!r} now has too many categories for the model's derived "
                    f"columns; the limit is {derived.radix - 2:,}. Fit a new model."
                )
            key = key * derived.radix + xp.astype(self._codes[number], xp.int64)
        before = _recoded(derived, earlier, schema) if earlier else None
        known = [] if before is None else [before.levels]
        levels = merged(
            backend, backend.to_host(xp.unique_values(key)), lambda own: np.concatenate(own + known)
        )
        table = Column(kind="category", levels=(levels := np.unique(levels)))
        entry = xp.astype(xp.searchsorted(backend.asarray(levels), key), xp.int32) * FOLDS + self._folds
        if derived.operation == "&":
            summaries = before.summaries if before else self.summaries
            (found,) = target_statistics(self.outcomes, summaries, [entry], [len(levels)])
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
        """Of an input column's finite values by level, or else of all. Also, whether other folds have any."""
        backend, xp, size = self.backend, self.backend.xp, (n_levels + 2) * FOLDS
        values = self._columns(self._inputs[0], [self.data.schema.features_of(column)[0]], np.float64)[0, :]
        finite = xp.isfinite(values)
        values, scale = xp.where(finite, values, 0.0), fixed_point_scale(self.placement.total)
        largest = peak(backend, values) or 1.0
        sums = fixed_point_sums(backend, values / largest, scale, entry, size).reshape(-1, FOLDS)
        counts = group_totals(backend, xp.astype(finite, xp.int64), entry, size).reshape(-1, FOLDS)
        count = counts.sum(axis=1, keepdims=True)
        means = np.where(
            count, sums.sum(axis=1, keepdims=True) / np.maximum(count, 1), sums.sum() / max(count.sum(), 1)
        )
        return means / scale * largest, count > counts


def _reread(rows: Rows, schema: Schema) -> Source:
    assert rows.reread is not None
    return rows.reread(schema)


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


class _WithIntegers:
    """A source, followed by features that are arrays on the device."""

    def __init__(self, source: Source, arrays: list[Array]) -> None:
        self.source, self.arrays = source, arrays
        self.shape = source.shape[0], source.shape[1] + len(arrays)

    def read(self, backend: Backend, rows: Index, features: Index) -> Array:
        xp, width, features = backend.xp, self.source.shape[1], np.arange(self.shape[1])[features]
        columns = [self.arrays[feature - width] for feature in features[features >= width].tolist()]
        if rows is not ALL:
            at = rows if isinstance(rows, slice) else backend.asarray(rows)
            columns = [column[at] if isinstance(rows, slice) else xp.take(column, at) for column in columns]
        found = [xp.astype(column[None, :], xp.float64) for column in columns]
        if len(own := features[features < width]):
            found.insert(0, as_float64(self.source.read(backend, rows, own)).T)
        return xp.concat(found).T
