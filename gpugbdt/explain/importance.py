"""Each input column's share of the gain of a forest's splits."""

from __future__ import annotations

import numpy as np

from ..backends.devices import choose_backend
from ..data import reading_of
from ..data.schema import Schema
from ..model.forest import Forest
from .background import BACKGROUND_ROWS, doubled_ranks


def importances(forest: Forest, schema: Schema, background: np.ndarray | None) -> np.ndarray:
    """Only a model with derived columns needs a `background`."""
    split, n_columns = forest.feature >= 0, len(schema.columns)
    feature, gain = forest.feature[split], forest.gain[split]
    total = np.bincount(schema.column_of_feature[feature], gain, n_columns)[:n_columns].astype(np.float64)
    if background is not None:
        for derived, influence in _influences(schema, background).items():
            origins = list(schema.origins[schema.column_of_feature[derived]])
            total[origins] += gain[feature == derived].sum() * influence / influence.sum()
    return total / (total.sum() or 1.0)


def _influences(schema: Schema, background: np.ndarray) -> dict[int, np.ndarray]:
    """For each derived feature, how far each of its input columns moves it.

    This is the squared change in its rank when a background row takes that column from another row.
    """
    backend, (operands, _, derivation) = choose_backend("portable"), reading_of(schema)
    rows = np.repeat(background, BACKGROUND_ROWS, axis=0)
    donors = np.tile(background, (BACKGROUND_ROWS, 1))
    derived = range(len(schema.inputs.column_of_feature), len(schema.column_of_feature))
    origins = {feature: schema.origins[schema.column_of_feature[feature]] for feature in derived}
    found: dict[int, list[int]] = {feature: [] for feature in derived}
    with backend.session():
        before = backend.derive(derivation, rows)
        for column in sorted(set().union(*origins.values())):
            after = backend.derive(derivation, np.where(operands.column_of_feature == column, donors, rows))
            for feature in (feature for feature in derived if column in origins[feature]):
                old, new = (
                    doubled_ranks(values[:, feature], before[:, feature]) for values in (before, after)
                )
                found[feature].append(1 + np.square(new - old).sum())  # equal shares if nothing moves it
    return {feature: np.array(influence, np.float64) for feature, influence in found.items()}
