import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpugbdt
from gpugbdt import Dataset, GBDTRegressor
from gpugbdt.data import calendar_field
from gpugbdt.data.schema import CALENDAR

ZONE = "Europe/Berlin"


def fields(when):
    hours = (when.hour * 3600 + when.minute * 60 + when.second) / 3600
    return np.column_stack([hours, when.day_of_week, when.day, when.day_of_year])


def table(start="2021-01-01", n=900, zone=ZONE):
    when = pd.date_range(start, periods=n, freq="655min", tz=zone)
    x = np.random.default_rng(0).normal(size=n)
    return pd.DataFrame({"x": x, "when": when}), x + np.sin(fields(when)).sum(axis=1)


def fitted(X, y=None, **parameters):
    return GBDTRegressor(**{"n_estimators": 8, "max_depth": 4, "n_jobs": 1} | parameters).fit(X, y)


@given(st.datetimes())
def test_fields_are_those_of_the_standard_library(time):
    seconds = (time - dt.datetime(1970, 1, 1)) // dt.timedelta(seconds=1)
    found = [calendar_field(name, float(seconds)) for name in CALENDAR]
    hours = (time.hour * 3600 + time.minute * 60 + time.second) / 3600
    assert found == [hours, time.weekday(), time.day, time.timetuple().tm_yday]


@pytest.mark.parametrize(
    ("step", "n", "expected"),
    [
        ("min", 600, ()),
        ("h", 100, ("time of day",)),
        ("h", 500, ("time of day", "weekday")),
        ("D", 200, ("weekday", "day of month")),
        ("W", 100, ("day of month", "day of year")),
        ("MS", 60, ("day of year",)),
        ("ME", 60, ("day of year",)),
        ("YS", 30, ()),
    ],
)
@pytest.mark.parametrize("zone", [None, ZONE])
def test_only_fields_that_repeat_are_added(step, n, expected, zone):
    X = pd.DataFrame({"when": pd.date_range("1990-01-01", periods=n, freq=step, tz=zone)})
    assert fitted(X, np.arange(n), n_estimators=1).schema_.columns[0].calendar == expected


FORMS = {
    "pandas": lambda X: X,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "objects": lambda X: X.astype({"when": object}),
    "text": lambda X: X.assign(when=X.when.astype(str)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("zone", [ZONE, "Australia/Adelaide", "+05:30"])
def test_the_future_is_read_on_the_training_clock(form, zone):
    if (form, zone) == ("polars", "+05:30"):
        zone = "Asia/Kolkata"  # Polars has no such offsets
    (X, y), (later, _) = table(zone=zone), table("2030-01-01", zone=zone)
    model = fitted(FORMS[form](X), y)
    elsewhere = later.assign(when=later.when.dt.tz_convert("Asia/Tokyo"))
    assert np.array_equal(model.to_matrix(FORMS[form](elsewhere))[:, 2:6], fields(later.when.dt))
    assert np.array_equal(model.predict(elsewhere), fitted(X, y).predict(later))


def test_one_row_and_missing_dates_match_a_batch(tmp_path):
    X, y = table()
    X.loc[::7, "when"] = pd.NaT
    fitted(X, y).save(tmp_path / "model")
    model = gpugbdt.load(tmp_path / "model")
    singly = np.vstack([model.to_matrix(X[k : k + 1]) for k in range(0, 900, 40)])
    assert np.array_equal(singly, model.to_matrix(X)[::40], equal_nan=True)
    assert np.isnan(singly[0, 1:6]).all()


@pytest.mark.parametrize("form", ["pandas", "text"])
def test_devices_and_batches_give_the_same_model(device, form):
    X, y = table()
    X = FORMS[form](X)
    rows = Dataset.from_batches(lambda: ((X[k : k + 100], y[k : k + 100]) for k in range(0, 900, 100)))
    assert np.array_equal(fitted(rows, device=device).predict(X), fitted(X, y, device="portable").predict(X))


def test_exports_compute_the_calendar():
    runtime, treelite = pytest.importorskip("onnxruntime"), pytest.importorskip("treelite")
    X, y = table()
    model, X = fitted(X, y), pd.concat([X, table("1965-01-01")[0], table("2040-01-01")[0]], ignore_index=True)
    X.loc[::50, "when"] = pd.NaT
    seconds = (X.when - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    assert np.allclose(session.run(None, {"x": X.x.to_numpy(), "when": seconds})[0], model.predict(X))
    assert np.allclose(
        treelite.gtil.predict(model.to_treelite(), model.to_matrix(X)).ravel(), model.predict(X)
    )


def test_the_calendar_belongs_to_its_column():
    X, y = table()
    model = fitted(X, y)
    nodes, explanation = model.trees_to_frame(), model.explain(X[:20])
    assert nodes.threshold[nodes.feature == "weekday(when)"].astype(float).between(0, 6).sum() > 0
    assert explanation.values.shape == (20, 2) and model.feature_importances_[1] > 0.3
    assert np.allclose(explanation.values.sum(axis=1) + explanation.base_values, model.predict(X[:20]))


def test_a_monotone_date_has_no_calendar():
    X, y = table()
    rows, constraint = Dataset(X, y + np.arange(900) / 300), {"monotone_constraints": {"when": 1}}
    free = fitted(rows, warm_start=True)
    assert (np.diff(fitted(rows, **constraint).predict(X.assign(x=0.0))) >= 0).all()
    with pytest.raises(ValueError, match="'when', whose calendar"):
        free.set_params(n_estimators=9, **constraint).fit(X, y)
