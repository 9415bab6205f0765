"""Chooses bin edges from the sorted values of a sample of rows. Only the edges leave the device.

A feature with few distinct values gets a bin for each, and the others get the backend's `best_cuts`.
A sentinel may be too rare to be in a sample at all, so edges from a sample keep a guard bin beyond each end
of it. No edge separates values that differ only by rounding error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import MAX_BINS, Array, Edges, Runs
from ...collective.communicator import Placement
from ...collective.rows import gather_values, local_indices
from ...formulas.sampling import mix

SAMPLE_ROWS = 1 << 17
_GUARD_RUNS = 16  # a guard bin starts twice as far outside the sample as this many values reach in


class FeatureEdges(NamedTuple):
    """For some features, the parts of `Edges`: `upper` and `only` hold `n_bins` entries for each."""

    n_bins: np.ndarray
    upper: np.ndarray
    only: np.ndarray
    typical: np.ndarray


def dense_runs(backend: Backend, block: Array) -> Runs:
    return backend.find_runs(backend.sorted_columns(block))


def last_runs(
    backend: Backend, runs: Runs, first: np.ndarray, count: np.ndarray, max_bin: int, guards: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's number of bins, and the run that each edge follows. `first` and `count` are on the host.

    The entry is arbitrary for the last edge and, where values share bins, for the `guards` outermost others.
    """
    budget = min(max_bin, MAX_BINS - 1)
    n_bins, lossy = np.clip(count, 1, budget), count > budget
    ends = np.cumsum(n_bins)
    last_run = np.arange(ends[-1]) + np.repeat(first - (ends - n_bins), n_bins)  # of each bin
    if lossy.any():
        cuts = backend.to_host(backend.best_cuts(runs, first[lossy], count[lossy], budget - 2 * guards))
        last_run[(ends[lossy, None] - budget) + np.arange(guards, budget - 1 - guards)] = cuts
    return n_bins, last_run


def choose_edges(
    backend: Backend, runs: Runs, max_bin: int, sampled: bool, computed: bool = False
) -> FeatureEdges:
    first, count = backend.to_host(runs.first), backend.to_host(runs.count)
    guarded = sampled and max_bin > 2 * _GUARD_RUNS
    n_bins, last_run = last_runs(backend, runs, first, count, max_bin, int(guarded))
    ends, lossy = np.cumsum(n_bins), count > n_bins
    pairs = np.minimum(last_run + np.arange(2)[:, None], runs.value.shape[0] - 1)
    below, above = _fetch(backend, runs.value, pairs).astype(np.float64) + 0.0
    low, median, high = _robust_range(backend, runs, first, count)
    needless = _only_rounding(below, above, np.repeat(low, n_bins), np.repeat(high, n_bins), computed)
    needless[ends - 1] = False
    with np.errstate(invalid="ignore"):
        middle = np.minimum(below / 2 + above / 2, np.finfo(np.float64).max)
    upper = np.where((below <= middle) & (middle < above), middle, below)
    upper[ends - 1] = np.inf
    if guarded and lossy.any():
        outer = np.stack([first, first + count - 1])[:, lossy]
        at = np.stack([outer, outer + np.array([[_GUARD_RUNS], [-_GUARD_RUNS]])])
        end, inside = _fetch(backend, runs.value, at).astype(np.float64)
        with np.errstate(over="ignore"):
            guards = np.stack([ends - n_bins, ends - 2])[:, lossy]
            upper[guards], needless[guards] = end + 2 * (end - inside), False
    # A feature with no values yet expects infinity: any finite value then counts as unexpected.
    only = np.where(np.repeat(lossy, n_bins), np.nan, np.where(np.repeat(count, n_bins) > 0, below, np.inf))
    only[1:][needless[:-1]] = np.nan
    feature = np.repeat(np.arange(len(n_bins)), n_bins)[~needless]
    upper, only = upper[~needless], only[~needless]
    typical = 1 + np.bincount(feature[upper < median[feature]], minlength=len(n_bins))
    return FeatureEdges(np.bincount(feature), upper, only, typical.astype(np.uint8))


def _robust_range(backend: Backend, runs: Runs, first: np.ndarray, count: np.ndarray) -> np.ndarray:
    """(3, features): a low value, the median of the rows, and a high value. Sentinels move none of them."""
    origin, end = _fetch(backend, runs.starts, np.stack([first, first + count]))
    after = backend.xp.searchsorted(runs.starts, backend.asarray((origin + end - 1) // 2), side="right")
    at = np.stack([first + count // 8, backend.to_host(after) - 1, first + count - 1 - count // 8])
    return _fetch(backend, runs.value, np.maximum(at, first)).astype(np.float64)


def _only_rounding(
    below: np.ndarray, above: np.ndarray, low: np.ndarray, high: np.ndarray, computed: bool
) -> np.ndarray:
    """Whether neighbouring values differ only by rounding, in a feature from about `low` to `high`.

    They do if float32 can hardly separate them, or if both are cancellation error around zero. Their gap
    must also be tiny beside the feature's range. Integers, and values as large as timestamps, never do.
    A `computed` value has the errors of operands that may be far larger, so there only the range counts.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        gap, size = above - below, np.maximum(abs(below), abs(above))
        close = (gap <= 2.0**-23 * size) & (gap <= 2.0**-20 * (high - low)) & (size < 2.0**22)
        close |= computed & (gap <= 2.0**-19 * (high - low)) & (gap < 1)
        return close | (size <= 2.0**-40 * np.minimum(np.minimum(-low, high), 2.0**22))


def _fetch(backend: Backend, values: Array, index: np.ndarray) -> np.ndarray:
    """A few of the device's values. The host computes their indices, so a GPU compiles nothing."""
    return backend.to_host(backend.xp.take(values, backend.asarray(index.ravel()))).reshape(index.shape)


EdgeChunk = tuple[np.ndarray, FeatureEdges]  # some features, and their edges


def as_chunk(features: np.ndarray, edges: Edges) -> EdgeChunk:
    return features, FeatureEdges(np.diff(edges.starts), edges.upper, edges.only, edges.typical)


def is_sampled(n_rows: int) -> bool:
    return n_rows > SAMPLE_ROWS


def sample_rows(n_rows: int) -> slice | np.ndarray:
    """One row from each of `SAMPLE_ROWS` equal stretches."""
    if not is_sampled(n_rows):
        return slice(0, n_rows)
    bounds = np.arange(SAMPLE_ROWS + 1) * n_rows // SAMPLE_ROWS
    return bounds[:-1] + mix.function(0, np.arange(SAMPLE_ROWS)) % np.diff(bounds)


def sample_indices(placement: Placement) -> np.ndarray:
    """The indices among a shard's rows of those that are in the sample."""
    return local_indices(placement, np.r_[sample_rows(placement.total)])


def gather_sample(backend: Backend, placement: Placement, values: Array) -> np.ndarray:
    """`values` in the sampled rows of all shards, on the host."""
    return gather_values(backend, placement, sample_indices(placement), values)


def _aranges(sizes: np.ndarray) -> np.ndarray:
    """The concatenation of `arange(size)` for each size."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def code_edges(n_levels: np.ndarray) -> EdgeChunk:
    """A bin for each code of the categorical features."""
    features = np.flatnonzero(n_levels)
    upper = _aranges(n_levels[features]) + 0.5
    upper[np.cumsum(n_levels[features]) - 1] = np.inf
    only, typical = np.full(len(upper), np.nan), np.zeros(len(features), np.uint8)
    return features, FeatureEdges(n_levels[features], upper, only, typical)


def join_edges(chunks: Sequence[EdgeChunk], categorical: np.ndarray) -> Edges:
    """The edges of all features. Where chunks overlap, the later one wins."""
    n_bins, upper, only, typical = map(np.concatenate, zip(*(e for _, e in chunks), strict=True))
    entry = np.zeros(len(categorical), np.int64)
    np.maximum.at(entry, np.concatenate([features for features, _ in chunks]), np.arange(len(n_bins)))
    at = np.repeat((np.cumsum(n_bins) - n_bins)[entry], n_bins[entry]) + _aranges(n_bins[entry])
    return Edges(np.append(0, np.cumsum(n_bins[entry])), upper[at], only[at], categorical, typical[entry])
