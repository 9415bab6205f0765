"""Boosters, their configuration and their leaves, without an estimator's `fit`."""

import dataclasses

import numpy as np
import pytest

from gpugbdt import GBDTRegressor
from gpugbdt.backends.devices import choose_backend
from gpugbdt.formulas import exp
from gpugbdt.losses.base import Loss
from gpugbdt.losses.classification import BinaryLogLoss
from gpugbdt.losses.links import Link
from gpugbdt.losses.regression import Huber, Quantile, SquaredError
from gpugbdt.training.boosting import Booster
from gpugbdt.training.config import Hyperparameters
from gpugbdt.training.leaves import refit_leaves
from gpugbdt.training.loop import run
from gpugbdt.training.objective import Objective
from tests.data.common import prepared
from tests.helpers import assert_same_forest, make_table

X, Y = make_table(400)
CPU, DATA = choose_backend("cpu"), prepared(X, Y)
SQUARED = Objective(CPU, SquaredError(), Y[None, :])


def config(**parameters):
    return GBDTRegressor(**parameters)._config(continuing=False)


def booster(objective=SQUARED, **parameters):
    chosen, base = config(max_depth=3, **parameters), objective.first_scores()
    params = chosen.tree_parameters(chosen.resolve(), DATA.schema, objective, base)
    return Booster(chosen, params, DATA.bins, [objective], [DATA.sets[0].source], base)


def test_a_configuration_is_frozen_and_keeps_what_is_set():
    chosen = config(subsample=0.5, max_leaves=9)
    with pytest.raises(dataclasses.FrozenInstanceError):
        chosen.step = "leaf"
    assert chosen.resolve(Hyperparameters(0.3, 4, subsample=0.8)) == Hyperparameters(0.3, None, subsample=0.5)
    assert config(max_leaves=9, max_depth=2).resolve().max_depth == 2


@pytest.mark.parametrize(
    ("loss", "y", "weight", "rows"),
    [
        (SquaredError(), Y, 1.0, 1),
        (Quantile([0.5]), Y, 20.0, 1),
        (Huber([1.0]), Y, 0.0, 20),
        (BinaryLogLoss(), np.arange(400) < 8, 4 * 0.02 * 0.98, 1),
    ],
)
def test_the_least_leaf_suits_the_loss(loss, y, weight, rows):
    objective = Objective(CPU, loss, 1.0 * y[None, :])
    params = config().tree_parameters(
        Hyperparameters(robust_rows=20), DATA.schema, objective, objective.first_scores()
    )
    assert (params.min_child_weight, params.min_rows) == (pytest.approx(weight), rows)


def test_catching_up_gives_the_scores_and_the_trees_of_growing():
    whole, resumed = booster(subsample=0.7), booster(subsample=0.7)
    run(whole, 6, [])
    resumed.catch_up([whole.forest().rounds(0, 4)])
    run(resumed, 6, [])
    assert_same_forest(resumed.forest(), whole.forest())
    np.testing.assert_array_equal(resumed.score, whole.score)


@pytest.mark.parametrize("compact", [False, True])
def test_refitting_sees_each_leafs_rows(compact):
    one = booster(max_leaves=5)
    one.add_round()

    def means(grown, tree, leaves):
        found = leaves.training.sums(Y) / np.maximum(leaves.training.sums(np.ones(400)), 1)
        return (found if compact else found[leaves.nodes])[:, None]

    values, leaf = refit_leaves(one.grower, SQUARED, 1, means, compact)[1], one.grower.work.leaves()[0]
    assert np.count_nonzero(values) == 5
    np.testing.assert_allclose(values[leaf, 0], [Y[leaf == own].mean() for own in leaf])


class LinEx(Loss):
    """Linear on one side of the target, and exponential on the other."""

    name, predicts_mean = "linex", False

    def value(self, y, raw, log_sum_exp, parameter):
        return exp(raw - y) - (raw - y) - 1.0

    def derivatives(self, y, raw, log_sum_exp, parameter):
        return exp(raw - y) - 1.0, exp(raw - y)


def test_a_new_loss_is_one_class():
    objective = Objective(CPU, LinEx(), Y[None, :])
    assert objective.first_scores()[0] == pytest.approx(-np.log(np.exp(-Y).mean()))
    one = booster(objective, learning_rate=0.3)
    run(one, 30, [])
    assert one.forest().link is Link.IDENTITY
    assert np.corrcoef(one.score[0], Y)[0, 1] > 0.9
