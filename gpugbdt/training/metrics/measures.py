"""Measures of a set's scores."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...backends.tables import Array
from ...collective.reductions import exact_sum, is_spread, queue_exact_sum
from ...formulas.maths import log
from ...losses.base import Loss
from ...losses.links import Link
from ..objective import Objective
from ..ranking import RankingObjective
from .curves import AreaUnderCurve, AveragePrecision
from .scorers import Scorer

Pending = Callable[[], float]  # a result that the device may still be working on. Calling it waits


class Metric(NamedTuple):
    name: str
    measure: Callable[[Array], float]  # of scores (outputs, rows)
    greater_is_better: bool = False
    queue: Callable[[Array], Pending] | None = None  # `measure`, if it can do without a wait

    @staticmethod
    def queued(name: str, queue: Callable[[Array], Pending], greater_is_better: bool = False) -> Metric:
        return Metric(name, lambda score: queue(score)(), greater_is_better, queue)

    def start(self, score: Array) -> Pending:
        """The caller may change `score` as soon as this returns."""
        if self.queue:
            return self.queue(score)
        value = self.measure(score)
        return lambda: value

    def subtracted_from(self, number: float) -> Metric:
        def queue(score: Array) -> Pending:
            value = self.start(score)
            return lambda: number - value()

        return Metric.queued(self.name, queue, not self.greater_is_better)


def losses(objective: Objective, loss: Loss, score: Array) -> Array:
    """Weighted values (outputs, rows) of `loss`, which need not be the objective's own."""
    backend, link = objective.backend, objective.loss.link
    if link.log_odds and loss.link.log_odds:
        score = score if link is loss.link else score * (link.log_odds / loss.link.log_odds)
    elif link is not loss.link or link is Link.SORTED:
        score = link.predict(backend, score)
        score = backend.elementwise(log.program, score)[0] if loss.link is Link.EXP else score
    return objective.values(loss, score)


def _queue_mean_loss(objective: Objective, loss: Loss, root: bool, score: Array) -> Pending:
    """Over the targets that are present."""
    values = losses(objective, loss, score)
    columns = 1 if loss.link.coupled else values.shape[0] // objective.target.shape[0]
    total, weight = queue_exact_sum(objective.backend, values), sum(objective.total_weights) * columns

    def mean() -> float:
        value = loss.reported * float(total() / weight)
        return math.sqrt(value) if root else value

    return mean


def loss_metric(objective: Objective, loss: Loss, root: bool = False) -> Metric:
    objective.check_targets(loss, "eval_set's y")
    return Metric.queued(
        "rmse" if root else loss.name, functools.partial(_queue_mean_loss, objective, loss, root)
    )


def relative_loss(objective: Objective, scales: np.ndarray) -> Metric:
    """The mean loss, with each output's multiplied by its entry of `scales`."""
    backend, loss = objective.backend, objective.loss.metric
    factor = backend.asarray(scales[:, None] / float(sum(objective.total_weights)))
    return Metric("relative_loss", lambda s: float(exact_sum(backend, losses(objective, loss, s) * factor)))


def accuracy(objective: Objective) -> Metric:
    """For multilabel targets, the share of labels that are right."""
    xp = objective.backend.xp

    def queue(score: Array) -> Pending:
        chosen = xp.argmax(score, axis=0, keepdims=True) if objective.loss.link.coupled else score > 0
        right = xp.astype(xp.astype(chosen, xp.float64) == objective.target, xp.float64)
        right = right if objective.weight is None else right * objective.weight
        total, weight = queue_exact_sum(objective.backend, right), sum(objective.total_weights)
        return lambda: float(total() / weight)

    return Metric.queued("accuracy", queue, True)


def auc(objective: Objective) -> Metric:
    return Metric.queued("auc", AreaUnderCurve(objective).queue, True)


def average_precision(objective: Objective) -> Metric:
    return Metric.queued("average_precision", AveragePrecision(objective).queue, True)


def error(objective: Objective) -> Metric:
    return accuracy(objective).subtracted_from(1.0)


def function_metric(objective: Objective, function: Any) -> Metric:
    """A user's `function(y, prediction)`, on NumPy arrays. It gets any `sample_weight` and `qid`."""
    backend = objective.backend

    def by_row(values: Array) -> np.ndarray:
        return backend.to_host(values[0, :] if values.shape[0] == 1 else values.T).copy()

    def measure(score: Array) -> float:
        extra = {} if objective.weight is None else {"sample_weight": by_row(objective.weight[None, :])}
        if isinstance(objective, RankingObjective):
            extra["qid"] = by_row(objective.query[None, :])
        prediction = objective.loss.link.predict(backend, score)
        try:
            return float(function(by_row(objective.target), by_row(prediction), **extra))
        except Exception as error:
            call = ", ".join(["y", "prediction", *(f"{key}=..." for key in extra)])
            hint = " The prediction holds probabilities, not classes." * objective.loss.link.probabilities
            how = "a scorer." if isinstance(function, Scorer) else f"called with ({call}).{hint}"
            error.add_note(f"In the eval_metric {name!r}, which is {how}")
            raise

    inner = function.func if isinstance(function, functools.partial) else function
    name = getattr(inner, "__name__", type(inner).__name__)
    if is_spread(backend):
        raise ValueError(
            f"The eval_metric {name!r} is a function or a scorer, which needs all of an eval_set's rows "
            "in one place, but they are spread over workers. Use one of the built-in metrics."
        )
    return Metric(name, measure, bool(getattr(function, "greater_is_better", False)))
