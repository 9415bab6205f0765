"""Derived features, a strip of rows at a time."""

from __future__ import annotations

import numpy as np

from ....formulas import derivation as formulas
from ....formulas.derivation import ADD, DIVIDE, LOOK_UP, MULTIPLY
from ...tables import Derivation
from ..runtime.compiling import State, inlined, kernel
from ..runtime.emit import inline
from ..runtime.memory import on_stack
from ..runtime.simd import peek, poke
from ..runtime.thread_pool import ThreadPool
from .binning import as_strided

_ROWS = 256
arithmetic = inline(formulas.arithmetic)


@inlined
def _compute(operation: int, step: np.void, slots: np.ndarray, first: int, last: int) -> None:
    n, scale = slots.shape[1], step["scale"]
    a, b, out = step["a"] * n, step["b"] * n, step["out"] * n
    for row in range(first, last):
        poke(slots, out + row, arithmetic(operation, peek(slots, a + row), peek(slots, b + row), scale))


@inlined
def _look_up(plan: State, step: np.void, slots: np.ndarray, first: int, last: int, at: np.ndarray) -> None:
    """The rows' binary searches go in step, so that their loads overlap."""
    n, keys, values, width = slots.shape[1], plan.keys, plan.values, step["b"]
    given, out, length = step["a"] * n + first, step["out"] * n + first, step["n_keys"]
    for i in range(last - first):
        poke(at, i, step["first_key"])
    while length > 1:
        half = length // 2
        length -= half
        for i in range(last - first):
            poke(at, i, peek(at, i) + half * (peek(keys, peek(at, i) + half) <= peek(slots, given + i)))
    for i in range(last - first):
        found = peek(keys, peek(at, i)) == peek(slots, given + i)
        row = peek(at, i) - step["first_key"] if found else step["n_keys"]
        for k in range(width):
            poke(slots, out + k * n + i, peek(values, step["first_value"] + row * width + k))


@kernel
def _derive(s: State, task: int, worker: int) -> None:
    plan, X, slots, at = s.plan, s.X, s.slots, on_stack(_ROWS)
    first, last = task * _ROWS, min((task + 1) * _ROWS, len(X))
    row_step, column_step = X.strides[0] // X.itemsize, X.strides[1] // X.itemsize
    for column in range(len(plan.inputs)):
        out = peek(plan.inputs, column) * len(X)
        for row in range(first, last):
            poke(slots, out + row, np.float64(peek(X, row * row_step + column * column_step)))
    for step in plan.steps:
        # A constant operation leaves each loop only its own part of the formula.
        if step["operation"] == ADD:
            _compute(ADD, step, slots, first, last)
        elif step["operation"] == MULTIPLY:
            _compute(MULTIPLY, step, slots, first, last)
        elif step["operation"] == DIVIDE:
            _compute(DIVIDE, step, slots, first, last)
        elif step["operation"] == LOOK_UP:
            _look_up(plan, step, slots, first, last, at)


def derive(workers: ThreadPool, derivation: Derivation, block: np.ndarray) -> np.ndarray:
    if "cpu" not in derivation.cache:
        derivation.cache["cpu"] = State(
            inputs=derivation.inputs, steps=derivation.steps, keys=derivation.keys, values=derivation.values
        )
    slots = np.empty((derivation.n_slots, len(block)))
    state = State(plan=derivation.cache["cpu"], X=as_strided(block), slots=slots)
    workers.run(_derive, state, -(-len(block) // _ROWS), slots.size < 1 << 15)
    return slots[: derivation.n_features].T
