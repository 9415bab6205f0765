"""Sums of floats on the host, in an order that no machine changes."""

from __future__ import annotations

import numpy as np


def ordered_sum(values: np.ndarray) -> np.ndarray:
    """Along the last axis, from first to last."""
    return np.cumsum(values, axis=-1)[..., -1]
