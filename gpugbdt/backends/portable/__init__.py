"""The readable definition of every operation, on any array-API namespace."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from ...collective.communicator import Communicator
from ...formulas.interpret import interpret
from ...formulas.maths import add_exp, add_log
from ...formulas.quantise import whole
from ...formulas.trace import Program
from ...model.forest import Forest
from ..growth import TreeParameters
from ..jobs import Job, T, completed
from ..links import Output, finish, start_scores
from ..protocol import Shortcut, Workspace
from ..shapley import ShapTrees
from ..tables import Array, Bins, Derivation, Edges, LimbSums, Queries, Runs, SparseRows, Steps, StoredColumn
from . import binning, cuts, prediction, reductions, shapley
from .derivation import derive
from .workspace import PortableWorkspace

_FEW_SCORES = 1 << 16  # up to here, calls cost more than an array of all the terms


class PortableBackend:
    """Implements `Backend`. The other backends inherit from it and override what is hot."""

    name = "portable"

    def __init__(self, xp: Any) -> None:
        self.xp, self.comm = xp, Communicator()

    @property
    def block_cells(self) -> int:
        return 1 << 22

    def spare_bytes(self) -> int:
        return 0

    def sharded(self, comm: Communicator) -> Self:
        other = copy.copy(self)
        other.comm = comm
        return other

    def session(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def asarray(self, array: Any) -> Array:
        return self.xp.asarray(array)

    def to_host(self, array: Array) -> np.ndarray:
        return array if isinstance(array, np.ndarray) else np.from_dlpack(array, device="cpu")

    def join_columns(self, columns: Iterable[StoredColumn], shape: tuple[int, int]) -> Array:
        block = np.empty(shape[::-1])
        for place, (values, table) in enumerate(columns):
            block[place] = values if table is None else table[values]
        return self.asarray(block).T

    def derive(self, derivation: Derivation, block: Array) -> Array:
        return derive(self, derivation, block)

    def map(self, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        return [function(item) for item in items]

    def side_by_side(self, jobs: Sequence[Job[T]]) -> list[T]:
        return list(map(completed, jobs))

    def elementwise(self, program: Program, *args: Any) -> tuple[Array, ...]:
        return interpret(program, *(self.xp.asarray(a) for a in args))

    def log_sum_exp(self, score: Array) -> Array:
        top, total = self.xp.max(score, axis=0), 0.0
        if score.shape[0] * score.shape[1] <= _FEW_SCORES:
            (terms,) = self.elementwise(add_exp.program, 0.0, score, top)
            total = sum(terms[k, :] for k in range(score.shape[0]))
        else:
            for k in range(score.shape[0]):
                (total,) = self.elementwise(add_exp.program, total, score[k, :], top)
        return self.elementwise(add_log.program, top, total)[0]

    def group_sums(self, values: Array, group: Array, n_groups: int) -> Array:
        if self.xp is np:
            sums = np.zeros(n_groups, np.int64)
            np.add.at(sums, group, values)
            return sums
        # The standard has no scatter-add. Differences of a running sum are exact even if it wraps.
        xp = self.xp
        order = xp.argsort(group)
        running = xp.cumulative_sum(xp.take(values, order), include_initial=True)
        bounds = xp.searchsorted(xp.take(group, order), xp.arange(n_groups + 1, dtype=group.dtype))
        return xp.diff(xp.take(running, bounds))

    def scaled_sums(self, values: Array, scale: float, group: Array, n_groups: int) -> Array:
        return self.group_sums(self.elementwise(whole.program, values, scale)[0], group, n_groups)

    def largest_magnitude(self, values: Array) -> float:
        return float(self.xp.max(self.xp.abs(values))) if values.size else 0.0

    def limb_sums(self, values: Array, least_peak: float) -> Callable[[], LimbSums]:
        sums = reductions.limb_sums(self, values, least_peak)
        return lambda: sums

    def look_up(self, table: Array, index: Array) -> Array:
        return self.xp.take(table, index)

    def group_quantiles(
        self, values: Array, weight: Array | None, group: Array, n_groups: int, level: float
    ) -> Array:
        return reductions.group_quantiles(self.xp, values, weight, group, n_groups, level)

    def rank_order(self, queries: Queries, score: Array) -> Array:
        return reductions.order_by_group(self.xp, 0.0 - score, queries.of_row)

    def pair_sums(
        self, queries: Queries, order: Array, score: Array, gain: Array, discount: Array, top: int
    ) -> tuple[Array, Array, Array]:
        return reductions.pair_sums(self, queries, order, score, gain, discount, top)

    def sorted_columns(self, block: Array) -> Array:
        return self.xp.sort(self.xp.astype(block, self.xp.float64).T, axis=1, stable=False)

    def find_runs(self, ordered: Array) -> Runs:
        return cuts.find_runs(self.xp, ordered)

    def best_cuts(self, runs: Runs, first: np.ndarray, count: np.ndarray, budget: int) -> Array:
        return cuts.best_cuts(
            self.xp, runs, self.asarray(first[:, None]), self.asarray(count[:, None]), budget
        )

    def empty_bins(self, n_features: int, n_rows: int) -> Array:
        return self.xp.empty((n_features, n_rows), dtype=self.xp.uint8)

    def set_aside(self, piece: Array) -> Array:
        return piece

    def join_stored(self, pieces: Sequence[Array], n_rows: int) -> Array:
        return self.xp.concat(pieces)

    def bin_block(self, block: Array, edges: Edges, columns: Array, first_row: int) -> Array:
        return binning.bin_block(self, block, edges, columns, first_row)

    def bin_stored(self, block: SparseRows, edges: Edges) -> tuple[Array, Array]:
        return binning.bin_values(self.xp, block.value, block.feature, edges)

    def workspace(self, bins: Bins, params: TreeParameters, trees: int) -> Workspace:
        return PortableWorkspace(self, bins, params, trees)

    def add_scores(self, forest: Forest, block: Array | SparseRows, score: Array) -> None:
        prediction.add_scores(self, forest, block, score)

    def predict(
        self, forest: Forest, block: Array | SparseRows, output: Output, start: Array | None = None
    ) -> Array:
        score = start_scores(self, forest.base, block.shape[0])
        if start is not None:
            score[...] = start
        self.add_scores(forest, block, score)
        return finish(self, output, score)

    def shortcut(
        self, forest: Forest, output: Output, like: Any, steps: Steps | Derivation | None = None
    ) -> Shortcut | None:
        return None

    def find_leaves(self, forest: Forest, block: Array | SparseRows) -> Array:
        return prediction.find_leaves(self, forest, block)

    def shap_sums(self, trees: ShapTrees, features: Array, pairs: bool) -> Array:
        return shapley.shap_sums(self.xp, trees, features, pairs)
