"""Compiles .cu files, and checks each launch against the kernel's declaration. CuPy checks nothing.

    ROUTING = KernelFile(Path(__file__).with_name("routing.cu"), splits.in_set, DEPTH=4)
    backend.load(ROUTING, DEPTH=6).route(grid, threads, bins, n_rows, shared=0)

A kernel is declared `extern "C" __global__ void name(...)`, with the type names of `emit.DTYPES`.
What each kind of parameter takes:

    int n              a number that fits
    const int* p       a C-contiguous device array of that dtype, or None for a null pointer
    Node* p            for a struct, a device array of bytes (see `records`)
    const void* p      any device array
    Strided<T> m       a two-dimensional device array of any strides; `m(row, column)` is an element
    Rules r            for a struct in the source, an object with its fields, such as a `Record`

Importing this module does not import CuPy.
"""

from __future__ import annotations

import functools
import operator
import re
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

from ....formulas.trace import Program, formula
from ...tables import Array
from .emit import DTYPES, device_function, type_definition

OPTIONS = ("--std=c++17", "--fmad=false")  # a fused multiply-add rounds once, and other devices twice
_COMMON = Path(__file__).parents[1] / "include" / "common.cuh"
_ADDRESS = np.dtype(np.uint64)
_STRIDED = np.dtype([("data", _ADDRESS), ("row_stride", np.int64), ("column_stride", np.int64)])
_PATIENCE = 1.0  # seconds. Reading the files from CuPy's cache takes far less


class KernelFile:
    """A .cu file and what it is compiled with. Make it a module's global: the tests look for those.

    Each of `formulas` becomes the device function `formulas::<name>`, and so does a setting that is a
    `Program`. A setting that is a dtype becomes a type, and any other a macro. `backend.load` overrides
    settings; each combination compiles separately, so they are not for numeric parameters.
    """

    def __init__(self, path: Path, *formulas: formula, **settings: Any) -> None:
        self.path, self.formulas, self.settings = path, formulas, settings

    def source(self, **settings: Any) -> str:
        parts = [_read(_COMMON)]
        for name, value in ({f.name: f.program for f in self.formulas} | self.settings | settings).items():
            if isinstance(value, Program):
                parts.append(device_function(name, value))
            elif isinstance(value, np.dtype):
                parts.append(type_definition(name, value))
            else:
                parts.append(f"#define {name} {value if isinstance(value, str) else operator.index(value)}")
        return "\n".join([*parts, _read(self.path)])


def _read(path: Path) -> str:
    """Headers are pasted in, so that CuPy's cache, which hashes the source, sees them change."""
    text = path.read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"', lambda m: _read(path.parent / m[1]), text, flags=re.MULTILINE)


def records(xp: Any, dtype: np.dtype, *shape: int) -> Array:
    """Device memory for an array of structs."""
    return xp.empty((*shape, dtype.itemsize), dtype=xp.uint8)


class Record:
    """A struct's fields, for launches that are frequent: it is checked and packed only once."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)
        self._fields = fields
        self._packed: tuple[Any, Any] = None, None  # the struct's dtype, and its bytes

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The record has no field {name}.")

    def replace(self, **changes: Any) -> Record:
        return Record(**self._fields | changes)


class _Parameter(NamedTuple):
    name: str
    dtype: np.dtype  # of what is passed by value
    convert: Callable[[Any], Any]

    def packer(self) -> Callable[[Any], Any]:
        """What turns an argument into CuPy's form. That passes Python's own numbers as 64 bits."""
        return self.convert if self.dtype.itemsize == 8 and not self.dtype.names else self.pack

    def pack(self, argument: Any) -> np.ndarray:
        """CuPy passes a host array of one element by value."""
        if isinstance(argument, Record) and argument._packed[0] is self.dtype:
            return argument._packed[1]
        packed = np.array([self.convert(argument)], self.dtype)
        if self.dtype.names:
            packed = packed.view(
                _opaque(packed.itemsize)
            )  # or each launch would have NumPy describe the fields
        if isinstance(argument, Record):
            argument._packed = self.dtype, packed
        return packed


@functools.cache
def _opaque(size: int) -> np.dtype:
    return np.dtype(f"V{size}")


@functools.cache
def _layout(*fields: tuple[str, np.dtype]) -> np.dtype:
    """One object for each struct, whichever file declares it."""
    return np.dtype(list(fields), align=True)


class Kernels:
    """A compiled file on one GPU. Each kernel is an attribute: `name(grid, threads, *args, shared=0)`."""

    def __init__(self, source: str, device: int, shared_limit: int) -> None:
        import cupy

        self._module, self._array_type = cupy.RawModule(code=source, options=OPTIONS), cupy.ndarray
        self._text = re.sub(r"//.*", "", source)
        self._device, self._shared_limit = device, shared_limit
        self._structs: dict[str, _Parameter] = {}
        self.compiled = False

    def compile(self) -> None:
        """For a new thread, whose current GPU it sets. Otherwise the first launch compiles."""
        import cupy

        cupy.cuda.Device(self._device).use()  # leaving a `with` would make a context on GPU 0
        self._module.compile()
        self.compiled = True

    def pack(self, struct: str, fields: Any) -> np.ndarray:
        """The bytes of a struct, checked like an argument, for the caller to put in device memory."""
        if struct not in self._structs:
            self._structs[struct] = self._parameter(struct, [struct])
        return self._structs[struct].pack(fields)

    def unchecked(self, name: str) -> Any:
        """CuPy's own kernel, for a caller that counts microseconds and checks its arguments itself."""
        import cupy

        cupy.cuda.Device().use()  # a new thread has no context, and CuPy gives it one only to load or launch
        kernel = self._module.get_function(name)
        if "extern __shared__" in self._text:  # more than 48 KB is an opt-in
            kernel.max_dynamic_shared_size_bytes = self._shared_limit - kernel.shared_size_bytes
        return kernel

    def registers(self, name: str) -> int:
        """Those that each of a kernel's threads is given, which come in eights."""
        return -(-self.unchecked(name).num_regs // 8) * 8

    def __getattr__(self, name: str) -> Callable[..., None]:
        """Builds a kernel's launcher on first use."""
        declaration = re.search(rf"__global__[^;{{]*?\b{name}\s*\(([^)]*)\)", self._text)
        if declaration is None:
            raise AttributeError(f"There is no kernel {name}.")
        parameters = self._parameters(self._definition(declaration[1].strip()).split(","))
        kernel, packers = self.unchecked(name), [parameter.packer() for parameter in parameters]

        def launch(grid: int | tuple[int, ...], threads: int, *args: Any, shared: int = 0) -> None:
            if len(args) != len(parameters):
                raise TypeError(f"{name} takes {len(parameters)} arguments, not {len(args)}.")
            values = tuple(map(operator.call, packers, args))
            blocks = tuple(map(int, grid)) if isinstance(grid, tuple) else (int(grid),)
            if all(blocks):  # CuPy would round an empty grid up to one block
                kernel(blocks, (int(threads),), values, shared_mem=int(shared))

        setattr(self, name, launch)
        return launch

    def _definition(self, word: str) -> str:
        """What a macro or typedef stands for. Any other text stands for itself."""
        if word in DTYPES or not word.isidentifier():
            return word
        found = re.search(rf"^(?:#define {word} (.*)|typedef (\w+) {word};)", self._text, re.MULTILINE)
        return word if found is None else self._definition((found[1] or found[2]).strip())

    def _parameters(self, declarations: list[str]) -> list[_Parameter]:
        words = (re.findall(r"\w+|\*", re.sub(r"\b(const|__restrict__)\b", "", d)) for d in declarations)
        return [self._parameter(w[-1], [self._definition(part) for part in w[:-1]]) for w in words if w]

    def _parameter(self, name: str, kind: list[str]) -> _Parameter:
        match kind:
            case ["void", "*"]:
                return _Parameter(
                    name, _ADDRESS, lambda a: 0 if a is None else self._address(name, a, a.dtype)
                )
            case [element, "*"]:
                dtype = DTYPES.get(element, DTYPES["u8"])
                return _Parameter(name, _ADDRESS, lambda a: self._contiguous(name, a, dtype))
            case ["Strided", element]:
                return _Parameter(name, _STRIDED, lambda a: self._strided(name, a, DTYPES[element]))
            case [number] if number in DTYPES:
                return _Parameter(
                    name, DTYPES[number], float if DTYPES[number].kind == "f" else operator.index
                )
            case [struct] if body := re.search(rf"struct {struct} {{([^{{}}]*)}};", self._text):
                if "," not in body[1] and "[" not in body[1]:
                    fields = self._parameters(body[1].split(";"))
                    layout = _layout(*((f.name, f.dtype) for f in fields))
                    getters = [(f.name, f.convert) for f in fields]
                    return _Parameter(
                        name, layout, lambda a: tuple([convert(getattr(a, key)) for key, convert in getters])
                    )
        raise TypeError(
            f"Cannot pass `{' '.join(kind)} {name}`. A struct declares one plain field at a time."
        )

    def _address(self, name: str, array: Array, dtype: np.dtype) -> int:
        if not isinstance(array, self._array_type) or array.dtype != dtype:
            found = f"{type(array).__module__}.{type(array).__name__} of {getattr(array, 'dtype', None)}"
            raise TypeError(f"{name} must be a device array of {dtype}, not {found}.")
        if array.size and array.data.device_id != self._device:
            raise ValueError(f"{name} is on GPU {array.data.device_id}, not on GPU {self._device}.")
        return array.data.ptr

    def _contiguous(self, name: str, array: Array | None, dtype: np.dtype) -> int:
        if array is None:
            return 0
        address = self._address(name, array, dtype)
        if not array.flags.c_contiguous:
            raise ValueError(f"{name} must be C-contiguous.")
        return address

    def _strided(self, name: str, array: Array | None, dtype: np.dtype) -> tuple[int, ...]:
        if array is None:
            return 0, 0, 0
        address = self._address(name, array, dtype)
        strides, size = array.strides, dtype.itemsize
        if len(strides) != 2 or (address | strides[0] | strides[1]) % size:
            raise ValueError(f"{name} must have two dimensions and aligned elements.")
        return address, strides[0] // size, strides[1] // size


def compile_together(files: Sequence[Kernels]) -> None:
    """On several threads, since CuPy lets others run while NVRTC does."""
    waiting = [file for file in files if not file.compiled]
    if not waiting:
        return
    with ThreadPoolExecutor(joblib.cpu_count(), "gpugbdt-compile") as threads:
        jobs = [threads.submit(file.compile) for file in waiting]
        if wait(jobs, _PATIENCE).not_done:
            _announce()
        for job in jobs:
            job.result()


@functools.cache
def _announce() -> None:
    print("gpugbdt is compiling its GPU kernels. This takes some seconds, once.", file=sys.stderr)
