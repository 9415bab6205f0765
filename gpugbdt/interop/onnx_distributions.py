"""The outputs of a predictive distribution in an ONNX graph: its mean, and its parameters."""

from __future__ import annotations

import numpy as np

from ..losses.distributions import TAIL_RANGE
from ..losses.links import Link
from ..model.forest import Forest
from ..tuning.calibrated.families import Family
from .onnx_export import Export


def add_distribution(export: Export, family: Family, centre: Forest, spread: Forest, *tail: Forest) -> None:
    graph = export.graph
    location = export.with_offset(export.score(centre), 1)
    location = graph.apply("Exp", location) if centre.link is Link.EXP else location
    scale = graph.apply("Exp", graph.apply("Clip", export.score(spread), *family.spread_range))
    parameters = [location, scale]
    if tail:
        excess = graph.apply("Exp", graph.apply("Clip", export.score(*tail), *TAIL_RANGE))
        df = graph.apply("Add", excess, 1.0)
        parameters[1:] = graph.apply("Div", graph.apply("Mul", scale, df), graph.apply("Add", df, 1.0)), df
    mean = location
    if not family.centre_is_mean:
        half_variance = graph.apply("Mul", graph.apply("Mul", scale, scale), 0.5)
        mean = graph.apply("Mul", location, graph.apply("Exp", half_variance))
    graph.output("prediction", graph.apply("Squeeze", mean, [1]), np.float64)
    graph.output("parameters", graph.apply("Concat", *parameters, axis=1), np.float64, len(parameters))
