"""Columns of text that hold numbers, dates or durations, as they do when they come from a CSV file."""

from __future__ import annotations

import datetime as dt
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ..containers.arrays import on_host
from ..containers.vectors import KIND_WORDS, Vector, from_objects
from ..schema import TEXT_FORMS, Column
from .cells import LONGEST, read_cell, spells_missing

_FEW = 32  # so few distinct values do as well as categories, unless they can be read for certain
_LONGEST_INTEGER = 15  # digits; a longer one is an identifier
_MANY_YEARS = 12  # fewer may be those of a monthly series such as 21-03-01, 21-04-01
_LONGEST_SPAN = 80  # years. Two-digit years that span more probably got the wrong century
_REMEDY = {
    "number": "pandas.to_numeric, or read_csv's thousands=",
    "datetime": "pandas.to_datetime and its format=",
    "duration": "pandas.to_timedelta",
}

# Nothing is read by these patterns. They recognise quantities that we cannot read, in order to refuse them.
_DIGITS = r"(?:\d{1,3}(?:(?:,\d\d)*,\d{3}|(?:[,.'\u2019\s]\d{3})*)|\d+)(?:[.,]\d+)?"
_CURRENCY = r"[a-z]{0,2}[$€£¥₹]|usd|eur|gbp|chf|inr|rs\.?"
_UNIT = (
    rf"{_CURRENCY}|[%‰'\"]|°[cf]?|[kmcµnd]?[mgl][²³23]?|[kmgt]i?b|[kmg]?(wh?|hz)|[kv]|bn|lbs?|oz|ft|in|mi|[mµn]?s"
    r"|[hdy]|(sec|second|min|minute|hr|hour|day|wk|week|mo|month|yr|year)s?"
)
_FORMATTED_NUMBER = re.compile(
    rf"[-+\u2212(]?({_CURRENCY})?\s?-?{_DIGITS}(\s?({_UNIT}))?(/({_UNIT}))?[-)]?"
    rf"|(pt?)?(\d+(\.\d+)? ?({_UNIT})[, t]{{0,2}}){{2,}}"  # 5h 30m, 5'11" or PT5H30M
)
_OTHER_UNIT = re.compile(
    rf"-?{_DIGITS}(\s(?:[Ss]quare |[Cc]ubic )?[^\W\d_][^\d\s]*|\s?[a-z][A-Za-z/²³.]+(?: [a-z.]+)?)"
)
_LIKE_DATE = re.compile(  # without a year, in another language, or with a time such as 10.30.00
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[- ]\d\d"
    r"|\d\d?\.?[- ](de )?[^\W\d]{3,10}\.?[- ](de )?(19|20)\d\d"
    r"|(\d\d?[-/.]\d\d?[-/.]\d{4}|\d{4}[-/.]\d\d[-/.]\d\d)[ t_-]\d\d?[.h_-]\d\d[\d._-]*"
)
# Such as PT78M, 23h59 or 23:59+01:00.
_LIKE_TIME = re.compile(r"pt\d+[hms]|\d\d?h[0-5]\d|\d\d:\d\d(:\d\d)?(z|[-+]\d\d:?\d\d)")
_ZONE_NAME = re.compile(r"(?<=[\dM]) ([A-Z]{1,3}T\b|[A-Z]\w+/\w+|\([\w ]+\))")
_DOTTED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_LIKE_VERSION = re.compile(r"\d\d?[-.]\d\d?[-.]\d\d")


def read_text(column: Column, vector: Vector, what: str) -> Vector:
    """A vector of objects as the column's numbers, datetimes or durations. Raises if one is not."""
    values = []
    for cell in vector.values.tolist():
        values.append(value := read_cell(cell, column.kind, column.text_form))
        if value is None and not spells_missing(cell):
            form = f" ({column.text_form})" if column.text_form not in ("", "plain") else ""
            raise ValueError(
                f"X's {what} held {KIND_WORDS[column.kind]}{form} in training, but now holds "
                f"{KIND_WORDS.get(vector.kind, 'a mixture')} such as {repr(cell)[:40]}."
            )
    return from_objects(values, what).decoded()._replace(codes=vector.codes).decoded()


def numbers_among(vector: Vector) -> np.ndarray:
    """Each row's number, or NaN for any other value."""
    numbers = np.array([read_cell(cell, "number", "") for cell in on_host(vector.values).tolist()], float)
    numbers[on_host(vector.absent())] = np.nan
    return numbers if vector.codes is None else np.append(numbers, np.nan)[vector.codes]


def quantity_column(sketch: Vector, n_rows: int, what: str, ordered: Callable[[], bool]) -> Column | None:
    """The unnamed column that reads these distinct values as quantities, or None if they are categories.

    Raises if they are quantities that cannot be read for certain. Where digits could be either, `ordered`
    is asked whether the target follows their order.
    """
    cells = [cell for cell in sketch.values.tolist() if not spells_missing(cell)]
    if not cells:
        return None
    if numbers := _read_all(cells, "number", "plain"):
        if not _are_codes(cells, n_rows, len(cells) < sketch.n_rows, True, ordered):
            return _number_column(cells, numbers, n_rows, what, ordered)
    elif all(map(_is_season, cells)):
        return None
    if column := _datetime_column(cells, what):  # digits such as 20240304 get here too
        return column
    for form in TEXT_FORMS["duration"]:
        if _read_all(cells, "duration", form):
            return Column(kind="duration", text_form=form)
    if not numbers and (kind := _likely_kind(cells, n_rows, ordered)):
        by_form = ([c for c in cells if read_cell(c, kind, form) is None] for form in TEXT_FORMS[kind])
        unread = min(by_form, key=len)
        raise _uncertain(what, kind, f"{min(map(repr, unread))[:40]} cannot be read for certain")
    return None


def _uncertain(what: str, kind: str, reason: str) -> ValueError:
    return ValueError(
        f"X's {what} holds {KIND_WORDS[kind]} as text, but {reason}. Convert the column, for example with "
        f"{_REMEDY[kind]}, or list it in categorical_features."
    )


def _read_all(cells: list[Any], kind: str, form: str) -> list[Any]:
    """The cells' values, or an empty list if any cannot be read."""
    values = []
    for cell in cells:
        if (value := read_cell(cell, kind, form)) is None:
            return []
        values.append(value)
    return values


def _number_column(
    cells: list[Any], numbers: list[Any], n_rows: int, what: str, ordered: Callable[[], bool]
) -> Column | None:
    if cell := _dotted_thousands(cells):
        raise _uncertain(what, "number", f"{cell} cannot be read for certain")
    # Codes such as 1.1 and 1.10 must not merge. Exports do write 0 in several ways, and 12 as 12.0.
    spelt = {
        (number, cell.strip().lstrip("+").removesuffix(".0" if len(cells) > _FEW else ""))
        for cell, number in zip(cells, numbers, strict=True)
        if number and isinstance(cell, str)
    }
    shared = [number for number, count in Counter(number for number, _ in spelt).items() if count > 1]
    if not shared:
        return Column(text_form="plain")
    if len(cells) <= _FEW or (2 * len(cells) <= n_rows and not ordered()):
        return None
    least = min(shared)
    first, second, *_ = sorted(text for number, text in spelt if number == least)
    raise _uncertain(what, "number", f"{first[:40]!r} and {second[:40]!r} may be one number or two codes")


def _datetime_column(cells: list[Any], what: str) -> Column | None:
    if len(cells) <= _FEW and all(_LIKE_VERSION.fullmatch(str(cell)) for cell in cells):
        return None
    plain, *orders = TEXT_FORMS["datetime"]
    if dates := _read_all(cells, "datetime", plain):
        readings = {plain: dates}
    else:
        readings = {form: dates for form in orders if (dates := _read_all(cells, "datetime", form))}
    years = {  # each with a cell that has it
        form: {date.year: cell for cell, date in zip(cells, dates, strict=True) if isinstance(cell, str)}
        for form, dates in readings.items()
    }
    # 15/03/24 could be a day of 2015, but few write so. Rule it out if it scatters the dates over years.
    if "year first" in years and len(years["year first"]) > max(_MANY_YEARS, min(map(len, years.values()))):
        del readings["year first"]
    if not readings or (len(readings) > 1 and len(cells) == 1):
        return None
    if len(readings) > 1:
        cell = min(repr(cell) for cell in cells if read_cell(cell, "datetime", plain) is None)
        raise _uncertain(what, "datetime", f"dates such as {cell} can be read {' or '.join(readings)}")
    ((form, dates),) = readings.items()
    short = [year for year, cell in years[form].items() if f"{year:04}" not in cell]
    if short and max(short) - min(short) > _LONGEST_SPAN:
        raise _uncertain(what, "datetime", f"the century of {years[form][max(short)]!r} is not known")
    offsets = {date.utcoffset() if isinstance(date, dt.datetime) else None for date in dates}
    if None in offsets and any(offsets):
        raise _uncertain(what, "datetime", "some have a time zone and others have none")
    return Column(kind="datetime", zoned=any(offsets), text_form=form)


def _likely_kind(cells: list[Any], n_rows: int, ordered: Callable[[], bool]) -> str | None:
    """The kind of quantity that nearly all of many cells look like, though they cannot all be read."""
    if len(cells) <= _FEW or _are_product_codes(cells):
        return None
    most_odd, numbers = max(3, len(cells) // 20), []
    looks: Counter[str] = Counter()
    for cell in cells:
        if read_cell(cell, "number", "plain") is not None:
            numbers.append(cell)
        else:
            looks[_looks_like(cell)] += 1
        if looks["text"] > most_odd or len(looks) > most_odd + 5:
            return None
    # A suffix is a unit only if most cells have the same one: 12 Elm and 12B are addresses.
    suffixed = max((count for look, count in looks.items() if look not in KIND_WORDS), default=0)
    formatted = looks["number"] + (suffixed if suffixed > len(numbers) else 0)
    looks["number"] = formatted + len(numbers)
    kind = max(_REMEDY, key=looks.__getitem__)
    if looks[kind] <= _FEW or len(cells) - looks[kind] > most_odd:
        return None
    codes = kind == "number" and not formatted and _are_codes(numbers, n_rows, True, False, ordered)
    return None if codes else kind


def _looks_like(cell: Any) -> str:
    """A kind of value, or else the suffix of a number, which may be its unit."""
    if not isinstance(cell, str):
        return next((kind for kind in _REMEDY if read_cell(cell, kind, "") is not None), "text")
    if len(text := cell.strip()) > LONGEST:
        return "text"
    for kind in ("duration", "datetime"):
        if any(read_cell(_ZONE_NAME.sub("", text), kind, form) is not None for form in TEXT_FORMS[kind]):
            return kind
    if _LIKE_DATE.fullmatch(text.lower()):
        return "datetime"
    if _LIKE_TIME.fullmatch(text.lower()):
        return "duration"
    if _FORMATTED_NUMBER.fullmatch(text.lower()):
        return "one letter" if text[:-1].isdigit() and text[-1].isalpha() else "number"
    return f"suffix {unit[1]}" if (unit := _OTHER_UNIT.fullmatch(text)) else "text"


def _dotted_thousands(numbers: list[Any]) -> str | None:
    """One of them, if they look like "950" and "1.250", where the point may separate thousands."""
    texts = [number.strip() for number in numbers if isinstance(number, str)]
    dotted = [text for text in texts if "." in text]
    plain = [text.lstrip("-") for text in texts if "." not in text]
    if (
        len(dotted) > _FEW
        and max(map(len, plain), default=0) == 3
        and all(map(_DOTTED_THOUSANDS.fullmatch, dotted))
    ):
        return repr(min(dotted))
    return None


def _is_season(cell: Any) -> bool:
    """Such as "2011-12", which reads as a month until the next one comes."""
    season = re.fullmatch(r"(\d{4})[-/](\d\d)", str(cell).strip())
    return season is not None and int(season[2]) == (int(season[1]) + 1) % 100


def _are_product_codes(cells: list[Any]) -> bool:
    """Digits and capitals of one length, such as 1042B, even if the letter could be a unit."""
    return all(isinstance(c, str) and len(c) == len(cells[0]) and c.isalnum() and c.isupper() for c in cells)


def _are_codes(
    numbers: list[Any], n_rows: int, mixed: bool, only_missing: bool, ordered: Callable[[], bool]
) -> bool:
    """Whether the digits are identifiers, such as postcodes.

    `mixed` says that the column has other cells too, which explains why it is text, and `only_missing`
    that those all spell a missing value.
    """
    if not all(isinstance(number, str) for number in numbers):
        return False
    texts = [number.strip() for number in numbers]
    padded = sum(text[0] == "0" and text[1:2].isdigit() for text in texts)
    if not all(text.isdigit() for text in texts):
        return padded > len(texts) // 100
    widths, repeated = set(map(len, texts)), 2 * len(texts) <= n_rows
    years = widths == {4} and np.isin([text[:2] for text in texts], ["18", "19", "20"]).all()
    fixed = len(widths) == 1 and max(widths) >= 4 and not years
    if padded or max(widths) > _LONGEST_INTEGER or (fixed and not mixed):
        return True
    doubtful = repeated and (fixed or not mixed or not only_missing)
    return doubtful and not (len(texts) > _FEW and ordered())
