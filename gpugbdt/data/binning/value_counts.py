"""Counts the distinct values of some features over blocks, batches and shards."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...backends.protocol import Backend
from ...collective.reductions import merged
from .edges import EdgeChunk, Runs, choose_edges

Counts = tuple[np.ndarray, np.ndarray, np.ndarray]  # feature, value, and how many rows have it
_FEW = 1 << 16


def merge_counts(counts: Sequence[Counts]) -> Counts:
    """One entry for each feature and value, in ascending order."""
    feature, value, count = (np.concatenate(arrays) for arrays in zip(*counts, strict=True))
    order = np.lexsort((value, feature))
    feature, value = feature[order], value[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (feature[1:] != feature[:-1]) | (value[1:] != value[:-1])
    return feature[is_new], value[is_new], np.add.reduceat(count[order], np.flatnonzero(is_new))


class ValueCounts:
    def __init__(self, backend: Backend) -> None:
        self.backend, self._waiting = backend, 0
        self._counts: list[Counts] = [(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))]

    def add(self, features: np.ndarray, runs: Runs) -> None:
        value, starts, first, _ = map(self.backend.to_host, runs)
        feature, known = np.repeat(features, np.diff(first, append=len(value))), ~np.isnan(value)
        self._counts.append((feature[known], value[known].astype(np.float64), np.diff(starts)[known]))
        self._waiting += len(value)
        if self._waiting > len(self._counts[0][0]) + _FEW:  # so each entry is merged only a few times
            self._counts, self._waiting = [merge_counts(self._counts)], 0

    def edges(self, chunks: Sequence[np.ndarray], max_bin: int, computed: bool = False) -> list[EdgeChunk]:
        """From the counts of all shards. `chunks` cut the ascending features into stretches."""
        backend = self.backend
        feature, value, count = merged(backend, merge_counts(self._counts), merge_counts)

        def edges_of(chunk: np.ndarray) -> EdgeChunk:
            first, end = np.searchsorted(feature, [chunk, chunk + 1])
            own, at = slice(first[0], end[-1]), end - first[0]
            # Each feature ends in an empty run of NaN, so that none is without a run.
            values, sizes = np.insert(value[own], at, np.nan), np.insert(count[own], at, 0)
            starts, firsts = np.append(0, np.cumsum(sizes)), first - first[0] + np.arange(len(chunk))
            runs = Runs(*map(backend.asarray, (values, starts, firsts, end - first)))
            return chunk, choose_edges(backend, runs, max_bin, sampled=False, computed=computed)

        return backend.map(edges_of, list(chunks))
