"""Names derived columns, and drops those that no tree uses or that repeat another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...model.forest import Forest
from ..schema import Schema


def column_names(schema: Schema) -> list[str]:
    """Those of the input columns, and then of the derived ones, such as "income / debt"."""
    names, terms = list(schema.names), list(schema.names)
    for derived in schema.derived:
        a, b, *_ = operands = [terms[number] for number in derived.operands]
        if derived.operation == "centred":
            name = f"{a} - mean({a} by {b})"
        elif derived.operation == "+":
            factor = "" if abs(derived.scale) == 1 else f"{abs(derived.scale):.4g} * "
            name = f"{a} {'-' if derived.scale < 0 else '+'} {factor}{b}"
        else:
            name = f" {derived.operation} ".join(operands)
        names.append(name)
        terms.append(f"({name})")
    return names


def feature_names(schema: Schema) -> list[str]:
    """An input column's own features all have its name, and an added one is such as "weekday(date)"."""
    names, found = column_names(schema), []
    for name, column in zip(names, schema.columns, strict=False):
        found += [f"{added}({name})" for added in column.added] + [name] * (
            column.n_features - len(column.added)
        )
    for name, derived in zip(names[len(schema.columns) :], schema.derived, strict=True):
        if derived.operation == "&":
            count = derived.n_features - 1
            found += [f"effect{f'_{k}' * (count > 1)}({name})" for k in range(count)] + [f"count({name})"]
        else:
            found.append(name)
    return found


def with_operands(schema: Schema, numbers: Iterable[int]) -> list[int]:
    """The derived ones among these columns, and those that they are made of, ascending."""
    needed, first = set(numbers), len(schema.columns)
    for number in reversed(range(first, first + len(schema.derived))):
        needed.update(schema.derived[number - first].operands if number in needed else ())
    return sorted(number for number in needed if number >= first)


def only(schema: Schema, kept: Sequence[int]) -> Schema:
    """With those derived columns alone, which `with_operands` gave."""
    first = len(schema.columns)
    moved = {old: new for new, old in enumerate(kept, first)}
    derived = (schema.derived[number - first] for number in kept)
    return replace(
        schema,
        derived=tuple(replace(d, operands=tuple(moved.get(n, n) for n in d.operands)) for d in derived),
    )


def _originals(schema: Schema) -> tuple[Schema, np.ndarray]:
    """Several searches of one fit may have derived the same column. The first then stands for the others.

    Returns the schema with such operands replaced, and the feature that stands for each feature.
    """
    first: dict[tuple[object, ...], int] = {}
    numbers, derived = list(range(len(schema.columns))), []
    for number, one in enumerate(schema.derived, len(numbers)):
        derived.append(one := replace(one, operands=tuple(numbers[n] for n in one.operands)))
        numbers.append(first.setdefault((one.operation, one.operands, one.scale), number))
    column = schema.column_of_feature
    starts = np.searchsorted(column, np.arange(len(numbers)))
    original = np.arange(len(column)) + (starts[numbers] - starts)[column]
    return replace(schema, derived=tuple(derived)), original


def pruned(schema: Schema, forests: Sequence[Forest]) -> tuple[Schema, list[Forest]]:
    if not schema.derived:
        return schema, list(forests)
    schema, original = _originals(schema)
    column = schema.column_of_feature
    used = np.concatenate([column[original[forest.feature[forest.feature >= 0]]] for forest in forests])
    kept = with_operands(schema, np.unique(used).tolist())
    stays = (column < len(schema.columns)) | np.isin(column, kept)
    moved = np.append((np.cumsum(stays) - 1)[original], -1)
    return only(schema, kept), [
        replace(forest, n_features=int(stays.sum()), feature=moved[forest.feature]) for forest in forests
    ]
