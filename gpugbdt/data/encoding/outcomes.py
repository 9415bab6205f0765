"""The target as target statistics see it: one or more quantities, whose means describe a category's levels.

A quantity is the target net of any offset, on the scale that the loss cares about. Its summaries are:

- "mean": the quantity itself, winsorised, so that one wild row cannot swamp a column;
- "rank": its rank, which serves the robust losses, and tells small amounts apart beside large ones;
- "spread": its distance from the median, winsorised, which tells noisy levels from steady ones;
- a level between 0 and 1: whether it is above that quantile.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import MAX_BINS, Array
from ...collective.caching import unlocked_property
from ...collective.communicator import Placement
from ...collective.reductions import exact_sum, peak, weighted_mean
from ...formulas.maths import exp, log
from ...formulas.sampling import mix
from ...losses.links import Link
from ..binning.edges import gather_sample
from ..targets.times import Times

MAX_OUTPUTS = 16  # that get statistics
# An outlier is this many times further from the median than 90% of the rows: 8 sigma for a normal target.
FENCE = 5.0
# This share of the mean is added to each row's expected events, so that an early event is no outlier.
_MIN_EXPECTED = 0.25
_CLASS_KEY = 2
_INTERCEPT_STEPS = 8  # of iterative scaling, which fits each class's intercept beside an offset


class StatisticKind(NamedTuple):
    """The properties of the loss that decide which target statistics suit it."""

    link: Link = Link.IDENTITY
    power: float = 1.0  # under `Link.EXP`, the variance is this power of the mean
    quantiles: tuple[float, ...] = ()  # the levels that it estimates, if it does not estimate the mean
    spread: bool = False  # whether the target's spread is to be predicted too
    censored: bool = False  # whether the target is the log-rank scores of times to an event


class Quantity(NamedTuple):
    values: Array  # float64 (rows,), NaN where the target is missing
    weight: Array | None
    sample: np.ndarray | None = None  # some of the values, ascending; None for classes


@dataclass(frozen=True, eq=False)
class EncodingTarget:
    backend: Backend
    placement: Placement
    target: Array  # float64 (columns, rows), NaN where missing
    weight: Array | None
    offset: Array | None
    n_classes: int  # if the target is one column of class numbers; otherwise 0
    kind: StatisticKind
    times: Times | None = None  # if the target is their log-rank scores

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else self.target.shape[0]

    def quantities(self) -> Iterator[Quantity]:
        xp, wanted = self.backend.xp, min(self.n_outputs, MAX_OUTPUTS)
        for number in range(wanted):
            k = number * self.n_outputs // wanted
            if self.n_classes <= 2:
                yield self._of_column(k)
                continue
            member = np.arange(self.n_classes) == k
            if self.n_classes > MAX_OUTPUTS:  # random halves, which together tell any two classes apart
                member = (mix.function(_CLASS_KEY, np.arange(self.n_classes)) >> number) & 1 == 1
            values = xp.take(self.backend.asarray(1.0 * member), xp.astype(self.target[0, :], xp.int64))
            if self.offset is not None and self.offset.shape[0] == self.n_classes:
                values = values - sum(
                    self._expected_probabilities[c, :] for c in np.flatnonzero(member).tolist()
                )
            yield Quantity(values, self.weight)

    def _of_column(self, k: int) -> Quantity:
        backend, xp, link = self.backend, self.backend.xp, self.kind.link
        values, weight = self.target[k, :], self.weight
        offset = None if self.offset is None else self.offset[k % self.offset.shape[0], :]
        if self.times:  # a level's mean is its events over those expected, however long it was followed
            expected = xp.astype(self.times.event, xp.float64) - values
            expected = expected + _MIN_EXPECTED * weighted_mean(backend, expected, weight)
            return Quantity(values / expected, expected if weight is None else expected * weight)
        if link.log_odds:
            if offset is not None:
                scores = xp.stack([0.0 * offset, offset * link.log_odds])
                values = values - self._probabilities(scores, [1.0 - values, values])[1, :]
            return Quantity(values, weight)
        if offset is not None and link is Link.EXP:  # a rate, whose precision grows with the exposure
            offset = xp.clip(offset - weighted_mean(backend, offset, None), -100.0, 100.0)
            values = values * backend.elementwise(exp.program, -offset)[0]
            (precision,) = backend.elementwise(exp.program, offset * (2.0 - self.kind.power))
            weight = precision if weight is None else weight * precision
        elif offset is not None:
            values = values - offset
        sample = gather_sample(backend, self.placement, values)
        sample = np.sort(sample[~np.isnan(sample)])
        return Quantity(values, weight, sample if len(sample) else None)

    @unlocked_property
    def _expected_probabilities(self) -> Array:
        xp = self.backend.xp
        return self._probabilities(
            self.offset, [xp.astype(self.target[0, :] == k, xp.float64) for k in range(self.n_classes)]
        )

    def _probabilities(self, scores: Array, observed: list[Array]) -> Array:
        """The softmax of `scores`, with an intercept for each class that matches its observed total."""
        backend, xp = self.backend, self.backend.xp
        known = xp.astype(~xp.isnan(observed[0]), xp.float64)
        weight = known if self.weight is None else known * self.weight

        def log_totals(parts: Iterable[Array]) -> np.ndarray:
            totals = [float(exact_sum(backend, xp.where(known > 0, part * weight, 0.0))) for part in parts]
            return log(np.maximum(totals, 1e-300))

        wanted = log_totals(observed)
        for _ in range(_INTERCEPT_STEPS):
            (expected,) = backend.elementwise(exp.program, scores - backend.log_sum_exp(scores))
            shift = wanted - log_totals(expected[k, :] for k in range(len(observed)))
            scores = scores + backend.asarray(np.clip(shift, -30.0, 30.0)[:, None])
        return expected

    def summarised(self, quantity: Quantity, summary: str | float) -> Array:
        xp, (values, _, sample) = self.backend.xp, quantity
        if sample is None:
            return values
        if summary in ("mean", "spread"):
            centre, reach = _centre_and_reach(sample)
            result = xp.clip(values, centre - reach, centre + reach)
            result = abs(result - centre) if summary == "spread" else result
        elif summary == "rank":
            edges = np.unique(_quantile(sample, np.arange(1, MAX_BINS) / MAX_BINS))
            bounds = np.r_[0, np.searchsorted(sample, edges, side="right"), len(sample)]
            ranks = self.backend.asarray(0.5 * (bounds[:-1] + bounds[1:]))
            result = xp.take(ranks, xp.searchsorted(self.backend.asarray(edges), values))
        else:
            result = xp.astype(values > float(_quantile(sample, summary)), xp.float64)
        return xp.where(xp.isnan(values), xp.nan, result)

    def summaries(self) -> tuple[str | float, ...]:
        """The summaries that suit the loss."""
        spread = ("spread",) if self.kind.spread else ()
        if levels := self.kind.quantiles:
            return "rank", *sorted({min(levels), max(levels)} - {0.5}), *spread
        # The gamma and Tweedie losses need small means told apart, which shrinkage to the mean blurs.
        relative = self.kind.link is Link.EXP and self.kind.power > 1
        return ("mean", "rank", *spread) if relative else ("mean", *spread)

    def effective_rows(self) -> float:
        """The effective sample size, from the target's kurtosis. A rare event counts as about 3 rows."""
        backend, xp, total = self.backend, self.backend.xp, self.placement.total
        if self.kind.quantiles:
            return total
        found = []
        for values, weight, _ in self.quantities():
            known = ~xp.isnan(values)
            values, mass = xp.where(known, values, 0.0), xp.astype(known, xp.float64)
            mass = mass if weight is None else mass * weight
            if peak(backend, mass):
                deviation = values - weighted_mean(backend, values, mass)
                squares = deviation * deviation * mass
                squares = squares / (peak(backend, squares) or 1.0)
                second, fourth = (float(exact_sum(backend, a)) for a in (squares, squares * squares))
                found.append(min(3 * second * second / fourth, total) if fourth else total)
        return sum(found) / len(found) if found else total


def _quantile(ordered: np.ndarray, level: Any) -> Any:
    return ordered[np.minimum(np.int64(level * len(ordered)), len(ordered) - 1)]


def _centre_and_reach(sample: np.ndarray) -> tuple[float, float]:
    """The median, and the distance from it beyond which a value is an outlier."""
    centre = float(_quantile(sample, 0.5))
    distances = np.sort(np.abs(sample[sample != centre] - centre))
    return centre, FENCE * float(_quantile(distances, 0.9)) if len(distances) else np.inf


def fences(sample: np.ndarray) -> tuple[float, float]:
    """The bounds beyond which a value is a far outlier, from a sample in any order."""
    sample = np.sort(sample[np.isfinite(sample)])
    if not len(sample) or sample[0] == sample[-1]:
        return -np.inf, np.inf
    with np.errstate(over="ignore"):
        centre, reach = _centre_and_reach(sample)
    return centre - reach, centre + reach
