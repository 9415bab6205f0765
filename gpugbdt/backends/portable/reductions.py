"""Exact sums and order statistics, of whole arrays and within groups of rows, such as leaves or queries."""

from __future__ import annotations

import math
from typing import Any

from ...collective.reductions import limb_scale
from ...formulas.maths import exp
from ...formulas.quantise import limbs
from ...formulas.ranking import pair_lambda
from ..protocol import Backend
from ..tables import Array, LimbSums, Queries


def order_by_group(xp: Any, values: Array, group: Array) -> Array:
    order = xp.argsort(values, stable=True)
    return xp.take(order, xp.argsort(xp.take(group, order), stable=True))


def group_quantiles(
    xp: Any, values: Array, weight: Array | None, group: Array, n_groups: int, level: float
) -> Array:
    present = xp.astype(~xp.isnan(values), xp.int64)
    values, weight = xp.where(present > 0, values, 0.0), present if weight is None else weight * present
    order = order_by_group(xp, values, group)
    running = xp.cumulative_sum(xp.take(weight, order), include_initial=True)
    bounds = xp.searchsorted(xp.take(group, order), xp.arange(n_groups + 1, dtype=group.dtype))
    before, total = xp.take(running, bounds[:-1]), xp.diff(xp.take(running, bounds))
    wanted = level * xp.astype(total, xp.float64)

    def value_at(rank: Array) -> Array:
        rank = xp.minimum(rank, total)
        at = xp.clip(xp.searchsorted(running, before + rank) - 1, 0, order.shape[0] - 1)
        return xp.take(values, xp.take(order, at))

    reached, passed = xp.astype(xp.ceil(wanted), xp.int64), xp.astype(wanted, xp.int64) + 1
    middle = 0.5 * value_at(reached) + 0.5 * value_at(passed)
    return xp.where(total > 0, middle + 0.0, 0.0)


def pair_sums(
    backend: Backend, queries: Queries, order: Array, score: Array, gain: Array, discount: Array, top: int
) -> tuple[Array, Array, Array]:
    xp, n = backend.xp, order.shape[0]
    query = xp.take(queries.of_row, order)
    first = xp.take(queries.starts, query)
    place = xp.arange(n) - first
    score, gain, own_discount = xp.take(score, order), xp.take(gain, order), xp.take(discount, place)
    (odds,) = backend.elementwise(exp.program, score - xp.take(score, first))
    g, h, lambdas = (xp.zeros(n, dtype=xp.int64) for _ in range(3))
    for leader in range(min(top, queries.longest)):
        above = first + xp.clip(place, 0, leader)  # rows at or above the leader meet themselves: no lambda
        gains, scores, all_odds = ((xp.take(a, above), a) for a in (gain, score, odds))
        gap = xp.take(own_discount, above) - own_discount
        lambda_, hessian = backend.elementwise(pair_lambda.program, *gains, *scores, *all_odds, gap)
        g += backend.group_sums(lambda_, above, n) - lambda_
        h += backend.group_sums(hessian, above, n) + hessian
        lambdas += xp.abs(lambda_)
    n_queries = queries.starts.shape[0] - 1
    return (
        backend.group_sums(g, order, n),
        backend.group_sums(h, order, n),
        backend.group_sums(lambdas, query, n_queries),
    )


def limb_sums(backend: Backend, values: Array, least_peak: float) -> LimbSums:
    xp, peak = backend.xp, max(backend.largest_magnitude(values), least_peak)
    if not math.isfinite(peak):
        return LimbSums(float(xp.sum(values[~xp.isfinite(values)])), 0, 0)
    high, low = backend.elementwise(limbs.program, values, limb_scale(peak))
    return LimbSums(peak, int(xp.sum(high)), int(xp.sum(low)))
