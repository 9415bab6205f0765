"""Sums of the channels by node, feature and bin."""

from __future__ import annotations

from ..protocol import Backend
from ..tables import Array, Bins, DenseBins
from .indexing import segment_of


def histograms(backend: Backend, bins: Bins, channels: Array, slot: Array, totals: Array) -> Array:
    """int64 (channels, nodes, features, bins), for the nodes whose `totals` (nodes, channels) are given.

    `slot` is each training row's node among those; rows with any other number are left out.
    """
    xp, n_nodes, n = backend.xp, totals.shape[0], slot.shape[0]
    n_features, n_bins = len(bins.edges.categorical), int(bins.edges.n_bins.max())
    if isinstance(bins, DenseBins):
        row, feature = xp.nonzero((slot >= 0) & (slot < n_nodes))[0], xp.arange(n_features)[:, None]
        bin_ = xp.take(bins.columns, row, axis=1)
    else:
        row = segment_of(xp, bins.starts[: n + 1])
        entries = xp.nonzero((xp.take(slot, row) >= 0) & (xp.take(slot, row) < n_nodes))[0]
        row, feature, bin_ = (xp.take(a, entries) for a in (row, bins.feature, bins.bin))
    cell = xp.astype(bin_, xp.int64)
    cell += xp.take(slot, row) * (n_features * n_bins)
    cell += xp.astype(feature, xp.int64) * n_bins
    sums = []
    for c in range(channels.shape[0]):
        values = xp.reshape(xp.broadcast_to(xp.take(channels[c, :], row), cell.shape), (-1,))
        sums.append(backend.group_sums(values, xp.reshape(cell, (-1,)), n_nodes * n_features * n_bins))
    result = xp.reshape(xp.stack(sums), (len(sums), n_nodes, n_features, n_bins))
    if backend.comm.size > 1:
        result = backend.asarray(backend.comm.add(backend.to_host(result)))
    if isinstance(bins, DenseBins):
        return result
    absent = totals.T[:, :, None, None] - xp.sum(result, axis=3, keepdims=True)
    return result + xp.where(xp.arange(n_bins) == xp.asarray(bins.zero_bin)[:, None], absent, 0)
