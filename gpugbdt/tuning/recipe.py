"""What an automatic fit chose, as plain values that another fit can repeat with no search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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
    """Operands are numbers: places in "columns" and, after those, in "derived"."""
    first = len(schema.columns)
    kept = with_operands(schema, (first + place for member in members for place in member.get("derived", ())))
    inputs = sorted({origin for number in kept for origin in schema.origins[number]})
    moved = {old: new for new, old in enumerate([*inputs, *range(first, len(schema.origins))])}
    return {
        "columns": [schema.columns[number].name if schema.named else number for number in inputs],
        "derived": [
            {"operation": d.operation, "operands": [moved[n] for n in d.operands], "scale": d.scale}
            for d in only(schema, kept).derived
        ],
        "members": [m | {"derived": [kept.index(first + n) for n in m.get("derived", ())]} for m in members],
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


def derived_columns(recipe: Recipe, schema: Schema) -> list[Derived]:
    """For the columns of this fit, which are found by name. They have no tables yet."""
    find = column_finder(schema.given_names if schema.named else None, len(schema.columns), "recipe")
    try:
        numbers = [find(name)[0] for name in recipe["columns"]]
        numbers += range(len(schema.columns), len(schema.columns) + len(recipe["derived"]))
        found = [
            Derived(**d | {"operands": tuple(numbers[n] for n in d["operands"])}) for d in recipe["derived"]
        ]
    except (LookupError, TypeError) as error:
        raise ValueError(_NOT_A_RECIPE) from error
    for count, derived in enumerate(found):
        for number in derived.operands:
            coded = number in derived.categories
            if number < len(schema.columns) and coded != (schema.columns[number].levels is not None):
                raise ValueError(
                    f"The recipe needs column {schema.names[number]!r} to hold "
                    f"{'categories' if coded else 'numbers'}, as it did in the fit that made it."
                )
        if not derived.has_operands(schema.columns, found[:count]):
            raise ValueError(_NOT_A_RECIPE)
    return found
