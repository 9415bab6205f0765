"""Scores (outputs, rows) to predictions."""

from __future__ import annotations

from ..backends.protocol import Backend
from ..backends.tables import Array
from ..formulas.maths import add_exp, exp, sigmoid


def apply_link(backend: Backend, link: str, score: Array) -> Array:
    if link == "identity":
        return score
    if link == "sorted":
        return backend.xp.sort(score, axis=0)
    if link == "softmax":
        return backend.elementwise(add_exp.program, 0.0, score, backend.log_sum_exp(score))[0]
    function = exp if link == "exp" else sigmoid
    return backend.elementwise(function.program, 2.0 * score if link == "logistic2" else score)[0]
