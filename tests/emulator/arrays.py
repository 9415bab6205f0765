"""`cupy.ndarray`: a NumPy array behind a wall, which refuses what CuPy refuses."""

import operator
import sys
import types

import numpy as np

from .hardware import Device, machine, owner_of


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values, dtype=None, memptr=None):
        if memptr is not None:  # CuPy's own signature, which starts with a shape
            values = np.ndarray(values, dtype, memptr.mem.bytes, memptr.offset)
        if values.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._memptr = memptr  # which keeps its owner alive
        self._values, self._device = values, machine.device_of(values)
        self._made = machine.calls

    shape, dtype, ndim, size, strides, flags, nbytes, itemsize = (
        property(operator.attrgetter(f"_values.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "strides", "flags", "nbytes", "itemsize")
    )
    T = property(lambda self: ndarray(self._values.T))
    mT = property(lambda self: ndarray(self._values.mT))
    device = property(lambda self: Device(self._device))

    @property
    def data(self):
        address = self._values.ctypes.data if owner_of(self._values).size else 0
        return types.SimpleNamespace(ptr=address, device_id=self._device)

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__ | {"stream": 1}

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return on_device(getattr(ufunc, method), arithmetic=True)(*inputs, **kwargs)

    def __array_function__(self, function, kinds, args, kwargs):
        ours = getattr(sys.modules["cupy"], function.__name__, function)
        return NotImplemented if ours is function else ours(*args, **kwargs)

    def __dlpack_device__(self):
        return 2, self._device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == (1, 0):
            return self.get().__dlpack__(max_version=max_version)
        return Capsule(self)

    def get(self, stream=None, order="C", out=None, blocking=True):
        if not self.flags.c_contiguous:  # CuPy copies it first, in a block that forgets an earlier `use`
            with self.device, stream or machine.stream:
                pass
        if stream is None:
            machine.enqueue("device memory was copied")
            machine.synchronize()
        else:  # it does not wait for the stream that made this array
            assert stream.non_blocking and self._made <= machine.done, "the array may not be complete yet"
        machine.bytes_to_host += self.nbytes
        if out is None:
            return self._values.copy(order)
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._values
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.shape, arr.dtype) != (self.shape, self.dtype):
            raise TypeError("set() needs a NumPy array of the same shape and dtype")
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        machine.enqueue("host memory was copied")
        if not machine.copy_from(arr):
            machine.synchronize()
        machine.bytes_to_device += self.nbytes
        self._values[...] = arr

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        same = np.dtype(dtype) == self.dtype
        with np.errstate(all="ignore"):
            values = (self._values if same else flushed(self._values)).astype(dtype, order=order, copy=copy)
        if values is self._values:
            return self
        unwrap(self)
        machine.calls += 1
        return ndarray(values if same else flushed(values))

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return f"emulated {self._values!r}"

    def __reduce__(self):
        return ndarray, (self.get(),)

    def __getitem__(self, key):
        key = _index(key)
        if any(isinstance(part, np.ndarray) for part in key):
            unwrap(self)
            machine.calls += 1
        found = self._values[key]
        if isinstance(found, np.generic):  # CuPy gives a view without dimensions
            found = self._values[(*key, ...)] if not any(k is ... for k in key) else np.array(found)
        return ndarray(found)

    def __setitem__(self, key, value):
        if isinstance(value, np.ndarray | list) and np.size(value) != 1:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        machine.enqueue("one of CuPy's own operations ran")
        if isinstance(value, ndarray):
            value = unwrap(value if value.dtype == self.dtype else value.astype(self.dtype))
        unwrap(self)[_index(key)] = value


class Capsule:
    """What `__dlpack__` gives for device memory. Only `cupy.from_dlpack` can open it."""

    def __init__(self, array):
        self.array = array


def _index(key):
    parts = key if isinstance(key, tuple) else (key,)
    for part in parts:
        if isinstance(part, ndarray) and part.dtype == bool:
            machine.synchronize()
    return tuple(unwrap(part) if isinstance(part, ndarray) else part for part in parts)


def flushed(values):
    """CuPy's kernels read and write float32 denormals as zero."""
    if isinstance(values, np.ndarray) and values.dtype == np.float32:
        denormal = (np.abs(values) < np.finfo(np.float32).tiny) & (values != 0)
        if denormal.any():
            return np.where(denormal, np.copysign(np.float32(0), values), values)
    return values


def unwrap(value):
    if isinstance(value, ndarray):
        if value._device != machine.device and value.size:
            raise ValueError(f"The array is on device {value._device}; the current one is {machine.device}.")
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    return type(value)(map(wrap, value)) if type(value) in (list, tuple) else value


_NOT_IN_CUPY = {"where", "initial", "stable", "device", "like", "sorted"}
_VIEWS = {"reshape", "ravel", "view", "transpose", "squeeze", "swapaxes", "broadcast_to", "expand_dims"}
_SYNCHRONISING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount"}
_SLOW_TO_COMPILE = {"any", "all", "count_nonzero"}
_COMPARING = {"unique", "min", "max", "nonzero", "count_nonzero"}  # which flush denormals too


def on_device(function, arithmetic=False):
    """A NumPy function as CuPy has it: device arrays in, and device arrays out even for one number."""
    name = function.__name__

    def call(*args, **kwargs):
        if _NOT_IN_CUPY & kwargs.keys() or (name == "take" and "mode" in kwargs):
            raise TypeError(f"CuPy's {name}() does not take all of {sorted(kwargs)}")
        if name in _VIEWS and isinstance(args[0], ndarray):  # these work from any current device
            return wrap(function(args[0]._values, *args[1:], **kwargs))
        if arithmetic and any(isinstance(a, list | tuple) for a in args):
            raise TypeError("Unsupported type <class 'list'>")
        machine.enqueue("one of CuPy's own operations ran")
        if name in _SLOW_TO_COMPILE or (name in ("min", "max", "sum") and args[0].dtype == bool):
            machine.slow_compiles += 1
        if name in _SYNCHRONISING:
            machine.synchronize()
        values = [flushed(unwrap(a)) if arithmetic or name in _COMPARING else unwrap(a) for a in args]
        with np.errstate(all="ignore"):
            result = function(*values, **{key: unwrap(v) for key, v in kwargs.items()})
        if (arithmetic or name == "where") and isinstance(result, np.ndarray) and "out" not in kwargs:
            result = np.asarray(result, order="C")  # NumPy would follow the operands' order
        return wrap(result)

    call.__name__, call.__doc__ = name, ""
    return call


def _read_on_host(convert):
    return lambda self, *args: convert(self.get(), *args)


_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_OTHER_OPERATORS = "lt le gt ge eq ne neg pos abs invert matmul"
_METHODS = (
    "all any argmax argmin argsort clip copy cumsum dot fill flatten max mean min nonzero prod ravel repeat "
    "reshape round searchsorted sort squeeze std sum swapaxes take transpose var view"
)
for _name in [side + n for n in _BINARY.split() for side in ("", "r", "i")] + _OTHER_OPERATORS.split():
    _in_place = _name[0] == "i" and _name != "invert"
    setattr(ndarray, f"__{_name}__", on_device(getattr(np.ndarray, f"__{_name}__"), arithmetic=not _in_place))
for _name in _METHODS.split():
    setattr(ndarray, _name, on_device(getattr(np.ndarray, _name)))
for _convert in (bool, int, float, format):
    setattr(ndarray, f"__{_convert.__name__}__", _read_on_host(_convert))
