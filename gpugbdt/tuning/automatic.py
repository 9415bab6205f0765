"""What `fit` trains: the rounds that it was given, a recipe, or the result of a search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from ..data import add_derived
from ..data.schema import Derived
from ..training.stopping import Stopping
from .blending import join_outputs
from .boosting import Fit, RoundCallback, boost
from .candidates import Candidate
from .holdout import Holdout, choose_holdout, count_groups, is_forecast
from .plan import Plan, make_plan
from .search import cross_fit, refit, search, with_eval_score
from .targets import can_scale, one_target, with_equal_spreads
from .training_set import TrainingSet, grouped, metrics_of

_FEWEST_GROUPS = 10  # rows or queries to validate on
_UNVALIDATED_ROUNDS = 100


def train(
    ts: TrainingSet, earlier: Fit | None = None, callback: RoundCallback | None = None
) -> tuple[TrainingSet, Fit]:
    """The fit, and the training set with any columns that were derived for it."""
    config, loss = ts.config, ts.train.loss
    if config.recipe:
        return ts, _repeat(ts, callback)
    if config.rounds and config.patience and not (ts.has_eval_set or earlier):
        return ts, _stop_as_scikit_learn(grouped(ts), config.rounds)
    measurable = loss.metric is loss or config.eval_metric is not None  # a custom loss may have no value
    too_few = not (config.rounds or config.splits or ts.has_eval_set) and count_groups(ts) < _FEWEST_GROUPS
    if config.rounds or not measurable or (too_few and ts.grouping.kind == "rows"):
        stopping = Stopping(
            config.rounds or _UNVALIDATED_ROUNDS, config.patience if ts.has_eval_set else None
        )
        return ts, boost(ts, config.resolve(), stopping, earlier, callback)

    # An evaluation set, callbacks and a user's functions all expect the targets together.
    apart = ts.mixes_scales and not (ts.has_eval_set or callback or ts.calls_functions)
    ts = ts if ts.has_eval_set else grouped(ts)
    if apart and config.leaf_width(loss.n_scores) == 1:
        return _search_each_target(ts)
    scaled = apart and can_scale(ts)
    plan = make_plan(with_equal_spreads(ts)[0] if scaled else ts, single=callback is not None)
    ts = with_derived(ts, plan.derived)
    return ts, _on_equal_spreads(ts, lambda one: search(one, plan)) if scaled else search(ts, plan, callback)


def train_with_held_out(ts: TrainingSet, share: float, n_splits: int = 5) -> tuple[TrainingSet, Fit]:
    """`train`, with held-out scores for about `share` of the rows even if nothing is searched for."""
    ts, config = grouped(ts), ts.config
    holdout = choose_holdout(ts, share, n_splits)
    if config.rounds or config.recipe or ts.has_eval_set or is_forecast(ts):
        ts, fit = train(ts)
        return ts, cross_fit(ts, fit, holdout)
    plan = make_plan(ts, holdout)
    ts = with_derived(ts, plan.derived)
    return ts, search(ts, plan)


def with_derived(ts: TrainingSet, derived: Sequence[Derived]) -> TrainingSet:
    return ts._replace(data=add_derived(ts.backend, ts.data, derived))


def _search_each_target(ts: TrainingSet) -> tuple[TrainingSet, Fit]:
    """Each target gets the plan, the rounds and the blend that it would get alone."""
    plans, derived, first = [], list[Derived](), len(ts.data.schema.columns)
    for k in range(ts.train.n_outputs):
        plan, before = make_plan(one_target(ts, k)), len(derived)
        for one in plan.derived:  # they follow those of the earlier targets
            derived.append(replace(one, operands=tuple(n + before * (n >= first) for n in one.operands)))
        moved = [
            replace(c.params, derived=tuple(n + before for n in c.params.derived)) for c in plan.candidates
        ]
        candidates = (c._replace(params=params) for c, params in zip(plan.candidates, moved, strict=True))
        plans.append(plan._replace(candidates=tuple(candidates)))
    ts = with_derived(ts, derived)
    return ts, _each_target(ts, lambda one, k: search(one, plans[k]))


def _each_target(ts: TrainingSet, fit: Callable[[TrainingSet, int], Fit]) -> Fit:
    fits = [fit(one_target(ts, k), k) for k in range(ts.train.n_outputs)]
    members = [member._replace(target=k) for k, own in enumerate(fits) for member in own.members]
    scores = [own.best_score for own in fits if own.best_score is not None]
    searches = tuple(report for own in fits for report in own.searches)
    forest = join_outputs([own.forest for own in fits])
    return Fit(forest, members, {}, fmean(scores) if scores else None, None, searches)


def _on_equal_spreads(ts: TrainingSet, fit: Callable[[TrainingSet], Fit]) -> Fit:
    """Fits targets of equal spread, and returns the model to their own units."""
    scaled, spreads = with_equal_spreads(ts)
    found = fit(scaled)
    forest = replace(found.forest, base=found.forest.base * spreads, value=found.forest.value * spreads)
    found = found._replace(forest=forest, members=[member._replace(scaled=True) for member in found.members])
    if found.held_out is None:
        return found
    score = found.held_out.score * ts.backend.asarray(spreads[:, None])
    return found._replace(best_score=metrics_of(ts, 0, found.held_out.rows)[-1].measure(score))


def _repeat(ts: TrainingSet, callback: RoundCallback | None) -> Fit:
    """Trains the members of a recipe, and blends them as it says."""
    members, n_outputs = ts.config.recipe, ts.train.n_outputs
    targets, first = {member.target for member in members}, members[0]
    if callback and (len(members) > 1 or targets != {None} or first.clipped or first.scaled):
        raise ValueError("callbacks follow one plain model, which this recipe is not. Leave them out.")
    if targets == {None} and not first.scaled:
        return refit(ts, members, callback)
    if targets == {None}:
        fit = _on_equal_spreads(ts, lambda one: refit(one, members))
    elif targets == set(range(n_outputs)):
        fit = _each_target(ts, lambda one, k: refit(one, [m for m in members if m.target == k]))
    else:
        raise ValueError(f"The recipe is for {len(targets)} targets, but y has {n_outputs}.")
    return with_eval_score(ts, fit)


def _stop_as_scikit_learn(ts: TrainingSet, rounds: int) -> Fit:
    """For a port of its early stopping, which holds out one share of the rows and does not refit."""
    config, params = ts.config, ts.config.resolve()
    n_splits = min(max(2, round(1 / config.conventions.validation_fraction)), count_groups(ts), 100)
    holdout, stopping = Holdout(ts.grouping.kind, n_splits, 1, refit=False), Stopping(rounds, config.patience)
    return search(ts, Plan(holdout, (Candidate("given", params, False),), (), stopping, rounds, 0.0))
