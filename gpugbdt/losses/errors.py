"""The error distributions of survival models, as formulas that keep their precision far out in both tails."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..formulas.maths import exp, log, sigmoid
from ..formulas.trace import Float, maximum, minimum, where
from .special import log1p

_ROOT_TWO_PI, _LOG_ROOT_TWO_PI = 2.5066282746310002, 0.9189385332046727
# Chebyshev's interpolant of (x + 5) times Mills' ratio, in powers of (x - 5) / (x + 5), good to 5e-13.
_MILLS = (
    1.9280810471531524, -1.6678665952019187, 1.2415470615981938, -0.7859110749227671, 0.41364471457847746,
    -0.1732547428823885, 0.052125518623965764, -0.007503226830983844, -0.002000065088537244,
    0.0013656685692915655, -0.0001484817979949495, -0.00012436233788750572, 4.1125305172284656e-05,
    9.546255912436138e-06, -6.151893777317307e-06, -5.559386515828705e-07, 5.748112509309685e-07,
)  # fmt: skip


class Curve(NamedTuple):
    """A function's value at a point, and its first two derivatives there."""

    value: Float
    slope: Float
    curvature: Float


class Errors:
    """A distribution of standard location and scale."""

    name: str
    median, deviation = 0.0, 1.0
    parabolic = False  # whether the surprisal is, so that Newton's step is safe in the tails

    def surprisal(self, z: Float) -> Curve:
        """Minus the log of the density."""
        raise NotImplementedError

    def cumulative_hazard(self, z: Float) -> Curve:
        """Minus the log of the chance to exceed `z`. Its slope is the hazard."""
        raise NotImplementedError


class Normal(Errors):
    name, parabolic = "normal", True

    def surprisal(self, z: Float) -> Curve:
        return Curve(0.5 * z * z + _LOG_ROOT_TWO_PI, z, 1.0)

    def cumulative_hazard(self, z: Float) -> Curve:
        inverse, mills = 1.0 / (abs(z) + 5.0), 0.0
        for coefficient in reversed(_MILLS):
            mills = coefficient + mills * (1.0 - 10.0 * inverse)
        mills, density = mills * inverse, exp(-0.5 * z * z) / _ROOT_TWO_PI
        value = where(z > 0.0, self.surprisal(z).value - log(mills), -log1p(-density * mills))
        hazard = where(z > 0.0, 1.0, density) / where(z > 0.0, mills, 1.0 - density * mills)
        return Curve(value, hazard, hazard * (hazard - z))


class Logistic(Errors):
    name, deviation = "logistic", math.pi / math.sqrt(3)

    def surprisal(self, z: Float) -> Curve:
        value, slope, curvature = self.cumulative_hazard(z)
        return Curve(2.0 * value - z, 2.0 * slope - 1.0, 2.0 * curvature)

    def cumulative_hazard(self, z: Float) -> Curve:
        odds = exp(-abs(z))
        likelier = sigmoid(abs(z))
        hazard = where(z > 0.0, likelier, odds * likelier)
        return Curve(maximum(z, 0.0) + log1p(odds), hazard, odds * likelier * likelier)


class Extreme(Errors):
    """Gumbel's for minima, under which times follow a Weibull distribution and hazards are proportional."""

    name, median, deviation = "extreme", -0.36651292058166435, math.pi / math.sqrt(6)

    def surprisal(self, z: Float) -> Curve:
        hazard = self.cumulative_hazard(z).slope
        return Curve(hazard - z, hazard - 1.0, hazard)

    def cumulative_hazard(self, z: Float) -> Curve:
        hazard = exp(minimum(z, 100.0))  # so that sums and products stay finite
        return Curve(hazard, hazard, hazard)


ERRORS = {kind.name: kind() for kind in (Normal, Logistic, Extreme)}
