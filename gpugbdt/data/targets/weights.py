"""Reads `sample_weight`, applies `class_weight`, and drops the rows that they leave at zero."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array
from ...collective.reductions import anywhere, fixed_point_scale, fixed_point_sums, peak, total, weighted_mean
from ..containers.vectors import Vector
from .numbers import only_column, to_numbers

MAX_WEIGHT = 1e50  # with the limit on targets, sums of weighted squares neither overflow nor vanish


def read_weights(backend: Backend, columns: list[Vector] | None) -> Array | None:
    """Float64 (rows,), as given."""
    if columns is None:
        return None
    xp, column = backend.xp, only_column(columns, "sample_weight")
    weight = to_numbers(backend, [column], None, "sample_weight")[0, :]
    if not xp.all(xp.isfinite(weight)):
        raise ValueError("sample_weight contains NaN, missing values or infinity.")
    if xp.any(weight < 0):
        raise ValueError("sample_weight contains negative weights.")
    return weight


def positive_rows(
    backend: Backend, weight: Array | None, kept: Array | None, name: str
) -> tuple[Array | None, Array | None]:
    """Narrow the `kept` rows, and their `weight`, to those whose weight is above zero."""
    xp = backend.xp
    if weight is not None and not anywhere(backend, weight > 0):
        raise ValueError(f"{name} gives every row a weight of zero; at least one must be above zero.")
    if weight is None or xp.all(weight > 0):
        return weight, kept
    positive = xp.nonzero(weight > 0)[0]
    return xp.take(weight, positive), positive if kept is None else xp.take(kept, positive)


def scaled_weights(backend: Backend, weight: Array | None, ported: bool = False) -> Array | None:
    """Unless `ported`, with a mean of at least 1, since penalties count in rows. None if all are 1."""
    if weight is None:
        return None
    largest = peak(backend, weight)
    if largest > MAX_WEIGHT:
        raise ValueError(f"The largest sample_weight is {largest:.3g}; the limit is {MAX_WEIGHT:g}.")
    if largest < 1 and not ported:  # equal weights become exactly 1
        weight = weight / largest
    mean = weighted_mean(backend, weight, None)
    if mean < 1 and not ported:
        weight = weight / mean
    return weight if anywhere(backend, weight != 1) else None


def class_factors(
    backend: Backend, class_weight: Any, classes: np.ndarray, target: Array, weight: Array | None
) -> np.ndarray:
    """Each class's factor from `class_weight`."""
    xp = backend.xp
    if target.shape[0] > 1:
        raise ValueError("class_weight needs a y of one column. With several labels, use sample_weight.")
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = xp.ones_like(target[0, :]) if weight is None else weight / peak(backend, weight)
        scale = fixed_point_scale(total(backend, share.shape[0]))
        share = xp.ceil(share * scale) / scale  # so that no weight rounds to zero
        mass = fixed_point_sums(backend, share, scale, xp.astype(target[0, :], xp.int32), len(classes))
        return mass.sum() / np.count_nonzero(mass) / np.maximum(mass, 1)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict by label, not {class_weight!r}.")
    if not all(isinstance(factor, Real) and 0 <= float(factor) < np.inf for factor in class_weight.values()):
        raise ValueError(f"class_weight must hold finite numbers of at least 0, not {class_weight!r}.")
    # A fold may lack a listed class. An unknown key beside an unlisted class, though, is a misspelt label.
    unseen = set(class_weight) - set(classes)
    if unseen and not all(label in class_weight for label in classes):
        raise ValueError(f"class_weight has labels that are not among the classes {classes}: {unseen}.")
    return np.array([class_weight.get(label, 1.0) for label in classes], np.float64)


def weigh_classes(
    backend: Backend, factors: np.ndarray, target: Array, weight: Array | None, kept: Array | None
) -> tuple[Array, Array | None, Array | None]:
    """Multiply weights by their class's factor, which is 0 for an unseen label. Drops rows left at 0."""
    xp = backend.xp
    factor = xp.take(backend.asarray(np.append(0.0, factors)), xp.astype(target[0, :] + 1, xp.int64))
    weight = factor if weight is None else weight * factor
    target = xp.take(target, xp.nonzero(weight > 0)[0], axis=1)
    return target, *positive_rows(backend, weight, kept, "class_weight")
