"""Losses of classes, and of relevance grades."""

from __future__ import annotations

import numpy as np

from ..formulas.maths import exp, log, sigmoid, softplus
from ..formulas.sampling import mix
from ..formulas.trace import Bool, Float, cast, minimum, where
from .base import Loss, TrainingRows
from .links import Link


class BinaryLogLoss(Loss):
    name, link, max_value, domain = "log_loss", Link.LOGISTIC, 10.0, "from 0 to 1"

    def admits(self, y: Float, parameter: Float) -> Bool:
        return (y >= 0.0) & (y <= 1.0)

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return softplus(raw) - y * raw

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        p = sigmoid(raw)
        return p - y, p * (1.0 - p)


class Exponential(Loss):
    """AdaBoost's loss. Its scores are half log-odds."""

    name, link, max_value = "exponential", Link.HALF_LOGISTIC, 10.0
    domain = "of 0 or 1"

    def admits(self, y: Float, parameter: Float) -> Bool:
        return (y == 0.0) | (y == 1.0)

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return exp((1.0 - 2.0 * y) * raw)

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        value = self.value(y, raw, extra, parameter)
        return (1.0 - 2.0 * y) * value, value


class MulticlassLogLoss(Loss):
    """`y` is a class number, and an output's parameter is its own."""

    name, link, max_value = "log_loss", Link.SOFTMAX, 10.0

    def value(self, y: Float, raw: Float, log_sum_exp: Float, parameter: Float) -> Float:
        return where(y == parameter, log_sum_exp - raw, 0.0)

    def derivatives(self, y: Float, raw: Float, log_sum_exp: Float, parameter: Float) -> tuple[Float, Float]:
        # Twice the diagonal bounds the full hessian, so that all classes can step at once.
        p = exp(raw - log_sum_exp)
        return p - (y == parameter), 2.0 * p * (1.0 - p)

    def expected(self, y: Float, parameter: Float) -> Float:
        return where(y == parameter, 1.0, 0.0)

    def moved(self, raw: Float, log_sum_exp: Float, step: Float) -> Float:
        return log_sum_exp + log(1.0 + minimum(exp(raw - log_sum_exp), 1.0) * (exp(step) - 1.0))


class Gini(Loss):
    """Squared error on one-hot targets at a score of 0: its gain is the fall in Gini impurity."""

    name, unit_hessian = "gini", True

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        return 0.0 - (y == parameter), 1.0

    def projected(self, y: Float, raw: Float, extra: Float, key: Float) -> tuple[Float, Float]:
        """A random projection of the one-hot target, for classes too many to get a channel each."""
        return (mix(cast(key, "i"), cast(y, "i")) & 3) * 0.25 - 0.375, 1.0


class LambdaRank(Loss):
    """Its gradients come from pairs of rows, in `RankingObjective`."""

    name, domain, max_value = "lambdarank", "from 0 to 31", 10.0
    elementwise, pairwise = False, True

    def first_scores(self, rows: TrainingRows) -> np.ndarray:
        return np.zeros(1)  # only their differences matter

    def admits(self, y: Float, parameter: Float) -> Bool:
        return (y >= 0.0) & (y <= 31.0)
