"""Reads what a boosted fit is given besides its training rows: evaluation sets and callbacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..data import Dataset, RawData
from ..training.observers import History


def given_sets(training: RawData, eval_set: Any, **columns: Any) -> list[RawData]:
    """The training set and the evaluation sets. `columns` lists, by field, an entry for each of those."""
    entries = [] if eval_set is None else eval_set
    if _is_set(entries) and (isinstance(entries, Dataset) or not _is_set(entries[1])):
        entries = [entries]
        columns = {k: v if v is None or _lists_one(v) else [v] for k, v in columns.items()}
    if not isinstance(entries, list | tuple) or not all(map(_is_set, entries)):
        raise ValueError("eval_set must be (X, y), (X, y, sample_weight), a Dataset, or a list of those.")
    sets = [RawData(entry, None) if isinstance(entry, Dataset) else RawData(*entry) for entry in entries]
    for name, values in columns.items():
        if values is None and (
            getattr(training, name) is None or all(isinstance(e, Dataset) for e in entries)
        ):
            continue
        if not isinstance(values, list | tuple) or len(values) != len(sets):
            raise ValueError(
                f"eval_{name} must be a list with one {name} for each of the {len(sets)} eval_set(s)."
            )
        sets = [one._replace(**{name: value}) for one, value in zip(sets, values, strict=True)]
    return [training, *sets]


def _is_set(entry: Any) -> bool:
    """Whether it could be one evaluation set, which starts with a table."""
    if not isinstance(entry, list | tuple):
        return isinstance(entry, Dataset)
    return len(entry) in (2, 3) and not (np.isscalar(entry[0]) or isinstance(entry[0], Dataset))


def _lists_one(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) == 1 and not np.isscalar(values[0])


class RoundState(NamedTuple):
    """What a callback is given after each round."""

    iteration: int  # of the round just finished, from 0
    evals_result: History
    model: Callable[[], Any]  # returns a fitted copy of the estimator as it stands


def joined_callbacks(callbacks: Any) -> Callable[..., bool] | None:
    """One function of the `RoundState`'s fields, which says whether to stop. None if there are none."""
    listed = (
        list(callbacks) if isinstance(callbacks, list | tuple) else [] if callbacks is None else [callbacks]
    )
    if any(str(getattr(one, "__module__", "")).startswith(("lightgbm.", "xgboost.")) for one in listed):
        raise ValueError(
            "LightGBM's and XGBoost's callbacks cannot be used. Set early_stopping_rounds or verbose, or "
            "give a function of the round's state: see docs/training.md."
        )
    if not all(map(callable, listed)):
        raise ValueError(f"callbacks must be a list of functions, not {callbacks!r}.")

    def call_back(*state: Any) -> bool:
        return any([callback(RoundState(*state)) for callback in listed])  # a list, so that each is called

    return call_back if listed else None
