"""Prediction intervals, by conformalised quantile regression on held-out errors."""

from __future__ import annotations

import math

from ...backends.tables import Array
from ...collective.groups import RowGroups
from ...formulas.maths import exp, log
from ...losses.names import LossConfig
from ...model.forest import Forest
from ..automatic import train_with_held_out
from ..boosting import Fit
from ..holdout import choose_holdout
from ..training_set import TrainingSet, with_target
from .calibration import Parameter
from .future import widened_in_future
from .stages import fit_spread, in_every_row, rescaled, spread_settings

_SMALLEST_ERROR = 1e-3  # of the typical radius, so that an exact prediction has a logarithm
_POWERS = (1.0, 0.75, 0.5, 0.25)  # a noisy quantile model gives narrower intervals when it is damped
_MANY_ROWS = 20_000  # from here on, five folds lose too little beside ten to matter


def train_intervals(ts: TrainingSet, coverage: float) -> tuple[TrainingSet, Fit, Forest, float]:
    """The fit of the centre, and a forest and a factor: the radius is the factor times exp of its score."""
    backend, n_rows = ts.backend, ts.train.total_rows
    if ts.train.loss.n_labels != 1:
        raise ValueError("Intervals need a y with one column.")
    _level(n_rows, coverage)
    n_splits = 10 if n_rows < _MANY_ROWS else 5
    ts, centre = train_with_held_out(ts, 1.0, n_splits)
    assert centre.held_out
    rows = ts.train.take(centre.held_out.rows)
    error = abs(rows.target - centre.forest.link.predict(backend, centre.held_out.score))
    everyone, level = RowGroups.single(backend, rows.n_rows), _level(rows.total_rows, coverage)

    # A quantile of the log of the error is the log of its quantile, and lets widths vary by factors.
    typical = float(everyone.quantiles(error[0, :], rows.weight, level)[0]) or rows.mean(0, error[0, :])
    (target,) = backend.elementwise(log.program, error / (typical or 1.0) + _SMALLEST_ERROR)
    settings = spread_settings(ts.config) | {"loss": LossConfig(loss="quantile", quantile=coverage)}
    errors = with_target(ts, in_every_row(ts, centre.held_out, target), None, **settings)
    spread = fit_spread(errors, choose_holdout(ts, 1.0))
    every_score = Parameter.of(errors, spread).score
    score = backend.xp.take(every_score, centre.held_out.rows, axis=1)

    def calibrated(power: float) -> tuple[float, float, float]:
        """The mean radius, the power, and the least factor with which the held-out rows are covered."""
        (radius,) = backend.elementwise(exp.program, power * score[0, :])
        factor = float(everyone.quantiles(error[0, :] / radius, rows.weight, level)[0])
        return factor * rows.mean(0, radius), power, factor

    _, power, factor = min(map(calibrated, _POWERS))

    def covers(past: Array, forecast: Array, shift: float) -> Array:
        target, own = (backend.xp.take(values[0, :], past) for values in (ts.train.target, every_score))
        (radius,) = backend.elementwise(exp.program, power * own + shift)
        return abs(target - centre.forest.link.predict(backend, forecast)[0, :]) <= factor * radius

    return ts, centre, widened_in_future(ts, centre, rescaled(spread.forest, power), covers, coverage), factor


def _level(n: int, coverage: float) -> float:
    """The quantile of `n` held-out errors that a new one stays within."""
    rank = math.ceil((n + 1) * coverage - 1e-9)
    if rank > n or n < 5:
        needed = max(5, math.ceil(coverage / (1 - coverage) - 1e-9))
        raise ValueError(
            f"coverage={coverage} needs at least {needed} held-out samples, but has {n} sample(s)."
        )
    return (rank - 0.5) / n
