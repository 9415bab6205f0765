"""Assembles the `cupy` module."""

import importlib.machinery
import math
import sys
import types

import numpy as np

from . import hardware, nccl
from .arrays import flushed, ndarray, on_device, unwrap
from .compiler import RawModule
from .hardware import Device, machine

_ABSENT = (
    "block errstate geomspace histogram_bin_edges insert matvec nanpercentile nanquantile seterr spacing "
    "unstack vecdot vecmat datetime64 timedelta64 object_ str_ bytes_ void longdouble matrix test"
)
_ON_HOST = "broadcast_shapes finfo iinfo isdtype isscalar issubdtype promote_types"


def array(obj, dtype=None, copy=True, order="K", ndmin=0, *, blocking=False):
    if isinstance(obj, ndarray):
        if obj._device != machine.device:
            obj = ndarray(obj._values.copy(order or "K"))
        return obj.astype(dtype or obj.dtype, order=order or "K", copy=bool(copy))
    if isinstance(obj, list | tuple) and obj and isinstance(obj[0], ndarray):
        return on_device(np.stack)(obj, dtype=dtype)
    values = np.array(obj, dtype, ndmin=ndmin)
    if order in (None, "K", "A"):
        order = "F" if isinstance(obj, np.ndarray) and obj.flags.fnc else "C"
    machine.enqueue("host memory was copied")
    machine.copy_from(obj)
    machine.bytes_to_device += values.nbytes
    return ndarray(values.astype(values.dtype.newbyteorder("="), order=order, copy=False))


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order)


def ascontiguousarray(a, dtype=None):
    unwrap(a)
    return a.astype(dtype or a.dtype, order="C", copy=False).reshape(a.shape or 1)


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(order=order, out=out) if isinstance(a, ndarray) else np.asarray(a, order=order)


def empty(shape, dtype=float, order="C"):
    machine.reserve(math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize)
    values = np.empty(shape, dtype, order)
    values.reshape(-1, order="A").view(np.uint8)[:] = 1 if values.dtype == bool else 0x5B
    return ndarray(values)


def from_dlpack(obj, *, device=None, copy=None):
    if obj.__dlpack_device__()[0] != 2:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    return obj.__dlpack__(stream=1, max_version=(1, 0), copy=copy).array


def _on_dtypes(function):
    return lambda *args, **kwargs: function(
        *(a.dtype if isinstance(a, ndarray) else a for a in args), **kwargs
    )


def _ufunc(ufunc):
    call = on_device(ufunc, arithmetic=True)
    call.at, call.reduceat = on_device(ufunc.at), on_device(ufunc.reduceat)
    return call


def _sort(a, axis=-1, kind=None):
    """Orders float32 denormals as zeros, as a comparison on the device does."""
    return np.take_along_axis(a, np.argsort(flushed(a), axis, "stable"), axis)


def _searchsorted(a, v, side="left", sorter=None):
    """Compares as C++ does, which takes an integer to the float's type, and an int64 to uint64."""
    a, v = flushed(a), flushed(np.asarray(v))
    floats = [x.dtype for x in (a, v) if x.dtype.kind == "f"]
    if floats:
        common = np.result_type(np.float32, *floats)
    else:
        common = np.uint64 if np.uint64 in (a.dtype, v.dtype) else np.int64
    return np.searchsorted(a.astype(common), v.astype(common), side, sorter)


def _module(name, **contents):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(contents, __all__=[key for key in contents if not key.startswith("_")], __path__=[])
    module.__spec__ = importlib.machinery.ModuleSpec(name, None)
    return module


def _like_numpy(source):
    contents = {}
    for name in set(source.__all__) - set(_ABSENT.split()):
        value = getattr(source, name)
        if name in ("result_type", "can_cast", *_ON_HOST.split()):
            contents[name] = _on_dtypes(value)
        elif isinstance(value, np.ufunc):
            contents[name] = _ufunc(value)
        elif isinstance(value, type | float | None):
            contents[name] = value
        elif callable(value) and not name.startswith("_"):
            contents[name] = on_device(value)
    return contents


def install():
    """Replace CuPy for the rest of this process."""
    for name in [n for n in sys.modules if n.split(".")[0] in ("cupy", "cupyx") or "compat.cupy" in n]:
        del sys.modules[name]
    sys.modules["cupyx"] = None  # libraries that look for it then do without
    cuda = _module(
        "cupy.cuda",
        Device=Device,
        Event=hardware.Event,
        MemoryPointer=lambda mem, offset: types.SimpleNamespace(mem=mem, offset=offset),
        PinnedMemory=hardware.PinnedMemory,
        Stream=hardware.Stream,
        UnownedMemory=hardware.UnownedMemory,
        nccl=nccl,
        alloc_pinned_memory=hardware.alloc_pinned_memory,
        get_current_stream=lambda: machine.stream,
        device=_module("cupy.cuda.device", Device=Device),
        driver=_module("cupy.cuda.driver", CUDADriverError=hardware.CUDADriverError),
        memory=_module("cupy.cuda.memory", OutOfMemoryError=hardware.OutOfMemoryError),
        runtime=_module(
            "cupy.cuda.runtime",
            CUDARuntimeError=hardware.CUDARuntimeError,
            getDevice=hardware.current_device,
            getDeviceCount=lambda: machine.device_count,
            hostAllocMapped=2,
            hostAllocPortable=1,
            streamQuery=lambda stream: 600 if machine.current.busy() else 0,
        ),
    )
    pool = types.SimpleNamespace(
        used_bytes=lambda: machine.live_bytes,
        free_bytes=lambda: 0,
        get_limit=lambda: machine.pool_limit,
        set_limit=lambda size: setattr(machine, "pool_limit", size),
        free_all_blocks=lambda: None,
    )
    own = {
        f.__name__: f
        for f in (array, asarray, ascontiguousarray, asnumpy, empty, from_dlpack, ndarray, RawModule)
    } | {
        "__version__": "14.0.0",
        "cuda": cuda,
        "empty_like": lambda a, dtype=None: empty(a.shape, dtype or a.dtype),
        "fft": _module("cupy.fft", **_like_numpy(np.fft)),
        "get_default_memory_pool": lambda: pool,
        "linalg": _module("cupy.linalg", **_like_numpy(np.linalg)),
        "searchsorted": on_device(_searchsorted),
        "sort": on_device(_sort),
    }
    _module("cupy", **_like_numpy(np) | own)
