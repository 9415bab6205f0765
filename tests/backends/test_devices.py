"""Which device "auto" takes."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpugbdt import Dataset, GBDTRegressor, RandomForestRegressor
from gpugbdt.backends import cuda, devices
from tests.helpers import make_table

TINY = """
import sys, numpy as np, gpugbdt
X = np.arange(2000.0).reshape(-1, 2)
gpugbdt.GBDTRegressor(n_estimators=3).fit(X, X[:, 0]).predict(X)
assert "cupy" not in sys.modules
"""


def test_a_tiny_job_does_not_import_cupy():
    subprocess.run([sys.executable, "-c", TINY], check=True)


def test_starting_a_gpu_takes_a_larger_job_than_using_it(cupy, monkeypatch):
    monkeypatch.setattr(cuda, "_opened", {})
    jobs = [(1e5, 10_000), (1e6, 10), (1e6, 100), (1e6, 10), (1e5, 10_000)]
    chosen = [devices.choose_backend("auto", steps=steps, rounds=rounds).name for steps, rounds in jobs]
    assert chosen == ["cpu", "cpu", "cuda:0", "cuda:0", "cpu"]
    assert devices.choose_backend("cuda", steps=1).name == "cuda:0"


@pytest.fixture
def low_threshold(cupy, monkeypatch):
    monkeypatch.setattr(devices, "_STEPS_PER_ROUND", 200)
    cuda.open_gpu(0)


KINDS = {
    "array": lambda X, y: (X, y),
    "frame": lambda X, y: (pd.DataFrame(X), y),
    "lists": lambda X, y: (X.tolist(), y),
    "dict": lambda X, y: ({"a": X[:, 0], "b": X[:, 1]}, y),
    "sparse": lambda X, y: (scipy.sparse.csr_array(np.c_[X, 0 * X]), y),
    "dataset": lambda X, y: (Dataset(X, y),),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("estimator", [GBDTRegressor, RandomForestRegressor])
def test_a_fit_counts_its_values(low_threshold, estimator, kind):
    X, model = np.random.default_rng(0).normal(size=(100, 2)), estimator(n_estimators=1, max_depth=1)
    assert [model.fit(*KINDS[kind](X[:n], X[:n, 0])).device_ for n in (99, 100)] == ["cpu", "cuda:0"]


def test_tiny_device_input_stays_there(cupy):
    X, y = map(cupy.asarray, make_table(20))
    for data in (X, y), (Dataset(X, y),):
        assert GBDTRegressor(n_estimators=1).fit(*data).device_ == "cuda:0"


def test_prediction_counts_trees_and_explanation_nodes(machine, low_threshold):
    X, y = make_table(100)
    model = GBDTRegressor(n_estimators=2, max_depth=1).fit(X, y)

    def launches(method, n_rows):
        before = machine.launches
        method(X[:n_rows])
        return machine.launches > before

    assert [launches(model.predict, n) for n in (99, 100)] == [False, True]
    assert [launches(model.explain, n) for n in (33, 34)] == [False, True]
