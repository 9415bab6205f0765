"""Finds rows that are copies of each other, as a join or oversampling makes them.

Equal rows are not always copies: in a table of a few flags they recur by chance, and will in new data too.
They count as copies in any of these cases:

- Their features are too rare to recur by chance, and such equal rows mostly share their target.
- They share a target value that few rows have.
- Their features are fairly rare, and rows that differ in just one column share their target far less often.
- Every row's count is a multiple of one number, as when a whole table was repeated.
"""

from __future__ import annotations

import numpy as np

from ...backends.tables import Array
from ...collective.reductions import peak
from ...collective.rows import gather_rows, marked_indices, row_numbers
from ...formulas.maths import log
from ...formulas.quantise import whole
from ...formulas.sampling import mix
from .coded import CodedTable

_SAMPLE = 1 << 16  # rows, taken by their hashes, so that copies are sampled together
_RARE = 0.25  # features are rare if fewer equal rows than this are expected by chance
_FAIRLY_RARE = 0.5  # and fairly rare if fewer than this are expected among the distinct rows
_MAX_COLUMNS, _MIN_PAIRS = 64, 50  # for comparing equal rows with nearly equal ones
_NEGLIGIBLE = 0.02  # ignore copies below this share of the rows
# If a smaller share of nearly equal rows disagree, the features determine the target, so agreement is normal.
_NOISY = 0.1
_PER_NAT = 16  # the resolution of the integer surprisal
_POPULATION = 8  # with so many rows for each distinct one, and hardly a single row, recurrence is natural
_MIN_REPEATED = 32  # distinct rows, below which a common divisor of their counts may be chance
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


def first_copies(table: CodedTable, target: Array) -> Array | None:
    """Each row's number or, for a copy, that of the first like it. None if there are no copies."""
    backend, xp, placement = table.backend, table.backend.xp, table.placement
    cell = table.sums(_hashes(np.arange(table.offsets[-1])))

    def gathered(mask: Array, *columns: Array) -> np.ndarray:
        def read(rows: Array) -> np.ndarray:
            return np.stack([backend.to_host(xp.take(column, rows)) for column in columns])

        return gather_rows(backend, placement, marked_indices(backend, mask), read)

    stride = 1 << (placement.total // _SAMPLE).bit_length()
    sampled = cell & (stride - 1) == 0
    cells = gathered(sampled, cell)[0]
    if np.diff(np.sort(cells)).all():
        return None
    # Were the columns independent, a row's features would recur with a chance of exp(-surprisal).
    surprisals = np.rint(_PER_NAT * log(placement.total / np.maximum(table.counts(), 1))).astype(np.int64)
    surprisal, label = table.sums(surprisals), _target_hashes(table, target)
    has_continuous = bool(table.continuous.any())

    def search(mask: Array, min_odds: float) -> np.ndarray | None:
        unusual = xp.astype(surprisal > int(_PER_NAT * log(min_odds)), xp.int64)
        return _first_copies(gathered(mask, cell, label, unusual), has_continuous)

    first = None
    if not has_continuous and table.n_columns <= _MAX_COLUMNS:
        min_odds = stride * len(np.unique(cells)) / _FAIRLY_RARE
        first = search(sampled, min_odds)
        if first is not None:
            values = table.read(marked_indices(backend, sampled), np.arange(table.n_columns))
            first = first if _only_equal_rows_agree(values, gathered(sampled, label)[0]) else None
    if first is None:
        first = search(sampled, min_odds := placement.total / _RARE)
    if first is not None and stride > 1:
        first = search(xp.ones(table.n_rows, dtype=xp.bool), min_odds)
    if first is None:
        return None
    return xp.take(backend.asarray(first), row_numbers(backend, placement))


def _hashes(keys: np.ndarray) -> np.ndarray:
    return mix.function(1, keys) << 30 ^ mix.function(2, keys)


def _target_hashes(table: CodedTable, target: Array) -> Array:
    backend, xp = table.backend, table.backend.xp
    hashes = xp.zeros(table.n_rows, dtype=xp.int64)
    for k in range(target.shape[0]):
        values = xp.where(xp.isnan(target[k, :]), 0.0, target[k, :])
        scale = 2.0**60 / (peak(backend, values) or 1.0)
        hashes = hashes * _HASH_MULTIPLIER + backend.elementwise(whole.program, values, scale)[0]
    return hashes


def _only_equal_rows_agree(values: np.ndarray, label: np.ndarray) -> bool:
    """Whether equal rows disagree at most half as often as rows that differ in any one column."""
    shuffled = np.argsort(mix.function(3, np.arange(len(label))), kind="stable")
    values, label = values[:, shuffled].astype(np.int64), label[shuffled]
    hashes = _hashes(values + (np.arange(len(values))[:, None] << 24))
    cell, equal, near = hashes.sum(axis=0), 0.0, []
    for column, rest in zip(values, cell - hashes, strict=True):
        order = np.lexsort((column, rest))
        same_rest, same, agree = (np.diff(hashed[order]) == 0 for hashed in (rest, cell, label))
        differ = ~agree
        equal = differ[same].mean()
        if np.count_nonzero(same_rest & ~same) >= _MIN_PAIRS:
            near.append(differ[same_rest & ~same].mean())
    return bool(near and 2 * equal < min(near) and min(near) >= _NOISY)


def _multiplicities(keys: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse]


def _first_copies(rows: np.ndarray, has_continuous: bool) -> np.ndarray | None:
    cell, label, unusual = rows  # the hashes of the features and of the target, and a flag
    _, first, inverse, counts = np.unique(label * _HASH_MULTIPLIER + cell, True, True, True)
    n_rows, lone, times = len(cell), np.count_nonzero(counts == 1), int(np.gcd.reduce(counts))
    if times > 1 and len(counts) >= _MIN_REPEATED:
        return _first_repeats(rows, has_continuous, inverse, times)
    if not has_continuous and not unusual.any():
        return None
    if n_rows >= _POPULATION * len(counts) and 100 * lone < n_rows and counts.min() < counts.max():
        return None
    # For each row, the others with its features and target, and the others with its features.
    duplicates, lookalikes = counts[inverse] - 1, _multiplicities(cell) - 1
    chance = (_multiplicities(label) - 1) / max(n_rows - 1, 1)  # that another row has the same target
    suspect = (unusual > 0) & (lookalikes > 0)
    agreement, expected = (
        np.cumsum(np.r_[0, a[suspect]])[-1] for a in (duplicates / np.maximum(lookalikes, 1), chance)
    )
    copy = suspect & (2 * agreement >= np.count_nonzero(suspect) + expected)  # Cohen's kappa is a half
    copy = (duplicates > 0) & (copy | (has_continuous & (lookalikes * chance < _RARE / 4)))
    events = chance < chance.max()  # rows that lack the commonest target
    if not any(
        np.count_nonzero(copy[some]) > _NEGLIGIBLE * len(copy[some]) for some in (slice(None), events)
    ):
        return None
    return np.where(copy, first[inverse], np.arange(n_rows))


def _first_repeats(rows: np.ndarray, has_continuous: bool, distinct: np.ndarray, times: int) -> np.ndarray:
    """For a table that is a smaller one repeated `times` times. The smaller one may have copies too."""
    repeats = np.argsort(distinct, kind="stable").reshape(-1, times)
    once, first = np.sort(repeats[:, 0]), np.empty(len(distinct), np.int64)
    first[repeats] = repeats[:, :1]
    within = _first_copies(rows[:, once], has_continuous)
    return first if within is None else once[within][np.searchsorted(once, first)]
