"""The hyperparameters that the automatic fit tries. Each `effort` takes more or fewer from one list."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ..training.config import Hyperparameters


class Candidate(NamedTuple):
    name: str
    params: Hyperparameters
    uses_derived: bool = True  # some do without, since derived columns can also add noise


# Greedy trees find sharp rules, random cuts fit smooth trends, shallow trees resist noise, and deep ones pay
# where there is little. Under a robust loss, the median of a few rows can be an outlier, so a leaf holds 20
# rows; random cuts overfit less, and their leaves of 5 rows can learn a rare effect.
_GREEDY = Hyperparameters(colsample_bynode=0.7, robust_rows=20.0)
_SAMPLED = replace(_GREEDY, subsample=0.8, colsample_bynode=0.4, reg_lambda_factor=3)
_RANDOM = replace(_SAMPLED, splitter="random", min_child_weight_factor=0.01, robust_rows=5.0)
CANDIDATES = (
    Candidate("greedy", _GREEDY, uses_derived=False),
    Candidate("deep", replace(_SAMPLED, max_depth=9)),
    Candidate("random", replace(_RANDOM, colsample_bynode=0.7, reg_lambda_factor=2)),
    Candidate("shallow", replace(_RANDOM, max_depth=3, subsample=0.6, robust_rows=20.0), uses_derived=False),
    Candidate("narrow", replace(_GREEDY, colsample_bynode=0.15, reg_lambda_factor=10), uses_derived=False),
    Candidate("regularised", replace(_SAMPLED, max_depth=4, colsample_bynode=0.3, reg_lambda_factor=10)),
    Candidate("deep random", replace(_RANDOM, max_depth=9)),
    Candidate("shallow with derived", replace(_RANDOM, max_depth=3, subsample=0.6, robust_rows=20.0)),
)


def for_large_table(candidate: Candidate) -> Candidate:
    """Many rows support deeper trees. Sampling them costs over 1% where a class is rare."""
    params = candidate.params
    assert params.max_depth
    deeper = replace(params, max_depth=params.max_depth * 4 // 3, subsample=1.0, reg_lambda_factor=10)
    return candidate._replace(params=deeper)
