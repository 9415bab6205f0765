"""Reads a training set, and decides what the automatic fit will do. No clock or device has a say."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from ..data.schema import Derived
from ..losses.survival import Cox
from ..training.config import Hyperparameters
from ..training.stopping import Stopping
from .candidates import CANDIDATES, Candidate, for_large_table
from .derived.choosing import choose_derived
from .holdout import Holdout, choose_holdout, future_holdout, is_forecast
from .training_set import TrainingSet


class Effort(NamedTuple):
    candidates: int  # how many are taken from the list
    held_out: float  # rows, in multiples of the square root of the table's. Fewer with many classes
    most_held_out: float  # as a share of the table, unless groups or events are few
    search_rate: float  # the learning rate under validation, where a high one saves most of the time
    max_steps: float  # rounds times the learning rate
    refit_rounds: int  # the refit lowers the learning rate until it takes about so many rounds,
    lowest_rate: float  # but not below this


EFFORTS = {
    "fast": Effort(1, 40, 0.2, 0.3, 45, 200, 0.07),
    "normal": Effort(4, 40, 1.0, 0.2, 100, 400, 0.05),
    "best": Effort(len(CANDIDATES), 160, 1.0, 0.1, 200, 2000, 0.03),
}
_PATIENCE_STEPS = 2.0  # rounds times the learning rate
_MIN_GAIN = 1e-3  # of the loss, within the patience
# On precise times, Cox's loss keeps falling as the risks spread out, long after their order has settled.
_COX_MIN_GAIN = 5e-3
_MOST_ROUNDS = 20_000  # whatever learning rate the user sets
_TINY_TABLE = 100  # rows. Up to here every row counts, so there are ten folds and no sampling of rows
_SMALL_TABLE = 5_000  # up to here, the best single candidate has random cuts
_LARGE_TABLE = 100_000  # above this trees are deeper, and half the candidates and rounds do as well
_HUGE_TABLE = 1_000_000  # above this the default is one model with no refit, about as quick as a plain fit
# New rows may be related to the training rows after all, and held-out copies or blocks cannot show what more
# rounds would gain on those. So take the last round whose loss is within this share of the best.
_TOLERANCE = 0.005
# In a first year, the held-out season is new to the model, whereas the real future's is not. Its error then
# stops the rounds far too soon, so take at least as many steps as a plain fit does.
_PLAIN_STEPS = 10.0
# A forecast has its own candidates. Fine splits on time follow a trend to its latest level, but also take
# the credit for what the season explains. Under `yearly` splits, the future is like the last year instead.
# One column, such as the weekday, can matter more than all others, so nodes see most of them.
_GREEDY = Hyperparameters(colsample_bynode=0.7, robust_rows=20.0)
_DEEP = replace(_GREEDY, max_depth=8, subsample=0.8, reg_lambda_factor=10)
_RANDOM = replace(_DEEP, splitter="random", min_child_weight_factor=0.01, robust_rows=5.0)
FORECAST_CANDIDATES = (
    Candidate("deep", _DEEP, uses_derived=False),
    Candidate("deep, yearly", replace(_DEEP, yearly=True), uses_derived=False),
    Candidate("shallow", replace(_GREEDY, max_depth=4, colsample_bynode=1.0)),
    Candidate("greedy, yearly", replace(_GREEDY, colsample_bynode=1.0, yearly=True)),
    Candidate("greedy", _GREEDY),
    Candidate("deep random, yearly", replace(_RANDOM, yearly=True)),
    Candidate("random", replace(_RANDOM, max_depth=6)),
    Candidate("shallow, yearly", replace(_DEEP, max_depth=3, yearly=True), uses_derived=False),
)


class Plan(NamedTuple):
    holdout: Holdout
    candidates: tuple[Candidate, ...]
    derived: tuple[Derived, ...]
    stopping: Stopping
    refit_rounds: int
    lowest_rate: float
    fewest_steps: float = 0.0  # rounds times the learning rate, whatever the validation says
    fallback: Holdout | None = None  # for a forecast that fails on the latest rows

    def refit_rate(self, rate: float, rounds: float) -> float:
        """The learning rate for the refit of a candidate that was best after so many rounds at `rate`."""
        return min(max(round(rate * rounds / self.refit_rounds, 3), self.lowest_rate), rate)


def make_plan(ts: TrainingSet, holdout: Holdout | None = None, single: bool = False) -> Plan:
    """Callbacks follow one model from its first round to its last, so they need a `single` candidate."""
    config, n_rows = ts.config, ts.train.total_rows
    effort = EFFORTS[config.effort]
    huge = n_rows > _HUGE_TABLE and config.effort != "best"
    trees = ts.train.n_outputs // config.leaf_width(ts.train.n_outputs)  # in a round
    share, fallback = min(effort.held_out / math.sqrt(n_rows * trees), effort.most_held_out), None
    if holdout is None and ts.has_eval_set:
        holdout = Holdout("eval_set")
    elif holdout is None and is_forecast(ts):
        holdout = future_holdout(ts)
        fallback = choose_holdout(ts, share)._replace(time=holdout.time)
    elif holdout is None:
        holdout = choose_holdout(ts, share, 10 if n_rows <= _TINY_TABLE else 5)
        if huge and not single and holdout.kind != "groups" and holdout.n_splits >= 20 * holdout.n_used:
            holdout = holdout._replace(refit=False)
    # The softmax's hessians are upper bounds, twice the usual ones, so its steps are half as long.
    factor = 2 if ts.train.loss.link.coupled and config.multiclass_hessian == "bound" else 1
    rate = float(config.chosen.get("learning_rate", factor * effort.search_rate if holdout.refit else 0.1))
    count = 1 if single or huge else -(-effort.candidates // (2 if n_rows > _LARGE_TABLE else 1))
    derived = choose_derived(ts) if config.derive_columns and count > 1 else ()
    return Plan(
        holdout,
        _candidates(ts, count, rate, len(derived)),
        derived,
        stopping_at(ts, rate)._replace(tolerance=_TOLERANCE * (holdout.kind in ("copies", "blocks"))),
        effort.refit_rounds,
        rate
        if "learning_rate" in config.chosen
        else factor * effort.lowest_rate * (2 if n_rows > _LARGE_TABLE else 1),
        _PLAIN_STEPS * bool(holdout.kind == "future" and ts.data.timeline and ts.data.timeline.first_year),
        fallback,
    )


def stopping_at(ts: TrainingSet, rate: float) -> Stopping:
    """A lower learning rate gets more rounds and more patience."""
    effort, rate = EFFORTS[ts.config.effort], max(rate, 1 / _MOST_ROUNDS)
    rate = min(rate, effort.search_rate)
    patience = ts.config.patience or min(math.ceil(_PATIENCE_STEPS / rate), _MOST_ROUNDS // 20)
    min_gain = _COX_MIN_GAIN if isinstance(ts.train.loss, Cox) else _MIN_GAIN
    return Stopping(min(math.ceil(effort.max_steps / rate), _MOST_ROUNDS), patience, min_gain)


def _candidates(ts: TrainingSet, count: int, rate: float, n_derived: int) -> tuple[Candidate, ...]:
    """The first `count`, with the user's values in place of theirs. Skips those that end up identical."""
    config, distinct = ts.config, dict[Hyperparameters, Candidate]()
    listed = (FORECAST_CANDIDATES if is_forecast(ts) else CANDIDATES)[:count]
    if ts.train.total_rows > _LARGE_TABLE:
        listed = tuple(map(for_large_table, listed))
    elif count == 1 and ts.train.total_rows <= _SMALL_TABLE and not is_forecast(ts):
        listed = tuple(candidate for candidate in CANDIDATES if candidate.name == "random")
    for name, params, uses_derived in listed:
        derived = tuple(range(n_derived)) if uses_derived else ()
        leaf = min(params.robust_rows, ts.train.total_rows / 10)
        params = replace(params, learning_rate=rate, derived=derived, robust_rows=leaf)
        params = config.resolve(
            replace(params, subsample=1.0) if ts.train.total_rows <= _TINY_TABLE else params
        )
        distinct.setdefault(params, Candidate(name, params, bool(derived)))
    return tuple(distinct.values())
