"""Shared steps of the fits that learn a spread from a centre's held-out errors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...backends.tables import Array
from ...model.forest import Forest
from ...training.config import BoostingConfig, Hyperparameters
from ..boosting import Fit, HeldOut
from ..candidates import Candidate
from ..holdout import Holdout
from ..plan import Plan, stopping_at
from ..search import search
from ..training_set import TrainingSet

# Errors are noisy, so the trees that learn their spread are shallow and heavily regularised.
_SPREAD_TREES = Hyperparameters(
    max_depth=4,
    splitter="random",
    subsample=0.8,
    colsample_bynode=0.7,
    reg_lambda_factor=30,
    robust_rows=20.0,
)


def in_every_row(ts: TrainingSet, held_out: HeldOut, values: Array, others: Array | None = None) -> Array:
    """Scatters the held-out rows' `values` (1, rows) into `others`, or else into NaN."""
    backend, n_rows = ts.backend, ts.train.n_rows
    if not ts.config.splits and held_out.rows.shape[0] == n_rows:
        return values
    result = np.full((1, n_rows), np.nan) if others is None else backend.to_host(others).copy()
    result[:, backend.to_host(held_out.rows)] = backend.to_host(values)
    return backend.asarray(result)


def spread_settings(config: BoostingConfig) -> dict[str, Any]:
    """Changes to the configuration: rounds are always automatic, and the centre's penalties are reset."""
    penalties = {"min_child_weight": None, "reg_lambda": None, "max_delta_step": None}
    return penalties | {
        "reg_alpha": 0.0,
        "min_split_gain": 0.0,
        "rounds": None,
        "recipe": (),
        "step": "newton",
        "monotone_constraints": None,
        "eval_metric": None,
        "effort": "normal",
        "seed": config.seed + 1,  # other folds, since the centre may have held out only some of its own
    }


def fit_spread(ts: TrainingSet, holdout: Holdout) -> Fit:
    """One validated model, which is refitted at the learning rate that its held-out scores come from."""
    leaf = min(_SPREAD_TREES.robust_rows, ts.train.total_rows / 10)
    params = ts.config.resolve(replace(_SPREAD_TREES, robust_rows=leaf))
    rate, candidates = float(params.learning_rate), (Candidate("spread", params, False),)
    return search(ts, Plan(holdout, candidates, (), stopping_at(ts, rate), 1, rate))


def rescaled(forest: Forest, power: float, shift: float = 0.0) -> Forest:
    """The forest whose scores are `power` times this one's, plus `shift`."""
    return replace(forest, base=power * forest.base + shift, value=power * forest.value)
