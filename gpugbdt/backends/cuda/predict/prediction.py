"""Launches the prediction kernel."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ....formulas.maths import add_exp, add_log, exp, sigmoid
from ....losses.links import Link
from ....model.forest import Forest
from ...links import Output
from ...tables import Array, Derivation, SparseRows, Steps
from ..runtime.kernels import KernelFile, Record
from .derivation import derive
from .packing import pack

if TYPE_CHECKING:
    from ..runtime.device import CudaDevice

_FLOAT32, _FLOAT64 = np.dtype("f4"), np.dtype("f8")
_LINKS = (Link.IDENTITY, Link.LOGISTIC, Link.HALF_LOGISTIC, Link.SOFTMAX, Link.EXP, Link.SORTED)
_HIGHEST, _ABOVE_CUT = len(_LINKS), len(_LINKS) + 1  # these give labels instead
PREDICTION = KernelFile(
    Path(__file__).with_name("prediction.cu"),
    *(add_exp, add_log, exp, sigmoid),
    Cell=_FLOAT32, Value=_FLOAT32, Word=np.dtype("u4"), Leaf=_FLOAT64, COLUMN_BITS=11, HAS_SETS=1,
    LEAVES="SCALARS", HAS_STEPS=1, SPARSE=0, TILED=1, ROWS=16, GROVES=30, TREES=5,
)  # fmt: skip


class Shape(NamedTuple):
    """How a block shares out its work: prediction.cu's ROWS, GROVES and TREES.

    A grove is the share of a row's trees that one thread walks.
    """

    rows: int
    groves: int
    trees: int

    @property
    def threads(self) -> int:
        return self.rows * self.groves + 32 * (self.groves > 1)

    @property
    def pitch(self) -> int:
        """With many groves to a row, an odd pitch spares the copying its bank conflicts."""
        return self.rows + (self.groves > 8)


# The fastest on an H100, for few, some and many rows; for wide rows; and for many rows in deep trees.
FEW, SOME, MANY = Shape(8, 60, 5), Shape(32, 8, 8), Shape(128, 1, 8)
WIDE, DEEP = Shape(16, 30, 5), Shape(128, 1, 4)
_FEW_ROWS, _SOME_ROWS = 16, 384  # per multiprocessor
_NARROW_COLUMNS, _WIDE_COLUMNS, _DEEP_LEVELS = 100, 400, 10


class DeviceForest:
    """A packed forest on one GPU, for rows of one type."""

    def __init__(
        self, backend: CudaDevice, forest: Forest, dtype: np.dtype, numbered: bool, steps: Steps | None
    ) -> None:
        packed = pack(forest, dtype, numbered, steps)
        nodes, trees, runs = (a.reshape(-1).view(np.uint8) for a in (packed.nodes, packed.trees, packed.runs))
        step_starts, step_edges, step_values = packed.steps or (None, None, None)
        arrays = {
            "nodes": nodes, "leaves": packed.leaves, "trees": trees, "runs": runs, "columns": packed.columns,
            "step_starts": step_starts, "step_edges": step_edges, "step_values": step_values,
            "sets": forest.sets, "base": forest.base,
        }  # fmt: skip
        self.record = Record(
            **{name: None if array is None else backend.asarray(array) for name, array in arrays.items()},
            n_trees=forest.n_trees, n_runs=len(packed.runs), n_columns=packed.n_columns,
            n_outputs=forest.n_outputs, width=forest.width, set_words=forest.sets.shape[1],
        )  # fmt: skip
        self.settings: dict[str, Any] = {
            "Cell": dtype, "Value": packed.nodes.dtype["threshold"], "Word": packed.nodes.dtype["word"],
            "Leaf": packed.leaves.dtype, "COLUMN_BITS": packed.column_bits, "HAS_SETS": len(forest.sets) > 0,
            "LEAVES": "NUMBERS" if numbered else "SCALARS" if forest.width == 1 else "VECTORS",
            "HAS_STEPS": steps is not None,
        }  # fmt: skip
        self.total_depth = int(packed.trees[:, 1].sum())
        self.on_default_stream = backend.on_default_stream()

    def chunk_doubles(self, shape: Shape) -> int:
        """The shared memory through which threads pass leaves to those that add them."""
        leaves, kind = shape.rows * shape.groves * shape.trees, self.settings["LEAVES"]
        return leaves // 2 if kind == "VECTORS" else leaves if kind == "SCALARS" and shape.groves > 1 else 0

    def shared_bytes(self, shape: Shape, tiled: bool) -> int:
        tile = self.record.n_columns * shape.pitch * self.settings["Value"].itemsize
        return 8 * self.chunk_doubles(shape) + tile * tiled

    def choose_shape(self, size: int, sparse: bool, shared_limit: int) -> tuple[Shape, bool]:
        """For few (0), some (1) or many (2) rows. Also says whether they are copied to shared memory."""
        n_columns = self.record.n_columns
        if size == 0:
            shapes = [FEW]
        elif n_columns > _WIDE_COLUMNS:
            shapes = [WIDE, FEW]
        elif n_columns > _NARROW_COLUMNS or size == 1:
            shapes = [SOME, WIDE, FEW]
        else:
            deep = self.total_depth > _DEEP_LEVELS * self.record.n_trees
            long_words = self.settings["Word"].itemsize == 8  # more of those would not fit in the registers
            shapes = [DEEP if deep or long_words else MANY, SOME]
        fitting = [shape for shape in shapes if self.shared_bytes(shape, True) <= shared_limit]
        # A copy should not read more than the walks would. Each of their steps takes 32 bytes of a dense row.
        if fitting and n_columns <= max(self.total_depth * (1 if sparse else 8), _NARROW_COLUMNS):
            return fitting[0], True
        return SOME if size else FEW, False


class _Launch(NamedTuple):
    kernel: Any
    model: np.ndarray
    rows: int  # of a block
    threads: tuple[int]
    most_blocks: int
    shared: int


class Predictor:
    """A forest and an output on one GPU, for rows of one type. Without an output, it finds the leaves.

    All that can be is checked and packed once, since a small call's time is mostly Python's. The forest's
    cache holds this, so it must not hold the forest: their memory would wait for the garbage collector.
    """

    def __init__(
        self,
        backend: CudaDevice,
        forest: Forest,
        output: Output | None,
        dtype: np.dtype,
        steps: Steps | Derivation | None,
    ) -> None:
        numbered, self._backend, self._dtype = output is None, backend, dtype
        self._derivation, self._n_inputs = None, forest.n_features
        if isinstance(steps, Derivation):
            self._derivation, self._n_inputs, steps, dtype = steps, len(steps.inputs), None, _FLOAT64
        elif steps is not None:
            self._n_inputs = int(steps.column[-1]) + 1
        self._forest: DeviceForest = backend.cached(
            forest.cache,
            (dtype, numbered, steps),
            lambda: DeviceForest(backend, forest, dtype, numbered, steps),
        )
        output = output or Output()
        labels, columns = output.labels, forest.n_outputs * (1 + output.both)
        finish = (
            _LINKS.index(output.link) if labels is None else _HIGHEST if output.cut is None else _ABOVE_CUT
        )
        self._output = Record(
            labels=None if labels is None else backend.asarray(labels),
            label_bytes=0 if labels is None else labels.itemsize,
            finish=finish, cut=output.cut or 0.0, voters=output.voters, both=output.both,
            columns=columns,
        )  # fmt: skip
        self._on_default_stream = self._forest.on_default_stream and backend.on_default_stream()
        # A launch fills an array of scores, one of labels, or both. Each is the shape of a row, and a dtype.
        row = () if output.flat and columns == 1 else (columns,)
        self._scores: tuple[tuple[int, ...], np.dtype] | None = row, _FLOAT64
        self._labels = None if labels is None else (() if finish == _HIGHEST else row, labels.dtype)
        if numbered:
            self._scores, self._labels = None, ((forest.n_trees,), np.dtype(np.int32))
        self._most_cells = backend.block_cells
        self._few, self._some = (rows * backend.multiprocessors for rows in (_FEW_ROWS, _SOME_ROWS))
        self._launches: dict[tuple[int, bool], _Launch] = {}

    def __call__(self, block: Array | SparseRows, start: Array | None = None) -> Array:
        """Inside a session. `start` is as in `Backend.predict`."""
        backend, (n_rows, n_features) = self._backend, block.shape
        if n_features < self._n_inputs:  # a fit may have derived more since
            raise ValueError(f"The block has {n_features} features, and the forest {self._n_inputs}.")
        if start is not None and start.shape != (self._forest.record.n_outputs, n_rows):
            raise ValueError(f"The scores have the shape {start.shape}, not (outputs, rows).")
        start = None if start is None else backend.xp.ascontiguousarray(start, _FLOAT64)
        start_address = 0 if start is None else start.data.ptr
        if isinstance(block, SparseRows):
            arrays = list(map(backend.xp.ascontiguousarray, block[:3], (np.int64, np.int32, _FLOAT64)))
            starts, features, cells = (array.data.ptr for array in arrays)
            return self._launch((cells, 0, 0, starts, features), n_rows, start_address)
        if any(n % block.itemsize for n in (block.data.ptr, *block.strides)):
            raise ValueError("The block's elements must be aligned.")
        return self._launch((block.data.ptr, *block.strides, 0, 0), n_rows, start_address)

    def shortcut(self, X: Array) -> Array | None:
        """`Backend.shortcut`'s result, for a CuPy array on this GPU. It only queues the work."""
        backend, shape = self._backend, X.shape
        if len(shape) != 2 or shape[1] != self._n_inputs or not shape[0] or not backend.is_current():
            return None
        if self._labels and shape[0] * self._output.columns > self._most_cells:
            return None  # the scores behind the labels would be large
        try:
            if X.dtype != self._dtype:
                if X.size > self._most_cells:
                    return None
                X = X.astype(self._dtype)
            cells, (row_stride, column_stride) = X.data.ptr, X.strides
            if (cells | row_stride | column_stride) % X.itemsize:
                return None
            if self._derivation:
                if shape[0] * self._derivation.n_slots > self._most_cells:
                    return None
                X = derive(backend, self._derivation, X)
                cells, (row_stride, column_stride) = X.data.ptr, X.strides
            result = self._launch((cells, row_stride, column_stride, 0, 0), shape[0], 0)
        except MemoryError:
            return None  # blocks may fit, and otherwise a session explains the error
        # Freed memory goes back to the stream that allocated it, which must not overtake this launch.
        if self._derivation or not (self._on_default_stream and backend.on_default_stream()):
            backend.keep_until_done(self)
        return result

    def _launch(self, cells: tuple[int, ...], n_rows: int, start: int) -> Array:
        """`cells` has the kernel's five arguments about them. CuPy passes a Python integer as 64 bits."""
        key = (n_rows > self._few) + (n_rows > self._some), cells[3] != 0
        kernel, model, rows, threads, most_blocks, shared = self._launches.get(key) or self._prepare(*key)
        empty, scores_at, labels_at = self._backend.empty, 0, 0
        if self._scores:
            result = scores = empty((n_rows, *self._scores[0]), self._scores[1])
            scores_at = scores.data.ptr
        if self._labels:
            result = empty((n_rows, *self._labels[0]), self._labels[1])
            labels_at = result.data.ptr
        if n_rows:
            grid = (min(-(-n_rows // rows), most_blocks),)
            kernel(grid, threads, (model, *cells, n_rows, start, scores_at, labels_at), shared_mem=shared)
        return result

    def _prepare(self, size: int, sparse: bool) -> _Launch:
        backend, forest = self._backend, self._forest
        shape, tiled = forest.choose_shape(size, sparse, backend.shared_limit)
        kernels = backend.load(
            PREDICTION, **forest.settings, SPARSE=sparse, TILED=tiled,
            ROWS=shape.rows, GROVES=shape.groves, TREES=shape.trees,
        )  # fmt: skip
        model = Record(
            forest=forest.record,
            output=self._output,
            tile_offset=forest.chunk_doubles(shape),
            pitch=shape.pitch,
        )
        # The large blocks stay on their multiprocessors and take rows in turn, which lets them prefetch.
        most_blocks = backend.multiprocessors * (1024 // shape.threads) if shape.groves > 8 else 1 << 30
        launch = self._launches[size, sparse] = _Launch(
            kernels.unchecked("predict"), kernels.pack("Model", model), shape.rows, (shape.threads,),
            most_blocks, forest.shared_bytes(shape, tiled),
        )  # fmt: skip
        return launch


def predictor(
    backend: CudaDevice,
    forest: Forest,
    output: Output | None,
    dtype: np.dtype,
    steps: Steps | Derivation | None = None,
) -> Predictor:
    key = output, dtype, steps
    return backend.cached(forest.cache, key, lambda: Predictor(backend, forest, *key))
