"""Random forests: independent deep trees on bootstrap samples, whose leaves hold their rows' means."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..backends.growth import Grown, RowInputs, TreeParameters
from ..backends.tables import Array, Bins
from ..collective.groups import RowGroups
from ..collective.reductions import anywhere
from ..formulas.sampling import mix
from ..losses.links import Link
from ..model.forest import Forest
from .assembly import Assembler
from .constraints import made_monotone
from .gradients import Gradients, search_channels
from .grower import Grower
from .leaves import TreeLeaves, newton_weights, refit_leaves
from .loop import run
from .objective import Objective
from .observers import Progress, progress_bar


class OutOfBag:
    """Accumulates each row's predictions from the trees whose samples left it out."""

    def __init__(self, objective: Objective) -> None:
        xp = self.xp = objective.backend.xp
        self.total = xp.zeros((objective.n_outputs, objective.n_rows), dtype=xp.float64)
        self.count = xp.zeros(objective.n_rows, dtype=xp.float64)

    def add(self, leaves: RowGroups, values: np.ndarray, left_out: Array) -> None:
        """`values` are a tree's scores, (leaves, outputs)."""
        self.count += self.xp.astype(left_out, self.xp.float64)
        for output, own in enumerate(values.T):
            self.total[output, :] += self.xp.where(left_out, leaves.spread(own), 0.0)

    def means(self) -> Array:
        """(outputs, rows). NaN for a row that was in every sample."""
        return self.total / self.xp.where(self.count > 0, self.count, math.nan)


def bag(
    bins: Bins, objective: Objective, params: TreeParameters, trees: int, seed: int, verbose: int | None,
    out_of_bag: OutOfBag | None = None,
) -> Forest:  # fmt: skip
    """The mean of `trees` trees. The objective's loss is `Gini` or squared error."""
    bagger = _Bagger(bins, objective, params, trees, seed, out_of_bag)
    with progress_bar(trees, verbose) as bar:
        run(bagger, trees, [Progress(bar)])
    assembler = bagger.assembler
    del bagger  # free its workspace before joining the trees, to lower peak memory
    return assembler.forest()


class _Bagger:
    """A `Learner` that grows independent trees, each on the gradients at the initial scores."""

    def __init__(
        self, bins: Bins, objective: Objective, params: TreeParameters, trees: int, seed: int,
        out_of_bag: OutOfBag | None,
    ) -> None:  # fmt: skip
        self.objective, self.backend, self.n_trees, self.rounds = objective, objective.backend, trees, 0
        xp, self.width, self.classes = self.backend.xp, objective.n_outputs, not objective.loss.quadratic
        base = np.zeros(self.width) if self.classes else objective.first_scores()
        score = (
            xp.zeros((1, objective.n_rows), dtype=xp.float64)
            if self.classes
            else objective.start_scores(base)
        )
        self.now = Gradients(self.backend, objective.loss, objective.target, score, None, objective.weight)
        self.params = replace(params, gradients=search_channels(self.width))
        self.sketched, numbers = self.params.gradients < self.width, objective.numbering.numbers
        self.grower = Grower(self.backend, bins, self.params, seed, 1 if self.sketched else trees, numbers)
        self.assembler = Assembler(bins.edges, Link.IDENTITY, base, 1)
        self.out_of_bag = out_of_bag

    def add_round(self) -> None:
        numbers = np.arange(self.rounds, min(self.rounds + self.grower.work.trees_at_once, self.n_trees))
        self.grower.grow(self._channels(self.rounds), np.zeros_like(numbers), numbers, numbers)
        grown, values = refit_leaves(self.grower, self.objective, self.width, self._means, compact=True)
        self.assembler.add(grown, np.zeros_like(numbers), values / self.n_trees + 0.0)
        self.assembler.flush()  # deep trees take far more memory as grown nodes than in a forest
        self.rounds += len(numbers)

    def trees(self) -> list[list[Forest]]:
        return [self.assembler.parts()]

    def catch_up(self, forests: Sequence[Forest]) -> None:
        self.assembler.start_from(forests[0])
        self.rounds = forests[0].n_rounds

    def _channels(self, tree: int) -> RowInputs:
        now, channels = self.now, self.params.gradients
        if self.sketched and self.classes:
            keys = mix.function(self.grower.sketch_key(tree), np.arange(channels)).astype(np.float64)
            return now.row_inputs(False)._replace(derivatives=now.loss.program("projected"), parameter=keys)
        if self.sketched or not self.objective.complete:
            return now.sketch(self.width, channels, self.grower.sketch_key(tree), plain=True, total=False)
        return now.row_inputs(False)

    def _means(self, grown: Grown, tree: int, leaves: TreeLeaves) -> np.ndarray:
        weight = leaves.weight
        if weight is not None and not anywhere(self.backend, weight > 0):
            weight = self.objective.weight  # an empty sample grew no split; its one leaf takes all rows
        if self.classes:
            means = _class_shares(self.objective, leaves.training, weight)
        else:
            now = self.now._replace(weight=weight)
            means = newton_weights(now, range(self.width), leaves.training, self.params, False)
        if self.params.monotone.any():
            values = np.zeros(len(grown.nodes))
            values[leaves.nodes] = means[:, 0]
            means = made_monotone(grown, tree, values, self.params.monotone)[leaves.nodes, None]
        if self.out_of_bag and weight is not None:
            self.out_of_bag.add(leaves.training, means + self.assembler.base, weight == 0)
        return means


def _class_shares(objective: Objective, leaves: RowGroups, weight: Array | None) -> np.ndarray:
    """(leaves, outputs). Two classes have one output, the share of the second."""
    backend, xp, n_classes = objective.backend, objective.backend.xp, max(objective.n_outputs, 2)
    cell = xp.astype(leaves.of_row, xp.int64) * n_classes + xp.astype(objective.target[0, :], xp.int64)
    weight = xp.ones(objective.n_rows, dtype=xp.float64) if weight is None else weight
    counts = RowGroups(backend, cell, leaves.count * n_classes).sums(weight).reshape(-1, n_classes)
    total = leaves.sums(weight)[:, None]
    return (counts / np.where(total > 0, total, math.inf))[:, -objective.n_outputs :]
