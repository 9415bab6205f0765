"""One job, and the same with ten times the rows, the columns or the rounds."""

from __future__ import annotations

from functools import partial

from ..case import Case
from ..peers import matched
from ..workloads import Shape, synthetic


def cases(device: str) -> list[Case]:
    rows = 200_000 if device == "cpu" else 2_000_000
    jobs = {
        "base": (rows, 30, 100),
        "10x rows": (10 * rows, 30, 100),
        "10x columns": (rows, 300, 100),
        "10x rounds": (rows, 30, 1000),
    }
    return [
        Case(name, partial(synthetic, Shape(n, width, "binary")), matched(device, n_estimators=rounds))
        for name, (n, width, rounds) in jobs.items()
    ]
