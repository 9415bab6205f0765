"""Losses as users ask for them: by name with a few parameters, or as their own code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from .base import Loss
from .classification import BinaryLogLoss, Exponential, LambdaRank, MulticlassLogLoss
from .custom import ArrayLoss, FusedLoss
from .links import Link
from .ported import METRICS, as_in_source
from .regression import AbsoluteError, Gamma, Huber, Poisson, Quantile, Quantiles, SquaredError, Tweedie

Task = Literal["regression", "classification", "ranking"]
CUSTOM = "custom"  # what a model file holds in place of a user's code
REGRESSION_LOSSES = ("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
CLASS_LOSSES = ("log_loss", "exponential")
_PLAIN = {kind.name: kind for kind in (SquaredError, AbsoluteError, Poisson, Gamma, BinaryLogLoss)}
_BY_LINK = {kind.link.value: kind for kind in (SquaredError, Poisson, BinaryLogLoss)}


def check_name(parameter: str, name: object, known: Sequence[str], otherwise: str) -> None:
    if name == CUSTOM:
        raise ValueError(f"This model's {parameter} was code, which a file cannot hold. Set it again to fit.")
    if name not in known:
        raise ValueError(
            f"{parameter} must be one of {', '.join(map(repr, known))}, or {otherwise}; not {name!r}."
        )


@dataclass(frozen=True, eq=False)
class LossConfig:
    """A loss before the rows are known. The fields after the first are the estimators' parameters."""

    task: Task = "regression"
    loss: Any = "squared_error"  # a name, a user's code, or the `Loss` of an estimator that has its own
    quantile: float | Sequence[float] = 0.5
    huber_delta: float | None = None
    tweedie_power: float = 1.5
    top_k: int = 30
    step: str = "newton"
    conventions: Any = None

    def build(self, columns: int, n_classes: int, spreads: Callable[[], np.ndarray]) -> Loss:
        """For a y of so many `columns`, or classes. `spreads` gives Huber's default delta for each column."""
        if isinstance(self.loss, Loss):
            return self.loss
        if self.task == "ranking":
            return LambdaRank()
        classes, custom = self.task == "classification", not isinstance(self.loss, str)
        if not custom:
            known = CLASS_LOSSES if classes else (*REGRESSION_LOSSES, "log_loss")
            check_name("loss", self.loss, known, "a custom loss")
        name = self.loss if not custom else "log_loss" if classes else "squared_error"
        loss = class_loss(name, n_classes, columns) if classes else self.named(name, columns, spreads)
        if custom:
            return _custom_loss(self.loss, loss)
        return as_in_source(loss, self.conventions) if self.conventions and self.step == "newton" else loss

    def example(self) -> Loss:
        """A built-in loss of the same kind, for one column of y."""
        if isinstance(self.loss, str | Loss):
            return self.build(1, 2, lambda: np.ones(1))
        link = Link.LOGISTIC if self.task == "classification" else getattr(self.loss, "link", None)
        return _BY_LINK.get(str(link), SquaredError)()

    def named(self, name: str, columns: int, spreads: Callable[[], np.ndarray]) -> Loss:
        """Any regression loss or metric, with these parameters."""
        if name in METRICS:
            like = self.named("tweedie" if name == "tweedie-nloglik" else "squared_error", columns, spreads)
            return METRICS[name](like.parameters)
        if name == "quantile":
            levels = self._levels()
            if np.ndim(self.quantile) == 0:
                return Quantile(np.repeat(levels, columns))
            if columns > 1:
                raise ValueError("A list of quantiles needs a y with one column.")
            return Quantiles(levels)
        if name == "huber":
            return Huber(spreads() if self.huber_delta is None else np.full(columns, self.huber_delta))
        if name == "tweedie":
            if not isinstance(self.tweedie_power, Real) or not 1 < float(self.tweedie_power) < 2:
                raise ValueError(f"tweedie_power must lie between 1 and 2, not {self.tweedie_power!r}.")
            return Tweedie(np.full(columns, self.tweedie_power))
        return _PLAIN[name](np.full(columns, 0.5))

    def _levels(self) -> np.ndarray:
        levels = np.atleast_1d(self.quantile)
        valid = levels.dtype.kind == "f" and levels.ndim == 1 and len(levels)
        if not valid or not (np.diff([0, *levels, 1]) > 0).all():
            raise ValueError(
                "quantile must be a number between 0 and 1, or an ascending list of them, "
                f"not {self.quantile!r}."
            )
        return levels


def class_loss(name: str, n_classes: int, columns: int) -> Loss:
    if n_classes == 2:
        return (BinaryLogLoss if name == "log_loss" else Exponential)(np.zeros(columns))
    if name != "log_loss":
        raise ValueError(f"{name!r} needs two classes, but y has {n_classes}.")
    return MulticlassLogLoss(np.arange(n_classes))


def _custom_loss(definition: Any, like: Loss) -> Loss:
    """An object with `derivatives` is fused into the kernels. Any other callable is called on arrays."""
    fused = hasattr(definition, "derivatives")
    if isinstance(definition, type) or not (fused or callable(definition)):
        raise ValueError(
            f"loss must be a name, an instance with derivatives(y, raw), or a function: not {definition!r}."
        )
    if (link := getattr(definition, "link", like.link)) != like.link:
        allowed = list(_BY_LINK) if like.link.linear else [like.link.value]
        if link not in allowed:
            raise ValueError(f"The loss's link must be one of {allowed} here, not {link!r}.")
        like = _BY_LINK[link](like.parameters)
    if fused and like.link.coupled:
        raise ValueError(
            "An elementwise loss sees one score, but a row has one per class. "
            "Pass a function (y, raw) -> (gradient, hessian) as the loss."
        )
    return (FusedLoss if fused else ArrayLoss)(definition, like)
