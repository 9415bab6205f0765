"""What the fits share that learn a spread from the held-out errors of a centre."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...backends.tables import Array
from ...model.forest import Forest
from ...training.config import BoostingConfig
from ..problem import Problem


def in_every_row(problem: Problem, rows: Array, values: Array, others: Array | None = None) -> Array:
    """`values` (1, rows) of the held-out `rows` in their places, among `others` or else missing values."""
    backend, n_rows = problem.backend, problem.train.n_rows
    if not problem.splits and rows.shape[0] == n_rows:
        return values
    result = np.full((1, n_rows), np.nan) if others is None else backend.to_host(others).copy()
    result[:, backend.to_host(rows)] = backend.to_host(values)
    return backend.asarray(result)


def for_spread(config: BoostingConfig) -> BoostingConfig:
    """Errors say little, so their trees are shallow. What the user asked of the centre does not apply."""
    return replace(
        config,
        chosen=config.chosen if config.max_leaves else {"max_depth": 4, **config.chosen},
        step="newton",
        monotone_constraints=None,
        eval_metric=None,
        effort="fast",
        recipe=(),
    )


def rescaled(forest: Forest, power: float, shift: float = 0.0) -> Forest:
    """The forest whose scores are `power` times this one's, plus `shift`."""
    return replace(forest, base=power * forest.base + shift, value=power * forest.value)
