"""The `conventions` parameter, given by hand. test_settings.py compares ports with their sources."""

import numpy as np
import pytest
from sklearn import clone

from gpugbdt import GBDTClassifier, GBDTRegressor, load
from tests.helpers import assert_same_forest

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 5))
Y = X[:, 0] + RNG.normal(size=600)
TRAIN, VALID = (X[:300], Y[:300]), (X[300:], Y[300:])


def test_a_given_first_score_is_kept():
    assert GBDTRegressor(n_estimators=1, conventions={"first_score": 7}).fit(X, Y).forest_.base == [7]


def test_lightgbm_never_stops_by_the_training_set():
    def rounds(eval_set, library):
        model = GBDTRegressor(n_estimators=60, early_stopping_rounds=3, conventions={"library": library})
        return model.fit(*TRAIN, eval_set=eval_set).n_estimators_

    assert rounds([VALID, TRAIN], "lightgbm") == rounds([VALID], None) < rounds([VALID, TRAIN], None) == 60


@pytest.mark.parametrize(("limit", "above", "stops"), [(5, 0, False), (80, 0, True), (80, 600, False)])
def test_stopping_on_held_out_rows_keeps_the_limit_of_rounds(limit, above, stops):
    model = GBDTRegressor(n_estimators=limit, conventions={"n_iter_no_change": 5, "stops_above": above})
    rounds = model.fit(X, Y).n_estimators_
    assert rounds < limit if stops else rounds == limit


@pytest.mark.parametrize("weight", [3, "balanced"])
def test_conventions_give_the_same_bits_everywhere(weight, device):
    conventions = {"library": "lightgbm", "scale_pos_weight": weight}
    given = {"n_estimators": 3, "max_depth": 2, "early_stopping_rounds": 1, "class_weight": {0: 2, 1: 1}}
    sets = [(x, y > 1) for x, y in (VALID, TRAIN)]
    ours, reference = (
        GBDTClassifier(**given, conventions=conventions, device=d).fit(*sets[1], eval_set=sets)
        for d in (device, "portable")
    )
    assert_same_forest(ours, reference)
    assert ours.evals_result_ == reference.evals_result_


REVISED = {"library": "xgboost", "revised_objective": True}


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (GBDTClassifier(conventions=REVISED), np.digitize(Y, [0, 1])),
        (GBDTRegressor(loss="tweedie", eval_metric="poisson-nloglik", conventions=REVISED), np.exp(Y)),
        (GBDTRegressor(loss="absolute_error", conventions=REVISED), np.c_[Y, np.where(Y > 1, np.nan, Y)]),
        (GBDTRegressor(loss="quantile", quantile=[0.2, 0.8], conventions=REVISED), Y),
        (
            GBDTRegressor(
                loss="huber", interaction_constraints=[[1, 2]], conventions={"library": "lightgbm"}
            ),
            Y,
        ),
        (
            GBDTRegressor(
                interaction_constraints=[[1, 2]], conventions={"library": "sklearn", "n_iter_no_change": 1}
            ),
            Y,
        ),
    ],
)
def test_the_sources_steps_give_the_same_bits_everywhere(model, y, device):
    ours, reference = (
        clone(model).set_params(n_estimators=3, max_depth=2, device=d).fit(X, y) for d in (device, "portable")
    )
    assert_same_forest(ours, reference)
    assert np.ptp(reference.forest_.value) > 0


def test_a_saved_port_keeps_its_conventions(tmp_path):
    model = GBDTRegressor(n_estimators=3, loss="absolute_error", conventions=REVISED).fit(X, Y)
    model.save(tmp_path / "model.gbdt")
    assert_same_forest(load(tmp_path / "model.gbdt").fit(X, Y), model)
    assert_same_forest(model.frozen().fit(X, Y), model)


@pytest.mark.parametrize("given", ["lightgbm", {"typo": 1}, {"library": "x"}, {"scale_pos_weight": -1}])
def test_bad_conventions_are_named(given):
    with pytest.raises(ValueError, match="conventions"):
        GBDTRegressor(n_estimators=1, conventions=given).fit(X, Y)
