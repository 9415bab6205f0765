"""Explanations through derived columns, against Shapley values computed from `predict` by brute force."""

import copy
import itertools
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpugbdt
from gpugbdt import GBDTClassifier, GBDTRegressor
from gpugbdt.model import file
from tests.data.derived.common import recipe
from tests.model.test_saved import TABLE
from tests.shards import fit_on_shards

N_ROWS, N_EXPLAINED = 1500, 60
RNG = np.random.default_rng(0)
A, B, C, D = RNG.normal(size=(4, N_ROWS))
SHOP, ITEM = RNG.integers(12, size=(2, N_ROWS))
SIGN = np.sign(D)
DIFFERENCE = [("+", [0, 1], -1.0)]
# name: the columns, the derived columns, the target
CASES = {
    "difference": ([3 * A, B, C], DIFFERENCE, np.tanh((3 * A - B) / 2) + C / 4),
    "ratio": ([np.exp(A / 2), np.exp(B / 4)], [("/", [0, 1], 1.0)], A / 2 - B / 4),
    "product": ([A + 1, B], [("*", [0, 1], 1.0)], (A + 1) * B),
    "correlated": ([A, A + B / 2], DIFFERENCE, -B),
    "nested": (
        [2 * A, B, np.exp(C / 2), D / 2],
        [*DIFFERENCE, ("/", [4, 2], 1.0), ("+", [5, 3], 1.0)],
        np.tanh(((2 * A - B) / np.exp(C / 2) + D / 2) / 3),
    ),
    "switched": ([2 * A, B, SIGN], DIFFERENCE, (2 * A - B) * (SIGN + 0.5)),
    "missing": ([2 * A, np.where(C > 1, np.nan, B)], DIFFERENCE, np.where(C > 1, 3, 2 * A - B)),
    "categories": (
        [SHOP.astype(str), ITEM.astype(str)],
        [("&", [0, 1], 1.0)],
        SHOP / 2 - ITEM % 3 + np.sin(SHOP * ITEM),
    ),
}


def fitted(name, kind=GBDTRegressor, rounds=40, **parameters):
    columns, derived, y = CASES[name]
    X = pd.DataFrame(dict(zip("abcd", columns, strict=False)))
    settings = recipe(derived, list(X), rounds)
    settings["members"][0] |= {"colsample_bynode": 0.7, "learning_rate": 6 / rounds, "max_depth": 4}
    model = kind(recipe=settings, device="cpu", n_jobs=1, **parameters)
    return model.fit(X, np.digitize(y, [-0.5, 0.5]) if kind is GBDTClassifier else y), X


def coalition_values(predict, X):
    """By set of known columns, the first rows' mean predictions with the others taken from further rows."""
    others = X[N_EXPLAINED : N_EXPLAINED + 300]
    own, donors = X.iloc[np.arange(N_EXPLAINED).repeat(len(others))], pd.concat([others] * N_EXPLAINED)
    found = {}
    for known in itertools.product([False, True], repeat=X.shape[1]):
        mixed = {name: (own if k else donors)[name].to_numpy() for name, k in zip(X, known, strict=True)}
        scores = predict(pd.DataFrame(mixed))
        key = frozenset(np.flatnonzero(known).tolist())
        found[key] = scores.reshape(N_EXPLAINED, len(others), *scores.shape[1:]).mean(axis=1)
    return found


def shapley_values(predict, X):
    v, n = coalition_values(predict, X), X.shape[1]
    values = [
        sum((v[s | {j}] - v[s]) / (n * math.comb(n - 1, len(s))) for s in v if j not in s) for j in range(n)
    ]
    return np.stack(values, axis=1)


def assert_near(found, expected, tolerance):
    """The error's root mean square, as a share of that of the values, for each column."""
    error, size = (np.sqrt(np.square(v).mean(axis=0)) for v in (found - expected, expected))
    assert (error < tolerance * size).all(), error / size


@pytest.mark.parametrize("name", CASES)
def test_each_input_gets_its_own_effect(name):
    model, X = fitted(name)
    explained = model.explain(X[:N_EXPLAINED])
    assert_near(explained.values, shapley_values(model.predict, X), 0.3)
    assert_allclose(explained.values.sum(axis=1) + explained.base_values, model.predict(X[:N_EXPLAINED]))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "vector_leaf"])
def test_each_class_has_its_own_values(strategy):
    model, X = fitted("difference", GBDTClassifier, multi_strategy=strategy)
    explained, scores = model.explain(X[:N_EXPLAINED]), model.decision_function(X[:N_EXPLAINED])
    # A classifier's base value weights the rows by their hessians, which shifts each column's values.
    both = explained.values[:, :2], shapley_values(model.decision_function, X)[:, :2]
    assert_near(*(values - values.mean(axis=0) for values in both), 0.35)
    assert_allclose(explained.values.sum(axis=1) + explained.base_values, scores, atol=1e-10)


def test_a_large_forest_shares_the_draws_among_its_rounds():
    model, X = fitted("difference", rounds=150)
    assert_near(model.explain(X[:N_EXPLAINED]).values, shapley_values(model.predict, X), 0.3)


@pytest.mark.parametrize(("name", "cells"), [("product", [(0, 1)]), ("switched", [(0, 2), (1, 2)])])
def test_interactions_follow_the_inputs(name, cells):
    model, X = fitted(name)
    v, n = coalition_values(model.predict, X), X.shape[1]
    found = model.explain(X[:N_EXPLAINED], interactions=True).values
    for i, j in cells:
        effects = [
            (v[s | {i, j}] - v[s | {i}] - v[s | {j}] + v[s]) / math.comb(n - 2, len(s))
            for s in v
            if not s & {i, j}
        ]
        assert_near(found[:, i, j], sum(effects) / (2 * (n - 1)), 0.35)
    assert_array_equal(found, found.transpose(0, 2, 1))
    assert_allclose(found.sum(axis=2), model.explain(X[:N_EXPLAINED]).values, atol=1e-10)


def test_importances_follow_the_variance_that_each_input_explains():
    model, _ = fitted("difference")
    a, b, _ = model.feature_importances_
    assert 5 < a / b < 15  # their variances are 9 and 1


def test_a_rows_values_depend_on_nothing_but_the_row(device):
    model, X = fitted("switched", rounds=6)
    expected = model.explain(X[:200], interactions=True).values[[7, 3]]
    found = model.set_params(device=device).explain(X.iloc[[7, 3]], interactions=True).values
    assert_array_equal(found, expected, strict=True)


def test_arrays_and_sparse_matrices_are_explained_alike():
    X = np.c_[C, 0 * C, 2 * A, B]
    model = GBDTRegressor(recipe=recipe(DIFFERENCE, [2, 3])).fit(scipy.sparse.csr_array(X), 2 * A - B + C)
    values = model.explain(X[:200]).values
    assert_array_equal(model.explain(scipy.sparse.csr_array(X[:200])).values, values)
    assert not values[:, 1].any()
    assert np.corrcoef(values[:, 3], B[:200])[0, 1] < -0.9


def test_the_background_keeps_correlations_but_no_training_row():
    X = np.c_[A, A + B / 2, C, D]
    background = GBDTRegressor(recipe=recipe(DIFFERENCE, [0, 1])).fit(X, B).background_
    assert_allclose(np.sort(background, axis=0), np.quantile(X, np.arange(1, 64, 2) / 64, axis=0), atol=0.15)
    assert np.corrcoef(background.T)[0, 1] > 0.75
    assert (background[:, None] == X).sum(axis=2).max() <= 2
    assert not hasattr(GBDTRegressor(n_estimators=2).fit(X, B), "background_")


def test_one_shard_alone_can_explain_a_callbacks_model():
    X, seen = np.c_[2 * A, B], []

    def explain(state):
        if not seen:
            seen.append(state.model().explain(X[:5]).values)

    model = GBDTRegressor(recipe=recipe(DIFFERENCE, [0, 1], rounds=2), callbacks=[explain])
    fit_on_shards(model, "cpu", [0, 1], X, 2 * A - B)
    assert seen[0].any()


def test_a_file_keeps_the_values_and_its_background_is_checked(tmp_path):
    model, X = fitted("categories", rounds=6)
    model.save(path := tmp_path / "model")
    assert_array_equal(gpugbdt.load(path).explain(X[:9]).values, model.explain(X[:9]).values)
    content = file.read(path)
    for background in (model.background_[1:], model.background_[:, 1:], model.background_ > 0, None):
        file.write(path, content | {"fitted": content["fitted"] | {"background_": background}})
        with pytest.raises(ValueError, match="background"):
            gpugbdt.load(path)


@pytest.mark.parametrize("name", ["difference", "ratio", "nested", "categories"])
def test_without_a_background_the_trees_supply_one(name):
    model, X = fitted(name)
    del (model := copy.deepcopy(model)).background_
    assert_near(model.explain(X[:N_EXPLAINED]).values, shapley_values(model.predict, X), 0.45)


def test_a_file_of_format_3_is_explained():
    model = gpugbdt.load(Path(__file__).parents[1] / "model/saved/v3-derived.gbdt", device="cpu")
    explained = model.explain(TABLE, interactions=True)
    assert_allclose(explained.values.sum(axis=(1, 2)) + explained.base_values, model.predict(TABLE))
    assert model.feature_importances_.sum() == pytest.approx(1)
