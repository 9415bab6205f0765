"""The regressor that predicts a whole distribution."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn.utils import Tags

from ..backends.devices import choose_backend
from ..backends.links import Output
from ..backends.protocol import Backend
from ..backends.tables import Array
from ..data import RawData, computed, off_gpu, read_numbers
from ..distributed import by_partition
from ..docstrings import documented, documented_class
from ..explain.explanation import Explanation
from ..formulas.maths import exp
from ..losses.names import LossConfig
from ..model.forest import Forest
from ..training.config import BoostingConfig
from ..tuning.boosting import Fit
from ..tuning.calibrated.distributions import train_distribution
from ..tuning.calibrated.families import FAMILIES, Family
from ..tuning.training_set import TrainingSet
from .base import linked_scores
from .boosted import BoostedTrees, check_whole_fit
from .mixins import RegressorMixin

if TYPE_CHECKING:
    import treelite

    from ..interop.onnx_export import Export

_RAW = Output()
_FORESTS = {"centre": "forest_", "spread": "spread_forest_", "tail": "tail_forest_"}


@documented_class
@dataclass(eq=False, repr=False, kw_only=True)
class GBDTDistributionRegressor(RegressorMixin, BoostedTrees):
    """Gradient-boosted trees for a target's whole distribution. See docs/survival-and-distributions.md."""

    distribution: Literal["normal", "student_t", "lognormal", "gamma", "negative_binomial"] = "normal"
    _always_validates = _predicts_spread = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # `score` is no R squared
        tags.target_tags.positive_only = self.distribution not in ("normal", "student_t")
        return tags

    def _fit(self, given: list[RawData]) -> Self:
        check_whole_fit(self, given[0].y)
        return super()._fit(given)

    def _config(self, continuing: bool) -> BoostingConfig:
        if not isinstance(self.distribution, str) or self.distribution not in FAMILIES:
            raise ValueError(
                f"distribution must be one of {', '.join(map(repr, FAMILIES))}; not {self.distribution!r}."
            )
        return replace(super()._config(continuing), loss=LossConfig(loss=FAMILIES[self.distribution].loss))

    def _train(self, ts: TrainingSet, *unused: Any) -> tuple[TrainingSet, Fit, dict[str, Any]]:
        ts, centre, others = train_distribution(ts, FAMILIES[self.distribution])
        forests = dict(zip(("spread_forest_", "tail_forest_"), others, strict=False))
        return ts, centre, {"distribution_": self.distribution, **forests}

    @property
    def _family(self) -> Family:
        self._check_fitted()
        return FAMILIES[self.distribution_]

    @property
    def _forests(self) -> dict[str, Forest]:
        self._check_fitted()
        return {parameter: getattr(self, name) for parameter, name in _FORESTS.items() if hasattr(self, name)}

    def _from_parameters(self, X: Any, offset: Any, finish: Callable[[Backend, Array], Array]) -> Any:
        """`finish` gets a block's parameters, (rows, parameters)."""
        _, *others = self._forests.values()

        def convert(backend: Backend, block: Array, centre: Array) -> Array:
            scores = [backend.predict(other, block, _RAW) for other in others]
            parameters = self._family.parameters(backend, centre, *scores)
            return finish(backend, backend.xp.stack(parameters, axis=1))

        return self._map_predictions(X, self._open(X), linked_scores, offset, len(_FORESTS), convert)

    @documented("array of shape (rows,)", "The mean of each row's distribution.")
    @by_partition
    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the target."""
        if self._family.centre_is_mean:
            return self._predict(X, linked_scores, offset)

        def mean(backend: Backend, parameters: Array) -> Array:
            median, spread = parameters[:, 0], parameters[:, 1]
            return median * backend.elementwise(exp.program, 0.5 * spread * spread)[0]

        return self._from_parameters(X, offset, mean)

    @documented("array of shape (rows, 2) or (rows, 3)", "The centre, the spread and any degrees of freedom.")
    @by_partition
    def predict_parameters(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the parameters of each row's distribution. See docs/survival-and-distributions.md."""
        return self._from_parameters(X, offset, lambda _, parameters: parameters)

    @documented("frozen scipy.stats distribution", "It has an entry for each row, and is in host memory.")
    def predict_distribution(self, X: Any, *, offset: Any = None) -> Any:
        """Predict each row's distribution."""
        parameters = off_gpu(computed(self.predict_parameters(X, offset=offset)))
        return self._family.frozen(*np.asarray(parameters).T)

    @documented("array of shape (rows, 2)", "The lower and the upper end, which are missed equally often.")
    @by_partition
    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Any:
        """Predict intervals that hold a share `coverage` of new targets."""
        if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
            raise ValueError(f"coverage must be a number between 0 and 1, not {coverage!r}.")

        def interval(backend: Backend, parameters: Array) -> Array:
            distribution = self._family.frozen(*backend.to_host(parameters).T)
            return backend.asarray(np.stack(distribution.interval(float(coverage)), axis=1))

        return self._from_parameters(X, offset, interval)

    @documented("float", "The mean log likelihood, which is higher for better distributions.")
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Measure the fit to `y`."""
        distribution, y, weight = self._with_targets(X, y, sample_weight, offset)
        values = distribution.logpmf(y) if hasattr(distribution.dist, "pmf") else distribution.logpdf(y)
        return float(np.average(np.where(weight > 0, values, 0.0), weights=weight))

    def _with_targets(self, X: Any, y: Any, weight: Any, offset: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """The rows' distributions, targets and weights, on the host."""
        distribution, host = self.predict_distribution(X, offset=offset), choose_backend("portable")
        n_rows = len(distribution.args[0])

        def column(values: Any, name: str) -> np.ndarray:
            numbers = read_numbers(host, off_gpu(values), n_rows, name)
            if len(numbers) > 1:
                raise ValueError(f"{name} must have one column, not {len(numbers)}.")
            return numbers[0]

        weight = np.ones(n_rows) if weight is None else column(weight, "sample_weight")
        if weight.min() < 0 or not weight.any():
            raise ValueError("sample_weight must not be negative, nor zero in every row.")
        return distribution, column(y, "y"), weight

    @documented("Explanation", "SHAP values, on the device that holds `X`.")
    def explain(self, X: Any, *, interactions: bool = False, parameter: str = "centre") -> Explanation:
        """Split each row's raw score of one parameter among the input columns. See docs/explain.md."""
        if not isinstance(parameter, str) or parameter not in self._forests:
            raise ValueError(
                f"parameter must be one of {', '.join(map(repr, self._forests))}; not {parameter!r}."
            )
        model = copy.copy(self)
        model.forest_ = self._forests[parameter]
        return super(GBDTDistributionRegressor, model).explain(X, interactions=interactions)

    @documented("treelite.Model", "A model of `predict` that takes what `to_matrix` gives.")
    def to_treelite(self, *, guard: bool = True) -> treelite.Model:
        """Export the centre's trees to Treelite. See docs/export.md."""
        if not self._family.centre_is_mean:
            raise ValueError("A lognormal mean depends on two forests, but Treelite holds one. Use to_onnx.")
        return super().to_treelite(guard=guard)

    def _add_onnx_outputs(self, export: Export) -> None:
        from ..interop.onnx_distributions import add_distribution

        add_distribution(export, self._family, *self._forests.values())
