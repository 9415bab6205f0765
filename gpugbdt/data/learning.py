"""Learns a schema from the training rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..backends.protocol import Backend
from ..backends.tables import MAX_BINS
from .arrays import moved
from .features import looked_up, row_codes, table_source, usable
from .levels import learn_levels
from .matching import chosen_columns, find_columns
from .pieces import Piece, Pieces
from .quantities import choose_anchors, may_merge
from .schema import Column, Schema
from .sources import Source
from .statistics import FOLDS, MAX_STATISTICS, Outcomes, Statistics, folds, target_statistics
from .surveys import Outline, count_integers, survey_columns
from .table import Table
from .table_edges import is_sampled, sample_rows
from .vectors import Vector, describe_values

# Trees split on sets of levels while there are few, or each has many rows. Otherwise such splits overfit.
FEW_LEVELS = 32
ROWS_PER_LEVEL = 200


class _CrossFitted(NamedTuple):
    statistics: Statistics
    groups: dict[int, Any]  # for each piece, by its first row: its table's rows' index into `by_fold`


def learn_schema(
    backend: Backend, pieces: Pieces, outline: Outline, outcomes: Outcomes, categorical: Any, max_bin: int
) -> tuple[Schema, Source]:
    """The schema of the rows, and their features for training."""
    header, names = pieces.header, pieces.header.names
    chosen = chosen_columns(categorical, header)
    columns = [Column()] * header.shape[1] if names is None else [Column(name) for name in names]
    outline.share(backend.shards)
    coded = chosen | outline.coded
    surveys = survey_columns(backend.shards, pieces, sorted(chosen | outline.doubtful), coded)
    for place, survey in surveys.items():
        if survey.kind == "mixed" and not (place in chosen or survey.declared):
            raise ValueError(
                f"X's {header.describe(place)} holds {describe_values(survey)}. Convert it to one type, with "
                "None or NaN for missing values, or list it in categorical_features."
            )
        columns[place] = _column(columns[place].name, survey, place in coded)
    large = {place: survey for place, survey in surveys.items() if place not in coded and may_merge(survey)}
    for place, anchors in _anchors(backend, pieces, large, max_bin).items():
        if anchors is not None:
            columns[place] = replace(columns[place], anchors=anchors, ticks=large[place].ticks)

    few = min(max(FEW_LEVELS, pieces.placement.total // ROWS_PER_LEVEL), MAX_BINS - 1)
    if outcomes.n_outputs > MAX_STATISTICS:  # statistics would be too few for the outputs
        few = MAX_BINS - 1
    many = {p: c for p in sorted(coded) if (c := columns[p]).levels is not None and len(c.levels) > few}
    fitted = _cross_fit(backend, pieces, outcomes, many, lambda table: range(len(columns)))
    for place, (statistics, _) in fitted.items():
        columns[place] = replace(columns[place], statistics=statistics.whole)
    schema = Schema(tuple(columns))
    return schema, piece_features(pieces, schema, None, fitted)


def reuse_schema(backend: Backend, pieces: Pieces, outcomes: Outcomes, schema: Schema, model: str) -> Source:
    """Training features by an earlier fit's schema.

    Its statistics would leak the targets of the rows that made them. So where the table could hold all of
    those rows, since no level has become rarer, the statistics are cross-fitted again.
    """
    many = {number: column for number, column in enumerate(schema.columns) if column.statistics is not None}
    fitted = {}
    found = _cross_fit(backend, pieces, outcomes, many, lambda table: find_columns(table, schema, model))
    for number, (now, groups) in found.items():
        before: Any = schema.columns[number].statistics
        if now.whole.shape == before.shape and (now.whole[:, -1] >= before[:, -1]).all():
            by_fold = np.repeat(before.T, FOLDS, axis=1)
            by_fold[:-1, :-FOLDS] = now.by_fold[:-1, :-FOLDS]  # not the counts, nor the unseen levels
            fitted[number] = _CrossFitted(Statistics(before, by_fold), groups)
    return piece_features(pieces, schema, model, fitted)


def piece_features(
    pieces: Pieces, schema: Schema, model: str | None, fitted: Mapping[int, _CrossFitted] | None = None
) -> Source:
    """`model` names the owner of the schema in errors. It is None if these rows made the schema."""

    def of_piece(piece: Piece) -> Source:
        places = range(len(schema.columns)) if model is None else find_columns(piece.table, schema, model)
        ready = {n: looked_up(f.statistics.by_fold, f.groups[piece.first]) for n, f in (fitted or {}).items()}
        return table_source(piece.table, schema, places, piece.kept, ready)

    return pieces.source(of_piece, len(schema.column_of_feature))


def _column(name: Any, survey: Vector, coded: bool) -> Column:
    if not survey.n_rows:
        return Column(name, blank=True)
    return (
        Column(name, "category", learn_levels(survey))
        if coded
        else Column(name, survey.kind, zoned=survey.local)
    )


def _anchors(backend: Backend, pieces: Pieces, surveys: dict[int, Vector], max_bin: int) -> dict[int, Any]:
    """As for other edges, the sample decides, unless it shows so few values that each could have a bin."""
    if not surveys:
        return {}
    total = pieces.placement.total
    counts = count_integers(backend.shards, pieces, surveys, np.r_[sample_rows(total)])
    if is_sampled(total):
        few = {place: survey for place, survey in surveys.items() if len(counts[place][0]) <= MAX_BINS}
        counts |= count_integers(backend.shards, pieces, few, None)
    return {p: choose_anchors(backend, *counts[p], survey.ticks, max_bin) for p, survey in surveys.items()}


def _cross_fit(
    backend: Backend,
    pieces: Pieces,
    outcomes: Outcomes,
    columns: dict[int, Any],
    find: Callable[[Table], Any],
) -> dict[int, _CrossFitted]:
    """For some columns, by number in the schema. `find` gives the places of all columns in a table."""
    if not columns:
        return {}
    xp = backend.xp
    groups: dict[int, dict[int, Any]] = {number: {} for number in columns}
    kept: dict[int, list[Any]] = {number: [] for number in columns}
    for piece in pieces:
        table, rows, places = (
            piece.table,
            slice(None) if piece.kept is None else piece.kept,
            find(piece.table),
        )
        fold = table.module.zeros(table.shape[0], np.int32)
        fold[rows] = moved(backend, folds(backend, piece.first, piece.n_rows), table.module)
        for number, column in columns.items():
            vector = usable(column, table.vector(places[number]), table.describe(places[number]))
            group = groups[number][piece.first] = row_codes(column, vector) * FOLDS + fold
            kept[number].append(backend.asarray(group[rows]))
    joined = [
        own[0] if len(own) == 1 else xp.concat([xp.zeros(0, dtype=xp.int32), *own]) for own in kept.values()
    ]
    found = target_statistics(backend, outcomes, joined, [len(column.levels) for column in columns.values()])
    return {number: _CrossFitted(one, groups[number]) for number, one in zip(columns, found, strict=True)}
