"""One GPU's kernels, memory and streams: all that the code which launches kernels needs of a backend."""

from __future__ import annotations

import collections
import contextlib
import threading
import traceback
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np

from ...portable import PortableBackend
from ...tables import Array
from . import transfer
from .current_stream import using
from .kernels import KernelFile, Kernels
from .memory import rmm_spare_bytes
from .nccl import NCCLReducer

_OUT_OF_MEMORY = 2  # the status code, in both the runtime and the driver
_REGISTERS = 1 << 16  # of a multiprocessor, on every supported card


def _clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    """array-api-compat's assigns through masks, and so waits for the device twice for each bound."""
    x = x if min is None else cupy.maximum(x, min)
    return x if max is None else cupy.minimum(x, max)


# CuPy takes over three seconds to compile each of `any`, `all` and `count_nonzero`, since they include CUB's
# headers. Its maximum of bytes and its sum of int64 come compiled.


def _any(x: Array, /, *, axis: int | None = None) -> Array:
    if not x.size:
        return cupy.asarray(np.any(np.empty(x.shape, bool), axis=axis))
    return x.astype(bool, copy=False).view(np.uint8).max(axis=axis).view(bool)


def _all(x: Array, /, *, axis: int | None = None) -> Array:
    return ~_any(~x.astype(bool, copy=False), axis=axis)


def _count_nonzero(x: Array, /, *, axis: int | None = None) -> Array:
    return x.astype(bool, copy=False).astype(np.int64).sum(axis=axis)


class CudaDevice(PortableBackend):
    """All work goes to CuPy's current stream."""

    empty = staticmethod(cupy.empty)

    def __init__(self, index: int) -> None:
        own = {"clip": _clip, "any": _any, "all": _all, "count_nonzero": _count_nonzero}
        super().__init__(types.SimpleNamespace(**vars(array_api_compat.cupy) | own))
        self.index, self.name = index, f"cuda:{index}"
        attributes = cupy.cuda.Device(index).attributes
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self.shared_limit: int = attributes["MaxSharedMemoryPerBlockOptin"]  # static and dynamic together
        self._resident_threads: int = attributes["MaxThreadsPerMultiProcessor"]
        with cupy.cuda.Device(index):
            self._copy_stream = cupy.cuda.Stream(non_blocking=True)
        self._loaded: dict[tuple[Any, ...], Kernels] = {}
        self._total_bytes: int = cupy.cuda.Device(index).mem_info[1]
        self._reducer: NCCLReducer | None = None
        self._in_use: collections.deque[tuple[Any, object]] = collections.deque()  # until each event is done
        self._in_use_lock = threading.Lock()

    @property
    def block_cells(self) -> int:
        """A block and what is computed from it take a small part of the memory, or of the pool's cap."""
        return min(self._room() // 128, 1 << 26)

    def _room(self) -> int:
        with cupy.cuda.Device(self.index):
            return cupy.get_default_memory_pool().get_limit() or self._total_bytes

    def reducer(self) -> NCCLReducer:
        """Across the fit's shards. It lasts until the session ends."""
        self._reducer = self._reducer or NCCLReducer(self.comm)
        return self._reducer

    def _close_reducer(self, failure: object, *_: object) -> None:
        reducer, self._reducer = self._reducer, None
        if reducer:
            reducer.close(failed=failure is not None)

    def load(self, file: KernelFile, **settings: Any) -> Kernels:
        """The file's kernels. They compile on first use, and CuPy keeps the result on disk."""
        key = (file, *settings.items())
        kernels = self._loaded.get(key)
        if kernels is None:
            kernels = self._loaded[key] = Kernels(file.source(**settings), self.index, self.shared_limit)
        return kernels

    def blocks(self, items: int, per_block: int = 256) -> int:
        """A grid for a `FOR_EACH` loop: enough blocks to fill the GPU, and none without work."""
        return min(-(-items // per_block), 16 * self.multiprocessors)

    def resident_blocks(self, kernels: Kernels, name: str, threads: int) -> int:
        """How many of a kernel's blocks a multiprocessor runs at once, if shared memory is no limit."""
        return min(self._resident_threads, _REGISTERS // kernels.registers(name)) // threads

    def cached(self, cache: dict[Any, Any], key: Hashable, upload: Callable[[], Any]) -> Any:
        """Keeps what `upload` puts on this GPU, complete, so that any stream may use it later."""
        if (self.name, key) not in cache:
            uploaded = upload()
            self.wait()
            cache[self.name, key] = uploaded
        return cache[self.name, key]

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def fetch_later(self, array: Array) -> Callable[[], np.ndarray]:
        """Calling the result copies a contiguous array to the host, and waits for no work queued later."""
        written = cupy.cuda.Event(disable_timing=True)
        written.record()

        def fetch() -> np.ndarray:
            written.synchronize()
            return array.get(stream=self._copy_stream)

        return fetch

    def is_current(self) -> bool:
        return cupy.cuda.runtime.getDevice() == self.index

    def on_default_stream(self) -> bool:
        """Whether work goes to the one stream that all threads share."""
        return not cupy.cuda.get_current_stream().ptr

    def keep_until_done(self, memory: object) -> None:
        """Holds `memory` until the work that is now queued has run, without waiting for that."""
        event = cupy.cuda.Event(disable_timing=True)
        event.record()
        self._in_use.append((event, memory))
        self._release_done()

    def _release_done(self) -> None:
        with self._in_use_lock:
            while self._in_use and self._in_use[0][0].done:
                self._in_use.popleft()

    def spare_bytes(self) -> int:
        """What could still be allocated, counting what the allocator's pool holds unused, and its limit."""
        pool = cupy.get_default_memory_pool()
        free = cupy.cuda.Device(self.index).mem_info[0] + pool.free_bytes() + rmm_spare_bytes(self.index)
        return min(free, pool.get_limit() - pool.used_bytes() if pool.get_limit() else self._total_bytes)

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """It ends by waiting, since the caller may then free an input or a model from another stream."""
        with self._memory_errors(), cupy.cuda.Device(self.index), contextlib.ExitStack() as leaving:
            leaving.enter_context(using(cupy.cuda.get_current_stream()))
            leaving.push(self._close_reducer)
            yield
            self.wait()
            self._release_done()

    @contextlib.contextmanager
    def _memory_errors(self) -> Iterator[None]:
        try:
            yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise self._memory_error(error) from None
        except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise self._memory_error(error) from None

    def _memory_error(self, error: Exception) -> MemoryError:
        # A notebook keeps the last traceback, whose frames would keep their device arrays.
        traceback.clear_frames(error.__traceback__)
        return MemoryError(
            f"{self.name} has too little free memory. {error} Use fewer rows or columns, or device='cpu'."
        )

    def asarray(self, array: Any) -> Array:
        return transfer.to_device(cupy, array)

    def to_host(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)
