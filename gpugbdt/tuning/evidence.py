"""The test of whether a gain on held-out rows is more than chance."""

from __future__ import annotations

import math

from ..backends.protocol import Backend
from ..backends.tables import Array
from ..collective.reductions import exact_sum, peak
from ..training.metrics.measures import losses
from .training_set import TrainingSet, loss_scales

# The best of many rounds gains about one standard error even on pure noise.
_CHANCE = 1.25
_LARGE_GAIN = 0.2  # of the loss. That is real even if a few rows account for it
_BIAS = 0.75  # predictions are biased if their mean error exceeds this share of their mean absolute error


def confidence(backend: Backend, gains: Array) -> float:
    """A paired test on each row's gain: from 0 at `_CHANCE` standard errors to 1 at one more."""
    if not (largest := peak(backend, gains)):
        return 0.0
    gains = gains / largest
    standard_errors = float(exact_sum(backend, gains)) / math.sqrt(exact_sum(backend, gains * gains))
    return min(max(standard_errors - _CHANCE, 0.0), 1.0)


def confidence_over_constant(ts: TrainingSet, rows: Array, best: Array, mean: Array) -> float:
    """Whether the `best` held-out scores of these rows beat a constant.

    The best of many candidates is lucky too, so a small gain must also show in the `mean` of their scores.
    """
    backend, held_out = ts.backend, ts.train.take(rows)
    factor = backend.asarray(loss_scales(ts)[:, None])
    scores = held_out.start_scores(ts.base), best, mean
    before, *afters = (losses(held_out, held_out.loss, score) * factor for score in scores)
    gains = [sum(before[k, :] - after[k, :] for k in range(before.shape[0])) for after in afters]
    large = abs(float(exact_sum(backend, before))) * (_LARGE_GAIN + 3 / held_out.total_rows)
    return 1.0 if exact_sum(backend, gains[0]) > large else min(confidence(backend, g) for g in gains)


def is_biased(ts: TrainingSet, rows: Array, score: Array) -> bool:
    """Whether the errors of these held-out scores mostly have one sign, for some output."""
    gradients = ts.train.take(rows).gradients(score)
    errors = (gradients.weighted_derivatives(k)[0] for k in range(score.shape[0]))
    sums = ((float(exact_sum(ts.backend, e)), float(exact_sum(ts.backend, abs(e)))) for e in errors)
    return any(abs(signed) > _BIAS * absolute for signed, absolute in sums)
