"""The areas under the ROC and precision-recall curves: for several classes or labels, the mean of each
against the rest."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...backends.tables import Array
from ...collective.caching import unlocked_property
from ...collective.groups import peak_of
from ...collective.reductions import is_spread, merged, queue_exact_sum, total, totals
from ..objective import Objective


class _Output(NamedTuple):
    number: int
    positive_rows: Array
    n_negative: int  # on this shard
    positive_weight: int  # of all shards
    negative_weight: int


class _Ordered(NamedTuple):
    values: Array  # ascending
    weight: Array | None

    def weight_from(self, xp: Any, thresholds: Array, side: str = "left") -> Array:
        """That of the values from each threshold on or, on the "right" side, above it."""
        places = xp.searchsorted(self.values, thresholds, side=side)
        if self.weight is None:
            return self.values.shape[0] - xp.astype(places, xp.int64)
        below = xp.cumulative_sum(self.weight, include_initial=True)
        return below[-1] - xp.take(below, places)


class _Curve:
    """What does not depend on the scores is found once, so that a measurement needs no wait."""

    title: str

    def __init__(self, objective: Objective) -> None:
        self.objective, self.backend = objective, objective.backend

    @unlocked_property
    def _weight(self) -> Array | None:
        """As integers."""
        xp, weight = self.backend.xp, self.objective.weight
        if weight is None:
            return None
        scale = math.ldexp(1.0, 30 - math.frexp(peak_of(self.backend, weight))[1])
        return xp.astype(xp.ceil(weight * scale), xp.int64)

    def _has_label(self, output: int, positive: bool) -> Array:
        target = self.objective.target
        y = target[output % target.shape[0], :]
        if self.objective.loss.link.coupled:
            return y == output if positive else y != output
        return y == float(positive)

    @unlocked_property
    def _outputs(self) -> list[_Output]:
        """Those that have both labels."""
        xp, weight, found = self.backend.xp, self._weight, []
        for number in range(self.objective.n_outputs):
            rows = [xp.nonzero(self._has_label(number, positive))[0] for positive in (True, False)]
            weights = [own.shape[0] if weight is None else int(xp.sum(xp.take(weight, own))) for own in rows]
            if all(weights := [total(self.backend, own) for own in weights]):
                found.append(_Output(number, rows[0], rows[1].shape[0], *weights))
        if not found:
            raise ValueError(f"{self.title} needs two classes, but the held-out rows have only one.")
        return found

    def queue(self, score: Array) -> Callable[[], float]:
        log_sum_exp = self.backend.log_sum_exp(score) if self.objective.loss.link.coupled else 0.0
        areas = [
            self._area(one, *self._split(one, score[one.number, :] - log_sum_exp)) for one in self._outputs
        ]
        return lambda: math.fsum(area() for area in areas) / len(areas)

    def _area(self, output: _Output, positives: _Ordered, negatives: _Ordered) -> Callable[[], float]:
        raise NotImplementedError

    def _split(self, output: _Output, values: Array) -> tuple[_Ordered, _Ordered]:
        """This shard's positive rows, and its negative ones."""
        xp, weight, rows = self.backend.xp, self._weight, output.positive_rows
        positives = self._sorted(xp.take(values, rows), None if weight is None else xp.take(weight, rows))
        is_negative = self._has_label(output.number, False)
        if weight is not None:
            return positives, self._sorted(values, xp.where(is_negative, weight, 0))
        others_last = xp.sort(xp.where(is_negative, values, math.inf), stable=False)
        return positives, _Ordered(others_last[: output.n_negative], None)

    def _sorted(self, values: Array, weight: Array | None) -> _Ordered:
        xp = self.backend.xp
        if weight is None:
            return _Ordered(xp.sort(values, stable=False), None)
        order = xp.argsort(values, stable=False)
        return _Ordered(xp.take(values, order), xp.take(weight, order))

    def _of_all_shards(self, own: _Ordered) -> _Ordered:
        """They travel as their distinct scores, and the weight of each."""
        backend = self.backend
        if not is_spread(backend):
            return own
        distinct, place = np.unique(backend.to_host(own.values), return_inverse=True)
        sums = np.zeros(len(distinct), np.int64)
        np.add.at(sums, place, 1 if own.weight is None else backend.to_host(own.weight))
        return self._sorted(*(backend.asarray(merged(backend, a, np.concatenate)) for a in (distinct, sums)))

    def _weighted_sum(self, values: Array, rows: _Ordered, divisor: int) -> Callable[[], float]:
        xp = self.backend.xp
        values = values if rows.weight is None else values * xp.astype(rows.weight, xp.float64)
        result = queue_exact_sum(self.backend, values)
        return lambda: float(result() / divisor)


class AreaUnderCurve(_Curve):
    title = "AUC"

    def _area(self, output: _Output, positives: _Ordered, negatives: _Ordered) -> Callable[[], float]:
        """The share of the pairs whose positive row scores higher. A tie counts half."""
        xp, positives = self.backend.xp, self._of_all_shards(positives)
        twice = sum(positives.weight_from(xp, negatives.values, side) for side in ("left", "right"))
        pairs = output.positive_weight * output.negative_weight
        return self._weighted_sum(xp.astype(twice, xp.float64), negatives, 2 * pairs)


class AveragePrecision(_Curve):
    title = "Average precision"

    def _area(self, output: _Output, positives: _Ordered, negatives: _Ordered) -> Callable[[], float]:
        """The mean, over the positive rows, of the precision among the rows that score at least as high."""
        backend, xp, everyone = self.backend, self.backend.xp, self._of_all_shards(positives)
        true, false = everyone.weight_from(xp, positives.values), negatives.weight_from(xp, everyone.values)
        if is_spread(backend):
            false = backend.asarray(totals(backend, backend.to_host(false)))
            false = xp.take(false, xp.searchsorted(everyone.values, positives.values))
        precision = xp.astype(true, xp.float64) / xp.astype(true + false, xp.float64)
        return self._weighted_sum(precision, positives, output.positive_weight)
