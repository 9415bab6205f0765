"""Launches the TreeSHAP kernel."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...formulas.shapley import add_credit, ascend, descend, known_and_rate, way_and_lean
from ...formulas.splits import goes_left, in_set
from ..shapley import ShapTrees
from ..tables import Array
from .kernels import KernelFile

if TYPE_CHECKING:
    from .backend import CudaBackend

SHAPLEY = KernelFile(
    Path(__file__).with_name("shapley.cu"),
    *(goes_left, in_set, way_and_lean, known_and_rate, descend, ascend, add_credit),
    LEVELS=16,
    PAIRS=1,
)
_THREADS = 128


def shap_sums(backend: CudaBackend, trees: ShapTrees, features: Array, pairs: bool) -> Array:
    xp, n_rows, width = backend.xp, features.shape[1], trees.value.shape[1]
    sums = xp.zeros((trees.n_outputs, 1 + pairs * trees.n_players, trees.n_players, n_rows), dtype=xp.int64)
    on_device = replace(trees, **{name: backend.asarray(array) for name, array in trees.arrays().items()})
    kernels = backend.load(SHAPLEY, LEVELS=max(16, 1 << trees.depth.bit_length()), PAIRS=int(pairs))
    # Few rows still fill the GPU, since the trees are shared out too.
    along_rows = backend.blocks(n_rows, _THREADS)
    along_trees = min(len(trees.root) * width, -(-64 * backend.multiprocessors // along_rows))
    kernels.shap_sums(
        (along_rows, along_trees),
        _THREADS,
        on_device,
        len(trees.root),
        width,
        trees.sets.shape[1],
        xp.ascontiguousarray(features),
        n_rows,
        sums,
    )
    return sums
