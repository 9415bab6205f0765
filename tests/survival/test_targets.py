"""Every form of censored times gives the same model, and a wrong one an error that names its fault."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal, assert_equal

from gpugbdt import Dataset, GBDTRegressor
from gpugbdt.backends.devices import choose_backend
from tests.helpers import assert_same_forest
from tests.survival.common import bounds, censored, make_times, quick

X, Y, _ = make_times(120)
Y["time"] = np.round(10 * Y["time"])
EVENT, TIME, UPPER = Y["event"], Y["time"], bounds(Y)["upper"]
FRAME = pd.DataFrame(Y)
DAYS = pd.to_timedelta(TIME, "D")
FORMS = {
    "other field names": np.rec.fromarrays([EVENT, TIME.astype("i2")], names="Status,Survival_in_days"),
    "flag last": np.rec.fromarrays([TIME.astype(">f4"), EVENT], names="days,dead"),
    "time first": FRAME[["time", "event"]].astype(int),
    "capitals": FRAME.set_axis(["Event", "Months"], axis=1),
    "nullable": FRAME.astype({"event": "boolean", "time": "UInt16"}),
    "categories": FRAME.astype({"event": "category", "time": "category"}),
    "objects": FRAME.astype(object).assign(time=list(map(Decimal, TIME))),
    "arrow-backed": FRAME.astype({"event": "bool[pyarrow]", "time": "int32[pyarrow]"}),
    "polars": pl.DataFrame({"time": TIME, "event": EVENT.astype("u1")}),
    "lazy polars": pl.DataFrame(Y).lazy(),
    "arrow": pa.table({"event": EVENT, "time": TIME}),
    "lists": {"event": EVENT.tolist(), "time": TIME.tolist()},
    "records": FRAME.to_dict("records"),
    "bounds": pd.DataFrame({"upper": UPPER, "lower": TIME}),
    "durations": FRAME.assign(time=DAYS),
    "polars durations": pl.DataFrame({"event": EVENT, "time": [timedelta(t) for t in TIME]}),
    "open durations": pd.DataFrame({"lower": DAYS, "upper": DAYS.where(EVENT)}),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    model, expected = quick().fit(X, FORMS[form]), quick().fit(X, Y)
    assert_same_forest(model, expected)
    assert_equal(model.baseline_, expected.baseline_)
    assert model.score(X, FORMS[form]) == expected.score(X, Y)
    assert model.time_unit_ == ("days" if "durations" in form else None)


def test_an_open_lower_bound_is_zero():
    models = [
        quick(loss="aft").fit(X, {"lower": np.where(TIME < 3, low, TIME), "upper": UPPER + 1})
        for low in (0, -np.inf)
    ]
    assert_same_forest(*models)


def test_times_of_a_curve():
    numbers, durations = quick().fit(X, Y), quick().fit(X, FORMS["durations"])
    expected = numbers.predict_survival(X, np.array([7.0, 1.0, 7.0]))
    for times in ([7, 1, 7], pd.Series([7, 1, 7], dtype="Int8"), pd.to_timedelta([168, 24, 168], "h")):
        assert_array_equal(durations.predict_survival(X, times), expected)
    assert_array_equal(durations.predict_survival(X, timedelta(weeks=1)), expected[:, :1])
    assert_array_equal(numbers.predict_survival(X, range(7, 0, -6)), expected[:, :2])
    wrong = {
        "unit is unknown": DAYS,
        "negative": [-1],
        "missing": [np.nan],
        "at least one": [],
        "text": ["1"],
    }
    for message, times in (wrong | {"one-dimensional": np.ones((2, 2))}).items():
        with pytest.raises(ValueError, match=message):
            numbers.predict_survival(X, times)


def changed(values, value):
    return [value, *values[1:]]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "y is None"),
        (TIME, "no names"),
        (list(TIME), "no names"),
        (FRAME.time, "no names"),
        (np.c_[EVENT, TIME], "no names"),
        (FRAME.rename(columns={"event": "censored"}), r"columns are \['censored', 'time'\]"),
        (FRAME.assign(start=0), "columns are"),
        (FRAME[:100], "120 and 100 rows"),
        (FRAME.assign(event=EVENT + 1), "column 'event' must be True or 1 .* holds 2"),
        (FRAME.assign(event=np.where(EVENT, "dead", "alive")), "column 'event' .* holds text"),
        (FRAME.assign(event=changed(EVENT, None)), "missing time, event or bound"),
        (FRAME.assign(event=False), "no event"),
        (FRAME.assign(time=changed(TIME, -1)), "negative time, in 1 row"),
        (FRAME.assign(time=changed(TIME, -np.inf)), "negative time"),
        (FRAME.assign(time=changed(TIME, np.nan)), "missing time"),
        (FRAME.assign(time=changed(TIME, np.inf)), "infinite time"),
        (FRAME.assign(time=changed(TIME, 1e300)), "above the limit"),
        (FRAME.assign(time=pd.Timestamp("2024-01-01") + DAYS), "holds datetimes. Subtract"),
        (FRAME.assign(time=TIME.astype(str)), "column 'time' must hold numbers or durations"),
        ({"lower": TIME + 1, "upper": UPPER}, "lower bound above the upper"),
        ({"lower": TIME, "upper": np.where(EVENT, TIME, np.nan)}, "open end is infinite"),
        ({"lower": TIME, "upper": np.inf}, "no event"),
        ({"lower": DAYS, "upper": UPPER}, "both be numbers, or both be durations"),
        ({"lower": TIME, "upper": UPPER + 1}, "Use loss='aft'"),
    ],
)
def test_wrong_targets(y, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(X, y)


def test_wrong_targets_elsewhere():
    with pytest.raises(ValueError, match="needs a time above 0"):
        quick(loss="aft").fit(X, {"lower": 0 * TIME, "upper": TIME + 1})
    with pytest.raises(ValueError, match="no event"):
        quick().fit(X, Y, ~EVENT)
    with pytest.raises(ValueError, match="eval_set's y has no event"):
        quick().fit(X, Y, eval_set=[(X[~EVENT], Y[~EVENT])])
    with pytest.raises(ValueError, match="all hold numbers, or all hold durations"):
        quick().fit(X, Y, eval_set=[(X, FORMS["durations"])])
    with pytest.raises(ValueError, match="durations in others"):
        quick().fit(Dataset.from_batches(lambda: [(X, Y), (X, FORMS["durations"])]))
    with pytest.raises(ValueError, match="outlives another's event"):
        quick().fit(X, Y).score(X, censored(np.ones(120), 2))


@pytest.mark.parametrize(
    "setting", [{"loss": "weibull"}, {"distribution": None}, {"scale": 0}, {"eval_metric": "auc"}]
)
def test_wrong_parameters(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} must be"):
        quick(**setting).fit(X, Y)


def test_rows_of_no_weight_are_not_read():
    weight, y = np.arange(120) > 0, FRAME.assign(time=changed(TIME, np.nan))
    model = quick().fit(X, y, weight)
    assert_same_forest(model, quick().fit(X[1:], Y[1:]))
    assert model.score(X, y, weight) == model.score(X[1:], Y[1:])


def test_datasets():
    expected, table = quick().fit(X, Y), pd.DataFrame(X).join(FRAME)
    batches = Dataset.from_batches(lambda: [table[:7], table[7:]], y=["time", "event"])
    assert_same_forest(quick().fit(batches), expected)
    shared = Dataset(X, FRAME)  # whose bins hold y as it was read
    assert GBDTRegressor(n_estimators=1).fit(shared).predict(X).shape == (120, 2)
    assert_same_forest(quick().fit(shared), expected)
    assert GBDTRegressor(n_estimators=1).fit(shared).predict(X).shape == (120, 2)


def test_a_level_is_described_by_its_hazard_ratio():
    rng, level = np.random.default_rng(0), np.arange(120_000) % 300
    risky, brief = level % 2 == 1, level % 3 == 0
    y = censored(rng.exponential(1 / (0.1 + 0.2 * risky)), np.where(brief, 0.7, 2.8))
    frame = pd.DataFrame({"level": level.astype(str)})
    model = quick(n_estimators=1).fit(frame, y)
    statistic = model._open(frame)[1].read(choose_backend("portable"), slice(None), slice(None))[:, 0]
    gaps = [statistic[risky & some].mean() - statistic[~risky & some].mean() for some in (brief, ~brief)]
    assert gaps[0] > 0.5 * gaps[1] > 0  # a mean of log-rank scores would give a third


@pytest.mark.parametrize("rate", [0.02, 1.0])
def test_a_level_is_not_riskier_for_being_followed_for_less_time(rate):
    rng = np.random.default_rng(0)
    level = rng.integers(300, size=60_000)
    risky, brief = level % 2 == 1, level % 3 == 0
    y = censored(rng.exponential(1 / (rate * (1 + 2 * risky))), np.where(brief, 0.5, 2.0))
    frame = pd.DataFrame({"level": level.astype(str)})
    risk = quick(n_estimators=8, learning_rate=0.5, max_depth=1).fit(frame, y).predict(frame)
    effect = risk[risky].mean() - risk[~risky].mean()
    assert effect > 0.6
    assert abs(risk[brief].mean() - risk[~brief].mean()) < 0.15 * effect
