"""What only the CPU backend has: threads, chunks, histogram slots and windows."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features

from gpugbdt.backends.cpu.grow import workspace
from gpugbdt.backends.cpu.runtime import compiling, emit
from gpugbdt.backends.cpu.runtime.simd import load, store
from gpugbdt.backends.devices import choose_backend
from gpugbdt.formulas.trace import Float, Int, cast, formula
from tests.backends.test_growth import CASES, FEW_BINS, Case, assert_same_growth

ROOT = Path(__file__).parents[3]
LARGE = {
    "shared nodes": Case(rows=40_001, features=5, held_out=3000, params={"subsample": 0.7, "min_rows": 9}),
    "listed": Case(rows=30_001, features=40, common=0.9, categorical=True, params={"max_leaves": 9}),
    "tiles": Case(rows=9001, features=70, params={"features_per_tree": 30, "features_per_node": 20}),
    "bundles in tiles": Case(
        rows=9001, features=230, n_bins=FEW_BINS, params={"gradients": 2, "max_depth": 3}
    ),
    "batches": Case(rows=17_003, features=27, n_bins=(256, 70), params={"max_depth": 7}),
    "batches of channel pairs": Case(rows=17_003, features=16, n_bins=(256, 70), params={"gradients": 4}),
    "listed channel pairs": Case(
        rows=30_001, features=40, common=0.9, params={"gradients": 5, "max_depth": 2}
    ),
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
        choose_backend("cpu", 3), Case(rows=20_001, features=4, params={"max_depth": 6}), sparse
    )


@pytest.mark.parametrize("name", ["shared nodes", "listed", "several trees", "deep"])
def test_a_call_for_each_step_grows_what_one_call_does(monkeypatch, name):
    monkeypatch.setattr(workspace, "_ONE_CALL_CELLS", 0)
    assert_same_growth(choose_backend("cpu", 3), (CASES | LARGE)[name], sparse=False)


def test_an_arrays_address_is_numpys_own():
    values = np.arange(24.0).reshape(4, 6)
    for view in values, values[1:, ::-2], values.T[2], values[:0], np.broadcast_to(values[3], (2, 6)):
        assert compiling.address_of(view) == view.ctypes.data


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


def test_conversions_by_halves_equal_casts(monkeypatch):
    monkeypatch.setattr(emit, "_lacks_wide_conversions", lambda: True)

    @formula
    def swapped(whole: "Int", real: "Float"):
        return cast(real, "i"), cast(whole, "f")

    swap = emit.inline(swapped)

    @numba.njit
    def swap_all(wholes, reals):
        for at in range(0, len(wholes), 8):
            whole, real = swap(load(wholes, at, 8), load(reals, at, 8))
            store(wholes, at, whole)
            store(reals, at, real)

    rng = np.random.default_rng(0)
    near_powers = [sign * (2**bit + step) for sign in (1, -1) for bit in range(63) for step in (-1, 0, 1, 3)]
    wholes = np.append(near_powers, rng.integers(-(2**63), 2**63, 8000) >> rng.integers(0, 63, 8000))
    reals = wholes * rng.choice([1.0, 0.5, 0.3], len(wholes))
    expected = reals.astype(np.int64), wholes.astype(np.float64)
    swap_all(wholes, reals)
    np.testing.assert_array_equal(wholes, expected[0])
    np.testing.assert_array_equal(reals, expected[1])
