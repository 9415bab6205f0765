"""The objectives of censored times."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array
from ..collective.caching import unlocked_property
from ..collective.reductions import anywhere, exact_sum, peak
from ..collective.risk_sets import RiskSets
from ..data import Rows, Times
from ..formulas.maths import exp, log
from ..formulas.trace import Float, formula, where
from ..losses.base import Loss
from ..losses.survival import AFT
from .gradients import Gradients
from .objective import Objective

_LEAST_SCALE, _MOST_SCALE = 1e-3, 100.0
_MOST_TRIALS, _SETTLED = 60, 1e-3  # of Newton's method for the scale, and its last relative step


@dataclass(frozen=True, eq=False, kw_only=True)
class SurvivalObjective(Objective):
    times: Times

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), times=self.times.take(self.backend.xp, rows))


def survival_objectives(backend: Backend, loss: Loss, sets: list[Rows]) -> list[Objective]:
    times = [rows.times for rows in sets if rows.times is not None]
    if isinstance(loss, AFT):
        return [*AFTObjective.of(backend, loss, sets, times)]
    return [CoxObjective.of(backend, loss, rows, own) for rows, own in zip(sets, times, strict=True)]


@formula
def _risk(raw: Float, weight: Float) -> Float:
    return exp(raw) * weight


@dataclass(frozen=True, eq=False, kw_only=True)
class CoxObjective(SurvivalObjective):
    """The target is 1 for an event. The baseline hazard is computed from the scores at each call.

    When folds are stacked, each has its own row of the target, which is NaN where that fold does not train.
    """

    sets: RiskSets

    @staticmethod
    def of(backend: Backend, loss: Loss, rows: Rows, times: Times) -> CoxObjective:
        if anywhere(backend, times.in_interval):
            raise ValueError(
                "y has events that are only known to lie between two bounds, but loss='cox' needs their "
                "exact times. Use loss='aft'."
            )
        event = backend.xp.astype(times.event, backend.xp.float64)[None, :]
        sets = RiskSets.of(backend, rows.placement, times.lower, times.event)
        columns = event, rows.weight, rows.offset, rows.placement
        return CoxObjective(backend, loss, *columns, times=times, sets=sets)

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), sets=self.sets.take(rows))

    @unlocked_property
    def _by_fold(self) -> tuple[RiskSets, np.ndarray, Array]:
        """The risk sets of all folds, each set's weight of events, and the weights (folds, rows)."""
        xp, sets = self.backend.xp, self.sets.repeated(self.target.shape[0])
        weight = 1.0 if self.weight is None else self.weight
        if not self.complete:
            weight = xp.astype(~xp.isnan(self.target), xp.float64) * weight
        events = xp.astype(self.target == 1.0, xp.float64) * weight
        return sets, sets.slots.sums(xp.reshape(events, (-1,))), weight

    def _hazards(self, score: Array) -> tuple[np.ndarray, np.ndarray]:
        sets, events, weight = self._by_fold
        (risk,) = self.backend.elementwise(_risk.program, score, weight)
        return sets.hazards(events, self.backend.xp.reshape(risk, (-1,)))

    def extras(self, score: Array) -> Array:
        return self._by_fold[0].slots.spread(self._hazards(score)[0])

    def gradients(self, score: Array) -> Gradients:
        if self.target.shape[0] == 1:
            return super().gradients(score)
        backend, own = self.backend, score[:, : self.n_rows]
        hazard = backend.xp.reshape(self.extras(own), own.shape)  # a tree's kernels take only one per row
        gradient, hessian = backend.elementwise(
            self.loss.program("derivatives"), self.target, own, hazard, 0.0
        )
        return Gradients.supplied(backend, gradient, hessian, self.weight)

    def values(self, loss: Loss, score: Array) -> Array:
        hazard, at_risk = map(self.sets.slots.spread, self._hazards(score))
        args = self.target, score, hazard, at_risk, 1.0 if self.weight is None else self.weight
        return self.backend.elementwise(loss.program("weighted_value"), *args)[0]


@formula
def _log_bounds(lower: Float, upper: Float, shortest: Float) -> tuple[Float, Float]:
    """The `y` and `extra` of `AFT`. An event at time 0 has no log, and counts as one by `shortest`."""
    end, censored = where(upper > 0.0, upper, shortest), upper == np.inf
    y = where(lower > 0.0, -log(lower), where(censored, np.nan, -log(end)))
    return y, where(censored, np.inf, where(lower > 0.0, log(upper / lower), -np.inf))


class ScaleFit(NamedTuple):
    scale: float
    shift: float  # of all the scores
    loss: float  # the total


@dataclass(frozen=True, eq=False, kw_only=True)
class AFTObjective(SurvivalObjective):
    loss: AFT

    @staticmethod
    def of(backend: Backend, loss: AFT, sets: list[Rows], times: list[Times]) -> list[AFTObjective]:
        xp, lower = backend.xp, times[0].lower
        if not (inverse := peak(backend, 1.0 / xp.clip(lower[lower > 0], min=1e-300))):
            raise ValueError("loss='aft' needs a time above 0, but all of y's times or lower bounds are 0.")
        intervals = any(
            [anywhere(backend, own.event & ((own.lower == 0) | own.in_interval)) for own in times]
        )
        loss, made = AFT(loss.errors, loss.scale, intervals), []
        for rows, own in zip(sets, times, strict=True):
            y, extra = backend.elementwise(_log_bounds.program, own.lower, own.upper, 1.0 / inverse)
            columns = {"weight": rows.weight, "offset": rows.offset, "placement": rows.placement}
            made.append(
                AFTObjective(backend, target=y[None, :], loss=loss, extra=extra, times=own, **columns)
            )
        return made

    def with_scale(self, scale: float) -> AFTObjective:
        return replace(self, loss=AFT(self.loss.errors, scale, self.loss.intervals))

    def best_scale(self, score: Array) -> ScaleFit:
        """The likeliest for these scores, if they may all shift. Newton's method finds it.

        Under heavy censoring the two go together: a wider scale needs later times, to give as few events.
        """
        backend, weight = self.backend, 1.0 if self.weight is None else self.weight

        def terms(shift: float, scale: float) -> list[float]:
            args = self.target, score + shift, self.extra, scale, weight
            found = backend.elementwise(self.loss.program("scale_terms"), *args)
            return [float(exact_sum(backend, term)) for term in found]

        if not (anywhere(backend, self.times.event) and anywhere(backend, self.times.lower > 0)):
            return ScaleFit(self.loss.scale, 0.0, 0.0)
        shift, scale, length = 0.0, self.loss.scale, 1.0
        loss, *derivatives = terms(shift, scale)
        for _ in range(_MOST_TRIALS):
            c, s, cc, cs, ss = derivatives
            if not (determinant := cc * ss - cs * cs) > 0:
                break
            move, stretch = (cs * s - ss * c) / determinant, (cs * c - cc * s) / determinant
            length = min(length, 0.75 / max(-stretch, 0.75))  # which keeps the scale positive
            move, stretch = length * move, length * stretch
            other = min(max(scale / (1.0 + stretch), _LEAST_SCALE), _MOST_SCALE)
            if abs(move) + abs(other / scale - 1.0) < _SETTLED:
                break
            trial, *found = terms(shift + move * other, other)
            if trial < loss:
                shift, scale, length, loss, derivatives = shift + move * other, other, 1.0, trial, found
            else:
                length *= 0.5
        return ScaleFit(scale, shift, loss)
