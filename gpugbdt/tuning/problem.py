"""One call of `fit`: its rows, loss and metrics, on which candidates can be boosted."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..backends.growth import TreeParameters
from ..backends.jobs import Job, completed
from ..backends.protocol import Backend
from ..backends.tables import Array
from ..collective.caching import unlocked_property
from ..collective.reductions import exact_sum, is_spread
from ..data import Deriver, Prepared, Units
from ..losses.regression import SquaredError
from ..model.forest import Forest
from ..training.boosting import Booster, add_trees
from ..training.config import AUTOMATIC, BoostingConfig, Candidate
from ..training.loop import running
from ..training.metrics.direction import is_greater_better
from ..training.metrics.measures import Metric, losses, relative_loss
from ..training.metrics.names import check_metric_names, listed, make_metrics
from ..training.objective import Objective, check_offset
from ..training.observers import Callback, Evaluation, History, Progress, progress_bar
from ..training.ranking import RankingObjective
from ..training.survival import survival_objectives
from .folds import Folds, Split

T = TypeVar("T")
_SIDE_BY_SIDE_CELLS = 1 << 25
Member = dict[str, Any]  # one model of a blend, as in `settings_`


class Outcome(NamedTuple):
    forest: Forest
    members: list[Member]
    history: History
    best_score: float | None
    held_out: tuple[Array, Array] | None = None  # training rows that stood for new ones, and their scores


# After each round, given its number, the history and a function for the outcome so far, says whether to stop.
Watcher = Callable[[int, History, Callable[[], Outcome]], bool]


class Problem:
    def __init__(
        self, config: BoostingConfig, backend: Backend, data: Prepared, splits: list[Split] | None = None,
        earlier: Outcome | None = None, watcher: Watcher | None = None,
    ) -> None:  # fmt: skip
        """`splits` are those of the `cv` parameter, and `earlier` is a fit to continue."""
        self.config, self.backend, self.deriver = config, backend, Deriver(backend, data)
        self.splits, self.earlier, self.watcher = splits, earlier, watcher
        self._changes: dict[str, Array] = {}
        self._pose()

    @property
    def data(self) -> Prepared:
        """With all the columns that have been derived so far, by this problem or by one made from it."""
        data = self.deriver.data
        return data._replace(sets=[data.sets[0]._replace(**self._changes)]) if self._changes else data

    def _pose(self) -> None:
        config, backend, data = self.config, self.backend, self.data
        rows = data.sets[0]
        columns = rows.target.shape[0]
        plain = Objective(backend, SquaredError([0.0] * columns), rows.target, rows.weight, rows.offset)
        spreads = functools.cache(plain.spreads)
        self._named = functools.partial(config.loss.named, columns=columns, spreads=spreads)
        loss = config.loss.build(columns, 0 if data.classes is None else len(data.classes), spreads)
        if loss.censored:
            self._bind(survival_objectives(backend, loss, data.sets))
        elif loss.pairwise:
            self._bind([RankingObjective.of(backend, loss, one, config.loss.top_k) for one in data.sets])
        else:
            sets = [Objective(backend, loss, s.target, s.weight, s.offset, s.placement) for s in data.sets]
            self._bind(config.conventions.weighted(sets, data))

    def _bind(self, objectives: list[Objective]) -> None:
        """Check the sets' objectives, the training set's first, and find the first scores and the metrics."""
        self.train, *self.held_out = objectives
        config, earlier, loss = self.config, self.earlier, self.train.loss
        for one in objectives:
            check_offset(one.offset, loss.n_scores, loss.link)
            one.check_targets(loss, "y" if one is self.train else "eval_set's y")
        self.leaf_width = config.leaf_width(loss.n_scores)
        forest, shape = earlier and earlier.forest, (loss.link, loss.n_scores, self.leaf_width)
        if forest and shape != (forest.link, forest.n_outputs, forest.width):
            raise ValueError(
                "warm_start needs the same outputs, multi_strategy and kind of loss as the earlier fit."
            )
        if not self.held_out:
            check_metric_names(config.eval_metric, self.train, self._named)
        self.base: np.ndarray = forest.base if forest else config.conventions.first_scores(self.train)
        self.set_metrics = [self.metrics(one) for one in self.held_out]
        if self.held_out and (not config.rounds or config.patience):
            self.set_metrics[-1] = self.deciding_metrics(self.held_out[-1])
        self._parameters: dict[Candidate, TreeParameters] = {}

    def with_units(self) -> Problem:
        """This problem, once it has looked for related rows."""
        if not self.splits:
            self.deriver.find_units()
        return self

    def with_rows(self, config: BoostingConfig | None = None, **changes: Array) -> Problem:
        """A problem on the same features, with other fields of their `Rows` and perhaps another `config`."""
        problem = self._further(config)
        problem._changes = self._changes | changes
        problem._pose()
        return problem

    def with_objectives(self, objectives: list[Objective], config: BoostingConfig | None = None) -> Problem:
        """A further stage on the same rows: another loss for the training set, and any evaluation sets."""
        problem = self._further(config)
        problem._bind(objectives)
        return problem

    def _further(self, config: BoostingConfig | None) -> Problem:
        problem = copy.copy(self)
        problem.config, problem.earlier, problem.watcher = config or self.config, None, None
        vars(problem).pop("loss_scales", None)
        return problem

    @property
    def units(self) -> Units:
        return self.data.sets[0].units or Units()

    @property
    def mixes_scales(self) -> bool:
        """Whether there are several targets, whose losses need not be comparable."""
        return self.train.loss.n_labels > 1 and not self.train.loss.link.probabilities

    def constant_losses(self) -> Array:
        """Those of the training rows at the first scores: (outputs, rows)."""
        return losses(self.train, self.train.loss.metric, self.train.start_scores(self.base))

    @unlocked_property
    def loss_scales(self) -> np.ndarray:
        """For each output, the factor that makes its loss comparable: 1 over that of its best constant."""
        if not self.mixes_scales:
            return np.ones(len(self.base))
        values = self.constant_losses()
        totals = [abs(exact_sum(self.backend, values[k, :])) for k in range(len(self.base))]
        return np.array(
            [float(w / t) if t else 1.0 for w, t in zip(self.train.total_weights, totals, strict=True)]
        )

    def metrics(self, objective: Objective) -> list[Metric]:
        return make_metrics(self.config.eval_metric, objective, self._named)

    def deciding_metrics(self, objective: Objective) -> list[Metric]:
        """`metrics`, of which the last can choose the best round."""
        metrics, last = self.metrics(objective), listed(self.config.eval_metric)[-1]
        if callable(last) and not hasattr(last, "greater_is_better"):
            metrics[-1] = metrics[-1]._replace(greater_is_better=is_greater_better(metrics[-1], objective))
        elif last is None and self.mixes_scales and not self.config.rounds:
            metrics.append(relative_loss(objective, self.loss_scales))
        return metrics

    def score(self, rows: Array, score: Array) -> float:
        """The last of the `metrics`, for some training rows' scores."""
        return self.metrics(self.train.take(rows))[-1].measure(score)

    def scores_of(self, forest: Forest, number: int = 0, offset: bool = True) -> Array:
        """Of the training rows, or of those of another of the sets: (outputs, rows)."""
        rows = [self.train, *self.held_out][number]
        start = (rows if offset else replace(rows, offset=None)).start_scores(forest.base)
        return add_trees(self.backend, forest, self.data.sets[number].source, start)

    def tree_parameters(self, candidate: Candidate) -> TreeParameters:
        if candidate not in self._parameters:
            found = self.config.tree_parameters(candidate, self.data.schema, self.train, self.base)
            self._parameters[candidate] = found
        return self._parameters[candidate]

    def member(self, candidate: Candidate, forest: Forest, weight: float) -> Member:
        params = self.tree_parameters(candidate)
        chosen = {name: getattr(candidate, name) for name in AUTOMATIC}
        penalties = {"reg_lambda": params.l2, "min_child_weight": params.min_child_weight}
        penalties |= {"min_samples_leaf": params.min_rows} if params.counted else {}
        derived = {"derived": candidate.derived or self.config.derived}
        return {"weight": weight, "n_estimators": forest.n_rounds} | chosen | penalties | derived

    def booster(self, candidate: Candidate, sets: list[Objective], copies: int = 1) -> Booster:
        """For the training rows, perhaps under other weights or targets, and any evaluation sets."""
        config = replace(self.config, multi_strategy="one_output_per_tree") if copies > 1 else self.config
        sources, base = [rows.source for rows in self.data.sets[: len(sets)]], np.tile(self.base, copies)
        params, features = self.tree_parameters(candidate), config.features(candidate, self.data.schema)
        return Booster(config, params, self.data.bins, sets, sources, base, copies > 1, features)

    def fold_boosters(self, candidate: Candidate, folds: Folds) -> list[Booster]:
        """Where a round is one Newton tree, the folds grow theirs in the same calls, to the same bits."""
        loss = self.train.loss
        newton = self.config.step == "newton" and loss.elementwise and not loss.piecewise_linear
        if folds.used > 1 and loss.n_scores == 1 and newton and loss.separable:
            return [self.booster(candidate, [folds.side_by_side()], folds.used)]
        return [self.booster(candidate, [folds.training(fold)]) for fold in range(folds.used)]

    def side_by_side(self, jobs: list[Job[T]], copies: int = 1) -> list[T]:
        """The results of jobs that each boost so many `copies`. A large table fills a device with one job."""
        cells = copies * self.train.total_rows * len(self.data.schema.column_of_feature)
        if (
            cells > _SIDE_BY_SIDE_CELLS
            or len(jobs) < 2
            or is_spread(self.backend)
            or self.backend.comm.checkpoint
        ):
            return list(map(completed, jobs))
        return self.backend.side_by_side(jobs)

    def boost(self, candidate: Candidate, rounds: int, patience: int | None = None) -> Outcome:
        """One model on all training rows, after any earlier trees. With `patience`, it ends at its best."""
        return completed(self.boosting(candidate, rounds, patience))

    def boosting(self, candidate: Candidate, rounds: int, patience: int | None = None) -> Job[Outcome]:
        booster, earlier, watcher = (
            self.booster(candidate, [self.train, *self.held_out]),
            self.earlier,
            self.watcher,
        )
        if earlier:
            booster.catch_up([earlier.forest])
        history, n_metrics = earlier.history if earlier else {}, len(listed(self.config.eval_metric))
        deciding = (
            self.config.conventions.deciding(self.train, self.held_out, n_metrics) if patience else [-1]
        )
        evaluation = Evaluation(booster, self.set_metrics, patience, history, deciding)

        def outcome() -> Outcome:
            forest = booster.forest()
            forest = forest if patience is None else forest.rounds(0, evaluation.best_round + 1)
            best_score = evaluation.best_score if self.held_out else None
            return Outcome(forest, [self.member(candidate, forest, 1.0)], evaluation.history, best_score)

        callback = Callback(
            self.backend, watcher and (lambda number: watcher(number, evaluation.history, outcome))
        )
        with progress_bar(rounds - booster.rounds, self.config.verbose) as bar:
            yield from running(booster, rounds, [evaluation, Progress(bar, booster.rounds), callback])
        return outcome()
