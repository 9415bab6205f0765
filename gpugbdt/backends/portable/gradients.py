"""Scores to integer gradients."""

from __future__ import annotations

import numpy as np

from ...formulas import quantise
from ...formulas.sampling import times_drawn
from ..growth import RowInputs, TreeParameters
from ..protocol import Backend
from ..tables import Array


def integer_gradients(
    backend: Backend, inputs: RowInputs, params: TreeParameters, output: int, row_key: int
) -> tuple[Array, np.ndarray, np.ndarray]:
    """One tree's channels as int64 (channels, training rows), with its `units` and `peaks`."""
    xp, n = backend.xp, inputs.target.shape[1]
    weight = 1.0 if inputs.weight is None else inputs.weight
    if params.sampled:
        numbers = xp.arange(n) if inputs.numbers is None else xp.astype(inputs.numbers, xp.int64)
        weight = weight * times_drawn(row_key, numbers, params.subsample, params.bootstrap)

    def derivatives(k: int) -> tuple[Array, Array]:
        target, score = (a[k % a.shape[0], :n] for a in (inputs.target, inputs.score))
        parameter = float(inputs.parameter[k % len(inputs.parameter)])
        extra = 0.0 if inputs.extra is None else inputs.extra
        g, h = backend.elementwise(inputs.derivatives, target, score, extra, parameter)
        return quantise.weighted(g, h, target, weight)

    pairs = [derivatives(output + d) for d in range(params.gradients)]
    g, h = xp.stack([pair[0] for pair in pairs]), pairs[0][1]
    peaks = backend.comm.maximum(np.array([backend.largest_magnitude(xp.reshape(a, (-1,))) for a in (h, g)]))
    h_scale, g_scale = map(float, quantise.wide_scale(peaks))
    g, h = quantise.widened(g, h, g_scale, h_scale)
    h = h[:1, :]
    active = xp.astype(h > 0, xp.int64)
    totals = np.array([int(xp.sum(a)) for a in (active, h, xp.abs(g))], np.int64)
    count, h_total, g_total = backend.comm.add(totals).tolist()
    h_factor = float(quantise.narrowing(h_total, count))
    g_factor = float(quantise.narrowing(g_total, count * params.gradients))
    channels = [quantise.narrowed(h, h_factor, 1), quantise.narrowed(g, g_factor, 0), active]
    units = 1.0 / np.array([h_scale * h_factor, g_scale * g_factor])
    return xp.concat(channels[: 2 + params.counted]), units, peaks
