"""gpugbdt on the GPU beside itself on the CPU, from NumPy input: the sizes that `device="auto"` judges."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from gpugbdt import GBDTClassifier

from ..case import Case, Data
from ..workloads import Shape, synthetic

_ROWS, _FEATURES = (1000, 5000, 25_000, 100_000, 500_000), 20


def _fit(rounds: Any, on_cpu: bool, data: Data, device: str) -> Callable[[Any], Any]:
    model = GBDTClassifier(n_estimators=rounds, device="cpu" if on_cpu else device)
    return model.fit(data.X, data.y).predict_proba


def cases(device: str) -> list[Case]:
    return [
        Case(
            f"{rows:,} x {_FEATURES}, {rounds} rounds",
            partial(synthetic, Shape(rows, _FEATURES, "binary")),
            {"gpugbdt": partial(_fit, rounds, False), "gpugbdt_cpu": partial(_fit, rounds, True)},
        )
        for rounds in (300, "auto")
        for rows in (_ROWS if device != "cpu" else ())
    ]
