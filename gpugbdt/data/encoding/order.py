"""Whether the target follows the order of a column's numbers, as it does a quantity's and not a code's."""

from __future__ import annotations

import math

import numpy as np

from ...backends.tables import Array
from ...formulas.sampling import mix
from ..binning.edges import gather_sample
from ..scanning import KeptRows
from .text import numbers_among

_STANDARD_ERRORS = 4.0
_SHUFFLE_KEY = 4


def follows_order(rows: KeptRows, index: int, target: Array, n_classes: int) -> bool:
    """Whether rows with the next number are more like rows with the same number than like any others."""
    backend, xp, placement = rows.backend, rows.backend.xp, rows.placement
    parts = [backend.asarray(numbers_among(batch.table.vector(index).take(batch.kept))) for batch in rows]
    values = gather_sample(backend, placement, xp.concat([xp.zeros(0, dtype=xp.float64), *parts]))
    targets = gather_sample(backend, placement, target)
    shuffled = np.argsort(mix.function(_SHUFFLE_KEY, np.arange(len(values))), kind="stable")
    known = [shuffled[~np.isnan(values[shuffled] + y[shuffled])] for y in targets]
    return any(_follows(values[k], y[k], n_classes > 0) for k, y in zip(known, targets, strict=True))


def _follows(values: np.ndarray, y: np.ndarray, classes: bool) -> bool:
    """The rows are shuffled."""
    order = np.argsort(values, kind="stable")
    ranks = np.searchsorted(np.sort(y), y)
    _, first, counts = np.unique(values[order], return_index=True, return_counts=True)

    def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.minimum(np.abs(ranks[a] - ranks[b]), 1 if classes else len(y))

    run = np.repeat(np.arange(len(first)), counts)
    turn = np.arange(len(y)) - first[run]
    # Compare each row with the next one of equal value, and with that of equal rank in the next value.
    has_same, has_next = turn + 1 < counts[run], turn < np.append(counts, 0)[run + 1]
    if not has_same.any() or np.count_nonzero(has_next) < 2:
        return False
    same = distances(order[has_same], order[np.flatnonzero(has_same) + 1]).mean()
    following = distances(order[has_next], order[(np.arange(len(y)) + counts[run])[has_next]])
    others = distances(np.arange(1, len(y)), np.arange(len(y) - 1))
    variance = int((others * others).sum()) / len(others) - others.mean() ** 2
    error = math.sqrt(max(variance, 0.0) / len(following))
    gain = others.mean() - following.mean()
    return bool(gain > max(_STANDARD_ERRORS * error, following.mean() - same))
