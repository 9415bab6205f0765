"""Which training rows belong together, and so must share a fold in validation and target statistics."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array
from ...collective.reductions import group_totals, merged
from ...collective.rows import marked_indices, row_numbers
from ..containers.arrays import module_of
from ..containers.vectors import Vector
from ..encoding.target_encoding import FOLDS, hashed_folds
from ..targets.labels import factorise_all
from ..targets.numbers import only_column, take_rows
from .coded import CodedTable
from .copies import first_copies
from .neighbours import find_blocks
from .timeline import Timeline

_MIN_BLOCKS = 3  # that a class must span, or holding one out would leave too little of it to learn from


class Grouping(NamedTuple):
    """Groups of rows that are held out together, numbered alike on all shards."""

    kind: Literal["rows", "copies", "blocks", "groups"] = "rows"
    of_row: Array | None = None  # int64; -1 for a row that is in no group
    n_groups: int = 0
    folds: Array | None = None  # int32: each row's fold for target statistics; None draws one for each row


def looks_new(block: Array) -> Array:
    """Whether all of the block's rows share a fold of the target statistics.

    Every other block does. A level that lies within one block, as a customer's id does, thus looks unseen in
    half of the rows, and the trees learn to serve both new customers and known ones.
    """
    return block % 2 == 0


def read_groups(backend: Backend, columns: list[Vector], kept: Array | None) -> Grouping:
    """The `groups` that the user gives."""
    ids = take_rows(backend, only_column(columns, "groups"), kept)
    distinct, indices, numbers = factorise_all(backend, ids, "groups")
    group = backend.asarray(module_of(numbers).asarray(indices, np.int64)[numbers])
    return Grouping("groups", group, distinct.n_rows, backend.xp.astype(group % FOLDS, backend.xp.int32))


def find_grouping(table: CodedTable, target: Array, n_classes: int, timeline: Timeline | None) -> Grouping:
    """Looks for copies, and for neighbouring rows that are alike.

    A forecast's latest rows get a fold of their own, so that their target statistics come from the past.
    """
    grouping, backend = _related_rows(table, target, n_classes), table.backend
    if timeline is None:
        return grouping
    folds = grouping.folds
    if folds is None:
        folds = hashed_folds(backend, row_numbers(backend, table.placement))
    latest = timeline.time >= float(timeline.cuts(FOLDS, 1)[0])
    return grouping._replace(folds=backend.xp.where(latest, FOLDS - 1, folds % (FOLDS - 1)))


def _related_rows(table: CodedTable, target: Array, n_classes: int) -> Grouping:
    backend, xp = table.backend, table.backend.xp
    first, starts = first_copies(table, target), find_blocks(table, target, n_classes)
    if first is None and starts is None:
        return Grouping()
    own = row_numbers(backend, table.placement)
    first = own if first is None else first
    if starts is not None:
        block = xp.searchsorted(backend.asarray(starts), first, side="right") - 1
        if n_classes:
            label = xp.astype(target[0, :], xp.int64)
            sizes = group_totals(
                backend, xp.ones_like(label), label * len(starts) + block, n_classes * len(starts)
            )
            spanned = np.count_nonzero(sizes.reshape(n_classes, -1), axis=1)
            block = xp.where(xp.take(backend.asarray(spanned < _MIN_BLOCKS), label), -1, block)
        folds = hashed_folds(backend, xp.where(looks_new(block), -1 - block, first))
        return Grouping("blocks", block, len(starts), folds)
    copied = backend.to_host(xp.take(first, backend.asarray(marked_indices(backend, first != own))))
    originals = backend.asarray(np.unique(merged(backend, copied, np.concatenate)))
    group = xp.clip(xp.searchsorted(originals, first), max=originals.shape[0] - 1)
    group = xp.where(xp.take(originals, group) == first, group, -1)
    return Grouping("copies", group, originals.shape[0], hashed_folds(backend, first))
