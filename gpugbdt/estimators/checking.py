"""Checks the fitted attributes that a model file holds. A matching checksum does not make them valid."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..data.schema import Column
from ..explain.background import check_background
from ..losses.errors import ERRORS
from ..losses.links import Link
from ..model.curves import Curves
from ..model.forest import Forest
from ..tuning.calibrated.families import FAMILIES
from ..tuning.recipe import read_members

_ALWAYS = "forest_ schema_ device_ "
_BOOSTED = _ALWAYS + "evals_result_ best_iteration_ best_score_ "
_TRAINED = _BOOSTED + "seed_ settings_ "
_CURVES = {"baseline_", "scale_", "time_unit_"}  # a callback's snapshot has none of them
# For each estimator: the entries that it needs, those that only it may have, and the links of its forest.
_ESTIMATORS: dict[str, tuple[str, str, list[Link]]] = {
    "GBDTRegressor": (_BOOSTED, "quantile_", list(Link)),
    "GBDTClassifier": (_BOOSTED + "classes_", "", [link for link in Link if link.probabilities]),
    "GBDTRanker": (_BOOSTED, "", [Link.IDENTITY]),
    "GBDTSurvival": (_TRAINED, " ".join([*_CURVES, "stages_"]), [Link.IDENTITY]),
    "GBDTIntervalRegressor": (_TRAINED + "spread_forest_ spread_factor_", "", [Link.IDENTITY, Link.EXP]),
    "GBDTDistributionRegressor": (_TRAINED + "spread_forest_ distribution_", "tail_forest_", list(Link)),
    "RandomForestRegressor": (_ALWAYS, "oob_score_ oob_prediction_", [Link.IDENTITY]),
    "RandomForestClassifier": (
        _ALWAYS + "classes_",
        "votes_ oob_score_ oob_decision_function_",
        [Link.IDENTITY],
    ),
}
_ONE_OUTPUT = "GBDTRanker", "GBDTSurvival", "GBDTIntervalRegressor", "GBDTDistributionRegressor"


def _positive(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


def _finite(values: Any, *shape: int) -> bool:
    return values.dtype == np.float64 and values.shape == shape and bool(np.isfinite(values).all())


def _ascending(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def _distinct(values: np.ndarray) -> bool:
    return values.ndim == 1 and len(set(values.tolist())) == len(values)


def _forest(forest: Forest, model: Any) -> bool:
    return (
        forest.n_features == len(model.schema_.n_levels)
        and (forest.n_outputs == 1 or type(model).__name__ not in _ONE_OUTPUT)
        and (forest is not model.forest_ or forest.link in _ESTIMATORS[type(model).__name__][2])
        and bool(np.isfinite(forest.cover).all() and not np.isnan(forest.gain).any())
    )


def _column(column: Column) -> bool:
    levels, statistics, anchors = column.levels, column.statistics, column.anchors
    return (
        isinstance(column.ticks, Integral)
        and (anchors is None or _ascending(anchors))
        and (levels is None or (_distinct(levels) and (levels.dtype.kind not in "iuf" or _ascending(levels))))
        and (statistics is None or statistics.dtype == np.float64)
    )


def _classes(classes: np.ndarray, model: Any) -> bool:
    """One score serves two classes, unless the scores compete."""
    forest = model.forest_
    return _distinct(classes) and len(classes) in (forest.n_outputs, *(() if forest.link.coupled else (1, 2)))


def _curves(baseline: dict[str, Any], model: Any) -> bool:
    errors, slope, times, levels = Curves(**baseline)
    knots = all(_finite(one, len(times)) and _ascending(one) for one in (times, levels))
    return errors in ERRORS and _positive(slope) and knots and len(times) > 1 and times[0] >= 0


def _family(name: str, model: Any) -> bool:
    family = FAMILIES[name]
    return family.has_tail == hasattr(model, "tail_forest_") and family.loss.link is model.forest_.link


def _settings(settings: list[dict[str, Any]], model: Any) -> bool:
    names = "weight", "learning_rate", "subsample", "colsample_bynode"
    return len(settings) > 0 and all(
        isinstance(one["n_estimators"], Integral) and all(0 <= one.get(n, 1) < math.inf for n in names)
        for one in settings
    )


def _ranges(entry: dict[str, Any], flag: str, model: Any) -> bool:
    ranges, shape = entry["ranges"], (2, model.forest_.n_features)
    return ranges.dtype.kind == "f" and ranges.shape == shape and entry[flag] in (False, True)


def _arrays(arrays: dict[str, Any], model: Any) -> bool:
    return _ranges(arrays, "float32", model) and all(
        np.array_equal(np.sort(codes), np.arange(len(model.schema_.columns[number].levels) + 1))
        for number, codes in arrays["codes"].items()
    )


def _votes(votes: np.ndarray | None, model: Any) -> bool:
    widths = model.forest_.width, len(model._classes)
    return votes is None or any(_finite(votes, len(model.forest_.left), width) for width in widths)


# Given an entry and the model, each says whether the entry is valid. Raising an error says that it is not.
_ENTRIES: dict[str, Callable[[Any, Any], Any]] = {
    "schema_": lambda schema, _: all(
        map(_column, {*schema.columns, *(derived.table for derived in schema.derived if derived.table)})
    ),
    **dict.fromkeys(("forest_", "spread_forest_", "tail_forest_"), _forest),
    "device_": lambda device, _: isinstance(device, str),
    **dict.fromkeys(("seed_", "best_iteration_"), lambda number, _: isinstance(number, Integral)),
    **dict.fromkeys(("best_score_", "oob_score_"), lambda score, _: isinstance(score, Real | None)),
    **dict.fromkeys(("oob_prediction_", "oob_decision_function_"), lambda oob, _: oob.dtype == np.float64),
    "evals_result_": lambda history, _: all(
        isinstance(value, Real) for own in history.values() for curve in own.values() for value in curve
    ),
    "settings_": _settings,
    "recipe_": lambda recipe, _: recipe is None or read_members(recipe),
    "validation_": lambda _, model: repr(model.summary()),
    "background_": lambda background, model: check_background(background, model.schema_) is None,  # type: ignore[func-returns-value]
    "classes_": _classes,
    "quantile_": lambda levels, model: _finite(levels, model.forest_.n_outputs),
    "spread_factor_": lambda factor, _: factor == 0 or _positive(factor),
    "distribution_": _family,
    "baseline_": _curves,
    "scale_": lambda scale, _: scale is None or _positive(scale),
    "time_unit_": lambda unit, _: unit in (None, "days"),
    "stages_": lambda stages, model: all(
        _settings(stage["settings"], model) and stage["cv"] in (None, *range(2, 101)) for stage in stages
    ),
    "missing_": lambda missing, model: _ranges(missing, "absent", model),
    "arrays_": _arrays,
    "votes_": _votes,
}


def check_names(estimator: str, names: set[str]) -> None:
    """Other names that end in an underscore are allowed, since a user's subclass may save its own."""
    needed, optional = (set(text.split()) for text in _ESTIMATORS[estimator][:2])
    if names & _CURVES:
        needed |= _CURVES
    if "seed_" in names and "evals_result_" in needed:
        needed.add("settings_")
    for name in sorted(needed - names):
        raise ValueError(f"The model is not valid: it lacks {name}.")
    known = {name for entries in _ESTIMATORS.values() for name in " ".join(entries[:2]).split()} - {"seed_"}
    for name in names - needed - optional:
        if name in known or name.startswith("_") or not name.endswith("_"):
            raise ValueError(f"The model is not valid: a {estimator} has no {name}.")


def check_entries(model: Any) -> None:
    fitted = vars(model)
    for name in filter(fitted.__contains__, _ENTRIES):
        fault = f"The model is not valid: its {name} is malformed, or does not match its other parts."
        try:
            sound = _ENTRIES[name](fitted[name], model)
        except (LookupError, TypeError, AttributeError, ArithmeticError, ValueError) as error:
            raise ValueError(f"{fault} {error}") from error
        if not sound:
            raise ValueError(fault)
