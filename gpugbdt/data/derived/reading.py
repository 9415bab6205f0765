"""Sources whose features include the derived ones."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...backends.protocol import Backend
from ...backends.tables import Array, Derivation
from ...collective.caching import weak_cache
from ..encoding.features import read_table
from ..encoding.levels import feature_table
from ..schema import Schema
from ..sources import ALL, Chain, Index, Source, dense, parts
from .program import OperandIndices, program


class Reading(NamedTuple):
    """How a table gives a schema's features."""

    operands: Schema  # the input columns, of which some categories have their code as a last feature
    indices: OperandIndices  # among the features of that
    whole: Derivation  # from all of those to all the schema's


def with_codes(schema: Schema, coded: Collection[int]) -> tuple[Schema, OperandIndices]:
    """The input columns, with a last feature for each `coded` one: the row of its `feature_table`."""
    columns = list(schema.columns)
    for number in coded:
        table = feature_table(columns[number])
        statistics = np.column_stack([table, np.arange(len(table))])
        columns[number] = replace(columns[number], statistics=statistics, n_sets=0)
    operands = Schema(tuple(columns))
    codes = {number: operands.features_of(number)[-1] for number in coded}
    features = np.delete(np.arange(len(operands.column_of_feature)), list(codes.values()))
    return operands, OperandIndices(features.tolist(), codes)


@weak_cache
def reading_of(schema: Schema) -> Reading:
    operands, indices = with_codes(schema, {n for derived in schema.derived for n in derived.categories})
    return Reading(operands, indices, program(schema, indices, range(len(schema.column_of_feature)))[1])


@dataclass(eq=False)
class DerivedSource:
    """The schema's features from `first` on. The source of `operands` has what `indices` says."""

    operands: Source
    schema: Schema
    indices: OperandIndices
    first: int = 0
    whole: Derivation | None = None
    # The last read's features and program, since each block of rows asks for the same ones.
    _last: tuple[list[int], np.ndarray, Derivation] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.operands.shape[0], len(self.schema.column_of_feature) - self.first

    def read(self, backend: Backend, rows: Index, features: Index) -> Array:
        if self.whole and isinstance(features, slice) and features == ALL:
            return backend.derive(self.whole, dense(self.operands).read(backend, rows, ALL))
        wanted = np.arange(self.first, self.first + self.shape[1])[features].tolist()
        if (last := self._last) is None or last[0] != wanted:
            last = self._last = wanted, *program(self.schema, self.indices, wanted)
        _, needed, derivation = last
        return backend.derive(derivation, dense(self.operands).read(backend, rows, needed))


def by_part(source: Source, n_features: int, wrap: Callable[[int, Source], Source]) -> Source:
    """`wrap` takes each of the source's `parts`."""
    if not isinstance(source, Chain):
        return wrap(0, source)
    return Chain(lambda: (wrap(*part) for part in parts(source)), source.placement, n_features, None)


def read_features(X: Any, schema: Schema, model_name: str) -> Source:
    """`read_table`, for any schema."""
    if not schema.derived:
        return read_table(X, schema, model_name)
    operands, indices, whole = reading_of(schema)
    return DerivedSource(read_table(X, operands, model_name), schema, indices, whole=whole)
