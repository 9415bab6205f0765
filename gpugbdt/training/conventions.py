"""The rules of another library that a ported estimator follows, where they depend on the table."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from ..backends.tables import Array
from ..collective.reductions import anywhere, count
from ..data import Prepared
from ..data.schema import Schema
from ..losses.links import Link
from .constraints import interaction_groups
from .objective import Objective

_LIBRARIES = (None, "xgboost", "lightgbm", "sklearn")


@dataclass(frozen=True)
class Conventions:
    """The `conventions` parameter. The defaults are gpugbdt's own rules."""

    library: str | None = None
    first_score: float | None = None  # raw; None is the best constant
    # Of the second of two classes. "balanced" is the ratio of their counts.
    scale_pos_weight: float | str = 1.0
    # Whether XGBoost's objective is that of 3.5, or for quantiles 3.4: see `as_in_source`.
    revised_objective: bool = False
    first_metric_only: bool = False  # LightGBM's. The port lists that metric last
    # scikit-learn's early stopping, on a share of the training rows, if there are more than `stops_above`.
    n_iter_no_change: int | None = None
    validation_fraction: float = 0.1
    stops_above: int = 0

    @classmethod
    def of(cls, given: Any) -> Conventions:
        names = [field.name for field in fields(cls)]
        if not isinstance(given, Mapping | None) or not set(given or ()) <= set(names):
            raise ValueError(f"conventions must be None or a dict with keys among {names}, not {given!r}.")
        self = cls(**given or {})
        valid = {
            "library": self.library in _LIBRARIES,
            "first_score": self.first_score is None or _between(self.first_score, -math.inf),
            "scale_pos_weight": self.scale_pos_weight == "balanced" or _between(self.scale_pos_weight, 0),
            "n_iter_no_change": self.n_iter_no_change is None or _between(self.n_iter_no_change, 0),
            "validation_fraction": _between(self.validation_fraction, 0, 1),
            "stops_above": _between(self.stops_above, -1),
        }
        for name in valid:
            if not valid[name]:
                raise ValueError(f"{name} cannot be {getattr(self, name)!r} in conventions.")
        return self

    def columns(self, share: float, among: int) -> int:
        """How many columns a share of them is."""
        if self.library == "lightgbm":
            return max(1, int(share * among + 0.5))
        if self.library == "sklearn":
            return math.ceil(share * among)
        return max(1, int(share * among + 1e-9))

    def interaction_groups(self, schema: Schema, given: Any) -> np.ndarray:
        """Columns that no group lists are unused in LightGBM, and form one more group in scikit-learn."""
        words = interaction_groups(schema, given)
        if self.library not in ("lightgbm", "sklearn") or given is None or not len(given):
            return words
        listed = np.packbits(np.arange(64 * words.shape[1]) < len(given), bitorder="little").view(np.int64)
        unlisted = ~(words & listed).any(axis=1, keepdims=True)
        return np.where(unlisted, ~listed if self.library == "sklearn" else 0, words)

    def weighted(self, objectives: list[Objective], data: Prepared) -> list[Objective]:
        """The training set's objective and the evaluation sets', with the source's weights."""
        train, *held_out = objectives
        if (factor := self._positive_factor(train)) is not None:
            train = replace(train, weight=factor if train.weight is None else train.weight * factor)
        if self.library == "lightgbm" and data.class_factors is not None and not data.options.shared:
            held_out = [_without_class_weights(one, data.class_factors) for one in held_out]
        return [train, *held_out]

    def _positive_factor(self, train: Objective) -> Array | None:
        """Each row's factor from `scale_pos_weight`, which the sources ignore with over two classes."""
        if self.scale_pos_weight == 1 or train.loss.link is not Link.LOGISTIC:
            return None
        if train.n_outputs > 1:
            raise ValueError("scale_pos_weight needs a y of one column. With several, use sample_weight.")
        xp, positive = train.backend.xp, train.target[0, :] == 1
        weight, ones = self.scale_pos_weight, xp.ones(train.n_rows, dtype=xp.float64)
        if isinstance(weight, str):  # LightGBM raises the weight of the rarer class
            yes, no = count(train.backend, positive), count(train.backend, ~positive)
            return xp.where(positive, ones * (max(yes, no) / max(yes, 1)), max(yes, no) / max(no, 1))
        return xp.where(positive, ones * float(weight), 1.0)

    def first_scores(self, train: Objective) -> np.ndarray:
        if self.library in ("xgboost", "lightgbm") and train.offset is not None:
            return np.zeros(train.n_outputs)  # their offset replaces the intercept
        if self.first_score is not None:
            return np.full(train.n_outputs, float(self.first_score))
        factor = self._positive_factor(train)
        if factor is not None and self.library == "lightgbm":
            return replace(train, weight=train.weight / factor).first_scores()
        if factor is not None and self.library == "xgboost" and not self.revised_objective:
            return np.array([4.0 * train.mean(0, train.target[0, :]) - 2.0])  # one Newton step from 0
        return train.first_scores()

    def patience(self, n_rows: int) -> int | None:
        return self.n_iter_no_change if n_rows > self.stops_above else None

    def deciding(self, train: Objective, held_out: Sequence[Objective], n_metrics: int) -> list[int]:
        """Which curves can stop the fit, numbered by evaluation set and then by metric."""
        if self.library != "lightgbm":
            return [-1]
        sets = [number for number, one in enumerate(held_out) if not _same_targets(one, train)]
        metrics = [n_metrics - 1] if self.first_metric_only else range(n_metrics)
        return [number * n_metrics + metric for number in sets for metric in metrics] or [-1]


def _between(value: Any, low: float, high: float = math.inf) -> bool:
    return isinstance(value, Real) and low < float(value) < high


def _without_class_weights(rows: Objective, factors: np.ndarray) -> Objective:
    backend, xp = rows.backend, rows.backend.xp
    factor = xp.take(backend.asarray(factors), xp.astype(rows.target[0, :], xp.int64))
    return replace(rows, weight=(1.0 if rows.weight is None else rows.weight) / factor)


def _same_targets(a: Objective, b: Objective) -> bool:
    """Recognises the training set among the evaluation sets, on every shard alike."""
    differs = a.target != b.target if a.n_rows == b.n_rows else a.backend.xp.asarray([True])
    return not anywhere(a.backend, differs)
