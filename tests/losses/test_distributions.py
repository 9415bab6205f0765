"""Each parameter's loss is SciPy's negative log density in that parameter, and has its derivative."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from gpugbdt import GBDTDistributionRegressor
from gpugbdt.backends.devices import choose_backend
from gpugbdt.losses.distributions import NegativeBinomialSpread, NormalSpread, StudentTail
from gpugbdt.training.objective import Objective
from gpugbdt.tuning.calibrated.families import FAMILIES

HOST = choose_backend("portable")
N_ROWS = 60
STAGES = [(name, 1) for name in FAMILIES] + [("student_t", 0), ("student_t", 2)]


def distribution(family, centre, *others):
    return family.frozen(*family.parameters(HOST, family.loss.link.predict(HOST, centre), *others))


@pytest.mark.parametrize(("name", "moving"), STAGES)
@given(seed=st.integers(0, 1000))
def test_values_and_gradients_are_those_of_scipy(name, moving, seed):
    family, rng = FAMILIES[name], np.random.default_rng(seed)
    scores = [rng.uniform(low, high, (1, N_ROWS)) for low, high in [(-1, 4), (-2, 0.5), (-2, 4)]]
    scores = scores if family.has_tail else scores[:2]
    y = distribution(family, *scores).ppf(rng.uniform(0.01, 0.99, (1, N_ROWS)))
    (rows,) = family.centre([Objective(HOST, family.loss, y)])
    objective, factor = family.spread(rows, scores[0]), 1.0
    if name != "negative_binomial":  # without the floor under the errors
        objective = replace(objective, target=family._errors(rows, scores[0]) ** 2)
    if moving == 0:
        objective = family.refined(rows, *scores[1:])
        factor = (2 + np.exp(scores[2])) / objective.extra
    elif family.has_tail:
        loss = StudentTail() if moving == 2 else objective.loss
        objective = replace(objective, loss=loss, extra=scores[3 - moving][0])

    tolerance = 1e-4 if name == "gamma" else 1e-7  # its errors are raised by what rounding may hide

    def theirs(step):
        moved = distribution(family, *(score + step * (k == moving) for k, score in enumerate(scores)))
        return -(moved.logpmf if name == "negative_binomial" else moved.logpdf)(y)

    def ours(step):
        return factor * objective.values(objective.loss, scores[moving] + step)

    np.testing.assert_allclose(ours(0.3) - ours(0.0), theirs(0.3) - theirs(0.0), atol=tolerance)
    gradient, hessian = objective.gradients(scores[moving]).weighted_derivatives(0)
    slope = (theirs(1e-4) - theirs(-1e-4)) / 2e-4
    np.testing.assert_allclose(factor * gradient[None, :], slope, rtol=1e-5, atol=tolerance)
    assert (hessian > 0).all()


def test_a_wild_error_pulls_no_harder_and_the_value_agrees():
    loss = NormalSpread()
    objective = Objective(HOST, loss, np.array([[25.0, 1e3, 1e12]]), extra=np.full(3, 25.0))
    at = np.zeros((1, 3))
    slope = (objective.values(loss, at + 1e-7) - objective.values(loss, at - 1e-7)) / 2e-7
    np.testing.assert_allclose(slope, -24, rtol=1e-5)
    np.testing.assert_array_equal(objective.gradients(at).weighted_derivatives(0)[0], -24)


def test_nearly_poisson_counts_keep_the_digits_of_their_gradient():
    y, mean, spread = np.arange(12.0)[None, :], np.full(12, 3.3), -11.0
    now = Objective(HOST, NegativeBinomialSpread(), y, extra=mean).gradients(np.full((1, 12), spread))
    limit = np.exp(2 * spread) * (y[0] - (y[0] - mean) ** 2)  # the score test for overdispersion
    np.testing.assert_allclose(now.weighted_derivatives(0)[0], limit, rtol=1e-3)


@pytest.mark.parametrize("name", ["normal", "student_t", "lognormal", "gamma", "negative_binomial"])
def test_metrics_compare_the_given_target_with_the_centre(name):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(600, 2)), rng.uniform(1, 3, 300)
    y = 1 + rng.poisson(np.exp(2 + X[:, 0] / 2 + rng.normal(size=600) * np.exp(X[:, 1] - 2)))
    model = GBDTDistributionRegressor(
        distribution=name, n_estimators=8, eval_metric=["mae", "r2", metrics.mean_squared_error]
    )
    model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:], weight)])
    centre = model.predict_parameters(X[300:])[:, 0]
    functions = metrics.mean_absolute_error, metrics.r2_score, metrics.mean_squared_error
    for curve, function in zip(model.evals_result_["validation_0"].values(), functions, strict=True):
        assert curve[-1] == pytest.approx(function(y[300:], centre, sample_weight=weight))
    held_out = model.set_params(eval_metric="mae").fit(X[:300], y[:300]).best_score_
    assert held_out == pytest.approx(metrics.mean_absolute_error(y[300:], centre), rel=0.35)
