"""What an automatic fit chose, as plain values that another fit can repeat with no search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data import column_finder, only, with_operands
from ..data.schema import Derived, Schema
from ..training.config import AUTOMATIC, BoostingConfig, Candidate
from .problem import Member

Recipe = dict[str, Any]
_HIDDEN = ("derived", "clipped", "scaled")  # a member's entries that are no parameters
_PENALTIES = ("reg_lambda", "min_child_weight", "min_samples_leaf")
_NOT_A_RECIPE = "recipe must be None, or the recipe_ of a fitted model. Use model.frozen()."


def settings_of(members: Sequence[Member]) -> list[Member]:
    return [{name: value for name, value in member.items() if name not in _HIDDEN} for member in members]


def recipe_of(schema: Schema, members: Sequence[Member]) -> Recipe:
    """Operands are numbers: places in "columns" and, after those, in "derived".

    Columns are given by their names as text or, for an array, by their numbers. Those that share a name are
    all listed, since only their order tells them apart.
    """
    first = len(schema.columns)
    kept = with_operands(schema, (first + place for member in members for place in member.get("derived", ())))
    names = schema.names if schema.named else range(first)
    used = {names[origin] for number in kept for origin in schema.origins[number]}
    inputs = [number for number in range(first) if names[number] in used]
    moved = {old: new for new, old in enumerate([*inputs, *range(first, len(schema.origins))])}
    return {
        "columns": [names[number] for number in inputs],
        "derived": [
            {"operation": d.operation, "operands": [moved[n] for n in d.operands], "scale": d.scale}
            for d in only(schema, kept).derived
        ],
        "members": [
            {name: value.item() if isinstance(value, np.generic) else value for name, value in m.items()}
            | {"derived": [kept.index(first + n) for n in m.get("derived", ())]}
            for m in members
        ],
    }


def with_recipe(config: BoostingConfig, recipe: Any) -> BoostingConfig:
    """`config`, with the recipe's members as its candidates."""
    if config.rounds:
        raise ValueError("A recipe has its own rounds. Leave n_estimators at 'auto', or set recipe=None.")
    try:
        members = list(recipe["members"])
        candidates = tuple(
            Candidate(
                **{name: member[name] for name in AUTOMATIC + _PENALTIES if name in member},
                derived=tuple(member["derived"]),
                rounds=member["n_estimators"],
                weight=member["weight"],
                target=member.get("target"),
                **{name: member.get(name, False) for name in ("clipped", "scaled")},
            )
            for member in members
        )
        in_range = all(0 <= number < len(recipe["derived"]) for c in candidates for number in c.derived)
        if not (
            candidates and in_range and all(c.rounds >= 1 and 0 < c.weight < math.inf for c in candidates)
        ):
            raise ValueError(_NOT_A_RECIPE)
    except (LookupError, TypeError) as error:
        raise ValueError(_NOT_A_RECIPE) from error
    return replace(config, recipe=tuple(map(config.resolve, candidates)))


def for_table(config: BoostingConfig, recipe: Recipe, schema: Schema) -> tuple[BoostingConfig, list[Derived]]:
    """The recipe's derived columns, as yet without tables, and `config` with its members' places among those.

    What this table cannot give is left out, as a search would: see `_is_lost`.
    """
    first, found = len(schema.columns), derived_columns(recipe, schema)
    kept: list[int] = []
    for number, derived in enumerate(found, first):
        if not any(_is_lost(schema, derived, n) if n < first else n not in kept for n in derived.operands):
            kept.append(number)
    members = (
        replace(c, derived=tuple(kept.index(first + n) for n in c.derived if first + n in kept))
        for c in config.recipe
    )
    usable = only(replace(schema, derived=tuple(found)), kept).derived
    return replace(config, recipe=tuple(members)), list(usable)


def _is_lost(schema: Schema, derived: Derived, number: int) -> bool:
    """Whether an operand is a category with no values, or a number whose feature is only its rank."""
    column = schema.columns[number]
    return column.levels is None if number in derived.categories else column.anchors is not None


def derived_columns(recipe: Recipe, schema: Schema) -> list[Derived]:
    first = len(schema.columns)
    try:
        numbers = [*_places(recipe["columns"], schema), *range(first, first + len(recipe["derived"]))]
        found = [
            Derived(**d | {"operands": tuple(numbers[n] for n in d["operands"])}) for d in recipe["derived"]
        ]
    except (LookupError, TypeError) as error:
        raise ValueError(_NOT_A_RECIPE) from error
    for count, derived in enumerate(found):
        columns = list(schema.columns)
        for number in (number for number in derived.operands if number < first):
            coded = number in derived.categories
            if coded and columns[number].blank:
                columns[number] = replace(columns[number], levels=np.empty(0))
            if coded != (columns[number].levels is not None):
                raise ValueError(
                    f"The recipe needs column {schema.names[number]!r} to hold "
                    f"{'categories' if coded else 'numbers'}, as it did in the fit that made it."
                )
        if not derived.has_operands(columns, found[:count]):
            raise ValueError(_NOT_A_RECIPE)
    return found


def _places(names: Sequence[str | int], schema: Schema) -> list[int]:
    """Among the columns of this fit. An array's are named by their numbers."""
    count = len(schema.columns)
    find = column_finder(schema.names if schema.named else list(map(str, range(count))), count, "recipe")
    places = {name: list(find(name)) for name in names}
    for name, found in places.items():
        if len(found) != (wanted := names.count(name)):
            raise ValueError(
                f"X has {len(found)} column(s) named {name!r}, but the recipe was made with {wanted}."
            )
    return [places[name].pop(0) for name in names]
