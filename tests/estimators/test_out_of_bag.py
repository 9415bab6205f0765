"""`oob_score`, beside the trees' own predictions and beside scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, metrics

from gpugbdt import Dataset, RandomForestClassifier, RandomForestRegressor, load
from tests.helpers import assert_same_forest, make_table

X, Y = make_table(500, missing=0.0)
TARGETS = {
    "number": (RandomForestRegressor, Y),
    "numbers": (RandomForestRegressor, np.c_[Y, X[:, 0]]),
    "two": (RandomForestClassifier, np.where(Y > 0, "yes", "no")),
    "three": (RandomForestClassifier, np.digitize(Y, [-1, 1])),
    "labels": (RandomForestClassifier, np.c_[Y > 0, Y > 1, X[:, 0] > 0].astype(int)),
}


def values_of(model):
    return model.oob_decision_function_ if hasattr(model, "classes_") else model.oob_prediction_


@pytest.mark.parametrize("target", TARGETS)
def test_it_has_scikit_learns_shapes_and_about_its_values(target, tmp_path):
    kind, y = TARGETS[target]
    ours, theirs = (
        k(n_estimators=40, oob_score=True, random_state=0).fit(X, y)
        for k in (kind, getattr(ensemble, kind.__name__))
    )
    assert values_of(ours).shape == values_of(theirs).shape
    assert np.corrcoef(values_of(ours).ravel(), values_of(theirs).ravel())[0, 1] > 0.9
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.04) and ours.oob_score_ < ours.score(
        X, y
    )
    ours.save(tmp_path / "model")
    assert_array_equal(values_of(load(tmp_path / "model")), values_of(ours))
    assert_same_forest(ours, kind(n_estimators=40, random_state=0).fit(X, y))


def test_it_is_the_mean_of_the_trees_that_do_not_know_the_row():
    """A full tree repeats the target of exactly those rows that it grew on."""
    table, y = np.random.default_rng(0).permutation(200)[:, None], Y[:200]
    with pytest.warns(UserWarning, match="no out-of-bag prediction"):
        model = RandomForestRegressor(n_estimators=5, oob_score=metrics.max_error).fit(table, y)
    forest = model.forest_
    trees = forest.base + 5 * forest.value[model.apply(table) + forest.starts[:-1], 0]
    expected = np.ma.masked_array(trees, abs(trees - y[:, None]) < 1e-7).mean(axis=1)
    assert_allclose(model.oob_prediction_, expected.filled(np.nan))
    assert model.oob_score_ == pytest.approx(abs(expected - y).max())


@pytest.mark.parametrize("target", ["numbers", "three"])
def test_the_same_bits_on_every_device(target, device):
    (kind, y), weight = TARGETS[target], np.arange(500) % 3
    ours, reference = (
        kind(n_estimators=6, max_depth=3, max_samples=0.1, oob_score=True, device=name).fit(X, y, weight)
        for name in (device, "portable")
    )
    assert_array_equal(values_of(ours), values_of(reference))
    assert ours.oob_score_ == reference.oob_score_


def test_rows_of_no_weight_are_out_of_every_bag_also_in_batches():
    weight, model = np.arange(500) % 10 < 8, RandomForestRegressor(n_estimators=30, oob_score=True)
    values = model.fit(X, Y, weight).oob_prediction_
    assert_array_equal(values[~weight], model.predict(X[~weight]))
    assert model.oob_score_ == metrics.r2_score(Y[weight], values[weight])
    batches = Dataset.from_batches(
        lambda: [(X[rows], Y[rows], weight[rows]) for rows in np.split(np.arange(500), 2)]
    )
    assert_array_equal(model.fit(batches).oob_prediction_, values)


def test_target_statistics_do_not_make_noise_look_predictable():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": pd.Categorical(rng.integers(300, size=1500)), "x": rng.normal(size=1500)})
    assert (
        RandomForestClassifier(n_estimators=30, oob_score=True).fit(table, rng.random(1500) < 0.5).oob_score_
        < 0.54
    )


def test_one_class_and_a_refit_without_it():
    model = RandomForestClassifier(n_estimators=30, oob_score=True).fit(X, ["only"] * 500)
    assert_array_equal(model.oob_decision_function_, np.ones((500, 1)))
    assert model.oob_score_ == 1 and not hasattr(
        model.set_params(oob_score=False).fit(X, Y > 0), "oob_score_"
    )


@pytest.mark.parametrize("settings", [{"oob_score": True, "bootstrap": False}, {"oob_score": "r2"}])
def test_refusals(settings):
    with pytest.raises(ValueError, match="oob_score"):
        RandomForestRegressor(**settings).fit(X, Y)
