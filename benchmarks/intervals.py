"""Prediction intervals beside constant-width ones, on public tables."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from sklearn.model_selection import train_test_split

from gpugbdt import GBDTIntervalRegressor, GBDTRegressor

from .case import Data
from .quality import Settings, label, row
from .tables import Table, load

_COVERAGE = 0.9


def _coverage_and_width(data: Data, device: str) -> tuple[float, float]:
    """The width is relative to split-conformal intervals around the default regressor."""
    low, high = (
        GBDTIntervalRegressor(coverage=_COVERAGE, device=device)
        .fit(data.X, data.y)
        .predict_interval(data.X_test)
        .T
    )
    X, X_held, y, y_held = train_test_split(data.X, data.y, test_size=0.2, random_state=0)
    errors = np.sort(np.abs(GBDTRegressor(device=device).fit(X, y).predict(X_held) - y_held))
    radius = errors[math.ceil((len(errors) + 1) * _COVERAGE) - 1]
    return np.mean((low <= data.y_test) & (data.y_test <= high)), np.mean(high - low) / (2 * radius)


def lines(tables: dict[str, Table], settings: Settings) -> Iterator[str]:
    yield "| table | test rows | coverage, % | width / constant width |"
    yield "|---|--:|--:|--:|"
    means = []
    for name in (name for name, table in tables.items() if table.task == "regression"):
        splits = [load(tables[name], seed, settings.rows) for seed in range(settings.splits)]
        means.append(np.mean([_coverage_and_width(data, settings.device) for data in splits], axis=0))
        coverage, width = means[-1]
        yield row(label(name), f"{len(splits[0].y_test):,}", f"{100 * coverage:.1f}", f"{width:.3f}")
    coverage, width = np.mean(means, axis=0)
    yield f"| **mean** | | **{100 * coverage:.1f}** | **{width:.3f}** |"
