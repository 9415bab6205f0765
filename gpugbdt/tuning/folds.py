"""Splits the training rows into folds. Held-out rows get a weight of zero, so the table is never copied."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array
from ..collective.reductions import group_totals
from ..data import Grouping, Prepared, Timeline
from ..formulas.sampling import mix
from ..formulas.trace import Bool, Int, formula, where
from ..losses.classification import LambdaRank
from ..losses.regression import SquaredError
from ..training.config import Split
from ..training.objective import Objective
from ..training.ranking import RankingObjective

_FOLD_STREAM = 4  # of random numbers. The grower has the lower ones


class Folds(NamedTuple):
    """`count` models, each of which trains on some rows and is measured on others."""

    count: int  # type: ignore[assignment]
    rows: Array  # the held-out rows
    fold: Array  # for each of those, the model that it is held out from
    trains: Callable[[int], Array]  # a mask of the rows that a model trains on
    trained_share: float
    past: Timeline | None = None  # the times that it trains on, if there is one fold and that is a forecast

    def training(self, objective: Objective, fold: int) -> Objective:
        xp = objective.backend.xp
        kept = xp.astype(self.trains(fold), xp.float64)
        return replace(objective, weight=kept if objective.weight is None else kept * objective.weight)

    def stacked(self, objective: Objective) -> Objective:
        """Turns one output into one for each fold, whose targets are missing where it does not train."""
        xp = objective.backend.xp
        trains = xp.stack([self.trains(fold) for fold in range(self.count)])
        return replace(objective, target=xp.where(trains, objective.target, xp.nan))

    def held_out_scores(self, backend: Backend, scores: list[Array]) -> Array:
        """The held-out rows' scores, from each fold's array or from the one array of `stacked` folds."""
        xp = backend.xp
        if len(scores) < self.count:
            cells = xp.astype(self.fold, xp.int64) * scores[0].shape[1] + self.rows
            return xp.take(xp.reshape(scores[0], (-1,)), cells)[None, :]
        result = xp.take(scores[0], self.rows, axis=1)
        for number, score in enumerate(scores[1:], 1):
            result = xp.where(self.fold == number, xp.take(score, self.rows, axis=1), result)
        return result


class Strata(NamedTuple):
    """Kinds of row that each fold should get its share of."""

    of_row: Array  # int64
    count: int  # type: ignore[assignment]


def label_strata(backend: Backend, data: Prepared) -> Strata:
    """The classes, or whether a survival time ends in an event. Other rows are all alike."""
    xp, rows = backend.xp, data.sets[0]
    if rows.times is not None:
        return Strata(xp.astype(rows.times.event, xp.int64), 2)
    if data.n_classes:
        return Strata(xp.astype(rows.target[0, :], xp.int64), data.n_classes)
    return Strata(xp.zeros(rows.n_rows, dtype=xp.int64), 1)


def given_folds(objective: Objective, splits: Sequence[Split]) -> Folds:
    """From a scikit-learn splitter's splits, for rows that are all on one device."""
    backend, trains = objective.backend, np.zeros((len(splits), objective.n_rows), bool)
    for mask, (rows, _) in zip(trains, splits, strict=True):
        mask[rows] = True
    rows = np.concatenate([held for _, held in splits])
    fold = np.repeat(np.arange(len(splits)), [len(held) for _, held in splits])
    if objective.loss.pairwise:  # a query can be ranked only once
        rows, first = np.unique(rows, return_index=True)
        fold = fold[first]
    weight = np.ones(objective.n_rows) if objective.weight is None else backend.to_host(objective.weight)
    share = math.fsum(weight * trains.sum(axis=0)) / (math.fsum(weight) * len(splits))
    on_device = backend.asarray(rows), backend.asarray(fold)
    return Folds(len(splits), *on_device, lambda fold: backend.asarray(trains[fold]), share)


def first_folds(backend: Backend, fold_of_row: Array, n_splits: int, count: int) -> Folds:
    """Holds out each of the first `count` folds that `assign_folds` made."""
    rows = backend.xp.nonzero(fold_of_row < count)[0]
    return Folds(
        count, rows, backend.xp.take(fold_of_row, rows), lambda k: fold_of_row != k, 1 - 1 / n_splits
    )


def time_to_hold_out(backend: Backend, data: Prepared) -> Timeline | None:
    """None if groups or queries must stay whole, or if the past or the latest rows have only one class.

    Also None if so many rows share the last time that under a third would be left to train on.
    """
    rows, timeline = data.sets[0], data.timeline
    if timeline is None or rows.query is not None or (rows.grouping and rows.grouping.kind == "groups"):
        return None
    xp, (stratum, count) = backend.xp, label_strata(backend, data)
    latest = xp.astype(timeline.time >= float(timeline.cuts(5, 1)[0]), xp.int64)
    sizes = group_totals(backend, xp.ones_like(stratum), latest * count + stratum, 2 * count).reshape(2, -1)
    varied = np.count_nonzero(sizes, axis=1).min() >= min(count, 2)
    return timeline if varied and 2 * sizes[0].sum() >= sizes[1].sum() else None


def future_folds(backend: Backend, timeline: Timeline, cuts: np.ndarray, stop: float = math.inf) -> Folds:
    """Holds out the rows from each of the ascending times to the next, and trains on those before it.

    Rows without a time always train.
    """
    xp, sample = backend.xp, timeline.sample
    time = xp.where(xp.isnan(timeline.time), -xp.inf, timeline.time)
    fold = xp.searchsorted(backend.asarray(cuts), time, side="right") - 1
    rows = xp.nonzero((fold >= 0) & (time < stop))[0]
    share = float(np.searchsorted(sample, cuts).mean()) / len(sample)
    past = timeline.before(cuts[0]) if len(cuts) == 1 else None
    return Folds(len(cuts), rows, xp.take(fold, rows), lambda k: fold < k, share, past)


def check_time_order(backend: Backend, data: Prepared, splits: Sequence[Split]) -> None:
    """Refuses splits that go forward by position, like `TimeSeriesSplit`'s, but not forward in time."""
    if data.timeline is None or len(splits) < 2 or any(train.max() > held.min() for train, held in splits):
        return
    time = np.nan_to_num(backend.to_host(data.timeline.time), nan=data.timeline.at(0.5))
    if any(np.quantile(time[held], 0.25) < np.median(time[train]) for train, held in splits):
        name = data.schema.names[data.timeline.column]
        raise ValueError(
            f"cv trains on earlier rows and holds out later ones, but X is not sorted by column {name!r}. "
            "Sort it, or leave cv out to validate on the latest times. If that column is not the rows' time, "
            "set time_column=None."
        )


@formula
def _fold(key: Int, rank: Int, count: Int, n_splits: Int, whole_runs: Bool) -> Int:
    """Each run of `n_splits` ranks gives one to each fold, from a random start.

    With `whole_runs`, a last, shorter run is in no fold.
    """
    run = rank - rank % n_splits
    return where(whole_runs & (run + n_splits > count), n_splits, (rank + mix(key, run)) % n_splits)


def assign_folds(
    objective: Objective, grouping: Grouping, strata: Strata, n_splits: int, seed: int, refit: bool = True
) -> Array:
    """Each row's fold, as int8. Folds are alike in size and strata, and groups and queries stay whole.

    Without a `refit` the held-out rows never train, so a stratum of under `n_splits` rows is in no fold.
    """
    backend, xp = objective.backend, objective.backend.xp
    key = int(mix.function(seed, _FOLD_STREAM))

    def by_rank(stream: int, rank: Array, count: int) -> Array:
        args = int(mix.function(key, stream)), rank, count, n_splits, not refit
        return xp.astype(backend.elementwise(_fold.program, *args)[0], xp.int8)

    ranking = objective if isinstance(objective, RankingObjective) else None
    single = xp.ones(objective.n_rows, dtype=xp.bool) if grouping.of_row is None else grouping.of_row < 0
    if ranking:  # a query goes where its first row does, which shards can work out without the ids
        single = single & (ranking.first_rows == xp.arange(objective.n_rows))
    fold = xp.zeros(objective.n_rows, dtype=xp.int8)
    for stratum in range(strata.count):
        member = single & (strata.of_row == stratum)
        fold = xp.where(member, by_rank(stratum, *objective.numbering.ranks(member)), fold)
    if grouping.of_row is not None:
        rank, has_rare = _rank_groups(backend, grouping, strata, 0 if refit else n_splits)
        of_group = by_rank(strata.count + 1, backend.asarray(rank), grouping.n_groups)
        of_group = xp.where(backend.asarray(has_rare), n_splits, of_group)
        fold = xp.where(grouping.of_row < 0, fold, xp.take(of_group, xp.clip(grouping.of_row, min=0)))
    return xp.take(fold, ranking.first_rows) if ranking else fold


def _rank_groups(
    backend: Backend, grouping: Grouping, strata: Strata, rare: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's rank by mean stratum and size; and whether it has a stratum under `rare` rows."""
    assert grouping.of_row is not None
    xp, ones = backend.xp, backend.xp.ones_like(strata.of_row)
    is_rare = (group_totals(backend, ones, strata.of_row, strata.count) < rare).astype(np.int64)
    size, labels, rare_rows = (
        group_totals(backend, values, grouping.of_row + 1, grouping.n_groups + 1)[1:]
        for values in (ones, strata.of_row, xp.take(backend.asarray(is_rare), strata.of_row))
    )
    return np.argsort(np.lexsort((np.frexp(size)[1], labels / np.maximum(size, 1)))), rare_rows > 0


def assigned_splits(backend: Backend, data: Prepared, n_splits: int, seed: int) -> list[Split]:
    """The automatic fit's folds as a splitter's splits, for rows on one device whose grouping is known."""
    (rows,) = data.sets
    assert rows.grouping is not None
    if timeline := time_to_hold_out(backend, data):
        folds = future_folds(backend, timeline, timeline.cuts(n_splits + 1, n_splits))
        held, fold = backend.to_host(folds.rows), backend.to_host(folds.fold)
        return [
            (np.flatnonzero(backend.to_host(folds.trains(k))), held[fold == k]) for k in range(folds.count)
        ]
    objective = Objective(backend, SquaredError(), rows.target, placement=rows.placement)
    if rows.query is not None:
        objective = RankingObjective.of(backend, LambdaRank(), rows, 1)
    fold = backend.to_host(
        assign_folds(objective, rows.grouping, label_strata(backend, data), n_splits, seed)
    )
    if (filled := np.count_nonzero(np.bincount(fold))) < n_splits:
        raise ValueError(
            f"cv={n_splits} is too many: with classes spread evenly and related rows kept together, the "
            f"{rows.n_rows} sample(s) fill {filled} fold(s). Ask for fewer, or give a splitter."
        )
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_splits)]
