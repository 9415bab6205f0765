"""Derived features, a strip of rows at a time."""

from __future__ import annotations

import numpy as np

from ....formulas import derivation as formulas
from ....formulas.derivation import ADD, DIVIDE, LOOK_UP, MULTIPLY
from ...tables import Derivation
from ..runtime.compiling import State, inlined, kernel
from ..runtime.emit import inline
from ..runtime.memory import on_stack
from ..runtime.simd import peek, poke, prefetch
from ..runtime.thread_pool import ThreadPool
from .binning import as_strided

_ROWS = 256
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
arithmetic = inline(formulas.arithmetic)


@inlined
def _compute(operation: int, step: np.void, slots: np.ndarray, first: int, last: int) -> None:
    n, scale = slots.shape[1], step["scale"]
    a, b, out = step["a"] * n, step["b"] * n, step["out"] * n
    for row in range(first, last):
        poke(slots, out + row, arithmetic(operation, peek(slots, a + row), peek(slots, b + row), scale))


@inlined
def _look_up(plan: State, number: int, slots: np.ndarray, first: int, last: int, at: np.ndarray) -> None:
    """The rows take each stage together, so that their loads overlap."""
    step, n, table, values = plan.steps[number], slots.shape[1], plan.table, plan.values
    given, out, width = step["a"] * n + first, step["out"] * n + first, step["b"]
    origin, shift = plan.origins[number], np.uint64(plan.shifts[number])
    for i in range(last - first):
        poke(at, i, origin + 2 * np.int64((np.uint64(peek(slots, given + i)) * _MULTIPLIER) >> shift))
        prefetch(table, peek(at, i))
    for i in range(last - first):
        key, place = np.int64(peek(slots, given + i)), peek(at, i)
        while peek(table, place) != key and peek(table, place) >= 0:
            place += 2
        poke(at, i, peek(table, place + 1))
    for k in range(width):
        for i in range(last - first):
            poke(slots, out + k * n + i, peek(values, peek(at, i) + k))


@kernel
def _derive(s: State, task: int, worker: int) -> None:
    plan, X, slots, at = s.plan, s.X, s.slots, on_stack(_ROWS)
    first, last = task * _ROWS, min((task + 1) * _ROWS, len(X))
    row_step, column_step = X.strides[0] // X.itemsize, X.strides[1] // X.itemsize
    for column in range(len(plan.inputs)):
        out = peek(plan.inputs, column) * len(X)
        for row in range(first, last):
            poke(slots, out + row, np.float64(peek(X, row * row_step + column * column_step)))
    for number in range(len(plan.steps)):
        step = plan.steps[number]
        # A constant operation leaves each loop only its own part of the formula.
        if step["operation"] == ADD:
            _compute(ADD, step, slots, first, last)
        elif step["operation"] == MULTIPLY:
            _compute(MULTIPLY, step, slots, first, last)
        elif step["operation"] == DIVIDE:
            _compute(DIVIDE, step, slots, first, last)
        elif step["operation"] == LOOK_UP:
            _look_up(plan, number, slots, first, last, at)


def _hash_table(keys: np.ndarray, step: np.void) -> tuple[np.ndarray, int]:
    """Pairs of a key, or -1, and its values' place; and the shift of a hash. Probing never wraps around."""
    keys = keys[step["first_key"] : step["first_key"] + step["n_keys"]].astype(np.uint64)
    bits, count = len(keys).bit_length() + 1, np.arange(len(keys))
    home = ((keys * _MULTIPLIER) >> np.uint64(64 - bits)).astype(np.int64)
    order = np.argsort(home)
    places = np.maximum.accumulate(home[order] - count) + count
    table = np.tile([-1, len(keys)], (max(1 << bits, int(places.max(initial=0)) + 1) + 1, 1))
    table[places, 0], table[places, 1] = keys[order], order
    table[:, 1] = step["first_value"] + table[:, 1] * step["b"]
    return table.ravel(), 64 - bits


def _planned(derivation: Derivation) -> State:
    steps, nothing = derivation.steps, (np.empty(0, np.int64), 0)
    found = [nothing] * len(steps)
    for number in np.flatnonzero(steps["operation"] == LOOK_UP):
        found[number] = _hash_table(derivation.keys, steps[number])
    tables, shifts = zip(nothing, *found, strict=True)
    return State(
        inputs=derivation.inputs, steps=steps, values=derivation.values, table=np.concatenate(tables),
        origins=np.cumsum(list(map(len, tables))), shifts=np.array(shifts[1:], np.int64),
    )  # fmt: skip


def derive(workers: ThreadPool, derivation: Derivation, block: np.ndarray) -> np.ndarray:
    if "cpu" not in derivation.cache:
        derivation.cache["cpu"] = _planned(derivation)
    slots = np.empty((derivation.n_slots, len(block)))
    state = State(plan=derivation.cache["cpu"], X=as_strided(block), slots=slots)
    workers.run(_derive, state, -(-len(block) // _ROWS), slots.size < 1 << 15)
    return slots[: derivation.n_features].T
