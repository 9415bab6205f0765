"""Binned tables with fewer or more features."""

from __future__ import annotations

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Bins, DenseBins, Edges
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
        for place, feature in enumerate(features.tolist()):
            columns[place, :] = bins.columns[feature, :]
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
