"""A survival model has all that the other estimators have."""

import pickle

import matplotlib
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.utils import estimator_checks

import gpugbdt
from gpugbdt import GBDTSurvival
from tests.helpers import assert_same_forest
from tests.survival.common import (
    assert_same_survival,
    automatic,
    bounds,
    censored,
    kaplan_meier,
    make_times,
    quick,
)

X, Y, _ = make_times()
NEW, NEW_Y, _ = make_times(seed=1)
TIMES = [0, 0.1, 1, 3, 100]
both_losses = pytest.mark.parametrize("loss", ["cox", "aft"])


@pytest.mark.parametrize(
    "check", ["no_attributes_set_in_init", "get_params_invariance", "set_params", "estimators_unfitted"]
)
def test_scikit_learns_checks_that_need_no_target(check):
    getattr(estimator_checks, f"check_{check}")("GBDTSurvival", GBDTSurvival())


def test_model_selection():
    search = GridSearchCV(quick(), {"loss": ["cox", "aft"]}, cv=2).fit(X, Y)
    assert search.cv_results_["mean_test_score"].min() > 0.68
    for loss in ("cox", "aft"):
        found = gpugbdt.cross_validate(quick(loss=loss, eval_metric="concordance"), X, Y, cv=KFold(2))
        assert_allclose(
            found.scores, [m.score(X[b], Y[b]) for m, (_, b) in zip(found.models, found.splits, strict=True)]
        )


@both_losses
def test_constraints_and_explanations_are_of_the_risk(loss):
    model = automatic(loss=loss, monotone_constraints={0: 1, 2: -1}, interaction_constraints=[[0], [1, 2, 3]])
    explanation = model.fit(X, Y).explain(X)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, model.predict(X), atol=1e-6)
    steps = np.diff(explanation.values[np.argsort(X[:, 0]), 0])
    assert steps.min() > -1e-9 and steps.sum() > 1
    assert (model.predict_time(X + np.array([0, 0, 1, 0])) >= model.predict_time(X)).all()


@both_losses
@pytest.mark.parametrize("step", ["leaf", "tree"])
def test_line_searches(loss, step):
    assert quick(loss=loss, step=step, n_estimators=10).fit(X, Y).score(NEW, NEW_Y) > 0.7


@both_losses
def test_early_stopping_on_each_kind_of_metric(loss):
    def early_risk(y, risk):
        return np.corrcoef(y["event"] & (y["time"] < 0.5), risk)[0, 1]

    for metric, best in ((None, np.argmin), ("concordance", np.argmax), (early_risk, np.argmax)):
        model = quick(loss=loss, n_estimators=200, early_stopping_rounds=5, eval_metric=metric)
        ((name, curve),) = model.fit(X, Y, eval_set=[(NEW, NEW_Y)]).evals_result_["validation_0"].items()
        assert name == getattr(metric, "__name__", metric or loss)
        assert 2 < model.best_iteration_ == best(curve) < 60
    assert model.best_score_ == early_risk(NEW_Y, model.predict(NEW))
    assert automatic(loss=loss, eval_metric="concordance").fit(X, Y).best_score_ > 0.7


@both_losses
def test_an_offset_takes_the_place_of_a_column(loss):
    model = automatic(loss=loss, distribution="extreme")
    expected = model.fit(X, Y).predict_survival(NEW, TIMES), model.score(NEW, NEW_Y)
    model.fit(X[:, :1], Y, offset=X[:, 1] / 2)
    assert np.abs(model.predict_survival(NEW[:, :1], TIMES, offset=NEW[:, 1] / 2) - expected[0]).mean() < 0.04
    assert model.score(NEW[:, :1], NEW_Y, offset=NEW[:, 1] / 2) > expected[1]


@both_losses
def test_saving_and_continuing(loss, tmp_path):
    snapshots, whole = [], quick(loss=loss, n_estimators=8).fit(X, Y)
    model = quick(loss=loss, callbacks=[lambda state: snapshots.append(state.model())]).fit(X, Y)
    model.save(tmp_path / "model")
    loaded = gpugbdt.load(tmp_path / "model")
    for other in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert_array_equal(other.predict_survival(X, TIMES), model.predict_survival(X, TIMES))
        assert_array_equal(other.predict_time(X), model.predict_time(X))
    assert_array_equal(snapshots[2].predict(X), list(whole.staged_predict(X))[2])
    with pytest.raises(ValueError, match="from a callback"):
        snapshots[2].predict_time(X)
    for earlier in (loaded, snapshots[2]):
        assert_same_forest(earlier.set_params(warm_start=True, n_estimators=8).fit(X, Y), whole)
        assert_equal(earlier.baseline_, whole.baseline_)


@pytest.mark.parametrize(("first", "second"), [("cox", "aft"), ("aft", "cox")])
def test_a_warm_start_cannot_change_the_loss(first, second):
    with pytest.raises(ValueError, match="the same loss"):
        quick(loss=first).fit(X, Y).set_params(loss=second, warm_start=True, n_estimators=99).fit(X, Y)


@both_losses
def test_a_frozen_fit_has_the_same_curves(loss):
    model = automatic(loss=loss).fit(X, Y)
    again = model.frozen().fit(X, Y)
    assert_same_forest(again, model)
    assert np.abs(again.predict_survival(NEW, TIMES) - model.predict_survival(NEW, TIMES)).mean() < 0.01


def test_a_model_with_derived_columns_continues():
    y = censored(np.exp(2 * (X[:, 0] - X[:, 1]) + 0.1 * NEW[:, 0]), 5.0)
    model = GBDTSurvival(loss="aft", learning_rate=0.3, max_depth=3, cv=2).fit(X, y)
    assert model.derived_columns_
    assert (
        model.set_params(warm_start=True, n_estimators=model.n_estimators_ + 2, cv=None).fit(X, y).score(X, y)
        > 0.95
    )


@pytest.mark.parametrize("errors", [None, "normal", "logistic", "extreme"])
def test_onnx(errors):
    y = {"event": Y["event"] & (Y["time"] < 1.2), "time": np.round(Y["time"], 1)}
    model = quick(**{"loss": "aft", "distribution": errors} if errors else {}).fit(X, y, offset=X[:, 3])
    exported = model.to_onnx(times=TIMES, offset=True)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    offset = 3 * X[:, 3]
    risk, time, curves = session.run(["prediction", "time", "survival"], {"X": X, "offset": offset})
    assert_allclose(risk, model.predict(X, offset=offset), atol=1e-12, strict=True)
    assert_allclose(time, model.predict_time(X, offset=offset), rtol=1e-9, strict=True)
    tolerance = 2e-7 if errors == "normal" else 1e-12
    assert_allclose(curves, model.predict_survival(X, TIMES, offset=offset), 0, tolerance, strict=True)
    assert [output.name for output in model.to_onnx().graph.output] == ["prediction", "time"]


def test_plot():
    matplotlib.use("Agg")
    model, odd = quick().fit(X, Y), r"$\frac{$"

    def drawn(*args, **keywords):
        ax = gpugbdt.plot.survival_curves(model, *args, **keywords)
        ax.figure.canvas.draw()
        plt.close(ax.figure)
        return [text.get_text() for text in ax.get_legend().get_texts()], [
            line.get_data() for line in ax.lines
        ]

    names, lines = drawn(X[:3])
    assert names == ["row 0", "row 1", "row 2"]
    assert_array_equal([y for _, y in lines], model.predict_survival(X[:3], lines[0][0]))
    high = X[:, 0] > 0
    names, lines = drawn(X, Y, by=pd.Series(np.where(high, odd, "low")), times=TIMES[::-1])
    assert names == [odd, "low", "Kaplan-Meier"]
    assert_allclose(lines[0][1], model.predict_survival(X[high], TIMES).mean(axis=0))
    assert_allclose(lines[3][1], kaplan_meier(Y[~high], lines[3][0]))
    names, lines = drawn(X)
    assert len(names) == 4 and (np.diff([y for _, y in lines], axis=0) <= 0).all()
    with pytest.raises(ValueError, match="limit is 10"):
        drawn(X, by=X[:, 0])


@pytest.mark.parametrize(
    "y",
    [Y, pd.DataFrame(Y), dict(pd.DataFrame(Y).items()), bounds(Y), pl.DataFrame(bounds(Y)).lazy()],
    ids=["structured", "frame", "dict", "bounds", "lazy"],
)
def test_splitters_stratify_by_event_in_every_form_of_y(y):
    splits = list(StratifiedKFold(2).split(X, Y["event"]))
    assert_same_survival(quick(cv=StratifiedKFold(2)).fit(X, y), quick(cv=splits).fit(X, Y))
    assert_equal(gpugbdt.cross_validate(quick(cv=KFold(2)), X, y, cv=StratifiedKFold(2)).splits, splits)
    for _, held in gpugbdt.cross_validate(quick(n_estimators=1), X, y, cv=2).splits:
        assert abs(Y["event"][held].sum() - Y["event"].sum() / 2) <= 1
