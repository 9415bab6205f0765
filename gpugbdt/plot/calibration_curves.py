"""The calibration of predicted probabilities and distributions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..data import computed, off_gpu
from .canvas import NEUTRAL, axes, draws, legend, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVELS = np.linspace(0.0, 1.0, 101)
_BINS = 10  # of predicted probability, with equally many rows


@draws
def calibration(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, ax: Axes | None = None
) -> Axes:
    """Observed against predicted shares, for a classifier or a distribution. Calibrated is the diagonal.

    Use rows that the fit did not see.
    """
    if hasattr(model, "predict_distribution"):
        shares = _shares_below(model, X, y, sample_weight, offset)
        curves = {model.distribution_: (_LEVELS, shares)}
        names = {"xlabel": "level of the predicted quantile", "ylabel": "share of targets below it"}
    elif hasattr(model, "predict_proba"):
        curves = _reliability_curves(model, X, y, sample_weight, offset)
        names = {"xlabel": "predicted probability", "ylabel": "observed share"}
    else:
        kind = type(model).__name__
        raise ValueError(f"model must be a classifier or a GBDTDistributionRegressor, not a {kind}.")
    ax = axes(ax, 4.8, 4.8)
    ax.plot([0, 1], [0, 1], color=NEUTRAL, linestyle=":")
    lines = [ax.plot(*curve, marker="o" if len(curve[0]) <= _BINS else None)[0] for curve in curves.values()]
    legend(ax, lines, list(map(shown, curves)))
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", **names)
    return ax


def _shares_below(model: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> list[float]:
    """For each level. A count spans a range of levels, and is spread evenly over them."""
    distribution, y, weight = model._with_targets(X, y, sample_weight, offset)
    high = distribution.cdf(y)
    width = distribution.pmf(y) if hasattr(distribution.dist, "pmf") else np.zeros_like(high)
    with np.errstate(all="ignore"):
        below = (np.where(level >= high, 1.0, np.fmax(1 - (high - level) / width, 0.0)) for level in _LEVELS)
        return [np.average(values, weights=weight) for values in below]


def _reliability_curves(model: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> dict[Any, Any]:
    """By class or label: the mean probability and the observed share in each bin. Two classes need one."""
    chances = model.predict_proba(computed(X), **({} if offset is None else {"offset": computed(offset)}))
    if isinstance(chances, list):  # a forest gives a pair of columns for each label
        chances = np.stack([pair[:, 1] for pair in chances], axis=1)
    chances, y, classes = off_gpu(chances), np.asarray(off_gpu(computed(y))), model._classes
    if len(y) != len(chances) or not np.isin(y, classes).all():
        raise ValueError("y must hold one of the model's classes for each row of X.")
    weight = np.ones(len(y)) if sample_weight is None else np.asarray(off_gpu(sample_weight), float)
    if model._multilabel:
        pairs = {f"label {k}": (column, y[:, k] == classes[-1]) for k, column in enumerate(chances.T)}
    else:
        pairs = {c: (chances[:, k], y.ravel() == c) for k, c in enumerate(classes) if k or len(classes) != 2}
    curves = {}
    for name, (chance, observed) in pairs.items():
        bins = np.searchsorted(np.quantile(chance, np.arange(1, _BINS) / _BINS), chance)
        mass, *sums = (np.bincount(bins, weight * values) for values in (1.0, chance, observed))
        curves[name] = [total[mass > 0] / mass[mass > 0] for total in sums]
    return curves
