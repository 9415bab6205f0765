"""Binned tables with fewer or more features, or with fewer bins."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Bins, DenseBins, Edges
from ..sources import ALL
from .edges import as_chunk, join_edges


def taken_bins(backend: Backend, bins: Bins, features: np.ndarray) -> Bins:
    """Some features, which ascend. The first ones of a table are not copied."""
    edges, count = bins.edges, len(features)
    if count == len(edges.categorical):
        return bins
    assert isinstance(bins, DenseBins)
    columns = bins.columns[:count, :]
    if features[-1] >= count:
        columns = backend.empty_bins(count, bins.n_rows)
        for index, feature in enumerate(features.tolist()):
            columns[index, :] = bins.columns[feature, :]
    sizes = np.diff(edges.starts)
    kept = np.repeat(np.isin(np.arange(len(sizes)), features), sizes)
    starts = np.append(0, np.cumsum(sizes[features]))
    own = Edges(
        starts, edges.upper[kept], edges.only[kept], edges.categorical[features], edges.typical[features]
    )
    return DenseBins(own, columns)


def joined_bins(backend: Backend, first: Bins, second: Bins) -> Bins:
    assert isinstance(first, DenseBins) and isinstance(second, DenseBins)
    categorical, count = np.r_[first.edges.categorical, second.edges.categorical], first.columns.shape[0]
    columns = backend.empty_bins(len(categorical), first.n_rows)
    columns[:count, :], columns[count:, :] = first.columns, second.columns
    chunks = [
        as_chunk(np.arange(count), first.edges),
        as_chunk(np.arange(count, len(categorical)), second.edges),
    ]
    return DenseBins(join_edges(chunks, categorical), columns)


def merged_bins(backend: Backend, bins: Bins, kept: dict[int, np.ndarray], copy: bool) -> Bins:
    """Merges neighbouring bins. `kept` has, for some features, a mask of the edges that stay."""
    xp, edges = backend.xp, bins.edges
    values = xp.asarray(bins.columns if isinstance(bins, DenseBins) else bins.bin, copy=copy)
    stays, typical = np.ones(len(edges.upper), bool), edges.typical.copy()
    zero_bin = getattr(bins, "zero_bin", typical).copy()
    for feature, own in kept.items():
        own[-1] = True  # the infinite edge
        stays[edges.starts[feature] : edges.starts[feature + 1]] = own
        new_bin = np.r_[0, 1 + np.cumsum(own) - own].astype(np.uint8)
        cells = (feature, ALL) if isinstance(bins, DenseBins) else bins.feature == feature
        values[cells] = xp.take(backend.asarray(new_bin), xp.astype(values[cells], xp.int32))
        typical[feature], zero_bin[feature] = new_bin[typical[feature]], new_bin[zero_bin[feature]]
    only = np.where(np.roll(stays, 1), edges.only, np.nan)[stays]
    starts = np.append(0, np.cumsum(stays))[edges.starts]
    edges = Edges(starts, edges.upper[stays], only, edges.categorical, typical)
    if isinstance(bins, DenseBins):
        return DenseBins(edges, values)
    return replace(bins, edges=edges, bin=values, zero_bin=zero_bin)
