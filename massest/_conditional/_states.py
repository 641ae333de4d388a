"""Choose the discrete states of a feature, its bins, and the decimal grid of its values."""

from typing import Any, NamedTuple

import numpy as np

from massest._conditional._layout import FIRST_VALUE_STATE, MISSING_STATE, OTHER_STATE
from massest._utils._jit import jitable

_MAX_CATEGORY_STATES = 126
_MAX_NUMERIC_STATES = 32
_MIN_REPEATS = 3  # A rarer category or number gives no evidence of its own.
_MAX_ISOLATED_FRACTION = 0.03  # Of the values of a discrete feature.
MIN_CONTINUOUS_SAMPLES = 20
MIN_STATE_COUNT = 5
_MIN_STATE_FRACTION = 0.002
_MIN_SPIKE_RATIO = 4  # Over the count that the density of the surrounding values predicts.
_MIN_SPIKE_TAIL_FRACTION = 0.01  # Further out, a repeated value may be a repeated error.
_GRID_SAMPLES = 256
_MIN_GRID_SAMPLES = 20
_MIN_GRID_COVERAGE = 0.95
_MAX_SIGNIFICANT_DIGITS = 6
_N_SMALLEST_VALUES = 3
_MIN_SMALLEST_GRID_COVERAGE = 0.5


class Discretization(NamedTuple):
    """The bins and states of one feature.

    Attributes
    ----------
    edges : ndarray of shape (n_bins - 2,)
        Empty for a categorical feature.
    bin_states : ndarray of shape (n_bins,)
    state_values : ndarray of shape (n_states - FIRST_VALUE_STATE,)
        The codes or numbers that have a state of their own.
    spacing : float
        The median difference between adjacent values of a discrete numeric feature; else NaN.
    """

    edges: np.ndarray
    bin_states: np.ndarray
    state_values: np.ndarray
    spacing: float = np.nan


CONTINUOUS = Discretization(np.empty(0), np.array([MISSING_STATE, OTHER_STATE]), np.empty(0))


def discretize_categories(category_counts: np.ndarray) -> Discretization:
    """Give each of the most frequent categories a state of its own."""
    codes = np.argsort(-category_counts, kind="stable")[:_MAX_CATEGORY_STATES]
    codes = codes[category_counts[codes] >= _MIN_REPEATS]
    bin_states = _map_bins_to_states(len(category_counts) + 2, 1 + codes)
    return Discretization(np.empty(0), bin_states, codes.astype(float))


def discretize_numbers(
    sorted_values: np.ndarray, stats: np.void, grid: float, n_quantile_bins: int, upper_limit: float
) -> Discretization:
    """Give a state and a bin of its own to each number that repeats more than a density explains.

    In a discrete feature that is every frequent value. Otherwise it is the point masses, a repeated
    0, and spikes such as round prices or the attributes of an entity that has many rows.

    Parameters
    ----------
    sorted_values : ndarray of shape (n_observed,)
        Ascending, not empty, and without NaN.
    stats : record of FEATURE_STATS_DTYPE
    grid : float
    n_quantile_bins : int
        For the continuous part; 1 if no tree splits on the feature.
    upper_limit : float
        Finite for a feature that grows with time. Values above the training values within that
        limit then get a bin of their own, at which a descent ends.
    """
    n_observed = len(sorted_values)
    starts = np.flatnonzero(np.append(True, sorted_values[1:] != sorted_values[:-1]))
    unique_values = sorted_values[starts]
    counts = np.diff(starts, append=n_observed)
    is_repeated = counts >= _MIN_REPEATS
    min_count = max(MIN_STATE_COUNT, _MIN_STATE_FRACTION * n_observed)
    spacing = np.nan
    n_isolated = counts[~is_repeated].sum()
    # The second limit keeps the non-zero values of a mostly zero feature continuous.
    max_isolated = min(
        _MAX_ISOLATED_FRACTION * n_observed,
        max((n_observed - counts.max()) / 4, MIN_CONTINUOUS_SAMPLES),
    )
    if np.count_nonzero(is_repeated) <= _MAX_NUMERIC_STATES and n_isolated < max_isolated:
        state_values = unique_values[counts >= min_count]
        edges = unique_values[is_repeated]
        differences = np.sort(np.diff(edges))
        spacing = differences[len(differences) // 2] if len(differences) else stats["resolution"]
    else:
        frequent = np.flatnonzero(counts >= 2 * min_count)
        resolution = max(grid, stats["resolution"])
        spikes = _select_spikes(sorted_values, starts[frequent], counts[frequent], resolution)
        is_state = (unique_values == 0) & (counts > 1)
        is_state[frequent[spikes]] = True
        point_masses = stats["point_masses"][stats["point_mass_fractions"] > 0]
        state_values = np.union1d(unique_values[is_state], point_masses)
        other_values = (
            np.repeat(unique_values, counts * ~is_state) if is_state.any() else sorted_values
        )
        n_edges = n_quantile_bins - 1 if len(other_values) else 0
        edges = other_values[np.arange(1, n_edges + 1) * len(other_values) // n_quantile_bins]
    closed_values = state_values
    if upper_limit < np.inf:
        closed_values = np.append(state_values, unique_values[unique_values <= upper_limit][-1:])
    edges = np.unique(np.concatenate([edges, state_values, np.nextafter(closed_values, np.inf)]))
    state_bins = 1 + np.searchsorted(edges, state_values, side="right")
    bin_states = _map_bins_to_states(len(edges) + 2, state_bins)
    return Discretization(edges, bin_states, state_values, spacing)


def _select_spikes(
    sorted_values: np.ndarray, starts: np.ndarray, counts: np.ndarray, resolution: float
) -> np.ndarray:
    """Return the indices of the runs that are far longer than the surrounding density predicts.

    A run of equal values is ``sorted_values[start : start + count]``. The density is measured over
    5% of the values on each side of it.
    """
    margin = max(len(sorted_values) // 20, MIN_STATE_COUNT)
    first = np.maximum(starts - margin, 0)
    last = np.minimum(starts + counts + margin, len(sorted_values)) - 1
    n_grid_points = (sorted_values[last] - sorted_values[first]) / resolution
    expected_counts = (last - first + 1 - counts) / np.maximum(n_grid_points, 1)
    n_outer = _MIN_SPIKE_TAIL_FRACTION * len(sorted_values)
    is_inner = (starts + counts > n_outer) & (starts < len(sorted_values) - n_outer)
    spikes = np.flatnonzero(is_inner & (counts > _MIN_SPIKE_RATIO * expected_counts + _MIN_REPEATS))
    return spikes[np.argsort(-counts[spikes], kind="stable")[:_MAX_NUMERIC_STATES]]


def _map_bins_to_states(n_bins: int, state_bins: np.ndarray) -> np.ndarray:
    """Return the state of each bin, given the bins that have a state of their own, in order."""
    bin_states = np.full(n_bins, OTHER_STATE)
    bin_states[0] = MISSING_STATE
    bin_states[state_bins] = FIRST_VALUE_STATE + np.arange(len(state_bins))
    return bin_states


@np.errstate(all="ignore")
def find_grids(X_transposed: np.ndarray, stats: np.ndarray) -> np.ndarray:
    """Return, for each feature, the largest power of ten that 95% of its values are multiples of.

    The result is 0 for a feature with more than six significant digits. It is also 0 for a signed
    feature whose values near 0 are off the grid, as that is rounded to significant digits.
    """
    values = X_transposed[:, :_GRID_SAMPLES]
    is_informative = np.abs(values) > 0
    n_informative = np.count_nonzero(is_informative, axis=1)
    exponents = np.floor(np.log10(np.maximum(np.abs(stats["p05"]), np.abs(stats["p95"]))))
    grids = np.zeros(len(values))
    remaining = np.flatnonzero(n_informative >= _MIN_GRID_SAMPLES)
    for n_digits in range(_MAX_SIGNIFICANT_DIGITS, 0, -1):
        trial_grids = 10.0 ** (exponents[remaining] + 1 - n_digits)
        is_multiple = is_on_grid(values[remaining], trial_grids[:, None])
        n_multiples = np.count_nonzero(is_multiple & is_informative[remaining], axis=1)
        is_covered = n_multiples >= _MIN_GRID_COVERAGE * n_informative[remaining]
        remaining = remaining[is_covered]
        grids[remaining] = trial_grids[is_covered]
    for feature in np.flatnonzero((grids > 0) & (stats["p05"] < 0) & (stats["p95"] > 0)):
        magnitudes = np.abs(X_transposed[feature])
        smallest = np.sort(magnitudes[magnitudes > 0])[:_N_SMALLEST_VALUES]
        if is_on_grid(smallest, grids[feature]).mean() < _MIN_SMALLEST_GRID_COVERAGE:
            grids[feature] = 0
    return grids


@jitable
def is_on_grid(values: Any, grid: Any) -> Any:
    """Tell whether values are multiples of ``grid``, to the precision of float32.

    The arguments are scalars or arrays. The result is True for NaN, and for a ``grid`` of 0.
    """
    multiples = values / grid
    return np.logical_not(np.abs(multiples - np.rint(multiples)) > 2e-7 * np.abs(multiples) + 1e-9)
