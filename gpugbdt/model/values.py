"""Python values to JSON and back, without pickle. Anything but a plain scalar is `[tag, payload]`."""

from __future__ import annotations

import datetime as dt
import functools
import math
import operator
import uuid
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np

# Scalars that occur as labels, levels or column names. datetime precedes date, its base class.
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, float.hex, float.fromhex),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": (dt.timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda v: dt.timedelta(*v)),
}
_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set}
_DEEPEST = 50  # levels of nesting. A model has about ten.
_LARGE = 256  # elements. Smaller arrays gain nothing from being rearranged.


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """The JSON form of `value`. Arrays go to `arrays`, little-endian, in the order of their mention."""
    if isinstance(value, np.generic):
        return ["scalar", encode(np.asarray(value), arrays)]
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OT":
            return ["objects", [value.shape, [encode(v, arrays) for v in value.ravel().tolist()]]]
        if value.dtype == np.float64 and value.size >= _LARGE:
            return _encode_floats(value, arrays)
        return _encode_array(value, arrays)
    if isinstance(value, Mapping):
        return ["dict", [[encode(k, arrays), encode(v, arrays)] for k, v in value.items()]]
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return [tag, [encode(v, arrays) for v in value]]  # type: ignore[attr-defined]
    for tag, (kind, to_json, _) in _SCALARS.items():
        if isinstance(value, kind):
            return [tag, to_json(value)]
    raise TypeError(f"A model file cannot hold {value!r}, of type {type(value).__name__}. Use pickle.")


def _encode_array(value: np.ndarray, arrays: list[np.ndarray]) -> Any:
    """Numbers compress better by planes: the first byte of each, then the second, and so on."""
    stored = value.astype(value.dtype.newbyteorder("<"), copy=False)
    planes = value.dtype.kind in "iuf" and value.size >= _LARGE
    arrays.append(stored.ravel().view(np.uint8).reshape(value.size, -1).T if planes else stored)
    return ["planes" if planes else "array", [stored.dtype.str, value.shape]]


def _encode_floats(value: np.ndarray, arrays: list[np.ndarray]) -> Any:
    """Half of a forest's values, gains and thresholds are zero, and its thresholds repeat."""
    nonzero = value.view(np.uint64) != 0  # by the bits, which keeps -0.0 and each NaN
    bits = value.view(np.uint64)[nonzero]
    ordered = np.sort(bits)
    distinct = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
    parts = [nonzero, bits]
    if len(distinct) <= min(len(bits) // 2, 1 << 16):
        parts = [nonzero, distinct, np.searchsorted(distinct, bits).astype(np.uint16)]
    return ["floats", [_encode_array(part, arrays) for part in parts]]


def decode(value: Any, arrays: BinaryIO, depth: int = 0) -> Any:
    if not isinstance(value, list):
        return value
    if depth > _DEEPEST:
        raise ValueError(f"its values are nested more than {_DEEPEST} deep")
    (tag, payload), inner = value, functools.partial(decode, arrays=arrays, depth=depth + 1)
    if tag == "scalar":
        return inner(payload)[()]
    if tag in ("array", "planes"):
        return _decode_array(np.dtype(payload[0]), payload[1], arrays, tag == "planes")
    if tag == "floats":
        return _decode_floats(*map(inner, payload))
    if tag == "objects":
        return np.fromiter(map(inner, payload[1]), object).reshape(payload[0])
    if tag == "dict":
        return {inner(k): inner(v) for k, v in payload}
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](map(inner, payload))
    return _SCALARS[tag][2](payload)


def _decode_array(dtype: np.dtype, shape: list[int], arrays: BinaryIO, planes: bool) -> np.ndarray:
    data: Any = arrays.read(dtype.itemsize * math.prod(map(operator.index, shape)))
    if planes:
        if dtype.kind not in "iuf":
            raise ValueError(f"an array of {dtype} is stored in planes")
        data = np.column_stack(list(np.frombuffer(data, np.uint8).reshape(dtype.itemsize, -1)))
    return np.frombuffer(data, dtype).astype(dtype.newbyteorder("=")).reshape(shape)


def _decode_floats(nonzero: np.ndarray, bits: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
    if nonzero.dtype != bool or bits.dtype != np.uint64 or bits.ndim != 1:
        raise ValueError("the parts of an array of floats have the wrong types")
    result = np.zeros(nonzero.size, np.uint64)
    result[np.flatnonzero(nonzero)] = bits if codes is None else bits[codes]
    return result.view(np.float64).reshape(nonzero.shape)
