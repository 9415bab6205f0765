"""An ordered category under a monotone constraint. Its one feature is its level's rank."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...collective.reductions import all_items
from ..containers.arrays import is_instance
from ..containers.series import read_vector
from ..containers.vectors import Vector, distinct_values, join_vectors
from ..scanning import KeptRows
from ..schema import Column, Schema
from .features import row_codes
from .levels import learn_levels
from .matching import schema_finder


def is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def column_directions(schema: Schema, given: Any, parameter: str) -> np.ndarray:
    """int8 (columns,), from a direction for each column, or a dict of them for some."""
    by_column = np.zeros(len(schema.columns), np.int8)
    if given is None:
        pairs = []
    elif hasattr(given, "items"):
        find = schema_finder(schema, parameter)
        pairs = [(column, direction) for key, direction in given.items() for column in find(key)]
    elif not is_collection(given) or len(pairs := list(enumerate(given))) != len(by_column):
        raise ValueError(
            f"{parameter} must be a dict, or a list with one entry for each of {len(by_column)} columns."
        )
    for column, direction in pairs:
        if not np.isscalar(direction) or direction not in (-1, 0, 1):
            name = schema.names[column]
            raise ValueError(f"{parameter} must hold -1, 0 or 1, but has {direction!r} for column {name!r}.")
        by_column[column] = direction
    return by_column


def constrained(schema: Schema, monotone: tuple[Any, str], kind: str) -> list[int]:
    """The constrained columns of a kind. `monotone` is the parameter's value, and its name."""
    numbers = np.flatnonzero(column_directions(schema, *monotone)).tolist()
    return [number for number in numbers if schema.columns[number].kind == kind]


def with_ranks(
    rows: KeptRows, columns: list[Column], monotone: tuple[Any, str], earlier: Schema | None
) -> list[Column]:
    """A fit that continues an `earlier` one keeps its ranks. A category without an order stays as it is."""
    if earlier:
        return [old if old.ranked else new for old, new in zip(earlier.columns, columns, strict=True)]
    columns = list(columns)
    for number in constrained(Schema(tuple(columns)), monotone, "category"):
        what = rows.header.describe(number)
        own = [read_vector(one, what) for batch in rows for one in _orders(batch.table.column(number))]
        if orders := all_items(rows.backend, own):
            columns[number] = _ranked(columns[number], orders, what)
    return columns


def _orders(data: Any) -> list[Any]:
    """The categories that a column's type puts in order: of each chunk, if it has chunks."""
    dtype = getattr(data, "dtype", None)
    if is_instance(dtype, "pandas", "CategoricalDtype"):
        return [dtype.categories] if dtype.ordered else []  # type: ignore[union-attr]
    if is_instance(dtype, "polars", "Enum"):
        return [dtype.categories]  # type: ignore[union-attr]
    if is_instance(dtype, "pandas", "ArrowDtype"):
        data = data.array.__arrow_array__()
    if not getattr(getattr(data, "type", None), "ordered", False):
        return []
    return [chunk.dictionary for chunk in getattr(data, "chunks", [data])]


def _ranked(column: Column, orders: Sequence[Vector], what: str) -> Column:
    """Its levels include those that no row has, so that they too follow the constraint."""
    column = replace(column, levels=learn_levels(distinct_values(join_vectors(orders))), spare_code=False)
    codes = sorted((row_codes(column, order) for order in orders), key=len)
    rank = np.full(column.n_levels + 2, np.nan)  # missing and unseen values have none
    rank[codes[-1]] = np.arange(len(codes[-1]))
    if np.isnan(rank[:-2]).any() or not all((np.diff(rank[own]) > 0).all() for own in codes):
        raise ValueError(f"X's {what} does not have the same ordered categories in all of its parts.")
    return replace(column, statistics=rank[:, None], ranked=True)
