"""The state of a growing batch: one block of device memory, so that one copy resets or saves it.

It holds the trees' orders of features, a `Level`, the `RowInputs`, a `Tree` for each tree, and then the
nodes. The kernels get these dtypes as structs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...growth import NODE, Batch, Grown, RowInputs, TreeParameters
from ..runtime.kernels import Kernels, Record
from .ring import LARGEST_SLOT, Ring

if TYPE_CHECKING:
    from ..runtime.device import CudaDevice

LEVEL = np.dtype(
    [
        ("above", "i4"),  # the first node of the level above
        ("first", "i4"),
        ("end", "i4"),
        ("subtracts", "i4"),  # whether only the lighter of two siblings gets its histogram from rows
        ("training_rows", "i4"),
        ("has_ranks", "i4"),
        ("turn", "i8"),  # the batch's slot in the ring
    ],
    align=True,
)
_ROW_INPUTS = np.dtype("V72")  # growth.cuh declares it, and `Kernels.pack` fills it
N_PEAKS = 2


@functools.cache
def struct_types(gradients: int) -> dict[str, Any]:
    """Settings for the kernel files. Sums always have room for a count, so `min_rows` recompiles nothing."""
    sums = ("i8", (gradients + 2,))
    tree = [
        ("output", "i8"),
        ("row_key", "i8"),
        ("target_row", "i8", (gradients,)),
        ("score_row", "i8", (gradients,)),
        ("parameter", "f8", (gradients,)),
        ("units", "f8", (2,)),
        ("l1", "f8"),  # in gradient units
        ("totals", "i8", (gradients + 6,)),  # of an attempt in gradients.cu. The first are the peaks' bits
        ("row_hessian", "i8"),  # of each active row, if they all have the same
        ("blocks_done", "i4"),  # in this attempt
        ("settled", "i4"),  # whether its integer gradients are final
        ("attempts", "i4"),
        ("first_above", "i4"),  # the tree's nodes in the level above
        ("width_above", "i4"),
        ("first", "i4"),  # and in this level
        ("width", "i4"),
    ]
    node = [
        *((name, NODE[name]) for name in NODE.names or ()),
        ("sums", *sums),
        ("left_sums", *sums),
        ("lowest_gain", "f8"),  # on the path from the root
        ("lowest_node", "i4"),  # where that is
        ("wins", "i4"),  # whether it has a split that `max_leaves` allows
        ("begin", "i4"),  # the parent's part of the tree's row list
        ("end", "i4"),
        ("listed", "i4"),  # its own rows there: a left child's from `begin` up, a right one's from `end` down
        ("is_right", "i2"),
        ("lighter", "i2"),
    ]
    candidate = [
        ("score", "f8"),
        ("feature", "i4"),
        ("cut", "i4"),
        ("left_bins", "u4", 8),
        ("left_sums", *sums),
    ]
    structs: dict[str, Any] = {"Tree": tree, "Node": node, "Candidate": candidate}
    return {"GRADIENTS": gradients, "Level": LEVEL} | {n: np.dtype(f, align=True) for n, f in structs.items()}


class _SavedBatch:
    """Reads the copy of a finished batch. It holds no device memory, so a snapshot may outlive its pool."""

    def __init__(self, types: dict[str, Any], offsets: dict[str, int], channels: int) -> None:
        tree, node = types["Tree"], types["Node"]
        trees_at, nodes_at = (offsets[name] - offsets["level"] for name in ("trees", "nodes"))
        # The offset and the strides of each view.
        self._nodes = nodes_at, (node.itemsize,)
        self._sums = nodes_at + node.fields["sums"][1], (node.itemsize, 8)
        self._units = trees_at + tree.fields["units"][1], (tree.itemsize, 8)
        self._peaks = trees_at + tree.fields["totals"][1], (tree.itemsize, 8)
        self._channels = channels

    def unpack(self, read: Callable[[], np.ndarray], trees: int) -> Grown:
        memory = read()
        nodes = int(np.ndarray((), LEVEL, memory)["end"])
        return Grown(
            np.ndarray(nodes, NODE, memory, *self._nodes),
            np.ndarray((nodes, self._channels), np.int64, memory, *self._sums),
            np.ndarray((trees, 2), np.float64, memory, *self._units),
            np.ndarray((trees, N_PEAKS), np.float64, memory, *self._peaks),
        )


class Pool:
    def __init__(self, backend: CudaDevice, params: TreeParameters, trees: int, capacity: int) -> None:
        self.backend, self.capacity, self._rules = backend, capacity, params
        types, n_features = struct_types(params.gradients), len(params.monotone)
        ranked = trees * (params.features_per_node < n_features)
        self._node_type = types["Node"]
        # What a batch starts from. The nodes continue after the roots.
        fields = [
            ("ranks", "i4", (ranked, n_features)),
            ("ranked_features", "i4", (ranked, params.features_per_tree)),
            ("level", LEVEL, (1,)),
            ("inputs", _ROW_INPUTS, (1,)),
            ("trees", types["Tree"], (trees,)),
            ("nodes", types["Node"], (trees,)),
        ]
        head = np.zeros(1, np.dtype(fields, align=True))
        self._head, self._head_bytes = {name: head[name][0] for name, *_ in fields}, head.view(np.uint8)
        self._offsets = {name: field[1] for name, field in (head.dtype.fields or {}).items()}
        roots, tree_records = self._head["nodes"], self._head["trees"]
        roots["tree"] = tree_records["first"] = np.arange(trees)
        roots["parent"] = roots["left"] = -1
        roots["lighter"] = tree_records["width"] = 1
        self._draws = tree_records["row_key"], roots["key"], self._head["level"]["turn"]
        self._saved = _SavedBatch(types, self._offsets, params.channels)
        self._described: tuple[Any, ...] = ()
        self._memory = backend.xp.empty(self._bytes(capacity), dtype=np.uint8)
        self.ring = ring = Ring(max(head.nbytes, min(self.saved_bytes(capacity), LARGEST_SLOT)))
        self.ring_fields = Record(
            address=ring.address,
            slot_bytes=ring.slot_bytes,
            n_slots=ring.n_slots,
            next_turn=backend.xp.zeros(1, dtype=np.int32),
        )

    def _bytes(self, nodes: int) -> int:
        return self._offsets["nodes"] + nodes * self._node_type.itemsize

    def saved_bytes(self, nodes: int) -> int:
        """Of a finished batch, which is saved from its level on."""
        return self._bytes(nodes) - self._offsets["level"]

    def pointers(self) -> dict[str, Any]:
        views = {name: self._memory[offset:] for name, offset in self._offsets.items()}
        return views | {name: views[name].view(np.int32) for name in ("ranks", "ranked_features")}

    def head(self) -> Any:
        """Everything up to the last root, as int64."""
        return self._memory[: len(self._head_bytes)].view(np.int64)

    def totals(self) -> np.ndarray:
        """Where in `head` each tree's `totals` are."""
        trees = self._head["trees"]
        numbered = self._offsets["trees"] // 8 + np.arange(trees.nbytes // 8)
        return numbered.view(trees.dtype)["totals"]

    def post(self, inputs: RowInputs, batch: Batch, kernels: Kernels) -> None:
        """Put a batch's first state in the ring, for `begin_batch`."""
        self.trees = trees = len(batch.output)
        ranks = batch.feature_rank
        arrays = inputs.target, inputs.score, inputs.extra, inputs.weight, inputs.numbers
        views = [a if a is None else (a.data.ptr, a.shape, a.strides, a.dtype) for a in arrays]
        described = views, batch.output.tobytes(), inputs.parameter.tobytes(), ranks is None
        if described != self._described:  # from round to round, usually only the draws change
            self._describe(inputs, kernels.pack("RowInputs", inputs), batch)
            self._described = described
        if ranks is not None:
            self._head["ranks"][:trees] = ranks
            if (per_tree := self._rules.features_per_tree) < ranks.shape[1]:
                self._head["ranked_features"][:trees] = ranks.argsort(axis=1)[:, :per_tree]
        slot, (row_key, root_key, turn) = self.ring.next_slot(), self._draws
        row_key[:trees], root_key[:trees], turn[0] = batch.row_key, batch.root_key, self.ring.turn
        slot[: len(self._head_bytes)] = self._head_bytes

    def _describe(self, inputs: RowInputs, packed: np.ndarray, batch: Batch) -> None:
        n, trees, roots = inputs.target.shape[1], *(self._head[k][: self.trees] for k in ("trees", "nodes"))
        self._head["level"][0] = 0, 0, self.trees, 0, n, batch.feature_rank is not None, 0
        self._head["inputs"][:] = packed.view(_ROW_INPUTS)
        outputs = batch.output[:, None] + np.arange(self._rules.gradients)
        trees["output"] = batch.output
        trees["target_row"] = outputs % inputs.target.shape[0]
        trees["score_row"] = outputs % inputs.score.shape[0]
        trees["parameter"] = inputs.parameter[outputs % len(inputs.parameter)]
        roots["end"] = roots["listed"] = n

    def enlarge(self, capacity: int) -> None:
        memory = self.backend.xp.empty(self._bytes(capacity), dtype=np.uint8)
        memory[: self._memory.size] = self._memory
        self._memory, self.capacity = memory, capacity

    def _read(self, name: str) -> np.ndarray:
        like, offset = self._head[name], self._offsets[name]
        return self._memory[offset : offset + like.nbytes].get().view(like.dtype)

    def read_level(self) -> tuple[int, int]:
        """The newest level's first node and its end. This waits for the device."""
        level = self._read("level")[0]
        return int(level["first"]), int(level["end"])

    def read_trees(self) -> np.ndarray:
        """The batch's `Tree` records. This waits too."""
        return self._read("trees")[: self.trees]

    def fits_ring(self, nodes: int) -> bool:
        return self.saved_bytes(nodes) <= self.ring.slot_bytes

    def snapshot(self, most_nodes: int) -> Callable[[], Grown]:
        """Fetching it waits for this batch only, so the device can go on with later ones."""
        size = self.saved_bytes(most_nodes)
        if size <= self.ring.slot_bytes:
            read = self.ring.parcel(size).open
        else:  # a batch that is too large for the ring waits on the device
            read = self.backend.fetch_later(self._memory[self._offsets["level"] :][:size].copy())
        return functools.partial(self._saved.unpack, read, self.trees)
