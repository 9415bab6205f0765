"""Decides how many rows to hold out for validation, and which."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..backends.tables import Array
from ..collective.reductions import count, exact_sum, peak, total
from ..training.ranking import RankingObjective
from .folds import (
    Folds,
    Strata,
    assign_folds,
    check_time_order,
    first_folds,
    future_folds,
    given_folds,
    label_strata,
    time_to_hold_out,
)
from .training_set import TrainingSet, constant_losses

_FEWEST_SPLITS = 5
_FEWEST_GROUPS = 7  # to hold out. Fewer give too noisy a choice of rounds
_EFFECTIVE_ROWS = 300  # to hold out, weighting rows by their loss, so that a rare class has enough
_EXTREME_LOSS = 36.0  # times the mean loss, as for a row that lies six standard deviations out
_REASONS = {
    "rows": "rows at random, since none seem to be related",
    "copies": "copies of a row together, since the table repeats rows",
    "blocks": "blocks of consecutive rows, since neighbouring rows are alike",
    "groups": "whole groups, since groups were given",
    "queries": "whole queries, since their rows are ranked together",
    "future": "the latest rows by column {time!r}, since the fit is a forecast",
    "splits": "the splits that cv gave",
    "eval_set": "none, since the last eval_set was used instead",
}


class Holdout(NamedTuple):
    kind: str  # a key of `_REASONS`
    n_splits: int = 0
    n_used: int = 0  # the folds that are held out in turn
    refit: bool = True  # if not, the first fold's model is the result
    time: str = ""  # the name of a forecast's time column. With another kind, that forecast has failed

    def __str__(self) -> str:
        folds = f"; {self.n_used} of {self.n_splits} folds" if self.n_splits else ""
        reason = _REASONS[self.kind]
        if self.time and self.kind != "future":
            reason = f"{_REASONS['future']}. The past did not predict them well, so then {reason}"
        return reason.format(time=self.time) + folds + ("" if self.refit else ", with no refit on all rows")


def count_groups(ts: TrainingSet) -> int:
    """How many groups, queries and single rows can be held out apart from each other."""
    if isinstance(ts.train, RankingObjective) and ts.grouping.of_row is None:
        return total(ts.backend, ts.train.n_queries)
    if ts.grouping.of_row is None:
        return ts.train.total_rows
    return ts.grouping.n_groups + count(ts.backend, ts.grouping.of_row < 0)


def choose_holdout(ts: TrainingSet, share: float, n_splits: int = _FEWEST_SPLITS) -> Holdout:
    """Holds out about `share` of the rows, or more where groups or events are few. `cv` overrides that."""
    config = ts.config
    if config.splits:
        return Holdout("splits", len(config.splits), len(config.splits))
    if (n_groups := count_groups(ts)) < 2:
        raise ValueError("groups must hold at least two groups, so that one can be held out.")
    kind = "queries" if ts.train.loss.pairwise and ts.grouping.of_row is None else ts.grouping.kind
    if config.folds:
        return Holdout(kind, min(config.folds, n_groups), min(config.folds, n_groups))
    # One or two outliers cannot be validated however many rows are held out.
    if not ts.train.loss.pairwise and (effective := _effective_rows(ts)) > 2.5:
        share = max(share, _EFFECTIVE_ROWS / effective)
    share = min(max(share, _FEWEST_GROUPS / n_groups), 1.0)
    n_splits = min(max(n_splits, round(1 / share)), n_groups, 100)
    return Holdout(kind, n_splits, max(round(share * n_splits), 1))


def is_forecast(ts: TrainingSet) -> bool:
    """Whether the rows follow a time, and the user has not said which of them to hold out."""
    return not (ts.config.splits or ts.has_eval_set) and time_to_hold_out(ts.backend, ts.data) is not None


def future_holdout(ts: TrainingSet) -> Holdout:
    """The latest fifth of the rows or, if `cv` is a number, that many forecasts in turn."""
    assert ts.data.timeline
    n_splits, n_used = (ts.config.folds + 1, ts.config.folds) if ts.config.folds else (_FEWEST_SPLITS, 1)
    return Holdout("future", n_splits, n_used, time=ts.data.schema.names[ts.data.timeline.column])


def make_folds(ts: TrainingSet, holdout: Holdout) -> Folds:
    if holdout.kind == "future" and (timeline := ts.data.timeline):
        return future_folds(ts.backend, timeline, timeline.cuts(holdout.n_splits, holdout.n_used))
    if holdout.kind == "splits":
        check_time_order(ts.backend, ts.data, ts.config.splits)
        return given_folds(ts.train, ts.config.splits)
    strata = label_strata(ts.backend, ts.data)
    if strata.count == 1 and not ts.train.loss.pairwise:
        # Spread the extreme targets too, or a large effect on a few rows may never be validated.
        loss = _row_losses(ts)
        mean = float(exact_sum(ts.backend, loss)) / ts.train.total_rows
        strata = Strata(ts.backend.xp.astype(loss > _EXTREME_LOSS * mean, ts.backend.xp.int64), 2)
    fold = assign_folds(ts.train, ts.grouping, strata, holdout.n_splits, ts.config.seed, holdout.refit)
    return first_folds(ts.backend, fold, holdout.n_splits, holdout.n_used)


def _row_losses(ts: TrainingSet) -> Array:
    values = constant_losses(ts)
    return abs(sum(values[k, :] for k in range(values.shape[0])))


def _effective_rows(ts: TrainingSet) -> float:
    """Kish's effective sample size, with the rows' losses as their weights."""
    loss = _row_losses(ts)
    if not 0 < (largest := peak(ts.backend, loss)) < math.inf:
        return ts.train.total_rows
    loss = loss / largest
    return float(exact_sum(ts.backend, loss) ** 2 / exact_sum(ts.backend, loss * loss))
