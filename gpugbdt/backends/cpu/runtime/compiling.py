"""Compiles Numba kernels to C functions of one `State`.

Passing one pointer keeps a call at about a microsecond, and lets native worker threads run any kernel.
Kernels cannot allocate, raise or count references.
"""

from __future__ import annotations

import array
import ctypes
import functools
import hashlib
import struct
import types as python_types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.ccallback import CFunc
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)
from numba.np.arrayobj import populate_array

from ....formulas.trace import Program
from ...interrupts import once_and_whole
from .cache import CacheFile, KernelCache

_OPTIONS = {"error_model": "numpy", "_nrt": False}
_SERIAL_CALL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_WORD = ir.IntType(64)
_HEADER, _read_word = object.__basicsize__, ctypes.c_ssize_t.from_address
# Numba's cache only watches the file that defines a kernel, not those of its helpers, formulas and constants.
_WATCHED = (
    "backends/cpu/**/*.py", "backends/growth.py", "backends/tables.py", "backends/portable/nodes.py",
    "formulas/*.py",
)  # fmt: skip


def _digest(package: Path) -> str:
    paths = (path for pattern in _WATCHED for path in sorted(package.glob(pattern)))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


_SOURCES = _digest(Path(__file__).parents[3])

helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
inlined = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)
pasted = numba.njit(inline="always")  # the only kind of helper that can return a view
with_allocation = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=True)


class Strided(NamedTuple):
    """Marks a `State` array that need not be C-contiguous."""

    array: np.ndarray


class Counter(int):
    """Marks a `State` integer that a serial kernel may assign to."""


class Constant(types.Type):
    """The type of a field that is compiled in: a `Program` or a string."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"Constant({hashlib.sha256(repr(value).encode()).hexdigest()[:16]})")


class StateType(types.Type):
    def __init__(self, fields: dict[str, tuple[int, Any]]) -> None:
        self.fields = fields  # name -> (first word, type)
        super().__init__(f"State({hashlib.sha256(repr(fields).encode()).hexdigest()[:16]})")


register_model(Constant)(models.OpaqueModel)
register_model(StateType)(models.OpaqueModel)


@infer_getattr
class _Fields(AttributeTemplate):
    key = StateType

    def generic_resolve(self, state: StateType, name: str) -> Any:
        return state.fields[name][1] if name in state.fields else None


@lower_getattr_generic(StateType)
def _load_field(context: Any, builder: Any, state: StateType, pointer: Any, name: str) -> Any:
    first, kind = state.fields[name]
    words = builder.bitcast(pointer, _WORD.as_pointer())

    def word(i: int) -> Any:
        return builder.load(builder.gep(words, [_WORD(first + i)]))

    if isinstance(kind, Constant):
        return context.get_dummy_value()
    if isinstance(kind, StateType):
        return builder.inttoptr(word(0), context.get_value_type(kind))
    if kind == types.boolean:
        return builder.trunc(word(0), ir.IntType(1))
    if not isinstance(kind, types.Array):
        return builder.bitcast(word(0), context.get_value_type(kind))
    result = context.make_array(kind)(context, builder)
    itemsize = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    shape, strides = ([word(1 + kind.ndim * part + axis) for axis in range(kind.ndim)] for part in (0, 1))
    populate_array(
        result, builder.inttoptr(word(0), result.data.type), shape, strides, itemsize, meminfo=None
    )
    return result._getvalue()


@lower_setattr_generic(StateType)
def _store_counter(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    first, kind = signature.args[0].fields[name]
    place = builder.gep(builder.bitcast(args[0], _WORD.as_pointer()), [_WORD(first)])
    builder.store(context.cast(builder, args[1], signature.args[1], kind), place)


def address_of(values: np.ndarray) -> int:
    """`values.ctypes.data`, which takes five times as long. NumPy's ABI puts it after the object's header."""
    return _read_word(id(values) + _HEADER).value


def _describe(value: Any) -> tuple[Any, tuple[int, ...]]:
    """A field's kind, and its words. This runs at every call, so the kinds are cheap to hash."""
    if type(value) is int:
        return int, (value,)
    if type(value) is State:
        return value._layout, (value._address,)
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise TypeError("A kernel's array must be C-contiguous, or marked as Strided.")
        return (value.dtype, value.ndim, "C"), (address_of(value), *value.shape, *value.strides)
    if type(value) is Strided:
        value = value.array
        return (value.dtype, value.ndim, "A"), (address_of(value), *value.shape, *value.strides)
    if isinstance(value, (Program, str)):
        return value, ()
    if isinstance(value, float):
        return float, struct.unpack("q", struct.pack("d", value))
    if isinstance(value, (bool, np.bool_, np.integer, Counter)):
        return int if isinstance(value, np.integer | Counter) else bool, (int(value),)
    raise TypeError(f"A kernel cannot take {value!r}.")


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return types.Array(numba.from_dtype(kind[0]), *kind[1:])
    if isinstance(kind, _Layout):
        return kind.type
    return Constant(kind) if isinstance(kind, Program | str) else numba.typeof(kind())


class _Layout:
    """Shared by all states whose fields have the same names and kinds."""

    def __init__(self, fields: tuple[tuple[str, int, Any], ...]) -> None:
        self.fields = {name: (first, kind) for name, first, kind in fields}
        self.type = StateType({name: (first, _numba_type(kind)) for name, first, kind in fields})


_layout_of, _set_attribute = functools.cache(_Layout), object.__setattr__


class State:
    """Named arrays, numbers, programs and other states, which a kernel reads as attributes.

    Python may replace a field with a value of the same kind. Kernels write only into arrays and `Counter`s.
    """

    _layout: _Layout
    _address: int

    def __init__(self, **fields: Any) -> None:
        words: list[int] = []
        described = []
        for name, value in list(fields.items()):
            kind, own = _describe(value)
            described.append((name, len(words), kind))
            words += own
            if type(value) is Counter:
                del fields[name]  # its word is the only copy
        memory = array.array("q", words)
        fields["_layout"], fields["_memory"] = _layout_of(tuple(described)), memory
        fields["_address"] = memory.buffer_info()[0]
        _set_attribute(self, "__dict__", fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._layout.fields:
            raise AttributeError(name)
        return self._memory[self._layout.fields[name][0]]

    def __setattr__(self, name: str, value: Any) -> None:
        first, expected = self._layout.fields[name]
        if expected is int is type(value):
            self._memory[first] = value
        else:
            kind, words = _describe(value)
            if kind != expected:
                raise TypeError(f"The field {name} holds {expected}, not {kind}.")
            self._memory[first : first + len(words)] = array.array("q", words)
        if name in self.__dict__:
            self.__dict__[name] = value


@once_and_whole
def compile_function(
    function: Callable[..., Any], arguments: tuple[Any, ...], result: Any, **options: Any
) -> Any:
    """A C function, cached on disk where some cache folder is writable."""
    copy = python_types.FunctionType(function.__code__, function.__globals__)
    key = hashlib.sha256(f"{_SOURCES}{function.__qualname__}{arguments}".encode()).hexdigest()[:12]
    copy.__qualname__ += f"_{key}"
    compiled = CFunc(copy, (arguments, result), {}, _OPTIONS | options)
    compiled._cache = KernelCache(f"{copy.__module__.rpartition('.')[2]}.{copy.__name__}_{key}")
    compiled.compile()
    return compiled


@once_and_whole
def usage_mark() -> CacheFile:
    """A file that says that this version's kernels are worth compiling here."""
    return CacheFile(f"used_{_SOURCES[:12]}")


class kernel:
    """Decorates `function(state, task, worker) -> None`, which `ThreadPool.run` calls once for each task."""

    _signature: tuple[tuple[Any, ...], Any] = (types.int64, types.int64), types.void

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__doc__ = function, function.__doc__
        self._compiled: dict[_Layout, tuple[int, Any, Any]] = {}

    def compiled(self, layout: _Layout) -> tuple[int, Any, Any]:
        """The code's address, a way to call it directly, and what keeps it alive."""
        if layout not in self._compiled:
            more, result = self._signature
            code = compile_function(self.function, (layout.type, *more), result)
            self._compiled.setdefault(layout, (code.address, _SERIAL_CALL(code.address), code))
        return self._compiled[layout]

    def prepare(self, state: State) -> bool:
        """Returns whether that took compiling, as neither this process nor the disk had the code."""
        return state._layout not in self._compiled and not self.compiled(state._layout)[2].cache_hits


class serial_kernel(kernel):
    """Decorates `function(state) -> int`, which is called directly and runs on the calling thread."""

    _signature = (), types.int64

    def __call__(self, state: State) -> int:
        return self.compiled(state._layout)[1](state._address)
