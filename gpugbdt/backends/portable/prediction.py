"""Walks rows down a forest's trees."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...formulas.splits import goes_left, in_set
from ...model.forest import Forest
from ..protocol import Backend
from ..tables import Array, SparseRows
from .indexing import csr_lookup

_WALKERS = 1 << 15  # pairs of a tree and a row that step together: their arrays stay in the L2 cache


def add_scores(backend: Backend, forest: Forest, block: Array | SparseRows, score: Array) -> None:
    xp, value = backend.xp, backend.xp.asarray(forest.value)
    for trees, leaves in _leaves(xp, forest, block):
        values = xp.reshape(xp.take(value, xp.reshape(leaves, (-1,)), axis=0), (*leaves.shape, forest.width))
        for tree, output in enumerate(forest.output[trees].tolist()):
            score[output : output + forest.width, :] += values[tree, ...].T


def find_leaves(backend: Backend, forest: Forest, block: Array | SparseRows) -> Array:
    xp = backend.xp
    found = xp.empty((block.shape[0], forest.n_trees), dtype=xp.int32)
    for trees, leaves in _leaves(xp, forest, block):
        found[:, trees] = xp.astype(leaves.T - xp.asarray(forest.starts[trees]), xp.int32)
    return found


def _leaves(xp: Any, forest: Forest, block: Array | SparseRows) -> Iterator[tuple[slice, Array]]:
    """Runs of trees, with each row's leaf in each as an index into the node arrays: (trees, rows)."""
    left_child, features = xp.asarray(forest.left_child()), xp.asarray(np.maximum(forest.feature, 0))
    thresholds, missing_left = xp.asarray(forest.threshold), xp.asarray(forest.missing_left)
    category_set, sets = xp.asarray(forest.category_set), xp.asarray(forest.sets.ravel())
    n_rows, words, read = block.shape[0], forest.sets.shape[1], _reader(xp, block)
    at_once = max(_WALKERS // max(n_rows, 1), 1)
    for first in range(0, forest.n_trees, at_once):
        trees = slice(first, min(first + at_once, forest.n_trees))
        node = xp.asarray(np.repeat(forest.starts[trees], n_rows))
        row = xp.tile(xp.arange(n_rows), (trees.stop - first,))
        while xp.any(inner := (left := xp.take(left_child, node)) >= 0):
            x = read(row, xp.take(features, node))
            to_left = goes_left(x, xp.take(thresholds, node), xp.take(missing_left, node))
            if len(forest.sets):
                which = xp.astype(xp.take(category_set, node), xp.int64)
                listed = (which >= 0) & (x >= 0) & (x < 32 * words)
                code = xp.astype(xp.where(listed, x, 0.0), xp.int64)
                member = in_set(xp.take(sets, xp.where(listed, which * words + (code >> 5), 0)), code)
                to_left = xp.where((which >= 0) & ~xp.isnan(x), listed & member, to_left)
            node = xp.maximum(node, left + xp.astype(inner & ~to_left, xp.int64))  # children follow parents
        yield trees, xp.reshape(node, (trees.stop - first, n_rows))


def _reader(xp: Any, block: Array | SparseRows) -> Callable[[Array, Array], Array]:
    """Maps rows, and a feature for each, to their float64 values."""
    if isinstance(block, SparseRows):
        return lambda row, feature: csr_lookup(
            xp, block.starts, block.feature, block.value, row, feature, 0.0
        )
    flat = xp.reshape(xp.astype(block, xp.float64), (-1,))
    return lambda row, feature: xp.take(flat, row * block.shape[1] + feature)
