"""Splits the training rows for validation. Held-out rows get weight zero, so the table is never copied."""

from __future__ import annotations

from dataclasses import replace

from ..backends.tables import Array
from ..formulas.sampling import mix
from ..formulas.trace import Bool, Int, formula, where
from .objective import Objective
from .ranking import RankingObjective

_FOLD_STREAM = 4  # the grower has the lower ones


@formula
def _fold(key: Int, rank: Int, count: Int, parts: Int, whole_blocks: Bool) -> Int:
    """Each block of `parts` ranks gives one to each fold, from a random start.

    With `whole_blocks`, a last short block is in no fold.
    """
    block = rank - rank % parts
    return where(whole_blocks & (block + parts > count), parts, (rank + mix(key, block)) % parts)


class Folds:
    """The first `used` of `parts` equal folds: whole queries for ranking, or else alike in `classes`."""

    def __init__(
        self, objective: Objective, n_classes: int, parts: int, used: int, seed: int, spare_rare: bool = False
    ) -> None:
        """`spare_rare` holds out no row of a class that has fewer than `parts`."""
        backend, xp = objective.backend, objective.backend.xp
        self.objective, self.used, self.trained_share = objective, used, 1 - 1 / parts
        key = int(mix.function(seed, _FOLD_STREAM))

        def dealt(stratum: int, rank: Array, count: int) -> Array:
            args = int(mix.function(key, stratum)), rank, count, parts, spare_rare
            return xp.astype(backend.elementwise(_fold.program, *args)[0], xp.int8)

        if isinstance(objective, RankingObjective):
            # Queries count in the order of their first rows, which shards can work out without the ids.
            queries = objective.queries
            first = xp.take(xp.take(queries.rows, queries.starts[:-1]), objective.query)
            rank, count = objective.ranks(first == xp.arange(objective.n_rows))
            self.of_row = dealt(0, xp.take(rank, first), count)
        elif n_classes:
            self.of_row = xp.zeros(objective.n_rows, dtype=xp.int8)
            for k in range(n_classes):
                member = objective.target[0, :] == k
                self.of_row = xp.where(member, dealt(k, *objective.ranks(member)), self.of_row)
        else:
            rank = xp.arange(objective.n_rows) if objective.numbers is None else objective.numbers
            self.of_row = dealt(0, rank, objective.total_rows)
        self.rows = xp.nonzero(self.of_row < used)[0]
        self.validation = objective.take(self.rows)

    def training(self, fold: int) -> Objective:
        xp, weight = self.objective.backend.xp, self.objective.weight
        kept = xp.astype(self.of_row != fold, xp.float64)
        return replace(self.objective, weight=kept if weight is None else kept * weight)

    def side_by_side(self) -> Objective:
        """Turns one output into one for each fold, whose targets are missing where they are held out."""
        xp, target = self.objective.backend.xp, self.objective.target
        held = self.of_row == xp.arange(self.used, dtype=xp.int8)[:, None]
        return replace(self.objective, target=xp.where(held, xp.nan, target))

    def held_out(self, scores: list[Array]) -> Array:
        """The validation rows' scores, each from the model that did not train on it."""
        xp = self.objective.backend.xp
        if len(scores) < self.used:  # one booster has the folds side by side
            scores = [scores[0][fold : fold + 1, :] for fold in range(self.used)]
        result, fold = xp.take(scores[0], self.rows, axis=1), xp.take(self.of_row, self.rows)
        for number, score in enumerate(scores[1:], 1):
            result = xp.where(fold == number, xp.take(score, self.rows, axis=1), result)
        return result
