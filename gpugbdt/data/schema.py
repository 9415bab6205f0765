"""What a fitted model knows about its input columns, and how they become the forest's features."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Column:
    """One input column, of one of four kinds.

    A "number" is one feature, as it is. A "datetime" is one feature, its seconds since 1970 in UTC, and a
    "duration" its seconds. Where float64 could not hold such a column's training values apart, it has
    `anchors`, and its feature is instead the number of anchors below the value.

    A "category" has `levels`, and a value's code is its place among them. Without `statistics` it is one
    categorical feature that holds the code, or NaN for a missing value. An unseen value is NaN too, or has
    a `spare_code` after the last level's. With `statistics` it is one feature per column of those, whose row
    is the code; the row after the last level's serves missing values, and the next one unseen values. The
    last `n_sets` of these features are categorical, and the others numeric.
    """

    name: Any = None  # None if the model was fitted on an array
    kind: str = "number"
    levels: np.ndarray | None = None  # distinct; numeric and ascending, or else Python objects such as str
    statistics: np.ndarray | None = None  # float64 (levels + 2, features)
    anchors: np.ndarray | None = None  # ascending int64 or uint64, in units of 1 / `ticks`
    ticks: int = 1  # per second, for the anchors of a datetime or a duration
    zoned: bool = False  # training datetimes had a zone other than UTC, so ones without a zone are refused
    blank: bool = False  # every training value was missing, so values of any kind are accepted
    spare_code: bool = False
    n_sets: int = 0
    summaries: tuple[str | float, ...] = ("mean",)  # of each output, in `statistics`: see `Outcomes`
    folds_case: bool = False  # whether text that is no level may match one but for case and outer spaces
    ranked: bool = False  # whether its one statistic is the level's place in an order that the user declared

    @property
    def plain(self) -> bool:
        """Whether the column is its own feature."""
        return self.kind == "number" and self.anchors is None

    @property
    def n_features(self) -> int:
        return 1 if self.statistics is None else self.statistics.shape[1]

    @property
    def n_codes(self) -> list[int]:
        """Per feature: how many codes a categorical one has, or 0 for a numeric one."""
        if self.statistics is None:
            return [0 if self.levels is None else len(self.levels) + self.spare_code]
        numeric = self.n_features - self.n_sets
        return [0] * numeric + [int(np.nanmax(codes)) + 1 for codes in self.statistics.T[numeric:]]

    def state(self) -> dict[str, Any]:
        """The fields that differ from their defaults, which keeps a wide model's file small."""
        return {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray) or v != getattr(Column, k)}

    def is_valid(self) -> bool:
        levels, statistics, anchors = self.levels, self.statistics, self.anchors
        if self.kind not in ("number", "datetime", "duration", "category") or self.ticks < 1:
            return False
        if levels is None:
            anchored = anchors is None or (anchors.ndim == 1 and anchors.dtype.kind in "iu")
            return self.kind != "category" and statistics is None and anchored
        sized = statistics is None or (statistics.ndim == 2 and len(statistics) == len(levels) + 2)
        return self.kind == "category" and levels.ndim == 1 and sized and 0 <= self.n_sets < self.n_features


@dataclass(frozen=True, eq=False)
class Schema:
    columns: tuple[Column, ...]

    def __getstate__(self) -> dict[str, Any]:
        return {"columns": self.columns}  # without the cached properties

    @functools.cached_property
    def column_of_feature(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.columns)), [c.n_features for c in self.columns])

    @functools.cached_property
    def n_levels(self) -> np.ndarray:
        """Each feature's `Column.n_codes`."""
        return np.array([count for column in self.columns for count in column.n_codes])

    @functools.cached_property
    def named(self) -> bool:
        return any(c.name is not None for c in self.columns)

    @functools.cached_property
    def plain(self) -> bool:
        """Whether every column is its own feature."""
        return all(c.plain for c in self.columns)

    @functools.cached_property
    def given_names(self) -> list[Any]:
        """The names by which columns are looked up."""
        return [c.name for c in self.columns] if self.named else self.names

    @functools.cached_property
    def names(self) -> list[str]:
        """The columns' names as text; x0, x1, ... for an array."""
        return [str(c.name) if self.named else f"x{i}" for i, c in enumerate(self.columns)]

    def state(self) -> list[dict[str, Any]]:
        states = {column: column.state() for column in set(self.columns)}  # an array's columns are one object
        return [states[column] for column in self.columns]

    @staticmethod
    def from_state(state: list[dict[str, Any]]) -> Schema:
        plain = Column()
        schema = Schema(tuple(plain if column == {} else Column(**column) for column in state))
        for name, column in zip(schema.names, schema.columns, strict=True):
            if column is not plain and not column.is_valid():
                raise ValueError(f"The model is not valid: the parts of its column {name!r} do not agree.")
        return schema
