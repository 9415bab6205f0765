"""Several models as one forest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..backends.tables import Array
from ..model.forest import NODE_ARRAYS, Forest
from ..training.metrics.measures import Metric
from .cross_validation import Trial, cost

_FEWEST_PICKS = 4


def blended(trials: Sequence[Trial], weights: Sequence[float]) -> Array:
    return sum(weight * trial.score for weight, trial in zip(weights, trials, strict=True) if weight)


def blend_weights(trials: Sequence[Trial], metric: Metric) -> list[float]:
    """Caruana's ensemble selection: from the best third, it keeps adding whichever helps most."""
    costs = [cost(metric, trial.score) for trial in trials]
    if min(costs) == math.inf:
        raise ValueError(f"The metric {metric.name!r} is not finite, so it cannot choose the rounds.")
    numbers = range(len(trials))
    picks = sorted(numbers, key=costs.__getitem__)[: max(len(trials) // 3, 1)]

    def weights(*more: int) -> list[float]:
        return [[*picks, *more].count(number) / (len(picks) + len(more)) for number in numbers]

    while len(trials) > 1 and len(picks) < max(_FEWEST_PICKS, len(trials) + 1):
        picks.append(min(numbers, key=lambda number: cost(metric, blended(trials, weights(number)))))
    return weights()


def blend(forests: Sequence[Forest], weights: Sequence[float]) -> Forest:
    """The weighted mean of forests with one base. Their rounds interleave, so that stages stay meaningful."""
    if len(forests) == 1:
        return forests[0]
    parts = [replace(f, value=f.value * w, gain=f.gain * w) for f, w in zip(forests, weights, strict=True)]
    progress = np.concatenate([np.arange(1, f.n_rounds + 1) / f.n_rounds for f in forests])
    return Forest.concatenate(parts).take_rounds(np.argsort(progress, kind="stable"))


def side_by_side(forests: Sequence[Forest]) -> Forest:
    """Forests of one output as one. Where an output's trees have ended, its rounds hold a leaf of zero."""
    first = forests[0].rounds(0, 1)
    nodes = {name: np.zeros_like(getattr(first, name)[:1]) for name in NODE_ARRAYS}
    nodes |= {name: nodes[name] - 1 for name in ("feature", "left", "category_set")}
    nodes["cover"] = first.cover[:1]
    nothing = replace(first, starts=np.arange(2), sets=first.sets[:0], **nodes)  # type: ignore[arg-type]
    sizes = np.array([forest.n_trees for forest in forests])
    number = np.arange(sizes.max())[:, None]
    trees = np.where(number < sizes, number + np.cumsum(sizes) - sizes, sizes.sum()).ravel()
    return replace(
        Forest.concatenate([*forests, nothing]).take_rounds(trees),
        base=np.concatenate([forest.base for forest in forests]),
        output=np.arange(len(trees)) % len(forests),
        trees_per_round=len(forests),
    )
