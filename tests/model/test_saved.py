"""Files that released versions wrote still open, whole. They are never rewritten.

`python -m tests.model.test_saved` writes the files of a new format version.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpugbdt
from gpugbdt.model.file import FORMAT_VERSION
from tests.data.derived.common import recipe

SAVED = Path(__file__).with_name("saved")
ROW = np.arange(120)
TABLE = pd.DataFrame(
    {
        "x": np.where(ROW % 11, ROW * 37 % 101 / 8, np.nan),
        "few": np.array(["a", "é", None], object)[ROW % 3],
        "many": [f"shop {i * 7 % 40}" for i in ROW],
        "id": 2**60 + ROW % 5,
        "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(ROW * 13 % 29, "D"),
    }
)
Y = ROW * 37 % 101 / 20 + 2 * (ROW % 3 == 1) + ROW % 5 + (ROW * 7 % 40 < 20) + ROW * 13 % 29 / 9
LABELS = np.array(["low", "mid", "top"])[np.digitize(Y, [6, 9])]
SMALL = {"n_estimators": 3, "max_depth": 4}
MODELS = {
    "classifier": (gpugbdt.GBDTClassifier(**SMALL, class_weight={"low": 2.0}), LABELS, {}, "predict_proba"),
    "quantiles": (gpugbdt.GBDTRegressor(**SMALL, loss="quantile", quantile=[0.1, 0.9]), Y, {}, "predict"),
    "intervals": (gpugbdt.GBDTIntervalRegressor(**SMALL, loss="poisson"), Y, {}, "predict_interval"),
    "ranker": (gpugbdt.GBDTRanker(**SMALL), Y // 4, {"qid": ROW % 6}, "predict"),
    "forest": (gpugbdt.RandomForestClassifier(**SMALL), LABELS, {}, "predict_proba"),
}
FIRST_VERSION = dict.fromkeys(MODELS, 1)
DERIVED = recipe(
    [
        ("centred", [0, 2], 1.0),
        ("&", [1, 2], 1.0),
        ("/", [3, 0], 1.0),
        ("+", [5, 0], -0.5),
        ("*", [0, 3], 1.0),
    ],
    ["x", "few", "many"],
    rounds=3,
)
TIMES = {"event": ROW % 4 > 0, "time": Y + 1}
MODELS |= {
    "derived": (gpugbdt.GBDTRegressor(recipe=DERIVED, max_depth=4), Y, {}, "predict"),
    "cox": (gpugbdt.GBDTSurvival(**SMALL), TIMES, {}, "predict_time"),
    "aft": (gpugbdt.GBDTSurvival(**SMALL, loss="aft"), TIMES, {}, "predict_time"),
    "student": (
        gpugbdt.GBDTDistributionRegressor(**SMALL, distribution="student_t"),
        Y,
        {},
        "predict_parameters",
    ),
}


WORDS = np.array(["tea", "was", "fresh", "stale", "box", "came", "late", "today", "très", "bon", "好"])
DIARY = pd.DataFrame(
    {
        "note": [" ".join(WORDS[[i % 11, i % 7, i % 5, i % 3]]) for i in range(600)],
        "at": pd.date_range("2021-01-01", periods=600, freq="23h", tz="Europe/Oslo"),
        "due": pd.date_range("2021-01-01", periods=600)[np.arange(600) * 7 % 600].strftime("%d/%m/%Y"),
    }
)
DIARY_Y = 3.0 * DIARY.note.str.contains("stale") + DIARY["at"].dt.hour / 8 + np.arange(600) * 7 % 600 / 200
NEWEST = max(int(path.name[1:].partition("-")[0]) for path in SAVED.glob("*.gbdt"))


@pytest.mark.parametrize(
    ("name", "version"), [(n, v) for n in MODELS for v in range(FIRST_VERSION.get(n, 3), NEWEST + 1)]
)
def test_a_released_file_predicts_as_it_did(name, version):
    given, _, _, method = MODELS[name]
    model = gpugbdt.load(SAVED / f"v{version}-{name}.gbdt", device="cpu")
    assert type(model) is type(given)
    assert (model.n_estimators, model.max_depth) == (given.n_estimators, 4)
    assert list(model.feature_names_in_) == list(TABLE)
    expected = np.load(SAVED / f"v{version}-{name}.npy")
    np.testing.assert_array_equal(getattr(model, method)(TABLE), expected, strict=True)


@pytest.mark.parametrize("version", range(4, NEWEST + 1))
def test_a_released_file_with_words_and_a_calendar_predicts_as_it_did(version):
    model = gpugbdt.load(SAVED / f"v{version}-diary.gbdt", device="cpu")
    np.testing.assert_array_equal(model.predict_interval(DIARY), np.load(SAVED / f"v{version}-diary.npy"))
    note, at, due = model.schema_.columns
    assert note.added and "time of day" in at.calendar and due.text_form == "day first"
    assert "latest rows" in model.summary().held_out


def test_a_file_of_version_1_still_takes_unseen_levels_for_missing_and_matches_exactly():
    old, new = (gpugbdt.load(SAVED / f"v{version}-intervals.gbdt") for version in (1, 2))
    missing, respelt, known = (TABLE.assign(few=value) for value in (None, " É", "é"))
    np.testing.assert_array_equal(old.predict(respelt), old.predict(missing))
    np.testing.assert_array_equal(new.predict(respelt), new.predict(known))
    assert (old.predict(known) != old.predict(missing)).any()


@pytest.mark.parametrize("name", ["classifier", "quantiles"])
def test_a_file_of_version_1_can_be_continued(name):
    model, (_, y, _, method) = gpugbdt.load(SAVED / f"v1-{name}.gbdt"), MODELS[name]
    stages = getattr(model.set_params(warm_start=True, n_estimators=5).fit(TABLE, y), f"staged_{method}")
    np.testing.assert_allclose(list(stages(TABLE))[2], np.load(SAVED / f"v1-{name}.npy"), atol=0.5)
    assert model.n_estimators_ == 5


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_from_before_recipes_can_be_frozen(version):
    model = gpugbdt.load(SAVED / f"v{version}-classifier.gbdt").frozen().fit(TABLE, LABELS)
    expected = clone(MODELS["classifier"][0]).fit(TABLE, LABELS)
    np.testing.assert_array_equal(model.predict_proba(TABLE), expected.predict_proba(TABLE))


if __name__ == "__main__":
    for name, (model, y, more, method) in MODELS.items():
        path = SAVED / f"v{FORMAT_VERSION}-{name}.gbdt"
        if not path.exists():
            model.fit(TABLE, y, **more).save(path)
            np.save(path.with_suffix(".npy"), getattr(model, method)(TABLE))
    if not (path := SAVED / f"v{FORMAT_VERSION}-diary.gbdt").exists():
        model = gpugbdt.GBDTIntervalRegressor(effort="fast", learning_rate=0.5, max_depth=3)
        model.fit(DIARY[:500], DIARY_Y[:500]).save(path)
        np.save(path.with_suffix(".npy"), model.predict_interval(DIARY))
