"""Every container and column type gives the features that clean data gives."""

import datetime as dt
import enum
import pickle
from decimal import Decimal
from zoneinfo import ZoneInfo

import array_api_strict
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import gpugbdt
from tests.data.common import features, learnt, regressor
from tests.helpers import assert_same_forest, make_table

NAN = np.nan
DAY, HOUR = 86400.0, dt.timedelta(hours=1)


def frame_of(column):
    if isinstance(column, pl.Series):
        return pl.DataFrame({"v": column})
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return pa.table({"v": column})
    return pd.DataFrame({"v": column}) if isinstance(column, pd.Series) else {"v": column}


def objects(*values):
    return pd.Series(values, dtype=object)


def mixed_frame(n=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.1, NAN, rng.normal(size=n)),
            "count": pd.array(rng.choice([1, 2, 3, None], n), "Int64"),
            "flag": rng.random(n) < 0.5,
            "city": rng.choice(["Oslo", "東京", "", None], n),
            "shop": pd.Categorical([f"s{i}" for i in rng.integers(60, size=n)]),
            "when": pd.Timestamp("2024-03-30", tz="Europe/Oslo")
            + pd.to_timedelta(rng.integers(99, size=n), "h"),
            "wait": pd.to_timedelta(rng.integers(99, size=n), "ms"),
        }
    )
    y = X.x.fillna(2) + X.flag + (X.city == "Oslo") + X.shop.cat.codes % 3 + X.when.dt.day / 20
    return X, y.to_numpy(float)


ONE_NONE_ZERO = {
    "Int64": pd.Series([1, None, 0], dtype="Int64"),
    "UInt8": pd.Series([1, None, 0], dtype="UInt8"),
    "Float32": pd.Series([1, None, 0], dtype="Float32"),
    "boolean": pd.Series([True, None, False], dtype="boolean"),
    "float16": pd.Series([1, NAN, 0], dtype="float16"),
    "arrow in pandas": pd.Series([1, None, 0], dtype="int32[pyarrow]"),
    "sparse": pd.Series([1, NAN, 0], dtype="Sparse[float]"),
    "objects and NA": objects(1, pd.NA, 0.0),
    "objects and NaT": objects(True, pd.NaT, np.int8(0)),
    "decimals": objects(Decimal("1.0"), Decimal("NaN"), Decimal(0)),
    "masked": np.ma.array([1, 5, 0], mask=[0, 1, 0]),
    "big-endian": np.array([1, NAN, 0], ">f8"),
    "list": [1, None, 0],
    "polars int": pl.Series([1, None, 0]),
    "polars Int128": pl.Series([1, None, 0], dtype=pl.Int128),
    "polars bool": pl.Series([True, None, False]),
    "polars NaN": pl.Series([1, NAN, 0], dtype=pl.Float32, strict=False),
    "polars decimal": pl.Series([Decimal("1.00"), None, Decimal("0.00")]),
    "arrow bool": pa.array([True, None, False]),
    "arrow float16": pa.array([1, None, 0], pa.float32()).cast(pa.float16()),
    "arrow chunks": pa.chunked_array([[1], [], [None, 0]], pa.int8()),
    "arrow decimal": pa.array([Decimal("1.00"), None, Decimal("0.00")]),
    "seconds": pd.Series(np.array([1, "NaT", 0], "M8[s]")),
    "nanoseconds": pd.Series(np.array([10**9, "NaT", 0], "M8[ns]")),
    "zoned": pd.Series(np.array([1, "NaT", 0], "M8[s]")).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "datetimes": objects(dt.datetime(1970, 1, 1, 0, 0, 1), None, dt.date(1970, 1, 1)),
    "timestamps": objects(pd.Timestamp(1, unit="s", tz="Asia/Tokyo"), pd.NaT, pd.Timestamp(0, tz="UTC")),
    "periods": pd.Series(pd.PeriodIndex(["1970-01-01 00:00:01", None, "1970-01-01"], freq="s")),
    "durations": pd.Series(np.array([1000, "NaT", 0], "m8[ms]")),
    "times of day": objects(dt.time(0, 0, 1), NAN, dt.time()),
    "polars zoned": pl.Series([1000, None, 0]).cast(pl.Datetime("ms", "Asia/Tokyo")),
    "polars duration": pl.Series([dt.timedelta(seconds=1), None, dt.timedelta()]),
    "polars time": pl.Series([dt.time(0, 0, 1), None, dt.time()]),
    "arrow zoned": pa.array([1, None, 0], pa.timestamp("s", "Asia/Tokyo")),
    "arrow duration": pa.array([10**9, None, 0], pa.duration("ns")),
}


@pytest.mark.parametrize("column", ONE_NONE_ZERO.values(), ids=ONE_NONE_ZERO)
def test_numbers_and_times_of_every_type(column):
    X = frame_of(column)
    assert_array_equal(features(X, learnt(X, 3))[:, 0], [1, NAN, 0])


DATES = [dt.date(1970, 1, 3), None, dt.date(9999, 12, 31)]


@pytest.mark.parametrize(
    "column", [objects(*DATES), pl.Series(DATES), pa.array(DATES), np.array(DATES, "M8[D]")]
)
def test_dates_are_midnight(column):
    X = frame_of(column)
    assert_array_equal(features(X, learnt(X, 3))[:, 0], [2 * DAY, NAN, 2932896 * DAY])


class Letter(enum.StrEnum):
    A = "a"
    B = "b"


WORDS = ["b", None, "a", "b"]
TEXT = {
    "object": objects("b", NAN, "a", "b"),
    "object and NA": objects(np.str_("b"), pd.NA, "a", "b"),
    "enum members": objects(Letter.B, None, Letter.A, Letter.B),
    "python strings": pd.Series(WORDS, dtype="string[python]"),
    "arrow strings": pd.Series(WORDS, dtype="string[pyarrow]"),
    "arrow type": pd.Series(WORDS, dtype=pd.ArrowDtype(pa.string())),
    "unused categories": pd.Series(pd.Categorical(WORDS, ["z", "b", 3, "a"], ordered=True)),
    "polars": pl.Series(WORDS),
    "polars categorical": pl.Series(WORDS, dtype=pl.Categorical),
    "polars enum": pl.Series(WORDS, dtype=pl.Enum(["z", "b", "a"])),
    "arrow": pa.chunked_array([WORDS[:2], WORDS[2:]]),
    "arrow view": pa.array(WORDS, pa.string_view()),
    "arrow dictionaries": pa.chunked_array([pa.array(w).dictionary_encode() for w in (WORDS[:2], WORDS[2:])]),
    "null in dictionary": pa.array(WORDS).dictionary_encode(null_encoding="encode"),
    "numpy strings": np.array(WORDS, np.dtypes.StringDType(na_object=None)),
}


@pytest.mark.parametrize("column", TEXT.values(), ids=TEXT)
@pytest.mark.parametrize("few_rows", [0, 10])
def test_text_of_every_type(column, few_rows, monkeypatch):
    monkeypatch.setattr("gpugbdt.data.containers.series._FEW_ROWS", few_rows)
    X = frame_of(column)
    schema = learnt(X, 4)
    assert [(type(level), level) for level in schema.columns[0].levels] == [(str, "a"), (str, "b")]
    assert_array_equal(features(X, schema)[:, 0], [1, NAN, 0, 1])


FINE_TIMES = pd.Series(np.array([1_700_000_000_123_456_789, "NaT", -(10**17) - 999], "M8[ns]"))
ALL_TYPES = ONE_NONE_ZERO | TEXT | {
    "fine times": FINE_TIMES,
    "polars fine times": pl.from_pandas(FINE_TIMES),
    "arrow fine times": pa.array(FINE_TIMES),
}  # fmt: skip


@pytest.mark.parametrize("column", ALL_TYPES.values(), ids=ALL_TYPES)
def test_one_row_gets_the_features_that_it_gets_among_others(column):
    schema = learnt(frame_of(column[:2]), 2)  # so the third value of a text is unseen
    rows = [features(frame_of(column[row : row + 1]), schema) for row in range(3)]
    assert_array_equal(np.concatenate(rows), features(frame_of(column[:3]), schema))


@pytest.mark.parametrize("few_cells", [0, 1000])
def test_a_frame_of_several_number_types(few_cells, monkeypatch):
    monkeypatch.setattr("gpugbdt.data.containers.frames._FEW_CELLS", few_cells)
    X = pd.DataFrame({"a": [2**40 + 1, -3], "b": np.float32([0.1, NAN]), "c": [True, False]})
    for given in (X, X[["c", "a", "b"]].assign(d=1)):
        assert_array_equal(features(given, learnt(X)), [[2**40 + 1, X.b[0], 1], [-3, NAN, 0]])


CONVERSIONS = {
    "polars": pl.from_pandas,
    "lazy": lambda X: pl.from_pandas(X).lazy(),
    "arrow": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "arrow types": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object),
    "object array": lambda X: X.to_numpy(),
    "rows": lambda X: X.to_numpy().tolist(),
    "lists": lambda X: X.to_dict("list"),
    "records": lambda X: X.to_dict("records"),
    "shuffled index": lambda X: X.set_axis(np.arange(len(X))[::-1] % 7),
}


@pytest.fixture(scope="module")
def fitted():
    X, y = mixed_frame()
    return X, y, regressor().fit(X, y)


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_every_container_gives_the_same_model(fitted, convert):
    X, y, model = fitted
    assert_same_forest(regressor().fit(convert(X), y), model)
    assert_array_equal(model.predict(convert(X)), model.predict(X))
    for row in range(8):
        assert_array_equal(
            features(convert(X[row : row + 1]), model.schema_), features(X, model.schema_)[[row]]
        )


def test_frames_give_the_same_model_on_every_device(device):
    X, y = mixed_frame()
    weight = np.arange(len(y)) % 4 / 7
    a, b = (regressor(device=d).fit(X, y, weight, eval_set=[(X[:50], y[:50])]) for d in ("portable", device))
    assert_same_forest(a, b)
    assert_array_equal(a.predict(X), b.predict(X))


def test_columns_match_by_name(fitted):
    X, _, model = fitted
    assert_array_equal(model.predict(X[X.columns[::-1]].assign(extra=[[1]] * len(X))), model.predict(X))
    record = dict(reversed(X.iloc[3].to_dict().items()))
    for row in (record, pd.Series(record), [pd.Series(record)], record | {"x": np.array(record["x"])}):
        assert_array_equal(model.predict(row), model.predict(X)[[3]])
    with pytest.raises(ValueError, match="'city', 'wait'"):
        model.predict(X.drop(columns=["wait", "city"]))
    with pytest.raises(ValueError, match="2 columns named 'x'"):
        model.predict(X[[*X.columns, "x"]])


@pytest.mark.parametrize(
    "names",
    [
        [2, 0, 1],
        ["a[0] <b>", 'é, "q"\n', ""],
        ["a", 1, None],
        [0.5, NAN, 2],
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.date_range("2020", periods=3),
        pd.interval_range(0, 3),
    ],
)
def test_odd_names(names, tmp_path):
    A, y = make_table(100, 3)
    X = pd.DataFrame(A, columns=names)
    regressor().fit(X, y).save(tmp_path / "model")
    assert_array_equal(
        gpugbdt.load(tmp_path / "model").predict(X.iloc[:, ::-1]), regressor().fit(A, y).predict(A)
    )


def test_repeated_names_match_in_order_and_numbers_match_their_text():
    A, y = make_table(100, 3)
    X = pd.DataFrame(A, columns=[0, 1, 0])
    model = regressor().fit(X, y)
    assert_array_equal(model.predict(X.iloc[:, [1, 0, 2]].rename(columns=str)), model.predict(A))


@pytest.mark.parametrize(
    ("name", "value"),
    [("x", "tall"), ("city", 3), ("when", 17e8), ("wait", pd.Timestamp(0)), ("count", HOUR)],
)
@pytest.mark.parametrize("n_rows", [1, 5])
def test_a_changed_kind_is_named(fitted, name, value, n_rows):
    X, _, model = fitted
    with pytest.raises(ValueError, match=f"column '{name}' held"):
        model.predict(X[:n_rows].assign(**{name: value}))


@pytest.mark.parametrize("nothing", [None, NAN, pd.NA, pd.NaT, pd.Categorical([None] * 2, ["u"])])
def test_an_all_missing_column_may_have_any_type(fitted, nothing):
    X, _, model = fitted
    X = X[:2].assign(**dict.fromkeys(X.columns, nothing))
    expected = [NAN] * 4 + model.schema_.columns[4].statistics[-2].tolist() + [NAN] * 3
    for form in (X, X[:1], pl.from_pandas(X), pa.Table.from_pandas(X)):
        assert_array_equal(features(form, model.schema_)[0], expected)


def test_a_column_that_was_empty_in_training_accepts_text():
    schema = learnt(pd.DataFrame({"note": [NAN] * 3}))
    assert_array_equal(features({"note": ["late", None]}, schema), [[NAN], [NAN]])


def test_digits_in_an_array_of_text_are_levels_where_training_had_text():
    X = np.array([["7", 0.5], ["A", 1.5]])
    assert_array_equal(features(X[:1], learnt(X)), [[0, 0.5]])


def test_a_lost_time_zone_is_refused():
    noon = dt.datetime(2024, 1, 1, 12)
    schema = learnt({"t": [noon.replace(tzinfo=ZoneInfo("Asia/Tokyo"))]})
    assert features({"t": (noon - 9 * HOUR).replace(tzinfo=dt.UTC)}, schema) == 1704078000
    with pytest.raises(ValueError, match="'t' had a time zone"):
        features({"t": noon}, schema)


def test_the_schema_survives_saving(fitted, tmp_path):
    X, y, _ = fitted
    X = X.assign(band=pd.cut(X.x, 4), day=X.when.dt.date, id=2**60 + X["count"].fillna(0))
    model = regressor(categorical_features=["day"]).fit(X, y)
    model.save(tmp_path / "model")
    for copy in (gpugbdt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(features(X, copy.schema_), features(X, model.schema_))
    assert np.isfinite(features(X[X.x.notna()], model.schema_)[:, -3:]).all()


ARRAYS = {
    "fortran": np.asfortranarray,
    "strided": lambda A: np.repeat(A, 2, axis=0)[::2],
    "reversed": lambda A: A[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda A: A.astype(">f4"),
    "float16": lambda A: A.astype(np.float16),
    "long double": lambda A: A.astype(np.longdouble),
    "unaligned": lambda A: np.frombuffer(b"\0" + A.tobytes(), offset=1).reshape(A.shape),
    "masked": lambda A: np.ma.array(np.nan_to_num(A, nan=9).astype(np.int16), mask=np.isnan(A)),
    "structured": lambda A: np.rec.fromarrays(A.T),
    "text": lambda A: A.astype(str),
    "lists": lambda A: np.where(np.isnan(A), None, A).tolist(),
    "dlpack": array_api_strict.asarray,
}


@pytest.mark.parametrize("convert", ARRAYS.values(), ids=ARRAYS)
def test_any_layout(convert):
    A, y = make_table(200, 3)
    A = np.round(A * 8)
    model = regressor().fit(A, y)
    assert_same_forest(regressor().fit(convert(A), y), model)
    assert_array_equal(model.predict(convert(A)), model.predict(A))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.empty((0, 2)), "0 sample"),
        ([], "empty"),
        ("table.csv", "not str"),
        (pd.DataFrame(index=range(3)), "0 feature"),
        (np.ones(3), "Reshape"),
        (np.ones((3, 2, 2)), r"shape \(3, 2, 2\)"),
        (np.ones((3, 1), complex), "Complex"),
        ({"a": [1, 2, 3], "b": [1, 2]}, "'b' has 2"),
        ({"age": [31, "old", 40]}, "'age' holds a mixture such as 'old' and 31"),
        ({"tags": [[1], [2], [3]]}, "'tags'"),
        (pl.DataFrame({"tags": [[1], [2], [3]]}), "'tags'"),
    ],
)
def test_bad_tables_are_explained(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        regressor().fit(X, [1, 2, 3])
