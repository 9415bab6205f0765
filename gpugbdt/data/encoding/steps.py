"""The features of an array with categorical columns, as step functions that a kernel can evaluate."""

from __future__ import annotations

import numpy as np

from ...backends.tables import StepFunction, Steps, feature_dtype
from ..containers.arrays import EXACT
from ..containers.vectors import Vector
from ..schema import Column, Schema
from ..sources import ALL
from .features import column_features
from .levels import feature_table

_MAX_VALUES = 1 << 20  # of levels times features, in all


def feature_steps(schema: Schema, dtype: np.dtype) -> Steps | None:
    """For arrays of `dtype`, once they are of its `feature_dtype`. None if some column has no such form."""
    categories = [column for column in schema.columns if not column.plain]
    if not all(_matches_as_floats(column, dtype) for column in categories):
        return None
    if sum(feature_table(column).size for column in categories) > _MAX_VALUES:
        return None
    functions: list[StepFunction | None] = []
    for column in schema.columns:
        functions += [None] if column.plain else _functions(column, feature_dtype(dtype))
    return Steps(schema.column_of_feature, functions)


def _matches_as_floats(column: Column, dtype: np.dtype) -> bool:
    levels = column.levels
    if levels is None or levels.dtype.kind == "O":
        return False
    return dtype.kind == "f" or (levels.dtype.kind != "f" and -EXACT < levels.min() <= levels.max() < EXACT)


def _functions(column: Column, dtype: np.dtype) -> list[StepFunction]:
    """They can change only where the numbers that match a level begin or end. The usual reading says how."""
    assert column.levels is not None
    with np.errstate(over="ignore", under="ignore"):
        marks = column.levels.astype(dtype)
        if column.levels.dtype == np.float32 and dtype == np.float64:  # all that round to a level match it
            finite = np.clip(column.levels, -(largest := np.finfo(np.float32).max), largest)
            neighbours = (np.nextafter(finite, side).astype(dtype) for side in (-np.inf, np.inf))
            marks = np.concatenate(
                [marks, *((np.clip(n, -(2.0**128), 2.0**128) + finite) / 2 for n in neighbours)]
            )
        starts = np.unique(np.concatenate([[-np.inf], marks, np.nextafter(marks, np.inf)], dtype=dtype))
    examples = Vector("number", np.concatenate([starts, [np.nan]], dtype=dtype))
    return [StepFunction(starts[1:], f(ALL)) for f in column_features(column, examples, "a column")]
