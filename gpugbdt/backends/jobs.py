"""Work that pauses between its steps, so that a device can take the steps of several jobs in turn."""

from __future__ import annotations

from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Job: TypeAlias = Generator[None, None, T]


def completed(job: Job[T]) -> T:
    try:
        while True:
            next(job)
    except StopIteration as end:
        return end.value
