"""Treelite's input: a number for each input column, and then any computed features and a column of ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array, as_float64
from ..data import Source, dense, feature_names, read_features, with_codes
from ..data.schema import Column, Schema

_MAX_CODE = 1 << 24  # float32 input holds every code up to here
_LAST_COLUMN = "1 (build this matrix with to_matrix)"


def check_columns(schema: Schema) -> None:
    for name, column in zip(schema.names, schema.columns, strict=True):
        if column.anchors is not None:
            raise ValueError(
                f"Column {name!r} cannot be exported to Treelite: float64 would merge its values."
            )


def are_codes(column: Column) -> bool:
    """Whether the levels are whole numbers that Treelite takes as they are."""
    levels = np.asarray(column.levels)
    return levels.dtype.kind in "biuf" and bool(
        ((levels >= 0) & (levels <= _MAX_CODE) & (levels == np.floor(levels))).all()
    )


def matrix_names(schema: Schema) -> list[str]:
    computed = list(itertools.compress(feature_names(schema), schema.computed))
    return [*schema.names, *computed, _LAST_COLUMN] if computed else schema.names


def _treelite_codes(column: Column) -> np.ndarray:
    """For each level, then for a missing value, then for an unseen one."""
    assert column.levels is not None
    codes = column.levels.astype(np.float64) if are_codes(column) else np.arange(len(column.levels))
    return np.r_[codes, np.nan, np.setdiff1d(np.arange(len(codes) + 1), codes)[0]]


def matrix_blocks(
    X: Any, schema: Schema, features: Source, model_name: str
) -> Callable[[Backend, Array, slice], Array]:
    """A function that gives some rows of the matrix. `features` are those of `X`."""
    check_columns(schema)
    encoded = [number for number, column in enumerate(schema.columns) if column.statistics is not None]
    operands, _ = with_codes(schema, encoded)
    source = dense(read_features(X, operands, model_name) if encoded else features)
    tables = {n: _treelite_codes(c) for n, c in enumerate(schema.columns) if c.levels is not None}
    last = np.cumsum([column.n_features for column in operands.columns]) - 1

    def rows_of(backend: Backend, block: Array, rows: slice) -> Array:
        xp = backend.xp
        matrix = xp.asarray(as_float64(source.read(backend, rows, last)), copy=True)
        for number, table in tables.items():
            code, missing = matrix[:, number], float(len(table) - 2)
            # Without statistics, a missing value is NaN, and an unseen one has the code after the last level.
            if number not in encoded:
                code = xp.where(xp.isnan(code), missing, xp.where(code == missing, missing + 1, code))
            matrix[:, number] = xp.take(backend.asarray(table), xp.astype(code, xp.int64))
        if not schema.computed.any():
            return matrix
        computed = xp.take(block, backend.asarray(np.flatnonzero(schema.computed)), axis=1)
        return xp.concat([matrix, computed, xp.ones_like(matrix[:, :1])], axis=1)

    return rows_of
