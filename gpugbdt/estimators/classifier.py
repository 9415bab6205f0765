from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..backends.links import Output
from ..distributed import by_partition
from ..docstrings import documented, documented_class
from .base import raw_scores
from .boosted import BoostedTrees
from .mixins import ClassifierMixin
from .parameters import MulticlassHessian, MultiStrategy


@documented_class
@dataclass(eq=False, repr=False, kw_only=True)
class GBDTClassifier(ClassifierMixin, BoostedTrees):
    """Gradient-boosted trees for two classes, many classes, or multilabel targets."""

    loss: Any = "log_loss"
    multi_strategy: MultiStrategy = "one_output_per_tree"
    multiclass_hessian: MulticlassHessian = "bound"
    class_weight: Any = None
    _task = "classification"

    @documented(
        "array of shape (rows,) or (rows, outputs)",
        "One for two classes, otherwise one for each class or label.",
    )
    @by_partition
    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Compute the scores before the loss's link."""
        return self._predict(X, raw_scores, offset)

    @documented(
        "array of shape (rows, classes)", "For multilabel targets, (rows, labels): the chance of each."
    )
    @by_partition
    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the probabilities, in the order of `classes_`."""
        return self._predict(X, _probabilities, offset)

    @documented(
        "array of shape (rows,) or (rows, labels)",
        "The likeliest class or, for multilabel targets, each label's likelier value.",
    )
    @by_partition
    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the labels."""
        return self._as_classes(self._predict(X, _labels, offset))

    @documented("iterator of arrays", "The result after each round.")
    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Follow `decision_function` through the rounds."""
        return self._staged(X, raw_scores, offset)

    @documented("iterator of arrays", "The result after each round.")
    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Follow `predict_proba` through the rounds."""
        return self._staged(X, _probabilities, offset)

    @documented("iterator of arrays", "The result after each round.")
    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Follow `predict` through the rounds."""
        return map(self._as_classes, self._staged(X, _labels, offset))


def _probabilities(model: GBDTClassifier) -> Output:
    both = model.forest_.n_outputs == 1 and len(model._classes) == 2
    return Output(model.forest_.link, both=both, flat=False)


def _labels(model: GBDTClassifier) -> Output:
    return Output(labels=model._label_table(), cut=0.0 if model.forest_.link.log_odds else None)
