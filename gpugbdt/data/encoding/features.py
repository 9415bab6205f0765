"""A table's columns as the forest's features, by a schema. A table of one row takes a fast path."""

from __future__ import annotations

import datetime as dt
import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from ..containers.arrays import beside, module_of
from ..containers.inputs import open_table
from ..containers.series import text_categories
from ..containers.table import Table
from ..containers.vectors import KIND_WORDS, TICKS, Vector, describe_values, numpy_time, objects
from ..schema import Column, Schema
from ..sources import ALL, ArraySource, ColumnSource, Feature, Index, Lookup, Source, SparseSource
from .calendar import calendar_features, calendar_field, on_clock
from .levels import feature_table, find_codes, level_code, level_index, level_kinds, plain_level
from .matching import find_columns
from .quantities import quantity_feature
from .text import read_text
from .words import word_features

_NUMBERS = {float, bool, *(np.dtype(code).type for code in "?bhilqBHILQefd")}
_MISSING = ("NoneType", "NAType", "NaTType")


def read_table(X: Any, schema: Schema, model_name: str) -> Source:
    """The features of `X`, which must have the columns that the schema was learnt from."""
    table = open_table(X)
    with beside(table.near):
        return table_source(table, schema, find_columns(table, schema, model_name))


def table_source(
    table: Table,
    schema: Schema,
    indices: Sequence[int],
    kept: Any = None,
    ready: Mapping[int, list[Feature]] | None = None,
) -> Source:
    """Only the `kept` rows, if given. `ready` has the features of some columns, by number in the schema."""
    in_order = indices == range(table.shape[1])
    if schema.plain and in_order:
        if table.dense is not None:
            return ArraySource(table.dense, kept)
        if table.in_sparse is not None and table.in_sparse.all():
            return SparseSource(table.sparse if kept is None else table.sparse[kept])

    def features(number: int) -> list[Feature]:
        if ready and number in ready:
            return ready[number]
        index, column = indices[number], schema.columns[number]
        wants_text = column.levels is not None and column.levels.dtype.kind == "O"
        stored = (
            text_categories(table.column(index)) if wants_text and table.names and table.ordered else None
        )
        return column_features(column, stored or table.vector(index, wants_text), table.describe(index))

    if table.sparse is not None:
        return _sparse_source(table, schema, np.asarray(indices), features, kept)
    if table.shape[0] == 1 and table.only_row is not None and ready is None:
        row, values = table.only_row(), []
        if schema.plain and in_order and set(map(type, row)) == {float}:
            return ArraySource(np.array([row]))
        for number, (column, index) in enumerate(zip(schema.columns, indices, strict=True)):
            values += _value_features(column, row[index]) or [f(ALL)[0] for f in features(number)]
        return ArraySource(np.array([values], np.float64))
    if schema.plain and table.floats is not None:
        return ArraySource(table.floats()[:, ALL if in_order else indices], kept)
    every = [feature for number in range(len(indices)) for feature in features(number)]
    return ColumnSource(every, table.shape[0], table.near, kept)


def usable(column: Column, vector: Vector, what: str) -> Vector:
    """The vector as the column's kind of values. Raises if they are not, and do not count as missing."""
    if column.kind != "category" and vector.values.dtype.kind == "O" and not column.blank:
        vector = read_text(column, vector, what)
    kinds = level_kinds(column) if column.kind == "category" else {column.kind}
    fits = vector.kind in kinds or (vector.kind == "mixed" and column.kind == "category" and len(kinds) > 1)
    if fits and (vector.zoned or not column.zoned):
        return vector
    if column.blank or not len(vector.present()):
        xp = module_of(vector.values)
        return Vector("number", xp.broadcast_to(xp.full(1, np.nan), vector.n_rows))
    if fits:
        raise ValueError(f"X's {what} had a time zone in training, but now has none. Give it its zone.")
    was = " and ".join(sorted(KIND_WORDS[kind] for kind in kinds))
    was = f"categories of {was}" if column.kind == "category" else was
    raise ValueError(f"X's {what} held {was} in training, but now holds {describe_values(vector)}.")


def column_features(column: Column, vector: Vector, what: str) -> list[Feature]:
    vector = usable(column, vector, what)
    if column.levels is None:
        vector = vector.decoded()
        return [*calendar_features(column, vector), quantity_feature(column, vector)]
    if column.words is not None and vector.codes is None:  # every value is missing
        vector = Vector("text", objects([]), codes=np.full(vector.n_rows, -1))
    if vector.codes is None:
        return looked_up(feature_table(column).T, find_codes(column, vector))
    codes = _value_codes(column, vector)
    return [*_word_features(column, vector, codes), *looked_up(feature_table(column)[codes].T, vector.codes)]


def _word_features(column: Column, vector: Vector, codes: np.ndarray) -> list[Feature]:
    """Unseen strings are split when a feature is first read, since some callers need only the `codes`."""

    @functools.cache
    def table() -> np.ndarray:
        assert column.words is not None and column.added_by_level is not None
        found = column.added_by_level[codes].T
        if len(unseen := np.flatnonzero(codes == len(column.added_by_level) - 1)):
            texts = [v if type(v) is str else str(plain_level(v)) for v in vector.values[unseen]]
            found[:, unseen] = word_features(column.words, texts)
        return found

    def feature(number: int, rows: Index) -> np.ndarray:
        return table()[number, vector.codes[rows]]

    return [functools.partial(feature, number) for number in range(len(column.added))]


def _value_codes(column: Column, vector: Vector) -> np.ndarray:
    """The column's code for each of the vector's own codes, of which -1 is missing."""
    return np.concatenate([find_codes(column, vector), [column.n_levels]], dtype=np.int32)


def row_codes(column: Column, vector: Vector) -> Any:
    """Each row's code: the number of levels for a missing value, and one more for an unseen one."""
    return find_codes(column, vector) if vector.codes is None else _value_codes(column, vector)[vector.codes]


def looked_up(tables: np.ndarray, index: Any) -> list[Feature]:
    """A feature for each row of `tables`."""
    return [Lookup(table, index) for table in module_of(index).asarray(tables)]


def _sparse_source(
    table: Table, schema: Schema, indices: np.ndarray, features: Callable[[int], list[Feature]], kept: Any
) -> Source:
    """The sparse columns that are their own features stay as they are. The others are stored in full."""
    xp = table.module
    sparse = scipy.sparse if xp is np else sys.modules["cupyx.scipy.sparse"]
    assert table.in_sparse is not None
    direct = table.in_sparse[indices] & np.array([column.plain for column in schema.columns])
    parts = [table.sparse[:, xp.asarray(indices[direct])].astype(np.float64)] if direct.any() else []
    for number in np.flatnonzero(~direct).tolist():
        parts += [sparse.coo_matrix(f(ALL).astype(np.float64)[:, None]) for f in features(number)]
    order = np.argsort(~direct[schema.column_of_feature], kind="stable")
    matrix = sparse.hstack(parts, format="csr")[:, xp.asarray(np.argsort(order))]
    matrix.sort_indices()
    return SparseSource(matrix if kept is None else matrix[kept])


def _value_features(column: Column, value: Any) -> list[float] | None:
    """What the value would give as a whole column, without arrays; or None if it has to be read as one."""
    cls = type(value)
    if column.plain and (cls in _NUMBERS or (cls is int and abs(value) < 2**64)):
        return [value]
    missing = cls.__name__ in _MISSING or (cls in _NUMBERS and value != value)
    if column.levels is None:
        return [math.nan] * column.n_features if missing else _datetime_features(column, value)
    if column.added:
        return None
    code = level_index(column).code.get(value) if cls in (str, int, np.int64) else None
    if code is not None:
        return [code] if column.statistics is None else column.statistics[code].tolist()
    if cls is str and "text" in level_kinds(column):
        return feature_table(column)[level_code(column, value)].tolist()
    return feature_table(column)[-2].tolist() if missing else None


def _datetime_features(column: Column, value: Any) -> list[float] | None:
    if column.kind != "datetime" or column.anchors is not None or not isinstance(value, dt.datetime):
        return None
    if column.zoned and value.utcoffset() is None:
        return None
    time = numpy_time(value)
    ticks = TICKS[np.datetime_data(time.dtype)[0]]
    seconds, fraction = divmod(int(time.view(np.int64)), ticks)
    local = int(on_clock(column.clock, seconds))
    return [
        *(calendar_field(name, local, math.floor) for name in column.calendar),
        seconds + fraction / ticks,
    ]
