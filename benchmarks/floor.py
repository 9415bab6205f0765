"""The least time that a GPU's memory bandwidth allows for a job."""

from __future__ import annotations

import timeit
from typing import Any

from .case import Data

_COPIED_BYTES = 1 << 30  # far more than any cache holds


def bandwidth(cupy: Any) -> float:
    """Bytes read plus bytes written in a second, by a copy within the device."""
    source = cupy.ones(_COPIED_BYTES, dtype=cupy.uint8)
    target, wait = cupy.empty_like(source), cupy.cuda.Device().synchronize

    def copy() -> None:
        target[...] = source
        wait()

    return 2 * source.nbytes / min(timeit.repeat(copy, number=1, repeat=10))


def least_bytes(data: Data, rounds: int) -> tuple[int, int]:
    """For the fit and for the prediction, on dense arrays and with every row and feature in each round.

    Both read their input once. A round reads a byte for each value that is not missing, and reads and
    writes float32 scores. The levels below the root count nothing, since a lighter child may be tiny.
    """
    outputs = int(data.y.max()) + 1 if data.task == "multiclass" else 1
    a_round = int((data.X == data.X).sum()) + 8 * outputs * len(data.X)
    return data.X.nbytes + rounds * a_round, data.X_test.nbytes + 4 * outputs * len(data.X_test)
