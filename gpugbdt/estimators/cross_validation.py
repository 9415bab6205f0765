"""`cross_validate`: a model for each fold, its held-out scores, and predictions out of fold."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from ..backends.devices import choose_backend
from ..data import (
    Dataset,
    Fold,
    RawData,
    SharedBins,
    gpu_of,
    is_dask,
    off_gpu,
    open_table,
    opened_once,
    read_columns,
    read_numbers,
    unwrapped,
    with_grouping,
)
from ..data.containers.arrays import reachable
from ..data.folds import table_rows
from ..data.targets.weights import read_weights
from ..docstrings import documented, documented_class
from ..training.config import Split
from ..tuning.cross_validation import Curves, boost_together, replayed_curves
from ..tuning.folds import assigned_splits, check_time_order
from ..tuning.training_set import TrainingSet
from .arguments import joined_callbacks
from .base import ForestEstimator
from .fitting import prepared
from .parameters import is_auto, seed_of
from .splitters import check_cv, listed_splits


@documented_class
@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cross_validate` returns. Its arrays are NumPy's."""

    metric: str
    scores: np.ndarray
    predictions: np.ndarray = field(repr=False)
    curves: dict[str, np.ndarray] = field(repr=False)
    models: list[Any] = field(repr=False)
    splits: list[Split] = field(repr=False)


@documented("CrossValidation", "The scores, predictions, learning curves and models.")
def cross_validate(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    qid: Any = None,
) -> CrossValidation:
    """Fit a copy of `model` without each fold, and measure it there. See docs/cross-validation.md."""
    if not isinstance(model, ForestEstimator):
        raise ValueError(
            f"model must be a gpugbdt estimator, not {type(model).__name__}. from_xgboost, from_lightgbm and "
            "from_sklearn translate other libraries' estimators and parameters."
        )
    check_cv(cv)
    if isinstance(own := getattr(model, "cv", None), Iterator):  # which could not be cloned
        model = copy.copy(model).set_params(cv=list(own))
    given = unwrapped(RawData(X, y, sample_weight, offset, qid, groups))
    if (gpu := gpu_of(given.X)) is not None:  # so that the folds share any copy
        given = given._replace(X=reachable(choose_backend(model.device, model.n_jobs, gpu), given.X))
    table = _Table(given)
    splits = table.split_in(model, int(cv or 5)) if isinstance(cv, Integral | None) else table.split_by(cv)
    if not isinstance(cv, Integral | None) and all(train.max() < held.min() for train, held in splits):
        with table.prepared(model) as (backend, data):
            check_time_order(backend, data, splits)
    models = [clone(model) for _ in splits]
    if model._predicts_spread or not has_fit_parameter(model, "eval_set"):  # these have no metric by round
        metric, curves = "score", []
        scores = [
            table.score(table.fit(one, train), held)
            for one, (train, held) in zip(models, splits, strict=True)
        ]
    else:
        curves = (_grow_together if models[0]._grows_plainly else _fit_each)(table, models, splits)
        metric = [*curves[0]][-1]
        scores = [own[metric][one.n_estimators_ - 1] for own, one in zip(curves, models, strict=True)]
    predictions = _out_of_fold(table, models, splits)
    return CrossValidation(metric, np.array(scores), predictions, _stacked(curves), models, splits)


class _Table:
    """The rows that are split. A fold is all of them, with a weight of zero for those that it leaves out."""

    def __init__(self, given: RawData) -> None:
        if isinstance(given.X, Dataset) or any(map(is_dask, given)):
            raise ValueError(
                "cross_validate needs rows in memory, not batches or Dask collections. Compute them, or "
                "fit with an eval_set."
            )
        self._as_given, self.given = given, given._replace(X=opened_once(given.X))
        self.shared = SharedBins(open_table(self.given.X))
        host, self.n_rows = choose_backend("portable"), self.shared.table.shape[0]
        weight, offset = off_gpu(given.sample_weight), off_gpu(given.offset)
        if weight is None or isinstance(weight, Real):
            weight = np.full(self.n_rows, 1.0 if weight is None else weight)
        self.weight: Any = read_weights(host, read_columns(weight, self.n_rows, "sample_weight"))
        self.offset = None if offset is None else read_numbers(host, offset, self.n_rows, "offset")

    def split_by(self, cv: Any) -> list[Split]:
        splits = listed_splits(cv, self._as_given, self.n_rows)
        if not all(self.weight[rows].any() for split in splits for rows in split):
            raise ValueError("A split of cv has no rows of positive weight to train on, or none to hold out.")
        return splits

    def prepared(self, model: Any) -> Any:
        """All rows, whatever their weight."""
        model, rows = clone(model), Fold(self.given._replace(sample_weight=None), self.shared)
        model.class_weight = None
        return prepared(model, [RawData(rows, None)], model._loss_config())

    def split_in(self, model: Any, n_splits: int) -> list[Split]:
        """As the automatic fit assigns its folds. Rows of no weight get one too, since they are predicted."""
        with self.prepared(model) as (backend, data):
            splits = assigned_splits(
                backend, with_grouping(backend, data), n_splits, seed_of(model.random_state)
            )
        return self.split_by(splits)

    def weights(self, rows: np.ndarray) -> np.ndarray:
        return self.weight * np.bincount(rows, minlength=self.n_rows)

    def fold(self, rows: np.ndarray) -> RawData:
        return RawData(Fold(self.given._replace(sample_weight=self.weights(rows)), self.shared), None)

    def fit(self, model: Any, rows: np.ndarray) -> Any:
        splitter = getattr(model, "cv", None)
        if isinstance(splitter, str) or not hasattr(splitter, "split") or not model._uses_cv:
            return model.fit(self.fold(rows).X)
        model.set_params(cv=listed_splits(splitter, self._as_given, self.n_rows, rows))
        return model.fit(self.fold(rows).X).set_params(cv=splitter)

    def score(self, model: Any, rows: np.ndarray) -> float:
        return model.score(self.given.X, self.given.y, self.weights(rows), offset=self.given.offset)

    def training_set(self, model: Any, split: Split) -> TrainingSet:
        """With the held-out rows as its evaluation set."""
        config = model._config(False)
        with prepared(model, list(map(self.fold, split)), config.loss) as (backend, data):
            return model._training_set(config, backend, data)

    def predict(self, model: Any, rows: np.ndarray) -> np.ndarray:
        method = model.predict_proba if is_classifier(model) else model.predict
        offset = {} if self.offset is None else {"offset": self.offset[:, rows].T}
        result = method(table_rows(self.shared.table, rows), **offset)
        if isinstance(result, list):
            result = np.stack([label[:, 1] for label in result], axis=1)
        return off_gpu(result)


def _grow_together(table: _Table, models: Sequence[Any], splits: Sequence[Split]) -> list[Curves]:
    sets = [table.training_set(model, split) for model, split in zip(models, splits, strict=True)]
    callback = models[0]._round_callback(joined_callbacks(models[0].callbacks), sets[0])
    with sets[0].backend.session():
        fits = boost_together(sets, callback)
    each = zip(models, sets, fits, strict=True)
    return [model._finish(ts, fit).evals_result_["validation_0"] for model, ts, fit in each]


def _fit_each(table: _Table, models: Sequence[Any], splits: Sequence[Split]) -> list[Curves]:
    """A fit that chooses anything must not see its held-out rows, so they are measured once it has ended."""
    curves = []
    if models[0].early_stopping_rounds and not is_auto(models[0].n_estimators):
        trials = list(map(clone, models))
        _grow_together(table, trials, splits)
        for model in models:
            model.set_params(n_estimators=trials[0].n_estimators_, early_stopping_rounds=None)
    for model, split in zip(models, splits, strict=True):
        ts = table.training_set(model, split)  # first, so that a metric's faults show at once
        backend, kept = ts.backend, ts.data.sets[1].kept
        table.fit(model, split[0])
        with backend.session():
            _, source = model._open(table_rows(table.shared.table, backend.to_host(kept)))
            curves.append(replayed_curves(ts, model.forest_, source))
    return curves


def _stacked(curves: Sequence[Curves]) -> dict[str, np.ndarray]:
    """Pads the curve of a fold that stopped sooner with its last value."""
    rounds = max((len(values) for own in curves for values in own.values()), default=0)
    return {
        name: np.array([np.pad(own[name], (0, rounds - len(own[name])), "edge") for own in curves])
        for name in (curves[0] if curves else ())
    }


def _out_of_fold(table: _Table, models: Sequence[Any], splits: Sequence[Split]) -> np.ndarray:
    """The mean over the splits that hold a row out, or NaN."""
    parts = [table.predict(model, held) for model, (_, held) in zip(models, splits, strict=True)]
    if is_classifier(models[0]) and not models[0]._multilabel:
        parts = _for_all_classes(parts, [model.classes_.tolist() for model in models])
    total, count = np.zeros((table.n_rows, *parts[0].shape[1:])), np.zeros(table.n_rows)
    for part, (_, held) in zip(parts, splits, strict=True):
        total[held] += part
        count[held] += 1
    return (total.T / np.where(count, count, np.nan)).T


def _for_all_classes(parts: list[np.ndarray], classes: list[list[Any]]) -> list[np.ndarray]:
    """Gives a probability of 0 to any class that a fold's training rows lack."""
    if all(own == classes[0] for own in classes):
        return parts
    every = sorted(set().union(*classes))
    return [
        part @ np.eye(len(every))[[every.index(c) for c in own]]
        for part, own in zip(parts, classes, strict=True)
    ]
