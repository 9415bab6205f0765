"""The derivatives of a loss at given scores, and their random projections (sketches) for vector leaves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backends.growth import MAX_GRADIENTS, RowInputs
from ..backends.protocol import Backend
from ..backends.tables import Array
from ..formulas.sampling import mix
from ..losses.base import Loss, Supplied

_SUPPLIED = Supplied()


def search_channels(n_outputs: int) -> int:
    """The number of gradients in a vector-leaf split search: one per output, or fewer for a sketch.

    Histograms are summed in pairs of channels, and the hessian is one, so a sketch has an odd number.
    """
    return n_outputs if n_outputs <= MAX_GRADIENTS else MAX_GRADIENTS - 1


class Gradients(NamedTuple):
    """The inputs of a loss's derivatives, which are computed where they are used and never stored."""

    backend: Backend
    loss: Loss
    target: Array  # (outputs or 1, training rows)
    score: Array  # (outputs or 1, at least the training rows)
    extra: Array | None  # (training rows,)
    weight: Array | None

    @staticmethod
    def supplied(backend: Backend, gradient: Array, hessian: Array, weight: Array | None) -> Gradients:
        return Gradients(backend, _SUPPLIED, gradient, hessian, None, weight)

    def row_inputs(self, plain: bool) -> RowInputs:
        """With `plain`, hessians count as 1, which fits least-squares trees to the negative gradient."""
        program = self.loss.program("descent" if plain else "derivatives")
        return RowInputs(program, self.target, self.score, self.loss.parameters, self.extra, self.weight)

    def arguments(self, output: int) -> tuple[Array, Array, Array, float]:
        """`(y, raw, extra, parameter)` for the loss's formulas."""
        y, raw = (a[output % a.shape[0], : self.target.shape[1]] for a in (self.target, self.score))
        parameter = float(self.loss.parameters[output % len(self.loss.parameters)])
        return y, raw, 0.0 if self.extra is None else self.extra, parameter

    def weighted_derivatives(self, output: int) -> tuple[Array, ...]:
        """The weighted gradient and hessian of each training row."""
        weight = 1.0 if self.weight is None else self.weight
        return self.backend.elementwise(
            self.loss.program("weighted_derivatives"), *self.arguments(output), weight
        )

    def sketch(self, n_outputs: int, channels: int, key: int, plain: bool, total: bool) -> RowInputs:
        """Assign each output to a random channel with a random sign, and sum each channel's gradients.

        A split's gain over the channels is then an unbiased estimate of its gain over all outputs, and
        is exact with one output per channel. All share the outputs' mean hessian (their sum, if `total`).
        """
        xp, program = self.backend.xp, self.loss.program("sketched")
        draws = mix.function(key, np.arange(n_outputs))
        signs = (1.0 - 2.0 * (draws & 1)).tolist() if channels < n_outputs else [1.0] * n_outputs
        order = np.argsort(draws) if channels < n_outputs else np.arange(n_outputs)
        sums, hessian = [], xp.zeros(self.target.shape[1], dtype=xp.float64)
        for channel in range(channels):
            gradient = xp.zeros_like(hessian)
            for output in order[channel::channels].tolist():
                args = *self.arguments(output), signs[output], float(plain), gradient, hessian
                gradient, hessian = self.backend.elementwise(program, *args)
            sums.append(gradient)
        if not total:
            hessian = hessian / float(n_outputs)
        return self.supplied(self.backend, xp.stack(sums), hessian[None, :], self.weight).row_inputs(False)
