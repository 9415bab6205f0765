"""The rows that one process is given: one table, a stream of batches, or its partitions of a collection."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...collective.communicator import Communicator
from .arrays import on_host
from .inputs import open_table
from .table import Table
from .vectors import Vector

_SAME_ROWS = (
    "make_batches must give the same batches in the same order each time that it is called, but {}. "
    "Let each call start afresh, and give any shuffle a fixed seed."
)


class RawData(NamedTuple):
    """A training or evaluation set, or a batch of one, as the user holds it."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    qid: Any = None
    groups: Any = None


class Batches:
    """Can be visited many times. It gives each batch that has rows, with its X as a `Table`."""

    keys: list[int] | None = None  # for partitions: the index of each among those of all shards
    single = False  # whether this is the whole set as one table

    def __iter__(self) -> Iterator[RawData]:
        raise NotImplementedError


class Whole(Batches):
    single = True

    def __init__(self, given: RawData) -> None:
        self.batch = given._replace(X=open_table(given.X))

    def __iter__(self) -> Iterator[RawData]:
        yield self.batch


class Partitions(Batches):
    """One shard's part of a set. Each partition has rows."""

    def __init__(self, comm: Communicator, keys: Sequence[int], parts: Sequence[RawData]) -> None:
        self.comm = comm
        self.keys, self.parts = list(keys), [part._replace(X=open_table(part.X)) for part in parts]

    def __iter__(self) -> Iterator[RawData]:
        return iter(self.parts)


class Stream(Batches):
    """Batches that are made anew for each visit, and so checked against those of the first."""

    def __init__(self, make: Callable[[], Iterable[RawData]]) -> None:
        self.make = make
        self._checksums: list[int] | None = None

    def __iter__(self) -> Iterator[RawData]:
        first: Table | None = None
        expected = self._checksums
        seen: list[int] = []
        for batch in self.make():
            table = open_table(batch.X, may_be_empty=True)
            if not table.shape[0]:
                if np.shape(batch.y)[:1] not in ((), (0,)):
                    raise ValueError("A batch has rows in y, but none in X.")
                continue
            batch = batch._replace(X=_like(first or table, table))
            if first is None or first.names is None:  # arrays match by position, and all frames by name
                first = batch.X.header()
            seen.append(_checksum(batch.X))
            if expected is not None and expected[len(seen) - 1 : len(seen)] != seen[-1:]:
                raise ValueError(_SAME_ROWS.format(f"batch {len(seen) - 1} changed"))
            yield batch
        if expected is not None and len(seen) < len(expected):
            raise ValueError(_SAME_ROWS.format(f"it gave {len(expected)} batches and then {len(seen)}"))
        self._checksums = seen


def _like(header: Table, table: Table) -> Table:
    """A batch with its columns in the order of the first batch's."""
    ours, theirs = header.names, table.names
    if header.shape[1] == table.shape[1] and (ours is None or theirs is None or ours == theirs):
        return table
    if ours is None or theirs is None:
        raise ValueError(f"X has {header.shape[1]} columns in one batch, and {table.shape[1]} in another.")
    index = {name: j for j, name in enumerate(theirs)}
    if odd := set(ours) ^ set(theirs):
        raise ValueError(f"Only some batches of X have these columns: {sorted(map(str, odd))}.")
    if not len(index) == len(ours) == len(theirs):
        raise ValueError("X has columns that share a name, so all batches must have them in one order.")
    return table.select([index[name] for name in ours])


def _checksum(table: Table) -> int:
    """Of the features. The other columns are read only once, so they cannot change."""
    arrays: Iterable[Any]
    if table.dense is not None:
        arrays = [table.dense.T if table.dense.flags.f_contiguous else table.dense]
    elif table.sparse is not None:
        arrays = table.sparse.data, table.sparse.indices, table.sparse.indptr
    else:
        arrays = (_comparable(table.vector(index)) for index in range(table.shape[1]))
    checksum = table.shape[0]
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(on_host(array)).data, checksum)
    return checksum


def _comparable(vector: Vector) -> Any:
    """A number for each row. Codes will not do, since libraries number the levels in any order."""
    if vector.values.dtype.kind == "O":
        vector = vector._replace(values=np.fromiter(map(hash, vector.values), np.int64, len(vector.values)))
    return vector.decoded().values
