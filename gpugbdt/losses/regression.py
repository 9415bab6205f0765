"""Losses of a numeric target."""

from __future__ import annotations

import numpy as np

from ..formulas.maths import exp, log
from ..formulas.trace import Bool, Float, clip, minimum, where
from .base import Loss, TrainingRows
from .links import Link


class SquaredError(Loss):
    name, reported, unit_hessian = "squared_error", 2.0, True
    quadratic = homogeneous = True

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return 0.5 * (raw - y) ** 2

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        return raw - y, 1.0


class Quantile(Loss):
    """The pinball loss. An output's parameter is its level."""

    name, unit_hessian = "quantile", True
    piecewise_linear = True

    @property
    def levels(self) -> tuple[float, ...]:  # type: ignore[override]
        return tuple(self.parameters.tolist())

    def first_scores(self, rows: TrainingRows) -> np.ndarray:
        return rows.quantiles(self.parameters)

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return (raw - y) * self.derivatives(y, raw, extra, parameter)[0]

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        # A row that is met exactly must differ from both sides, or a mostly constant target gives no split.
        return where(raw > y, 1.0 - parameter, where(raw < y, -parameter, 0.0)), 1.0


class Quantiles(Quantile):
    """Several levels of one target. Sorting each row's scores keeps them from crossing."""

    link = Link.SORTED


class AbsoluteError(Quantile):
    """The pinball loss at level 0.5."""

    name, reported = "absolute_error", 2.0


class Huber(Loss):
    """An output's parameter is delta, the residual at which the loss turns from quadratic to linear."""

    name, levels, homogeneous = "huber", (0.5,), True

    def first_scores(self, rows: TrainingRows) -> np.ndarray:
        return rows.searched(rows.quantiles(np.full(self.n_scores, 0.5)))

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        inner = minimum(abs(raw - y), parameter)
        return inner * (abs(raw - y) - 0.5 * inner)

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        # The true hessian is 0 in the tails. This is that of the tightest parabola above the loss.
        size = abs(raw - y)
        return clip(raw - y, -parameter, parameter), where(size > parameter, parameter / size, 1.0)


class Deviance(Loss):
    """Half a deviance under the log link. Newton's step can be far too long there, hence the low cap."""

    link, reported, max_value, domain = Link.EXP, 2.0, 1.0, "at least 0"

    def admits(self, y: Float, parameter: Float) -> Bool:
        return y >= 0.0


class Poisson(Deviance):
    name = "poisson"

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return y * (log(y) - raw) + (exp(raw) - y)

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        return exp(raw) - y, exp(raw)


class Gamma(Deviance):
    name, domain = "gamma", "above 0"
    variance_power = 2.0

    def admits(self, y: Float, parameter: Float) -> Bool:
        return y > 0.0

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return (raw - log(y)) + (y * exp(-raw) - 1.0)

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        return 1.0 - y * exp(-raw), y * exp(-raw)


class Tweedie(Deviance):
    """The parameter is the power of the variance, between 1 and 2."""

    name = "tweedie"

    @property
    def variance_power(self) -> float:  # type: ignore[override]
        return float(self.parameters[0])

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        a, b = 1.0 - parameter, 2.0 - parameter
        return y**b / (a * b) - y * exp(a * raw) / a + exp(b * raw) / b

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        a, b = 1.0 - parameter, 2.0 - parameter
        observed, fitted = y * exp(a * raw), exp(b * raw)
        return fitted - observed, b * fitted - a * observed
