"""Checks parameters."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from ..backends.devices import check_device
from ..backends.tables import MAX_BINS


class Range(NamedTuple):
    kind: type
    low: float
    high: float = math.inf
    above_low: bool = False  # whether `low` itself is excluded
    optional: bool = False

    def holds(self, value: Any) -> bool:
        if value is None:
            return self.optional
        if not isinstance(value, self.kind) or isinstance(value, bool):
            return False
        number: Any = value
        return (
            self.low <= number <= self.high
            and number < math.inf
            and not (self.above_low and number == self.low)
        )

    def __str__(self) -> str:
        text = "an integer" if self.kind is Integral else "a finite number"
        text += f" above {self.low}" if self.above_low else f" of at least {self.low}"
        text += f" and at most {self.high}" if self.high < math.inf else ""
        return text + (", or None" if self.optional else "")


_SHARE = Range(Real, 0, 1, above_low=True)
RANGES = {
    "n_estimators": Range(Integral, 1),
    "learning_rate": Range(Real, 0, above_low=True),
    "max_depth": Range(Integral, -1, optional=True),
    "max_leaves": Range(Integral, 0, optional=True),
    "max_bin": Range(Integral, 2, MAX_BINS),
    "min_child_weight": Range(Real, 0, optional=True),
    "min_samples_leaf": Range(Integral, 1),
    "reg_lambda": Range(Real, 0, optional=True),
    "reg_alpha": Range(Real, 0),
    "min_split_gain": Range(Real, 0),
    "subsample": _SHARE,
    "colsample_bytree": _SHARE,
    "colsample_bynode": _SHARE,
    "early_stopping_rounds": Range(Integral, 1, optional=True),
    "max_delta_step": Range(Real, 0, optional=True),
    "huber_delta": Range(Real, 0, above_low=True, optional=True),
    "coverage": Range(Real, 0, 0.9999, above_low=True),
    "top_k": Range(Integral, 1),
    "max_leaf_nodes": Range(Integral, 2, optional=True),
    "min_weight_fraction_leaf": Range(Real, 0, 0.5),
    "min_impurity_decrease": Range(Real, 0),
}
Auto = Literal["auto"]
Step = Literal["newton", "leaf", "tree"]
Effort = Literal["fast", "normal", "best"]
Splitter = Literal["best", "random"]
MultiStrategy = Literal["one_output_per_tree", "vector_leaf"]
MulticlassHessian = Literal["bound", "friedman", "diagonal"]
CHOICES = {
    "step": get_args(Step),
    "effort": get_args(Effort),
    "splitter": get_args(Splitter),
    "multi_strategy": get_args(MultiStrategy),
    "multiclass_hessian": get_args(MulticlassHessian),
    "derive_columns": (False, True),
    "warm_start": (False, True),
    "bootstrap": (False, True),
}


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_parameters(parameters: dict[str, Any], automatic: tuple[str, ...] = ()) -> None:
    """Those named in `automatic` may also be "auto"."""
    for name, value in parameters.items():
        if name in automatic and is_auto(value):
            continue
        either = "'auto' or " if name in automatic else ""
        if name in RANGES and not RANGES[name].holds(value):
            raise ValueError(f"{name} must be {either}{RANGES[name]}, not {value!r}.")
        if name in CHOICES and not (np.isscalar(value) and value in CHOICES[name]):
            choices = ", ".join(map(repr, CHOICES[name]))
            raise ValueError(f"{name} must be {either}one of {choices}, not {value!r}.")
    n_jobs, verbose = parameters["n_jobs"], parameters["verbose"]
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a non-zero integer or None, not {n_jobs!r}.")
    if verbose is not None and not isinstance(verbose, Integral | np.bool_):
        raise ValueError(f"verbose must be True, False, an integer or None, not {verbose!r}.")
    check_device(parameters["device"])


def seed_of(random_state: Any) -> int:
    """None is the fixed default seed. A NumPy generator gives a draw of its own."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    if not Range(Integral, 0, 2**32 - 1, optional=True).holds(random_state):
        raise ValueError(
            "random_state must be an integer from 0 to 2**32 - 1, a NumPy generator or None, "
            f"not {random_state!r}."
        )
    return int(random_state or 0)
