"""Prediction from shared memory against the portable walk."""

import dataclasses

import numpy as np
import pytest

from gpugbdt.backends.cuda import open_gpu, streaming
from gpugbdt.backends.devices import choose_backend
from tests.backends.test_operations import AWKWARD, random_forest
from tests.emulator import machine


def numeric_forest(rng, sizes, n_features, thresholds):
    forest = random_forest(rng, sizes, 1, n_features)
    return dataclasses.replace(
        forest,
        threshold=rng.choice(thresholds, len(forest.left)),
        category_set=np.full(len(forest.left), -1),
        sets=forest.sets[:0],
        output=np.arange(len(sizes)) % 2 * 2,  # the middle output has no trees
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("sizes", "n_features", "n_thresholds", "streams"),
    [
        ([1023, 0, 255, 1, 255, 7, 255, 3, 255, 9, 255], 1, 255, True),
        ([30] * 70, 300, 20, True),
        ([1023] * 4, 1, 256, False),
        ([1024, 3], 4, 20, False),
        ([0, 0], 3, 20, False),
    ],
    ids=["full batches", "wide", "too many thresholds", "too large a tree", "no splits"],
)
def test_scores_equal_the_reference(cupy, dtype, sizes, n_features, n_thresholds, streams):
    rng, gpu = np.random.default_rng(0), open_gpu(0)
    thresholds = np.r_[AWKWARD[1:-1], rng.normal(size=n_thresholds - 10)]
    forest = numeric_forest(rng, sizes, n_features, thresholds)
    X = rng.choice(np.r_[thresholds, AWKWARD, [np.nan] * 9], (1100, n_features)).astype(dtype)
    expected = np.full((3, len(X)), 0.1)
    choose_backend("portable").add_scores(forest, X, expected)
    for _ in range(2):  # the first block is walked
        score = cupy.full(expected.shape, 0.1)
        gpu.add_scores(forest, cupy.asarray(X), score)
        np.testing.assert_array_equal(score.get(), expected)
    assert streaming.try_add_scores(gpu, forest, cupy.asarray(X), score) == streams


@pytest.mark.parametrize(("kilobytes", "most_features"), [(64, 320), (227, 1024)], ids=["T4", "H100"])
@pytest.mark.parametrize("beyond", [0, 1])
def test_the_widest_rows_that_shared_memory_takes(cupy, monkeypatch, kilobytes, most_features, beyond):
    """A large GPU runs with a small one's limit too. Nothing else depends on that limit."""
    monkeypatch.setattr(machine, "shared_limit", kilobytes << 10)
    rng, gpu, n_features = np.random.default_rng(0), type(open_gpu(0))(0), most_features + beyond
    if gpu.shared_limit < kilobytes << 10:
        pytest.skip("this GPU has less shared memory")
    gpu.shared_limit = kilobytes << 10
    forest = numeric_forest(rng, [200] * 9, n_features, [0.5])
    forest.feature[forest.left >= 0] = np.arange(1800) % n_features
    X, expected = rng.random((1024, n_features), np.float32), np.zeros((3, 1024))
    score = cupy.zeros(expected.shape)
    for _ in range(2):
        choose_backend("portable").add_scores(forest, X, expected)
        gpu.add_scores(forest, cupy.asarray(X), score)
    np.testing.assert_array_equal(score.get(), expected)
    assert streaming.try_add_scores(gpu, forest, cupy.asarray(X), score) != beyond
