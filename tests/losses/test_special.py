import numpy as np
import scipy.special

from gpugbdt.losses.special import digamma_rest, log1p, log_gamma_rest


def test_against_scipy():
    x = np.logspace(-8, 2.5, 500)
    stirling = (x - 0.5) * np.log(x) - x + 0.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(log_gamma_rest(x), scipy.special.gammaln(x) - stirling, rtol=0, atol=1e-11)
    np.testing.assert_allclose(digamma_rest(x), np.log(x) - scipy.special.digamma(x), rtol=1e-11)
    x = np.r_[0.0, -np.logspace(-20, -0.01), np.logspace(-20, 20)]
    np.testing.assert_allclose(log1p(x), np.log1p(x), rtol=1e-13)


def test_large_arguments_keep_their_digits():
    x = np.logspace(8, 100)
    np.testing.assert_allclose(log_gamma_rest(x), 1 / (12 * x), rtol=1e-14)
    np.testing.assert_allclose(digamma_rest(x), 1 / (2 * x) + 1 / (12 * x * x), rtol=1e-14)
