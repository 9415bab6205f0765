"""Gives the categories their features: codes for splits on sets of levels, target statistics, or both."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...backends.tables import MAX_BINS, Array
from ...collective.rows import row_numbers
from ..containers.arrays import moved
from ..containers.table import Table
from ..related.coded import CodedTable
from ..scanning import KeptBatch, KeptRows
from ..schema import Column, Schema
from ..sources import Source
from .continuation import carried_over
from .features import looked_up, row_codes, table_source, usable
from .interactions import interacts, level_sets
from .matching import find_columns
from .outcomes import MAX_OUTPUTS, Outcomes
from .target_encoding import FOLDS, hashed_folds, target_statistics, training_table

# Trees split on sets of levels while there are few, or each has much evidence. Otherwise such splits overfit.
FEW_LEVELS = 32
ROWS_PER_LEVEL, _EFFECTIVE_ROWS_PER_LEVEL = 200, 50
_MOST_LEVELS = MAX_BINS - 2  # which leaves a bin for missing values, and one for unseen ones
_TESTED_OUTPUTS = 3  # for interactions
# A column's features (features, levels * FOLDS), and where each of the shard's training rows looks them up.
_CrossFitted = tuple[np.ndarray, Array]


class Encoder:
    """For the training rows. `model` names the owner of the `earlier` schema, if a fit is continued."""

    def __init__(
        self, rows: KeptRows, outcomes: Outcomes, columns: list[Column], earlier: Schema | None, model: str
    ) -> None:
        """`columns` have their levels and, unless they are ranked, no statistics."""
        self.rows, self.outcomes, self.model = rows, outcomes, model if earlier else None
        self.columns, self.backend = columns, outcomes.backend
        # The earlier categories, whose features must keep their meaning.
        self.earlier = {
            n: c for n, c in enumerate(earlier.columns if earlier else ()) if c.levels is not None
        }
        self.codes = self._read_codes(self._choose_encoded())
        self.summaries = outcomes.summaries() if self.codes else ()
        self.sets: dict[int, np.ndarray] = {}
        self._counts: dict[int, np.ndarray] = {}

    def _choose_encoded(self) -> list[int]:
        """The columns that get target statistics."""
        sizes = {
            n: len(c.levels) for n, c in enumerate(self.columns) if c.levels is not None and not c.ranked
        }
        few = _MOST_LEVELS if self.outcomes.n_outputs > MAX_OUTPUTS else FEW_LEVELS
        if any(few < size <= _MOST_LEVELS for size in sizes.values()):
            by_rows = self.rows.placement.total // ROWS_PER_LEVEL
            by_evidence = int(self.outcomes.effective_rows()) // _EFFECTIVE_ROWS_PER_LEVEL
            few = min(max(few, min(by_rows, by_evidence)), _MOST_LEVELS)

        def is_encoded(number: int) -> bool:
            earlier = self.earlier.get(number)
            if earlier is None or earlier.levels is None:
                return sizes[number] > few
            most = min(max(few, len(earlier.levels)), _MOST_LEVELS)
            return earlier.statistics is not None or sizes[number] > most

        return list(filter(is_encoded, sizes))

    def _read_codes(self, numbers: list[int]) -> dict[int, Array]:
        backend, schema = self.backend, Schema(tuple(self.columns))
        found: dict[int, list[Array]] = {n: [backend.xp.zeros(0, dtype=backend.xp.int32)] for n in numbers}
        for table, kept, *_ in self.rows if numbers else ():
            places = _places(table, schema, self.model)
            for number, parts in found.items():
                column, place = self.columns[number], places[number]
                codes = row_codes(column, usable(column, table.vector(place), table.describe(place)))
                parts.append(backend.asarray(codes if kept is None else codes[kept]))
        return {number: backend.xp.concat(parts) for number, parts in found.items()}

    def encode(self, folds: Array | None = None) -> tuple[Schema, Source]:
        """The schema, and the rows' features. Each row's statistics come from outside its fold."""
        backend, columns, cross_fitted = self.backend, list(self.columns), {}
        if folds is None and self.codes:
            folds = hashed_folds(backend, row_numbers(backend, self.rows.placement))
        entries = {number: codes * FOLDS + folds for number, codes in self.codes.items()}
        for summaries, alike in itertools.groupby(entries, self._summaries):
            numbers = list(alike)
            sizes = [len(columns[n].levels) for n in numbers]  # type: ignore[arg-type]
            found = target_statistics(self.outcomes, summaries, [entries[n] for n in numbers], sizes)
            for number, own in zip(numbers, found, strict=True):
                self._counts[number], whole = own.counts, own.whole
                if number in self.earlier:
                    whole = carried_over(self.earlier[number], columns[number], whole)
                elif number in self.sets:
                    whole = np.hstack([whole, self.sets[number]])
                n_sets = whole.shape[1] - own.whole.shape[1]
                columns[number] = replace(
                    columns[number], statistics=whole, n_sets=n_sets, summaries=summaries, spare_code=False
                )
                table = training_table(own, whole)
                # The source of several batches outlasts this call, and should hold no memory on the device.
                entry = entries[number] if self.rows.batches.single else backend.to_host(entries[number])
                cross_fitted[number] = table.reshape(-1, whole.shape[1]).T.copy(), entry
        schema = Schema(tuple(columns))
        return schema, row_features(self.rows, schema, self.model, cross_fitted)

    def _summaries(self, number: int) -> tuple[str | float, ...]:
        earlier = self.earlier.get(number)
        return self.summaries if earlier is None or earlier.statistics is None else earlier.summaries

    def add_sets(self, table: CodedTable) -> bool:
        """After `encode`: keep the identity of levels that interact. Returns whether a column's do."""
        outcomes, xp = self.outcomes, self.backend.xp
        quantities = itertools.islice(outcomes.quantities(), _TESTED_OUTPUTS)
        residuals = xp.stack([outcomes.summarised(quantity, self.summaries[0]) for quantity in quantities])
        for column, number in enumerate(self.codes, len(table.features)):
            if number not in self.earlier and interacts(table, column, self._counts[number], residuals):
                self.sets[number] = level_sets(self._counts[number])
        return bool(self.sets)


def _places(table: Table, schema: Schema, model: str | None) -> Sequence[int]:
    return range(len(schema.columns)) if model is None else find_columns(table, schema, model)


def row_features(
    rows: KeptRows, schema: Schema, model: str | None, cross_fitted: Mapping[int, _CrossFitted] | None = None
) -> Source:
    """`model` names the owner of the schema in errors. It is None if these rows made the schema."""

    def of_batch(batch: KeptBatch) -> Source:
        table, xp, ready = batch.table, batch.table.module, {}
        for number, (features, entry) in (cross_fitted or {}).items():
            own = entry[batch.span]
            index = xp.asarray(own) if type(own) is np.ndarray else moved(rows.backend, own, xp)
            if batch.kept is not None:
                index, kept_index = xp.zeros(table.shape[0], np.int32), index
                index[batch.kept] = kept_index
            ready[number] = looked_up(features, index)
        return table_source(table, schema, _places(table, schema, model), batch.kept, ready)

    return rows.source(of_batch, len(schema.column_of_feature))
