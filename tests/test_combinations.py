"""For fits drawn at random, save, ONNX, SHAP, `frozen()` and `cross_validate` agree with `predict`.

GPUGBDT_COMBINATIONS sets how many seeds are tried.
"""

import os

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold
from sklearn.utils.validation import has_fit_parameter

import gpugbdt
from tests.helpers import shorten_search
from tests.interop.runtimes import predictions

pytestmark = pytest.mark.filterwarnings("ignore:The groups parameter is ignored")

N = 240
COLUMNS = {
    "number": lambda z, rng: z,
    "with gaps": lambda z, rng: np.where(rng.random(N) < 0.2, np.nan, z),
    "integer": lambda z, rng: np.round(3 * z).astype(np.int64),
    "flag": lambda z, rng: z > 0,
    "few levels": lambda z, rng: np.array(["a", "é", "c"])[np.digitize(z, [-0.5, 0.5])],
    "many levels": lambda z, rng: [f"shop{round(12 * value)}" for value in z],
    "ordered": lambda z, rng: pd.cut(z, [-9, -1, 0, 9], labels=["low", "mid", "top"]),
    "constant": lambda z, rng: np.ones(N),
    "date": lambda z, rng: pd.Timestamp("2020-01-01") + pd.to_timedelta(np.round(200 * z), "D"),
}
TARGETS = {
    "real": lambda s, rng: s,
    "two reals": lambda s, rng: np.c_[s, 100 * np.abs(s)],
    "positive": lambda s, rng: np.exp(s / 2),
    "counts": lambda s, rng: rng.poisson(np.exp(s / 2)),
    "two classes": lambda s, rng: np.where(s > 0.5, "yes", "no"),
    "three classes": lambda s, rng: np.digitize(s, [-0.7, 0.7]),
    "two labels": lambda s, rng: np.c_[s > 0, np.abs(s) > 1].astype(int),
    "grades": lambda s, rng: np.digitize(s, [0, 1]),
    "events": lambda s, rng: pd.DataFrame({"event": s > -1, "time": np.exp(-np.maximum(s, -1))}),
    "bounds": lambda s, rng: pd.DataFrame({"lower": np.floor(np.exp(-s)), "upper": np.ceil(np.exp(-s))}),
}
# Each estimator's targets, and the settings that go with them.
MODELS = {
    gpugbdt.GBDTRegressor: [
        *(("real", {"loss": loss}) for loss in ("squared_error", "absolute_error", "huber")),
        ("real", {"loss": "quantile", "quantile": [0.2, 0.8]}),
        ("two reals", {}),
        ("two reals", {"multi_strategy": "vector_leaf"}),
        ("positive", {"loss": "gamma"}),
        *(("counts", {"loss": loss}) for loss in ("poisson", "tweedie")),
    ],
    gpugbdt.GBDTClassifier: [
        *((target, {}) for target in ("two classes", "three classes", "two labels")),
        ("two classes", {"loss": "exponential"}),
        ("three classes", {"class_weight": "balanced"}),
    ],
    gpugbdt.GBDTSurvival: [("events", {}), ("events", {"loss": "aft"}), ("bounds", {"loss": "aft"})],
    gpugbdt.GBDTDistributionRegressor: [
        *(("real", {"distribution": name}) for name in ("normal", "student_t")),
        *(("positive", {"distribution": name}) for name in ("lognormal", "gamma")),
        ("counts", {"distribution": "negative_binomial"}),
    ],
    gpugbdt.GBDTIntervalRegressor: [("real", {}), ("counts", {"loss": "poisson"})],
    gpugbdt.GBDTRanker: [("grades", {})],
    gpugbdt.RandomForestRegressor: [("real", {}), ("two reals", {})],
    gpugbdt.RandomForestClassifier: [("two classes", {}), ("three classes", {}), ("two labels", {})],
}
LINKS = {
    "identity": lambda score: score,
    "sorted": np.sort,
    "exp": np.exp,
    "logistic": expit,
    "logistic2": lambda score: expit(2 * score),
    "softmax": lambda score: softmax(score, axis=1),
}


def draw(seed):
    """An unfitted model, X, y, and the other arguments of `fit`. The seeds take the estimators in turn."""
    rng, kind = np.random.default_rng(seed), list(MODELS)[seed % len(MODELS)]

    def one_of(*options):
        return options[rng.integers(len(options))]

    names, z = ["number", *rng.permutation(list(COLUMNS)[1:])[:3].tolist()], rng.normal(size=(4, N))
    X = pd.DataFrame({name: COLUMNS[name](own, rng) for name, own in zip(names, z, strict=True)})
    target, settings = one_of(*MODELS[kind])
    y = TARGETS[target](z[0] - z[1] + 0.5 * z[2] * z[3] + 0.3 * rng.normal(size=N), rng)
    model = kind(**settings, n_estimators=4, max_depth=3, random_state=seed, device="cpu", n_jobs=1)
    given = {"sample_weight": one_of(None, rng.uniform(0.5, 2, N), rng.integers(3, size=N))}
    if has_fit_parameter(model, "offset") and target != "three classes":
        given["offset"] = one_of(None, rng.normal(0, 0.3, N))
    if has_fit_parameter(model, "qid"):
        given["qid"] = np.arange(N) // 8
    elif has_fit_parameter(model, "groups"):
        given["groups"] = one_of(None, rng.integers(30, size=N))
    given = {name: value for name, value in given.items() if value is not None}
    if hasattr(model, "cv"):
        splitter = GroupKFold(3) if given.keys() & {"qid", "groups"} else KFold(3)
        model.set_params(n_estimators=one_of(4, "auto"), cv=one_of(None, 2, splitter))
        step = "newton" if "qid" in given else one_of("newton", "newton", "leaf", "tree")
        model.set_params(effort=one_of("fast", "normal"), step=step)
    return model, X, y, given


def by_onnx(model, X, offset):
    graph = model.to_onnx(offset=offset is not None).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    types = {"tensor(double)": np.float64, "tensor(int64)": np.int64, "tensor(string)": object}
    table = X.assign(offset=offset)
    if "date" in table:
        table["date"] = (table["date"] - pd.Timestamp(0)).dt.total_seconds()
    feed = {one.name: table[one.name].to_numpy(types[one.type]) for one in session.get_inputs()}
    if offset is not None and len(session.get_inputs()[-1].shape) == 2:
        feed["offset"] = np.tile(offset[:, None], model.forest_.n_outputs)
    return session.run(None, feed)[hasattr(model, "classes_")]


def by_shap(model, X):
    """Each row's prediction from the sum of its SHAP values, as a column for each score."""
    explanation = model.explain(X)
    return LINKS[model.forest_.link](np.reshape(explanation.values.sum(1) + explanation.base_values, (N, -1)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUGBDT_COMBINATIONS", 48))))
def test_every_way_to_predict_agrees(seed, tmp_path, monkeypatch):
    shorten_search(monkeypatch, 2)
    model, X, y, given = draw(seed)
    offset = given.get("offset")

    def predicted(one, rows=slice(None)):
        return predictions(one, X.iloc[rows], **{} if offset is None else {"offset": offset[rows]})

    expected = predicted(model.fit(X, y, **given))
    assert np.isfinite(expected).all()

    model.save(tmp_path / "model")
    assert_array_equal(predicted(gpugbdt.load(tmp_path / "model")), expected, "save")
    assert_allclose(by_onnx(model, X, offset), expected, 1e-10, 1e-12, err_msg="ONNX")

    lognormal = getattr(model, "distribution", "") == "lognormal"  # it explains the median
    plain = model.predict_parameters(X)[:, 0] if lognormal else predictions(model, X)
    explained = by_shap(model, X)
    assert_allclose(explained, plain.reshape(N, -1)[:, -explained.shape[1] :], 1e-5, 1e-5, err_msg="SHAP")

    if hasattr(model, "frozen"):
        assert_array_equal(predicted(model.frozen().fit(X, y, **given)), expected, "frozen")

    result = gpugbdt.cross_validate(clone(model), X, y, cv=2, **given)
    assert np.isfinite(result.scores).all()
    for fitted, (_, held) in zip(result.models, result.splits, strict=True):
        assert_array_equal(result.predictions[held], predicted(fitted, held), "cross_validate")
