"""What `fit` trains: the rounds that it was told, or those that validation finds best."""

from __future__ import annotations

from ..collective.reductions import total
from ..training.config import Candidate
from ..training.metrics.names import listed
from ..training.ranking import RankingObjective
from .candidates import Search, search_for, stopping_for
from .derived.choosing import Chooser
from .problem import Outcome, Problem
from .repeating import repeat
from .search import choose, validate
from .targets import LikeUnits, each_target

_FEWEST_UNITS = 10  # rows or queries to validate on
_UNVALIDATED_ROUNDS = 100


def train(problem: Problem) -> Outcome:
    config, objective, loss = problem.config, problem.train, problem.train.loss
    patience = config.patience if problem.held_out else None
    if config.recipe:
        return repeat(problem)
    if config.rounds and config.patience and not (problem.held_out or problem.earlier):
        # A port of scikit-learn's early stopping, which holds out one share of the rows and does not refit.
        parts = max(2, round(1 / config.conventions.validation_fraction))
        return choose(problem.with_units(), Search([config.resolve()], parts, 1, refit=False)).outcome
    if config.rounds:
        return problem.boost(config.resolve(), config.rounds, patience)
    if loss.metric is not loss and config.eval_metric is None:
        # Nothing says which round is best. Evaluation sets are measured by the loss that it stands in for.
        return problem.boost(config.resolve(), _UNVALIDATED_ROUNDS, patience)
    watched = problem.watcher is not None
    search = search_for(config, objective.total_rows, loss.n_scores // problem.leaf_width, watched)
    if problem.held_out:
        return best_evaluated(problem, search)[1]
    too_few = objective.total_rows < _FEWEST_UNITS
    if isinstance(objective, RankingObjective):
        too_few = total(problem.backend, objective.n_queries) < max(_FEWEST_UNITS, search.parts)
    if too_few and not problem.splits:
        return problem.boost(config.resolve(), _UNVALIDATED_ROUNDS)
    problem = problem.with_units()
    # Callbacks and a user's functions expect all the targets together.
    together = watched or not loss.elementwise or any(map(callable, listed(config.eval_metric)))
    if problem.mixes_scales and not together:
        if problem.leaf_width == 1:
            return each_target(problem, lambda one, _: validate(one, search).outcome)
        if LikeUnits.suit(problem):
            found = validate((units := LikeUnits(problem)).scaled(), search)
            best_score = problem.score(found.rows, found.score * units.scale)
            return units.restored(found.outcome)._replace(best_score=best_score)
    return validate(problem, search).outcome


def best_evaluated(problem: Problem, search: Search) -> tuple[Candidate, Outcome]:
    """The candidate that does best on the last evaluation set, and its model at its best round."""
    chooser, outcomes = Chooser(problem), dict[Candidate, Outcome]()
    proposed = dict[Candidate, Candidate]()  # by what they come to, which may be the same

    def try_out(candidates: list[Candidate]) -> None:
        for candidate in candidates:
            proposed.setdefault(chooser.settled(candidate), candidate)
        settled = [candidate for candidate in proposed if candidate not in outcomes]
        jobs = [problem.boosting(c, *stopping_for(problem.config, c)[:2]) for c in settled]
        outcomes.update(zip(settled, problem.side_by_side(jobs), strict=True))

    try_out(search.opening)
    try_out(search.following(next(iter(outcomes.values())).forest.n_rounds))
    better = max if problem.set_metrics[-1][-1].greater_is_better else min
    best = better(outcomes, key=lambda candidate: outcomes[candidate].best_score or 0.0)
    return proposed[best], outcomes[best]
