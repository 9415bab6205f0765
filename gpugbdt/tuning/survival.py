"""What a survival model's `fit` finds: the scale of its errors, its trees and its curves."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

from ..backends.links import Output
from ..backends.tables import Array
from ..collective.reductions import count, exact_sum
from ..data import Rows, blocks
from ..losses.errors import Extreme
from ..model.curves import Curves
from ..model.forest import Forest
from ..training.config import Candidate
from ..training.survival import AFTObjective, SurvivalObjective
from .automatic import train
from .candidates import Search, search_for
from .curves import calibrated
from .folds import DealtFolds
from .problem import Outcome, Problem
from .search import validate

_RAW = Output()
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
    progress = _PROGRESS * float(
        exact_sum(backend, event * (1.0 if rows.weight is None else held_out.weight))
    )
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
    config, n_rows = problem.config, problem.train.total_rows
    # Given rounds need no held-out rows, but curves do. A recipe repeats a fit that had them.
    if config.recipe and not problem.held_out and n_rows >= 2 * _PARTS:
        outcome = validate(problem.with_units(), search_for(config, n_rows)).outcome
    elif config.rounds and (config.folds or problem.splits):
        outcome = validate(problem.with_units(), Search([config.resolve()], _PARTS, _PARTS)).outcome
    else:
        outcome = train(problem)
    if outcome.held_out:
        rows, score = problem.train.take(outcome.held_out[0]), outcome.held_out[1]
    else:
        # An evaluation set is often the training set itself, to watch its loss.
        sets = cast(list[SurvivalObjective], [problem.train, *problem.held_out])
        marks = [(one.total_rows, exact_sum(problem.backend, one.times.lower)) for one in sets]
        last = max((number for number, mark in enumerate(marks) if mark != marks[0]), default=0)
        rows, score = sets[last], _scores(problem, outcome.forest, problem.data.sets[last])
    errors, scale, held_out = Extreme.name, None, rows is not problem.train
    if isinstance(rows, AFTObjective):
        errors = rows.loss.errors.name
        scale = rows.best_scale(score).scale if learns_scale and held_out else rows.loss.scale
    both = cast(SurvivalObjective, problem.train), cast(SurvivalObjective, rows)
    return outcome, calibrated(*both, score, errors, scale, held_out), scale


def _scores(problem: Problem, forest: Forest, rows: Rows) -> Array:
    backend = problem.backend
    score = backend.xp.empty((1, rows.n_rows), dtype=backend.xp.float64)
    for some, features in blocks(backend, rows.source):
        score[0, some] = backend.predict(forest, features, _RAW)
    return score if rows.offset is None else score + rows.offset
