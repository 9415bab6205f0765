"""Monotone and interaction constraints, proved by sweeping inputs."""

import numpy as np
import pandas as pd
import pytest

from gpugbdt import (
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    load,
)
from tests.helpers import assert_same_forest, make_table

X, Y = make_table(800, 4, missing=0.05)
Y = Y + 2 * np.sin(5 * np.nan_to_num(X[:, 0])) + np.random.default_rng(0).normal(size=len(Y))
DIRECTIONS = [1, 0, -1, 0]
TARGETS = {
    **dict.fromkeys(("squared_error", "absolute_error", "huber", "quantile"), Y),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), np.exp(Y / 2)),
    **dict.fromkeys(("log_loss", "exponential"), Y > 0),
}


def assert_monotone(predict):
    for column in (0, 2):
        sweep = np.repeat(X[:40], 60, axis=0)
        sweep[:, column] = np.tile(np.linspace(-3, 3, 60), 40)
        changes = DIRECTIONS[column] * np.diff(predict(sweep).reshape(40, 60, -1), axis=1)
        assert changes.min() >= 0
        assert column or changes.max() > 0


@pytest.mark.parametrize("step", ["newton", "leaf", "tree"])
@pytest.mark.parametrize("loss", TARGETS)
def test_monotone(loss, step):
    y, settings = TARGETS[loss], {"loss": loss, "step": step, "n_estimators": 6, "learning_rate": 0.5}
    model = GBDTClassifier(**settings) if y.dtype == bool else GBDTRegressor(quantile=[0.1, 0.8], **settings)
    model.set_params(monotone_constraints=DIRECTIONS, subsample=0.8).fit(X, y)
    assert_monotone(getattr(model, "decision_function", model.predict))


def test_rankers_and_forests_are_monotone():
    ranker = GBDTRanker(n_estimators=6, monotone_constraints=DIRECTIONS)
    assert_monotone(ranker.fit(X, np.digitize(Y, [0, 2]), qid=np.arange(800) % 40).predict)
    assert_monotone(RandomForestRegressor(n_estimators=4, monotonic_cst=DIRECTIONS).fit(X, Y).predict)
    forest = RandomForestClassifier(n_estimators=4, monotonic_cst=DIRECTIONS).fit(X, Y > 0)
    assert_monotone(lambda rows: forest.predict_proba(rows)[:, 1])


def test_constraints_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    named = GBDTRegressor(
        n_estimators=5, monotone_constraints={"c": -1, "a": 1}, interaction_constraints=[["a", "c"]]
    )
    numbered = GBDTRegressor(
        n_estimators=5, monotone_constraints=DIRECTIONS, interaction_constraints=[[0, 2]]
    )
    np.testing.assert_array_equal(named.fit(frame, Y).predict(frame), numbered.fit(X, Y).predict(X))


def test_constraints_in_any_container_survive_a_file(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = GBDTRegressor(
        n_estimators=3,
        monotone_constraints=pd.Series({"c": -1}),
        interaction_constraints=[range(2), frame.columns[1:]],
    )
    model.fit(frame, Y).save(tmp_path / "model")
    assert_same_forest(load(tmp_path / "model").fit(frame, Y), model)


def test_a_name_constrains_every_column_that_has_it():
    frame = pd.DataFrame(X, columns=["a", "b", "a", "c"])
    named = GBDTRegressor(
        n_estimators=5, monotone_constraints={"a": -1}, interaction_constraints=[["a", "b"]]
    )
    listed = GBDTRegressor(
        n_estimators=5, monotone_constraints=[-1, 0, -1, 0], interaction_constraints=[[0, 1, 2]]
    )
    assert_same_forest(named.fit(frame, Y), listed.fit(X, Y))


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_columns_interact_only_within_a_group(loss):
    y = Y + 3 * np.nan_to_num(X[:, 0] * X[:, 2] + X[:, 0] * X[:, 1] + X[:, 3] * X[:, 1])
    model = GBDTRegressor(loss=loss, n_estimators=20, interaction_constraints=[[0, 1], [1, 2]]).fit(X, y)

    def interaction(a, b):
        corners = np.stack([X] * 4)
        corners[1::2, :, a], corners[2:, :, b] = X[::-1, a], X[::-1, b]
        return np.abs(np.array([1, -1, -1, 1]) @ [model.predict(corner) for corner in corners]).max()

    assert interaction(0, 1) > 1
    assert max(interaction(*pair) for pair in [(0, 2), (0, 3), (1, 3), (2, 3)]) < 1e-12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotone_constraints": [1]}, "each of 4 columns"),
        ({"monotone_constraints": {"a": 1}}, "holds 'a'"),
        ({"monotone_constraints": [2, 0, 0, 0]}, "-1, 0 or 1"),
        ({"monotone_constraints": {1: 1}, "categorical_features": [1]}, "categorical"),
        ({"monotone_constraints": {0: 1}}, "more than two classes"),
        ({"interaction_constraints": [0, 1]}, "list of lists"),
        ({"interaction_constraints": [[0, 4]]}, "holds 4"),
    ],
)
def test_errors_name_the_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        GBDTClassifier(**settings).fit(X, np.digitize(Y, [-1, 1]))
