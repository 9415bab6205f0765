"""What is tried for the parameters that the user left automatic. It depends only on the table's size."""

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
_DEEP = replace(_GREEDY, learning_rate=0.1, max_depth=8, subsample=0.8, reg_lambda_factor=10)
_UNSAMPLED = [replace(candidate, subsample=1.0) for candidate in (_GREEDY, _RANDOM, _SHALLOW)]


class Search(NamedTuple):
    candidates: list[Candidate]
    parts: int  # the rows are cut into this many folds,
    used: int  # of which this many are held out in turn
    refit: bool = True

    def holding_out(self, share: float) -> Search:
        """This search, or one that holds out more if it has under `share` of the rows."""
        if min(share, 1.0) * self.parts <= self.used:
            return self
        parts = max(_FEWEST_PARTS, int(1 / share))
        used = min(math.ceil(share * parts), parts)
        return self._replace(parts=parts, used=used, refit=self.refit or parts < _PARTS_WITHOUT_REFIT)


_SEARCHES = {  # by the most rows that they serve
    50: Search(_UNSAMPLED, 10, 10),
    100: Search(_UNSAMPLED, 5, 5),
    2_000: Search([_GREEDY, _RANDOM, _SHALLOW], 5, 5),
    5_000: Search([_GREEDY, _RANDOM, _SHALLOW], 5, 3),
    10_000: Search([_GREEDY, _RANDOM, _SHALLOW], 5, 2),
    25_000: Search([_GREEDY, _RANDOM], 5, 1),
    100_000: Search([replace(c, learning_rate=0.08) for c in (_GREEDY, _RANDOM)], 8, 1),
    1_000_000: Search([_DEEP, replace(_DEEP, max_depth=4)], 20, 1, refit=False),
    math.inf: Search([_PLAIN], 50, 1, refit=False),
}
_FEWEST_PARTS, _PARTS_WITHOUT_REFIT = 5, 20
_MOST_STEPS = 200  # rounds times the learning rate
_MANY_TREES = 6  # per round. From here on, longer steps and fewer folds keep the time in bounds.


def search_for(
    config: BoostingConfig, n_rows: int, trees_per_round: int = 1, watched: bool = False
) -> Search:
    """Callbacks follow one model from its first round to its last, so a `watched` search has only one."""
    search = next(search for most, search in _SEARCHES.items() if n_rows <= most)
    if trees_per_round >= _MANY_TREES:
        faster = [replace(candidate, learning_rate=0.1) for candidate in search.candidates]
        search = search._replace(candidates=faster, used=min(search.used, 2))
    if config.recipe:
        return search._replace(candidates=list(config.recipe), refit=True)
    search = search._replace(
        candidates=[
            replace(c, style=int(n > 0 and config.effort != "fast" and not config.rounds))
            for n, c in enumerate(search.candidates)
        ]
    )
    proposals = [c for c in search.candidates if c.splitter == config.chosen.get("splitter")]
    proposals = (proposals or search.candidates)[: 1 if watched or config.effort == "fast" else None]
    candidates = [config.resolve(replace(c, robust_rows=min(c.robust_rows, n_rows / 10))) for c in proposals]
    return search._replace(candidates=list(dict.fromkeys(candidates)), refit=search.refit or watched)


def stopping_for(config: BoostingConfig, candidate: Candidate) -> Stopping:
    if rounds := config.rounds or candidate.rounds:
        return Stopping(rounds, None)
    rate = min(float(candidate.learning_rate), 0.2)
    return Stopping(
        min(math.ceil(_MOST_STEPS / rate), 20_000),
        config.patience or min(math.ceil(2 / rate), 1000),
    )


def continued(config: BoostingConfig, members: Sequence[Mapping[str, Any]]) -> BoostingConfig:
    """For a warm start: where no value is set, that of the earlier blend's heaviest member."""
    plain, member = config.resolve(), max(members, key=lambda member: member["weight"])
    if all(member[name] == getattr(plain, name) for name in AUTOMATIC):
        return config
    earlier = config.resolve(Candidate(**{n: member[n] for n in AUTOMATIC if member[n] is not None}))
    unset = {"reg_lambda": None, "min_child_weight": None, "min_samples_leaf": 1}
    penalties = {n: member[n] for n, value in unset.items() if n in member and getattr(config, n) == value}
    return replace(config, chosen={name: getattr(earlier, name) for name in AUTOMATIC}, **penalties)
