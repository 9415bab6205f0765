"""The families of distributions: the objective of each parameter, and how scores become parameters.

Each has a centre and a spread, and Student's t also a tail. They are chosen to be orthogonal: to first order,
an error in one does not move the best value of another. So they can be boosted one after another.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array
from ...collective.groups import RowGroups
from ...formulas.maths import exp, log, softplus
from ...formulas.trace import Float, formula, maximum, sqrt
from ...losses import distributions as losses
from ...losses import regression
from ...losses.base import Loss
from ...losses.regression import Huber, Poisson, SquaredError
from ...training.objective import Objective

_SMALLEST_ERROR = 1e-3  # of a typical one, so that exact predictions leave some spread
_ROUNDING = 2.0**-50  # the relative rounding error of a target
_LOG_ROUNDING, _DEVIANCE_ROUNDING = 1e-13, 1e-6  # the relative rounding errors of those formulas
_NO_ERROR = 1e-6  # stands in for the typical error, where the target is 0 throughout
# One row's error adds at most this share of the variance, or else counts as five standard deviations.
_ONE_ROW, _FIVE_DEVIATIONS = 0.05, 25.0
_MIN_EXCESS = 1e-6  # of a count's variance over its mean. SciPy's probability would round to 1
_FIRST_TAIL = 1.0  # nearly 4 degrees of freedom


def _apply(backend: Backend, function: formula, *args: Any) -> Array:
    return backend.elementwise(function.program, *args)[0]


class Family:
    """The normal family, and the base of the others. Scores are (1, rows), and include any offset."""

    loss: Loss = losses.Normal()  # checks the targets
    has_tail = False
    centre_is_mean = True
    spread_range = -math.inf, math.inf  # of its score
    _spread_loss: type[Loss] = losses.NormalSpread

    def centre(self, sets: list[Objective]) -> list[Objective]:
        """The centre's objectives in the first pass, when the spread is not known yet."""
        return [replace(rows, loss=SquaredError()) for rows in sets]

    def refined(self, rows: Objective, spread: Array, *tail: Array) -> Objective:
        """The centre's objective in the second pass, before rows are weighted by their precision."""
        return rows

    def log_variance(self, backend: Backend, centre: Array, spread: Array) -> Array:
        """Of each row, relative to what the centre's loss takes it to be."""
        return 2.0 * spread

    def spread(self, rows: Objective, centre: Array) -> Objective:
        """The spread's objective, from the centre's. Where `centre` is missing, so is the target."""
        backend = rows.backend
        errors = replace(rows, target=self._errors(rows, centre), offset=None)
        sizes = errors.target[0, :]
        typical = float(RowGroups.single(backend, rows.n_rows).quantiles(sizes, rows.weight, 0.9)[0])
        typical = typical or errors.mean(0, sizes) or _NO_ERROR
        least = _SMALLEST_ERROR * typical
        return replace(
            errors,
            loss=self._spread_loss([log(typical)]),
            target=errors.target * errors.target + least * least,
            extra=backend.xp.full(rows.n_rows, self._extra(rows), dtype=backend.xp.float64),
        )

    def _extra(self, rows: Objective) -> float:
        return max(_ONE_ROW * rows.total_rows, _FIVE_DEVIATIONS)

    def _errors(self, rows: Objective, centre: Array) -> Array:
        return abs(rows.target - centre) + _ROUNDING * abs(rows.target)

    def parameters(self, backend: Backend, centre: Array, spread: Array, *tail: Array) -> list[Array]:
        """From the centre after its link, and the others' scores."""
        return [centre, _apply(backend, exp, backend.xp.clip(spread, *self.spread_range))]

    def frozen(self, centre: np.ndarray, spread: np.ndarray, *df: np.ndarray) -> Any:
        return _stats().norm(centre, spread)


class StudentT(Family):
    loss, has_tail, _spread_loss = losses.StudentT(), True, losses.StudentSpread

    def centre(self, sets: list[Objective]) -> list[Objective]:
        huber = Huber(sets[0].spreads())
        return [replace(rows, loss=huber) for rows in sets]

    def refined(self, rows: Objective, spread: Array, *tail: Array) -> Objective:
        _, scale, df = self.parameters(rows.backend, None, spread, *tail)
        return replace(rows, loss=losses.StudentLocation(), extra=(df * scale * scale)[0, :])

    def _extra(self, rows: Objective) -> float:
        return _FIRST_TAIL

    def parameters(self, backend: Backend, centre: Array, spread: Array, *tail: Array) -> list[Array]:
        scale = _apply(backend, losses.student_scale, spread, *tail)
        return [centre, scale, _apply(backend, losses.degrees_of_freedom, *tail)]

    def frozen(self, centre: np.ndarray, spread: np.ndarray, *df: np.ndarray) -> Any:
        return _stats().t(*df, centre, spread)


class LogNormal(Family):
    loss, centre_is_mean = losses.LogNormal(), False

    def centre(self, sets: list[Objective]) -> list[Objective]:
        return super().centre([replace(rows, target=_apply(rows.backend, log, rows.target)) for rows in sets])

    def _errors(self, rows: Objective, centre: Array) -> Array:
        return super()._errors(rows, centre) + _LOG_ROUNDING

    def frozen(self, centre: np.ndarray, spread: np.ndarray, *df: np.ndarray) -> Any:
        return _stats().lognorm(spread, scale=centre)


@formula
def _gamma_error(y: Float, centre: Float) -> Float:
    """The root of the deviance. It is about the relative error, while that is small."""
    distance = log(y) - centre
    return sqrt(2.0 * maximum(exp(distance) - 1.0 - distance, 0.0))


class Gamma(Family):
    loss, _spread_loss = regression.Gamma(), losses.GammaSpread

    def centre(self, sets: list[Objective]) -> list[Objective]:
        return sets

    def _errors(self, rows: Objective, centre: Array) -> Array:
        return _apply(rows.backend, _gamma_error, rows.target, centre) + _DEVIANCE_ROUNDING

    def frozen(self, centre: np.ndarray, spread: np.ndarray, *df: np.ndarray) -> Any:
        return _stats().gamma(1 / spread**2, scale=centre * spread**2)


class NegativeBinomial(Family):
    loss, spread_range = losses.NegativeBinomial(), losses.DISPERSION_RANGE

    def centre(self, sets: list[Objective]) -> list[Objective]:
        return [replace(rows, loss=Poisson()) for rows in sets]

    def log_variance(self, backend: Backend, centre: Array, spread: Array) -> Array:
        return _apply(backend, softplus, centre + 2.0 * spread)

    def spread(self, rows: Objective, centre: Array) -> Objective:
        xp = rows.backend.xp
        missing = xp.isnan(centre)
        mean = _apply(rows.backend, exp, xp.where(missing, 0.0, centre))
        target = xp.where(missing, xp.nan, rows.target)
        return replace(
            rows, loss=losses.NegativeBinomialSpread(), target=target, offset=None, extra=mean[0, :]
        )

    def frozen(self, centre: np.ndarray, spread: np.ndarray, *df: np.ndarray) -> Any:
        excess = np.maximum(centre * spread**2, _MIN_EXCESS)
        return _stats().nbinom(centre / excess, 1 / (1 + excess))


def _stats() -> Any:
    import scipy.stats  # slow to import

    return scipy.stats


FAMILIES: dict[str, Family] = {
    family.loss.name: family for family in (Family(), StudentT(), LogNormal(), Gamma(), NegativeBinomial())
}
