"""The folds of one table. Each is read as a fit on its rows alone would be, but they share their bins."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Bins, DenseBins
from .binning.edges import as_chunk, join_edges
from .binning.table import bin_table
from .containers.arrays import beside
from .containers.table import Table, array_table, sparse_table
from .containers.vectors import Vector
from .encoding.features import table_source
from .schema import Schema
from .sources import LazySource, Source, dense

if TYPE_CHECKING:
    from .preparation import Rows


class SharedBins:
    """Bins the numbers and times of a dense table once. Their edges do not depend on the target.

    Categories and calendars are binned for each fold, since its training rows decide their features.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self._binned: dict[tuple[object, ...], DenseBins] = {}

    def for_sets(self, backend: Backend, sets: Sequence[Rows], schema: Schema, max_bin: int) -> Bins:
        """As `bin_table`, for sets that each keep some of the table's rows."""
        xp, sources = backend.xp, [rows.source for rows in sets]
        numbers = [
            n
            for n, c in enumerate(schema.columns)
            if c.levels is c.anchors is None and not (c.blank or c.added)
        ]
        if self.table.sparse is not None or not numbers:
            return bin_table(backend, sources, schema.n_levels, max_bin)
        whole = self._whole(backend, schema, numbers, max_bin)
        is_shared = np.isin(schema.column_of_feature, numbers)
        shared, own = np.flatnonzero(is_shared), np.flatnonzero(~is_shared)
        indices = xp.concat([xp.arange(whole.n_rows) if rows.kept is None else rows.kept for rows in sets])
        columns, chunks = (
            backend.empty_bins(len(is_shared), indices.shape[0]),
            [as_chunk(shared, whole.edges)],
        )
        step = backend.block_cells // indices.shape[0] + 1
        for source, target in _stretches(shared, step):
            columns[target, :] = xp.take(whole.columns[source, :], indices, axis=1)
        if len(own):
            bins = bin_table(backend, [_selected(one, own) for one in sources], schema.n_levels[own], max_bin)
            assert isinstance(bins, DenseBins)
            chunks.append(as_chunk(own, bins.edges))
            for source, target in _stretches(own, step):
                columns[target, :] = bins.columns[source, :]
        return DenseBins(join_edges(chunks, schema.n_levels > 0), columns)

    def _whole(self, backend: Backend, schema: Schema, numbers: list[int], max_bin: int) -> DenseBins:
        """Another fold may find other columns blank, or read their text as categories."""
        if (key := tuple((n, schema.columns[n].kind) for n in numbers)) not in self._binned:
            some = Schema(tuple(schema.columns[n] for n in numbers))
            indices = numbers if len(numbers) < len(schema.columns) else range(len(numbers))
            bins = bin_table(backend, [table_source(self.table, some, indices)], some.n_levels, max_bin)
            assert isinstance(bins, DenseBins)
            self._binned[key] = bins
        return self._binned[key]


def table_rows(table: Table, rows: np.ndarray) -> Table:
    """Some rows of a table, to predict."""
    with beside(table.near):
        if table.dense is not None:
            return array_table(table.dense[table.module.asarray(rows)], table.names)
        if table.in_sparse is not None and table.in_sparse.all():
            return sparse_table(table.sparse[table.module.asarray(rows)], table.names)
    return _SomeRows(table, rows)


class _SomeRows(Table):
    def __init__(self, whole: Table, rows: np.ndarray) -> None:
        super().__init__((len(rows), whole.shape[1]), lambda _: None, whole.names, ordered=whole.ordered)
        self.whole, self.rows = whole, rows

    def vector(self, index: int, wants_text: bool = False) -> Vector:
        return self.whole.vector(index, wants_text).take(self.rows)


def _stretches(features: np.ndarray, most: int) -> Iterator[tuple[slice, slice]]:
    """Up to `most` consecutive features at a time: their indices among these, and their numbers."""
    starts = np.flatnonzero((np.diff(features, prepend=-2) > 1) | (np.arange(len(features)) % most == 0))
    for start, end in itertools.pairwise([*starts.tolist(), len(features)]):
        yield slice(start, end), slice(int(features[start]), int(features[end - 1]) + 1)


def _selected(source: Source, features: np.ndarray) -> Source:
    shape, read = (source.shape[0], len(features)), dense(source).read
    return LazySource(shape, lambda backend, rows, wanted: read(backend, rows, features[wanted]))
