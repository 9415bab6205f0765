"""What a fitted model knows about its input columns, and how they become the forest's features."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

# The ways to read text, by kind of column. "plain" takes only text that has one meaning.
TEXT_FORMS = {
    "number": ("plain",),
    "datetime": ("plain", "day first", "month first", "year first"),
    "duration": ("plain", "hours and minutes"),
}
# ONNX has no missing string. onnxruntime's Python interface spells None, NaN and pd.NA as the last three.
MISSING_TEXT = ("", "None", "nan", "<NA>")
DAY = 86400  # seconds
# The calendar's fields, each with the seconds of its cycle, and of the shortest training span that shows it.
# A single month would only encode the date. Tables seldom span years, so one that is nearly whole counts:
# a forecast soon reaches the days at its start.
CALENDAR = {
    "time of day": (DAY, DAY),
    "weekday": (7 * DAY, 7 * DAY),
    "day of month": (28 * DAY, 61 * DAY),
    "day of year": (365 * DAY, 292 * DAY),
}


@dataclass(frozen=True, eq=False)
class Column:
    """One input column, of one of four kinds.

    A "number" is one feature, as it is. A "datetime" is one feature, its seconds since 1970 in UTC, and a
    "duration" its seconds. Where float64 would merge such a column's training values, it has integer bin
    edges, `anchors`, and its feature is instead the number of those below the value. In front of a column's
    own features come its `added` ones, such as a datetime's `calendar`.

    A "category" has `levels`, and a value's code is its index among them. Without `statistics` it is one
    categorical feature that holds the code, or NaN for a missing value. An unseen value is NaN too, or has
    a `spare_code` after the last level's. With `statistics` it is one feature per column of those, whose row
    is the code; the row after the last level's serves missing values, and the next one unseen values. The
    last `n_sets` of these features are categorical, and the others numeric.

    Free text is a category that also has `words`: a category whose levels are tokens, and whose statistics
    give the `added` features of an unseen string. Its own levels are the strings that several rows share.
    They keep the `added` features that they had in training, since trees tell them apart by those values.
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
    summaries: tuple[str | float, ...] = ("mean",)  # of each output, in `statistics`: see `EncodingTarget`
    folds_case: bool = False  # whether unseen text may match a level, ignoring case and outer spaces
    ranked: bool = False  # whether its one statistic is the level's rank in an order that the user declared
    text_form: str = ""  # one of `TEXT_FORMS`, if a quantity came as text in training
    calendar: tuple[str, ...] = ()  # keys of `CALENDAR`
    clock: np.ndarray | None = None  # the offsets from UTC that the calendar is read on: see `calendar.py`
    words: Column | None = None
    added_by_level: np.ndarray | None = None  # float64 (levels + 2, added), if there are `words`
    listed: bool = False  # whether `text_features` named it

    @property
    def added(self) -> tuple[str, ...]:
        """The names of the features that are computed from the column's values, and precede its own."""
        if self.words is None:
            return self.calendar
        count = self.words.n_features - 1
        pools = [f"{p} word{f' {k}' * (count > 1)}" for k in range(count) for p in ("mean", "top", "bottom")]
        return (*pools, "word count") if pools else ()

    @property
    def plain(self) -> bool:
        """Whether the column is its own feature."""
        return self.kind == "number" and self.anchors is None

    @property
    def n_levels(self) -> int:
        return 0 if self.levels is None else len(self.levels)

    @property
    def n_features(self) -> int:
        return len(self.added) + (1 if self.statistics is None else self.statistics.shape[1])

    @property
    def n_codes(self) -> list[int]:
        """Per feature: how many codes a categorical one has, or 0 for a numeric one."""
        if self.statistics is None:
            return [0] * len(self.added) + [0 if self.levels is None else len(self.levels) + self.spare_code]
        sets = self.statistics.T[self.statistics.shape[1] - self.n_sets :]
        return [0] * (self.n_features - self.n_sets) + [int(np.nanmax(codes)) + 1 for codes in sets]

    def describe(self) -> tuple[str, str]:
        """Short phrases for the column's kind, and for the reason that it has it."""
        if self.blank:
            return "unused", "every training value was missing"
        if self.words is not None and self.words.levels is not None:
            kind = (
                f"text, with {len(self.words.levels):,} tokens"
                if self.added
                else "text, with no useful words"
            )
            return kind, "listed in text_features" if self.listed else "many distinct phrases"
        if self.levels is not None:
            how = "in its declared order" if self.ranked else "by target statistics"
            kind = "category" if self.statistics is None else f"category, {how}"
            return kind, f"{len(self.levels):,} level{'s' * (len(self.levels) != 1)}"
        kind = f"{self.kind}, with {', '.join(self.added)}" if self.added else self.kind
        if not self.text_form:
            return kind, f"given as {self.kind}s"
        form = "" if self.text_form == "plain" else f", {self.text_form}"
        return kind, f"text that spells {self.kind}s{form}"

    def state(self) -> dict[str, Any]:
        """The fields that differ from their defaults, which keeps a wide model's file small."""
        own = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray) or v != getattr(Column, k)}
        return own if self.words is None else own | {"words": self.words.state()}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Column:
        return replace(Column(**state), words=Column(**state["words"]) if "words" in state else None)

    def is_valid(self) -> bool:
        levels, statistics, anchors = self.levels, self.statistics, self.anchors
        if self.kind not in ("number", "datetime", "duration", "category") or self.ticks < 1:
            return False
        if self.text_form not in ("", *TEXT_FORMS.get(self.kind, ())):
            return False
        if self.calendar and not (self.kind == "datetime" and set(self.calendar) <= set(CALENDAR)):
            return False
        if (clock := self.clock) is not None and not (
            clock.dtype == np.int64 and clock.ndim == len(clock) == 2 and clock.size
        ):
            return False
        if self.words is not None and not self._is_valid_text(self.words):
            return False
        if levels is None:
            anchored = anchors is None or (anchors.ndim == 1 and anchors.dtype.kind in "iu")
            return self.kind != "category" and statistics is None and anchored
        sized = statistics is None or (statistics.ndim == 2 and len(statistics) == len(levels) + 2)
        return self.kind == "category" and levels.ndim == 1 and sized and 0 <= self.n_sets < self.n_features

    def _is_valid_text(self, words: Column) -> bool:
        if self.levels is None or words.levels is None or self.statistics is None or words.statistics is None:
            return False
        strings = all(type(level) is str for level in (*self.levels, *words.levels))
        shape = len(self.levels) + 2, len(self.added)
        return strings and words.is_valid() and getattr(self.added_by_level, "shape", None) == shape


@dataclass(frozen=True, eq=False)
class Derived:
    """A column that is computed from others. Columns are numbered with the input's first, and then these.

    "+" is `a + scale * b`, and "*" and "/" take two numbers too. "centred" is a number less its mean within a
    category. "&" is the statistics of a combination of categories. The last two have a `table`, whose levels
    are the categories' codes as the digits of one number: see `radix`.
    """

    operation: str
    operands: tuple[int, ...]
    scale: float = 1.0
    table: Column | None = None

    @property
    def n_features(self) -> int:
        return 1 if self.table is None else self.table.n_features

    @property
    def categories(self) -> tuple[int, ...]:
        """The operands whose codes it looks up."""
        return {"&": self.operands, "centred": self.operands[1:]}.get(self.operation, ())

    @property
    def radix(self) -> int:
        """Codes stay below it. Float64 holds the number that they make, with room for a digit of folds."""
        return 1 << 50 // len(self.categories)

    def state(self) -> dict[str, Any]:
        return vars(self) | {"table": self.table and self.table.state()}

    def has_kinds(self, columns: Sequence[Column]) -> bool:
        """Whether its operands among the input `columns` are categories just where it looks them up."""
        inputs = (number for number in self.operands if number < len(columns))
        return all((columns[number].levels is not None) == (number in self.categories) for number in inputs)

    def has_table(self) -> bool:
        """Whether it has a sound one, if it needs any."""
        table = self.table
        if table is None or table.levels is None or table.statistics is None:
            return table is None and not self.categories
        ordered = table.levels.dtype == np.int64 and len(table.levels) and (np.diff(table.levels) > 0).all()
        sized = self.operation == "&" or (self.operation == "centred" and table.n_features == 1)
        return bool(table.is_valid() and ordered and sized)


# An operand is an input column (i), a derived number (n) or a derived combination of categories (c).
_OPERANDS = dict.fromkeys("+*/", "[in][in]") | {"centred": "ii", "&": "iii?"}
_MAX_TERMS = 16  # input columns in one derived column's name, which each level of nesting can double


def derived_fault(n_inputs: int, derived: Sequence[Derived]) -> str:
    """What is wrong with these columns from a recipe or a file, or else nothing."""
    kinds, terms = ["i"] * n_inputs, [1] * n_inputs
    for one in derived:
        if one.operation not in _OPERANDS or not math.isfinite(one.scale):
            return f"a derived column has the operation {one.operation!r} and the scale {one.scale!r}"
        own = "".join(
            kinds[n] if isinstance(n, Integral) and 0 <= n < len(kinds) else "?" for n in one.operands
        )
        if not re.fullmatch(_OPERANDS[one.operation], own):
            return f"a derived column has the operands {one.operands!r}"
        kinds.append("c" if one.operation == "&" else "n")
        terms.append(sum(terms[n] for n in one.operands))
        if terms[-1] > _MAX_TERMS:
            return f"a derived column is nested to over {_MAX_TERMS} terms"
    return ""


@dataclass(frozen=True, eq=False)
class Schema:
    """The forest's features are those of the input's `columns`, and then those of the `derived` ones."""

    columns: tuple[Column, ...]
    derived: tuple[Derived, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {"columns": self.columns, "derived": self.derived}  # without the cached properties

    @property
    def inputs(self) -> Schema:
        """Without the derived columns."""
        return replace(self, derived=()) if self.derived else self

    @functools.cached_property
    def column_of_feature(self) -> np.ndarray:
        counts = [c.n_features for c in self.columns] + [d.n_features for d in self.derived]
        return np.repeat(np.arange(len(counts)), counts)

    def features_of(self, column: int) -> range:
        return range(*np.searchsorted(self.column_of_feature, [column, column + 1]))

    @functools.cached_property
    def computed(self) -> np.ndarray:
        """Whether each feature is `added` to its column or derived, and so is not a column's own."""
        inputs = [k < len(column.added) for column in self.columns for k in range(column.n_features)]
        return np.pad(inputs, (0, len(self.column_of_feature) - len(inputs)), constant_values=True)

    @functools.cached_property
    def origins(self) -> list[tuple[int, ...]]:
        """For each column, derived ones included, the input columns that it is made of."""
        found: list[tuple[int, ...]] = [(number,) for number in range(len(self.columns))]
        for derived in self.derived:
            found.append(tuple(sorted({origin for n in derived.operands for origin in found[n]})))
        return found

    @functools.cached_property
    def n_levels(self) -> np.ndarray:
        """Each feature's `Column.n_codes`."""
        counts = [count for column in self.columns for count in column.n_codes]
        return np.array(counts + [0] * sum(derived.n_features for derived in self.derived))

    @functools.cached_property
    def named(self) -> bool:
        return any(c.name is not None for c in self.columns)

    @functools.cached_property
    def plain(self) -> bool:
        """Whether the features are just the columns."""
        return all(c.plain for c in self.columns) and not self.derived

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
        return [states[column] for column in self.columns] + [derived.state() for derived in self.derived]

    @staticmethod
    def from_state(state: list[dict[str, Any]]) -> Schema:
        plain = Column()
        schema = Schema(
            tuple(
                plain if entry == {} else Column.from_state(entry)
                for entry in state
                if "operation" not in entry
            ),
            tuple(
                replace(Derived(**entry), table=entry["table"] and Column(**entry["table"]))
                for entry in state
                if "operation" in entry
            ),
        )
        for name, column in zip(schema.names, schema.columns, strict=True):
            if column is not plain and not column.is_valid():
                raise ValueError(f"The model is not valid: the parts of its column {name!r} do not agree.")
        if fault := derived_fault(len(schema.columns), schema.derived):
            raise ValueError(f"The model is not valid: {fault}.")
        if not all(derived.has_kinds(schema.columns) and derived.has_table() for derived in schema.derived):
            raise ValueError("The model is not valid: the parts of a derived column do not agree.")
        return schema
