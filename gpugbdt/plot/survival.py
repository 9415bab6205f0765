"""The curves of a survival model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends.devices import choose_backend
from ..data import computed, off_gpu, read_columns, read_curve_times, read_times
from ..data.targets.labels import as_given, factorise_all
from ..data.targets.numbers import only_column
from .canvas import NEUTRAL, axes, draws, legend, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..estimators.survival import GBDTSurvival

_MOST_CURVES = 10  # as many as there are colours
_RISK_GROUPS = ("lowest", "second", "third", "highest")
_POINTS = 200


@draws
def survival_curves(
    model: GBDTSurvival, X: Any, y: Any = None, *, by: Any = None, times: Any = None, ax: Axes | None = None
) -> Axes:
    """The curve of each of up to ten rows, or else the mean curve of each quarter of the risks."""
    curves, host = model._curves, choose_backend("portable")
    risk = off_gpu(model.predict(computed(X)))
    if times is None:
        times = np.union1d(np.linspace(0, curves.times[-2], _POINTS), curves.times[1:-1])
    else:
        times = np.sort(read_curve_times(times, model.time_unit_ is not None))
    names, group = _groups(risk, off_gpu(by))
    seen = None if y is None else read_times(host, y, None, len(risk))[0]
    if seen and seen.in_interval.any():
        raise ValueError("Kaplan and Meier's estimate needs exact or right-censored times. Leave y out.")
    ax, levels, lines = axes(ax, 6.4, 4), curves.levels_at(times), []
    for number in range(len(names)):
        # Evenly spaced ranks give the mean to a thousandth, however many rows there are.
        own = np.sort(risk[group == number])
        own = own[(2 * np.arange(n := min(len(own), 1000)) + 1) * len(own) // (2 * n)]
        lines += ax.plot(times, curves.survival(host, own, levels).mean(axis=0))
        if seen:
            steps = _kaplan_meier(seen.lower[group == number], seen.event[group == number])
            ax.step(*steps, where="post", color=lines[-1].get_color(), linestyle=":")
    if seen:
        lines, names = lines + ax.plot([], [], ":", color=NEUTRAL), [*names, "Kaplan-Meier"]
    legend(ax, lines, names)
    ax.set(xlabel=model.time_unit_ or "time", ylabel="chance of no event yet", ylim=(0, 1.02))
    ax.set_xlim(0, times[np.isfinite(times)].max(initial=0) or None)
    return ax


def _groups(risk: np.ndarray, by: Any) -> tuple[list[str], np.ndarray]:
    """Their names, and each row's."""
    if by is not None:
        labels = only_column(read_columns(by, len(risk), "by", keep_objects=True), "by")
        distinct, places, numbers = factorise_all(choose_backend("portable"), labels, "by")
        if distinct.n_rows > _MOST_CURVES:
            raise ValueError(f"by has {distinct.n_rows:,} different labels; the limit is {_MOST_CURVES}.")
        return list(map(shown, as_given(distinct))), np.asarray(places)[numbers]
    if len(risk) <= _MOST_CURVES:
        return [f"row {row}" for row in range(len(risk))], np.arange(len(risk))
    used, group = np.unique(
        np.digitize(risk, np.quantile(risk, [0.25, 0.5, 0.75]), True), return_inverse=True
    )
    return [f"{_RISK_GROUPS[k]} quarter of risks" for k in used] if len(used) > 1 else ["all rows"], group


def _kaplan_meier(time: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.stats import CensoredData, ecdf  # slow to import

    estimate = ecdf(CensoredData.right_censored(time, ~event)).sf
    return np.r_[0, estimate.quantiles], np.r_[1, estimate.probabilities]
