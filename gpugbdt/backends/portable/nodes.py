"""The node pool: children, the limit on leaves, and leaf values. It is small, so it stays on the host."""

from __future__ import annotations

import heapq

import numpy as np

from ...formulas import splits
from ...formulas.sampling import mix
from ..growth import GRADIENT, HESSIAN, NODE, TreeParameters


def new_nodes(count: int) -> np.ndarray:
    nodes = np.zeros(count, NODE)
    nodes["parent"] = nodes["left"] = -1
    return nodes


def best_first(pool: np.ndarray, n_trees: int, max_leaves: int, won: np.ndarray) -> None:
    """Mark which of the nodes known so far best-first growth would split; the lower index wins a tie.

    Deeper nodes only add competition, so a node that loses now loses for good. Growing the winners
    level by level, and pruning at the end, therefore gives exactly the leaf-wise tree.
    The CPU backend compiles this function.
    """
    won[: len(pool)] = False
    for root in range(n_trees):
        queue = [(-pool[root]["gain"], root)]
        for _ in range(max_leaves - 1):
            if not queue or queue[0][0] >= 0:
                break
            node = heapq.heappop(queue)[1]
            won[node], left = True, pool[node]["left"]
            for child in range(left, left + 2 if left >= 0 else left):
                heapq.heappush(queue, (-pool[child]["gain"], child))


def winners(pool: np.ndarray, n_trees: int, max_leaves: int) -> np.ndarray:
    won = pool["gain"] > 0
    if max_leaves:
        best_first(pool, n_trees, max_leaves, won)
    return won


def weights(nodes: np.ndarray, sums: np.ndarray, units: np.ndarray, params: TreeParameters) -> np.ndarray:
    h_unit, g_unit = units[nodes["tree"]].T
    g, h = sums[:, GRADIENT], sums[:, HESSIAN] * h_unit
    return splits.leaf_weight(g, h, params.l1 / g_unit, params.l2, nodes["lower"], nodes["upper"])


def children(
    pool: np.ndarray, parents: np.ndarray, sums: np.ndarray, units: np.ndarray, params: TreeParameters
) -> np.ndarray:
    """The next level, whose `sums` are given: a left and a right child for each of `parents`."""
    level = new_nodes(2 * len(parents))
    level["parent"] = np.repeat(parents, 2)
    for name in ("tree", "lower", "upper"):
        level[name] = pool[name][level["parent"]]
    level["key"] = mix.function(pool["key"][level["parent"]], np.arange(len(level)) & 1)
    if not params.monotone.any():
        return level
    weight, above = weights(level, sums, units, params), pool[parents]
    bounds = splits.child_bounds(
        weight[::2], weight[1::2], above["lower"], above["upper"], params.monotone[above["feature"]]
    )
    level["lower"][::2], level["upper"][::2], level["lower"][1::2], level["upper"][1::2] = bounds
    return level


def finish(pool: np.ndarray, sums: np.ndarray, units: np.ndarray, params: TreeParameters) -> None:
    pool["left"][~winners(pool, len(units), params.max_leaves)] = -1
    pool["leaf"] = np.arange(len(pool))
    for node in np.flatnonzero(pool["left"][pool["parent"][len(units) :]] < 0) + len(units):
        pool["leaf"][node] = pool["leaf"][pool["parent"][node]]
    weight, g_unit = weights(pool, sums, units, params), units[pool["tree"], GRADIENT]
    pool["value"] = splits.leaf_value(weight, g_unit, params.learning_rate, params.max_value)[pool["leaf"]]
