"""What a loss is: formulas that are elementwise in one row and one output, and a few facts about them."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..formulas.trace import Bool, Float, Program, trace, where
from .links import Link

if TYPE_CHECKING:
    from ..backends.tables import Array


class TrainingRows(Protocol):
    """What a loss may ask of its rows, to find its first scores. Each result has an entry per output."""

    @property
    def offset(self) -> Array | None: ...

    def mean_scores(self) -> np.ndarray:
        """The scores that predict the mean of `Loss.expected`, less the mean offset."""

    def quantiles(self, levels: np.ndarray, around: np.ndarray | None = None) -> np.ndarray:
        """Of the target less the offset or, `around` a value, of its distance from that."""

    def searched(self, start: np.ndarray) -> np.ndarray:
        """The constant scores that minimise the loss, by a line search."""


class Loss:
    """`raw` is the output's score, and `parameter` its entry of `parameters`.

    `extra` is one more number of the row: under the softmax link, the log of its sum of exp(raw), and
    otherwise whatever its `Objective` holds for the loss, or 0.
    A formula reads nothing from the instance, so a new parameter compiles no new kernel.
    """

    name: str
    link = Link.IDENTITY
    domain = ""  # the targets that `admits` lets in, in words; empty for all
    reported = 1.0  # turns the mean `value` into the customary metric, such as the deviance
    max_value = math.inf  # caps one Newton leaf's change of a score
    unit_hessian = False  # whether the hessian is always 1
    predicts_mean = True  # whether the best constant predicts the mean of `expected`
    quadratic = False  # whether it is a parabola, on which Newton's step is exact
    piecewise_linear = False  # whether it has no curvature, so that a best step is a quantile of residuals
    homogeneous = False  # whether a target in other units gives the same model in those units
    elementwise = True  # whether `derivatives` gives them, so that kernels can compute them
    censored = False  # whether y holds times to an event
    pairwise = False  # whether they come from pairs of rows in a query
    variance_power = 1.0  # under the log link, the variance is this power of the mean
    levels: tuple[float, ...] = ()  # the quantiles that it estimates, if it does not estimate the mean

    def __init__(self, parameters: Sequence[float] | np.ndarray = (0.0,)) -> None:
        self.parameters = np.array(parameters, np.float64)  # one per output

    @property
    def n_scores(self) -> int:
        """How many raw scores a row has."""
        return len(self.parameters)

    @property
    def n_labels(self) -> int:
        """How many columns of y a row has. One may serve all its scores."""
        return 1 if self.link in (Link.SOFTMAX, Link.SORTED) else self.n_scores

    @property
    def robust(self) -> bool:
        """Whether it follows the bulk of a leaf's rows, so that a leaf needs some."""
        return bool(self.levels)

    @property
    def metric(self) -> Loss:
        """The loss whose mean `value` is the default metric."""
        return self

    def first_scores(self, rows: TrainingRows) -> np.ndarray:
        """The constants that minimise the loss, given the offset."""
        scores = rows.mean_scores()
        return scores if self.predicts_mean and rows.offset is None else rows.searched(scores)

    def value(self, y: Float, raw: Float, extra: Float, parameter: Float) -> Float:
        raise NotImplementedError

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        """The gradient, and the hessian or an upper bound on it."""
        raise NotImplementedError

    def admits(self, y: Float, parameter: Float) -> Bool:
        return y == y

    def expected(self, y: Float, parameter: Float) -> Float:
        return y

    def moved(self, raw: Float, extra: Float, step: Float) -> Float:
        """`extra` after `raw` has moved by `step`."""
        return extra

    # The rest follow from the formulas above. A missing target contributes nothing.

    def descent(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        """Derivatives under which the grower fits a least-squares tree to the negative gradient."""
        return self.derivatives(y, raw, extra, parameter)[0], 1.0

    def weighted_value(self, y: Float, raw: Float, extra: Float, parameter: Float, weight: Float) -> Float:
        return where(y == y, self.value(y, raw, extra, parameter) * weight, 0.0)

    def weighted_derivatives(
        self, y: Float, raw: Float, extra: Float, parameter: Float, weight: Float
    ) -> tuple[Any, ...]:
        return tuple(where(y == y, d * weight, 0.0) for d in self.derivatives(y, raw, extra, parameter))

    def weighted_derivatives_after(
        self, y: Float, raw: Float, extra: Float, parameter: Float, weight: Float, step: Float
    ) -> tuple[Any, ...]:
        return self.weighted_derivatives(y, raw + step, self.moved(raw, extra, step), parameter, weight)

    def sketched(
        self, y: Float, raw: Float, extra: Float, parameter: Float, sign: Float, plain: Float,
        g_total: Float, h_total: Float,
    ) -> tuple[Float, Float]:  # fmt: skip
        """Adds this output to a channel of a sketch. With `plain` set, its hessian counts as 1."""
        g, h = self.weighted_derivatives(y, raw, extra, parameter, 1.0)
        return g_total + sign * g, h_total + where(plain != 0.0, y == y, h)

    def program(self, method: str) -> Program:
        return _class_program(type(self), method)  # type: ignore[arg-type]


def traced(method: Any) -> Program:
    return trace(method, "f" * len(inspect.signature(method).parameters))


@functools.cache
def _class_program(kind: type[Loss], method: str) -> Program:
    return traced(getattr(kind(), method))


class Supplied(Loss):
    """Hands over derivatives that were computed elsewhere: the gradient as `y`, the hessian as `raw`."""

    def derivatives(self, y: Float, raw: Float, extra: Float, parameter: Float) -> tuple[Float, Float]:
        return y, raw
