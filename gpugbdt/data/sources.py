"""A table of float features that is read in blocks, so that no full-size copy is needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array, SparseRows, StoredColumn, as_float64, feature_dtype
from ..collective.communicator import Placement
from ..collective.rows import within
from .containers.arrays import beside, module_of
from .containers.vectors import Vector

Index: TypeAlias = Any  # a slice, or an ascending array of indices
Feature: TypeAlias = Callable[[Index], Any]  # some rows' values as numbers, with NaN for missing
ALL = slice(None)
_NO_CODES = np.empty(0, np.int32)


class Source(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    def read(self, backend: Backend, rows: Index, features: Index) -> Array | SparseRows:
        """A float32 or float64 block of any strides on the backend's device, with NaN for missing.

        A `SparseSource` gives `SparseRows`; `dense` turns it into a source that does not.
        """


@dataclass
class LazySource:
    """Features that a function computes as they are read."""

    shape: tuple[int, int]
    read: Callable[[Backend, Index, Index], Array]


class ArraySource:
    """A numeric NumPy or CuPy array, or only its `kept` rows."""

    def __init__(self, array: Any, kept: Any = None) -> None:
        self.array, self.kept = array, kept
        self.shape = array.shape if kept is None else (len(kept), array.shape[1])

    def read(self, backend: Backend, rows: Index, features: Index) -> Array:
        with beside(self.array):
            rows = rows if self.kept is None else self.kept[rows]
            if isinstance(rows, slice):
                block = self.array[rows, features]
            elif not isinstance(features, slice):
                block = self.array[rows[:, None], features]
            elif type(part := self.array[:, features]) is np.ndarray and 0 < part.shape[1] <= 4:
                block = np.stack([column[rows] for column in part.T]).T  # NumPy is slow at short rows
            else:
                block = part[rows]
            block = block.astype(feature_dtype(block.dtype), copy=False)
        return backend.asarray(block.filled(np.nan) if isinstance(block, np.ma.MaskedArray) else block)


@dataclass
class Lookup:
    """A `Feature` that is a table's entry at each row's code. A GPU can be sent the two apart."""

    table: Any
    codes: Any

    def __call__(self, rows: Index) -> Any:
        return self.table[self.codes[rows]]


class ColumnSource:
    """Features that are each read on their own. Their values are on the same device as the array `near`."""

    def __init__(self, features: Sequence[Feature], n_rows: int, near: Any, kept: Any = None) -> None:
        self.features, self.near, self.kept = features, near, kept
        self.shape = (n_rows if kept is None else len(kept), len(features))

    def read(self, backend: Backend, rows: Index, features: Index) -> Array:
        n_rows = len(range(self.shape[0])[rows] if isinstance(rows, slice) else rows)
        chosen = (
            self.features[features] if isinstance(features, slice) else [self.features[f] for f in features]
        )
        with beside(self.near):
            rows = rows if self.kept is None else self.kept[rows]
            if isinstance(self.near, np.ndarray):
                return backend.join_columns(_as_stored(chosen, rows), (n_rows, len(chosen)))
            block = module_of(self.near).empty((len(chosen), n_rows))
            for index, feature in enumerate(chosen):
                block[index] = as_float64(feature(rows))
        return backend.asarray(block).T


def _as_stored(features: Sequence[Feature], rows: Index) -> Iterator[StoredColumn]:
    """The features of one column follow each other, and share its codes."""
    every = codes = _NO_CODES
    for feature in features:
        if not isinstance(feature, Lookup):
            yield StoredColumn(feature(rows))
            continue
        if feature.codes is not every:
            every, codes = feature.codes, feature.codes[rows]
        yield StoredColumn(codes, feature.table)


class SparseSource:
    """A SciPy or CuPy CSR matrix with sorted, distinct indices. It is read by stretches of whole rows."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape = matrix, matrix.shape

    def read(self, backend: Backend, rows: Index, features: Index) -> SparseRows:
        first, last, _ = rows.indices(self.shape[0])
        matrix, module = self.matrix, module_of(self.matrix.data)
        with beside(matrix.data):
            starts = matrix.indptr[first : last + 1].astype(np.int64)
            stored = slice(int(starts[0]), int(starts[-1]))
            starts = starts - starts[0]
            feature = module.ascontiguousarray(matrix.indices[stored], np.int32)
            value = module.ascontiguousarray(as_float64(matrix.data[stored]))
        starts, feature, value = map(backend.asarray, (starts, feature, value))
        return SparseRows(starts, feature, value, (last - first, self.shape[1]))


@dataclass
class Chain:
    """A shard's batches, one after another. Each `read` visits them all, so prefer `parts` or `blocks`."""

    visit: Callable[[], Iterator[Source]]
    placement: Placement
    n_features: int
    stored: int | None  # how many values all shards store, if every batch is sparse

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.placement.lengths.sum()), self.n_features

    def read(self, backend: Backend, rows: Index, features: Index) -> Array:
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        found = [np.empty((0, self.n_features), np.float32)[:, features]]
        for first, part in parts(self):
            if len(own := within(rows, first, part.shape[0])):
                found.append(backend.to_host(dense(part).read(backend, own, features)))
        return backend.asarray(np.concatenate(found))


def total_rows(source: Source) -> int:
    """Those of all shards."""
    return source.placement.total if isinstance(source, Chain) else source.shape[0]


def parts(source: Source) -> Iterator[tuple[int, Source]]:
    """Sources that are quick to read, each with the index of its first row."""
    first = 0
    for part in source.visit() if isinstance(source, Chain) else [source]:
        yield first, part
        first += part.shape[0]


def blocks(backend: Backend, source: Source, densely: bool = False) -> Iterator[tuple[slice, Any]]:
    """All rows, in stretches, each with its features."""
    for first, part in parts(source):
        part = dense(part) if densely else part
        for rows in row_blocks(backend, part):
            yield slice(first + rows.start, first + rows.stop), part.read(backend, rows, ALL)


def dense(source: Source) -> Source:
    """The same features, as a source whose blocks are arrays."""
    if not isinstance(source, SparseSource):
        return source
    matrix, module = source.matrix, module_of(source.matrix.data)

    def read(backend: Backend, rows: Index, features: Index) -> Array:
        with beside(matrix.data):
            rows, features = (i if isinstance(i, slice) else module.asarray(i) for i in (rows, features))
            block = (matrix[:, features][rows] if rows is ALL else matrix[rows][:, features]).toarray()
        return ArraySource(block).read(backend, ALL, ALL)

    return LazySource(source.shape, read)


def row_blocks(backend: Backend, source: Source, results: int = 1) -> Iterator[slice]:
    """`results` is how many numbers are computed for each row."""
    n_rows, per_row = source.shape
    if isinstance(source, SparseSource):
        per_row = 4 * (1 + source.matrix.nnz // n_rows)
    step = max(backend.block_cells // max(per_row, results), 1)
    return (slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step))


def _fits(backend: Backend, array: Any) -> bool:
    plain = type(array) is np.ndarray and array.dtype.kind in "biuf" and array.itemsize <= 8
    return plain and array.nbytes < backend.spare_bytes() // 4


def uploaded_source(backend: Backend, source: Source) -> Source:
    """A host array that fits goes to a GPU once and as it is, to be converted and sampled there."""
    if not (isinstance(source, ArraySource) and _fits(backend, source.array)):
        return source
    kept = None if source.kept is None else backend.asarray(source.kept)
    return ArraySource(backend.asarray(source.array), kept)


def uploaded_vector(backend: Backend, vector: Vector) -> Vector:
    """As `uploaded_source`."""
    if not (vector.is_plain and _fits(backend, vector.values)):
        return vector
    return vector._replace(values=backend.asarray(vector.values))
