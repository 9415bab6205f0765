"""How the shards of one fit talk. Each runs the same fit on its own rows, and all end with the same model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .checkpoint import Checkpoint

T = TypeVar("T")
_LONG = 1 << 18  # histogram cells from which an extra exchange, to count non-zeros, is worth its cost


class Placement(NamedTuple):
    """Which rows a shard holds, as stretches (ranges of consecutive rows) in the shard's own order.

    A row's number is its global index: its position in the whole table, without rows of zero weight.
    """

    firsts: np.ndarray  # int64 (stretches,): the global index of each stretch's first row
    lengths: np.ndarray  # int64 (stretches,); may be 0
    total: int  # the rows of all shards

    @property
    def is_whole(self) -> bool:
        """Whether these are all the rows, in order."""
        ends = np.cumsum(self.lengths)
        return bool(self.lengths.sum() == self.total and (self.firsts == ends - self.lengths).all())

    def numbers(self) -> np.ndarray:
        """The global index of each of the shard's rows, as int32."""
        shifts = self.firsts - (np.cumsum(self.lengths) - self.lengths)
        return np.repeat(shifts.astype(np.int32), self.lengths) + np.arange(
            self.lengths.sum(), dtype=np.int32
        )


class Communicator:
    """The collective operations. This class serves a fit on one device, and a transport subclasses it.

    A transport calls `__init__` and implements `gather`. It should also override `add`, which carries the
    histograms. Every shard makes the same calls in the same order, from the thread that runs its fit, so a
    counter is enough to pair them. A shard may hold no rows. An error may arise on one shard alone, so
    the transport must then `abort` the others, and make their waiting calls raise.

    To fit, use `backend.sharded(comm)` in place of `backend`, and give each set of rows its `Placement`.
    The shards must agree on the parameters, the seed, the edges, the classes, whether rows have weights,
    whether bins are sparse, and the kind of device. Each query must be whole in one stretch of rows, and
    a shard numbers its own queries from 0.
    """

    checkpoint: Checkpoint | None = None  # set by a caller that can resume the fit after a failure
    encrypted = False  # if true, GPUs communicate through this transport, since NCCL is not encrypted

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size, self.aborted = rank, size, False

    def gather(self, item: T) -> list[T]:
        """Every shard's picklable item, by rank. Callers change neither the item nor the result."""
        return [item]

    def add(self, array: np.ndarray) -> np.ndarray:
        """The sum of the shards' int64 host arrays, which have one shape. It may overwrite `array`.

        The caller may write to both arrays as soon as this returns. Sums wrap around, as NumPy's do.
        """
        return array if self.size == 1 else np.sum(self.gather(array.copy()), axis=0)

    def add_histograms(self, array: np.ndarray) -> np.ndarray:
        """`add` for a contiguous array. A large array that is mostly zeros is sent in sparse form."""
        flat = array.reshape(-1)
        if flat.size < _LONG or self.total(int(np.count_nonzero(flat))) > flat.size // 4:
            return self.add(array)
        filled = np.flatnonzero(flat != 0)
        for rank, (indices, values) in enumerate(self.gather((filled, flat[filled]))):
            if rank != self.rank:
                flat[indices] += values
        return array

    def abort(self) -> None:
        """Release this shard if it is waiting for other GPUs. Any thread may call it, more than once."""
        self.aborted = True

    def total(self, count: int) -> int:
        return sum(self.gather(count))

    def any(self, flag: Any) -> bool:
        return any(self.gather(bool(flag)))

    def maximum(self, value: Any) -> Any:
        """The elementwise maximum over all shards of a number or a small host array. NaN propagates."""
        return value if self.size == 1 else np.max(self.gather(value), axis=0)

    def place(self, keys: Sequence[Any], lengths: Sequence[int]) -> Placement:
        """Give this shard's stretches global indices. `keys` are unique over shards, and sort by row."""
        own = [(key, int(length)) for key, length in zip(keys, lengths, strict=True)]
        firsts, total = {}, 0
        for key, length in sorted(pair for pairs in self.gather(own) for pair in pairs):
            firsts[key], total = total, total + length
        return Placement(
            np.array([firsts[key] for key in keys], np.int64), np.array(lengths, np.int64), total
        )
