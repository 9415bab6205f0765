import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression

import gpugbdt
from tests.helpers import make_table
from tests.interop.runtimes import check_onnx
from tests.interop.tables import make_frame, on_the_edges

REGRESSORS = [
    *(ensemble.GradientBoostingRegressor(n_estimators=4, loss=loss) for loss in ("huber", "quantile")),
    ensemble.GradientBoostingRegressor(n_estimators=500, n_iter_no_change=1, learning_rate=1, init="zero"),
    *(
        ensemble.HistGradientBoostingRegressor(loss, max_iter=4)
        for loss in ("squared_error", "poisson", "gamma")
    ),
    ensemble.RandomForestRegressor(3),
    ensemble.ExtraTreesRegressor(3, max_depth=4),
]
CLASSIFIERS = [
    ensemble.GradientBoostingClassifier(n_estimators=4),
    ensemble.GradientBoostingClassifier(n_estimators=4, init="zero"),
    ensemble.HistGradientBoostingClassifier(max_iter=4),
    ensemble.RandomForestClassifier(3),
    ensemble.ExtraTreesClassifier(3, max_depth=4),
]


def assert_same_predictions(theirs, X, ours=None):
    ours = ours or gpugbdt.from_sklearn(theirs)
    X = on_the_edges(X, ours.forest_) if isinstance(X, np.ndarray) else X
    if is_classifier(theirs):
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-12)
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    else:
        np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-12)


def table_for(model, **options):
    return make_table(300, missing=0 if type(model).__name__.startswith("Gradient") else 0.1, **options)


@pytest.mark.parametrize("model", REGRESSORS, ids=repr)
def test_regressors(model):
    X, y = table_for(model)
    assert_same_predictions(clone(model).set_params(random_state=0).fit(X, np.exp(y / 3)), X)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_classifiers(model, n_classes):
    X, y = table_for(model, classes=n_classes)
    assert_same_predictions(clone(model).set_params(random_state=0).fit(X, np.array(["b", "c", "a"])[y]), X)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("n_trees", "leaf"), [(100, 1), (6, 1), (4, 2), (6, 3)])
def test_a_forests_ties_break_alike(n_trees, leaf, n_classes, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 4)), rng.integers(n_classes, size=2000)
    theirs = ensemble.ExtraTreesClassifier(n_trees, min_samples_leaf=leaf, random_state=0).fit(X[:99], y[:99])
    gpugbdt.from_sklearn(theirs).save(tmp_path / "model")
    ours, shares = gpugbdt.load(tmp_path / "model"), theirs.predict_proba(X)
    assert (np.diff(np.sort(shares))[:, -1] < 1e-12).any()
    np.testing.assert_array_equal(ours.predict_proba(X), shares)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    check_onnx(ours, X[:300])


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_evenly_mixed_rows_get_the_same_class(model):
    X = np.arange(4.0).repeat(2)[:, None]
    assert_same_predictions(clone(model).set_params(random_state=0).fit(X, np.arange(8) % 2), X)


def test_an_old_treelite_is_refused(monkeypatch):
    monkeypatch.setattr("treelite.__version__", "4.7.2")
    with pytest.raises(ImportError, match=r"treelite>=4\.8"):
        gpugbdt.from_sklearn(ensemble.RandomForestRegressor(1).fit([[0], [1]], [0, 1]))


def test_exponential_loss_from_a_file(tmp_path):
    X, y = make_table(classes=2, missing=0)
    theirs = ensemble.GradientBoostingClassifier(n_estimators=4, loss="exponential").fit(X, y)
    joblib.dump(theirs, tmp_path / "model.joblib")
    assert_same_predictions(theirs, X, gpugbdt.from_sklearn(tmp_path / "model.joblib"))


def test_several_targets_and_importances():
    X, y = make_table()
    theirs = ensemble.RandomForestRegressor(3, max_depth=5, random_state=0).fit(
        X, np.stack([y, y**2], axis=1)
    )
    assert_same_predictions(theirs, X)
    np.testing.assert_allclose(gpugbdt.from_sklearn(theirs).feature_importances_, theirs.feature_importances_)


def test_categories_match_by_value():
    X, y = make_frame()
    theirs = ensemble.HistGradientBoostingRegressor(max_iter=5).fit(X, y)
    X["town"] = X["town"].cat.rename_categories({"oslo": "unseen"})
    assert_same_predictions(theirs, X)
    codes = np.stack([X.x, X["size"].cat.codes * 2.5], axis=1)
    theirs = ensemble.HistGradientBoostingRegressor(max_iter=5, categorical_features=[1]).fit(codes, y)
    codes[:3, 1] = np.nan, 2, 99
    assert_same_predictions(theirs, codes)


def test_levels_of_other_types():
    X, y = make_frame()
    X = pd.DataFrame({"band": pd.cut(X.x, 4), "flag": (X["size"] == 100).astype("category")})
    assert_same_predictions(ensemble.HistGradientBoostingRegressor(max_iter=5).fit(X, y), X)
    X = pd.DataFrame({"text": pd.Series(["a", None] * 250, dtype=object)})
    with pytest.raises(ValueError, match="Column 'text'"):
        gpugbdt.from_sklearn(
            ensemble.HistGradientBoostingRegressor(max_iter=1, categorical_features=[0]).fit(X, y)
        )


def test_refusals():
    X, y = make_table(missing=0, classes=2)
    with pytest.raises(TypeError, match="IsolationForest cannot be imported"):
        gpugbdt.from_sklearn(ensemble.IsolationForest(n_estimators=2).fit(X))
    with pytest.raises(ValueError, match="init=LinearRegression"):
        gpugbdt.from_sklearn(
            ensemble.GradientBoostingRegressor(n_estimators=2, init=LinearRegression()).fit(X, y)
        )
    with pytest.raises(ValueError, match="several outputs"):
        gpugbdt.from_sklearn(ensemble.RandomForestClassifier(2).fit(X, np.stack([y, y], axis=1)))


@pytest.mark.skipif(
    "categorical_features" not in ensemble.RandomForestRegressor().get_params(),
    reason="this scikit-learn's forests have no categorical splits",
)
def test_a_forest_with_categories_is_refused():
    X, y = make_frame()
    with pytest.raises(ValueError, match="categorical_features"):
        gpugbdt.from_sklearn(
            ensemble.RandomForestRegressor(2, categorical_features=["town", "size"]).fit(X, y)
        )
