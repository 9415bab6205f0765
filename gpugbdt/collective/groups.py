"""Order-independent statistics of groups of rows, such as a tree's leaves, over all shards."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .quantiles import sharded_quantiles
from .reductions import fixed_point_scale, fixed_point_sums

if TYPE_CHECKING:
    from ..backends.protocol import Backend
    from ..backends.tables import Array

NOT_FINITE = (
    "The loss's gradients are not finite. Check the scale of y and sample_weight, the learning_rate, "
    "and any custom loss."
)


def peak_of(backend: Backend, values: Array) -> float:
    return _extent(backend, values)[0]


def _extent(backend: Backend, values: Array) -> tuple[float, int]:
    """The largest magnitude, and the number of values."""
    peaks, sizes = zip(
        *backend.comm.gather((backend.largest_magnitude(values), values.shape[0])), strict=True
    )
    if not all(map(math.isfinite, peaks)):
        raise ValueError(NOT_FINITE)
    return max(peaks), sum(sizes)


def _scale(backend: Backend, values: Array) -> float:
    """The largest power of two under which any sum of the values fits in int64."""
    peak, size = _extent(backend, values)
    return fixed_point_scale(size, math.frexp(peak)[1])


class RowGroups:
    def __init__(self, backend: Backend, of_row: Array, count: int, local: bool = False) -> None:
        """`local` groups lie within one shard, as queries do. Otherwise all shards share the group ids."""
        self.backend, self.of_row, self.count, self.local = backend, of_row, count, local

    @staticmethod
    def single(backend: Backend, n_rows: int) -> RowGroups:
        return RowGroups(backend, backend.xp.zeros(n_rows, dtype=backend.xp.int32), 1)

    def spread(self, values: np.ndarray) -> Array:
        """Each row's entry of `values`, which has one per group."""
        return self.backend.look_up(self.backend.asarray(np.ascontiguousarray(values)), self.of_row)

    def sums(self, values: Array) -> np.ndarray:
        scale = _scale(self.backend, values)
        return fixed_point_sums(self.backend, values, scale, self.of_row, self.count, self.local) / scale

    def quantiles(self, values: Array, weight: Array | None, level: float) -> np.ndarray:
        """Weighted quantiles, leaving out NaN. They are 0 for an empty group."""
        backend, xp = self.backend, self.backend.xp
        if weight is not None:
            weight = xp.astype(xp.round(weight * _scale(backend, weight)), xp.int64)
        if backend.comm.size > 1 and not self.local:
            return sharded_quantiles(backend, values, weight, self.of_row, self.count, level)
        return backend.to_host(backend.group_quantiles(values, weight, self.of_row, self.count, level))
