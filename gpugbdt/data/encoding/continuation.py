"""Carries a fit's categories, and its trees, over to rows that bring new levels or fill empty columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...backends.tables import MAX_BINS
from ...model.forest import Forest
from ..containers.vectors import Vector, distinct_values, from_objects, objects
from ..schema import Column, Schema
from .features import usable
from .levels import feature_table, find_codes, learn_levels, level_index


def with_new_levels(earlier: Column, sketch: Vector, what: str) -> np.ndarray:
    """The earlier levels, and those of a column's distinct values that match none of them."""
    levels = earlier.levels
    assert levels is not None
    sketch = usable(earlier, sketch, what)
    new = sketch.take(np.flatnonzero(find_codes(earlier, sketch) > len(levels)))
    if not new.n_rows:
        return levels
    both = [*levels.tolist(), *learn_levels(new).tolist()]
    if levels.dtype.kind == "O":
        return learn_levels(Vector("mixed", objects(both)))
    if levels.dtype == np.float32:
        return np.unique(np.array(both, np.float32))
    return learn_levels(distinct_values(from_objects(both, what)))


def earlier_codes(earlier: Column, column: Column) -> np.ndarray:
    """For each row of the column's `feature_table`, that of the earlier column's."""
    assert column.levels is not None
    code, count = level_index(earlier).code, earlier.n_levels
    return np.array([*(code.get(level, count + 1) for level in column.levels.tolist()), count, count + 1])


def carried_over(earlier: Column, column: Column, statistics: np.ndarray) -> np.ndarray:
    """The column's features with their earlier meaning, given the `statistics` of the new rows alone.

    A level's means are those of the earlier and the new rows together. They serve only prediction: some of
    the new rows may have been among the earlier ones, and would read their own targets from them.
    """
    before = feature_table(earlier)[earlier_codes(earlier, column)]
    if earlier.statistics is None:
        return np.hstack([statistics, before])
    count = statistics.shape[1] - 1
    if count != before.shape[1] - earlier.n_sets - 1:
        raise ValueError("warm_start needs the same outputs as the earlier fit.")
    old, new = np.floor(before[:, count, None]), np.floor(statistics[:, count, None])
    means = (before[:, :count] * old + statistics[:, :count] * new) / np.maximum(old + new, 1)
    return np.hstack([means, np.where(old > 0, before[:, count, None], new), before[:, count + 1 :]])


def recoded(forest: Forest, earlier: Schema, schema: Schema) -> Forest:
    """The earlier trees on the features of the continued fit. They send new levels the way of unseen ones."""
    if schema is earlier:
        return forest
    schema = replace(schema, derived=earlier.derived)
    # A column gains features only in front of those that it had.
    last = np.searchsorted(schema.column_of_feature, earlier.column_of_feature, side="right")
    last_before = np.searchsorted(earlier.column_of_feature, earlier.column_of_feature, side="right")
    moved = np.arange(forest.n_features) + last - last_before
    nodes = np.flatnonzero(forest.category_set >= 0)
    bits = np.unpackbits(
        forest.sets[forest.category_set[nodes]].astype("<u4").view(np.uint8), 1, None, "little"
    )
    before = np.zeros((len(nodes), MAX_BINS + 1), np.uint8)  # by code, and then for NaN
    before[:, : bits.shape[1]], before[:, -1] = bits, forest.missing_left[nodes]
    members = np.zeros((len(nodes), MAX_BINS), np.uint8)
    for feature in np.unique(forest.feature[nodes]).tolist():
        number, own = earlier.column_of_feature[feature], np.flatnonzero(forest.feature[nodes] == feature)
        old, new, index = earlier.columns[number], schema.columns[number], feature - last_before[feature]
        codes, old_codes = feature_table(new)[:, index], feature_table(old)[earlier_codes(old, new), index]
        coded = ~np.isnan(codes)
        source = np.nan_to_num(old_codes[coded], nan=MAX_BINS).astype(np.int64)
        members[own[:, None], codes[coded].astype(np.int64)] = before[own[:, None], source]
    words = -(-int(schema.n_levels.max(initial=1)) // 32)
    return replace(
        forest,
        n_features=len(schema.column_of_feature),
        feature=np.where(forest.feature >= 0, moved[forest.feature], -1),
        category_set=np.where(forest.category_set >= 0, np.cumsum(forest.category_set >= 0) - 1, -1),
        sets=np.packbits(members, axis=1, bitorder="little").view("<u4")[:, :words],
    )
