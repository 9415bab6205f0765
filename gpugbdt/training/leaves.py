"""Leaf values that the grower's own sums cannot give: line searches, quantiles and vector leaves."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..backends.growth import Grown, TreeParameters
from ..backends.tables import Array
from ..collective.groups import RowGroups, peak_of
from ..collective.reductions import anywhere
from ..formulas import splits
from ..formulas.sampling import times_drawn
from ..losses.survival import Cox
from .constraints import made_monotone
from .gradients import Gradients
from .grower import Grower
from .line_search import minimise
from .objective import Objective, moved

# The longest step in log odds, a log rate or a log hazard, where a pure leaf's best step is infinite. It
# multiplies them by about 150. Twice as much overfits classes that are easy to separate.
SEARCH_BOUND = 5.0


class TreeLeaves(NamedTuple):
    """One grown tree's leaves, as groups of rows."""

    output: int
    nodes: np.ndarray  # in the pool
    training: RowGroups
    everyone: RowGroups  # with the rows of any evaluation sets
    weight: Array | None  # of the training rows, in the sample that the tree grew on


def refit_leaves(
    grower: Grower, objective: Objective, width: int, fit: Callable[[Grown, int, TreeLeaves], np.ndarray],
    compact: bool = False,
) -> tuple[Grown, np.ndarray]:  # fmt: skip
    """The finished batch, and its values (pool nodes, width), which `fit` gives for each tree's leaves.

    The groups are the pool's nodes or, if `compact`, only the tree's leaves, which pays for deep trees.
    """
    backend, params = objective.backend, grower.params
    grown, all_leaves = grower.work.snapshot()(), grower.work.leaves()
    pool, values = grown.nodes, np.zeros((len(grown.nodes), width))
    leaves = np.flatnonzero((pool["left"] < 0) & (pool["leaf"] == np.arange(len(pool))))
    of_tree = pool["tree"][leaves]
    by_tree = np.split(leaves[np.argsort(of_tree, kind="stable")], np.cumsum(np.bincount(of_tree))[:-1])
    if compact:
        place = np.zeros(len(pool), np.int32)
        for nodes in by_tree:
            place[nodes] = np.arange(len(nodes))
        on_device = backend.asarray(place)
    for tree, nodes in enumerate(by_tree):
        group, count = all_leaves[tree, :], len(pool)
        if compact:
            group, count = backend.look_up(on_device, group), len(nodes)
        weight = objective.weight
        if params.sampled:
            draw = (
                int(grower.batch.row_key[tree]),
                objective.numbering.each(),
                params.subsample,
                params.bootstrap,
            )
            (drawn,) = backend.elementwise(times_drawn.program, *draw)
            weight = drawn if weight is None else drawn * weight
        training, everyone = (RowGroups(backend, group[:end], count) for end in (objective.n_rows, None))
        own = TreeLeaves(int(grower.batch.output[tree]), nodes, training, everyone, weight)
        values[nodes] = fit(grown, tree, own)
    return grown, values


def newton_weights(
    now: Gradients, outputs: range, leaves: RowGroups, params: TreeParameters, plain: bool
) -> np.ndarray:
    """Each leaf's Newton step for each output: (nodes, outputs). With `plain`, hessians count as 1."""
    xp, g, h = now.backend.xp, list[np.ndarray](), list[np.ndarray]()
    # One sum of weights serves all outputs, unless some targets are missing.
    same = (plain or now.loss.unit_hessian) and not anywhere(now.backend, xp.isnan(now.target))
    for output in outputs:
        gradient, hessian = now.weighted_derivatives(output)
        g.append(leaves.sums(gradient))
        if same and h:
            h.append(h[0])
            continue
        if plain:
            hessian = xp.astype(~xp.isnan(now.arguments(output)[0]), xp.float64)
            hessian = hessian if now.weight is None else hessian * now.weight
        h.append(leaves.sums(hessian))
    bounds = -params.max_weight, params.max_weight
    args = np.stack(g, axis=1), np.stack(h, axis=1), params.l1, params.l2, *bounds
    return splits.leaf_weight(*args)


class LeafFitter:
    """Gives the leaves of grown trees their values, and adds those to the scores."""

    def __init__(self, objective: Objective, params: TreeParameters, step: str, width: int) -> None:
        self.objective, self.params, self.step, self.width = objective, params, step, width
        unbounded = objective.loss.link.linear and not isinstance(objective.loss, Cox)
        self.bound = min(params.max_weight, math.inf if unbounded else SEARCH_BOUND)
        # The grown leaves only give a direction, so nothing in the units of a score applies to them.
        self.growth = replace(params, learning_rate=1.0, max_weight=math.inf, max_value=math.inf)

    def fit(self, grower: Grower, now: Gradients, score: Array) -> tuple[Grown, np.ndarray, Gradients]:
        """Returns the finished batch, its values (pool nodes, width), and `now` at the new scores."""

        def fit_tree(grown: Grown, tree: int, leaves: TreeLeaves) -> np.ndarray:
            nonlocal now
            now = now._replace(weight=leaves.weight)
            outputs = range(leaves.output, leaves.output + self.width)
            values = np.zeros((len(grown.nodes), self.width))
            weights = np.broadcast_to(grown.nodes["value"][:, None], values.shape)
            if self.width > 1 and self.step != "leaf":
                plain = self.step == "tree"
                weights = newton_weights(
                    now, outputs, leaves.training, self.growth if plain else self.params, plain
                )
            for column, output in enumerate(outputs):
                value = self._values(grown, tree, leaves, now, score, output, weights[:, column])
                values[leaves.nodes, column] = value[leaves.nodes] + 0.0
                change = leaves.everyone.spread(values[:, column])
                if self.step != "newton":  # each search starts where the last one ended
                    now = moved(now, output, change[: self.objective.n_rows])
                score[output, :] += change
            return values[leaves.nodes]

        grown, values = refit_leaves(grower, self.objective, self.width, fit_tree)
        return grown, values, now

    def _values(
        self, grown: Grown, tree: int, leaves: TreeLeaves, now: Gradients, score: Array, output: int,
        weights: np.ndarray,
    ) -> np.ndarray:  # fmt: skip
        """One output's, for each node of the pool. `weights` are Newton's steps, or give a direction."""
        params = self.params
        if self.step == "newton":
            return np.clip(weights * params.learning_rate, -params.max_value, params.max_value)
        if self.step == "tree":
            direction = np.zeros(len(weights))
            direction[leaves.nodes] = weights[leaves.nodes]
            return (
                direction
                * self._length(now, score, output, leaves.training, direction)
                * params.learning_rate
            )
        steps = self.objective.best_steps(
            now, score, output, leaves.training, self.bound, params.l1, params.l2
        )
        if params.monotone.any():
            steps = made_monotone(grown, tree, steps, params.monotone)
        return steps * params.learning_rate

    def _length(
        self, now: Gradients, score: Array, output: int, leaves: RowGroups, direction: np.ndarray
    ) -> float:
        """The multiple of `direction`, which has one entry per leaf, that minimises the loss."""
        longest = float(np.abs(direction).max())
        if not longest:
            return 0.0
        unit, backend = direction / longest, now.backend
        if self.objective.loss.piecewise_linear:
            return min(max(_pinball_length(now, output, leaves, unit), 0.0), self.bound) / longest

        def along(values: Array, power: int = 1) -> np.ndarray:
            return np.array([math.fsum(leaves.sums(values) * (unit if power == 1 else unit * unit))])

        line = self.objective.line(now, score, output)
        g, h = line(leaves.spread(0.0 * unit))
        start = along(g), along(h, 2), peak_of(backend, g) * 2.0**-30
        penalties = self.params.l1 * math.fsum(np.abs(unit)), self.params.l2 * math.fsum(unit * unit)
        found = minimise(lambda x: along(line(leaves.spread(x * unit))[0]), *start, self.bound, *penalties)
        return max(float(found[0]), 0.0) / longest  # a step backward would turn monotone trees around


def _pinball_length(now: Gradients, output: int, leaves: RowGroups, direction: np.ndarray) -> float:
    """A weighted quantile of residual / direction. Rows that move down count at the mirrored level."""
    xp = now.backend.xp
    y, raw, _, level = now.arguments(output)
    weight = xp.where(xp.isnan(y), 0.0, leaves.spread(np.abs(direction)))
    weight = weight if now.weight is None else weight * now.weight
    by_leaf = leaves.sums(weight)
    if not by_leaf.any():
        return 0.0
    level = math.fsum(by_leaf * np.where(direction > 0, level, 1.0 - level)) / math.fsum(by_leaf)
    ratio = (y - raw) / leaves.spread(np.where(direction == 0, 1.0, direction))
    return float(RowGroups.single(now.backend, y.shape[0]).quantiles(ratio, weight, level)[0])
