"""Turns float gradients into integers, whose sums do not depend on order.

For each tree, and for gradients and hessians separately:

1. `weighted` values give the peak magnitude, and `wide_scale(peak)` maps it below 2 ** 30.
2. `widened` values give an integer sum of magnitudes, hence `narrowing`.
3. `narrowed` values enter the histograms. One of their units is worth `1 / (scale * narrowing)`.
"""

from __future__ import annotations

import math

from .trace import Float, Int, cast, clip, exponent, formula, maximum, rint, two_to, where


@formula
def weighted(gradient: Float, hessian: Float, target: Float, weight: Float) -> tuple[Float, Float]:
    """A row's share. It is active, with a positive hessian, if it has weight and a target.

    NaN becomes infinity, which survives a maximum and so shows in the peak.
    """
    active = (weight > 0.0) & (target == target)
    g, h = gradient * weight, maximum(hessian * weight, 1e-280)
    return where(active, where(g == g, g, math.inf), 0.0), where(active, where(h == h, h, math.inf), 0.0)


@formula
def wide_scale(peak: Float) -> Float:
    return two_to(clip(29 - exponent(abs(peak)), -1000, 1000))


def _rounded(value: Float, factor: Float) -> Int:
    return cast(rint(clip(value * factor, -(2.0**30), 2.0**30)), "i")


@formula
def widened(gradient: Float, hessian: Float, gradient_scale: Float, hessian_scale: Float) -> tuple[Int, Int]:
    h = maximum(_rounded(hessian, hessian_scale), hessian > 0.0)
    return _rounded(gradient, gradient_scale), h


@formula
def narrowing(magnitudes: Int, count: Int) -> Float:
    """The power of two that leaves the peak 24 bits, or up to 30 while the mean stays below 2 ** 23.

    Larger typical values would make 32-bit histogram cells carry often, which is slow on a GPU.
    """
    return two_to(-clip(exponent(magnitudes / maximum(count, 1)) - 22, 0, 6))


@formula
def narrowed(value: Int, factor: Float, is_hessian: Int) -> Int:
    """`value * factor`, rounded half to even. A positive hessian never rounds to zero.

    The factor is a `narrowing`, so this is a shift. Most GPUs are far quicker at that than at float64.
    """
    shift = -exponent(factor)
    dropped = 0xFFFFFFFF >> (32 - shift)  # a mask of the bits that are shifted out
    result = (value + (dropped >> 1) + ((value >> shift) & dropped & 1)) >> shift
    return where((is_hessian != 0) & (value > 0), maximum(result, 1), result)


@formula
def whole(value: Float, scale: Float) -> Int:
    return cast(rint(value * scale), "i")


@formula
def limbs(value: Float, scale: Float) -> tuple[Int, Int]:
    """`value * scale` as a whole part and 30 more bits, for sums that need float64's precision."""
    whole = rint(value * scale)
    return cast(whole, "i"), cast(rint((value * scale - whole) * 2.0**30), "i")
