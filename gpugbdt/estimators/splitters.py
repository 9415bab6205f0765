"""The `cv` parameter, where it is a scikit-learn splitter or a list of splits."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from ..data import Batches, Dataset, RawData, is_dask, off_gpu, open_table, unwrapped
from ..data.targets.times import events_or_labels
from ..losses.names import CUSTOM
from ..training.config import Split
from .parameters import Range

_FOLDS = Range(Integral, 2, 100, optional=True)
_LARGEST_GROUP = 0.4  # of the rows


def check_cv(cv: Any) -> None:
    if isinstance(cv, str) and cv == CUSTOM:
        raise ValueError("This model's cv was code, which a file cannot hold. Set it again to fit.")
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable) or _FOLDS.holds(cv)):
        raise ValueError(f"cv must be a scikit-learn splitter, a list of splits, {_FOLDS}; not {cv!r}.")


def split_rows(cv: Any, sets: list[RawData]) -> tuple[RawData, list[Split] | None]:
    """The training rows, and their splits unless `cv` is a number.

    Without `groups`, each split's held-out rows become one, so that no target statistic leaks into them.
    """
    if len(sets) > 1:
        raise ValueError("cv and eval_set both say which rows to hold out. Give only one of them.")
    if isinstance(cv, Integral):
        return sets[0], None
    given = unwrapped(sets[0])
    if isinstance(given.X, Dataset | Batches) or is_dask(given.X):
        raise ValueError("A splitter as cv needs rows in memory. Give groups, or a number of folds, instead.")
    table = open_table(given.X)
    n_rows = table.shape[0]
    splits = listed_splits(cv, given, n_rows)
    group = np.zeros(n_rows, np.int64)
    for number, (_, held) in enumerate(splits, 1):
        group[held] = number
    if given.groups is None and np.bincount(group).max() <= _LARGEST_GROUP * n_rows:
        given = given._replace(groups=group)
    # A lazy frame is read once, since it need not give its rows in the same order again.
    return given if hasattr(given.X, "shape") else given._replace(X=table), splits


def listed_splits(cv: Any, given: RawData, n_rows: int, among: np.ndarray | None = None) -> list[Split]:
    """A splitter sees only the rows `among`, if they are given."""
    numbers = np.arange(n_rows)
    if hasattr(cv, "split"):
        groups = given.qid if given.groups is None else given.groups
        X = given.X if hasattr(given.X, "shape") else np.empty((n_rows, 0))
        y = events_or_labels(given.y, n_rows) if type(cv).__module__.startswith("sklearn.") else given.y
        arguments = [X, off_gpu(y), *([] if groups is None else [off_gpu(groups)])]
        if among is not None:
            numbers, arguments = among, [_safe_indexing(off_gpu(one), among) for one in arguments]
        cv = cv.split(*arguments)
    try:
        splits = [(numbers[train], numbers[held]) for train, held in cv]
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"cv must give pairs of (train, test) numbers of X's {n_rows} rows: {error}"
        ) from None
    if not splits or any(np.isin(held, train).any() for train, held in splits):
        raise ValueError("cv must give at least one split, and none that trains on a row that it holds out.")
    return splits


def among_kept(splits: list[Split], kept: np.ndarray | None) -> list[Split]:
    """The splits as indices among the rows of positive weight."""
    if kept is not None:
        splits = [(_indices(kept, train), _indices(kept, held)) for train, held in splits]
    if not all(len(train) and len(held) for train, held in splits):
        raise ValueError("A split of cv has no rows of positive weight to train on, or none to hold out.")
    return splits


def _indices(kept: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.isin(kept, rows))
