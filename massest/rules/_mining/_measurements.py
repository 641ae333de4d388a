"""Tell measurements from purchase quantities, in a table that has only numbers.

Only the zeros of a quantity carry information for the miner. A *dense* column, which varies but is
almost never 0, would become an item of almost every basket, and every rule with it would be
vacuous. A dense column is a measurement if its values are unlike counts of purchases: fractional,
large, or on another scale than those of the other dense columns.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from massest.rules._mining._baskets import Baskets
from massest.rules._mining._validation import AmbiguousInputError

# A dense column is positive in this fraction of the rows. In the rest, 0 may be a placeholder.
_MIN_DENSE_FRACTION = 0.9
# A higher limit would miss ages, and a lower one would bin goods that sell by the dozen.
_MAX_MEAN_QUANTITY = 20
# The limit on the ratio between the means of two dense columns of quantities.
_MAX_QUANTITY_RATIO = 3
# In a shorter table a column can be dense by chance, so all columns must be.
_MIN_ROWS = 10


class QuantitySummary(NamedTuple):
    """Statistics of some columns, which can be merged over blocks of rows.

    Each field is an array of shape (n_columns,). All but the first are of the positive values.
    """

    n_zeros: np.ndarray
    n_positive: np.ndarray
    n_fractional: np.ndarray
    total: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray

    @classmethod
    def from_baskets(cls, baskets: Baskets, items: list[Any]) -> "QuantitySummary":
        """Summarize the original quantities of ``items``, which must not be empty."""
        statistics = []
        for item in items:
            quantities = baskets.read_quantities(item) if baskets.read_quantities else []
            values = np.asarray(quantities, dtype=float)
            positive = values[values > 0]
            statistics.append(
                (
                    np.count_nonzero(values == 0),
                    len(positive),
                    np.count_nonzero(positive != np.floor(positive)),
                    positive.sum(),
                    positive.min(initial=np.inf),
                    positive.max(initial=0),
                )
            )
        return cls(*np.array(statistics).T)

    def merge(self, other: "QuantitySummary") -> "QuantitySummary":
        """Combine the summaries of two blocks of rows."""
        return QuantitySummary(
            n_zeros=self.n_zeros + other.n_zeros,
            n_positive=self.n_positive + other.n_positive,
            n_fractional=self.n_fractional + other.n_fractional,
            total=self.total + other.total,
            minimum=np.minimum(self.minimum, other.minimum),
            maximum=np.maximum(self.maximum, other.maximum),
        )


class MeasurementColumn(NamedTuple):
    """A column that holds measurements."""

    name: Any
    # False if the table as a whole still resembles baskets: most of its values are zero, or the
    # column has so many missing values that they could mean "not bought".
    is_conclusive: bool

    def make_error(self) -> AmbiguousInputError:
        """Create the error for a table that cannot be binned automatically."""
        return AmbiguousInputError(
            f"Column {self.name!r} looks like a measurement: it is almost never 0, so read as a "
            "quantity it would only say that a value is there. To cut the numbers into ranges, "
            "pass a frame in which some column is text or a category. If the table holds "
            "quantities, drop the column or pass X > 0."
        )


def find_measurement_column(
    items: list[Any],
    item_counts: np.ndarray,
    n_baskets: int,
    summarize_quantities: Callable[[list[Any]], QuantitySummary],
) -> MeasurementColumn | None:
    """Find a column of measurements in a numeric table that was read as quantities.

    If there is none, but a column is dense, warn that the column is read as a quantity.

    Parameters
    ----------
    items : list
        The columns.
    item_counts : ndarray of shape (n_items,)
        The number of positive values in each column.
    n_baskets : int
    summarize_quantities : callable
        Summarizes the given columns over all rows. It is called at most once.
    """
    is_mostly_positive = item_counts.sum() > n_baskets * len(items) / 2
    min_count = n_baskets * (0.5 if is_mostly_positive else _MIN_DENSE_FRACTION)
    candidates = [items[code] for code in np.flatnonzero(item_counts >= min_count)]
    if not candidates:
        return None
    summary = summarize_quantities(candidates)
    n_present = summary.n_positive + summary.n_zeros
    is_varying = summary.minimum < summary.maximum
    is_dense = is_varying & (summary.n_positive >= _MIN_DENSE_FRACTION * n_present)
    if not is_dense.any() or (n_baskets < _MIN_ROWS and is_dense.sum() < len(items)):
        return None

    means = summary.total / summary.n_positive.clip(1)
    max_mean = min(_MAX_MEAN_QUANTITY, _MAX_QUANTITY_RATIO * means[is_dense].min())
    is_measurement = is_dense & ((summary.n_fractional > 0) | (means > max_mean))
    is_in_most_rows = summary.n_positive >= _MIN_DENSE_FRACTION * n_baskets
    if is_measurement.any():
        is_conclusive = is_mostly_positive and (is_dense & is_in_most_rows).any()
        return MeasurementColumn(candidates[is_measurement.argmax()], bool(is_conclusive))
    if n_baskets >= _MIN_ROWS and (is_dense & is_in_most_rows).any():
        warnings.warn(
            f"Column {candidates[(is_dense & is_in_most_rows).argmax()]!r} is almost never 0, so "
            "read as a quantity it is an item of almost every basket. If it is a measurement, pass "
            "a frame in which some column is text or a category. If it is a quantity, pass X > 0.",
            stacklevel=2,
        )
    return None
