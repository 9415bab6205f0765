from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ..data import computed, off_gpu
from ..distributed import by_partition
from ..docstrings import documented, documented_class
from ..losses.links import Link
from .base import linked_scores, raw_scores
from .boosted import BoostedTrees
from .mixins import RegressorMixin, dense_target
from .parameters import MultiStrategy


@documented_class
@dataclass(eq=False, repr=False, kw_only=True)
class GBDTRegressor(RegressorMixin, BoostedTrees):
    """Gradient-boosted trees for one or several numeric targets."""

    loss: Any = "squared_error"
    quantile: Any = 0.5
    huber_delta: float | None = None
    tweedie_power: float = 1.5
    multi_strategy: MultiStrategy = "one_output_per_tree"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
        return tags

    @documented(
        "array of shape (rows,) or (rows, outputs)",
        "A column for each target or quantile, if there are several.",
    )
    @by_partition
    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the targets."""
        return self._predict(X, linked_scores, offset)

    @documented(
        "array of shape (rows,) or (rows, outputs)", "Logarithms under the Poisson, gamma and Tweedie losses."
    )
    @by_partition
    def predict_raw(self, X: Any, *, offset: Any = None) -> Any:
        """Compute the scores before the loss's link."""
        return self._predict(X, raw_scores, offset)

    @documented("float", "R squared. For a list of quantiles, the mean D squared of the pinball loss.")
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Measure the fit to `y`."""
        self._check_fitted()
        if self.forest_.link is not Link.SORTED:
            return super().score(X, y, sample_weight, offset=offset)
        from sklearn.metrics import d2_pinball_score  # slow to import

        y, sample_weight = dense_target(y), off_gpu(sample_weight)
        levels = getattr(self, "quantile_", self.quantile)  # a model of format version 1 has only the latter
        columns = zip(off_gpu(self.predict(computed(X), offset=computed(offset))).T, levels, strict=True)
        return fmean(d2_pinball_score(y, p, sample_weight=sample_weight, alpha=a) for p, a in columns)

    @documented("iterator of arrays", "The result after each round.")
    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Follow `predict` through the rounds."""
        return self._staged(X, linked_scores, offset)
