"""Boosts a distribution's parameters in turn, each on what the earlier ones predict for held-out rows.

A spread that is boosted beside its centre sees errors that shrink with every round, and shrinks with them.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from ...backends.tables import Array
from ...formulas.maths import exp
from ...losses.distributions import StudentTail
from ...model.forest import Forest
from ...training.config import BoostingConfig, Candidate
from ...training.metrics.measures import loss_metric
from ...training.objective import Objective
from ..automatic import best_evaluated, train
from ..candidates import Search, search_for
from ..problem import Outcome, Problem
from ..search import Validated, choose, validate
from .calibration import Parameter, best_shift, refit_gain
from .families import Family
from .stages import for_spread, in_every_row

_FEWEST_ROWS = 5
_QUICK_FOLDS, _BLEND_FOLDS, _SPREAD_FOLDS = 4, 5, 3
_QUICK_RATE, _BLEND_RATE = 0.15, 0.1
_FEW_ROWS, _FEW_ROUNDS = 1000, 50  # on a small or noisy table, a blend gains most and costs least
_ENOUGH_ERRORS = 100_000  # to learn a spread from. A larger table holds out fewer of its folds
_SPREAD_TREES = Candidate(splitter="random", subsample=0.8, colsample_bynode=0.7, reg_lambda_factor=30)
# Far errors widen the spread only beyond this. It costs its square in likelihood, and keeps heavy tails from
# widening the central intervals.
_SLACK = 0.05
_SWEEPS = 3  # between the spread and the tail, as constants
_UNEVEN = 1.4  # the variance of the rows' log variances at which weighting them is worth four times the rows
_WEIGHT_POWER, _WEIGHT_RANGE = 0.75, 3.5  # weights fall short of precisions, so that noisy rows still count
_LOSS_TOLERANCE = 1.1  # the likelihood would give up the means of the noisy rows for those of the quiet ones
_DOUBT = 3.0  # over the rows, widens the spread: it is an estimate, from errors that also chose the model
_FEW_EVALUATED = 20  # rows, which say little of a spread


class _Fit(NamedTuple):
    outcome: Outcome  # the centre's
    parameters: list[Parameter]  # the centre, the spread and any tail
    loss: float  # the held-out negative log likelihood, but for a constant


def train_distribution(problem: Problem, family: Family) -> tuple[Outcome, list[Forest]]:
    """The model of the centre, and the forests of the spread and of any tail."""
    if (columns := problem.train.target.shape[0]) > 1:
        raise ValueError(f"A distribution needs a y with one column, not {columns}.")
    if (n_rows := problem.train.total_rows) < _FEWEST_ROWS:
        raise ValueError(f"Holding rows out needs {_FEWEST_ROWS} samples, but X has {n_rows} sample(s).")
    problem = problem.with_units().with_objectives(family.centre([problem.train, *problem.held_out]))
    fit = _fit(problem, family, problem)
    if weighted := _by_precision(problem, family, fit):
        other = _fit(problem, family, weighted)
        before, after = (one.parameters[0].loss(problem.train) for one in (fit, other))
        fit = other if other.loss < fit.loss and after <= _LOSS_TOLERANCE * before else fit
    centre, spread, *tail = fit.parameters
    spread = spread.moved(_DOUBT / n_rows + (0.0 if problem.config.rounds else refit_gain(problem, centre)))
    if _evaluation_decides(problem):
        spread = spread.moved(_shift_to_evaluation(problem, family, [centre, spread, *tail]))
    outcome = fit.outcome._replace(forest=replace(centre.forest, link=family.loss.link))
    if not problem.held_out:
        outcome = outcome._replace(best_score=problem.score(centre.rows, centre.held_out(problem.train)[1]))
    return outcome, [parameter.forest for parameter in (spread, *tail)]


def _fit(problem: Problem, family: Family, of_centre: Problem) -> _Fit:
    """Every parameter once."""
    found, config = _centre(of_centre), _for_errors(problem.config, family)

    def boosted(objective: Objective) -> Parameter:
        stage = problem.with_objectives([objective], config)
        search = Search([config.resolve(_SPREAD_TREES)], _SPREAD_FOLDS, _SPREAD_FOLDS)
        return Parameter.of(stage, choose(stage, search))

    errors = family.spread(problem.train, in_every_row(problem, found.rows, found.score))
    spread, tail = boosted(tamed := family.tamed(errors)).calibrated(tamed), []
    spread = spread.moved(max(best_shift(*spread.held_out(errors)) - _SLACK, 0.0))
    if family.has_tail:
        for _ in range(_SWEEPS):
            constant = _of_tail(errors, spread).first_scores()
            errors = replace(errors, extra=errors.start_scores(constant)[0, :])
            spread = spread.shifted(errors)
        tail = [boosted(tails := _of_tail(errors, spread)).calibrated(tails)]
        errors = replace(errors, extra=tail[0].score[0, :])
    loss = spread.loss(replace(errors, loss=type(errors.loss)()))  # not counted from a typical score
    return _Fit(found.outcome, [Parameter.of(of_centre, found), spread, *tail], loss)


def _of_tail(errors: Objective, spread: Parameter) -> Objective:
    return replace(errors, loss=StudentTail(), extra=spread.score[0, :])


def _centre(problem: Problem) -> Validated:
    config, n_rows = problem.config, problem.train.total_rows
    candidates = [config.resolve()] if config.rounds else search_for(config, n_rows).candidates

    def run(folds: int, tried: list[Candidate]) -> Validated:
        search = Search(tried, folds, min(math.ceil(folds * _ENOUGH_ERRORS / n_rows), folds))
        return (_evaluated if problem.held_out else choose if config.rounds else validate)(problem, search)

    if config.rounds or config.recipe or config.effort == "best":
        return run(_QUICK_FOLDS if config.rounds else _BLEND_FOLDS, candidates)
    # Each candidate is boosted for every fold, so they are fewer and plainer than the regressor's.
    if config.effort == "fast" or n_rows > _FEW_ROWS:
        found = run(_QUICK_FOLDS, [config.resolve(replace(candidates[0], learning_rate=_QUICK_RATE))])
        if config.effort == "fast" or found.outcome.forest.n_rounds > _FEW_ROUNDS:
            return found
    plain = [replace(candidate, learning_rate=_BLEND_RATE, style=0) for candidate in candidates]
    return run(_BLEND_FOLDS, list(map(config.resolve, plain)))


def _evaluated(problem: Problem, search: Search) -> Validated:
    """The evaluation sets choose the candidate and its rounds, and the folds show what errors those make."""
    config = problem.config
    if config.rounds or config.recipe:
        outcome = train(problem)
    else:
        best, outcome = best_evaluated(problem, search)
        search = search._replace(candidates=[best])
    if not config.recipe:
        config = replace(config, rounds=outcome.forest.n_rounds)
    run = validate if config.recipe else choose
    return run(problem.with_objectives([problem.train], config), search)._replace(outcome=outcome)


def _for_errors(config: BoostingConfig, family: Family) -> BoostingConfig:
    """Rounds are always automatic here, and penalties in the centre's units mean nothing."""
    return replace(
        for_spread(config),
        rounds=None,
        seed=config.seed + 1,  # other folds, since the centre may have held out only some of its own
        min_child_weight=None,
        reg_lambda=None,
        reg_alpha=0.0,
        min_split_gain=0.0,
        max_delta_step=None,
        # A mean that grows with the spread is monotone only if the spread is too.
        monotone_constraints=None if family.centre_is_mean else config.monotone_constraints,
    )


def _by_precision(problem: Problem, family: Family, fit: _Fit) -> Problem | None:
    """The centre's problem given the other parameters, or None if that would change little."""
    backend = problem.backend

    def weighted(rows: Objective, centre: Array, spread: Array, *tail: Array) -> tuple[Objective, float]:
        log_variance = family.log_variance(backend, centre, spread)[0, :]
        excess = log_variance - rows.mean(0, log_variance)
        log_weight = backend.xp.clip(-_WEIGHT_POWER * excess, -_WEIGHT_RANGE, _WEIGHT_RANGE)
        (weight,) = backend.elementwise(exp.program, log_weight)
        result = replace(rows, weight=weight if rows.weight is None else weight * rows.weight)
        return family.refined(result, spread, *tail), rows.mean(0, excess * excess)

    rows, unevenness = weighted(problem.train, *(parameter.score for parameter in fit.parameters))
    if unevenness < _UNEVEN and not family.has_tail:
        return None
    stage = problem.with_objectives([rows, *problem.held_out])
    if _evaluation_decides(problem) and problem.config.eval_metric is None:
        rows, _ = weighted(problem.held_out[-1], *_evaluation_scores(problem, fit.parameters))
        stage.set_metrics[-1].append(loss_metric(rows, rows.loss)._replace(name="weighted_loss"))
    return stage


def _evaluation_decides(problem: Problem) -> bool:
    return bool(problem.held_out and (problem.config.patience or not problem.config.rounds))


def _evaluation_scores(problem: Problem, parameters: list[Parameter]) -> list[Array]:
    """The last evaluation set's. Only the centre has an offset."""
    return [problem.scores_of(p.forest, len(problem.held_out), not k) for k, p in enumerate(parameters)]


def _shift_to_evaluation(problem: Problem, family: Family, parameters: list[Parameter]) -> float:
    """An evaluation set that chooses the rounds stands for the new rows, so the spread is to suit it too."""
    centre, spread, *tail = _evaluation_scores(problem, parameters)
    errors = family.spread(problem.held_out[-1], centre)
    shift = best_shift(replace(errors, extra=tail[0][0, :]) if tail else errors, spread)
    n_rows = errors.total_rows
    chance = 2 / n_rows  # the square of two standard errors of a normal spread's score
    return shift * (shift * shift / (shift * shift + chance)) * (n_rows / (n_rows + _FEW_EVALUATED))
