"""Boosts one model for each fold, in step, and measures them together on their held-out rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..backends.jobs import Job
from ..backends.tables import Array
from ..data import Source, blocks
from ..model.forest import Forest
from ..training.boosting import Booster
from ..training.config import Hyperparameters
from ..training.loop import run, running
from ..training.metrics.measures import Metric, Pending
from ..training.observers import Callback, Curve, Evaluation, Measurement, Progress, progress_bar
from ..training.stopping import Stopping
from .boosting import (
    Fit,
    RoundCallback,
    boosting,
    concurrently,
    eval_set_curves,
    member_of,
    new_booster,
    tree_parameters,
)
from .folds import Folds
from .training_set import TrainingSet, metrics_of

Curves = dict[str, list[float]]  # by metric
_SET = "validation_0"


class Result(NamedTuple):
    """A candidate at its best round."""

    rounds: int
    score: Array  # of the held-out rows
    curve: list[float]  # the deciding metric after each round
    fit: Fit | None = None  # the first fold's model, if it was asked for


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


def fold_boosters(ts: TrainingSet, hyper: Hyperparameters, folds: Folds) -> list[Booster]:
    """Where a round is one Newton tree, one booster grows all the folds' trees, to the same bits."""
    loss, params = ts.train.loss, tree_parameters(ts, hyper)
    newton = ts.config.step == "newton" and loss.elementwise and not loss.piecewise_linear
    if folds.count > 1 and loss.n_scores == 1 and newton:
        return [new_booster(ts, hyper, params, [folds.stacked(ts.train)], folds.count)]
    return [new_booster(ts, hyper, params, [folds.training(ts.train, k)]) for k in range(folds.count)]


def evaluate(
    ts: TrainingSet, hyper: Hyperparameters, folds: Folds, metric: Metric | None, stopping: Stopping,
    bar: Any, keep: bool = False,
) -> Job[Result]:  # fmt: skip
    """Finds the round at which the folds' pooled held-out scores are best. With no `metric`, the last."""
    boosters = fold_boosters(ts, hyper, folds)

    def held_out() -> Array:
        return folds.held_out_scores(ts.backend, [booster.score for booster in boosters])

    def measure() -> Measurement:
        assert metric is not None
        return Measurement([metric.start(score := held_out())], score)

    evaluation = Evaluation([Curve("held-out set", metric)] if metric else [], measure, stopping)
    yield from running(InStep(boosters), stopping.max_rounds, [evaluation, Progress(bar, 0, evaluation)])
    if metric is None:
        return Result(stopping.max_rounds, held_out(), [])
    rounds, _, score = evaluation.best()
    fit = None
    if keep:
        fit = Fit(boosters[0].forest(), [member_of(hyper, tree_parameters(ts, hyper), rounds)], {})
    return Result(rounds, score, evaluation.history["held-out set"][metric.name], fit)


def boost_together(sets: Sequence[TrainingSet], callback: RoundCallback | None) -> list[Fit]:
    """For `cross_validate`, whose folds each have one evaluation set. All stop by their mean metric.

    The `callback` is given the mean metrics, and the first fold's fit.
    """
    config = sets[0].config
    assert config.rounds
    hyper, stopping = config.resolve(), Stopping(config.rounds, config.patience)
    if config.patience is None and callback is None:  # then no fold has to wait for the others
        with progress_bar(config.rounds * len(sets), config.verbose) as bar:
            return concurrently(sets[0], [boosting(ts, hyper, stopping, bar) for ts in sets])
    params = [tree_parameters(ts, hyper) for ts in sets]
    boosters = [new_booster(ts, hyper, own, ts.objectives) for ts, own in zip(sets, params, strict=True)]
    by_fold = [eval_set_curves(*pair, bool(config.patience)) for pair in zip(sets, boosters, strict=True)]

    def measure() -> Measurement:
        values = [[functools.cache(c.metric.start(s)) for c, s in zip(*own, strict=True)] for own in by_fold]
        means = [functools.partial(_mean, each) for each in zip(*values, strict=True)]
        return Measurement([*(value for own in values for value in own), *means])

    curves = [Curve(f"fold {k}", curve.metric) for k, (own, _) in enumerate(by_fold) for curve in own]
    evaluation = Evaluation(curves + by_fold[0][0], measure, stopping)

    def fit(fold: int) -> Fit:
        rounds, own = evaluation.best()[0], evaluation.history[f"fold {fold}"]
        forest, score = boosters[fold].forest().rounds(0, rounds), [*own.values()][-1][rounds - 1]
        return Fit(forest, [member_of(hyper, params[fold], rounds)], {_SET: own}, score)

    def call(number: int) -> bool:
        assert callback
        return callback(number, {_SET: evaluation.history[_SET]}, lambda: fit(0))

    with progress_bar(config.rounds, config.verbose) as bar:
        called = Callback(sets[0].backend, callback and call)
        run(InStep(boosters), config.rounds, [evaluation, Progress(bar, 0, evaluation), called])
    return list(map(fit, range(len(sets))))


def _mean(values: Sequence[Pending]) -> float:
    return sum(value() for value in values) / len(values)


def replayed_curves(ts: TrainingSet, forest: Forest, source: Source) -> Curves:
    """A finished forest's metrics after each round, on the evaluation set, whose features are `source`."""
    backend, xp, objective = ts.backend, ts.backend.xp, ts.objectives[1]
    metrics = metrics_of(ts, 1, deciding=not ts.config.rounds or bool(ts.config.patience))
    score, per_round = objective.start_scores(forest.base), forest.trees_per_round
    step = max(1, backend.block_cells // (objective.n_rows * per_round))
    pending: list[list[Pending]] = []
    for first in range(0, forest.n_rounds, step):
        part = forest.rounds(first, min(first + step, forest.n_rounds))
        leaves = xp.concat([backend.find_leaves(part, block) for _, block in blocks(backend, source)])
        value = backend.asarray(part.value)
        for tree, (root, output) in enumerate(zip(part.starts.tolist(), part.output.tolist(), strict=False)):
            score[output : output + part.width, :] += xp.take(value, leaves[:, tree] + root, axis=0).T
            if (tree + 1) % per_round == 0:
                pending.append([metric.start(score) for metric in metrics])
    return {metric.name: [results[m]() for results in pending] for m, metric in enumerate(metrics)}
