"""Plots of what a fit recorded."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .canvas import LITERAL, LOWERS, NEUTRAL, axes, draws, label_rows, largest, legend, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..estimators.base import ForestEstimator


@draws
def learning_curves(model: ForestEstimator, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """One metric after each round on each evaluation set, or else for each candidate of the search."""
    model._check_fitted()
    history, best = dict(getattr(model, "evals_result_", {})), {}
    searches = [] if history else getattr(model, "validation_", [])
    for target, search in enumerate(searches):
        for one in search["candidates"]:
            name = one["candidate"] + f", target {target}" * (len(searches) > 1)
            history[name], best[name] = {search["metric"]: one["curve"]}, one["rounds"] - 1
    metrics = list(dict.fromkeys(name for curves in history.values() for name in curves))
    if not metrics:
        raise ValueError(
            "The model has no learning curves. Pass eval_set to fit, or leave n_estimators='auto'."
        )
    metric = metrics[0] if metric is None else metric
    if metric not in metrics:
        raise ValueError(f"metric must be one of {metrics}, not {metric!r}.")
    ax = axes(ax, 6.4, 4)
    curves = {shown(name): curves[metric] for name, curves in history.items() if metric in curves}
    lines = [ax.plot(values, marker="o" if len(values) == 1 else None)[0] for values in curves.values()]
    labels = list(curves)
    if best:  # each candidate has its own best round
        for line, best_round in zip(lines, best.values(), strict=True):
            line.set(marker="o", markevery=[best_round])
    elif model.best_iteration_ < max(map(len, curves.values())) - 1:
        lines.append(ax.axvline(model.best_iteration_, color=NEUTRAL, linestyle=":"))
        labels.append(f"best round: {model.best_iteration_}")
    legend(ax, lines, labels)
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("round")
    ax.set_ylabel(shown(metric), **LITERAL)
    return ax


@draws
def importance(model: ForestEstimator, *, max_features: int | None = 20, ax: Axes | None = None) -> Axes:
    """`feature_importances_`: the columns with the largest shares of the splits' total gain."""
    shares, names = model.feature_importances_, model.schema_.names
    order = largest(shares, max_features)
    ax = axes(ax, 7, 1 + 0.3 * len(order))
    bars = ax.barh(np.arange(len(order)), shares[order], color=LOWERS)
    ax.bar_label(bars, [f"{share:.3f}" for share in shares[order]], padding=3, fontsize="small")
    label_rows(ax, [shown(names[j]) for j in order])
    ax.set_xlim(0, 1.15 * shares.max() or 1)
    ax.set_xlabel("share of total gain")
    return ax
