"""However the rows are split, each shard ends with the model of one device."""

import copy

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import r2_score

from gpugbdt import (
    GBDTClassifier,
    GBDTIntervalRegressor,
    GBDTRanker,
    GBDTRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpugbdt.backends.cpu.grow import workspace
from gpugbdt.backends.devices import choose_backend
from gpugbdt.collective.checkpoint import Checkpoint
from gpugbdt.collective.groups import RowGroups
from gpugbdt.training.grower import Grower
from gpugbdt.tuning.derived import residuals
from tests.helpers import assert_same_forest, make_table
from tests.shards import fit_on_shards, run_shards

OWNERS = [2, 0, 2, 0, 0]  # shard 1 holds nothing
SHORT = {"n_estimators": 2, "max_depth": 3, "learning_rate": 0.3, "random_state": 1}


def check(model, device, *args, owners=OWNERS, checkpoint=None, **kwargs):
    whole = clone(model).set_params(device="portable").fit(*args, **kwargs)
    fitted = fit_on_shards(model, device, owners, *args, checkpoint=checkpoint, **kwargs)
    for one in fitted:
        assert_same_forest(one, whole)
        for name in ("evals_result_", "best_score_", "settings_", "margin_"):
            assert getattr(one, name, None) == getattr(whole, name, None)
    assert (whole.forest_.left >= 0).any()
    return fitted


def table(classes=0, n_rows=300):
    X, y = make_table(n_rows, classes=classes)
    X[:, 4] = np.abs(X[:, 4])
    order = np.argsort(X[:, 0])  # so that the shards differ
    return X[order], y[order], np.random.default_rng(1).lognormal(size=n_rows) * (np.arange(n_rows) % 7 > 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"subsample": 0.7, "colsample_bytree": 0.7, "min_samples_leaf": 5, "categorical_features": [4]},
        {"max_depth": None, "max_leaves": 9, "monotone_constraints": [1, 0, 0, 0, 0, 0]},
        {"loss": "quantile", "quantile": [0.2, 0.9], "subsample": 0.8},
        {"loss": "absolute_error", "step": "tree"},
        {"loss": "huber", "step": "leaf", "n_estimators": 1, "colsample_bynode": 0.2},
    ],
    ids=lambda settings: next(iter(settings.items()))[0] + "-" + str(next(iter(settings.values()))),
)
def test_regression(device, settings):
    X, y, weight = table()
    model = GBDTRegressor(**SHORT | settings, eval_metric=["mae", "rmse"])
    check(model, device, X, y, weight, eval_set=[(X[::3], y[::3]), (X[:2], y[:2], [1.0, 3.0])])


@pytest.mark.parametrize(
    ("classes", "strategy"), [(2, "one_output_per_tree"), (3, "one_output_per_tree"), (10, "vector_leaf")]
)
def test_classification(device, classes, strategy):
    X, y, weight = table(classes)
    model = GBDTClassifier(**SHORT, multi_strategy=strategy, eval_metric=["accuracy", "log_loss", "auc"])
    check(model.set_params(early_stopping_rounds=1), device, X, y, eval_set=[(X, y, weight)])


def test_targets_missing_on_one_shard(device):
    X, y, _ = table()
    y = np.column_stack([y, np.where(np.arange(len(y)) < 20, np.nan, -y)])
    check(GBDTRegressor(**SHORT, multi_strategy="vector_leaf"), device, X, y, offset=0.1 * np.ones_like(y))


def test_a_loss_that_is_a_function(device):
    def loss(y, raw):
        assert y.shape[0]
        return raw - y, 1.0 + 0.0 * y

    check(GBDTRegressor(**SHORT, loss=loss), device, *table())


def test_ranking(device):
    X, y, weight = table(4)
    qid = (np.arange(len(y)) ** 1.3 // 100).astype(int)
    model = GBDTRanker(**SHORT, eval_metric=["ndcg", "ndcg@3"])
    check(model, device, X, y, weight, qid=qid, eval_set=[(X, y, weight)], eval_qid=[qid])


@pytest.mark.parametrize(("kind", "classes"), [(RandomForestRegressor, 0), (RandomForestClassifier, 3)])
def test_deep_forests(device, kind, classes):
    X, y, _ = table(classes, 100)
    check(kind(n_estimators=2, max_samples=80, random_state=0), device, X, y)


@pytest.mark.parametrize("layout", [scipy.sparse.csr_array, np.asarray])
def test_mostly_empty_tables(device, layout):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 60)) * (rng.random((300, 60)) < 0.05)
    X[:90, 0] = 1.0  # the commonest bin differs by shard
    check(GBDTRegressor(**SHORT), device, layout(X), X.sum(axis=1), owners=[2, 2, 2, 0, 0, 0])


@pytest.mark.parametrize("slots", [2, 9])
def test_cpu_with_little_room_for_histograms(monkeypatch, slots):
    monkeypatch.setattr(workspace, "_HISTOGRAM_BYTES", slots * 6 * 260 * 16)
    X, y, _ = table(3, 20_000)
    check(GBDTClassifier(**SHORT | {"max_depth": 7}), "cpu", X, y, owners=[0, 1, 1])


def test_a_metric_that_needs_all_rows_is_refused():
    X, y, _ = table()
    with pytest.raises(ValueError, match="eval_metric 'r2_score' is a function"):
        fit_on_shards(
            GBDTRegressor(**SHORT, eval_metric=r2_score), "portable", [0, 1], X, y, eval_set=[(X, y)]
        )


@given(st.integers(0, 10**6), st.integers(1, 80), st.sampled_from([0.01, 0.25, 0.5, 0.9]), st.booleans())
def test_quantiles(seed, n, level, weighted):
    rng, portable = np.random.default_rng(seed), choose_backend("portable")
    values = rng.choice([np.nan, -0.0, 0.0, 1e300, -1e-300, *rng.normal(size=20)], n)
    weight = rng.choice([0.0, 1.0, 2.0, 1e-3], n) if weighted else None
    group, owner = rng.integers(4, size=n), rng.integers(3, size=n)

    def shard(comm):
        own = owner == comm.rank
        groups = RowGroups(portable.sharded(comm), group[own], 5)
        return groups.quantiles(values[own], weight[own] if weighted else None, level).tobytes()

    assert set(run_shards(3, shard)) == {
        RowGroups(portable, group, 5).quantiles(values, weight, level).tobytes()
    }


def automatic(case):
    """A model with its defaults, and what it is fitted on."""
    X, y, weight = table({"classes": 3, "ranker": 4}.get(case, 0))
    quick = {"learning_rate": 0.5, "max_depth": 2, "random_state": 0}
    if case == "intervals":
        return GBDTIntervalRegressor(**quick, n_estimators=3), (X, y), {}
    if case == "forest":
        return RandomForestRegressor(n_estimators=9, max_depth=3, random_state=0), (X, y), {}
    quick |= {"early_stopping_rounds": 2}
    if case == "ranker":
        return GBDTRanker(**quick), (X, y), {"qid": np.arange(len(y)) // 9}
    if case == "tiny":
        return GBDTRegressor(random_state=0), (X[::8], y[::8]), {}
    kind = GBDTClassifier if case == "classes" else GBDTRegressor
    return kind(**quick), (X, y, weight), {"eval_set": [(X[::2] + 0.5, y[::2])]} if case == "eval_set" else {}


@pytest.fixture(autouse=True)
def short_pilots(monkeypatch):
    monkeypatch.setattr(residuals, "_PILOT_ROUNDS", 2)


@pytest.mark.parametrize("case", ["regressor", "classes", "ranker", "eval_set", "intervals", "tiny"])
def test_automatic_defaults(case):
    model, args, kwargs = automatic(case)
    check(model, "cpu", *args, **kwargs)


def test_folds(device):
    model, args, _ = automatic("classes")
    check(
        model.set_params(learning_rate=2.0, early_stopping_rounds=1, max_depth=1, splitter="best"),
        device,
        *args,
    )


@pytest.mark.parametrize("case", ["regressor", "eval_set", "intervals", "forest"])
def test_other_shards_take_up_an_interrupted_fit(case, monkeypatch):
    model, args, kwargs = automatic(case)
    copies, grow = [], Grower.grow

    def copy_and_grow(self, *args):
        if self.backend.comm.checkpoint and self.backend.comm.rank == 0:
            copies.append(copy.deepcopy(self.backend.comm.checkpoint))
        grow(self, *args)

    monkeypatch.setattr(Grower, "grow", copy_and_grow)
    monkeypatch.setattr(workspace, "_BATCH_ROWS", 1)
    check(model, "cpu", *args, checkpoint=Checkpoint(), **kwargs)
    checkpoints = copies.copy()
    for lost_at in (len(checkpoints) // 3, len(checkpoints) - 1):
        copies.clear()
        check(model, "cpu", *args, owners=[1, 0], checkpoint=checkpoints[lost_at], **kwargs)
        assert 0 < len(copies) <= len(checkpoints) - lost_at + 4  # a round of five folds may start again
