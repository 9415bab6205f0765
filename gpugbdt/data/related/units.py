"""Which training rows belong together, so that neither validation nor target statistics may part them."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array
from ...collective.reductions import merged
from ...collective.rows import marked_places, row_numbers
from ..containers.arrays import module_of
from ..containers.vectors import Vector
from ..encoding.target_encoding import FOLDS, hashed_folds
from ..targets.labels import factorise_all
from ..targets.numbers import only_column, take_rows
from .coded import CodedTable
from .copies import first_copies
from .neighbours import find_blocks


class Units(NamedTuple):
    """Sets of rows that are held out together, numbered alike on all shards."""

    kind: Literal["rows", "copies", "blocks", "groups"] = "rows"
    of_row: Array | None = None  # int64; -1 for a row that is on its own
    n_units: int = 0
    folds: Array | None = None  # int32: each row's fold for target statistics; None deals rows one by one


def looks_new(block: Array) -> Array:
    """Whether the block is whole in the folds of target statistics."""
    return block % 2 == 0


def read_groups(backend: Backend, columns: list[Vector], kept: Array | None) -> Units:
    """The units that the user gives."""
    ids = take_rows(backend, only_column(columns, "groups"), kept)
    distinct, places, numbers = factorise_all(backend, ids, "groups")
    group = backend.asarray(module_of(numbers).asarray(places, np.int64)[numbers])
    return Units("groups", group, distinct.n_rows, backend.xp.astype(group % FOLDS, backend.xp.int32))


def find_units(table: CodedTable, target: Array, n_classes: int) -> Units:
    """Copies and neighbours.

    Only every other block is whole in the `folds`. A level that lies within one block, as a customer's id
    does, thus looks new in half of the rows, and the trees learn both what to do with one and without.
    """
    backend, xp = table.backend, table.backend.xp
    first, starts = first_copies(table, target), find_blocks(table, target, n_classes)
    if first is None and starts is None:
        return Units()
    own = row_numbers(backend, table.placement)
    first = own if first is None else first
    if starts is not None:
        block = xp.searchsorted(backend.asarray(starts), first, side="right") - 1
        folds = hashed_folds(backend, xp.where(looks_new(block), -1 - block, first))
        return Units("blocks", block, len(starts), folds)
    copied = backend.to_host(xp.take(first, backend.asarray(marked_places(backend, first != own))))
    originals = backend.asarray(np.unique(merged(backend, copied, np.concatenate)))
    unit = xp.clip(xp.searchsorted(originals, first), max=originals.shape[0] - 1)
    unit = xp.where(xp.take(originals, unit) == first, unit, -1)
    return Units("copies", unit, originals.shape[0], hashed_folds(backend, first))
