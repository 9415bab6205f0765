"""Runs the exported models in onnxruntime, in ONNX's reference evaluator and in Treelite's own predictor."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import gpugbdt
from gpugbdt import GBDTClassifier, GBDTRanker, GBDTRegressor, RandomForestClassifier, RandomForestRegressor
from gpugbdt.losses.names import REGRESSION_LOSSES
from tests.helpers import make_table
from tests.interop.runtimes import check_onnx, check_treelite, predictions
from tests.interop.tables import estimator_of, make_frame, on_the_edges, random_forest, random_rows

both = pytest.mark.parametrize("check", [check_onnx, check_treelite])


@both
@given(st.integers(0, 999), st.sampled_from([(1, 1), (3, 1), (3, 3)]), st.sampled_from([0, 1, 6]))
def test_any_forest(check, seed, shape, depth):
    check(estimator_of(random_forest(seed, *shape, depth)), random_rows(seed, 300))


def test_a_set_below_a_set_with_an_equal_leaf_keeps_its_missing_values():
    nodes = dict(feature=[0, -1, 0, -1, -1], left=[1, -1, 3, -1, -1], category_set=[0, -1, 1, -1, -1])
    nodes |= dict(value=[[0], [1], [0], [1], [0]], missing_left=[0, 0, 1, 0, 0], sets=[[0b001], [0b010]])
    nodes |= dict.fromkeys(("threshold", "cover", "gain"), np.zeros(5))
    forest = replace(random_forest(0), starts=[0, 5], output=[0], **nodes)
    check_onnx(estimator_of(forest), np.array([[0.0], [1], [2], [np.nan]]).repeat(5, axis=1))


@both
@pytest.mark.parametrize(
    ("link", "shape", "classes"),
    [
        ("exp", (1, 1), None),
        ("logistic", (1, 1), None),
        ("logistic", (1, 1), [False, True]),
        ("logistic2", (1, 1), ["né", "yes"]),
        ("softmax", (3, 1), [-4, 0, 2**40]),
        ("softmax", (3, 3), [0.5, 1.5, 2.5]),
    ],
)
def test_links_and_labels(check, link, shape, classes):
    check(estimator_of(random_forest(0, *shape, link=link), classes=classes), random_rows(0, 200))


@both
@pytest.mark.parametrize(
    ("model", "target"),
    [
        *((GBDTRegressor(loss=loss), "number") for loss in (*REGRESSION_LOSSES, "log_loss")),
        (GBDTRegressor(loss="quantile", quantile=[0.3]), "number"),
        (GBDTRegressor(min_split_gain=1e9), "number"),
        (GBDTRegressor(loss="poisson"), "labels"),
        (GBDTRegressor(multi_strategy="vector_leaf"), "labels"),
        (GBDTClassifier(loss="exponential"), "two"),
        *((GBDTClassifier(), target) for target in ("two", "three", "labels")),
        *((GBDTClassifier(multi_strategy="vector_leaf"), target) for target in ("three", "labels")),
        *((RandomForestClassifier(), target) for target in ("two", "three", "labels")),
        *((RandomForestRegressor(), target) for target in ("number", "labels")),
        (GBDTRanker(), "three"),
    ],
    ids=str,
)
def test_every_estimator_and_loss(check, model, target):
    X, y = make_table(300)
    X[::40, 0], X[1::40, 0] = np.inf, -np.inf
    targets = {
        "number": 1 / (1 + np.exp(-y)),
        "two": np.where(y > 0, "up", "down"),
        "three": np.digitize(y, [-1, 1]),
        "labels": np.stack([y > 0, y > 1], axis=1).astype(int),
    }
    queries = {"qid": np.arange(300) // 10} if isinstance(model, GBDTRanker) else {}
    check(clone(model).set_params(n_estimators=3).fit(X, targets[target], **queries), X)


@pytest.mark.parametrize(
    ("link", "outputs", "classes", "shape"),
    [
        ("exp", 1, None, ()),
        ("identity", 3, None, (3,)),
        ("sorted", 3, None, ()),
        ("logistic", 1, ["no", "yes"], ()),
        ("softmax", 3, [1, 2, 3], (3,)),
    ],
)
def test_an_offset(link, outputs, classes, shape):
    model = estimator_of(random_forest(0, outputs, link=link), classes=classes)
    check_onnx(model, random_rows(0, 100), offset=np.random.default_rng(0).normal(size=(100, *shape)))


def test_an_offset_in_float32_beside_a_column_of_that_name():
    X, y = make_table(100, 2, dtype=np.float32)
    X = pd.DataFrame(X, columns=["offset", "age"])
    model = GBDTRegressor(n_estimators=3).fit(X, y)
    assert [i.name for i in model.to_onnx(offset=True).graph.input] == ["offset", "age", "offset_"]
    check_onnx(model, X, offset=y.astype(np.float32), dtype="float32")
    with pytest.raises(ValueError, match="True or False"):
        model.to_onnx(offset=y)
    with pytest.raises(ValueError, match="takes no offset"):
        RandomForestRegressor(n_estimators=1).fit(X, y).to_onnx(offset=True)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_an_interval_model_gives_both_ends(loss):
    X, y = make_frame(300)
    model = gpugbdt.GBDTIntervalRegressor(n_estimators=5, loss=loss).fit(X, np.exp(y))
    assert [o.name for o in model.to_onnx().graph.output] == ["prediction", "interval"]
    assert (model.predict_interval(X).min() == 0) == (loss == "poisson")
    check_onnx(model, X)


@both
@pytest.mark.parametrize("kind", [RandomForestClassifier, GBDTClassifier])
def test_a_model_that_saw_one_class(check, kind):
    X, _ = make_table(50)
    model = kind(n_estimators=3).fit(X, ["only"] * 50)
    np.testing.assert_array_equal(model.predict_proba(X), np.ones((50, 1)), strict=True)
    check(model, X)
    if kind is RandomForestClassifier:
        assert (model.explain(X).base_values == 1).all() and not model.explain(X).values.any()


@pytest.mark.parametrize("labels", [(), (2,)])
def test_a_forests_ties_go_to_the_first_class_in_any_order_of_adding(labels):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 3)), rng.integers(2, size=(41, *labels))
    model = RandomForestClassifier().fit(X[:41], y)
    shares = predictions(model, X)[:, 1]
    tied = np.isclose(shares, 0.5)
    assert tied.any() and (shares[tied] == 0.5).all()
    assert not model.predict(X).reshape(len(X), -1)[tied, -1].any()
    check_onnx(model, X[tied][:5], threads=3)  # each thread adds up some of the trees


@pytest.mark.parametrize("level", ["None", "nan", "<NA>"])
def test_a_level_that_is_spelt_like_a_missing_value(level):
    X = pd.DataFrame({"c": np.array([level, None, "", "b"], object)[np.arange(200) % 4]})
    model = GBDTRegressor(n_estimators=5).fit(X, np.arange(200) % 4)
    for options, clash in [({}, level), ({"missing": "b"}, "b")]:
        with pytest.raises(ValueError, match=f"Column 'c' has the category '{clash}'"):
            model.to_onnx(**options)
    check_onnx(model, X, X.fillna("?"), missing="?")


def test_several_quantiles_stay_sorted_in_onnx_and_are_refused_by_treelite():
    model = estimator_of(random_forest(0, 3, link="sorted"))
    check_onnx(model, random_rows(0, 100))
    with pytest.raises(ValueError, match="Several quantiles"):
        model.to_treelite()


@both
def test_thresholds_keep_float64(check):
    X, y = make_table()
    model = GBDTRegressor(n_estimators=5).fit(X + 1e9, y)
    check(model, on_the_edges(X + 1e9, model.forest_))


def test_float32_input():
    X, y = make_table(dtype=np.float32)
    check_onnx(GBDTRegressor(n_estimators=5).fit(X, y), X, dtype="float32")
    X, y = make_frame()
    X = X.astype({"x": "float32", "noise": "float32"})
    check_onnx(GBDTRegressor(n_estimators=5).fit(X, y), X, dtype=np.float32)


@both
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_frames_with_few_and_many_levels(check, classes):
    X, y = make_frame(3000)
    user = np.arange(len(X)) % 400
    X["user"] = np.where(user % 50 == 0, None, [f"ü{i}" for i in user])
    X["shop"] = pd.Categorical(np.where(user % 70 == 0, np.nan, user // 2 * 3))
    X["flag"], X["label"] = user % 3 == 0, np.array(["", "none", "x"])[user % 3]
    y = y + np.sin(user) + np.cos(user // 2) + (user % 3) + 3 * (user % 50 == 0)
    model = GBDTClassifier(n_estimators=10) if classes else GBDTRegressor(n_estimators=10)
    model.fit(X, pd.qcut(y, classes, labels=False) if classes else y)
    assert model.schema_.columns[4].statistics is not None and model.feature_importances_[4] > 0
    X = X.astype({"town": object, "size": float, "shop": float})
    X.loc[::7, ["town", "user", "label"]] = "unseen"
    X.loc[::9, ["size", "shop"]] = 4.0
    check(model, X)


@both
def test_an_array_with_categorical_features(check):
    X, y = make_table()
    X[:, 1] = (X[:, 1] + 8) * 5
    model = GBDTRegressor(n_estimators=5, categorical_features=[1]).fit(X, y)
    X[:3, 1] = 1, -5, np.inf
    check(model, X)


@both
def test_levels_that_are_fractions_or_infinite(check):
    X = pd.DataFrame({"c": pd.Categorical(np.array([-1.5, 0.1, 2, np.inf, np.nan])[np.arange(200) % 5])})
    check(GBDTRegressor(n_estimators=5).fit(X, np.arange(200) % 5), X)


def test_times_go_in_as_seconds():
    seconds = pd.DataFrame({"when": 1.7e9 + 86400.0 * np.arange(200), "for": np.arange(200.0) % 7})
    X = pd.DataFrame(
        {"when": pd.to_datetime(seconds["when"], unit="s"), "for": pd.to_timedelta(seconds["for"], "s")}
    )
    check_onnx(GBDTRegressor(n_estimators=5).fit(X, np.arange(200) / 30 + seconds["for"]), X, seconds)


def test_float32_levels_and_negative_zero():
    X = np.array([0, 0.1, 0.2] * 30)[:, None]
    model = GBDTRegressor(n_estimators=5, categorical_features=[0]).fit(X.astype(np.float32), X[:, 0])
    check_onnx(model, np.array([[-0.0], [0.1], [0.2], [np.float32(0.2)], [0.3], [np.nan]]))


def test_large_integer_categories():
    X = pd.DataFrame({"id": pd.Categorical(2**60 + np.arange(200) % 4)})
    check_onnx(GBDTRegressor(n_estimators=5).fit(X, np.arange(200) % 2), X)


def test_an_imported_missing_value():
    X, y = make_table()
    X = np.nan_to_num(X, nan=-999)
    model = gpugbdt.from_xgboost(xgb.XGBRegressor(n_estimators=3, missing=-999).fit(X, y))
    check_onnx(model, X)
    with pytest.raises(ValueError, match="missing="):
        model.to_treelite()


def test_refusals_name_the_cause():
    y = np.arange(100.0)
    ids = GBDTRegressor(n_estimators=2).fit(pd.DataFrame({"id": 2**60 + np.arange(100)}), y)
    for export in (ids.to_onnx, ids.to_treelite):
        with pytest.raises(ValueError, match="Column 'id'"):
            export()
    with pytest.raises(ValueError, match="Column 'mixed'"):
        GBDTRegressor(n_estimators=2).fit(pd.DataFrame({"mixed": pd.Categorical(["a", 1] * 50)}), y).to_onnx()
    with pytest.raises(ValueError, match="distinct names"):
        GBDTRegressor(n_estimators=2).fit(pd.DataFrame(np.eye(100, 2), columns=["a", "a"]), y).to_onnx()
    with pytest.raises(ValueError, match="Class labels"):
        estimator_of(random_forest(0, link="logistic"), classes=[dt.date.min, dt.date.max]).to_onnx()
    with pytest.raises(ValueError, match="dtype"):
        ids.to_onnx(dtype=int)
