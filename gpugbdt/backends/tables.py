"""Feature tables and other arrays, as the backends take and give them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any  # an array of the backend's namespace, on its device
MAX_BINS = 256  # per feature, the missing bin included
MAX_ROWS = 2**31 - 1
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class SparseRows(NamedTuple):
    """CSR values, with sorted and distinct features in each row. An absent value is zero."""

    starts: Array  # int64 (rows + 1,), from 0
    feature: Array  # int32
    value: Array  # float64
    shape: tuple[int, int]

    @property
    def dtype(self) -> Any:
        return self.value.dtype


def feature_dtype(dtype: np.dtype) -> np.dtype:
    """The type of a block that holds such numbers."""
    return _FLOAT32 if dtype.itemsize < 4 or dtype.char == "f" else _FLOAT64


def as_float64(array: Array) -> Array:
    """Exactly, on any device. CuPy's own `astype` reads float32 denormals as zero."""
    if not hasattr(array, "__cuda_array_interface__"):
        xp = array.__array_namespace__()
        return xp.astype(array, xp.float64, copy=False)
    wide = array.astype(np.float64, copy=False)
    if array.dtype != np.float32:
        return wide
    import cupy

    bits = array.view(np.int32)
    size = bits & 0x7FFFFFFF
    return cupy.where(size < 1 << 23, size * cupy.where(bits < 0, -(2.0**-149), 2.0**-149), wide)


def rounded_down(edges: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Float64 `edges` in a block's type, such that `x <= edge` stays as it is for every x of that type."""
    with np.errstate(over="ignore", under="ignore"):
        narrow = edges.astype(dtype)
        return np.where(narrow > edges, np.nextafter(narrow, dtype.type(-np.inf)), narrow)


class StoredColumn(NamedTuple):
    """A feature's values on the host: numbers of any type or, with a `table`, indices into it."""

    values: np.ndarray
    table: np.ndarray | None = None


class StepFunction(NamedTuple):
    """`values[n]` for a number that has reached `n` of the ascending `edges`, and `values[-1]` for NaN."""

    edges: np.ndarray
    values: np.ndarray  # float64 (edges + 2,)


@dataclass(frozen=True, eq=False)
class Steps:
    """How an array's columns become features. Each is its `column`, or a function of that."""

    column: np.ndarray  # (features,), ascending, and with every column
    functions: list[StepFunction | None]


# Slot `out` gets the `arithmetic` of slots `a` and `b`. A `LOOK_UP` finds slot `a` among `n_keys` keys,
# and writes a row of `b` values from slot `out` on. The row after the last key's serves all other numbers.
STEP = np.dtype(
    [
        ("scale", "f8"), ("first_key", "i8"), ("n_keys", "i8"), ("first_value", "i8"),
        ("operation", "i4"), ("a", "i4"), ("b", "i4"), ("out", "i4"),
    ],
    align=True,
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Derivation:
    """A program on a row's slots, which are floats. The first `n_features` of them are its result."""

    inputs: np.ndarray  # int32: the slot of each of a block's columns
    steps: np.ndarray  # STEP
    keys: np.ndarray  # float64; each step has some, which ascend. They and what is sought are whole, from 0
    values: np.ndarray  # float64
    n_features: int
    n_slots: int
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # for backends


class Queries(NamedTuple):
    """The rows of each query, for ranking. The arrays are int64."""

    of_row: Array  # (rows,)
    rows: Array  # query q has `rows[starts[q]:starts[q + 1]]`, ascending
    starts: Array  # (queries + 1,)
    longest: int  # the most rows in one query


@dataclass(frozen=True)
class Edges:
    """How values map to bins, as host arrays.

    Bin 0 is NaN. Feature `f` has ascending upper edges `upper[starts[f]:starts[f + 1]]`, the last of them
    infinite, and a value's bin is 1 + the number of edges below it. A category's bin is its code + 1.
    """

    starts: np.ndarray  # int64 (features + 1,)
    upper: np.ndarray  # float64
    only: np.ndarray  # float64, like `upper`: the one value expected in the bin, or NaN if any is
    categorical: np.ndarray  # bool (features,)
    typical: np.ndarray  # uint8 (features,): the bin of a numeric feature's median
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # for backends

    @property
    def n_bins(self) -> np.ndarray:
        return np.diff(self.starts) + 1


@dataclass(frozen=True)
class DenseBins:
    edges: Edges
    columns: Array  # uint8 (features, rows)

    @property
    def n_rows(self) -> int:
        return self.columns.shape[1]


@dataclass(frozen=True)
class SparseBins:
    """CSR bins, laid out like `SparseRows`. An absent value is in its feature's `zero_bin`."""

    edges: Edges
    starts: Array
    feature: Array
    bin: Array  # uint8
    zero_bin: np.ndarray  # uint8 (features,), on the host

    @property
    def n_rows(self) -> int:
        return self.starts.shape[0] - 1


Bins: TypeAlias = DenseBins | SparseBins


class LimbSums(NamedTuple):
    """A float sum as integers, so that it does not depend on the order of its terms."""

    peak: float  # the largest magnitude or, if a value is not finite, the float sum
    high: int  # the sums of `limbs(value, wide_scale(peak))`
    low: int


class Runs(NamedTuple):
    """The distinct values of several features, back to back, each feature's ascending."""

    value: Array  # float
    starts: Array  # int64, one longer: run r occurs starts[r + 1] - starts[r] times
    first: Array  # int64 (features,): each feature's first run
    count: Array  # int64 (features,): how many of its runs are not NaN
