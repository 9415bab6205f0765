"""Infers from the training rows what kind of values each column holds, and a category's levels.

A column's sketch is a short vector that summarises it: a category's distinct values, or the extremes of a
number or time. Sketches merge over batches and shards: the sketch of the joined sketches is that of the
joined columns.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ...collective.reductions import all_items, merged
from ..containers.table import Table
from ..containers.vectors import Vector, describe_values, distinct_values, join_vectors
from ..scanning import KeptRows
from ..schema import Column, Schema
from .calendar import with_calendars
from .continuation import with_new_levels
from .features import usable
from .levels import MAX_LEVELS, learn_levels
from .matching import chosen_columns, find_columns
from .order import follows_order
from .outcomes import EncodingTarget
from .quantities import extremes, learn_integer_edges, may_merge
from .ranks import constrained
from .text import quantity_column
from .tokens import looks_like_text
from .words import NO_WORDS


def infer_columns(
    rows: KeptRows,
    target: EncodingTarget,
    categorical: Any,
    text: Any,
    max_bin: int,
    earlier: Schema | None,
    model: str,
    whole: Table | None,
    monotone: tuple[Any, str],
) -> list[Column]:
    """The columns, without statistics. Those of an `earlier` fit of `model` stay, and gain any new levels.

    If the rows are a fold's, the `whole` table decides how text is read, so that all rows can be.
    A datetime under a `monotone` constraint gets no calendar, whose cycles would break it.
    """
    header = rows.header
    if earlier is None:
        columns = [Column()] * header.shape[1] if header.names is None else list(map(Column, header.names))
        (chosen, listed), known = _chosen(categorical, text, header), set()
        number_of = {index: index for index in chosen | rows.layout.irregular}
    else:
        columns, indices = list(earlier.columns), find_columns(header, earlier, model)
        number_of = {indices[n]: n for n, c in enumerate(columns) if c.blank or c.levels is not None}
        known = {index for index, number in number_of.items() if not columns[number].blank}
        fitted = replace(
            header, shape=(0, len(columns)), names=earlier.given_names if earlier.named else None
        )
        chosen, listed = ({indices[n] for n in own} for own in _chosen(categorical, text, fitted))
    coded = chosen | rows.layout.coded | known
    sketches, has_missing = _sketch_columns(rows, sorted(number_of), coded)
    for index, sketch in sketches.items():
        number, what = number_of[index], header.describe(index)
        before = columns[number]
        if sketch.kind == "datetime" and sketch.local and not sketch.zoned:
            raise ValueError(f"Some datetimes in {what} have a time zone and others have none.")
        if index in known:
            levels, spare = with_new_levels(before, sketch, what), before.spare_code or index in has_missing
            columns[number] = Column(before.name, "category", levels, spare_code=spare, folds_case=True)
            columns[number] = replace(columns[number], words=before.words, listed=before.listed)
            continue
        if whole is not None and sketch.kind == "mixed":  # a fold's levels may lack one of the types
            sketch = distinct_values(whole.vector(index))
        if sketch.values.dtype.kind == "O" and not (index in chosen or sketch.declared):
            ordered = partial(follows_order, rows, index, target.target, target.n_classes)
            if whole is None or rows.kept is None:
                quantity = quantity_column(sketch, rows.placement.total, what, ordered)
            else:
                quantity = _quantity_in_fold(whole.vector(index), what, ordered)
            if quantity is not None:
                columns[number] = replace(quantity, name=before.name)
                continue
            if sketch.kind == "mixed":
                raise ValueError(
                    f"X's {what} holds {describe_values(sketch)}. Convert it to one type, with None or NaN "
                    "for missing values, or list it in categorical_features."
                )
        columns[number] = _column(before.name, sketch, index in coded, index in has_missing)
        if index in listed or index not in chosen:
            columns[number] = _as_text(columns[number], index in listed, what)
    large = {index: sketch for index, sketch in sketches.items() if index not in coded and may_merge(sketch)}
    for index, anchors in learn_integer_edges(rows, large, max_bin).items():
        if anchors is not None:
            number = number_of[index]
            columns[number] = replace(columns[number], anchors=anchors, ticks=large[index].ticks)
    if dates := {index: columns[n] for index, n in number_of.items() if columns[n].kind == "datetime"}:
        monotonic = constrained(Schema(tuple(columns)), monotone, "datetime")
        free = {index: column for index, column in dates.items() if number_of[index] not in monotonic}
        for index, column in with_calendars(rows, target, free, usable).items():
            columns[number_of[index]] = column
    return columns


def _chosen(categorical: Any, text: Any, header: Table) -> tuple[set[int], set[int]]:
    """The columns that either parameter lists, and those that `text_features` does."""
    categories = chosen_columns(categorical, header, "categorical_features")
    texts = chosen_columns(text, header, "text_features")
    if both := categories & texts:
        raise ValueError(
            f"X's {header.describe(min(both))} is in both categorical_features and text_features."
        )
    return categories | texts, texts


def _as_text(column: Column, listed: bool, what: str) -> Column:
    """Marks a category that may be free text. The `Encoder` decides, and learns its words."""
    if column.levels is None:
        return column
    strings = column.levels.tolist()
    if set(map(type, strings)) != {str}:
        if listed:
            raise ValueError(f"text_features lists X's {what}, but not all of its values are strings.")
        return column
    return replace(column, words=NO_WORDS, listed=listed) if listed or looks_like_text(strings) else column


def _quantity_in_fold(whole: Vector, what: str, ordered: Callable[[], bool]) -> Column | None:
    """If only this fold's targets make the digits look like unreadable numbers, they stay categories."""
    infer = partial(quantity_column, distinct_values(whole), whole.n_rows, what)
    with contextlib.suppress(ValueError):
        return infer(ordered)
    return infer(lambda: False)


def _column(name: Any, sketch: Vector, coded: bool, has_missing: bool) -> Column:
    if not sketch.n_rows:
        return Column(name, blank=True)
    if not coded:
        return Column(name, sketch.kind, zoned=sketch.local)
    # Without missing rows, NaN already goes the way of levels that a split has not seen.
    return Column(name, "category", learn_levels(sketch), spare_code=has_missing, folds_case=True)


def _sketch_columns(
    rows: KeptRows, indices: list[int], coded: set[int]
) -> tuple[dict[int, Vector], set[int]]:
    """`coded` has the indices of the categories. Also returns those of them that have missing values."""

    def merge(index: int, sketches: list[Vector]) -> Vector:
        sketch = sketches[0] if len(sketches) == 1 else reducer(index)(join_vectors(sketches))
        if sketch.n_rows > MAX_LEVELS:
            raise ValueError(
                f"X's {rows.header.describe(index)} has at least {sketch.n_rows:,} distinct values; "
                f"the limit is {MAX_LEVELS:,} levels."
            )
        return sketch

    def reducer(index: int) -> Callable[[Vector], Vector]:
        return lambda v: distinct_values(v) if index in coded or v.kind == "mixed" else extremes(v)

    found: dict[int, list[Vector]] = {index: [] for index in indices}
    waiting = dict.fromkeys(indices, 0)  # values in the sketches that are not merged yet
    has_missing = set()
    for batch in rows if indices else ():
        for index, sketches in found.items():
            vector = batch.table.vector(index).take(batch.kept)
            if index in coded and vector.has_missing():
                has_missing.add(index)
            sketches.append(reducer(index)(vector))
            waiting[index] += sketches[-1].n_rows
            # Merge once the new values outnumber the old, so that each is merged only a few times.
            if len(sketches) > 64 or waiting[index] > 2 * sketches[0].n_rows + 1024:
                sketches[:], waiting[index] = [merge(index, sketches)], 0
    own = {index: merge(index, sketches) for index, sketches in found.items()}
    whole = merged(
        rows.backend, own, lambda shards: {p: merge(p, [one[p] for one in shards]) for p in indices}
    )
    return whole, set(all_items(rows.backend, has_missing))
