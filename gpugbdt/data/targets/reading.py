"""Reads a set's targets, weights, offsets and queries, for its rows of positive weight."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array
from ..containers.vectors import Vector
from .labels import check_unseen_labels, read_labels, read_queries
from .numbers import check_not_all_missing, checked_numbers
from .times import Times, checked_times
from .weights import class_factors, positive_rows, read_weights, scaled_weights, weigh_classes


class Targets(NamedTuple):
    """The arrays are as in `Rows`, and the rest as in `Prepared`."""

    target: Array
    weight: Array | None
    offset: Array | None
    query: Array | None
    kept: Array | None
    classes: np.ndarray | None
    class_factors: np.ndarray | None
    times: Times | None = None


class Labelling(NamedTuple):
    """How to read a y that holds classes."""

    classes: np.ndarray | None  # None to learn them
    class_weight: Any
    text: np.dtype | None  # y's type, if it is an array of text


def read_targets(
    backend: Backend, columns: dict[str, list[Vector]], labelling: Labelling | None, train: Targets | None,
    censored: bool = False, ported: bool = False,
) -> Targets:  # fmt: skip
    """`train` is None for the training set. Each of `columns` is dropped once it is converted.

    For `censored` times, the target is 1 for an event, until the caller has the rows' log-rank scores.
    """
    classes, factors = (train.classes, train.class_factors) if train else (None, None)
    weight = read_weights(backend, columns.pop("sample_weight", None))
    weight, kept = positive_rows(backend, weight, None, "sample_weight")
    times = None
    if censored:
        times = checked_times(backend, columns.pop("y"), kept, "An eval_set's y" if train else "y")
        if train and train.times and times.in_days != train.times.in_days:
            raise ValueError("y and each eval_set's y must all hold numbers, or all hold durations.")
        target = backend.xp.astype(times.event, backend.xp.float64)[None, :]
    elif labelling:
        classes = classes if train else labelling.classes
        target, classes = read_labels(backend, columns.pop("y"), kept, classes, labelling.text)
        has_unseen = check_unseen_labels(backend, target, training=not train)
        if not train and labelling.class_weight is not None:
            factors = class_factors(
                backend, labelling.class_weight, classes, target, None if ported else weight
            )
        if has_unseen or factors is not None:
            by_class = np.ones(len(classes)) if factors is None else factors
            target, weight, kept = weigh_classes(backend, by_class, target, weight, kept)
    else:
        target = checked_numbers(backend, columns.pop("y"), kept, "y", gaps=True)
    if not train:
        check_not_all_missing(backend, target)
    weight = scaled_weights(backend, weight, ported)
    offset = checked_numbers(backend, columns.pop("offset"), kept, "offset") if "offset" in columns else None
    query = read_queries(backend, columns.pop("qid"), kept) if "qid" in columns else None
    if train and target.shape[0] != train.target.shape[0]:
        raise ValueError(f"An eval_set's y has {target.shape[0]} columns, but y has {train.target.shape[0]}.")
    if train and offset is None and train.offset is not None:
        raise ValueError("The training rows have an offset, so each eval_set needs one too.")
    return Targets(target, weight, offset, query, kept, classes, factors, times)
