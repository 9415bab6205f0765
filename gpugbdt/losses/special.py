"""Special functions from exactly rounded operations, since each platform's own differ in the last bit.

Log-gamma and digamma are given by what their asymptotic forms leave over. A likelihood takes differences of
them, which for large arguments would otherwise cancel to noise.
"""

from __future__ import annotations

from ..formulas.maths import log
from ..formulas.trace import Float, formula, minimum, where

_SHIFT = 6  # the series is summed this far to the right, and the recurrence leads back
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)  # B2, B4, ...
_LARGE = 16.0  # from here on the series needs no shift, whose terms would cancel


def _series(x: Float, coefficients: list[float]) -> Float:
    """The sum of coefficients[i] / x ** (2 * i)."""
    total, step = 0.0, 1.0 / (x * x)
    for c in reversed(coefficients):
        total = c + step * total
    return total


@formula
def log1p(x: Float) -> Float:
    """log(1 + x), also for tiny x."""
    near = 1.0 + x
    return where(near == 1.0, x, log(near) * (x / (near - 1.0)))


@formula
def log_gamma_rest(x: Float) -> Float:
    """log Γ(x) less Stirling's (x - ½) log x - x + ½ log 2π, for x > 0."""
    small, far = minimum(x, _LARGE), where(x < _LARGE, x + _SHIFT, x)
    product = 1.0
    for i in range(_SHIFT):
        product = product * ((small + i) / far)
    back = (small - 0.5) * log(far / small) - log(product) - _SHIFT
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    return _series(far, terms) / far + where(x < _LARGE, back, 0.0)


@formula
def digamma_rest(x: Float) -> Float:
    """log x less digamma(x), for x > 0."""
    far = where(x < _LARGE, x + _SHIFT, x)
    back = sum(1.0 / (x + i) for i in range(_SHIFT)) + log(x / far)
    terms = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    return (0.5 + _series(far, terms) / far) / far + where(x < _LARGE, back, 0.0)
