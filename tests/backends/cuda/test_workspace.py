"""The paths of the GPU's workspace that small tables and ample memory would not reach."""

import numpy as np
import pytest

from gpugbdt import GBDTRegressor
from gpugbdt.backends.cuda import layout, open_gpu, workspace
from gpugbdt.backends.cuda.kernels import KernelFile
from gpugbdt.backends.cuda.pool import Pool
from tests.backends.test_growth import CASES, Case, assert_same_growth
from tests.helpers import assert_same_forest, make_table

FREE = {"min_child_weight": 0.0, "l2": 0.0}
MORE = {
    "carries in a full tile": Case(
        rows=5000, features=17, common=0.9, gradients="large", rules={"max_depth": 2}
    ),
    "many row chunks": Case(rows=110_003, features=2, held_out=9, rules={"max_depth": 3, "subsample": 0.7}),
    "own tiles": Case(
        features=150, trees=2, categorical=True, rules={"features_per_tree": 35, "features_per_node": 20}
    ),
    "leaf-wise with ties": Case(
        rows=200, gradients="ties", trees=2, rules=FREE | {"max_depth": 40, "max_leaves": 23}
    ),
    "leaf-wise and large": Case(rows=900, features=2, rules=FREE | {"max_depth": 99, "max_leaves": 150}),
    "eight gradients": Case(
        rows=200, categorical=True, rules={"gradients": 8, "min_rows": 2, "max_depth": 2}
    ),
}


@pytest.fixture
def gpu(cupy):
    backend = open_gpu(0)
    with backend.session():
        yield backend


@pytest.mark.parametrize("name", MORE)
def test_large_and_unusual_trees(gpu, name):
    assert_same_growth(gpu, MORE[name], sparse=False)


@pytest.mark.parametrize("slots", [1, 3, 4])
@pytest.mark.parametrize(("name", "sparse"), [("counted", False), ("leaf-wise", False), ("categories", True)])
def test_levels_wider_than_the_histogram_memory(gpu, monkeypatch, name, sparse, slots):
    monkeypatch.setattr(layout, "_MAX_SLOTS", slots)
    assert_same_growth(gpu, CASES[name], sparse)


@pytest.mark.parametrize(("name", "sparse"), [("several trees", False), ("categories", True)])
def test_levels_too_wide_to_route_from_shared_memory(gpu, monkeypatch, name, sparse):
    file = workspace.ROUTING
    monkeypatch.setattr(workspace, "ROUTING", KernelFile(file.path, *file.formulas, MAX_CACHED=2))
    assert_same_growth(gpu, CASES[name], sparse)


def test_no_free_memory_still_grows_trees(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "free_bytes", lambda: 0)
    assert_same_growth(gpu, CASES["several trees"], sparse=False)


def test_a_large_gpu_shares_the_work_too(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "multiprocessors", 132)
    assert_same_growth(gpu, CASES["mostly common"], sparse=False)


@pytest.mark.parametrize("settings", [{"max_depth": 12}, {"max_depth": 30, "max_leaves": 40}])
def test_replayed_trees_equal_the_reference(cupy, settings):
    X, y = make_table(150, 3)
    settings = settings | {"n_estimators": 5, "colsample_bynode": 0.7, "subsample": 0.8}
    assert_same_forest(*(GBDTRegressor(device=d, **settings).fit(X, y) for d in ("cuda", "portable")))


def test_an_ordinary_tree_is_one_graph_and_no_sync(machine):
    X, y = make_table(40, 3)

    def cost(rounds):
        before = np.array([machine.syncs, machine.graph_launches, machine.calls])
        GBDTRegressor(device="cuda", n_estimators=rounds, max_depth=12).fit(X, y)
        return np.array([machine.syncs, machine.graph_launches, machine.calls]) - before

    cost(1)
    # The other calls send the roots (two), add the leaves to the scores, and copy the tree.
    assert (cost(30) - cost(2)).tolist() == [0, 28, 28 * 5]


def test_gradients_are_computed_again_only_when_their_scale_changes(gpu, monkeypatch):
    attempts, snapshot = [], Pool.snapshot

    def spy(pool, most_nodes):
        attempts.extend(pool.read_trees()["attempts"])
        return snapshot(pool, most_nodes)

    monkeypatch.setattr(Pool, "snapshot", spy)
    X, y = make_table(300, 3)
    y[0] = 1e4  # as it is fitted, the peak falls, and so does its ratio to the mean
    models = [GBDTRegressor(device=d, n_estimators=60, max_depth=2).fit(X, y) for d in ("cuda", "portable")]
    assert_same_forest(*models)
    assert set(attempts) >= {1, 2} and np.mean(attempts) < 1.3


def test_numeric_parameters_compile_nothing(cupy):
    X, y = make_table(100, 3)
    GBDTRegressor(device="cuda", n_estimators=1).fit(X, y)
    loaded = len(open_gpu(0)._loaded)
    GBDTRegressor(
        device="cuda",
        n_estimators=2,
        max_depth=17,
        max_leaves=5,
        max_bin=9,
        min_samples_leaf=3,
        subsample=0.5,
        colsample_bytree=0.5,
        reg_alpha=1.0,
        learning_rate=0.5,
    ).fit(X, y)
    assert len(open_gpu(0)._loaded) == loaded
