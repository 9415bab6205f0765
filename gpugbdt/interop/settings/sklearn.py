"""The parameters of scikit-learn's tree ensembles, with the defaults of the version that is installed."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from sklearn import ensemble

from .translation import Ported, Translation, task_of

_FAMILIES = ("HistGradientBoosting", "GradientBoosting", "RandomForest")
_KINDS = [getattr(ensemble, family + task) for family in _FAMILIES for task in ("Regressor", "Classifier")]
_OF_CLASSES = ("log_loss", "exponential", "gini", "entropy")


def port_sklearn(model: Any) -> Ported:
    model = _estimator_for(model) if isinstance(model, Mapping) else model
    kind = next((kind for kind in _KINDS if isinstance(model, kind)), None)
    if kind is None:
        families = ", ".join(f"{family}*" for family in _FAMILIES)
        raise ValueError(f"gpugbdt has no equivalent of {type(model).__name__}; it ports {families}.")
    given = {name: getattr(model, name) for name in kind().get_params()}
    t, task = Translation(kind.__name__, given), task_of(model, "sklearn")
    _same(t, "max_depth random_state")
    t.ours["verbose"] = bool(t.take("verbose")) or None
    if task == "Classifier":
        _same(t, "class_weight")
    if kind.__name__.startswith("RandomForest"):
        _forest(t)
        return t.finish(kind.__name__)
    _same(t, "loss learning_rate warm_start")
    t.ours |= {"splitter": "best", "subsample": t.take("subsample", 1.0), "reg_lambda": 0.0}
    t.ours |= {"max_leaves": t.take("max_leaf_nodes"), "colsample_bynode": t.take("max_features") or 1.0}
    if (_histogram if kind.__name__.startswith("Hist") else _exact)(t, task):
        t.conventions["n_iter_no_change"] = given["n_iter_no_change"]
        t.conventions["validation_fraction"] = share = given["validation_fraction"]
        if not isinstance(share, float) or share > 0.5:
            t.refuse("validation_fraction", share, "give a share of at most 0.5")
        t.only("tol", kind().tol, hint="n_iter_no_change is the nearest")
    t.ignore("n_iter_no_change validation_fraction tol")
    return t.finish(f"GBDT{task}")


def _estimator_for(given: Mapping[str, Any]) -> Any:
    """Of the one class that the parameters fit."""
    kinds = [kind for kind in _KINDS if given.keys() <= kind().get_params().keys()]
    if isinstance(loss := given.get("loss", given.get("criterion")), str):
        kinds = [kind for kind in kinds if kind.__name__.endswith("Classifier") == (loss in _OF_CLASSES)]
    if len(kinds) != 1:
        fitting = ", ".join(kind.__name__ for kind in kinds) or "none of scikit-learn's tree ensembles"
        raise ValueError(
            f"The parameters {list(given)} fit {fitting}. Give the estimator instead, so that its defaults "
            "are known."
        )
    return kinds[0](**given)


def _same(t: Translation, names: str) -> None:
    t.rename({name: (name, None) for name in names.split()})


def _leaf_sizes(t: Translation) -> None:
    rows = t.ours["min_samples_leaf"] = t.take("min_samples_leaf")
    if not isinstance(rows, Integral):
        t.refuse("min_samples_leaf", rows, "give a number of rows")
    if not (isinstance(split := t.take("min_samples_split"), Integral) and split <= 2 * max(rows, 1)):
        t.refuse("min_samples_split", split, "min_samples_leaf is the nearest")
    t.only("ccp_alpha", 0.0)


def _forest(t: Translation) -> None:
    _same(t, "n_estimators max_leaf_nodes min_weight_fraction_leaf min_impurity_decrease max_features")
    _same(t, "bootstrap max_samples oob_score monotonic_cst categorical_features n_jobs")
    _leaf_sizes(t)
    t.only("criterion", "squared_error", "friedman_mse", "gini")
    t.only("warm_start", False)
    if t.ours.get("class_weight") == "balanced_subsample":
        t.refuse("class_weight", "balanced_subsample", '"balanced" is the nearest')


def _histogram(t: Translation, task: str | None) -> bool:
    """Returns whether it may stop early."""
    t.conventions["library"] = "sklearn"
    _same(t, "min_samples_leaf")
    t.rename({"max_iter": ("n_estimators", None), "max_bins": ("max_bin", None)})
    t.rename({"l2_regularization": ("reg_lambda", None), "monotonic_cst": ("monotone_constraints", None)})
    t.ours["min_child_weight"] = 1e-3
    if not isinstance(categories := t.take("categorical_features"), str):
        t.ours["categorical_features"] = categories
    if isinstance(groups := t.take("interaction_cst"), str) and groups != "no_interactions":
        t.refuse("interaction_cst", groups, "list the pairs")
    t.ours["interaction_constraints"] = [] if isinstance(groups, str) else groups or None
    if task == "Classifier":
        t.ours["multiclass_hessian"] = "diagonal"
    if (level := t.take("quantile")) is not None:
        t.ours["quantile"] = level
    if (scoring := t.take("scoring", "accuracy" if task == "Classifier" else "r2")) != "loss":
        t.ours["eval_metric"] = scoring
    if (stops := t.take("early_stopping")) == "auto":
        t.conventions["stops_above"] = 10_000
    return bool(stops)


def _exact(t: Translation, task: str | None) -> bool:
    """Returns whether it stops early."""
    _same(t, "n_estimators")
    _leaf_sizes(t)
    t.only("min_weight_fraction_leaf", 0.0, hint="min_samples_leaf is the nearest")
    t.only("min_impurity_decrease", 0.0, hint="min_split_gain is the nearest")
    t.only("init", None, hint="fit takes an offset")
    t.ignore("criterion")
    if not isinstance(share := t.ours["colsample_bynode"], float):
        t.refuse("max_features", share, "give a share of the columns")
    if (level := t.take("alpha")) is not None and t.ours["loss"] == "quantile":
        t.ours["quantile"] = level
    elif t.ours["loss"] == "huber" and level != 0.9:
        t.refuse("alpha", level, "huber_delta is the nearest")
    if task == "Classifier":  # its leaves take one Newton step
        t.ours |= {"multiclass_hessian": "friedman", "min_child_weight": 0.0}
    else:
        t.ours |= {"step": "leaf", "min_child_weight": 0.0}
    return t.take("n_iter_no_change") is not None
