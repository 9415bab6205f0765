"""One parameter of a distribution: its forest, and its calibration on held-out scores."""

from __future__ import annotations

from typing import NamedTuple

from ...backends.tables import Array
from ...collective.groups import RowGroups
from ...collective.reductions import total
from ...model.forest import Forest
from ...training.metrics.measures import loss_metric
from ...training.objective import Objective
from ..boosting import Fit
from ..training_set import TrainingSet, scores_of
from .stages import in_every_row, rescaled

_POWERS = (1.0, 0.5, 0.75, 1.25)  # factors for the trees: below 1 if they overfit, above 1 if they underfit
_LONGEST_SHIFT = 5.0


class Parameter(NamedTuple):
    forest: Forest
    score: Array  # (1, training rows): from a model that did not train on the row, if it is one of `rows`
    rows: Array

    @staticmethod
    def of(ts: TrainingSet, fit: Fit) -> Parameter:
        held_out, others = fit.held_out, None
        assert held_out
        if ts.config.splits or total(ts.backend, held_out.rows.shape[0]) < ts.train.total_rows:
            others = scores_of(ts, fit.forest)
        score = in_every_row(ts, held_out, held_out.score, others)
        return Parameter(fit.forest, score, held_out.rows)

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
        """With the intercept that minimises the held-out loss."""
        return self.moved(best_shift(*self.held_out(objective)))

    def calibrated(self, objective: Objective) -> Parameter:
        """With the factor and the intercept that minimise the held-out loss."""
        tried = (self.moved(0.0, power).shifted(objective) for power in _POWERS)
        return min(tried, key=lambda one: one.loss(objective))


def best_shift(objective: Objective, score: Array) -> float:
    everyone = RowGroups.single(objective.backend, objective.n_rows)
    return float(objective.best_steps(objective.gradients(score), score, 0, everyone, _LONGEST_SHIFT)[0])
