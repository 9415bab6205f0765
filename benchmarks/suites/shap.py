"""SHAP values of the same trees, which XGBoost grows for both libraries.

Only the predict column compares the two: it times the explanation. The loss is that of the values' sums.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import scipy.special

from ..case import Case, Data, default_loss, row_by_row
from ..workloads import Shape, synthetic


def _with_test_rows(shape: Shape, n_rows: int) -> Data:
    data = synthetic(shape)
    data.X_test, data.y_test = data.X_test[:n_rows], data.y_test[:n_rows]
    return data


def _single_rows(case: Case) -> Case:
    def data() -> Data:
        whole = case.data()
        return replace(whole, X_test=whole.X_test[:, None])

    return replace(case, data=data, contenders={k: row_by_row(fit) for k, fit in case.contenders.items()})


def _trees(depth: int, data: Data, device: str) -> Any:
    import xgboost

    if device != "cpu" and not xgboost.build_info()["USE_CUDA"]:
        device = "cpu"
    kind = xgboost.XGBRegressor if data.task == "regression" else xgboost.XGBClassifier
    return kind(n_estimators=100, learning_rate=0.1, max_depth=depth, device=device).fit(data.X, data.y)


def _gpugbdt(depth: int, pairs: bool, data: Data, device: str) -> Callable[[Any], Any]:
    from gpugbdt import from_xgboost

    model = from_xgboost(_trees(depth, data, device), device=device)

    def scores(X: Any) -> Any:
        explanation = model.explain(X, interactions=pairs)
        return explanation.base_values + explanation.values.sum(axis=(1, 2) if pairs else 1)

    return scores


def _xgboost(depth: int, pairs: bool, data: Data, device: str) -> Callable[[Any], Any]:
    import xgboost

    if device != "cpu" and not xgboost.build_info()["USE_CUDA"]:
        raise ImportError("this XGBoost was built without CUDA")
    booster = _trees(depth, data, device).get_booster()

    def scores(X: Any) -> Any:
        values = booster.predict(xgboost.DMatrix(X), pred_contribs=not pairs, pred_interactions=pairs)
        return values.sum(axis=(-2, -1) if pairs else -1, dtype=float)

    return scores


def _loss(data: Data, scores: Any) -> float:
    if data.task == "regression":
        return default_loss(data, scores)
    return default_loss(
        data, scipy.special.expit(scores) if data.task == "binary" else scipy.special.softmax(scores, axis=1)
    )


def cases(device: str) -> list[Case]:
    def case(name: str, shape: Shape, depth: int, n_rows: int, pairs: bool = False) -> Case:
        contenders = {"gpugbdt": _gpugbdt, "xgboost": _xgboost}
        return Case(
            name,
            partial(_with_test_rows, shape, n_rows if device == "cpu" else 10 * n_rows),
            {library: partial(explainer, depth, pairs) for library, explainer in contenders.items()},
            _loss,
        )

    binary = Shape(50_000, 28, "binary")
    return [
        case("depth 6", binary, 6, 10_000),
        case("depth 8, 90 columns", Shape(50_000, 90, "regression"), 8, 5000),
        case("depth 12", binary, 12, 1000),
        case("7 classes", Shape(20_000, 54, "multiclass", classes=7), 6, 2000),
        case("interactions", binary, 6, 1000, pairs=True),
        _single_rows(case("depth 6, one row a call", binary, 6, 1000)),
        _single_rows(case("depth 12, one row a call", binary, 12, 100)),
    ]
