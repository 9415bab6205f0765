"""Caches that `functools` lacks."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


class unlocked_property(functools.cached_property[_T]):
    """Takes no lock. Python 3.11's `cached_property` shares one among instances, which deadlocks shards."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname, self.func(instance))


def weak_cache(compute: Callable[[Any], _T]) -> Callable[[Any], _T]:
    """Keeps each result while its argument lives, and outside it, so that the result is never pickled."""
    results: weakref.WeakKeyDictionary[Any, _T] = weakref.WeakKeyDictionary()

    def cached(key: Any) -> _T:
        if (result := results.get(key)) is None:
            result = results[key] = compute(key)
        return result

    return cached
