"""Grows trees with array operations. It builds every histogram from rows, so it checks subtraction too."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..growth import GRADIENT, Batch, Grown, RowInputs, TreeParameters
from ..protocol import Backend
from ..tables import Array, Bins
from . import nodes, splitting
from .gradients import integer_gradients
from .histograms import histograms
from .routing import route

_HISTOGRAM_CELLS = 1 << 20


class PortableWorkspace:
    """Implements `Workspace`."""

    def __init__(self, backend: Backend, bins: Bins, params: TreeParameters, trees: int) -> None:
        self.backend, self.xp, self.bins, self.params = backend, backend.xp, bins, params
        self.trees_at_once = min(trees, 4)
        cells = len(bins.edges.categorical) * int(bins.edges.n_bins.max()) * params.channels
        self.nodes_at_once = max(1, _HISTOGRAM_CELLS // cells)

    def start(self, inputs: RowInputs, batch: Batch) -> None:
        xp, trees = self.xp, range(len(batch.output))
        self.batch = batch
        self.channels, units, peaks = zip(
            *(
                integer_gradients(
                    self.backend, inputs, self.params, int(batch.output[t]), int(batch.row_key[t])
                )
                for t in trees
            ),
            strict=True,
        )
        self.units, self.peaks = np.stack(units), np.stack(peaks)
        self.sums = np.stack([self.backend.to_host(xp.sum(c, axis=1)) for c in self.channels])
        self.sums = self.backend.comm.add(self.sums)
        self.left_sums = np.zeros_like(self.sums)
        self.pool = nodes.new_nodes(len(trees))
        self.pool["tree"], self.pool["key"] = trees, batch.root_key
        with np.errstate(over="ignore"):
            self.pool["upper"] = self.params.max_weight / self.units[:, GRADIENT]
        self.pool["lower"] = -self.pool["upper"]
        self.level_start = 0
        self.positions = [xp.full(self.bins.n_rows, t, dtype=xp.int64) for t in trees]

    def _window(self, first: int) -> np.ndarray:
        return np.arange(self.level_start + first, len(self.pool))[: self.nodes_at_once]

    def build_histograms(self, depth: int, first: int) -> None:
        window, parts = self._window(first), []
        for tree in np.unique(self.pool["tree"][window]):
            ids, channels = window[self.pool["tree"][window] == tree], self.channels[tree]
            slot = self.positions[tree][: channels.shape[1]] - int(ids[0])
            parts.append(histograms(self.backend, self.bins, channels, slot, self.xp.asarray(self.sums[ids])))
        self.histograms = parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=1)

    def find_splits(self, depth: int, first: int) -> None:
        ids = self._window(first)
        sizes = [self.params.features_per_node, self.params.features_per_tree][: 1 + self.params.second_look]
        allowed = [
            splitting.allowed_features(self.pool, ids, self.params, self.batch.feature_rank, n) for n in sizes
        ]
        window = self.pool[ids[0] : ids[-1] + 1]
        self.left_sums[ids - self.level_start] = splitting.find_splits(
            self.backend, self.histograms, window, self.sums[ids], self.units[window["tree"]],
            allowed, self.bins.edges, self.params,
        )  # fmt: skip

    def expand(self, depth: int) -> int:
        splitting_now = nodes.winners(self.pool, len(self.units), self.params.max_leaves)[self.level_start :]
        parents, left = self.level_start + np.flatnonzero(splitting_now), self.left_sums[splitting_now]
        sums = np.stack([left, self.sums[parents] - left], axis=1).reshape(-1, self.params.channels)
        self.level_start = len(self.pool)
        self.pool["left"][parents] = self.level_start + 2 * np.arange(len(parents))
        level = nodes.children(self.pool, parents, sums, self.units, self.params)
        self.pool, self.sums = np.concatenate([self.pool, level]), np.concatenate([self.sums, sums])
        self.left_sums = np.zeros_like(sums)
        return len(level)

    def route(self, depth: int) -> None:
        self.positions = [route(self.xp, self.bins, self.pool, position) for position in self.positions]

    def finish(self) -> None:
        nodes.finish(self.pool, self.sums, self.units, self.params)

    def add_values(self, score: Array) -> None:
        values = self.xp.asarray(self.pool["value"].copy())
        for output, position in zip(self.batch.output.tolist(), self.positions, strict=True):
            score[output, :] += self.xp.take(values, position)

    def leaves(self) -> Array:
        leaf = self.xp.asarray(self.pool["leaf"].copy())
        return self.xp.stack([self.xp.take(leaf, position) for position in self.positions])

    def snapshot(self) -> Callable[[], Grown]:
        grown = Grown(self.pool, self.sums, self.units, self.peaks)
        return lambda: grown
