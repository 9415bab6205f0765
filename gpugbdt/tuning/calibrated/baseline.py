"""Calibrates a survival model's curves on the scores of rows that stand for new ones.

The mean curve is first estimated from all the training rows, without the model: by Kaplan and Meier's rule,
or Turnbull's where events lie in intervals. Each knot then gets the level at which the scored rows' curves
have that mean. If risky rows are censored sooner or later than others, those still at risk are not typical
of the survivors, and the model says by how much to correct each hazard.

Rows enter only through integer sums by knot and by bin of the score, so the rest is small, and on the host.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from ...backends.tables import Array
from ...collective.groups import RowGroups
from ...collective.reductions import anywhere, peak, weighted_mean
from ...collective.risk_sets import event_times, places_among
from ...formulas.maths import exp, log
from ...formulas.sums import ordered_sum
from ...losses.errors import ERRORS
from ...model.curves import Curves, interpolate
from ...training.survival import SurvivalObjective

_KNOTS, _EVEN_KNOTS = 128, 32
_BIN_WIDTH, _MOST_BINS = 0.125, 512  # of the scores, in units of the errors
_GRID, _REACH = 512, 20.0  # the levels at which the mean curve is tabulated, and how far beyond the scores
_TURNBULL_SWEEPS, _SWEEPS = 20, 4  # more of the first would only fit noise
_PRIOR_ROWS = 2.0  # typical survivors that join those at risk, so that the last few cannot sway a correction
_SLOPES, _SLOPE_DEVIATION = (0.1, 4.0), 0.3  # the range and the prior of a slope, over the loss's own
_EVIDENCE = 3.0  # the gain in log likelihood for which held-out rows may choose other errors
_FAR = 300.0  # the outer knots, as logs of their ratios to the first and the last time


def calibrated(
    train: SurvivalObjective, scored: SurvivalObjective, score: Array, errors: str, scale: float | None
) -> Curves:
    """`score` is of the `scored` rows. Beyond the last time seen, curves follow a `scale`, or stay level."""
    knots, unit, held_out = _knots(train), 1.0 / (scale or 1.0), scored is not train
    cells = _Cells.of(train, knots)
    odds, cells = _observed_odds(train, cells, knots), _Cells.of(scored, knots) if held_out else cells
    table = _Table(scored, cells, score[0, :], knots, odds, unit)
    units = {name: unit * other.deviation / ERRORS[errors].deviation for name, other in ERRORS.items()}
    slope = unit
    if held_out:
        # Under other errors than the loss's, the effect of a risk fades with time, or lasts longer.
        fits = {name: table.best_slope(name, units[name]) for name in ERRORS}
        errors = min(fits, key=lambda name: fits[name][1] + _EVIDENCE * (name != errors))
        slope = fits[errors][0]
    levels, rise = table.curves(errors, slope).levels, _FAR * units[errors]
    times = np.r_[knots[0] * exp(-_FAR), knots, knots[-1] * exp(_FAR)]
    levels = np.r_[levels[0] - rise, levels, levels[-1] + (rise if scale else 0.0)]
    return Curves(errors, slope, times, levels)


def _knots(train: SurvivalObjective) -> np.ndarray:
    """Quantiles of the events' times, and even steps to the last time seen. A time of many comes twice."""
    backend, times = train.backend, train.times
    sample = event_times(backend, train.placement, times.upper, times.event)
    distinct, counts = np.unique(sample, return_counts=True)
    shared = distinct[counts > max(len(sample) / (2 * _KNOTS), 1)]
    quantiles = sample[np.arange(_KNOTS + 1) * (len(sample) - 1) // _KNOTS]
    last = max(sample[-1], peak(backend, times.lower))
    even = last / _EVEN_KNOTS * np.arange(1, _EVEN_KNOTS + 1)  # late events are few, but each counts for much
    knots = np.unique(np.r_[quantiles, shared, even[even >= sample[0]]])
    return knots if anywhere(backend, times.in_interval) else np.sort(np.r_[knots, shared])


class _Cells(NamedTuple):
    """Each row's event comes after so many knots, and by so many. One more than all means that none came."""

    after: Array
    by: Array

    @staticmethod
    def of(rows: SurvivalObjective, knots: np.ndarray) -> _Cells:
        backend, xp = rows.backend, rows.backend.xp
        ends = np.where(np.diff(knots, append=np.inf) == 0, np.nextafter(knots, -1.0), knots)
        by = places_among(backend, ends, rows.times.upper, "left") + 1
        nearest = places_among(backend, 0.5 * (knots + np.r_[0.0, knots[:-1]]), rows.times.lower, "right")
        return _Cells(xp.where(rows.times.lower == rows.times.upper, by - 1, xp.minimum(nearest, by - 1)), by)


def _weights(rows: SurvivalObjective, first: Array, second: Array, shape: tuple[int, int]) -> np.ndarray:
    """The rows' weight by two indices, in units of an average row's."""
    xp = rows.backend.xp
    weight = xp.ones(rows.n_rows, dtype=xp.float64) if rows.weight is None else rows.weight
    cell = xp.astype(first * shape[1] + second, xp.int32)
    sums = RowGroups(rows.backend, cell, math.prod(shape)).sums(weight)
    return sums.reshape(shape) * (rows.total_rows / math.fsum(sums[sums > 0].tolist()))


def _from_here(weights: np.ndarray) -> np.ndarray:
    return np.cumsum(weights[::-1], axis=0)[::-1]


def _observed_odds(train: SurvivalObjective, cells: _Cells, knots: np.ndarray) -> np.ndarray:
    """For each knot, the odds of an event by then, among the rows at risk since the one before."""
    n = len(knots)
    weights = _weights(train, *cells, (n + 1, n + 2))
    censored, certain = weights[1:, -1], weights.diagonal(1)[:n]
    after, by = np.nonzero(np.triu(weights[:, :-1], 2))
    mass = np.diff(knots, prepend=0.0) / (knots[-1] or 1.0)
    for _ in range(_TURNBULL_SWEEPS if len(after) else 1):
        # An event whose interval spans several cells is shared among them, by their masses.
        running = np.r_[0.0, np.cumsum(mass := mass + 1e-9)]
        each = weights[after, by] / (running[by] - running[after])
        spanning = np.cumsum(np.bincount(after, each, n + 1) - np.bincount(by, each, n + 1))[:n]
        events = certain + mass * np.maximum(spanning, 0.0)
        at_risk = _from_here(events + censored)
        # That the last few rows all had their event does not show that every new one will.
        odds = events / np.maximum(at_risk - events, np.maximum(at_risk / (1 + 2 * at_risk), 1e-300))
        mass = odds * _mean_curve(odds)
    return odds


def _mean_curve(odds: np.ndarray) -> np.ndarray:
    return np.cumprod(1.0 / (1.0 + odds))


class _Table:
    """The scored rows, by knot and by bin of the score."""

    def __init__(
        self, rows: SurvivalObjective, cells: _Cells, score: Array, knots: np.ndarray, odds: np.ndarray,
        slope: float,
    ) -> None:  # fmt: skip
        self.rows, self.cells, self.knots, self.odds = rows, cells, knots, odds
        backend, xp, n = rows.backend, rows.backend.xp, len(knots)
        centre = peak(backend, score)
        low, high = centre - peak(backend, centre - score), peak(backend, score + centre) - centre
        n_bins = min(math.ceil((high - low) * slope / _BIN_WIDTH), _MOST_BINS) + 1
        width = (high - low) / max(n_bins - 1, 1) or 1.0
        self.risks = low + width * np.arange(n_bins)
        self.bin = xp.clip(xp.astype(xp.round((score - low) / width), xp.int64), 0, n_bins - 1)
        after, by = cells
        censored = by > n
        last = xp.where(censored, after, (after + by + 1) // 2)  # the last cell in which a row is at risk
        both = _weights(rows, xp.where(censored, last + (n + 1), last), self.bin, (2 * n + 2, n_bins))
        at_risk, self.censored = _from_here(both[: n + 1] + both[n + 1 :]), both[n + 1 : -1]
        self.shares, self.at_risk = at_risk[0] / ordered_sum(at_risk[0]), at_risk[1:]

    def _survival(self, curves: Curves) -> np.ndarray:
        """(levels, bins)."""
        backend = self.rows.backend
        return backend.to_host(curves.survival(backend, backend.asarray(self.risks), curves.levels)).T

    def _outliving(self, curves: Curves) -> np.ndarray:
        """(1 + knots, bins), from before the first knot."""
        return np.vstack([np.ones(len(self.risks)), np.maximum(self._survival(curves), 1e-200)])

    def curves(self, errors: str, slope: float) -> Curves:
        """With only the inner knots."""
        low, high = -_REACH - slope * self.risks[-1], _REACH - slope * self.risks[0]
        grid = low + (high - low) / _GRID * np.arange(_GRID + 1)
        curves = Curves(errors, slope, self.knots, grid)
        fall = np.maximum.accumulate(-ordered_sum(self._survival(curves) * self.shares))
        odds = self.odds
        for sweep in range(_SWEEPS):
            if sweep:
                odds = self.odds * self._corrections(self._outliving(curves))
            wanted = -_mean_curve(odds)
            curves = curves._replace(levels=interpolate(np.searchsorted(fall, wanted), wanted, fall, grid))
        return curves

    def _corrections(self, survival: np.ndarray) -> np.ndarray:
        """The model's odds of each cell's event among all survivors, over those among the rows at risk."""
        stays = np.minimum(survival[1:] / survival[:-1], 1.0)
        survivors = self.at_risk + survival[:-1] * np.cumsum(self.censored / survival[:-1], axis=0)
        survivors = survivors / np.maximum(ordered_sum(survivors), 1e-300)[:, None]
        among_all, among_seen = (
            (ordered_sum(rows * (1.0 - stays)) + 1e-12) / (ordered_sum(rows * stays) + 1e-12)
            for rows in (survivors, self.at_risk + _PRIOR_ROWS * survivors)
        )
        return among_all / among_seen

    def best_slope(self, errors: str, unit: float) -> tuple[float, float]:
        """And its loss. A few rows cannot move it far from `unit`, the loss's own."""

        def loss(factor: float) -> float:
            doubt = (factor - 1.0) / _SLOPE_DEVIATION
            return self._loss(errors, factor * unit) + 0.5 * doubt * doubt

        best = minimize_scalar(loss, bounds=_SLOPES, method="bounded", options={"xatol": 0.01})
        return float(best.x) * unit, float(best.fun)

    def _loss(self, errors: str, slope: float) -> float:
        """Minus the log of the chance that each row's event lies in its cells."""
        backend, n_bins = self.rows.backend, len(self.risks)
        table = backend.asarray(np.r_[self._outliving(self.curves(errors, slope)).ravel(), np.zeros(n_bins)])
        before, after = (backend.look_up(table, cell * n_bins + self.bin) for cell in self.cells)
        (values,) = backend.elementwise(log.program, before - after + 1e-9)  # an eval set may hold any time
        return -weighted_mean(backend, values, self.rows.weight) * self.rows.total_rows
