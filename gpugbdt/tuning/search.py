"""Carries out a plan: evaluates the candidates on held-out rows, blends them, and refits the blend."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..backends.tables import Array
from ..collective.reductions import total
from ..data import looks_new
from ..training.config import Member
from ..training.observers import cost, progress_bar
from ..training.stopping import Stopping
from .blending import blend, blend_weights, blended
from .boosting import Fit, HeldOut, RoundCallback, boost, boosting, concurrently
from .cross_validation import Result, evaluate
from .evidence import confidence_over_constant, is_biased
from .folds import Folds
from .holdout import Holdout, make_folds
from .plan import Plan, stopping_at
from .targets import balancing_shift, predicts_amounts, shifted, without_outliers
from .training_set import TrainingSet, for_trees, metrics_of, scores_of

_MOST_EXTRA_ROUNDS = 1.25  # a refit scales up the rounds with the rows, by at most this factor


class Blend(NamedTuple):
    results: list[Result]  # one for each candidate
    weights: list[float]
    score: Array  # of the held-out rows
    confidence: float  # that it beats a constant, from 0 to 1


def search(ts: TrainingSet, plan: Plan, callback: RoundCallback | None = None) -> Fit:
    """`ts` must already hold the plan's derived columns."""
    if plan.holdout.kind == "eval_set":
        return _search_on_eval_set(ts, plan, callback)
    folds = make_folds(ts, plan.holdout)
    metric = metrics_of(ts, 0, folds.rows, deciding=True)[-1]
    best, trained_on, shift = validate(ts, plan, folds), ts, 0.0
    # A few outliers can swamp the loss and hide a real gain, so also try with them clipped.
    if not (callback or ts.config.rounds) and (clipped := without_outliers(ts)):
        other = validate(clipped[0], plan, folds)
        other = other._replace(score=other.score + clipped[1])
        losses = [cost(metric, metric.measure(one.score)) for one in (other, best)]
        if other.confidence > best.confidence or losses[0] < losses[1]:
            best, (trained_on, shift) = other, clipped
    if plan.fallback and (best.confidence < 1 or is_biased(ts, folds.rows, best.score)):
        # The target may have changed among the latest rows. Only folds that train on those can learn that.
        candidates = tuple(c for c in plan.candidates if not c.params.yearly)
        fit = search(ts, plan._replace(holdout=plan.fallback, candidates=candidates, fallback=None), callback)
        return fit._replace(best_score=metrics_of(ts, 0, folds.rows)[-1].measure(best.score))
    balanced = predicts_amounts(ts) and not ts.config.rounds
    members = _members(plan, folds, best, clipped=trained_on is not ts, balanced=balanced)
    if kept := best.results[0].fit:
        members = [members[0]._replace(params=kept.members[0].params)]
        fit = _finished(ts, Fit(kept.forest.rounds(0, members[0].rounds), members, {}), shift)
    else:
        fit = refit(ts, members, callback)
    # The held-out scores move with the model.
    score = best.score + ts.backend.asarray((fit.forest.base - trained_on.base - shift)[:, None])
    report = _report(plan, metric.name, [(r.rounds, r.curve) for r in best.results], best.weights)
    return _with_held_out(ts, fit, plan.holdout, folds, score)._replace(searches=(report,))


def validate(ts: TrainingSet, plan: Plan, folds: Folds) -> Blend:
    """Each candidate's best round on the folds, and the best blend of them."""
    metric, keep = metrics_of(ts, 0, folds.rows, deciding=True)[-1], not plan.holdout.refit
    with progress_bar(None, ts.config.verbose, "validating candidates") as bar:
        jobs = [
            evaluate(for_trees(ts, c.params, folds.past), c.params, folds, metric, plan.stopping, bar, keep)
            for c in plan.candidates
        ]
        results = concurrently(ts, jobs, folds.count)
    scores = [result.score for result in results]
    weights = blend_weights(scores, metric)
    score, confidence = blended(scores, weights), 1.0
    if ts.config.eval_metric is None and not (ts.config.rounds or ts.train.loss.pairwise):
        mean = blended(scores, [1 / len(scores)] * len(scores))
        confidence = confidence_over_constant(ts, folds.rows, score, mean)
    if confidence < 1:  # the rounds will shrink too
        score = blended(
            [score, ts.train.take(folds.rows).start_scores(ts.base)], [confidence, 1 - confidence]
        )
    return Blend(results, weights, score, confidence)


def _members(plan: Plan, folds: Folds, best: Blend, **flags: Any) -> list[Member]:
    """The rounds shrink toward one if the gain may be chance, so that noise gives a constant."""
    factor = min(1 / folds.trained_share, _MOST_EXTRA_ROUNDS) if plan.holdout.refit else 1.0
    members = []
    for (_, params, _), result, weight in zip(plan.candidates, best.results, best.weights, strict=True):
        rate = float(params.learning_rate)
        rounds = max(result.rounds * factor * best.confidence, plan.fewest_steps / rate)
        lower = plan.refit_rate(rate, rounds) if plan.holdout.refit else rate
        rounds = max(1, round(rounds * rate / lower))
        members.append(Member(replace(params, learning_rate=lower), rounds, weight, **flags))
    return [member for member in members if member.weight]


def refit(ts: TrainingSet, members: Sequence[Member], callback: RoundCallback | None = None) -> Fit:
    """Trains the members on all rows, and blends them."""
    trained_on, shift = (members[0].clipped and without_outliers(ts)) or (ts, 0.0)
    if len(members) > 1:  # a blend has no curve of its own
        trained_on = trained_on._replace(objectives=[trained_on.train])
    with progress_bar(sum(member.rounds for member in members), ts.config.verbose, "refitting") as bar:
        jobs = [
            boosting(for_trees(trained_on, m.params), m.params, Stopping(m.rounds), bar, None, callback)
            for m in members
        ]
        fits = concurrently(ts, jobs)
    forest = blend([fit.forest for fit in fits], [member.weight for member in members])
    grown = [
        member._replace(params=fit.members[0].params, rounds=fit.forest.n_rounds)
        for member, fit in zip(members, fits, strict=True)
    ]
    return _finished(ts, Fit(forest, grown, fits[0].history), shift)


def _finished(ts: TrainingSet, fit: Fit, shift: float = 0.0) -> Fit:
    """With the intercept corrected, and the score of the last evaluation set."""
    forest = shifted(fit.forest, shift)
    if fit.members[0].balanced and predicts_amounts(ts):
        forest = shifted(forest, balancing_shift(ts, forest))
    return with_eval_score(ts, fit._replace(forest=forest))


def with_eval_score(ts: TrainingSet, fit: Fit) -> Fit:
    if not (last := len(ts.objectives) - 1):
        return fit
    metric = metrics_of(ts, last, deciding=True)[-1]
    return fit._replace(best_score=metric.measure(scores_of(ts, fit.forest, last)))


def cross_scores(ts: TrainingSet, fit: Fit, folds: Folds) -> Array:
    """The held-out rows' scores, from the fit's members as they are trained again for each fold."""
    ts, members, jobs = ts._replace(objectives=[ts.train]), fit.members, []
    trained_on, _ = (members[0].clipped and without_outliers(ts)) or (ts, 0)
    with progress_bar(sum(m.rounds for m in members), ts.config.verbose, "cross-validating") as bar:
        for params, rounds, *_ in members:
            own = for_trees(trained_on, params, folds.past)
            jobs.append(evaluate(own, params, folds, None, Stopping(rounds), bar))
        scores = [result.score for result in concurrently(ts, jobs, folds.count)]
    score = blended(scores, [member.weight for member in members])
    return score + ts.backend.asarray((fit.forest.base - trained_on.base)[:, None])


def cross_fit(ts: TrainingSet, fit: Fit, holdout: Holdout) -> Fit:
    """Adds held-out scores to a fit whose search, if it had any, did not hold out these rows."""
    folds = make_folds(ts, holdout)
    score = cross_scores(ts, fit, folds)
    found = _with_held_out(ts, fit, holdout, folds, score)
    found = found._replace(searches=fit.searches or ({"held_out": str(holdout), "candidates": []},))
    return found if fit.best_score is None else found._replace(best_score=fit.best_score)


def _with_held_out(ts: TrainingSet, fit: Fit, holdout: Holdout, folds: Folds, score: Array) -> Fit:
    """Leaves out the rows whose target statistics came from their neighbours, unlike a new row's."""
    xp, rows, data = ts.backend.xp, folds.rows, ts.data
    # A metric such as the AUC may be undefined on fewer rows.
    best_score = None if ts.config.eval_metric is None else metrics_of(ts, 0, rows)[-1].measure(score)
    if holdout.kind == "blocks" and (
        data.statistic_kind or any(d.operation == "&" for d in data.schema.derived)
    ):
        new = xp.nonzero(looks_new(xp.take(ts.grouping.of_row, rows)))[0]
        if total(ts.backend, new.shape[0]):
            rows, score = xp.take(rows, new), xp.take(score, new, axis=1)
    if best_score is None:
        best_score = metrics_of(ts, 0, rows)[-1].measure(score)
    return fit._replace(best_score=best_score, held_out=HeldOut(rows, score, folds.trained_share))


def _search_on_eval_set(ts: TrainingSet, plan: Plan, callback: RoundCallback | None) -> Fit:
    """Finds the candidate that does best on the last evaluation set, and trains it at the refit's rate."""
    metric = metrics_of(ts, len(ts.objectives) - 1, deciding=True)[-1]
    with progress_bar(None, ts.config.verbose, "validating candidates") as bar:
        fits = concurrently(ts, [boosting(ts, c.params, plan.stopping, bar) for c in plan.candidates])
    costs = [math.inf if fit.best_score is None else cost(metric, fit.best_score) for fit in fits]
    best = costs.index(min(costs))
    params = plan.candidates[best].params
    rate = plan.refit_rate(float(params.learning_rate), fits[best].forest.n_rounds)
    fit = boost(ts, replace(params, learning_rate=rate), stopping_at(ts, rate), None, callback)
    if predicts_amounts(ts):
        fit = _finished(ts, fit._replace(members=[fit.members[0]._replace(balanced=True)]))
    curves = [(one.forest.n_rounds, [*one.history.values()][-1][metric.name]) for one in fits]
    weights = [float(number == best) for number in range(len(fits))]
    return fit._replace(searches=(_report(plan, metric.name, curves, weights),))


def _report(
    plan: Plan, metric: str, curves: Sequence[tuple[int, list[float]]], weights: Sequence[float]
) -> dict[str, Any]:
    """What `summary()` shows, as plain values that a model file can hold."""
    candidates = [
        {"candidate": name, "derived_columns": uses_derived, "learning_rate": float(params.learning_rate)}
        | {"rounds": rounds, "weight": weight, "curve": np.array(curve)}
        for (name, params, uses_derived), (rounds, curve), weight in zip(
            plan.candidates, curves, weights, strict=True
        )
    ]
    return {"held_out": str(plan.holdout), "metric": metric, "candidates": candidates}
