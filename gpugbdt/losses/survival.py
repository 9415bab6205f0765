"""Losses of censored times to an event. Under both, a higher score means a sooner event."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from ..formulas.maths import exp, log
from ..formulas.trace import Float, Program, maximum, minimum, where
from .base import Loss, TrainingRows, traced
from .errors import ERRORS, Errors
from .special import log1p

_LARGE_OFFSET = 16.0  # a hazard ratio of nine million
_NARROW = 1e-4  # scales. A narrower interval counts by its density, since its two tails would cancel
_EARLIEST = -30.0  # scales. The chance of an interval that ends sooner would underflow
_FAR, _STEEPEST = 3.0, 7.0  # scales; and the curvature of the parabola that is as steep there as exp is


class Cox(Loss):
    """Minus the log of the partial likelihood, with Breslow's rule for ties.

    `y` is 1 for an event, and `extra` the baseline's cumulative hazard at the row's time.
    """

    name, max_value, censored = "cox", 1.0, True

    def first_scores(self, rows: TrainingRows) -> np.ndarray:
        """A constant cancels in the loss, so only an offset that could overflow exp is subtracted."""
        if rows.offset is None:
            return np.zeros(1)
        return _LARGE_OFFSET * np.trunc(rows.mean_scores() / _LARGE_OFFSET) + 0.0

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        """Here `parameter` is the row's total risk at its time. The gradients add up to 0 over the rows."""
        return y * (log(parameter) - raw) + self.derivatives(y, raw, extra, parameter)[0]

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        # The hessian's diagonal is a little lower, but only this bounds the whole matrix.
        expected = exp(raw) * extra
        return expected - y, expected


class _Ends(NamedTuple):
    """A row's loss, and its derivatives by the errors `a` and `b` at the two ends of its interval."""

    value: Float
    a: Float
    by_a: Float
    by_aa: Float
    b: Float = 0.0
    by_b: Float = 0.0
    by_bb: Float = 0.0
    by_ab: Float = 0.0


class AFT(Loss):
    """Minus the log likelihood of the log of the time, which is `scale * error - raw`.

    `y` is minus the log of the lower bound, and `extra` the log of the upper one over the lower: 0 for an
    exact time, and infinite for one that is censored. Where the lower bound is 0, `y` is minus the log of the
    upper one, and `extra` is minus infinity. The parameter is the scale.
    """

    name, censored, predicts_mean = "aft", True, False

    def __init__(self, errors: Errors = ERRORS["normal"], scale: float = 1.0, intervals: bool = True) -> None:
        """Without `intervals`, each time must be exact or censored on the right, which is quicker."""
        super().__init__([scale])
        self.errors, self.scale, self.intervals = errors, scale, intervals
        self.max_value = scale  # Newton's step can be far too long in a tail

    def program(self, method: str) -> Program:
        return _program(self.errors.name, self.intervals, method)

    def _ends(self, y: Float, raw: Float, extra: Float, scale: Float) -> _Ends:
        z, width = (raw - y) / scale, extra / scale
        point = (width >= 0.0) & (width < _NARROW)
        if self.intervals:
            z, wide = where(point, z + 0.5 * width, z), self._interval(z, width)
        else:
            value, slope, curvature = self.errors.cumulative_hazard(z)
            wide = _Ends(value, z, slope, curvature)
        value, slope, curvature = self.errors.surprisal(z)
        exact = _Ends(value + log(scale / where(extra > 0.0, extra, 1.0)), z, slope, curvature)
        return _Ends(*(where(point, *pair) for pair in zip(exact, wide, strict=True)))

    def _interval(self, z: Float, width: Float) -> _Ends:
        left, right = width < 0.0, width == math.inf
        b = where(left | right, z, z + width)
        moved = where(right, 0.0, maximum(_EARLIEST - b, 0.0))
        a, b = z + moved, b + moved
        low, low_slope, low_curvature = (where(left, 0.0, d) for d in self.errors.cumulative_hazard(a))
        high, high_slope, high_curvature = self.errors.cumulative_hazard(b)
        # Of outliving the interval, once it has begun. Far out on the right, the two tails may round alike.
        odds = where(high > low, 1.0 / _expm1(high - low), 0.0)
        by_a, by_b = low_slope * (1.0 + odds), -high_slope * odds
        by_aa = low_curvature * (1.0 + odds) + by_a * (low_slope * odds)
        by_bb = by_b * (by_b - high_slope) - high_curvature * odds
        return _Ends(low + log1p(odds) + moved, a, by_a, by_aa, b, by_b, by_bb, by_a * by_b)

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return self._ends(y, raw, extra, parameter).value

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        e = self._ends(y, raw, extra, parameter)
        gradient, hessian = e.by_a + e.by_b, e.by_aa + 2.0 * e.by_ab + e.by_bb
        if not self.errors.parabolic:
            # Before the first trees, most rows may lie far out, where the loss is a line or an exponential.
            # A parabola that leads back to the centre takes its place there.
            far = maximum(where(extra < 0.0, 0.0, e.a), -(e.a + maximum(extra, 0.0) / parameter))
            gradient = where(far > _FAR, minimum(gradient, _STEEPEST * far), gradient)
            hessian = where(far > _FAR, abs(gradient) / far, hessian)
        return gradient / parameter, hessian / (parameter * parameter)

    def scale_terms(
        self, y: Float, raw: Float, extra: Float, parameter: Float, weight: Float
    ) -> tuple[Float, ...]:
        """The weighted loss, gradient and hessian by a shift `c` and a stretch `s` of the errors.

        In order: the loss, and its derivatives by c, s, cc, cs and ss. It is convex in the two.
        """
        e, exact = self._ends(y, raw, extra, parameter), (extra >= 0.0) & (extra / parameter < _NARROW)
        at_a, at_b = e.by_aa * e.a + e.by_ab * e.b, e.by_ab * e.a + e.by_bb * e.b
        by_s, by_ss = e.by_a * e.a + e.by_b * e.b - exact, at_a * e.a + at_b * e.b + exact
        terms = e.value, e.by_a + e.by_b, by_s, e.by_aa + 2.0 * e.by_ab + e.by_bb, at_a + at_b, by_ss
        return tuple(where(y == y, term * weight, 0.0) for term in terms)


@functools.cache
def _program(errors: str, intervals: bool, method: str) -> Program:
    return traced(getattr(AFT(ERRORS[errors], intervals=intervals), method))


def _expm1(x: Float) -> Float:
    """e ** x - 1, for a positive x."""
    series = x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * (1.0 + x / 5.0))))
    return where(x < 0.01, series, exp(minimum(x, 600.0)) - 1.0)
