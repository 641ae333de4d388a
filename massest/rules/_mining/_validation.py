"""Heuristics that detect, from its first rows, input that would be mined as something it is not."""

import re
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from massest._preprocessing._columns import CATEGORY, NUMBER, TEXT, Column

N_INSPECTED_ROWS = 1000
# With fewer rows or values than this, a pattern can appear by chance.
_MIN_EVIDENCE = 20
# The top of a rating scale. Larger integers are more often item identifiers than quantities.
_MAX_SMALL_INTEGER = 10
# The fraction of the values that may deviate from a pattern such as "no item repeats in a row".
_TOLERANCE = 0.1
_MAX_TEXT_REPEAT_RATE = 0.05
# In a padded table of items, this fraction of the later values also occurs in the first column.
_MIN_SHARED_VALUE_RATE = 1 / 3
_MIN_LINES_PER_BASKET = 1.3
# Within a basket, an item column repeats a value at most this often relative to chance, or in at
# most this fraction of the pairs of lines.
_MAX_REPEATS_OVER_CHANCE = 0.25
_MAX_REPEATED_PAIR_RATE = 0.04
_BASKET_KEY_PATTERN = re.compile(
    r"(order|basket|transaction|invoice|receipt|cart)[ _.]?(id|no|number)?", re.IGNORECASE
)
_BOOLEAN_WORD_PAIRS = ({"yes", "no"}, {"y", "n"}, {"true", "false"}, {"t", "f"})


class AmbiguousInputError(ValueError):
    """The input is readable, but probably means something other than what would be mined."""


def check_quantity_table(first_rows: np.ndarray, column_names: list[Any] | None) -> None:
    """Raise ``AmbiguousInputError`` if a numeric table holds order lines, item IDs or ratings.

    The table is about to be read as one column per item. ``column_names`` is None for an array.
    """
    if first_rows.dtype == bool or first_rows.shape[1] < 2 or not (first_rows > 1).any():
        return
    if column_names and len(column_names) < _MIN_EVIDENCE:
        columns = [Column(NUMBER, values, None) for values in first_rows.T.astype(float)]
        _raise_if_order_lines(column_names, columns)
    is_present = ~np.isnan(first_rows)
    is_positive = first_rows > 0
    positive_values = first_rows[is_positive]
    if (positive_values % 1).any():
        return
    # The padding is NaN or, if nothing is missing, 0.
    if _has_padded_item_ids(first_rows, is_positive if is_present.all() else is_present):
        raise AmbiguousInputError(
            "The rows are filled from the left with integers that do not repeat, so these look "
            "like identifiers, not quantities. Pass one list of items per basket, as "
            "X.values.tolist() does, or, if they are quantities, X > 0. If they are measurements, "
            "pass a frame in which some column is text or a category."
        )
    min_n_positive = max(_MIN_EVIDENCE, first_rows.size // 2, int(is_present.sum()))
    if len(positive_values) < min_n_positive:
        return
    if positive_values.min() < positive_values.max() <= _MAX_SMALL_INTEGER:
        raise AmbiguousInputError(
            "No number is 0, so read as quantities they put most items in every basket. "
            'If they are answers, make each column of a frame a category: X.astype("category"). '
            "If they are measurements, add a text or category column, beside which numbers are "
            "cut into ranges. If they are quantities, pass X > 0."
        )


def _has_padded_item_ids(values: np.ndarray, is_filled: np.ndarray) -> bool:
    """Return whether each row seems to list the item IDs of a basket, padded on the right."""
    lengths = is_filled.sum(axis=1)
    is_left_aligned = is_filled[np.arange(values.shape[1]) < lengths[:, None]]
    if len(is_left_aligned) < 2 or is_left_aligned.mean() < 1 - _TOLERANCE:
        return False
    item_ids = np.where(is_filled, values, np.nan)
    if _count_repeats_within_rows(item_ids) > _TOLERANCE * (lengths - 1).clip(0).sum():
        return False
    has_many_rows = len(values) >= _MIN_EVIDENCE
    n_large_values = (item_ids >= _MAX_SMALL_INTEGER).sum(axis=0)
    has_large_column = (2 * n_large_values > is_filled.sum(axis=0)).any()
    if has_many_rows and has_large_column and not _has_disjoint_column_ranges(values):
        return True
    is_padded = (
        is_left_aligned.all()
        and lengths.min() < lengths.max()
        and np.count_nonzero(lengths > 1) > 2
    )
    is_unlike_quantities = (
        has_many_rows or np.nanmedian(item_ids) >= _MAX_SMALL_INTEGER or np.isnan(values).any()
    )
    return bool(is_padded and is_unlike_quantities and _has_value_in_two_columns(item_ids))


def _count_repeats_within_rows(values: np.ndarray) -> int:
    """Count the values that equal an earlier value of their row, ignoring NaN."""
    return int(np.count_nonzero(np.diff(np.sort(values, axis=1)) == 0))


def _has_disjoint_column_ranges(values: np.ndarray) -> bool:
    """Return whether one column lies entirely below another, as only measurements do.

    Columns that are mostly zero or missing are ignored, because they may be padding.
    """
    is_positive = values > 0
    is_full = is_positive.mean(axis=0) > 0.5
    minima = np.where(is_positive, values, np.inf).min(axis=0)[is_full]
    maxima = np.where(is_positive, values, -np.inf).max(axis=0)[is_full]
    return bool(maxima.min(initial=np.inf) < minima.max(initial=0))


def _has_value_in_two_columns(values: np.ndarray) -> bool:
    """Return whether some value other than NaN occurs in more than one column."""
    unique_by_column = [np.unique(column[~np.isnan(column)]) for column in values.T]
    return len(np.unique(np.concatenate(unique_by_column))) < sum(map(len, unique_by_column))


def check_item_lists(
    items: list[Any], lengths: np.ndarray, first_baskets: list[Collection[Any]]
) -> None:
    """Raise ``AmbiguousInputError`` if lists of items are joined strings or the rows of a table.

    ``items`` are the distinct items, and ``lengths`` the lengths of all lists, with any repeats.
    """
    if not items:
        return
    max_length = lengths.max()
    if max_length == 1 and any(isinstance(item, str) and "," in item for item in items):
        raise AmbiguousInputError(
            "Every basket holds one string, some with commas. Split each into a list of items."
        )
    if lengths.min() < max_length:
        return
    is_binary = all(isinstance(item, Real | np.bool_) and item in (0, 1) for item in items)
    if is_binary and (max_length > 2 or type(items[0]) is not int):
        raise AmbiguousInputError(
            "These lists look like rows of a one-hot table, not like items. Pass them as a NumPy "
            "array or a frame."
        )
    words = {item.lower() for item in items if isinstance(item, str)}
    has_boolean_words = max_length > 1 and any(pair <= words for pair in _BOOLEAN_WORD_PAIRS)
    may_be_quantities = len(lengths) >= _MIN_EVIDENCE and max_length > 2 and 0 in items
    if not (has_boolean_words or may_be_quantities):
        return
    item_set = set(items)
    rows = [[item for item in basket if item in item_set] for basket in first_baskets]
    has_repeats = sum(len(set(row)) for row in rows) < (1 - _TOLERANCE) * sum(map(len, rows))
    if has_boolean_words and (has_repeats or {"yes", "no"} <= words):
        raise AmbiguousInputError(
            "These rows hold answers such as yes and no, which mean nothing without their "
            "columns. Pass them as a frame, whose items are column=value."
        )
    if has_repeats and 0 in items:
        raise AmbiguousInputError(
            "These lists repeat their numbers, like rows of a table of quantities. Pass them as a "
            "numeric NumPy array or a frame or, if the numbers are items, as sets."
        )


def check_attribute_table(column_names: list[Any], columns: list[Column]) -> None:
    """Raise ``AmbiguousInputError`` if a frame holds padded lists of items, or order lines.

    The frame is about to be read as ``column=value`` items. ``columns`` are its first rows.
    """
    is_all_text = all(
        column.column_type == TEXT or np.isnan(column.values).all() for column in columns
    )
    if is_all_text and _has_padded_text_items(column_names, columns):
        raise AmbiguousInputError(
            "Each row seems to list a basket's items, in any column. Pass X.values.tolist(), "
            "or X.rows() in polars. To mine column=value, make the columns categories."
        )
    _raise_if_order_lines(column_names, columns)


def _has_padded_text_items(column_names: list[Any], columns: list[Column]) -> bool:
    """Return whether each row of text seems to list the items of a basket, padded on the right."""
    id_by_text: dict[str, int] = {}
    item_ids = np.full((len(columns[0].values), len(columns)), np.nan)
    for position, (_, codes, texts) in enumerate(columns):
        if texts:
            ids = [
                id_by_text.setdefault(text, len(id_by_text)) if text else np.nan for text in texts
            ]
            item_ids[:, position] = np.array([*ids, np.nan])[codes]
    is_filled = ~np.isnan(item_ids)
    is_in_first_column = np.isin(item_ids[:, 1:][is_filled[:, 1:]], item_ids[:, 0])
    n_later_values = len(is_in_first_column)
    has_default_names = all(type(name) is int for name in column_names)
    return bool(
        (has_default_names or not is_filled.all())
        and (is_filled[:, :-1] >= is_filled[:, 1:]).all()
        and len(id_by_text) > 2
        and _count_repeats_within_rows(item_ids) <= _MAX_TEXT_REPEAT_RATE * n_later_values
        and is_in_first_column.sum() > _MIN_SHARED_VALUE_RATE * n_later_values
    )


def _raise_if_order_lines(column_names: list[Any], columns: list[Column]) -> None:
    """Raise ``AmbiguousInputError`` if one column looks like a basket key and one like its item."""
    for key_name, key_column in zip(column_names, columns, strict=True):
        item_position = _find_item_column(key_name, key_column, columns)
        if item_position is not None:
            raise AmbiguousInputError(
                f"This looks like order lines, with several rows for each {key_name!r}. Pass "
                f"make_baskets(X, basket={key_name!r}, item={column_names[item_position]!r}). If "
                f"each row is a case of its own, drop {key_name!r} or make it a category."
            )


def _find_item_column(key_name: Any, key_column: Column, columns: list[Column]) -> int | None:
    """Find a column whose values rarely repeat among the rows with the same ``key_column`` value.

    Return its position, or None if there is none or ``key_column`` does not look like a basket key.
    """
    if key_column.column_type not in (NUMBER, TEXT) or (key_column.values % 1 != 0).any():
        return None
    unique_keys, key_codes = np.unique(key_column.values, return_inverse=True)
    n_rows = len(key_codes)
    n_runs = np.count_nonzero(np.diff(key_codes)) + 1
    is_grouped = _MIN_EVIDENCE / 2 <= n_runs == len(unique_keys) < n_rows / _MIN_LINES_PER_BASKET
    has_key_name = bool(_BASKET_KEY_PATTERN.fullmatch(str(key_name))) and len(unique_keys) < n_rows
    if not (is_grouped or has_key_name):
        return None
    candidates = [
        position
        for position, column in enumerate(columns)
        if column.column_type in (TEXT, CATEGORY)
    ]
    # Beside categorical columns, integers are more often measurements than items.
    if has_key_name or not candidates:
        candidates += [
            position
            for position, column in enumerate(columns)
            if column.column_type == NUMBER and not (column.values % 1).any()
        ]
    n_pairs_in_baskets = _count_equal_pairs(key_codes)
    for position in candidates:
        if columns[position] is key_column:
            continue
        unique_items, item_codes = np.unique(columns[position].values, return_inverse=True)
        if is_grouped and len(unique_items) == n_rows:  # This is a row identifier.
            continue
        n_repeats = _count_equal_pairs(key_codes * len(unique_items) + item_codes)
        n_chance_repeats = n_pairs_in_baskets * _count_equal_pairs(item_codes) / n_rows**2
        if n_repeats <= max(
            _MAX_REPEATS_OVER_CHANCE * n_chance_repeats,
            _MAX_REPEATED_PAIR_RATE * n_pairs_in_baskets,
        ):
            return position
    return None


def _count_equal_pairs(codes: np.ndarray) -> int:
    """Count the ordered pairs (i, j) with i != j and ``codes[i] == codes[j]``."""
    _, counts = np.unique(codes, return_counts=True)
    return int(np.square(counts).sum()) - len(codes)
