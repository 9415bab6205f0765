"""Chooses a candidate's rounds by its scores on held-out rows."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..backends.jobs import Job
from ..backends.tables import Array
from ..model.forest import Forest
from ..training.boosting import Booster
from ..training.loop import Observer, running
from ..training.metrics.measures import Metric, Pending
from ..training.observers import Progress
from .folds import Folds

_PROGRESS = 5e-4  # a smaller relative gain does not renew the patience
_LONGEST_TOLERATED = 3  # times the rounds that made progress


class Trial(NamedTuple):
    rounds: int
    score: Array  # of the validation rows, after that many rounds
    forest: Forest | None = None  # the first fold's, if it was asked for


class Stopping(NamedTuple):
    most_rounds: int
    patience: int | None  # None takes exactly `most_rounds`
    tolerance: float = 0.0  # the last round is taken whose loss is within this share of the lowest


def cost(metric: Metric, score: Array) -> float:
    return _as_cost(metric, metric.measure(score))


def _as_cost(metric: Metric, value: float) -> float:
    """Lower is better. A metric may be undefined for a poor model, as a correlation is for a constant."""
    if not math.isfinite(value):
        return math.inf
    return -value if metric.greater_is_better else value


def best_round(
    boosters: Sequence[Booster], folds: Folds, metric: Metric, stopping: Stopping, keep: bool, bar: Any
) -> Job[Trial]:
    """Boost the folds' models in step, and find the round where their pooled held-out score is best."""
    validation = _Validation(boosters, folds, metric, stopping)
    yield from running(InStep(boosters), stopping.most_rounds, [validation, Progress(bar)])
    best = validation.best
    return best._replace(forest=boosters[0].forest().rounds(0, best.rounds)) if keep else best


class InStep:
    """The folds' boosters as one `Learner`."""

    def __init__(self, boosters: Sequence[Booster]) -> None:
        self.boosters, self.backend, self.rounds = boosters, boosters[0].backend, 0

    def add_round(self) -> None:
        for booster in self.boosters:
            booster.add_round()
        self.rounds += 1

    def trees(self) -> list[list[Forest]]:
        return [booster.assembler.parts() for booster in self.boosters]

    def catch_up(self, forests: Sequence[Forest]) -> None:
        for booster, forest in zip(self.boosters, forests, strict=True):
            booster.catch_up([forest])
        self.rounds = forests[0].n_rounds


class _Validation(Observer):
    """Measures the held-out rows now and then, keeps their best scores, and stops when progress has ended.

    A measurement is read a round after it is queued, so that a GPU has work while the host waits for it.
    """

    def __init__(self, boosters: Sequence[Booster], folds: Folds, metric: Metric, stopping: Stopping) -> None:
        self.boosters, self.folds, self.metric, self.stopping = boosters, folds, metric, stopping
        self.best = self._trial(0)
        self.start, self.lowest = cost(metric, self.best.score), sys.float_info.max
        self.mark, self.marked_round, self.due = math.inf, 0, 1  # the last progress, and the next measurement
        self.queued: tuple[Trial, Pending] | None = None

    def _trial(self, rounds: int) -> Trial:
        return Trial(rounds, self.folds.held_out([booster.score for booster in self.boosters]))

    def _queue(self, rounds: int) -> None:
        trial = self._trial(rounds)
        self.queued = trial, self.metric.start(trial.score)

    def after_round(self, rounds: int) -> bool:
        most, patience, _ = self.stopping
        if self._has_ended():
            return True
        if rounds == self.due:
            # Measuring costs about as much as a small round, and the curve flattens as it goes.
            self.due = min(rounds + 1 + min(rounds // 8, (patience or most) // 4), most)
            self._queue(rounds)
        return rounds == most and self._has_ended()

    def _has_ended(self) -> bool:
        """Reads any queued measurement."""
        if self.queued is None:
            return False
        (trial, result), self.queued, (_, patience, tolerance) = self.queued, None, self.stopping
        value, rounds = _as_cost(self.metric, result()), trial.rounds
        self.start = self.start if self.start < math.inf else value
        slack = tolerance * min(abs(self.lowest), 10 * max(self.start - self.lowest, 0.0))
        if value < self.lowest + slack or patience is None:
            self.best, self.lowest = trial, min(value, self.lowest)
        # Progress counts against the loss that is left, within bounds set by the gain so far: outliers can
        # make the loss huge, and on separable classes it falls for ever.
        gain = max(self.start - value, 0.0)
        floor = 1.0 if self.folds.objective.loss.link.probabilities else 0.02
        if value < self.mark - _PROGRESS * min(max(abs(value), floor * gain), gain):
            self.mark, self.marked_round = value, rounds
        if patience is None or rounds - self.marked_round < patience + rounds // 20:
            return False
        return not (tolerance and self.best is trial and rounds < _LONGEST_TOLERATED * self.marked_round)

    def state(self) -> tuple[Any, ...]:
        queued = self.queued[0].rounds if self.queued else 0
        return self.best.rounds, queued, self.start, self.lowest, self.mark, self.marked_round, self.due

    def restore(self, state: tuple[Any, ...], replay: Callable[[int], None]) -> None:
        best, queued, self.start, self.lowest, self.mark, self.marked_round, self.due = state
        if best:
            replay(best)
            self.best = self._trial(best)
        if queued:
            replay(queued)
            self._queue(queued)
