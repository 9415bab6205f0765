"""Bins a sparse table from its stored values alone, with the edges that its dense form would get."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import scipy.sparse

from ...backends.portable.binning import bin_values
from ...backends.protocol import Backend
from ...backends.tables import MAX_BINS, Array, Bins, Edges, SparseBins, as_float64
from ...collective.reductions import all_items
from ...collective.rows import within
from ..containers.arrays import beside, module_of, on_host
from ..sources import ALL, Chain, Source, SparseSource, blocks, parts, row_blocks, total_rows
from .edges import (
    EdgeChunk,
    Runs,
    choose_edges,
    dense_runs,
    is_sampled,
    sample_indices,
    sample_rows,
)
from .value_counts import ValueCounts

T = TypeVar("T")
_Block = tuple[Array, Array, Array]  # some rows' numbers of stored values, and their features and bins


class SparseBinner:
    """The steps of `bin_table`, where the training rows are a `SparseSource` or a chain of them."""

    def __init__(self, backend: Backend, shape: tuple[int, int], max_bin: int) -> None:
        self.backend, self.max_bin, self._missed = backend, max_bin, np.zeros(shape[1], bool)
        self.blocks: list[_Block] = []

    def sample_edges(self, train: Source, features: np.ndarray) -> list[EdgeChunk]:
        return self._edges(_sample(self.backend, train), features, is_sampled(total_rows(train)))

    def missed_early(self, train: Source, edges: Edges) -> np.ndarray:
        """A sample of a sparse table usually misses values, and a few rows show it sooner than all would."""
        missed = np.zeros_like(self._missed)
        if isinstance(train, SparseSource) and is_sampled(train.shape[0]):
            _bin_stored(self.backend, SparseSource(train.matrix[: 1 + train.shape[0] // 16]), edges, missed)
        return np.flatnonzero(missed)

    def exact_edges(self, train: Source, features: np.ndarray) -> list[EdgeChunk]:
        if isinstance(train, SparseSource):
            return self._edges(train.matrix, features, sampled=False)
        counts = ValueCounts(self.backend)
        for _, part in parts(train):
            assert isinstance(part, SparseSource)
            for chunk, runs in _map_runs(self.backend, part.matrix, features, lambda *both: both):
                counts.add(chunk, runs)
        return counts.edges(np.array_split(features, 1 + len(features) // 512), self.max_bin)

    def add(self, source: Source, edges: Edges) -> None:
        for _, part in parts(source):
            if isinstance(part, SparseSource):
                self.blocks += _bin_stored(self.backend, part, edges, self._missed)
            else:
                self.blocks += _bin_dense(self.backend, part, edges)

    def missed(self, edges: Edges) -> np.ndarray:
        """The unexpected value may be a zero that is not stored."""
        backend, xp, n_features = self.backend, self.backend.xp, len(self._missed)
        stored, n_rows = xp.zeros(n_features, dtype=xp.int64), 0
        for sizes, feature, _ in self.blocks:
            stored += backend.group_sums(xp.ones(feature.shape, dtype=xp.int64), feature, n_features)
            n_rows += sizes.shape[0]
        return self._missed | _bin_zeros(edges)[1] & (backend.to_host(stored) < n_rows)

    def rebin(self, train: Source, edges: Edges, changed: list[EdgeChunk]) -> None:
        self.blocks = []
        self.add(train, edges)

    def reuse(self, known: Bins, n_rows: int) -> None:
        assert isinstance(known, SparseBins)
        starts = known.starts[: n_rows + 1]
        stored = slice(int(starts[-1]))
        self.blocks = [(self.backend.xp.diff(starts), known.feature[stored], known.bin[stored])]

    def finish(self, edges: Edges) -> Bins:
        xp = self.backend.xp
        blocks = self.blocks or [tuple(xp.zeros(0, dtype=dtype) for dtype in (xp.int64, xp.int32, xp.uint8))]
        sizes, *stored = zip(*blocks, strict=True)
        starts = xp.cumulative_sum(xp.concat(sizes), include_initial=True)
        feature, bins = (self.backend.join_stored(arrays, starts.shape[0] - 1) for arrays in stored)
        return SparseBins(edges, starts, feature, bins, _bin_zeros(edges)[0])

    def _edges(self, matrix: Any, features: np.ndarray, sampled: bool) -> list[EdgeChunk]:
        def edges_of(chunk: np.ndarray, runs: Runs) -> EdgeChunk:
            return chunk, choose_edges(self.backend, runs, self.max_bin, sampled)

        return _map_runs(self.backend, matrix, features, edges_of, self.max_bin)


def _sample(backend: Backend, train: Source) -> Any:
    if isinstance(train, SparseSource):
        rows, matrix = sample_rows(train.shape[0]), train.matrix
        return matrix if isinstance(rows, slice) else matrix[module_of(matrix.data).asarray(rows)]
    assert isinstance(train, Chain)
    rows, own = sample_indices(train.placement), []
    for first, part in parts(train):
        assert isinstance(part, SparseSource)
        chosen = part.matrix[module_of(part.matrix.data).asarray(within(rows, first, part.shape[0]))]
        own.append(chosen if scipy.sparse.issparse(chosen) else chosen.get())
    return scipy.sparse.vstack(all_items(backend, own))


def _map_runs(
    backend: Backend, matrix: Any, features: np.ndarray, use: Callable[[np.ndarray, Runs], T],
    max_bin: int = MAX_BINS,
) -> list[T]:  # fmt: skip
    """`use` the runs of chunks of features. Those with about as many stored values sort as one block."""
    xp, n_rows, by_feature = backend.xp, matrix.shape[0], matrix.tocsc()
    starts = on_host(by_feature.indptr).astype(np.int64)
    counts = np.diff(starts)
    module = module_of(by_feature.data)  # values from the host reach the device a block at a time
    with beside(by_feature.data):
        values = module.concatenate([as_float64(by_feature.data[: starts[-1]]), module.asarray([0, np.nan])])

    def of_chunk(chunk: np.ndarray) -> T:
        # Each feature's stored values; one zero, if it has implicit ones; and NaN, which edges ignore.
        with beside(values):
            first, count = module.asarray(starts[chunk, None]), module.asarray(counts[chunk, None])
            step = module.arange(int(counts[chunk].max()) + 1)
            padding = int(starts[-1]) + ((step > count) | (count == n_rows)).astype(np.int64)
            block = values.take(module.where(step < count, first + step, padding))
        zeros = backend.asarray(np.maximum(n_rows - 1 - counts[chunk], 0))
        return use(chunk, _with_zeros(xp, dense_runs(backend, backend.asarray(block).T), zeros))

    chunks, size_class = [], np.frexp(counts[features])[1]
    for bits in np.unique(size_class).tolist():
        alike = features[size_class == bits]
        step = max(
            1, backend.block_cells // 8 // (2**bits if 2**bits < max_bin else max(2**bits, 4 * MAX_BINS))
        )
        chunks += np.split(alike, range(step, len(alike), step))
    return backend.map(of_chunk, chunks)


def _with_zeros(xp: Any, runs: Runs, more: Array) -> Runs:
    """Lengthen each feature's run of zeros."""
    feature = xp.searchsorted(runs.first, xp.arange(runs.value.shape[0]), side="right") - 1
    added = xp.where(runs.value == 0, xp.take(more, feature), 0)
    return runs._replace(starts=runs.starts + xp.cumulative_sum(added, include_initial=True))


def _bin_zeros(edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's bin for zero, and whether zero is unexpected there."""
    n_features = len(edges.categorical)
    return bin_values(np, np.zeros(n_features), np.arange(n_features), edges)


def _bin_stored(backend: Backend, source: SparseSource, edges: Edges, missed: np.ndarray) -> list[_Block]:
    """Marks in `missed` the features that hold an unexpected value."""
    xp, found = backend.xp, []
    for _, block in blocks(backend, source):
        bins, unexpected = backend.bin_stored(block, edges)
        missed |= (
            backend.to_host(backend.group_sums(xp.astype(unexpected, xp.int64), block.feature, len(missed)))
            > 0
        )
        found.append((xp.diff(block.starts), backend.set_aside(block.feature), backend.set_aside(bins)))
    return found


def _bin_dense(backend: Backend, source: Source, edges: Edges) -> Iterator[_Block]:
    xp, zero_bin = backend.xp, _bin_zeros(edges)[0]
    for rows in row_blocks(backend, source):
        columns = xp.empty((source.shape[1], rows.stop - rows.start), dtype=xp.uint8)
        backend.bin_block(source.read(backend, rows, ALL), edges, columns, 0)
        stored = xp.asarray(zero_bin) != columns.T
        sizes = xp.astype(xp.count_nonzero(stored, axis=1), xp.int64)
        feature = xp.astype(xp.nonzero(stored)[1], xp.int32)
        yield sizes, backend.set_aside(feature), backend.set_aside(columns.T[stored])
