"""Finds the column of time that the training rows follow, which makes the fit a forecast."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array, Bins, as_float64
from ...collective.communicator import Placement
from ...collective.reductions import merged
from ...collective.rows import gather_values, local_indices
from ..binning.edges import gather_sample
from ..binning.selection import merged_bins
from ..encoding.calendar import calendar_field, is_usual, on_clock
from ..encoding.matching import schema_finder
from ..schema import DAY, Schema
from ..sources import ALL, Source, dense

_WINDOWS, _WINDOW_ROWS = 64, 256  # the order is judged on so many runs of so many consecutive rows
_LATEST = 0.05  # the share of the rows that no split on time may separate
_YEAR = 365.25 * DAY


class Timeline(NamedTuple):
    column: int  # its number in the schema
    time: Array  # float64: its feature in each of the shard's training rows
    sample: np.ndarray  # ascending: the times of a sample of all shards' rows, without missing ones
    end: float  # the latest time of all rows
    first_year: bool  # whether it spans less than a year, and yet has a day of year

    def at(self, share: float) -> float:
        """The time that comes after this share of the rows."""
        return float(self.sample[min(int(share * len(self.sample)), len(self.sample) - 1)])

    def cuts(self, n_splits: int, count: int) -> np.ndarray:
        """The times at which the last `count` of `n_splits` equal parts start. Equal times share a part."""
        starts = [self.at(1 - k / n_splits) for k in range(1, count + 1)]
        return np.unique(
            np.maximum(starts, self.sample[np.searchsorted(self.sample, self.sample[0], "right")])
        )

    def before(self, cut: float) -> Timeline:
        """The timeline of the rows before `cut`. The table's `end` stays."""
        return self._replace(sample=self.sample[self.sample < cut])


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
        indices = local_indices(placement, np.unique(starts + np.arange(width)))
        evidence = list(map(_steps_in_order, gather_values(backend, placement, indices, times)))
        if not evidence[best := evidence.index(max(evidence))]:
            return None
    time = backend.xp.asarray(times[best, :], copy=True)
    sample, own = gather_sample(backend, placement, time), backend.to_host(time)
    end = merged(backend, float(np.max(own, where=is_usual(own, sample), initial=-np.inf)), max)
    sample = np.sort(sample[is_usual(sample, sample)])
    if not len(sample) or sample[0] == sample[-1]:
        return None
    if (column := schema.columns[numbers[best]]).anchors is not None:  # later times share the last rank
        return Timeline(numbers[best], time, sample, min(end, len(column.anchors) - 1), False)
    first_year = "day of year" in column.calendar and end - sample[0] < 365 * DAY
    return Timeline(numbers[best], time, sample, end, bool(first_year))


def _named_column(schema: Schema, name: Any) -> int:
    number, *_ = schema_finder(schema, "time_column")(name)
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


def with_coarser_time(
    backend: Backend, bins: Bins, schema: Schema, timeline: Timeline, yearly: bool = False, copy: bool = True
) -> Bins:
    """Gives the latest rows one bin of time. All future rows fall in it, so it needs enough rows.

    If `yearly`, the only other edges are whole years before the end, and a time that is no date has none.
    In a first year, the day of year tells the time, and replaces it.
    Without `copy`, `bins` are overwritten.
    """
    column, features = schema.columns[timeline.column], schema.features_of(timeline.column)
    first, latest, last = timeline.sample[0], timeline.at(1 - _LATEST), timeline.sample[-1]
    upper = np.split(bins.edges.upper, bins.edges.starts[1:-1])
    times, is_date = upper[features[-1]], column.kind == "datetime" and column.anchors is None
    kept = {features[-1]: times < latest}
    if yearly or timeline.first_year:
        years = last - _YEAR * np.arange(1, min((last - first) / _YEAR, len(times)) * is_date)
        kept[features[-1]] &= np.isin(np.arange(len(times)), np.searchsorted(times, years))
    if is_date and "day of year" in column.calendar and last - first < 365 * DAY:
        # The latest rows share a day of year too, as do any held-out ones until the year comes round.
        ends = np.array([latest, min(timeline.end, first + 364 * DAY)])
        start, stop = calendar_field("day of year", on_clock(column.clock, ends))
        feature = features[column.calendar.index("day of year")]
        kept[feature] = (np.nan_to_num(upper[feature]) - start) % 366 >= (stop - start) % 366
    return merged_bins(backend, bins, kept, copy)
