"""Prediction intervals, by conformalised quantile regression on held-out errors."""

from __future__ import annotations

import math
from dataclasses import replace

from ...collective.groups import RowGroups
from ...formulas.maths import exp, log
from ...losses.names import LossConfig
from ...model.forest import Forest
from ..candidates import Search, search_for
from ..problem import Outcome, Problem
from ..search import validate
from .stages import for_spread, in_every_row, rescaled

_SMALLEST_ERROR = 1e-3  # of the typical radius, so that an exact prediction has a logarithm
_POWERS = (1.0, 0.75, 0.5, 0.25)  # a noisy quantile model gives narrower intervals when it is damped
_MANY_ROWS = 20_000  # from here on, five folds lose too little to matter


def train_intervals(problem: Problem, coverage: float) -> tuple[Outcome, Forest, float]:
    """The model of the centre, and a forest and a factor: the radius is that times exp of its score."""
    backend, config, n_rows = problem.backend, problem.config, problem.train.total_rows
    if problem.train.loss.n_labels != 1:
        raise ValueError("Intervals need a y with one column.")
    _level(n_rows, coverage)
    problem, parts = problem.with_units(), 10 if n_rows < _MANY_ROWS else 5
    candidates = [config.resolve()] if config.rounds else search_for(config, n_rows).candidates
    centre, _, held_out, score, _ = validate(problem, Search(candidates, parts, parts))
    rows = problem.train.take(held_out)
    error = abs(rows.target - centre.forest.link.predict(backend, score))
    everyone, level = RowGroups.single(backend, rows.n_rows), _level(rows.total_rows, coverage)

    # A quantile of the log of the error is the log of its quantile, and lets widths vary by factors.
    typical = float(everyone.quantiles(error[0, :], rows.weight, level)[0]) or rows.mean(0, error[0, :])
    (target,) = backend.elementwise(log.program, error / (typical or 1.0) + _SMALLEST_ERROR)
    target = in_every_row(problem, held_out, target)
    config = replace(for_spread(config), loss=LossConfig(loss="quantile", quantile=coverage))
    search = Search([search_for(config, n_rows).candidates[:2][-1]], parts, parts)
    spread, _, _, score, _ = validate(problem.with_rows(config, target=target), search)

    def calibrated(power: float) -> tuple[float, float, float]:
        """The mean radius, the power, and the least factor with which the held-out rows are covered."""
        (radius,) = backend.elementwise(exp.program, power * score[0, :])
        factor = float(everyone.quantiles(error[0, :] / radius, rows.weight, level)[0])
        return factor * rows.mean(0, radius), power, factor

    _, power, factor = min(map(calibrated, _POWERS))
    return centre, rescaled(spread.forest, power), factor


def _level(n: int, coverage: float) -> float:
    """The quantile of `n` held-out errors that a new one stays within."""
    rank = math.ceil((n + 1) * coverage - 1e-9)
    if rank > n or n < 5:
        needed = max(5, math.ceil(coverage / (1 - coverage) - 1e-9))
        raise ValueError(
            f"coverage={coverage} needs at least {needed} held-out samples, but has {n} sample(s)."
        )
    return (rank - 0.5) / n
