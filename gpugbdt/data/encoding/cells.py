"""Reads one cell of text as a number, a datetime or a duration. The result depends on no other cell."""

from __future__ import annotations

import contextlib
import datetime as dt
import functools
import re
from typing import Any

from dateutil import parser

from ..containers.vectors import kind_of

LONGEST = 64  # characters in a date or a quantity. The limit keeps the patterns' time linear in a long cell

# In lower case. Excel's errors, such as #DIV/0!, are missing too.
_MISSING = {"", "?", ".", "-", "--", "na", "n/a", "n.a.", "<na>", "nan", "nat", "nil", "none", "null", "\\n"}
_MISSING |= {"missing", "unknown"}
_EXCEL_ERROR = re.compile(r"#(n/a|[a-z/0]+[!?])")
_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-(\d\d-\d\d|w\d\d)|(19|20)\d{6}(t|$)")
_CLOCK = (
    r"(?P<hours>\d{1,6})(:(?P<minutes>[0-5]\d)(:(?P<seconds>[0-5]\d))?(?P<fraction>[.,]\d+)?"
    r"|(?= ?[ap]\.?m\b))(\s?(?P<half>[ap])\.?m\b\.?)?"
)
_DURATION = re.compile(rf"((?P<days>-?\d{{1,6}}) days?,? \+?|(?P<minus>-))?{_CLOCK}")
_ZONE = r"(utc|gmt)?(?P<zone_hours>[-+]\d\d?):?(?P<zone_minutes>\d\d)?|z|utc|gmt"
_TIME = re.compile(rf"(^|[\s:]|(?<=\d)t){_CLOCK}( ?(?P<zone>{_ZONE})\b)?")
_FIXED_ORDER = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|(19|20)\d\d[-/]\d\d|(\d\d?/|\d\d-)(19|20)\d\d")
_ANY_ORDER = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d\d|\d{4})")
_QUARTER = re.compile(r"(?=.*q([1-4]))(?:q.[- ])?((?:19|20)\d\d)(?:[- ]?q.)?")
_EAST_ASIAN = str.maketrans("年月년월", "----", "日일")
_UNDERSCORED = re.compile(r"^(\d{4})_(\d\d)_(\d\d)$")  # other numbers joined by underscores are ids


class _FixedCentury(parser.parserinfo):
    """Two-digit years are 1969 to 2068, as in `strptime`. dateutil's own rule follows today's date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year >= 100 else year + (1900 if year >= 69 else 2000)


_WORDS = _FixedCentury()


def spells_missing(value: Any) -> bool:
    text = value.strip().lower() if isinstance(value, str) else None
    return text is not None and (text in _MISSING or bool(_EXCEL_ERROR.fullmatch(text)))


def read_cell(value: Any, kind: str, form: str) -> Any:
    """The value as a column of that `kind` and `Column.text_form` reads it, or None if it cannot."""
    if not isinstance(value, str):
        return value if kind_of(type(value)) == kind else None
    text = value.strip().lower()
    if kind == "number":
        return float(text) if _NUMBER.fullmatch(text) else None
    if len(text) > LONGEST:
        return None
    try:
        return _datetime(text, form) if kind == "datetime" else _duration(text, form)
    except (ValueError, OverflowError):
        return None


def _duration(text: str, form: str) -> dt.timedelta | None:
    """Race times such as 59:10 and 1:02:03 would be misread together, so no form takes both."""
    if not (clock := _DURATION.fullmatch(text)):
        return None
    if not clock["half"] and (form == "hours and minutes") == bool(clock["seconds"] or clock["fraction"]):
        return None
    time = _clock_time(clock)
    return -time if clock["minus"] else time + dt.timedelta(int(clock["days"] or 0))


def _clock_time(clock: re.Match[str]) -> dt.timedelta:
    hours, minutes, seconds = int(clock["hours"]), int(clock["minutes"] or 0), int(clock["seconds"] or 0)
    if clock["half"]:
        if hours > 12:
            raise ValueError("not an hour of a 12-hour clock")
        hours = hours % 12 + 12 * (clock["half"] == "p")
    elif clock["fraction"] and not clock["seconds"]:  # a lap time, such as 1:23.456
        hours, minutes, seconds = 0, hours, minutes
    fraction = float("0." + clock["fraction"][1:]) if clock["fraction"] else 0
    return dt.timedelta(0, 3600 * hours + 60 * minutes + seconds + fraction)


def _datetime(text: str, form: str) -> dt.datetime | None:
    """dateutil is slow, so it gets the day without the time: a long column has few distinct days."""
    if len(text) == 14 and text.isdigit():
        text = f"{text[:8]}t{text[8:]}"
    if _ISO_DATE.match(text):
        with contextlib.suppress(ValueError):
            return dt.datetime.fromisoformat(text.upper())
    if not (clock := _TIME.search(text)):
        return _day(text, form)
    day = _day(text[: clock.start()] + text[clock.end() :], form)
    if day is None or int(clock["hours"]) > 24:
        return None
    if clock["zone"]:
        hours, minutes = clock["zone_hours"] or "0", int(clock["zone_minutes"] or 0)
        offset = dt.timedelta(hours=int(hours), minutes=-minutes if hours[0] == "-" else minutes)
        day = day.replace(tzinfo=dt.timezone(offset))
    return day + _clock_time(clock)


@functools.lru_cache(1 << 16)
def _day(text: str, form: str) -> dt.datetime | None:
    """dateutil fills in missing fields and swaps impossible ones, so its input and result are checked."""
    text = _UNDERSCORED.sub(r"\1-\2-\3", text.translate(_EAST_ASIAN))
    text = re.sub(r"(?<=\d[-.]) (?=\d)", "", text).strip(" ,.-")
    if quarter := _QUARTER.fullmatch(text):
        return dt.datetime(int(quarter[2]), 3 * int(quarter[1]) - 2, 1)
    numbers = re.findall(r"\d+", text)
    if _ANY_ORDER.fullmatch(text):
        first, second, third = map(int, numbers)
        fields = {"month first": (first, second), "year first": (second, third)}
        month, day = fields.get(form, (second, first))
        if not form.endswith("first") and month != day:
            return None
        date = _parsed(text, dayfirst=form == "day first", yearfirst=form == "year first")
        return date if date and (date.month, date.day) == (month, day) else None
    if _FIXED_ORDER.fullmatch(text):
        date = _parsed(text)
        return date if date and date.month == int(numbers[len(numbers[0]) == 4]) else None
    if len(numbers) not in (1, 2) or not any(map(_WORDS.month, re.findall(r"[a-z]+", text))):
        return None
    date = _parsed(text, dayfirst=True)
    if date is None or date.time() != dt.time():
        return None
    if len(numbers) == 1:
        return date if 1900 <= date.year < 2100 else None
    return date if f"{date.year:04}" in numbers or numbers[1] == f"{date.year % 100:02}" else None


def _parsed(text: str, **order: bool) -> dt.datetime | None:
    try:
        return parser.parser(_WORDS).parse(text, default=dt.datetime.min, ignoretz=True, **order)
    except (ValueError, OverflowError):
        return None
