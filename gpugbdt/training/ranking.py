"""LambdaMART: pairwise gradients within each query, weighted by the change in NDCG if the pair swapped."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import Array, Queries
from ..collective.caching import unlocked_property
from ..collective.groups import RowGroups
from ..collective.reductions import exact_sum, merged
from ..data import Rows
from ..formulas.maths import exp, log
from ..formulas.ranking import query_factor
from ..formulas.trace import Float, formula, rint, two_to
from ..losses.base import Loss
from .gradients import Gradients
from .objective import Objective

_LN2 = 0.6931471805599453


@formula
def _gain(grade: Float) -> Float:
    """2 ** grade - 1, exact for whole grades."""
    return two_to(rint(grade)) * exp((grade - rint(grade)) * _LN2) - 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class RankingObjective(Objective):
    query: Array  # int64 (rows,): query numbers, from 0 without gaps
    top: int = 30  # only pairs with a row among the first `top` of its query count

    @staticmethod
    def of(backend: Backend, loss: Loss, rows: Rows, top: int) -> RankingObjective:
        if rows.target.shape[0] != loss.n_labels:
            raise ValueError("y must hold one relevance grade per row.")
        if rows.query is None:
            raise ValueError("Ranking needs qid, which tells each row's query.")
        columns = rows.target, rows.weight, rows.offset, rows.placement
        return RankingObjective(backend, loss, *columns, query=rows.query, top=int(top))

    @unlocked_property
    def queries(self) -> Queries:
        xp, rows = self.backend.xp, self.backend.xp.argsort(self.query, stable=True)
        if not self.n_rows:
            return Queries(self.query, rows, xp.zeros(1, dtype=xp.int64), 0)
        starts = xp.searchsorted(xp.take(self.query, rows), xp.arange(int(xp.max(self.query)) + 2))
        return Queries(self.query, rows, xp.astype(starts, xp.int64), int(xp.max(xp.diff(starts))))

    @unlocked_property
    def first_rows(self) -> Array:
        """For each row, the index of its query's first row."""
        xp, queries = self.backend.xp, self.queries
        return xp.take(xp.take(queries.rows, queries.starts[:-1]), self.query)

    @unlocked_property
    def groups(self) -> RowGroups:
        return RowGroups(self.backend, self.query, self.n_queries, local=True)

    @unlocked_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.backend.to_host(self.queries.starts))

    @unlocked_property
    def discount(self) -> np.ndarray:
        return _LN2 / log(np.arange(self.queries.longest) + 2.0)

    @property
    def n_queries(self) -> int:
        """The number of queries on this shard."""
        return self.queries.starts.shape[0] - 1

    def take(self, rows: Array) -> Self:
        query = self.backend.xp.unique_inverse(self.backend.xp.take(self.query, rows)).inverse_indices
        return replace(super().take(rows), query=self.backend.xp.astype(query, self.query.dtype))

    def gain_shares(self, top: int) -> tuple[Array, np.ndarray]:
        """Each row's gain over its query's ideal DCG at `top`, and which queries have a relevant row."""
        backend, xp = self.backend, self.backend.xp
        (gain,) = backend.elementwise(_gain.program, self.target[0, :])
        order = backend.rank_order(self.queries, gain)
        ranked = RowGroups(backend, xp.take(self.query, order), self.groups.count, local=True)
        place = xp.arange(self.n_rows) - xp.take(self.queries.starts, ranked.of_row)
        discount = backend.asarray(np.where(np.arange(len(self.discount)) < top, self.discount, 0.0))
        ideal = ranked.sums(xp.take(gain, order) * xp.take(discount, place))
        return gain / self.groups.spread(np.where(ideal > 0, ideal, math.inf)), ideal > 0

    @unlocked_property
    def _pair_inputs(self) -> tuple[Array, Array, int]:
        return self.gain_shares(self.top)[0], self.backend.asarray(self.discount), self.top

    def first_scores(self) -> np.ndarray:
        if merged(self.backend, self.queries.longest, max) < 2:
            raise ValueError("Each query in qid has only one sample, so there is nothing to rank.")
        return super().first_scores()

    def gradients(self, score: Array) -> Gradients:
        backend, own = self.backend, score[0, : self.n_rows]
        g, h, pulls = backend.pair_sums(
            self.queries, backend.rank_order(self.queries, own), own, *self._pair_inputs
        )
        factor = backend.look_up(backend.elementwise(query_factor.program, pulls)[0], self.query)
        g, h = (backend.xp.astype(a, backend.xp.float64)[None, :] * factor for a in (g, h))
        return Gradients.supplied(backend, g, h, self.weight)


class NDCG:
    """The mean NDCG of the queries that have a relevant row, each weighted by its rows' mean weight.

    Tied rows get the mean discount of their positions, so the order of the rows does not matter.
    """

    def __init__(self, objective: RankingObjective, top: int) -> None:
        self.objective = objective
        backend, groups, sizes = objective.backend, objective.groups, objective.sizes
        gain, relevant = objective.gain_shares(top)
        weight = np.ones(groups.count) if objective.weight is None else groups.sums(objective.weight) / sizes
        self.total_weight = float(exact_sum(backend, backend.asarray(weight[relevant])))
        if not self.total_weight:
            raise ValueError("NDCG needs a relevant row, but all grades are 0.")
        self.gain = gain * groups.spread(weight)
        discount = np.where(np.arange(len(objective.discount)) < top, objective.discount, 0.0)
        self.discount_before = backend.asarray(np.cumsum([0.0, *discount]))
        self.first = backend.asarray(np.repeat(np.cumsum(sizes) - sizes, sizes))

    def __call__(self, score: Array) -> float:
        backend, xp, n = self.objective.backend, self.objective.backend.xp, self.objective.n_rows
        order = backend.rank_order(self.objective.queries, score[0, :])
        start, end = runs(xp, xp.take(score[0, :], order), self.first == xp.arange(n))
        before, after = (xp.take(self.discount_before, at - self.first) for at in (start, end))
        discount = (after - before) / xp.astype(end - start, xp.float64)
        return float(exact_sum(backend, xp.take(self.gain, order) * discount)) / self.total_weight


def runs(xp: Array, values: Array, breaks: Array | None = None) -> tuple[Array, Array]:
    """For each element, where its run of equal values starts and ends. A run also starts at `breaks`."""
    if not values.size:
        return (xp.zeros(0, dtype=xp.int64),) * 2
    edge = xp.ones(1, dtype=xp.bool)
    starts = xp.concat([edge, values[1:] != values[:-1]])
    starts = starts if breaks is None else starts | breaks
    bounds, number = xp.nonzero(xp.concat([starts, edge]))[0], xp.cumulative_sum(xp.astype(starts, xp.int64))
    return xp.take(bounds, number - 1), xp.take(bounds, number)
