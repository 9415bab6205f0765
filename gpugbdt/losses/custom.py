"""A user's own loss: an object with elementwise formulas, or a function of whole arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..formulas.trace import Float, Program, cast
from .base import Loss, traced


class CustomLoss(Loss):
    """Takes its link, its cap on leaves and its outputs from the built-in loss `like`."""

    predicts_mean = False
    has_value = False

    def __init__(self, definition: Any, like: Loss) -> None:
        super().__init__(like.parameters)
        self.definition, self.like = definition, like
        self.name = str(getattr(definition, "name", "custom_loss"))
        self.link, self.max_value = like.link, like.max_value
        self._programs: dict[str, Program] = {}

    @property
    def metric(self) -> Loss:
        return self if self.has_value else self.like

    def expected(self, y: Float, parameter: Float) -> Float:
        return self.like.expected(y, parameter)

    def program(self, method: str) -> Program:
        if method not in self._programs:
            self._programs[method] = traced(getattr(self, method))
        return self._programs[method]


class FusedLoss(CustomLoss):
    """`definition.derivatives(y, raw)`, and perhaps `.value(y, raw)`, traced into the kernels."""

    def __init__(self, definition: Any, like: Loss) -> None:
        super().__init__(definition, like)
        self.has_value = hasattr(definition, "value")
        try:
            for method in ("derivatives", "value")[: 1 + self.has_value]:
                self.program(method)
        except TypeError as error:
            raise TypeError(
                f"The loss's {method}(y, raw) cannot be traced: {error} It may use arithmetic, comparisons "
                "and the functions in gpugbdt.formulas. For NumPy code, pass a plain function as the loss."
            ) from error

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        return cast(self.definition.value(y, raw), "f")

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        gradient, hessian = self.definition.derivatives(y, raw)
        return cast(gradient, "f"), cast(hessian, "f")


class ArrayLoss(CustomLoss):
    """`definition(y, raw)` returns the gradient and the hessian of all rows."""

    elementwise = False

    def program(self, method: str) -> Program:
        return self.like.program(method)  # only `expected` and `moved` are asked for

    def call(self, xp: Any, target: Any, score: Any) -> list[Any]:
        """Arrays here are (outputs, rows). The function gets copies, as (rows,) or (rows, outputs)."""
        y, raw = (xp.asarray(a[0, :] if a.shape[0] == 1 else a.T, copy=True) for a in (target, score))
        shape, result = raw.shape, self.definition(y, raw)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ValueError("A loss function must return (gradient, hessian).")
        derivatives = []
        for name, part in zip(("gradient", "hessian"), result, strict=True):
            part = xp.asarray(part, dtype=xp.float64)
            if part.shape not in (shape, ()):
                raise ValueError(f"The loss function's {name} has shape {part.shape}, but raw has {shape}.")
            by_output = xp.empty(score.shape, dtype=xp.float64)
            by_output[...] = part.T if part.ndim == 2 else part
            derivatives.append(by_output)
        # A NaN gradient would pass for a missing target. Infinity is reported.
        derivatives[0] = xp.where(xp.isnan(derivatives[0]), np.inf, derivatives[0])
        derivatives[0] = xp.where(xp.isnan(target), np.nan, derivatives[0])
        return derivatives
