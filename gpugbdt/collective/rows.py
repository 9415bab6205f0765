"""Converts between local row indices and global ones (numbers), and gathers rows from shards."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from .communicator import Placement

if TYPE_CHECKING:
    from ..backends.protocol import Backend
    from ..backends.tables import Array


def within(rows: np.ndarray, first: int, n_rows: int) -> np.ndarray:
    """Those of the ascending `rows` that lie in a stretch, counted from its start."""
    return rows[slice(*np.searchsorted(rows, [first, first + n_rows]))] - first


def local_indices(placement: Placement, numbers: np.ndarray) -> np.ndarray:
    """The local indices for ascending global `numbers`. Rows on other shards are left out."""
    lengths = placement.lengths
    stretches = zip(placement.firsts, lengths, np.cumsum(lengths) - lengths, strict=True)
    return np.concatenate([numbers[:0], *(within(numbers, first, n) + at for first, n, at in stretches)])


def _global_indices(placement: Placement, indices: np.ndarray) -> np.ndarray:
    """The global indices of the rows at these local `indices`."""
    ends = np.cumsum(placement.lengths)
    stretch = np.searchsorted(ends, indices, side="right")
    return indices + (placement.firsts - (ends - placement.lengths))[stretch]


def gather_rows(
    backend: Backend, placement: Placement, indices: np.ndarray, read: Callable[[Array], np.ndarray]
) -> np.ndarray:
    """The values of the rows at every shard's `indices`, in the order of the whole table.

    `read` takes local indices on the device, and returns a host array with the rows along its last axis.
    """
    own = _global_indices(placement, indices), read(backend.asarray(indices))
    numbers, values = (np.concatenate(p, axis=-1) for p in zip(*backend.comm.gather(own), strict=True))
    return values if (numbers[1:] > numbers[:-1]).all() else values[..., np.argsort(numbers)]


def gather_values(backend: Backend, placement: Placement, indices: np.ndarray, values: Array) -> np.ndarray:
    """`gather_rows` of an array on the device."""

    def read(rows: Array) -> np.ndarray:
        return backend.to_host(backend.xp.take(values, rows, axis=values.ndim - 1))

    return gather_rows(backend, placement, indices, read)


def row_numbers(backend: Backend, placement: Placement) -> Array:
    """The global index of each of the shard's rows, as int64 on the device."""
    if placement.is_whole:
        return backend.xp.arange(placement.total)
    return backend.asarray(placement.numbers().astype(np.int64))


def marked_indices(backend: Backend, mask: Array) -> np.ndarray:
    return backend.to_host(backend.xp.nonzero(mask)[0])
