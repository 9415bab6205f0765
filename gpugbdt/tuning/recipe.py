"""What an automatic fit chose, as plain values that another fit can repeat with no search."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..data import column_finder, only, with_operands
from ..data.schema import Derived, Schema, derived_fault
from ..training.config import AUTOMATIC, BoostingConfig, Hyperparameters, Member

Recipe = dict[str, Any]
_PENALTIES = ("reg_lambda", "min_child_weight", "min_samples_leaf")
_FLAGS = ("clipped", "scaled", "balanced")
# The entries that each part of a recipe may have. The estimator checks the parameters' values.
_RECIPE = {"columns": list | tuple, "derived": list | tuple, "members": list | tuple}
_DERIVED = {"operation": str, "operands": list | tuple, "scale": Real}
_MEMBER = {"weight": Real, "n_estimators": Real, "derived": list | tuple}
_OPTIONAL = (
    {"target": Integral, "yearly": bool}
    | dict.fromkeys(_FLAGS, bool)
    | dict.fromkeys(AUTOMATIC + _PENALTIES, object)
)


def settings_of(member: Member) -> dict[str, Any]:
    """An entry of `settings_`: the member's weight, and the estimator's parameters that would train it."""
    names = AUTOMATIC + _PENALTIES[: 3 if member.params.min_samples_leaf > 1 else 2]
    settings = {"weight": member.weight, "n_estimators": member.rounds}
    settings |= {name: getattr(member.params, name) for name in names}
    settings |= {} if member.target is None else {"target": member.target}
    return {
        name: value.item() if isinstance(value, np.generic) else value for name, value in settings.items()
    }


def member_from(settings: Mapping[str, Any]) -> Member:
    """The reverse of `settings_of`, which also takes a recipe's entry."""
    given = {name: settings[name] for name in (*AUTOMATIC, *_PENALTIES, "yearly") if name in settings}
    params = Hyperparameters(**given, derived=tuple(settings.get("derived", ())))
    flags = (settings.get(name, False) for name in _FLAGS)
    return Member(params, settings["n_estimators"], settings["weight"], settings.get("target"), *flags)


def recipe_of(schema: Schema, members: Sequence[Member]) -> Recipe:
    """An operand is an index into "columns" and, after those, into "derived".

    Columns are given by their names as text or, for an array, by their numbers. Those that share a name are
    all listed, since only their order tells them apart.
    """
    first = len(schema.columns)
    kept = with_operands(schema, (first + index for member in members for index in member.params.derived))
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
            settings_of(member)
            | {"derived": [kept.index(first + index) for index in member.params.derived]}
            | ({"yearly": True} if member.params.yearly else {})
            | {name: True for name in _FLAGS if getattr(member, name)}
            for member in members
        ],
    }


def _refusal(fault: str) -> ValueError:
    return ValueError(f"recipe must be None, or the recipe_ of a fitted model, but {fault}.")


def _check_entries(given: Any, part: str, required: Mapping[str, Any], optional: Mapping[str, Any]) -> None:
    if not isinstance(given, Mapping):
        raise _refusal(f"{part} is not a dict")
    for name in required.keys() - given.keys():
        raise _refusal(f"{part} lacks {name!r}")
    for name, value in given.items():
        if name not in (kinds := {**required, **optional}):
            raise _refusal(f"{part} has the unknown entry {name!r}")
        if not isinstance(value, kinds[name]):
            raise _refusal(f"{part} has {value!r} as its {name!r}")


def _are_indices(values: Sequence[Any], count: int) -> bool:
    return all(isinstance(value, Integral) and 0 <= int(value) < count for value in values)


def read_members(recipe: Any) -> list[Member]:
    """Checks all of a recipe that does not depend on the table."""
    _check_entries(recipe, "it", _RECIPE, {})
    if not all(isinstance(name, str | Integral) for name in recipe["columns"]):
        raise _refusal("its columns are not names or numbers")
    for count, entry in enumerate(recipe["derived"], len(recipe["columns"])):
        _check_entries(entry, "a derived column", _DERIVED, {})
        if not _are_indices(entry["operands"], count):
            raise _refusal(f"a derived column has the operands {entry['operands']!r}")
    if fault := derived_fault(len(recipe["columns"]), [Derived(**entry) for entry in recipe["derived"]]):
        raise _refusal(fault)
    for entry in recipe["members"]:
        _check_entries(entry, "a member", _MEMBER, _OPTIONAL)
        if not (_are_indices(entry["derived"], len(recipe["derived"])) and entry["n_estimators"] >= 1):
            raise _refusal("a member has no rounds, or a derived column that is not listed")
    members = list(map(member_from, recipe["members"]))
    for target in {member.target for member in members} or [None]:
        blend = [member for member in members if member.target == target]
        if not (
            math.isclose(sum(m.weight for m in blend), 1, abs_tol=1e-6) and all(m.weight > 0 for m in blend)
        ):
            raise _refusal("its members' weights are not positive numbers that add up to 1")
        if len({(member.clipped, member.scaled, member.balanced) for member in blend}) > 1:
            raise _refusal(f"the members of a blend differ in one of {_FLAGS}")
    return members


def with_recipe(config: BoostingConfig, recipe: Any) -> BoostingConfig:
    if config.rounds:
        raise ValueError("A recipe has its own rounds. Leave n_estimators at 'auto', or set recipe=None.")
    members = (member._replace(params=config.resolve(member.params)) for member in read_members(recipe))
    return replace(config, recipe=tuple(members))


def for_table(config: BoostingConfig, recipe: Recipe, schema: Schema) -> tuple[BoostingConfig, list[Derived]]:
    """The recipe's derived columns that this table can give, and `config` with indices to match."""
    first, found = len(schema.columns), _derived_columns(recipe, schema) if config.derive_columns else []
    kept: list[int] = []
    for number, derived in enumerate(found, first):
        if not any(_is_lost(schema, derived, n) if n < first else n not in kept for n in derived.operands):
            kept.append(number)
    members = []
    for member in config.recipe:
        indices = tuple(kept.index(first + n) for n in member.params.derived if first + n in kept)
        members.append(member._replace(params=replace(member.params, derived=indices)))
    usable = only(replace(schema, derived=tuple(found)), kept).derived
    return replace(config, recipe=tuple(members)), list(usable)


def _is_lost(schema: Schema, derived: Derived, number: int) -> bool:
    """Whether an operand is a category with no values, or a number whose feature is only its rank."""
    column = schema.columns[number]
    return column.levels is None if number in derived.categories else column.anchors is not None


def _derived_columns(recipe: Recipe, schema: Schema) -> list[Derived]:
    first = len(schema.columns)
    numbers = [*_find_columns(recipe["columns"], schema), *range(first, first + len(recipe["derived"]))]
    found = [Derived(**d | {"operands": tuple(numbers[n] for n in d["operands"])}) for d in recipe["derived"]]
    for derived in found:
        for number in (number for number in derived.operands if number < first):
            column, coded = schema.columns[number], number in derived.categories
            if coded != (column.levels is not None) and not (coded and column.blank):
                raise ValueError(
                    f"The recipe needs column {schema.names[number]!r} to hold "
                    f"{'categories' if coded else 'numbers'}, as it did in the fit that made it."
                )
    return found


def _find_columns(names: Sequence[str | int], schema: Schema) -> list[int]:
    """Their indices among the columns of this fit. An array's are named by their numbers."""
    count = len(schema.columns)
    find = column_finder(schema.names if schema.named else list(map(str, range(count))), count, "recipe")
    indices = {name: list(find(name)) for name in names}
    for name, found in indices.items():
        if len(found) != (wanted := names.count(name)):
            raise ValueError(
                f"X has {len(found)} column(s) named {name!r}, but the recipe was made with {wanted}."
            )
    return [indices[name].pop(0) for name in names]


def continued(config: BoostingConfig, members: Sequence[Member], n_derived: int) -> BoostingConfig:
    """For a warm start: where no value is set, take that of the earlier blend's heaviest member."""
    plain, earlier = config.resolve(), max(members, key=lambda member: member.weight).params
    chosen: dict[str, Any] = {"derived": tuple(range(n_derived))}
    if any(getattr(earlier, name) != getattr(plain, name) for name in AUTOMATIC):
        chosen |= {n: getattr(earlier, n) for n in AUTOMATIC + _PENALTIES if getattr(earlier, n) is not None}
        if config.max_leaves:
            chosen.pop("max_depth", None)
    return replace(config, chosen=chosen | dict(config.chosen))
