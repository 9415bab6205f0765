"""Grows trees with kernels. The device knows each level's width, and the host only an upper bound."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ...growth import Batch, Grown, RowInputs, TreeParameters
from ...tables import MAX_BINS, Array, Bins, DenseBins
from ..runtime import memory
from ..runtime.graphs import GraphQueue, Sequence
from ..runtime.kernels import Record, records
from .layout import ORDINARY_DEPTH, TILE, Layout
from .pool import Pool, struct_types
from .records import SHARED_PER_PIECE
from .variants import Variant

if TYPE_CHECKING:
    from ..runtime.device import CudaDevice

_RULES = (
    "counted", "bounded", "bootstrap", "max_leaves", "min_child_weight", "min_rows", "l1", "l2",
    "category_l2", "min_gain", "learning_rate", "max_weight", "max_value", "subsample", "features_per_tree",
    "features_per_node",
)  # fmt: skip
_MAX_GRID_Y = 65535
ATTEMPTS = 3  # the most that gradients.cu needs
_SPARSE_CACHE_BYTES = 48 << 10  # a `CellCache`
_ROUTE_THREADS, _ROUTE_RUN = 512, 4  # as in routing.cu


class CudaWorkspace:
    """Implements `Workspace`.

    The calls for a batch are queued, and reach the device together when its results are first asked for.
    If the host had no need to wait among them, later batches of the same size repeat them.
    """

    def __init__(self, backend: CudaDevice, bins: Bins, params: TreeParameters, trees: int) -> None:
        self.backend, self.params, self.n_rows = backend, params, bins.n_rows
        self.layout = layout = Layout(
            bins, params, trees, backend.spare_bytes(), backend.shared_limit, backend.comm
        )
        self.trees_at_once, self.nodes_at_once = layout.trees, layout.slots
        self._pool = Pool(backend, params, layout.trees, layout.nodes(min(params.max_depth, ORDINARY_DEPTH)))
        self._growth = Record(
            **self._pool.pointers(), **self._table(bins), **self._settings(), **self._memory()
        )
        buffers = [self._bytes(slots, layout.n_pairs, layout.n_cells, 16) for slots in layout.buffer_slots]
        self._histograms = [Record(now=buffers[i], above=buffers[1 - i]) for i in (0, 1)]
        self._graphs = GraphQueue()
        self._recorded: dict[int, tuple[Sequence, int]] = {}  # by a batch's trees: its calls and most nodes
        self._source: tuple[Any, ...] = ()  # of the gradients that `_kernels` serve
        self._scores = Record(of_output=None)
        self._trees = self._width = self._most_nodes = 0  # of the batch; the last two are upper bounds
        self._limited = False  # at the newest level
        self._unbroken = False  # whether all the batch's calls are still in the queue

    def _bytes(self, *shape: int) -> Array:
        return self.backend.xp.empty(shape, dtype=np.uint8)

    def _upload(self, values: np.ndarray, dtype: DTypeLike) -> Array:
        return self.backend.asarray(np.ascontiguousarray(values, dtype))

    def _table(self, bins: Bins) -> dict[str, Any]:
        """This and the next two give the fields of `Growth`, which growth.cuh explains."""
        contiguous, categorical = self.backend.xp.ascontiguousarray, np.flatnonzero(bins.edges.categorical)
        fields = dict.fromkeys(("columns", "row_starts", "entry_features", "entry_bins", "zero_bins"))
        if isinstance(bins, DenseBins):
            fields["columns"] = contiguous(bins.columns)
        else:
            fields["row_starts"], fields["entry_features"] = contiguous(bins.starts), contiguous(bins.feature)
            fields["entry_bins"], fields["zero_bins"] = (
                contiguous(bins.bin),
                self._upload(bins.zero_bin, np.uint8),
            )
        return fields | {
            "n_rows": bins.n_rows,
            "n_features": len(bins.edges.categorical),
            "categorical": self._upload(bins.edges.categorical, np.bool_),
            "typical": self._upload(bins.edges.typical, np.uint8),
            "categorical_features": self._upload(categorical, np.int32),
            "n_categorical": len(categorical),
        }

    def _settings(self) -> dict[str, Any]:
        params = self.params
        return {name: np.asarray(getattr(params, name)).item() for name in _RULES} | {
            "strides": self._upload(params.strides, np.int64),
            "n_strides": len(params.strides),
            "monotone": self._upload(params.monotone, np.int8),
            "interactions": self._upload(params.interactions, np.int64),
            "interaction_words": params.interactions.shape[1],
        }

    def _memory(self) -> dict[str, Any]:
        xp, layout, n, trees = self.backend.xp, self.layout, self.n_rows, self.layout.trees
        sizes = "n_columns", "n_panels", "records_per_tree", "n_tiles", "n_pairs", "n_cells", "slots"
        copies = layout.dense * (trees if layout.records_per_tree else 1)
        shape = copies, layout.n_panels, n, layout.record.size
        candidate = struct_types(self.params.gradients)["Candidate"]
        return {name: getattr(layout, name) for name in (*sizes, "padded_rows")} | {
            "records": memory.paged_empty(shape, np.uint8) if layout.paged_records else self._bytes(*shape),
            "tile_starts": self._upload(layout.tile_starts, np.int64),
            "scales": self._upload(np.ones((trees, 4)), np.float64).view(np.uint8),
            "active": xp.empty((trees, layout.padded_rows // 32), dtype=np.uint32),
            "row_lists": xp.empty((trees, n), dtype=np.int32),
            "positions": xp.empty((trees, layout.padded_rows), dtype=layout.position_type),
            "candidates": records(xp, candidate, layout.slots, layout.n_tiles + layout.n_categorical),
        }

    def _grid(self, rows_per_block: int, blocks_per_multiprocessor: int, copies: int) -> tuple[int, int]:
        """Blocks over the rows, for each of several trees or panels. No more than run at once."""
        resident = blocks_per_multiprocessor * self.backend.multiprocessors // copies
        return max(min(-(-self.n_rows // rows_per_block), resident), 1), copies

    def _specialise(self, inputs: RowInputs) -> None:
        layout = self.layout
        self._kernels = Variant(
            self.backend, layout, self.params, inputs.derivatives, inputs.weight is not None
        )
        self._route_blocks, self._leaf_blocks = (
            self.backend.resident_blocks(self._kernels.routing, name, _ROUTE_THREADS)
            for name in ("route", "add_values")
        )
        gradients = self._bytes(layout.trees, self.n_rows, self._kernels.gradient_bytes)
        self._change_memory(gradients=gradients)
        if layout.dense and not layout.records_per_tree:
            self._pack_records(1)
            self._graphs.flush()

    def _change_memory(self, **fields: Any) -> None:
        self._growth = self._growth.replace(**fields)
        self._graphs.forget()
        self._recorded.clear()

    def _pack_records(self, trees: int) -> None:
        grid = self._grid(512, 16, min(self.layout.n_panels, _MAX_GRID_Y))
        self._graphs.add(self._kernels.records.pack_records, (*grid, trees), 256, self._growth)

    def _flush(self) -> None:
        if not self._graphs.is_empty:
            self._graphs.flush()
            self._pool.ring.mark_in_use()
            self._unbroken = False
        self._inputs: RowInputs | None = None

    def start(self, inputs: RowInputs, batch: Batch) -> bool:
        trees, pool, layout = len(batch.output), self._pool, self.layout
        if inputs.target.shape[1] > min(self.n_rows, inputs.score.shape[1]) or trees > self.trees_at_once:
            raise ValueError("The batch does not fit this workspace.")
        self._flush()
        if (source := (inputs.derivatives, inputs.weight is None)) != self._source:
            self._specialise(inputs)
            self._source = source
        pool.post(inputs, batch, self._kernels.gradients)
        self._inputs = inputs  # the queued launches have only their addresses
        self._trees = self._width = self._most_nodes = trees
        if trees in self._recorded:
            sequence, self._most_nodes = self._recorded[trees]
            self._graphs.add_sequence(sequence)
            return True
        self._unbroken, head = True, pool.head()
        cells = min(trees, layout.buffer_slots[0]) * layout.n_pairs * layout.n_cells
        self._graphs.add(
            self._kernels.ring.begin_batch, self.backend.blocks(max(cells // 4, len(head))), 256,
            self._growth, pool.ring_fields, len(head), self._histograms[0], cells,
        )  # fmt: skip
        if layout.records_per_tree:
            self._pack_records(trees)
        self._quantise()
        return False

    def _quantise(self) -> None:
        for _ in range(ATTEMPTS):
            self._attempt(settles=True)

    def _attempt(self, settles: bool) -> None:
        grid = self._grid(256 * self._kernels.rows_per_thread, 8, self._trees)
        self._graphs.add(self._kernels.gradients.quantise, grid, 256, self._growth, settles)

    def _window(self, first: int) -> int:
        """At least the window's width. Powers of two let deep trees repeat a sequence of launches."""
        return min(_power_of_two(self._width - first), self.nodes_at_once)

    def build_histograms(self, depth: int, first: int) -> None:
        add, layout, blocks = self._graphs.add, self.layout, self.backend.multiprocessors
        args = self._growth, self._histograms[depth % 2], first
        if first:  # a level's first window was cleared along with the step to it
            add(self._kernels.nodes.clear_histograms, self._clearing_blocks(first, 256), 256, *args)
        shared = layout.record.pieces * SHARED_PER_PIECE if layout.dense else _SPARSE_CACHE_BYTES
        add(self._kernels.histograms.build_histograms, blocks, 1024, *args, shared=shared)

    def _clearing_blocks(self, first: int, threads: int) -> int:
        return self.backend.blocks(
            self._window(first) * self.layout.n_pairs * self.layout.n_cells, 8 * threads
        )

    def find_splits(self, depth: int, first: int) -> None:
        add, kernels, layout, window = self._graphs.add, self._kernels, self.layout, self._window(first)
        few = layout.n_tiles * window <= 2 * self.backend.multiprocessors
        stretch = (min if few else max)(kernels.numeric_splits)
        numeric, threads = kernels.numeric_splits[stretch].numeric_splits, TILE * MAX_BINS // stretch
        stores = depth + 1 < self.params.max_depth or self.params.second_look or layout.n_categorical > 0
        for again in range(1 + self.params.second_look):
            args = self._growth, self._histograms[depth % 2], first, again
            add(numeric, (layout.n_tiles, window), threads, *args, stores)
            if layout.n_categorical:
                add(
                    kernels.categorical_splits.categorical_splits,
                    (layout.n_categorical, window),
                    MAX_BINS,
                    *args,
                )
            if not self._expand_chooses(depth):
                add(kernels.nodes.choose_splits, window, 32, self._growth, first, again)

    def _is_limited(self, depth: int) -> bool:
        """Whether a tree is deep enough for `max_leaves` to matter."""
        return 0 < self.params.max_leaves < 2 << min(depth, 62)

    def _expand_chooses(self, depth: int) -> bool:
        """Whether a level's splits can wait for `expand`, whose one block has up to 16 warps."""
        return self._width <= min(16, self.nodes_at_once) and not (
            self.params.second_look or self._is_limited(depth)
        )

    def _limit_leaves(self, nodes: int, whole_pool: bool) -> None:
        blocks = self.backend.blocks(32 * _power_of_two(nodes))
        self._graphs.add(self._kernels.nodes.limit_leaves, blocks, 256, self._growth, whole_pool)

    def expand(self, depth: int) -> int:
        self._limited, chooses = self._is_limited(depth), self._expand_chooses(depth)
        threads = 32 * self._width if chooses else 256
        if self._limited:
            self._limit_leaves(self._width, whole_pool=False)
        self._width = min(2 * self._width, self._trees * self.layout.width(depth + 1))
        self._most_nodes += self._width
        if self._most_nodes > self._pool.capacity:
            self._flush()
            self._pool.enlarge(2 * self._most_nodes)
            self._change_memory(**self._pool.pointers())
        self._graphs.add(self._kernels.nodes.expand, 1, threads, self._growth, self._trees, chooses)
        if self._asks_width(depth):
            self._flush()
            first, self._most_nodes = self._pool.read_level()
            self._width = self._most_nodes - first
        return self._width

    def _asks_width(self, depth: int) -> bool:
        """A deep tree is far narrower than its bound, and may have stopped. Ask now and then."""
        return ORDINARY_DEPTH <= depth + 1 < self.params.max_depth and (
            depth % 4 == 3 or self._width > 1 << 13
        )

    def route(self, depth: int) -> None:
        if depth + 1 == self.params.max_depth:
            return  # `add_values` and `leaves` take the last step
        runs = 2 if self.n_rows * self._trees > 1 << 19 else 1
        blocks, trees = self._grid(_ROUTE_THREADS * _ROUTE_RUN * runs, self._route_blocks, self._trees)
        clearing = min(
            self._clearing_blocks(0, _ROUTE_THREADS), self._route_blocks * self.backend.multiprocessors
        )
        grid, histograms = (max(blocks, clearing // trees), trees), self._histograms[1 - depth % 2]
        self._graphs.add(self._kernels.routing.route, grid, _ROUTE_THREADS, self._growth, histograms, runs)

    def finish(self) -> None:
        add, pool, nodes = self._graphs.add, self._pool, _power_of_two(self._most_nodes)
        if self._limited:
            self._limit_leaves(nodes, whole_pool=True)
        add(self._kernels.nodes.finish, self.backend.blocks(nodes), 256, self._growth)
        fits = pool.fits_ring(self._most_nodes)
        blocks = min(pool.saved_bytes(nodes) // 2048 + 1, 32) if fits else 1
        add(self._kernels.ring.end_batch, blocks, 256, self._growth, pool.ring_fields, fits)
        if self._unbroken:
            self._recorded[self._trees] = self._graphs.bundle(), self._most_nodes

    def _leaf_grid(self) -> tuple[int, int]:
        return self._grid(_ROUTE_THREADS * _ROUTE_RUN, self._leaf_blocks, self._trees)

    def add_values(self, score: Array) -> None:
        if score.shape[1] != self.n_rows:
            raise ValueError(f"score has {score.shape[1]} rows, and the table {self.n_rows}.")
        if self._scores.of_output is not score:
            self._scores = Record(of_output=score)
        kernel = self._kernels.routing.add_values
        self._graphs.add(kernel, self._leaf_grid(), _ROUTE_THREADS, self._growth, self._scores)
        self._flush()

    def leaves(self) -> Array:
        self._flush()
        leaves = self.backend.xp.empty((self._trees, self.n_rows), dtype=np.int32)
        self._kernels.routing.read_leaves(self._leaf_grid(), _ROUTE_THREADS, self._growth, leaves)
        return leaves

    def snapshot(self) -> Callable[[], Grown]:
        self._flush()
        return self._pool.snapshot(self._most_nodes)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
