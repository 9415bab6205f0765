"""The calendar features of a datetime column, and the clock that they are read on.

A clock is int64 (2, changes): the seconds since 1970 from which each offset from UTC holds, and the offsets.
The model stores it, so predictions depend neither on the input's zone nor on the machine's zone database.
"""

from __future__ import annotations

import datetime as dt
import zoneinfo
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...collective.reductions import merged
from ...collective.rows import gather_rows
from ..binning.edges import gather_sample, sample_indices, sample_rows
from ..containers.vectors import Vector
from ..scanning import KeptRows
from ..schema import CALENDAR, DAY, Column
from ..sources import Feature, Index
from .outcomes import EncodingTarget, fences

_PROBES = range(-70 * 365 * DAY, 130 * 365 * DAY, 7 * DAY)  # weekly from 1900 to 2100, for a zone's changes
_QUARTER_HOUR = 900  # zones change their offset at multiples of it
_SHORT_HISTORY = 550 * DAY  # in a shorter span, a validation on the future cannot tell seasons from a trend
_TIME_BINS, _MIN_ROWS = 20, 200  # time bins for the target's mean, and the rows that they need
_NOISE = 5.0  # times the median step between time bins, which is about three standard errors


def calendar_field(name: str, local: Any, floor: Callable[[Any], Any] = np.floor) -> Any:
    """From float seconds on the local clock. It uses only arithmetic and `floor`, so ONNX runs it too."""
    days = floor(local / DAY)
    if name == "time of day":
        return floor(local - days * DAY) / 3600
    if name == "weekday":
        return days + 3 - floor((days + 3) / 7) * 7  # 1970 began on a Thursday, and Monday is 0
    # The Gregorian calendar, in years that start on 1 March, so that a leap day comes last.
    days = days + 719468  # since 1 March of the year 0
    century = floor((days * 4 + 3) / 146097)
    in_century = days - floor(century * 146097 / 4)
    year = floor((in_century * 4 + 3) / 1461)
    in_year = in_century - floor(year * 1461 / 4)
    month = floor((in_year * 5 + 2) / 153)
    if name == "day of month":
        return in_year - floor((month * 153 + 2) / 5) + 1
    before = century * 100 + year + floor(month / 10) - 1  # the year of the last 31 December
    return days - (before * 365 + floor(before / 4) - floor(before / 100) + floor(before / 400) + 305)


def on_clock(clock: np.ndarray | None, seconds: Any) -> Any:
    return seconds if clock is None else seconds + clock[1, np.searchsorted(clock[0, 1:], seconds, "right")]


def is_usual(times: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Neither missing nor a placeholder such as 1970-01-01, which is a far outlier in the sample."""
    low, high = fences(sample)
    return (low < times) & (times < high)


def _whole_seconds(vector: Vector, rows: Index) -> np.ndarray:
    vector = vector.take(rows)
    return np.where(vector.absent(), np.nan, vector.values // vector.ticks)


def calendar_features(column: Column, vector: Vector) -> list[Feature]:
    def feature(name: str, rows: Index) -> np.ndarray:
        return calendar_field(name, on_clock(column.clock, _whole_seconds(vector, rows)))

    return [partial(feature, name) for name in column.calendar]


def with_calendars(
    rows: KeptRows,
    target: EncodingTarget,
    columns: Mapping[int, Column],
    read: Callable[[Column, Vector, str], Vector],
) -> dict[int, Column]:
    """The datetime `columns`, by index, with the fields that repeat in the training rows.

    `read` turns text into datetimes.
    """
    sample, zones = np.r_[sample_rows(rows.placement.total)], dict[tuple[int, str], dt.tzinfo]()
    seconds: dict[int, list[np.ndarray]] = {index: [] for index in columns}
    offsets: dict[int, set[tuple[int, int]]] = {index: set() for index in columns}
    for batch in rows:
        sampled = batch.among(sample)
        for index, column in columns.items():
            vector = read(column, batch.table.vector(index).take(batch.kept), rows.header.describe(index))
            seconds[index].append(_whole_seconds(vector.decoded(), sampled))
            for time in vector.zone_examples if column.zoned else ():
                zones[index, str(time.tzinfo)] = time.tzinfo  # type: ignore[assignment]
                offsets[index].add((int(time.timestamp() // _QUARTER_HOUR) * _QUARTER_HOUR, _offset(time)))
    backend, indices = rows.backend, sample_indices(rows.placement)
    shards, found = merged(backend, (offsets, zones), list), {}

    def gathered(own: np.ndarray) -> np.ndarray:
        return gather_rows(backend, rows.placement, indices, lambda _: own)

    for index, column in columns.items():
        clock = None
        if named := {name: zone for s in shards for (at, name), zone in s[1].items() if at == index}:
            shown = set().union(*(shard[0][index] for shard in shards))
            clock = _clock(next(iter(named.values())) if len(named) == 1 else _zone_with(shown))
        local = on_clock(clock, gathered(np.concatenate([np.empty(0), *seconds[index]])))
        known = is_usual(local, local)
        calendar = tuple(_repeating(np.unique(local[known])))
        if "day of year" in calendar and np.ptp(local[known]) < _SHORT_HISTORY:
            y = gather_sample(backend, rows.placement, next(target.quantities()).values)
            calendar = calendar if _looks_seasonal(local[known], y[known]) else calendar[:-1]
        found[index] = replace(column, calendar=calendar, clock=clock if calendar else None)
    return found


def _repeating(local: np.ndarray) -> Iterator[str]:
    """The fields whose cycle these distinct times span, in steps that are shorter than the cycle."""
    for name, (cycle, shortest_span) in CALENDAR.items():
        spanned = len(local) > 1 and local[-1] - local[0] >= shortest_span
        if spanned and np.diff(local).min() < cycle and np.ptp(calendar_field(name, local)):
            yield name


def _looks_seasonal(times: np.ndarray, y: np.ndarray) -> bool:
    """Whether a short history should get a day of year, which makes a forecast repeat last year's level.

    The target's latest mean must match that of a year earlier, or of the start if there is no such time,
    to within noise or half the means' range. With under a year, time must also explain a quarter of the
    target's variance.
    """
    known, whole = np.flatnonzero(np.isfinite(y)), bool(np.ptp(times) >= 365 * DAY)
    if len(known) < _MIN_ROWS:
        return whole
    parts = np.array_split(known[np.argsort(times[known], kind="stable")], _TIME_BINS)
    when, means = np.array([(times[part].mean(), y[part].mean()) for part in parts]).T
    if not whole and 2 * means.std() <= y[known].std():
        return False
    change = abs(means[-1] - means[abs(when[-1] - 365 * DAY - when).argmin()])
    return bool(change <= max(np.ptp(means) / 2, _NOISE * np.median(abs(np.diff(means)))))


def _offset(time: dt.datetime) -> int:
    return int((time.utcoffset() or dt.timedelta()).total_seconds())


def _offset_at(zone: dt.tzinfo, second: int) -> int:
    return _offset((dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(seconds=second)).astimezone(zone))


def _zone_with(offsets: set[tuple[int, int]]) -> dt.tzinfo:
    """Text has offsets but no zone, and only a zone tells when summer time will next begin.

    So take the first zone that has these offsets at these seconds, or else the commonest offset.
    """
    for zone in map(zoneinfo.ZoneInfo, sorted(zoneinfo.available_timezones())):
        if all(_offset_at(zone, second) == offset for second, offset in offsets):
            return zone
    counts = Counter(offset for _, offset in offsets)
    return dt.timezone(dt.timedelta(seconds=max(sorted(counts), key=counts.__getitem__)))


def _clock(zone: dt.tzinfo) -> np.ndarray:
    """A `tzinfo` does not list its changes, so they are found by bisection."""
    changes = [(_PROBES.start, _offset_at(zone, _PROBES.start))]
    for probe in _PROBES:
        if (offset := _offset_at(zone, probe)) != changes[-1][1]:
            week = range(probe - _PROBES.step, probe + 1)
            first = bisect_left(week, True, key=lambda second: _offset_at(zone, second) == offset)
            changes.append((week[first], offset))
    return np.array(changes, np.int64).T.copy()
