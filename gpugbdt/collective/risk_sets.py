"""Sums over the rows that are still at risk at each time of an event, on all shards."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .communicator import Placement
from .groups import RowGroups, peak_of
from .numbering import Numbering
from .reductions import fixed_point_scale, fixed_point_sums, merged, total

if TYPE_CHECKING:
    from ..backends.protocol import Backend
    from ..backends.tables import Array

# With more events, neighbouring times count as tied. The sums then stay in a cache, and cheap to exchange.
MOST_TIMES = 1 << 14
_MIN_SUM = 2.0**24  # in integer units. A smaller one is taken again at a finer scale
_UNDERFLOW = "Some rows' hazards are too small for float64. Check the scale of offset, and the learning_rate."


def event_times(backend: Backend, placement: Placement | None, time: Array, event: Array) -> np.ndarray:
    """The ascending times of all events or, if they are many, of evenly spaced ones and the extremes."""
    rank, n_events = Numbering(backend, time.shape[0], placement).ranks(event)
    xp, own = backend.xp, time[event]
    if (stride := -(-n_events // MOST_TIMES)) <= 1:
        return np.sort(merged(backend, backend.to_host(own), np.concatenate))
    ends = np.array([float(xp.min(own)), float(xp.max(own))] if own.shape[0] else [])
    extremes = merged(backend, ends, np.concatenate)
    sample = merged(backend, backend.to_host(time[event & (rank % stride == 0)]), np.concatenate)
    return np.sort(np.r_[extremes.min(), sample, extremes.max()])


def threaded_searchsorted(backend: Backend, knots: np.ndarray, values: Array, side: str) -> Array:
    """The index of each of `values` among the host's `knots`."""
    xp, table, n = backend.xp, backend.asarray(knots), values.shape[0]
    step = max(n // 16 + 1, 1 << 16)
    parts = [values[first : min(first + step, n)] for first in range(0, n, step)] or [values]
    return xp.concat(backend.map(lambda part: xp.searchsorted(table, part, side=side), parts))


class RiskSets(NamedTuple):
    """Row i is at risk in the sets from 0 to `slots.of_row[i]`. Set 0 comes before any event."""

    slots: RowGroups
    n_rows: int  # of all shards
    n_models: int = 1  # the rows and the sets are repeated for each

    @staticmethod
    def of(backend: Backend, placement: Placement | None, time: Array, event: Array) -> RiskSets:
        xp, times = backend.xp, np.unique(event_times(backend, placement, time, event))
        slot = xp.astype(threaded_searchsorted(backend, times, time, "right"), xp.int32)
        return RiskSets(RowGroups(backend, slot, len(times) + 1), total(backend, time.shape[0]))

    def take(self, rows: Array) -> RiskSets:
        backend, slots = self.slots.backend, self.slots
        own = RowGroups(backend, backend.xp.take(slots.of_row, rows), slots.count)
        return RiskSets(own, total(backend, rows.shape[0]))

    def repeated(self, n_models: int) -> RiskSets:
        backend, xp, count = self.slots.backend, self.slots.backend.xp, self.slots.count
        slot = self.slots.of_row + count * xp.arange(n_models, dtype=xp.int32)[:, None]
        return RiskSets(RowGroups(backend, xp.reshape(slot, (-1,)), count * n_models), self.n_rows, n_models)

    def hazards(self, events: np.ndarray, risk: Array) -> tuple[np.ndarray, np.ndarray]:
        """For each set, given its weight of `events`: Breslow's cumulative hazard, and the sum of `risk`.

        The sums are of integers. The rows in late sets may have far less risk than those in early ones, so
        sums that come out too small are taken again at a finer scale.
        """
        backend, slot, count = self.slots.backend, self.slots.of_row, self.slots.count
        at_risk, pending = np.ones(count), np.ones(count, bool)
        while largest := peak_of(backend, risk):
            scale = fixed_point_scale(self.n_rows, math.frexp(largest)[1])
            by_set = fixed_point_sums(backend, risk, scale, slot, count).reshape(self.n_models, -1)
            sums = np.cumsum(by_set[:, ::-1], axis=1)[:, ::-1].ravel()
            if not (precise := pending & (sums >= _MIN_SUM)).any():
                raise ValueError(_UNDERFLOW)
            at_risk, pending = np.where(precise, sums / scale, at_risk), pending & ~precise
            if not events[pending].any():
                break
            risk = risk * self.slots.spread(pending.astype(np.float64))
        return np.cumsum((events / at_risk).reshape(self.n_models, -1), axis=1).ravel(), at_risk
