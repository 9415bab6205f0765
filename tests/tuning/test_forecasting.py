import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit

import gpugbdt
from gpugbdt import (
    Dataset,
    GBDTClassifier,
    GBDTDistributionRegressor,
    GBDTIntervalRegressor,
    GBDTRegressor,
    cross_validate,
)
from gpugbdt.tuning import plan
from tests.helpers import shorten_search

FAST = {"effort": "fast", "n_jobs": 1}


def daily(n=1000, seed=0, start="2021-01-01"):
    rng, days = np.random.default_rng(seed), pd.date_range(start, periods=n)
    return pd.DataFrame({"day": days, "x": rng.normal(size=n)}), rng.normal(size=n)


def panel(shops=40, weeks=30):
    rng, dates = np.random.default_rng(0), pd.date_range("2021-01-01", periods=weeks, freq="W")
    X = pd.DataFrame({"shop": np.repeat(np.arange(shops), weeks).astype(str), "day": np.tile(dates, shops)})
    y = np.repeat(3 * rng.normal(size=shops), weeks) + np.tile(rng.normal(size=weeks).cumsum(), shops)
    return X.assign(shop="s" + X.shop), y + 0.3 * rng.normal(size=len(X))


def held_out(X, y, groups=None, **parameters):
    return GBDTRegressor(**FAST, **parameters).fit(X, y, groups=groups).summary().held_out


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def test_rows_that_follow_a_date_are_validated_on_the_latest():
    X, y = panel()
    by_date, shuffled = np.argsort(X.day, kind="stable"), np.random.default_rng(0).permutation(len(X))
    for rows in (slice(None), slice(None, None, -1), by_date):
        assert "latest rows by column 'day'" in held_out(X.iloc[rows], y[rows])
    assert "latest" not in held_out(X, y, time_column=None) + held_out(X, y, X.shop)
    X, y = X.iloc[shuffled], y[shuffled]
    assert "latest" not in held_out(X, y)
    assert "latest rows by column 'day'" in held_out(X, y, time_column="day")
    assert "latest rows by column 'x0'" in held_out(
        X.day.dt.day_of_year.to_numpy()[:, None], y, time_column=0
    )


@pytest.mark.parametrize(
    ("name", "message"), [("dya", "time_column holds 'dya'"), ("shop", "holds categories")]
)
def test_a_bad_time_column_is_refused(name, message):
    with pytest.raises(ValueError, match=message):
        held_out(*panel(), time_column=name)


@pytest.mark.parametrize("seed", range(3))
def test_a_weekly_pattern_is_forecast(seed):
    X, y = daily(seed=seed)
    y += 10 * (X.day.dt.day_of_week >= 5).to_numpy()
    assert rmse(GBDTRegressor(n_jobs=1).fit(X[:800], y[:800]).predict(X[800:]), y[800:]) < 1.25


@pytest.mark.parametrize("days", [200, 340, 380, 560, 800])
def test_a_trend_stays_at_its_latest_level(days):
    X, y = daily(days + 200)
    y += 50 * np.arange(len(y)) / days
    forecast = GBDTRegressor(n_jobs=1).fit(X[:days], y[:days]).predict(X[days:])
    assert forecast.min() > 43


@pytest.mark.parametrize(("days", "start"), [(340, "2021-07-01"), (800, "2021-01-01")])
def test_seasons_come_round(days, start):
    X, y = daily(days + 200, start=start)
    y += 10 * np.cos(2 * np.pi * X.day.dt.day_of_year.to_numpy() / 365)
    assert rmse(GBDTRegressor(n_jobs=1).fit(X[:days], y[:days]).predict(X[days:]), y[days:]) < 1.7


@pytest.mark.parametrize("n_estimators", ["auto", 100])
@pytest.mark.parametrize("days", [250, 800])
def test_the_last_few_rows_do_not_decide_the_future(days, n_estimators):
    X, y = daily(days + 100)
    y += 3 * X.x.to_numpy()
    y[days - 2 : days] += 20
    model = GBDTRegressor(n_estimators=n_estimators, n_jobs=1).fit(X[:days], y[:days])
    assert abs(np.median(model.predict(X[days:]) - y[days:])) < 2.5


@pytest.mark.parametrize("slope", [0, 5])
def test_a_change_among_the_latest_rows_is_learnt(slope):
    X, y = daily()
    y += 8 * (X.index > 680) + slope * X.x.to_numpy()
    assert rmse(GBDTRegressor(n_jobs=1).fit(X[:800], y[:800]).predict(X[800:]), y[800:]) < 3


def test_seasons_come_round_beside_a_trend_in_the_offset():
    X, y = daily(620)
    trend = 0.3 * np.arange(620)
    y += trend + 10 * np.sin(np.arange(620) / 58.1)
    model = GBDTRegressor(n_jobs=1).fit(X[:500], y[:500], offset=trend[:500])
    assert rmse(model.predict(X[500:], offset=trend[500:]), y[500:]) < 1.7


@pytest.mark.parametrize("stray", ["1970-01-01", "2099-12-31"])
def test_a_placeholder_date_does_not_stretch_the_span(stray):
    X, y = daily(440)
    X.loc[50, "day"] = pd.Timestamp(stray)
    y += 50 * np.arange(440) / 340
    assert np.median(GBDTRegressor(n_jobs=1).fit(X[:340], y[:340]).predict(X[340:])) > 43


def test_the_levels_of_a_panel_do_not_hide_that_it_does_not_come_round():
    X, y = panel(8, 56)
    y = 30 * np.repeat(np.arange(8), 56) + 20 * (X.day > "2021-07-20").to_numpy()
    assert "day of year" not in GBDTRegressor(n_estimators=1).fit(X, y).summary().columns[1]["kind"]


def test_a_few_rows_before_a_last_date_that_most_share_cannot_stand_for_the_table():
    X, y = daily()
    model = GBDTRegressor(effort="fast").fit(X.assign(day=X.day.clip(upper=X.day[60])), y)
    assert "latest" not in model.summary().held_out


def test_latest_rows_of_one_class_cannot_validate():
    X, y = daily()
    label = (X.x + y > 1) & (X.index < 700)
    assert "latest" not in GBDTClassifier(**FAST, eval_metric="auc").fit(X, label).summary().held_out


def test_cross_validate_goes_forward_in_time():
    X, y = panel()
    X.loc[::97, "day"] = pd.NaT
    result = cross_validate(GBDTRegressor(n_estimators=5, n_jobs=1), X, y, cv=3)
    assert len(result.splits) == 3
    for train, held in result.splits:
        assert np.array_equal(train, np.flatnonzero(~(X.day >= X.day[held].min())))
    assert X.day[result.splits[-1][1]].max() == X.day.max()
    assert np.isnan(result.predictions[result.splits[0][0]]).all()


def test_a_forward_splitter_needs_rows_sorted_by_their_time():
    X, y = panel()
    with pytest.raises(ValueError, match="not sorted by column 'day'"):
        held_out(X, y, cv=TimeSeriesSplit(3))
    with pytest.raises(ValueError, match="not sorted by column 'day'"):
        cross_validate(GBDTRegressor(n_estimators=2), X, y, cv=TimeSeriesSplit(3))
    by_date, born = np.argsort(X.day, kind="stable"), np.random.default_rng(0).permutation(X.day)
    for allowed in (
        held_out(X.iloc[by_date], y[by_date], cv=TimeSeriesSplit(3)),
        held_out(X.assign(day=born), y, cv=TimeSeriesSplit(3)),
        held_out(X, y, cv=TimeSeriesSplit(3), time_column=None),
        held_out(X, y, cv=KFold(3)),
    ):
        assert "cv gave" in allowed


def seasonal(n=900):
    X, y = daily(n)
    X["shop"] = [f"s{k}" for k in np.random.default_rng(1).integers(60, size=n)]
    return X, y + 5 * np.cos(X.day.dt.day_of_year.to_numpy() / 58) + X.shop.str.len().to_numpy()


@pytest.mark.parametrize("kind", [GBDTRegressor, GBDTIntervalRegressor])
def test_frozen_files_and_batches_repeat_a_forecast(kind, tmp_path, monkeypatch):
    shorten_search(monkeypatch, 5)
    monkeypatch.setattr(plan, "FORECAST_CANDIDATES", plan.FORECAST_CANDIDATES[1::2])
    X, y = seasonal()
    model = kind(n_jobs=1).fit(X[:800], y[:800])
    assert any(member.get("yearly") for member in model.recipe_["members"])
    model.save(tmp_path / "model")
    batches = Dataset.from_batches(lambda: ((X[k : k + 200], y[k : k + 200]) for k in range(0, 800, 200)))
    method = "predict" if kind is GBDTRegressor else "predict_interval"
    for other in (
        gpugbdt.load(tmp_path / "model").frozen().fit(X[:800], y[:800]),
        kind(n_jobs=1).fit(batches),
    ):
        assert np.array_equal(getattr(other, method)(X), getattr(model, method)(X))


def test_devices_give_the_same_forecast(device, monkeypatch):
    shorten_search(monkeypatch, 0.6, 2)
    X, y = seasonal(400)
    a, b = (
        GBDTRegressor(device=d, max_depth=2, derive_columns=False).fit(X, y) for d in (device, "portable")
    )
    assert np.array_equal(a.predict(X), b.predict(X))


@pytest.mark.parametrize("kind", [GBDTIntervalRegressor, GBDTDistributionRegressor])
def test_intervals_widen_after_the_training_span(kind):
    X, y = daily()
    y += np.arange(1000) / 60  # which no tree extends
    train = np.flatnonzero((X.index < 800) & (X.index % 4 != 1))
    model = kind(**FAST).fit(X.iloc[train], y[train])
    low, high = model.predict_interval(X).T
    covered, inside, later = (low <= y) & (y <= high), np.arange(1, 800, 4), np.arange(800, 960)
    assert 0.84 < covered[inside].mean() < 0.98 and covered[later].mean() > 0.85
    assert 1.4 < (high - low)[later].mean() / (high - low)[inside].mean() < 3

    session = pytest.importorskip("onnxruntime").InferenceSession(model.to_onnx().SerializeToString())
    seconds = (X.day - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    expected = model.predict_interval if kind is GBDTIntervalRegressor else model.predict_parameters
    assert np.allclose(session.run(None, {"day": seconds, "x": X.x.to_numpy()})[1], expected(X))


@pytest.mark.parametrize("family", ["student_t", "lognormal", "gamma", "negative_binomial"])
def test_every_family_covers_the_future(family):
    X, _ = daily(600)
    y = 1 + np.random.default_rng(0).poisson(30 + np.arange(600) / 5)
    model = GBDTDistributionRegressor(distribution=family, n_estimators=80, n_jobs=1).fit(X[:500], y[:500])
    low, high = model.predict_interval(X[500:]).T
    assert np.mean((low <= y[500:]) & (y[500:] <= high)) > 0.8 and np.median(high / low) < 3
