"""Harrell's concordance, and the other metrics of censored times."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ...backends.tables import Array
from ...collective.reductions import fixed_point_scale, merged
from ...losses.names import check_name
from ..survival import SurvivalObjective
from .measures import Metric, function_metric, loss_metric


class Concordance:
    """Of the pairs whose order is known, the share where the sooner row has the higher risk. Ties are half.

    A row comes before another if its event does, or if the other was still seen without one at that time.
    A pair counts by the product of its weights. The arrays are on the host.
    """

    def __init__(self, lower: np.ndarray, upper: np.ndarray, weight: np.ndarray | None) -> None:
        self.order = order = np.lexsort((lower < upper, lower))
        lower, upper = lower[order], upper[order]
        self.weight = np.ones(len(order), np.int64)
        if weight is not None:
            scale = fixed_point_scale(2 * len(order), math.frexp(weight.max())[1])
            self.weight = np.ceil(weight[order] * scale).astype(np.int64)
        self.events = np.flatnonzero(upper < np.inf)
        start, end = (np.searchsorted(lower, upper[self.events], side) for side in ("left", "right"))
        exact = _running(lower == upper)
        self.later = start + exact[end] - exact[start]  # for each event, the first row that outlives it
        running = _running(self.weight)
        self.pairs = self._total(running[-1] - running[self.later])
        if not self.pairs:
            raise ValueError("The concordance needs a row that outlives another's event, but y has none.")

    def _total(self, by_event: np.ndarray) -> float:
        return math.fsum((by_event.astype(np.float64) * self.weight[self.events]).tolist())

    def __call__(self, risk: np.ndarray) -> float:
        """Takes O(n log n): the rows are partitioned by each bit of their risks' ranks, from the highest.

        Each event follows the stretch of later rows whose ranks equal its own so far, as in a wavelet matrix.
        """
        rank, weight = np.unique(risk[self.order], return_inverse=True)[1], self.weight
        own, start, end = rank[self.events], self.later, np.full(len(self.events), len(rank))
        below = np.zeros(len(own), np.int64)
        for bit in reversed(range(int(rank.max()).bit_length())):
            low, high = rank >> bit & 1 == 0, own >> bit & 1 == 1
            lows, running = _running(low), _running(weight * low)
            below += (running[end] - running[start]) * high
            start, end = (np.where(high, lows[-1] + at - (before := lows[at]), before) for at in (start, end))
            moved = np.argsort(~low, kind="stable")
            rank, weight = rank[moved], weight[moved]
        running = _running(weight)
        return self._total(2 * below + running[end] - running[start]) / (2 * self.pairs)


def _running(values: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(values, dtype=np.int64, include_initial=True)


def survival_metric(entry: Any, objective: SurvivalObjective) -> Metric:
    """One entry of `eval_metric`."""
    backend, (lower, upper, _) = objective.backend, objective.times

    def gathered(values: Array) -> np.ndarray:
        return merged(backend, backend.to_host(values), np.concatenate)

    if callable(entry):
        y = _structured(backend.to_host(lower), backend.to_host(upper))
        call = functools.wraps(getattr(entry, "func", entry))(lambda _, risk, **more: entry(y, risk, **more))
        metric = function_metric(objective, call)
        return metric._replace(greater_is_better=bool(getattr(entry, "greater_is_better", False)))
    if entry is not None:
        check_name("eval_metric", entry, (objective.loss.name, "concordance"), "a function")
    if entry != "concordance":
        return loss_metric(objective, objective.loss)
    weight = None if objective.weight is None else gathered(objective.weight)
    concordance = Concordance(gathered(lower), gathered(upper), weight)
    return Metric(entry, lambda score: concordance(gathered(score[0, :])), True)


def _structured(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """As scikit-survival's metrics take y, if it can be."""
    if ((lower == upper) | (upper == np.inf)).all():
        return np.rec.fromarrays([lower == upper, lower], [("event", bool), ("time", float)])
    return np.rec.fromarrays([lower, upper], [("lower", float), ("upper", float)])
