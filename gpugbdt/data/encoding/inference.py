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

from ...backends.tables import Array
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
from .quantities import extremes, learn_integer_edges, may_merge
from .ranks import constrained
from .text import quantity_column
from .tokens import looks_like_text
from .words import NO_WORDS


def infer_columns(
    rows: KeptRows,
    target: Array,
    n_classes: int,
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
        number_of = {place: place for place in chosen | rows.layout.irregular}
    else:
        columns, places = list(earlier.columns), find_columns(header, earlier, model)
        number_of = {places[n]: n for n, c in enumerate(columns) if c.blank or c.levels is not None}
        known = {place for place, number in number_of.items() if not columns[number].blank}
        fitted = replace(
            header, shape=(0, len(columns)), names=earlier.given_names if earlier.named else None
        )
        chosen, listed = ({places[n] for n in own} for own in _chosen(categorical, text, fitted))
    coded = chosen | rows.layout.coded | known
    sketches, has_missing = _sketch_columns(rows, sorted(number_of), coded)
    for place, sketch in sketches.items():
        number, what = number_of[place], header.describe(place)
        before = columns[number]
        if sketch.kind == "datetime" and sketch.local and not sketch.zoned:
            raise ValueError(f"Some datetimes in {what} have a time zone and others have none.")
        if place in known:
            levels, spare = with_new_levels(before, sketch, what), before.spare_code or place in has_missing
            columns[number] = Column(before.name, "category", levels, spare_code=spare, folds_case=True)
            columns[number] = replace(columns[number], words=before.words, listed=before.listed)
            continue
        if whole is not None and sketch.kind == "mixed":  # a fold's levels may lack one of the types
            sketch = distinct_values(whole.vector(place))
        if sketch.values.dtype.kind == "O" and not (place in chosen or sketch.declared):
            ordered = partial(follows_order, rows, place, target, n_classes)
            if whole is None or rows.kept is None:
                quantity = quantity_column(sketch, rows.placement.total, what, ordered)
            else:
                quantity = _quantity_in_fold(whole.vector(place), what, ordered)
            if quantity is not None:
                columns[number] = replace(quantity, name=before.name)
                continue
            if sketch.kind == "mixed":
                raise ValueError(
                    f"X's {what} holds {describe_values(sketch)}. Convert it to one type, with None or NaN "
                    "for missing values, or list it in categorical_features."
                )
        columns[number] = _column(before.name, sketch, place in coded, place in has_missing)
        if place in listed or place not in chosen:
            columns[number] = _as_text(columns[number], place in listed, what)
    large = {place: sketch for place, sketch in sketches.items() if place not in coded and may_merge(sketch)}
    for place, anchors in learn_integer_edges(rows, large, max_bin).items():
        if anchors is not None:
            number = number_of[place]
            columns[number] = replace(columns[number], anchors=anchors, ticks=large[place].ticks)
    if dates := {place: columns[n] for place, n in number_of.items() if columns[n].kind == "datetime"}:
        monotonic = constrained(Schema(tuple(columns)), monotone, "datetime")
        free = {place: column for place, column in dates.items() if number_of[place] not in monotonic}
        for place, column in with_calendars(rows, target, free, usable).items():
            columns[number_of[place]] = column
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


def _sketch_columns(rows: KeptRows, places: list[int], coded: set[int]) -> tuple[dict[int, Vector], set[int]]:
    """`coded` has the places of the categories. Also returns those of them that have missing values."""

    def merge(place: int, sketches: list[Vector]) -> Vector:
        sketch = sketches[0] if len(sketches) == 1 else reducer(place)(join_vectors(sketches))
        if sketch.n_rows > MAX_LEVELS:
            raise ValueError(
                f"X's {rows.header.describe(place)} has at least {sketch.n_rows:,} distinct values; "
                f"the limit is {MAX_LEVELS:,} levels."
            )
        return sketch

    def reducer(place: int) -> Callable[[Vector], Vector]:
        return lambda v: distinct_values(v) if place in coded or v.kind == "mixed" else extremes(v)

    found: dict[int, list[Vector]] = {place: [] for place in places}
    waiting = dict.fromkeys(places, 0)  # values in the sketches that are not merged yet
    has_missing = set()
    for batch in rows if places else ():
        for place, sketches in found.items():
            vector = batch.table.vector(place).take(batch.kept)
            if place in coded and vector.has_missing():
                has_missing.add(place)
            sketches.append(reducer(place)(vector))
            waiting[place] += sketches[-1].n_rows
            # Merge once the new values outnumber the old, so that each is merged only a few times.
            if len(sketches) > 64 or waiting[place] > 2 * sketches[0].n_rows + 1024:
                sketches[:], waiting[place] = [merge(place, sketches)], 0
    own = {place: merge(place, sketches) for place, sketches in found.items()}
    whole = merged(
        rows.backend, own, lambda shards: {p: merge(p, [one[p] for one in shards]) for p in places}
    )
    return whole, set(all_items(rows.backend, has_missing))
