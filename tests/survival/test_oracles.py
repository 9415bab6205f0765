"""Cox's derivatives, whole fits and the concordance, against brute force and other libraries."""

import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from gpugbdt.backends.devices import choose_backend
from gpugbdt.collective import risk_sets
from gpugbdt.data import Rows, Times
from gpugbdt.losses.survival import Cox
from gpugbdt.training.metrics.concordance import Concordance
from gpugbdt.training.survival import survival_objectives
from tests.survival.common import at_visits, automatic, bounds, make_times, quick


def cox(y, weight=None):
    rows = Rows(None, None, weight, None, None, times=Times(*bounds(y).values()))
    return survival_objectives(choose_backend("portable"), Cox(), [rows])[0]


def partial_likelihood(y, weight, score):
    """Minus its log, by Breslow's rule."""
    at_risk = y["time"][None, :] >= y["time"][:, None]
    return np.sum(y["event"] * weight * (logsumexp(score[None, :], 1, b=at_risk * weight) - score))


@pytest.mark.parametrize("spread", [1, 40], ids=["usual", "risks 1e60 apart"])
def test_cox_derivatives_with_ties_and_weights(spread):
    _, y, _ = make_times(40)
    y["time"], rng = np.round(y["time"], 1), np.random.default_rng(0)
    weight, score = rng.uniform(0.5, 3, 40), rng.normal(size=40) - (spread - 1) * y["time"]
    objective, step = cox(y, weight), 1e-4
    loss = partial_likelihood(y, weight, score)
    assert objective.values(objective.loss, score[None]).sum() == pytest.approx(loss, rel=1e-7)
    above, below = (
        np.array([partial_likelihood(y, weight, score + move) for move in sign * np.eye(40)])
        for sign in (step, -step)
    )
    gradient, hessian = objective.gradients(score[None]).weighted_derivatives(0)
    assert_allclose(gradient, (above - below) / (2 * step), rtol=1e-5, atol=1e-6)
    curvature = (above - 2 * loss + below) / step**2
    assert (hessian > curvature - 1e-3).all()
    assert spread > 1 or np.median(hessian - curvature) < 0.2 * np.median(hessian)


def test_many_times_share_risk_sets_at_little_cost(monkeypatch):
    _, y, risk = make_times(3000)
    exact = cox(y).gradients(risk[None]).weighted_derivatives(0)[0]
    monkeypatch.setattr(risk_sets, "MOST_TIMES", 500)
    assert 250 < cox(y).sets.slots.count < 504
    assert np.abs(cox(y).gradients(risk[None]).weighted_derivatives(0)[0] - exact).mean() < 0.01


def their_scores(X, settings, rounds, base, **labels):
    rows = xgboost.DMatrix(X, base_margin=np.full(len(X), base), **labels)
    settings = {"max_depth": 2, "eta": 0.3, "tree_method": "exact", "nthread": 1} | settings
    return xgboost.train(settings, rows, rounds).predict(rows, output_margin=True)


def test_cox_grows_xgboosts_trees():
    X, y, _ = make_times(2000, follow_up=1.0)
    X = np.round(X)  # times stay untied: XGBoost's gradients of tied ones depend on their order
    theirs = their_scores(
        X, {"objective": "survival:cox"}, 5, 0, label=np.where(y["event"], 1, -1) * y["time"]
    )
    # Its hessian is the diagonal, which is smaller by about one part in the number at risk.
    assert_allclose(quick(max_depth=2).fit(X, y).predict(X), theirs, atol=0.01)


@pytest.mark.parametrize("form", [bounds, at_visits])
@pytest.mark.parametrize("errors", ["normal", "logistic", "extreme"])
def test_aft_grows_xgboosts_trees(errors, form):
    X, y, _ = make_times(1000, "normal", 0.5)
    X, y, weight = np.round(X), form(y), 1.0 + np.arange(1000) % 3
    model = quick(loss="aft", distribution=errors, scale=2.0, max_depth=2).fit(
        X, y, weight, eval_set=[(X, y)]
    )
    settings = {
        "objective": "survival:aft",
        "aft_loss_distribution": errors,
        "aft_loss_distribution_scale": 2,
    }
    labels = {"label_lower_bound": y["lower"], "label_upper_bound": y["upper"], "weight": weight}
    assert_allclose(
        model.predict(X), -their_scores(X, settings, 5, -model.forest_.base[0], **labels), atol=1e-4
    )


@given(st.lists(st.tuples(*(st.integers(0, n) for n in (5, 3, 9, 2))), min_size=2, max_size=30))
def test_concordance_is_that_of_all_pairs(rows):
    lower, width, risk, weight = np.array([(0, 0, 0, 0), (9, 0, 1, 1), *rows], float).T
    upper, weight = np.where(width == 3, np.inf, lower + width), weight + 0.3
    before = (upper[:, None] < lower) | ((upper[:, None] == lower) & (lower < upper))
    right = 0.5 + 0.5 * np.sign(risk[:, None] - risk)
    expected = np.average(right, weights=before * np.outer(weight, weight))
    assert Concordance(lower, upper, weight)(risk) == pytest.approx(expected, abs=1e-12)


def test_scikit_survival_agrees():
    metrics, linear = (pytest.importorskip(f"sksurv.{name}") for name in ("metrics", "linear_model"))
    X, y, _ = make_times(3000)
    X, y["time"] = np.sign(X[:, :2]), np.ceil(y["time"] * 200)
    model, theirs = automatic().fit(X, y), linear.CoxPHSurvivalAnalysis().fit(X, y)
    expected = metrics.concordance_index_censored(y["event"], y["time"], model.predict(X))[0]
    assert model.score(X, y) == pytest.approx(expected, abs=1e-12)
    assert model.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-3)
    times = np.arange(10, 600, 10)
    curves = [curve(times) for curve in theirs.predict_survival_function(X[:50])]
    assert_allclose(model.predict_survival(X[:50], times), curves, atol=0.03)
