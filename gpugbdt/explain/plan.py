"""Everything about a forest's SHAP values that does not depend on the rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backends.shapley import ShapTrees
from ..data.schema import Schema
from ..model.forest import Forest
from .quadrature import gauss_legendre


class ShapPlan(NamedTuple):
    """The players are the `columns`, and then each set of inputs that derived columns are made of."""

    trees: ShapTrees
    features: np.ndarray  # the forest's number of each of `trees`' features
    columns: np.ndarray  # the input columns that the trees use, with the `operands` last
    operands: np.ndarray  # those that a derived column combines with others
    involves: np.ndarray  # bool (operands, players from the first operand on)
    unit: np.ndarray  # per output, what an integer credit of 1 is worth
    expected: np.ndarray  # per output, the score when no column is known


def plan_of(forest: Forest, schema: Schema) -> ShapPlan:
    if "shap" not in forest.cache:
        forest.cache["shap"] = make_plan(forest, schema)
    return forest.cache["shap"]


def make_plan(forest: Forest, schema: Schema) -> ShapPlan:
    left, splits_by_level = forest.left_child(), forest.splits_by_level()
    split = left >= 0
    features = np.unique(forest.feature[split])
    origins = [schema.origins[column] for column in schema.column_of_feature[features]]
    combined = sorted({own for own in origins if len(own) > 1})
    operands = sorted(set().union(*combined))
    others = sorted(set().union(*origins).difference(operands))
    players = [*((column,) for column in others + operands), *combined]
    involves = np.array([[column in own for own in players[len(others) :]] for column in operands])
    number, of_feature = {own: n for n, own in enumerate(players)}, np.full(forest.n_features + 1, -1)
    of_feature[features] = [number[own] for own in origins]
    player = of_feature[forest.feature]
    cover = np.clip(np.nan_to_num(forest.cover), 0, 1e300)
    both = cover[left] + cover[np.where(split, left + 1, -1)]
    share = np.divide(cover[left], both, out=np.full(len(left), 0.5), where=both > 0)
    prior, earlier, side, distinct = _earlier_splits(splits_by_level, left, player, share)

    roots = forest.starts[:-1]
    # The integrand's degree is one less than the most players on a path.
    n_points = (np.maximum.reduceat(distinct, roots) + 1) // 2
    orders = np.unique(np.maximum(n_points, 1))
    points, weights = np.concatenate([gauss_legendre(n) for n in orders.tolist()], axis=1)

    expected = forest.value.copy()
    for nodes in reversed(splits_by_level):
        gap = expected[left[nodes]] - expected[left[nodes] + 1]
        expected[nodes] = expected[left[nodes] + 1] + share[nodes, None] * gap
    outputs = forest.output[:, None] + np.arange(forest.width)
    # Credits depend only on differences, so centred leaves keep a tree's offset out of the scale.
    value = np.where(split[:, None], 0, forest.value - expected[roots][forest.tree_of_node()])
    spread = np.bincount(outputs.ravel(), np.maximum.reduceat(np.abs(value), roots).ravel(), forest.n_outputs)
    # No credit exceeds the spread by more than `headroom`, even for a pair at the outermost point.
    headroom = 16 * (int(orders[-1]) + 1) ** 2
    unit = np.ldexp(1.0, np.maximum(np.frexp(spread)[1] + headroom.bit_length() - 62, -1000))

    grown = split[roots]
    trees = ShapTrees(
        n_outputs=forest.n_outputs,
        n_players=len(players),
        depth=len(splits_by_level),
        root=roots[grown].astype(np.int32),
        output=forest.output[grown],
        first_point=(np.cumsum(orders) - orders)[np.searchsorted(orders, n_points[grown])].astype(np.int32),
        n_points=n_points[grown].astype(np.int32),
        left=left.astype(np.int32),
        feature=np.searchsorted(features, forest.feature).astype(np.int32),
        player=player.astype(np.int32),
        threshold=forest.threshold,
        missing_left=forest.missing_left,
        category_set=forest.category_set,
        share=share,
        prior=prior,
        earlier=earlier,
        side=side,
        value=value / unit[outputs][forest.tree_of_node()],
        sets=forest.sets,
        points=points,
        weights=weights,
    )
    base = forest.base + np.bincount(outputs.ravel(), expected[roots].ravel(), forest.n_outputs)
    columns = np.array(others + operands, np.int64)
    return ShapPlan(trees, features, columns, columns[len(others) :], involves, unit, base)


def _earlier_splits(
    splits_by_level: list[np.ndarray], left: np.ndarray, player: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Per split: `ShapTrees`' prior, earlier and side, and how many players its path has up to it."""
    n = len(left)
    prior, side = np.ones(n), np.ones(n)
    earlier, distinct, parent = np.zeros(n, np.int32), np.zeros(n, np.int32), np.arange(n)
    for depth, nodes in enumerate(splits_by_level):
        parent[left[nodes]] = parent[left[nodes] + 1] = nodes
        seeking = below = nodes
        for level in range(depth, 0, -1):
            above = parent[below]
            same = player[above] == player[seeking]
            found, match = seeking[same], above[same]
            went_left = below[same] == left[match]
            earlier[found], side[found] = level, np.where(went_left, 1, -1)
            prior[found] = prior[match] * np.where(went_left, share[match], 1 - share[match])
            seeking, below = seeking[~same], above[~same]
            if not len(seeking):
                break
        distinct[nodes] = distinct[parent[nodes]] + (earlier[nodes] == 0)
    return prior, earlier, side, distinct
