"""The regressor with prediction intervals."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from ..backends.links import Output
from ..backends.protocol import Backend
from ..backends.tables import Array
from ..data import RawData
from ..distributed import by_partition
from ..docstrings import documented, documented_class
from ..losses.links import Link
from ..losses.names import REGRESSION_LOSSES, check_name
from ..tuning.boosting import Fit
from ..tuning.calibrated.intervals import train_intervals
from ..tuning.training_set import TrainingSet
from .base import linked_scores
from .boosted import BoostedTrees, check_whole_fit
from .mixins import RegressorMixin

if TYPE_CHECKING:
    from ..interop.onnx_export import Export

_SPREAD = Output(Link.EXP)


@documented_class
@dataclass(eq=False, repr=False, kw_only=True)
class GBDTIntervalRegressor(RegressorMixin, BoostedTrees):
    """Gradient-boosted trees for one numeric target, with prediction intervals. See docs/intervals.md."""

    coverage: float = 0.9
    loss: Literal["squared_error", "absolute_error", "huber", "poisson", "gamma", "tweedie"] = "squared_error"
    huber_delta: float | None = None
    tweedie_power: float = 1.5
    _takes_offset, _always_validates = False, True

    @documented("self", "The fitted estimator.")
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:  # type: ignore[override]
        """Train and calibrate. Every row is held out once, so there is no `eval_set`."""
        check_whole_fit(self, y)
        check_name("loss", self.loss, [n for n in REGRESSION_LOSSES if n != "quantile"], "GBDTRegressor's")
        return self._fit([RawData(X, y, sample_weight, groups=groups)])

    def _train(self, ts: TrainingSet, *unused: Any) -> tuple[TrainingSet, Fit, dict[str, Any]]:
        ts, centre, forest, factor = train_intervals(ts, self.coverage)
        return ts, centre, {"spread_forest_": forest, "spread_factor_": factor}

    @documented("array of shape (rows,)", "The centre of each interval.")
    @by_partition
    def predict(self, X: Any) -> Any:
        """Predict the target."""
        return self._predict(X, linked_scores)

    @documented("array of shape (rows, 2)", "The lower and the upper end.")
    @by_partition
    def predict_interval(self, X: Any) -> Any:
        """Predict intervals that hold a share `coverage` of new targets."""

        def convert(backend: Backend, block: Array, centre: Array) -> Array:
            xp = backend.xp
            radius = self.spread_factor_ * backend.predict(self.spread_forest_, block, _SPREAD)
            return xp.clip(xp.stack([centre - radius, centre + radius], axis=1), min=self._least_target)

        return self._map_predictions(X, self._open(X), linked_scores, None, 1, convert)

    @property
    def _least_target(self) -> float:
        return 0.0 if self.forest_.link is Link.EXP else -math.inf

    def _add_onnx_outputs(self, export: Export) -> None:
        centre = export.add_prediction(self.forest_)
        export.add_interval(centre, self.spread_forest_, self.spread_factor_, self._least_target)
