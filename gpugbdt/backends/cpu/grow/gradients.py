"""Scores to integer gradients. Channels are stored in pairs, as the low and high halves of an int64."""

from __future__ import annotations

import numpy as np

from ....formulas import quantise, sampling
from ...growth import GRADIENT, HESSIAN
from ..runtime.compiling import State, kernel, serial_kernel
from ..runtime.emit import inline, run_program
from ..runtime.simd import peek, poke

BLOCK = 512
ACTIVE, PASSIVE = 0, 1  # the two kinds of rows in a node; only active ones enter histograms
_LOW = 0xFFFFFFFF
_weighted, _wide_scale = inline(quantise.weighted), inline(quantise.wide_scale)
_widened, _narrowing, _narrowed = (
    inline(quantise.widened),
    inline(quantise.narrowing),
    inline(quantise.narrowed),
)
_times_drawn = inline(sampling.times_drawn)


@kernel
def widen(s: State, task: int, worker: int) -> None:
    """One chunk of one tree: 30-bit gradients at the present `scales`, their sums, and the true peaks."""
    w, params = s.work, s.work.params
    tree, chunk = divmod(task, w.n_chunks)
    pairs, n = w.pairs, w.pairs.shape[2]
    floats, bits = w.floats[worker], w.float_bits[worker]  # the same memory: g, h, weights and zeros
    h_scale, g_scale = w.scales[w.output[0] + tree, HESSIAN], w.scales[w.output[0] + tree, GRADIENT]
    h_peak = g_peak = h_sum = g_sum = active = 0
    end = min(w.chunk_starts[chunk + 1], n)
    for first in range(w.chunk_starts[chunk], end, BLOCK):
        count = min(BLOCK, end - first)
        given = s.weight
        for i in range(count):
            poke(floats, 2 * BLOCK + i, peek(given, first + i) if len(given) else 1.0)
        if params.sampled:
            key, subsample, bootstrap, numbers = (
                w.row_key[tree],
                params.subsample,
                params.bootstrap,
                s.numbers,
            )
            for i in range(count):
                row = np.int64(peek(numbers, first + i)) if len(numbers) else first + i
                times = _times_drawn(key, row, subsample, bootstrap)
                poke(floats, 2 * BLOCK + i, peek(floats, 2 * BLOCK + i) * times)
        extra = s.extra[first:] if len(s.extra) else floats[3 * BLOCK :]
        for d in range(params.gradients):
            k = w.output[tree] + d
            target, score = s.target[k % len(s.target)], s.score[k % len(s.score)]
            parameter = s.parameter[k % len(s.parameter)]
            for i in range(count):
                y = peek(target, first + i)
                g, h = run_program(s.derivatives, y, peek(score, first + i), peek(extra, i), parameter)
                g, h = _weighted(g, h, y, peek(floats, 2 * BLOCK + i))
                poke(floats, i, g)
                poke(floats, BLOCK + i, h)
            at = (tree * pairs.shape[1] + (GRADIENT + d) // 2) * n + first
            for i in range(count):
                # Magnitudes order like their bit patterns, and an integer maximum vectorises.
                g_peak = max(g_peak, peek(bits, i) & 0x7FFFFFFFFFFFFFFF)
                g, h = _widened(peek(floats, i), peek(floats, BLOCK + i), g_scale, h_scale)
                g_sum += abs(g)
                if d == 0:
                    h_peak, h_sum, active = max(h_peak, peek(bits, BLOCK + i)), h_sum + h, active + (h > 0)
                    poke(pairs, at + i, g << 32 | h)
                else:
                    poke(pairs, at + i, g & _LOW if d & 1 else g << 32 | peek(pairs, at + i))
        if params.counted:
            channel, hessians = GRADIENT + params.gradients, tree * pairs.shape[1] * n + first
            at = hessians + channel // 2 * n
            for i in range(count):
                one = np.int64(peek(pairs, hessians + i) & _LOW > 0)
                poke(pairs, at + i, one << 32 | peek(pairs, at + i) if channel & 1 else one)
    found = w.found[task]
    found[0], found[1], found[2], found[3], found[4] = h_peak, g_peak, h_sum, g_sum, active


@serial_kernel
def settle_scales(w: State) -> int:
    """Set the trees' scales and units. Returns whether `widen` used other scales, and so must run again.

    Scales seldom change between rounds, so this usually saves a pass for the peaks alone.
    """
    changed = False
    for tree in range(w.n_trees):
        for c in (HESSIAN, GRADIENT):
            peak = magnitudes = active = 0
            for task in range(tree * w.n_chunks, (tree + 1) * w.n_chunks):
                peak = max(peak, w.found[task, c])
                magnitudes, active = magnitudes + w.found[task, 2 + c], active + w.found[task, 4]
            w.peaks[tree, c] = np.int64(peak).view(np.float64)
            scale = _wide_scale(w.peaks[tree, c])
            changed |= scale != w.scales[w.output[0] + tree, c]
            w.scales[w.output[0] + tree, c] = scale
            w.factors[tree, c] = _narrowing(magnitudes, active * (w.params.gradients if c == GRADIENT else 1))
            w.units[tree, c] = 1.0 / (scale * w.factors[tree, c])
    return changed


@kernel
def narrow(w: State, task: int, worker: int) -> None:
    """One chunk of one tree: the final gradients, their sums, and the root's rows."""
    tree, chunk = divmod(task, w.n_chunks)
    first, last = w.chunk_starts[chunk], w.chunk_starts[chunk + 1]
    trained, all_active = max(first, min(last, w.pairs.shape[2])), w.found[task, 4] == last - first
    last_gradient, g_factor = w.params.gradients, w.factors[tree, GRADIENT]
    for pair in range(w.pairs.shape[1]):
        pairs, low_sum, high_sum = w.pairs[tree, pair], 0, 0
        low_factor = w.factors[tree, HESSIAN] if pair == 0 else g_factor if 2 * pair <= last_gradient else 1.0
        high_factor = g_factor if 2 * pair < last_gradient else 1.0
        for row in range(first, trained):
            low = _narrowed(np.int32(peek(pairs, row)), low_factor, pair == 0)
            high = _narrowed(peek(pairs, row) >> 32, high_factor, 0)
            poke(pairs, row, high << 32 | low & _LOW)
            low_sum, high_sum = low_sum + low, high_sum + high
        w.chunk_sums[task, 2 * pair], w.chunk_sums[task, 2 * pair + 1] = low_sum, high_sum

    order, spare, pairs = w.order[tree], w.spare[worker], w.pairs[tree, 0]
    middle, passive = first, 0
    if not all_active:
        for row in range(first, trained):
            is_active = peek(pairs, row) & _LOW > 0
            poke(order, middle, row)
            poke(spare, passive, row)
            middle, passive = middle + is_active, passive + 1 - is_active
        for i in range(passive):
            poke(order, middle + i, peek(spare, i))
    for row in range(middle + passive, last):
        poke(order, row, row)
    span = w.spans[tree, chunk]
    span[ACTIVE, 0], span[PASSIVE, 1] = first, last
    span[ACTIVE, 1] = span[PASSIVE, 0] = last if all_active else middle
