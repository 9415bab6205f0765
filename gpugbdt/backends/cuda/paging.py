"""Arrays that do not fit on the GPU. They lie in pinned host memory, which kernels address as their own.

The GPU fetches what a kernel reads over the bus, so only the rows that a level needs travel, and nothing
that uses such an array has to know.
"""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from ..tables import Array

# By address. The type of an array's memory would not tell: RMM's and PyTorch's allocators give the same.
_pinned: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    import cupy

    size, runtime = max(math.prod(shape) * np.dtype(dtype).itemsize, 1), cupy.cuda.runtime
    try:
        # CuPy's pool of pinned memory would round the size up to a power of two, and keep it afterwards.
        pinned = cupy.cuda.PinnedMemory(size, runtime.hostAllocPortable | runtime.hostAllocMapped)
    except runtime.CUDARuntimeError as error:
        raise MemoryError(
            f"The binned table does not fit on the GPU, and {size:,} bytes of host memory cannot be pinned "
            f"for it ({error}). Use fewer rows or columns, several workers, or device='cpu'."
        ) from None
    _pinned[pinned.ptr] = pinned
    memory = cupy.cuda.UnownedMemory(pinned.ptr, size, pinned, cupy.cuda.Device().id)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def is_paged(table: Array) -> bool:
    return table.data.ptr in _pinned
