"""The CPU: Numba kernels on all cores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...formulas.trace import Program
from ...model.forest import Forest
from ..growth import TreeParameters
from ..jobs import Job, T
from ..links import Output
from ..portable import PortableBackend
from ..protocol import Shortcut, Workspace
from ..shapley import ShapTrees
from ..tables import Array, Bins, Derivation, Edges, Queries, SparseRows, Steps
from .grow.sharded import ShardedWorkspace
from .grow.workspace import CPUWorkspace
from .ops import binning, elementwise, ranking, reductions
from .ops.derivation import derive
from .predict import few_rows, prediction, shapley
from .runtime.jobs import side_by_side
from .runtime.thread_pool import thread_pool_for


class CPUBackend(PortableBackend):
    name = "cpu"

    def __init__(self, n_jobs: int | None = None) -> None:
        super().__init__(np)
        self.workers = thread_pool_for(n_jobs)

    def asarray(self, array: Any) -> Array:
        return np.asarray(array.get() if hasattr(array, "__cuda_array_interface__") else array)

    def derive(self, derivation: Derivation, block: Array) -> Array:
        return derive(self.workers, derivation, block)

    def map(self, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        if min(len(items), threads := self.workers.free_threads) < 2:
            return super().map(function, items)
        # This thread works too, from the far end: memory that it frees serves the rest of the fit.
        with ThreadPoolExecutor(threads - 1) as pool:
            futures = [pool.submit(function, item) for item in items]
            own = {i: function(items[i]) for i in reversed(range(len(items))) if futures[i].cancel()}
            return [own[i] if i in own else future.result() for i, future in enumerate(futures)]

    def side_by_side(self, jobs: Sequence[Job[T]]) -> list[T]:
        return side_by_side(self.workers, jobs)

    def elementwise(self, program: Program, *args: Any) -> tuple[Array, ...]:
        return elementwise.elementwise(self.workers, program, args)

    def scaled_sums(self, values: Array, scale: float, group: Array, n_groups: int) -> Array:
        return reductions.scaled_sums(self.workers, values, scale, group, n_groups)

    def largest_magnitude(self, values: Array) -> float:
        return reductions.largest_magnitude(self.workers, values)

    def look_up(self, table: Array, index: Array) -> Array:
        return reductions.look_up(self.workers, table, index)

    def group_quantiles(
        self, values: Array, weight: Array | None, group: Array, n_groups: int, level: float
    ) -> Array:
        return reductions.group_quantiles(self.workers, values, weight, group, n_groups, level)

    def rank_order(self, queries: Queries, score: Array) -> Array:
        return ranking.rank_order(self.workers, queries, score)

    def pair_sums(
        self, queries: Queries, order: Array, score: Array, gain: Array, discount: Array, top: int
    ) -> tuple[Array, Array, Array]:
        return ranking.pair_sums(self.workers, queries, order, score, gain, discount, top)

    def sorted_columns(self, block: Array) -> Array:
        columns = block.T.copy()
        columns.sort(axis=1)
        return columns

    def bin_block(self, block: Array, edges: Edges, columns: Array, first_row: int) -> Array:
        return binning.bin_block(self.workers, block, edges, columns, first_row)

    def bin_stored(self, block: SparseRows, edges: Edges) -> tuple[Array, Array]:
        return binning.bin_stored(self.workers, block, edges)

    def workspace(self, bins: Bins, params: TreeParameters, trees: int) -> Workspace:
        kind = ShardedWorkspace if self.comm.size > 1 else CPUWorkspace
        return kind(self.workers, bins, params, trees, self.comm)

    def add_scores(self, forest: Forest, block: Array | SparseRows, score: Array) -> None:
        prediction.add_scores(self.workers, forest, block, score)

    def predict(
        self, forest: Forest, block: Array | SparseRows, output: Output, start: Array | None = None
    ) -> Array:
        shortcut = self.shortcut(forest, output, block) if start is None else None
        result = shortcut(block) if shortcut else None
        return super().predict(forest, block, output, start) if result is None else result

    def shortcut(
        self, forest: Forest, output: Output, like: Any, steps: Steps | Derivation | None = None
    ) -> Shortcut | None:
        if type(like) is not np.ndarray or isinstance(steps, Steps):
            return None
        return few_rows.predictor(forest, output, steps)

    def find_leaves(self, forest: Forest, block: Array | SparseRows) -> Array:
        return prediction.find_leaves(self.workers, forest, block)

    def shap_sums(self, trees: ShapTrees, features: Array, pairs: bool) -> Array:
        return shapley.shap_sums(self.workers, trees, features, pairs)
