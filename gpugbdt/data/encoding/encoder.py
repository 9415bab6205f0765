"""Gives the categories their features: codes for set splits, target statistics, and the words of text."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...backends.tables import MAX_BINS, Array
from ...collective.reductions import group_totals
from ...collective.rows import row_numbers
from ..containers.arrays import moved
from ..containers.table import Table
from ..related.coded import CodedTable
from ..scanning import KeptBatch, KeptRows
from ..schema import Column, Schema
from ..sources import Source
from .continuation import carried_over, earlier_codes
from .features import looked_up, row_codes, table_source, usable
from .interactions import interacts, level_sets
from .matching import find_columns
from .outcomes import MAX_OUTPUTS, EncodingTarget
from .target_encoding import FOLDS, Statistics, hashed_folds, target_statistics, training_table
from .words import MIN_TOKEN_ROWS, NO_WORDS, TrainingText

# Trees split on sets of levels while there are few, or each has many rows. Otherwise such splits overfit.
FEW_LEVELS = 32
ROWS_PER_LEVEL, _EFFECTIVE_ROWS_PER_LEVEL = 200, 50
_MAX_LEVELS = MAX_BINS - 2  # which leaves a bin for missing values, and one for unseen ones
_TESTED_OUTPUTS = 3  # for interactions
# A column's features (features, levels * FOLDS), and where each of the shard's training rows looks them up.
_CrossFitted = tuple[np.ndarray, Array]


class Encoder:
    """For the training rows. `model` names the owner of the `earlier` schema, if a fit is continued."""

    def __init__(
        self,
        rows: KeptRows,
        outcomes: EncodingTarget,
        columns: list[Column],
        earlier: Schema | None,
        model: str,
    ) -> None:
        """`columns` have their levels and, unless they are ranked, no statistics."""
        self.rows, self.outcomes, self.model = rows, outcomes, model if earlier else None
        self.columns, self.backend = columns, outcomes.backend
        # The earlier categories, whose features must keep their meaning.
        self.earlier = {
            n: c for n, c in enumerate(earlier.columns if earlier else ()) if c.levels is not None
        }
        encoded, phrases = self._choose_encoded(), list(filter(self._may_be_text, range(len(columns))))
        codes = self._read_codes(sorted({*encoded, *phrases}))
        self._counts = {number: self._count_levels(number, own) for number, own in codes.items()}
        self.codes = {n: own for n, own in codes.items() if n in encoded or self._must_be_text(n)}
        self._texts = {n: TrainingText(columns[n], self._counts[n]) for n in phrases if n in self.codes}
        self.summaries = outcomes.summaries() if self.codes else ()
        self.sets: dict[int, np.ndarray] = {}

    def _may_be_text(self, number: int) -> bool:
        column = self.columns[number]
        if column.words is None or column.levels is None or column.ranked:
            return False
        return column.listed or number in self.earlier or len(column.levels) > FEW_LEVELS

    def _must_be_text(self, number: int) -> bool:
        """Phrases that mostly repeat, such as customers' names, are text only if their words predict."""
        return self.columns[number].listed or number in self.earlier or np.median(self._counts[number]) <= 1

    def _count_levels(self, number: int, codes: Array) -> np.ndarray:
        ones = self.backend.xp.ones(codes.shape, dtype=self.backend.xp.int64)
        return group_totals(self.backend, ones, codes, self.columns[number].n_levels + 2)[:-2]

    def _choose_encoded(self) -> list[int]:
        """The columns that get target statistics."""
        sizes = {n: c.n_levels for n, c in enumerate(self.columns) if c.levels is not None and not c.ranked}
        few = _MAX_LEVELS if self.outcomes.n_outputs > MAX_OUTPUTS else FEW_LEVELS
        if any(few < size <= _MAX_LEVELS for size in sizes.values()):
            by_rows = self.rows.placement.total // ROWS_PER_LEVEL
            by_evidence = int(self.outcomes.effective_rows()) // _EFFECTIVE_ROWS_PER_LEVEL
            few = min(max(few, min(by_rows, by_evidence)), _MAX_LEVELS)

        def is_encoded(number: int) -> bool:
            earlier = self.earlier.get(number)
            if earlier is None:
                return sizes[number] > few
            most = min(max(few, earlier.n_levels), _MAX_LEVELS)
            return earlier.statistics is not None or sizes[number] > most

        return list(filter(is_encoded, sizes))

    def _read_codes(self, numbers: list[int]) -> dict[int, Array]:
        backend, schema = self.backend, Schema(tuple(self.columns))
        found: dict[int, list[Array]] = {n: [backend.xp.zeros(0, dtype=backend.xp.int32)] for n in numbers}
        for table, kept, *_ in self.rows if numbers else ():
            indices = _indices(table, schema, self.model)
            for number, parts in found.items():
                column, index = self.columns[number], indices[number]
                codes = row_codes(column, usable(column, table.vector(index), table.describe(index)))
                parts.append(backend.asarray(codes if kept is None else codes[kept]))
        return {number: backend.xp.concat(parts) for number, parts in found.items()}

    def encode(self, folds: Array | None = None) -> tuple[Schema, Source]:
        """The schema, and the rows' features. Each row's statistics come from outside its fold."""
        backend, cross_fitted = self.backend, {}
        columns = [c if c.words is None else replace(c, words=None) for c in self.columns]
        if folds is None and self.codes:
            folds = hashed_folds(backend, row_numbers(backend, self.rows.placement))
        entries = {number: codes * FOLDS + folds for number, codes in self.codes.items()}
        for summaries, alike in itertools.groupby(entries, self._summaries):
            numbers = list(alike)
            sizes = [columns[n].n_levels for n in numbers]
            earlier = [self.earlier.get(n) for n in numbers]
            found = target_statistics(self.outcomes, summaries, [entries[n] for n in numbers], sizes, earlier)
            for number, own in zip(numbers, found, strict=True):
                whole = own.whole
                if number in self.earlier:
                    whole = carried_over(self.earlier[number], columns[number], whole)
                elif number in self.sets:
                    whole = np.hstack([whole, self.sets[number]])
                n_sets = whole.shape[1] - own.whole.shape[1]
                columns[number] = replace(
                    columns[number], statistics=whole, n_sets=n_sets, summaries=summaries, spare_code=False
                )
                table = training_table(own, whole)
                if number in self._texts:
                    columns[number], table = self._with_words(number, columns[number], own, table)
                # The source of several batches outlasts this call, and should hold no memory on the device.
                entry = entries[number] if self.rows.batches.single else backend.to_host(entries[number])
                cross_fitted[number] = table.reshape(-1, table.shape[2]).T.copy(), entry
        schema = Schema(tuple(columns))
        return schema, row_features(self.rows, schema, self.model, cross_fitted)

    def _with_words(
        self, number: int, column: Column, found: Statistics, table: np.ndarray
    ) -> tuple[Column, np.ndarray]:
        """A category and its `training_table` without rare strings and, if it is text, with words."""
        assert column.levels is not None and column.statistics is not None
        words, features, useful = self._texts[number].learn(found)
        is_text = useful or self._must_be_text(number)
        # Even a category of phrases may hold someone's one-off message.
        kept = np.append(self._counts[number] >= (MIN_TOKEN_ROWS if is_text else 2), [True, True])
        if (earlier := self.earlier.get(number)) and earlier.words and earlier.added_by_level is not None:
            codes = earlier_codes(earlier, column)
            kept |= (known := codes < codes[-1])
            if useful := bool(earlier.added):  # the earlier trees need their features to keep their meaning
                words = replace(words, statistics=carried_over(earlier.words, words, words.statistics))  # type: ignore[arg-type]
                features[known] = earlier.added_by_level[codes[known]]
        if not useful:
            words, features = NO_WORDS, features[:, :0]
        table[~kept] = column.statistics[-1]
        column = replace(column, levels=column.levels[kept[:-2]], statistics=column.statistics[kept])
        if not is_text:
            return column, table
        column = replace(column, words=words, added_by_level=features[kept], folds_case=False)
        return column, np.concatenate([np.repeat(features[:, None, :], FOLDS, axis=1), table], axis=2)

    def with_all_levels(self, schema: Schema) -> Schema:
        """With the rare strings of text put back among its levels, to match `codes`."""
        pairs = zip(schema.columns, self.columns, strict=True)
        return Schema(tuple(replace(c, levels=own.levels) for c, own in pairs))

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


def _indices(table: Table, schema: Schema, model: str | None) -> Sequence[int]:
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
        return table_source(table, schema, _indices(table, schema, model), batch.kept, ready)

    return rows.source(of_batch, len(schema.column_of_feature))
