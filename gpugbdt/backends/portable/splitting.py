"""The best split of each node, from its histogram.

Each bin that holds an active row gives candidates. For a number, the left child takes the values up to
that bin, with the missing bin or without. For a category, whose missing bin is one more level, it takes
the levels up to that one in `category_order`. Ties go to the lowest feature, the lowest bin, and then
missing-left. Under `random_cuts`, a number's candidates are one drawn bin, filled or not, and its last
filled bin, which parts the missing rows from the rest. `missing_goes_left` and `unseen_go_left` route what
the node has not seen.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...formulas import splits
from ...formulas.sampling import drawn_cut, mix, node_takes
from ..growth import GRADIENT, HESSIAN, TreeParameters
from ..protocol import Backend
from ..tables import MAX_BINS, Array, Edges


def allowed_features(
    pool: np.ndarray, ids: np.ndarray, params: TreeParameters, ranks: np.ndarray | None, per_node: int
) -> np.ndarray:
    """bool (nodes, features): what sampling and interaction constraints leave to each node."""
    allowed = np.ones((len(ids), len(params.monotone)), bool)
    if ranks is not None:
        key = pool["key"][ids, None]
        stride = params.strides[mix(key, 2) % len(params.strides)]
        allowed = node_takes(key, ranks[pool["tree"][ids]], stride, params.features_per_tree, per_node)
    if params.interactions.shape[1]:
        in_common = np.tile(params.interactions, (len(ids), 1, 1))
        above = pool["parent"][ids]
        while above[0] >= 0:
            in_common &= params.interactions[pool["feature"][above], None]
            above = pool["parent"][above]
        allowed &= in_common.any(axis=2)
    return allowed


def find_splits(
    backend: Backend, histogram: Array, nodes: np.ndarray, sums: np.ndarray, units: np.ndarray,
    allowed: list[np.ndarray], edges: Edges, params: TreeParameters,
) -> np.ndarray:  # fmt: skip
    """Fill in the splits of `nodes`, whose `sums` and `units` are given. Returns the left children's sums.

    A node uses the first of the `allowed` sets of features that offers a candidate.
    """
    xp, categorical, (h_unit, g_unit) = backend.xp, edges.categorical, units.T
    n_channels, n_nodes, n_features, n_bins = histogram.shape
    l2, by_level = params.l2 + params.category_l2 * categorical, xp.asarray(categorical)[:, None]
    running, keys = _running_sums(xp, histogram, h_unit, l2, edges)
    offered = filled = splits.offers_cut(xp.arange(n_bins), histogram[HESSIAN, ...], by_level)
    if params.random_cuts:
        offered = xp.where(by_level, filled, _drawn_candidates(xp, nodes["key"], filled))

    # A candidate is numbered 2 * cell, plus 1 if it sends the missing rows right.
    cells = xp.nonzero(xp.reshape(offered & xp.asarray(allowed[-1])[:, :, None], (-1,)))[0]
    has_missing = xp.reshape((histogram[HESSIAN, :, :, :1] > 0) & ~by_level, (-1,))
    twice = cells[xp.take(has_missing, cells // n_bins)]
    candidates = xp.concat([2 * cells, 2 * twice + 1])
    running, flat = (xp.reshape(a, (n_channels, -1)) for a in (running, histogram))
    without_missing = xp.take(running, twice, axis=1) - xp.take(flat, twice - twice % n_bins, axis=1)
    left = xp.concat([xp.take(running, cells, axis=1), without_missing], axis=1)
    column = candidates // (2 * n_bins)  # node * n_features + feature
    score = backend.to_host(_scores(xp, left, column, nodes, sums, units, l2, params))

    # The first of a node's highest scores wins, as `beats` has it.
    candidates, column = backend.to_host(candidates), backend.to_host(column)
    node, size = column // n_features, 2 * n_features * n_bins
    top, best = np.full(n_nodes, splits.NO_SPLIT), np.full(n_nodes, n_nodes * size)
    for features in allowed:
        open_ = (features & (top == splits.NO_SPLIT)[:, None]).ravel()[column]
        np.maximum.at(top, node[open_], score[open_])
        winners = np.flatnonzero(open_ & (score == top[node]) & (score > splits.NO_SPLIT))
        np.minimum.at(best, node[winners], candidates[winners])
    feature, cut, missing_right = np.unravel_index(best % size, (n_features, n_bins, 2))
    first_cell = (np.arange(n_nodes) * n_features + feature) * n_bins
    left_sums = backend.to_host(xp.take(running, xp.asarray(first_cell + cut), axis=1)).T
    missing_sums = backend.to_host(xp.take(flat, xp.asarray(first_cell), axis=1)).T
    left_sums, missing = left_sums - missing_sums * missing_right[:, None], missing_sums[:, HESSIAN]
    parent = sums[:, HESSIAN] * h_unit, params.l1 / g_unit, params.l2, nodes["lower"], nodes["upper"]
    parent_score = sum(splits.node_score(sums[:, GRADIENT + d], *parent) for d in range(params.gradients))
    nodes["gain"] = splits.split_gain(top, parent_score, params.min_gain, g_unit)
    nodes["feature"], nodes["cut"] = feature, cut
    missing_left = splits.missing_goes_left(missing > 0, missing_right == 0, edges.typical[feature], cut)
    nodes["left_bins"] = splits.cut_word(np.arange(8), cut[:, None], missing_left[:, None])
    for i in np.flatnonzero(categorical[feature]).tolist():
        key = backend.to_host(keys[feature[i]][i, :])
        goes_left = splits.level_goes_left(key, np.arange(len(key)), key[cut[i]], cut[i])
        seen = backend.to_host(filled[i, int(feature[i]), : len(key)])
        hessians = left_sums[i, HESSIAN], sums[i, HESSIAN], missing[i]
        members = np.full(MAX_BINS, splits.unseen_go_left(*hessians, goes_left[0]))
        members[: len(key)][seen] = goes_left[seen]
        nodes["left_bins"][i] = np.packbits(members, bitorder="little").view("<u4")
    return left_sums


def _scores(
    xp: Any, left: Array, column: Array, nodes: np.ndarray, sums: np.ndarray, units: np.ndarray,
    l2: np.ndarray, params: TreeParameters,
) -> Array:  # fmt: skip
    """Of candidates with these `left` sums (channels, candidates). `l2` is by feature."""
    node, (h_unit, g_unit) = column // len(l2), units.T
    left, feature = xp.astype(left, xp.float64), column - node * len(l2)

    def each(values: np.ndarray, index: Array = node) -> Array:
        return xp.take(xp.asarray(np.array(values, np.float64)), index)

    hl, h = left[HESSIAN, :] * each(h_unit), each(sums[:, HESSIAN] * h_unit)
    least = splits.least_hessian(params.min_child_weight, h_unit)
    formula, limits = splits.split_score, [each(params.l1 / g_unit), each(l2, feature), each(least)]
    if params.bounded:
        formula = splits.bounded_split_score
        limits += each(nodes["lower"]), each(nodes["upper"]), each(params.monotone, feature)
    channels = range(GRADIENT, GRADIENT + params.gradients)
    score = sum(formula(left[c, :], hl, each(sums[:, c]), h, *limits) for c in channels)
    if not params.counted:
        return score
    enough = splits.enough_rows(left[-1, :], each(sums[:, -1]), params.min_rows)
    return xp.where(enough, score, splits.NO_SPLIT)


def _drawn_candidates(xp: Any, keys: np.ndarray, filled: Array) -> Array:
    """`filled` (nodes, features, bins) marks the bins that hold values."""
    features, bins = xp.arange(filled.shape[1])[:, None], xp.arange(filled.shape[2])
    lowest = xp.min(xp.where(filled, bins, MAX_BINS), axis=2, keepdims=True)
    highest = xp.max(xp.where(filled, bins, -1), axis=2, keepdims=True)
    drawn = drawn_cut(xp.asarray(keys.copy())[:, None, None], features, lowest, highest)
    return (bins == drawn) | (bins == highest)


def _running_sums(
    xp: Any, histogram: Array, h_unit: np.ndarray, l2: np.ndarray, edges: Edges
) -> tuple[Array, dict[int, Array]]:
    """The histogram summed up to each bin or level, and each categorical feature's `category_order`."""
    running, keys = xp.cumulative_sum(histogram, axis=3), {}
    for feature in np.flatnonzero(edges.categorical).tolist():
        levels = slice(0, int(edges.n_bins[feature]))
        own = histogram[:, :, feature, levels]
        h = xp.astype(own[HESSIAN, ...], xp.float64) * xp.asarray(h_unit[:, None].copy())
        key = xp.where(h > 0, splits.category_order(own[GRADIENT, ...], h, float(l2[feature])), xp.inf)
        keys[feature], order = key, xp.argsort(key, axis=1, stable=True)[None, ...]
        in_order = xp.cumulative_sum(xp.take_along_axis(own, order, axis=2), axis=2)
        running[:, :, feature, levels] = xp.take_along_axis(in_order, xp.argsort(order, axis=2), axis=2)
    return running, keys
