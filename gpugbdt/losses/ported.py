"""Our losses with the steps that another library takes on them, and that library's own metrics."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..formulas.maths import exp, log, sigmoid
from ..formulas.trace import Bool, Float, maximum, sqrt, where
from .base import Loss, TrainingRows
from .classification import MulticlassLogLoss
from .links import Link
from .regression import AbsoluteError, Gamma, Huber, Poisson, Quantile, Quantiles, Tweedie
from .special import log_gamma_rest


class ResidualSoftmax(MulticlassLogLoss):
    """From XGBoost 3.5 on, the hessian is the size of the gradient."""

    def derivatives(self, y: Float, raw: Float, log_sum_exp: Float, parameter: Float) -> tuple[Float, Float]:
        gradient = super().derivatives(y, raw, log_sum_exp, parameter)[0]
        return gradient, abs(gradient)


def _bounded(observed: Float, fitted: Float, power: Float) -> tuple[Float, Float]:
    """XGBoost 3.5's derivatives of a deviance. This hessian keeps every step below 3, so they need no cap."""
    return fitted - observed, (power * observed + (3.0 - power) * fitted) / 3.0


class BoundedPoisson(Poisson):
    max_value = math.inf

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        return _bounded(y, exp(raw), 1.0)


class BoundedGamma(Gamma):
    max_value = math.inf

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        return _bounded(y * exp(-raw), 1.0, 2.0)


class BoundedTweedie(Tweedie):
    max_value = math.inf

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        return _bounded(y * exp((1.0 - parameter) * raw), exp((2.0 - parameter) * raw), parameter)


class SmoothQuantile(Quantile):
    """From XGBoost 3.4 on, the kink is smoothed at the scale of the round's residuals, for Newton's step."""

    unit_hessian = piecewise_linear = elementwise = False

    def smoothed(self, y: Float, raw: Float, scale: Float, level: Float) -> tuple[Float, Float]:
        """The gradient and hessian. `scale` is the square of the mean root of the absolute residuals."""
        width, least_ratio = 0.04, 3e-4  # XGBoost's constants
        x = (raw - y) / (width * where(scale > 0.0, scale, 1.0))
        tanh = 2.0 * sigmoid(2.0 * x) - 1.0
        ratio = where(abs(x) < 1e-5, 1.0, tanh / maximum(abs(x), 1e-5))
        return 0.5 * scale * (tanh + 1.0 - 2.0 * level), 0.5 / width * maximum(abs(ratio), least_ratio)


class SmoothQuantiles(SmoothQuantile):
    link = Link.SORTED


class SmoothAbsoluteError(SmoothQuantile, AbsoluteError):
    def smoothed(self, y: Float, raw: Float, scale: Float, level: Float) -> tuple[Float, Float]:
        hessian = where(scale > 0.0, scale / sqrt(scale * scale + (raw - y) ** 2), 1.0)
        return (raw - y) * hessian, hessian


class UnitHuber(Huber):
    """LightGBM starts from the mean, and takes every hessian as 1."""

    unit_hessian = True

    def first_scores(self, rows: TrainingRows) -> np.ndarray:
        return rows.mean_scores()

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        return super().derivatives(y, raw, extra, parameter)[0], 1.0


_REVISED_IN_XGBOOST: dict[type[Loss], type[Loss]] = {
    MulticlassLogLoss: ResidualSoftmax,
    Poisson: BoundedPoisson,
    Gamma: BoundedGamma,
    Tweedie: BoundedTweedie,
    Quantile: SmoothQuantile,
    Quantiles: SmoothQuantiles,
    AbsoluteError: SmoothAbsoluteError,
}


def as_in_source(loss: Loss, conventions: Mapping[str, Any]) -> Loss:
    """`loss` with the Newton steps of the library that the `conventions` parameter describes."""
    if conventions.get("library") == "lightgbm" and type(loss) is Huber:
        return UnitHuber(loss.parameters)
    if conventions.get("revised_objective") and type(loss) in _REVISED_IN_XGBOOST:
        return _REVISED_IN_XGBOOST[type(loss)](loss.parameters)
    return loss


# Metrics, which have a value and no derivatives. A negative log-likelihood ranks models as the deviance does.


class LightGBMPoisson(Poisson):
    name, reported = "lightgbm_poisson", 1.0

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return exp(raw) - y * raw


class PoissonLikelihood(LightGBMPoisson):
    name = "poisson-nloglik"

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        stirling = (y + 0.5) * log(y + 1.0) - (y + 1.0) + 0.5 * math.log(2 * math.pi)
        return super().value(y, raw, extra, parameter) + stirling + log_gamma_rest(y + 1.0)


class GammaLikelihood(Gamma):
    name, reported = "gamma-nloglik", 1.0

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return y * exp(-raw) + raw


class TweedieLikelihood(Tweedie):
    name, reported = "tweedie-nloglik", 1.0

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        a, b = 1.0 - parameter, 2.0 - parameter
        return exp(b * raw) / b - y * exp(a * raw) / a


class LightGBMPercentageError(Loss):
    name = "lightgbm_mape"

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return abs(raw - y) / maximum(abs(y), 1.0)


class PercentageError(Loss):
    name, domain = "mape", "other than 0"

    def admits(self, y: Float, parameter: Float) -> Bool:
        return y != 0.0

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return abs((raw - y) / y)


class SquaredLogError(Loss):
    """The metric is the root of its mean."""

    name, domain = "rmsle", "above -1"

    def admits(self, y: Float, parameter: Float) -> Bool:
        return y > -1.0

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return (log(raw + 1.0) - log(y + 1.0)) ** 2


METRICS: dict[str, type[Loss]] = {
    kind.name: kind
    for kind in (
        LightGBMPoisson, PoissonLikelihood, GammaLikelihood, TweedieLikelihood,
        LightGBMPercentageError, PercentageError, SquaredLogError,
    )
}  # fmt: skip
