"""Look-ups that the array API has no single call for."""

from __future__ import annotations

from typing import Any

from ..tables import Array


def lower_bound(xp: Any, values: Array, first: Array, last: Array, wanted: Array) -> Array:
    """For each element, the first index in its own ascending `values[first:last]` not below `wanted`."""
    longest = int(xp.max(last - first)) if first.shape[0] else 0
    for _ in range(longest.bit_length()):
        middle = (first + last) >> 1
        below = (first < last) & (xp.take(values, xp.clip(middle, max=values.shape[0] - 1)) < wanted)
        first, last = xp.where(below, middle + 1, first), xp.where(below, last, middle)
    return first


def csr_lookup(
    xp: Any, starts: Array, features: Array, values: Array, row: Array, feature: Array, absent: Array | float
) -> Array:
    """The value of each CSR `row` for its own `feature`, or else `absent`."""
    if not values.shape[0]:
        return xp.zeros(row.shape, dtype=values.dtype) + absent
    end = xp.take(starts, row + 1)
    at = lower_bound(xp, features, xp.take(starts, row), end, feature)
    safe = xp.clip(at, max=values.shape[0] - 1)
    return xp.where((at < end) & (xp.take(features, safe) == feature), xp.take(values, safe), absent)


def segment_of(xp: Any, starts: Array) -> Array:
    """For each element of back-to-back segments, such as CSR rows, the number of its segment."""
    return xp.searchsorted(starts, xp.arange(int(starts[-1]), dtype=starts.dtype), side="right") - 1
