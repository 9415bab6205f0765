"""Tries a search's candidates on held-out rows, and blends them."""

from __future__ import annotations

import math
from dataclasses import replace

from ..collective.reductions import count
from .candidates import Search
from .cross_validation import cost
from .evidence import concentration, winsorised
from .folds import DealtFolds, Folds
from .problem import Problem
from .trials import Trials, Validated

_HELD_OUT_EVENTS, _HELD_OUT_UNITS = 300, 7  # the fewest that say enough
_ENOUGH_STEPS = 2.3  # rounds times the learning rate. An effect is then learnt to 90%
_WILD = 36.0  # times the mean loss: that of a row six deviations out


def validate(problem: Problem, search: Search) -> Validated:
    """A few wild targets can swamp the squared error. The choice is then also made with them clipped."""
    found = choose(problem, search)
    squared = problem.train.loss.quadratic and problem.train.n_outputs == 1
    told = problem.config.recipe[0].clipped if problem.config.recipe else None
    if squared and told is not False and not problem.watcher and (clipped := winsorised(problem.train)):
        target, shift = clipped
        other = choose(problem.with_objectives([replace(problem.train, target=target)]), search, found.folds)
        score, metric = other.score + shift, problem.deciding_metrics(problem.train.take(found.rows))[-1]
        if told or other.credibility > found.credibility or cost(metric, score) < cost(metric, found.score):
            forest = replace(other.outcome.forest, base=other.outcome.forest.base + shift)
            members = [member | {"clipped": True} for member in other.outcome.members]
            outcome = other.outcome._replace(
                forest=forest, members=members, best_score=problem.score(found.rows, score)
            )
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
    trial = Trials(problem, search)
    # So short a fit may have missed a large effect on a few rows that were all in training.
    may_have_missed = not like and trial.steps < _ENOUGH_STEPS and peak > _WILD
    if may_have_missed and (wider := _with_enough(problem, search, 1.0)) != search:
        trial = Trials(problem, wider)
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
