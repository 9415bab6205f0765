"""Plots of predictive distributions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .canvas import NEUTRAL, axes, draws

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..estimators.distribution import GBDTDistributionRegressor

_LEVELS = np.linspace(0.0, 1.0, 101)


@draws
def calibration(
    model: GBDTDistributionRegressor, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None,
    ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """The share of `y` below each predicted quantile. Calibrated distributions follow the diagonal.

    A count spans a range of levels, and is spread evenly over them. Use rows that the fit did not see.
    """
    if not hasattr(model, "predict_distribution"):
        raise ValueError(f"model must be a GBDTDistributionRegressor, not a {type(model).__name__}.")
    distribution, y, weight = model._beside_targets(X, y, sample_weight, offset)
    high = distribution.cdf(y)
    width = distribution.pmf(y) if hasattr(distribution.dist, "pmf") else np.zeros_like(high)
    with np.errstate(all="ignore"):
        below = (np.where(level >= high, 1.0, np.fmax(1 - (high - level) / width, 0.0)) for level in _LEVELS)
        shares = [np.average(values, weights=weight) for values in below]
    ax = axes(ax, 4.8, 4.8)
    ax.plot([0, 1], [0, 1], color=NEUTRAL, linestyle=":")
    ax.plot(_LEVELS, shares, label=model.distribution_)
    ax.legend(frameon=False)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    ax.set(xlabel="level of the predicted quantile", ylabel="share of targets below it")
    return ax
