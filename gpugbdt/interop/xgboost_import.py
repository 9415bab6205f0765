"""Reads an XGBoost model: the trees through Treelite, and from its JSON what Treelite leaves out."""

from __future__ import annotations

import itertools
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data import joined_name
from ..extras import require
from ..losses.links import Link
from .imported import LINK_OF_LOSS, Imported, array_rules, describe_frame, estimator_for, make_schema
from .treelite_import import float32_range, read_trees

# Our nearest loss to each objective. It has the same link.
_REGRESSION = {
    "reg:squarederror": "squared_error",
    "reg:linear": "squared_error",
    "reg:squaredlogerror": "squared_error",
    "reg:pseudohubererror": "huber",
    "reg:absoluteerror": "absolute_error",
    "reg:quantileerror": "quantile",
    "reg:logistic": "log_loss",
    "binary:logitraw": "squared_error",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
    "survival:cox": "poisson",
    "survival:aft": "gamma",
}
_CLASSIFICATION = {
    "binary:logistic": Link.LOGISTIC,
    "multi:softmax": Link.SOFTMAX,
    "multi:softprob": Link.SOFTMAX,
}
_RANKING = ("rank:pairwise", "rank:ndcg", "rank:map")


def read_xgboost(model: Any, like: Any, missing: float | None) -> Imported:
    text = _model_text(model)
    try:
        document = json.loads(text)
        learner = document["learner"]
        booster = learner["gradient_booster"]
    except (ValueError, LookupError, TypeError):
        raise ValueError(f"{model} is not a model that XGBoost's save_model wrote.") from None
    if booster["name"] not in ("gbtree", "dart"):
        raise ValueError(f"XGBoost's booster {booster['name']!r} has no trees, so it cannot be imported.")
    trees = booster.get("gbtree", booster)["model"]
    kind = _kind(model, learner)
    estimator, link, parameters = _task(learner, kind)
    n_columns = int(learner["learner_model_param"]["num_feature"])
    names, levels = _columns(document, trees, like, n_columns)
    schema = make_schema(names, n_columns, levels)
    weights = booster.get("weight_drop") or trees.get("weight_drop")  # dart's, before and from version 3.4
    learner["gradient_booster"] = {"name": "gbtree", "model": _for_treelite(trees)}
    bounds = trees.get("iteration_indptr")
    parallel = int(trees["gbtree_model_param"].get("num_parallel_tree", 1))
    per_round = bounds[1] if bounds and bounds[1:] else parallel * len(set(trees["tree_info"]))
    forest = read_trees(
        require("treelite", "treelite").frontend.from_xgboost_json(json.dumps(document)),
        schema,
        levels,
        link=link,
        trees_per_round=per_round,
        float32=True,
        cover="sum_hess",
    )
    forest = replace(forest, base=_base(learner, link, forest.n_outputs))
    if weights:
        forest = replace(
            forest, value=forest.value * np.array(weights, np.float32)[forest.tree_of_node(), None]
        )
    attributes = learner.get("attributes", {})
    # XGBoost's estimators predict with the rounds up to the best, and a Booster with all of them.
    if "best_iteration" in attributes and kind is not None:
        forest = forest.rounds(0, min(int(attributes["best_iteration"]) + 1, forest.n_rounds))

    missing = getattr(model, "missing", None) if missing is None else missing
    ranges = np.full((2, n_columns), np.nan)
    if missing is not None and not np.isnan(missing):
        ranges[:] = float32_range(missing)[:, None]
    arrays = array_rules(schema, levels, ranges.copy(), float32=False)  # the thresholds do the rounding
    if missing is not None:
        for column in levels:
            if 0 <= missing < len(levels[column]):
                raise ValueError(
                    f"missing={missing} cannot be imported: XGBoost also reads the category with that code "
                    f"in column {schema.names[column]!r} as missing."
                )
            ranges[:, column] = np.nan
    fitted: dict[str, Any] = {"missing_": {"ranges": ranges, "absent": True}, "arrays_": arrays}
    if estimator == "GBDTClassifier":
        fitted["classes_"] = np.arange(forest.n_outputs if link.coupled else 2)
    return Imported(forest, schema, estimator, parameters, fitted)


def _model_text(model: Any) -> bytes:
    if isinstance(model, str | os.PathLike):
        data = Path(model).read_bytes()
        if data[:1] != b"{" or data[1:2] not in b"LilIU$#":  # UBJSON follows its brace with a type marker
            return data
        model = require("xgboost", "xgboost").Booster(model_file=bytearray(data))
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not hasattr(booster, "save_raw"):
        raise TypeError(f"Expected an XGBoost model or the path of its file, not {type(model).__name__}.")
    return bytes(booster.save_raw("json"))


def _for_treelite(trees: dict[str, Any]) -> dict[str, Any]:
    """Treelite refuses recorded categories, and leaves out dart's weights where leaves are vectors."""
    for tree in trees["trees"]:
        width = int(tree["tree_param"].get("size_leaf_vector", 1))
        if width > 1 and "leaf_weights" not in tree:  # before version 3.2, which also records no statistics
            leaf, right = np.less(tree["left_children"], 0), np.array(tree["right_children"])
            right[leaf] = np.arange(leaf.sum())
            tree["right_children"] = right.tolist()
            tree["leaf_weights"] = np.reshape(tree["base_weights"], (-1, width))[leaf].ravel().tolist()
            tree["split_conditions"] = np.where(leaf, 0.0, tree["split_conditions"]).tolist()
            tree["loss_changes"] = tree["sum_hessian"] = [0.0] * len(leaf)
    return {key: value for key, value in trees.items() if key not in ("cats", "weight_drop")}


def _kind(model: Any, learner: dict[str, Any]) -> str | None:
    """The kind of estimator that the model is, or that wrote its file. None for a `Booster` or its file."""
    if hasattr(model, "get_booster"):
        xgboost = require("xgboost", "xgboost")
        classifies, ranks = isinstance(model, xgboost.XGBClassifier), isinstance(model, xgboost.XGBRanker)
        return "classifier" if classifies else "ranker" if ranks else "regressor"
    noted = learner.get("attributes", {}).get("scikit_learn")
    if noted is None or not isinstance(model, str | os.PathLike):  # a Booster keeps what its file noted
        return None
    kind = json.loads(noted).get("_estimator_type")
    return kind if kind in ("classifier", "regressor") else ""


def _task(learner: dict[str, Any], kind: str | None) -> tuple[str, Link, dict[str, Any]]:
    """Our estimator, link and parameters."""
    objective = learner["objective"]["name"]
    if objective in _CLASSIFICATION:
        task, link, loss = "classifier", _CLASSIFICATION[objective], "log_loss"
    elif objective in _RANKING:
        task, link, loss = "ranker", Link.IDENTITY, "squared_error"
    elif objective in _REGRESSION:
        task, link, loss = "regressor", LINK_OF_LOSS[_REGRESSION[objective]], _REGRESSION[objective]
    else:
        raise ValueError(f"XGBoost's objective {objective!r} has no counterpart, so it cannot be imported.")
    if kind == "regressor" and objective == "multi:softmax":
        raise ValueError(
            "A regressor with the objective 'multi:softmax' cannot be imported. Its booster can."
        )
    estimator = estimator_for(kind, task, link, objective)
    parameters: dict[str, Any] = {"loss": loss} if estimator == "GBDTRegressor" else {}
    if loss == "quantile":
        levels = np.ravel(json.loads(learner["objective"]["quantile_loss_param"]["quantile_alpha"])).tolist()
        parameters["quantile"] = levels[0] if len(levels) == 1 else levels
        if len(levels) > 1 and levels == sorted(levels):
            link = Link.SORTED
    return estimator, link, parameters


def _base(learner: dict[str, Any], link: Link, n_outputs: int) -> np.ndarray:
    """XGBoost records its intercept as a prediction, except under softmax."""
    base = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float32).astype(np.float64)
    if link is Link.LOGISTIC:
        base = np.clip(base, 1e-6, 1 - 1e-6)  # as XGBoost does
        base = np.log(base / (1 - base))
    return np.full(n_outputs, np.log(base) if link is Link.EXP else base)


def _columns(
    document: dict[str, Any], trees: dict[str, Any], like: Any, n_columns: int
) -> tuple[list[Any] | None, dict[int, Any]]:
    names = document["learner"].get("feature_names") or None
    levels: dict[int, Any] = {}
    if like is not None:
        like_names, levels = describe_frame(like, n_columns)
        if names is not None and [joined_name(name) for name in like_names] != names:
            raise ValueError(f"like has the columns {like_names}, but the model has {names}.")
        names = like_names
    for j, encoding in enumerate(trees.get("cats", {}).get("enc", [])):
        if recorded := _recorded_levels(encoding, document["version"]):
            levels[j] = recorded
    for j, kind in enumerate(document["learner"].get("feature_types") or []):
        if kind == "c" and j not in levels and names is not None and like is None:
            raise ValueError(
                f"The model does not record the categories of column {names[j]!r}, or garbles them. Pass "
                "like=, a dataframe with the training data's columns and category types."
            )
    return names, levels


def _recorded_levels(encoding: dict[str, Any], version: list[int]) -> list[Any]:
    """Empty if there is no record to trust. Older releases cut text beyond ASCII at the wrong bytes."""
    if "offsets" not in encoding:
        return encoding["values"]
    data = bytes(v & 0xFF for v in encoding["values" if "values" in encoding else "utf8_bytes"])  # from 3.5
    if version < [3, 4] and not data.isascii():
        return []
    try:
        return [data[a:b].decode() for a, b in itertools.pairwise(encoding["offsets"])]
    except UnicodeDecodeError:  # such a model, saved again by a newer release
        return []
