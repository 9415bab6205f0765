"""Curves, medians and scales hold on new rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import customers
from tests.survival.common import ERRORS, at_visits, automatic, censored, kaplan_meier, make_times, quick

TIMES = np.linspace(0.05, 3, 60)
both_losses = pytest.mark.parametrize("loss", ["cox", "aft"])


def truth(errors, scale, risk, times=TIMES):
    return ERRORS[errors].sf((np.log(times) + risk[:, None]) / scale)


@pytest.mark.parametrize(
    ("loss", "errors", "form"),
    [("cox", "extreme", None), *(("aft", name, None) for name in ERRORS), ("aft", "normal", at_visits)],
)
def test_the_true_curves_are_found(loss, errors, form):
    (X, y, _), (new, _, risk) = (make_times(4000, errors, 0.6, seed=seed) for seed in (0, 1))
    model = automatic(loss=loss, distribution=errors).fit(X, form(y) if form else y)
    curves, expected = model.predict_survival(new, TIMES), truth(errors, 0.6, risk)
    assert np.abs(curves - expected).mean() < 0.03
    assert np.abs((curves - expected).mean(axis=0))[9:].max() < 0.025
    assert np.median(np.abs(np.log(model.predict_time(new)) - (0.6 * ERRORS[errors].median() - risk))) < 0.1
    assert model.scale_ == (pytest.approx(0.6, rel=0.07) if loss == "aft" else None)


@both_losses
def test_curves_fall_and_pass_through_the_median(loss):
    X, y, _ = make_times()
    model, times = quick(loss=loss).fit(X, y), np.r_[0, np.geomspace(1e-9, 1e9, 500), np.inf]
    curves, median = (
        model.predict_survival(X, times)[np.argsort(model.predict(X))],
        model.predict_time(X[:40]),
    )
    assert (np.diff(curves, axis=0) <= 1e-15).all() and (np.diff(curves, axis=1) <= 1e-15).all()
    assert (curves[:, 0] == 1).all() and (curves[:, -1] == (0 if loss == "aft" else curves[:, -99])).all()
    assert_allclose(np.diag(model.predict_survival(X[:40], median)), 0.5, atol=1e-9)


def test_cox_claims_no_median_beyond_the_follow_up():
    X, y, _ = make_times(follow_up=0.05)
    assert np.isinf(automatic().fit(X, y).predict_time(X)).all()
    median = automatic(loss="aft").fit(X, y).predict_time(X)
    assert np.isfinite(median).all() and median.min() > 0.05


@both_losses
@pytest.mark.parametrize("shape", ["whole periods", "two humps"])
def test_the_mean_curve_is_kaplan_and_meiers_whatever_the_shape(loss, shape):
    X, y, _ = make_times(3000)
    y["time"] = np.floor(2 * y["time"]) if shape == "whole periods" else y["time"] + 50 * (y["time"] > 0.4)
    model, times = automatic(loss=loss).fit(X, y), np.r_[0, 0.2, 0.5, 0.99, 1, 2, 3.5, 25, 51, 52]
    times = times[times <= y["time"].max()]
    mean = model.predict_survival(make_times(9000, seed=1)[0], times).mean(axis=0)
    assert_allclose(mean, kaplan_meier(y, times), atol=0.02)
    if shape == "whole periods":
        assert set(np.minimum(model.predict_time(X), 5)) == set(range(6))


@both_losses
def test_censoring_may_depend_on_the_risk(loss):
    X, y, risk = make_times(6000, follow_up=1e9)
    y = censored(y["time"], np.random.default_rng(1).exponential(np.where(X[:, 0] > 0, 0.3, 5)))
    expected = truth("extreme", 1.0, risk).mean(axis=0)
    assert np.abs(kaplan_meier(y, TIMES) - expected).max() > 0.07
    model = automatic(loss=loss, distribution="extreme").fit(X, y)
    assert_allclose(model.predict_survival(X, TIMES).mean(axis=0), expected, atol=0.025)


@both_losses
def test_held_out_rows_calibrate_an_overfitted_model(loss):
    (X, y, _), (new, new_y, risk) = (make_times(500, seed=seed) for seed in (0, 1))

    def error(cv=None, **keywords):
        model = quick(loss=loss, n_estimators=60, max_depth=6, cv=cv).fit(X, y, **keywords)
        return np.square(model.predict_survival(new, TIMES) - truth("extreme", 1.0, risk)).mean()

    plain = error()
    assert error(eval_set=[(X, y)]) == plain
    assert max(error(cv=3), error(eval_set=[(new, new_y), (X, y)])) < 0.85 * plain


@both_losses
def test_an_eval_set_of_riskier_rows_does_not_shift_the_curves(loss):
    (X, y, risk), (new, new_y, _) = (make_times(3000, seed=seed) for seed in (0, 1))
    risky = new[:, 1] > 0.5
    model = automatic(loss=loss).fit(X, y, eval_set=[(new[risky], new_y[risky])])
    assert np.abs((model.predict_survival(X, TIMES) - truth("extreme", 1.0, risk)).mean(axis=0)).max() < 0.035


def test_hazards_need_not_be_proportional():
    (X, y, _), (new, _, risk) = (make_times(4000, "normal", 0.5, seed=seed) for seed in (0, 1))
    model = automatic().fit(X, y)
    assert model.baseline_["errors"] != "extreme"
    assert np.abs(model.predict_survival(new, TIMES) - truth("normal", 0.5, risk)).mean() < 0.03


@pytest.mark.parametrize("given", [False, True])
def test_repeated_subjects_do_not_shrink_the_scale(given):
    X, _, customer = customers(300)
    rng = np.random.default_rng(1)
    y = censored(np.exp(rng.normal(size=300)[customer] - X.a), 5.0)
    rows = rng.permutation(1800) if given else slice(None)
    model = automatic(loss="aft", max_depth=6)
    assert model.fit(X.iloc[rows], y[rows], groups=customer[rows] if given else None).scale_ > 0.9


@both_losses
def test_weights_count_as_copies(loss):
    X, y, _ = make_times(300)
    X, weight = np.round(X), np.arange(300) % 3
    rows, model = np.repeat(np.arange(300), weight), quick(loss=loss, scale=1.0)
    weighted = model.fit(X, y, weight).predict(X), model.predict_survival(X, TIMES), model.score(X, y, weight)
    assert_allclose(model.fit(X[rows], y[rows]).predict(X), weighted[0], atol=1e-6)
    assert_allclose(model.predict_survival(X, TIMES), weighted[1], atol=0.03)
    assert model.score(X[rows], y[rows]) == pytest.approx(weighted[2], abs=1e-3)


@both_losses
def test_the_unit_of_time_does_not_matter(loss):
    X, y, _ = make_times()
    model, seconds = automatic(loss=loss), {"event": y["event"], "time": y["time"] * 3.15e7}
    expected = model.fit(X, y).predict_survival(X, TIMES)
    assert_allclose(model.fit(X, seconds).predict_survival(X, TIMES * 3.15e7), expected, atol=2e-3)


@both_losses
@pytest.mark.parametrize(
    ("event", "time"),
    [
        ([1], [2]),
        ([1, 0], [1, 2]),
        ([1] * 30, [3] * 30),
        ([1] + [0] * 99, range(1, 101)),
        ([0, 0, 1], [0, 5, 9]),
    ],
    ids=["one row", "two rows", "one time", "one event", "the event last"],
)
def test_hardly_any_evidence(loss, event, time):
    X = np.random.default_rng(0).normal(size=(len(event), 2))
    model = automatic(loss=loss).fit(X, {"event": event, "time": list(time)})
    curves = model.predict_survival(X, [0, 1, 3, 10, 1000])
    assert_array_equal(curves, np.clip(-np.sort(-curves), 0, 1))
    assert np.isfinite(model.predict(X)).all() and (model.predict_time(X) > 0).all()
