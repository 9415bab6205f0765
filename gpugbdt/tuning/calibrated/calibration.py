"""One parameter of a distribution as a forest with held-out scores, and the corrections that those allow."""

from __future__ import annotations

from typing import NamedTuple

from ...backends.tables import Array
from ...collective.groups import RowGroups
from ...collective.reductions import total
from ...formulas.maths import log
from ...model.forest import Forest
from ...training.metrics.measures import loss_metric
from ...training.objective import Objective
from ..problem import Problem
from ..search import Validated
from .stages import in_every_row, rescaled

_POWERS = (1.0, 0.5, 0.75, 1.25)  # noise calls for flatter trees, and an early stop for steeper ones
_LONGEST_SHIFT = 5.0


class Parameter(NamedTuple):
    forest: Forest
    score: Array  # (1, training rows): from a model that did not train on the row, if it is one of `rows`
    rows: Array
    trained_share: float  # of all rows, by each of those models

    @staticmethod
    def of(problem: Problem, found: Validated) -> Parameter:
        forest, rows, others = found.outcome.forest, found.rows, None
        if problem.splits or total(problem.backend, rows.shape[0]) < problem.train.total_rows:
            others = problem.scores_of(forest)
        return Parameter(
            forest, in_every_row(problem, rows, found.score, others), rows, found.folds.trained_share
        )

    def moved(self, shift: float, power: float = 1.0) -> Parameter:
        """`power` multiplies the trees."""
        shift += (1.0 - power) * float(self.forest.base[0])
        return self._replace(forest=rescaled(self.forest, power, shift), score=power * self.score + shift)

    def held_out(self, objective: Objective) -> tuple[Objective, Array]:
        return objective.take(self.rows), objective.backend.xp.take(self.score, self.rows, axis=1)

    def loss(self, objective: Objective) -> float:
        """The mean over the held-out rows."""
        rows, score = self.held_out(objective)
        return loss_metric(rows, rows.loss).measure(score)

    def shifted(self, objective: Objective) -> Parameter:
        """To the least loss of the held-out rows."""
        return self.moved(best_shift(*self.held_out(objective)))

    def calibrated(self, objective: Objective) -> Parameter:
        """Scaled and shifted to the least loss of the held-out rows."""
        tried = (self.moved(0.0, power).shifted(objective) for power in _POWERS)
        return min(tried, key=lambda one: one.loss(objective))


def best_shift(objective: Objective, score: Array) -> float:
    everyone = RowGroups.single(objective.backend, objective.n_rows)
    return float(objective.best_steps(objective.gradients(score), score, 0, everyone, _LONGEST_SHIFT)[0])


def refit_gain(problem: Problem, centre: Parameter) -> float:
    """The log of the factor by which the final centre errs less than the folds', which had fewer rows.

    Half the gap between held-out and training loss is taken for the variance of the model, which more rows
    reduce in proportion. It counts only as far as the model explains the target.
    """
    if problem.splits or problem.units.kind == "blocks":  # new rows may lie beyond all of these, in time
        return 0.0
    rows = problem.train
    each = rows.start_scores(problem.base), centre.score, problem.scores_of(centre.forest)
    constant, held_out, trained = (centre._replace(score=score).loss(rows) for score in each)
    if not 0 <= trained < held_out < constant:
        return 0.0
    variance = 0.5 * (1 - trained / held_out) * (1 - held_out / constant)
    return 0.5 * float(log(1 - variance * (1 - centre.trained_share)))
