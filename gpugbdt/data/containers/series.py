"""Reads one column of pandas, Polars, Arrow or anything array-like as a vector."""

from __future__ import annotations

import datetime as dt
import functools
import itertools
import zoneinfo
from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .arrays import EXACT, as_array, is_instance
from .vectors import Vector, dictionary_encoded, from_array, from_objects, objects

_FEW_ROWS = 1000  # up to here a Python list is quicker than Polars' query engine
_UTC = ("UTC", "Etc/UTC", "GMT", "+00:00", "Z", "tzutc()")


@functools.cache
def _reader(cls: type) -> Callable[[Any, str, bool], Vector] | None:
    """By the names of the classes, so that no library is imported.

    Narwhals costs several times as much per column as reading a short one does, and is slower on long
    columns of text. So it gets only the less common types.
    """
    readers = {
        ("pandas", "Series"): _from_pandas,
        ("pandas", "Index"): _from_pandas,
        ("pandas", "ExtensionArray"): _from_pandas,
        ("polars", "Series"): _from_polars,
        ("pyarrow", "Array"): _from_arrow,
        ("pyarrow", "ChunkedArray"): _from_arrow,
        ("narwhals", "Series"): _unwrapped,
    }
    names = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
    return next((readers[name] for name in names if name in readers), None)


def is_series(data: Any) -> bool:
    return _reader(data.__class__) is not None


def read_vector(data: Any, what: str, keep_objects: bool = False) -> Vector:
    """`what` names the column in errors. `keep_objects` leaves dates, decimals and the like as objects."""
    if reader := _reader(data.__class__):
        return reader(data, what, keep_objects)
    if isinstance(data, list | tuple):
        return from_objects(list(data), what, keep_objects)
    array = as_array(data)
    if array.ndim != 1:
        raise ValueError(f"{what} must be one-dimensional, but has shape {array.shape}.")
    return from_array(array, what, keep_objects)


def text_categories(data: Any) -> Vector | None:
    """A long pandas column of text categories as it is stored, which spares a pass to drop unused ones.

    So it serves to match values, and not to learn levels. None for any other column.
    """
    if not is_instance(getattr(data, "dtype", None), "pandas", "CategoricalDtype"):
        return None
    codes, categories = getattr(data, "array", data).codes, data.dtype.categories
    if 8 * len(categories) > len(codes) or categories.inferred_type != "string" or codes[:256].max() < 0:
        return None
    return Vector("text", categories.to_numpy(object), codes=codes, declared=True)


def _unwrapped(series: Any, what: str, keep_objects: bool) -> Vector:
    if is_series(native := series.to_native()):
        return read_vector(native, what, keep_objects)
    if series.dtype in (nw.String, nw.Categorical, nw.Enum):  # the other libraries are modelled on pandas
        return _from_pandas(series.to_pandas(), what, keep_objects)
    return _through_narwhals(native, what, keep_objects)


def _in_zone(vector: Vector, zone: Any) -> Vector:
    """Polars and Arrow give a zone's name, or an offset such as +05:30."""
    if zone is None:
        return vector
    if not (local := str(zone) not in _UTC):
        zone = dt.UTC
    elif isinstance(zone, str):
        zone = dt.datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else zoneinfo.ZoneInfo(zone)
    return vector._replace(zoned=True, local=local, zone_examples=[dt.datetime.fromtimestamp(0, zone)])


def _from_pandas(data: Any, what: str, keep_objects: bool) -> Vector:
    # Never through narwhals, which copies or refuses several of these types.
    import pandas as pd

    dtype = data.dtype
    if isinstance(dtype, np.dtype):
        return from_array(data.to_numpy(), what, keep_objects)
    array = getattr(data, "array", data)
    if isinstance(dtype, pd.CategoricalDtype):

        def read(indices: np.ndarray) -> Vector:
            categories = dtype.categories
            categories = categories if len(indices) == len(categories) else categories[indices]
            if isinstance(categories.dtype, pd.StringDtype):
                return Vector("text", categories.to_numpy(object))
            return _from_pandas(categories, what, keep_objects)

        return dictionary_encoded(array.codes, len(dtype.categories), read)._replace(declared=True)
    if isinstance(dtype, pd.StringDtype):
        codes, distinct = array.factorize()
        return Vector("text", distinct.to_numpy(object), codes=codes.astype(np.int32))
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(array.__arrow_array__(), what, keep_objects)
    if isinstance(dtype, pd.DatetimeTZDtype) and not keep_objects:
        return _in_zone(from_array(array.tz_convert(None).to_numpy(), what), dtype.tz)
    if isinstance(dtype, pd.PeriodDtype) and not keep_objects:
        return from_array(array.to_timestamp().to_numpy(), what)
    if hasattr(dtype, "numpy_dtype") and dtype.kind in "biuf":  # the nullable types
        if dtype.kind == "f":
            return Vector("number", array.to_numpy(dtype.numpy_dtype, na_value=np.nan))
        return Vector("number", array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna())
    return from_array(np.asarray(array), what, keep_objects)


def _from_polars(series: Any, what: str, keep_objects: bool) -> Vector:
    import polars as pl

    dtype = series.dtype
    whole = pl.Boolean, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8
    if dtype.is_float() or (isinstance(dtype, whole) and not series.has_nulls()):
        return Vector("number", series.to_numpy())
    if not isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return _through_narwhals(series, what, keep_objects)
    if len(series) <= _FEW_ROWS:
        return from_objects(series.to_list(), what)
    coded = series.cast(pl.Enum(series.unique().drop_nulls())) if dtype == pl.String else series
    codes = coded.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    # Categorical columns may share one large dictionary, so a code's text is read from a row that has it.
    row_of_code = np.empty(codes.max() + 2, np.int64)
    row_of_code[codes] = np.arange(len(codes))

    def read(indices: np.ndarray) -> Vector:
        return Vector("text", objects(series.gather(row_of_code[indices]).to_list()))

    return dictionary_encoded(codes.astype(np.int32), len(row_of_code) - 1, read)


def _from_arrow(array: Any, what: str, keep_objects: bool) -> Vector:
    import pyarrow as pa

    kind, types = array.type, pa.types
    if types.is_floating(kind) or (
        not array.null_count and (types.is_integer(kind) or types.is_boolean(kind))
    ):
        return Vector("number", array.to_numpy(zero_copy_only=False))
    chunks = _without_views(pa.chunked_array([array]) if isinstance(array, pa.Array) else array)
    if types.is_string(chunks.type) or types.is_large_string(chunks.type):
        coded = chunks.dictionary_encode().combine_chunks()
        return Vector("text", objects(coded.dictionary.to_pylist()), codes=_arrow_codes(coded, 0))
    if not types.is_dictionary(kind):
        return _through_narwhals(chunks, what, keep_objects)
    # Each chunk may have its own dictionary; back to back, they are one in which values can repeat.
    dictionaries = [chunk.dictionary for chunk in chunks.chunks]
    firsts = itertools.accumulate(map(len, dictionaries), initial=0)
    codes = np.concatenate(list(map(_arrow_codes, chunks.chunks, firsts)))
    values = _without_views(pa.chunked_array(dictionaries))

    def read(indices: np.ndarray) -> Vector:
        return _from_arrow(
            values if len(indices) == len(values) else values.take(indices), what, keep_objects
        )

    return dictionary_encoded(codes, len(values), read)._replace(declared=True)


def _without_views(chunks: Any) -> Any:
    """Few of Arrow's functions take string views."""
    import pyarrow as pa

    return chunks.cast(pa.large_string()) if pa.types.is_string_view(chunks.type) else chunks


def _arrow_codes(coded: Any, first: int) -> np.ndarray:
    """A dictionary array's indices, counted from `first`, and -1 for null."""
    indices = coded.indices
    if not indices.null_count:
        return indices.to_numpy().astype(np.int32) + first
    return indices.cast("int32").fill_null(-1 - first).to_numpy() + first


def _through_narwhals(native: Any, what: str, keep_objects: bool) -> Vector:
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if dtype.is_float() or dtype in (nw.Date, nw.Datetime, nw.Duration):
        vector = from_array(series.to_numpy(), what)  # zoned datetimes come as UTC
        return _in_zone(vector, getattr(dtype, "time_zone", None))
    if dtype == nw.Boolean or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
        if not series.null_count():
            return Vector("number", series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Vector("number", filled.to_numpy(), series.is_null().to_numpy())
    if dtype.is_numeric() and not keep_objects:
        floats = series.cast(nw.Float64).to_numpy()
        if not (np.abs(floats) >= EXACT).any():
            return Vector("number", floats)
    return from_objects(series.to_list(), what, keep_objects)
