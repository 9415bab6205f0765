"""A random forest's out-of-bag attributes, as scikit-learn names and shapes them."""

from __future__ import annotations

import math
import warnings
from statistics import fmean
from typing import Any

import numpy as np

from ..backends.links import Output
from ..backends.protocol import Backend
from ..backends.tables import Array
from ..data import Prepared, RawData, blocks, read_features
from ..data.dataset import batches_of
from ..model.forest import Forest

_SCORES = Output(flat=False)


def out_of_bag_attributes(
    backend: Backend, given: RawData, data: Prepared, forest: Forest, means: Array, scoring: Any
) -> dict[str, Any]:
    """`means` are (outputs, rows of positive weight). `scoring` is the parameter `oob_score`."""
    (rows,), n_classes = data.sets, 0 if data.classes is None else len(data.classes)
    means, y = backend.to_host(means).T, backend.to_host(rows.target).T
    scored = ~np.isnan(means[:, 0])
    if not scored.all():
        warnings.warn(
            f"{np.count_nonzero(~scored)} row(s) were in every tree's sample, and have no out-of-bag "
            "prediction. Raise n_estimators.",
            stacklevel=5,
        )
    score = _score(y[scored], _shaped(means[scored], n_classes), n_classes > 0, scoring)
    if rows.kept is not None:  # all trees have left the others out
        sources = (read_features(batch.X, data.schema, "the forest") for batch in batches_of(backend, given))
        parts = (backend.predict(forest, b, _SCORES) for one in sources for _, b in blocks(backend, one))
        every = np.concatenate(list(map(backend.to_host, parts)))
        every[backend.to_host(rows.kept)] = means
        means = every
    name = "oob_decision_function_" if n_classes else "oob_prediction_"
    return {name: _shaped(means, n_classes), "oob_score_": score}


def _shaped(means: np.ndarray, n_classes: int) -> np.ndarray:
    """Two classes have one score for each column of y: the share of the second."""
    if n_classes > 2:
        return means
    values = np.stack([1 - means, means], axis=1).clip(0, 1)[:, :n_classes] if n_classes else means
    return values[..., 0] if values.shape[-1] == 1 else values


def _score(y: np.ndarray, values: np.ndarray, classes: bool, scoring: Any) -> float:
    """`y` is (rows, columns), and may have gaps."""
    from sklearn.metrics import r2_score  # slow to import

    if not len(y):
        return math.nan
    prediction = values.argmax(axis=1) if classes else values
    if callable(scoring):
        return float(scoring(y.reshape(prediction.shape), prediction))
    prediction, known = prediction.reshape(y.shape), ~np.isnan(y)
    if classes:
        return float(((prediction == y) | ~known).all(axis=1).mean())
    return fmean(r2_score(y[rows, k], prediction[rows, k]) for k, rows in enumerate(known.T))
