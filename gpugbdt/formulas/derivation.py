"""The arithmetic of derived columns."""

from __future__ import annotations

from .trace import Float, Int, formula, where

ADD, MULTIPLY, DIVIDE, LOOK_UP = range(4)


@formula
def arithmetic(operation: Int, a: Float, b: Float, scale: Float) -> Float:
    """`a + scale * b`, `a * b` or `a / b`. The sign of a zero does not count."""
    quotient = a / where(b == 0.0, 0.0, b)
    return where(operation == ADD, a + scale * b, where(operation == MULTIPLY, a * b, quotient))
