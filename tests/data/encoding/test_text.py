"""Numbers and dates that arrive as text, and levels that are spelt another way."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpugbdt import Dataset, cross_validate, load
from gpugbdt.data.encoding.cells import read_cell
from gpugbdt.data.schema import TEXT_FORMS
from tests.data.common import features, learnt, prepared, regressor
from tests.helpers import assert_same_forest

RNG = np.random.default_rng(0)
AMOUNTS = np.round(RNG.lognormal(7, 1, 300), 2)
DAYS = pd.date_range("2021-01-01", periods=300)
Y = np.log(AMOUNTS) + np.arange(300) / 100


def spoilt(values, cell):
    return [cell, *map(str, values[1:])]


@pytest.mark.parametrize("cell", ["?", "NA", " n/a", "#DIV/0!", "#N/A", "", "-", "NULL", None])
@pytest.mark.parametrize("values", [AMOUNTS, RNG.integers(18, 90, 300), RNG.integers(1950, 2020, 300), DAYS])
def test_a_missing_value_in_any_spelling_gives_the_clean_model(values, cell):
    clean = pd.DataFrame({"v": pd.Series(values).where(np.arange(300) > 0)})
    text = pd.DataFrame({"v": spoilt(values, cell)})
    model = regressor().fit(text, Y)
    if cell is None and values.dtype.kind == "i":  # repeated digits, made text on purpose
        assert model.schema_.columns[0].kind == "category"
        return
    assert_same_forest(model, regressor().fit(clean, Y))
    assert_array_equal(model.predict(text), model.predict(clean))
    assert model.predict({"v": text.v[5]}) == model.predict(clean[5:6])


def test_numbers_beside_text_and_batches_of_either():
    clean = regressor().fit({"v": np.r_[np.nan, AMOUNTS[1:]]}, Y)
    assert_same_forest(regressor().fit({"v": ["?", *AMOUNTS[1:].tolist()]}, Y), clean)
    assert_same_forest(regressor().fit(pl.DataFrame({"v": spoilt(AMOUNTS, "?")}), Y), clean)
    batches = [({"v": spoilt(AMOUNTS[:99], "?")}, Y[:99]), ({"v": AMOUNTS[99:]}, Y[99:])]
    assert_same_forest(regressor().fit(Dataset.from_batches(lambda: batches)), clean)


def test_batches_of_datetimes_and_of_text():
    batches = [({"v": DAYS[:99]}, Y[:99]), ({"v": DAYS[99:].strftime("%d.%m.%Y")}, Y[99:])]
    assert_same_forest(
        regressor().fit(Dataset.from_batches(lambda: batches)), regressor().fit({"v": DAYS}, Y)
    )


def test_zones_and_months():
    schema = learnt({"v": ["2021-03", "2021-04"]}, 2)
    assert_array_equal(features({"v": ["1970-01-02", "1970-01"]}, schema)[:, 0], [86400, 0])
    assert features({"v": "1970-01-01T01:00:30+01:00"}, schema)[0, 0] == 30


@pytest.mark.parametrize(
    ("values", "cell"),
    [
        ([f"{v:,.2f}" for v in AMOUNTS], "'1,0"),
        ([f"{v:.2f}".replace(".", ",") for v in AMOUNTS], "'10"),
        ([f"${v}" for v in AMOUNTS], r"'\$"),
        ([f"{v}%" for v in AMOUNTS], "%'"),
        ([f"{v:,.0f}".replace(",", ".") for v in AMOUNTS], r"'1\.0"),
        ([f"{v} kg" for v in AMOUNTS], "kg'"),
        ([f"USD {v}" for v in AMOUNTS], "'USD"),
        ([f"Rs. {v}" for v in AMOUNTS], "'Rs"),
        ([f"${v}/mo" for v in AMOUNTS], "/mo'"),
        ([f"{v} kWh/m2" for v in AMOUNTS], "/m2'"),
        ([f"{v} Square Feet" for v in AMOUNTS], "Feet'"),
        ([f"PT{k}M" for k in range(300)], "'PT0M'"),
        (list(DAYS.strftime("%mh%d")), "'01h01'"),
        (list(DAYS.strftime("%m:%d:00+01:00")), "'01:01:00"),
        ([f"\u2212{v}" for v in AMOUNTS], "'\u2212"),
        ([f"1,23,{k:03d}" for k in range(300)], "'1,23,000'"),
        (["a", "b", "c", "d", "e", *map(str, AMOUNTS[5:])], "'a'"),
        (spoilt(AMOUNTS, "see note"), "'see note'"),
        ([f"{v:.0f}kg" for v in AMOUNTS], "kg'"),
        ([f"{v:.0f}m" for v in AMOUNTS], "m'"),
        ([f"{v:.0f} sq ft" for v in AMOUNTS], "ft'"),
        ([f"{v:.0f}rpm" for v in AMOUNTS], "rpm'"),
        ([f"{v:.0f}g" if v < 1000 else f"{v / 1000:.1f}kg" for v in AMOUNTS], "g'"),
        ([f"{k // 60}h {k % 60}m" for k in range(300)], "'0h 0m'"),
        ([f"PT{k // 60}H{k % 60}M" for k in range(300)], "'PT0H0M'"),
        ([f"{k // 12}'{k % 12}\"" for k in range(300)], "0"),
        ([f"{k % 60}:10" if k < 60 else f"{k // 60}:{k % 60:02}:10" for k in range(300)], "'0:10'"),
        ([f"{k // 20}.{k % 20 + 1}" for k in range(300)], "'0.1' and '0.10'"),
        ([f"{1 + k % 12}/{1 + k // 25}/2021" for k in range(300)], "'1/10/2021'.*day first or month first"),
        (["01/02/2021", "01/03/2021"] * 150, "'01/02/2021'"),
        (DAYS.strftime("%y-%m-%d"), "day first or year first"),
        ([f"{15 + k % 5}-{1 + k % 12:02}-01" for k in range(300)], "day first or year first"),
        ([*DAYS[1:].strftime("%d/%m/%Y"), "12/31/2021"], "'12/31/2021'"),
        (pd.date_range("1950", periods=300, freq="50D").strftime("%d/%m/%y"), "century"),
        (DAYS.strftime("%Y-%m-%d 10:00:00 EST"), "EST'"),
        (DAYS.strftime("%d. März %Y").str.replace("2021", "202") + RNG.choice(list("012"), 300), "März"),
        (spoilt(DAYS.date, "2021-01-01T00:00+02:00"), "time zone"),
        (spoilt(DAYS.date, "2021-02-30"), "'2021-02-30'"),
    ],
)
def test_what_cannot_be_read_for_certain_is_named(values, cell):
    with pytest.raises(ValueError, match=f"column 'v'.*{cell}.*categorical_features"):
        learnt({"v": values}, 300)
    assert learnt({"v": values}, 300, categorical_features=["v"]).columns[0].kind == "category"
    assert learnt(pd.DataFrame({"v": pd.Categorical(values)})).columns[0].kind == "category"


@pytest.mark.parametrize(
    "values",
    [
        [f"{k * 37 % 2000:05d}" for k in range(300)],
        spoilt([90000 + k % 100 for k in range(300)], "N/A"),
        [str(10**17 + k) for k in range(300)],
        [str(k % 50) for k in range(300)],
        [f"{250 + k % 99}.{k % 7}" if k % 9 else f"V{k}" for k in range(300)],
        ["1", "2", "3", "4+"] * 75,
        ["NA", "EU", "AS"] * 100,
        ["2009-10", "2010-11", "2011-12"] * 100,
        [f"{k % 5}.{k % 7}.{k % 3}" for k in range(300)],
        [f"{1 + k % 3}_{1 + k % 4}_1{k % 2}" for k in range(300)],
        [f"{1 + k % 11}_{1 + k % 12}_{10 + k % 7}" for k in range(300)],
        [f"{10 + k % 9}-box-{10 + k % 7}" for k in range(300)],
        [f"2021_{k}" for k in range(300)],
        ["1.1", "1.10", "1.2"] * 100,
        ["250", "250.0", "401"] * 100,
        ["3.13.11", "3.12.10"] * 150,
        ["S", "M", "2XL", "3XL"] * 75,
        ["March", "May", "Monday"] * 100,
        [f"{k}th Ave" if k % 3 else f"{k}st St" for k in range(300)],
        [f"{k} {('Elm', 'Oak', 'main st', 'May St')[k % 4]}" for k in range(300)],
        [f"{1 + k // 6}{'ABCDEF'[k % 6]}" for k in range(300)],
        [f"{1000 + k}M" for k in range(300)],
        [f"MAR{1000 + k}" for k in range(300)],
        [f"{k}@example.org" for k in range(300)],
        [f"{10 + k % 89}-{10 + k % 83}-{10 + k % 79}" for k in range(300)],
        [f"{10000 + k}-{1000 + k}" for k in range(300)],
        spoilt([10000 + k % 100 for k in range(300)], "1234B"),
        [f"{day} 10:00 a user logged in" for day in DAYS.date],
        ["1" * 100_000 + f"x{k % 40}" for k in range(300)],
    ],
)
def test_codes_stay_categories(values):
    assert learnt({"v": values}, 300).columns[0].kind == "category"


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize(("low", "cell"), [(1000, "?"), (52000, "?"), (60, "60"), (60, "online")])
def test_the_target_tells_repeated_quantities_from_codes(low, cell, labels, device):
    rng = np.random.default_rng(1)
    steps = rng.integers(150, size=900)
    X = {"v": spoilt(low + steps, cell)}

    def kind(effect):
        y = effect + 0.3 * rng.normal(size=900)
        return prepared(X, y > 0 if labels else y, labels=labels, device=device).schema.columns[0].kind

    assert kind(rng.normal(size=150)[steps]) == kind(0) == "category"
    if cell == "online":
        with pytest.raises(ValueError, match=r"column 'v'.*'online'"):
            kind(np.sin(steps / 20))
    else:
        assert kind(np.sin(steps / 20)) == "number"


def test_levels_match_but_for_case_and_outer_spaces_where_that_is_unambiguous():
    schema = learnt({"v": ["Oslo", "ab", "AB", "Straße"]}, 4)
    asked, codes = [" oslo\t", "STRASSE", "AB", "Ab", "Os lo"], [1, 2, 0, np.nan, np.nan]
    assert_array_equal(features({"v": asked}, schema)[:, 0], codes)
    assert_array_equal([features({"v": value}, schema)[0, 0] for value in asked], codes)


MOMENTS = pd.Timestamp("2023-01-01") + pd.to_timedelta(RNG.integers(700 * 86400, size=300), "s")
SPELLINGS = [
    *("%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y. %m. %d.", "%Y年%m月%d日", "%b %Y", "%m/%Y", "%m-%Y"),
    *("%d.%m.%Y", "%m/%d/%Y", "%d-%m-%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y"),
    *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%d%b%Y", "%A, %B %d, %Y", "%Y-%b-%d", "%b. %d, %y"),
    *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%B %d, %Y at %I:%M %p", "%d.%m.%Y, %H:%M"),
    *("%d%b%Y:%H:%M:%S", "%Y%m%dT%H%M%S", "%Y%m%d%H%M%S", "%Y-%m-%d %H:%M:%S UTC"),
    *("%a, %d %b %Y %H:%M:%S -0330", "%a %b %d %H:%M:%S +0200 %Y"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_with_one_reading_are_read_as_strptime_reads_them(spelling):
    texts = [moment.strftime(spelling) for moment in MOMENTS]
    with_zone = spelling.replace("-0330", "%z").replace("+0200", "%z")
    dates = [dt.datetime.strptime(text, with_zone) for text in texts]
    seconds = [date.replace(tzinfo=date.tzinfo or dt.UTC).timestamp() for date in dates]
    schema = learnt({"v": texts}, 300)
    assert_array_equal(features({"v": texts}, schema)[:, -1], seconds)
    assert [features({"v": text}, schema)[0, -1] for text in texts[:20]] == seconds[:20]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["21:52:40", "0:00:01.5", "36:00:00", "-0:01:00", "?"], [78760, 1.5, 129600, -60, np.nan]),
        (["9:05", "23:59"], [32700, 86340]),
        (["12:30 AM", "12:30 p.m.", "9pm"], [1800, 45000, 75600]),
        (["2 days 00:00:03", "1 day, 0:00:00", "-1 days +23:00:00"], [172803, 86400, -3600]),
        (["1:23.5", "0:59.25"], [83.5, 59.25]),
        (["1970Q2", "Q1 1971", "1970-W02", "January 2nd, 1970"], np.array([90, 365, 4, 1]) * 86400),
        (["01/01/1970", "01/01/1971"], [0, 365 * 86400]),
        (["1970_01_02", "1970년 01월 03일"], [86400, 2 * 86400]),
        (["0.0", "-0.0", "0", " 1.5", "1.5"], [0, 0, 0, 1.5, 1.5]),
    ],
)
def test_times_durations_and_periods(texts, values):
    assert_array_equal(features({"v": texts}, learnt({"v": texts}, len(texts)))[:, -1], values)


@pytest.mark.parametrize(("spelling", "meant"), [("%d/%m/%Y", "2021-04-03"), ("%m/%d/%Y", "2021-03-04")])
def test_the_reading_found_in_training_is_kept(spelling, meant, tmp_path):
    texts, clean = list(DAYS.strftime(spelling)), regressor().fit({"v": DAYS}, Y)
    batches = [({"v": texts[:9]}, Y[:9]), ({"v": texts[9:]}, Y[9:])]  # the first alone is ambiguous
    regressor().fit(Dataset.from_batches(lambda: batches)).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert_same_forest(model, clean)
    for container in (dict, pd.DataFrame, pl.DataFrame, pa.table):
        assert model.predict(container({"v": ["03/04/2021"]})) == clean.predict({"v": meant})
    with pytest.raises(ValueError, match=r"column 'v' held datetimes \(\w+ first\)"):
        model.predict({"v": ["13/01/2021", "01/13/2021"]})
    with pytest.raises(ValueError, match=r"column 'v'.*'03/04/2021'"):
        clean.predict({"v": "03/04/2021"})


@pytest.mark.parametrize("convert", [str, dt.datetime.fromisoformat])
def test_rows_with_and_without_a_zone_are_read_together_as_they_are_alone(convert):
    rows = {"v": [convert("1970-01-02"), convert("1970-01-01T03:00+02:00")]}
    assert_array_equal(features(rows, learnt({"v": DAYS}, 300))[:, -1], [86400, 3600])
    with pytest.raises(ValueError, match="had a time zone in training"):
        features(rows, learnt({"v": DAYS.tz_localize("Europe/Oslo")}, 300))


def test_an_array_of_text_keeps_codes_apart():
    X = np.array([["1.1"], ["1.10"], ["1.2"]])
    schema = learnt(X)
    assert [features(X[k : k + 1], schema)[0, 0] for k in range(3)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (["other", *["0.5", "1.5", "2.5"] * 33], {}),
        (["1.10", *["1.1", "1.2", "1.3"] * 33], {}),
        ([*"abcd", *map(str, AMOUNTS[:48].tolist() * 2)], {}),
        (["13/01/2021", *["01/02/2021", "03/04/2021", "05/06/2021"] * 33], {}),
        (["closed", *["09:00", "10:00", "11:00"] * 33], {}),
        (["other", *[1, 2, 3] * 33], {"categorical_features": ["v"]}),
    ],
)
def test_every_fold_reads_text_as_a_fit_on_the_whole_table_does(values, options):
    model, X = regressor(**options), {"v": values}
    result = cross_validate(model, X, Y[:100], cv=3)
    kind = model.fit(X, Y[:100]).schema_.columns[0].kind
    assert [fold.schema_.columns[0].kind for fold in result.models] == [kind] * 3
    assert np.isfinite(result.predictions).all()


def test_columns_describe_themselves():
    X = {"a": AMOUNTS, "b": DAYS.strftime("%d.%m.%Y"), "c": ["x", "y"] * 150, "e": [None] * 300}
    assert [c.describe() for c in learnt(X | {"f": [f"id{k}" for k in range(300)]}, 300).columns] == [
        ("number", "given as numbers"),
        ("datetime, with weekday, day of month", "text that spells datetimes, day first"),
        ("category", "2 levels"),
        ("unused", "every training value was missing"),
        ("category, by target statistics", "300 levels"),
    ]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"0139:-/., +tzh²٣", "12", "2024", "mar", "pm", "days", "q1"])).map("".join))
def test_any_text_is_read_as_its_kind_or_not_at_all(text):
    for kind, cls in [("number", float), ("datetime", dt.datetime), ("duration", dt.timedelta)]:
        assert all(isinstance(read_cell(text, kind, form), cls | None) for form in TEXT_FORMS[kind])
