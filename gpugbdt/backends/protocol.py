"""The operations that training and prediction ask of a device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..collective.communicator import Communicator
from ..formulas.trace import Program
from ..model.forest import Forest
from .growth import Batch, Grown, RowInputs, TreeParameters
from .jobs import Job, T
from .links import Output
from .shapley import ShapTrees
from .tables import Array, Bins, Derivation, Edges, LimbSums, Queries, Runs, SparseRows, Steps, StoredColumn

Shortcut: TypeAlias = Callable[[Any], Any]  # see `Backend.shortcut`


class Workspace(Protocol):
    """The memory for growing trees on one binned table, a batch of trees and a level at a time.

    On a shard, the table holds its own rows. Sums cover all shards, so each grows the same trees.
    """

    trees_at_once: int  # the largest batch
    nodes_at_once: int  # how many nodes of a level one `build_histograms` call covers

    def start(self, inputs: RowInputs, batch: Batch) -> bool | None:
        """Compute the batch's integer gradients, and put every row in its tree's root.

        True says that it has also repeated an earlier batch's calls up to `finish`, which the caller then
        leaves out. The `inputs` must not change before `add_values`, `leaves` or `snapshot`.
        """

    def build_histograms(self, depth: int, first: int) -> None:
        """Sum the channels by feature and bin, for the level's nodes from its `first` on."""

    def find_splits(self, depth: int, first: int) -> None:
        """Find the best split of each of those nodes."""

    def expand(self, depth: int) -> int:
        """Give children to the nodes that split. Returns at least the width of the new level."""

    def route(self, depth: int) -> None:
        """Move rows from this level to the new one."""

    def finish(self) -> None:
        """Prune to `max_leaves`, and set each node's `leaf` and `value`."""

    def add_values(self, score: Array) -> None:
        """Add each row's leaf value to `score[output]`, for each tree. The trees' outputs differ."""

    def leaves(self) -> Array:
        """Each row's leaf as an index into the pool: int32 (trees, rows)."""

    def snapshot(self) -> Callable[[], Grown]:
        """Copy the finished batch without waiting for the device. Calling the result waits."""


class Backend(Protocol):
    name: str  # "cpu", "cuda:0", ...
    xp: Any
    comm: Communicator  # of the fit that this backend serves. Only workspaces use it unasked

    @property
    def block_cells(self) -> int:
        """How many feature values to hand over in one call."""

    def spare_bytes(self) -> int:
        """The free memory of a device that has its own. 0 for one that works in the host's."""

    def sharded(self, comm: Communicator) -> Backend:
        """This device as one shard of a fit. Enter its `session` once, around the whole fit."""

    def session(self) -> AbstractContextManager[None]:
        """Surrounds all use: selects the device, and turns its out-of-memory error into MemoryError."""

    def asarray(self, array: Any) -> Array:
        """A host or device array on this device, copied only if it is elsewhere."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def join_columns(self, columns: Iterable[StoredColumn], shape: tuple[int, int]) -> Array:
        """A float64 block of this shape, (rows, features), on this device."""

    def derive(self, derivation: Derivation, block: Array) -> Array:
        """From a float32 or float64 (rows, inputs) block of any strides, a float64 (rows, features) one."""

    def map(self, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        """Apply an array function to independent items, on several threads where that helps."""

    def side_by_side(self, jobs: Sequence[Job[T]]) -> list[T]:
        """Complete independent jobs, several at a time where that helps.

        Each takes its first step while no other runs, and may then set up what they all read.
        """

    def elementwise(self, program: Program, *args: Any) -> tuple[Array, ...]:
        """Run a formula on numbers and on arrays of at most two dimensions, which broadcast."""

    def log_sum_exp(self, score: Array) -> Array:
        """Of float64 (outputs, rows), for each row, adding the outputs in order."""

    def group_sums(self, values: Array, group: Array, n_groups: int) -> Array:
        """Scatter-add: int64 `values` (n,) summed by integer `group` (n,), as int64 (n_groups,)."""

    def scaled_sums(self, values: Array, scale: float, group: Array, n_groups: int) -> Array:
        """`group_sums` of float64 `values` times `scale`, each rounded to an integer."""

    def largest_magnitude(self, values: Array) -> float:
        """Of float64 `values` (n,). It is 0 for none, and not finite if one of them is not."""

    def limb_sums(self, values: Array, least_peak: float) -> Callable[[], LimbSums]:
        """Of float64 `values` (n,), whose peak counts as at least `least_peak`. Calling the result waits."""

    def look_up(self, table: Array, index: Array) -> Array:
        """`table[index]`, for one-dimensional arrays and indices that are in range."""

    def group_quantiles(
        self, values: Array, weight: Array | None, group: Array, n_groups: int, level: float
    ) -> Array:
        """Each group's quantile of float64 `values` without NaN, under int64 `weight`; 0 if it has none.

        It is the value at which the running weight reaches `level` of the total or, where it does so
        exactly, the middle between that value and the next.
        """

    def rank_order(self, queries: Queries, score: Array) -> Array:
        """`queries.rows`, with each query's in descending order of `score`. The earlier row wins a tie."""

    def pair_sums(
        self, queries: Queries, order: Array, score: Array, gain: Array, discount: Array, top: int
    ) -> tuple[Array, Array, Array]:
        """`pair_lambda`, summed over each query's pairs that have a row among its first `top` in `order`.

        Returns each row's gradient and hessian, and each query's sum of the gradients' magnitudes.
        """

    def sorted_columns(self, block: Array) -> Array:
        """A float (rows, features) block as (features, rows), each ascending with NaN last.

        The result may be float32 only where the device compares float32 denormals exactly.
        """

    def find_runs(self, ordered: Array) -> Runs:
        """Of the result of `sorted_columns`."""

    def best_cuts(self, runs: Runs, first: np.ndarray, count: np.ndarray, budget: int) -> Array:
        """For features with more than `budget` runs, the ascending `budget - 1` runs to cut after."""

    def empty_bins(self, n_features: int, n_rows: int) -> Array:
        """Memory for `DenseBins.columns`. A GPU that is short of it gives pinned host memory, used alike."""

    def set_aside(self, piece: Array) -> Array:
        """A piece for `join_stored`, moved to host memory if the GPU is filling up."""

    def join_stored(self, pieces: Sequence[Array], n_rows: int) -> Array:
        """The features or the bins of a sparse table's stored values, in memory like that of `empty_bins`."""

    def bin_block(self, block: Array, edges: Edges, columns: Array, first_row: int) -> Array:
        """Bin a float32 or float64 (rows, features) block of any strides into `columns[:, first_row:]`.

        Returns, per feature, whether some value differed from its bin's `only`.
        """

    def bin_stored(self, block: SparseRows, edges: Edges) -> tuple[Array, Array]:
        """The uint8 bin of each stored value, and whether it differs from its bin's `only`."""

    def workspace(self, bins: Bins, params: TreeParameters, trees: int) -> Workspace:
        """`trees` is the largest batch that the caller could use."""

    def add_scores(self, forest: Forest, block: Array | SparseRows, score: Array) -> None:
        """Add the trees' values, without the base, to C-contiguous float64 `score` (outputs, rows)."""

    def predict(
        self, forest: Forest, block: Array | SparseRows, output: Output, start: Array | None = None
    ) -> Array:
        """The block's result. Scores begin at float64 `start` (outputs, rows), or else at the base."""

    def shortcut(
        self, forest: Forest, output: Output, like: Any, steps: Steps | Derivation | None = None
    ) -> Shortcut | None:
        """A `predict` with the least overhead, for numeric arrays of the class, dtype and device of `like`.

        It needs no session, does not wait for a GPU, and returns None for an array that it does not take,
        such as one of the wrong shape. It does not refer to the forest, so the forest's cache may hold it.
        With `steps`, the arrays hold the columns from which those give the features.
        """

    def find_leaves(self, forest: Forest, block: Array | SparseRows) -> Array:
        """Each row's leaf in each tree, counted from its root: int32 (rows, trees)."""

    def shap_sums(self, trees: ShapTrees, features: Array, pairs: bool) -> Array:
        """Integer SHAP credits for float64 (features, rows), as int64 (outputs, partners, players, rows).

        Partner 0 holds the players' values. With `pairs`, partner `1 + j` follows for each player `j`, and
        holds the interaction that arises where `j` splits above.
        """
