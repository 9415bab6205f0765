"""The part of an ONNX graph that computes a datetime's calendar features from its seconds."""

from __future__ import annotations

from functools import partialmethod
from typing import Any

import numpy as np

from ..data import calendar_field
from ..data.schema import Column
from .onnx_graph import Graph


class _Value:
    """A float64 value of the graph, whose arithmetic adds operators to it."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def apply(self, operator: str, *others: Any) -> _Value:
        inputs = (other.name if isinstance(other, _Value) else float(other) for other in others)
        return _Value(self.graph, self.graph.apply(operator, self.name, *inputs))

    __add__, __sub__ = partialmethod(apply, "Add"), partialmethod(apply, "Sub")
    __mul__, __truediv__ = partialmethod(apply, "Mul"), partialmethod(apply, "Div")


def add_calendar(graph: Graph, column: Column, seconds: str) -> list[str]:
    """Each feature has the shape of `seconds`."""
    if column.clock is not None:
        seconds = graph.apply("Add", graph.apply("Floor", seconds), _offset(graph, column.clock, seconds))
    local = _Value(graph, seconds)
    return [calendar_field(name, local, lambda value: value.apply("Floor")).name for name in column.calendar]


def _offset(graph: Graph, clock: np.ndarray, seconds: str) -> str:
    """A binary search among the clock's changes, since ONNX has no such operator."""
    bits = clock.shape[1].bit_length()
    starts = np.pad(clock[0].astype(np.float64), (0, 2**bits - clock.shape[1]), constant_values=np.nan)
    index: Any = 0
    for bit in reversed(range(bits)):
        later = graph.apply("Add", index, 2**bit)
        begun = graph.apply("GreaterOrEqual", seconds, graph.apply("Gather", starts, later))
        index = graph.apply("Where", begun, later, index)
    return graph.apply("Gather", clock[1].astype(np.float64), index)
