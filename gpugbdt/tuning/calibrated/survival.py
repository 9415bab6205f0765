"""What a survival model's `fit` finds: the scale of its errors, its trees and its curves."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

from ...backends.tables import Array
from ...collective.reductions import count, exact_sum, weighted_mean
from ...losses.errors import Extreme
from ...model.curves import Curves
from ...training.config import Candidate
from ...training.survival import AFTObjective, SurvivalObjective
from ..automatic import train
from ..candidates import Search, search_for
from ..folds import DealtFolds
from ..problem import Outcome, Problem
from ..search import validate
from .baseline import calibrated

_PARTS = 5
_PILOT = Candidate(learning_rate=0.4, max_depth=4, colsample_bynode=0.7, reg_lambda_factor=5)
_HELD_OUT_EVENTS = 150  # they give the scale to about 6%
_STAGES, _STAGE_ROUNDS = 20, 4
_PROGRESS = 0.01  # in log likelihood for each event, which is about the share by which the scale falls


def pilot_scale(problem: Problem) -> float:
    """The scale of the errors on held-out rows, after a quick fit in which it follows them down.

    Under too wide a scale, trees put the censored rows too late. Under the training rows' own, they overfit.
    """
    backend, rows = problem.backend, cast(AFTObjective, problem.train)
    fit = rows.best_scale(rows.start_scores(problem.base))
    config = replace(problem.config, step="newton", max_delta_step=None, eval_metric=None)
    problem = problem.with_objectives([rows.with_scale(fit.scale)], config)
    events, units = count(backend, rows.times.event), problem.units
    # Related rows say no more than their units do.
    evidence = min(events, units.n_units) if units.kind in ("groups", "blocks") else events
    used = min(math.ceil(_PARTS * _HELD_OUT_EVENTS / evidence), _PARTS)
    folds = DealtFolds(problem.train, units, 0, _PARTS, used, config.seed)
    held_out, boosters = cast(AFTObjective, folds.validation), problem.fold_boosters(_PILOT, folds)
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
        fit = held_out.with_scale(best.scale).best_scale(folds.held_out([one.score for one in boosters]))
        gain, best = best.loss - fit.loss, min(best, fit, key=lambda one: one.loss)
        if not gain > progress:
            break
    return best.scale


def train_survival(problem: Problem, learns_scale: bool) -> tuple[Outcome, Curves, float | None]:
    """The trees, the curves and, under AFT, the scale."""
    config, rows = problem.config, cast(SurvivalObjective, problem.train)
    # Given rounds need no held-out rows, but curves do. A recipe repeats a fit that had them.
    if config.recipe and not problem.held_out and rows.total_rows >= 2 * _PARTS:
        outcome = validate(problem.with_units(), search_for(config, rows.total_rows)).outcome
    elif config.rounds and (config.folds or problem.splits):
        outcome = validate(problem.with_units(), Search([config.resolve()], _PARTS, _PARTS)).outcome
    else:
        outcome = train(problem)
    scored, score = _stand_ins(problem, outcome)
    errors, scale = Extreme.name, None
    if isinstance(scored, AFTObjective):
        errors, scale = scored.loss.errors.name, scored.loss.scale
        if learns_scale and scored is not rows:
            scale = scored.best_scale(score).scale
    return outcome, calibrated(rows, scored, score, errors, scale), scale


def _stand_ins(problem: Problem, outcome: Outcome) -> tuple[SurvivalObjective, Array]:
    """The rows that best stand for new ones, and their scores: held-out ones, or else the training rows."""
    backend = problem.backend
    rows, *others = cast(list[SurvivalObjective], [problem.train, *problem.held_out])

    def mark(one: SurvivalObjective) -> tuple[int, object]:
        return one.total_rows, exact_sum(backend, one.times.lower)

    # An evaluation set is often the training set itself, to watch its loss.
    new = [number for number, one in enumerate(others, 1) if mark(one) != mark(rows)]
    if outcome.held_out:
        held_out, score = rows.take(outcome.held_out[0]), outcome.held_out[1]
        if problem.units.kind == "rows" and not problem.splits:
            return held_out, score
    elif new:
        held_out, score = others[new[-1] - 1], problem.scores_of(outcome.forest, new[-1])
    else:
        return rows, problem.scores_of(outcome.forest)
    # They are no random sample, so their mean score may be that of a later cohort, or of a few groups.
    mean = weighted_mean(backend, problem.scores_of(outcome.forest), rows.weight)
    return held_out, score + (mean - weighted_mean(backend, score, held_out.weight))
