"""Sees whatever the user passes as a `Table`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .arrays import as_array, computed, gpu_of, is_dask, is_instance, is_sparse, off_gpu
from .frames import arrow_table, narwhals_table, pandas_table, polars_table
from .table import Table, array_table, plain_names, sparse_table


def open_table(X: Any, what: str = "X", may_be_empty: bool = False) -> Table:
    table = _open(X, what)
    if may_be_empty and not table.shape[0]:
        return table
    for size, unit in zip(table.shape, ("sample", "feature"), strict=True):
        if not size:
            raise ValueError(
                f"{what} is empty: found 0 {unit}(s) (shape={table.shape}) while a minimum of 1 is required."
            )
    return table


def opened_once(X: Any) -> Any:
    """`X` for a caller that reads it twice: a lazy frame need not give its rows in the same order again.

    Arrays stay as they are, so that their device and sparseness still show.
    """
    X = computed(X)
    return X if is_sparse(X) or gpu_of(X) is not None else open_table(X)


def _open(X: Any, what: str) -> Table:
    if isinstance(X, np.ndarray):
        return _from_array(as_array(X), what)
    if isinstance(X, Table):
        return X
    if type(X) is dict:
        return _from_mapping(X)
    if is_instance(X, "pandas", "DataFrame"):
        return pandas_table(X)
    if is_instance(X, "polars", "DataFrame"):
        return polars_table(X)
    if is_instance(X, "pyarrow", "Table", "RecordBatch"):
        return arrow_table(X)
    if is_sparse(X):  # before mappings: SciPy's DOK is a dict
        return _from_sparse(X, what)
    if isinstance(X, Mapping):
        return _from_mapping(X)
    if isinstance(X, list | tuple):
        records = X and (isinstance(X[0], Mapping) or _is_row(X[0]))
        return _from_records(X, what) if records else _from_array(as_array(X), what)
    if _is_row(X):
        return _from_records([X], what)
    if is_dask(X):
        return _open(X.compute(), what)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return _open(frame.collect().to_native(), what)
    if isinstance(frame, nw.DataFrame):
        return narwhals_table(frame)
    array = as_array(X)
    if not array.ndim:
        raise ValueError(
            f"{what} must be an array, a frame, a sparse matrix or a dict, not {type(X).__name__}."
        )
    return _from_array(array, what)


def _is_row(X: Any) -> bool:
    """Whether this is a pandas row, such as `frame.iloc[0]`."""
    return is_instance(X, "pandas", "Series") and all(isinstance(name, str) for name in X.index)


def _check_shape(shape: tuple[int, ...], what: str) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{what} must be a table of rows and columns, but has shape {shape}. Reshape your data with "
            "reshape(-1, 1) if it is one column, or with reshape(1, -1) if it is one row."
        )


def _from_array(array: Any, what: str) -> Table:
    if array.dtype.names and array.ndim == 1:
        names = list(array.dtype.names)
        return Table((len(array), len(names)), lambda j: array[names[j]], names)
    array = array.reshape(0, 0) if array.shape == (0,) else array
    _check_shape(array.shape, what)
    if array.dtype.kind in "US":
        return Table(array.shape, lambda j: _parsed(array[:, j]), text=array)
    return array_table(array)


def _parsed(column: np.ndarray) -> Any:
    """An array of text has no types by column: NumPy made text of any numbers that went into it.

    Text such as 1.1 and 1.10, which would merge, is left to be judged like any other column of text.
    """
    for dtype in (np.int64, np.float64):
        with contextlib.suppress(ValueError, OverflowError):
            numbers = column.astype(dtype)
            return numbers if len(np.unique(numbers)) == len(set(column.tolist())) else column
    return column


def _from_sparse(X: Any, what: str) -> Table:
    _check_shape(X.shape, what)
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {what} has type {X.dtype}.")
    return sparse_table(X)


def _from_mapping(X: Mapping[Any, Any]) -> Table:
    """Columns by name, or one row's values by name. A single value beside columns serves every row."""
    names, values = plain_names(X), list(X.values())
    sizes = [None if type(v) in (float, int, str) else _size(v) for v in values]
    lengths = {size: name for name, size in zip(names, sizes, strict=True) if size is not None}
    if len(lengths) > 1:
        listed = ", ".join(f"{name!r} has {size}" for size, name in lengths.items())
        raise ValueError(f"The columns differ in length: {listed}.")
    n_rows = next(iter(lengths), 1)

    def column(j: int) -> Any:
        if sizes[j] is not None:
            return off_gpu(values[j])
        return [values[j][()] if isinstance(values[j], np.ndarray) else values[j]] * n_rows

    return Table((n_rows, len(names)), column, names, only_row=lambda: values, ordered=False)


def _size(value: Any) -> int | None:
    single = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) == 0
    return None if single or not hasattr(value, "__len__") else len(value)


def _from_records(records: Sequence[Any], what: str) -> Table:
    """A key that only some records have is missing in the others."""
    if set(map(type, records)) != {dict}:
        records = [dict(row.items()) if _is_row(row) else row for row in records]
        if not all(isinstance(record, Mapping) for record in records):
            raise ValueError(f"{what} starts with a dict, so all of its rows must be dicts.")
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    return Table(
        (len(records), len(keys)),
        lambda j: [record.get(keys[j]) for record in records],
        plain_names(keys),
        only_row=lambda: list(records[0].values()),
        ordered=False,
    )
