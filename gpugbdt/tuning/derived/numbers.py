"""Chooses sums, differences, products and ratios of numbers, and numbers less their mean in a category."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array, Edges
from ...data import arithmetic_program, fences
from ...data.schema import Derived
from .residuals import Pilot, agreement, rough_agreement, without_means

_MAX_CHOSEN, _SHORTLIST = 5, 20
_STANDARD_ERRORS = 3.0  # of evidence, among some hundreds of candidates
_CELLS = 10  # that a candidate's values are cut into
_ROWS_FOR_CUTS = 1024
_LIKE_UNITS = 5.0  # the ratio of spreads up to which two columns are added as they are
_CENTRING = 3  # categories that numbers are centred within
_NARROWER = 0.97  # a centred number's spread over the plain one's. Above this, it is just a copy


def choose_numbers(
    backend: Backend, values: Mapping[int, np.ndarray], codes: Mapping[int, np.ndarray], pilot: Pilot,
    allowed: Callable[[Derived], bool],
) -> list[Derived]:  # fmt: skip
    """Forward selection: take the candidate that best explains the residuals, remove its fit, and repeat.

    `values` and `codes` have a sample of some numeric and of some category columns, by their numbers.
    """
    cells: dict[Derived, np.ndarray] = {}
    if crosses := list(filter(allowed, _crosses(values))):
        cells |= zip(crosses, _cells(backend, _crossed(backend, values, crosses)), strict=True)
    if centred := {d: own for d, own in _centred_numbers(values, codes, pilot.targets) if allowed(d)}:
        block = np.stack(list(centred.values()))
        cells |= zip(centred, _cells(backend, backend.asarray(block).T), strict=True)
    residuals = pilot.residuals
    shortlist = sorted(cells, key=lambda d: -rough_agreement(cells[d], residuals))[:_SHORTLIST]
    evidence, chosen = dict.fromkeys(shortlist, np.inf), list[Derived]()
    while evidence and len(chosen) < _MAX_CHOSEN:
        evidence = {d: z for d in evidence if (z := agreement(cells[d], residuals)) > _STANDARD_ERRORS}
        if evidence:
            chosen.append(best := max(evidence, key=evidence.__getitem__))
            residuals = without_means(cells[best], residuals)
            del evidence[best]
    return chosen


def _spread(values: np.ndarray) -> float:
    """The interdecile range of the finite values or, if that is 0, their range."""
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


def _centred_numbers(
    values: Mapping[int, np.ndarray], codes: Mapping[int, np.ndarray], targets: np.ndarray
) -> Iterator[tuple[Derived, np.ndarray]]:
    """Each number less the mean of its level's other rows, where the levels' means say nothing of the target.

    A number whose means do follow the target's may be made of it, as a target encoding or a lag is. The
    other rows of a level then hold this row's target, and their mean would leak it.
    """
    for category, level in itertools.islice(codes.items(), _CENTRING):
        for number, own in values.items():
            low, high = fences(own)
            usual = np.isfinite(own) & (own >= low) & (own <= high)
            sizes, kept = np.bincount(level, usual), np.where(usual, own, 0.0)
            with np.errstate(all="ignore"):
                sums = np.bincount(level, kept)
                centred = own - (sums[level] - kept) / (sizes[level] - usual)
            if _spread(centred) < _NARROWER * _spread(own) and not _means_follow(level, sums, sizes, targets):
                yield Derived("centred", (number, category)), centred


def _means_follow(level: np.ndarray, sums: np.ndarray, sizes: np.ndarray, targets: np.ndarray) -> bool:
    """Whether Spearman's correlation of the levels' means with a target's is over two standard errors."""
    seen = np.flatnonzero(sizes > 1)
    if len(seen) < 10:  # too few to tell, and trees separate so few levels by themselves
        return True
    means = [
        sums[seen] / sizes[seen],
        *(np.bincount(level, t)[seen] / np.bincount(level)[seen] for t in targets),
    ]
    own, *others = (2 * np.argsort(np.argsort(m, kind="stable")) - (len(seen) - 1) for m in means)
    return any(abs(int(own @ other)) * math.sqrt(len(seen) - 1) > 2 * int(own @ own) for other in others)


def _crossed(backend: Backend, values: Mapping[int, np.ndarray], crosses: list[Derived]) -> Array:
    index = {number: index for index, number in enumerate(values)}
    renumbered = [
        Derived(d.operation, (index[d.operands[0]], index[d.operands[1]]), d.scale) for d in crosses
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
