"""The paths of the GPU's workspace that small tables and ample memory would not reach."""

import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpugbdt import GBDTRegressor
from gpugbdt.backends.cuda import open_gpu
from gpugbdt.backends.cuda.grow import layout, pool, ring, variants
from gpugbdt.backends.cuda.grow.pool import Pool
from gpugbdt.backends.cuda.runtime import kernels as compiling
from gpugbdt.backends.cuda.runtime.kernels import KernelFile
from gpugbdt.training.grower import Grower
from tests.backends.test_growth import CASES, Case, assert_same_growth
from tests.helpers import assert_same_forest, make_table

FREE = {"min_child_weight": 0.0, "l2": 0.0}
MORE = {
    "carries in a full tile": Case(
        rows=5000, features=17, common=0.9, gradients="large", params={"max_depth": 2}
    ),
    "many row chunks": Case(rows=110_003, features=2, held_out=9, params={"max_depth": 3, "subsample": 0.7}),
    "own tiles": Case(
        features=150, trees=2, categorical=True, params={"features_per_tree": 35, "features_per_node": 20}
    ),
    "leaf-wise with ties": Case(
        rows=200, gradients="ties", trees=2, params=FREE | {"max_depth": 40, "max_leaves": 23}
    ),
    "leaf-wise and large": Case(rows=900, features=2, params=FREE | {"max_depth": 99, "max_leaves": 150}),
    "eight gradients": Case(
        rows=200, categorical=True, params={"gradients": 8, "min_rows": 2, "max_depth": 2}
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
    file = variants.ROUTING
    narrow = KernelFile(file.path, *file.formulas, **file.settings | {"MAX_CACHED": 2})
    monkeypatch.setattr(variants, "ROUTING", narrow)
    assert_same_growth(gpu, CASES[name], sparse)


def test_no_free_memory_still_grows_trees(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "spare_bytes", lambda: 0)
    assert_same_growth(gpu, CASES["several trees"], sparse=False)


def test_a_large_gpu_shares_the_work_too(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "multiprocessors", 132)
    assert_same_growth(gpu, CASES["mostly common"], sparse=False)


@pytest.mark.parametrize("settings", [{"max_depth": 12}, {"max_depth": 30, "max_leaves": 40}])
def test_replayed_trees_equal_the_reference(cupy, settings):
    X, y = make_table(150, 3)
    settings = settings | {"n_estimators": 5, "colsample_bynode": 0.7, "subsample": 0.8}
    assert_same_forest(*(GBDTRegressor(device=d, **settings).fit(X, y) for d in ("cuda", "portable")))


def cost_of_rounds(machine, X, y, rounds=37, **settings):
    """What each further round costs the host and the bus."""
    names = "syncs", "calls", "graph_launches", "launches", "bytes_to_device", "bytes_to_host"

    def cost(rounds):
        before = np.array([getattr(machine, name) for name in names])
        GBDTRegressor(device="cuda", n_estimators=rounds, **settings).fit(X, y)
        return np.array([getattr(machine, name) for name in names]) - before

    cost(1)
    return dict(zip(names, (cost(rounds) - cost(3)) / (rounds - 3), strict=True))


@pytest.mark.parametrize(
    ("settings", "launches"),
    [
        ({}, 31),
        ({"subsample": 0.8, "colsample_bynode": 0.7, "splitter": "random"}, 31),
        ({"max_depth": 2, "colsample_bytree": 0.4}, 15),
        ({"max_leaves": 9, "max_depth": 5}, 31),
    ],
)
def test_a_round_is_one_graph_and_nothing_else(machine, settings, launches):
    """Kernels read the round's draws from host memory, and write its tree there."""
    assert cost_of_rounds(machine, *make_table(40, 20), **settings) == {
        "syncs": 0, "calls": 1, "graph_launches": 1, "launches": launches,
        "bytes_to_device": 0, "bytes_to_host": 0,
    }  # fmt: skip


def test_a_round_of_large_trees_adds_only_their_copy(machine):
    cost = cost_of_rounds(machine, *make_table(1500, 2), rounds=5, max_depth=12, min_child_weight=300)
    assert (cost["syncs"], cost["calls"], cost["graph_launches"]) == (0, 2, 1)


def test_a_capture_that_another_thread_invalidates_is_tried_again(cupy, monkeypatch):
    begin, captures = cupy.cuda.Stream.begin_capture, []

    def interrupted(stream):
        begin(stream)
        captures.append(stream)
        if len(captures) == 1:
            with ThreadPoolExecutor(1) as thread:  # whose own call CUDA refuses
                thread.submit(cupy.cuda.Device(0).synchronize)

    monkeypatch.setattr(cupy.cuda.Stream, "begin_capture", interrupted)
    X, y = make_table(40, 3)
    models = [GBDTRegressor(device=d, n_estimators=5, max_depth=2).fit(X, y) for d in ("cuda", "portable")]
    assert_same_forest(*models)
    assert len(captures) == 2


def test_later_rounds_skip_the_loop_over_levels(gpu, monkeypatch):
    calls, levels = [], Grower._levels
    monkeypatch.setattr(Grower, "_levels", lambda *args: calls.append(1) or levels(*args))
    GBDTRegressor(device="cuda", n_estimators=5, max_depth=2).fit(*make_table(40, 3))
    assert len(calls) == 1


@pytest.mark.parametrize(("module", "name", "value"), [(ring, "_MOST_SLOTS", 2), (pool, "LARGEST_SLOT", 0)])
def test_trees_outlast_their_slot_in_the_ring(cupy, monkeypatch, module, name, value):
    monkeypatch.setattr(module, name, value)
    X, y = make_table(100, 3)
    settings = {"n_estimators": 7, "max_depth": 2, "subsample": 0.7}
    assert_same_forest(*(GBDTRegressor(device=d, **settings).fit(X, y) for d in ("cuda", "portable")))


def test_the_ring_waits_before_its_memory_is_used_again(machine):
    slots = ring.Ring(ring._MOST_BYTES)
    for _ in range(slots.n_slots):
        slots.next_slot()
        machine.enqueue("a batch")
        slots.mark_in_use()
    assert machine.done < machine.calls - 1
    slots.next_slot()
    assert machine.done == machine.calls - 1
    del slots
    assert machine.done == machine.calls


@pytest.mark.parametrize(("depth", "kind"), [(8, "u1"), (9, "u2")])
def test_the_last_node_that_a_byte_holds(gpu, depth, kind):
    """Eight features halve the rows in turn, so the tree is complete."""
    X = np.unpackbits(np.arange(515).astype(np.uint8)[:, None], axis=1).astype(float)
    y = X @ 2.0 ** np.arange(8)
    settings = {"n_estimators": 2, "max_depth": depth, "reg_lambda": 0}
    model, reference = (GBDTRegressor(device=d, **settings).fit(X, y) for d in ("cuda", "portable"))
    assert_same_forest(model, reference)
    assert model.forest_.starts[1] == 511
    assert any(dict(key[1:]).get("Position") == np.dtype(kind) for key in gpu._loaded)


def test_slow_compiling_is_announced_once(capsys, monkeypatch):
    monkeypatch.setattr(compiling, "_PATIENCE", 0.01)
    compiling._announce.cache_clear()
    slow = types.SimpleNamespace(compiled=False, compile=lambda: time.sleep(0.1))
    compiling.compile_together([types.SimpleNamespace(compiled=True)])
    assert not capsys.readouterr().err
    compiling.compile_together([slow, slow])
    compiling.compile_together([slow])
    assert capsys.readouterr().err.count("compiling its GPU kernels") == 1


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


def test_small_tables_of_any_width_share_their_kernels(cupy, monkeypatch):
    monkeypatch.setattr(layout, "_FEWEST_SPECIALISED_ROWS", 1000)
    loaded = []
    for n_columns in (3, 9, 17, 70):
        X, y = make_table(100, n_columns)
        models = (GBDTRegressor(device=d, n_estimators=2, max_depth=2) for d in ("cuda", "portable"))
        assert_same_forest(*(model.fit(X, y) for model in models))
        loaded.append(len(open_gpu(0)._loaded))
    assert len(set(loaded)) == 1


def test_numeric_parameters_compile_nothing(cupy):
    X, y = make_table(100, 3)
    GBDTRegressor(device="cuda", n_estimators=1, subsample=0.9, reg_alpha=0.1).fit(X, y)
    loaded = len(open_gpu(0)._loaded)
    GBDTRegressor(
        device="cuda",
        n_estimators=2,
        max_depth=7,
        max_leaves=5,
        max_bin=9,
        min_samples_leaf=3,
        subsample=0.5,
        colsample_bytree=0.5,
        reg_alpha=1.0,
        learning_rate=0.5,
    ).fit(X, y)
    assert len(open_gpu(0)._loaded) == loaded
