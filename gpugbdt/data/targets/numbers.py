"""Reads and checks the numbers that come with each row, such as targets and offsets."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array, as_float64
from ...collective.reductions import count, peak, set_anywhere
from ..containers.arrays import as_array, computed, is_sparse, module_of, moved
from ..containers.inputs import open_table
from ..containers.series import is_series, read_vector
from ..containers.sparse import checked_csr
from ..containers.table import Table
from ..containers.vectors import Vector, describe_values
from ..sources import uploaded_vector

MAX_TARGET = 1e120  # with the limit on weights, sums of weighted squares neither overflow nor vanish


def read_columns(data: Any, n_rows: int, name: str, keep_objects: bool = False) -> list[Vector]:
    """The one column of `data`, or its several."""
    if data is None:
        raise ValueError(f"fit requires {name} to be passed, but the target {name} is None.")
    data = computed(data)
    if is_sparse(data):
        data = checked_csr(data, name).toarray()
    flat = isinstance(data, list | tuple) and not (data and isinstance(data[0], list | tuple | np.ndarray))
    if not (flat or is_series(data) or hasattr(data, "columns") or isinstance(data, Table)):
        data = as_array(data)
        flat = data.ndim < 2
    if flat or is_series(data):
        vectors = [read_vector(data, name, keep_objects)]
    else:
        table = open_table(data, name)
        vectors = [read_vector(table.column(j), name, keep_objects) for j in range(table.shape[1])]
    if vectors[0].n_rows != n_rows:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples (lengths): "
            f"{n_rows} and {vectors[0].n_rows} rows."
        )
    return vectors


def only_column(columns: list[Vector], name: str) -> Vector:
    if len(columns) > 1:
        raise ValueError(f"{name} must have one column, not {len(columns)}.")
    return columns[0]


def take_rows(backend: Backend, vector: Vector, kept: Array | None) -> Vector:
    if not isinstance(vector.values, np.ndarray):  # it may be on another GPU than the one that works
        vector = vector._replace(values=backend.asarray(vector.values))
    return vector if kept is None else vector.take(moved(backend, kept, module_of(vector.values)))


def to_numbers(backend: Backend, vectors: list[Vector], kept: Array | None, name: str) -> Array:
    """C-contiguous float64 (columns, kept rows) on the device, with NaN for missing."""
    rows = []
    for vector in vectors:
        vector = take_rows(backend, uploaded_vector(backend, vector), kept)
        if vector.kind != "number":
            raise ValueError(f"{name} must hold numbers, but holds {describe_values(vector)}.")
        vector = vector.decoded()
        values = as_float64(vector.values)
        if vector.missing is not None:
            values = module_of(values).where(vector.missing, np.nan, values)
        rows.append(backend.asarray(values))
    return backend.xp.stack(rows)


def read_numbers(backend: Backend, data: Any, n_rows: int, name: str) -> Array:
    return checked_numbers(backend, read_columns(data, n_rows, name), None, name)


def checked_numbers(
    backend: Backend, columns: list[Vector], kept: Array | None, name: str, gaps: bool = False
) -> Array:
    """`gaps` allows NaN where there are several columns."""
    xp, numbers = backend.xp, to_numbers(backend, columns, kept, name)
    largest = peak(backend, numbers)
    if math.isnan(largest):
        missing = xp.isnan(numbers)
        if not (gaps and numbers.shape[0] > 1):
            raise ValueError(f"{name} contains NaN or missing values, in {count(backend, missing):,} places.")
        largest = peak(backend, xp.where(missing, 0.0, numbers))
    if largest == np.inf:
        raise ValueError(f"{name} contains infinity.")
    if largest > MAX_TARGET or (name == "y" and 0 < largest < 1 / MAX_TARGET):
        raise ValueError(
            f"The largest magnitude in {name} is {largest:.3g}; it must be between {1 / MAX_TARGET:g} and "
            f"{MAX_TARGET:g}. Rescale {name}."
        )
    return numbers


def check_not_all_missing(backend: Backend, target: Array) -> None:
    """Each of several targets may have gaps, but needs some value."""
    if target.shape[0] > 1:
        present = set_anywhere(backend, backend.to_host(~backend.xp.all(backend.xp.isnan(target), axis=1)))
        if not present.all():
            raise ValueError(f"Column {np.argmin(present)} of y holds only missing values.")
