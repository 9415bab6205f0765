"""A forest's nodes in the terms of the input: column names, category values, dates."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ..data import UNITS, feature_names, levels_sent_left, objects
from ..data.schema import Column, Schema
from ..model.forest import Forest, set_members

_MAX_LISTED = 1 << 27  # levels in all splits together, at eight bytes each


def node_table(forest: Forest, schema: Schema, trees: int | Iterable[int] | None) -> dict[str, np.ndarray]:
    """Columns with a row per node. docs/explain.md describes them."""
    numbers = np.arange(forest.n_trees)
    if trees is not None:
        wanted = list(trees) if isinstance(trees, Iterable) else [trees]
        if not wanted or not all(
            isinstance(t, Integral) and -len(numbers) <= t < len(numbers) for t in wanted
        ):
            raise ValueError(
                f"The model's trees are numbered 0 to {len(numbers) - 1}; there is no {trees!r}."
            )
        numbers, singly = numbers[wanted], replace(forest, trees_per_round=1)
        forest = Forest.concatenate([singly.rounds(t, t + 1) for t in numbers.tolist()])
    split, tree = forest.left >= 0, forest.tree_of_node()
    column = schema.column_of_feature[forest.feature]
    depth = np.zeros(len(split), np.int64)
    for level, nodes in enumerate(forest.levels()):
        depth[nodes] = level
    threshold = np.where(split & (forest.category_set < 0), forest.threshold, np.nan)
    categories, unseen_left = np.full((2, len(split)), None)
    missing_left, listed = np.where(split, forest.missing_left, None), 0  # type: ignore[call-overload]
    special = np.isin(column, [n for n, c in enumerate(schema.columns) if not c.plain]) | (
        forest.category_set >= 0
    )
    for node in np.flatnonzero(split & special & ~schema.computed[forest.feature]).tolist():
        described = schema.columns[column[node]]
        if described.levels is not None:
            left = levels_sent_left(forest, schema, node)
            threshold[node], categories[node] = np.nan, described.levels[left[:-2]].tolist()
            missing_left[node], unseen_left[node] = left[-2:].tolist()
            listed += len(categories[node])
            if listed > _MAX_LISTED:
                raise ValueError(
                    f"Column {schema.names[column[node]]!r} has too many categories to list at every split. "
                    "Ask for fewer trees."
                )
        elif forest.category_set[node] >= 0:
            categories[node], unseen_left[node] = set_members(forest, node).tolist(), False
        else:
            shown = _threshold(described, forest.threshold[node])
            threshold = threshold.astype(object, copy=False)
            threshold[node] = shown
    value = np.where(split[:, None], np.nan, forest.value)
    return {
        "tree": numbers[tree],
        "node": np.arange(len(split)) - forest.starts[tree],
        "depth": depth,
        "output": forest.output[tree],
        "feature": np.where(split, objects(feature_names(schema))[forest.feature], None),  # type: ignore[call-overload]
        "threshold": threshold,
        "categories": categories,
        "missing_left": missing_left,
        "unseen_left": unseen_left,
        "left": forest.left,
        "right": np.where(split, forest.left + 1, -1),
        "gain": np.where(split, forest.gain, np.nan),
        "cover": forest.cover,
        "value": value[:, 0] if forest.width == 1 else objects(value),
    }


def _threshold(column: Column, threshold: float) -> Any:
    """The last value of the column that goes left."""
    unit = {"datetime": np.datetime64, "duration": np.timedelta64}.get(column.kind)
    if column.anchors is not None:
        if not 0 <= threshold < len(column.anchors):
            return np.copysign(np.inf, threshold)
        anchor = int(column.anchors[int(threshold)])
        return unit(anchor, UNITS[column.ticks]) if unit else anchor
    return unit(int(np.floor(threshold * 1e6)), "us") if unit and abs(threshold) < 9e12 else threshold
