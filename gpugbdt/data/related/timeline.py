"""Finds the column of time that the training rows follow, which makes the fit a forecast."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array, Bins, DenseBins, Edges, as_float64
from ...collective.communicator import Placement
from ...collective.reductions import merged
from ...collective.rows import gather_values, places_of
from ..binning.edges import sample_places
from ..encoding.matching import column_finder
from ..schema import Schema
from ..sources import ALL, Source, dense

_WINDOWS, _WINDOW_ROWS = 64, 256  # the order is judged on so many runs of so many consecutive rows
_LATEST = 0.05  # the share of the rows that no split on time may part


class Timeline(NamedTuple):
    column: int  # its number in the schema
    time: Array  # float64: its feature in each of the shard's training rows
    sample: np.ndarray  # ascending: the times of a sample of all shards' rows, without missing ones
    end: float  # the latest time of all rows

    def at(self, share: float) -> float:
        """The time that comes after this share of the rows."""
        return float(self.sample[min(int(share * len(self.sample)), len(self.sample) - 1)])


def find_timeline(
    backend: Backend, placement: Placement, schema: Schema, source: Source, time_column: Any
) -> Timeline | None:
    """By the parameter `time_column`. None if the rows follow no time."""
    automatic = isinstance(time_column, str) and time_column == "auto"
    if automatic:
        numbers = [n for n, column in enumerate(schema.columns) if column.kind == "datetime"]
    else:
        numbers = [] if time_column is None else [_named_column(schema, time_column)]
    if not numbers:
        return None
    features = np.array([schema.features_of(number)[-1] for number in numbers])
    times, best = as_float64(dense(source).read(backend, ALL, features)).T, 0
    if automatic:
        width = min(_WINDOW_ROWS, placement.total)
        starts = np.arange(_WINDOWS)[:, None] * (placement.total - width) // (_WINDOWS - 1)
        places = places_of(placement, np.unique(starts + np.arange(width)))
        evidence = list(map(_steps_in_order, gather_values(backend, placement, places, times)))
        if not evidence[best := evidence.index(max(evidence))]:
            return None
    time = backend.xp.asarray(times[best, :], copy=True)
    sample, own = gather_values(backend, placement, sample_places(placement), time), backend.to_host(time)
    end = merged(backend, float(np.max(own, where=np.isfinite(own), initial=-np.inf)), max)
    sample = np.sort(sample[np.isfinite(sample)])
    return Timeline(numbers[best], time, sample, end) if len(sample) else None


def _named_column(schema: Schema, name: Any) -> int:
    number, *_ = column_finder(
        schema.given_names if schema.named else None, len(schema.columns), "time_column"
    )(name)
    if (column := schema.columns[number]).kind == "category" or column.blank:
        held = "no values" if column.blank else "categories"
        raise ValueError(f"time_column must hold datetimes or numbers, but column {name!r} holds {held}.")
    return number


def _steps_in_order(times: np.ndarray) -> int:
    """How many more steps go one way than the other; or 0 unless that is clearly the rows' order.

    Stacked series step back once each. For shuffled rows the excess has a variance of a third of the steps.
    """
    steps = np.sign(np.diff(times[~np.isnan(times)]))
    count, excess = np.count_nonzero(steps), abs(int(steps.sum()))
    return excess if 2 * excess >= count and excess * excess > 4 * count else 0


def with_latest_together(backend: Backend, bins: Bins, schema: Schema, timeline: Timeline | None) -> Bins:
    """Gives the latest rows one bin of time. All the future lands there, so a few must not decide it."""
    if timeline is None:
        return bins
    return _merged_bins(
        backend, bins, schema.features_of(timeline.column)[-1], timeline.at(1 - _LATEST), np.inf
    )


def _merged_bins(backend: Backend, bins: Bins, feature: int, low: float, high: float) -> Bins:
    """Without the feature's edges from `low` up to `high`. It overwrites the array of bins."""
    xp, edges, start = backend.xp, bins.edges, bins.edges.starts[feature]
    upper = edges.upper[start : edges.starts[feature + 1]]
    dropped = (upper >= low) & (upper < high)
    new_bin = np.r_[0, 1 + np.cumsum(~dropped) - ~dropped].astype(np.uint8)
    gone, only, typical = start + np.flatnonzero(dropped), edges.only.copy(), edges.typical.copy()
    only[gone + 1], typical[feature] = np.nan, new_bin[typical[feature]]
    starts = edges.starts - len(gone) * (np.arange(len(edges.starts)) > feature)
    edges = Edges(starts, np.delete(edges.upper, gone), np.delete(only, gone), edges.categorical, typical)

    def renumbered(old: Array) -> Array:
        return xp.take(backend.asarray(new_bin), xp.astype(old, xp.int32))

    if isinstance(bins, DenseBins):
        bins.columns[feature, :] = renumbered(bins.columns[feature, :])
        return replace(bins, edges=edges)
    bins.bin[bins.feature == feature] = renumbered(bins.bin[bins.feature == feature])
    bins.zero_bin[feature] = new_bin[bins.zero_bin[feature]]
    return replace(bins, edges=edges)
