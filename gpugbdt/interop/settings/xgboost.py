"""XGBoost's parameters, with the defaults of version 3 and the objectives of the installed version."""

from __future__ import annotations

import importlib.util
import math
import re
from typing import Any

import numpy as np

from ...losses.links import Link
from ..imported import LINK_OF_LOSS
from .translation import Ported, Translation, structure, task_of

ALIASES = {
    "eta": "learning_rate",
    "min_split_loss": "gamma",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "num_boost_round": "n_estimators",
    "nthread": "n_jobs",
    "seed": "random_state",
}
RENAMED = {
    "n_estimators": ("n_estimators", 100),
    "learning_rate": ("learning_rate", 0.3),
    "max_depth": ("max_depth", 6),
    "max_leaves": ("max_leaves", 0),
    "max_bin": ("max_bin", 256),
    "min_child_weight": ("min_child_weight", 1.0),
    "reg_lambda": ("reg_lambda", 1.0),
    "reg_alpha": ("reg_alpha", 0.0),
    "gamma": ("min_split_gain", 0.0),
    "subsample": ("subsample", 1.0),
    "colsample_bytree": ("colsample_bytree", 1.0),
    "colsample_bynode": ("colsample_bynode", 1.0),
    "random_state": ("random_state", 0),
}
LACKED = {  # each with its default, and the nearest that we have
    "booster": ("gbtree", ""),
    "num_parallel_tree": (1, "RandomForestRegressor and RandomForestClassifier are forests"),
    "colsample_bylevel": (1.0, "colsample_bynode is the nearest"),
    "sampling_method": ("uniform", ""),
    "rate_drop": (0.0, ""),  # newer versions drop trees whatever the booster
    "one_drop": (0, ""),
    "max_cat_threshold": (64, "categories need no settings"),
    "callbacks": (None, "ours are functions of a round's state"),
}
# These choose how XGBoost computes or reports, or belong to an objective or a booster that is not in use.
_IGNORED = """
    device tree_method gpu_id predictor enable_categorical use_label_encoder validate_parameters
    importance_type num_class silent disable_default_eval_metric max_cached_hist_node use_rmm huber_slope
    quantile_alpha tweedie_variance_power skip_drop sample_type normalize_type
"""
_OBJECTIVES = {  # our class, our loss, and XGBoost's default metric
    "reg:squarederror": ("Regressor", "squared_error", "rmse"),
    "reg:linear": ("Regressor", "squared_error", "rmse"),
    "reg:absoluteerror": ("Regressor", "absolute_error", "mae"),
    "reg:quantileerror": ("Regressor", "quantile", "quantile"),
    "reg:logistic": ("Regressor", "log_loss", "rmse"),
    "count:poisson": ("Regressor", "poisson", "poisson-nloglik"),
    "reg:gamma": ("Regressor", "gamma", "gamma-deviance"),
    "reg:tweedie": ("Regressor", "tweedie", "tweedie-nloglik"),
    "binary:logistic": ("Classifier", "log_loss", "logloss"),
    "multi:softprob": ("Classifier", "log_loss", "mlogloss"),
    "multi:softmax": ("Classifier", "log_loss", "mlogloss"),
    "rank:ndcg": ("Ranker", None, "ndcg@32"),
}
_SAME_METRICS = "rmse mae mape rmsle quantile logloss mlogloss error merror auc poisson-nloglik gamma-nloglik"
_METRICS = {name: name for name in _SAME_METRICS.split()} | {
    "aucpr": "average_precision",
    "gamma-deviance": "gamma",
}


def port_xgboost(model: Any, missing: float | None) -> Ported:
    kind = task_of(model, "XGBoost")
    given: dict[str, Any] = model.get_params() if kind else dict(model)
    if hasattr(model, "get_xgb_params"):  # which turns a forest's n_estimators into num_parallel_tree
        given = given | {"num_parallel_tree": model.get_xgb_params().get("num_parallel_tree")}
    spelling = {ALIASES.get(name, name): name for name, value in given.items() if value is not None}
    t = Translation("XGBoost", {name: given[spelt] for name, spelt in spelling.items()}, spelling)
    for alias, name in ALIASES.items():
        if None not in (both := [given.get(alias), given.get(name)]) and both[0] != both[1]:
            raise ValueError(f"{alias} and {name} are one parameter, but are {both[0]!r} and {both[1]!r}.")
    t.rename(RENAMED)
    t.conventions["library"] = "xgboost"
    task = _objective(t, kind)
    for name, (default, hint) in LACKED.items():
        t.only(name, default, hint=hint)
    t.only("max_cat_to_onehot", 4, 2**32 - 1, hint="categories need no settings")  # the default changed
    depth, leaves = t.ours["max_depth"], t.ours["max_leaves"]
    if t.take("grow_policy") != "lossguide" and leaves and (not depth or leaves < 2**depth):
        t.refuse("max_leaves", leaves, 'it needs grow_policy="lossguide"')
    for value in (t.take("missing"), missing):
        if value is not None and not math.isnan(value):
            t.refuse("missing", value, "replace that value by NaN")
    if (types := t.take("feature_types")) is not None:
        t.ours["categorical_features"] = [one == "c" for one in types]
    if t.take("multi_strategy") == "multi_output_tree":
        t.ours["multi_strategy"] = "vector_leaf"
    t.ours |= {
        "max_leaves": t.ours["max_leaves"] or None,
        "monotone_constraints": structure(t.take("monotone_constraints")),
        "interaction_constraints": structure(t.take("interaction_constraints")),
        "early_stopping_rounds": t.take("early_stopping_rounds", 0) or None,
        "n_jobs": t.take("n_jobs", 0) or None,
        "verbose": None if t.take("verbosity", 1) else False,
    }
    t.ignore(_IGNORED)
    return t.finish(f"GBDT{task}")


def _objective(t: Translation, kind: str | None) -> str:
    """Returns the task. `kind` is that of the source's estimator."""
    objective = t.take("objective", "reg:squarederror")
    hint = "use GBDTSurvival" if "survival:" in str(objective) else f"we have {', '.join(_OBJECTIVES)}"
    task, loss, metric = t.objective(objective, kind, _OBJECTIVES, hint)
    revised = _version() >= ((3, 4) if loss in ("absolute_error", "quantile") else (3, 5))
    if revised and loss not in ("squared_error", None) and not callable(loss):
        t.conventions["revised_objective"] = True
    damped = loss == "poisson" and not revised
    t.ours["max_delta_step"] = step = t.take("max_delta_step", 0.7 if damped else 0.0) or None
    if (weight := t.take("scale_pos_weight", 1.0)) != 1 and loss != "log_loss":
        t.refuse("scale_pos_weight", weight, "it needs the objective of two classes")
    elif weight != 1 and not objective.startswith("multi:"):
        t.conventions["scale_pos_weight"] = weight
    _first_score(t, objective, task, loss)
    if task == "Ranker":
        t.metrics("eval_metric", t.take("eval_metric", metric), _METRICS)
        t.only("lambdarank_pair_method", "topk")
        t.ours["top_k"] = t.take("lambdarank_num_pair_per_sample", 32)
        return task
    t.ours["loss"] = loss
    if loss == "tweedie":
        t.ours["tweedie_power"] = t.take("tweedie_variance_power", 1.5)
    _metrics(t, t.take("eval_metric", metric))
    if loss == "quantile" or "quantile" in np.ravel(t.ours["eval_metric"]).tolist():
        t.ours["quantile"] = np.asarray(t.take("quantile_alpha", 0.5)).tolist()
    if damped:
        t.damp(math.exp(step or 0.0))
    if loss in ("absolute_error", "quantile") and not revised:
        t.quantile_leaves(loss)
    return task


def _version() -> tuple[int, ...]:
    """Without XGBoost, a dict is ported as for the newest version."""
    if importlib.util.find_spec("xgboost") is None:
        return 3, 5
    return tuple(map(int, importlib.import_module("xgboost").__version__.split(".")[:2]))


def _first_score(t: Translation, objective: Any, task: str, loss: Any) -> None:
    """`base_score` is a prediction. Under a custom objective XGBoost estimates none, and takes 0.5."""
    if (given := t.take("base_score", 0.5 if callable(objective) else None)) is None:
        return
    values = np.unique(np.array(structure(given) if isinstance(given, str) else given, np.float64))
    link = Link.LOGISTIC if task == "Classifier" else LINK_OF_LOSS.get(str(loss), Link.IDENTITY)
    link = Link.IDENTITY if str(objective).startswith("multi:") else link
    low, high = {Link.LOGISTIC: (0, 1), Link.EXP: (0, math.inf)}.get(link, (-math.inf, math.inf))
    if len(values) == 1 and low < values[0] < high:
        t.conventions["first_score"] = float(link.scores(values)[0])
    else:
        t.refuse("base_score", given, "give one prediction that the objective can make, or an offset to fit")


def _metrics(t: Translation, given: Any) -> None:
    """A fit has one Tweedie power, so a metric cannot have another."""
    known = _METRICS | {"tweedie-nloglik": "tweedie-nloglik"}
    for entry in given if isinstance(given, list | tuple) else [given]:
        match = re.fullmatch(r"tweedie-nloglik@(\d\.?\d*)", str(entry))
        if match and t.ours.setdefault("tweedie_power", float(match[1])) == float(match[1]):
            known[entry] = "tweedie-nloglik"
    t.metrics("eval_metric", given, known)
