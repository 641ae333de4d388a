"""Round and format numbers, dates and durations for the text of a rule."""

import datetime as dt
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from massest._preprocessing._columns import DATE, DURATION

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_TIME_UNITS_IN_SECONDS = (86_400, 3600, 60, 1)
_FLOAT64_DIGITS = 17


@dataclass(frozen=True)
class ValueFormatter:
    """Rounds and formats the values of one column, which are given as floats.

    Attributes
    ----------
    column_type : str
        Dates and durations are in seconds.
    example_value : object
        One original value of the column. It supplies the time zone, and tells booleans from 0/1.
    """

    column_type: str
    example_value: Any

    def iter_roundings(self, *values: float) -> Iterator[float]:
        """Yield round numbers near each of ``values``, from the coarsest to the finest.

        Times are rounded to local days, hours, minutes and seconds first.
        """
        if self.column_type in (DATE, DURATION):
            offset = self._to_datetime(values[0]).utcoffset() if self.column_type == DATE else None
            shift = offset.total_seconds() if offset else 0
            for unit in _TIME_UNITS_IN_SECONDS:
                yield from (round((value + shift) / unit) * unit - shift for value in values)
        yield 0.0
        min_decimals = -math.floor(math.log10(max(map(abs, values)) or 1))
        for decimals in range(min_decimals, min_decimals + _FLOAT64_DIGITS):
            yield from (round(value, decimals) for value in values)
            # Half a unit comes before the next digit, so that 65 is preferred to 66.
            yield from (round(2 * value, decimals) / 2 for value in values)

    def format_value(self, value: float) -> str:
        """Format a value as a date, duration, boolean or number, omitting a zero time or ".0"."""
        if self.column_type == DATE:
            return self._to_datetime(value).isoformat(" ").removesuffix(" 00:00:00")
        if self.column_type == DURATION:
            sign = "-" if value < 0 else ""
            return sign + str(dt.timedelta(seconds=abs(value))).removesuffix(", 0:00:00")
        if isinstance(self.example_value, bool | np.bool_) and value in (0, 1):
            return str(bool(value))
        return repr(value).removesuffix(".0")

    def _to_datetime(self, seconds: float) -> dt.datetime:
        """Convert seconds since 1970 to a datetime in the column's time zone, if it has one."""
        utc_time = _EPOCH + dt.timedelta(seconds=seconds)
        time_zone = getattr(self.example_value, "tzinfo", None)
        return utc_time.astimezone(time_zone) if time_zone else utc_time.replace(tzinfo=None)
