"""What a quick model leaves unexplained in a sample of rows, and how much of that some cells explain."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...collective.rows import gather_values
from ...formulas.sums import ordered_sum
from ...training.config import Candidate
from ...training.loop import run
from ...training.objective import Objective
from ..problem import Problem

_PILOT = Candidate(learning_rate=0.25, reg_lambda_factor=10, robust_rows=5.0)
_PILOT_ROUNDS = 40
_MOST_OUTPUTS, _OUTPUTS_LOOKED_AT = 3, 16
_CLIP = 4.0  # deviations
_PRIOR_ROWS = 5  # shrink a cell's mean


class Pilot(NamedTuple):
    residuals: np.ndarray  # (outputs, sample rows), centred, and of about unit variance
    columns: list[int]  # those that its trees could use, by descending gain


def run_pilot(
    problem: Problem, train: Objective, depth: int, derived: tuple[int, ...], places: np.ndarray
) -> Pilot:
    """`places` are those of the shard's rows that are in the sample."""
    backend, schema = problem.backend, problem.data.schema
    booster = problem.booster(replace(_PILOT, max_depth=depth, derived=derived), [train, *problem.held_out])
    run(booster, _PILOT_ROUNDS, [])
    forest, now = booster.forest(), train.gradients(booster.score)
    split = forest.feature >= 0
    gain = np.bincount(
        schema.column_of_feature[forest.feature[split]], forest.gain[split], len(schema.origins)
    )
    columns = [*range(len(schema.columns)), *(len(schema.columns) + place for place in derived)]
    placement, count = problem.deriver.placement, min(train.n_outputs, _OUTPUTS_LOOKED_AT)
    residuals = [
        _standardised(gather_values(backend, placement, places, now.weighted_derivatives(int(output))[0]))
        for output in np.arange(count) * train.n_outputs // count
    ]
    if train.loss.link.probabilities:  # the classes in which most is left to learn
        residuals.sort(key=lambda found: -found[0])
    kept = np.stack([values for _, values in residuals[:_MOST_OUTPUTS]])
    return Pilot(kept, sorted(columns, key=lambda number: -gain[number]))


def _standardised(values: np.ndarray) -> tuple[float, np.ndarray]:
    """Their spread, and the values in units of it."""
    largest = float(np.abs(values).max()) or 1.0
    values = values / largest
    values -= float(ordered_sum(values)) / len(values)
    spread = math.sqrt(float(ordered_sum(values * values)) / len(values))
    values = np.clip(values / (spread or 1.0), -_CLIP, _CLIP)
    return spread * largest, values - float(ordered_sum(values)) / len(values)


def rough_agreement(cell: np.ndarray, residuals: np.ndarray) -> float:
    """A quicker guide to `agreement`."""
    size = np.bincount(cell)
    squares = sum(np.square(np.bincount(cell, own)) for own in residuals)
    return float(ordered_sum((squares - len(residuals) * size) / (size + _PRIOR_ROWS)))


def agreement(cell: np.ndarray, residuals: np.ndarray) -> float:
    """How far the residuals of different rows agree within the rows' cells, in standard errors."""
    weight, excess, variance = 1 / (np.bincount(cell) + _PRIOR_ROWS), 0.0, 0.0
    for own in residuals:
        square = own * own
        first, second, fourth = (np.bincount(cell, values) for values in (own, square, square * square))
        excess += float(ordered_sum(weight * (first * first - second)))
        variance += 2 * float(ordered_sum(weight * weight * (second * second - fourth)))
    return excess / math.sqrt(variance) if variance > 0 else 0.0


def without_means(cell: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    size = np.bincount(cell) + _PRIOR_ROWS
    return np.stack([own - (np.bincount(cell, own) / size)[cell] for own in residuals])
