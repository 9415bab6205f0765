"""A round of gradient boosting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..backends.growth import TreeParameters
from ..backends.protocol import Backend
from ..backends.tables import Array, Bins
from ..data import Source, blocks, taken_bins
from ..model.forest import Forest
from .assembly import Assembler
from .config import BoostingConfig
from .gradients import Gradients, search_channels
from .grower import Grower
from .leaves import LeafFitter
from .objective import Objective


class Booster:
    """One model as it grows: its trees, and the scores of the training rows and of any evaluation sets."""

    def __init__(
        self, config: BoostingConfig, params: TreeParameters, bins: Bins, sets: Sequence[Objective],
        sources: Sequence[Source], base: np.ndarray, copies: bool = False, features: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        """The training set is first. `sources` has each set's features, which `catch_up` predicts on.

        With `copies`, the outputs are copies of one model, and so share its random draws.
        The trees grow on the given `features`, or else on all. `params` describes only those.
        """
        self.objective = objective = sets[0]
        self.backend, self.sources, self.copies, self.rounds = objective.backend, sources, copies, 0
        xp, loss, step = self.backend.xp, objective.loss, config.step
        self.score = xp.zeros((len(base), bins.n_rows), dtype=xp.float64)
        ends = np.cumsum([one.n_rows for one in sets]).tolist()
        self._spans = [slice(end - one.n_rows, end) for one, end in zip(sets, ends, strict=True)]
        for one, own in zip(sets, self.set_scores(), strict=True):
            one.start_scores(base, own)
        if loss.quadratic and (step == "leaf" or not params.bounded):
            step = "newton"  # for a quadratic loss, Newton's step is already the exact minimum
        elif loss.piecewise_linear and step == "newton":
            step = "leaf"  # there is no curvature to use
        params = config.for_classes(params, loss)
        self.plain, self.width = step != "newton", config.leaf_width(len(base))
        self.fitter = (
            LeafFitter(objective, params, step, self.width) if self.plain or self.width > 1 else None
        )
        if self.fitter:
            params = replace(self.fitter.growth, gradients=search_channels(self.width))
        trees, numbers = len(base) // self.width, objective.numbering.numbers if params.sampled else None
        own_bins = bins if features is None else taken_bins(self.backend, bins, features)
        self.grower = Grower(self.backend, own_bins, params, config.seed, trees, numbers)
        self.batches = np.split(np.arange(trees), range(0, trees, self.grower.work.trees_at_once)[1:])
        self.assembler = Assembler(bins.edges, loss.link, base, trees, features)
        self._lasting: tuple[Objective, Gradients | None] = objective, None

    def set_scores(self) -> list[Array]:
        """A view of the scores of each set: the training set, and then the evaluation sets."""
        return [self.score[:, span] for span in self._spans]

    def catch_up(self, forests: Sequence[Forest]) -> None:
        """Resume from existing trees. They are added in training order, so the scores match bit for bit."""
        (whole,) = forests
        if whole.n_rounds == self.rounds:
            return
        forest = whole.rounds(self.rounds, whole.n_rounds)
        for own, source in zip(self.set_scores(), self.sources, strict=True):
            add_trees(self.backend, forest, source, own)
        self.assembler.start_from(whole)
        self.rounds = whole.n_rounds

    def _gradients(self) -> Gradients:
        """Reused across rounds if it refers only to the live scores and fixed arrays, as for most losses."""
        objective, (owner, now) = self.objective, self._lasting
        if owner is not objective or now is None:
            now = objective.gradients(self.score)
            if now.score is self.score and now.extra is objective.extra:
                self._lasting = objective, now
        return now

    def add_round(self) -> None:
        grower, score, trees = self.grower, self.score, self.assembler.trees_per_round
        number, self.rounds = self.rounds, self.rounds + 1
        now = self._gradients()
        if self.width > 1:
            total = self.objective.loss.link.coupled and not self.plain
            inputs = now.sketch(
                self.width, grower.params.gradients, grower.sketch_key(number), self.plain, total
            )
        else:
            inputs = now.row_inputs(self.plain)
        for output in self.batches:
            draw = np.array([number] * len(output))
            grower.grow(inputs, output, draw if self.copies else number * trees + output, draw)
            if self.fitter:
                grown, values, now = self.fitter.fit(grower, now, score)
                self.assembler.add(grown, output, values)
            else:
                grower.work.add_values(score)
                self.assembler.add(grower.work.snapshot(), output)

    def trees(self) -> list[list[Forest]]:
        return [self.assembler.parts()]

    def forest(self) -> Forest:
        return self.assembler.forest()


def add_trees(backend: Backend, forest: Forest, source: Source, score: Array) -> Array:
    """Adds to `score`, (outputs, rows), which may be a view, and returns it."""
    for rows, features in blocks(backend, source):
        block = backend.xp.empty((score.shape[0], rows.stop - rows.start), dtype=score.dtype)
        block[...] = score[:, rows]
        backend.add_scores(forest, features, block)
        score[:, rows] = block
    return score
