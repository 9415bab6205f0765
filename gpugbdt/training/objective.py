"""A loss together with the rows that it is measured on."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array
from ..collective.caching import unlocked_property
from ..collective.communicator import Placement
from ..collective.groups import RowGroups, peak_of
from ..collective.numbering import Numbering
from ..collective.reductions import anywhere, exact_sum, total
from ..losses.base import Loss
from ..losses.custom import ArrayLoss
from ..losses.links import Link
from ..losses.ported import SmoothQuantile
from .gradients import Gradients
from .line_search import minimise

_BASE_BOUND = 30.0  # how far a search may move a first score that passes through a link
_SOFTMAX_SWEEPS = 20


@dataclass(frozen=True, eq=False)
class Objective:
    backend: Backend
    loss: Loss
    target: Array  # float64 (outputs or 1, rows); NaN where a target is missing
    weight: Array | None = None  # float64 (rows,)
    offset: Array | None = None  # float64 (outputs or 1, rows)
    placement: Placement | None = None  # of a shard's rows; None if the shards' rows follow by rank
    extra: Array | None = None  # float64 (rows,): one more number of each row, for the loss's formulas

    @property
    def n_rows(self) -> int:
        """On this shard. All that shapes a model takes `total_rows`."""
        return self.target.shape[1]

    @unlocked_property
    def total_rows(self) -> int:
        return total(self.backend, self.n_rows)

    @unlocked_property
    def numbering(self) -> Numbering:
        return Numbering(self.backend, self.n_rows, self.placement)

    @property
    def n_outputs(self) -> int:
        return self.loss.n_scores

    @unlocked_property
    def complete(self) -> bool:
        """Whether no target is missing."""
        return not anywhere(self.backend, self.backend.xp.isnan(self.target))

    @unlocked_property
    def total_weights(self) -> list[Fraction | float]:
        """For each row of `target`, the weight of the rows where it is not missing."""
        xp, weight = self.backend.xp, 1.0 if self.weight is None else self.weight
        if self.complete:
            whole = self.total_rows if self.weight is None else exact_sum(self.backend, weight)
            return [whole] * self.target.shape[0]
        present = (xp.astype(~xp.isnan(self.target[k, :]), xp.float64) for k in range(self.target.shape[0]))
        return [exact_sum(self.backend, p * weight) for p in present]

    def take(self, rows: Array) -> Self:
        """The same loss on some of the rows."""
        xp = self.backend.xp
        arrays = {name: getattr(self, name) for name in ("target", "weight", "offset", "extra")}
        return replace(
            self,
            placement=None,
            **{k: xp.take(v, rows, axis=v.ndim - 1) for k, v in arrays.items() if v is not None},
        )

    def check_targets(self, loss: Loss, name: str, user: str | None = None) -> None:
        if loss.domain:
            xp = self.backend.xp
            wrong = ~(self.backend.elementwise(loss.program("admits"), self.target, 0.0)[0])
            wrong &= ~xp.isnan(self.target)
            if xp.any(wrong):
                example = float(self.target[wrong][0])
                raise ValueError(
                    f"{user or loss.name!r} needs targets {loss.domain}, but {name} holds {example:g}."
                )

    def start_scores(self, base: np.ndarray, score: Array | None = None) -> Array:
        """The scores before any tree, (outputs, rows), written to `score` if it is given."""
        if score is None:
            score = self.backend.xp.empty((len(base), self.n_rows), dtype=self.backend.xp.float64)
        score[...] = self.backend.asarray(base[:, None])
        if self.offset is not None:
            score += self.offset
        return score

    def extras(self, score: Array) -> Array | None:
        """The formulas' `extra` at these scores of the rows."""
        return self.backend.log_sum_exp(score) if self.loss.link.coupled else self.extra

    def values(self, loss: Loss, score: Array) -> Array:
        """Weighted values (outputs, rows) of a loss that takes these scores."""
        backend, parameters, extra = self.backend, loss.parameters, self.extras(score)
        return backend.elementwise(
            loss.program("weighted_value"),
            self.target,
            score,
            0.0 if extra is None else extra,
            float(parameters[0]) if len(parameters) == 1 else backend.asarray(parameters[:, None]),
            1.0 if self.weight is None else self.weight,
        )[0]

    def gradients(self, score: Array) -> Gradients:
        """`score` starts with this objective's rows. A tree may update its output before the next starts."""
        own = score[:, : self.n_rows]
        if isinstance(self.loss, ArrayLoss):
            if not self.n_rows:  # a shard may have none, which a user's function would not expect
                return Gradients.supplied(self.backend, own, own, self.weight)
            gradient, hessian = self.loss.call(self.backend.xp, self.target, own)
            return Gradients.supplied(self.backend, gradient, hessian, self.weight)
        if isinstance(self.loss, SmoothQuantile):
            backend, roots = self.backend, self.backend.xp.sqrt(abs(own - self.target))
            scales = np.square([self.mean(k, roots[k, :]) for k in range(self.n_outputs)])
            by_output = (backend.asarray(values[:, None]) for values in (scales, self.loss.parameters))
            gradient, hessian = backend.elementwise(
                self.loss.program("smoothed"), self.target, own, *by_output
            )
            return Gradients.supplied(backend, gradient, hessian, self.weight)
        return Gradients(self.backend, self.loss, self.target, score, self.extras(own), self.weight)

    def line(self, now: Gradients, score: Array, output: int) -> Callable[[Array], tuple[Array, ...]]:
        """Maps each row's step in one output to its weighted gradient and hessian after that step."""
        backend = self.backend
        if self.loss.elementwise:
            args = *now.arguments(output), 1.0 if now.weight is None else now.weight
            return lambda step: backend.elementwise(
                self.loss.program("weighted_derivatives_after"), *args, step
            )

        def weighted_derivatives_after(step: Array) -> tuple[Array, ...]:
            trial = backend.xp.asarray(score[:, : self.n_rows], copy=True)
            trial[output, :] += step
            return self.gradients(trial)._replace(weight=now.weight).weighted_derivatives(output)

        return weighted_derivatives_after

    def best_steps(
        self, now: Gradients, score: Array, output: int, groups: RowGroups, bound: float,
        l1: float = 0.0, l2: float = 0.0,
    ) -> np.ndarray:  # fmt: skip
        """For each group of rows, the change of one output that minimises their loss."""
        if self.loss.piecewise_linear:
            y, raw, _, level = now.arguments(output)
            return np.clip(groups.quantiles(y - raw, now.weight, level), -bound, bound)
        line = self.line(now, score, output)
        g, h = line(groups.spread(np.zeros(groups.count)))
        start = groups.sums(g), groups.sums(h), peak_of(self.backend, g) * 2.0**-30
        return minimise(lambda steps: groups.sums(line(groups.spread(steps))[0]), *start, bound, l1, l2)

    def quantiles(self, levels: np.ndarray, around: np.ndarray | None = None) -> np.ndarray:
        """Per output, of the target less the offset or, `around` a value, of its distance from that."""
        everyone, found = RowGroups.single(self.backend, self.n_rows), np.empty(len(levels))
        for k, level in enumerate(levels.tolist()):
            values = self.residuals(k) if around is None else abs(self.residuals(k) - float(around[k]))
            found[k] = everyone.quantiles(values, self.weight, level)[0]
        return found

    def spreads(self) -> np.ndarray:
        """Huber's 1.345 standard deviations of each target, estimated from its median absolute deviation."""
        halves = np.full(self.n_outputs, 0.5)
        centre = self.quantiles(halves)
        spread = self.quantiles(halves, around=centre)
        for k in np.flatnonzero(spread == 0).tolist():  # most targets are equal
            spread[k] = self.mean(k, abs(self.residuals(k) - float(centre[k]))) or 1.0
        return 2.0 * spread

    def residuals(self, output: int) -> Array:
        y = self.target[output % self.target.shape[0], :]
        return y if self.offset is None else y - self.offset[output % self.offset.shape[0], :]

    def mean(self, output: int, values: Array) -> float:
        """The weighted mean of `values` over the rows that have this output's target."""
        xp, k = self.backend.xp, output % self.target.shape[0]
        if not self.complete:
            values = xp.where(xp.isnan(self.target[k, :]), 0.0, values)
        weighted = exact_sum(self.backend, values if self.weight is None else values * self.weight)
        return float(weighted / self.total_weights[k])

    def first_scores(self) -> np.ndarray:
        if not all(self.total_weights):
            raise ValueError(f"Column {self.total_weights.index(0)} of y holds only missing values.")
        return self.loss.first_scores(self)

    def mean_scores(self) -> np.ndarray:
        loss, outputs = self.loss, range(self.n_outputs)
        expected = (
            self.backend.elementwise(loss.program("expected"), self.target[k % self.target.shape[0], :], p)[0]
            for k, p in enumerate(loss.parameters.tolist())
        )
        base = loss.link.scores(np.array([self.mean(k, e) for k, e in enumerate(expected)]))
        if self.offset is not None:
            base = base - [self.mean(k, self.offset[k % self.offset.shape[0], :]) for k in outputs]
        return base

    def searched(self, base: np.ndarray) -> np.ndarray:
        everyone = RowGroups.single(self.backend, self.n_rows)
        bound = math.inf if self.loss.link.linear else _BASE_BOUND
        score, coupled = self.start_scores(base), self.loss.link.coupled
        for _ in range(_SOFTMAX_SWEEPS if coupled else 1):
            before, now = base.copy(), self.gradients(score)
            for k in range(self.n_outputs):
                step = float(self.best_steps(now, score, k, everyone, bound)[0])
                now = moved(now, k, step)
                score[k, :] += step
                base[k] += step
            if np.abs(base - before).max() < 1e-6:
                break
        return base


def moved(now: Gradients, output: int, step: Array | float) -> Gradients:
    """`now` as it will be once `step` is added to an output's scores."""
    if not now.loss.link.coupled:
        return now
    _, raw, log_sum_exp, _ = now.arguments(output)
    return now._replace(extra=now.backend.elementwise(now.loss.program("moved"), raw, log_sum_exp, step)[0])


def check_offset(offset: Array | None, n_outputs: int, link: Link) -> None:
    if offset is not None and offset.shape[0] != n_outputs and (offset.shape[0] != 1 or link.coupled):
        raise ValueError(
            f"offset has {offset.shape[0]} column(s), but the model has {n_outputs} score(s) per row."
        )
