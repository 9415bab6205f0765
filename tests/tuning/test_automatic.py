"""The defaults: rounds and settings that validation chooses."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import f1_score, log_loss, mean_squared_error
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpugbdt import GBDTClassifier, GBDTRanker, GBDTRegressor, load
from gpugbdt.backends.devices import choose_backend
from gpugbdt.data import Grouping
from gpugbdt.losses.classification import LambdaRank
from gpugbdt.losses.regression import SquaredError
from gpugbdt.training.boosting import Booster
from gpugbdt.training.objective import Objective
from gpugbdt.training.ranking import RankingObjective
from gpugbdt.tuning import cross_validation, plan
from gpugbdt.tuning.boosting import new_booster, tree_parameters
from gpugbdt.tuning.folds import Strata, assign_folds
from tests.helpers import assert_same_forest, make_table, shorten_search

X, Y = make_table(500)


def test_defaults_beat_a_peers_inside_a_pipeline():
    table = load_diabetes(return_X_y=True)
    ours = cross_val_score(make_pipeline(StandardScaler(), GBDTRegressor()), *table, cv=3).mean()
    assert ours > cross_val_score(HistGradientBoostingRegressor(), *table, cv=3).mean() + 0.03


@pytest.mark.parametrize("n_rows", [30, 300, 3000])
def test_noise_gives_the_constant(n_rows):
    """Thirty rows of noise now and then hold a pattern that validation confirms, so one table may fail."""
    ratios = []
    for seed in range(6 if n_rows == 30 else 3):
        rng = np.random.default_rng(seed)
        table, y = rng.normal(size=(n_rows + 5000, 8)), rng.normal(size=n_rows + 5000)
        train, test = slice(n_rows), slice(n_rows, None)
        error = mean_squared_error(y[test], GBDTRegressor().fit(table[train], y[train]).predict(table[test]))
        ratios.append(np.sqrt(error / np.mean((y[test] - y[train].mean()) ** 2)))
        y = y > 0.5
        error = log_loss(y[test], GBDTClassifier().fit(table[train], y[train]).predict_proba(table[test]))
        ratios[-1] = max(ratios[-1], error / log_loss(y[test], np.full(5000, y[train].mean())))
    assert sorted(ratios)[-2 if n_rows == 30 else -1] < 1.01


@pytest.mark.parametrize("n_rows", [6, 30, 60])
def test_few_rows_give_a_model(n_rows):
    x = np.arange(n_rows)[:, None]
    assert GBDTRegressor().fit(x, 3.0 * x[:, 0]).score(x, 3.0 * x[:, 0]) > 0.9
    assert GBDTClassifier().fit(x, x[:, 0] < n_rows / 2).score(x, x[:, 0] < n_rows / 2) > 0.95


def test_the_settings_reproduce_the_model(tmp_path):
    rising = {0: 1, 1: 1, 2: 1, 3: 1, 5: 1}  # which leaves nothing to derive columns from
    model = GBDTRegressor(monotone_constraints=rising).fit(X, Y)
    model.save(tmp_path / "model")
    members = load(tmp_path / "model").settings_
    assert len(members) > 1
    assert sum(member["n_estimators"] for member in members) == model.n_estimators_
    parts = [
        member.pop("weight") * clone(model).set_params(**member).fit(X, Y).predict(X) for member in members
    ]
    np.testing.assert_allclose(model.predict(X), sum(parts), atol=1e-12)


def test_what_the_user_sets_is_kept():
    given = {"learning_rate": 0.3, "max_depth": 2, "subsample": 1.0, "colsample_bynode": 1.0}
    given |= {"splitter": "random", "reg_lambda": 0.0, "min_child_weight": 7.0}
    model = GBDTRegressor(**given).fit(X, Y)
    assert all(given.items() <= member.items() for member in model.settings_)
    assert len(model.forest_.levels()) == 3
    assert model.get_params() == GBDTRegressor(**given).get_params()


def test_an_integer_is_one_plain_model_on_all_rows():
    model = GBDTRegressor(n_estimators=7).fit(X, Y)
    plain = GBDTRegressor(n_estimators=7, learning_rate=0.1, max_depth=6, subsample=1, colsample_bynode=1)
    assert_same_forest(model, plain.set_params(splitter="best").fit(X, Y))
    assert model.forest_.cover[model.forest_.starts[:-1]].tolist() == [len(Y)] * 7


def test_an_eval_set_replaces_the_split():
    held_out = make_table(300, seed=1)
    model = GBDTRegressor().fit(X, Y, eval_set=[held_out])
    history = model.evals_result_["validation_0"]["squared_error"]
    assert model.best_iteration_ == np.argmin(history) < len(history) - 1
    assert mean_squared_error(held_out[1], model.predict(held_out[0])) == pytest.approx(min(history))


def test_a_large_table_is_boosted_once(monkeypatch):
    monkeypatch.setattr(plan, "_HUGE_TABLE", 1000)
    monkeypatch.setitem(plan.EFFORTS, "normal", plan.EFFORTS["normal"]._replace(held_out=4))
    rounds, add_round = [], Booster.add_round
    monkeypatch.setattr(Booster, "add_round", lambda self: rounds.append(add_round(self)))
    model = GBDTRegressor().fit(*make_table(20_000))
    assert len(rounds) <= 1.05 * model.n_estimators_ + 26
    assert model.score(*make_table(2000, seed=1)) > 0.75


@pytest.mark.parametrize("wild", [[300.0], [1e4], [1e8, -1e8] * 10])
def test_wild_targets_do_not_hide_the_signal(wild):
    model = GBDTRegressor().fit(np.r_[X, np.full((len(wild), 6), 0.5)], np.r_[Y, wild])
    assert model.score(*make_table(2000, seed=1)) > 0.5


def test_rare_large_targets_that_a_feature_predicts_are_not_clipped():
    flag = np.arange(len(Y)) % 50 == 0
    prediction = GBDTRegressor().fit(np.c_[X, flag], Y + 1000 * flag).predict(np.c_[X, flag])
    assert prediction[flag].mean() == pytest.approx(1000, rel=0.02)


def test_a_heavy_tail_keeps_its_mean():
    rng = np.random.default_rng(0)
    table, y = make_table(4000)
    y = y + 2000 * (rng.random(4000) < 0.01)
    prediction = GBDTRegressor().fit(table, y).predict(table)
    assert prediction.mean() == pytest.approx(y.mean(), rel=0.02)
    assert np.corrcoef(prediction[y < 100], y[y < 100])[0, 1] > 0.6


def test_every_class_may_have_one_row():
    assert GBDTClassifier().fit(X[:60], np.arange(60)).predict_proba(X[:2]).shape == (2, 60)


def test_a_class_with_one_row_survives():
    table, y = load_iris(return_X_y=True)
    y[0] = 3
    model = GBDTClassifier().fit(table, y)
    assert model.predict_proba(table).shape == (150, 4)
    assert model.score(table, y) > 0.95


def test_folds_are_stratified_or_keep_queries_whole():
    backend, rng = choose_backend("cpu"), np.random.default_rng(0)
    y = rng.permutation(np.repeat([0.0, 1.0, 2.0], [500, 50, 3]))
    objective = Objective(backend, SquaredError(), y[None, :])
    fold = assign_folds(objective, Grouping(), Strata(y.astype(int), 3), 5, seed=1)
    assert [np.bincount(fold[y == k]).tolist() for k in range(2)] == [[100] * 5, [10] * 5]
    held_out = y[assign_folds(objective, Grouping(), Strata(y.astype(int), 3), 5, seed=1, refit=False) == 0]
    assert np.bincount(held_out.astype(int)).tolist() == [100, 10]
    query = rng.permutation(np.arange(len(y)) % 40)
    ranking = RankingObjective(backend, LambdaRank(), y[None, :], query=query)
    fold = assign_folds(ranking, Grouping(), Strata(np.zeros(len(y), int), 1), 5, seed=1)
    assert len(set(zip(query, fold, strict=True))) == 40


@pytest.mark.parametrize("task", ["regression", "classes", "ranking"])
def test_every_device_chooses_the_same_model(device, task, monkeypatch):
    shorten_search(monkeypatch, steps=1.6, candidates=3)
    table, y = make_table(120, 3, classes=0 if task == "regression" else 3)
    kind = {"regression": GBDTRegressor, "classes": GBDTClassifier, "ranking": GBDTRanker}[task]
    more = {"qid": np.arange(120) % 12} if task == "ranking" else {}
    ours, reference = (
        kind(learning_rate=0.7, max_depth=2, max_bin=8, cv=2, derive_columns=False, device=d).fit(
            table, y, **more
        )
        for d in (device, "portable")
    )
    assert ours.n_estimators_ > 1
    assert ours.best_score_ == reference.best_score_
    assert_same_forest(ours, reference)


@pytest.mark.parametrize(
    ("model", "y", "more"),
    [
        (GBDTRegressor(min_samples_leaf=3, monotone_constraints={0: 1}), Y, {}),
        (GBDTRegressor(loss="poisson", max_leaves=5), np.round(np.exp(Y / 2)), {"offset": Y / 9}),
        (GBDTClassifier(colsample_bytree=0.7), Y > 0, {"sample_weight": np.arange(500) % 4}),
    ],
)
def test_stacked_folds_choose_what_separate_ones_do(model, y, more, monkeypatch):
    together = clone(model).fit(X, y, **more)

    def separate(ts, hyper, folds):
        params = tree_parameters(ts, hyper)
        return [new_booster(ts, hyper, params, [folds.training(ts.train, k)]) for k in range(folds.count)]

    monkeypatch.setattr(cross_validation, "fold_boosters", separate)
    apart = clone(model).fit(X, y, **more)
    assert together.best_score_ == apart.best_score_
    assert_same_forest(together, apart)


def test_a_handful_of_rows_is_fitted():
    X = np.arange(8.0)[:, None]
    assert GBDTRegressor().fit(X, 3 * X[:, 0]).score(X, 3 * X[:, 0]) > 0.99


@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
def test_a_robust_loss_learns_a_large_effect_on_few_rows(loss):
    rng = np.random.default_rng(1)
    X, flag = rng.normal(size=(500, 4)), rng.permutation(500) < 8
    X[:, 0] = flag
    y = 20 * flag + X[:, 1] + rng.normal(size=500)
    assert GBDTRegressor(loss=loss).fit(X, y).predict(X[flag]).mean() > 15


def test_a_metric_may_be_undefined_for_a_constant():
    def correlation(y, prediction):
        return np.corrcoef(y, prediction)[0, 1] if np.ptp(prediction) else np.nan

    X, y = load_diabetes(return_X_y=True)
    model = GBDTRegressor(eval_metric=correlation).fit(X[:300], y[:300])
    assert model.best_score_ > 0.6
    assert correlation(y[300:], model.predict(X[300:])) > 0.6


def test_a_metric_that_is_never_defined_is_refused():
    def undefined(y, prediction):
        return np.nan

    undefined.greater_is_better = False
    with pytest.raises(ValueError, match="'undefined' is not finite"):
        GBDTRegressor(eval_metric=undefined).fit(*load_diabetes(return_X_y=True))


def test_a_metric_that_fails_is_named():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match=r"(?s)eval_metric 'f1_score'.*probabilities"):
        GBDTClassifier(eval_metric=f1_score).fit(X, y > 1)


def claims(n_rows=3000):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, 3))).assign(
        shop=pd.Categorical(rng.integers(500, size=n_rows))
    )
    rate = 0.3 * np.exp(0.5 * table[0] + 0.7 * rng.normal(size=500)[table.shop.cat.codes])
    return (
        table,
        rng.gamma(0.7 * rng.poisson(rate), 3000 * np.exp(0.3 * table[1])),
        rng.uniform(0.2, 1, n_rows),
    )


@pytest.mark.parametrize("loss", ["tweedie", "gamma", "poisson"])
@pytest.mark.parametrize("eval_set", [False, True])
def test_amounts_add_up_to_their_training_total(loss, eval_set):
    table, y, weight = claims()
    y, more = y + (loss == "gamma"), {"eval_set": (table[::2], y[::2] + 1)} if eval_set else {}
    model = GBDTRegressor(loss=loss, effort="fast").fit(table, y, weight, **more)
    assert model.predict(table) @ weight == pytest.approx(y @ weight, rel=1e-9)
    assert_same_forest(model.frozen().fit(table, y, weight), model)


def test_one_large_claim_counts_towards_the_total():
    table, y, _ = claims()
    y[y.argmax()] = y.sum() / 4
    model = GBDTRegressor(loss="tweedie", effort="fast").fit(table, y)
    assert model.predict(table).sum() == pytest.approx(y.sum())


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_one_mistyped_amount_does_not_hide_the_signal(loss):
    rng = np.random.default_rng(0)
    mean = np.exp(1 + 0.6 * (X := rng.normal(size=(1000, 3)))[:, 0])
    y = np.r_[1e5, rng.gamma(2, mean[1:] / 2)]
    error = GBDTRegressor(loss=loss, effort="fast").fit(X, y).predict(X) - mean
    assert np.sqrt(np.mean(error**2)) < mean.std() / 2


def test_one_mistyped_amount_does_not_raise_every_prediction():
    table, y, _ = claims()
    model = GBDTRegressor(loss="gamma", n_estimators=300).fit(table, y := np.r_[1e3 * y.sum(), y[1:] + 1])
    recipe = model.recipe_ | {"members": [model.recipe_["members"][0] | {"balanced": True}]}
    balanced = GBDTRegressor(loss="gamma", recipe=recipe).fit(table, y)
    assert balanced.predict(table)[1:].sum() == pytest.approx(y[1:].sum(), rel=0.1)
