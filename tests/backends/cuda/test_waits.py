"""How often a fit makes the GPU idle, and what it sends over the bus."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from gpugbdt import GBDTClassifier, GBDTRegressor
from gpugbdt.backends.cuda import open_gpu
from gpugbdt.collective.reductions import queue_exact_sum
from tests.helpers import assert_same_forest, make_table


@pytest.fixture
def waits_per_round(machine, monkeypatch):
    """Fits a model, and returns how many waits lay between each graph's launch and the next."""
    from tests.emulator.hardware import Graph

    marks, launch = [], Graph.launch
    monkeypatch.setattr(Graph, "launch", lambda self: marks.append(machine.syncs) or launch(self))

    def fit(model, *args, **kwargs):
        marks.clear()
        model.set_params(device="cuda", max_depth=2).fit(*args, **kwargs)
        return np.diff(marks)

    return fit


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
def test_metrics_wait_in_no_round(waits_per_round, classes, weighted):
    X, y = make_table(200, 3, classes=classes)
    held_out = (X, y, 1.0 + y) if weighted else (X, y)
    model = GBDTClassifier(n_estimators=8, eval_metric=["log_loss", "auc", "accuracy"])
    assert waits_per_round(model, X, y, eval_set=[held_out]).tolist() == [0] * 6
    history = model.evals_result_
    assert history == model.set_params(device="portable").fit(X, y, eval_set=[held_out]).evals_result_


def test_reading_a_metric_does_not_wait_for_later_work(machine):
    backend = open_gpu(0)
    with backend.session():
        fetch = queue_exact_sum(backend, backend.xp.ones(5))
        machine.enqueue("the next round")
        assert fetch() == 5
        assert machine.done < machine.calls


def test_a_default_fit_uses_no_reduction_that_is_slow_to_compile(machine):
    X, y = make_table(120, 2)
    before = machine.slow_compiles
    GBDTRegressor(device="cuda", cv=2, learning_rate=0.7, max_depth=2, max_bin=16).fit(X, y, 1 + abs(y))
    assert machine.slow_compiles == before


def test_early_stopping_waits_only_when_it_might_stop(waits_per_round):
    X, y = make_table(400, 3, classes=2)
    data = {"X": X[:200], "y": y[:200], "eval_set": [(X[200:], y[200:])]}
    model = GBDTClassifier(n_estimators=500, early_stopping_rounds=10, learning_rate=0.3)
    waits = waits_per_round(model, **data)
    assert 0 < np.count_nonzero(waits) <= len(waits) / 4

    rounds = len(model.evals_result_["validation_0"]["log_loss"])
    longer = GBDTClassifier(n_estimators=rounds, max_depth=2, learning_rate=0.3).fit(X[:200], y[:200])
    losses = [log_loss(y[200:], p) for p in longer.staged_predict_proba(X[200:])]
    assert model.best_iteration_ == np.argmin(losses) == rounds - 11


def test_leaf_quantiles_are_selected_without_a_sort(waits_per_round, monkeypatch):
    X, y = make_table(300, 3)
    monkeypatch.setattr("gpugbdt.backends.portable.reductions.order_by_group", None)
    waits = waits_per_round(GBDTRegressor(n_estimators=5, loss="absolute_error"), X, y)
    assert waits.tolist() == [2] * 3  # for the tree, and for its quantiles


@pytest.mark.parametrize("weighted", [False, True])
def test_a_host_table_and_its_target_cross_the_bus_once(machine, weighted):
    X, y = make_table(140_000, 2, dtype=np.float32)
    y, weight = y.astype(np.float32), (np.arange(len(y)) % 50 > 0).astype(np.uint8) if weighted else None
    before = machine.bytes_to_device
    model = GBDTRegressor(device="cuda", n_estimators=1, max_depth=1).fit(X, y, weight)
    places = 8 * (1 << 17) + weighted * 9 * len(
        y
    )  # of the sample's rows; the weights and the rows that have one
    assert machine.bytes_to_device - before < X.nbytes + y.nbytes + places + 50_000
    assert_same_forest(model, GBDTRegressor(device="cpu", n_estimators=1, max_depth=1).fit(X, y, weight))
