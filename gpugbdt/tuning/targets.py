"""Automatic fits of several targets, in which no target's units may decide for another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

import numpy as np

from ..backends.tables import Array
from .blending import side_by_side
from .problem import Outcome, Problem


def each_target(problem: Problem, fit: Callable[[Problem, int], Outcome]) -> Outcome:
    """Each target gets the rounds and the blend that it would get alone. `fit` is also told its number."""
    rows, outcomes = problem.data.sets[0], []
    for k in range(problem.train.n_outputs):
        shared = rows.offset is None or rows.offset.shape[0] == 1
        offset = rows.offset if shared else rows.offset[k : k + 1, :]  # type: ignore[index]
        outcomes.append(fit(problem.with_rows(target=rows.target[k : k + 1, :], offset=offset), k))
    members = [member | {"target": k} for k, outcome in enumerate(outcomes) for member in outcome.members]
    scores = [outcome.best_score for outcome in outcomes if outcome.best_score is not None]
    forest = side_by_side([outcome.forest for outcome in outcomes])
    return Outcome(forest, members, {}, fmean(scores) if scores else None)


class LikeUnits:
    """Trees that serve all targets add up their gains, so they grow on targets of equal spread."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.spread = problem, np.sqrt(1 / problem.loss_scales)
        self.scale: Array = problem.backend.asarray(self.spread[:, None])

    @staticmethod
    def suit(problem: Problem) -> bool:
        config = problem.config
        in_units = (
            config.reg_alpha or config.min_split_gain or config.max_delta_step or config.loss.huber_delta
        )
        return problem.train.loss.homogeneous and not in_units

    def scaled(self) -> Problem:
        rows = self.problem.data.sets[0]
        offset = None if rows.offset is None else rows.offset / self.scale
        return self.problem.with_rows(target=rows.target / self.scale, offset=offset)

    def restored(self, outcome: Outcome) -> Outcome:
        forest, spread = outcome.forest, self.spread
        return outcome._replace(
            forest=replace(forest, base=forest.base * spread, value=forest.value * spread),
            members=[member | {"scaled": True} for member in outcome.members],
        )
