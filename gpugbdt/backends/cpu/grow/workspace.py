"""The memory and the order of kernel calls for growing trees on the CPU."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ....collective.communicator import Communicator
from ...growth import NODE, Batch, Grown, RowInputs, TreeParameters
from ...portable.nodes import best_first
from ...tables import Bins
from ..runtime.compiling import Counter, State, kernel, serial_kernel, with_allocation
from ..runtime.memory import aligned_zeros
from ..runtime.thread_pool import ThreadPool
from . import accumulation, gradients, histograms, levels, nodes, routing, search, splitting
from .tiles import tiled

_HISTOGRAM_BYTES = 512 << 20
_SPLITS_AT_ONCE = 1 << 14  # one for each node and tile
_BATCH_ROWS = 1 << 16  # several trees grow at once while their rows together stay below this
_CHUNK_ROWS = range(1 << 11, 1 << 17)
_DEEP = 12  # beyond this depth, nodes are too many to have a span in each of many chunks
_SMALL_JOB = 1 << 12  # rows; handing fewer to other threads costs more than it saves
# Up to so many cells in a batch, one native call grows it. On larger tables, workers fall asleep between the
# steps, and only Python can wake them or answer Ctrl-C.
_ONE_CALL_CELLS = 1 << 22
_POOL_ARRAYS = ("nodes", "extras", "sums", "left_sums", "spans", "won")
_NO_FLOATS, _NO_SCORE, _NO_LEAVES = np.empty(0), np.empty((0, 0)), np.empty((0, 0), np.int32)
_NO_NUMBERS = np.empty(0, np.int32)

_best_first = with_allocation(best_first)


@serial_kernel
def _pick_winners(w: State) -> int:
    _best_first(w.nodes[: w.pool_size], w.n_trees, w.params.max_leaves, w.won)
    return 0


def _count_chunks(n_rows: int, threads: int, trees: int, deep: bool) -> int:
    """Enough to keep the threads busy and, unless trees are deep, for a chunk to fit the cache."""
    busy = -(-(1 if deep else 4) * threads // trees) if threads > 1 else 1
    chunks = max(min(busy, -(-n_rows // _CHUNK_ROWS.start)), 1)
    if deep or n_rows <= _CHUNK_ROWS.stop:
        return chunks
    return max(chunks, -(-n_rows // (_CHUNK_ROWS.stop * threads)) * threads)


def batch_size(n_rows: int) -> int:
    """A workspace grows at least so many trees at once, if it is asked to."""
    return max(_BATCH_ROWS // max(n_rows, 1), 1)


def _field(name: str, value: Any) -> Any:
    """To a kernel, an input that is None is an empty array."""
    return value if value is not None else _NO_NUMBERS if name == "numbers" else _NO_FLOATS


def _copied(rows: np.ndarray) -> np.ndarray:
    """NumPy's own `copy` takes records field by field, and gives up the GIL, which is slow to get back."""
    return np.ndarray(rows.shape, rows.dtype, bytearray(rows.view(np.uint8).data))


class CPUWorkspace:
    """Implements `Workspace`."""

    def __init__(
        self, workers: ThreadPool, bins: Bins, params: TreeParameters, trees: int, comm: Communicator
    ) -> None:
        self.workers, self.params, self.comm = workers, params, comm
        # Subtraction and listed rows need every feature of the tree, which is a loss if a node uses few.
        few = params.features_per_node <= 0.35 * params.features_per_tree
        table, n, threads = tiled(workers, bins, comm, few), bins.n_rows, workers.threads
        subtracts = table.listed or not few or (params.second_look and comm.size > 1)
        trees = min(trees, max(batch_size(n), 1 if subtracts else threads))
        trees = self.trees_at_once = min(comm.gather(trees))
        n_chunks = _count_chunks(n, threads, trees, deep=params.max_depth > _DEEP and not params.max_leaves)
        n_pairs, tasks, size = -(-params.channels // 2), trees * n_chunks, 2 * trees + 512

        # The length of one pair of channels in a stored histogram, and in a worker's own.
        slot_pair, scratch_pair = 2 * int(table.first_cell[-1]), 2 * int(np.diff(table.first_cell).max())
        useful = min(int(n / search.KEEP_ROWS / table.rows_per_histogram), 1 << min(params.max_depth, 30))
        self.nodes_at_once, n_slots = self._capacity(
            window=2 * max(1, _SPLITS_AT_ONCE // 2 // table.n_tiles),
            useful_slots=trees * useful + 8 * threads,
            most_slots=max(2, _HISTOGRAM_BYTES // (8 * n_pairs * slot_pair)),
        )
        floats = aligned_zeros(threads, 4 * gradients.BLOCK)
        settings = {f.name: getattr(params, f.name) for f in dataclasses.fields(params)}
        derived = {name: getattr(params, name) for name in ("counted", "sampled", "bounded", "strides")}
        self.state = State(
            table=table,
            params=State(**settings, **derived),
            threads=threads,
            subtracts=bool(subtracts),
            shares_nodes=0,
            # The batch
            n_trees=0,
            output=np.zeros(trees, np.int64),
            row_key=np.zeros(trees, np.int64),
            root_key=np.zeros(trees, np.int64),
            feature_rank=np.empty((0, 0), np.int32),
            scales=np.empty((0, 2)),  # by first output + tree, since bagged trees share an output
            factors=np.empty((trees, 2)),
            units=np.empty((trees, 2)),
            peaks=np.empty((trees, 2)),
            # Rows
            n_chunks=n_chunks,
            chunk_starts=np.arange(n_chunks + 1) * n // n_chunks,
            pairs=np.empty((trees, n_pairs, 0), np.int64),
            order=np.empty((trees, n), np.int32),
            found=np.empty((tasks, 5), np.int64),  # see `widen`
            chunk_sums=np.empty((tasks, 2 * n_pairs), np.int64),
            score=_NO_SCORE,
            leaves=_NO_LEAVES,
            # The pool, and where the work stands in it
            nodes=np.empty(size, NODE),
            extras=np.empty(size, search.EXTRA),
            sums=np.empty((size, 2 * n_pairs), np.int64),
            left_sums=np.empty((size, 2 * n_pairs), np.int64),
            spans=np.empty((size, n_chunks, 2, 2), np.int32),  # ..., active or passive, begin or end
            won=np.empty(size, bool),
            **dict.fromkeys(("pool_size", "routed", "depth", "level_start", "level_end"), Counter()),
            **dict.fromkeys(
                ("window_start", "window_end", "n_families", "n_tasks", "looking_again"), Counter()
            ),
            # The search
            slots=aligned_zeros(n_slots, n_pairs * slot_pair),
            slot_pair=slot_pair,
            free_slots=np.empty(n_slots, np.int64),
            counters=np.zeros(1, np.int64),
            parts=np.empty((8 * threads, 4), np.int64),  # node, first chunk, last chunk, lock
            n_parts=Counter(),
            locks=np.zeros(8 * threads * table.n_tiles, np.int64),
            splits=np.zeros(self.nodes_at_once * table.n_tiles, splitting.SPLIT),
            split_sums=np.zeros((self.nodes_at_once * table.n_tiles, 2 * n_pairs), np.int64),
            zeros=np.zeros(2, np.int64),
            # Each worker's own
            spare=np.empty((threads, n // n_chunks + 32), np.int32),
            looked_up=np.empty((threads, n // n_chunks + 128), np.uint8),
            gathered=np.empty((threads, routing.GATHERED + 64), np.uint8),
            floats=floats.view(np.float64),
            float_bits=floats,
            scratch=aligned_zeros(threads, n_pairs * scratch_pair),
            scratch_pair=scratch_pair,
            stage=aligned_zeros(threads, 2 * scratch_pair * (n_pairs > 1)),
            **accumulation.batch_buffers(table, threads),
            marks=aligned_zeros(threads, 4 * table.width),
            chosen=aligned_zeros(threads, 3, table.width + 1),
            bins=aligned_zeros(threads, 2, splitting.CANDIDATES),
            running=aligned_zeros(threads, n_pairs * 2 * splitting.CANDIDATES),
            scores=aligned_zeros(threads, 2 * splitting.CANDIDATES, dtype=np.float64),
        )
        self._may_share = bool(threads > 1 and subtracts and n_chunks > 1)
        self._inputs: tuple[RowInputs, State] | None = None
        if nodes.init_roots.prepare(self.state):  # a quick kernel, ahead of the slow ones
            print("gpugbdt is compiling its CPU kernels. This takes some seconds, once.", file=sys.stderr)
        self._steps = State(
            work=self.state,
            leader=workers.leader,
            search=workers.job(search.search, self.state),
            partition=workers.job(routing.partition, self.state),
            nodes_at_once=self.nodes_at_once,
            small_job=_SMALL_JOB,
        )
        small = comm.size == 1 and trees * n * len(table.n_bins) <= _ONE_CALL_CELLS
        self._all_steps = self._addresses() if small else None

    def _addresses(self) -> State:
        """The state of `levels.grow`. A kernel that this table never needs is not compiled."""
        w, job, unused = self.state, self.workers.job, State(function=0, state=0)
        on_work = gradients.settle_scales, gradients.narrow, nodes.init_roots, nodes.finish
        on_steps = levels.schedule_window, levels.find_splits, levels.expand, levels.route
        return State(
            work=w,
            leader=self.workers.leader,
            small_job=_SMALL_JOB,
            widen=unused,  # until `start` knows the loss
            build_shared=job(histograms.build_shared, w) if self._may_share else unused,
            pick_winners=job(_pick_winners, w) if self.params.max_leaves else unused,
            **{step.function.__name__: job(step, w) for step in on_work},
            **{step.function.__name__: job(step, self._steps) for step in on_steps},
        )

    def _capacity(self, window: int, useful_slots: int, most_slots: int) -> tuple[int, int]:
        """The nodes in a window, and the slots for histograms."""
        return window, min(useful_slots, most_slots)

    def start(self, inputs: RowInputs, batch: Batch) -> bool:
        """Returns whether it has also grown the trees, as it does on a small table."""
        w, trees = self.state, len(batch.output)
        w.n_trees, w.shares_nodes = trees, int(self._may_share and self.workers.free_threads > 1)
        w.output[:trees], w.row_key[:trees], w.root_key[:trees] = batch[:3]
        if batch.feature_rank is not None:
            w.feature_rank = batch.feature_rank
        if w.pairs.shape[2] != inputs.target.shape[1]:
            w.pairs = np.empty((*w.pairs.shape[:2], inputs.target.shape[1]), np.int64)
        if len(w.scales) <= (last := int(batch.output[0]) + trees):
            w.scales = np.ones((2 * last + 1, 2))
        rows = self._bind(inputs)
        if self._all_steps:
            w.pool_size = 0
            self.workers.wake()
            while levels.grow(self._all_steps):
                self._make_room()
            return True
        w.pool_size = w.routed = w.level_end = trees
        w.level_start = w.window_end = w.depth = 0
        self._on_chunks(gradients.widen, rows)
        while self._settle_scales():
            self._on_chunks(gradients.widen, rows)
        self._on_chunks(gradients.narrow, w)
        self._init_roots()
        return False

    def _bind(self, inputs: RowInputs) -> State:
        """The state of `widen`. From round to round, few of its fields change."""
        if self._inputs is None or inputs.derivatives is not self._inputs[0].derivatives:
            fields = {name: _field(name, value) for name, value in inputs._asdict().items()}
            self._inputs = inputs, State(work=self.state, **fields)
            if self._all_steps:
                self._all_steps.widen = self.workers.job(gradients.widen, self._inputs[1])
        earlier, state = self._inputs
        for name, value, before in zip(inputs._fields, inputs, earlier, strict=True):
            if value is not before:
                setattr(state, name, _field(name, value))
        self._inputs = inputs, state
        return state

    def _settle_scales(self) -> bool:
        return bool(gradients.settle_scales(self.state))

    def _init_roots(self) -> None:
        nodes.init_roots(self.state)

    def _on_chunks(self, function: kernel, state: State) -> None:
        w = self.state
        self.workers.run(
            function, state, w.n_trees * w.n_chunks, alone=w.n_trees * w.table.n_rows < _SMALL_JOB
        )

    def build_histograms(self, depth: int, first: int) -> None:
        """Only those that threads must share. `find_splits` builds the others as it goes."""
        if parts := levels.schedule_window(self._steps):
            self.workers.run(histograms.build_shared, self.state, parts * self.state.table.n_tiles)

    def find_splits(self, depth: int, first: int) -> None:
        self.workers.wake()
        levels.find_splits(self._steps)

    def _make_room(self) -> None:
        """In the pool, for the children of a whole level."""
        w, n_nodes = self.state, self.state.pool_size
        if len(w.nodes) < (needed := n_nodes + 2 * (n_nodes - w.level_start)):
            for name in _POOL_ARRAYS:
                old = getattr(w, name)
                setattr(w, name, np.empty((2 * needed, *old.shape[1:]), old.dtype))
                getattr(w, name)[:n_nodes] = old[:n_nodes]

    def expand(self, depth: int) -> int:
        self._make_room()
        if self.params.max_leaves:
            _pick_winners(self.state)
        return levels.expand(self._steps)

    def route(self, depth: int) -> None:
        if depth + 1 < self.params.max_depth:
            self.workers.wake()
            levels.route(self._steps)

    def finish(self) -> None:
        nodes.finish(self.state)

    def add_values(self, score: np.ndarray) -> None:
        if self.state.score is not score:
            self.state.score = score
        self._on_chunks(routing.visit_leaves, self.state)

    def leaves(self) -> np.ndarray:
        w = self.state
        w.score, w.leaves = _NO_SCORE, np.empty((w.n_trees, w.table.n_rows), np.int32)
        self._on_chunks(routing.visit_leaves, w)
        return w.leaves

    def snapshot(self) -> Callable[[], Grown]:
        w, n_nodes = self.state, self.state.pool_size
        pool, sums = _copied(w.nodes[:n_nodes]), _copied(w.sums[:n_nodes])[:, : self.params.channels]
        grown = Grown(pool, sums, w.units[: w.n_trees].copy(), w.peaks[: w.n_trees].copy())
        return lambda: grown
