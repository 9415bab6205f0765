"""Whether a category's levels differ in how they respond to another column.

Target statistics carry only a level's mean. Splits on sets of levels can learn interactions too, but they
overfit: on real tables they cost 2.5% if always allowed. So a column of many levels gets them only where a
two-way analysis of variance on a sample finds an interaction.
"""

from __future__ import annotations

import math

import numpy as np

from ...backends.tables import MAX_BINS, Array
from ...collective.rows import gather_values, marked_indices, row_numbers
from ...formulas.sampling import mix
from ..related.coded import CodedTable

_MIN_ROWS = 8  # that a level needs to take part in set splits
_MAX_SETS = 16  # categorical features for one column
_SAMPLE_ROWS, _SAMPLE_LEVELS, _COLUMNS = 1 << 13, 128, 1024
_BUCKETS = 4  # the other column is cut into this many buckets for the test, and its square for main effects
# The interaction must explain this share of the variance within levels. Large levels overfit less, so
# the threshold is at most `_SHARE_ROWS` divided by the mean number of rows in a level.
_LARGE_SHARE, _SHARE_ROWS = 0.15, 16
_STANDARD_ERRORS = 2.5
_SAMPLE_KEY = 3


def level_sets(counts: np.ndarray) -> np.ndarray:
    """Categorical features that give a code to each level with enough rows: (levels + 2, features)."""
    per_set = MAX_BINS - 1
    levels = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= _MIN_ROWS)]
    index = np.arange(min(len(levels), _MAX_SETS * per_set))
    n_sets = -(-len(index) // per_set)
    sets = np.full((len(counts) + 2, n_sets), np.nan)
    sets[levels[index], index % n_sets] = index // n_sets
    return sets


def interacts(table: CodedTable, column: int, counts: np.ndarray, residuals: Array) -> bool:
    """For a column of level codes, whose levels have `counts` rows. `residuals` are (quantities, rows)."""
    backend, xp = table.backend, table.backend.xp
    levels = np.flatnonzero(counts >= _MIN_ROWS)
    if len(levels) < 2 or table.n_columns < 2:
        return False
    levels = levels[:: -(-len(levels) // _SAMPLE_LEVELS)]
    shares = np.zeros(len(counts) + 2)
    shares[levels] = np.minimum(_SAMPLE_ROWS / len(levels) / counts[levels], 1.0)
    codes = table.codes[column - len(table.features)]
    (draws,) = backend.elementwise(mix.program, _SAMPLE_KEY, row_numbers(backend, table.placement))
    indices = marked_indices(
        backend, draws < xp.take(backend.asarray((shares * 2**32).astype(np.int64)), codes)
    )

    level = np.searchsorted(levels, gather_values(backend, table.placement, indices, codes))
    others = np.setdiff1d(table.some_columns(_COLUMNS), column)
    values = table.read(indices, others)
    cuts = [_buckets(v, kind == "category") for v, kind in zip(values, table.kinds[others], strict=True)]
    least_share = min(_LARGE_SHARE, _SHARE_ROWS * len(levels) / counts[levels].sum())
    return any(
        _has_interaction(level, cuts, np.nan_to_num(residual), least_share)
        for residual in gather_values(backend, table.placement, indices, residuals)
    )


def _buckets(values: np.ndarray, categorical: bool) -> np.ndarray:
    """Each row's bucket, of up to 16: by quantile, or by its level's code modulo 16."""
    if categorical:
        return (values % _BUCKETS * _BUCKETS + values // _BUCKETS % _BUCKETS).astype(np.uint8)
    counts = np.bincount(values)
    middles = 2 * np.cumsum(counts) - counts
    return np.minimum(middles * _BUCKETS**2 // (2 * len(values)), _BUCKETS**2 - 1).astype(np.uint8)[values]


def _centred(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    return values - (np.bincount(group, values) / np.maximum(np.bincount(group), 1))[group]


def _has_interaction(
    level: np.ndarray, cuts: list[np.ndarray], residual: np.ndarray, least_share: float
) -> bool:
    """Whether some column's parts explain `least_share` of the variance within the levels."""
    residual = _centred(residual, level)
    residual = residual / (np.abs(residual).max(initial=0.0) or 1.0)  # so that its fourth power is finite
    for parts in cuts:  # remove each column's main effect
        residual = _centred(residual, parts)
    residual = _centred(residual, level)
    squares = np.bincount(level, residual * residual)
    variance = squares / np.maximum(np.bincount(level) - 1, 1)
    for parts in cuts:
        cell = level * _BUCKETS + parts // _BUCKETS
        size, total = (
            np.bincount(cell, w, len(squares) * _BUCKETS).reshape(-1, _BUCKETS) for w in (None, residual)
        )
        between = np.cumsum(total * total / np.maximum(size, 1), axis=1)[:, -1]
        excess = between - (np.count_nonzero(size, axis=1) - 1) * variance  # beyond what chance gives
        error = math.sqrt(math.fsum(excess * excess))
        if math.fsum(excess) > max(_STANDARD_ERRORS * error, least_share * math.fsum(squares)):
            return True
    return False
