"""Cross-fitted target statistics, which stand in for a categorical column with many levels.

A level's statistic is its mean of a summary of the `Outcomes`, centred, in standard deviations, and shrunk
towards zero by as much as the levels' spread and the noise within them call for. Prediction uses that of all
training rows. A training row gets that of the other folds, so that no tree can read its target from it.
Statistics are rounded to about half their standard error, since trees would fit the noise in finer digits.
A last feature, the level's number of rows, says how far to trust them, and tells frequent levels apart.
A tree that can single out a level and one of its folds learns that fold's targets from what the statistic
lacks. Where the levels hardly differ, that outweighs the signal, so statistics are rounded coarsely or to
zero, and the number of rows to a power of two or, unless it predicts something, to whether there are any.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import MAX_BINS, Array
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
from .outcomes import Outcomes

FOLDS = 5
_ROWS_TO_SINGLE_OUT = 10
# Levels differ clearly if their variance is this many times that of noise, or this share of the target's.
_CLEAR_RATIO, _CLEAR_SHARE = 2.0, 0.03
_LEAST_SHARE = 0.003  # without which levels that do not differ clearly get no statistic
_TELLING_COUNT = 20.0  # the chi-square, beyond its degrees of freedom, of levels grouped by their size
_STEP, _COARSE_STEP = 0.7, 2.8  # the most standard errors between rounded statistics
_FOLD_KEY = 1
_FINEST_STEP = 2.0**-20  # far above rounding errors, so levels that tie still do when the target is rescaled


class Statistics(NamedTuple):
    whole: np.ndarray  # float64 (levels + 2, features), as in `Column`
    by_fold: np.ndarray  # float64 (levels + 2, FOLDS, features - 1): the means in the other folds
    elsewhere: np.ndarray  # bool (levels + 2, FOLDS): whether the other folds have rows of the level
    counts: np.ndarray  # (levels,)


def training_table(found: Statistics, whole: np.ndarray) -> np.ndarray:
    """The training rows' features, (levels + 2, FOLDS, features). `whole` has those for prediction."""
    table = np.repeat(whole[:, None, :], FOLDS, axis=1)
    table[..., : found.by_fold.shape[2]] = found.by_fold
    table[~found.elsewhere] = whole[-1]  # such a row looks as one of an unseen level will
    return table


def hashed_folds(backend: Backend, keys: Array) -> Array:
    """Rows with the same integer key share a fold."""
    return backend.xp.astype(backend.elementwise(mix.program, _FOLD_KEY, keys)[0] % FOLDS, backend.xp.int32)


def target_statistics(
    outcomes: Outcomes, summaries: Sequence[str | float], entries: Sequence[Array], n_levels: Sequence[int]
) -> list[Statistics]:
    """For some columns, each given as `code * FOLDS + fold` of every training row."""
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
        masses = counts if weight is None and n_known == n_rows else sums(w)
        for summary in summaries:
            y = xp.where(known, outcomes.summarised(quantity, summary), 0.0)
            residual = xp.where(known, y - (weighted_mean(backend, y, w) if n_known else 0.0), 0.0)
            residual = residual / (peak(backend, residual) or 1.0)
            squares = float(exact_sum(backend, residual * residual * w))
            found.append(
                [_shrunk(t, m, squares, n_known) for t, m in zip(sums(residual * w), masses, strict=True)]
            )
    return [_joined(means, own) for means, own in zip(zip(*found, strict=True), counts, strict=True)]


class _Means(NamedTuple):
    whole: np.ndarray  # (codes,)
    by_fold: np.ndarray  # (codes, folds)
    clear: bool  # whether the levels differ clearly
    by_size: bool = False  # whether frequent levels differ from rare ones


def _joined(means: Sequence[_Means], counts: np.ndarray) -> Statistics:
    rows = ordered_sum(counts)
    frequency = np.minimum(rows, 1.0)
    if any(mean.clear for mean in means):
        frequency = _frequencies(rows)
    elif any(mean.by_size for mean in means):
        frequency = np.ldexp(frequency, np.frexp(rows)[1] - 1)
    return Statistics(
        np.stack([*(mean.whole for mean in means), frequency], axis=1),
        np.stack([mean.by_fold for mean in means], axis=2),
        rows[:, None] > counts,
        rows[:-2],
    )


def _frequencies(rows: np.ndarray) -> np.ndarray:
    """While each code can have a bin, a fraction breaks ties, so trees can single one out."""
    if len(rows) > MAX_BINS:
        return rows
    return rows + np.where(rows >= _ROWS_TO_SINGLE_OUT, np.arange(len(rows)) / MAX_BINS, 0.0)


def _shrunk(total: np.ndarray, mass: np.ndarray, squares: float, n_rows: int) -> _Means:
    """From sums of weighted residuals and of weights, (codes, folds)."""
    level_total, level_mass = ordered_sum(total), ordered_sum(mass)
    seen = level_mass > 0
    if not squares or not seen[:-2].any():
        return _Means(np.zeros(len(total)), np.zeros(total.shape), False)
    # One-way analysis of variance gives the weight of the prior: noise variance over the levels' variance.
    n_seen, all_mass = int(seen.sum()), float(ordered_sum(level_mass))
    between = float(ordered_sum(level_total[seen] * level_total[seen] / level_mass[seen]))
    noise = max(squares - between, 0.0) / max(n_rows - n_seen, 1)
    # The prior describes the levels, whatever the missing rows are like: an unseen level gets its mean.
    seen[-2], present = False, float(ordered_sum(level_mass[:-2]))
    centre = float(ordered_sum(level_total[:-2])) / present
    total, level_total = total - centre * mass, level_total - centre * level_mass
    between = float(ordered_sum(level_total[seen] * level_total[seen] / level_mass[seen]))
    signal = between - (int(seen.sum()) - 1) * noise
    spread = present - float(ordered_sum(level_mass[seen] * level_mass[seen])) / present
    rows = noise * spread / signal * n_rows / all_mass if signal > 0 else math.inf
    prior = round(min(max(rows, 1 / 16), n_rows) * 16) / 16 * all_mass / n_rows
    variance = squares / all_mass
    error = math.sqrt(noise / variance * float(ordered_sum(level_mass / (level_mass + prior))) / all_mass)
    clear = between >= _CLEAR_RATIO * (between - signal) or signal >= _CLEAR_SHARE * squares
    size = np.unique(np.frexp(level_mass[seen] * n_rows / all_mass)[1], return_inverse=True)[1]
    size_total, size_mass = np.bincount(size, level_total[seen]), np.bincount(size, level_mass[seen])
    by_size = (
        float(ordered_sum(size_total * size_total / size_mass)) > (len(size_mass) + _TELLING_COUNT) * noise
    )
    if not clear and signal < _LEAST_SHARE * squares:
        return _Means(np.zeros(len(total)), np.zeros(total.shape), False, by_size)
    step = math.ldexp(0.5, math.frexp(max((_STEP if clear else _COARSE_STEP) * error, _FINEST_STEP))[1])

    def statistic(total: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return np.rint(total / (mass + prior) / (math.sqrt(variance) * step)) * step + 0.0

    others = statistic(level_total[:, None] - total, np.maximum(level_mass[:, None] - mass, 0))
    return _Means(statistic(level_total, level_mass), others, clear, by_size)
