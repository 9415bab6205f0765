"""Input that is on a GPU stays there, and gives the model that host input gives."""

import contextlib
import importlib

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpugbdt import cross_validate
from gpugbdt.backends.tables import as_float64
from tests.data.common import classifier, prepared, regressor
from tests.helpers import Tensor, assert_same_forest, make_table


def table(n_rows):
    X, y = make_table(n_rows, 4, classes=3, dtype=np.float32)
    X[:, 2] = np.arange(n_rows) * 7 % 300
    return X, 10 * y - 3, (np.arange(n_rows) % 4).astype(np.float32)


@pytest.mark.parametrize("wrap", [lambda array: array, Tensor], ids=["cupy", "dlpack"])
@pytest.mark.parametrize(
    "make",
    [regressor, lambda **p: classifier(categorical_features=[1, 2], class_weight="balanced", **p)],
    ids=["numbers", "categories"],
)
@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_the_same_model_as_from_the_host(cupy, wrap, make, device):
    host = table(900)
    inputs = tuple(wrap(cupy.asarray(array)) for array in host)
    expected = make(n_estimators=2).fit(*host, eval_set=[host])
    model = make(n_estimators=2, device=device).fit(*inputs, eval_set=[inputs])
    assert_same_forest(model, expected)
    assert model.evals_result_ == expected.evals_result_
    assert_array_equal(model.predict(inputs[0]).get(), expected.predict(host[0]))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float16, bool])
def test_other_types(cupy, dtype):
    k = np.arange(300)[:, None] % 20
    X = (k + 2**62 if np.dtype(dtype).itemsize == 8 else k).astype(dtype)
    model = regressor(device="cuda").fit(cupy.asarray(X), cupy.asarray(k[:, 0]))
    assert_array_equal(model.predict(cupy.asarray(X)).get(), regressor().fit(X, k[:, 0]).predict(X))


def test_float32_denormals_are_kept(cupy):
    values = np.float32([1e-45, -3e-40, 0, -1.5, np.nan, np.inf])
    assert_array_equal(as_float64(cupy.asarray(values)).get(), values.astype(np.float64))


def test_no_rows_visit_the_host(machine):
    import cupy

    X, y, weight = map(cupy.asarray, table(200_000))
    before = machine.bytes_to_host
    prepared(X, y, weight, device="cuda", labels=True, categorical_features=[1, 2], class_weight="balanced")
    assert machine.bytes_to_host - before < 100_000


def test_input_on_a_gpu_that_is_not_the_current_one(machine):
    import cupy

    X, y, weight = table(900)
    with cupy.cuda.Device(1):
        inputs = [cupy.asarray(array) for array in (X, y, weight)]
    model = regressor(device="auto", categorical_features=[1, 2]).fit(*inputs)
    assert model.device_ == "cuda:1"
    expected = regressor(categorical_features=[1, 2]).fit(X, y, weight)
    assert_array_equal(model.predict(inputs[0]).get(), expected.predict(X))


@pytest.mark.parametrize("categorical", [None, [1]])
def test_cupy_sparse(cupy, categorical):
    sparse = pytest.importorskip("cupyx.scipy.sparse", reason="the emulator has no sparse matrices")
    X, y = make_table(900, 40, missing=0)
    X = np.where(X > 1.8, X, 0)
    model = regressor(device="cuda", categorical_features=categorical).fit(
        sparse.coo_matrix(cupy.asarray(X)), y
    )
    expected = regressor(categorical_features=categorical).fit(X, y)
    assert_array_equal(model.predict(sparse.csr_matrix(cupy.asarray(X))).get(), expected.predict(X))


@pytest.mark.parametrize("make", [regressor, classifier])
def test_score_takes_the_sparse_target_that_fit_takes(cupy, make):
    X, y = make_table(100, 3, classes=3)
    y = np.stack([y > 0, y > 1], axis=1).astype(np.float32)
    sparse = scipy.sparse.csr_matrix(y)
    with contextlib.suppress(ImportError):  # the emulator has no sparse matrices
        sparse = importlib.import_module("cupyx.scipy.sparse").csr_matrix(sparse)
    model = make().fit(X, sparse)
    assert model.score(X, sparse) == model.score(X, y)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("make", [regressor, lambda **p: classifier(categorical_features=[2], **p)])
def test_cross_validation_returns_host_arrays(cupy, make, device):
    host = table(200)
    expected, found = (
        cross_validate(make(n_estimators=2, max_depth=2, device=place), X, y, sample_weight=weight, cv=2)
        for place, (X, y, weight) in [("cpu", host), (device, map(cupy.asarray, host))]
    )
    assert_array_equal(found.predictions, expected.predictions, strict=True)
    assert_array_equal(found.scores, expected.scores)


@pytest.mark.parametrize(("trained", "given"), [("f4", "f4"), ("f4", "f8"), ("f8", "f4")])
def test_denormal_values_find_their_levels(cupy, trained, given):
    X = np.tile([0, 1e-45, 3e-40, -2e-39, 1], 20)[:, None]
    model = regressor(categorical_features=[0]).fit(X.astype(trained), np.arange(100) % 5)
    rows = X[:5].astype(given)
    found = model.predict(cupy.asarray(rows), offset=np.zeros(5))  # an offset rules out the shortcut
    assert_array_equal(found.get(), model.predict(rows))
    assert len(np.unique(found.get())) == 5


def test_float32_values_find_whole_levels_that_float32_cannot_tell_apart(cupy):
    X = np.tile(2**24 + np.array([3, 4, 9]), 40)[:, None]
    model = regressor(categorical_features=[0]).fit(X, np.tile([0.0, 5.0, 1.0], 40))
    rows = np.float32([[2**24 + 4]])
    found = model.predict(cupy.asarray(rows), offset=np.zeros(1))  # an offset rules out the shortcut
    assert_array_equal(found.get(), model.predict(X[1:2]))


LABELS = {
    "gaps": np.array([7, -128, 127], np.int8),
    "flags": np.array([True, False]),
    "whole floats": np.array([2, 0, 1], ">f4"),
    "denormals": np.float32([0, 1e-45, 1]),
    "negative zero": np.array([-0.0, 1]),
    "large": np.array([0, 2**63 + 1, 2**63], np.uint64),
}


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_host_labels_equal_numpys_distinct_values(cupy, place, name):
    y = np.tile(LABELS[name], 20)
    X = np.arange(len(y))[:, None] % len(LABELS[name])
    model = classifier(device=place, n_estimators=5, max_depth=2).fit(X, y)
    assert_array_equal(model.classes_, np.unique(y).astype(y.dtype.newbyteorder("=")), strict=True)
    assert_array_equal(model.predict(X), y)


def test_usual_labels_need_no_sort(machine, monkeypatch):
    X, y, _ = table(900)
    sizes, unique = [], np.unique
    monkeypatch.setattr("cupy.unique", None)
    monkeypatch.setattr(np, "unique", lambda a, **kw: sizes.append(len(a)) or unique(a, **kw))
    prepared(X[:, :1], y, device="cuda", labels=True)
    assert 0 < max(sizes) <= 3
