"""Tools that copy, save or call an estimator in their own way."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpugbdt import GBDTClassifier, GBDTIntervalRegressor, GBDTRegressor, RandomForestRegressor


def test_kernel_explainer_takes_a_method():
    shap = pytest.importorskip("shap")
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))
    model = GBDTRegressor(n_estimators=5).fit(X, X.a)
    explainer = shap.KernelExplainer(model.predict, X[:5])
    values = explainer.shap_values(X[:2], silent=True)
    np.testing.assert_allclose(explainer.expected_value + values.sum(axis=1), model.predict(X[:2]))
    assert list(model.feature_names_in_) == list("abc")
    with pytest.raises(AttributeError, match="only be set to None"):
        model.feature_names_in_ = list("xyz")


@pytest.mark.parametrize("kind", [GBDTClassifier, GBDTIntervalRegressor, RandomForestRegressor])
def test_skops_saves_a_model_that_has_been_used(kind):
    skops = pytest.importorskip("skops.io")
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=100), "c": list("abcde") * 20})
    X["day"] = [dt.datetime(2020, 1, 1 + i % 9) for i in range(100)]
    model = kind(n_estimators=3).fit(X, (X.x > 0) + 1)
    unused = skops.get_untrusted_types(data=skops.dumps(model))
    expected, _ = model.predict(X), model.explain(X)
    loaded = skops.loads(skops.dumps(model), trusted=unused)
    assert not loaded.forest_.cache and list(vars(loaded.schema_)) == ["columns", "derived"]
    assert_array_equal(loaded.predict(X), expected)
