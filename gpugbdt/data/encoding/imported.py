"""Reads a table as the library that trained an imported model does."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array
from ..containers.arrays import beside, is_instance, is_sparse, module_of
from ..containers.inputs import open_table
from ..containers.table import Table
from ..schema import Column, Schema
from ..sources import ALL, ArraySource, Index, LazySource, Source, SparseSource, dense
from .features import read_table
from .matching import find_columns


def read_imported(
    X: Any, schema: Schema, model_name: str, missing: dict[str, Any], arrays: dict[str, Any] | None
) -> Source:
    """`missing` has the `ranges` and `absent` of `_with_sentinels`. `arrays` is about input without names:

    - `codes`: by category column, the feature for each of the library's codes, and last for the code -1;
    - `ranges`: the values that are missing in an array, where categories are numbers like any other;
    - `float32`: whether the library rounds an array of integers to float32.
    """
    table, absent = open_table(X), missing["absent"] and is_sparse(X)
    if arrays is not None and table.names is not None:
        _refuse_undeclared_categories(table, schema, model_name)
    if arrays is None or not _holds_codes(table, arrays["codes"]):
        return _with_sentinels(read_table(table, schema, model_name), missing["ranges"], absent)
    source = read_table(
        table, schema if schema.plain else Schema((Column(),) * len(schema.columns)), model_name
    )
    if arrays["float32"] and table.dense is not None and table.dense.dtype.kind in "iu":
        source = _as_float32(table.dense)
    source = _with_sentinels(source, arrays["ranges"], absent)
    return _recoded(dense(source), arrays["codes"], schema) if arrays["codes"] else source


def _holds_codes(table: Table, codes: dict[int, np.ndarray]) -> bool:
    """An array of objects can hold the levels themselves, which shows if some are not numbers."""
    if table.names is not None:
        return False
    if table.dense is not None or table.sparse is not None:
        return True
    return all(table.vector(j).kind == "number" for j in codes if j < table.shape[1])


def _refuse_undeclared_categories(table: Table, schema: Schema, model_name: str) -> None:
    """XGBoost and LightGBM read such a column's codes, where we would read its values."""
    if not table.ordered or table.dense is not None or table.floats is not None:
        return
    for column, index in zip(schema.columns, find_columns(table, schema, model_name), strict=True):
        dtype = getattr(table.column(index), "dtype", None) if column.plain and not column.blank else None
        if is_instance(dtype, "pandas", "CategoricalDtype"):
            raise ValueError(
                f"X's {table.describe(index)} is a category, but the imported model records no levels for "
                "it. If it was one in training, import again with like=, a dataframe with the training "
                "data's columns and types. Otherwise pass it as the numbers that the model was trained on."
            )


def _as_float32(array: Any) -> Source:
    def read(backend: Backend, rows: Index, features: Index) -> Array:
        with beside(array):
            block = array[rows].astype(np.float32)
        return ArraySource(block).read(backend, ALL, features)

    return LazySource(array.shape, read)


def _recoded(source: Source, codes: dict[int, np.ndarray], schema: Schema) -> Source:
    def read(backend: Backend, rows: Index, features: Index) -> Array:
        xp, block = backend.xp, source.read(backend, rows, features)
        block = xp.asarray(block, copy=True)  # it may be the user's array
        for position, number in enumerate(np.arange(source.shape[1])[features].tolist()):
            if number not in codes:
                continue
            given, n_levels = block[:, position], len(codes[number]) - 1
            code = xp.where(xp.isnan(given), 0.0, given)
            wrong = (code < -1) | (code >= n_levels) | (code != xp.floor(code))
            if xp.any(wrong):
                raise ValueError(
                    f"An array gives an imported model category codes, as in XGBoost and LightGBM. Those of "
                    f"column {schema.names[number]!r} run from 0 to {n_levels - 1}, but X holds "
                    f"{float(code[wrong][0]):g}. Pass a dataframe to give the categories themselves."
                )
            index = xp.astype(xp.where(code < 0, float(n_levels), code), xp.int64)
            ours = xp.astype(xp.take(backend.asarray(codes[number]), index), block.dtype)
            block[:, position] = xp.where(xp.isnan(given), given, ours)
        return block

    return LazySource(source.shape, read)


def _with_sentinels(source: Source, ranges: np.ndarray, absent: bool) -> Source:
    """`ranges` (2, features) holds each feature's first and last value that means missing, or NaN.

    `absent` says that what a sparse matrix does not store is missing, and not zero.
    """
    if absent and isinstance(source, SparseSource):
        source = _absent_as_missing(source.matrix)
    return source if np.isnan(ranges).all() else _ranges_as_missing(dense(source), ranges)


def _ranges_as_missing(source: Source, ranges: np.ndarray) -> Source:
    def read(backend: Backend, rows: Index, features: Index) -> Array:
        block, own = source.read(backend, rows, features), backend.asarray(ranges[:, features])
        return backend.xp.where((block >= own[0, :]) & (block <= own[1, :]), np.nan, block)

    return LazySource(source.shape, read)


def _absent_as_missing(matrix: Any) -> Source:
    def read(backend: Backend, rows: Index, features: Index) -> Array:
        module, stored = module_of(matrix.data), matrix[rows]
        stored = stored[:, features if isinstance(features, slice) else module.asarray(features)].tocoo()
        block = module.full(stored.shape, np.nan, np.result_type(stored.dtype, np.float32))
        block[stored.row, stored.col] = stored.data
        return ArraySource(block).read(backend, ALL, ALL)

    return LazySource(matrix.shape, read)
