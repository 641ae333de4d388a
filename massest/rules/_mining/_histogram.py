"""Mergeable histograms of the columns of a table, and round quantiles of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from massest._preprocessing._columns import EMPTY, Column
from massest._preprocessing._table import Table
from massest.rules._formatting import ValueFormatter

# More distinct values give more accurate quantiles, and take more memory for each column.
_MAX_DISTINCT_VALUES = 8192
# To reach a rounder number, a bin edge may move by this fraction of the rows of its smaller bin.
_EDGE_TOLERANCE = 0.2


@dataclass(frozen=True)
class ColumnHistogram:
    """The counts of a column's categories or values, independent of how its rows were split.

    Attributes
    ----------
    name : hashable
    column_type : str
    example_value : object
        One original value of the column.
    category_counts : Counter
        Empty unless the column is text or categorical.
    values, value_counts : ndarray of shape (n_distinct_values,)
        The sorted distinct values of any other column, and their counts.
    n_truncated_bits : int
        The number of low bits of each float64 value that were cleared, so that at most
        ``_MAX_DISTINCT_VALUES`` distinct values remain.
    """

    name: Any
    column_type: str
    example_value: Any = None
    category_counts: Counter[str] = field(default_factory=Counter)
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    value_counts: np.ndarray = field(default_factory=lambda: np.empty(0))
    n_truncated_bits: int = 0

    def merge(self, other: "ColumnHistogram") -> "ColumnHistogram":
        """Combine this histogram with that of later rows of the same column."""
        if self.column_type == EMPTY:
            return other
        if other.column_type == EMPTY:
            return self
        raise_if_type_changed(self.name, other.column_type, self.column_type)
        merged = replace(
            self,
            category_counts=self.category_counts + other.category_counts,
            values=np.concatenate([self.values, other.values]),
            value_counts=np.concatenate([self.value_counts, other.value_counts]),
        )
        return merged.truncate_values(max(self.n_truncated_bits, other.n_truncated_bits))

    def truncate_values(self, n_bits: int) -> "ColumnHistogram":
        """Clear ``n_bits`` low bits of each value, or as many more as the size limit requires."""
        shift = np.uint64(n_bits)
        # Adding zero turns -0.0 into 0.0.
        truncated = (self.values.view(np.uint64) >> shift << shift).view(float) + 0.0
        values, inverse_indices = np.unique(truncated, return_inverse=True)
        counts = np.bincount(inverse_indices, self.value_counts, minlength=len(values))
        histogram = replace(self, values=values, value_counts=counts, n_truncated_bits=n_bits)
        if len(values) <= _MAX_DISTINCT_VALUES:
            return histogram
        # Two adjacent values merge once all the bits in which they differ are cleared.
        differences = values[1:].view(np.uint64) ^ values[:-1].view(np.uint64)
        threshold = np.partition(differences, -_MAX_DISTINCT_VALUES)[-_MAX_DISTINCT_VALUES]
        return histogram.truncate_values(int(threshold).bit_length())


def compute_histograms(table: Table) -> list[ColumnHistogram]:
    """Compute the histogram of each column. The columns of an array are named x0, x1 and so on."""
    names = table.column_names or [f"x{position}" for position in range(table.n_columns)]
    original_values = table.narwhals_data

    def compute_histogram(start: int, position: int, column: Column) -> ColumnHistogram:
        name = names[position]
        is_present = ~column.find_missing()
        if not is_present.any():
            return ColumnHistogram(name, EMPTY)
        example_value = original_values[start + int(is_present.argmax()), position]
        histogram = ColumnHistogram(name, column.column_type, example_value)
        if column.categories is None:
            raise_if_infinite(name, column.values)
            values, counts = np.unique(column.values[is_present], return_counts=True)
            return replace(histogram, values=values, value_counts=counts).truncate_values(0)
        counts = np.bincount(column.values[is_present], minlength=len(column.categories))
        category_counts = Counter(dict(zip(column.categories, counts.tolist(), strict=True)))
        return replace(histogram, category_counts=category_counts)

    def compute_chunk_histograms(start: int, stop: int) -> list[ColumnHistogram]:
        columns = enumerate(table.read_columns(start, stop))
        return [compute_histogram(start, position, column) for position, column in columns]

    chunks = (compute_chunk_histograms(start, stop) for start, stop in iter_row_chunks(table))
    return reduce(merge_histograms, chunks)


def merge_histograms(
    earlier: list[ColumnHistogram], later: list[ColumnHistogram]
) -> list[ColumnHistogram]:
    """Merge the histograms of two blocks of rows, column by column."""
    return list(map(ColumnHistogram.merge, earlier, later))


def compute_round_quantiles(
    values: np.ndarray, counts: np.ndarray, n_bins: int, formatter: ValueFormatter
) -> np.ndarray:
    """Compute the inner edges of ``n_bins`` equal-frequency bins, moved to nearby round numbers.

    ``values`` are sorted and distinct. A frequent value is never split, so there may be fewer bins.
    """
    # Split i lies between values[i] and values[i + 1].
    cdf = counts.cumsum()[:-1] / counts.sum()
    splits = np.unique([np.abs(cdf - k / n_bins).argmin() for k in range(1, n_bins)])
    bin_fractions = np.diff([0, *cdf[splits], 1])
    tolerances = _EDGE_TOLERANCE * np.minimum(bin_fractions[:-1], bin_fractions[1:])
    edges = []
    for split, tolerance in zip(splits, tolerances, strict=True):
        first_split, last_split = np.flatnonzero(np.abs(cdf - cdf[split]) <= tolerance)[[0, -1]]
        low, exact, high = values[[first_split, split + 1, last_split + 1]].tolist()
        candidates = formatter.iter_roundings(exact, low / 2 + high / 2, high)
        edges.append(next((edge for edge in candidates if low < edge <= high), exact))
    return np.array(edges, float)


def iter_row_chunks(table: Table) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) ranges in which to read the rows of a table."""
    return pairwise([*range(0, table.n_rows, table.compute_chunk_size()), table.n_rows])


def raise_if_type_changed(name: Any, column_type: str, expected_type: str) -> None:
    """Raise a ``ValueError`` if a column's type differs from that of its earlier rows."""
    if column_type != expected_type:
        raise ValueError(
            f"Column {name!r} holds {column_type} where earlier rows held {expected_type}. Convert "
            f"it to {expected_type}, or make it a category throughout."
        )


def raise_if_infinite(name: Any, values: np.ndarray) -> None:
    """Raise a ``ValueError`` that names the column if ``values`` contains infinity."""
    if np.isinf(values).any():
        raise ValueError(
            f"Column {name!r} contains infinity. Replace it with a finite number, or with NaN."
        )
