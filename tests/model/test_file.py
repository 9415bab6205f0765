"""Saving, loading, and refusing bad files."""

import datetime as dt
import os
import pickle
import struct
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from gpugbdt import GBDTClassifier, GBDTRegressor, load
from gpugbdt.model import file
from tests.helpers import assert_same_forest, make_table


@pytest.fixture(scope="module")
def fitted():
    X, y = make_table(classes=3)
    y = np.array(["a", "é", "c"])[y]
    model = GBDTClassifier(n_estimators=4, max_depth=3, subsample=0.9, random_state=5, device="cpu")
    return model.fit(X, y, eval_set=[(X, y)]), X


@pytest.fixture
def path(fitted, tmp_path):
    fitted[0].save(tmp_path / "model.gbdt")
    return tmp_path / "model.gbdt"


def test_the_estimator_comes_back_whole(fitted, path):
    model, X = fitted
    for copy in (load(path, device="cpu"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is GBDTClassifier
        assert copy.get_params() == model.get_params()
        assert vars(copy).keys() == vars(model).keys()
        assert copy.evals_result_ == model.evals_result_
        assert_same_forest(copy, model)
        np.testing.assert_array_equal(copy.predict(X), model.predict(X), strict=True)


def test_plain_values_survive(tmp_path):
    content = {
        ("a", 1): [None, True, 2**70, -0.0, float("inf"), "\ud800", b"\xff", Decimal("1.10"), {3}],
        dt.date(2020, 1, 2): (dt.datetime(2020, 1, 2, tzinfo=dt.UTC), dt.timedelta(1, 2, 3), np.float32(0.1)),
        "arrays": [
            np.array([[1, "x"]], object),
            np.array(["2020"], "M8[ns]"),
            np.empty((0, 2)),
            np.eye(2)[::-1],
        ],
    }
    file.write(tmp_path / "values", content)
    assert repr(file.read(tmp_path / "values")) == repr(content)


def test_any_truncated_or_altered_file_is_refused(path):
    whole = path.read_bytes()

    @given(st.integers(0, len(whole) - 1), st.integers(0, 7))
    def check(at, bit):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"truncated|not a gpugbdt model|newer"):
                load(path)

    check()


def test_a_newer_file_says_to_upgrade(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:8] + struct.pack("<I", file.FORMAT_VERSION + 1) + whole[12:])
    with pytest.raises(ValueError, match="Upgrade gpugbdt"):
        load(path)


@pytest.mark.parametrize(
    ("name", "value"),
    [("left", 0), ("left", 10**6), ("left", 2), ("left", -1), ("feature", 6), ("feature", -2), ("starts", 1),
     ("output", 3), ("output", -1), ("category_set", 0), ("threshold", np.nan), ("base", np.inf)],
)  # fmt: skip
def test_bad_indices_are_refused_even_under_a_good_checksum(path, name, value):
    content = file.read(path)
    content["fitted"]["forest_"][name][0] = value
    file.write(path, content)
    with pytest.raises(ValueError, match="not valid"):
        load(path)


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before, other = path.read_bytes(), GBDTRegressor(n_estimators=1).fit(*make_table())
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*model\.gbdt"):
        other.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_plain_columns_take_little_room(tmp_path):
    X = scipy.sparse.eye_array(20, 20_000, format="csr")
    model = GBDTRegressor(n_estimators=2).fit(X, np.arange(20))
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 20 * X.shape[1]
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
