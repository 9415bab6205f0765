"""Scratch memory for kernels."""

from __future__ import annotations

import math

import numpy as np

_LINE = 64  # bytes, of a cache line and of the widest vector


def aligned_zeros(*shape: int, dtype: type = np.int64) -> np.ndarray:
    """Each row has cache lines of its own, and room for a vector load past its end."""
    rows, length = shape[:-1], (-(-shape[-1] * np.dtype(dtype).itemsize // (2 * _LINE)) * 2 + 2) * _LINE
    memory = np.zeros(math.prod(rows) * length + _LINE, np.uint8)
    return (
        memory[-memory.ctypes.data % _LINE :][: len(memory) - _LINE]
        .view(dtype)
        .reshape(*rows, length // np.dtype(dtype).itemsize)
    )
