"""scikit-learn's mixins, extended: a classifier's labels, and a `score` that also takes arrays on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import base
from sklearn.utils import Tags

from ..backends.tables import Array
from ..data import is_sparse, off_gpu, on_host
from ..docstrings import documented
from ..model.forest import Forest
from ..training.metrics.scorers import label_classes


class RegressorMixin(base.RegressorMixin):
    @documented("float", "R squared.")
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Measure the fit to `y`."""
        from sklearn.metrics import r2_score  # slow to import

        return r2_score(dense_target(y), _predicted(self, X, offset), sample_weight=off_gpu(sample_weight))


class ClassifierMixin(base.ClassifierMixin):
    """Two classes have one score, or one for each label of a 2-D y."""

    forest_: Forest

    @property
    def _classes(self) -> np.ndarray:
        """The values that a label can take. A fit stores them under the name `classes_`."""
        if "classes_" not in vars(self):
            raise AttributeError(f"This {type(self).__name__} has no classes_ until it is fitted.")
        return vars(self)["classes_"]

    @property
    def _multilabel(self) -> bool:
        return len(self._classes) == 2 and self.forest_.n_outputs > 1 and not self.forest_.link.coupled

    @property
    def classes_(self) -> np.ndarray | list[np.ndarray]:
        return self._label_classes() if self._multilabel else self._classes

    @classes_.setter
    def classes_(self, classes: np.ndarray) -> None:
        self.__dict__["classes_"] = classes

    def _label_classes(self) -> np.ndarray | list[np.ndarray]:
        return label_classes(self._classes, self.forest_.n_outputs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags

    @documented("float", "The share of the rows whose labels are predicted exactly.")
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Measure the accuracy."""
        from sklearn.metrics import accuracy_score  # slow to import

        return accuracy_score(
            dense_target(y), _predicted(self, X, offset), sample_weight=off_gpu(sample_weight)
        )

    def _label_table(self) -> np.ndarray:
        """The labels, or their numbers if a GPU could not hold them."""
        return self._classes if _fit_a_gpu(self._classes.dtype) else np.arange(len(self._classes))

    def _as_classes(self, found: Array) -> Array:
        """Entries of the `_label_table`, as labels."""
        return found if _fit_a_gpu(self._classes.dtype) else self._classes[on_host(found)]


def dense_target(y: Any) -> Any:
    """`y` as scikit-learn's metrics take it: on the host, and not sparse."""
    return off_gpu(y).toarray() if is_sparse(y) else off_gpu(y)


def _predicted(model: Any, X: Any, offset: Any) -> Any:
    if offset is not None and not model._takes_offset:
        raise ValueError(f"{type(model).__name__} takes no offset.")
    return off_gpu(model.predict(X) if offset is None else model.predict(X, offset=offset))


def _fit_a_gpu(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8 and dtype.isnative
