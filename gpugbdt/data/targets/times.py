"""Reads censored times to an event, in any of their forms, as the bounds that hold each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array, as_float64
from ...collective.communicator import Placement
from ...collective.reductions import all_items, anywhere, weighted_mean
from ...collective.risk_sets import RiskSets
from ...formulas.maths import exp
from ..containers.arrays import computed, off_gpu, on_host
from ..containers.inputs import open_table
from ..containers.series import is_series, read_vector
from ..containers.table import Table
from ..containers.vectors import Vector, describe_values
from .numbers import MAX_TARGET, read_columns, to_numbers
from .weights import positive_rows, read_weights

_FORMS = (
    "y must be a frame or a dict of the columns 'event' and 'time', or of 'lower' and 'upper', or a "
    "structured array of a boolean event and a time"
)


class Times(NamedTuple):
    """Each row's event came at `lower`, if that is `upper`; or else after `lower`, and by `upper`."""

    lower: Array  # float64 (rows,), finite and not negative
    upper: Array  # infinite if no event was seen
    in_days: bool = False  # whether they were given as durations

    def take(self, xp: Any, rows: Array) -> Times:
        return self._replace(lower=xp.take(self.lower, rows), upper=xp.take(self.upper, rows))

    @property
    def event(self) -> Array:
        return self.upper < np.inf

    @property
    def in_interval(self) -> Array:
        return self.event & (self.lower < self.upper)

    def points(self, xp: Any) -> Array:
        """One time for each row: that of its censoring, or the middle of its bounds."""
        return xp.where(self.event, 0.5 * (self.lower + self.upper), self.lower)


def read_bounds(y: Any, n_rows: int) -> list[Vector]:
    """One batch's lower and upper bounds, on the host. Those of the kind "duration" are floats, in days."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    y = computed(y)
    listed = isinstance(y, list | tuple) and not (y and isinstance(y[0], Mapping))
    if listed or is_series(y) or (getattr(y, "ndim", 2) < 2 and not y.dtype.names):
        raise ValueError(f"{_FORMS}; but its columns have no names.")
    table = open_table(y, "y")
    (first, second), bounds = _indices(table, isinstance(y, np.ndarray))
    (a,), (b,) = (read_columns(table.column(index), n_rows, "y") for index in (first, second))
    upper = _amounts(b, f"y's {table.describe(second)}")
    if not bounds:
        event = _events(a, f"y's {table.describe(first)}")
        lower, upper = upper, np.where(event == 1, upper, np.where(event == 0, np.inf, np.nan))
    else:
        lower = _amounts(a, f"y's {table.describe(first)}")
        if "duration" in (a.kind, b.kind):  # which cannot be infinite, so a missing one is an open end
            if "number" in (a.kind, b.kind) and np.isfinite(lower if a.kind == "number" else upper).any():
                raise ValueError("y's lower and upper must both be numbers, or both be durations.")
            b, no_lower, no_upper = b._replace(kind="duration"), np.isnan(lower), np.isnan(upper)
            lower, upper = np.where(no_lower & ~no_upper, 0.0, lower), np.where(no_upper, np.inf, upper)
        lower = np.where(lower == -np.inf, 0.0, lower)
    return [Vector(b.kind, lower), Vector(b.kind, upper)]


def _indices(table: Table, structured: bool) -> tuple[list[int], bool]:
    """Those of the event and the time or, if it says so, of the bounds."""
    if table.names is None:
        raise ValueError(f"{_FORMS}; but its columns have no names.")
    names = [str(name).lower() for name in table.names]
    if sorted(names) == ["lower", "upper"]:
        return [names.index("lower"), names.index("upper")], True
    if len(names) == 2:
        # Outside scikit-survival's arrays, a flag of another name may as well mean that a row is censored.
        flags = [j for j in (0, 1) if structured and table.column(j).dtype == bool]
        flags = [j for j in (0, 1) if names[j] == "event"] or flags
        if len(flags) == 1:
            return [flags[0], 1 - flags[0]], False
    raise ValueError(f"{_FORMS}; but its columns are {table.names[:10]}.")


def events_or_labels(y: Any, n_rows: int) -> Any:
    """`y` for scikit-learn's splitters, which cannot read censored times. Those become their events."""
    try:
        return read_bounds(y, n_rows)[1].values < np.inf
    except (ValueError, TypeError):  # any other target
        return y


def _floats(vector: Vector) -> np.ndarray:
    vector = vector.decoded()
    return np.where(on_host(vector.absent()), np.nan, on_host(as_float64(vector.values)))


def _amounts(vector: Vector, what: str) -> np.ndarray:
    """Numbers as they are, and durations in days."""
    if vector.kind not in ("number", "duration"):
        hint = " Subtract the start of each row's follow-up." * (vector.kind == "datetime")
        raise ValueError(f"{what} must hold numbers or durations, but holds {describe_values(vector)}.{hint}")
    return _floats(vector) / (86400.0 * vector.ticks if vector.kind == "duration" else 1.0) + 0.0


def _events(vector: Vector, what: str) -> np.ndarray:
    found = describe_values(vector)
    if vector.kind == "number":
        event = _floats(vector)
        if not len(others := event[(event != 0) & (event != 1) & (event == event)]):
            return event
        found = f"{others[0]:g}"
    raise ValueError(f"{what} must be True or 1 for an event, and False or 0 for none, but holds {found}.")


def checked_times(backend: Backend, columns: list[Vector], kept: Array | None, name: str) -> Times:
    """From the joined results of `read_bounds`."""
    xp, kinds = backend.xp, set(all_items(backend, (c.kind for c in columns if c.n_rows)))
    if len(kinds) > 1 or "mixed" in kinds:
        raise ValueError(f"{name} holds numbers in some batches, and durations in others.")
    bounds = to_numbers(backend, [column._replace(kind="number") for column in columns], kept, name)
    times = Times(lower := bounds[0, :], upper := bounds[1, :], kinds == {"duration"})
    faults = {
        "a missing time, event or bound (an open end is infinite)": xp.isnan(lower) | xp.isnan(upper),
        "a negative time": (lower < 0) | (upper < 0),
        "an infinite time or lower bound (a censored row's is when it was last seen)": lower == np.inf,
        f"a time above the limit of {MAX_TARGET:g}": xp.where(times.event, upper, lower) > MAX_TARGET,
        "a lower bound above the upper": lower > upper,
    }
    for fault, wrong in faults.items():
        if xp.any(wrong):
            raise ValueError(f"{name} has {fault}, in {int(xp.count_nonzero(wrong)):,} row(s).")
    if not anywhere(backend, times.event):
        raise ValueError(f"{name} has no event: every row of positive weight is censored.")
    return times


def read_times(
    backend: Backend, y: Any, sample_weight: Any, n_rows: int
) -> tuple[Times, Array | None, Array | None]:
    """Outside a fit: the times and weights of the rows of positive weight, and their indices if not all."""
    columns = None if sample_weight is None else read_columns(sample_weight, n_rows, "sample_weight")
    weight, kept = positive_rows(backend, read_weights(backend, columns), None, "sample_weight")
    return checked_times(backend, read_bounds(y, n_rows), kept, "y"), weight, kept


def log_rank_scores(
    backend: Backend, placement: Placement, times: Times, weight: Array | None, offset: Array | None = None
) -> Array:
    """(1, rows): each row's event, less the events that an average row with its offset has in that time.

    Their mean in a set of rows is 0 unless its hazard differs, however long it was followed. So they stand
    in for the times where a plain target is needed, as for the statistics of categories.
    """
    xp, sets = backend.xp, RiskSets.of(backend, placement, times.points(backend.xp), times.event)
    event = xp.astype(times.event, xp.float64)
    weight = xp.ones_like(event) if weight is None else weight
    risk = 1.0
    if offset is not None:
        centred = offset[0, :] - weighted_mean(backend, offset[0, :], weight)
        (risk,) = backend.elementwise(exp.program, xp.clip(centred, -100.0, 100.0))
    hazard = sets.hazards(sets.slots.sums(event * weight), risk * weight)[0]
    return (event - risk * sets.slots.spread(hazard))[None, :]


def read_curve_times(times: Any, in_days: bool) -> np.ndarray:
    """The `times` of a survival curve, as float64 on the host."""
    if np.ndim(times) == 0 or isinstance(times, range):
        times = list(times) if isinstance(times, range) else [times]
    vector = read_vector(off_gpu(times), "times")
    if vector.kind == "duration" and not in_days:
        raise ValueError("times holds durations, but the model's times were numbers, whose unit is unknown.")
    values = _amounts(vector, "times")
    if not len(values) or not (values >= 0).all():
        raise ValueError("times must hold at least one time, and none that is negative or missing.")
    return values
