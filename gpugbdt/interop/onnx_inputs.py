"""The part of an ONNX graph that turns raw columns into the forest's float64 features."""

from __future__ import annotations

import numpy as np

from ..data import feature_table, reading_of
from ..data.schema import MISSING_TEXT, Column, Schema
from ..model.forest import Forest
from .onnx_calendar import add_calendar
from .onnx_derived import add_derived
from .onnx_graph import Graph
from .onnx_words import add_word_features

_NOTES = {"datetime": "seconds since 1970-01-01 UTC", "duration": "seconds"}


def check_missing_text(forest: Forest, schema: Schema, missing: str | None) -> None:
    """Refuse a level that the graph could not tell from a missing value."""
    if missing is not None and not isinstance(missing, str):
        raise ValueError(f"missing must be the text that stands for a missing value, not {missing!r}.")
    spellings = set(MISSING_TEXT[1:] if missing is None else [missing])
    used = np.unique(schema.column_of_feature[forest.feature[forest.feature >= 0]])
    for number in sorted({origin for column in used for origin in schema.origins[column]}):
        levels = schema.columns[number].levels
        if levels is not None and (both := spellings.intersection(levels.tolist())):
            raise ValueError(
                f"Column {schema.names[number]!r} has the category {min(both)!r}, which is also how a "
                "missing value would reach the ONNX model. Pass to_onnx(missing=...) some text that is no "
                "category, and give the model missing values as that text."
            )


def add_features(graph: Graph, schema: Schema, dtype: np.dtype, missing: str | None) -> str:
    """Declare the inputs, with `dtype` for numbers. Returns the features, (rows, features)."""
    if schema.derived:
        operands, _, whole = reading_of(schema)
        return add_derived(graph, whole, add_features(graph, operands, dtype, missing))
    columns, names = schema.columns, schema.names
    for name, column in zip(names, columns, strict=True):
        if column.anchors is not None:
            raise ValueError(f"Column {name!r} cannot be exported to ONNX: float64 would merge its values.")
    types = [_input_type(name, column, dtype) for name, column in zip(names, columns, strict=True)]
    if not schema.named and all(kind == dtype for kind in types):
        matrix = graph.cast(graph.input("X", dtype, len(columns)), np.float64)
        if all(column.levels is None and not column.added for column in columns):
            return matrix
        raw = [graph.apply("Gather", matrix, j, axis=1) for j in range(len(columns))]
    else:
        if "" in names or len(set(names)) < len(names):
            raise ValueError(
                f"ONNX inputs need distinct names that are not empty, but the columns are {names}."
            )
        raw = []
        for name, column, kind in zip(names, columns, types, strict=True):
            value = graph.input(name, kind, note=_NOTES.get(column.kind, ""))
            raw.append(graph.cast(value, np.float64) if kind == np.float32 else value)
    spellings = MISSING_TEXT if missing is None else (missing,)
    parts = []
    for value, column, kind in zip(raw, columns, types, strict=True):
        if column.levels is None:
            value = graph.apply("Unsqueeze", value, [1])
            parts += [*add_calendar(graph, column, value), value]
        else:
            parts += _category_features(graph, value, column, kind, spellings)
    return graph.apply("Concat", *parts, axis=1)


def _input_type(name: str, column: Column, dtype: np.dtype) -> np.dtype | type:
    if column.levels is None:
        return np.float64 if column.kind in _NOTES else dtype
    levels = column.levels.tolist()
    if all(isinstance(level, str) for level in levels):
        return object
    if all(isinstance(level, int | float) for level in levels):
        for kind in (dtype, np.float64):
            with np.errstate(over="ignore"):
                if np.array(levels, kind).tolist() == levels:
                    return kind
        if column.levels.dtype == np.int64:
            return np.int64
    raise ValueError(
        f"Column {name!r} cannot be exported to ONNX: its categories are neither all text nor all numbers "
        "that float64 or int64 holds."
    )


def _category_features(
    graph: Graph, value: str, column: Column, kind: np.dtype | type, spellings: tuple[str, ...]
) -> list[str]:
    assert column.levels is not None
    n_levels = len(column.levels)
    missing, unseen = n_levels, n_levels + 1
    if kind is object:
        spellings += MISSING_TEXT if column.words else ()  # as `predict` reads them
        codes = dict.fromkeys(spellings, missing) | {v: i for i, v in enumerate(column.levels.tolist())}
        keys, rows = np.array(list(codes), object), np.array(list(codes.values()), np.int64)
    else:
        keys, rows = column.levels.astype(np.int64 if kind == np.int64 else np.float64), np.arange(n_levels)
        if column.levels.dtype == np.float32:  # as in `predict`, 0.1 is one level in either precision
            value = graph.cast(graph.cast(value, np.float32), np.float64)
    row = graph.look_up(value, keys, rows, unseen)
    if keys.dtype == np.float64:
        row = graph.apply("Where", graph.apply("IsNaN", value), missing, row)
    own = graph.apply("Gather", feature_table(column), row, axis=0)
    if column.words is None or not column.added:
        return [own]
    is_unseen = graph.apply("Unsqueeze", graph.apply("Equal", row, unseen), [1])
    stored = graph.apply("Gather", column.added_by_level, row, axis=0)
    return [graph.apply("Where", is_unseen, add_word_features(graph, value, column.words), stored), own]
