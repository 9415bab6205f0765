"""Synthetic rows that stand in for unknown inputs when a model with derived columns is explained.

A background is float64 (BACKGROUND_ROWS, features), with the features of `reading_of(schema).operands`.
"""

from __future__ import annotations

import numpy as np

from ..backends.protocol import Backend
from ..data import Prepared, feature_table, reading_of
from ..data.schema import Schema
from ..formulas.sampling import mix
from ..model.forest import Forest
from .plan import plan_of

BACKGROUND_ROWS = 32
_SAMPLED_ROWS = 4096  # enough to place each quantile within about 1% of its level
_GROUPINGS = 32
_LEVELS = (np.arange(BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS


def learn_background(backend: Backend, data: Prepared, schema: Schema) -> np.ndarray:
    """Each column's quantiles, ordered so that the columns keep their rank correlations.

    A row's rank in a column comes from the summed ranks of a sixteenth of the sample, so it copies no
    training row. The second half of the rows mirrors the first. Every shard must call this.
    """
    train, operands = data.sets[0], reading_of(schema).operands
    assert train.placement is not None and train.reread is not None
    numbers = np.unique(mix.function(0, np.arange(_SAMPLED_ROWS)) % train.placement.total)
    sample = train.gather(backend, train.reread(operands), numbers, slice(None))
    columns = [sample[operands.features_of(number)] for number in range(len(operands.columns))]
    own = [features[len(column.added) :] for features, column in zip(columns, operands.columns, strict=True)]
    ranks = np.stack([doubled_ranks(features[0], features[0]) - len(numbers) for features in own])
    groups = _typical_groups(ranks[sorted(set().union(*schema.origins[len(columns) :]))])
    found = []
    for features, keys, sums in zip(columns, own, ranks[:, groups].sum(axis=2), strict=True):
        quantiles = np.lexsort(keys[::-1])[(_LEVELS * len(numbers)).astype(np.int64)]
        found.append(features[:, quantiles[np.r_[sums, -sums].argsort(kind="stable").argsort()]])
    return np.ascontiguousarray(np.concatenate(found).T)


def _typical_groups(ranks: np.ndarray) -> np.ndarray:
    """Of several random groupings of the rows, the one whose sums correlate most as these centred ranks do.

    In so few sums, two independent columns would otherwise correlate by about 0.25.
    """

    def correlations(values: np.ndarray) -> np.ndarray:
        products = values @ values.T
        norms = np.sqrt(products.diagonal() + 1)
        return products / norms / norms[:, None]

    wanted, n_rows, n_groups = correlations(ranks), ranks.shape[1], BACKGROUND_ROWS // 2
    shape = n_groups, -(-n_rows // n_groups)
    groupings = (np.resize(_shuffled(key, n_rows), shape) for key in range(_GROUPINGS))
    return min(groupings, key=lambda groups: abs(correlations(ranks[:, groups].sum(axis=2)) - wanted).max())


def doubled_ranks(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Twice the mid-ranks, which makes them integers. Missing values rank last."""
    ordered = np.sort(among)
    return np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")


def check_background(background: object, schema: Schema) -> None:
    shape = BACKGROUND_ROWS, len(reading_of(schema).operands.column_of_feature)
    if not (isinstance(background, np.ndarray) and (background.dtype, background.shape) == (float, shape)):
        raise ValueError("The model is not valid: its background does not match its columns.")


def estimate_background(forest: Forest, schema: Schema) -> np.ndarray:
    """For a model that stores none. The columns are independent, and a category's levels equally common."""
    operands, columns = reading_of(schema).operands, []
    for number, column in enumerate(operands.columns):
        if column.levels is None:
            features = schema.features_of(number)
            quantiles = np.stack([_quantiles_from_splits(forest, schema, f) for f in features], axis=1)
        else:
            tables = (table for table in (column.added_by_level, feature_table(column)) if table is not None)
            quantiles = np.hstack(list(tables))[(_LEVELS * len(column.levels)).astype(np.int64)]
        # In a random order, whose second half mirrors the first.
        order = _shuffled(number, BACKGROUND_ROWS // 2)
        lower = np.where(mix.function(number, order + BACKGROUND_ROWS) % 2, order, -1 - order)
        columns.append(quantiles[np.r_[lower, -1 - lower]])
    return np.concatenate(columns, axis=1)


def _quantiles_from_splits(forest: Forest, schema: Schema, feature: int) -> np.ndarray:
    """A path's first split on the feature shows what share of the rows lies below its threshold.

    They are all missing if no split reads it.
    """
    from sklearn.isotonic import isotonic_regression  # slow to import

    trees = plan_of(forest, schema).trees
    first = (forest.feature == feature) & (trees.earlier == 0) & (forest.cover > 0)
    nodes = np.flatnonzero(first & (abs(forest.threshold) < np.finfo(np.float64).max))
    if not len(nodes):
        return np.full(BACKGROUND_ROWS, np.nan)
    # Splits near the root count most, since other columns' splits have selected their rows least.
    size = np.square(forest.cover[nodes] / forest.cover[nodes].max())
    thresholds, index = np.unique(forest.threshold[nodes], return_inverse=True)
    weight = np.bincount(index, size)
    below = isotonic_regression(np.bincount(index, size * trees.share[nodes]) / weight, sample_weight=weight)
    middles = np.r_[
        thresholds[0], thresholds[:-1] / 2 + thresholds[1:] / 2, np.nextafter(thresholds[-1], np.inf)
    ]
    return middles[np.searchsorted(below, _LEVELS)]


def _shuffled(key: int, count: int) -> np.ndarray:
    return mix.function(key + 1, np.arange(count)).argsort(kind="stable")
