"""The part of an ONNX graph that computes derived columns."""

from __future__ import annotations

import numpy as np

from ..backends.tables import Derivation
from ..formulas.derivation import ADD, DIVIDE, MULTIPLY
from .onnx_graph import Graph


def add_derived(graph: Graph, derivation: Derivation, block: str) -> str:
    """As `Backend.derive`. Each slot is a value of shape (rows, 1)."""
    slots = {
        slot: graph.apply("Gather", block, [column], axis=1) for column, slot in enumerate(derivation.inputs)
    }
    for scale, first_key, n_keys, first_value, operation, a, b, out in derivation.steps.tolist():
        if operation == ADD:
            slots[out] = graph.apply("Add", slots[a], graph.apply("Mul", slots[b], scale))
        elif operation == MULTIPLY:
            slots[out] = graph.apply("Mul", slots[a], slots[b])
        elif operation == DIVIDE:  # -0.0 counts as 0.0
            sign = graph.apply("Where", graph.apply("Less", slots[b], 0.0), -1.0, 1.0)
            slots[out] = graph.apply("Mul", graph.apply("Div", slots[a], graph.apply("Abs", slots[b])), sign)
        else:
            keys = derivation.keys[first_key : first_key + n_keys].astype(np.int64)
            row = graph.look_up(graph.cast(slots[a], np.int64), keys, np.arange(n_keys), n_keys)
            table = derivation.values[first_value : first_value + (n_keys + 1) * b].reshape(-1, b)
            slots |= {out + k: graph.apply("Gather", table[:, k], row, axis=0) for k in range(b)}
    return graph.apply("Concat", *(slots[slot] for slot in range(derivation.n_features)), axis=1)
