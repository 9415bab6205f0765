"""Saving, loading, and refusing bad files."""

import datetime as dt
import hashlib
import os
import pickle
import struct
import zlib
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


@given(st.integers(0, 2**32), st.sampled_from([1, 3, 600, 70_000]), st.sampled_from([0, 0.5, 1]))
def test_large_arrays_keep_every_bit(tmp_path_factory, seed, distinct, zeros):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "arrays"
    special = np.array([-0.0, np.nan, -np.nan, np.inf, 5e-324]).view(np.uint64)
    bits = rng.choice(np.append(special, rng.integers(0, 2**64, distinct, np.uint64)), (700, 3))
    floats = np.where(rng.random(bits.shape) < zeros, np.uint64(0), bits).view(np.float64)
    arrays = [floats, floats.T, floats[::2, 1], bits.astype(np.int32).T, bits.view(np.float32), bits > 9]
    file.write(path, [*arrays, bits.astype(">i8")])
    for found, given_ in zip(file.read(path), [*arrays, bits.astype(np.int64)], strict=True):
        assert (found.dtype, found.shape, found.tobytes()) == (given_.dtype, given_.shape, given_.tobytes())
        assert found.flags.writeable


def test_a_node_takes_a_third_of_its_45_bytes(tmp_path):
    model = GBDTRegressor(n_estimators=100, max_depth=8, min_child_weight=0).fit(*make_table(3000))
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 15 * len(model.forest_.left)
    assert_same_forest(load(tmp_path / "model"), model)


def test_content_that_compresses_beyond_the_limit_still_opens(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "_FREE_BYTES", 1000)
    file.write(tmp_path / "zeros", np.zeros(100_001, np.int32))
    np.testing.assert_array_equal(file.read(tmp_path / "zeros"), np.zeros(100_001, np.int32), strict=True)


def forged(path, text, data=b"", version=4):
    """A file with a good checksum."""
    if version >= 4:
        text, data = zlib.compress(text), zlib.compress(data, 1)
    body = b"\x89GPUGBDT" + struct.pack("<IQ", version, len(text)) + text + data
    path.write_bytes(body + hashlib.sha256(body).digest())
    return path


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize(
    "text",
    [b"", b"\xff", b"[" * 100_000, b'["list",[' * 60 + b"]]" * 60, b'["code", 1]', b'["decimal", "x"]',
     b'["array", ["O", [1]]]', b'["array", ["<f8", [1000000000000]]]', b'["array", ["(1,,)f8", [1]]]',
     b'["array", ["<f8", ["abc", 100000000000]]]', b'["planes", ["S100000000", [0]]]',
     b'["floats", [["array", ["|b1", [1]]], ["array", ["S4", [1]]]]]', b'["timedelta", [1e99]]'],
    ids=lambda text: text[:30].decode("latin-1"),
)  # fmt: skip
def test_nonsense_under_a_good_checksum_is_refused(tmp_path, text, version):
    with pytest.raises(ValueError, match="not a valid model file"):
        load(forged(tmp_path / "model", text, bytes(8), version))


@pytest.mark.parametrize("part", ["text", "data"])
def test_a_small_file_cannot_fill_the_memory(tmp_path, monkeypatch, part):
    monkeypatch.setattr(file, "_FREE_BYTES", 1000)
    with pytest.raises(ValueError, match="expands to more"):
        load(forged(tmp_path / "model", **{"text": b"1", part: bytes(1 << 20)}))
