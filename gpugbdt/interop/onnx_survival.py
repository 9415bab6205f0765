"""The outputs of a survival model's ONNX graph."""

from __future__ import annotations

import math

import numpy as np

from ..losses.errors import ERRORS
from ..model.curves import Curves
from .onnx_graph import Graph


def add_curves(graph: Graph, risk: str, curves: Curves, times: np.ndarray | None) -> None:
    """`time`, the median, and `survival` at any `times`. `risk` is (rows, 1)."""
    scaled = graph.apply("Mul", risk, curves.slope)
    level = graph.apply("Sub", ERRORS[curves.errors].median, scaled)
    passed = graph.cast(graph.apply("Less", curves.levels[1:-1], level), np.int64)
    segment = graph.apply("ReduceSum", passed, [1])
    first, time, rise, log_rise = (graph.apply("Gather", row, segment) for row in curves.segments())
    share = graph.apply("Div", graph.apply("Sub", level, first), rise)
    factor = graph.apply("Exp", graph.apply("Mul", graph.apply("Clip", share, 0.0, 1.0), log_rise))
    median = graph.apply(
        "Where", graph.apply("Greater", share, 1.0), np.inf, graph.apply("Mul", time, factor)
    )
    graph.output("time", graph.apply("Squeeze", median, [1]), np.float64)
    if times is not None:
        z = graph.apply("Add", scaled, curves.levels_at(times))
        graph.output("survival", _survival(graph, curves.errors, z), np.float64, len(times))


def _survival(graph: Graph, errors: str, z: str) -> str:
    if errors == "normal":  # onnxruntime's Erf takes only float32
        erf = graph.apply("Erf", graph.cast(graph.apply("Mul", z, math.sqrt(0.5)), np.float32))
        return graph.apply("Mul", graph.apply("Sub", 1.0, graph.cast(erf, np.float64)), 0.5)
    if errors == "logistic":
        return graph.apply("Reciprocal", graph.apply("Add", 1.0, graph.apply("Exp", z)))
    return graph.apply("Exp", graph.apply("Neg", graph.apply("Exp", z)))
