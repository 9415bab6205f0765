"""What is tried for the parameters that the user left automatic. No clock or device has a say."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..training.config import AUTOMATIC, BoostingConfig, Candidate
from .cross_validation import Stopping

# Greedy trees find sharp rules, random cuts fit smooth trends, and shallow trees resist noise.
# The median of a few rows can be an outlier, but a rare effect needs a small leaf.
_PLAIN = Candidate(robust_rows=20.0)
_GREEDY = replace(_PLAIN, learning_rate=0.05, colsample_bynode=0.7)
_RANDOM = replace(
    _GREEDY,
    splitter="random",
    subsample=0.8,
    reg_lambda_factor=2,
    min_child_weight_factor=0.01,
    robust_rows=5.0,
)
_SHALLOW = replace(
    _RANDOM, max_depth=3, subsample=0.6, colsample_bynode=0.4, reg_lambda_factor=3, robust_rows=20.0
)
_DAMPED = replace(_GREEDY, max_depth=4, subsample=0.7, colsample_bynode=0.3, reg_lambda_factor=10)
_DAMPED_RANDOM = replace(_RANDOM, max_depth=5, subsample=0.7, colsample_bynode=0.4, reg_lambda_factor=8)
_NARROW = replace(_GREEDY, colsample_bynode=0.15, reg_lambda_factor=10)
_DEEP = replace(_GREEDY, max_depth=9, subsample=0.8, colsample_bynode=0.4, reg_lambda_factor=3)
_DEEP_RANDOM = replace(_RANDOM, max_depth=10, colsample_bynode=0.5)
# A large table's trees take all its rows: where a class is rare, a sample of them costs over 1%.
_LARGE = replace(_GREEDY, learning_rate=0.1, max_depth=8, reg_lambda_factor=10)
_LARGE_NARROW = replace(_NARROW, learning_rate=0.1, max_depth=8)
_LARGE_DEEP = replace(_DEEP, learning_rate=0.1, max_depth=12)


def _deriving(*candidates: Candidate, style: int = 1) -> list[Candidate]:
    return [replace(candidate, style=style) for candidate in candidates]


class Search(NamedTuple):
    candidates: list[Candidate]
    parts: int  # the rows are cut into this many folds,
    used: int  # of which this many are held out in turn
    refit: bool = True
    low_noise: Sequence[Candidate] = ()  # if the first candidate learns for long, these replace the others
    long_steps: float = 12  # what counts as long, in rounds times the learning rate

    def holding_out(self, share: float) -> Search:
        """This search, or one that holds out more if it has under `share` of the rows."""
        if min(share, 1.0) * self.parts <= self.used:
            return self
        parts = max(_FEWEST_PARTS, int(1 / share))
        used = min(math.ceil(share * parts), parts)
        return self._replace(parts=parts, used=used, refit=self.refit or parts < _PARTS_WITHOUT_REFIT)

    @property
    def opening(self) -> list[Candidate]:
        """Those that are tried whatever the noise."""
        return self.candidates[: 1 if self.low_noise else None]

    def following(self, rounds: int) -> list[Candidate]:
        """The rest, once the first is known to be best after so many rounds."""
        if self.low_noise and rounds * self.candidates[0].learning_rate >= self.long_steps:
            return list(self.low_noise)
        return self.candidates[len(self.opening) :]

    def changed(self, **values: Any) -> Search:
        each = [[replace(c, **values) for c in own] for own in (self.candidates, self.low_noise)]
        return self._replace(candidates=each[0], low_noise=each[1])


_SMALL, _MEDIUM = [_GREEDY, *_deriving(_RANDOM), _SHALLOW], [_GREEDY, *_deriving(_DAMPED_RANDOM), _NARROW]
_LOW_NOISE = _deriving(_DEEP, _RANDOM)
_SEARCHES = {  # by the most rows that they serve
    50: Search(_SMALL, 10, 10).changed(subsample=1.0),
    100: Search(_SMALL, 5, 5).changed(subsample=1.0),
    2_000: Search(_SMALL, 5, 5),
    5_000: Search(_SMALL, 5, 3, low_noise=[*_LOW_NOISE, _RANDOM, _SHALLOW]),
    10_000: Search(_SMALL, 5, 2, low_noise=[*_LOW_NOISE, _RANDOM]),
    # From here on one fold chooses the derived columns. While it is small, two sets make that steadier.
    25_000: Search(_MEDIUM, 5, 1, low_noise=_deriving(_DEEP) + _deriving(_RANDOM, style=2)),
    100_000: Search(_MEDIUM, 8, 1, low_noise=_LOW_NOISE).changed(learning_rate=0.08),
    1_000_000: Search([_LARGE, *_deriving(_LARGE_NARROW)], 20, 1, False, _deriving(_LARGE_DEEP), 30),
    math.inf: Search([_PLAIN], 50, 1, refit=False),
}
_PORTFOLIO = [
    _GREEDY, _RANDOM, _SHALLOW, _DEEP,
    *_deriving(_GREEDY, _RANDOM, _SHALLOW, _DAMPED),
    *_deriving(_DAMPED_RANDOM, _DEEP, _DEEP_RANDOM, style=2),
]  # fmt: skip
_SMALL_PORTFOLIO = [
    _GREEDY, _RANDOM, _SHALLOW, _DAMPED_RANDOM,
    *_deriving(_RANDOM, _SHALLOW, _DAMPED, _DAMPED_RANDOM),
    *_deriving(_RANDOM, _SHALLOW, _DAMPED_RANDOM, style=2),
]  # fmt: skip
_LARGE_PORTFOLIO = [
    _LARGE,
    _LARGE_NARROW,
    *_deriving(_LARGE_NARROW, _RANDOM),
    *_deriving(_LARGE_DEEP, _DEEP_RANDOM, style=2),
]
_BEST_SEARCHES = {
    50: Search(_SMALL_PORTFOLIO, 10, 10).changed(subsample=1.0),
    100: Search(_SMALL_PORTFOLIO, 5, 5).changed(subsample=1.0),
    2_000: Search(_SMALL_PORTFOLIO, 5, 5),
    10_000: Search(_PORTFOLIO, 5, 5),
    25_000: Search([*_PORTFOLIO, _NARROW], 5, 3),
    100_000: Search([*_PORTFOLIO, _NARROW], 8, 2),
    1_000_000: Search(_LARGE_PORTFOLIO, 10, 1).changed(learning_rate=0.08),
    math.inf: Search(_LARGE_PORTFOLIO, 20, 1).changed(learning_rate=0.1),
}
_FEWEST_PARTS, _PARTS_WITHOUT_REFIT = 5, 20
_MOST_STEPS = 200  # rounds times the learning rate
_DEEP_LEVELS = 9  # such trees are tried where the noise is low, and may take twice the steps
_MANY_TREES = 6  # per round. From here on, longer steps and fewer folds keep the time in bounds.
_FEW_ROWS = 5_000  # up to here, the best single candidate has random cuts


def search_for(
    config: BoostingConfig, n_rows: int, trees_per_round: int = 1, watched: bool = False
) -> Search:
    """Callbacks follow one model from its first round to its last, so a `watched` search has only one."""
    searches = _BEST_SEARCHES if config.effort == "best" and not watched else _SEARCHES
    search = next(search for most, search in searches.items() if n_rows <= most)
    if trees_per_round >= _MANY_TREES:
        search = search.changed(learning_rate=0.1)._replace(used=min(search.used, 2))
    if config.recipe:
        return Search(list(config.recipe), search.parts, search.used)
    if config.rounds or watched or config.effort == "fast":
        search = search.changed(style=0)

    def resolved(proposals: Sequence[Candidate], splitter: str | None) -> list[Candidate]:
        proposals = [c for c in proposals if c.splitter == splitter] or proposals
        own = (config.resolve(replace(c, robust_rows=min(c.robust_rows, n_rows / 10))) for c in proposals)
        return list(dict.fromkeys(own))

    if watched or config.effort == "fast":
        splitter = config.chosen.get("splitter", "random" if n_rows <= _FEW_ROWS and not watched else None)
        return Search(
            resolved(search.candidates, splitter)[:1], search.parts, search.used, search.refit or watched
        )
    candidates, low_noise = (
        resolved(own, config.chosen.get("splitter")) for own in (search.candidates, search.low_noise)
    )
    return search._replace(candidates=candidates, low_noise=low_noise)


def stopping_for(config: BoostingConfig, candidate: Candidate) -> Stopping:
    if rounds := config.rounds or candidate.rounds:
        return Stopping(rounds, config.patience if config.conventions.n_iter_no_change else None)
    rate = min(float(candidate.learning_rate), 0.2)
    steps = _MOST_STEPS * (2 if (candidate.max_depth or 0) >= _DEEP_LEVELS else 1)
    return Stopping(min(math.ceil(steps / rate), 20_000), config.patience or min(math.ceil(2 / rate), 1000))


def continued(config: BoostingConfig, members: Sequence[Mapping[str, Any]]) -> BoostingConfig:
    """For a warm start: where no value is set, that of the earlier blend's heaviest member."""
    plain, member = config.resolve(), max(members, key=lambda member: member["weight"])
    if all(member[name] == getattr(plain, name) for name in AUTOMATIC):
        return config
    earlier = config.resolve(Candidate(**{n: member[n] for n in AUTOMATIC if member[n] is not None}))
    unset = {"reg_lambda": None, "min_child_weight": None, "min_samples_leaf": 1}
    penalties = {n: member[n] for n, value in unset.items() if n in member and getattr(config, n) == value}
    return replace(config, chosen={name: getattr(earlier, name) for name in AUTOMATIC}, **penalties)
