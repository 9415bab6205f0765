"""scikit-learn's scorers, and their names, as metrics."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


class Scorer:
    """A scorer as a `function(y, prediction)`. It sees an estimator that repeats those predictions."""

    greater_is_better = True  # scorers negate losses

    def __init__(self, scorer: Any, name: str, classes: np.ndarray | None) -> None:
        self.scorer, self.__name__, self.classes = scorer, name, classes

    def __call__(self, y: np.ndarray, prediction: np.ndarray, **extra: Any) -> float:
        if self.classes is None:
            return self.scorer(_Regressor(), prediction, y, **extra)
        model = _Classifier(self.classes, n_labels=y.shape[1] if y.ndim == 2 else 1)
        return self.scorer(model, prediction, self.classes[y.astype(np.int64)], **extra)


def as_function(entry: Any, classes: np.ndarray | None) -> Any:
    """A scorer or its name as a `Scorer`, and anything else as it is."""
    if isinstance(entry, str):
        from sklearn.metrics import get_scorer, get_scorer_names  # slow to import

        return Scorer(get_scorer(entry), entry, classes) if entry in get_scorer_names() else entry
    if not hasattr(entry, "_score_func"):  # scorers have no public class
        return entry
    name = getattr(entry._score_func, "__name__", "score")
    return Scorer(entry, name if entry._sign > 0 else f"neg_{name}", classes)


class _Regressor(RegressorMixin, BaseEstimator):
    def predict(self, prediction: np.ndarray) -> np.ndarray:
        return prediction


class _Classifier(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: np.ndarray, n_labels: int) -> None:
        self.classes, self.n_labels = classes, n_labels
        self.classes_ = classes if n_labels == 1 else label_classes(classes, n_labels)

    def predict_proba(self, chance: np.ndarray) -> np.ndarray:
        return np.stack([1 - chance, chance], axis=1) if chance.ndim == 1 else chance

    def predict(self, chance: np.ndarray) -> np.ndarray:
        competing = chance.ndim == 2 and self.n_labels == 1
        return self.classes[chance.argmax(axis=1) if competing else (chance > 0.5).astype(np.int64)]


def label_classes(classes: np.ndarray, n_labels: int) -> np.ndarray:
    """`classes_` for several labels. Scorers would take [0, 1] for two classes, so two get a row each."""
    return np.arange(n_labels) if n_labels > 2 else np.tile(classes, (2, 1))
