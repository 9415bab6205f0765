"""Calibrates a survival model's curves on held-out scores.

The mean curve comes from all the training rows, without the model: it is the Kaplan-Meier estimate, or
Turnbull's where events lie in intervals. Each knot in time then gets the level at which the held-out rows'
curves have that mean. Kaplan-Meier is biased if censoring depends on the risk, so the model's own risks are
used to correct each hazard.

Rows are reduced to integer sums by knot and by bin of the score, and the rest runs on the host.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from ...backends.tables import Array
from ...collective.groups import RowGroups
from ...collective.reductions import anywhere, peak, weighted_mean
from ...collective.risk_sets import event_times, threaded_searchsorted
from ...formulas.maths import exp, log
from ...formulas.sums import ordered_sum
from ...losses.errors import ERRORS
from ...model.curves import Curves, interpolate
from ...training.survival import SurvivalObjective

_KNOTS = 128
_BIN_WIDTH, _MAX_BINS = 0.25, 256  # of the scores, in units of the errors
_GRID, _REACH = 256, 20.0  # the levels at which the mean curve is tabulated, and how far beyond the scores
_TURNBULL_SWEEPS = 20  # more would only fit noise
_CORRECTIONS = 3  # for censoring that depends on the risk. One is enough for comparing slopes
_PRIOR_ROWS = 2.0  # average survivors added to each risk set, since few held-out rows may reach a late knot
# The range and the prior's deviation of the slope, relative to the loss's own, for tables with few events.
_SLOPES, _SLOPE_DEVIATION = (0.1, 4.0), 0.3
_MIN_GAIN = 3.0  # in log likelihood, to replace the loss's own errors. Less than this is often noise
_FAR = 300.0  # the outer knots, as logs of their ratios to the first and the last time


def calibrated(
    train: SurvivalObjective, scored: SurvivalObjective, score: Array, errors: str, scale: float | None
) -> Curves:
    """`score` is of the `scored` rows. Beyond the last time seen, curves follow a `scale`, or stay level."""
    knots, unit = _knots(train), 1.0 / (scale or 1.0)
    table = _Table(scored, score[0, :], knots, _observed_odds(train, knots), unit)
    units = {name: unit * other.deviation / ERRORS[errors].deviation for name, other in ERRORS.items()}
    # Try each distribution of errors, since hazards need not be proportional.
    fits = {name: table.best_slope(name, units[name]) for name in ERRORS}
    errors = min(fits, key=lambda name: fits[name][1] + _MIN_GAIN * (name != errors))
    slope = fits[errors][0]
    levels, rise = table.curves(errors, slope, _CORRECTIONS).levels, _FAR * units[errors]
    times = np.r_[knots[0] * exp(-_FAR), knots, knots[-1] * exp(_FAR)]
    levels = np.r_[levels[0] - rise, levels, levels[-1] + (rise if scale else 0.0)]
    return Curves(errors, slope, times, levels)


def _knots(train: SurvivalObjective) -> np.ndarray:
    """Quantiles of the events' times, and the last time seen. A heavily tied time comes twice, as a jump."""
    backend, times = train.backend, train.times
    sample = event_times(backend, train.placement, times.upper, times.event)
    distinct, counts = np.unique(sample, return_counts=True)
    shared = distinct[counts > max(len(sample) / (2 * _KNOTS), 1)]
    quantiles = sample[np.arange(_KNOTS + 1) * (len(sample) - 1) // _KNOTS]
    knots = np.unique(np.r_[quantiles, shared, max(sample[-1], peak(backend, times.lower))])
    return knots if anywhere(backend, times.in_interval) else np.sort(np.r_[knots, shared])


class _Cells(NamedTuple):
    """Each row's event lies between two knots, counted from 1. For a censored row, `by` is past the last."""

    after: Array
    by: Array

    @staticmethod
    def of(rows: SurvivalObjective, knots: np.ndarray) -> _Cells:
        backend, xp = rows.backend, rows.backend.xp
        ends = np.where(np.diff(knots, append=np.inf) == 0, np.nextafter(knots, -1.0), knots)
        by = threaded_searchsorted(backend, ends, rows.times.upper, "left") + 1
        nearest = threaded_searchsorted(
            backend, 0.5 * (knots + np.r_[0.0, knots[:-1]]), rows.times.lower, "right"
        )
        return _Cells(xp.where(rows.times.lower == rows.times.upper, by - 1, xp.minimum(nearest, by - 1)), by)


def _weights(rows: SurvivalObjective, first: Array, second: Array, shape: tuple[int, int]) -> np.ndarray:
    """The rows' weight by two indices, in units of an average row's."""
    xp = rows.backend.xp
    weight = xp.ones(rows.n_rows, dtype=xp.float64) if rows.weight is None else rows.weight
    cell = xp.astype(first * shape[1] + second, xp.int32)
    sums = RowGroups(rows.backend, cell, math.prod(shape)).sums(weight)
    return sums.reshape(shape) * (rows.total_rows / math.fsum(sums[sums > 0].tolist()))


def _tail_sums(weights: np.ndarray) -> np.ndarray:
    return np.cumsum(weights[::-1], axis=0)[::-1]


def _observed_odds(train: SurvivalObjective, knots: np.ndarray) -> np.ndarray:
    """For each knot, the odds of an event by then, among the rows at risk since the one before."""
    n = len(knots)
    weights = _weights(train, *_Cells.of(train, knots), (n + 1, n + 2))
    censored, certain = weights[1:, -1], weights.diagonal(1)[:n]
    after, by = np.nonzero(np.triu(weights[:, :-1], 2))
    mass = np.diff(knots, prepend=0.0) / (knots[-1] or 1.0)
    for _ in range(_TURNBULL_SWEEPS if len(after) else 1):
        # An event whose interval spans several cells is shared among them, by their masses.
        running = np.r_[0.0, np.cumsum(mass := mass + 1e-9)]
        each = weights[after, by] / (running[by] - running[after])
        spanning = np.cumsum(np.bincount(after, each, n + 1) - np.bincount(by, each, n + 1))[:n]
        events = certain + mass * np.maximum(spanning, 0.0)
        at_risk = _tail_sums(events + censored)
        # Keep the curve above 0 even if the last few rows at risk all had their event.
        odds = events / np.maximum(at_risk - events, np.maximum(at_risk / (1 + 2 * at_risk), 1e-300))
        mass = odds * _mean_curve(odds)
    return odds


def _mean_curve(odds: np.ndarray) -> np.ndarray:
    return np.cumprod(1.0 / (1.0 + odds))


class _Table:
    """The scored rows, by knot and by bin of the score."""

    def __init__(
        self, rows: SurvivalObjective, score: Array, knots: np.ndarray, odds: np.ndarray, slope: float
    ) -> None:
        self.rows, self.cells, self.knots, self.odds = rows, _Cells.of(rows, knots), knots, odds
        backend, xp, n = rows.backend, rows.backend.xp, len(knots)
        centre = peak(backend, score)
        low, high = centre - peak(backend, centre - score), peak(backend, score + centre) - centre
        n_bins = min(math.ceil((high - low) * slope / _BIN_WIDTH), _MAX_BINS) + 1
        width = (high - low) / max(n_bins - 1, 1) or 1.0
        self.risks = low + width * np.arange(n_bins)
        self.bin = xp.clip(xp.astype(xp.round((score - low) / width), xp.int64), 0, n_bins - 1)
        after, by = self.cells
        censored = by > n
        last = xp.where(censored, after, (after + by + 1) // 2)  # the last cell in which a row is at risk
        both = _weights(rows, xp.where(censored, last + (n + 1), last), self.bin, (2 * n + 2, n_bins))
        at_risk, self.censored = _tail_sums(both[: n + 1] + both[n + 1 :]), both[n + 1 : -1]
        self.shares, self.at_risk = at_risk[0] / ordered_sum(at_risk[0]), at_risk[1:]

    def _survival(self, curves: Curves) -> np.ndarray:
        """(levels, bins)."""
        backend = self.rows.backend
        return backend.to_host(curves.survival(backend, backend.asarray(self.risks), curves.levels)).T

    def _survival_from_start(self, curves: Curves) -> np.ndarray:
        """(1 + knots, bins), from before the first knot."""
        return np.vstack([np.ones(len(self.risks)), np.maximum(self._survival(curves), 1e-200)])

    def curves(self, errors: str, slope: float, corrections: int = 1) -> Curves:
        """The curves, at the inner knots, whose mean is the observed one after correcting for censoring."""
        low, high = -_REACH - slope * self.risks[-1], _REACH - slope * self.risks[0]
        grid = low + (high - low) / _GRID * np.arange(_GRID + 1)
        curves = Curves(errors, slope, self.knots, grid)
        fall = np.maximum.accumulate(-ordered_sum(self._survival(curves) * self.shares))
        odds = self.odds
        for sweep in range(corrections + 1):
            if sweep:
                odds = self.odds * self._corrections(self._survival_from_start(curves))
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
        """The likeliest slope, under a prior around the loss's own, which is `unit`; and its loss."""

        def loss(factor: float) -> float:
            deviations = (factor - 1.0) / _SLOPE_DEVIATION
            return self._loss(errors, factor * unit) + 0.5 * deviations * deviations

        best = minimize_scalar(loss, bounds=_SLOPES, method="bounded", options={"xatol": 0.01})
        return float(best.x) * unit, float(best.fun)

    def _loss(self, errors: str, slope: float) -> float:
        """Minus the log of the chance that each row's event lies in its cells."""
        backend, n_bins = self.rows.backend, len(self.risks)
        table = backend.asarray(
            np.r_[self._survival_from_start(self.curves(errors, slope)).ravel(), np.zeros(n_bins)]
        )
        before, after = (backend.look_up(table, cell * n_bins + self.bin) for cell in self.cells)
        (values,) = backend.elementwise(log.program, before - after + 1e-9)  # an eval set may hold any time
        return -weighted_mean(backend, values, self.rows.weight) * self.rows.total_rows
