"""Survival models beside XGBoost's, at matching settings. The loss is one less the concordance.

Our time includes learning the scale and calibrating the curves, which XGBoost does not do.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from ..case import Case, Data
from ..survival import concordance, load, xgboost_risks, xgboost_rows
from ..workloads import Shape, synthetic

_ROUNDS = 100
_SHAPES = {
    "100k x 50": Shape(100_000, 50, "regression"),
    "500k x 28": Shape(10_000_000, 28, "regression", cpu_rows=500_000),
}


def _censored(shape: Shape) -> Data:
    """Log-normal times, of which about half are censored."""
    data, rng = synthetic(shape), np.random.default_rng(0)

    def times(y: np.ndarray) -> np.ndarray:
        time, end = np.exp(y.astype(float)), rng.exponential(1.5, len(y))
        return np.rec.fromarrays([time <= end, np.minimum(time, end)], [("event", bool), ("time", float)])

    return Data("survival", data.X, times(data.y), data.X_test, times(data.y_test))


def _public(name: str) -> Data:
    X, X_test, y, y_test = train_test_split(*load(name), test_size=0.25, random_state=0)
    return Data("survival", X, y, X_test, y_test)


def _gpugbdt(loss: Any, data: Data, device: str) -> Callable[[Any], Any]:
    from gpugbdt import GBDTSurvival

    return GBDTSurvival(loss=loss, n_estimators=_ROUNDS, device=device).fit(data.X, data.y).predict


def _xgboost(loss: str, data: Data, device: str) -> Callable[[Any], Any]:
    import xgboost

    if device != "cpu" and not xgboost.build_info()["USE_CUDA"]:
        raise ImportError("this XGBoost was built without CUDA")
    settings = {"objective": f"survival:{loss}", "learning_rate": 0.1, "max_depth": 6, "device": device}
    return xgboost_risks(loss, xgboost.train(settings, xgboost_rows(loss, data.X, data.y), _ROUNDS))


def _discordance(data: Data, risk: np.ndarray) -> float:
    return 1 - concordance(data.y_test, risk)


def cases(device: str) -> list[Case]:
    tables = {name: partial(_public, name) for name in ("support2", "nafld")}
    tables |= {name: partial(_censored, shape.on(device)) for name, shape in _SHAPES.items()}
    fits = {"gpugbdt": _gpugbdt, "xgboost": _xgboost}
    return [
        Case(f"{name}, {loss}", data, {k: partial(fit, loss) for k, fit in fits.items()}, _discordance)
        for name, data in tables.items()
        for loss in ("cox", "aft")
    ]
