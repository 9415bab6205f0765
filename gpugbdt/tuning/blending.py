"""Several models as one forest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..backends.tables import Array
from ..model.forest import NODE_ARRAYS, Forest
from ..training.metrics.measures import Metric
from ..training.observers import cost

_FEWEST_PICKS = 3  # each distinct pick is refitted, and a fourth gains nothing among four candidates


def blended(scores: Sequence[Array], weights: Sequence[float]) -> Array:
    return sum(weight * score for weight, score in zip(weights, scores, strict=True) if weight)


def blend_weights(scores: Sequence[Array], metric: Metric) -> list[float]:
    """Caruana's ensemble selection: start from the best third, and keep adding whichever helps most."""
    numbers = range(len(scores))

    def weights(picks: list[int]) -> list[float]:
        return [picks.count(number) / len(picks) for number in numbers]

    def loss(picks: list[int]) -> float:
        return cost(metric, metric.measure(blended(scores, weights(picks))))

    picks = sorted(numbers, key=lambda number: loss([number]))[: max(len(scores) // 3, 1)]
    while len(scores) > 1 and len(picks) < max(_FEWEST_PICKS, len(scores) - 1):
        picks.append(min(numbers, key=lambda number: loss([*picks, number])))
    return weights(picks)


def blend(forests: Sequence[Forest], weights: Sequence[float]) -> Forest:
    """The weighted mean of forests with one base. Their rounds interleave, so that stages stay meaningful."""
    if len(forests) == 1:
        return forests[0]
    parts = [replace(f, value=f.value * w, gain=f.gain * w) for f, w in zip(forests, weights, strict=True)]
    progress = np.concatenate([np.arange(1, f.n_rounds + 1) / f.n_rounds for f in forests])
    return Forest.concatenate(parts).take_rounds(np.argsort(progress, kind="stable"))


def join_outputs(forests: Sequence[Forest]) -> Forest:
    """Joins forests of one output each. Shorter ones are padded with trees that add zero."""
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
