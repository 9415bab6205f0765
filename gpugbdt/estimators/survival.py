"""The estimator of censored times to an event."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

from ..backends.devices import choose_backend
from ..backends.protocol import Backend
from ..backends.tables import Array
from ..data import Prepared, computed, off_gpu, read_curve_times, read_times
from ..distributed import by_partition
from ..docstrings import documented, documented_class
from ..losses.errors import ERRORS
from ..losses.names import LossConfig
from ..losses.survival import AFT, Cox
from ..model.curves import Curves
from ..model.forest import Forest
from ..training.config import BoostingConfig
from ..training.metrics.concordance import Concordance
from ..tuning.boosting import Fit, RoundCallback
from ..tuning.calibrated.survival import Stage, pilot_scale, train_survival
from ..tuning.recipe import member_from, settings_of
from ..tuning.training_set import TrainingSet, grouped
from .base import raw_scores
from .boosted import BoostedTrees
from .parameters import Range

if TYPE_CHECKING:
    import onnx
    from numpy.typing import DTypeLike

_SCALE = Range(Real, 0, above_low=True, optional=True)


@documented_class
@dataclass(eq=False, repr=False, kw_only=True)
class GBDTSurvival(BoostedTrees):
    """Gradient-boosted trees for censored times to an event. See docs/survival-and-distributions.md."""

    loss: Literal["cox", "aft"] = "cox"
    distribution: Literal["normal", "logistic", "extreme"] = "normal"
    scale: float | None = None

    @property
    def _always_validates(self) -> bool:  # type: ignore[override]
        """A `cv` holds rows out for the curves, even if the rounds are given."""
        return self.cv is not None

    def _config(self, continuing: bool) -> BoostingConfig:
        for name, known in (("loss", ("cox", "aft")), ("distribution", tuple(ERRORS))):
            if (value := getattr(self, name)) not in known:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, known))}, not {value!r}.")
        if not _SCALE.holds(self.scale):
            raise ValueError(f"scale must be {_SCALE}, not {self.scale!r}.")
        if continuing and hasattr(self, "scale_") and (self.scale_ is None) != (self.loss == "cox"):
            raise ValueError("warm_start needs the same loss as the earlier fit: their risks differ in kind.")
        loss = Cox() if self.loss == "cox" else AFT(ERRORS[self.distribution], float(self.scale or 1.0))
        return replace(super()._config(continuing), loss=LossConfig(loss=loss))

    def _training_set(
        self, config: BoostingConfig, backend: Backend, data: Prepared, earlier: Forest | None = None
    ) -> TrainingSet:
        if self.loss == "aft" and self.scale is None:
            pilot = grouped(super()._training_set(replace(config, eval_metric=None), backend, data))
            loss = AFT(ERRORS[self.distribution], pilot_scale(pilot))
            config, data = replace(config, loss=LossConfig(loss=loss)), pilot.data
        return super()._training_set(config, backend, data, earlier)

    def _train(
        self, ts: TrainingSet, earlier: Fit | None, callback: RoundCallback | None
    ) -> tuple[TrainingSet, Fit, dict[str, Any]]:
        stages = self._stages() if earlier else []
        ts, fit, curves, scale, stages = train_survival(ts, self.scale is None, earlier, stages, callback)
        times = ts.data.sets[0].times
        fitted = {
            "baseline_": curves._asdict(),
            "scale_": scale,
            "time_unit_": "days" if times and times.in_days else None,
            "stages_": [{"settings": list(map(settings_of, s.members)), "cv": s.folds} for s in stages],
        }
        return ts, fit, fitted

    def _stages(self) -> list[Stage]:
        """A callback's snapshot, and a file from before version 0.5.0, have only their latest settings."""
        stored = getattr(self, "stages_", [{"settings": self.settings_, "cv": None}])
        return [Stage(list(map(member_from, stage["settings"])), stage["cv"]) for stage in stored]

    @property
    def _curves(self) -> Curves:
        self._check_fitted()
        if not hasattr(self, "baseline_"):
            raise ValueError("Curves are calibrated when a fit ends, and this model is from a callback.")
        return Curves(**self.baseline_)

    @documented("array of shape (rows,)", "The higher, the sooner: a log hazard ratio, or minus a log time.")
    @by_partition
    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Score each row's risk."""
        return self._predict(X, raw_scores, offset)

    @documented("array of shape (rows, times)", "The chance that the event comes after each time.")
    @by_partition
    def predict_survival(self, X: Any, times: Any, *, offset: Any = None) -> Any:
        """Predict each row's survival curve."""
        curves = self._curves
        levels = curves.levels_at(read_curve_times(times, self.time_unit_ is not None))
        return self._of_risks(X, offset, partial(curves.survival, levels=levels), len(levels))

    @documented("array of shape (rows,)", "Under Cox's loss, infinite where the curve stays above a half.")
    @by_partition
    def predict_time(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the median time to the event."""
        return self._of_risks(X, offset, self._curves.median)

    def _of_risks(
        self, X: Any, offset: Any, function: Callable[[Backend, Array], Array], width: int = 1
    ) -> Any:
        return self._map_predictions(
            X, self._open(X), raw_scores, offset, width, lambda backend, _, risk: function(backend, risk)
        )

    @documented("float", "Harrell's concordance: 0.5 for a guess, and 1 for the right order of every pair.")
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Measure how well the risks order the events."""
        risk = off_gpu(self.predict(computed(X), offset=computed(offset)))
        (lower, upper, _), weight, kept = read_times(choose_backend("portable"), y, sample_weight, len(risk))
        return Concordance(lower, upper, weight)(risk if kept is None else risk[kept])

    @documented("iterator of arrays", "The result after each round.")
    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Follow `predict` through the rounds."""
        return self._staged(X, raw_scores, offset)

    @documented("onnx.ModelProto", "A graph whose outputs are `prediction`, `time` and any `survival`.")
    def to_onnx(
        self, *, dtype: DTypeLike = "float64", missing: str | None = None, offset: bool = False,
        times: Any = None,
    ) -> onnx.ModelProto:  # fmt: skip
        """Export the risk, the median time and the curves to ONNX. See docs/export.md."""
        from ..interop.onnx_survival import add_curves

        curves, export = self._curves, self._onnx_export(dtype, missing, offset)
        times = None if times is None else read_curve_times(times, self.time_unit_ is not None)
        add_curves(export.graph, export.add_prediction(self.forest_), curves, times)
        return export.graph.model()
