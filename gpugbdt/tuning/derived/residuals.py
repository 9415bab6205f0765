"""A pilot model's residuals in a sample of rows, and tests of whether a partition explains them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...collective.rows import gather_values, local_indices
from ...formulas.sums import ordered_sum
from ...training.config import Hyperparameters
from ...training.gradients import Gradients
from ...training.loop import run
from ..boosting import new_booster, tree_parameters
from ..training_set import TrainingSet

_PILOT = Hyperparameters(learning_rate=0.3, max_depth=2, reg_lambda_factor=10, robust_rows=5.0)
_PILOT_ROUNDS = 32
_MAX_OUTPUTS, _OUTPUTS_LOOKED_AT = 3, 16
_CLIP = 4.0  # standard deviations
_PRIOR_ROWS = 5  # shrink a cell's mean


class Pilot(NamedTuple):
    """For a sample of rows. Each array is (outputs, rows), centred, and of about unit variance."""

    residuals: np.ndarray
    targets: np.ndarray  # the residuals before any tree
    columns: list[int]  # all of them, by descending gain

    def of_rows(self, rows: slice) -> Pilot:
        return Pilot(self.residuals[:, rows], self.targets[:, rows], self.columns)


def run_pilot(ts: TrainingSet, rows: np.ndarray) -> Pilot:
    """`rows` are the global indices of the sample."""
    schema, train, placement = ts.data.schema, ts.train, ts.data.sets[0].placement
    assert placement is not None
    indices = local_indices(placement, rows)
    hyper = replace(_PILOT, derived=tuple(range(len(schema.derived))))
    booster = new_booster(ts, hyper, tree_parameters(ts, hyper), ts.objectives)
    run(booster, _PILOT_ROUNDS, [])
    forest = booster.forest()
    split = forest.feature >= 0
    gain = np.bincount(
        schema.column_of_feature[forest.feature[split]], forest.gain[split], len(schema.origins)
    )

    def sampled(now: Gradients, output: int) -> tuple[float, np.ndarray]:
        return _standardised(
            gather_values(ts.backend, placement, indices, now.weighted_derivatives(output)[0])
        )

    first, last = train.gradients(train.start_scores(ts.base)), train.gradients(booster.score)
    count = min(train.n_outputs, _OUTPUTS_LOOKED_AT)
    residuals = {k: sampled(last, k) for k in (np.arange(count) * train.n_outputs // count).tolist()}
    outputs = list(residuals)
    if train.loss.link.probabilities:  # the classes in which most is left to learn
        outputs.sort(key=lambda k: -residuals[k][0])
    return Pilot(
        np.stack([residuals[k][1] for k in outputs[:_MAX_OUTPUTS]]),
        np.stack([sampled(first, k)[1] for k in outputs[:_MAX_OUTPUTS]]),
        np.argsort(-gain, kind="stable").tolist(),
    )


def _standardised(values: np.ndarray) -> tuple[float, np.ndarray]:
    """Their spread, and the values in units of it."""
    largest = float(np.abs(values).max()) or 1.0
    values = values / largest
    values -= float(ordered_sum(values)) / len(values)
    spread = math.sqrt(float(ordered_sum(values * values)) / len(values))
    values = np.clip(values / (spread or 1.0), -_CLIP, _CLIP)
    return spread * largest, values - float(ordered_sum(values)) / len(values)


def rough_agreement(cell: np.ndarray, residuals: np.ndarray) -> float:
    """A quicker approximation of `agreement`, for making a shortlist."""
    size = np.bincount(cell)
    squares = sum(np.square(np.bincount(cell, own)) for own in residuals)
    return float(ordered_sum((squares - len(residuals) * size) / (size + _PRIOR_ROWS)))


def agreement(cell: np.ndarray, residuals: np.ndarray) -> float:
    """The covariance of residuals between different rows of the same cell, in standard errors."""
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
