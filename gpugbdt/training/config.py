"""What a boosted fit is told, frozen; and the grower's parameters that follow from it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..backends.growth import TreeParameters
from ..backends.tables import MAX_ROWS
from ..collective.groups import RowGroups, peak_of
from ..data.schema import Schema
from ..losses.base import Loss
from ..losses.links import Link
from ..losses.names import LossConfig
from .constraints import derivable, monotone_directions
from .conventions import Conventions
from .objective import Objective

AUTOMATIC = ("learning_rate", "max_depth", "splitter", "subsample", "colsample_bynode")
_CATEGORY_L2 = 10.0
_LEAF_ROWS = 4.0


@dataclass(frozen=True)
class Hyperparameters:
    """What the automatic fit may choose for one model. The defaults go with an integer n_estimators."""

    learning_rate: float = 0.1
    max_depth: int | None = 6
    splitter: str = "best"
    subsample: float = 1.0
    colsample_bynode: float = 1.0
    derived: tuple[int, ...] = ()  # the derived columns that its trees may use, as indices into the schema's
    yearly: bool = False  # whether its trees split a forecast's time only between whole years
    # The default penalties depend on the loss and the rows. A candidate scales them, and a recipe fixes them.
    reg_lambda_factor: float = 1.0
    min_child_weight_factor: float = 1.0
    robust_rows: float = 0.0  # the default smallest leaf under a robust loss
    reg_lambda: float | None = None
    min_child_weight: float | None = None
    min_samples_leaf: int = 1


class Member(NamedTuple):
    """One model of a fitted blend: all that is needed to train it again."""

    params: Hyperparameters
    rounds: int
    weight: float = 1.0
    target: int | None = None  # the column of y, if each has its own blend
    clipped: bool = False  # whether it trains on a target whose outliers are clipped
    scaled: bool = False  # whether it trains on targets that are scaled to equal spread
    balanced: bool = False  # whether the blend is shifted so that it predicts the training total


Split = tuple[np.ndarray, np.ndarray]  # the rows that train, and those that are held out


@dataclass(frozen=True, eq=False)
class BoostingConfig:
    """A field that is named like an estimator's parameter holds its value."""

    loss: LossConfig
    chosen: Mapping[str, Any]  # the `Hyperparameters` that the user or a warm start has fixed
    rounds: int | None  # None if validation chooses them
    patience: int | None  # `early_stopping_rounds`
    folds: int | None  # how many to hold out, if `cv` is a number
    seed: int
    step: str
    max_leaves: int | None
    min_child_weight: float | None
    min_samples_leaf: int
    reg_lambda: float | None
    reg_alpha: float
    min_split_gain: float
    max_delta_step: float | None
    colsample_bytree: float
    monotone_constraints: Any
    interaction_constraints: Any
    eval_metric: Any
    verbose: bool | None
    multi_strategy: str = "one_output_per_tree"
    effort: str = "normal"
    derive_columns: bool = True
    splits: tuple[Split, ...] = ()  # if `cv` is a splitter or a list
    recipe: tuple[Member, ...] = ()
    time: int | None = None  # the number of a forecast's time column
    multiclass_hessian: str = "bound"
    conventions: Conventions = field(default_factory=Conventions)

    def resolve(self, proposal: Hyperparameters = Hyperparameters()) -> Hyperparameters:
        """`proposal`, except where a value is set."""
        if self.max_leaves:
            proposal = replace(proposal, max_depth=None)
        return replace(proposal, **self.chosen)

    def leaf_width(self, n_scores: int) -> int:
        """How many values a leaf has."""
        return n_scores if self.multi_strategy == "vector_leaf" else 1

    def features(self, hyper: Hyperparameters, schema: Schema) -> np.ndarray:
        """The features that its trees may split on."""
        first, places = len(schema.columns), hyper.derived
        if not places:
            return np.flatnonzero(schema.column_of_feature < first)
        # A continued or repeated fit may have constraints that the earlier one had not.
        keeps = derivable(schema, self.monotone_constraints, self.interaction_constraints)
        derived = [first + place for place in places if keeps(schema.origins[first + place])]
        return np.flatnonzero(np.isin(schema.column_of_feature, [*range(first), *derived]))

    def for_classes(self, params: TreeParameters, loss: Loss) -> TreeParameters:
        """Newton's steps as under `multiclass_hessian`. The softmax loss itself gives the bound."""
        if not loss.link.coupled or self.step != "newton" or self.multiclass_hessian == "bound":
            return params
        factor = loss.n_scores / max(loss.n_scores - 1, 1) if self.multiclass_hessian == "friedman" else 1.0
        names = "learning_rate", "l2", "min_child_weight", "min_gain", "max_weight"
        changed = with_larger_hessians(factor / 2, *(getattr(params, name) for name in names))
        return replace(params, **dict(zip(names, changed, strict=True)))

    def tree_parameters(
        self, hyper: Hyperparameters, schema: Schema, objective: Objective, base: np.ndarray
    ) -> TreeParameters:
        features, loss = self.features(hyper, schema), objective.loss
        monotone = monotone_directions(schema, self.monotone_constraints)[features]
        vector, newton = self.leaf_width(loss.n_scores) > 1, self.step == "newton"
        if monotone.any() and loss.link.coupled:
            raise ValueError(
                "monotone_constraints cannot hold for more than two classes: probabilities compete."
            )
        if monotone.any() and vector:
            raise ValueError("monotone_constraints need multi_strategy='one_output_per_tree'.")
        weight, unit = 0.0, 0.0
        if newton and None in (self.min_child_weight, self.reg_lambda):
            weight, unit = _newton_defaults(objective, base)
        weight, min_rows = weight * hyper.min_child_weight_factor, int(self.min_samples_leaf)
        unit_hessian = loss.unit_hessian or not newton
        if loss.robust and unit_hessian:
            weight = max(weight, hyper.robust_rows)
        elif loss.robust:  # far rows have next to no hessian
            weight = 0.0
            if self.min_child_weight is None and min_rows == 1:
                min_rows = max(math.ceil(hyper.robust_rows), 1)
        weight = _first_set(self.min_child_weight, hyper.min_child_weight, weight)
        min_rows = min_rows if min_rows > 1 else hyper.min_samples_leaf
        if min_rows > 1 and unit_hessian and objective.weight is None and (objective.complete or not vector):
            weight, min_rows = max(weight, float(min_rows)), 1  # the hessians count the rows
        per_tree = self.conventions.columns(self.colsample_bytree, len(monotone))
        return TreeParameters(
            **size_limits(hyper.max_depth, self.max_leaves, objective.total_rows),
            min_child_weight=weight,
            min_rows=min_rows,
            l1=float(self.reg_alpha),
            l2=_first_set(self.reg_lambda, hyper.reg_lambda, unit * hyper.reg_lambda_factor),
            category_l2=_CATEGORY_L2 * (unit or 1.0),
            min_gain=float(self.min_split_gain),
            learning_rate=float(hyper.learning_rate),
            max_weight=float(self.max_delta_step or math.inf),
            max_value=loss.max_value,
            subsample=float(hyper.subsample),
            bootstrap=False,
            features_per_tree=per_tree,
            features_per_node=self.conventions.columns(hyper.colsample_bynode, per_tree),
            random_cuts=hyper.splitter == "random",
            monotone=monotone,
            interactions=self._interaction_groups(hyper, schema)[features],
        )

    def _interaction_groups(self, hyper: Hyperparameters, schema: Schema) -> np.ndarray:
        """No branch may split on both a forecast's time and its day of year, to single out the last rows."""
        groups = self.conventions.interaction_groups(schema, self.interaction_constraints)
        if self.time is None or hyper.yearly or "day of year" not in schema.columns[self.time].calendar:
            return groups
        own, calendar = schema.features_of(self.time), schema.columns[self.time].calendar
        both = np.stack([groups if groups.size else np.ones((len(groups), 1), np.int64)] * 2)
        both[0, own[-1]] = both[1, own[calendar.index("day of year")]] = 0
        return np.hstack(list(both))


def _first_set(*values: float | None) -> float:
    return next(float(value) for value in values if value is not None)


def with_larger_hessians(
    factor: float, rate: Any, l2: Any, least_hessian: Any, least_gain: Any, longest_step: Any
) -> tuple[Any, ...]:
    """Settings that grow the trees which these would, if every hessian were `factor` times as large."""
    return (
        rate / factor,
        l2 / factor,
        least_hessian / factor,
        least_gain * factor,
        longest_step and longest_step * factor,
    )


def size_limits(max_depth: int | None, max_leaves: int | None, n_rows: int) -> dict[str, Any]:
    """None, 0 and -1 mean no limit."""
    depth, leaves = (int(limit) if limit and limit > 0 else MAX_ROWS for limit in (max_depth, max_leaves))
    return {"max_depth": min(depth, leaves, n_rows), "max_leaves": leaves if leaves < n_rows else 0}


def _newton_defaults(objective: Objective, base: np.ndarray) -> tuple[float, float]:
    """`min_child_weight` and `reg_lambda`: both 1, unless the hessians are too small for that."""
    if objective.loss.unit_hessian:
        return 1.0, 1.0
    backend, now = objective.backend, objective.gradients(objective.start_scores(base))
    everyone, least, peak = RowGroups.single(backend, objective.n_rows), math.inf, 0.0
    for output in range(len(base)):
        g, h = now.weighted_derivatives(output)
        least, peak = min(least, float(everyone.sums(h)[0])), max(peak, peak_of(backend, g))
    # Under the log link, hessians are in the target's units. If those are too small to be counts, an
    # average row's hessian takes the place of 1.
    unit = 1.0
    if objective.loss.link is Link.EXP and peak < 0.5 and least > 0:
        unit = min(unit, least / float(objective.total_weights[0]))
    # The hessians of a class with k rows add up to about k. A leaf may hold a hundredth of the rarest's, or
    # a few average rows: those that give a rare class away start with no more than the others.
    return min(unit, max(least, 0.0) * min(0.01, _LEAF_ROWS / float(max(objective.total_weights)))), unit
