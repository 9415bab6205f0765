"""Widens the spread of rows that are later than all training rows, as much as backtests needed."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np

from ...backends.tables import Array
from ...model.forest import Forest, with_stumps
from ..boosting import Fit
from ..folds import future_folds
from ..search import cross_scores
from ..training_set import TrainingSet

_N_SPLITS, _FORECASTS = 5, 3  # each of the last three fifths of the rows, from those before it
_STEP, _STRIDE, _MAX_STEPS = 1 / 64, 16, 512  # of the log of the spread

# From some rows, their centres' scores and a shift of the spread, to a mask of the covered rows.
Covers = Callable[[Array, Array, float], Array]


def widened_in_future(
    ts: TrainingSet, centre: Fit, spread: Forest, covers: Covers, coverage: float
) -> Forest:
    """`spread`, with one more tree that adds to its score after the end of the training rows."""
    if (timeline := ts.data.timeline) is None or ts.config.splits:  # the user's splits have set the spread
        return spread
    backend, xp, cuts = ts.backend, ts.backend.xp, timeline.cuts(_N_SPLITS, _FORECASTS).tolist()
    each = [future_folds(backend, timeline, np.array([a]), b) for a, b in pairwise([*cuts, np.inf])]
    rows = xp.concat([folds.rows for folds in each])
    score = xp.concat([cross_scores(ts, centre, folds) for folds in each], axis=1)
    forecast = ts.train.take(rows)

    @cache
    def covered(step: int) -> float:
        return forecast.mean(0, xp.astype(covers(rows, score, step * _STEP), xp.float64))

    # A skewed distribution covers less again once it is too wide, so approach in strides before bisecting.
    top = 0
    while top < _MAX_STEPS and covered(top) < coverage and covered(top) <= covered(top + _STRIDE):
        top += _STRIDE
    shift = _STEP * bisect_left(range(top), coverage, max(top - _STRIDE, 0), key=covered)
    feature, n_rows = ts.data.schema.features_of(timeline.column)[-1], ts.train.total_rows
    return with_stumps(spread, feature, timeline.end, values=(0.0, shift), covers=(n_rows, 1.0))
