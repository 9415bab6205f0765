"""Tries a search's candidates on held-out rows, blends them, and refits the blend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..backends.jobs import Job
from ..backends.tables import Array
from ..collective.reductions import exact_sum, total
from ..data import looks_new
from ..model.forest import Forest
from ..training.config import Candidate
from ..training.observers import progress_bar
from .blending import blend, blend_weights, blended
from .candidates import Search, stopping_for
from .cross_validation import Trial, best_round
from .derived.choosing import Chooser
from .evidence import credibility
from .folds import DealtFolds, Folds, GivenFolds
from .problem import Outcome, Problem

_LONGEST_STRETCH = 1.25
# New rows may be related to the training rows after all, and held-out units cannot show what further rounds
# would gain on those. The choice is therefore the last round whose loss is within this share of the best.
_BLOCK_TOLERANCE, _COPY_TOLERANCE = 0.005, 0.02
_MANY_COPIES = 0.2  # their share of the loss, below which learning them by heart cannot pay


class Validated(NamedTuple):
    outcome: Outcome
    folds: Folds
    rows: Array  # the held-out rows that stand for new ones
    score: Array  # of those
    credibility: float


def _folds(problem: Problem, search: Search) -> Folds:
    if problem.splits:
        return GivenFolds(problem.train, problem.splits)
    sizes = problem.data.n_classes, search.parts, search.used
    return DealtFolds(problem.train, problem.units, *sizes, problem.config.seed, search.refit)


def _tolerance(problem: Problem) -> float:
    backend, units = problem.backend, problem.units
    if problem.splits or units.of_row is None or units.kind == "groups":
        return 0.0
    if units.kind == "blocks":
        return _BLOCK_TOLERANCE
    values = abs(problem.constant_losses())
    copied = exact_sum(backend, backend.xp.where(units.of_row < 0, 0.0, values))
    return _COPY_TOLERANCE if copied > _MANY_COPIES * exact_sum(backend, values) else 0.0


class Trials:
    """Each candidate's best round on the search's folds, and their blend."""

    def __init__(self, problem: Problem, search: Search) -> None:
        self.problem, self.search, config = problem, search, problem.config
        self.folds = folds = _folds(problem, search)
        self.metric = problem.deciding_metrics(folds.validation)[-1]
        self._chooser, self._tolerance = Chooser(problem), _tolerance(problem)
        self.candidates, self.trials = list[Candidate](), list[Trial]()
        self._tried: set[tuple[Candidate, ...]] = set()
        with progress_bar(None, config.verbose) as bar:
            self._try(search.opening, bar)
            following = search.following(self.trials[0].rounds)
            self._try(following, bar)
        # Where the noise is low, the held-out rows are worth training on too.
        self.refit = search.refit or bool(following and following == search.low_noise)
        self._blend()
        plain = [number for number, candidate in enumerate(self.candidates) if not candidate.style]
        if self.credibility < 1 and 0 < len(plain) < len(self.candidates):  # no evidence for derived columns
            self.candidates, self.trials = (
                [self.candidates[n] for n in plain],
                [self.trials[n] for n in plain],
            )
            self._blend()

    def _blend(self) -> None:
        problem, config, trials = self.problem, self.problem.config, self.trials
        given = [candidate.weight for candidate in self.candidates]
        self.weights = given if config.recipe else blend_weights(trials, self.metric)
        self.score, self.credibility = blended(trials, self.weights), 1.0
        if not (config.rounds or config.recipe or problem.train.loss.pairwise) and config.eval_metric is None:
            scores = self.score, blended(trials, [1 / len(trials)] * len(trials))
            self.credibility = credibility(self.folds.validation, problem.base, *scores, problem.loss_scales)

    def _try(self, candidates: Sequence[Candidate], bar: Any) -> None:
        """A fold chooses its derived columns without its held-out rows. Two candidates may then be one."""
        folds, jobs = self.folds, []
        for candidate in candidates:
            by_fold = tuple(self._chooser.settled(candidate, folds, fold) for fold in range(folds.used))
            if by_fold not in self._tried or candidate.weight:
                self._tried.add(by_fold)
                self.candidates.append(candidate if any(own.derived for own in by_fold) else by_fold[0])
                jobs.append(self._trial(by_fold, bar))
        self.trials += self.problem.side_by_side(jobs, folds.used)

    def _trial(self, by_fold: Sequence[Candidate], bar: Any) -> Job[Trial]:
        problem, folds = self.problem, self.folds
        if len(set(by_fold)) == 1:
            boosters = problem.fold_boosters(by_fold[0], folds)
        else:
            boosters = [problem.booster(own, [folds.training(fold)]) for fold, own in enumerate(by_fold)]
        stopping = stopping_for(problem.config, by_fold[0])._replace(tolerance=self._tolerance)
        return (yield from best_round(boosters, folds, self.metric, stopping, not self.search.refit, bar))

    @property
    def steps(self) -> float:
        """How far the blend goes, in rounds times learning rates."""
        each = zip(self.candidates, self.trials, self.weights, strict=True)
        return self.credibility * sum(c.learning_rate * trial.rounds * weight for c, trial, weight in each)

    def finished(self) -> Validated:
        problem, config, stretch = self.problem, self.problem.config, 1.0
        if not (config.rounds or config.recipe) and self.refit:  # more rows bear more rounds
            stretch = min(1 / self.folds.trained_share, _LONGEST_STRETCH)
        kept = [number for number, weight in enumerate(self.weights) if weight]
        weights, candidates = [self.weights[n] for n in kept], [self._final(self.candidates[n]) for n in kept]
        rounds = [max(1, round(self.trials[n].rounds * stretch * self.credibility)) for n in kept]
        jobs = map(self._forest, candidates, (self.trials[n] for n in kept), rounds)
        forests = problem.side_by_side(list(jobs))
        members = list(map(problem.member, candidates, forests, weights))
        rows, score = self._like_new_rows()
        # A metric such as the AUC may need rows that only the others have.
        measured = (rows, score) if config.eval_metric is None else (self.folds.rows, self.score)
        outcome = Outcome(blend(forests, weights), members, {}, problem.score(*measured), (rows, score))
        return Validated(outcome, self.folds, rows, score, self.credibility)

    def _final(self, candidate: Candidate) -> Candidate:
        """It keeps the columns that a single fold has validated. Otherwise all the rows choose them."""
        if self.folds.used == 1 or not self.refit:
            return self._chooser.settled(candidate, self.folds, 0)
        return self._chooser.settled(candidate)

    def _forest(self, candidate: Candidate, trial: Trial, rounds: int) -> Job[Forest]:
        if trial.forest and not self.refit:
            return trial.forest.rounds(0, rounds)
        return (yield from self.problem.boosting(candidate, rounds)).forest

    def _like_new_rows(self) -> tuple[Array, Array]:
        """The held-out rows and their scores, less those whose target statistics stem from neighbours."""
        problem, xp, rows = self.problem, self.problem.backend.xp, self.folds.rows
        data = problem.data
        encoded = data.aim or any(derived.operation == "&" for derived in data.schema.derived)
        if problem.units.kind == "blocks" and encoded and not problem.splits:
            places = xp.nonzero(looks_new(xp.take(problem.units.of_row, rows)))[0]
            if total(problem.backend, places.shape[0]):
                return xp.take(rows, places), xp.take(self.score, places, axis=1)
        return rows, self.score
