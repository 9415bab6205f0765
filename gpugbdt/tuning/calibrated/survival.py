"""Fits a survival model: the scale of its errors, its trees, and then its curves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from ...backends.tables import Array
from ...collective.reductions import count, exact_sum, weighted_mean
from ...losses.errors import Extreme
from ...model.curves import Curves
from ...training.config import Hyperparameters, Member
from ...training.survival import AFTObjective, SurvivalObjective
from ..automatic import train
from ..blending import blended
from ..boosting import Fit, HeldOut, RoundCallback
from ..cross_validation import fold_boosters
from ..folds import Folds, assign_folds, first_folds, label_strata
from ..holdout import choose_holdout, count_groups, make_folds
from ..search import cross_fit
from ..training_set import TrainingSet, grouped, scores_of, with_objectives
from .baseline import calibrated

_N_SPLITS = 5
_PILOT = Hyperparameters(learning_rate=0.4, max_depth=4, colsample_bynode=0.7, reg_lambda_factor=5)
_HELD_OUT_EVENTS = 150  # they give the scale to about 6%
_MAX_UPDATES, _ROUNDS_PER_UPDATE = 20, 4  # of the scale, in the pilot fit
_MIN_GAIN = 0.01  # in log likelihood per event, which is about the share by which the scale falls
_CALIBRATION_ROWS = 1000  # fewer can choose the wrong distribution of errors, and more gain nothing
# With this many events for each leaf times the learning rate, trees overfit too little to affect the curves.
_EVENTS_PER_LEAF = 50


class Stage(NamedTuple):
    """What one call of `fit` added to a model."""

    members: list[Member]
    folds: int | None  # its `cv`, if that was a number


class SurvivalFit(NamedTuple):
    ts: TrainingSet
    fit: Fit
    curves: Curves
    scale: float | None  # None under Cox's loss
    stages: list[Stage]


def pilot_scale(ts: TrainingSet) -> float:
    """Estimates the scale of AFT's errors, by a quick fit that keeps updating it from held-out rows.

    Too wide a scale makes the trees predict late times for censored rows, and too narrow a one overfits.
    """
    backend, rows, grouping = ts.backend, cast(AFTObjective, ts.train), ts.grouping
    fit = rows.best_scale(rows.start_scores(ts.base))
    ts = with_objectives(ts, [rows.with_scale(fit.scale)], step="newton", max_delta_step=None)
    used = min(math.ceil(_N_SPLITS * _HELD_OUT_EVENTS / _independent_events(ts)), _N_SPLITS)
    fold = assign_folds(ts.train, grouping, label_strata(backend, ts.data), _N_SPLITS, ts.config.seed)
    folds = first_folds(backend, fold, _N_SPLITS, used)
    held_out, boosters = cast(AFTObjective, ts.train.take(folds.rows)), fold_boosters(ts, _PILOT, folds)
    event = backend.xp.astype(held_out.times.event, backend.xp.float64)
    event = event if held_out.weight is None else event * held_out.weight
    min_gain = _MIN_GAIN * float(exact_sum(backend, event))
    best = fit._replace(shift=0.0, loss=math.inf)
    for _ in range(_MAX_UPDATES):
        for booster in boosters:
            booster.score += best.shift
            booster.objective = cast(AFTObjective, booster.objective).with_scale(best.scale)
            for _ in range(_ROUNDS_PER_UPDATE):
                booster.add_round()
        score = folds.held_out_scores(backend, [one.score for one in boosters])
        fit = held_out.with_scale(best.scale).best_scale(score)
        gain, best = best.loss - fit.loss, min(best, fit, key=lambda one: one.loss)
        if not gain > min_gain:
            break
    return best.scale


def _independent_events(ts: TrainingSet) -> int:
    """Related rows count once."""
    return min(count(ts.backend, cast(SurvivalObjective, ts.train).times.event), count_groups(ts))


def train_survival(
    ts: TrainingSet,
    learns_scale: bool,
    earlier: Fit | None,
    stages: list[Stage],
    callback: RoundCallback | None,
) -> SurvivalFit:
    """A warm start continues the `earlier` fit, which grew in these `stages`."""
    ts, fit = train(grouped(ts), earlier, callback)
    added = (
        [fit.members[0]._replace(rounds=fit.forest.n_rounds - earlier.forest.n_rounds)] if earlier else None
    )
    stages = [*stages, Stage(added or fit.members, ts.config.folds or (stages[-1].folds if stages else None))]
    rows, eval_set = cast(SurvivalObjective, ts.train), _new_eval_set(ts)
    # Given rounds need no held-out rows, but the curves do: the training rows' scores are overconfident.
    if not (fit.held_out or eval_set) and count_groups(ts) > 1 and rows.total_rows >= 2 * _N_SPLITS:
        fit = _with_held_out(ts._replace(config=replace(ts.config, folds=stages[-1].folds)), fit, stages)
    scored, score = _calibration_rows(ts, fit, eval_set)
    errors, scale = Extreme.name, None
    if isinstance(scored, AFTObjective):
        errors, scale = scored.loss.errors.name, scored.loss.scale
        if learns_scale and scored is not rows:
            scale = scored.best_scale(score).scale
    return SurvivalFit(ts, fit, calibrated(rows, scored, score, errors, scale), scale, stages)


def _with_held_out(ts: TrainingSet, fit: Fit, stages: Sequence[Stage]) -> Fit:
    """Holds out one fold, or more on a small table or if `cv` asks for them."""
    holdout = choose_holdout(ts, max(1 / _N_SPLITS, _CALIBRATION_ROWS / ts.train.total_rows))
    rate = max(member.params.learning_rate for stage in stages for member in stage.members)
    overfits = _independent_events(ts) < _EVENTS_PER_LEAF * rate * (fit.forest.left < 0).sum()
    needs_models = overfits or ts.config.folds or ts.config.splits
    if needs_models and len(stages) == 1:
        return cross_fit(ts, fit, holdout)
    folds = make_folds(ts, holdout)
    if needs_models:
        score = _replayed(ts, stages, folds)
    else:
        score = ts.backend.xp.take(scores_of(ts, fit.forest), folds.rows, axis=1)
    return fit._replace(held_out=HeldOut(folds.rows, score, folds.trained_share))


def _replayed(ts: TrainingSet, stages: Sequence[Stage], folds: Folds) -> Array:
    """The held-out scores of fold models that go through the same stages, each with its own settings."""
    derived, done, scores = tuple(range(len(ts.data.schema.derived))), 0, list[Array]()
    for members, _ in stages:
        by_member = []
        for member in members:
            boosters = fold_boosters(ts, replace(member.params, derived=derived), folds)
            for number, booster in enumerate(boosters):
                if scores:
                    booster.score[...], booster.rounds = scores[number], done
                for _ in range(member.rounds):
                    booster.add_round()
            by_member.append([booster.score for booster in boosters])
        scores = [blended(each, [m.weight for m in members]) for each in zip(*by_member, strict=True)]
        done += sum(member.rounds for member in members)
    return folds.held_out_scores(ts.backend, scores)


def _new_eval_set(ts: TrainingSet) -> int:
    """The number of the last evaluation set that is not the training set itself, or else 0."""
    sets = cast(list[SurvivalObjective], ts.objectives)
    marks = [(one.total_rows, exact_sum(ts.backend, one.times.lower)) for one in sets]
    return max((number for number, mark in enumerate(marks) if mark != marks[0]), default=0)


def _calibration_rows(ts: TrainingSet, fit: Fit, eval_set: int) -> tuple[SurvivalObjective, Array]:
    """The rows that are most like new ones, and their scores."""
    backend, sets = ts.backend, cast(list[SurvivalObjective], ts.objectives)
    if fit.held_out:
        rows, score = sets[0].take(fit.held_out.rows), fit.held_out.score
    else:
        rows, score = sets[eval_set], scores_of(ts, fit.forest, eval_set)
    # They may be few, or from a later cohort, so give them the mean score of all the training rows.
    mean = weighted_mean(backend, scores_of(ts, fit.forest), sets[0].weight)
    return rows, score + (mean - weighted_mean(backend, score, rows.weight))
