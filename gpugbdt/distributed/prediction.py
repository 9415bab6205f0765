"""Predictions for a Dask collection, as a lazy collection with the same partitions."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import dask
import dask.array
import numpy as np

from ..data import find_columns, is_dask, open_table


def lazily(model: Any, method: Callable[..., Any], X: Any, options: dict[str, Any]) -> Any:
    """Apply `method` by partition. An array gives an array, and a frame a series or frame with its index."""
    model._check_fitted()
    offset = options.pop("offset", None) if "offset" in method.__code__.co_varnames else None
    is_array = isinstance(X, dask.array.Array)
    if X.ndim != 2:
        raise ValueError(f"X must be a table of rows and columns, but has {X.ndim} dimension(s).")
    if not is_array or np.isfinite(X.shape[1]):
        empty = np.empty((0, X.shape[1])) if is_array else X._meta
        find_columns(open_table(empty, may_be_empty=True), model.schema_, type(model).__name__)
    if offset is not None and is_array and not is_dask(offset):
        offset = dask.array.from_array(np.asarray(offset))
    if offset is not None and not (is_dask(offset) and isinstance(offset, dask.array.Array) == is_array):
        raise ValueError(
            "offset must be a Dask array if X is one, and a Dask series or frame if X is a frame."
        )

    # A row of missing values, which every model takes, shows the shape and type of the result.
    probe = copy.copy(model)
    probe.device = "portable"
    example = method(probe, np.full((1, model.n_features_in_), np.nan), **options)
    sent = copy.copy(model)  # so a later fit does not change these predictions
    sent.n_jobs = model.n_jobs or 1  # Dask already runs partitions in parallel
    vars(sent).pop("callbacks", None)
    shared, build = dask.delayed(sent, traverse=False, pure=False), _array if is_array else _frame
    columns = [X] if offset is None else [X, offset]

    def collection(empty: np.ndarray, item: int | None) -> Any:
        return build(
            functools.partial(_of_partition, method.__name__, options, empty, item), empty, shared, *columns
        )

    if isinstance(example, list):
        return [collection(one[:0], item) for item, one in enumerate(example)]
    return collection(example[:0], None)


def _of_partition(
    name: str, options: dict[str, Any], empty: np.ndarray, item: int | None, model: Any, X: Any, *offset: Any
) -> Any:
    if not X.shape[0]:
        return np.asarray(empty, like=X) if hasattr(X, "__cuda_array_interface__") else empty
    result = getattr(model, name)(X, **options, **({"offset": offset[0]} if offset else {}))
    return result if item is None else result[item]


def _array(predict: Callable[..., Any], empty: np.ndarray, model: Any, X: Any, *offset: Any) -> Any:
    arguments = [model, None, X, "ij"]
    if offset:
        known = np.isfinite([X.shape[0], offset[0].shape[0]]).all()
        arguments += [offset[0].rechunk({0: X.chunks[0]}) if known else offset[0], "il"[: offset[0].ndim]]
    on_gpu = hasattr(X._meta, "__cuda_array_interface__") and empty.dtype.kind in "biuf"
    return dask.array.blockwise(
        predict, "ik"[: empty.ndim], *arguments, new_axes=dict(zip("k", empty.shape[1:], strict=False)),
        concatenate=True, meta=np.asarray(empty, like=X._meta) if on_gpu else empty,
    )  # fmt: skip


def _frame(predict: Callable[..., Any], empty: np.ndarray, model: Any, X: Any, *offset: Any) -> Any:
    function = functools.partial(_frame_partition, predict)
    return X.map_partitions(function, model, *offset, meta=_indexed(empty, X._meta), enforce_metadata=False)


def _frame_partition(predict: Callable[..., Any], X: Any, model: Any, *offset: Any) -> Any:
    return _indexed(predict(model, X, *offset), X)


def _indexed(values: np.ndarray, frame: Any) -> Any:
    kind = type(frame) if values.ndim == 2 else type(frame.iloc[:, 0])
    return kind(values, index=frame.index)
