"""The automatic fit finds derived columns where they help, and validation judges them fairly."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.base import clone

from gpugbdt import GBDTClassifier, GBDTIntervalRegressor, GBDTRanker, GBDTRegressor
from gpugbdt.training.boosting import Booster
from tests.data.derived.common import recipe, shops
from tests.helpers import assert_same_forest, make_table, shorten_search
from tests.shards import fit_on_shards

QUICK = {"learning_rate": 0.3, "device": "cpu"}


def loans(n_rows, seed):
    rng = np.random.default_rng(seed)
    size = rng.lognormal(0, 1.5, n_rows)
    X = pd.DataFrame(
        {"income": size * rng.lognormal(0, 0.3, n_rows), "debt": size, "age": rng.random(n_rows)}
    )
    return X, X.income / X.debt + rng.normal(0, 0.05, n_rows)


def error(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.fixture(scope="module")
def ratio_model():
    return GBDTRegressor(**QUICK).fit(*loans(600, 0))


def test_a_ratio_is_found_and_fast_does_without(ratio_model):
    fast = GBDTRegressor(effort="fast", **QUICK).fit(*loans(600, 0))
    assert {"income / debt", "debt / income"} & set(ratio_model.derived_columns_)
    assert (fast.derived_columns_, len(fast.settings_)) == ([], 1)
    assert error(ratio_model, *loans(2000, 1)) < 0.7 * error(fast, *loans(2000, 1))


def test_a_pair_of_categories_and_a_duration_are_found():
    model, fast = (GBDTRegressor(effort=e, **QUICK).fit(*shops(3000, n_shops=60)) for e in ("normal", "fast"))
    assert {"shop & item", "item & shop"} & set(model.derived_columns_)
    assert {"end - start", "start - end"} & set(model.derived_columns_)
    assert error(model, *shops(1000, 1, 60)) < 0.7 * error(fast, *shops(1000, 1, 60))


def test_a_number_is_centred_within_its_category():
    rng = np.random.default_rng(0)
    town, own = rng.integers(150, size=3000), rng.normal(size=3000)
    X = pd.DataFrame({"price": 10 * rng.normal(size=150)[town] + own, "town": pd.Categorical(town)})
    model = GBDTRegressor(**QUICK).fit(X[:2000], own[:2000])
    assert "price - mean(price by town)" in model.derived_columns_
    assert model.score(X[2000:], own[2000:]) > 0.85
    for town in (999, None):  # the price alone says next to nothing
        assert model.score(X.assign(town=pd.Categorical([town] * 3000)), own) > -0.2
    X.loc[3, "price"] = 3.4e38
    assert model.frozen().fit(X[:2000], own[:2000]).score(X[2000:], own[2000:]) > 0.85


@pytest.mark.parametrize("made_of", ["other folds", "other rows", "log odds", "lag"])
def test_a_number_that_is_made_of_the_target_does_not_leak_it(made_of):
    rng = np.random.default_rng(0)
    shop, x = rng.integers(300, size=4000), rng.normal(size=4000)
    y = rng.normal(size=300)[shop] + x + rng.normal(size=4000)
    old = np.arange(4000) < 2000
    fold = np.arange(4000) if made_of == "other rows" else rng.integers(5, size=4000)
    known = pd.DataFrame({"sum": y * old, "count": 1.0 * old})
    others = (
        known.groupby(shop).transform("sum") - known.groupby([shop, fold]).transform("sum") * old[:, None]
    )
    rate = others["sum"] / (others["count"] + 1)
    rate = {"lag": pd.Series(y).groupby(shop).shift(), "log odds": np.sinh(rate)}.get(made_of, rate)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "x": x, "rate": rate})
    model, plain = (GBDTRegressor(derive_columns=d, **QUICK).fit(X[old], y[old]) for d in (True, False))
    assert not [name for name in model.derived_columns_ if "mean(rate" in name]
    assert error(model, X[~old], y[~old]) < 1.03 * error(plain, X[~old], y[~old])


def test_the_search_can_do_without_them():
    model = GBDTRegressor(derive_columns=False, **QUICK).fit(*loans(600, 0))
    assert (model.derived_columns_, len(model.summary().candidates)) == ([], 4)


@pytest.mark.parametrize(("trained", "served"), [("f4", "f8"), ("f8", "f4")])
def test_the_rounding_errors_of_decimals_decide_no_split(trained, served):
    rng = np.random.default_rng(0)
    X = np.round(rng.lognormal(1, 0.5, (2000, 2)), 1)
    model = GBDTRegressor(recipe=recipe([("+", [0, 1], -1.0)], [0, 1], rounds=100))
    model.fit(X.astype(trained), X[:, 0] - X[:, 1] + rng.normal(size=2000))
    assert_array_equal(model.predict(X.astype(served)), model.predict(X.astype(trained)))


@pytest.mark.parametrize("effort", ["normal", "best"])
def test_the_choice_of_columns_does_not_flatter_the_validation(effort):
    """Among hundreds of crosses, some fit the noise of all the rows, the held-out ones included."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5200, 14)), rng.normal(size=5200)
    model = GBDTRegressor(effort=effort, **QUICK).fit(X[:200], y[:200])
    assert model.best_score_ > 0.95 * np.var(y[:200])
    assert error(model, X[200:], y[200:]) < 1.02 * np.std(y[200:])


def test_an_eval_set_judges_them_too():
    model = GBDTRegressor(**QUICK).fit(*loans(600, 0), eval_set=loans(300, 2))
    assert model.derived_columns_
    assert model.best_score_ == pytest.approx(error(model, *loans(300, 2)) ** 2)


def test_constraints_hold(ratio_model):
    X, y = loans(600, 0)
    grid = pd.DataFrame({"income": 1.0, "debt": np.geomspace(0.01, 100, 200), "age": 0.5})
    rising = {"monotone_constraints": {"debt": 1}}
    continued = clone(ratio_model).fit(X, y)
    rounds = continued.n_estimators_
    for model in (GBDTRegressor(**QUICK, **rising), ratio_model.frozen().set_params(**rising)):
        assert (np.diff(model.fit(X, y).predict(grid)) >= 0).all()
    continued.set_params(warm_start=True, n_estimators=rounds + 5, **rising).fit(X, y)
    added = continued.predict(grid) - list(continued.staged_predict(grid))[rounds - 1]
    assert (np.diff(added) >= -1e-12).all()
    apart = {"interaction_constraints": [["income", "age"], ["debt", "age"]]}
    for model in (GBDTRegressor(**QUICK, **apart), ratio_model.frozen().set_params(**apart)):
        corners = pd.DataFrame({"income": [1, 1, 3, 3], "debt": [1, 3, 1, 3], "age": 0.5})
        assert model.fit(X, y).predict(corners) @ [1, -1, -1, 1] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("zeros", [0, 60])
def test_a_sparse_matrix_gives_the_model_of_its_array(zeros):
    X, y = loans(300, 0)
    table = np.c_[X, np.zeros((300, zeros))]
    dense, sparse = (GBDTRegressor(**QUICK).fit(t, y) for t in (table, scipy.sparse.csr_array(table)))
    assert_same_forest(sparse, dense)
    assert bool(dense.derived_columns_) == (not zeros)


@pytest.fixture
def brief(monkeypatch):
    shorten_search(monkeypatch, steps=1)
    return GBDTRegressor(learning_rate=0.7, max_depth=2, max_bin=16, cv=2)


def test_every_device_chooses_the_same_columns(device, brief):
    ours, reference = (clone(brief).set_params(device=d).fit(*loans(150, 0)) for d in (device, "portable"))
    assert ours.derived_columns_
    assert ours.recipe_ == reference.recipe_
    assert_same_forest(ours, reference)


def test_shards_choose_the_same_columns(brief):
    X, y = shops(2000, n_shops=60)
    expected = clone(brief).fit(X, y)
    assert any("&" in name for name in expected.derived_columns_)
    for model in fit_on_shards(brief, "cpu", [0, 1, 2, 0], X, y):
        assert model.recipe_ == expected.recipe_
        assert_same_forest(model, expected)


X, Y = loans(300, 0)
TWO = np.c_[Y, 1000 * X.age]


@pytest.mark.parametrize(
    ("model", "y", "more"),
    [
        (GBDTRegressor(effort="best", **QUICK), Y, {}),
        (GBDTRegressor(**QUICK), np.r_[Y[:-2], 1e5, -1e5], {}),
        (GBDTRegressor(loss="huber", **QUICK), Y, {"sample_weight": np.arange(300) % 3}),
        (GBDTRegressor(**QUICK), TWO, {}),
        (GBDTRegressor(multi_strategy="vector_leaf", **QUICK), TWO, {}),
        (GBDTRegressor(n_estimators=5, random_state=np.random.default_rng(0), subsample=0.5), Y, {}),
        (GBDTRegressor(n_estimators=2, max_depth=np.int64(3), subsample=np.float32(0.7)), Y, {}),
        (GBDTClassifier(**QUICK), np.digitize(Y, [0.9, 1.2]), {}),
        (GBDTClassifier(multiclass_hessian="friedman", **QUICK), np.digitize(Y, [0.9, 1.2]), {}),
        (GBDTRanker(**QUICK), np.digitize(Y, [0.9, 1.2]), {"qid": np.arange(300) // 10}),
    ],
)
def test_frozen_repeats_the_fit_with_no_search(model, y, more, monkeypatch):
    frozen = clone(model.fit(X, y, **more).frozen())
    assert not hasattr(frozen, "forest_")
    frozen.recipe = json.loads(json.dumps(frozen.recipe))
    rounds, add_round = [], Booster.add_round
    monkeypatch.setattr(Booster, "add_round", lambda self: rounds.append(add_round(self)))
    assert_same_forest(frozen.fit(X, y, **more), model)
    assert len(rounds) == sum(member["n_estimators"] for member in model.settings_)
    assert frozen.recipe_ == model.recipe_


def test_frozen_takes_new_rows_with_their_columns_in_any_order(ratio_model):
    table, y = loans(900, 3)
    model = ratio_model.frozen().fit(table[["age", "debt", "income"]].assign(other=1.0), y)
    assert model.settings_ == ratio_model.settings_
    assert set(model.derived_columns_) & set(ratio_model.derived_columns_)
    assert error(model, table.assign(other=1.0), y) < 0.1


def test_a_frozen_interval_model_keeps_its_centre_and_calibrates_anew():
    model = GBDTIntervalRegressor(cv=3, **QUICK).fit(X, Y)
    assert_array_equal(model.frozen().fit(X, Y).predict(X), model.predict(X))
    table, y = loans(2300, 1)
    y = y + np.random.default_rng(0).normal(0, 0.5, 2300)
    low, high = model.frozen().fit(table[:300], y[:300]).predict_interval(table[300:]).T
    assert 0.85 < np.mean((low <= y[300:]) & (y[300:] <= high)) < 0.96


@pytest.mark.parametrize(
    ("changes", "table", "message"),
    [
        ({}, X.drop(columns="debt"), "recipe holds 'debt'"),
        ({}, X.assign(debt=X.debt.round().astype("category")), "column 'debt' to hold numbers"),
        ({"n_estimators": 5}, X, "recipe has its own rounds"),
        ({"recipe": "yesterday's"}, X, "recipe must be"),
        ({"recipe": recipe([("/", [0, 5], 1.0)], ["income"])}, X, "recipe must be"),
        ({"recipe": recipe([], [], rounds=0)}, X, "recipe must be"),
        ({"recipe": recipe([], [], rounds=2.5)}, X, "n_estimators must be"),
        ({"effort": "most"}, X, "effort must be one of"),
    ],
)
def test_what_cannot_be_repeated_is_named(changes, table, message):
    model = GBDTRegressor(recipe=recipe([("/", [0, 1], 1.0)], ["income", "debt"])).set_params(**changes)
    with pytest.raises(ValueError, match=message):
        model.fit(table, Y)


def test_best_blends_more_and_is_no_worse():
    normal, best = (GBDTRegressor(effort=e, **QUICK).fit(*make_table(500)) for e in ("normal", "best"))
    assert len(best.settings_) > len(normal.settings_)
    assert sum(member["weight"] for member in best.settings_) == pytest.approx(1)
    assert error(best, *make_table(3000, seed=1)) < 1.01 * error(normal, *make_table(3000, seed=1))
