"""Bins a table as a byte for each cell."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import MAX_BINS, Array, Bins, DenseBins, Edges
from ...collective.reductions import merged
from ..sources import ALL, ArraySource, Chain, Index, Source, blocks, dense, parts, total_rows
from .edges import (
    SAMPLE_ROWS,
    EdgeChunk,
    choose_edges,
    dense_runs,
    is_sampled,
    join_edges,
    sample_indices,
    sample_rows,
)
from .value_counts import ValueCounts

_SORTED_ROWS = 1 << 22  # how many values of one feature are sorted at a time
_SORTING_BYTES = 128  # of free memory for each value that is sorted, which takes about a third of that


class DenseBinner:
    """The steps of `bin_table`. Features are sorted a chunk of them at a time."""

    def __init__(
        self, backend: Backend, shape: tuple[int, int], max_bin: int, computed: bool = False
    ) -> None:
        self.backend, self.max_bin, self.computed, self.n_rows = backend, max_bin, computed, 0
        self.columns = backend.empty_bins(shape[1], shape[0])
        self._missed = backend.xp.zeros(shape[1], dtype=backend.xp.bool)

    def sample_edges(self, train: Source, features: np.ndarray) -> list[EdgeChunk]:
        backend, total = self.backend, total_rows(train)
        source, rows = dense(train), sample_rows(total)
        if isinstance(train, Chain):
            own = backend.to_host(train.read(backend, sample_indices(train.placement), ALL))
            source, rows = ArraySource(merged(backend, own, np.concatenate)), ALL

        def edges_of(chunk: np.ndarray) -> EdgeChunk:
            runs = dense_runs(backend, source.read(backend, rows, _index(chunk)))
            return chunk, choose_edges(backend, runs, self.max_bin, is_sampled(total), self.computed)

        return backend.map(edges_of, self._chunks(features, min(total, SAMPLE_ROWS), total))

    def exact_edges(self, train: Source, features: np.ndarray) -> list[EdgeChunk]:
        counts, chunks = ValueCounts(self.backend), self._chunks(features, min(train.shape[0], _SORTED_ROWS))
        for number, _, block in self._visit(train, chunks):
            counts.add(chunks[number], dense_runs(self.backend, block))
        return counts.edges(chunks, self.max_bin, self.computed)

    def add(self, source: Source, edges: Edges) -> None:
        for rows, block in blocks(self.backend, source, densely=True):
            self._missed |= self.backend.bin_block(block, edges, self.columns, self.n_rows + rows.start)
        self.n_rows += source.shape[0]

    def missed(self, edges: Edges) -> np.ndarray:
        return self.backend.to_host(self._missed)

    def rebin(self, train: Source, edges: Edges, changed: list[EdgeChunk]) -> None:
        """Only the changed features are read."""
        xp, chunks = self.backend.xp, [chunk for chunk, _ in changed]
        own = [join_edges([(np.arange(len(c)), new)], np.zeros(len(c), bool)) for c, new in changed]
        for number, first, block in self._visit(train, chunks):
            bins = xp.empty(block.shape[::-1], dtype=xp.uint8)
            self.backend.bin_block(block, own[number], bins, 0)
            for index, feature in enumerate(chunks[number].tolist()):
                self.columns[feature, first : first + block.shape[0]] = bins[index, :]

    def reuse(self, known: Bins, n_rows: int) -> None:
        assert isinstance(known, DenseBins)
        self.columns[:, :n_rows], self.n_rows = known.columns[:, :n_rows], n_rows

    def finish(self, edges: Edges) -> Bins:
        return DenseBins(edges, self.columns)

    def _visit(self, train: Source, chunks: list[np.ndarray]) -> Iterator[tuple[int, int, Array]]:
        """Blocks of one chunk each, with its number and their first row."""
        for first, part in parts(train):
            for start in range(0, part.shape[0], _SORTED_ROWS):
                rows = ALL if part.shape[0] <= _SORTED_ROWS else slice(start, start + _SORTED_ROWS)
                for number, chunk in enumerate(chunks):
                    yield number, first + start, dense(part).read(self.backend, rows, _index(chunk))

    def _chunks(self, features: np.ndarray, n_rows: int, table_rows: int = 0) -> list[np.ndarray]:
        """A chunk costs a GPU many launches, so there it may take about as much memory as the fit will."""
        cells = self.backend.block_cells
        on_gpu = min(len(features) * table_rows // 8, self.backend.spare_bytes() // _SORTING_BYTES, cells)
        step = max(1, max(cells // 16, on_gpu) // max(n_rows, 4 * MAX_BINS))
        return [features[first : first + step] for first in range(0, len(features), step)]


def _index(features: np.ndarray) -> Index:
    first, last = int(features[0]), int(features[-1])
    return slice(first, last + 1) if last - first == len(features) - 1 else features
