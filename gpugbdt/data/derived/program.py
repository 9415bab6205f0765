"""A schema's derived columns as a `Derivation`, which the backends run and ONNX spells out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...backends.tables import STEP, Derivation
from ...formulas.derivation import ADD, DIVIDE, LOOK_UP, MULTIPLY
from ..encoding.target_encoding import FOLDS
from ..schema import Derived, Schema

_OPERATIONS = {"+": ADD, "*": MULTIPLY, "/": DIVIDE}


class OperandIndices(NamedTuple):
    """Where a source has what derived columns are made of."""

    features: Sequence[int]  # those of the input columns
    codes: Mapping[int, int]  # by the number of a category column
    # Training rows look their statistics up by fold too: (levels + 1, FOLDS, features) by derived column.
    fold: int | None = None
    by_fold: Mapping[Derived, np.ndarray] = {}


def program(schema: Schema, indices: OperandIndices, wanted: Sequence[int]) -> tuple[np.ndarray, Derivation]:
    """The ascending indices to read, and what makes the schema's `wanted` features, which ascend, of them."""
    return _Builder(schema, indices, wanted).finished()


def arithmetic_program(n_inputs: int, columns: Sequence[Derived]) -> Derivation:
    """Just these features, whose operands are indices among a block's columns. It is quicker to build."""
    count = len(columns)
    steps = [
        (d.scale, 0, 0, 0, _OPERATIONS[d.operation], count + d.operands[0], count + d.operands[1], out)
        for out, d in enumerate(columns)
    ]
    inputs = np.arange(count, count + n_inputs, dtype=np.int32)
    return Derivation(inputs, np.array(steps, STEP), np.empty(0), np.empty(0), count, count + n_inputs)


class _Builder:
    def __init__(self, schema: Schema, indices: OperandIndices, wanted: Sequence[int]) -> None:
        self.schema, self.indices, self.n_features = schema, indices, len(wanted)
        self.slots = {feature: slot for slot, feature in enumerate(wanted)}
        self.scratch, self.n_slots = len(wanted), len(wanted) + 1
        self.read: dict[int, int] = {}  # slots by index
        self.done: set[int] = set()
        self.steps: list[tuple[float, ...]] = []
        self.keys, self.values = [np.empty(0)], [np.empty(0)]
        for feature in wanted:
            self._feature(feature)

    def finished(self) -> tuple[np.ndarray, Derivation]:
        order = sorted(self.read)
        inputs, steps = np.array([self.read[index] for index in order], np.int32), np.array(self.steps, STEP)
        tables = np.concatenate(self.keys), np.concatenate(self.values)
        return np.array(order), Derivation(inputs, steps, *tables, self.n_features, self.n_slots)

    def _new_slot(self) -> int:
        self.n_slots += 1
        return self.n_slots - 1

    def _input(self, index: int) -> int:
        if index not in self.read:
            self.read[index] = self._new_slot()
        return self.read[index]

    def _feature(self, feature: int) -> int:
        """Its slot, once the steps so far have filled that."""
        if feature not in self.slots:
            self.slots[feature] = self._new_slot()
        number, slot = int(self.schema.column_of_feature[feature]), self.slots[feature]
        if feature < len(self.indices.features):
            self.read[self.indices.features[feature]] = slot
        elif number not in self.done:
            self.done.add(number)
            self._derive(number, slot)
        return slot

    def _derive(self, number: int, out: int) -> None:
        """`out` is the slot of the first of its features that is wanted."""
        schema = self.schema
        derived, own = schema.derived[number - len(schema.columns)], schema.features_of(number)
        numbers = derived.operands[: len(derived.operands) - len(derived.categories)]
        a, b = [*(self._feature(schema.features_of(n)[-1]) for n in numbers), 0, 0][:2]
        if derived.operation == "&":
            self._look_up(derived, [k for k, feature in enumerate(own) if feature in self.slots], out)
        elif derived.operation == "centred":
            self._look_up(derived, [0], self.scratch)
            self._compute(ADD, a, self.scratch, out, -1.0)
        else:
            self._compute(_OPERATIONS[derived.operation], a, b, out, derived.scale)

    def _compute(self, operation: int, a: int, b: int, out: int, scale: float) -> int:
        self.steps.append((scale, 0, 0, 0, operation, a, b, out))
        return out

    def _look_up(self, derived: Derived, features: list[int], out: int) -> None:
        table, indices = derived.table, self.indices
        assert table is not None and table.levels is not None and table.statistics is not None
        key, *digits = (self._input(indices.codes[number]) for number in derived.categories)
        for digit in digits:
            key = self._compute(ADD, digit, key, self.scratch, derived.radix)
        keys, values = table.levels, np.delete(table.statistics, -2, axis=0)
        if indices.fold is not None:
            key = self._compute(ADD, self._input(indices.fold), key, self.scratch, FOLDS)
            keys = (keys[:, None] * FOLDS + np.arange(FOLDS)).ravel()
            values = indices.by_fold[derived].reshape(-1, table.n_features)[: len(keys) + 1]
        first_key, first_value = (sum(map(len, parts)) for parts in (self.keys, self.values))
        self.steps.append((0.0, first_key, len(keys), first_value, LOOK_UP, key, len(features), out))
        self.keys.append(keys.astype(np.float64))
        self.values.append(values[:, features].ravel())
