"""The survival losses against SciPy's distributions, and their derivatives against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gpugbdt.formulas.interpret import interpret
from gpugbdt.formulas.trace import trace
from gpugbdt.losses.errors import ERRORS
from gpugbdt.losses.survival import AFT

SCIPY = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}
WIDTHS = {"exact": 0.0, "right": np.inf, "left": -np.inf, "interval": 0.4, "narrow": 1e-9}
every_distribution = pytest.mark.parametrize("name", SCIPY)
every_censoring = pytest.mark.parametrize("kind", WIDTHS)
SCALE, Y = 0.7, 0.3


def run(name, method, raw, width, scale=SCALE, *more, intervals=True):
    return interpret(AFT(ERRORS[name], intervals=intervals).program(method), Y, raw, width, scale, *more)


@every_distribution
def test_tails_keep_their_precision(name):
    z, theirs = np.linspace(-30, 30, 1201), SCIPY[name]
    value, hazard, _ = interpret(trace(lambda z: tuple(ERRORS[name].cumulative_hazard(z)), "f"), z)
    assert_allclose(value, -theirs.logsf(z), rtol=1e-11)
    assert_allclose(hazard[z < 8], np.exp(theirs.logpdf(z) - theirs.logsf(z))[z < 8], rtol=1e-10)
    assert theirs.sf(ERRORS[name].median) == pytest.approx(0.5, abs=1e-15)


@every_distribution
@every_censoring
def test_the_value_is_the_likelihood(name, kind):
    raw, errors, width = np.linspace(-3, 1.5, 46), SCIPY[name], WIDTHS[kind]
    z = (raw - Y) / SCALE
    expected = {
        "exact": errors.pdf(z) / SCALE,
        "right": errors.sf(z),
        "left": errors.cdf(z),
        "interval": errors.cdf(z + 0.4 / SCALE) - errors.cdf(z),
        "narrow": errors.pdf(z) * 1e-9 / SCALE,
    }
    assert_allclose(run(name, "value", raw, width)[0], -np.log(expected[kind]), rtol=1e-7, atol=1e-12)
    for method in ("value", "derivatives") * (kind in ("exact", "right")):
        assert_allclose(run(name, method, raw, width, intervals=False), run(name, method, raw, width), 1e-14)


@every_distribution
@every_censoring
def test_derivatives(name, kind):
    raw, width, step = Y + SCALE * np.linspace(-2.9, 2.9, 59), WIDTHS[kind], 1e-5
    gradient, hessian = run(name, "derivatives", raw, width)
    for method, expected in (("value", gradient), ("derivatives", hessian)):
        above, below = (run(name, method, raw + sign * step, width)[0] for sign in (1, -1))
        assert_allclose((above - below) / (2 * step), expected, rtol=1e-5, atol=1e-7)


@every_distribution
@every_censoring
def test_derivatives_by_the_scale(name, kind):
    raw, width, step = np.linspace(-3, 2, 26), WIDTHS[kind], 1e-3

    def loss(c, s):
        scale = SCALE / (1 + s * step)
        return run(name, "value", raw + c * step * scale, width, scale)[0]

    first = [(loss(c, s) - loss(-c, -s)) / (2 * step) for c, s in ((1, 0), (0, 1))]
    cc, ss = ((loss(c, s) - 2 * loss(0, 0) + loss(-c, -s)) / step**2 for c, s in ((1, 0), (0, 1)))
    cs = (loss(1, 1) - loss(1, -1) - loss(-1, 1) + loss(-1, -1)) / (4 * step**2)
    expected = 2 * np.array([loss(0, 0), *first, cc, cs, ss])
    assert_allclose(run(name, "scale_terms", raw, width, SCALE, 2.0), expected, rtol=1e-4, atol=1e-4)


@every_distribution
@every_censoring
def test_a_wild_row_is_pulled_back_by_a_finite_step(name, kind):
    raw = Y + np.array([-1e4, -300, -40, -5, 5, 40, 300, 1e4])
    (value,), (gradient, hessian) = (run(name, m, raw, WIDTHS[kind]) for m in ("value", "derivatives"))
    assert np.isfinite([value, gradient, hessian]).all()
    pulled = {"right": raw > 0, "left": raw < 0}.get(kind, raw == raw)
    newton = gradient[pulled] / hessian[pulled] / (raw - Y)[pulled]
    assert (newton > 0).all() and (newton < 1.1).all()
    assert_allclose(gradient[~pulled], 0, atol=2e-3)
