"""Formulas over arrays, one fused kernel each."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ....formulas.quantise import limbs
from ....formulas.trace import Program
from ...tables import Array
from ..runtime.emit import DTYPES, KIND_TYPES
from ..runtime.kernels import KernelFile

if TYPE_CHECKING:
    from ..runtime.device import CudaDevice

# In the order of the enum in elementwise.cu.
_ARRAY_TYPES = [np.dtype(code) for code in ("f8", "i8", "f4", "i4", "?", "u1")]
_REAL_NUMBER, _WHOLE_NUMBER = 6, 7


class _Operand(NamedTuple):
    type: int
    data: Array = None
    row_stride: int = 0
    column_stride: int = 0
    real: float = 0.0
    whole: int = 0


@functools.cache
def _macros(inputs: str, outputs: str) -> dict[str, str]:
    parameters = [f"Operand in{i}" for i in range(len(inputs))]
    parameters += [f"{KIND_TYPES[kind]}* out{i}" for i, kind in enumerate(outputs)]
    stores = [f"out{i}[i] = result.r{i}" for i in range(len(outputs))]
    return {
        "PARAMETERS": ", ".join([*parameters, "i64 size", "i64 columns"]),
        "OPERANDS": ", ".join(f"element<{KIND_TYPES[k]}>(in{i}, row, column)" for i, k in enumerate(inputs)),
        "STORE_RESULT": ", ".join(stores) if len(stores) > 1 else "out0[i] = result",
    }


ELEMENTWISE = KernelFile(
    Path(__file__).with_name("elementwise.cu"), apply=limbs.program, **_macros("ff", "ii")
)


_broadcast = functools.lru_cache(256)(np.broadcast_shapes)


def elementwise(backend: CudaDevice, program: Program, *args: Any) -> tuple[Array, ...]:
    shape = _broadcast(
        *[() if type(a) is float else a.shape if hasattr(a, "shape") else np.shape(a) for a in args]
    )
    if len(shape) > 2:
        raise ValueError(f"A formula runs on at most two dimensions, not on the shape {shape}.")
    kinds, size = program.output_kinds, math.prod(shape)
    operands = [_operand(backend, a, kind) for a, kind in zip(args, program.inputs, strict=True)]
    results = tuple(backend.xp.empty(shape, dtype=DTYPES[KIND_TYPES[kind]]) for kind in kinds)
    kernels = backend.load(ELEMENTWISE, apply=program, **_macros(program.inputs, kinds))
    kernels.elementwise(backend.blocks(size), 256, *operands, *results, size, (1, *shape)[-1])
    return results


def _operand(backend: CudaDevice, value: Any, kind: str) -> _Operand:
    if isinstance(value, (float, np.floating)):
        return _Operand(_REAL_NUMBER, real=float(value))
    if isinstance(value, (int, np.integer, np.bool_)):
        return _Operand(_WHOLE_NUMBER, whole=int(value))
    array = backend.asarray(value)
    if array.dtype not in _ARRAY_TYPES:
        array = array.astype(DTYPES[KIND_TYPES[kind]])
    (rows, columns), (row_stride, column_stride) = (1, 1, *array.shape)[-2:], (0, 0, *array.strides)[-2:]
    return _Operand(
        _ARRAY_TYPES.index(array.dtype), array, row_stride * (rows > 1), column_stride * (columns > 1)
    )
