"""Counts, extremes and sums over the rows of all shards. None depends on the order of the rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ..formulas.quantise import wide_scale

if TYPE_CHECKING:
    from ..backends.protocol import Backend
    from ..backends.tables import Array

T = TypeVar("T")
R = TypeVar("R")


def is_spread(backend: Backend) -> bool:
    """Whether other shards hold some of the rows."""
    return backend.comm.size > 1


def merged(backend: Backend, item: T, merge: Callable[[list[T]], R]) -> R:
    """Gather every shard's picklable item by rank, and apply `merge`, which must not modify them."""
    return merge(backend.comm.gather(item))


def all_items(backend: Backend, items: Iterable[T]) -> list[T]:
    """Every shard's picklable items, by rank."""
    return [item for own in backend.comm.gather(list(items)) for item in own]


def total(backend: Backend, number: int) -> int:
    return backend.comm.total(number)


def total_before(backend: Backend, number: int) -> int:
    """The total over the shards of lower rank."""
    return sum(backend.comm.gather(number)[: backend.comm.rank])


def totals(backend: Backend, numbers: np.ndarray) -> np.ndarray:
    """`total` of each entry of an int64 host array, which it may overwrite."""
    return backend.comm.add(numbers)


def count(backend: Backend, mask: Array) -> int:
    return backend.comm.total(int(backend.xp.count_nonzero(mask)))


def anywhere(backend: Backend, mask: Array) -> bool:
    return backend.comm.any(backend.xp.any(mask))


def set_anywhere(backend: Backend, flags: np.ndarray) -> np.ndarray:
    """For each of a few flags on the host, whether any shard has it set."""
    return backend.comm.maximum(flags)


def peak(backend: Backend, values: Array) -> float:
    """The largest magnitude of float64 values. It is 0 for none, and not finite if one of them is not."""
    return float(backend.comm.maximum(backend.largest_magnitude(backend.xp.reshape(values, (-1,)))))


def group_totals(backend: Backend, values: Array, group: Array, n_groups: int) -> np.ndarray:
    """Each group's sum of int64 values over all shards, as a host array."""
    return totals(backend, backend.to_host(backend.group_sums(values, group, n_groups)))


def fixed_point_scale(n_values: int, exponent: int = 0) -> float:
    """The largest power-of-two scale at which `n_values` numbers up to 2 ** exponent sum within int64."""
    return math.ldexp(1.0, min(62 - n_values.bit_length() - exponent, 1000))


def fixed_point_sums(
    backend: Backend, values: Array, scale: float, group: Array, n_groups: int, local: bool = False
) -> np.ndarray:
    """Each group's sum of float64 `values * scale`, each rounded to a whole number: int64, on the host.

    `local` groups lie within this shard. Otherwise all shards share the group ids.
    """
    sums = backend.to_host(backend.scaled_sums(values, scale, group, n_groups))
    return sums if local else totals(backend, sums)


def exact_sum(backend: Backend, values: Array) -> Fraction | float:
    """The sum of `values`, each rounded at 2 ** -60 of the largest. A float if one is not finite."""
    return queue_exact_sum(backend, values)()


def queue_exact_sum(backend: Backend, values: Array) -> Callable[[], Fraction | float]:
    """Start `exact_sum`, and return a function that fetches it. A single device does not block till then."""
    comm, values = backend.comm, backend.xp.reshape(values, (-1,))
    if comm.size == 1:
        fetch = backend.limb_sums(values, 0.0)
        return lambda: _joined(*fetch())
    if math.isfinite(largest := peak(backend, values)):
        _, highs, lows = zip(*comm.gather(backend.limb_sums(values, largest)()), strict=True)
        result = _joined(largest, sum(highs), sum(lows))
    else:
        result = sum(comm.gather(float(backend.xp.sum(values))))
    return lambda: result


def _joined(peak: float, high: int, low: int) -> Fraction | float:
    if not math.isfinite(peak):
        return peak
    numerator, denominator = limb_scale(peak).as_integer_ratio()
    return Fraction(((high << 30) + low) * denominator, numerator << 30)


def limb_scale(peak: float) -> float:
    """`wide_scale`, cached because interpreting the formula takes as long as a small round of boosting."""
    return _scale_for(math.frexp(peak)[1])


@functools.cache
def _scale_for(exponent: int) -> float:
    return float(wide_scale(math.ldexp(0.5, exponent)))


def weighted_mean(backend: Backend, values: Array, weight: Array | None) -> float:
    """The mean over rows, which are the last axis, of the sum over any other axis."""
    if weight is None:
        return float(exact_sum(backend, values) / backend.comm.total(values.shape[-1]))
    return float(exact_sum(backend, values * weight) / exact_sum(backend, weight))
