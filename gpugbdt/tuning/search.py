"""Tries a search's candidates on held-out rows, and blends them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from ..backends.tables import Array
from ..collective.reductions import count, exact_sum, total
from ..data import looks_new
from ..training.observers import progress_bar
from .blending import blend, blend_weights
from .candidates import Search, stopping_for
from .cross_validation import Trial, cost, cross_validate
from .evidence import concentration, credibility, winsorised
from .folds import DealtFolds, Folds, GivenFolds
from .problem import Outcome, Problem

_HELD_OUT_EVENTS, _HELD_OUT_UNITS = 300, 7  # the fewest that say enough
_ENOUGH_STEPS = 2.3  # rounds times the learning rate. An effect is then learnt to 90%
_WILD = 36.0  # times the mean loss: that of a row six deviations out
_LONGEST_STRETCH = 1.25
# New rows may be related to the training rows after all, and held-out units cannot show what further rounds
# would gain on those. The choice is therefore the last round whose loss is within this share of the best.
_BLOCK_TOLERANCE, _COPY_TOLERANCE = 0.005, 0.02
_MANY_COPIES = 0.2  # their share of the loss, below which learning them by heart cannot pay


class Validated(NamedTuple):
    outcome: Outcome
    folds: Folds
    rows: Array  # the held-out rows that stand for new ones
    score: Array  # of those
    credibility: float


def validate(problem: Problem, search: Search) -> Validated:
    """A few wild targets can swamp the squared error. The choice is then also made with them clipped."""
    found = choose(problem, search)
    squared = problem.train.loss.quadratic and problem.train.n_outputs == 1
    if squared and not problem.watcher and (clipped := winsorised(problem.train)):
        target, shift = clipped
        other = choose(problem.with_objectives([replace(problem.train, target=target)]), search, found.folds)
        score, metric = other.score + shift, problem.deciding_metrics(problem.train.take(found.rows))[-1]
        if other.credibility > found.credibility or cost(metric, score) < cost(metric, found.score):
            forest = replace(other.outcome.forest, base=other.outcome.forest.base + shift)
            outcome = other.outcome._replace(forest=forest, best_score=problem.score(found.rows, score))
            return found._replace(outcome=outcome, score=score)
    return found


def choose(problem: Problem, search: Search, like: Folds | None = None) -> Validated:
    """Holds out as many rows as the evidence calls for, or else those that the folds `like` did."""
    events, peak = math.inf, 0.0
    if not problem.train.loss.pairwise:
        events, peak = concentration(problem.train, problem.constant_losses())
    # One or two wild rows cannot be validated however many are held out.
    search = _with_enough(problem, search, _HELD_OUT_EVENTS / events if events > 2.5 else 0.0)
    if isinstance(like, DealtFolds):
        search = search._replace(parts=like.parts, used=like.used, refit=like.refit)
    trial = _Trials(problem, search)
    # So short a fit may have missed a large effect on a few rows that were all in training.
    may_have_missed = not like and trial.steps < _ENOUGH_STEPS and peak > _WILD
    if may_have_missed and (wider := _with_enough(problem, search, 1.0)) != search:
        trial = _Trials(problem, wider)
    return trial.finished()


def _with_enough(problem: Problem, search: Search, share: float) -> Search:
    """The search, holding out at least `share` of the rows, and enough of their units."""
    folds, units = problem.config.folds, problem.units
    if problem.splits:
        return search._replace(refit=True)
    n_units = problem.train.total_rows
    if units.of_row is not None:
        n_units = units.n_units + count(problem.backend, units.of_row < 0)
    if n_units < 2:
        raise ValueError("groups must hold at least two groups, so that one can be held out.")
    if folds:
        search = search._replace(parts=folds, used=folds, refit=True)
    search = search.holding_out(max(share, _HELD_OUT_UNITS / n_units))
    parts = min(search.parts, n_units)
    return search._replace(
        parts=parts, used=min(search.used, parts), refit=search.refit or units.kind == "groups"
    )


def _tolerance(problem: Problem) -> float:
    backend, units = problem.backend, problem.units
    if problem.splits or units.of_row is None or units.kind == "groups":
        return 0.0
    if units.kind == "blocks":
        return _BLOCK_TOLERANCE
    values = abs(problem.constant_losses())
    copied = exact_sum(backend, backend.xp.where(units.of_row < 0, 0.0, values))
    return _COPY_TOLERANCE if copied > _MANY_COPIES * exact_sum(backend, values) else 0.0


class _Trials:
    """Each candidate's best round on the search's folds, and their blend."""

    def __init__(self, problem: Problem, search: Search) -> None:
        self.problem, self.search, config = problem, search, problem.config
        self.folds = folds = (
            GivenFolds(problem.train, problem.splits)
            if problem.splits
            else DealtFolds(
                problem.train,
                problem.units,
                problem.data.n_classes,
                search.parts,
                search.used,
                config.seed,
                search.refit,
            )
        )
        self.metric = problem.deciding_metrics(folds.validation)[-1]
        self.trials: list[Trial] = []
        tolerance = _tolerance(problem)
        with progress_bar(None, config.verbose) as bar:
            for candidate in search.candidates:
                boosters = problem.fold_boosters(candidate, folds)
                stopping = stopping_for(config, candidate)._replace(tolerance=tolerance)
                self.trials.append(
                    cross_validate(boosters, folds, self.metric, stopping, not search.refit, bar)
                )
                del boosters
        self.weights, self.score = blend_weights(self.trials, self.metric)
        self.credibility = 1.0
        if not config.rounds and config.eval_metric is None and not problem.train.loss.pairwise:
            self.credibility = credibility(folds.validation, problem.base, self.score, problem.loss_scales)

    @property
    def steps(self) -> float:
        """How far the blend goes, in rounds times learning rates."""
        each = zip(self.search.candidates, self.trials, self.weights, strict=True)
        return self.credibility * sum(c.learning_rate * trial.rounds * weight for c, trial, weight in each)

    def finished(self) -> Validated:
        problem, stretch = self.problem, 1.0
        if not problem.config.rounds and self.search.refit:  # more rows bear more rounds
            stretch = min(1 / self.folds.trained_share, _LONGEST_STRETCH)
        forests, members = [], []
        for candidate, trial, weight in zip(self.search.candidates, self.trials, self.weights, strict=True):
            if weight:
                rounds = max(1, round(trial.rounds * stretch * self.credibility))
                forests.append(
                    trial.forest.rounds(0, rounds)
                    if trial.forest
                    else problem.boost(candidate, rounds).forest
                )
                members.append(problem.member(candidate, forests[-1], weight))
        forest = blend(forests, [weight for weight in self.weights if weight])
        rows, score = self._like_new_rows()
        # A metric such as the AUC may need rows that only the others have.
        measured = (rows, score) if problem.config.eval_metric is None else (self.folds.rows, self.score)
        outcome = Outcome(forest, members, {}, problem.score(*measured))
        return Validated(outcome, self.folds, rows, score, self.credibility)

    def _like_new_rows(self) -> tuple[Array, Array]:
        """The held-out rows and their scores, less those whose target statistics stem from neighbours."""
        problem, xp, rows = self.problem, self.problem.backend.xp, self.folds.rows
        if problem.units.kind == "blocks" and problem.data.aim and not problem.splits:
            places = xp.nonzero(looks_new(xp.take(problem.units.of_row, rows)))[0]
            if total(problem.backend, places.shape[0]):
                return xp.take(rows, places), xp.take(self.score, places, axis=1)
        return rows, self.score
