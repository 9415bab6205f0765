"""Trains the members of a recipe, and blends them as it says."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..training.config import Candidate
from .blending import blend
from .evidence import winsorised
from .problem import Outcome, Problem
from .targets import LikeUnits, each_target


def repeat(problem: Problem) -> Outcome:
    recipe, n_outputs = problem.config.recipe, problem.train.n_outputs
    first, targets = recipe[0], {candidate.target for candidate in recipe}
    if len(recipe) == 1 and targets == {None} and not (first.clipped or first.scaled):
        return problem.boost(first, first.rounds)
    if problem.watcher:
        raise ValueError("callbacks follow one plain model, which this recipe is not. Leave them out.")
    if targets == set(range(n_outputs)):
        outcome = each_target(problem, lambda one, k: _blended(one, [c for c in recipe if c.target == k]))
    elif targets != {None}:
        raise ValueError(f"The recipe is for {len(targets)} targets, but y has {n_outputs}.")
    elif first.scaled:
        units = LikeUnits(problem)
        outcome = units.restored(_blended(units.scaled(), recipe))
    else:
        outcome = _blended(problem.with_objectives([problem.train]), recipe)
    if not problem.held_out:
        return outcome
    score = problem.scores_of(outcome.forest, len(problem.held_out))
    return outcome._replace(best_score=problem.set_metrics[-1][-1].measure(score))


def _blended(problem: Problem, candidates: Sequence[Candidate]) -> Outcome:
    shift = 0.0
    if candidates[0].clipped and (clipped := winsorised(problem.train)):
        target, shift = clipped
        problem = problem.with_objectives([replace(problem.train, target=target)])
    forests = [
        one.forest for one in problem.side_by_side([problem.boosting(c, c.rounds) for c in candidates])
    ]
    forest = blend(forests, [candidate.weight for candidate in candidates])
    members = [
        problem.member(c, own, c.weight) | ({"clipped": True} if c.clipped else {})
        for c, own in zip(candidates, forests, strict=True)
    ]
    return Outcome(replace(forest, base=forest.base + shift), members, {}, None)
