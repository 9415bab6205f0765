"""Tests whether rows resemble their neighbours, and if so cuts the table into blocks of consecutive rows.

There is one test, a paired comparison for each column: does it differ less between neighbours than between
rows that are a block apart? A column that the table is sorted by is left out, since it always does.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ...backends.tables import Array
from ...collective.rows import gather_values, local_indices
from .coded import CodedTable

_MIN_ROWS = 40
_WINDOWS, _WINDOW_ROWS = 16, 64  # the sample is so many runs of so many consecutive rows
_LONGEST_LAG = 128  # where several series are interleaved, a row's neighbour may be this far off
_MAX_COLUMNS, _MAX_TARGETS = 256, 4
# Neighbours are alike if they differ by under this share of what far rows do, and clearly so.
_NEARER, _STANDARD_ERRORS = 0.85, 4.0
# A sorted column with long runs is a key that new rows will share, such as a shop. With short runs, or other
# columns that are constant within them, it is a key such as a customer, whose values will be new.
_SHORT_RUN, _LONG_RUN = 12, 100
_BLOCKS_PER_RUN = 5
_LONGEST_SHIFT = 256  # rows by which a boundary may move to where the table changes most

Read = Callable[[np.ndarray], np.ndarray]  # from ascending row numbers to int32 (columns and targets, rows)


def find_blocks(table: CodedTable, target: Array, n_classes: int) -> np.ndarray | None:
    """The number of the first row of each block, or None if neighbours are not alike."""
    if (n_rows := table.placement.total) < _MIN_ROWS:
        return None
    columns, target = table.some_columns(_MAX_COLUMNS), target[: min(_MAX_TARGETS, target.shape[0]), :]
    kinds = np.r_[table.kinds[columns], ["category" if n_classes else "number"] * target.shape[0]]
    is_feature, unordered = np.arange(len(kinds)) < len(columns), kinds == "category"
    continuous = np.r_[table.continuous[columns], np.full(target.shape[0], not n_classes)]

    def read(numbers: np.ndarray) -> np.ndarray:
        """Features are bins or codes, and a target is its rank among these rows."""
        indices = local_indices(table.placement, numbers)
        targets = gather_values(table.backend, table.placement, indices, target)
        ranks = [np.searchsorted(np.unique(values), values) + 1 for values in targets]
        return np.vstack([table.read(indices, columns), *ranks], dtype=np.int32)

    length = n_rows // max(min(n_rows // 16, 40), 10, math.isqrt(n_rows) // 2)
    sample, near, far = _sample(read, n_rows, length)
    is_sorted = _sorted_columns(sample, unordered)
    key, run = _recurring_key(sample, near, is_sorted, ~continuous)
    if key is not None:  # compare rows within its runs, and cut each run into several blocks
        length = int(min(length, run // _BLOCKS_PER_RUN))
        sample, near, far = _sample(read, n_rows, length)
        near, far = (rows[sample[key, near] == sample[key, far]] for rows in (near, far))
    alike = _alike(sample, near, far, unordered, ~is_sorted, min(length // 2, _LONGEST_LAG))
    # An autocorrelated target only biases validation if a sorted feature reveals a row's position, and new
    # rows lie beyond that feature's values, as with a time index. For a measurement they lie between them.
    locators = (is_sorted & is_feature)[: len(columns)]
    measured = columns[locators & (continuous & (kinds == "number"))[: len(columns)]]
    located = locators.any() and all(_is_time_index(table, column) for column in measured.tolist())
    if not (alike & (is_feature | located)).any():
        return None
    return _boundaries(lambda numbers: read(numbers)[alike], unordered[alike], n_rows, length, key is None)


def _distances(a: np.ndarray, b: np.ndarray, unordered: np.ndarray) -> np.ndarray:
    """(columns, rows). Two levels of a category are either equal or 1 apart."""
    return np.where(unordered[:, None], a != b, np.abs(a - b)).astype(np.int64)


def _sample(read: Read, n_rows: int, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows in order, the indices of those to compare, and the indices of the rows `length` later."""
    width = min(_WINDOW_ROWS, n_rows - length)
    starts = np.arange(_WINDOWS)[:, None] * (n_rows - length - width) // (_WINDOWS - 1)
    compared = np.unique(starts + np.arange(width))
    numbers = np.union1d(starts + np.arange(width + min(length, _LONGEST_LAG)), compared + length)
    near, far = np.searchsorted(numbers, [compared, compared + length])
    return read(numbers), near, far


def _sorted_columns(sample: np.ndarray, unordered: np.ndarray) -> np.ndarray:
    """Which ascend or descend or, for a category, have each level in one run. NaN may come last."""
    steps = np.diff(sample, axis=1)
    changes = np.count_nonzero(steps, axis=1)
    steps[(sample[:, 1:] == 0) | (sample[:, :-1] == 0)] = 0
    found = (steps.min(axis=1) >= 0) | (steps.max(axis=1) <= 0)
    for j in np.flatnonzero(found | unordered).tolist():
        found[j] = 0 < changes[j] < len(np.unique(sample[j]))
    return found


def _recurring_key(
    sample: np.ndarray, near: np.ndarray, is_sorted: np.ndarray, discrete: np.ndarray
) -> tuple[int | None, float]:
    """The finest sorted column whose values new rows will share, and its mean run."""
    runs = len(near) / np.maximum(np.count_nonzero(sample[:, near] != sample[:, near + 1], axis=1), 1e-9)
    changes = sample[:, 1:] != sample[:, :-1]
    for key in sorted(np.flatnonzero(is_sorted & discrete).tolist(), key=runs.__getitem__):
        constant = ~changes[:, ~changes[key]].any(axis=1)
        attributes = ~is_sorted & constant & (2 * changes.sum(axis=1) >= changes[key].sum())
        if runs[key] >= (_SHORT_RUN if attributes.sum() < 2 else _LONG_RUN):
            return key, float(runs[key])
    return None, math.inf


def _alike(
    sample: np.ndarray,
    near: np.ndarray,
    far: np.ndarray,
    unordered: np.ndarray,
    tested: np.ndarray,
    lags: int,
) -> np.ndarray:
    """Which of the `tested` columns pass the test, at the lag where the last few of them differ least."""
    apart = _distances(sample[:, near], sample[:, far], unordered)
    some, rows = np.flatnonzero(tested & apart.any(axis=1))[-8:], near[:: 1 + len(near) // 256]
    values, scales = sample[some], apart[some].sum(axis=1)
    by_lag = [
        math.fsum(_distances(values[:, rows], values[:, rows + lag], unordered[some]).sum(axis=1) / scales)
        for lag in range(1, max(lags, 1) + 1)
    ]
    lag = 1 + by_lag.index(min(by_lag)) if min(by_lag) < _NEARER * by_lag[0] else 1
    close = _distances(sample[:, near], sample[:, near + lag], unordered)
    clear = (apart - close).sum(axis=1) > _STANDARD_ERRORS * np.sqrt(np.square(apart - close).sum(axis=1))
    return tested & clear & (close.sum(axis=1) < _NEARER * apart.sum(axis=1))


def _is_time_index(table: CodedTable, column: int) -> bool:
    """Whether a sorted column holds whole numbers that grow evenly with the rows, as a day's number does."""
    edges, feature = table.bins.edges, table.features[column]
    upper = edges.upper[edges.starts[feature] : edges.starts[feature + 1] - 1]
    numbers = np.arange(1, 16, 2) * table.placement.total // 16
    (bins,) = table.read(local_indices(table.placement, numbers), np.array([column]))
    with np.errstate(over="ignore", invalid="ignore"):
        steps = abs(np.diff(upper.take(bins - 1, mode="clip")))
        return bool((upper % 0.5 == 0).all() and steps.max() < 1.2 * steps.min())


def _boundaries(read: Read, unordered: np.ndarray, n_rows: int, length: int, may_drop: bool) -> np.ndarray:
    """Evenly spaced boundaries, each moved to the nearby row where the alike columns change most."""
    even = np.arange(1, n_rows // length) * n_rows // (n_rows // length)
    reach = min(length // 2, _LONGEST_SHIFT, max(_LONGEST_SHIFT * _LONGEST_SHIFT // len(even), 1))
    options = even[:, None] + np.array(sorted(range(-reach, reach + 1), key=abs))  # the nearest wins a tie
    numbers = np.union1d(options, options - 1)
    rows = read(numbers)
    steps = _distances(rows[:, 1:], rows[:, :-1], unordered)
    change = (steps * 1024 // np.maximum(steps.max(axis=1, keepdims=True), 1)).sum(axis=0)
    change = change[np.searchsorted(numbers, options - 1)]
    best, strength = options[np.arange(len(even)), change.argmax(axis=1)], change.max(axis=1)
    # A boundary that is four times weaker than the eighth strongest lies within one long run, so drop it.
    strong = 4 * strength >= np.sort(strength)[-min(8, len(even))]
    return np.union1d(0, best[strong] if may_drop else best)
