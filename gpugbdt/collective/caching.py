"""A cached property whose getter may wait for other shards."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

_T = TypeVar("_T")


class unlocked_property(functools.cached_property[_T]):
    """Takes no lock. Python 3.11's `cached_property` shares one among instances, which deadlocks shards."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname, self.func(instance))
