"""Dataframes as tables."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from .table import Table, plain_names
from .vectors import is_missing

_FEW_CELLS = 1 << 16  # a frame this small may be copied whole, which is quicker than going by column


def _is_one_array(frame: Any) -> bool:
    """Whether `to_numpy` gives a view."""
    return np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:, 0].to_numpy())


def pandas_table(frame: Any) -> Table:
    import pandas as pd

    names, dtypes = plain_names(frame.columns.tolist()), frame.dtypes.tolist()
    series: list[Any] = []

    def column(j: int) -> Any:
        if not series:
            series.extend(values for _, values in frame.items())
        return series[j]

    def only_row() -> list[Any]:
        if any(isinstance(d, pd.CategoricalDtype) and len(d.categories) > 100 for d in dtypes):
            row = frame.iloc[0]  # `to_numpy` would convert every category
            if row.dtype == object:  # so nothing was cast
                return row.tolist()
        return frame.to_numpy(object)[0].tolist()

    table = Table(frame.shape, column, names, only_row=only_row)
    if all(isinstance(d, np.dtype) for d in dtypes) and len(set(dtypes)) == 1 and dtypes[0].kind in "biuf":
        if frame.size < _FEW_CELLS or _is_one_array(frame):
            table.dense = frame.to_numpy()
        return table
    in_sparse = [
        isinstance(d, pd.SparseDtype)
        and d.kind in "biuf"
        and not is_missing(d.fill_value)
        and d.fill_value == 0
        for d in dtypes
    ]
    if 2 * sum(in_sparse) > len(dtypes):
        table.in_sparse = np.array(in_sparse)
        arrays = [column(j).array for j in np.flatnonzero(in_sparse).tolist()]
        counts = np.zeros(len(dtypes) + 1, np.int64)
        counts[1:][table.in_sparse] = [len(a.sp_values) for a in arrays]
        values = np.concatenate([a.sp_values for a in arrays])
        rows = np.concatenate([a.sp_index.to_int_index().indices for a in arrays])
        table.sparse = scipy.sparse.csc_array((values, rows, np.cumsum(counts)), frame.shape).tocsr()
    return table
