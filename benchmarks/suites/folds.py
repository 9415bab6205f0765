"""Five-fold cross-validation, beside LightGBM under `cross_val_predict` and beside `xgb.cv`.

All of the work counts as the fit. The loss is that of the predictions out of fold.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, cross_val_predict

from ..case import Case, Data
from ..tables import load
from ..workloads import Shape, synthetic

_FOLDS = KFold(5, shuffle=True, random_state=0)
_ROUNDS = 100
# Each is LightGBM's settings. XGBoost has no least number of rows in a leaf.
_DEPTH_WISE = {
    "max_depth": 6,
    "num_leaves": 64,
    "min_child_samples": 1,
    "min_child_weight": 1,
    "reg_lambda": 1,
}
_LEAF_WISE = {
    "max_depth": 0,
    "num_leaves": 31,
    "min_child_samples": 20,
    "min_child_weight": 1e-3,
    "reg_lambda": 0,
}


def _gpugbdt(settings: dict[str, Any], data: Data, device: str) -> Callable[[Any], Any]:
    import gpugbdt

    own = {name: settings[name] for name in ("max_depth", "min_child_weight", "reg_lambda")}
    own |= {"max_leaves": None if own["max_depth"] else settings["num_leaves"]}
    kind = gpugbdt.GBDTRegressor if data.task == "regression" else gpugbdt.GBDTClassifier
    model = kind(n_estimators=_ROUNDS, min_samples_leaf=settings["min_child_samples"], device=device, **own)
    result = gpugbdt.cross_validate(model, data.X, data.y, cv=_FOLDS)
    return lambda _: result.predictions


def _lightgbm(settings: dict[str, Any], data: Data, device: str) -> Callable[[Any], Any]:
    import lightgbm

    regression = data.task == "regression"
    model = (lightgbm.LGBMRegressor if regression else lightgbm.LGBMClassifier)(
        n_estimators=_ROUNDS, verbose=-1, **settings
    )
    found = cross_val_predict(
        model, data.X, data.y, cv=_FOLDS, method="predict" if regression else "predict_proba"
    )
    return lambda _: found


def _xgboost(settings: dict[str, Any], data: Data, device: str) -> Callable[[Any], Any]:
    """`xgb.cv` returns no predictions, so they come from its models afterwards, outside the fit's time."""
    import xgboost

    if device != "cpu" and not xgboost.build_info()["USE_CUDA"]:
        raise ImportError("this XGBoost was built without CUDA")
    folds = []

    class KeepFolds(xgboost.callback.TrainingCallback):
        def after_training(self, model: Any) -> Any:
            folds.extend(model.cvfolds)
            return model

    own = {name: settings[name] for name in ("max_depth", "min_child_weight", "reg_lambda")}
    own |= {} if own["max_depth"] else {"max_leaves": settings["num_leaves"], "grow_policy": "lossguide"}
    own |= {"objective": "binary:logistic"} if data.task == "binary" else {}
    own |= {"objective": "multi:softprob", "num_class": data.y.max() + 1} if data.task == "multiclass" else {}
    matrix, splits = xgboost.DMatrix(data.X, data.y, enable_categorical=True), list(_FOLDS.split(data.X))
    xgboost.cv(own | {"eta": 0.1, "device": device}, matrix, _ROUNDS, folds=splits, callbacks=[KeepFolds()])
    order = np.argsort(np.concatenate([held for _, held in splits]))
    return lambda _: np.concatenate([fold.bst.predict(fold.dtest) for fold in folds])[order]


def _own_test_rows(make: Callable[[], Data]) -> Data:
    data = make()
    return replace(data, X_test=data.X, y_test=data.y)


def cases(device: str) -> list[Case]:
    contenders = {"gpugbdt": _gpugbdt, "xgb.cv": _xgboost} | (
        {"lightgbm": _lightgbm} if device == "cpu" else {}
    )

    def case(name: str, make: Callable[[], Data], settings: dict[str, Any] = _DEPTH_WISE) -> Case:
        return Case(
            name, partial(_own_test_rows, make), {k: partial(v, settings) for k, v in contenders.items()}
        )

    def table(*shape: Any, **more: Any) -> Callable[[], Data]:
        return partial(synthetic, Shape(*shape, **more).on(device))

    medium = table(1_000_000, 30, "binary", cpu_rows=50_000)
    return [
        case("small", table(2000, 20, "binary")),
        case("medium", medium),
        case("medium, 31 leaves of 20 rows", medium, _LEAF_WISE),
        case("long", table(5_000_000, 12, "regression", cpu_rows=300_000)),
        case("wide", table(100_000, 200, "regression", cpu_rows=10_000)),
        case("four classes", table(500_000, 20, "multiclass", cpu_rows=15_000, classes=4)),
        case("hotels, a frame", partial(load, "hotels")),
    ]
