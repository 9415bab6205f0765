"""Curves, medians and scales hold on new rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpugbdt import load
from gpugbdt.tuning.calibrated import survival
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
    slack = 1.15 if errors == "logistic" else 1.0  # these errors are the widest
    assert np.abs(curves - expected).mean() < 0.03 * slack
    assert np.abs((curves - expected).mean(axis=0))[9:].max() < 0.025
    medians = np.log(model.predict_time(new)) - (0.6 * ERRORS[errors].median() - risk)
    assert np.median(np.abs(medians)) < 0.1 * slack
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
    median = automatic().fit(X, y).predict_time(X)
    assert np.isinf(median).mean() > 0.97 and (np.isinf(median) | (median <= 0.05)).all()
    median = automatic(loss="aft").fit(X, y).predict_time(X)
    assert np.isfinite(median).all() and np.mean(median > 0.05) > 0.97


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
    (X, y, _), (new, new_y, _) = make_times(500), make_times(4000, seed=1)
    later = make_times(4000, follow_up=1e9, seed=2)

    def curves(cv=None, **keywords):
        model = quick(loss=loss, n_estimators=60, max_depth=6, cv=cv).fit(X, y, **keywords)
        return model.predict_survival(later[0], [0.7])[:, 0]

    plain = curves()
    assert_array_equal(curves(eval_set=[(X, y)]), plain)
    for chance in (plain, curves(cv=3), curves(eval_set=[(new, new_y), (X, y)])):
        low, high = np.quantile(chance, [0.2, 0.8])
        observed = later[1]["time"] > 0.7
        gaps = [(chance - observed)[rows].mean() for rows in (chance < low, chance > high)]
        assert abs(gaps[1] - gaps[0]) < 0.12


def test_many_events_need_no_further_model(monkeypatch):
    monkeypatch.setattr(survival, "cross_fit", None)
    (X, y, _), (new, _, risk) = (make_times(8000, seed=seed) for seed in (0, 1))
    model = quick(n_estimators=10, learning_rate=0.1).fit(X, y)
    assert model.baseline_["slope"] > 1.2  # ten short steps underfit
    assert np.abs(model.predict_survival(new, TIMES) - truth("extreme", 1.0, risk)).mean() < 0.05


@both_losses
@pytest.mark.parametrize("first", [{"n_estimators": 40, "cv": 3}, {"n_estimators": "auto"}])
def test_warm_starts_that_change_no_risk_keep_the_curves(loss, first, tmp_path):
    X, y, _ = make_times(500, scale=0.4)
    model = quick(loss=loss, max_depth=6, **first).fit(X, y)
    expected = model.predict_survival(X, TIMES)
    for _ in range(2):
        model.save(tmp_path / "model")
        model = load(tmp_path / "model").set_params(warm_start=True, learning_rate=1e-9, cv=None)
        model.set_params(n_estimators=model.n_estimators_ + 1).fit(X, y)
        assert np.abs(model.predict_survival(X, TIMES) - expected).mean() < (1e-6 if "cv" in first else 0.03)


@pytest.mark.parametrize("rounds", [30, "auto"])
def test_rows_may_be_sorted_by_their_outcome(rounds):
    (X, y, _), (new, _, risk) = (make_times(1500, scale=0.5, seed=seed) for seed in (0, 1))

    def error(order):
        model = quick(n_estimators=rounds, effort="fast").fit(X[order], y[order])
        return np.abs(model.predict_survival(new, TIMES) - truth("extreme", 0.5, risk)).mean()

    time, event, shuffled = y["time"], y["event"], error(slice(None))
    for keys in ([time], [-time], [event], [time, event], [-time, event], [time, ~event]):
        assert error(np.lexsort(keys)) < 1.25 * shuffled


@pytest.mark.parametrize("constant", [-1000, 1000])
def test_a_constant_offset_changes_nothing_under_cox(constant):
    X, y, _ = make_times()
    plain, offset = quick().fit(X, y), np.full(len(X), constant)
    model = quick().fit(X, y, offset=offset)
    change = model.predict(X, offset=offset) - plain.predict(X)
    assert np.ptp(change) < 1e-5 and abs(change[0]) < 20
    assert_allclose(
        model.predict_survival(X, TIMES, offset=offset), plain.predict_survival(X, TIMES), atol=1e-3
    )


def test_hazards_that_underflow_are_refused():
    X, y, _ = make_times()
    with pytest.raises(ValueError, match="Check the scale of offset"):
        quick().fit(X, y, offset=np.where(y["time"] >= y["time"][y["event"]].max(), -725.0, 0.0))


@pytest.mark.parametrize("step", ["leaf", "tree"])
def test_cox_risks_stay_bounded_under_a_line_search(step):
    X, y, _ = make_times(130)
    assert np.abs(quick(step=step, n_estimators=40, max_depth=6).fit(X, y).predict(X)).max() < 50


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
    rows, model = np.repeat(np.arange(300), weight), quick(loss=loss, distribution="extreme", scale=1.0)
    calibration = {"eval_set": [make_times(seed=1)[:2]]}  # folds would differ between the two fits
    model.fit(X, y, weight, **calibration)
    weighted = model.predict(X), model.predict_survival(X, TIMES), model.score(X, y, weight)
    assert_allclose(model.fit(X[rows], y[rows], **calibration).predict(X), weighted[0], atol=1e-6)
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
