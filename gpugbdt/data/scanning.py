"""The first visit to a set's batches, and the rows of positive weight that later visits give."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import MAX_ROWS, Array
from ..collective.reductions import merged
from ..collective.rows import within
from .containers.arrays import EXACT, beyond_float, moved, on_host
from .containers.batches import Batches, RawData
from .containers.table import Table
from .containers.vectors import Vector, detached, join_vectors
from .sources import Chain, Source
from .targets.labels import check_whole_queries
from .targets.numbers import read_columns
from .targets.times import read_bounds

_FIELDS = RawData._fields[1:]


@dataclass
class Layout:
    """What a set's batches hold. Each field is a union, and so merges over batches and shards."""

    headers: dict[tuple[Any, ...], Table] = field(default_factory=dict)  # by their width and names
    stored: list[int | None] = field(default_factory=list)  # each batch's values, if it is sparse
    widths: set[tuple[int, ...]] = field(default_factory=set)  # the numbers of columns of the `_FIELDS`
    y_text: set[np.dtype | None] = field(default_factory=set)  # y's type, where it is an array of text
    irregular: set[int] = field(default_factory=set)  # the columns of X that may not be plain numbers
    coded: set[int] = field(default_factory=set)  # those of them that hold categories

    @staticmethod
    def union(layouts: list[Layout]) -> Layout:
        whole = Layout()
        for one in layouts:
            whole.headers |= one.headers
            whole.stored += one.stored
            whole.widths |= one.widths
            whole.y_text |= one.y_text
            whole.irregular |= one.irregular
            whole.coded |= one.coded
        return whole


class Scan(NamedTuple):
    header: Table  # the columns, without rows
    lengths: list[int]  # of this shard's batches
    layout: Layout  # of all shards
    columns: dict[str, list[Vector]]  # y, and those of sample_weight, offset, qid and groups that are given

    @property
    def y_text(self) -> np.dtype | None:
        """The type of y, if it is an array of text in every batch."""
        types = self.layout.y_text
        return None if any(dtype is None for dtype in types) else np.result_type(*types)


def check_row_count(total: int) -> None:
    if total > MAX_ROWS:
        raise ValueError(f"X and eval_set have at least {total:,} rows together; the limit is {MAX_ROWS:,}.")


def scan_batches(backend: Backend, batches: Batches, labels: bool, censored: bool, training: bool) -> Scan:
    """Reads all that comes with the rows. `labels` says whether y holds classes, and `censored` times."""
    own, lengths, n_rows = Layout(), [], 0
    parts: dict[str, list[list[Vector]]] = {name: [] for name in _FIELDS}
    for batch in batches:
        table, y = batch.X, batch.y
        check_row_count(n_rows := n_rows + table.shape[0])
        lengths.append(table.shape[0])
        if training:
            own.irregular |= (irregular := _irregular_columns(table))
            own.coded.update(index for index in irregular if table.vector(index).codes is not None)
        own.headers.setdefault((table.shape[1], *(table.names or ())), table.header())
        own.stored.append(None if table.sparse is None else table.sparse.nnz)
        own.y_text.add(y.dtype if isinstance(y, np.ndarray) and y.dtype.kind in "US" else None)
        found = [
            _read_field(name, getattr(batch, name), table.shape[0], labels, censored) for name in _FIELDS
        ]
        own.widths.add(tuple(map(len, found)))
        for name, vectors in zip(_FIELDS, found, strict=True):
            parts[name].append(vectors if batches.single else list(map(detached, vectors)))

    layout, partitioned = merged(backend, own, Layout.union), batches.keys is not None
    if not layout.headers:
        raise ValueError("X is empty: found 0 sample(s) while a minimum of 1 is required.")
    if partitioned and len(layout.headers) > 1:
        raise ValueError("All partitions of X must have the same columns, in the same order.")
    columns = {}
    for name, widths in zip(_FIELDS, zip(*layout.widths, strict=True), strict=True):
        if (width := min(widths)) != max(widths):
            raise ValueError(f"{name} has {width} column(s) in one batch, and {max(widths)} in another.")
        if name == "qid" and partitioned and width == 1:
            check_whole_queries(backend, [vectors[0] for vectors in parts[name]])
        if width:
            columns[name] = [join_vectors([vectors[j] for vectors in parts[name]]) for j in range(width)]
        del parts[name]
    return Scan(next(iter((own.headers or layout.headers).values())), lengths, layout, columns)


def _read_field(name: str, data: Any, n_rows: int, labels: bool, censored: bool) -> list[Vector]:
    if name == "y" and censored:
        return read_bounds(data, n_rows)
    if data is None and name != "y":
        return []
    if name == "sample_weight" and isinstance(data, Real):
        data = np.full(n_rows, data)
    as_labels = name == "y" and labels
    vectors = read_columns(data, n_rows, name, keep_objects=as_labels or name in ("qid", "groups"))
    return read_columns(data, n_rows, name) if as_labels and len(vectors) > 1 else vectors


def _irregular_columns(table: Table) -> set[int]:
    if table.in_sparse is not None:
        values, irregular = table.sparse.data, set(np.flatnonzero(~table.in_sparse).tolist())
        if beyond_float(values):
            irregular.update(on_host(table.sparse.indices[abs(values.astype(np.float64)) >= EXACT]).tolist())
        return irregular
    if table.dense is None or table.names is not None:
        return set(range(table.shape[1]))
    if not beyond_float(table.dense):
        return set()
    return {index for index in range(table.shape[1]) if beyond_float(table.dense[:, index])}


class KeptBatch(NamedTuple):
    """A batch's rows of positive weight."""

    table: Table
    kept: Any  # their indices in the table, on its device; None for all
    first: int  # the number of the first among the kept rows of all shards
    span: slice  # their indices among the shard's kept rows

    def among(self, numbers: np.ndarray) -> np.ndarray:
        """The indices among these rows of those that have one of the ascending global `numbers`."""
        return within(numbers, self.first, self.span.stop - self.span.start)


class KeptRows:
    """A shard's rows of positive weight, by batch. It can be visited many times."""

    def __init__(self, backend: Backend, batches: Batches, scan: Scan, kept: Array | None) -> None:
        self.backend, self.batches, self.kept = backend, batches, kept
        self.header, self.layout = scan.header, scan.layout
        self._starts = bounds = np.cumsum([0, *scan.lengths])
        if kept is not None:
            bounds = backend.to_host(backend.xp.searchsorted(kept, backend.asarray(bounds)))
        self._bounds = bounds.tolist()
        lengths = np.diff(bounds).tolist()
        self.placement = backend.comm.place(batches.keys or range(len(lengths)), lengths)

    def __iter__(self) -> Iterator[KeptBatch]:
        for number, batch in enumerate(self.batches):
            table, (first, last), kept = batch.X, self._bounds[number : number + 2], None
            if first == last:
                continue
            if self.kept is not None and last - first < table.shape[0]:
                kept = moved(self.backend, self.kept[first:last] - int(self._starts[number]), table.module)
            yield KeptBatch(table, kept, int(self.placement.firsts[number]), slice(first, last))

    def source(self, features: Callable[[KeptBatch], Source], n_features: int) -> Source:
        """The features of all the rows, from those of each batch."""
        if self.batches.single:
            return features(next(iter(self)))
        counts = self.layout.stored
        stored = None if None in counts else sum(filter(None, counts))
        return Chain(lambda: map(features, self), self.placement, n_features, stored)
