"""Constraints: from columns, as users give them, to the grower's features; and for refitted leaves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..backends.growth import HESSIAN, Grown
from ..data import column_directions, is_collection, schema_finder
from ..data.schema import Schema
from ..formulas.splits import child_bounds


def monotone_directions(schema: Schema, given: Any, parameter: str = "monotone_constraints") -> np.ndarray:
    """int8 (features,), from a direction for each column, or a dict of them for some."""
    by_column = column_directions(schema, given, parameter)
    for number in np.flatnonzero(by_column).tolist():
        if schema.columns[number].kind == "category" and not schema.columns[number].ranked:
            raise ValueError(
                f"{parameter} constrains column {schema.names[number]!r}, which is categorical and has no "
                "order. Give it one from the first fit on, with pandas.Categorical(..., ordered=True) or "
                "polars.Enum."
            )
        if schema.columns[number].calendar:
            raise ValueError(
                f"{parameter} constrains column {schema.names[number]!r}, whose calendar the earlier fit "
                "uses. Constrain it from the first fit on."
            )
    return np.pad(by_column, (0, len(schema.derived)))[schema.column_of_feature]


def interaction_groups(schema: Schema, given: Any) -> np.ndarray:
    """int64 (features, words): bit sets of groups. A column that no group lists is a group of its own."""
    if given is None:
        return np.zeros((len(schema.column_of_feature), 0), np.int64)
    listed = list(given) if is_collection(given) else [given]
    if not all(map(is_collection, listed)):
        raise ValueError("interaction_constraints must be a list of lists of column names or numbers.")
    find = schema_finder(schema, "interaction_constraints")
    groups = [[column for key in group for column in find(key)] for group in listed]
    groups += [[column] for column in sorted(set(range(len(schema.columns))).difference(*groups))]
    words = np.zeros((len(schema.columns), -(-len(groups) // 64)), np.uint64)
    for number, group in enumerate(groups):
        words[group, number // 64] |= np.uint64(1 << number % 64)
    derived = [np.bitwise_and.reduce(words[list(o)]) for o in schema.origins[len(words) :]]
    return np.vstack([words, *derived]).view(np.int64)[schema.column_of_feature]


def derivable(schema: Schema, monotone: Any, interactions: Any) -> Callable[[Sequence[int]], bool]:
    """Says whether a column that is made of some input columns keeps to the constraints."""
    if monotone is None and interactions is None:
        return lambda origins: True
    first = np.searchsorted(schema.column_of_feature, np.arange(len(schema.columns)))
    directions = monotone_directions(schema, monotone)[first]
    groups = interaction_groups(schema, interactions)[first]

    def keeps(origins: Sequence[int]) -> bool:
        together = not groups.size or np.bitwise_and.reduce(groups[list(origins)]).any()
        return bool(together and not directions[list(origins)].any())

    return keeps


def made_monotone(grown: Grown, root: int, values: np.ndarray, monotone: np.ndarray) -> np.ndarray:
    """`values`, one per pool node, clipped so that the tree under `root` follows `monotone`.

    Each constrained split gets a dividing value that neither side may cross: the mean of its rows, moved
    to where it clips the least. Leaves that are in order already stay as they are.
    """
    left, cover = grown.nodes["left"], grown.sums[:, HESSIAN].astype(np.float64)
    levels, nodes = [], np.array([root])
    while len(nodes := nodes[left[nodes] >= 0]):
        levels.append((nodes, left[nodes], left[nodes] + 1))
        nodes = np.concatenate(levels[-1][1:])
    mean, least, most = values.copy(), values.copy(), values.copy()
    for node, a, b in reversed(levels):
        mean[node] = mean[a] + (mean[b] - mean[a]) * (cover[b] / cover[node])
        least[node], most[node] = np.minimum(least[a], least[b]), np.maximum(most[a], most[b])
    lower, upper = np.full(len(values), -np.inf), np.full(len(values), np.inf)
    for node, a, b in levels:
        direction = monotone[grown.nodes["feature"][node]]
        top, bottom = np.where(direction > 0, (most[a], least[b]), (most[b], least[a]))
        middle = np.clip(mean[node], np.minimum(top, bottom), np.maximum(top, bottom))
        middle = np.clip(middle, lower[node], upper[node])
        lower[a], upper[a], lower[b], upper[b] = child_bounds(
            middle, middle, lower[node], upper[node], direction
        )
    return np.clip(values, lower, upper)
