"""The one form in which the package sees a table. Nothing is converted until it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .arrays import module_of
from .series import read_vector
from .sparse import checked_csr
from .vectors import Vector, is_missing

_ON_HOST = np.empty(0)


@dataclass
class Table:
    shape: tuple[int, int]
    column: Callable[[int], Any]  # as `read_vector` takes it
    names: list[Any] | None = None
    dense: Any = None  # all of it as one numeric NumPy or CuPy array, if it is one
    sparse: Any = None  # canonical CSR of the table's shape, holding the columns that `in_sparse` marks
    in_sparse: np.ndarray | None = None
    only_row: Callable[[], Sequence[Any]] | None = None  # the values of a one-row table, as Python objects
    floats: Callable[[], np.ndarray] | None = None  # converts a small table of numbers in one call
    text: np.ndarray | None = None  # all of it as one array of text, if it is one
    ordered: bool = True  # whether the order of the columns means anything
    _vectors: dict[tuple[int, bool], Vector] = field(default_factory=dict)

    @property
    def near(self) -> Any:
        """An array that is on the same device as the values."""
        if self.sparse is not None:
            return self.sparse.data
        return _ON_HOST if self.dense is None else self.dense

    @property
    def module(self) -> Any:
        return module_of(self.near)

    def describe(self, index: int) -> str:
        return f"column {index if self.names is None else self.names[index]!r}"

    def vector(self, index: int, wants_text: bool = False) -> Vector:
        text = self.text if wants_text else None
        key = index, text is None
        if key not in self._vectors:
            column = self.column(index) if text is None else text[:, index]
            self._vectors[key] = read_vector(column, self.describe(index))
        return self._vectors[key]

    def select(self, indices: list[int]) -> Table:
        names = None if self.names is None else [self.names[index] for index in indices]
        if self.in_sparse is not None and self.in_sparse.all():
            return sparse_table(self.sparse[:, indices], names)
        if self.dense is not None:
            return array_table(self.dense[:, indices], names)
        return Table((self.shape[0], len(indices)), lambda j: self.column(indices[j]), names)

    def header(self) -> Table:
        """The columns without any rows. It can be pickled."""
        return Table((0, self.shape[1]), _no_rows, self.names, ordered=self.ordered)


def _no_rows(index: int) -> np.ndarray:
    return _ON_HOST


def array_table(array: Any, names: list[Any] | None = None) -> Table:
    dense = array if array.dtype.kind in "biuf" else None
    only_row = (lambda: array[0].tolist()) if array.dtype == object else None
    return Table(array.shape, lambda j: array[:, j], names, dense, only_row=only_row)


def sparse_table(matrix: Any, names: list[Any] | None = None) -> Table:
    matrix = checked_csr(matrix, "X")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    every = np.ones(matrix.shape[1], bool)
    return Table(matrix.shape, lambda j: matrix[:, j : j + 1].toarray()[:, 0], names, None, matrix, every)


def _plain_name(name: Any) -> Any:
    """A name that equals itself and that a model file can hold."""
    if isinstance(name, tuple):
        return tuple(map(_plain_name, name))
    if isinstance(name, np.number | np.bool_ | np.str_):
        name = name.item()
    return name if type(name) in (str, int, bool, float, bytes) and not is_missing(name) else str(name)


def plain_names(names: Any) -> list[Any]:
    return [name if type(name) is str else _plain_name(name) for name in names]
