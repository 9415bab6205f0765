"""How much the rows can say: whether a gain is beyond chance, and whether a few rows hold the loss."""

from __future__ import annotations

import math

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array
from ..collective.groups import RowGroups
from ..collective.reductions import exact_sum, peak
from ..data import FENCE
from ..training.metrics.measures import losses
from ..training.objective import Objective


def concentration(objective: Objective, values: Array) -> tuple[float, float]:
    """From losses (outputs, rows): how many rows hold them, in effect, and the largest over the mean."""
    backend, values = objective.backend, abs(sum(values[k, :] for k in range(values.shape[0])))
    if not 0 < (largest := peak(backend, values)) < math.inf:
        return objective.total_rows, 1.0
    values = values / largest
    total = float(exact_sum(backend, values))
    return total * total / float(exact_sum(backend, values * values)), objective.total_rows / total


def credibility(
    validation: Objective, base: np.ndarray, score: Array, mean: Array, scales: np.ndarray
) -> float:
    """From 0, where the gain of `score` over the constant model may well be chance, to 1.

    The best of many rounds gains a little even on pure noise: about one standard error. The best of
    many candidates gains more, so a small gain must also show in the `mean` of all their scores. Each
    output's loss counts by its entry of `scales`.
    """
    backend, factor = validation.backend, validation.backend.asarray(scales[:, None])
    scores = validation.start_scores(base), score, mean
    before, *afters = (losses(validation, validation.loss, s) * factor for s in scores)
    gains, mean_gains = (sum(before[k, :] - after[k, :] for k in range(before.shape[0])) for after in afters)
    # A gain this large is real even if few rows hold it.
    large = abs(float(exact_sum(backend, before))) * (0.2 + 3 / validation.total_rows)
    return (
        1.0
        if exact_sum(backend, gains) > large
        else min(_beyond_chance(backend, g) for g in (gains, mean_gains))
    )


def _beyond_chance(backend: Backend, values: Array) -> float:
    """From 0 to 1 as the sum of `values` goes from about one standard error above zero to about two."""
    if not (largest := peak(backend, values)):
        return 0.0
    values = values / largest
    standard_errors = float(exact_sum(backend, values)) / math.sqrt(exact_sum(backend, values * values))
    return min(max(standard_errors - 1.25, 0.0), 1.0)


def winsorised(objective: Objective) -> tuple[Array, float] | None:
    """One target with its far outliers clipped, and as much of the mean that this removes as is not chance.

    None unless they hold a quarter of its spread.
    """
    backend, centre = objective.backend, objective.quantiles(np.array([0.5]))
    signed, everyone = objective.residuals(0) - float(centre[0]), RowGroups.single(backend, objective.n_rows)
    reach = FENCE * float(everyone.quantiles(abs(signed), objective.weight, 0.9)[0])
    if not 0 < reach < peak(backend, signed):
        return None
    excess = signed - backend.xp.clip(signed, -reach, reach)
    if 4 * objective.mean(0, excess * excess) < objective.mean(0, signed * signed):
        return None
    mean = objective.mean(0, excess)
    weighted = excess if objective.weight is None else excess * objective.weight
    return objective.target - excess, mean * _beyond_chance(backend, weighted if mean > 0 else -weighted)
