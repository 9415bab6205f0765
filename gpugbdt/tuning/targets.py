"""Corrections that depend on the target: for its outliers, its total, and its units."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..collective.groups import RowGroups
from ..collective.reductions import exact_sum, peak
from ..data import FENCE, prediction_source
from ..formulas.maths import log
from ..model.forest import Forest
from ..training.boosting import add_trees
from .evidence import confidence
from .training_set import TrainingSet, loss_scales, with_objectives, with_target

_OUTLIER_SHARE = 0.25  # of the variance. Outliers that hold less do not hide the signal


def without_outliers(ts: TrainingSet) -> tuple[TrainingSet, float] | None:
    """The set with its far outliers clipped, and as much of the mean that this removes as is not chance.

    None unless outliers hold much of the variance of a single target. Its loss must be the squared error
    or, with no offset, the Poisson, gamma or Tweedie loss.
    """
    backend, rows = ts.backend, ts.train
    if not (rows.loss.quadratic or (predicts_amounts(ts) and rows.offset is None)) or rows.n_outputs > 1:
        return None
    signed = rows.residuals(0) - float(rows.quantiles(np.array([0.5]))[0])
    reach = FENCE * float(RowGroups.single(backend, rows.n_rows).quantiles(abs(signed), rows.weight, 0.9)[0])
    if not 0 < reach < peak(backend, signed):
        return None
    excess = signed - backend.xp.clip(signed, -reach, reach)
    if rows.mean(0, excess * excess) < _OUTLIER_SHARE * rows.mean(0, signed * signed):
        return None
    mean, weighted = rows.mean(0, excess), excess if rows.weight is None else excess * rows.weight
    clipped = with_objectives(ts, [replace(rows, target=rows.target - excess)])
    if not rows.loss.quadratic:  # an amount's total is balanced afterwards
        return clipped, 0.0
    return clipped, mean * confidence(backend, weighted if mean > 0 else -weighted)


def predicts_amounts(ts: TrainingSet) -> bool:
    return ts.train.loss.name in ("poisson", "gamma", "tweedie")


def balancing_shift(ts: TrainingSet, forest: Forest) -> np.ndarray:
    """What to add to the raw scores so that the training rows' predictions add up to their targets.

    Boosting under a log link falls short of the total, by up to a fifth under Tweedie's loss.
    """
    backend, xp, rows = ts.backend, ts.backend.xp, ts.train
    source = prediction_source(ts.data.sets[0], ts.data.schema)
    predicted = forest.link.predict(
        backend, add_trees(backend, forest, source, rows.start_scores(forest.base))
    )
    weight, ratios = 1.0 if rows.weight is None else rows.weight, np.ones(rows.n_outputs)
    for k in range(rows.n_outputs):
        known = ~xp.isnan(rows.target[k, :])
        actual, expected = (
            xp.where(known, values[k, :] * weight, 0.0) for values in (rows.target, predicted)
        )
        if total := float(exact_sum(backend, expected)):
            # A row that exceeds the whole predicted total is taken for a mistyped one.
            shortfall = xp.where(actual - expected > total, 0.0, actual - expected)
            ratios[k] += float(exact_sum(backend, shortfall)) / total
    return log(np.where(ratios > 0, ratios, 1.0))


def shifted(forest: Forest, shift: np.ndarray | float) -> Forest:
    return replace(forest, base=forest.base + shift)


def one_target(ts: TrainingSet, k: int) -> TrainingSet:
    rows = ts.data.sets[0]
    offset = rows.offset if rows.offset is None or rows.offset.shape[0] == 1 else rows.offset[k : k + 1, :]
    return with_target(ts, rows.target[k : k + 1, :], offset)


def can_scale(ts: TrainingSet) -> bool:
    """Whether other units for the targets give the same model, in those units."""
    config = ts.config
    in_units = config.reg_alpha or config.min_split_gain or config.max_delta_step or config.loss.huber_delta
    return ts.train.loss.homogeneous and not in_units


def with_equal_spreads(ts: TrainingSet) -> tuple[TrainingSet, np.ndarray]:
    """The set with each target divided by its spread, and those spreads.

    A tree with vector leaves adds up the targets' gains, so the largest target would choose every split.
    """
    spreads, rows = np.sqrt(1 / loss_scales(ts)), ts.data.sets[0]
    scale = ts.backend.asarray(spreads[:, None])
    return with_target(ts, rows.target / scale, None if rows.offset is None else rows.offset / scale), spreads
