"""Metrics of held-out rows by round: of folds that grow side by side, or of a model that is finished."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..data import Source, blocks
from ..model.forest import Forest
from ..training.loop import Observer, run
from ..training.observers import Callback, Evaluation, History, Progress, progress_bar
from .cross_validation import InStep
from .problem import Outcome, Problem, Watcher

Curves = dict[str, list[float]]  # by metric
_SET = "validation_0"


def boost_side_by_side(problems: Sequence[Problem], watcher: Watcher | None) -> list[Outcome]:
    """Each problem has one evaluation set. All stop early at the same round, by their mean metric.

    The `watcher` is given the mean metrics, and the first problem's outcome.
    """
    config = problems[0].config
    candidate, rounds = config.resolve(), config.rounds
    assert rounds
    if config.patience is None and watcher is None:  # so no fold has to wait for the others
        return problems[0].side_by_side([problem.boosting(candidate, rounds) for problem in problems])
    boosters = [problem.booster(candidate, [problem.train, *problem.held_out]) for problem in problems]
    own = [Evaluation(b, p.set_metrics, None, {}) for b, p in zip(boosters, problems, strict=True)]
    mean = _MeanEvaluation(own, config.patience)

    def outcome(fold: int) -> Outcome:
        forest, history = boosters[fold].forest(), own[fold].history
        forest = forest if config.patience is None else forest.rounds(0, mean.best_round() + 1)
        score = [*history[_SET].values()][-1][forest.n_rounds - 1]
        return Outcome(forest, [problems[fold].member(candidate, forest, 1.0)], history, score)

    callback = Callback(
        problems[0].backend, watcher and (lambda number: watcher(number, mean.history(), lambda: outcome(0)))
    )
    with progress_bar(rounds, config.verbose) as bar:
        run(InStep(boosters), rounds, [*own, mean, Progress(bar), callback])
    return list(map(outcome, range(len(problems))))


class _MeanEvaluation(Observer):
    def __init__(self, evaluations: Sequence[Evaluation], patience: int | None) -> None:
        self.evaluations, self.patience, self._known_best = evaluations, patience, 0

    def history(self) -> History:
        curves = [evaluation.history[_SET] for evaluation in self.evaluations]
        return {_SET: {name: np.mean([c[name] for c in curves], axis=0).tolist() for name in curves[0]}}

    def best_round(self) -> int:
        metric = self.evaluations[0].metrics[-1][-1]
        values = np.array(self.history()[_SET][metric.name])
        if not np.isfinite(values).all():
            raise ValueError(f"The metric {metric.name!r} is not finite, so it cannot decide early stopping.")
        return int(values.argmax() if metric.greater_is_better else values.argmin())

    def after_round(self, rounds: int) -> bool:
        """Later rounds can only make the best one later, so the device is seldom waited for."""
        if self.patience is None or rounds - 1 - self._known_best < self.patience:
            return False
        self._known_best = self.best_round()
        return rounds - 1 - self._known_best >= self.patience


def replayed_curves(problem: Problem, forest: Forest, source: Source) -> Curves:
    """For the problem's one evaluation set, whose features for this forest are in `source`."""
    backend, xp, (objective,), (metrics,) = (
        problem.backend,
        problem.backend.xp,
        problem.held_out,
        problem.set_metrics,
    )
    score, per_round = objective.start_scores(forest.base), forest.trees_per_round
    step = max(1, backend.block_cells // (objective.n_rows * per_round))
    pending: list[list[Callable[[], float]]] = []
    for first in range(0, forest.n_rounds, step):
        part = forest.rounds(first, min(first + step, forest.n_rounds))
        leaves = xp.concat([backend.find_leaves(part, block) for _, block in blocks(backend, source)])
        value = backend.asarray(part.value)
        for tree, (root, output) in enumerate(zip(part.starts.tolist(), part.output.tolist(), strict=False)):
            score[output : output + part.width, :] += xp.take(value, leaves[:, tree] + root, axis=0).T
            if (tree + 1) % per_round == 0:
                pending.append([metric.start(score) for metric in metrics])
    return {metric.name: [results[m]() for results in pending] for m, metric in enumerate(metrics)}
