"""Global row indices, which keep random samples and folds independent of how the rows are sharded."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .communicator import Placement

if TYPE_CHECKING:
    from ..backends.protocol import Backend
    from ..backends.tables import Array


class Numbering:
    def __init__(self, backend: Backend, n_rows: int, placement: Placement | None) -> None:
        """Without a `placement`, the shards' rows are taken to be concatenated in rank order."""
        self.backend, self.n_rows, comm = backend, n_rows, backend.comm
        self.placement = placement or comm.place([comm.rank], [n_rows])
        whole = comm.size == 1 and self.placement.is_whole
        # Each row's global index, as int32. None if that equals its local index.
        self.numbers: Array | None = None if whole else backend.asarray(self.placement.numbers())

    def each(self) -> Array:
        return self.backend.xp.arange(self.n_rows) if self.numbers is None else self.numbers

    def ranks(self, member: Array) -> tuple[Array, int]:
        """Each `member` row's index among all shards' members, and their count. Other rows get any index."""
        backend, xp, stretches = self.backend, self.backend.xp, self.placement
        before = xp.cumulative_sum(xp.astype(member, xp.int64), include_initial=True)
        if self.numbers is None:
            return before[:-1], int(before[-1])
        bounds = backend.asarray(np.append(0, np.cumsum(stretches.lengths)))
        keys = [(first, backend.comm.rank, i) for i, first in enumerate(stretches.firsts.tolist())]
        members = backend.comm.place(keys, np.diff(backend.to_host(xp.take(before, bounds))).tolist())
        return xp.take(backend.asarray(np.append(members.numbers(), 0)), before[:-1]), members.total
