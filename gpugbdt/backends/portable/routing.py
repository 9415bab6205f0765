"""Moves rows one level down."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...formulas.splits import in_set
from ..tables import Array, Bins, DenseBins
from .indexing import csr_lookup


def route(xp: Any, bins: Bins, pool: np.ndarray, position: Array) -> Array:
    """Each row's node after one more split. A row in a leaf stays there."""
    left, feature = (
        xp.take(xp.asarray(pool[name].astype(np.int64)), position) for name in ("left", "feature")
    )
    if isinstance(bins, DenseBins):
        value = xp.take_along_axis(bins.columns, feature[None, :], axis=0)[0, :]
    else:
        zero = xp.take(xp.asarray(bins.zero_bin), feature)
        value = csr_lookup(xp, bins.starts, bins.feature, bins.bin, xp.arange(bins.n_rows), feature, zero)
    value = xp.astype(value, xp.int64)
    word = xp.take(xp.asarray(pool["left_bins"].astype(np.int64).ravel()), 8 * position + (value >> 5))
    return xp.where(left < 0, position, xp.where(in_set(word, value), left, left + 1))
