"""Normal predictive distributions beside CatBoost's RMSEWithUncertainty and NGBoost, on public tables.

Each library runs with its defaults. Since a boosted scale overfits, the peers also run with early stopping on
a fifth of the training rows. The loss is the mean negative log likelihood of the test rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.stats
from sklearn.model_selection import train_test_split

from ..case import Case, Contender, Data
from ..tables import TABLES, load

_MOST_ROWS = 15_000  # NGBoost takes a minute on so many
_PATIENCE = 50
Predict = Callable[[Any], np.ndarray]  # gives each row's mean and standard deviation


def _gpugbdt(data: Data, device: str) -> Predict:
    from gpugbdt import GBDTDistributionRegressor

    model = GBDTDistributionRegressor(device=device, verbose=False).fit(data.X, data.y)
    return model.predict_parameters


def _held_out(X: Any, y: Any) -> list[Any]:
    return train_test_split(X, y, test_size=0.2, random_state=0)


def _catboost(stopped: bool, data: Data, device: str) -> Predict:
    import catboost

    categories = list(data.X.select_dtypes("category"))

    def as_text(X: Any) -> Any:  # CatBoost refuses a missing level
        return X.assign(**{name: X[name].astype(object).fillna("") for name in categories})

    model = catboost.CatBoostRegressor(
        loss_function="RMSEWithUncertainty", cat_features=categories, verbose=0, allow_writing_files=False,
        task_type="CPU" if device == "cpu" else "GPU",
    )  # fmt: skip
    if stopped:
        X, X_held, y, y_held = _held_out(as_text(data.X), data.y)
        model.fit(X, y, eval_set=(X_held, y_held), early_stopping_rounds=_PATIENCE)
    else:
        model.fit(as_text(data.X), data.y)
    return lambda X: model.predict(as_text(X)) ** [1.0, 0.5]


def _ngboost(stopped: bool, data: Data, device: str) -> Predict:
    """On the CPU, whatever the device. It takes only numbers, so categories get cross-fitted means."""
    from ngboost import NGBRegressor
    from sklearn.compose import make_column_transformer
    from sklearn.preprocessing import TargetEncoder

    categories = TargetEncoder(target_type="continuous"), list(data.X.select_dtypes("category"))
    encoder = make_column_transformer(categories, remainder="passthrough")
    model, numbers = NGBRegressor(verbose=False, random_state=0), encoder.fit_transform(data.X, data.y)
    if stopped:
        X, X_held, y, y_held = _held_out(numbers, data.y)
        rounds = model.fit(X, y, X_held, y_held, early_stopping_rounds=_PATIENCE).best_val_loss_itr + 1
    else:
        rounds = model.fit(numbers, data.y).n_estimators

    def predict(X: Any) -> np.ndarray:
        normal = model.pred_dist(encoder.transform(X), rounds)
        return np.c_[normal.loc, normal.scale]

    return predict


CONTENDERS: dict[str, Contender] = {
    "gpugbdt": _gpugbdt,
    "catboost": partial(_catboost, False),
    "catboost-stopped": partial(_catboost, True),
    "ngboost": partial(_ngboost, False),
    "ngboost-stopped": partial(_ngboost, True),
}


def _cut(name: str) -> Data:
    data = load(name)
    return replace(data, X=data.X[:_MOST_ROWS], y=data.y[:_MOST_ROWS])


def _loss(data: Data, parameters: np.ndarray) -> float:
    return -scipy.stats.norm(*parameters.T).logpdf(data.y_test).mean()


def cases(device: str) -> list[Case]:
    names = [name for name, table in TABLES.items() if table.task == "regression"]
    return [Case(name, partial(_cut, name), CONTENDERS, _loss) for name in names]
