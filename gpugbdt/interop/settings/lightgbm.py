"""LightGBM's parameters, with the defaults of version 4."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .translation import Ported, Translation, structure, task_of

ALIASES = {
    "objective": "app loss application objective_type",
    "boosting": "boost boosting_type",
    "num_iterations": "n_iter nrounds max_iter num_tree num_round num_trees num_rounds n_estimators "
    "num_iteration num_boost_round",
    "learning_rate": "eta shrinkage_rate",
    "num_leaves": "max_leaf num_leaf max_leaves max_leaf_nodes",
    "max_bin": "max_bins",
    "min_data_in_leaf": "min_data min_samples_leaf min_child_samples min_data_per_leaf",
    "min_sum_hessian_in_leaf": "min_hessian min_sum_hessian min_child_weight min_sum_hessian_per_leaf",
    "lambda_l1": "reg_alpha l1_regularization",
    "lambda_l2": "lambda reg_lambda l2_regularization",
    "min_gain_to_split": "min_split_gain",
    "max_delta_step": "max_leaf_output max_tree_output",
    "bagging_fraction": "bagging sub_row subsample",
    "bagging_freq": "subsample_freq",
    "feature_fraction": "sub_feature colsample_bytree",
    "feature_fraction_bynode": "colsample_bynode sub_feature_bynode",
    "extra_trees": "extra_tree",
    "monotone_constraints": "mc monotonic_cst monotone_constraint",
    "monotone_constraints_method": "mc_method monotone_constraining_method",
    "categorical_feature": "cat_column cat_feature categorical_column categorical_features",
    "early_stopping_round": "early_stopping n_iter_no_change early_stopping_rounds",
    "metric": "metrics metric_types",
    "eval_at": "map_at ndcg_at map_eval_at ndcg_eval_at",
    "is_unbalance": "unbalance unbalanced_sets",
    "seed": "random_seed random_state",
    "num_threads": "n_jobs nthread nthreads num_thread",
    "verbosity": "verbose",
    "linear_tree": "linear_trees",
    "monotone_penalty": "mc_penalty ms_penalty monotone_splits_penalty",
    "pos_bagging_fraction": "pos_bagging pos_sub_row pos_subsample",
    "neg_bagging_fraction": "neg_bagging neg_sub_row neg_subsample",
}  # where several are given, the first wins
RENAMED = {
    "num_iterations": ("n_estimators", 100),
    "learning_rate": ("learning_rate", 0.1),
    "num_leaves": ("max_leaves", 31),
    "max_depth": ("max_depth", -1),
    "max_bin": ("max_bin", 255),
    "min_data_in_leaf": ("min_samples_leaf", 20),
    "min_sum_hessian_in_leaf": ("min_child_weight", 1e-3),
    "lambda_l1": ("reg_alpha", 0.0),
    "lambda_l2": ("reg_lambda", 0.0),
    "min_gain_to_split": ("min_split_gain", 0.0),
    "max_delta_step": ("max_delta_step", 0.0),
    "bagging_fraction": ("subsample", 1.0),
    "feature_fraction": ("colsample_bytree", 1.0),
    "feature_fraction_bynode": ("colsample_bynode", 1.0),
    "early_stopping_round": ("early_stopping_rounds", 0),
    "num_threads": ("n_jobs", 0),
    "seed": ("random_state", 0),
}
_NO_SETTINGS = "categories need no settings"
LACKED = {  # each with its default, and the nearest that we have
    "data_sample_strategy": ("bagging", "subsample is the nearest"),
    "pos_bagging_fraction": (1.0, "class_weight is the nearest"),
    "neg_bagging_fraction": (1.0, "class_weight is the nearest"),
    "linear_tree": (False, ""),
    "path_smooth": (0.0, "reg_lambda is the nearest"),
    "monotone_penalty": (0.0, ""),
    "early_stopping_min_delta": (0.0, ""),
    "sigmoid": (1.0, ""),
    "reg_sqrt": (False, ""),
    "lambdarank_norm": (True, ""),
    "lambdarank_position_bias_regularization": (0.0, ""),
    "bagging_by_query": (False, ""),
    "cegb_penalty_split": (0.0, ""),
    "multi_error_top_k": (1, ""),
    "use_missing": (True, ""),
    "zero_as_missing": (False, "replace zeros by NaN"),
    "min_data_in_bin": (3, ""),
    "min_data_per_group": (100, _NO_SETTINGS),
    "max_cat_threshold": (32, _NO_SETTINGS),
    "max_cat_to_onehot": (4, _NO_SETTINGS),
    "cat_l2": (10.0, _NO_SETTINGS),
    "cat_smooth": (10.0, _NO_SETTINGS),
}
# These choose how LightGBM computes or reports, or belong to an objective or a booster that is not in use.
_IGNORED = """
    task device_type gpu_platform_id gpu_device_id gpu_use_dp num_gpu tree_learner deterministic
    force_col_wise force_row_wise histogram_pool_size is_enable_sparse enable_bundle two_round
    feature_pre_filter use_quantized_grad bin_construct_sample_cnt
    importance_type num_class silent metric_freq is_provide_training_metric is_training_metric bagging_seed
    feature_fraction_seed extra_seed data_random_seed objective_seed drop_seed drop_rate max_drop skip_drop
    xgboost_dart_mode uniform_drop top_rate other_rate alpha fair_c poisson_max_delta_step
    tweedie_variance_power lambdarank_truncation_level linear_lambda top_k refit_decay_rate cegb_tradeoff
    saved_feature_importance_type num_grad_quant_bins quant_train_renew_leaf stochastic_rounding
    pre_partition header precise_float_parser num_machines local_listen_port time_out
    device tree tree_type tree_learner_type hist_pool_size sparse is_sparse enable_sparse bundle
    is_enable_bundle two_round_loading use_two_round_loading subsample_for_bin num_classes output_freq
    train_metric training_metric bagging_fraction_seed data_seed rate_drop topk is_pre_partition has_header
    num_machine port local_port task_type gpu_device_id_list save_binary is_save_binary is_save_binary_file
"""
_SPELLINGS: dict[tuple[str, str | None, str], str] = {  # of our class, our loss and LightGBM's default metric
    ("Regressor", "squared_error", "l2"): "regression regression_l2 l2 mse mean_squared_error",
    ("Regressor", "squared_error", "rmse"): "rmse l2_root root_mean_squared_error",
    ("Regressor", "absolute_error", "l1"): "regression_l1 l1 mae mean_absolute_error",
    **{("Regressor", name, name): name for name in ("huber", "quantile", "poisson", "gamma", "tweedie")},
    ("Regressor", "log_loss", "cross_entropy"): "cross_entropy xentropy",
    ("Classifier", "log_loss", "binary_logloss"): "binary",
    ("Classifier", "log_loss", "multi_logloss"): "multiclass softmax",
    ("Ranker", None, "ndcg"): "lambdarank",
}
_OBJECTIVES = {name: ours for ours, names in _SPELLINGS.items() for name in names.split()}
_METRICS = {name: metric for name, (*_, metric) in _OBJECTIVES.items()} | {
    **{name: name for name in ("binary_logloss", "multi_logloss", "binary_error", "multi_error")},
    **{name: name for name in ("auc", "average_precision", "r2")},
    **dict.fromkeys(("cross_entropy", "xentropy"), "log_loss"),
    **dict.fromkeys(("mape", "mean_absolute_percentage_error"), "lightgbm_mape"),
    "poisson": "lightgbm_poisson",
    "gamma": "gamma-nloglik",
    "tweedie": "tweedie-nloglik",
    "gamma_deviance": "lightgbm_gamma_deviance",
}


def port_lightgbm(model: Any) -> Ported:
    kind = task_of(model, "LightGBM")
    given = {name: v for name, v in (model.get_params() if kind else model).items() if v is not None}
    if kind and given.keys() & {"num_iteration", "num_boost_round"}:  # every alias beats the estimator's own
        given.pop("n_estimators", None)
    spelling = {}
    for name, aliases in ALIASES.items():
        if found := [(spelt, given.pop(spelt)) for spelt in (name, *aliases.split()) if spelt in given]:
            spelling[name], given[name] = found[0]
    t = Translation("LightGBM", given, spelling)
    t.rename(RENAMED)
    t.conventions["library"] = "lightgbm"
    for name in ("max_depth", "max_delta_step", "early_stopping_rounds"):
        t.ours[name] = t.ours[name] if t.ours[name] > 0 else None
    t.only("boosting", "gbdt", "gbrt")
    for name, (default, hint) in LACKED.items():
        t.only(name, default, hint=hint)
    groups = t.take("interaction_constraints")
    t.ours |= {
        "min_samples_leaf": max(t.ours["min_samples_leaf"], 1),
        "subsample": t.ours["subsample"] if t.take("bagging_freq", 0) > 0 else 1.0,
        "splitter": "random" if t.take("extra_trees", False) else "best",
        "monotone_constraints": structure(t.take("monotone_constraints")),
        "interaction_constraints": structure(f"[{groups}]" if isinstance(groups, str) else groups),
        "categorical_features": _columns(t.take("categorical_feature")),
        "n_jobs": t.ours["n_jobs"] or None,
        "verbose": None if t.take("verbosity", 1) >= 0 else False,
    }
    method = t.take("monotone_constraints_method", "basic")
    if method != "basic" and t.ours["monotone_constraints"] is not None:
        t.refuse("monotone_constraints_method", method, 'we have "basic"')
    task = _objective(t, kind)
    t.ignore(_IGNORED)
    return t.finish(f"GBDT{task}")


def _objective(t: Translation, kind: str | None) -> str:
    """Returns the task. `kind` is that of the source's estimator."""
    objective = t.take("objective", {"Classifier": "binary", "Ranker": "lambdarank"}.get(kind or "", "l2"))
    objective = objective.lower() if isinstance(objective, str) else objective
    hint = "we have " + ", ".join(names.split()[0] for names in _SPELLINGS.values())
    task, loss, metric = t.objective(objective, kind, _OBJECTIVES, hint)
    _metrics(t, metric)
    if task == "Classifier":
        t.ours["multiclass_hessian"] = "friedman"
    if kind == "Classifier":
        t.ours["class_weight"] = t.take("class_weight")
    t.only("class_weight", None, hint="lgb.train ignores it, so port the LGBMClassifier itself")
    _positive_weight(t, binary=metric == "binary_logloss")
    if not t.take("boost_from_average", True) or callable(objective):
        t.conventions["first_score"] = 0.0
    if task == "Ranker":
        t.ours["top_k"] = t.take("lambdarank_truncation_level", 30)
        return task
    t.ours["loss"] = loss
    used, alpha = [loss, *np.ravel(t.ours["eval_metric"]).tolist()], t.take("alpha", 0.9)
    if "quantile" in used:
        t.ours["quantile"] = alpha
    if "huber" in used:
        t.ours["huber_delta"] = alpha
    if "tweedie" in used or "tweedie-nloglik" in used:
        t.ours["tweedie_power"] = t.take("tweedie_variance_power", 1.5)
    if loss == "poisson":
        t.damp(math.exp(t.take("poisson_max_delta_step", 0.7)))
    if loss in ("absolute_error", "quantile"):
        t.quantile_leaves(loss)
    return task


def _positive_weight(t: Translation, binary: bool) -> None:
    """LightGBM ignores both parameters under any objective but "binary"."""
    weight, unbalanced = t.take("scale_pos_weight", 1.0), t.take("is_unbalance", False)
    if binary and unbalanced and weight != 1:
        t.refuse("scale_pos_weight", weight, "is_unbalance is set too")
    elif binary and (unbalanced or weight != 1):
        t.conventions["scale_pos_weight"] = "balanced" if unbalanced else weight


def _metrics(t: Translation, default: Any) -> None:
    given, cuts = t.take("metric") or default, structure(t.take("eval_at")) or (1, 2, 3, 4, 5)
    text = given if isinstance(given, str) else ",".join(sorted(given) if isinstance(given, set) else given)
    names: list[str] = []
    for name in text.lower().replace(",", " ").split():
        if name not in ("none", "na", "null", "custom"):
            names += [f"ndcg@{k}" for k in cuts] if name in ("ndcg", "lambdarank") else [name]
    if t.take("first_metric_only", False):  # it goes last, which is the one that cross_validate goes by too
        t.conventions["first_metric_only"], names = True, [*names[1:], *names[:1]]
    t.metrics("metric", names, _METRICS)


def _columns(value: Any) -> Any:
    """As text, they are "0,1" or "name:a,b"."""
    if not isinstance(value, str) or value == "auto":
        return value
    return value.removeprefix("name:").split(",") if value.startswith("name:") else structure(value)
