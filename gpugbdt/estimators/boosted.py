"""The parameters and the `fit` that the boosted estimators share."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any, ClassVar, Self

from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning

from ..backends.protocol import Backend
from ..collective.reductions import total
from ..data import Prepared, RawData, add_derived, column_names, recoded
from ..distributed import client_for, fit_on_cluster
from ..docstrings import documented
from ..losses.links import Link
from ..losses.names import LossConfig, Task
from ..model.forest import Forest
from ..training.config import AUTOMATIC, BoostingConfig
from ..training.conventions import Conventions
from ..training.metrics.names import with_scorers
from ..training.observers import History
from ..tuning.automatic import train
from ..tuning.boosting import Fit, RoundCallback
from ..tuning.recipe import continued, for_table, member_from, recipe_of, settings_of, with_recipe
from ..tuning.training_set import TrainingSet, training_set
from .arguments import given_sets, joined_callbacks
from .base import ForestEstimator
from .fitting import common_attributes, prepared, without_unused_columns
from .foreign import ForeignKeywordsMixin
from .parameters import Auto, Effort, Splitter, Step, check_parameters, is_auto, seed_of
from .splitters import among_kept, check_cv, split_rows


@dataclass(eq=False, repr=False, kw_only=True)
class BoostedTrees(ForeignKeywordsMixin, ForestEstimator):
    n_estimators: int | Auto = "auto"
    effort: Effort = "normal"
    derive_columns: bool = True
    learning_rate: float | Auto = "auto"
    step: Step = "newton"
    splitter: Splitter | Auto = "auto"
    max_depth: int | Auto | None = "auto"
    max_leaves: int | None = None
    max_bin: int = 256
    min_child_weight: float | None = None
    min_samples_leaf: int = 1
    reg_lambda: float | None = None
    reg_alpha: float = 0.0
    min_split_gain: float = 0.0
    max_delta_step: float | None = None
    subsample: float | Auto = "auto"
    colsample_bytree: float = 1.0
    colsample_bynode: float | Auto = "auto"
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    categorical_features: Any = None
    text_features: Any = None
    eval_metric: Any = None
    early_stopping_rounds: int | None = None
    cv: Any = None
    time_column: Any = "auto"
    recipe: Any = None
    conventions: Any = None
    callbacks: Any = None
    warm_start: bool = False
    random_state: Any = None
    n_jobs: int | None = None
    device: str = "auto"
    verbose: bool | int | None = None
    _takes_offset = True
    _task: ClassVar[Task] = "regression"
    _always_validates = False  # even with an integer n_estimators

    @documented("self", "The fitted estimator.")
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        eval_offset: Any = None,
    ) -> Self:
        """Train on the rows of `X`."""
        train = RawData(X, y, sample_weight, offset, groups=groups)
        return self._fit(given_sets(train, eval_set, offset=eval_offset))

    def _fit(self, given: list[RawData]) -> Self:
        call_back, warm = joined_callbacks(self.callbacks), bool(self.warm_start) and self._can_continue()
        config, splits = self._config(warm), None
        if config.patience and config.rounds and len(given) == 1:
            raise ValueError("early_stopping_rounds needs an eval_set, or n_estimators='auto'.")
        # A frozen fit with an eval_set ignores the cv that it inherited.
        if self.cv is not None and self._uses_cv and not (config.recipe and len(given) > 1):
            given[0], splits = split_rows(self.cv, given)
        if client := client_for(given[0]):
            return fit_on_cluster(client, self, given, config.seed, call_back)
        with prepared(self, given, config.loss, resuming=warm) as (backend, data):
            if splits:
                kept = data.sets[0].kept
                splits = among_kept(splits, None if kept is None else backend.to_host(kept))
                config = replace(config, splits=tuple(splits))
            earlier = None
            if warm:
                forest = recoded(self.forest_, self.schema_, data.schema)
                earlier = Fit(forest, list(map(member_from, self.settings_)), self.evals_result_)
                data = add_derived(backend, data, self.schema_.derived, self.schema_)
            elif config.recipe:
                config, derived = for_table(config, self.recipe, data.schema)
                data = add_derived(backend, data, derived)
            ts = self._training_set(config, backend, data, earlier.forest if earlier else None)
            ts, fit, more = self._train(ts, earlier, self._round_callback(call_back, ts))
            if earlier and not self._repeats_settings(fit):
                more["recipe_"] = None
            return self._finish(ts, fit, **more)

    @property
    def _uses_cv(self) -> bool:
        return self._always_validates or is_auto(self.n_estimators)

    def _training_set(
        self, config: BoostingConfig, backend: Backend, data: Prepared, earlier: Forest | None = None
    ) -> TrainingSet:
        metrics = with_scorers(config.eval_metric, data.classes, data.sets[0].target.shape[0])
        patience = config.patience or config.conventions.patience(total(backend, data.sets[0].n_rows))
        return training_set(replace(config, eval_metric=metrics, patience=patience), backend, data, earlier)

    def _round_callback(self, call_back: Callable[..., bool] | None, ts: TrainingSet) -> RoundCallback | None:
        """Gives the user's callbacks a fitted copy of this estimator in place of the fit so far."""

        def after_round(number: int, history: History, so_far: Callable[[], Fit]) -> bool:
            assert call_back
            return call_back(number, history, lambda: copy.copy(self)._finish(ts, so_far()))

        return after_round if call_back else None

    def _repeats_settings(self, fit: Fit) -> bool:
        """Whether a warm start went on exactly as the earlier fit had, so that one recipe describes both."""
        recipe = getattr(self, "recipe_", None) or {"members": []}
        ignored = {"n_estimators": 0, "derived": []}
        return [member | ignored for member in recipe["members"]] == [settings_of(fit.members[0]) | ignored]

    def _finish(self, ts: TrainingSet, fit: Fit, **more: Any) -> Self:
        if fit.forest.link is Link.SORTED:
            more["quantile_"] = ts.train.loss.parameters
        record = {
            "settings_": list(map(settings_of, fit.members)),
            "recipe_": recipe_of(ts.data.schema, fit.members),
            "validation_": list(fit.searches),
            "evals_result_": copy.deepcopy(fit.history),
            "best_iteration_": fit.forest.n_rounds - 1,
            "best_score_": fit.best_score,
        }
        attributes = common_attributes(fit.forest, ts.backend, ts.data, ts.config.seed)
        self._set_fitted(**without_unused_columns(attributes | record | more))
        return self

    @property
    def _grows_plainly(self) -> bool:
        """Whether a fit is one booster's `n_estimators` rounds, with nothing to choose."""
        given = self.recipe is None and not is_auto(self.n_estimators)
        holds_rows_out = Conventions.of(self.conventions).n_iter_no_change is not None
        return given and not holds_rows_out and type(self)._train is BoostedTrees._train

    def _config(self, continuing: bool) -> BoostingConfig:
        given = self.get_params(deep=False)
        check_parameters(given, automatic=("n_estimators", *AUTOMATIC))
        check_cv(self.cv if self._uses_cv else None)

        def fields_of(kind: type, *others: str) -> dict[str, Any]:
            return {f.name: given[f.name] for f in fields(kind) if f.name in given and f.name not in others}

        # A generator would give another seed at each call, and a resumed fit would differ from a whole one.
        reseeded = not continuing or isinstance(self.random_state, Integral)
        config = BoostingConfig(
            loss=LossConfig(self._task, **fields_of(LossConfig)),
            chosen={name: given[name] for name in AUTOMATIC if not is_auto(given[name])},
            rounds=None if is_auto(self.n_estimators) else int(self.n_estimators),
            patience=self.early_stopping_rounds and int(self.early_stopping_rounds),
            folds=int(self.cv) if isinstance(self.cv, Integral) else None,
            seed=seed_of(self.random_state) if reseeded else self.seed_,
            conventions=Conventions.of(self.conventions),
            **fields_of(BoostingConfig, "loss", "recipe", "conventions"),
        )
        if continuing and (config.rounds or 0) < self.forest_.n_rounds:
            raise ValueError(
                f"With warm_start, n_estimators is the total, so it must be at least the model's "
                f"{self.forest_.n_rounds} rounds, not {self.n_estimators!r}."
            )
        if continuing:
            return continued(config, list(map(member_from, self.settings_)), len(self.schema_.derived))
        config = config if self.recipe is None else with_recipe(config, self.recipe)
        for member in config.recipe:
            try:
                check_parameters(given | vars(member.params) | {"n_estimators": member.rounds})
            except ValueError as error:
                raise ValueError(f"In the recipe, {error}") from None
        return config

    def _loss_config(self) -> LossConfig:
        return self._config(False).loss

    def _train(
        self, ts: TrainingSet, earlier: Fit | None, callback: RoundCallback | None
    ) -> tuple[TrainingSet, Fit, dict[str, Any]]:
        """The training set with any derived columns, the fit, and any further fitted attributes."""
        return *train(ts, earlier, callback), {}

    @documented("estimator", "An unfitted one: see docs/defaults.md.")
    def frozen(self) -> Self:
        """Make an estimator that repeats this fit's settings, derived columns and blend, with no search."""
        self._check_fitted()
        if not hasattr(self, "settings_"):
            raise ValueError(
                "An imported model has no settings to repeat. Port the unfitted estimator instead."
            )
        if not hasattr(self, "recipe_"):  # a file from before version 0.4.0
            recipe = recipe_of(self.schema_, list(map(member_from, self.settings_)))
        elif (recipe := self.recipe_) is None:
            raise ValueError(
                "This model was continued by a warm start with other settings, so no one recipe repeats it."
            )
        model = copy.copy(self).set_params(cv=self._frozen_cv(), recipe=copy.deepcopy(recipe))
        decided = {"n_estimators": "auto", "early_stopping_rounds": None, "warm_start": False}
        return clone(model.set_params(random_state=self.seed_, **decided))

    def _frozen_cv(self) -> Any:
        """Row numbers suit only the table that they were made for, and a file holds no splitter."""
        if not self._uses_cv:
            return None
        if isinstance(self.cv, Integral | None) or (
            hasattr(self.cv, "split") and not isinstance(self.cv, str)
        ):
            return self.cv
        statistics = any(c.statistics is not None and not c.ranked for c in self.schema_.columns)
        if (
            statistics
            or self._always_validates
            or any(derived.categories for derived in self.schema_.derived)
        ):
            warnings.warn(
                "frozen() cannot keep this cv, whose splits also shape target statistics and calibration. To "
                "get exactly the same model from the same rows, set cv again.",
                stacklevel=3,
            )
        return None

    @property
    def derived_columns_(self) -> list[str]:
        return column_names(self.schema_)[self.n_features_in_ :]

    @property
    def n_estimators_(self) -> int:
        return self.forest_.n_rounds

    @property
    def learning_rate_(self) -> float:
        return self.settings_[0]["learning_rate"]

    def _can_continue(self) -> bool:
        if self.__sklearn_is_fitted__() and not hasattr(self, "seed_"):
            raise ValueError(
                "warm_start cannot continue an imported model. Pass its raw scores as an offset."
            )
        return self.__sklearn_is_fitted__()


def check_whole_fit(model: BoostedTrees, y: Any) -> None:
    """For an estimator of one target that holds every row out once."""
    if model.warm_start or model.callbacks:
        raise ValueError(
            f"{type(model).__name__} is calibrated on whole fits, so warm_start and callbacks cannot be used."
        )
    if getattr(y, "shape", ())[1:] == (1,):
        warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, 4)
