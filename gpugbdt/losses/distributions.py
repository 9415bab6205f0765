"""Negative log likelihoods, each in one parameter of a distribution while the others are held still.

The score of a spread is its logarithm. Each hessian lies between Fisher's information and what the row shows,
which keeps Newton's step short however far off the spread is.
"""

from __future__ import annotations

import numpy as np

from ..formulas.maths import exp, log
from ..formulas.trace import Bool, Float, clip, formula, minimum, rint, where
from .base import Loss, TrainingRows
from .links import Link
from .regression import Gamma, Poisson, SquaredError
from .special import digamma_rest, log1p, log_gamma_rest

TAIL_RANGE = -3.0, 5.0  # of log(df - 1): from 1.05 degrees of freedom, so that there is a mean, to 149
DISPERSION_RANGE = -12.0, 8.0  # of the log of a negative binomial's spread
_LEAST_EXCESS = 1e-3  # of its variance over Poisson's, for an average row


# What each distribution asks of its targets, and of the statistics that stand in for categories.


class Normal(SquaredError):
    name = "normal"


class StudentT(SquaredError):
    name, levels = "student_t", (0.5,)


class LogNormal(Gamma):
    name = "lognormal"


class NegativeBinomial(Poisson):
    name, domain = "negative_binomial", "that are counts: whole numbers of at least 0"

    def admits(self, y: Float, parameter: Float) -> Bool:
        return (y >= 0.0) & (y == rint(y))


@formula
def degrees_of_freedom(tail: Float) -> Float:
    return 1.0 + exp(clip(tail, *TAIL_RANGE))


@formula
def student_scale(spread: Float, tail: Float) -> Float:
    """The score of the spread is log(scale * (df + 1) / df), whose estimate is independent of df's."""
    df = degrees_of_freedom(tail)
    return exp(spread) * df / (df + 1.0)


class StudentLocation(Loss):
    """`extra` is df * scale ** 2. A row's value is its likelihood's times extra / (df + 1)."""

    name, levels = "student_t", (0.5,)

    def first_scores(self, rows: TrainingRows) -> np.ndarray:
        return rows.quantiles(np.array([0.5]))

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return 0.5 * extra * log1p((raw - y) ** 2 / extra)

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        # The true hessian is negative in the tails. This is that of the tightest parabola above the loss.
        curvature = extra / (extra + (raw - y) ** 2)
        return (raw - y) * curvature, curvature


class Spread(Loss):
    """`parameter` is a typical score. Values count from it, so that they do not depend on y's units."""

    name, link = "spread", Link.EXP

    def first_scores(self, rows: TrainingRows) -> np.ndarray:
        return rows.searched(self.parameters.copy())


class NormalSpread(Spread):
    """`y` is a squared error. From `extra` squared spreads on, a row pulls at the spread no harder."""

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        square = y * exp(-2.0 * raw)
        return raw - parameter + 0.5 * where(square > extra, extra * (1.0 + log(square / extra)), square)

    def expected_square(self, raw: Float) -> Float:
        return 1.0

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        expected, square = self.expected_square(raw), minimum(y * exp(-2.0 * raw), extra)
        return expected - square, expected + square


class GammaSpread(NormalSpread):
    """`y` is a gamma deviance, and the spread the coefficient of variation."""

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return super().value(y, raw, extra, parameter) + log_gamma_rest(exp(-2.0 * raw))

    def expected_square(self, raw: Float) -> Float:
        shape = exp(-2.0 * raw)
        return 2.0 * shape * digamma_rest(shape)


def _student(square: Float, spread: Float, df: Float) -> tuple[Float, Float]:
    """From a squared error: that over df * scale ** 2, and the value less the spread's score."""
    ratio = square * exp(-2.0 * spread) * (df + 1.0) ** 2 / df**3
    constant = log_gamma_rest(0.5 * df) - log_gamma_rest(0.5 * df + 0.5) - (0.5 * df + 1.0) * log1p(1.0 / df)
    return ratio, 0.5 + constant + 0.5 * (df + 1.0) * log1p(ratio)


class StudentSpread(Spread):
    """`y` is a squared error, and `extra` the tail's score."""

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return raw - parameter + _student(y, raw, degrees_of_freedom(extra))[1]

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        df = degrees_of_freedom(extra)
        ratio = _student(y, raw, df)[0]
        square = (df + 1.0) * (1.0 - 1.0 / (1.0 + ratio))
        return 1.0 - square, (1.0 + square) * df / (df + 3.0)


class StudentTail(Loss):
    """The score is log(df - 1). `y` is a squared error, and `extra` the spread's score."""

    name, link = "tail", Link.EXP

    def first_scores(self, rows: TrainingRows) -> np.ndarray:
        return np.clip(rows.searched(np.ones(1)), *TAIL_RANGE)

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return _student(y, extra, degrees_of_freedom(raw))[1]

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        df = degrees_of_freedom(raw)
        ratio, product = _student(y, extra, df)[0], df * (df + 1.0)
        constant = digamma_rest(0.5 * df + 0.5) - digamma_rest(0.5 * df) - log1p(1.0 / df)
        of_row = log1p(ratio) - (1.0 - 1.0 / (1.0 + ratio)) * (df + 3.0) / df
        gradient = 0.5 * (df - 1.0) * (constant + (df + 3.0) / product + of_row)
        information = 1.5 * ((df - 1.0) / product) ** 2  # roughly
        return gradient, 0.5 * (information + gradient * gradient)


@formula
def negative_binomial_size(spread: Float) -> Float:
    """The variance is mean + (spread * mean) ** 2, or mean + mean ** 2 / size."""
    return exp(-2.0 * clip(spread, *DISPERSION_RANGE))


class NegativeBinomialSpread(Spread):
    """`y` is a count, and `extra` its mean. Values count from the Poisson likelihood of a perfect mean."""

    def first_scores(self, rows: TrainingRows) -> np.ndarray:
        """Counts that vary less than Poisson's would send the score to minus infinity."""
        least = 0.5 * (log(_LEAST_EXCESS) - rows.mean_scores())
        return np.clip(np.maximum(super().first_scores(rows), least), *DISPERSION_RANGE)

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        size = negative_binomial_size(raw)
        deviance = y * log(y / extra) - (y + size) * _log_ratio(y, extra, size)
        return deviance + 0.5 * log1p(y / size) + log_gamma_rest(size) - log_gamma_rest(y + size)

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        size = negative_binomial_size(raw)
        observed = _log_ratio(y, extra, size) - (y - extra) / (size + extra)
        gradient = 2.0 * size * (observed + (digamma_rest(size) - digamma_rest(y + size)))
        # Fisher's information is twice the square of the share of the variance that is not Poisson's, if
        # the counts are nearly normal. Where most are 0 it is less.
        half_information = (extra / (size + extra)) ** 2 * minimum(1.0, 4.0 * size)
        return gradient, half_information + 0.5 * gradient * gradient


def _log_ratio(y: Float, mean: Float, size: Float) -> Float:
    """log((size + y) / (size + mean)), with all its digits whether the ratio is near 1 or near 0."""
    change = log1p(abs(y - mean) / (size + minimum(y, mean)))
    return where(y < mean, -change, change)
