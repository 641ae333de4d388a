"""Match a column's values to known categories, whatever dtype the values arrive in."""

import datetime as dt
import math
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from massest._preprocessing._columns import (
    CATEGORY,
    DATE,
    DURATION,
    NUMBER,
    Column,
    format_category,
    read_value,
)

_BOOLEANS = {"true": 1, "false": 0}
_TIME_DECIMALS = 6  # Dates and durations are compared to the microsecond.
_FLOAT32_INTEGER_LIMIT = 2**24
_MAX_INTEGER_DIGITS = 40  # Enough for 128 bits.
_SECONDS_PER_UNIT = {
    "weeks": 604_800,
    "days": 86_400,
    "hours": 3600,
    "minutes": 60,
    "seconds": 1,
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
}

_INTEGER = re.compile(rf"\s*[-+]?\d{{1,{_MAX_INTEGER_DIGITS}}}\s*", re.ASCII)
_FLOAT = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
# As Python, pandas and NumPy print it: "1 day, 2:00:00", "-1 days +02:00:00", "90 minutes".
_DURATION = re.compile(
    rf"(?=.)(?:(?P<count>-?\d+) (?P<unit>day|{'|'.join(_SECONDS_PER_UNIT)}),? ?\+?)?"
    r"(?:(?P<hours>\d\d?):(?P<minutes>\d\d):(?P<seconds>\d\d(?:\.\d+)?))?",
    re.ASCII,
)


class _TypedValue(NamedTuple):
    """A number, or a date or duration in seconds. An integer stays exact."""

    column_type: str
    number: float


def match_categories(column: Column, categories: Collection[str | None]) -> Column:
    """Convert a column to categories, and name each as the known category of the same value.

    An exact name always matches. Otherwise a number, boolean, date or duration matches the first
    category whose name parses to it: 1234 matches "01234", True matches "true", and the float32
    nearest to 0.1 matches "0.1". Text matches other text only if both are the way in which a value
    is printed: "1.0" matches "1", but "007" does not match "7", nor "1.10" "1.1".

    Parameters
    ----------
    column : Column
        Of any type.
    categories : collection of str
        The known names, as ``format_category`` gives them. ``None`` is ignored.

    Returns
    -------
    Column
        Its values are indices into its list of names, and -1 where a value is missing. A name that
        is not in ``categories`` is an unseen category. The list may repeat a name.
    """
    if column.categories is None:
        return _match_typed_column(column, categories)
    return Column(
        column.column_type, column.values, match_category_names(column.categories, categories)
    )


def match_category_names(names: list[str], categories: Collection[str | None]) -> list[str]:
    """Replace each name by the known category that prints the same value, if there is one."""
    if not categories:
        return names
    unseen_values = {
        name: value
        for name in names
        if name not in categories and (value := _parse_printed_value(name)) is not None
    }
    if not unseen_values:
        return names
    index = _CategoryIndex((name, _parse_printed_value(name)) for name in categories if name)
    matches = {name: index.find_category(value) for name, value in unseen_values.items()}
    return [matches.get(name) or name for name in names]


def _match_typed_column(column: Column, categories: Collection[str | None]) -> Column:
    """Apply ``match_categories`` to a column of numbers, dates or durations."""
    unique_numbers, codes = np.unique(column.values, return_inverse=True)
    unique_numbers = unique_numbers[~np.isnan(unique_numbers)]
    codes[codes >= len(unique_numbers)] = -1
    values = [_make_value(column.column_type, number) for number in unique_numbers.tolist()]
    names = [_format_value(value) for value in values]
    if any(name not in categories for name in names):
        index = _CategoryIndex((name, _parse_value(name)) for name in categories if name)
        names = [
            name if name in categories else index.find_category(value) or name
            for name, value in zip(names, values, strict=True)
        ]
    return Column(CATEGORY, codes, names)


class _CategoryIndex:
    """A lookup from a value to the first category that has it, exactly or as a float32."""

    def __init__(self, parsed_categories: Iterable[tuple[str, _TypedValue | None]]) -> None:
        self._by_value: dict[_TypedValue, str] = {}
        self._by_rounded_value: dict[_TypedValue, str] = {}
        for name, value in parsed_categories:
            if value is not None:
                self._by_value.setdefault(value, name)
                self._by_rounded_value.setdefault(_round_to_float32(value), name)

    def find_category(self, value: _TypedValue) -> str | None:
        """Return the category that equals ``value``, or does once either is cast to float32."""
        return (
            self._by_value.get(value)
            or self._by_rounded_value.get(value)
            or self._by_value.get(_round_to_float32(value))
        )


def _round_to_float32(value: _TypedValue) -> _TypedValue:
    """Round a number to float32, unless that could merge two integers."""
    if value.column_type != NUMBER or abs(value.number) >= _FLOAT32_INTEGER_LIMIT:
        return value
    return _TypedValue(NUMBER, float(np.float32(value.number)))


def _make_value(column_type: str, number: float) -> _TypedValue:
    """Build a ``_TypedValue``, rounding a date or duration to ``_TIME_DECIMALS`` decimals."""
    is_time = column_type in (DATE, DURATION)
    return _TypedValue(column_type, round(number, _TIME_DECIMALS) if is_time else number)


def _format_value(value: _TypedValue) -> str:
    """Return the name that ``value`` would have in a categorical column."""
    try:
        if value.column_type == DATE:
            return format_category(dt.datetime(1970, 1, 1) + dt.timedelta(seconds=value.number))
        if value.column_type == DURATION:
            return format_category(dt.timedelta(seconds=value.number))
    except OverflowError:  # NumPy has a wider range of times than Python.
        pass
    return format_category(value.number)


def _parse_value(name: str) -> _TypedValue | None:
    """Parse a category name as a number, boolean, ISO date or duration; None for other text."""
    if _INTEGER.fullmatch(name):
        return _TypedValue(NUMBER, int(name))
    if _FLOAT.fullmatch(name):
        return _TypedValue(NUMBER, float(name)) if math.isfinite(float(name)) else None
    if name.lower() in _BOOLEANS:
        return _TypedValue(NUMBER, _BOOLEANS[name.lower()])
    if _ISO_DATE.match(name):
        try:
            return _make_value(*read_value(dt.datetime.fromisoformat(name)))
        except ValueError:
            return None
    duration = _DURATION.fullmatch(name)
    if duration is None:
        return None
    seconds = sum(
        float(duration[unit] or 0) * _SECONDS_PER_UNIT[unit]
        for unit in ("hours", "minutes", "seconds")
    )
    if duration["unit"]:
        unit = duration["unit"].removesuffix("s") + "s"
        seconds += float(duration["count"]) * _SECONDS_PER_UNIT[unit]
    return _make_value(DURATION, seconds)


def _parse_printed_value(name: str) -> _TypedValue | None:
    """Parse a name like ``_parse_value``, but return None for a padded number such as "007"."""
    value = _parse_value(name)
    if value is None or value.column_type != NUMBER or name.lower() in _BOOLEANS:
        return value
    return value if name == str(value.number) else None
