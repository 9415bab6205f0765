"""The input's own values, which an explanation keeps for display."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backends.tables import Array
from ..data import TIMES, find_columns, objects, open_table
from ..data.schema import Schema


def input_values(X: Any, schema: Schema) -> Array:
    """A copy of the model's columns of `X`, as `Explanation.data`."""
    table = open_table(X)
    xp, indices = table.module, find_columns(table, schema, "the model")
    if table.dense is not None and not isinstance(table.dense, np.ma.MaskedArray):
        in_order = isinstance(indices, range)
        return (table.dense if in_order else table.dense[:, indices]).astype(np.float64, copy=in_order)
    if table.in_sparse is not None and table.in_sparse.all():
        return table.sparse.toarray()[:, list(indices)].astype(np.float64, copy=False)
    vectors = [table.vector(index) for index in indices]
    numeric = all(vector.kind == "number" for vector in vectors)
    data = xp.empty((table.shape[0], len(indices)), np.float64 if numeric else object)
    for j, vector in enumerate(vectors):
        if numeric:
            vector = vector.decoded()
            data[:, j] = xp.where(vector.absent(), np.nan, vector.values)
            continue
        values = (
            objects(vector.times(vector.values)) if vector.kind in TIMES else vector.values.astype(object)
        )
        values[vector.absent()] = None
        data[:, j] = values if vector.codes is None else np.append(values, objects([None]))[vector.codes]
    return data
