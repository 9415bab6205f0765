"""A survival model's curves: how a risk score and a time give the chance that no event has come yet."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..formulas.maths import exp, log
from ..formulas.trace import Float, Program, clip, formula, trace, where
from ..losses.errors import ERRORS

if TYPE_CHECKING:
    from ..backends.protocol import Backend
    from ..backends.tables import Array


class Curves(NamedTuple):
    """A row outlives a time if its error exceeds that time's level plus `slope` times its risk.

    Between knots, the level is linear in the log of the time. It jumps where two knots share a time.
    """

    errors: str  # the name of their distribution
    slope: float
    times: np.ndarray  # the knots, ascending
    levels: np.ndarray  # ascending

    def levels_at(self, times: np.ndarray) -> np.ndarray:
        knots = log(self.times)
        return interpolate(np.searchsorted(self.times, times, "right"), log(times), knots, self.levels)

    def survival(self, backend: Backend, risk: Array, levels: np.ndarray) -> Array:
        """(rows, levels)."""
        args = risk, self.slope, backend.asarray(levels[:, None])
        return backend.elementwise(_survival(self.errors), *args)[0].T

    def segments(self) -> np.ndarray:
        """(4, knots - 1): each one's first level and time, and their rises, the time's as a log."""
        return np.stack([self.levels[:-1], self.times[:-1], np.diff(self.levels), np.diff(log(self.times))])

    def median(self, backend: Backend, risk: Array) -> Array:
        """The time at which a row's curve falls to a half. It is infinite if the curve never does."""
        xp, level = backend.xp, ERRORS[self.errors].median - self.slope * risk
        segment = xp.searchsorted(backend.asarray(self.levels[1:-1]), level)
        own = xp.take(backend.asarray(self.segments()), segment, axis=1)
        return backend.elementwise(_time.program, level, *(own[k, :] for k in range(4)))[0]


@functools.cache
def _survival(errors: str) -> Program:
    def survival(risk: Float, slope: Float, level: Float) -> Float:
        hazard = ERRORS[errors].cumulative_hazard(level + slope * risk).value
        return where(hazard < 700.0, exp(-hazard), 0.0)

    return trace(survival, "fff")


@formula
def _time(level: Float, first: Float, time: Float, rise: Float, log_rise: Float) -> Float:
    share = (level - first) / rise
    return where(share > 1.0, np.inf, time * exp(clip(share, 0.0, 1.0) * log_rise))


def interpolate(end: Any, x: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """`np.interp`, with each `x` in the segment that ends at `end`, and the same bits on every machine."""
    end = np.clip(end, 1, len(xs) - 1)
    width = xs[end] - xs[end - 1]
    share = np.clip((x - xs[end - 1]) / np.where(width == 0, 1.0, width), 0.0, 1.0)
    return np.minimum(ys[end - 1] + share * (ys[end] - ys[end - 1]), ys[end])
