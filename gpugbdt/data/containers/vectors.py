"""One column of values in a form that is the same whatever held it, and however it was cut into batches."""

from __future__ import annotations

import datetime as dt
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .arrays import EXACT, any_true, comparable, is_instance, module_of, on_host

TIMES = ("datetime", "duration")
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
UNITS = {ticks: unit for unit, ticks in TICKS.items()}
KIND_WORDS = {"number": "numbers", "datetime": "datetimes", "duration": "durations", "text": "text"}
_PLAIN_NUMBERS = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_}


class Vector(NamedTuple):
    kind: str  # "number", "datetime", "duration", "text" (any other objects) or "mixed"
    values: Any  # NumPy or CuPy numbers, with NaN for missing; int64 ticks for times; or objects
    missing: Any = None  # a mask of `values` that cannot hold NaN
    codes: Any = None  # if given, row i is `values[codes[i]]`, or missing at -1; objects always have codes
    ticks: int = 1  # per second
    zoned: bool = False  # whether all datetimes came with a zone; their values are in UTC
    local: bool = False  # whether any came with a zone other than UTC
    declared: bool = False  # whether the column had a categorical type
    zone_examples: Sequence[dt.datetime] = ()  # datetimes with the zones, or the offsets, that came with them

    @property
    def n_rows(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    @property
    def is_plain(self) -> bool:
        """Whether `values` has a number for each row, with NaN for any that is missing."""
        return self.kind == "number" and self.codes is None and self.missing is None

    def absent(self) -> Any:
        """Which of `values` are missing."""
        xp = module_of(self.values)
        if self.missing is not None:
            return self.missing
        return xp.isnan(self.values) if self.values.dtype.kind == "f" else xp.zeros(len(self.values), bool)

    def has_missing(self) -> bool:
        return any_true(self.absent()) or (self.codes is not None and any_true(self.codes < 0))

    def present(self) -> Any:
        """The values that are not missing: each row's or, with codes, each one once."""
        return self.values[~self.absent()]

    def take(self, rows: Any) -> Vector:
        if rows is None:
            return self
        if self.codes is not None:
            return dictionary_encoded(
                self.codes[rows], len(self.values), self._replace(codes=None).take
            )._replace(declared=self.declared)
        return self._replace(
            values=self.values[rows], missing=None if self.missing is None else self.missing[rows]
        )

    def decoded(self) -> Vector:
        """Numbers or times with a value for each row."""
        if self.codes is None:
            return self
        values = np.append(self.values, np.zeros(1, self.values.dtype))
        missing = np.append(self.absent(), True)
        return self._replace(values=values[self.codes], missing=missing[self.codes], codes=None)

    def times(self, values: np.ndarray) -> np.ndarray:
        """Ticks as NumPy datetimes or durations."""
        return values.view(f"{'M' if self.kind == 'datetime' else 'm'}8[{UNITS[self.ticks]}]")


NO_VALUES = Vector("number", np.empty(0))


def dictionary_encoded(codes: np.ndarray, n_values: int, read: Callable[[np.ndarray], Vector]) -> Vector:
    """A dictionary-encoded column. `read` gives the values at some indices; unused ones are never read."""
    used = np.zeros(n_values + 1, bool)
    used[codes] = True
    indices = np.flatnonzero(used[:-1])
    vector = read(indices)
    if len(indices) < n_values or vector.codes is not None:
        new = np.empty(n_values + 1, np.int32)
        new[indices], new[-1] = np.arange(len(indices)) if vector.codes is None else vector.codes, -1
        codes = new[codes]
    return vector._replace(codes=codes)


def from_array(array: Any, what: str, keep_objects: bool = False) -> Vector:
    """`what` names the column in errors. `keep_objects` leaves dates, decimals and the like as objects."""
    if isinstance(array, np.ma.MaskedArray):
        shown = ~np.ma.getmaskarray(array)
        if array.dtype.kind in "biuf":
            return Vector("number", array.data, ~shown | np.isnan(array.data))
        return from_objects(
            [v if s else None for v, s in zip(array.data, shown, strict=True)], what, keep_objects
        )
    kind = array.dtype.kind
    if kind in "biuf":
        return Vector("number", array)
    if kind in "Mm":
        unit = np.datetime_data(array.dtype)[0]
        unit = unit if unit in TICKS else "ns" if unit in ("ps", "fs", "as") else "s"
        array = array.astype(f"{kind}8[{unit}]", copy=False)
        return Vector(TIMES[kind == "m"], array.view(np.int64), np.isnat(array), ticks=TICKS[unit])
    if kind == "c":
        raise ValueError(f"Complex data not supported: {what} has type {array.dtype}.")
    return from_objects(array.tolist(), what, keep_objects)


def from_objects(items: list[Any], what: str, keep_objects: bool = False) -> Vector:
    may_be_numbers = not (keep_objects or (items and type(items[0]) is str))
    if may_be_numbers and (types := set(map(type, items))) <= _PLAIN_NUMBERS:
        return _numbers(items, types, what)
    index: dict[Any, int] = defaultdict(itertools.count().__next__)  # numbers values as they turn up
    try:
        codes = np.fromiter(map(index.__getitem__, items), np.int32, len(items))
    except TypeError as error:
        if not keep_objects and any(tags := list(map(_joined_tags, items))):
            return from_objects([own or item for own, item in zip(tags, items, strict=True)], what)
        raise TypeError(
            f"A value in {what} is a collection ({error}); the argument must be a string, a number or a date."
        ) from None
    present = [type(value) is str or not is_missing(value) for value in index]
    distinct = list(itertools.compress(index, present))
    if len(distinct) < len(present):
        codes = np.where(present, np.cumsum(present, dtype=np.int32) - 1, -1)[codes]
    types = set(map(type, distinct))
    kinds = {kind_of(t) for t in types} or {"number"}
    if "complex" in kinds:
        raise ValueError(f"Complex data not supported: {what} holds complex numbers.")
    kind = kinds.pop() if len(kinds) == 1 else "mixed"
    if keep_objects and types and types <= _PLAIN_NUMBERS:
        return Vector("number", np.array(distinct), codes=codes)
    if kind in ("text", "mixed") or (keep_objects and types):
        return Vector("mixed" if kind == "mixed" else "text", objects(distinct), codes=codes)
    vector = _numbers(distinct, types, what) if kind == "number" else _times(distinct, what)
    return vector._replace(codes=codes).decoded()


def _joined_tags(value: Any) -> str | None:
    """A list of strings as the text "[a, b]", whatever its order. None for any other value."""
    is_list = isinstance(value, list | set) or (isinstance(value, np.ndarray) and value.ndim == 1)
    if not is_list or not all(isinstance(tag, str) or tag is None for tag in value):
        return None
    return f"[{', '.join(sorted(filter(None, value)))}]"


def objects(items: Iterable[Any]) -> np.ndarray:
    """A 1-D array, even of tuples."""
    return np.fromiter(items, object)


def is_missing(value: Any) -> bool:
    differs = value is None or value != value
    return not isinstance(differs, bool | np.bool_) or bool(differs)  # pandas' NA answers with itself


def kind_of(cls: type) -> str:
    if issubclass(cls, dt.timedelta | dt.time | np.timedelta64):  # NumPy's is also an integer
        return "duration"
    if issubclass(cls, dt.date | np.datetime64):
        return "datetime"
    if issubclass(cls, Real | Decimal | np.bool_):
        return "number"
    return "complex" if issubclass(cls, complex | np.complexfloating) else "text"


def _numbers(items: list[Any], types: set[type], what: str) -> Vector:
    try:
        floats = np.fromiter(items, np.float64, len(items))
    except OverflowError:
        raise ValueError(f"A number in {what} is too large for float64.") from None
    largest = np.fmax.reduce(np.abs(floats), initial=0)
    if EXACT <= largest <= 2.0**64 and not (floats[~(missing := np.isnan(floats))] % 1).any():
        whole = [0 if gone else int(item) for item, gone in zip(items, missing.tolist(), strict=True)]
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(whole) and max(whole) <= np.iinfo(dtype).max:
                return Vector("number", np.array(whole, dtype), missing)
    return Vector("number", floats.astype(np.float32) if types == {np.float32} else floats)


def numpy_time(value: Any) -> Any:
    """A date or a datetime in UTC; a duration; or a time of day as the duration since midnight."""
    if isinstance(value, np.generic):
        return value
    if is_instance(value, "pandas", "Timestamp", "Timedelta"):
        return value.to_numpy()
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date.min, value, None) - dt.datetime.min
    if isinstance(value, dt.timedelta):
        return np.timedelta64(value)
    if isinstance(value, dt.datetime) and (offset := value.utcoffset()) is not None:
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(offset)
    return np.datetime64(value)


def _times(items: list[Any], what: str) -> Vector:
    times = [numpy_time(item) for item in items]
    # Nanoseconds reach only from 1678 to 2262, so they are used only where a value needs them.
    kind = times[0].dtype.kind
    fine = any(t != t.astype(f"{kind}8[us]") for t in times if np.datetime_data(t.dtype)[0] == "ns")
    vector = from_array(np.array(times, f"{kind}8[{'ns' if fine else 'us'}]"), what)
    offsets = {item.utcoffset() if isinstance(item, dt.datetime) else None for item in items}
    zoned = None not in offsets
    return vector._replace(zoned=zoned, local=any(offsets), zone_examples=items if zoned else ())


def describe_values(vector: Vector) -> str:
    if vector.values.dtype.kind != "O":
        return KIND_WORDS[vector.kind]
    examples = {type(value): repr(value)[:40] for value in vector.values[::-1]}
    return f"{KIND_WORDS.get(vector.kind, 'a mixture')} such as {' and '.join(sorted(examples.values()))}"


def detached(vector: Vector) -> Vector:
    """A copy on the host, which keeps no batch alive."""
    values, missing, codes = (
        None if a is None else on_host(a).copy() for a in (vector.values, vector.missing, vector.codes)
    )
    return vector._replace(values=values, missing=missing, codes=codes)


def distinct_values(vector: Vector) -> Vector:
    """Each value that is not missing once, on the host."""
    values = vector.present()
    if values.dtype.kind == "O":
        values = objects(dict.fromkeys(values.tolist()))
    else:
        values = on_host(module_of(values).unique(comparable(values))).astype(values.dtype, copy=False)
    return vector._replace(values=values, missing=None, codes=None, zone_examples=())


def join_vectors(vectors: Sequence[Vector]) -> Vector:
    """The rows of vectors on the host, one after another. An all-missing part does not affect the type."""
    if len(vectors) < 2:
        return vectors[0] if vectors else NO_VALUES
    has_values = [not vector.absent().all() for vector in vectors]
    typed = [vector for vector, has in zip(vectors, has_values, strict=True) if has] or [NO_VALUES]
    kinds, ticks = {vector.kind for vector in typed}, max(vector.ticks for vector in typed)
    dtype = np.result_type(*{v.values.dtype for v in typed}) if len(kinds) == 1 else np.dtype(object)
    joined = Vector(
        kinds.pop() if len(kinds) == 1 else "mixed",
        None,
        ticks=1 if dtype.kind == "O" else ticks,
        zoned=all(vector.zoned for vector in typed),
        local=any(vector.local for vector in typed),
        declared=any(vector.declared for vector in typed),
    )
    if dtype.kind == "O":
        parts = [_as_objects(vector) for vector in vectors]
        before = np.cumsum([0, *(len(values) for values, _ in parts)]).tolist()
        codes = [
            np.where(c < 0, -1, c.astype(np.int32) + n) for (_, c), n in zip(parts, before, strict=False)
        ]
        return joined._replace(values=np.concatenate([v for v, _ in parts]), codes=np.concatenate(codes))
    filled = [
        v.decoded()
        if has
        else Vector("number", np.zeros(v.n_rows, dtype), np.ones(v.n_rows, bool), ticks=ticks)
        for v, has in zip(vectors, has_values, strict=True)
    ]
    values = np.concatenate([v.values if v.ticks == ticks else v.values * (ticks // v.ticks) for v in filled])
    masked = any(v.missing is not None for v in filled)
    return joined._replace(
        values=values, missing=np.concatenate([v.absent() for v in filled]) if masked else None
    )


def _as_objects(vector: Vector) -> tuple[np.ndarray, np.ndarray]:
    """The values that are not missing, and each row's code."""
    present, values = ~vector.absent(), vector.present()
    indices = np.where(present, np.cumsum(present) - 1, -1)
    items = objects(vector.times(values) if vector.kind in TIMES else values.tolist())
    return items, indices if vector.codes is None else np.append(indices, -1)[vector.codes]
