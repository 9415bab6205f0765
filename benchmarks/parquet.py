"""A user's own Parquet file, in the types that every peer takes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from .case import Data

_MAX_CLASSES = 20  # of a target of whole numbers


def read_parquet(path: str | Path) -> Any:
    import pandas as pd

    return pd.DataFrame(
        {name: _plain(c) for name, c in pd.read_parquet(path, dtype_backend="pyarrow").items()}
    )


def from_parquet(path: str, target: str) -> Data:
    """A 75/25 split. A target that is text, or has up to 20 whole values, is classes."""
    table = read_parquet(path)
    if target not in table:
        raise ValueError(f"{path} has no column {target!r}. Name one of {list(table)} with --target.")
    y = table.pop(target)
    # The peers refuse some characters in names.
    X = table.set_axis([f"x{j}" for j in range(table.shape[1])], axis=1)[y.notna()]
    X = X.replace([-np.inf, np.inf], [np.finfo(np.float32).min, np.finfo(np.float32).max])  # for XGBoost
    task, y = "regression", y.dropna().to_numpy()
    strata = np.zeros(len(y), int)
    if y.dtype.kind != "f" or (len(np.unique(y)) <= _MAX_CLASSES and (y % 1 == 0).all()):
        classes, y = np.unique(y, return_inverse=True)
        task, strata = "binary" if len(classes) == 2 else "multiclass", y
    train, test = _split(strata)
    X = X.loc[:, X.iloc[train].notna().any()]  # scikit-learn refuses a column without values
    return Data(task, X.iloc[train], y[train], X.iloc[test], y[test])


def _plain(series: Any) -> Any:
    """Numbers, decimals, dates and times as floats, and all else as categories of text."""
    import pandas as pd
    import pyarrow as pa

    column, types = pa.array(series), pa.types
    kind = column.type
    if types.is_temporal(kind):
        ticks = column.cast(f"int{kind.bit_width}").to_numpy(zero_copy_only=False).astype(np.float64)
        return ticks - np.fmin.reduce(ticks)  # some peers round to float32
    if any(
        test(kind)
        for test in (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null)
    ):
        floats = pa.float32() if kind == pa.float32() else pa.float64()
        return column.cast(floats, safe=False).to_numpy(zero_copy_only=False)
    return pd.Categorical([None if value is None else str(value) for value in column.to_pylist()])


def _split(strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A quarter of each stratum is held out. Training, and so the warm-up, starts with a row of each."""
    rows = np.random.default_rng(0).permutation(len(strata))
    by_stratum, rank = np.argsort(strata[rows], kind="stable"), np.empty(len(rows), int)
    ordered = strata[rows[by_stratum]]
    rank[by_stratum] = np.arange(len(rows)) - np.searchsorted(ordered, ordered)
    return np.concatenate([rows[rank == 0], rows[(rank > 0) & (rank % 4 != 1)]]), rows[rank % 4 == 1]
