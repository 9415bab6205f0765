"""Average precision, and scikit-learn's scorers as `eval_metric`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from gpugbdt import GBDTClassifier, GBDTRegressor
from gpugbdt.backends.devices import choose_backend
from gpugbdt.losses.classification import BinaryLogLoss
from gpugbdt.training.metrics import measures
from gpugbdt.training.objective import Objective
from tests.helpers import make_table
from tests.shards import fit_on_shards

X, Y = make_table(400)
RNG = np.random.default_rng(0)
Y = Y + RNG.normal(size=400)
WEIGHT = RNG.uniform(0.5, 3, 400)
TARGETS = {"two": Y > 1, "three": np.digitize(Y, [-1, 1]), "labels": np.c_[Y > 0, Y > 2].astype(int)}


def last_values(model, y, weight=None):
    model.set_params(n_estimators=3, max_depth=2, learning_rate=0.5).fit(X, y, eval_set=(X, y, weight))
    return {name: values[-1] for name, values in model.evals_result_["validation_0"].items()}


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("target", TARGETS)
def test_average_precision_equals_scikit_learns_with_the_same_bits_everywhere(target, weight, device):
    y, model = TARGETS[target], GBDTClassifier(eval_metric="average_precision", device="portable")
    found, chance = last_values(model, y, weight), model.predict_proba(X)
    chance = chance[:, 1] if target == "two" else chance  # with many ties
    expected = metrics.average_precision_score(y, chance, sample_weight=weight)
    assert found["average_precision"] == pytest.approx(expected, rel=1e-7)
    history = model.evals_result_
    assert last_values(model.set_params(device=device), y, weight) == found
    for shard in (
        fit_on_shards(model, device, [1, 0, 2, 0], X, y, eval_set=(X, y, weight)) if target == "two" else ()
    ):
        assert shard.evals_result_ == history


@given(st.lists(st.tuples(st.booleans(), st.integers(-2, 2), st.integers(1, 9)), max_size=12), st.booleans())
def test_both_areas_for_any_ties_and_weights(rows, weighted):
    y, score, weight = np.array([(0, 0, 1), (1, 0, 1), *rows], float).T
    weight = weight if weighted else None
    objective = Objective(choose_backend("portable"), BinaryLogLoss(), y[None], weight)
    found = [metric(objective).measure(score[None]) for metric in (measures.average_precision, measures.auc)]
    oracles = metrics.average_precision_score, metrics.roc_auc_score
    assert found == pytest.approx([oracle(y, score, sample_weight=weight) for oracle in oracles])


@pytest.mark.parametrize(
    ("kind", "y", "scorers"),
    [
        (GBDTRegressor, np.exp(Y / 3), ["r2", "neg_root_mean_squared_error", "neg_mean_gamma_deviance"]),
        (GBDTRegressor, np.c_[Y, Y * Y], ["r2", "neg_mean_absolute_error", "neg_median_absolute_error"]),
        (
            GBDTClassifier,
            np.where(Y > 0, 1, 2),
            ["f1", "neg_log_loss", "neg_brier_score", "matthews_corrcoef"],
        ),
        (GBDTClassifier, TARGETS["three"], ["f1_macro", "roc_auc_ovr", "f1_weighted", "neg_brier_score"]),
        (GBDTClassifier, TARGETS["labels"], ["f1_samples", metrics.get_scorer("roc_auc")]),
        (
            GBDTClassifier,
            np.where(Y > 0, "leaves", "stays"),
            [
                metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="leaves"),
                metrics.make_scorer(
                    metrics.log_loss, greater_is_better=False, response_method="predict_proba"
                ),
            ],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_scorers_give_what_they_give_for_the_model(kind, y, scorers):
    model = kind(eval_metric=scorers)
    found = last_values(model, y, WEIGHT)
    expected = [metrics.get_scorer(scorer)(model, X, y, sample_weight=WEIGHT) for scorer in scorers]
    assert list(found.values()) == pytest.approx(expected, rel=1e-7)
    assert all(name == scorer for name, scorer in zip(found, scorers, strict=True) if isinstance(scorer, str))


@pytest.mark.parametrize(
    ("name", "pick"),
    [("neg_log_loss", np.argmax), ("f1", np.argmax), ("average_precision", np.argmax), ("error", np.argmin)],
)
def test_the_best_round_is_the_best_by_the_metric(name, pick):
    model, y = (
        GBDTClassifier(n_estimators=30, learning_rate=0.5, early_stopping_rounds=5, eval_metric=name),
        Y > 0,
    )
    model.fit(X[:250], y[:250], eval_set=(X[250:], y[250:]))
    assert model.best_iteration_ == pick(model.evals_result_["validation_0"][name]) < 25
    if name == "error":
        assert model.best_score_ == pytest.approx(1 - model.score(X[250:], y[250:]))


def test_a_scorer_chooses_the_automatic_rounds():
    assert 0.3 < GBDTRegressor(eval_metric="r2", learning_rate=0.3).fit(X, Y).best_score_ < 0.9


def test_shards_take_the_scorers_that_are_built_in_and_refuse_the_others():
    model = GBDTRegressor(eval_metric="neg_mean_squared_error")
    found = last_values(model, Y)
    assert (
        fit_on_shards(model, "cpu", [0, 1], X, Y, eval_set=(X, Y))[1].best_score_ == found[model.eval_metric]
    )
    with pytest.raises(ValueError, match="'r2' is a function or a scorer"):
        fit_on_shards(model.set_params(eval_metric="r2"), "cpu", [0, 1], X, Y, eval_set=(X, Y))
