"""Reads class labels and query ids, of any type, as numbers."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array
from ...collective.reductions import all_items, anywhere, count, merged, total, total_before
from ..containers.arrays import any_true, comparable, module_of, on_host
from ..containers.vectors import TIMES, Vector, distinct_values, join_vectors, objects
from ..sources import uploaded_vector
from .numbers import only_column, take_rows, to_numbers

_MAX_FRACTIONAL_CLASSES = 32  # more than these, and y is taken for a regression target
_MAX_COUNTED = 1 << 16  # whole labels up to this magnitude are found without a sort


def factorise(vector: Vector, name: str) -> tuple[Vector, Any]:
    """The sorted distinct values, and each row's index among them."""
    values, xp = vector.values, module_of(vector.values)
    if vector.has_missing():
        raise ValueError(f"{name} contains NaN or missing values.")
    if values.dtype.kind == "O":
        items = values.tolist()
        try:
            ordered = sorted(dict.fromkeys(items))
        except TypeError:
            ordered = sorted(dict.fromkeys(items), key=lambda item: (type(item).__name__, str(item)))
        index = {item: i for i, item in enumerate(ordered)}
        distinct, numbers = objects(ordered), np.array([index[item] for item in items], np.int64)
    else:
        distinct = xp.unique(exact := comparable(values))
        distinct, numbers = on_host(distinct).astype(values.dtype), xp.searchsorted(distinct, exact)
    each_once = vector._replace(values=distinct, missing=None, codes=None)
    return each_once, numbers if vector.codes is None else numbers[vector.codes]


def _factorise_small(vector: Vector) -> tuple[Vector, Any] | None:
    """`factorise` for the usual labels, which are small whole numbers. None for any others."""
    values, xp = vector.values, module_of(vector.values)
    if not (vector.is_plain and len(values) and values.dtype.kind in "biuf" and values.itemsize <= 8):
        return None
    numbers = values.view(np.uint8) if values.dtype == bool else values  # CuPy compiles slowly for booleans
    low, high = float(numbers.min()), float(numbers.max())
    if not -_MAX_COUNTED <= low <= high <= _MAX_COUNTED:
        return None
    whole, bits = values.astype(np.int32), f"i{values.itemsize}"  # a GPU would compare denormals as zeros
    if values.dtype.kind == "f" and any_true(whole.astype(values.dtype).view(bits) != values.view(bits)):
        return None
    whole -= int(low)
    seen = xp.zeros(int(high - low) + 1, dtype=np.bool_)
    seen[whole] = True
    seen = on_host(seen)
    distinct = (np.flatnonzero(seen) + int(low)).astype(values.dtype)
    numbers = whole if seen.all() else xp.asarray(np.cumsum(seen, dtype=np.int32) - 1)[whole]
    return vector._replace(values=distinct), numbers


def factorise_all(backend: Backend, vector: Vector, name: str) -> tuple[Vector, np.ndarray, Any]:
    """The sorted distinct values of all shards. A row's index among them is `indices[numbers]`."""
    own, numbers = _factorise_small(uploaded_vector(backend, vector)) or factorise(vector, name)
    joined, indices = factorise(merged(backend, own._replace(values=on_host(own.values)), join_vectors), name)
    return joined, indices[total_before(backend, own.n_rows) :], numbers


def as_given(distinct: Vector) -> np.ndarray:
    return distinct.times(distinct.values) if distinct.kind in TIMES else on_host(distinct.values)


def read_labels(
    backend: Backend,
    columns: list[Vector],
    kept: Array | None,
    classes: np.ndarray | None,
    text: np.dtype | None,
) -> tuple[Array, np.ndarray]:
    """Class numbers as float64 (columns, kept rows), and the classes, which are learnt here if None.

    A label that is none of the given classes gets -1. `text` is the type of y if it is an array of text.
    """
    if len(columns) > 1:
        return _read_multilabel(backend, columns, kept, classes)
    joined, indices, numbers = factorise_all(backend, take_rows(backend, columns[0], kept), "y")
    distinct, n_rows = as_given(joined), total(backend, len(numbers))
    if distinct.dtype.kind == "f":
        if np.isinf(distinct).any():
            raise ValueError("y contains infinity.")
        if (
            classes is None
            and (distinct % 1).any()
            and len(distinct) > min(_MAX_FRACTIONAL_CLASSES, max(n_rows // 2, 2))
        ):
            raise ValueError(
                f"Unknown label type: continuous. y has {len(distinct):,} distinct values, not all whole "
                "numbers. Use a regressor, or give the labels as text."
            )
    if classes is None:
        classes = distinct.astype(distinct.dtype.newbyteorder("=") if text is None else text)
    else:
        index = {label: i for i, label in enumerate(classes)}
        indices = np.array([index.get(label, -1) for label in distinct])[indices]
    return backend.asarray(module_of(numbers).asarray(indices, np.float64)[numbers][None, :]), classes


def _read_multilabel(
    backend: Backend, columns: list[Vector], kept: Array | None, classes: np.ndarray | None
) -> tuple[Array, np.ndarray]:
    xp, target = backend.xp, to_numbers(backend, columns, kept, "y, with several columns,")
    negative = -1 if anywhere(backend, target == -1) else 0
    if not xp.all((target == negative) | (target == 1) | xp.isnan(target)):
        raise ValueError(
            "With several columns, y must hold only 0 and 1 (or -1 and 1), one column per label."
        )
    if classes is None:
        own = {column.values.dtype for column in columns if column.n_rows}
        whole = np.result_type(*set(all_items(backend, own)))
        classes = np.array([negative, 1], np.int64 if whole.kind == "f" else whole)
    return xp.where(target == negative, 0.0, target), classes


def check_unseen_labels(backend: Backend, target: Array, training: bool) -> bool:
    """Whether some labels are none of the classes. Only some rows of an evaluation set may have those."""
    unseen = count(backend, target[0, :] == -1)
    if not unseen:
        return False
    if training or unseen == total(backend, target.shape[1]):
        where = (
            "y has labels that the earlier fit" if training else "All labels of an eval_set are ones that y"
        )
        raise ValueError(f"{where} did not have among its classes.")
    warnings.warn(
        f"{unseen:,} rows of an eval_set have labels that y lacks, and are not scored.", stacklevel=2
    )
    return True


def read_queries(backend: Backend, columns: list[Vector], kept: Array | None) -> Array:
    """Int64 (kept rows,): the rank of each row's id among this shard's distinct ones."""
    ids = take_rows(backend, only_column(columns, "qid"), kept)
    return backend.asarray(factorise(ids, "qid")[1].astype(np.int64))


def check_whole_queries(backend: Backend, partitions: list[Vector]) -> None:
    """`partitions` has the query ids of each of this shard's."""
    ids = join_vectors(all_items(backend, map(distinct_values, partitions)))
    distinct, numbers = factorise(ids, "qid")
    if len(split := as_given(distinct)[np.bincount(numbers) > 1]):
        raise ValueError(
            f"Each query must lie within one partition, but {len(split):,} do not, such as qid {split[0]}. "
            "Partition the rows by query first, for example with frame.shuffle(on='qid')."
        )
