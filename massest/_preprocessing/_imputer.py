"""Impute missing values from the nearest donors, a small set of averaged rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from massest._utils._jit import kernel

MAX_DONORS = 256  # A power of two, so that a donor's index fits the low bits of a sort key.
_ROWS_PER_DONOR = 5
_MAX_GROUPED_ROWS = 2048  # The power of two above MAX_DONORS * _ROWS_PER_DONOR.
# Rows are grouped by at most this many evenly spaced columns, which bounds the time.
_MAX_GROUPING_COLUMNS = 32
# Unique keys give the same order on every machine, at a fraction of a stable sort's time.
_TIE_BREAK = 1e-12

# A column's difference is clipped to this. Category codes are at least 1 apart, so have no order.
_MAX_DIFFERENCE = np.float32(0.5)
# All columns together have this weight, plus up to 1 each for their association with a missing one.
_BASE_WEIGHT = 0.3
_N_NEIGHBORS = 3
# The association matrix takes quadratic time and memory, so wider tables have none.
_MAX_ASSOCIATED_COLUMNS = 1024
_N_PAIRS_PER_DONOR = 4
# Rounding an association to this many steps makes it the same with every BLAS.
_ASSOCIATION_STEPS = 64
_NAN = np.float32(np.nan)
_MAX_KEY = np.int32(2**31 - 1)


def build_donors(scaled: np.ndarray, categorical_columns: Sequence[int] = ()) -> np.ndarray:
    """Build up to 256 donors by microaggregation, so that a stored model holds no training row.

    The most complete rows are divided into groups of five near neighbors, and each group gives one
    donor. A categorical column takes the group's mode. In a numeric column, the group with the k-th
    smallest mean takes the mean of the k-th five smallest values. Unlike the group's own mean, that
    keeps the column's spread, its discrete values and the empty space between its modes. A small
    table is divided up to five times, in different ways, to have enough donors.

    Parameters
    ----------
    scaled : ndarray of shape (n_columns, n_rows), dtype=float32
        Scaled rows in random order; NaN is a missing value. Fewer than five rows make one group.
    categorical_columns : sequence of int
        The columns that hold category codes.

    Returns
    -------
    donors : ndarray of shape (n_columns, n_donors), dtype=float32
    """
    n_columns, n_rows = scaled.shape
    group_size = min(_ROWS_PER_DONOR, n_rows)
    n_groups = min(MAX_DONORS, n_rows // group_size)
    n_passes = min(group_size, MAX_DONORS // n_groups)
    n_donors = n_groups * n_passes
    rows = _select_and_impute_rows(scaled, n_groups * group_size, categorical_columns)
    orders = [_order_by_group(rows, group_size, index * n_groups) for index in range(n_passes)]
    groups = rows.take(np.concatenate(orders), axis=1).reshape(n_columns, n_donors, group_size)

    rows.sort(axis=1)
    sorted_means = _sum_groups(rows.reshape(n_columns, n_groups, group_size)) / group_size
    sorted_means = sorted_means.repeat(n_passes, axis=1)
    donors = np.empty((n_columns, n_donors), np.float32)
    donors_by_rank = np.argsort(_sum_groups(groups) + _TIE_BREAK * np.arange(n_donors), axis=1)
    np.put_along_axis(donors, donors_by_rank, sorted_means, axis=1)
    for column in categorical_columns:
        codes = groups[column]
        frequencies = _sum_groups(codes[:, :, None] == codes[:, None, :])
        donors[column] = codes[np.arange(n_donors), frequencies.argmax(axis=1)]
    return donors


def _sum_groups(groups: np.ndarray) -> np.ndarray:
    """Sum over the short last axis in float64, which is exact for equal float32 values."""
    sums = np.zeros(groups.shape[:-1])
    for member in range(groups.shape[-1]):  # Several times faster than sum(axis=-1).
        sums += groups[..., member]
    return sums


def _select_and_impute_rows(
    scaled: np.ndarray, n_rows: int, categorical_columns: Sequence[int]
) -> np.ndarray:
    """Copy the ``n_rows`` rows with the fewest missing values, and impute those values.

    The best 256 rows, with column medians or modes for what they lack, are the donors for this.
    """
    if not np.isnan(scaled[:, :n_rows]).any():
        return scaled[:, :n_rows].copy()
    is_missing = np.isnan(scaled)
    rows = scaled.take(np.argsort(is_missing.sum(axis=0), kind="stable")[:n_rows], axis=1)
    if not np.isnan(rows[:, -1]).any():
        return rows
    donors = rows[:, :MAX_DONORS].copy()
    for column in np.flatnonzero(np.isnan(donors).any(axis=1)):
        observed = np.sort(scaled[column, ~is_missing[column]])
        if not len(observed):
            fill_value = 0
        elif column in categorical_columns:
            fill_value = int(np.bincount(observed.astype(np.intp)).argmax())
        else:
            fill_value = observed[len(observed) // 2]
        donors[column, np.isnan(donors[column])] = fill_value
    impute_missing(rows, donors, compute_feature_association(donors), categorical_columns)
    return rows


def _order_by_group(rows: np.ndarray, group_size: int, offset: int) -> np.ndarray:
    """Return an order of ``rows`` (n_columns, n_rows) in which each ``group_size`` are similar.

    The rows are first rotated by ``offset``, so another offset gives other groups.
    """
    n_columns, n_rows = rows.shape
    order = (np.arange(n_rows) + offset) % n_rows
    compared = rows[:: math.ceil(n_columns / _MAX_GROUPING_COLUMNS)].take(order, axis=1)
    distances = np.empty(n_rows, np.float32)
    _group_neighbors(compared, group_size, order, distances, distances.view(np.int32))
    return order


@kernel(allocates=False)
def _group_neighbors(
    rows: np.ndarray, group_size: int, order: np.ndarray, distances: np.ndarray, keys: np.ndarray
) -> None:
    """Group rows greedily: the last ungrouped row takes its nearest ungrouped neighbors.

    The distance is the sum of clipped absolute differences. Groups fill ``order`` from its end.

    Parameters
    ----------
    rows : ndarray of shape (n_columns, n_rows), dtype=float32
        Without NaN; overwritten. n_rows is a multiple of group_size, and at most _MAX_GROUPED_ROWS.
    group_size : int
    order : ndarray of shape (n_rows,), dtype=intp
        The index of each row. It is permuted in place, so that each group is consecutive.
    distances : ndarray of shape (n_rows,), dtype=float32
        Scratch buffer.
    keys : ndarray of shape (n_rows,), dtype=int32
        A view of ``distances``, as in ``_impute_rows``.
    """
    n_columns, n_rows = rows.shape
    for seed in range(n_rows - 1, 0, -group_size):
        for row in range(seed):
            distances[row] = 0
        for column in range(n_columns):
            seed_value = rows[column, seed]
            for row in range(seed):
                difference = abs(rows[column, row] - seed_value)
                distances[row] += difference if difference < _MAX_DIFFERENCE else _MAX_DIFFERENCE
        for row in range(seed):
            keys[row] = (keys[row] & -_MAX_GROUPED_ROWS) | row

        for last in range(seed - 1, seed - group_size, -1):
            min_key = _MAX_KEY
            for row in range(last + 1):
                min_key = keys[row] if keys[row] < min_key else min_key
            # The nearest row joins the group, and the last ungrouped row moves into its slot.
            nearest = min_key % _MAX_GROUPED_ROWS
            order[nearest], order[last] = order[last], order[nearest]
            keys[nearest] = (keys[last] & -_MAX_GROUPED_ROWS) | nearest
            for column in range(n_columns):
                rows[column, nearest] = rows[column, last]


def compute_feature_association(donors: np.ndarray) -> np.ndarray:
    """Compute, for each pair of columns, how well closeness in one predicts closeness in the other.

    This is the correlation of the columns' clipped absolute differences over pairs of donors, less
    a chance level of ``2 / sqrt(n_donors)``, and at least 0. The result is float32, of shape
    (n_columns, n_columns); or (0, n_columns) for a very wide table, whose columns count equally.
    """
    n_columns, n_donors = donors.shape
    if n_columns > _MAX_ASSOCIATED_COLUMNS:
        return np.empty((0, n_columns), dtype=np.float32)
    shifts = range(1, _N_PAIRS_PER_DONOR + 1)
    differences = np.hstack([donors - np.roll(donors, shift, axis=1) for shift in shifts])
    distances = np.minimum(np.abs(differences), _MAX_DIFFERENCE).astype(np.float64)
    distances -= distances.mean(axis=1, keepdims=True)
    distances /= np.maximum(np.linalg.norm(distances, axis=1, keepdims=True), 1e-12)
    association = np.maximum(distances @ distances.T - 2 / np.sqrt(n_donors), 0)
    return (np.round(association * _ASSOCIATION_STEPS) / _ASSOCIATION_STEPS).astype(np.float32)


def impute_missing(
    scaled: np.ndarray,
    donors: np.ndarray,
    association: np.ndarray,
    categorical_columns: Sequence[int] = (),
) -> None:
    """Replace each NaN of ``scaled``, in place, by the median of the row's three nearest donors.

    The ``categorical_columns`` take their mode instead, or the nearest donor's code if all differ.
    The distance is a weighted sum of clipped absolute differences over the row's observed columns.
    A column's weight grows with its ``association`` with the columns that the row lacks. Both
    ``scaled`` and ``donors`` are float32, with one array row for each table column.
    """
    weights = np.empty(len(donors), np.float32)
    distances = np.empty(donors.shape[1], np.float32)
    is_categorical = np.zeros(len(donors), bool)
    is_categorical[list(categorical_columns)] = True
    keys = distances.view(np.int32)
    _impute_rows(scaled, donors, association, is_categorical, weights, distances, keys)


@kernel(allocates=False)
def _impute_rows(
    scaled: np.ndarray,
    donors: np.ndarray,
    association: np.ndarray,
    is_categorical: np.ndarray,
    weights: np.ndarray,
    distances: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Replace each NaN of ``scaled`` by the median or the mode of the row's three nearest donors.

    Parameters
    ----------
    scaled : ndarray of shape (n_columns, n_rows), dtype=float32
        Changed in place.
    donors : ndarray of shape (n_columns, n_donors), dtype=float32
        Without NaN, and with 1 <= n_donors <= MAX_DONORS. Of fewer than three, the nearest is used.
    association : ndarray of shape (n_columns, n_columns) or (0, n_columns), dtype=float32
    is_categorical : ndarray of shape (n_columns,), dtype=bool
        The columns that take the mode. The nearest donor breaks a tie.
    weights : ndarray of shape (n_columns,), dtype=float32
        Scratch buffer.
    distances : ndarray of shape (n_donors,), dtype=float32
        Scratch buffer.
    keys : ndarray of shape (n_donors,), dtype=int32
        A view of ``distances``. Non-negative floats sort as their bits do, so with the donor's
        index in the low bits, a vectorized minimum gives the nearest donor.
    """
    n_columns, n_donors = donors.shape

    def compute_difference(value: Any, column: int, donor: int) -> Any:
        # A NaN gives the maximum for every donor, so it does not affect their order.
        difference = abs(donors[column, donor] - value)
        return difference if difference < _MAX_DIFFERENCE else _MAX_DIFFERENCE

    for row in range(scaled.shape[1]):
        has_missing = False
        for column in range(n_columns):
            has_missing |= np.isnan(scaled[column, row])
        if not has_missing:
            continue

        for column in range(n_columns):
            weights[column] = _BASE_WEIGHT / n_columns
        for missing_column in range(len(association)):
            if np.isnan(scaled[missing_column, row]):
                for column in range(n_columns):
                    is_observed = not np.isnan(scaled[column, row])
                    weights[column] += association[missing_column, column] if is_observed else 0

        for donor in range(n_donors):
            distances[donor] = 0
        # Two columns in each pass halve the stores. An odd last column is paired with a NaN.
        for left in range(0, n_columns, 2):
            has_right = left + 1 < n_columns
            right = left + 1 if has_right else left
            left_value = scaled[left, row]
            left_weight = weights[left]
            right_value = scaled[right, row] if has_right else _NAN
            right_weight = weights[right] if has_right else np.float32(0)
            for donor in range(n_donors):
                left_term = left_weight * compute_difference(left_value, left, donor)
                right_term = right_weight * compute_difference(right_value, right, donor)
                distances[donor] += left_term + right_term

        for donor in range(n_donors):
            keys[donor] = (keys[donor] & -MAX_DONORS) | donor
        first = second = third = 0
        for _ in range(_N_NEIGHBORS):
            min_key = _MAX_KEY
            for donor in range(n_donors):
                min_key = keys[donor] if keys[donor] < min_key else min_key
            first = second
            second = third
            third = int(min_key % MAX_DONORS)
            if n_donors >= _N_NEIGHBORS:
                keys[third] = _MAX_KEY

        for column in range(n_columns):
            if not np.isnan(scaled[column, row]):
                continue
            if is_categorical[column]:
                is_outvoted = donors[column, second] == donors[column, third]
                scaled[column, row] = donors[column, second if is_outvoted else first]
            else:
                lower = min(donors[column, first], donors[column, second])
                upper = max(donors[column, first], donors[column, second])
                scaled[column, row] = min(max(donors[column, third], lower), upper)
