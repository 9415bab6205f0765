"""Copies arrays to the current GPU.

The GPU reads only pinned memory at full speed, and one thread cannot fill that fast enough. So several
threads fill a ring of small pinned buffers while earlier ones are on their way.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np

from ...tables import Array

PIECE_BYTES = 4 << 20
_THREADS = min(joblib.cpu_count(), 8)


def to_device(cupy: Any, array: Any) -> Array:
    if isinstance(array, cupy.ndarray):
        return array if array.data.device_id == cupy.cuda.Device().id else _from_other_gpu(cupy, array)
    large = isinstance(array, np.ndarray) and array.nbytes > 2 * PIECE_BYTES
    if not large or array.dtype.kind not in "biuf" or not array.dtype.isnative:
        # CuPy reads pinned memory in place, and later. A loader of batches may have refilled it by then.
        may_be_pinned = isinstance(array, np.ndarray) and not array.flags.owndata
        return cupy.asarray(array.copy("K") if may_be_pinned else array)
    if array.ndim == 2 and array.shape[1] > 1 and abs(array.strides[0]) < abs(array.strides[1]):
        return _staged(cupy, np.asarray(array).T).T
    return _staged(cupy, np.asarray(array))


def _from_other_gpu(cupy: Any, array: Array) -> Array:
    """CuPy orders this copy on the receiving GPU only, and not against work on the source."""
    with array.device:
        array = array if array.flags.f_contiguous else cupy.ascontiguousarray(array)
        cupy.cuda.get_current_stream().synchronize()
    copy = cupy.asarray(array)
    cupy.cuda.get_current_stream().synchronize()
    return copy


def _pieces(source: np.ndarray, target: Array) -> Iterator[tuple[np.ndarray, Array]]:
    step = PIECE_BYTES // (source.nbytes // len(source))
    for first in range(0, len(source), max(step, 1)):
        if step:
            yield source[first : first + step], target[first : first + step]
        else:
            yield from _pieces(source[first], target[first])


def _staged(cupy: Any, source: np.ndarray) -> Array:
    return staged_together(cupy, [source])[0]


def staged_together(cupy: Any, sources: list[np.ndarray]) -> list[Array]:
    """Arrays of native numbers, none of them empty, through one ring."""
    results = [cupy.empty(source.shape, source.dtype) for source in sources]
    pieces = [piece for pair in zip(sources, results, strict=True) for piece in _pieces(*pair)]
    ring = [
        (cupy.cuda.alloc_pinned_memory(PIECE_BYTES), cupy.cuda.Event(disable_timing=True))
        for _ in range(min(2 * _THREADS, len(pieces)))
    ]
    filling: collections.deque[tuple[Future[None], np.ndarray, Array, Any]] = collections.deque()

    def send_oldest() -> None:
        # Only the calling thread talks to CUDA: the device and the stream are its own.
        filled, staged, target, sent = filling.popleft()
        filled.result()
        target.set(staged)
        sent.record()

    try:
        with ThreadPoolExecutor(_THREADS) as threads:
            for number, (piece, target) in enumerate(pieces):
                memory, sent = ring[number % len(ring)]
                sent.synchronize()  # an event that was never recorded does not wait
                staged = np.frombuffer(memory, piece.dtype, piece.size).reshape(piece.shape)
                filling.append((threads.submit(np.copyto, staged, piece), staged, target, sent))
                if len(filling) > _THREADS:
                    send_oldest()
            while filling:
                send_oldest()
    finally:
        for _, sent in ring:  # CuPy hands out a pinned buffer again as soon as it is dropped
            sent.synchronize()
    return results
