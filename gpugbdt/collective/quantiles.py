"""Exact weighted quantiles of rows that are spread over shards, without moving the rows.

The shards' own quantiles nearly always bracket the true one. Each shard sorts its few rows inside the
bracket, and the shards narrow it together by adding up their weights below evenly spaced trial values.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .communicator import Communicator

if TYPE_CHECKING:
    from ..backends.protocol import Backend
    from ..backends.tables import Array

_TRIALS = 1 << 14  # trial values in one exchange, over all groups


def sharded_quantiles(
    backend: Backend, values: Array, weight: Array | None, group: Array, n_groups: int, level: float
) -> np.ndarray:
    """`Backend.group_quantiles` of all shards' rows."""
    xp, comm = backend.xp, backend.comm
    present = xp.astype(~xp.isnan(values), xp.int64)
    counted = present if weight is None else weight * present
    held, own = backend.to_host(backend.group_sums(counted, group, n_groups)), np.zeros(n_groups)
    if held.any():
        own = backend.to_host(backend.group_quantiles(values, weight, group, n_groups, level))
    all_held, quantiles = map(np.stack, zip(*comm.gather((held, own)), strict=True))
    total = all_held.sum(axis=0)
    low = np.where(all_held > 0, quantiles, np.inf).min(axis=0)
    high = np.where(all_held > 0, quantiles, -np.inf).max(axis=0)
    wanted = level * total
    ranks = np.minimum(np.maximum([np.ceil(wanted).astype(np.int64), wanted.astype(np.int64) + 1], 1), total)

    while True:
        above_low = values >= backend.look_up(backend.asarray(low), group)
        inside = above_low & (values <= backend.look_up(backend.asarray(high), group)) & (counted > 0)
        its_values, its_weight, its_group = (backend.to_host(a[inside]) for a in (values, counted, group))
        sums = np.zeros((2, n_groups), np.int64)
        sums[0] = backend.to_host(backend.group_sums(xp.where(above_low, 0, counted), group, n_groups))
        np.add.at(sums[1], its_group, its_weight)
        below, within = comm.add(sums)
        # A shard's quantile may lie between two of its values, and then the bracket can miss.
        missed = (total > 0) & ((ranks[0] <= below) | (ranks[1] > below + within))
        if not missed.any():
            break
        low, high = np.where(missed, -np.inf, low), np.where(missed, np.inf, high)

    filled, found = np.flatnonzero(total), np.zeros((2, n_groups))
    if len(filled):
        groups = np.tile(filled, 2)
        weights = _WeightUpTo(_keys(its_values), its_weight, its_group)
        bounds = _keys(low[groups]), _keys(high[groups])
        keys = _narrow(comm, weights, groups, (ranks - below)[:, filled].ravel(), *bounds)
        found[:, filled] = _values(keys).reshape(2, -1)
    return 0.5 * found[0] + 0.5 * found[1] + 0.0


def _keys(values: np.ndarray) -> np.ndarray:
    """Unsigned integers that order like the floats."""
    bits = (values + 0.0).view(np.int64)
    return (bits ^ (bits >> 63 | -(1 << 63))).view(np.uint64)


def _values(keys: np.ndarray) -> np.ndarray:
    bits = keys.view(np.int64)
    return (bits ^ (~bits >> 63 | -(1 << 63))).view(np.float64)


class _WeightUpTo:
    """Looks up the weight of a group's rows whose keys are at most a limit."""

    def __init__(self, keys: np.ndarray, weight: np.ndarray, group: np.ndarray) -> None:
        order = np.argsort(keys)
        self.keys = keys[order]
        indices = np.sort(group[order].astype(np.int64) << 32 | np.arange(len(order)))
        self.indices, self.running = indices, np.append(0, np.cumsum(weight[order[indices & 0xFFFFFFFF]]))

    def __call__(self, group: np.ndarray, limit: np.ndarray) -> np.ndarray:
        end = np.searchsorted(self.indices, group << 32 | np.searchsorted(self.keys, limit, side="right"))
        return self.running[end] - self.running[np.searchsorted(self.indices, group << 32)]


def _narrow(
    comm: Communicator,
    weights: _WeightUpTo,
    group: np.ndarray,
    rank: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> np.ndarray:
    """For each entry, the least key from `low` to `high` at which its group's weight reaches `rank`."""
    while len(open_ := np.flatnonzero(low < high)):
        fan, width = max(_TRIALS // len(open_), 16), (high - low)[open_, None]
        step = width // np.uint64(fan) + np.uint64(1)
        trials = low[open_, None] + np.minimum(
            step * np.arange(1, fan, dtype=np.uint64) - np.uint64(1), width
        )
        short = np.sum(comm.add(weights(group[open_, None], trials)) < rank[open_, None], axis=1)
        fences = np.column_stack([low[open_] - np.uint64(1), trials, high[open_]])
        entries = np.arange(len(open_))
        low[open_], high[open_] = fences[entries, short] + np.uint64(1), fences[entries, short + 1]
    return low
