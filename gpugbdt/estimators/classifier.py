from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..backends.protocol import Backend
from ..backends.tables import Array
from ..data.preparation import Prepared
from ..distributed import by_partition
from ..formulas.losses import Loss
from ..training.links import apply_link
from .boosted import BoostedTrees
from .fitted import by_row
from .labelled import Labelled
from .objectives import CLASS_LOSSES, check_name, class_loss, custom_loss


@dataclass(eq=False, repr=False, kw_only=True)
class GBDTClassifier(Labelled, BoostedTrees):
    """Gradient-boosted trees for classification. docs/parameters.md describes the parameters."""

    loss: Any = "log_loss"
    multi_strategy: str = "one_output_per_tree"
    class_weight: Any = None

    def _make_loss(self, data: Prepared, named: Callable[[str], Loss]) -> Loss:
        assert data.classes is not None
        shape = len(data.classes), data.sets[0].target.shape[0]
        if not isinstance(self.loss, str):
            return custom_loss(self.loss, class_loss("log_loss", *shape))
        check_name("loss", self.loss, CLASS_LOSSES, "a custom loss")
        return class_loss(self.loss, *shape)

    def _probabilities(self, backend: Backend, score: Array) -> Array:
        if self.forest_.n_outputs == 1 and len(self.classes_) == 2:
            score = backend.xp.concat([-score, score])
        return apply_link(backend, self.forest_.link, score).T

    def _class_numbers(self, backend: Backend, score: Array) -> Array:
        if self.forest_.link.startswith("logistic"):
            return by_row(backend, backend.xp.astype(score > 0, backend.xp.int64))
        return backend.xp.argmax(score, axis=0)

    @by_partition
    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The raw scores: (rows,) for two classes, otherwise (rows, classes) or (rows, labels)."""
        return self._predict(X, by_row, offset)

    @by_partition
    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """(rows, classes). For multilabel targets, (rows, labels): the probability that each applies."""
        return self._predict(X, self._probabilities, offset)

    @by_partition
    def predict(self, X: Any, *, offset: Any = None) -> Any:
        return self._labels(self._predict(X, self._class_numbers, offset))

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        return self._staged(X, by_row, offset)

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        return self._staged(X, self._probabilities, offset)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """The predictions after each round."""
        return map(self._labels, self._staged(X, self._class_numbers, offset))
