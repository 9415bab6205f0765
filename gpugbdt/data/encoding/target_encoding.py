"""Cross-fitted target statistics, which stand in for a categorical column with many levels.

A level's statistic is its mean of a summary of the `EncodingTarget`: centred, standardised, and shrunk
towards zero by an empirical Bayes prior. Prediction uses the mean of all training rows. A training row gets
that of the other folds, so that no tree can read the row's own target from it. A statistic that does not
predict the held-out folds is set to zero, since trees would fit its noise. The last feature is the level's
number of rows, which says how far to trust the others.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array
from ...collective.reductions import (
    count,
    exact_sum,
    fixed_point_scale,
    fixed_point_sums,
    peak,
    weighted_mean,
)
from ...formulas.sampling import mix
from ...formulas.sums import ordered_sum
from ..schema import Column
from .outcomes import EncodingTarget

FOLDS = 5
_STANDARD_ERRORS = 3.0  # about one column of pure noise in 700 gets this far
_FOLD_KEY = 1
# Statistics are multiples of this. It is far above rounding errors, so levels that tie still do when the
# target is rescaled, and sums of statistics are exact in any order.
_STEP = 2.0**-20


class Sums(NamedTuple):
    """Of one summary of the target, less its mean."""

    total: np.ndarray  # float64 (codes, FOLDS): the weighted sums
    weight: np.ndarray  # float64 (codes, FOLDS)
    squares: float  # the weighted sum of squares of all rows
    n_rows: int  # whose target is known


class Statistics(NamedTuple):
    whole: np.ndarray  # float64 (levels + 2, features), as in `Column`
    by_fold: np.ndarray  # float64 (levels + 2, FOLDS, features - 1): the means in the other folds
    rows: np.ndarray  # (levels + 2, FOLDS): the number of rows
    sums: Sequence[Sums]  # behind each mean


def training_table(found: Statistics, whole: np.ndarray) -> np.ndarray:
    """The training rows' features, (levels + 2, FOLDS, features). `whole` has those for prediction."""
    table = np.repeat(whole[:, None, :], FOLDS, axis=1)
    table[..., : found.by_fold.shape[2]] = found.by_fold
    # A level that has no rows in the other folds is treated as unseen.
    table[found.rows == found.rows.sum(axis=1, keepdims=True)] = whole[-1]
    return table


def hashed_folds(backend: Backend, keys: Array) -> Array:
    """Rows with the same integer key share a fold."""
    return backend.xp.astype(backend.elementwise(mix.program, _FOLD_KEY, keys)[0] % FOLDS, backend.xp.int32)


def target_statistics(
    outcomes: EncodingTarget,
    summaries: Sequence[str | float],
    entries: Sequence[Array],
    n_levels: Sequence[int],
    earlier: Sequence[Column | None],
) -> list[Statistics]:
    """For some columns, each given as `code * FOLDS + fold` of every training row.

    A continued fit gives the `earlier` columns. Their trees need the statistics, so those are not tested.
    """
    backend, n_rows = outcomes.backend, outcomes.placement.total
    xp, scale = backend.xp, fixed_point_scale(n_rows)

    def sums(values: Array) -> list[np.ndarray]:
        """Per column, (codes, folds) sums of values of magnitude at most 1."""
        return [
            fixed_point_sums(backend, values, scale, entry, (levels + 2) * FOLDS).reshape(-1, FOLDS) / scale
            for entry, levels in zip(entries, n_levels, strict=True)
        ]

    found = []
    ones = xp.ones(outcomes.target.shape[1], dtype=xp.float64)
    counts = sums(ones)
    for quantity in outcomes.quantities():
        known, weight = ~xp.isnan(quantity.values), quantity.weight
        n_known = count(backend, known)
        w = xp.where(known, ones if weight is None else weight / peak(backend, weight), 0.0)
        weights = counts if weight is None and n_known == n_rows else sums(w)
        for summary in summaries:
            y = xp.where(known, outcomes.summarised(quantity, summary), 0.0)
            residual = xp.where(known, y - (weighted_mean(backend, y, w) if n_known else 0.0), 0.0)
            residual = residual / (peak(backend, residual) or 1.0)
            squares = float(exact_sum(backend, residual * residual * w))
            found.append(
                [Sums(*own, squares, n_known) for own in zip(sums(residual * w), weights, strict=True)]
            )
    return [_statistics(*own) for own in zip(zip(*found, strict=True), counts, earlier, strict=True)]


def shrunk_means(total: np.ndarray, weight: np.ndarray, prior: float, sums: Sums) -> np.ndarray:
    """In standard deviations of the target, as if `prior` more rows of average weight had a value of 0."""
    if not sums.squares:
        return np.zeros(total.shape)
    all_weight = _sum(sums.weight)
    means = total / (np.maximum(weight, 0) + prior * all_weight / sums.n_rows)
    return np.rint(means / (math.sqrt(sums.squares / all_weight) * _STEP)) * _STEP + 0.0


def predicts(statistic: np.ndarray, held_out: np.ndarray, variance: np.ndarray | float) -> bool:
    """Whether out-of-fold statistics covary with the `held_out` residuals by more than chance.

    `variance` is that of each residual. It counts twice, because any two rows each predict the other.
    """
    error = math.sqrt(2 * _sum(statistic * statistic * variance))
    return _sum(statistic * held_out) > _STANDARD_ERRORS * error


def _sum(values: np.ndarray) -> float:
    return float(ordered_sum(values.ravel())) if values.size else 0.0


def _statistics(sums: Sequence[Sums], rows: np.ndarray, earlier: Column | None) -> Statistics:
    in_use = (
        earlier is not None and earlier.statistics is not None and earlier.statistics[:, : len(sums)].any()
    )
    whole, by_fold = zip(*(_level_means(one, tested=not in_use) for one in sums), strict=True)
    counts = rows.sum(axis=1)
    # Exact counts let trees single out levels, which only fits noise if no statistic predicts anything.
    counts = counts if np.any(whole) else np.minimum(counts, 1.0)
    return Statistics(np.stack([*whole, counts], axis=1), np.stack(by_fold, axis=2), rows, sums)


def _level_means(sums: Sums, tested: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each code's statistic from all rows, and from the rows outside each fold."""
    total, weight = sums.total, sums.weight
    level_total, level_weight = ordered_sum(total), ordered_sum(weight)
    seen, zeros = level_weight > 0, (np.zeros(len(total)), np.zeros(total.shape))
    if not sums.squares or not seen[:-2].any():
        return zeros
    # One-way analysis of variance. The prior is the variance within levels over that between them.
    between = _sum(level_total[seen] * level_total[seen] / level_weight[seen])
    noise = max(sums.squares - between, 0.0) / max(sums.n_rows - int(seen.sum()), 1)
    # Missing rows are left out of the prior, so that an unseen level gets the mean of the levels.
    seen[-2], present = False, _sum(level_weight[:-2])
    centre = _sum(level_total[:-2]) / present
    total, level_total = total - centre * weight, level_total - centre * level_weight
    signal = _sum(level_total[seen] * level_total[seen] / level_weight[seen]) - (int(seen.sum()) - 1) * noise
    spread = present - _sum(level_weight[seen] * level_weight[seen]) / present
    prior = noise * spread / signal * sums.n_rows / _sum(level_weight) if signal > 0 else math.inf
    prior = round(min(max(prior, 1 / 16), sums.n_rows) * 16) / 16  # so that rounding errors cannot change it
    by_fold = shrunk_means(level_total[:, None] - total, level_weight[:, None] - weight, prior, sums)
    if tested and not predicts(by_fold, total, noise * weight):
        return zeros
    return shrunk_means(level_total, level_weight, prior, sums), by_fold
