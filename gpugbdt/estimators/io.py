"""Estimators to and from model files, and from other libraries' models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends.devices import check_device
from ..data.schema import Schema
from ..docstrings import documented
from ..interop.settings.translation import Ported, holds_only_settings
from ..losses.names import CUSTOM
from ..model import file
from ..model.forest import Forest
from .checking import check_entries, check_names

if TYPE_CHECKING:
    from ..interop.imported import Imported
    from .base import ForestEstimator

# The public estimators by name. Each enters as it is defined, since their base class imports this module.
ESTIMATORS: dict[str, type[ForestEstimator]] = {}
_FROM_SOURCE = "An unfitted one with the same settings or, for a trained model, one that predicts as it does."
_KEYED = ("monotone_constraints", "monotonic_cst", "class_weight")


def _without_code(parameters: dict[str, Any]) -> dict[str, Any]:
    """A file holds no code. Prediction needs none, and a further `fit` asks for what is called "custom"."""

    def stand_in(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [stand_in(v) for v in value]
        return value if value is None or isinstance(value, str) else CUSTOM

    changed: dict[str, Any] = {n: stand_in(parameters[n]) for n in ("loss", "eval_metric") if n in parameters}
    if not isinstance(parameters.get("cv"), Integral | None):
        changed["cv"] = CUSTOM
    if callable(parameters.get("oob_score")):
        changed["oob_score"] = CUSTOM
    return changed | ({"callbacks": None} if "callbacks" in parameters else {})


def _plain(value: Any, keyed: bool = False) -> Any:
    """Ranges, indexes and series as lists or, where their index is the key, as dicts."""
    if isinstance(value, str | bytes | Mapping | np.ndarray) or not isinstance(value, Iterable):
        return value
    if keyed and hasattr(value, "items"):
        return dict(value.items())
    items = [_plain(item) for item in value]
    return tuple(items) if isinstance(value, tuple) else items


def save(model: ForestEstimator, path: str | os.PathLike[str]) -> None:
    # A user's subclass is saved as the estimator that it extends.
    kind = next(c for c in type(model).__mro__ if c in ESTIMATORS.values())
    parameters = {key: getattr(model, key) for key in kind().get_params(deep=False)}
    if isinstance(parameters["random_state"], np.random.RandomState | np.random.Generator):
        parameters["random_state"] = getattr(model, "seed_", None)
    parameters |= _without_code(parameters)
    parameters = {key: _plain(value, key in _KEYED) for key, value in parameters.items()}
    fitted = model._fitted_attributes()
    fitted |= {k: v.state() for k, v in fitted.items() if isinstance(v, Forest | Schema)}
    file.write(path, {"class": kind.__name__, "parameters": parameters, "fitted": fitted})


@documented("estimator", "The fitted model, of the class that was saved.")
def load(path: str | os.PathLike[str], device: str = "auto") -> Any:
    """Read an estimator that `save` wrote. It predicts on `device`, wherever it was trained."""
    check_device(device)
    try:
        content = file.read(path)
        model = ESTIMATORS[content["class"]](**content["parameters"] | {"device": device})
        fitted = content["fitted"]
        check_names(content["class"], set(fitted))
        forests = {name: Forest.checked(fitted[name]) for name in fitted if name.endswith("forest_")}
        model._set_fitted(**fitted | forests | {"schema_": Schema.from_state(fitted["schema_"])})
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"{path} does not hold a model that this gpugbdt can read: {error!r}.") from error
    check_entries(model)
    return model


@documented("estimator", _FROM_SOURCE)
def from_xgboost(model: Any, *, like: Any = None, missing: float | None = None, device: str = "auto") -> Any:
    """Port XGBoost's settings, or import its trained model. See docs/migrating.md."""
    from ..interop.settings.xgboost import port_xgboost
    from ..interop.xgboost_import import read_xgboost

    if holds_only_settings(model):
        return _unfitted(port_xgboost(model, missing), device)
    return _estimator(read_xgboost(model, like, missing), device)


@documented("estimator", _FROM_SOURCE)
def from_lightgbm(model: Any, *, like: Any = None, device: str = "auto") -> Any:
    """Port LightGBM's settings, or import its trained model. See docs/migrating.md."""
    from ..interop.lightgbm_import import read_lightgbm
    from ..interop.settings.lightgbm import port_lightgbm

    if holds_only_settings(model):
        return _unfitted(port_lightgbm(model), device)
    return _estimator(read_lightgbm(model, like), device)


@documented("estimator", _FROM_SOURCE)
def from_sklearn(model: Any, *, device: str = "auto") -> Any:
    """Port a scikit-learn tree ensemble's settings, or import a trained one. See docs/migrating.md."""
    from ..interop.settings.sklearn import port_sklearn
    from ..interop.sklearn_import import read_sklearn

    if holds_only_settings(model):
        return _unfitted(port_sklearn(model), device)
    return _estimator(read_sklearn(model), device)


def _unfitted(ported: Ported, device: str) -> ForestEstimator:
    model: Any = ESTIMATORS[ported.estimator](**ported.parameters, device=device)
    model._loss_config()  # which checks the values
    return model


def _estimator(imported: Imported, device: str) -> ForestEstimator:
    check_device(device)
    forest = imported.forest
    model = ESTIMATORS[imported.estimator](n_estimators=forest.n_rounds, device=device, **imported.parameters)
    history = {"evals_result_": {}, "best_iteration_": forest.n_rounds - 1, "best_score_": None}
    model._set_fitted(
        forest_=forest,
        schema_=imported.schema,
        device_="cpu",
        **(history if imported.estimator.startswith("GBDT") else {}),
        **imported.fitted,
    )
    return model
