"""How every `fit` starts and ends, whatever it trains."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from sklearn.base import is_classifier

from ..backends.devices import choose_backend
from ..backends.protocol import Backend
from ..data import (
    Partitions,
    Prepared,
    RawData,
    StatisticKind,
    gpu_of,
    is_dask,
    is_sparse,
    prepare,
    pruned,
    unwrapped,
)
from ..explain.background import learn_background
from ..losses.names import LossConfig
from ..model.forest import Forest

_AUTOMATIC_ROUNDS = 1000  # a guess at what validation grows, for the choice of device


@contextlib.contextmanager
def prepared(
    model: Any, given: list[RawData], loss: LossConfig, resuming: bool = False
) -> Iterator[tuple[Backend, Prepared]]:
    """The model's backend, in session, and the sets binned on it. `resuming` keeps its schema and classes.

    If the block fits a model with derived columns, it gets its `background_` on the way out. That takes every
    shard, so it cannot be among the `common_attributes`, which one shard alone makes for a callback.
    """
    X, example = unwrapped(given[0]).X, loss.example()
    rounds = _AUTOMATIC_ROUNDS if isinstance(model.n_estimators, str) else int(model.n_estimators)
    backend = choose_backend(model.device, model.n_jobs, gpu_of(X), _count_values(X), rounds)
    if isinstance(X, Partitions):  # this is one worker's part of a fit
        backend = backend.sharded(X.comm)
    monotone = "monotonic_cst" if hasattr(model, "monotonic_cst") else "monotone_constraints"
    with backend.session():
        data = prepare(
            backend,
            given,
            labels=is_classifier(model),
            max_bin=int(model.max_bin),
            categorical_features=model.categorical_features,
            text_features=model.text_features,
            class_weight=getattr(model, "class_weight", None),
            schema=model.schema_.inputs if resuming else None,
            classes=getattr(model, "_classes", None) if resuming else None,
            monotone=(getattr(model, monotone), monotone),
            model_name=type(model).__name__,
            ported=bool(getattr(model, "conventions", None)),
            time_column=getattr(model, "time_column", None),
            statistic_kind=StatisticKind(
                example.link, example.variance_power, example.levels, model._predicts_spread, example.censored
            ),
        )
        if data.sets[0].query is not None and not model._ranks:
            raise ValueError(
                f"{type(model).__name__} does not rank, but the Dataset has a qid. Use GBDTRanker or, to "
                "hold such rows out together, give the ids as groups."
            )
        if data.sets[0].offset is not None and not model._takes_offset:
            raise ValueError(f"{type(model).__name__} takes no offset, but the Dataset has one.")
        yield backend, data
        if hasattr(model, "schema_") and model.schema_.derived:
            model.background_ = learn_background(backend, data, model.schema_)


def _count_values(X: Any) -> float:
    """Without reading them. Batches and partitions count as infinite, so all workers choose alike."""
    if is_sparse(X):
        return X.nnz
    if isinstance(X, Mapping | list | tuple):
        return sum(map(operator.length_hint, X.values() if isinstance(X, Mapping) else X))
    return math.prod(X.shape) if hasattr(X, "shape") and not is_dask(X) else math.inf


def without_unused_columns(attributes: dict[str, Any]) -> dict[str, Any]:
    """Fitted attributes, less the derived columns that none of their forests uses."""
    forests = {name: value for name, value in attributes.items() if isinstance(value, Forest)}
    schema, kept = pruned(attributes["schema_"], list(forests.values()))
    return attributes | {"schema_": schema} | dict(zip(forests, kept, strict=True))


def common_attributes(forest: Forest, backend: Backend, data: Prepared, seed: int) -> dict[str, Any]:
    """The fitted attributes that every trained estimator has."""
    classes = {} if data.classes is None else {"classes_": data.classes}
    return {"forest_": forest, "schema_": data.schema, "device_": backend.name, "seed_": seed} | classes
