"""On losslessly binned data, the same settings give XGBoost's predictions."""

import numpy as np
import pytest

from gpugbdt import GBDTClassifier, GBDTRegressor, from_xgboost
from tests.helpers import make_table

xgboost = pytest.importorskip("xgboost")

SETTINGS = {
    "plain": {},
    "penalties": {"reg_lambda": 7.0, "reg_alpha": 0.8, "min_child_weight": 6.0, "min_split_gain": 0.9},
    "leaf-wise": {"max_depth": 0, "max_leaves": 13},
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("name", SETTINGS)
def test_predictions_equal_xgboost(name, classes, weighted):
    X, y = make_table(3000, classes=classes)
    X = np.round(X * 8)
    weight = np.random.default_rng(1).uniform(0.5, 3, len(y)) if weighted else None
    settings = {"n_estimators": 12, "learning_rate": 0.3, "max_depth": 4} | SETTINGS[name]
    ours = (GBDTClassifier if classes else GBDTRegressor)(device="cpu", **settings)
    if classes > 2:  # XGBoost's hessian depends on its version
        ours.set_params(conventions=from_xgboost(xgboost.XGBClassifier()).conventions)
    ours.fit(X, y, weight)
    settings["gamma"] = settings.pop("min_split_gain", 0)
    settings["grow_policy"] = "lossguide" if "max_leaves" in settings else "depthwise"
    theirs = (xgboost.XGBClassifier if classes else xgboost.XGBRegressor)(n_jobs=1, **settings)
    theirs.fit(X, y, sample_weight=weight)
    method = "predict_proba" if classes else "predict"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-4, rtol=0)
