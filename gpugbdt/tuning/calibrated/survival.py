"""What a survival model's `fit` finds: the scale of its errors, its trees and its curves."""

from __future__ import annotations

import math
from typing import cast

from ...backends.tables import Array
from ...collective.reductions import count, exact_sum, weighted_mean
from ...losses.errors import Extreme
from ...model.curves import Curves
from ...training.config import Hyperparameters
from ...training.survival import AFTObjective, SurvivalObjective
from ..automatic import train
from ..boosting import Fit, RoundCallback
from ..cross_validation import fold_boosters
from ..folds import assign_folds, first_folds, label_strata
from ..holdout import choose_holdout, count_groups
from ..search import cross_fit
from ..training_set import TrainingSet, grouped, scores_of, with_objectives
from .baseline import calibrated

_N_SPLITS = 5
_PILOT = Hyperparameters(learning_rate=0.4, max_depth=4, colsample_bynode=0.7, reg_lambda_factor=5)
_CALIBRATION_ROWS = 5000  # a larger table holds out fewer of its folds for the curves
_HELD_OUT_EVENTS = 150  # they give the scale to about 6%
_STAGES, _STAGE_ROUNDS = 20, 4
_PROGRESS = 0.01  # in log likelihood for each event, which is about the share by which the scale falls


def pilot_scale(ts: TrainingSet) -> float:
    """The scale of the errors on held-out rows, after a quick fit in which it follows them down.

    Under too wide a scale, trees put the censored rows too late. Under the training rows' own, they overfit.
    """
    backend, rows, grouping = ts.backend, cast(AFTObjective, ts.train), ts.grouping
    fit = rows.best_scale(rows.start_scores(ts.base))
    ts = with_objectives(ts, [rows.with_scale(fit.scale)], step="newton", max_delta_step=None)
    evidence = min(count(backend, rows.times.event), count_groups(ts))  # related rows count once
    used = min(math.ceil(_N_SPLITS * _HELD_OUT_EVENTS / evidence), _N_SPLITS)
    fold = assign_folds(ts.train, grouping, label_strata(backend, ts.data), _N_SPLITS, ts.config.seed)
    folds = first_folds(backend, fold, _N_SPLITS, used)
    held_out, boosters = cast(AFTObjective, ts.train.take(folds.rows)), fold_boosters(ts, _PILOT, folds)
    event = backend.xp.astype(held_out.times.event, backend.xp.float64)
    event = event if held_out.weight is None else event * held_out.weight
    progress = _PROGRESS * float(exact_sum(backend, event))
    best = fit._replace(shift=0.0, loss=math.inf)
    for _ in range(_STAGES):
        for booster in boosters:
            booster.score += best.shift
            booster.objective = cast(AFTObjective, booster.objective).with_scale(best.scale)
            for _ in range(_STAGE_ROUNDS):
                booster.add_round()
        score = folds.held_out_scores(backend, [one.score for one in boosters])
        fit = held_out.with_scale(best.scale).best_scale(score)
        gain, best = best.loss - fit.loss, min(best, fit, key=lambda one: one.loss)
        if not gain > progress:
            break
    return best.scale


def train_survival(
    ts: TrainingSet, learns_scale: bool, earlier: Fit | None, callback: RoundCallback | None
) -> tuple[TrainingSet, Fit, Curves, float | None]:
    """The trees, the curves and, under AFT, the scale."""
    ts, fit = train(grouped(ts), earlier, callback)
    rows, new = cast(SurvivalObjective, ts.train), _new_eval_set(ts)
    # Given rounds need no held-out rows, but the curves do: the training rows' scores are overconfident.
    if not (fit.held_out or new) and count_groups(ts) >= 2 * _N_SPLITS:
        fit = cross_fit(ts, fit, choose_holdout(ts, _CALIBRATION_ROWS / rows.total_rows))
    scored, score = _stand_ins(ts, fit, new)
    errors, scale = Extreme.name, None
    if isinstance(scored, AFTObjective):
        errors, scale = scored.loss.errors.name, scored.loss.scale
        if learns_scale and scored is not rows:
            scale = scored.best_scale(score).scale
    return ts, fit, calibrated(rows, scored, score, errors, scale), scale


def _new_eval_set(ts: TrainingSet) -> int:
    """The number of the last evaluation set that is not the training set itself, or else 0."""
    sets = cast(list[SurvivalObjective], ts.objectives)
    marks = [(one.total_rows, exact_sum(ts.backend, one.times.lower)) for one in sets]
    return max((number for number, mark in enumerate(marks) if mark != marks[0]), default=0)


def _stand_ins(ts: TrainingSet, fit: Fit, eval_set: int) -> tuple[SurvivalObjective, Array]:
    """The rows that best stand for new ones, and their scores: held-out ones, or else the training rows."""
    backend, sets = ts.backend, cast(list[SurvivalObjective], ts.objectives)
    if fit.held_out:
        held_out, score = sets[0].take(fit.held_out.rows), fit.held_out.score
        if ts.grouping.kind == "rows" and not ts.config.splits:
            return held_out, score
    else:
        held_out, score = sets[eval_set], scores_of(ts, fit.forest, eval_set)
        if not eval_set:
            return held_out, score
    # They are no random sample, so their mean score may be that of a later cohort, or of a few groups.
    mean = weighted_mean(backend, scores_of(ts, fit.forest), sets[0].weight)
    return held_out, score + (mean - weighted_mean(backend, score, held_out.weight))
