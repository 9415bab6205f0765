"""Where an input lives, and how to see it as a NumPy or CuPy array without copying."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from typing import Any

import numpy as np
import scipy.sparse

from ...backends.protocol import Backend
from ...backends.tables import Array, as_float64

_DLPACK_GPU = (2, 13)  # kDLCUDA and kDLCUDAManaged
EXACT = 2**53  # float64 holds every integer up to here


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """`isinstance` for an optional library, without importing it."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(data, operator.attrgetter(*classes)(loaded))


def is_dask(data: Any) -> bool:
    return _library_of(data.__class__) == "dask"


def array_kind(data: Any) -> tuple[np.dtype, int | None] | None:
    """The dtype and the GPU of an array of NumPy's or CuPy's own class. None for anything else."""
    if type(data) is np.ndarray:
        return data.dtype, None
    return (data.dtype, data.data.device_id) if _library_of(data.__class__) == "cupy" else None


@functools.lru_cache(256)
def _library_of(cls: type) -> str | None:
    """Every call of `predict` asks this. A library is loaded before any object of its classes exists."""
    for module, *names in ("dask.array", "Array"), ("dask.dataframe", "DataFrame", "Series"):
        if module in sys.modules and issubclass(cls, operator.attrgetter(*names)(sys.modules[module])):
            return "dask"
    return "cupy" if cls is getattr(sys.modules.get("cupy"), "ndarray", None) else None


def computed(data: Any) -> Any:
    return data.compute() if is_dask(data) else data


def _is_gpu_sparse(data: Any) -> bool:
    loaded = sys.modules.get("cupyx.scipy.sparse")
    return loaded is not None and loaded.issparse(data)


def is_sparse(data: Any) -> bool:
    return scipy.sparse.issparse(data) or _is_gpu_sparse(data)


def _has_dlpack(data: Any) -> bool:
    # Arrow's arrays have the methods too, but refuse them if they hold nulls or text.
    return hasattr(type(data), "__dlpack__") and not is_instance(data, "pyarrow", "Array")


def gpu_of(data: Any) -> int | None:
    """The number of the GPU that holds `data`, or None if it is on the host."""
    if isinstance(data, np.ndarray):
        return None
    if _is_gpu_sparse(data):
        data = data.data
    if not _has_dlpack(data):
        return None
    kind, index = data.__dlpack_device__()
    return int(index) if kind in _DLPACK_GPU else None


def is_gpu_tensor(data: Any) -> bool:
    """Whether this is another library's dense array on a GPU."""
    return _has_dlpack(data) and _library_of(data.__class__) != "cupy" and gpu_of(data) is not None


def await_reading(tensor: Any) -> None:
    """Waits for CuPy's stream, unless the library that owns the tensor works on that stream too.

    DLPack orders our reading after the owner's writing, but not its next writing after our reading.
    """
    gpu, cuda = gpu_of(tensor), sys.modules["cupy"].cuda
    with cuda.Device(gpu):
        stream = cuda.get_current_stream()
        is_torch = is_instance(tensor, "torch", "Tensor")
        if not (is_torch and sys.modules["torch"].cuda.current_stream(gpu).cuda_stream == stream.ptr):
            stream.synchronize()


def as_array(data: Any) -> Any:
    """A NumPy or CuPy array. A masked one keeps its mask, and a list's items keep their values."""
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        return data
    if isinstance(data, list | tuple):
        return _from_list(data)
    if isinstance(data, np.ndarray) or not _has_dlpack(data):
        return _without_bfloat16(np.asarray(data))
    if is_instance(data, "torch", "Tensor"):
        data = data.detach()
        if str(data.dtype).startswith(("torch.bfloat16", "torch.float8")):  # which NumPy and CuPy lack
            data = data.float()
    if gpu_of(data) is None:
        return np.from_dlpack(data)
    import cupy

    return _without_bfloat16(data if isinstance(data, cupy.ndarray) else cupy.from_dlpack(data))


def _without_bfloat16(array: Any) -> Any:
    """The type of ml_dtypes, which JAX uses, is the upper half of a float32."""
    if array.dtype.kind != "V" or array.dtype.name != "bfloat16":
        return array
    with beside(array):
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def off_gpu(data: Any) -> Any:
    """An array or a sparse matrix on a GPU as NumPy's or SciPy's, and anything else as it is."""
    if gpu_of(data) is None:
        return data
    return data.get() if _is_gpu_sparse(data) else on_host(as_array(data))


def reachable(backend: Backend, data: Any) -> Any:
    """Input that lies on another GPU than the backend's, as host input. Anything else as it is.

    CuPy computes on the current GPU, wherever an array lies: an error or, with peer access, a race.
    """
    return data if backend.name == f"cuda:{gpu_of(data)}" else off_gpu(data)


def _from_list(items: Any) -> np.ndarray:
    if items and _has_dlpack(items[0]) and not isinstance(items[0], np.ndarray):  # such as a tensor's rows
        items = [on_host(as_array(item)) for item in items]
    # Left to itself, NumPy turns numbers beside text into text, and large integers beside floats into floats.
    has_text = items and isinstance(items[0], list | tuple) and str in map(type, items[0])
    if has_text and (array := np.array(items, object)).ndim == 2:  # spares writing every number as text
        return array
    array = np.asarray(items)
    if array.dtype.kind in "US" or (array.dtype.kind == "f" and (np.abs(array) >= np.float64(EXACT)).any()):
        return np.array(items, object)
    return array


def module_of(array: Any) -> Any:
    """NumPy or CuPy."""
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def comparable(values: Any) -> Any:
    """Numbers in a type that their device compares exactly. CuPy reads float32 denormals as zero."""
    return values if isinstance(values, np.ndarray) or values.dtype != np.float32 else as_float64(values)


def beside(array: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes the array's GPU, if it has one, CuPy's current device."""
    return contextlib.nullcontext() if isinstance(array, np.ndarray) else array.device


def on_host(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    with array.device:  # CuPy's `get` of a strided array would reset a stream that the caller set with `use`
        return array.astype(array.dtype, order="C", copy=False).get()


def any_true(mask: Any) -> bool:
    """`mask.any()`, which CuPy takes seconds to compile. Its maximum of bytes comes compiled."""
    return bool(mask.size and mask.view(np.uint8).max().item())


def moved(backend: Backend, array: Array, module: Any) -> Any:
    """One of the backend's arrays as an array of `module`, which is NumPy or CuPy."""
    return backend.to_host(array) if module is np else module.asarray(array)


def beyond_float(values: Any) -> bool:
    """Whether there are integers too large for float64 to be sure to hold."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or not values.size:
        return False
    return max(int(values.max()), -int(values.min())) > EXACT
