"""The rows of one fit, bound to its loss and metrics."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array
from ..collective.reductions import exact_sum
from ..data import Grouping, Prepared, Timeline, with_grouping
from ..data.related.timeline import with_coarser_time
from ..losses.custom import ArrayLoss
from ..losses.regression import SquaredError
from ..model.forest import Forest
from ..training.boosting import add_trees
from ..training.config import BoostingConfig, Hyperparameters
from ..training.metrics.direction import is_greater_better
from ..training.metrics.measures import Metric, loss_metric, losses, relative_loss
from ..training.metrics.names import check_metric_names, listed, make_metrics
from ..training.objective import Objective, check_offset
from ..training.ranking import RankingObjective
from ..training.survival import survival_objectives


class TrainingSet(NamedTuple):
    """Each list has an entry for the training rows, and then one for each evaluation set."""

    config: BoostingConfig
    data: Prepared
    objectives: list[Objective]  # what the trees learn
    given: list[Objective]  # the user's own targets and weights, which an `eval_metric` measures
    base: np.ndarray  # the scores before any tree

    @property
    def train(self) -> Objective:
        return self.objectives[0]

    @property
    def backend(self) -> Backend:
        return self.train.backend

    @property
    def has_eval_set(self) -> bool:
        return len(self.objectives) > 1

    @property
    def grouping(self) -> Grouping:
        return self.data.sets[0].grouping or Grouping()

    @property
    def calls_functions(self) -> bool:
        """Whether the loss or a metric is a user's function on arrays, which need not be thread-safe."""
        return isinstance(self.train.loss, ArrayLoss) or any(map(callable, listed(self.config.eval_metric)))

    @property
    def mixes_scales(self) -> bool:
        """Whether there are several numeric targets, whose losses need not be comparable."""
        return self.train.loss.n_labels > 1 and not self.train.loss.link.probabilities


def training_set(
    config: BoostingConfig, backend: Backend, data: Prepared, earlier: Forest | None = None
) -> TrainingSet:
    """Builds the loss, and checks the targets against it. A warm start continues the `earlier` trees."""
    spreads = _spreads(backend, data)
    columns, n_classes = data.sets[0].target.shape[0], 0 if data.classes is None else len(data.classes)
    loss = config.loss.build(columns, n_classes, spreads)
    objectives: list[Objective]
    if loss.censored:
        objectives = survival_objectives(backend, loss, data.sets)
    elif loss.pairwise:
        objectives = [RankingObjective.of(backend, loss, one, config.loss.top_k) for one in data.sets]
    else:
        objectives = [Objective(backend, loss, s.target, s.weight, s.offset, s.placement) for s in data.sets]
        objectives = config.conventions.weighted(objectives, data)
    for number, one in enumerate(objectives):
        check_offset(one.offset, loss.n_scores, loss.link)
        one.check_targets(loss, "eval_set's y" if number else "y")
    shape = loss.link, loss.n_scores, config.leaf_width(loss.n_scores)
    if earlier and shape != (earlier.link, earlier.n_outputs, earlier.width):
        raise ValueError(
            "warm_start needs the same outputs, multi_strategy and kind of loss as the earlier fit."
        )
    if len(objectives) == 1:
        named = functools.partial(config.loss.named, columns=columns, spreads=spreads)
        check_metric_names(config.eval_metric, objectives[0], named)
    base = earlier.base if earlier else config.conventions.first_scores(objectives[0])
    config = replace(config, time=data.timeline.column if data.timeline else None)
    return TrainingSet(config, data, objectives, objectives, base)


def _spreads(backend: Backend, data: Prepared) -> Any:
    """A function that gives the targets' spreads, which only Huber's loss needs."""
    rows = data.sets[0]
    loss = SquaredError([0.0] * rows.target.shape[0])
    return functools.cache(Objective(backend, loss, rows.target, rows.weight, rows.offset).spreads)


def grouped(ts: TrainingSet) -> TrainingSet:
    """Once it is known which rows must be held out together."""
    return ts._replace(data=with_grouping(ts.backend, ts.data))


def for_trees(ts: TrainingSet, hyper: Hyperparameters, past: Timeline | None = None) -> TrainingSet:
    """With the bins of time that such trees may split, if they train on all rows or only on the `past`."""
    data = ts.data
    if data.timeline is None or not (hyper.yearly or past):
        return ts
    bins = with_coarser_time(ts.backend, data.bins, data.schema, past or data.timeline, hyper.yearly)
    return ts._replace(data=data._replace(bins=bins))


def with_objectives(ts: TrainingSet, objectives: Sequence[Objective], **changes: Any) -> TrainingSet:
    """The same rows under another loss or other weights, and with these `changes` to the configuration."""
    config = replace(ts.config, **changes)
    return ts._replace(config=config, objectives=list(objectives), base=objectives[0].first_scores())


def with_target(ts: TrainingSet, target: Array, offset: Array | None, **changes: Any) -> TrainingSet:
    """The same features with another target, and no evaluation set."""
    rows = ts.data.sets[0]._replace(target=target, offset=offset)
    return training_set(replace(ts.config, **changes), ts.backend, ts.data._replace(sets=[rows]))


def scores_of(ts: TrainingSet, forest: Forest, number: int = 0, offset: bool = True) -> Array:
    """The forest's raw scores (outputs, rows) for one of the sets."""
    rows = ts.objectives[number]
    start = (rows if offset else replace(rows, offset=None)).start_scores(forest.base)
    return add_trees(ts.backend, forest, ts.data.sets[number].source, start)


def constant_losses(ts: TrainingSet) -> Array:
    """The training rows' losses (outputs, rows) before any tree."""
    return losses(ts.train, ts.train.loss.metric, ts.train.start_scores(ts.base))


def loss_scales(ts: TrainingSet) -> np.ndarray:
    """For each output, the factor that makes its loss comparable: 1 over the loss of its best constant."""
    if not ts.mixes_scales:
        return np.ones(len(ts.base))
    values = constant_losses(ts)
    totals = [abs(exact_sum(ts.backend, values[k, :])) for k in range(len(ts.base))]
    return np.array([float(w / t) if t else 1.0 for w, t in zip(ts.train.total_weights, totals, strict=True)])


def metrics_of(
    ts: TrainingSet, number: int, rows: Array | None = None, deciding: bool = False
) -> list[Metric]:
    """The metrics of one of the sets, or of some of its `rows`. If `deciding`, the last one picks a round."""
    config = ts.config
    learnt, given = (
        sets[number] if rows is None else sets[number].take(rows) for sets in (ts.objectives, ts.given)
    )
    objective = replace(learnt, weight=given.weight) if config.eval_metric is None else given
    columns, spreads = objective.target.shape[0], _spreads(ts.backend, ts.data)
    named = functools.partial(config.loss.named, columns=columns, spreads=spreads)
    metrics, last = make_metrics(config.eval_metric, objective, named), listed(config.eval_metric)[-1]
    if deciding and callable(last) and not hasattr(last, "greater_is_better"):
        metrics[-1] = metrics[-1]._replace(greater_is_better=is_greater_better(metrics[-1], objective))
    elif deciding and last is None and ts.mixes_scales and not config.rounds:
        metrics.append(relative_loss(objective, loss_scales(ts)))
    elif (
        deciding
        and config.eval_metric is None
        and ts.objectives[number].weight is not ts.given[number].weight
    ):
        metrics.append(loss_metric(learnt, learnt.loss)._replace(name="weighted_loss"))
    return metrics
