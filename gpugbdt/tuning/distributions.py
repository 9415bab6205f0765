"""Boosts a distribution's parameters in turn, each on what the earlier ones predict for held-out rows.

A spread that is boosted beside its centre sees errors that shrink with every round, and shrinks with them.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from ..backends.tables import Array
from ..collective.groups import RowGroups
from ..collective.reductions import total
from ..data import Source, blocks
from ..formulas.maths import exp, log
from ..losses.distributions import StudentTail
from ..model.forest import Forest
from ..training.config import BoostingConfig, Candidate
from ..training.metrics.measures import loss_metric
from ..training.objective import Objective
from .candidates import Search, search_for, stopping_for
from .families import Family
from .problem import Outcome, Problem
from .search import Validated, choose, validate
from .stages import for_spread, in_every_row, rescaled

_FEWEST_ROWS = 5
_QUICK_FOLDS, _BLEND_FOLDS, _SPREAD_FOLDS = 4, 5, 3
_QUICK_RATE, _BLEND_RATE = 0.15, 0.1
_ENOUGH_ERRORS = 100_000  # to learn a spread from. A larger table holds out fewer of its folds
_FEW_ROWS, _FEW_ROUNDS = 1000, 50
_SPREAD_TREES = Candidate(splitter="random", subsample=0.8, colsample_bynode=0.7, reg_lambda_factor=30)
_POWERS = (1.0, 0.5, 0.75, 1.25)  # noise calls for a flatter spread, and an early stop for a steeper one
_LONGEST_SHIFT = 5.0
_SWEEPS = 3  # between the spread and the tail, as constants
_UNEVEN = 1.4  # the variance of the rows' log variances at which weighting them is worth four times the rows
_WEIGHT_POWER, _WEIGHT_RANGE = 0.75, 3.5  # weights fall short of precisions, so that noisy rows still count
_LOSS_TOLERANCE = 1.1
_DOUBT = 3.0  # over the rows, widens the spread: it is an estimate, from errors that also chose the model


class Stage(NamedTuple):
    """One parameter's model."""

    forest: Forest
    score: Array  # (1, training rows): from a model that did not train on the row, if it is one of `rows`
    rows: Array
    trained_share: float  # of all rows, by each of those models

    def moved(self, shift: float, power: float = 1.0) -> Stage:
        """`power` multiplies the trees."""
        shift += (1.0 - power) * float(self.forest.base[0])
        return self._replace(forest=rescaled(self.forest, power, shift), score=power * self.score + shift)


class _Fit(NamedTuple):
    outcome: Outcome  # the centre's
    centre: Stage
    spread: Stage
    tail: Stage | None
    loss: float  # the held-out negative log likelihood, but for a constant


def train_distribution(problem: Problem, family: Family) -> tuple[Outcome, list[Forest]]:
    """The model of the centre, and the forests of the spread and of any tail."""
    if (columns := problem.train.target.shape[0]) > 1:
        raise ValueError(f"A distribution needs a y with one column, not {columns}.")
    if (n_rows := problem.train.total_rows) < _FEWEST_ROWS:
        raise ValueError(f"Holding rows out needs {_FEWEST_ROWS} samples, but X has {n_rows} sample(s).")
    problem = problem.with_units().with_objectives(family.centre([problem.train, *problem.held_out]))
    fit = _fit(problem, family, problem.train)
    if refined := _refined(problem, family, fit):
        other = _fit(problem, family, refined)
        # The likelihood would give up the means of the noisy rows for those of the quiet ones.
        before, after = (_mean_loss(problem.train, one.centre) for one in (fit, other))
        fit = other if other.loss < fit.loss and after <= _LOSS_TOLERANCE * before else fit
    shift = _DOUBT / n_rows + (0.0 if problem.config.rounds else _refit_gain(problem, fit.centre))
    fit = fit._replace(spread=fit.spread.moved(shift))
    if problem.held_out and (problem.config.patience or not problem.config.rounds):
        fit = _recalibrated(problem, family, fit)
    outcome = fit.outcome._replace(forest=replace(fit.outcome.forest, link=family.loss.link))
    return outcome, [stage.forest for stage in (fit.spread, fit.tail) if stage]


def _fit(problem: Problem, family: Family, objective: Objective) -> _Fit:
    """Every parameter once, with the centre trained on `objective`."""
    outcome, centre = _centre(problem, objective)
    held_out = in_every_row(problem, centre.rows, problem.backend.xp.take(centre.score, centre.rows, axis=1))
    errors, tail = family.spread(problem.train, held_out), None
    config = _for_errors(problem.config, family)
    spread = _calibrated(errors, _boosted(problem, family.tamed(errors), config))
    if family.has_tail:
        for _ in range(_SWEEPS):
            constant = _tail_objective(errors, spread).first_scores()
            errors = replace(errors, extra=errors.start_scores(constant)[0, :])
            spread = spread.moved(_best_shift(*_held_out(errors, spread)))
        tails = _tail_objective(errors, spread)
        tail = _calibrated(tails, _boosted(problem, tails, config))
        errors = replace(errors, extra=tail.score[0, :])
    absolute = replace(errors, loss=type(errors.loss)())
    return _Fit(outcome, centre, spread, tail, _mean_loss(absolute, spread))


def _centre(problem: Problem, objective: Objective) -> tuple[Outcome, Stage]:
    config, n_rows, alone = problem.config, objective.total_rows, problem.with_objectives([objective])
    blend = _search(config, n_rows, _BLEND_FOLDS, _BLEND_RATE)
    quick = _search(config, n_rows, _QUICK_FOLDS, _QUICK_RATE, 1)
    if problem.held_out:
        # The evaluation sets choose the rounds, and the folds show what errors so many rounds make.
        (candidate,) = quick.candidates
        stop = (config.rounds, config.patience) if config.rounds else stopping_for(config, candidate)[:2]
        outcome = problem.with_objectives([objective, *problem.held_out]).boost(candidate, *stop)
        found = choose(
            alone.with_objectives([objective], replace(config, rounds=outcome.forest.n_rounds)), quick
        )
        return outcome, _stage(problem, objective, outcome.forest, found)
    if config.rounds:
        found = choose(alone, quick)
    elif n_rows <= _FEW_ROWS or (found := validate(alone, quick)).outcome.forest.n_rounds <= _FEW_ROUNDS:
        found = validate(alone, blend)  # on a small or noisy table it gains most, and costs least
    outcome = found.outcome._replace(best_score=problem.score(found.rows, found.score))
    return outcome, _stage(problem, objective, outcome.forest, found)


def _search(config: BoostingConfig, n_rows: int, folds: int, rate: float, most: int | None = None) -> Search:
    """The regressor's first candidates, with longer steps, since each is boosted for every fold."""
    proposals = (replace(c, learning_rate=rate) for c in search_for(config, n_rows).candidates[:most])
    candidates = [config.resolve()] if config.rounds else list(map(config.resolve, proposals))
    return Search(candidates, folds, min(math.ceil(folds * _ENOUGH_ERRORS / n_rows), folds))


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


def _boosted(problem: Problem, objective: Objective, config: BoostingConfig) -> Stage:
    search = Search([config.resolve(_SPREAD_TREES)], _SPREAD_FOLDS, _SPREAD_FOLDS)
    found = choose(problem.with_objectives([objective], config), search)
    return _stage(problem, objective, found.outcome.forest, found)


def _calibrated(objective: Objective, stage: Stage) -> Stage:
    """Scaled and shifted to give its held-out rows their highest likelihood."""
    powered = (stage.moved(0.0, power) for power in _POWERS)
    shifted = (one.moved(_best_shift(*_held_out(objective, one))) for one in powered)
    return min(shifted, key=lambda one: _mean_loss(objective, one))


def _tail_objective(errors: Objective, spread: Stage) -> Objective:
    return replace(errors, loss=StudentTail(), extra=spread.score[0, :])


def _refined(problem: Problem, family: Family, fit: _Fit) -> Objective | None:
    """The centre's objective given the other parameters, or None if it would change little."""
    backend, rows = problem.backend, problem.train
    log_variance = family.log_variance(backend, fit.centre.score, fit.spread.score)[0, :]
    excess = log_variance - rows.mean(0, log_variance)
    if not fit.tail and rows.mean(0, excess * excess) < _UNEVEN:
        return None
    log_weight = backend.xp.clip(-_WEIGHT_POWER * excess, -_WEIGHT_RANGE, _WEIGHT_RANGE)
    (weight,) = backend.elementwise(exp.program, log_weight)
    rows = replace(rows, weight=weight if rows.weight is None else weight * rows.weight)
    return family.refined(rows, fit.spread.score, fit.tail.score if fit.tail else None)


def _refit_gain(problem: Problem, centre: Stage) -> float:
    """The log of the factor by which the final centre errs less than the folds', which had fewer rows.

    Half the gap between held-out and training loss is the variance of the model, which more rows reduce in
    proportion. It counts only as far as the model explains the target: noise does not average out.
    """
    rows, source = problem.train, problem.data.sets[0].source
    scores = rows.start_scores(problem.base), centre.score, _scores(rows, source, centre.forest)
    constant, held_out, trained = (_mean_loss(rows, centre._replace(score=score)) for score in scores)
    if not 0 <= trained < held_out < constant:
        return 0.0
    variance = 0.5 * (1 - trained / held_out) * (1 - held_out / constant)
    return 0.5 * float(log(1 - variance * (1 - centre.trained_share)))


def _recalibrated(problem: Problem, family: Family, fit: _Fit) -> _Fit:
    """An evaluation set that chooses the rounds stands for the new rows, so the spread is to suit it too."""
    rows, source = problem.held_out[-1], problem.data.sets[-1].source
    errors = family.spread(rows, _scores(rows, source, fit.centre.forest))
    if fit.tail:
        errors = replace(errors, extra=_scores(errors, source, fit.tail.forest)[0, :])
    shift = _best_shift(errors, _scores(errors, source, fit.spread.forest))
    chance = 2 / rows.total_rows  # the square of two standard errors of a normal spread's score
    return fit._replace(spread=fit.spread.moved(shift * shift * shift / (shift * shift + chance)))


def _stage(problem: Problem, objective: Objective, forest: Forest, found: Validated) -> Stage:
    some = problem.splits or total(problem.backend, found.rows.shape[0]) < objective.total_rows
    others = _scores(objective, problem.data.sets[0].source, forest) if some else None
    return Stage(
        forest, in_every_row(problem, found.rows, found.score, others), found.rows, found.folds.trained_share
    )


def _scores(objective: Objective, source: Source, forest: Forest) -> Array:
    backend, score = objective.backend, objective.start_scores(forest.base)
    for rows, features in blocks(backend, source):
        block = backend.xp.asarray(score[:, rows], copy=True)
        backend.add_scores(forest, features, block)
        score[:, rows] = block
    return score


def _held_out(objective: Objective, stage: Stage) -> tuple[Objective, Array]:
    return objective.take(stage.rows), objective.backend.xp.take(stage.score, stage.rows, axis=1)


def _mean_loss(objective: Objective, stage: Stage) -> float:
    rows, score = _held_out(objective, stage)
    return loss_metric(rows, rows.loss).measure(score)


def _best_shift(objective: Objective, score: Array) -> float:
    everyone = RowGroups.single(objective.backend, objective.n_rows)
    return float(objective.best_steps(objective.gradients(score), score, 0, everyone, _LONGEST_SHIFT)[0])
