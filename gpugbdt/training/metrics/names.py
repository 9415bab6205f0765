"""Metrics by the names that users give them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ...losses import classification
from ...losses.base import Loss
from ...losses.names import CLASS_LOSSES, REGRESSION_LOSSES, check_name, class_loss
from ...losses.ported import METRICS
from ..objective import Objective
from ..ranking import NDCG, RankingObjective
from ..survival import SurvivalObjective
from . import measures
from .concordance import survival_metric
from .measures import Metric
from .scorers import as_function

_OF_CLASSES = ("auc", "average_precision", "accuracy", "error")
_OF_NUMBERS = (*REGRESSION_LOSSES, "rmse", "mae", *METRICS, "lightgbm_gamma_deviance")
_SYNONYMS = {  # XGBoost's, LightGBM's and scikit-learn's
    **dict.fromkeys(("logloss", "mlogloss", "binary_logloss", "multi_logloss"), "log_loss"),
    **dict.fromkeys(("mse", "l2", "mean_squared_error"), "squared_error"),
    **dict.fromkeys(("l1", "mean_absolute_error"), "absolute_error"),
    **dict.fromkeys(("l2_root", "root_mean_squared_error"), "rmse"),
    **dict.fromkeys(("merror", "binary_error", "multi_error"), "error"),
    **dict.fromkeys(("roc_auc", "roc_auc_ovr"), "auc"),
    "mean_poisson_deviance": "poisson",
    "mean_gamma_deviance": "gamma",
}


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) and given else [given or None]


def with_scorers(given: Any, classes: np.ndarray | None, columns: int) -> Any:
    """`eval_metric`, with functions in place of scikit-learn's scorers, unless a built-in metric serves."""
    own: tuple[str, ...] = (*_OF_CLASSES, *_OF_NUMBERS, *CLASS_LOSSES)
    # Other scorers measure labels and not probabilities, or have their own mean over the `columns` of y.
    negated = () if columns > 1 else _OF_NUMBERS if classes is None else CLASS_LOSSES

    def changed(entry: Any) -> Any:
        if isinstance(entry, str) and _own_name(entry) in (negated if entry.startswith("neg_") else own):
            return entry
        return as_function(entry, classes)

    return [changed(entry) for entry in given] if isinstance(given, list | tuple) else changed(given)


def _own_name(name: str) -> str:
    """A scorer's name is "neg_" and that of a loss."""
    name = name.removeprefix("neg_")
    return _SYNONYMS.get(name, name)


def check_metric_names(given: Any, objective: Objective, loss_named: Callable[[str], Loss]) -> None:
    """For a fit that may measure nothing, and would not notice a wrong one."""
    for entry in listed(given):
        if entry is not None and not callable(entry):
            _metric(entry, objective, loss_named)


def make_metrics(given: Any, objective: Objective, loss_named: Callable[[str], Loss]) -> list[Metric]:
    """`eval_metric`, bound to one set of rows."""
    made = [_metric(entry, objective, loss_named) for entry in listed(given)]
    names = [metric.name for metric in made]
    return [m._replace(name=f"{m.name}_{i}") if m.name in names[:i] else m for i, m in enumerate(made)]


def _metric(entry: Any, objective: Objective, loss_named: Callable[[str], Loss]) -> Metric:
    loss = objective.loss
    if isinstance(objective, SurvivalObjective):
        return survival_metric(entry, objective)
    if callable(entry):
        return measures.function_metric(objective, entry)
    if isinstance(objective, RankingObjective):
        name = "ndcg@10" if entry is None else entry
        if not (match := re.fullmatch(r"ndcg(?:@([1-9]\d*))?", str(name))):
            check_name("eval_metric", name, ("ndcg", "ndcg@10"), "another cut-off, or a function")
        assert match
        return Metric(name, NDCG(objective, int(match[1] or objective.total_rows)), True)
    if entry is None or entry == loss.name:
        return measures.loss_metric(objective, loss.metric)
    known: tuple[str, ...] = _OF_NUMBERS
    if loss.link.coupled:
        known = ("log_loss", *_OF_CLASSES)
    elif loss.link.log_odds:
        known = (*CLASS_LOSSES, *_OF_CLASSES, "squared_error", "absolute_error", "rmse", "mae")
    name = _own_name(entry) if isinstance(entry, str) and _own_name(entry) in known else entry
    check_name("eval_metric", name, known, "a scikit-learn scorer or its name, or a function")
    if name in _OF_CLASSES:
        if not loss.link.coupled:
            objective.check_targets(classification.Exponential(), "eval_set's y", entry)
        metric = getattr(measures, name)(objective)
    elif name in CLASS_LOSSES:
        other = class_loss(name, objective.n_outputs if loss.link.coupled else 2, objective.n_outputs)
        metric = measures.loss_metric(objective, other)
    elif name == "lightgbm_gamma_deviance":  # a sum over the rows, and not a mean
        other = loss_named("gamma")
        other.reported *= float(sum(objective.total_weights))
        metric = measures.loss_metric(objective, other)
    else:
        other = loss_named({"rmse": "squared_error", "mae": "absolute_error"}.get(name, name))
        metric = measures.loss_metric(objective, other, root=name in ("rmse", "rmsle"))
    return (metric.subtracted_from(0.0) if entry.startswith("neg_") else metric)._replace(name=entry)
