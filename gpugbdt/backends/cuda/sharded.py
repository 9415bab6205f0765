"""Grows trees on one shard's rows. The shards add up their histograms once for each window of a level."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..growth import Rules
from ..tables import Array, Bins
from .kernels import Kernels
from .workspace import ATTEMPTS, CudaWorkspace

if TYPE_CHECKING:
    from .backend import CudaBackend


class ShardedWorkspace(CudaWorkspace):
    """The host reads each level's true width, so that no message has room for nodes that do not exist."""

    def __init__(self, backend: CudaBackend, bins: Bins, rules: Rules, trees: int) -> None:
        super().__init__(backend, bins, rules, trees)
        self._link, self._cells = backend.link(), self._upload(self.layout.real_cells(), np.int64)
        self._peaks = self._upload(self._pool.places("peaks"), np.int64)
        self._totals = self._upload(self._pool.places("magnitudes", "active_rows", "sums"), np.int64)

    def _quantise(self, kernels: Kernels) -> None:
        words = self._pool.words()

        def reduce(at: Array, maximum: bool = False) -> None:
            values = words[at]
            self._link.reduce(values, maximum)
            words[at] = values

        for _ in range(ATTEMPTS):
            kernels.quantise(self._row_grid(self._trees), 256, self._growth)
            reduce(self._peaks, maximum=True)  # doubles that are not negative order like their bits
            reduce(self._totals)
            kernels.settle(1, 128, self._growth, self._trees)
            if self._pool.read_trees()["settled"].all():
                break

    def build_histograms(self, depth: int, first: int) -> None:
        super().build_histograms(depth, first)
        self._replay.flush()
        width = min(self._width - first, self.nodes_at_once)
        built = width // 2 if depth and self._subtracts else width
        message = self.backend.xp.empty((built, self.rules.channels, len(self._cells)), dtype=np.int64)
        grid, plane = (self.backend.blocks(len(self._cells)), built), self._planes[depth % 2]
        launch = grid, 256, self._growth, plane, self._cells, len(self._cells), message
        self._histograms.exchange_histograms(*launch, True)
        self._link.reduce(message)
        self._histograms.exchange_histograms(*launch, False)

    def _asks_width(self, depth: int) -> bool:
        return depth + 1 < self.rules.max_depth

    def expand(self, depth: int) -> int:
        above = self._width
        self._subtracts = max(above, super().expand(depth)) <= self.nodes_at_once  # as `expand` decides
        return self._width
