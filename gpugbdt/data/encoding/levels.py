"""The levels of a categorical column, matching values to them, and the features that they give."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ...backends.tables import as_float64
from ...collective.caching import weak_cache
from ...model.forest import Forest, sends_left
from ..containers.arrays import comparable, module_of, on_host
from ..containers.vectors import TIMES, Vector, kind_of, numpy_time, objects
from ..schema import MISSING_TEXT, Column, Schema

MAX_LEVELS = 1 << 24


class LevelIndex:
    """Codes by level, and the kinds of value among the levels."""

    def __init__(self, levels: np.ndarray) -> None:
        items = levels.tolist()
        self.code = dict(zip(items, range(len(items)), strict=True))
        self.kinds = {kind_of(cls) for cls in set(map(type, items))}

    @functools.cached_property
    def folded(self) -> dict[str, int]:
        """Codes by `_fold`ed text. Where several levels fold alike, it is the code of unseen values."""
        codes: dict[str, int] = {}
        for level, code in self.code.items():
            if isinstance(level, str):
                codes[_fold(level)] = len(self.code) + 1 if _fold(level) in codes else code
        return codes


def _fold(text: str) -> str:
    return text.strip().casefold()


@weak_cache
def level_index(column: Column) -> LevelIndex:
    assert column.levels is not None
    return LevelIndex(column.levels)


def level_code(column: Column, level: Any) -> int:
    """The code of a `plain_level`: two past the last level's if it is unseen."""
    index = level_index(column)
    code, unseen = index.code.get(level), len(index.code) + 1
    if code is None and column.words is not None and level in MISSING_TEXT:
        return len(index.code)
    if code is None and column.folds_case and isinstance(level, str):
        return index.folded.get(_fold(level), unseen)
    return unseen if code is None else code


def level_kinds(column: Column) -> set[str]:
    assert column.levels is not None
    if column.words is not None:  # it may have kept no level
        return {"text"}
    return level_index(column).kinds if column.levels.dtype.kind == "O" else {"number"}


def plain_level(value: Any) -> Any:
    """A value as a built-in one that a model file can hold. Intervals, enums and the like become text."""
    kind = kind_of(type(value))
    if kind == "number":
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    if kind in TIMES:
        time = numpy_time(value)
        return time.astype(f"{time.dtype.kind}8[us]").item()
    if isinstance(value, str):
        return "".join(value)  # of a subclass, whose own `str` may be something else
    return bytes(value) if isinstance(value, bytes) else str(value)


def _as_levels(vector: Vector, values: np.ndarray) -> list[Any]:
    items = list(vector.times(values)) if vector.kind in TIMES else on_host(values).tolist()
    return [item if type(item) is str else plain_level(item) for item in items]


def learn_levels(vector: Vector) -> np.ndarray:
    """A column's `distinct_values`, in an order that depends on nothing else."""
    values = vector.values
    if vector.kind == "number":
        if values.dtype.kind == "f":
            return values.astype(np.float32 if values.dtype.itemsize <= 4 else np.float64) + 0
        return values.astype(np.uint64 if int(values[-1]) >= 2**63 else np.int64)
    distinct = set(_as_levels(vector, values))
    if len(set(map(type, distinct))) == 1:
        return objects(sorted(distinct))
    return objects(sorted(distinct, key=lambda v: (isinstance(v, bytes), kind_of(type(v)), v)))


def find_codes(column: Column, vector: Vector) -> Any:
    """An int32 code for each of the vector's `values`: one past the last level if missing, two if unseen."""
    assert column.levels is not None
    n_levels, values, xp = len(column.levels), vector.values, module_of(vector.values)
    if column.levels.dtype.kind != "O" and vector.kind == "number":
        found = _search(xp, xp.asarray(column.levels), values)
    else:
        spread = slice(None)
        if values.dtype.kind != "O":
            values, spread = xp.unique(comparable(values), return_inverse=True)
        code, items = level_index(column).code, _as_levels(vector, values)
        codes = [code[item] if item in code else level_code(column, item) for item in items]
        found = xp.asarray(np.array(codes, np.int32))[spread]
    return found if values.dtype.kind == "O" else xp.where(vector.absent(), np.int32(n_levels), found)


def _search(xp: Any, levels: Any, values: Any) -> Any:
    comparable, exact = True, None
    if levels.dtype.kind == values.dtype.kind == "f":
        # 0.1 is one level whether it comes as float32 or float64.
        narrow = min(levels.dtype.itemsize, max(values.dtype.itemsize, 4))
        if narrow < levels.dtype.itemsize:  # unless it came as both, and so made two levels
            exact = _search(xp, levels, as_float64(values))
        levels, values = (_rounded(xp, a, narrow) for a in (levels, values))
    elif values.dtype.kind == "f":  # CuPy's search would round whole levels to the values' type
        values = as_float64(values)
    elif {levels.dtype.kind, values.dtype.kind} == {"i", "u"}:  # NumPy would compare these as floats
        converted = values.astype(levels.dtype)
        values, comparable = converted, (values >= 0) & (converted >= 0)
    at = xp.minimum(xp.searchsorted(levels, values), len(levels) - 1)
    found = xp.where((levels[at] == values) & comparable, at, len(levels) + 1).astype(np.int32)
    return found if exact is None else xp.where(exact < len(levels), exact, found)


def _rounded(xp: Any, values: Any, itemsize: int) -> Any:
    """Floats rounded to those of `itemsize` bytes, and `comparable`."""
    with np.errstate(over="ignore"):
        rounded = comparable(values.astype(f"f{itemsize}", copy=False))
    if xp is np or not itemsize < values.itemsize:
        return rounded
    # A GPU rounds to zero what should be a float32 denormal, which is a multiple of 2 ** -149.
    return xp.where(abs(values) < 2.0**-126, xp.rint(values * 2.0**149) * 2.0**-149, rounded)


def feature_table(column: Column) -> np.ndarray:
    """A category column's features for each level, then for a missing value, then for an unseen one."""
    if column.statistics is not None:
        return column.statistics
    unseen = column.n_levels if column.spare_code else np.nan
    return np.concatenate([np.arange(column.n_levels), [np.nan, unseen]])[:, None]


def levels_sent_left(forest: Forest, schema: Schema, node: int) -> np.ndarray:
    """For a split on a category column, whether each row of its `feature_table` goes left."""
    feature = forest.feature[node]
    column = schema.column_of_feature[feature]
    from_end = feature - schema.features_of(column).stop
    return sends_left(forest, node, feature_table(schema.columns[column])[:, from_end])
