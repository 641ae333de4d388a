"""Read an attribute table as baskets, with items such as ``plan=free`` and ``18<=age<30``.

The manual calls an attribute table a "table of cases".
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from massest._preprocessing._basket_frames import has_attribute_column, make_frame_from_records
from massest._preprocessing._category_matching import match_categories
from massest._preprocessing._columns import CATEGORY, EMPTY, NUMBER, TEXT, Column, format_category
from massest._preprocessing._schema import Schema
from massest._preprocessing._table import Table, as_table
from massest._utils._dask import is_dask, make_example_rows, reduce_blocks
from massest._utils._serialization import stored
from massest.rules._formatting import ValueFormatter
from massest.rules._mining._baskets import Baskets
from massest.rules._mining._histogram import (
    ColumnHistogram,
    compute_histograms,
    compute_round_quantiles,
    iter_row_chunks,
    merge_histograms,
    raise_if_infinite,
    raise_if_type_changed,
)
from massest.rules._mining._validation import N_INSPECTED_ROWS, check_attribute_table

_BOOLEAN_NAMES = {"0": "False", "1": "True"}
_MAX_EXACT_FLOAT32_INTEGER = 2**24


@stored("categorical attribute")
@dataclass(frozen=True)
class CategoricalAttribute:
    """A text or categorical column, which has the item ``name=category`` for each category.

    Attributes
    ----------
    name : hashable
    categories : list of str
        The category names seen in ``fit``, sorted.
    is_boolean : bool
        Whether the categories "0" and "1" are written as False and True.
    """

    name: Any
    categories: list[str]
    is_boolean: bool

    @property
    def items(self) -> list[str]:
        return [self._format_item(category) for category in self.categories]

    def encode_column(self, column: Column) -> tuple[list[str], np.ndarray]:
        """Return items, and the index of each row's item among them; -1 for a missing value."""
        _, codes, categories = match_categories(column, set(self.categories))
        return [self._format_item(category) for category in categories or ()], codes

    def _format_item(self, category: str) -> str:
        """Return the item of a category, or "" (no item) for an empty string."""
        if not category:
            return ""
        text = _BOOLEAN_NAMES.get(category, category) if self.is_boolean else category
        return f"{self.name}={text}"


@stored("numeric attribute")
@dataclass(frozen=True)
class NumericAttribute:
    """A column of numbers, dates or durations, with one item for each bin or each distinct value.

    Attributes
    ----------
    name : hashable
    column_type : str
        EMPTY if the column had only missing values in ``fit``; it then has no items.
    values : ndarray of shape (n_items - 1,) or (n_items,)
        The inner bin edges or, if there are as many as items, the distinct values.
    items : list of str
    """

    name: Any
    column_type: str
    values: np.ndarray
    items: list[str]

    def encode_column(self, column: Column) -> tuple[list[str], np.ndarray]:
        """Return items, and the index of each row's item among them; -1 if it has none."""
        is_missing = column.find_missing()
        if self.column_type == EMPTY or is_missing.all():
            return [], np.full(len(is_missing), -1)
        raise_if_type_changed(self.name, column.column_type, self.column_type)
        raise_if_infinite(self.name, column.values)
        if len(self.values) < len(self.items):
            return self.items, np.where(is_missing, -1, self._find_bins(column.values))
        codes = self.values.searchsorted(column.values)
        is_known = self.values.take(codes, mode="clip") == column.values
        if self.column_type != NUMBER or (is_known | is_missing).all():
            return self.items, np.where(is_known, codes, -1)
        # The same numbers may have arrived in another floating-point precision.
        item_by_category = dict(
            zip(map(format_category, self.values.tolist()), self.items, strict=True)
        )
        _, codes, categories = match_categories(column, item_by_category)
        return [item_by_category.get(category, "") for category in categories or ()], codes

    def _find_bins(self, values: np.ndarray) -> np.ndarray:
        """Return the bin index of each value. A bin includes its lower edge."""
        bins = self.values.searchsorted(values, side="right")
        if self.column_type == NUMBER and np.abs(self.values).max() < _MAX_EXACT_FLOAT32_INTEGER:
            # As a float32, 0.7 is slightly less than 0.7, and still belongs above that edge.
            float32_edges = self.values.astype(np.float32).astype(float)
            is_rounded_down = float32_edges < self.values
            for index in np.flatnonzero(is_rounded_down):
                if _to_shortest_decimal(float32_edges[index]) == self.values[index]:
                    bins[values == float32_edges[index]] = index + 1
        return bins


Attribute = CategoricalAttribute | NumericAttribute


def as_attribute_table(X: Any) -> Any:
    """Return ``X`` as a frame if it has categorical or time columns, and otherwise None.

    A list of dictionaries counts if it has text values, and is converted to a frame.
    """
    if type(X) is list:
        if not is_record_list(X):
            return None
        records = (record for record in X[:N_INSPECTED_ROWS] if isinstance(record, Mapping))
        has_text = any(
            isinstance(value, str) and value for record in records for value in record.values()
        )
        return make_frame_from_records(X) if has_text else None
    if is_dask(X):
        dtypes = list(getattr(X, "dtypes", [])) if getattr(X, "ndim", 1) == 2 else []
        return X if len(dtypes) > 1 and any(dtype.kind not in "biuf" for dtype in dtypes) else None
    return X if has_attribute_column(X, N_INSPECTED_ROWS) else None


def is_record_list(X: Any) -> bool:
    """Return whether ``X`` is a list that starts with a dictionary."""
    return type(X) is list and len(X) > 0 and isinstance(X[0], Mapping)


def fit_attributes(X: Any, n_bins: int) -> list[Attribute]:
    """Learn the categories or the bins of each column of an in-memory or Dask table."""
    if is_dask(X):
        table = as_table(make_example_rows(X))
        histograms = reduce_blocks(
            lambda _, block: compute_histograms(as_table(block)), merge_histograms, X
        )
    else:
        table = as_table(X)
        if table.column_names:
            first_rows = table.read_columns(0, min(table.n_rows, N_INSPECTED_ROWS))
            check_attribute_table(table.column_names, first_rows)
        histograms = compute_histograms(table)
    _check_text_columns(table, histograms)
    return [_create_attribute(histogram, n_bins) for histogram in histograms]


def _check_text_columns(table: Table, histograms: list[ColumnHistogram]) -> None:
    """Raise a ``ValueError`` if a text column seems to hold numbers, dates or identifiers."""
    category_codes = {}
    category_counts = {}
    for position, histogram in enumerate(histograms):
        if histogram.column_type == TEXT:
            counts = histogram.category_counts
            category_codes[position] = {category: code for code, category in enumerate(counts)}
            category_counts[position] = np.array(list(counts.values()))
    column_types = [histogram.column_type for histogram in histograms]
    Schema(column_types, category_codes, category_counts).check_text_columns(table)


def _create_attribute(histogram: ColumnHistogram, n_bins: int) -> Attribute:
    """Define the items of one column: its categories, its few values, or quantile bins."""
    name = histogram.name
    column_type = histogram.column_type
    values = histogram.values
    if column_type in (TEXT, CATEGORY):
        is_boolean = isinstance(histogram.example_value, bool | np.bool_)
        return CategoricalAttribute(name, sorted(histogram.category_counts), is_boolean)
    if column_type == EMPTY:
        return NumericAttribute(name, EMPTY, values, [])

    formatter = ValueFormatter(column_type, histogram.example_value)
    is_float32 = (
        column_type == NUMBER
        and np.abs(values).max() < _MAX_EXACT_FLOAT32_INTEGER
        and (values.astype(np.float32) == values).all()
    )
    displayed_values = _to_shortest_decimal(values) if is_float32 else values
    if len(values) <= n_bins + 1:
        items = [f"{name}={formatter.format_value(value)}" for value in displayed_values.tolist()]
        return NumericAttribute(name, column_type, values, items)
    edges = compute_round_quantiles(displayed_values, histogram.value_counts, n_bins, formatter)
    edge_texts = list(map(formatter.format_value, edges.tolist()))
    items = [
        f"{name}<{edge_texts[0]}",
        *(f"{low}<={name}<{high}" for low, high in pairwise(edge_texts)),
        f"{name}>={edge_texts[-1]}",
    ]
    # A value that is displayed as the edge must not fall below it.
    edges = np.minimum(edges, values[displayed_values.searchsorted(edges)])
    return NumericAttribute(name, column_type, edges, items)


def _to_shortest_decimal(float32_values: np.ndarray) -> np.ndarray:
    """Convert float32 values to the float64 that they print as: 0.699999988 becomes 0.7."""
    return np.asarray(float32_values, np.float32).astype(str).astype(float)


def read_attribute_table(
    X: Any, attributes: list[Attribute], required_items: list[Any] | None
) -> Baskets:
    """Convert each row of a table to a basket with at most one item for each attribute.

    The columns of a frame are matched by name, and those of an array by position. A frame may lack
    a column that has none of the ``required_items``; None requires every column.
    """
    table = as_table(X, allow_empty=True)
    if table.column_names:
        positions = {name: position for position, name in enumerate(table.column_names)}
    elif table.n_columns == len(attributes):
        positions = {attribute.name: position for position, attribute in enumerate(attributes)}
    else:
        raise ValueError(f"X has {table.n_columns} columns, but {len(attributes)} were mined.")
    missing_names = [
        repr(attribute.name)
        for attribute in attributes
        if attribute.name not in positions
        and (required_items is None or not set(required_items).isdisjoint(attribute.items))
    ]
    if missing_names:
        raise ValueError(f"X has no column {', '.join(missing_names)}, which the rules need.")
    attributes = [attribute for attribute in attributes if attribute.name in positions]
    if table.column_names and table.n_columns > len(attributes) > 0:
        # Drop the other columns, which may have types that cannot be read.
        used_positions = [positions[attribute.name] for attribute in attributes]
        table = as_table(table.narwhals_data[:, used_positions], allow_empty=True)
        positions = {attribute.name: position for position, attribute in enumerate(attributes)}
    return _encode_table(table, attributes, [positions[attribute.name] for attribute in attributes])


def _encode_table(table: Table, attributes: list[Attribute], positions: list[int]) -> Baskets:
    """Convert a table to baskets, reading ``attributes[i]`` from the column ``positions[i]``."""
    categorical_positions = [
        position
        for attribute, position in zip(attributes, positions, strict=True)
        if isinstance(attribute, CategoricalAttribute)
    ]
    item_codes = np.empty((table.n_rows, len(attributes)), np.int32)
    code_by_item: dict[str, int] = {}
    for start, stop in iter_row_chunks(table):
        columns = table.read_columns(start, stop, categorical_positions)
        for index, (attribute, position) in enumerate(zip(attributes, positions, strict=True)):
            items, local_codes = attribute.encode_column(columns[position])
            codes = [code_by_item.setdefault(item, len(code_by_item)) for item in items]
            item_codes[start:stop, index] = np.array([*codes, -1], np.int32)[local_codes]
    offsets = np.arange(table.n_rows + 1) * len(attributes)
    return Baskets.from_codes(list(code_by_item), offsets, item_codes.ravel())
