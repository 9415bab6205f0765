"""Columns of numbers, datetimes and durations as features."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import MAX_BINS, Runs
from ...collective.reductions import merged
from ..binning.edges import is_sampled, last_runs, sample_rows
from ..binning.value_counts import Counts, merge_counts
from ..containers.arrays import beyond_float, module_of, on_host
from ..containers.vectors import Vector
from ..scanning import KeptRows
from ..schema import Column
from ..sources import Feature, Index


def extremes(vector: Vector) -> Vector:
    """A few of the values, on the host, that are enough for `may_merge`. Empty if all are missing."""
    values = vector.values
    if values.dtype.kind == "f":
        found = vector.take(slice(64)).present()[:1]
        found = on_host(found if len(found) else vector.present()[:1]).copy()
    else:
        values = values if vector.missing is None else vector.present()
        ends = [values.min(), values.max()] if len(values) else []
        if ends and vector.ticks == 10**9:
            ends.append(values[(values % 1000).argmax()])
        found = np.array([int(end) for end in ends], values.dtype)
    return vector._replace(values=found, missing=None, zone_examples=())


def may_merge(vector: Vector) -> bool:
    """Whether float64 could round two such values to the same float."""
    values = vector.values
    # Whole microseconds are distinct as float64 seconds within 2 ** 33 seconds of zero.
    return beyond_float(values) and bool(
        vector.ticks < 10**9 or (values % 1000).any() or np.abs(values).max() >= 2**33 * 10**9
    )


def _integer_edges(
    backend: Backend, distinct: np.ndarray, counts: np.ndarray, ticks: int, max_bin: int
) -> np.ndarray | None:
    """A column's bin edges as integers, if float64 would merge any of its `distinct` values."""
    floats = _floats(distinct, ticks)
    if (floats[1:] != floats[:-1]).all():
        return None
    starts, first, count = np.append(0, np.cumsum(counts)), np.array([0]), np.array([len(distinct)])
    runs = Runs(*map(backend.asarray, (floats, starts, first, count)))
    below = last_runs(backend, runs, first, count, max_bin)[1][:-1]
    pairs = zip(distinct[below].tolist(), distinct[below + 1].tolist(), strict=True)
    return np.array([(low + high) // 2 for low, high in pairs], f"{distinct.dtype.kind}8")


def _floats(values: Any, ticks: int) -> Any:
    if ticks == 1:
        return values.astype(np.float64)
    seconds = values // ticks  # apart from the fraction, so that every unit gives the same float
    return seconds + (values - seconds * ticks) / ticks


def quantity_feature(column: Column, vector: Vector) -> Feature:
    values, missing, xp = vector.values, vector.missing, module_of(vector.values)
    if column.anchors is None and missing is None:
        return values.__getitem__
    if column.anchors is not None:
        below, anchors = _anchors_as(values.dtype, column, vector.ticks)
        anchors, missing = xp.asarray(anchors), vector.absent()

    def feature(rows: Index) -> Any:
        if column.anchors is None:
            return xp.where(missing[rows], np.nan, _floats(values[rows], vector.ticks))
        return xp.where(missing[rows], np.nan, below + xp.searchsorted(anchors, values[rows]))

    return feature


def _anchors_as(dtype: np.dtype, column: Column, ticks: int) -> tuple[int, np.ndarray]:
    """The anchors in an input's type and unit, rounded down; and how many are below that type's range."""
    assert column.anchors is not None
    anchors = [anchor * ticks // column.ticks for anchor in column.anchors.tolist()]
    if dtype.kind == "f":
        return 0, np.array([float(a) if float(a) <= a else np.nextafter(float(a), -np.inf) for a in anchors])
    limits = np.iinfo(np.uint64 if dtype.kind == "u" else np.int64)
    held = [min(a, limits.max) for a in itertools.dropwhile(lambda a: a < limits.min, anchors)]
    return len(anchors) - len(held), np.array(held, limits.dtype)


def learn_integer_edges(rows: KeptRows, sketches: dict[int, Vector], max_bin: int) -> dict[int, Any]:
    """Each column's `Column.anchors`, from the sample, or from all rows if it has few distinct values."""
    if not sketches:
        return {}
    total = rows.placement.total
    counts = _count_integers(rows, sketches, np.r_[sample_rows(total)])
    if is_sampled(total):
        few = {index: sketch for index, sketch in sketches.items() if len(counts[index][0]) <= MAX_BINS}
        counts |= _count_integers(rows, few, None)
    return {
        p: _integer_edges(rows.backend, *counts[p], sketch.ticks, max_bin) for p, sketch in sketches.items()
    }


def _count_integers(
    rows: KeptRows, sketches: Mapping[int, Vector], sample: np.ndarray | None
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Some columns' distinct values and their counts, among the `sample` or else all, in the sketches' units.

    The least and the greatest value are there even if those rows lack them.
    """

    def counted(values: np.ndarray, counts: np.ndarray) -> Counts:
        return np.zeros(len(values), np.int8), values, counts

    found = {index: [counted(s.values[:2], np.zeros(2, np.int64))] for index, s in sketches.items()}
    for batch in rows if sketches else ():
        chosen = None if sample is None else batch.among(sample)
        for index, sketch in sketches.items():
            vector = batch.table.vector(index).take(batch.kept).take(chosen)
            if len(values := vector.present()):
                values, counts = map(on_host, module_of(values).unique(values, return_counts=True))
                values = values.astype(sketch.values.dtype) * (sketch.ticks // vector.ticks)
                found[index].append(counted(values, counts))
    own = {index: merge_counts(counts) for index, counts in found.items()}
    totals = merged(
        rows.backend, own, lambda shards: {p: merge_counts([one[p] for one in shards]) for p in own}
    )
    return {index: (values, np.maximum(counts, 1)) for index, (_, values, counts) in totals.items()}
