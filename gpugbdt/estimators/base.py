"""What every estimator does with a fitted forest, however it was trained."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from ..backends.devices import choose_backend
from ..backends.links import Output, finish, start_scores
from ..backends.protocol import Backend, Shortcut
from ..backends.tables import Array
from ..data import (
    ArraySource,
    ColumnSource,
    DerivedSource,
    Source,
    array_kind,
    as_array,
    await_reading,
    feature_steps,
    gpu_of,
    is_gpu_tensor,
    opened_once,
    read_features,
    read_imported,
    read_numbers,
    row_blocks,
)
from ..data.containers.arrays import beside
from ..data.schema import Schema
from ..distributed import by_partition
from ..docstrings import documented
from ..explain.importance import importances
from ..losses.links import Link
from ..model.forest import Forest
from ..training.objective import check_offset
from .explain_export import ExplainExportMixin
from .io import ESTIMATORS, save

# Says what a method of a fitted estimator returns. A plain function, since the forest's cache keeps it.
Describe: TypeAlias = Callable[[Any], Output]


class ForestEstimator(ExplainExportMixin, BaseEstimator):
    device: str
    n_jobs: int | None
    forest_: Forest
    schema_: Schema

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith(f"{__package__}.") and hasattr(cls, "predict"):
            ESTIMATORS[cls.__name__] = cls

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "forest_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _fitted_attributes(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k.endswith("_") and not k.startswith("_")}

    def _set_fitted(self, **attributes: Any) -> None:
        """Replace all of an earlier fit at once, so that a failed `fit` leaves it whole."""
        earlier = self._fitted_attributes()
        self.__dict__ = {k: v for k, v in vars(self).items() if k not in earlier} | attributes

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.columns)

    @property
    def feature_names_in_(self) -> np.ndarray | None:
        if "feature_names_in_" in vars(self):
            return None
        if not all(isinstance(column.name, str) for column in self.schema_.columns):
            raise AttributeError(
                "feature_names_in_ exists after a fit on a frame whose column names are strings."
            )
        return np.array(self.schema_.names, object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: None) -> None:
        """SHAP sets this to None on its own copy of a model, before it passes arrays in place of frames."""
        if names is not None:
            raise AttributeError("feature_names_in_ comes from the fit, and can only be set to None.")
        self.__dict__ = vars(self) | {"feature_names_in_": None}

    @property
    def feature_importances_(self) -> np.ndarray:
        self._check_fitted()
        return importances(self.forest_, self.schema_, self._background())

    @documented("array of shape (rows, trees)", "Node numbers within each tree.")
    @by_partition
    def apply(self, X: Any) -> Any:
        """Find each row's leaf in each tree."""
        opened, forest = self._open(X), self.forest_
        return self._by_block(
            X, lambda backend, block, _: backend.find_leaves(forest, block), opened, len(forest.output)
        )

    @documented("array of shape (rows, columns)", "Float64, on the device that holds `X`.")
    @by_partition
    def to_matrix(self, X: Any) -> Any:
        """Build the input of the model that `to_treelite` gives. See docs/export.md."""
        from ..interop.treelite_matrix import matrix_blocks

        opened = self._open(X := opened_once(X))
        return self._by_block(X, matrix_blocks(X, self.schema_, opened[1], type(self).__name__), opened)

    @documented("None", "A failure leaves whatever was at `path` whole.")
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the estimator to one file, atomically. `gpugbdt.load` reads it."""
        self._check_fitted()
        save(self, path)

    def _open(self, X: Any, every_node: bool = False) -> tuple[Backend, Source]:
        self._check_fitted()
        name, gpu = type(self).__name__, gpu_of(X)
        if hasattr(self, "missing_"):  # an imported model
            source = read_imported(X, self.schema_, name, self.missing_, getattr(self, "arrays_", None))
        else:
            source = read_features(X, self.schema_, name)
        steps = source.shape[0] * len(self.forest_.left if every_node else self.forest_.output)
        return choose_backend(self.device, self.n_jobs, gpu, steps), source

    def _by_block(
        self,
        X: Any,
        compute: Callable[[Backend, Array, slice], Array],
        opened: tuple[Backend, Source],
        results: int = 1,
    ) -> Any:
        """Join `compute(backend, block, rows)` over blocks of rows, on the device that holds `X`."""
        backend, source = opened
        with backend.session():
            parts = [
                _on_device_of(X, backend, compute(backend, source.read(backend, rows, slice(None)), rows))
                for rows in row_blocks(backend, source, results)
            ]
            return parts[0] if len(parts) == 1 else _joined(parts)

    def _start_scores(self, backend: Backend, rows: slice, offset: Array | None) -> Array:
        score = start_scores(backend, self._scored_forest.base, rows.stop - rows.start)
        if offset is not None:
            score += backend.asarray(offset[:, rows])
        return score

    def _read_offset(self, backend: Backend, source: Source, offset: Any) -> Array | None:
        if offset is None:
            return None
        if gpu_of(offset) is None:
            backend = choose_backend("portable")  # it goes to the device in blocks, as X does
        with backend.session():
            numbers = read_numbers(backend, offset, source.shape[0], "offset")
        check_offset(numbers, self.forest_.n_outputs, self.forest_.link)
        return numbers

    def _output(self, describe: Describe) -> Output:
        """`describe(self)`, made once for each fit."""
        cache, classes = self.forest_.cache, vars(self).get("classes_")
        if (describe, id(classes)) not in cache:
            cache[describe, id(classes)] = describe(self), classes  # which keeps the id from being reused
        return cache[describe, id(classes)][0]

    def _predict(self, X: Any, describe: Describe, offset: Any = None) -> Any:
        """Reuses the cached predictor for an array's dtype and device, if there is one."""
        state, key = vars(self), None
        if offset is None and "forest_" in state and (kind := array_kind(X)):
            key = describe, kind, self.device, self.schema_, id(state.get("classes_"))
            shortcut = self.forest_.cache.get(key)
            if shortcut and (result := shortcut(X)) is not None:
                return result
        elif offset is None and is_gpu_tensor(X) and array_kind(array := as_array(X)):
            result = self._predict(array, describe)
            await_reading(X)
            return result
        backend, source = self._open(X)
        if offset is None:
            shortcut, array = self._shortcut(X, backend, source, self._output(describe))
            if shortcut and (result := shortcut(array)) is not None:
                if key and array is X:
                    self.forest_.cache[key] = shortcut
                return result
        return self._map_predictions(X, (backend, source), describe, offset, self._scored_forest.n_outputs)

    def _map_predictions(
        self,
        X: Any,
        opened: tuple[Backend, Source],
        describe: Describe,
        offset: Any,
        results: int,
        convert: Callable[[Backend, Array, Array], Array] | None = None,
    ) -> Any:
        """Predict block by block. `convert(backend, block, prediction)` turns each into its result."""
        offset, output = self._read_offset(*opened, offset), self._output(describe)

        def compute(backend: Backend, block: Array, rows: slice) -> Array:
            start = None if offset is None else self._start_scores(backend, rows, offset)
            prediction = backend.predict(self._scored_forest, block, output, start)
            return convert(backend, block, prediction) if convert else prediction

        return self._by_block(X, compute, opened, results)

    def _shortcut(
        self, X: Any, backend: Backend, source: Source, output: Output
    ) -> tuple[Shortcut | None, Any]:
        """The backend's, if it has one for this input, and the array to give it."""
        forest = self._scored_forest
        if type(source) is ArraySource:
            return backend.shortcut(forest, output, source.array), source.array
        if type(source) is DerivedSource and type(operands := source.operands) is ArraySource:
            return backend.shortcut(forest, output, operands.array, source.whole), operands.array
        if type(source) is ColumnSource and array_kind(X) and gpu_of(X) is not None:
            if (key := (self.schema_, X.dtype)) not in forest.cache:
                forest.cache[key] = feature_steps(*key)
            if forest.cache[key]:
                return backend.shortcut(forest, output, X, forest.cache[key]), X
        return None, None

    def _staged(self, X: Any, describe: Describe, offset: Any = None) -> Iterator[Any]:
        backend, source = self._open(X)
        offset, output = self._read_offset(backend, source, offset), self._output(describe)
        with backend.session():
            blocks = list(row_blocks(backend, source, self.forest_.n_outputs))
            scores = [_on_device_of(X, backend, self._start_scores(backend, rows, offset)) for rows in blocks]
        for number in range(self.forest_.n_rounds):
            stage = self.forest_.rounds(number, number + 1)
            with backend.session():
                parts = []
                for index, rows in enumerate(blocks):
                    score = backend.asarray(scores[index])
                    backend.add_scores(stage, source.read(backend, rows, slice(None)), score)
                    scores[index] = _on_device_of(X, backend, score)
                    parts.append(_on_device_of(X, backend, finish(backend, output, score)))
                result = _joined(parts)
            yield result


def raw_scores(model: ForestEstimator) -> Output:
    return Output()


def linked_scores(model: ForestEstimator) -> Output:
    """A list of quantiles gives a column for each, even if it has only one."""
    return Output(model.forest_.link, flat=model.forest_.link is not Link.SORTED)


def _joined(parts: list[Any]) -> Any:
    with beside(parts[0]):
        return np.concatenate(parts)  # CuPy's, for its arrays


def _on_device_of(X: Any, backend: Backend, result: Array) -> Any:
    gpu = gpu_of(X)
    if gpu is None:
        return backend.to_host(result)
    home = choose_backend("cuda", input_gpu=gpu)
    with home.session():
        return home.asarray(result)
