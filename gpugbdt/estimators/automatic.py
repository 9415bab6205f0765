"""What `fit` trains: the rounds that it was told, or those that validation finds best."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..backends.tables import Array
from ..formulas.custom import CustomLoss
from ..formulas.losses import SquaredError
from ..formulas.maths import log
from ..model.forest import Forest
from ..training.boosting import Booster
from ..training.evaluation import History
from ..training.folds import Folds
from ..training.metrics import Metric, mean_loss
from ..training.progress import progress_bar
from ..training.ranking import RankingObjective
from ..training.validation import (
    Trial,
    blend,
    blend_weights,
    cost,
    credibility,
    cross_validate,
    fenced_target,
)
from .job import Job
from .settings import PARAMETERS, Plan, Settings, is_auto, plan_for, resolved, stopping_for

_FEWEST_ROWS, _FEWEST_QUERIES = 50, 10  # to validate on
_UNVALIDATED_ROUNDS = 100


class Outcome(NamedTuple):
    forest: Forest
    members: list[Settings]  # each model in the blend: its parameters, and its "weight"
    history: History
    best_score: float | None


# Runs callbacks after a round. It is given a function that returns the outcome so far.
Watcher = Callable[[Booster, Callable[[], Outcome]], bool]


def train(job: Job, watcher: Watcher | None) -> Outcome:
    model, objective = job.model, job.train
    patience = model.early_stopping_rounds and int(model.early_stopping_rounds)
    if not is_auto(model.n_estimators):
        return _boost(job, resolved(model), int(model.n_estimators), patience, watcher)
    if isinstance(objective.loss, CustomLoss) and not objective.loss.has_value and model.eval_metric is None:
        # Nothing says which round is best.
        return _boost(job, resolved(model), _UNVALIDATED_ROUNDS, patience, watcher)
    plan = plan_for(model, objective.total_rows, 1 if job.vector else objective.n_outputs)
    if job.held_out:
        outcomes = [_boost(job, s, *stopping_for(model, s), watcher) for s in plan.candidates]
        better = max if job.metrics(job.held_out[-1])[-1].greater_is_better else min
        return better(outcomes, key=lambda outcome: outcome.best_score or 0.0)
    if isinstance(objective, RankingObjective):
        if job.backend.shards.total(objective.n_queries) < max(_FEWEST_QUERIES, plan.parts):
            return _boost(job, resolved(model), _UNVALIDATED_ROUNDS, None, watcher)
    elif objective.total_rows < _FEWEST_ROWS:
        return _boost(
            job, resolved(model), _UNVALIDATED_ROUNDS if _one_split_helps(job) else 1, None, watcher
        )
    return validate(job, plan, watcher)[0]


def validate(job: Job, plan: Plan, watcher: Watcher | None = None) -> tuple[Outcome, Array]:
    """Try the plan's candidates on held-out rows, and blend them. Also returns those rows' scores.

    A few wild targets can swamp the squared error. The choice is then also made with them clipped.
    """
    outcome, score, credible, metric = _choose(job, plan, watcher)
    squared = isinstance(job.train.loss, SquaredError) and job.train.n_outputs == 1
    if squared and not watcher and (fenced := fenced_target(job.train)):
        target, shift = fenced
        data = job.data._replace(sets=[job.data.sets[0]._replace(target=target)])
        other, other_score, other_credible, _ = _choose(
            Job(job.model, job.backend, data, job.seed), plan, None
        )
        if other_credible > credible or cost(metric, other_score + shift) < cost(metric, score):
            forest = replace(other.forest, base=other.forest.base + shift)
            return other._replace(forest=forest), other_score + shift
    return outcome, score


def _choose(job: Job, plan: Plan, watcher: Watcher | None) -> tuple[Outcome, Array, float, Metric]:
    """Adds the `credibility` of the gain, and the metric of the held-out rows."""
    model = job.model
    folds = Folds(job.train, job.n_classes, plan.parts, plan.used, job.seed, spare_rare=not plan.refit)
    metric = job.metrics(folds.validation)[-1]
    trials: list[Trial] = []
    with progress_bar(None, model.verbose) as bar:
        for settings in plan.candidates:
            boosters, stopping = job.fold_boosters(settings, folds), stopping_for(model, settings)
            trials.append(cross_validate(boosters, folds, metric, stopping, not plan.refit, bar.update))
            del boosters
    weights, score = blend_weights(trials, metric)
    stretch = credible = 1.0
    if is_auto(model.n_estimators):
        stretch = 1 / folds.trained_share if plan.refit else 1.0  # more rows bear more rounds
        if model.eval_metric is None and not isinstance(job.train, RankingObjective):
            credible = credibility(folds.validation, job.base, score)
    forests, members = [], []
    for settings, trial, weight in zip(plan.candidates, trials, weights, strict=True):
        if weight:
            rounds = max(1, round(trial.rounds * stretch * credible))
            forests.append(
                trial.forest.rounds(0, rounds)
                if trial.forest
                else _boost(job, settings, rounds, None, watcher).forest
            )
            members.append(_member(job, settings, forests[-1], weight))
    forest = blend(forests, [weight for weight in weights if weight])
    return Outcome(forest, members, {}, metric.measure(score)), score, credible, metric


def _member(job: Job, settings: Settings, forest: Forest, weight: float) -> Settings:
    rules = job.method(settings).rules
    chosen = {name: settings[name] for name in PARAMETERS}
    penalties = {"reg_lambda": rules.l2, "min_child_weight": rules.min_child_weight}
    return {"weight": weight, "n_estimators": forest.n_rounds} | chosen | penalties


def _boost(
    job: Job, settings: Settings, rounds: int, patience: int | None, watcher: Watcher | None
) -> Outcome:
    booster = job.booster(settings, patience)

    def outcome() -> Outcome:
        forest, monitor = booster.forest(), booster.monitor
        best_score = monitor.best_score if monitor.sets else None
        return Outcome(forest, [_member(job, settings, forest, 1.0)], monitor.history, best_score)

    booster.run(rounds, job.model.verbose, functools.partial(watcher, booster, outcome) if watcher else None)
    return outcome()


def _one_split_helps(job: Job) -> bool:
    """For a table too small to validate on: whether a stump beats the best that noise would offer."""
    stump = resolved(job.model) | {
        "learning_rate": 1.0,
        "max_depth": 1,
        "reg_lambda": 0.0,
        "splitter": "best",
    }
    objective, booster = job.train, job.trial_booster(job.method(stump), job.train)
    before = mean_loss(objective, objective.loss, booster.score)
    booster.add_round()
    after = mean_loss(objective, objective.loss, booster.score)
    if before <= 0 or after <= 0:
        return after < before
    # A likelihood ratio, against the largest of one chi-square for each candidate split.
    n = min(float(max(objective.total_weights)), 2.0 * _FEWEST_ROWS)
    return n * log(before / after) > 2 * log(n * len(job.data.schema.n_levels)) + 3
