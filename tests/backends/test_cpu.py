"""What only the CPU backend has: threads, chunks, histogram slots and windows."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features

from gpugbdt.backends.cpu import native, workspace
from gpugbdt.backends.devices import choose_backend
from tests.backends.test_growth import CASES, FEW_BINS, Case, assert_same_growth

ROOT = Path(__file__).parents[2]
LARGE = {
    "shared nodes": Case(rows=40_001, features=5, held_out=3000, rules={"subsample": 0.7, "min_rows": 9}),
    "listed": Case(rows=30_001, features=40, common=0.9, categorical=True, rules={"max_leaves": 9}),
    "tiles": Case(rows=9001, features=70, rules={"features_per_tree": 30, "features_per_node": 20}),
    "bundles in tiles": Case(
        rows=9001, features=230, n_bins=FEW_BINS, rules={"gradients": 2, "max_depth": 3}
    ),
    "batches": Case(rows=17_003, features=27, n_bins=(256, 70), rules={"max_depth": 7}),
    "batches of planes": Case(rows=17_003, features=16, n_bins=(256, 70), rules={"gradients": 4}),
    "listed planes": Case(rows=30_001, features=40, common=0.9, rules={"gradients": 5, "max_depth": 2}),
}


@pytest.mark.parametrize("threads", [1, 3, 7])
@pytest.mark.parametrize("name", [*LARGE, "several trees", "bagged", "deep"])
def test_threads_change_nothing(name, threads):
    assert_same_growth(choose_backend("cpu", threads), (CASES | LARGE)[name], sparse=False)


@pytest.mark.parametrize("sparse", [False, True])
def test_few_histogram_slots_change_nothing(monkeypatch, sparse):
    monkeypatch.setattr(workspace, "_HISTOGRAM_BYTES", 0)
    monkeypatch.setattr(workspace, "_SPLITS_AT_ONCE", 4)
    assert_same_growth(
        choose_backend("cpu", 3), Case(rows=20_001, features=4, rules={"max_depth": 6}), sparse
    )


def test_an_arrays_address_is_numpys_own():
    values = np.arange(24.0).reshape(4, 6)
    for view in values, values[1:, ::-2], values.T[2], values[:0], np.broadcast_to(values[3], (2, 6)):
        assert native.address_of(view) == view.ctypes.data


_ON_AVX2 = """
import numpy as np
from gpugbdt import GBDTClassifier
from tests.helpers import assert_same_forest, make_table

X, y = make_table(3000, classes=3)
settings = {"n_estimators": 2, "max_depth": None, "min_child_weight": 0, "min_samples_leaf": 1}
y[::3] = y[::-3]  # noise, for trees of more than 256 leaves
cpu, reference = (GBDTClassifier(device=d, **settings).fit(X, y) for d in ("cpu", "portable"))
assert_same_forest(cpu, reference)
assert np.diff(cpu.forest_.starts).max() > 512
assert np.array_equal(cpu.predict_proba(X), reference.predict_proba(X))
"""


@pytest.mark.skipif(not get_host_cpu_features().get("avx2"), reason="needs x86 with AVX2")
def test_narrower_vectors_change_nothing():
    target = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2"}
    subprocess.run([sys.executable, "-c", _ON_AVX2], env=os.environ | target, cwd=ROOT, check=True)
