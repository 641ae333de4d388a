"""The values that a column can take: its range, and the step between its values."""

from dataclasses import dataclass

import numpy as np

from massest._preprocessing._time_zones import convert_to_local_time
from massest._utils._serialization import stored

_MAX_DECIMALS = 9
_MIN_COVERAGE = 0.98  # A few values with more decimals are presumed to be errors.
_MAX_EXACT_INTEGER = 2.0**53
_DATE_STEP_LIMIT = 86_400  # Weekly dates need not be multiples of a week since 1970.


@stored("column domains")
@dataclass(frozen=True)
class Domains:
    """The range and the step of each column. Methods take arrays (n_columns, n_samples).

    Attributes
    ----------
    minimums, maximums : ndarray of shape (n_columns,)
        NaN for a column with no observed value.
    steps : ndarray of shape (n_columns,)
        The greatest common divisor of the values, such as 0.01, 5 or a day; 0 if there is none.
    is_date : ndarray of shape (n_columns,), dtype=bool
    time_zones : dict of int to str
        The zone in whose local time the dates of a column are multiples of the step.
    """

    minimums: np.ndarray
    maximums: np.ndarray
    steps: np.ndarray
    is_date: np.ndarray
    time_zones: dict[int, str]

    @classmethod
    def fit(
        cls, X_transposed: np.ndarray, is_date: np.ndarray, time_zones: dict[int, str]
    ) -> "Domains":
        """Measure the range and the step of each column's observed values."""
        X_local = convert_to_local_time(X_transposed.T, time_zones).T
        steps = np.array(list(map(find_step, X_local)))
        has_whole_seconds = is_date & (steps >= 1)
        steps[has_whole_seconds] = np.gcd(steps[has_whole_seconds].astype(int), _DATE_STEP_LIMIT)
        minimums = np.fmin.reduce(X_transposed, axis=1)
        maximums = np.fmax.reduce(X_transposed, axis=1)
        return cls(minimums, maximums, steps, is_date, time_zones)

    def compute_bounds(self, X_transposed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest value that each cell may be filled with.

        Those are the training ranges. The range of each date extends by as much as the row's other
        dates exceed theirs, so that a later order gets a later delivery.
        """
        lows = self.minimums[:, None].repeat(X_transposed.shape[1], axis=1)
        highs = self.maximums[:, None].repeat(X_transposed.shape[1], axis=1)
        dates = X_transposed[self.is_date]
        lows[self.is_date] += np.fmin.reduce(dates - lows[self.is_date], axis=0, initial=0)
        highs[self.is_date] += np.fmax.reduce(dates - highs[self.is_date], axis=0, initial=0)
        return lows, highs

    def round_column(self, column: int, values: np.ndarray) -> np.ndarray:
        """Round ``values`` of one column to multiples of its step."""
        step = self.steps[column]
        if not step:
            return values
        if column in self.time_zones:
            zones = {0: self.time_zones[column]}
            for _ in range(2):  # The first rounding may cross a change of the UTC offset.
                local = convert_to_local_time(values[:, None], zones)[:, 0]
                values = np.rint(local / step) * step - np.rint(local - values)
            return values
        rounded = np.rint(values / step) * step + 0.0  # Adding 0 turns -0 into 0.
        return rounded if step.is_integer() else rounded.round(_count_decimals(step))


def find_step(values: np.ndarray) -> float:
    """Return the greatest common divisor of decimal ``values``, or 0 if they have many decimals.

    It uses the fewest decimals that represent ``_MIN_COVERAGE`` of the nonzero values, and ignores
    the other values. The result is 1 if every value is 0 or NaN.
    """
    values = values[np.abs(values) > 0]
    if not len(values):
        return 1.0
    with np.errstate(over="ignore"):
        precision = np.float32 if (values.astype(np.float32) == values).all() else np.float64
    tolerance = 2 * float(np.finfo(precision).eps)
    for n_decimals in range(_MAX_DECIMALS + 1):
        scaled = values * 10.0**n_decimals
        if np.abs(scaled).max() >= _MAX_EXACT_INTEGER:
            break
        integers = np.rint(scaled)
        is_integer = np.abs(scaled - integers) <= tolerance * np.abs(scaled)
        if is_integer.mean() >= _MIN_COVERAGE:
            return float(np.gcd.reduce(integers[is_integer].astype(np.int64))) / 10**n_decimals
    return 0.0


def _count_decimals(step: float) -> int:
    """Return the number of digits after the decimal point of ``step``."""
    return len(np.format_float_positional(step).partition(".")[2])
