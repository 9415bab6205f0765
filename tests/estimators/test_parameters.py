"""What the parameters mean, and what a fitted model tells."""

import numpy as np
import pytest

from gpugbdt import (
    Dataset,
    GBDTClassifier,
    GBDTIntervalRegressor,
    GBDTRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.helpers import assert_same_forest, make_table

X, Y = make_table(1000, 10)
WEIGHT = np.random.default_rng(0).uniform(0.5, 9, 1000)


def forest(**settings):
    return GBDTRegressor(**{"n_estimators": 6} | settings).fit(X, Y).forest_


def test_depth_leaves_and_bins():
    assert len(forest(max_depth=3).levels()) == 4
    assert len(forest(max_depth=None).levels()) > 9
    assert (np.diff(forest(max_depth=None, max_leaves=11).starts) == 21).all()
    coarse = forest(max_bin=4)
    assert len(np.unique(coarse.threshold[(coarse.feature == 0) & (coarse.threshold < np.inf)])) <= 3


@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_min_samples_leaf_counts_rows(loss, weight):
    leaves = GBDTRegressor(loss=loss, n_estimators=6, min_samples_leaf=25).fit(X, abs(Y), weight).apply(X)
    assert min(np.unique(tree, return_counts=True)[1].min() for tree in leaves.T) == 25


def test_min_child_weight_and_min_split_gain():
    assert forest(min_child_weight=40).cover.min() == 40
    pruned = forest(min_split_gain=5.0)
    assert pruned.gain[pruned.feature >= 0].min() >= 5 > forest().gain[forest().feature >= 0].min()


@pytest.mark.parametrize("step", ["newton", "leaf", "tree"])
@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
def test_max_delta_step_caps_leaves_before_the_learning_rate(loss, step):
    assert np.abs(forest(loss=loss, step=step, max_delta_step=0.4).value).max() == pytest.approx(0.04)


def test_sampling():
    sampled = forest(subsample=0.3)
    np.testing.assert_allclose(sampled.cover[sampled.starts[:-1]], 300, rtol=0.2)
    narrow = forest(colsample_bytree=0.3)
    used = [set(tree[tree >= 0]) for tree in np.split(narrow.feature, narrow.starts[1:-1])]
    assert max(map(len, used)) == 3 < len(set.union(*used))
    by_node = forest(colsample_bynode=0.1)
    assert len(set(by_node.feature[by_node.starts[:-1]])) > 2


def test_the_seed_is_fixed_by_default():
    assert_same_forest(forest(subsample=0.5), forest(subsample=0.5))
    assert forest(subsample=0.5).cover[0] != forest(subsample=0.5, random_state=1).cover[0]


def test_stages_are_the_shorter_models():
    y = np.digitize(Y, [-1, 1])
    model = GBDTClassifier(n_estimators=4).fit(X, y)
    shorter = GBDTClassifier(n_estimators=2).fit(X, y)
    for method in ("predict", "predict_proba", "decision_function"):
        stages = list(getattr(model, f"staged_{method}")(X))
        np.testing.assert_array_equal(stages[1], getattr(shorter, method)(X))
        np.testing.assert_array_equal(stages[3], getattr(model, method)(X))


def test_apply_names_the_leaves_that_predict():
    model = GBDTRegressor(n_estimators=5).fit(X, Y)
    values = model.forest_.value[model.apply(X) + model.forest_.starts[:-1], 0]
    np.testing.assert_allclose(model.forest_.base + values.sum(axis=1), model.predict(X), atol=1e-12)


def test_importances_find_the_columns_that_matter():
    importances = GBDTRegressor(n_estimators=30, max_depth=3).fit(X, Y).feature_importances_
    assert importances.sum() == pytest.approx(1) and importances[[0, 1, 2, 9]].sum() > 0.97


@pytest.mark.parametrize("verbose", [None, False, True])
def test_the_progress_bar_shows_on_request(verbose, capsys):
    forest(verbose=verbose)
    assert ("6/6" in capsys.readouterr().err) == bool(verbose)


@pytest.mark.parametrize(
    "setting",
    [{"n_estimators": 0}, {"learning_rate": np.nan}, {"max_bin": 257}, {"subsample": 0}, {"device": "tpu"},
     {"random_state": -1}, {"n_jobs": 0}, {"multi_strategy": "all"}, {"early_stopping_rounds": 5}],
)  # fmt: skip
def test_a_bad_value_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        forest(**setting)


def test_a_forest_of_one_class_has_one_column_of_probabilities():
    model = RandomForestClassifier(n_estimators=2).fit(X, ["only"] * len(X))
    np.testing.assert_allclose(model.predict_proba(X[:2]), [[1], [1]])


@pytest.mark.parametrize("kind", [GBDTRegressor, GBDTIntervalRegressor, RandomForestRegressor])
@pytest.mark.parametrize(
    "setting", [{"n_estimators": 127}, {"max_bin": 127}, {"max_depth": 8}, {"min_samples_leaf": 100}]
)
def test_narrow_numpy_integers_do_not_overflow(kind, setting):
    narrow = {name: np.int8(value) for name, value in setting.items()}
    assert_same_forest(*(kind(**{"n_estimators": 3} | s).fit(X[:300], Y[:300]) for s in (setting, narrow)))


def test_a_wrong_metric_is_named_even_where_nothing_is_measured():
    with pytest.raises(ValueError, match="eval_metric"):
        forest(eval_metric="rsme")


@pytest.mark.parametrize("kind", [GBDTIntervalRegressor, RandomForestRegressor])
def test_an_offset_is_never_ignored(kind):
    with pytest.raises(ValueError, match="takes no offset"):
        kind(n_estimators=2).fit(Dataset(X, Y, offset=WEIGHT))
