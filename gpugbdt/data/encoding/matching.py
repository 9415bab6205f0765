"""Finds a model's columns in a table, and the columns that a parameter names."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ..containers.table import Table
from ..schema import Schema


def _numbered(names: Iterable[Any]) -> list[tuple[Any, int]]:
    """Columns that share a name are told apart by their order."""
    seen: Counter[Any] = Counter()
    keys = []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def joined_name(name: Any) -> str:
    """As XGBoost records a name, which under a MultiIndex is a tuple."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def find_columns(table: Table, schema: Schema, model_name: str) -> Sequence[int]:
    """The index in `table` of each of the schema's columns."""
    n_columns = len(schema.columns)
    if table.names is None or (table.ordered and not schema.named) or table.names == schema.given_names:
        if table.shape[1] != n_columns:
            raise ValueError(
                f"X has {table.shape[1]} features, but {model_name} is expecting {n_columns} features "
                "as input."
            )
        return range(n_columns)
    indices: list[Any] = [None] * n_columns
    for spell, wanted in [
        (lambda name: name, schema.given_names),
        (str, schema.names),  # a round trip through a file turns the name 0 into "0"
        (lambda name: str(name).replace(" ", "_"), schema.given_names),  # as LightGBM records "a b"
        (joined_name, schema.given_names),
    ]:
        if None in indices:
            index = {key: j for j, key in enumerate(_numbered(map(spell, table.names)))}
            indices = [
                index.get(key) if j is None else j for j, key in zip(indices, _numbered(wanted), strict=True)
            ]
    absent = [repr(name) for name, j in zip(schema.given_names, indices, strict=True) if j is None]
    if absent:
        listed = ", ".join(absent[:10]) + (f" and {len(absent) - 10} more" if len(absent) > 10 else "")
        raise ValueError(
            f"X lacks columns that {model_name} was fitted with. These names are missing: {listed}."
        )
    have, need = Counter(table.names), Counter(schema.given_names)
    for name, count in need.items():
        if have[name] > count:
            raise ValueError(
                f"X has {have[name]} columns named {name!r}, but {model_name} was fitted with {count}."
            )
    return indices


def chosen_columns(choice: Any, table: Table, parameter: str) -> set[int]:
    """The indices of the columns that a parameter gives by name, by number or as a mask."""
    if choice is None or (
        isinstance(choice, str) and choice in ("auto", "from_dtype") and choice not in (table.names or ())
    ):
        return set()
    items = [choice] if isinstance(choice, str) or not isinstance(choice, Iterable) else list(choice)
    n_columns = table.shape[1]
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_columns:
            raise ValueError(f"{parameter} is a mask of {len(items)} columns, but X has {n_columns}.")
        return set(np.flatnonzero(items).tolist())
    find = column_finder(table.names, n_columns, parameter)
    return {index for item in items for index in find(item)}


def column_finder(names: Sequence[Any] | None, n_columns: int, parameter: str) -> Callable[[Any], list[int]]:
    """Finds what an entry of a parameter means: the columns of that name, or else the one of that number."""
    named: dict[Any, list[int]] = {}
    for index, name in enumerate(names or ()):
        named.setdefault(name, []).append(index)

    def find(key: Any) -> list[int]:
        with contextlib.suppress(KeyError, TypeError):  # a list, say, cannot be a name
            return named[key]
        if isinstance(key, Integral) and not isinstance(key, bool) and -n_columns <= int(key) < n_columns:
            return [int(key) % n_columns]
        raise ValueError(
            f"{parameter} holds {key!r}, which is neither the name nor the number of one of "
            f"X's {n_columns} columns."
        )

    return find


def schema_finder(schema: Schema, parameter: str) -> Callable[[Any], list[int]]:
    """`column_finder` among a model's input columns."""
    return column_finder(schema.given_names if schema.named else None, len(schema.columns), parameter)
