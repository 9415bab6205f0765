"""Shapes other than the seven, and public tables as dataframes."""

from __future__ import annotations

from functools import partial

from ..case import Case
from ..peers import matched
from ..tables import load
from ..workloads import Shape, synthetic

_SHAPES = {
    "500k x 6": Shape(20_000_000, 6, "regression", depth=6, cpu_rows=500_000),
    "150k x 130, 20% missing": Shape(2_000_000, 130, "binary", depth=7, cpu_rows=150_000, missing=0.2),
    "60k x 300, mostly flags": Shape(1_000_000, 300, "binary", depth=6, cpu_rows=60_000, flags=280),
    "80k x 20, 4 classes": Shape(2_000_000, 20, "multiclass", depth=5, cpu_rows=80_000, classes=4),
    "3k x 500": Shape(3000, 500, "regression", depth=4),
    "400k x 35, depth 10": Shape(5_000_000, 35, "regression", depth=10, cpu_rows=400_000),
}
_TABLES = ("diamonds", "hotels", "loans", "wages", "caravan", "digits")


def cases(device: str) -> list[Case]:
    return [
        *(
            Case(name, partial(synthetic, shape.on(device)), matched(device, max_depth=shape.depth))
            for name, shape in _SHAPES.items()
        ),
        *(Case(name, partial(load, name), matched(device)) for name in _TABLES),
    ]
