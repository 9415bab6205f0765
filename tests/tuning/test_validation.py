"""The defaults on rows that are related, rare or of several targets; and `groups` and `cv`."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from gpugbdt import (
    Dataset,
    GBDTClassifier,
    GBDTIntervalRegressor,
    GBDTRanker,
    GBDTRegressor,
    RandomForestRegressor,
    load,
)
from tests.helpers import assert_same_forest, coin, customers, make_table, shorten_search

X, Y = make_table(400)


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("with_id", [False, True])
@pytest.mark.parametrize("hint", [None, "groups", "splitter", "splits"])
def test_new_customers(hint, with_id):
    table, y, customer = customers(600, with_id=with_id)
    order = np.arange(len(y)) if hint is None else np.random.default_rng(0).permutation(len(y))
    table, y, customer = table.iloc[order], y[order], customer[order]
    cv = {"splitter": GroupKFold(), "splits": list(GroupKFold().split(y, y, customer))}.get(hint)
    model = GBDTClassifier(cv=cv).fit(table, y, groups=customer if hint in ("groups", "splitter") else None)
    new, new_y, _ = customers(3000, 1, seed=1, with_id=with_id)
    loss = metrics.log_loss(new_y, model.predict_proba(new))
    assert loss < 0.67  # a coin has 0.693, and the truth 0.60
    assert model.best_score_ == pytest.approx(loss, abs=0.08)
    assert model.forest_.cover[0] > 0.5 * 0.24 * len(y)


@pytest.mark.parametrize("kind", ["copies", "neighbours", "ids", "groups"])
def test_intervals_cover_new_rows(kind):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3300, 3)), columns=list("abc"))
    y = table.a.to_numpy() + rng.normal(size=3300)
    table = table.assign(id=[f"c{k}" for k in range(3300)]) if kind == "ids" else table
    rows = np.tile(np.arange(300), 2) if kind in ("copies", "groups") else np.repeat(np.arange(300), 4)
    old = table.iloc[rows] if kind == "copies" else table.iloc[rows].assign(c=rng.normal(size=len(rows)))
    model = GBDTIntervalRegressor().fit(old, y[rows], groups=rows if kind == "groups" else None)
    assert 0.84 < coverage(model, table[300:], y[300:]) < 0.96


def test_a_table_sorted_by_its_category_is_as_good():
    rng = np.random.default_rng(0)
    shop = rng.integers(120, size=6000)
    table, y = (
        pd.DataFrame({"shop": pd.Categorical(shop)}),
        rng.normal(size=120)[shop] + rng.normal(size=6000),
    )
    orders = np.arange(3000), np.argsort(shop[:3000])
    a, b = (GBDTRegressor().fit(table.iloc[o], y[o]).score(table[3000:], y[3000:]) for o in orders)
    assert b == pytest.approx(a, abs=0.01)


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), ShuffleSplit(2, test_size=0.3, random_state=0), KFold(2)])
def test_a_splitter_gives_the_score_of_its_own_folds(cv):
    """One bin for each value, and a target without a mean to leak, make the folds' models plain fits."""
    rng = np.random.default_rng(0)
    table, weight = rng.integers(4, size=(400, 2)), np.arange(400) % 7 > 0
    y = table[:, 0] * table[:, 1] + rng.normal(size=400)
    fixed = {"splitter": "best", "max_depth": 2, "colsample_bynode": 1, "learning_rate": 0.5}
    fixed |= {"subsample": 1, "reg_lambda": 1, "min_child_weight": 1}
    model = GBDTRegressor(cv=cv, **fixed).fit(table, y, weight)
    errors = []
    for train, held in cv.split(table):
        start = {"first_score": y[weight].mean()}  # every fold starts from the mean of all rows
        fold = GBDTRegressor(n_estimators=100, conventions=start, **fixed).fit(
            table[train], y[train], weight[train]
        )
        errors.append([(stage - y[held])[weight[held]] ** 2 for stage in fold.staged_predict(table[held])])
    assert model.best_score_ == pytest.approx(np.hstack(errors).mean(axis=1).min(), rel=0.01)
    assert model.forest_.cover[0] == weight.sum()


def test_intervals_and_rankers_take_a_splitter(tmp_path):
    model = GBDTIntervalRegressor(cv=TimeSeriesSplit(3)).fit(X, Y)
    assert 0.85 < coverage(model, *make_table(2000, seed=1)) < 0.99
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="cv was code"):
        load(tmp_path / "model").fit(X, Y)
    grades, qid = np.digitize(Y, [0, 1]), np.arange(400) // 10
    for cv, groups in ((GroupKFold(3), None), (None, qid // 4)):
        assert GBDTRanker(cv=cv).fit(X, grades, qid=qid, groups=groups).best_score_ > 0.8


@pytest.mark.parametrize(
    ("cv", "arguments", "message"),
    [
        (1, {}, "cv must be"),
        ("auto", {}, "cv must be"),
        ([], {}, "at least one split"),
        ([([0, 1], [1, 2])], {}, "trains on a row"),
        ([([0, 1], [400])], {}, "400 rows"),
        ([([0, 1], [2])], {"sample_weight": np.arange(400) != 2}, "positive weight"),
        (3, {"eval_set": [(X, Y)]}, "cv and eval_set"),
        (None, {"groups": np.zeros(400)}, "two groups"),
        (None, {"groups": np.arange(399)}, "X and groups"),
        (None, {"groups": np.r_[np.nan, np.arange(399)]}, "groups contains NaN"),
    ],
)
def test_bad_splits_and_groups(cv, arguments, message):
    with pytest.raises(ValueError, match=message):
        GBDTRegressor(cv=cv).fit(X, Y, **arguments)


def test_a_stream_takes_a_number_of_folds_but_no_splitter():
    stream = Dataset.from_batches(lambda: [(X[:99], Y[:99]), (X[99:], Y[99:])])
    assert_same_forest(GBDTRegressor(cv=2).fit(stream), GBDTRegressor(cv=2).fit(X, Y))
    with pytest.raises(ValueError, match="rows in memory"):
        GBDTRegressor(cv=KFold()).fit(stream)


@pytest.mark.parametrize("model", [GBDTRegressor(), RandomForestRegressor()])
def test_only_a_ranker_takes_queries(model):
    with pytest.raises(ValueError, match=r"qid.*groups"):
        model.fit(Dataset(X, Y, qid=np.arange(400) // 10))


@pytest.mark.parametrize("case", ["blocks", "groups", "splitter", "targets", "vector"])
def test_every_device_chooses_the_same_model(device, case, monkeypatch):
    shorten_search(monkeypatch, steps=0.6, candidates=1)
    table, y, customer = customers(40, 4, with_id=True)
    model = GBDTRegressor(learning_rate=0.7, max_depth=2, max_bin=8, cv=KFold(3) if case == "splitter" else 3)
    y = np.c_[table.a, 1000 * table.d] if case in ("targets", "vector") else y + table.d
    model.set_params(multi_strategy="vector_leaf" if case == "vector" else "one_output_per_tree")
    groups = customer % 9 if case == "groups" else None
    a, b = (clone(model).set_params(device=d).fit(table, y, groups=groups) for d in (device, "portable"))
    assert a.n_estimators_ > 1
    assert a.best_score_ == b.best_score_
    assert_same_forest(a, b)


def two_targets(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(n_rows, 3))
    return table, np.c_[0.1 * table[:, 0] + rng.normal(size=n_rows), table[:, 1] * table[:, 2]]


def test_each_target_gets_the_model_that_it_would_get_alone(tmp_path):
    table, y = two_targets(400, 0)
    y[:, 0], y[::5, 1] = 1000 * y[:, 0], np.nan
    GBDTRegressor().fit(table, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_array_equal(
        model.predict(table)[:, 0], GBDTRegressor().fit(table, y[:, 0]).predict(table)
    )
    assert metrics.r2_score(table[:, 1] * table[:, 2], model.predict(table)[:, 1]) > 0.8
    assert {member["target"] for member in model.settings_} == {0, 1}
    explanation = model.explain(table[:5])
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, model.predict(table[:5])
    )


@pytest.mark.parametrize("shared", ["vector_leaf", "eval_set", "callbacks"])
def test_shared_rounds_do_not_depend_on_a_targets_units(shared):
    def fitted(scale):
        (table, y), (other, other_y) = two_targets(300, 0), two_targets(300, 1)
        model = GBDTRegressor(callbacks=[lambda state: False] if shared == "callbacks" else None)
        model.set_params(multi_strategy=shared if shared == "vector_leaf" else "one_output_per_tree")
        model.fit(table, y * scale, eval_set=[(other, other_y * scale)] if shared == "eval_set" else None)
        return model.predict(other) / scale

    np.testing.assert_allclose(fitted(np.array([1024, 1])), fitted(np.ones(2)), atol=1e-9)


@pytest.mark.parametrize(("n_rows", "flagged"), [(4000, 6), (40_000, 12), (120_000, 30)])
def test_a_flag_on_few_rows(n_rows, flagged):
    rng = np.random.default_rng(0)
    flag = rng.permutation(n_rows) < flagged
    table = np.c_[flag, rng.normal(size=n_rows)]
    assert GBDTRegressor().fit(table, 20 * flag + rng.normal(size=n_rows)).predict(table[flag]).mean() > 16
    assert GBDTClassifier(n_estimators=100).fit(table, flag).predict_proba(table[flag])[:, 1].min() > 0.8


def test_a_rare_class_is_held_out_in_a_large_table():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(110_000, 2))
    y = table[:, 0] > 3.5
    found = GBDTClassifier(max_depth=2, learning_rate=0.3).fit(table, y).predict_proba(table)[:, 1]
    assert metrics.average_precision_score(y, found) > 0.8


def test_forty_rows():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1040, 5))
    y = table.sum(axis=1) > 0
    assert GBDTClassifier().fit(table[:40], y[:40]).score(table[40:], y[40:]) > 0.72
    flags = table[:40, :2] > 0
    assert GBDTClassifier().fit(flags, flags[:, 0] ^ flags[:, 1]).score(flags, flags[:, 0] ^ flags[:, 1]) == 1


@pytest.mark.parametrize(("distance", "rounds"), [(10, "auto"), (1000, 100)])
def test_huber_learns_a_distant_group(distance, rounds):
    rng = np.random.default_rng(0)
    table = np.c_[np.arange(400) % 10 == 0, rng.normal(size=400)]
    model = GBDTRegressor(loss="huber", n_estimators=rounds, reg_lambda=0)
    model.fit(table, distance * table[:, 0] + 0.5 * rng.normal(size=400))
    assert model.predict(table[::10]).mean() == pytest.approx(distance, rel=0.1)


@pytest.mark.parametrize(
    ("function", "name", "rises"),
    [
        (metrics.average_precision_score, "pr_auc", True),
        (metrics.brier_score_loss, "brier_score", False),
        (lambda y, p: metrics.f1_score(y, p > 0.5), "f1", True),
        (lambda y, p: -metrics.log_loss(y, p), "negative_loss", True),
    ],
)
def test_a_metrics_direction_is_found_out(function, name, rises):
    def metric(y, prediction):
        return function(y, prediction)

    metric.__name__, y = name, coin(np.random.default_rng(0), 2 * Y - 2)
    model = GBDTClassifier(n_estimators=30, early_stopping_rounds=30, eval_metric=metric)
    history = model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])]).evals_result_["validation_0"][name]
    assert model.best_score_ == (max if rises else min)(history)


@pytest.mark.parametrize("metric", [lambda y, p: np.mean(p - y), lambda y, p: 1.0])
def test_a_metric_without_a_direction_is_asked_for_one(metric):
    with pytest.raises(ValueError, match=r"eval_metric.*greater_is_better"):
        GBDTRegressor(eval_metric=metric).fit(X, Y)
    assert GBDTRegressor(n_estimators=2, eval_metric=metric).fit(X, Y, eval_set=[(X, Y)]).n_estimators_ == 2


def test_a_patience_with_nothing_to_measure_keeps_all_rounds():
    model = GBDTRegressor(loss=lambda y, raw: (raw - y, 1.0), early_stopping_rounds=5)
    assert model.fit(X, Y).n_estimators_ == 100


def test_score_uses_the_fitted_quantiles():
    model = GBDTRegressor(n_estimators=9, loss="quantile", quantile=[0.1, 0.9]).fit(X, Y)
    assert model.score(X, Y) == model.set_params(quantile=[0.4, 0.5, 0.6]).score(X, Y)


@pytest.mark.parametrize("clock", [np.arange(3000), -np.arange(3000), 1.7e9 + 3600 * np.arange(3000)])
def test_a_numbered_series_is_not_validated_on_its_neighbours(clock):
    rng = np.random.default_rng(1)
    x, drift = rng.normal(size=3000), lfilter([0.24], [1, -0.97], rng.normal(size=3000))
    model = GBDTRegressor().fit(np.c_[clock, x], x + drift)
    assert model.best_score_ > 0.5 * drift.var()  # neighbours would tell all but 0.06 of it


@pytest.mark.parametrize("whole", [False, True])
def test_a_sorted_measurement_is_no_clock(whole):
    rng = np.random.default_rng(1)
    x = np.sort(rng.normal(size=3000)) if whole else np.linspace(-2, 2, 3000)
    table = np.c_[np.arange(3000), np.round(1e4 * x) if whole else x]
    model = GBDTRegressor().fit(table, np.sin(12 * x) + 0.1 * rng.normal(size=3000))
    assert model.best_score_ < 0.03
