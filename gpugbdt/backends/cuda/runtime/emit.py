"""Writes traced programs and NumPy types as CUDA C++."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....formulas.trace import Program, Step

DTYPES: dict[str, np.dtype] = {
    "double": np.dtype("f8"), "float": np.dtype("f4"), "bool": np.dtype("?"),
    "i64": np.dtype("i8"), "int": np.dtype("i4"), "i16": np.dtype("i2"), "i8": np.dtype("i1"),
    "u64": np.dtype("u8"), "u32": np.dtype("u4"), "u16": np.dtype("u2"), "u8": np.dtype("u1"),
}  # fmt: skip
KIND_TYPES = {"f": "double", "i": "i64", "b": "bool"}
_TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_EXPRESSIONS = {
    "add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}", "mod": "{} % {}",
    "and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}", "shr": "{} >> {}", "not": "!{}", "neg": "-{}",
    "lt": "{} < {}", "le": "{} <= {}", "eq": "{} == {}", "ne": "{} != {}", "where": "{} ? {} : {}",
    "abs": "magnitude({})", "sqrt": "::sqrt({})", "rint": "::rint({})", "cast": "{}",
    "two_to": "__longlong_as_double((u64)({} + 1023) << 52)",
    "exponent": "(__double_as_longlong({}) >> 52 & 0x7FF) - 1023",
}  # fmt: skip
_OF_DOUBLES = {
    "lt": "is_less({}, {})",
    "le": "is_at_most({}, {})",
    "eq": "is_equal({}, {})",
    "ne": "!is_equal({}, {})",
}


def device_function(name: str, program: Program) -> str:
    """`formulas::name`. Several results come as a struct, for `auto [a, b] = ...`."""
    parameters = ", ".join(f"{KIND_TYPES[kind]} x{i}" for i, kind in enumerate(program.inputs))
    types = [KIND_TYPES[kind] for kind in program.output_kinds]
    lines, result_type, result = ["namespace formulas {"], types[0], f"v{program.outputs[0]}"
    if len(types) > 1:
        result_type, result = f"{name}_results", "{" + ", ".join(f"v{i}" for i in program.outputs) + "}"
        lines.append(f"struct {result_type} {{ {' '.join(f'{t} r{i};' for i, t in enumerate(types))} }};")
    lines.append(f"__device__ __forceinline__ {result_type} {name}({parameters}) {{")
    for i, step in enumerate(program.steps):
        lines.append(f"  const {KIND_TYPES[step.kind]} v{i} = {_expression(step, program)};")
    return "\n".join([*lines, f"  return {result};", "}}"])


def type_definition(name: str, dtype: np.dtype) -> str:
    if dtype.names is None:
        return f"typedef {_TYPE_NAMES[dtype]} {name};"
    fields = [
        f"  {_TYPE_NAMES[dtype[field].base]} {field}{''.join(f'[{n}]' for n in dtype[field].shape)};"
        for field in dtype.names
    ]
    check = f'static_assert(sizeof({name}) == {dtype.itemsize}, "the dtype needs align=True");'
    return "\n".join([f"struct {name} {{", *fields, "};", check])


def _expression(step: Step, program: Program) -> str:
    if step.op == "input":
        return f"x{step.args[0]}"
    if step.op == "const":
        return _literal(step.args[0])
    compares_doubles = step.op in _OF_DOUBLES and program.steps[step.args[0]].kind == "f"
    return (_OF_DOUBLES if compares_doubles else _EXPRESSIONS)[step.op].format(*(f"v{i}" for i in step.args))


def _literal(value: Any) -> str:
    if isinstance(value, int):
        return f"(i64){value % 2**64}ULL"
    if math.isfinite(value):
        return repr(value)
    return f"__longlong_as_double({np.float64(value).view(np.int64)}LL)"
