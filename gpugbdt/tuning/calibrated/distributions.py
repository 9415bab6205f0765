"""Boosts a distribution's parameters in turn, each on what the earlier ones predict for held-out rows.

A spread that is boosted beside its centre sees errors that shrink with every round, and shrinks with them.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...backends.tables import Array
from ...formulas.maths import exp
from ...losses.distributions import StudentTail
from ...model.forest import Forest
from ...training.objective import Objective
from ..automatic import train_with_held_out
from ..boosting import Fit
from ..holdout import choose_holdout
from ..training_set import TrainingSet, grouped, metrics_of, scores_of, with_objectives
from .calibration import Parameter, best_shift
from .families import Family
from .future import widened_in_future
from .stages import fit_spread, in_every_row, spread_settings

_MIN_ROWS = 5
_ENOUGH_ERRORS = 100_000  # to learn a spread from. A larger table holds out fewer of its folds
_SPREAD_FOLDS = 3
_SWEEPS = 3  # between the spread and the tail, as constants
_HETEROSCEDASTIC = 1.4  # the variance of log variances from which weighting gains like four times the rows
_WEIGHT_POWER, _WEIGHT_RANGE = 0.75, 3.5  # damp and clip the weights, so that noisy rows still count
_LOSS_TOLERANCE = 1.1  # weighting may raise the centre's unweighted loss by at most this factor
_WIDENING = 3.0  # the log spread grows by this / rows, since the same errors chose the model
_PRIOR_EVAL_ROWS = 20  # shrinks the shift from a small evaluation set
_TAIL = 0.05  # left out at each end of the interval that sets the spread of the future


class _Stages(NamedTuple):
    ts: TrainingSet  # with the centre's derived columns
    centre: Fit
    parameters: list[Parameter]  # the centre, the spread and any tail
    loss: float  # the held-out negative log likelihood, but for a constant
    of_centre: TrainingSet  # with the loss and the weights that the centre was trained on


def train_distribution(ts: TrainingSet, family: Family) -> tuple[TrainingSet, Fit, list[Forest]]:
    """The fit of the centre, and the forests of the spread and of any tail."""
    if (columns := ts.train.target.shape[0]) > 1:
        raise ValueError(f"A distribution needs a y with one column, not {columns}.")
    if (n_rows := ts.train.total_rows) < _MIN_ROWS:
        raise ValueError(f"Holding rows out needs {_MIN_ROWS} samples, but X has {n_rows} sample(s).")
    y, ts = ts.train.target, with_objectives(grouped(ts), family.centre(ts.objectives))
    best = _fit(ts, family, ts)
    if weighted := _by_precision(best.ts, family, best.parameters):
        other = _fit(ts, family, with_objectives(ts, weighted))
        before, after = (one.parameters[0].loss(ts.train) for one in (best, other))
        best = other if other.loss < best.loss and after <= _LOSS_TOLERANCE * before else best
    ts, fit, (centre, spread, *tail), _, of_centre = best
    spread = spread.moved(_WIDENING / n_rows)
    if _evaluation_decides(ts):
        spread = spread.moved(_shift_to_evaluation(ts, family, [centre, spread, *tail]))
    else:
        covers = partial(_covers, ts, family, y, [spread, *tail])
        spread = spread._replace(
            forest=widened_in_future(of_centre, fit, spread.forest, covers, 1 - 2 * _TAIL)
        )
    fit = fit._replace(forest=replace(centre.forest, link=family.loss.link))
    if not ts.has_eval_set:
        fit = fit._replace(
            best_score=metrics_of(ts, 0, centre.rows)[-1].measure(centre.held_out(ts.train)[1])
        )
    return ts, fit, [parameter.forest for parameter in (spread, *tail)]


def _fit(ts: TrainingSet, family: Family, of_centre: TrainingSet) -> _Stages:
    """Every parameter once. The centre may be trained on other weights than those of `ts`."""
    of_centre, centre = train_with_held_out(of_centre, _ENOUGH_ERRORS / ts.train.total_rows)
    ts, settings = ts._replace(data=of_centre.data), spread_settings(ts.config)
    if not family.centre_is_mean:  # a mean that grows with the spread is monotone only if the spread is too
        del settings["monotone_constraints"]

    def boosted(objective: Objective) -> Parameter:
        stage = with_objectives(ts, [objective], **settings)
        return Parameter.of(stage, fit_spread(stage, choose_holdout(stage, 1.0, _SPREAD_FOLDS)))

    assert centre.held_out
    errors = family.spread(ts.train, in_every_row(ts, centre.held_out, centre.held_out.score))
    spread, tail = boosted(errors).calibrated(errors), []
    if family.has_tail:
        for _ in range(_SWEEPS):
            constant = _of_tail(errors, spread).first_scores()
            errors = replace(errors, extra=errors.start_scores(constant)[0, :])
            spread = spread.shifted(errors)
        tail = [boosted(tails := _of_tail(errors, spread)).calibrated(tails)]
        errors = replace(errors, extra=tail[0].score[0, :])
    loss = spread.loss(replace(errors, loss=type(errors.loss)()))  # not counted from a typical score
    return _Stages(ts, centre, [Parameter.of(of_centre, centre), spread, *tail], loss, of_centre)


def _of_tail(errors: Objective, spread: Parameter) -> Objective:
    return replace(errors, loss=StudentTail(), extra=spread.score[0, :])


def _by_precision(ts: TrainingSet, family: Family, parameters: list[Parameter]) -> list[Objective] | None:
    """The centre's objectives with inverse-variance weights, or None if those would change little."""
    backend = ts.backend

    def weighted(rows: Objective, centre: Array, spread: Array, *tail: Array) -> tuple[Objective, float]:
        log_variance = family.log_variance(backend, centre, spread)[0, :]
        excess = log_variance - rows.mean(0, log_variance)
        log_weight = backend.xp.clip(-_WEIGHT_POWER * excess, -_WEIGHT_RANGE, _WEIGHT_RANGE)
        (weight,) = backend.elementwise(exp.program, log_weight)
        result = replace(rows, weight=weight if rows.weight is None else weight * rows.weight)
        return family.refined(result, spread, *tail), rows.mean(0, excess * excess)

    rows, heteroscedasticity = weighted(ts.train, *(parameter.score for parameter in parameters))
    if heteroscedasticity < _HETEROSCEDASTIC and not family.has_tail:
        return None
    objectives = [rows, *ts.objectives[1:]]
    if _evaluation_decides(ts):
        objectives[-1], _ = weighted(objectives[-1], *_evaluation_scores(ts, parameters))
    return objectives


def _covers(
    ts: TrainingSet,
    family: Family,
    y: Array,
    others: list[Parameter],
    past: Array,
    forecast: Array,
    shift: float,
) -> Array:
    """Which rows lie in neither tail. A few wild errors would sway the likelihood, but not this count."""
    backend = ts.backend
    y, spread, *tail = (backend.xp.take(a[0, :], past) for a in (y, *(one.score for one in others)))
    centre = family.loss.link.predict(backend, forecast)[0, :]
    y, *parameters = map(backend.to_host, [y, *family.parameters(backend, centre, spread + shift, *tail)])
    frozen = family.frozen(*parameters)
    return backend.asarray((frozen.cdf(y) >= _TAIL) & (frozen.sf(np.nextafter(y, -np.inf)) >= _TAIL))


def _evaluation_decides(ts: TrainingSet) -> bool:
    return ts.has_eval_set and bool(ts.config.patience or not ts.config.rounds)


def _evaluation_scores(ts: TrainingSet, parameters: list[Parameter]) -> list[Array]:
    """The last evaluation set's. Only the centre has an offset."""
    return [scores_of(ts, p.forest, len(ts.objectives) - 1, not k) for k, p in enumerate(parameters)]


def _shift_to_evaluation(ts: TrainingSet, family: Family, parameters: list[Parameter]) -> float:
    """An evaluation set that chooses the rounds represents new rows, so calibrate the spread on it too."""
    centre, spread, *tail = _evaluation_scores(ts, parameters)
    errors = family.spread(ts.objectives[-1], centre)
    shift = best_shift(replace(errors, extra=tail[0][0, :]) if tail else errors, spread)
    n_rows = errors.total_rows
    chance = 2 / n_rows  # the square of two standard errors of a normal spread's score
    return shift * (shift * shift / (shift * shift + chance)) * (n_rows / (n_rows + _PRIOR_EVAL_ROWS))
