"""The exact mass of one-dimensional data (Ting, Zhou, Liu and Tan, KDD 2010).

A random split falls between two adjacent values with a probability in proportion to their spacing.
The level-h mass of a value is the expected number of rows on its side after h such splits.
"""

from functools import partial

import numpy as np

from massest._utils._jit import kernel
from massest._utils._memory import require_memory
from massest._utils._parallel import Runner

# Ctrl-C takes effect between two chunks of this many matrix entries. The chunks must run in order.
_ENTRIES_PER_CHUNK = 2**22


def compute_exact_mass(unique_values: np.ndarray, counts: np.ndarray, level: int) -> np.ndarray:
    """Compute the mass at ``level`` of sorted ``unique_values``, which occur ``counts`` times."""
    if level == 1 or len(unique_values) == 1:
        return compute_level_one_mass(unique_values, counts)
    spacings = np.diff(unique_values / 2)  # Halving keeps the range from overflowing.
    return _compute_multilevel_mass(spacings / spacings.sum(), counts, level)


def compute_level_one_mass(sorted_values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Compute ``mass(x) = sum_i p(split i) * (rows on x's side of split i)`` by prefix sums.

    Parameters
    ----------
    sorted_values : ndarray of shape (..., n_values)
        Ascending along the last axis. If all are equal, each has the mass ``counts.sum()``.
    counts : ndarray of shape (n_values,)
        The number of rows with each value.

    Returns
    -------
    mass : ndarray of shape (..., n_values)
    """
    spacings = np.diff(sorted_values / 2)  # Halving keeps the range from overflowing.
    value_range = spacings.sum(axis=-1, keepdims=True)
    split_probabilities = spacings / np.where(value_range > 0, value_range, 1)
    left_counts = np.cumsum(counts[:-1])
    right_counts = counts.sum() - left_counts
    mass = np.where(value_range > 0, np.zeros(sorted_values.shape), counts.sum())
    mass[..., :-1] += np.cumsum((split_probabilities * left_counts)[..., ::-1], axis=-1)[..., ::-1]
    mass[..., 1:] += np.cumsum(split_probabilities * right_counts, axis=-1)
    return mass


def _compute_multilevel_mass(spacings: np.ndarray, counts: np.ndarray, level: int) -> np.ndarray:
    """Compute the mass at ``level`` by dynamic programming, in O(level * n_values**2) time.

    The state is the probability that each range of adjacent values is one region. ``spacings`` are
    the differences between adjacent values, and ``counts`` the number of rows with each value.
    """
    n_values = len(counts)
    if level >= n_values:  # Each split removes a value, so every region runs out of splits.
        return np.zeros(n_values)
    require_memory(
        8 * n_values * n_values,
        f"Exact mass at level {level} for {n_values:,} distinct values",
        "Use level 1, fewer values, or MassEstimator(partition='interval'), which subsamples.",
    )
    probabilities = np.zeros((n_values, n_values))
    probabilities[0, -1] = 1
    chunk_size = max(1, _ENTRIES_PER_CHUNK // n_values)
    for _ in range(level):
        split_chunk = partial(_split_regions, probabilities, spacings, np.zeros(n_values))
        Runner().map_chunks(split_chunk, n_values, chunk_size, "Splitting")

    mass = np.zeros(n_values)
    cumulative_counts = np.append(0.0, np.cumsum(counts))
    count_chunk = partial(_add_expected_counts, probabilities, cumulative_counts, mass)
    Runner().map_chunks(count_chunk, n_values, chunk_size, "Counting")
    return mass


@kernel
def _split_regions(
    probabilities: np.ndarray, spacings: np.ndarray, column_sums: np.ndarray, start: int, stop: int
) -> None:
    """Advance the rows ``start:stop`` of the region probabilities by one random split, in place.

    With ``Q[l, r] = P[l, r] / (x[r] - x[l])``, the new ``P[l, r]`` is
    ``spacings[r] * sum(Q[l, r + 1 :]) + spacings[l - 1] * sum(Q[:l, r])``.

    Parameters
    ----------
    probabilities : ndarray of shape (n_values, n_values), dtype=float64
        ``P[l, r]``, the probability that the values from l to r form one region.
    spacings : ndarray of shape (n_values - 1,), dtype=float64
    column_sums : ndarray of shape (n_values,), dtype=float64
        ``Q[:start].sum(axis=0)``, which is updated for the next chunk.
    start, stop : int
    """
    n_values = len(probabilities)
    for left in range(start, stop):
        width = 0.0
        for right in range(left + 1, n_values):
            width += spacings[right - 1]
            probabilities[left, right] = probabilities[left, right] / width if width > 0 else 0.0
        probabilities[left, left] = 0.0
        row_sum = 0.0
        for right in range(n_values - 1, left - 1, -1):
            density = probabilities[left, right]
            as_left_child = spacings[right] * row_sum if right < n_values - 1 else 0.0
            as_right_child = spacings[left - 1] * column_sums[right] if left else 0.0
            probabilities[left, right] = as_left_child + as_right_child
            row_sum += density
            column_sums[right] += density


@kernel
def _add_expected_counts(
    probabilities: np.ndarray,
    cumulative_counts: np.ndarray,
    mass: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Add each region's probability times its row count to the mass of every value in it.

    Parameters
    ----------
    probabilities : ndarray of shape (n_values, n_values), dtype=float64
        At ``[l, r]``, the probability that the values from l to r form one region.
    cumulative_counts : ndarray of shape (n_values + 1,), dtype=float64
        The number of rows below each value, and then the total.
    mass : ndarray of shape (n_values,), dtype=float64
    start, stop : int
        The range of l to process.
    """
    for left in range(start, stop):
        expected_count = 0.0
        for right in range(len(probabilities) - 1, left - 1, -1):
            region_count = cumulative_counts[right + 1] - cumulative_counts[left]
            expected_count += probabilities[left, right] * region_count
            mass[right] += expected_count
