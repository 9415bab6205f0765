"""Random forests, with scikit-learn's parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from ..backends.growth import TreeParameters
from ..backends.links import Output
from ..data import RawData
from ..data.schema import Schema
from ..distributed import by_partition, client_for, fit_on_cluster
from ..docstrings import documented, documented_class
from ..losses.base import Loss
from ..losses.classification import Gini
from ..losses.names import LossConfig
from ..losses.regression import SquaredError
from ..model.forest import Forest
from ..training.bagging import OutOfBag, bag
from ..training.config import size_limits
from ..training.constraints import interaction_groups, monotone_directions
from ..training.objective import Objective
from .base import ForestEstimator, raw_scores
from .fitting import common_attributes, prepared
from .foreign import ForeignKeywordsMixin
from .mixins import ClassifierMixin, RegressorMixin
from .out_of_bag import out_of_bag_attributes
from .parameters import Range, check_parameters, seed_of


def _count(name: str, value: Any, whole: int) -> float:
    """A parameter that is a number of things, or a share of the `whole`."""
    if Range(Integral, 1, whole).holds(value):
        return int(value)
    if isinstance(value, Integral) or not Range(Real, 0, 1, above_low=True, optional=True).holds(value):
        raise ValueError(
            f"{name} must be a share up to 1.0, an integer from 1 to {whole}, or None; not {value!r}."
        )
    return whole if value is None else float(value) * whole


@dataclass(eq=False, repr=False, kw_only=True)
class BaggedTrees(ForeignKeywordsMixin, ForestEstimator):
    n_estimators: int = 100
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    max_features: Any = 1.0
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: Any = False
    monotonic_cst: Any = None
    max_bin: int = 256
    categorical_features: Any = None
    text_features: Any = None
    random_state: Any = None
    n_jobs: int | None = None
    device: str = "auto"
    verbose: bool | None = None

    @documented("self", "The fitted estimator.")
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on the rows of `X`."""
        return self._fit([RawData(X, y, sample_weight)])

    def _fit(self, given: list[RawData]) -> Self:
        like, seed = self._loss_config(), seed_of(self.random_state)
        if client := client_for(given[0]):
            if self.oob_score:
                raise ValueError("oob_score needs all rows on one device, so it cannot be used with Dask.")
            return fit_on_cluster(client, self, given, seed)
        with prepared(self, given, like) as (backend, data):
            (rows,) = data.sets
            loss: Loss = SquaredError(np.zeros(rows.target.shape[0]))
            if data.classes is not None and rows.target.shape[0] == 1:
                loss = Gini(np.arange(len(data.classes)) if len(data.classes) > 2 else [1.0])
            objective = Objective(backend, loss, rows.target, rows.weight, None, rows.placement)
            params = self._tree_parameters(data.schema, objective)
            if self.oob_score and not params.sampled:
                raise ValueError("oob_score needs samples that leave rows out: set bootstrap or max_samples.")
            left_out = OutOfBag(objective) if self.oob_score else None
            forest = bag(data.bins, objective, params, int(self.n_estimators), seed, self.verbose, left_out)
            more: dict[str, Any] = {"votes_": None} if is_classifier(self) else {}
            if left_out:
                more |= out_of_bag_attributes(
                    backend, given[0], data, forest, left_out.means(), self.oob_score
                )
        self._set_fitted(**common_attributes(forest, backend, data, seed), **more)
        return self

    def _loss_config(self) -> LossConfig:
        """The boosted loss whose target statistics it shares, once the parameters are checked."""
        check_parameters(self.get_params(deep=False))
        if not (callable(self.oob_score) or isinstance(self.oob_score, bool | np.bool_)):
            raise ValueError(f"oob_score must be True, False or a function, not {self.oob_score!r}.")
        return LossConfig("classification", "log_loss") if is_classifier(self) else LossConfig()

    def _tree_parameters(self, schema: Schema, objective: Objective) -> TreeParameters:
        monotone = monotone_directions(schema, self.monotonic_cst, "monotonic_cst")
        n_features, outputs = len(monotone), objective.n_outputs
        if monotone.any() and outputs > 1:
            raise ValueError("monotonic_cst needs one target, or two classes.")
        if isinstance(self.max_features, str) and self.max_features in ("sqrt", "log2"):
            per_node = getattr(math, self.max_features)(n_features)
        else:
            per_node = _count("max_features", self.max_features, n_features)
        share = _count("max_samples", self.max_samples, objective.total_rows) / objective.total_rows
        total = float(objective.total_weights[0]) * share
        # Impurity is a mean over targets, and a sum over classes, of which two have a single channel here.
        per_impurity = 1.0 if not objective.loss.quadratic and outputs > 1 else outputs
        per_impurity *= 0.5 if is_classifier(self) and per_impurity == outputs else 1.0
        return TreeParameters(
            **size_limits(self.max_depth, self.max_leaf_nodes, objective.total_rows),
            min_child_weight=float(self.min_weight_fraction_leaf) * total,
            min_rows=int(self.min_samples_leaf),
            l1=0.0,
            l2=0.0,
            category_l2=0.0,
            min_gain=float(self.min_impurity_decrease) * total * per_impurity,
            learning_rate=1.0,
            max_weight=math.inf,
            max_value=math.inf,
            subsample=share,
            bootstrap=bool(self.bootstrap),
            features_per_tree=n_features,
            features_per_node=max(1, int(per_node + 1e-9)),
            second_look=True,
            monotone=monotone,
            interactions=interaction_groups(schema, None),
        )


@documented_class
@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestRegressor(RegressorMixin, BaggedTrees):
    """The mean of deep trees on bootstrap samples, with scikit-learn's parameters."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @documented("array of shape (rows,) or (rows, outputs)", "The mean of the trees.")
    @by_partition
    def predict(self, X: Any) -> Any:
        """Predict the targets."""
        return self._predict(X, raw_scores)


@documented_class
@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestClassifier(ClassifierMixin, BaggedTrees):
    """The mean of deep trees' class shares, with scikit-learn's parameters."""

    max_features: Any = "sqrt"
    class_weight: Any = None

    def _set_fitted(self, **attributes: Any) -> None:
        if (
            len(attributes["classes_"]) == 1
        ):  # the trees hold the share of a second class, which does not exist
            forest = attributes["forest_"]
            attributes["forest_"] = replace(forest, base=np.ones(1), value=np.zeros_like(forest.value))
            attributes.pop("votes_", None)
        super()._set_fitted(**attributes)

    def _label_classes(self) -> Any:
        return [self._classes] * self.forest_.n_outputs

    @property
    def _n_voters(self) -> int:
        return self.forest_.n_trees if hasattr(self, "votes_") else 1

    @property
    def _scored_forest(self) -> Forest:
        """Its leaves are not yet divided by the number of trees, so that equal votes add up to a tie.

        `votes_` holds an imported forest's own leaves, or is None. Files of version 0.2 lack it.
        """
        forest = self.forest_
        if not hasattr(self, "votes_"):
            return forest
        if "votes" not in forest.cache:
            votes = _votes(forest) if self.votes_ is None else self.votes_
            state = forest.state() | {"base": np.zeros(votes.shape[1]), "value": votes}
            forest.cache["votes"] = Forest.checked(state)
        return forest.cache["votes"]

    @property
    def _by_class(self) -> bool:
        """Whether each class has a score, and not only the second of two."""
        return self._scored_forest.n_outputs == len(self._classes) and not self._multilabel

    @documented(
        "array of shape (rows, classes)", "For multilabel targets, a list with a (rows, 2) array for each."
    )
    @by_partition
    def predict_proba(self, X: Any) -> Any:
        """Predict the probabilities, in the order of `classes_`."""
        shares, labels = self._predict(X, _probabilities), self.forest_.n_outputs
        return [shares[:, k::labels] for k in range(labels)] if self._multilabel else shares

    @documented(
        "array of shape (rows,) or (rows, labels)",
        "The likeliest class or, for multilabel targets, each label's likelier value.",
    )
    @by_partition
    def predict(self, X: Any) -> Any:
        """Predict the labels."""
        return self._as_classes(self._predict(X, _labels))


def _votes(forest: Forest) -> np.ndarray:
    """Each leaf's class shares. A pure leaf's, or a half, comes back exactly, and so adds up in any order."""
    votes = np.where(forest.left[:, None] < 0, forest.value * forest.n_trees + forest.base, 0.0)
    simple = np.round(votes * 1024) / 1024
    return np.where(abs(votes - simple) < 1e-14, simple, votes)


def _probabilities(model: RandomForestClassifier) -> Output:
    return Output(voters=model._n_voters, both=not model._by_class, flat=False)


def _labels(model: RandomForestClassifier) -> Output:
    """A tie goes to the first class, as in scikit-learn."""
    return Output(voters=model._n_voters, labels=model._label_table(), cut=None if model._by_class else 0.5)
