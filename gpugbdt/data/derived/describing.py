"""Names derived columns, and drops those that no tree uses."""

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
    """An input column's features all have its name."""
    names = column_names(schema)
    found = [names[number] for number in schema.inputs.column_of_feature]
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


def pruned(schema: Schema, forests: Sequence[Forest]) -> tuple[Schema, list[Forest]]:
    if not schema.derived:
        return schema, list(forests)
    column = schema.column_of_feature
    used = np.concatenate([column[forest.feature[forest.feature >= 0]] for forest in forests])
    kept = with_operands(schema, np.unique(used).tolist())
    stays = (column < len(schema.columns)) | np.isin(column, kept)
    moved = np.append(np.cumsum(stays) - 1, -1)
    return only(schema, kept), [
        replace(forest, n_features=int(stays.sum()), feature=moved[forest.feature]) for forest in forests
    ]
