"""Fits and predicts on Dask collections. Dask is imported only when one is passed."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..data import RawData, is_dask, unwrapped

F = TypeVar("F", bound=Callable[..., Any])


def client_for(given: RawData) -> Any:
    """The active `distributed.Client`, if there is one and these rows are a Dask collection."""
    if "distributed" not in sys.modules or not is_dask(unwrapped(given).X):
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:  # no client is active
        return None


def fit_on_cluster(client: Any, *args: Any) -> Any:
    from . import fitting

    return fitting.fit_on_cluster(client, *args)


def by_partition(method: F) -> F:
    """Makes an estimator's method of `X` lazy for a Dask collection."""

    @functools.wraps(method)
    def wrapper(self: Any, X: Any, *more: Any, **options: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *more, **options)
        from .prediction import lazily

        named = inspect.signature(method).bind(self, X, *more, **options).arguments
        return lazily(self, method, X, dict(list(named.items())[2:]))

    return cast(F, wrapper)
