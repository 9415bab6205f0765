"""What only the CPU backend has: threads, chunks, histogram slots and windows."""

import numpy as np
import pytest

from gpugbdt.backends.cpu import native, workspace
from gpugbdt.backends.devices import choose_backend
from tests.backends.test_growth import CASES, FEW_BINS, Case, assert_same_growth

LARGE = {
    "shared nodes": Case(rows=40_001, features=5, held_out=3000, rules={"subsample": 0.7, "min_rows": 9}),
    "listed": Case(rows=30_001, features=40, common=0.9, categorical=True, rules={"max_leaves": 9}),
    "tiles": Case(rows=9001, features=70, rules={"features_per_tree": 30, "features_per_node": 20}),
    "bundles in tiles": Case(
        rows=9001, features=230, n_bins=FEW_BINS, rules={"gradients": 2, "max_depth": 3}
    ),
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
