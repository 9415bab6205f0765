"""Float sums that do not depend on order, for any backend. They cover all shards of its fit."""

from __future__ import annotations

import math
from fractions import Fraction

from ..formulas.quantise import limbs, wide_scale
from .protocol import Backend
from .tables import Array


def exact_sum(backend: Backend, values: Array) -> Fraction | float:
    """The sum of `values`, each rounded at 2 ** -60 of the largest. A float if one is not finite."""
    xp, shards = backend.xp, backend.shards
    peak = float(shards.maximum(backend.largest_magnitude(xp.reshape(values, (-1,)))))
    if not math.isfinite(peak):
        return sum(shards.gather(float(xp.sum(values))))
    scale = float(wide_scale(peak))
    sums = [xp.sum(limb) for limb in backend.elementwise(limbs.program, values, scale)]
    high, low = backend.to_host(xp.stack(sums)).tolist()
    return Fraction(shards.total((high << 30) + low), 1 << 30) / Fraction(scale)


def weighted_mean(backend: Backend, values: Array, weight: Array | None) -> float:
    """The mean over rows, which are the last axis, of the sum over any other axis."""
    if weight is None:
        return float(exact_sum(backend, values) / backend.shards.total(values.shape[-1]))
    return float(exact_sum(backend, values * weight) / exact_sum(backend, weight))
