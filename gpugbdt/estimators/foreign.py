"""Errors that name our parameter for another library's keyword."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, Self

from ..docstrings import documented

# A parameter or argument of ours, what more there is to say, and the names that other libraries have for it.
_OURS = [
    ("n_estimators", "", "num_boost_round num_iterations num_iteration num_round num_rounds num_trees"),
    ("n_estimators", "", "iterations max_iter"),
    ("learning_rate", "", "eta shrinkage_rate"),
    ("loss", "", "objective loss_function application obj fobj"),
    ("max_depth", "", "depth"),
    ("max_leaves", "", "num_leaves num_leaf max_leaf_nodes"),
    ("max_leaves", ", which makes growth leaf-wise", "grow_policy"),
    ("max_leaf_nodes", "", "num_leaves max_leaves"),
    ("max_bin", "", "max_bins border_count"),
    ("min_child_weight", "", "min_sum_hessian_in_leaf min_sum_hessian min_hessian"),
    ("min_samples_leaf", "", "min_child_samples min_data_in_leaf min_data min_samples_split"),
    ("reg_lambda", "", "lambda lambda_l2 l2_regularization l2_leaf_reg"),
    ("reg_alpha", "", "lambda_l1 l1_regularization"),
    ("reg_alpha", " for an L1 penalty, quantile for a level, or huber_delta", "alpha"),
    ("min_split_gain", "", "gamma min_split_loss min_gain_to_split min_impurity_decrease"),
    ("subsample", "", "bagging_fraction max_samples"),
    ("subsample", " alone, which draws rows in every round", "subsample_freq bagging_freq"),
    ("max_samples", "", "subsample bagging_fraction"),
    ("colsample_bytree", "", "feature_fraction"),
    ("colsample_bynode", "", "feature_fraction_bynode colsample_bylevel max_features rsm"),
    ("max_features", "", "colsample_bynode feature_fraction_bynode"),
    ("splitter", '="random"', "extra_trees"),
    ("monotone_constraints", "", "monotonic_cst monotone_constraint"),
    ("monotonic_cst", "", "monotone_constraints"),
    ("interaction_constraints", "", "interaction_cst"),
    ("categorical_features", "", "categorical_feature cat_features feature_types"),
    ("class_weight", "={0: 1, 1: weight}, with your own labels as keys", "scale_pos_weight"),
    ("class_weight", '="balanced"', "is_unbalance auto_class_weights"),
    ("class_weight", "", "class_weights"),
    ("quantile", "", "quantile_alpha"),
    ("huber_delta", "", "huber_slope"),
    ("tweedie_power", "", "tweedie_variance_power"),
    ("distribution", "", "aft_loss_distribution"),
    ("scale", "", "aft_loss_distribution_scale"),
    ("top_k", "", "lambdarank_truncation_level lambdarank_num_pair_per_sample"),
    ("eval_metric", "", "metric metrics scoring feval custom_metric"),
    ("early_stopping_rounds", "", "early_stopping_round early_stopping n_iter_no_change od_wait"),
    ("cv", "", "validation_fraction"),
    ("warm_start", "=True, on the fitted model", "xgb_model init_model"),
    ("random_state", "", "seed random_seed"),
    ("n_jobs", "", "nthread num_threads thread_count"),
    ("device", "", "tree_method device_type task_type gpu_id predictor"),
    ("verbose", "", "verbosity silent verbose_eval logging_level"),
    ("sample_weight", "", "weight"),
    ("offset", "", "base_margin init_score baseline"),
    ("qid", ", with each row's query", "group group_id"),
    ("eval_set", "", "evals valid_sets eval_X eval_y X_val y_val"),
    ("eval_set", "=[(X, y, sample_weight)]", "eval_sample_weight sample_weight_eval_set sample_weight_val"),
    ("eval_offset", "", "base_margin_eval_set eval_init_score"),
    ("eval_qid", ", with each row's query", "eval_group"),
]
_NEEDLESS = {
    "enable_categorical": "categories need no set-up",
    **dict.fromkeys(("booster", "boosting", "boosting_type"), "there is one kind of booster"),
    "use_label_encoder": "labels need no encoding",
    "num_class": "the classes come from y",
    "eval_names": "the sets are validation_0, validation_1, and so on",
    "importance_type": "feature_importances_ is the total gain",
    "base_score": "the first score is the best constant",
}
_PORT = "To translate all settings at once, use gpugbdt.from_xgboost, from_lightgbm or from_sklearn."


class ForeignKeywordsMixin:
    """The constructor, `set_params` and `fit` refuse such a keyword with an error that names ours."""

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        if keywords:
            _check_keywords(cls, keywords, "__init__", TypeError)
        return super().__new__(cls)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith(f"{__package__}.") and "fit" in vars(cls):
            cls.fit = _checked(vars(cls)["fit"])  # type: ignore[attr-defined]

    @documented("self", "The estimator.")
    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next fit."""
        _check_keywords(type(self), params, "__init__", ValueError)
        return super().set_params(**params)  # type: ignore[misc]


def _checked(fit: Callable[..., Any]) -> Callable[..., Any]:
    own = set(inspect.signature(fit).parameters)

    @functools.wraps(fit)
    def wrapper(self: Any, *args: Any, **keywords: Any) -> Any:
        if not keywords.keys() <= own:
            _check_keywords(type(self), keywords, "fit", TypeError)
        return fit(self, *args, **keywords)

    return wrapper


@functools.cache
def _keywords_of(function: Callable[..., Any]) -> Collection[str] | None:
    """None if it takes any, as a user's subclass may."""
    parameters = inspect.signature(function).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else parameters.keys()


def _check_keywords(kind: Any, given: Iterable[str], method: str, error: type[Exception]) -> None:
    """Keywords that no library has are left to Python's own error, or scikit-learn's."""
    known = _keywords_of(getattr(kind, method))
    unknown = [] if known is None else [name for name in given if name not in known]
    if hints := [f"{name}: {hint}." for name in unknown if (hint := _hint(kind, name, method))]:
        owner = kind.__name__ + ".fit" * (method == "fit")
        lines = [f"{owner} does not take {', '.join(unknown)}.", *hints, _PORT * (method != "fit")]
        raise error("\n".join(filter(None, lines)))


def _hint(kind: Any, name: str, method: str) -> str | None:
    if name in _NEEDLESS:
        return f"leave it out, since {_NEEDLESS[name]}"
    choices = [(name, ""), *((ours, more) for ours, more, theirs in _OURS if name in theirs.split())]
    for ours, more in choices:
        for owner, words in (("__init__", "the constructor's"), ("fit", "fit's")):
            if ours in (_keywords_of(getattr(kind, owner)) or ()):
                return f"use {ours}{more}" if owner == method else f"use {words} {ours}{more}"
    return "it has nothing like it" if len(choices) > 1 else None
