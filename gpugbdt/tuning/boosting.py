"""Boosts one model with given hyperparameters, and measures it on the evaluation sets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..backends.growth import TreeParameters
from ..backends.jobs import Job, T, completed
from ..backends.tables import Array
from ..collective.reductions import is_spread
from ..model.forest import Forest
from ..training.boosting import Booster
from ..training.config import Hyperparameters, Member
from ..training.loop import running
from ..training.metrics.names import listed
from ..training.objective import Objective
from ..training.observers import (
    Callback,
    Curve,
    Evaluation,
    History,
    Log,
    Measurement,
    Progress,
    progress_bar,
)
from ..training.stopping import Stopping
from .training_set import TrainingSet, metrics_of

_CONCURRENT_CELLS = 1 << 25  # a larger table keeps a device busy with one model


class HeldOut(NamedTuple):
    """Training rows, with their scores from models that did not train on them."""

    rows: Array
    score: Array  # (outputs, rows)
    trained_share: float  # the share of all rows that each of those models had


class Fit(NamedTuple):
    forest: Forest
    members: list[Member]
    history: History
    best_score: float | None = None
    held_out: HeldOut | None = None
    searches: tuple[dict[str, Any], ...] = ()  # for `summary()`: one for each target that had its own


# After each round, given its number, the history and a function for the fit so far, says whether to stop.
RoundCallback = Callable[[int, History, Callable[[], Fit]], bool]


def tree_parameters(ts: TrainingSet, hyper: Hyperparameters) -> TreeParameters:
    return ts.config.tree_parameters(hyper, ts.data.schema, ts.train, ts.base)


def new_booster(
    ts: TrainingSet, hyper: Hyperparameters, params: TreeParameters, objectives: Sequence[Objective],
    copies: int = 1,
) -> Booster:  # fmt: skip
    """The first of the `objectives` may weigh the training rows anew, or hold several `copies` of them."""
    config = replace(ts.config, multi_strategy="one_output_per_tree") if copies > 1 else ts.config
    sources, base = [rows.source for rows in ts.data.sets[: len(objectives)]], np.tile(ts.base, copies)
    features = config.features(hyper, ts.data.schema)
    return Booster(config, params, ts.data.bins, objectives, sources, base, copies > 1, features)


def member_of(hyper: Hyperparameters, params: TreeParameters, rounds: int) -> Member:
    """With the penalties that the trees were grown under."""
    rows = params.min_rows if params.counted else 1
    fixed = replace(hyper, reg_lambda=params.l2, min_child_weight=params.min_child_weight)
    return Member(replace(fixed, min_samples_leaf=rows), rounds)


def concurrently(ts: TrainingSet, jobs: list[Job[T]], copies: int = 1) -> list[T]:
    """The results of jobs that each boost so many `copies` of the table."""
    backend, cells = ts.backend, copies * ts.train.total_rows * len(ts.data.schema.column_of_feature)
    on_one_device = not is_spread(backend) and not backend.comm.checkpoint
    if cells > _CONCURRENT_CELLS or len(jobs) < 2 or not on_one_device or ts.calls_functions:
        return list(map(completed, jobs))
    return backend.side_by_side(jobs)


def boost(
    ts: TrainingSet, hyper: Hyperparameters, stopping: Stopping, earlier: Fit | None = None,
    callback: RoundCallback | None = None,
) -> Fit:  # fmt: skip
    """`boosting`, with its own progress bar or log."""
    verbose, done = ts.config.verbose, earlier.forest.n_rounds if earlier else 0
    logs = ts.has_eval_set and not isinstance(verbose, bool | np.bool_ | None) and verbose > 0
    with progress_bar(stopping.max_rounds - done, False if logs else verbose) as bar:
        return completed(boosting(ts, hyper, stopping, bar, earlier, callback, verbose if logs else 0))


def boosting(
    ts: TrainingSet, hyper: Hyperparameters, stopping: Stopping, bar: Any, earlier: Fit | None = None,
    callback: RoundCallback | None = None, log_period: Any = 0,
) -> Job[Fit]:  # fmt: skip
    """One model on all the training rows, after any `earlier` trees. It ends at its best round."""
    params, stops = tree_parameters(ts, hyper), stopping.patience is not None
    booster = new_booster(ts, hyper, params, ts.objectives)
    curves, scores = eval_set_curves(ts, booster, stops)
    n_metrics = len(listed(ts.config.eval_metric))
    deciding = ts.config.conventions.deciding(ts.train, ts.objectives[1:], n_metrics) if stops else [-1]

    def measure() -> Measurement:
        return Measurement([curve.metric.start(score) for curve, score in zip(curves, scores, strict=True)])

    evaluation = Evaluation(curves, measure, stopping, deciding)
    if earlier:
        booster.catch_up([earlier.forest])
        evaluation.resume(booster.rounds, earlier.history)

    def fit() -> Fit:
        forest, best_score = booster.forest(), None
        if curves:
            rounds, best_score, _ = evaluation.best()
            forest = forest.rounds(0, rounds) if stops else forest
        return Fit(forest, [member_of(hyper, params, forest.n_rounds)], evaluation.history, best_score)

    def call(number: int) -> bool:
        assert callback
        return callback(number, evaluation.history, fit)

    called = Callback(ts.backend, callback and call)
    observers = [evaluation, Log(evaluation, log_period), Progress(bar, booster.rounds, evaluation), called]
    yield from running(booster, stopping.max_rounds, observers)
    return fit()


def eval_set_curves(ts: TrainingSet, booster: Booster, stops: bool) -> tuple[list[Curve], list[Array]]:
    """Every metric of every evaluation set, and for each a view of the scores that it measures."""
    curves, scores = [], []
    for number, score in enumerate(booster.set_scores()[1:], 1):
        for metric in metrics_of(ts, number, deciding=stops and number == len(ts.objectives) - 1):
            curves.append(Curve(f"validation_{number - 1}", metric))
            scores.append(score)
    return curves, scores
