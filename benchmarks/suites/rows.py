"""1,000 calls of `predict_proba` with one row each, so the milliseconds are microseconds for a row."""

from __future__ import annotations

from functools import partial
from typing import Any

import pandas as pd

from ..case import Case, Data, row_by_row
from ..peers import matched
from ..workloads import Shape, synthetic

_CALLS = 1000


def _data(form: str) -> Data:
    data = synthetic(Shape(20_000, 20, "binary"))
    rows, data.y_test = data.X_test[:_CALLS, None], data.y_test[:_CALLS]
    if form == "array":
        data.X_test = rows
        return data
    data.X = pd.DataFrame(data.X).add_prefix("x")
    frames = [pd.DataFrame(row, columns=data.X.columns) for row in rows]
    data.X_test = frames if form == "frame" else [frame.iloc[0].to_dict() for frame in frames]
    return data


def _framed(row: Any) -> Any:
    """The peers take no dict."""
    return pd.DataFrame([row]) if isinstance(row, dict) else row


def cases(device: str) -> list[Case]:
    contenders = {
        name: row_by_row(fit) if name == "gpugbdt" else row_by_row(fit, _framed)
        for name, fit in matched(device).items()
    }
    return [Case(form, partial(_data, form), contenders) for form in ("array", "frame", "dict")]
