"""Chooses sums, differences, products and ratios of numbers, and numbers less their mean in a category."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array, Edges
from ...data import arithmetic_program
from ...data.schema import Derived
from .residuals import agreement, rough_agreement, without_means

_CELLS = 10  # that a candidate's values are cut into
_ROWS_FOR_CUTS = 1024
_LIKE_UNITS = 5.0  # the ratio of spreads up to which two columns are added as they are
_NARROWER = 0.97  # than the number itself, or else a centred one is just a copy of it
_SHORTLIST = 4  # times the number that may be chosen


def choose_numbers(
    backend: Backend, values: Mapping[int, np.ndarray], codes: Mapping[int, np.ndarray],
    residuals: np.ndarray, allowed: Callable[[Derived], bool], most: int, standard_errors: float,
) -> list[Derived]:  # fmt: skip
    """Takes the candidate that best explains the residuals, takes that out of them, and repeats.

    `values` and `codes` have a sample of some numeric and of some category columns, by their numbers.
    """
    crosses = list(filter(allowed, _crosses(values)))
    pairs = filter(allowed, (Derived("centred", pair) for pair in itertools.product(values, codes)))
    centred = {d: _centred(values[d.operands[0]], codes[d.operands[1]]) for d in pairs}
    centred = {
        d: own for d, own in centred.items() if _spread(own) < _NARROWER * _spread(values[d.operands[0]])
    }
    cells: dict[Derived, np.ndarray] = {}
    if crosses:
        cells |= zip(crosses, _cells(backend, _crossed(backend, values, crosses)), strict=True)
    if centred:
        block = np.stack(list(centred.values()))
        cells |= zip(centred, _cells(backend, backend.asarray(block).T), strict=True)
    shortlist = sorted(cells, key=lambda d: -rough_agreement(cells[d], residuals))[: _SHORTLIST * most]
    evidence, chosen = dict.fromkeys(shortlist, np.inf), list[Derived]()
    while evidence and len(chosen) < most:
        evidence = {d: z for d in evidence if (z := agreement(cells[d], residuals)) > standard_errors}
        if evidence:
            chosen.append(best := max(evidence, key=evidence.__getitem__))
            residuals = without_means(cells[best], residuals)
            del evidence[best]
    return chosen


def _spread(values: np.ndarray) -> float:
    """The distance between the outer tenths of the finite values, or else their range."""
    ordered = np.sort(values[np.isfinite(values)])
    if not len(ordered):
        return 0.0
    low, high = float(ordered[len(ordered) // 10]), float(ordered[-1 - len(ordered) // 10])
    return high - low or float(ordered[-1]) - float(ordered[0])


def _crosses(values: Mapping[int, np.ndarray]) -> Iterator[Derived]:
    spreads = {number: spread for number, own in values.items() if 0 < (spread := _spread(own)) < np.inf}
    for pair in itertools.combinations(spreads, 2):
        ratio = spreads[pair[0]] / spreads[pair[1]]
        scales = dict.fromkeys([1.0, ratio] if 1 / _LIKE_UNITS < ratio < _LIKE_UNITS else [ratio])
        yield from (Derived("+", pair, sign * s) for s in scales if 0 < s < np.inf for sign in (-1, 1))
        yield from (Derived(operation, pair) for operation in "/*")


def _centred(values: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Less the mean of the level's other rows, or NaN without any."""
    finite = np.isfinite(values)
    own = np.where(finite, values, 0.0)
    with np.errstate(all="ignore"):
        return values - (np.bincount(level, own)[level] - own) / (np.bincount(level, finite)[level] - finite)


def _crossed(backend: Backend, values: Mapping[int, np.ndarray], crosses: list[Derived]) -> Array:
    place = {number: place for place, number in enumerate(values)}
    renumbered = [
        Derived(d.operation, (place[d.operands[0]], place[d.operands[1]]), d.scale) for d in crosses
    ]
    block = backend.asarray(np.stack(list(values.values()))).T
    return backend.derive(arithmetic_program(len(values), renumbered), block)


def _cells(backend: Backend, block: Array) -> np.ndarray:
    """For a block (rows, candidates), the quantile that each value lies in: uint8 (candidates, rows)."""
    n_rows, count = block.shape
    ordered = np.sort(backend.to_host(block[:: -(-n_rows // _ROWS_FOR_CUTS), :]).T, axis=1)
    at = np.count_nonzero(ordered == ordered, axis=1)[:, None] * np.arange(1, _CELLS + 1) // _CELLS
    upper = np.nan_to_num(np.take_along_axis(ordered, np.maximum(at - 1, 0), axis=1), nan=np.inf)
    upper[:, -1], zeros = np.inf, np.zeros(count, np.uint8)
    edges = Edges(np.arange(count + 1) * _CELLS, upper.ravel(), np.full(upper.size, np.nan), zeros > 0, zeros)
    cells = backend.xp.empty((count, n_rows), dtype=backend.xp.uint8)
    backend.bin_block(block, edges, cells, 0)
    return backend.to_host(cells)
