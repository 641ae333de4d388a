"""Dequantization: spread equal values over an interval, so that they have a finite density.

Equal values have two causes. A rounded value stands for an interval, and is spread over it. A
duplicated sample adds no evidence, so its copies are grouped and are left out together.
"""

from typing import NamedTuple

import numpy as np

from massest._preprocessing._unique_rows import find_unique_rows
from massest._utils._jit import kernel
from massest.density._array_utils import find_bin_indices

# The interval over which the occurrences of one value are spread.
INTERVAL_DTYPE = np.dtype([("center", np.float64), ("width", np.float64)])

# Lengths are in scaled coordinates, in which the central 90% of a feature spans about 1.
_TIE_TOLERANCE = 1e-9
_MIN_ISOLATION_RADIUS = 0.05  # A repeated value this far from all others is a likely sentinel.
_MAX_NARROW_WIDTH = 0.01  # The regular knot candidates would miss a narrower interval.

# A value or sample with a higher frequency is part of the distribution, not a duplicate.
_MAX_DUPLICATE_FRACTION = 0.05
# A feature is evenly spaced if the first decile of its spacings is this close to their median.
_MIN_SPACING_RATIO = 0.9
_MIN_SAMPLES_PER_DISCRETE_VALUE = 50
# On a lattice with this many sites per sample, equal samples are not a coincidence.
_MIN_SITES_PER_SAMPLE = 10
# A value is frequent if it passes both limits. Unlike a point mass, it need not stand out from the
# adjacent values: every common value of an integer feature is frequent.
_MIN_FREQUENT_FRACTION = 0.01
_MIN_FREQUENT_COUNT = 8


class Dequantized(NamedTuple):
    """The result of ``dequantize``.

    Attributes
    ----------
    X_transposed : ndarray of shape (n_features, n_samples)
        The values, without ties among the observed ones.
    duplicate_groups : ndarray of shape (n_samples,)
        For each sample, the index of the first sample of which it is a copy, or its own index.
    is_discrete : ndarray of shape (n_features,), dtype=bool
        Whether a feature has evenly spaced values with many samples each.
    frequent_intervals : list of ndarray, dtype=INTERVAL_DTYPE
        For each feature, the intervals of its frequent values, in ascending order.
    """

    X_transposed: np.ndarray
    duplicate_groups: np.ndarray
    is_discrete: np.ndarray
    frequent_intervals: list[np.ndarray]


def dequantize(
    X_transposed: np.ndarray, is_observed: np.ndarray, rng: np.random.Generator
) -> Dequantized:
    """Spread tied values evenly over the median spacing of their feature, and find duplicates.

    Both arrays have shape (n_features, n_samples), and ``is_observed`` is False for an imputed
    value. The median spacing equals the resolution on a lattice. Elsewhere the resolution, which is
    the minimum spacing, would turn chance ties into spikes.
    """
    n_features = len(X_transposed)
    X_dequantized = X_transposed.copy()
    is_evenly_spaced = np.zeros(n_features, dtype=bool)
    is_discrete = np.zeros(n_features, dtype=bool)
    frequent_intervals = [np.empty(0, INTERVAL_DTYPE)] * n_features
    for feature, values in enumerate(X_transposed):
        differences = np.diff(np.sort(values[is_observed[feature]]))
        spacings = differences[differences > _TIE_TOLERANCE]
        if len(spacings) == len(differences):
            continue
        spacings = np.sort(spacings) if len(spacings) else np.array([_TIE_TOLERANCE])
        median_spacing = spacings[(len(spacings) - 1) // 2]
        offsets, frequent_intervals[feature] = _compute_tie_offsets(
            values, is_observed[feature], median_spacing, rng
        )
        X_dequantized[feature] += offsets
        if spacings[len(spacings) // 10] >= _MIN_SPACING_RATIO * median_spacing:
            is_evenly_spaced[feature] = True
            min_samples = _MIN_SAMPLES_PER_DISCRETE_VALUE * len(spacings)
            is_discrete[feature] = len(differences) >= min_samples
    duplicate_groups = _find_duplicate_groups(X_transposed, is_evenly_spaced)
    return Dequantized(X_dequantized, duplicate_groups, is_discrete, frequent_intervals)


def _find_duplicate_groups(X_transposed: np.ndarray, is_evenly_spaced: np.ndarray) -> np.ndarray:
    """Map each sample to the first one that it equals by more than chance, or else to itself.

    Evenly spaced features tie by chance, so they are compared only if there is no other feature and
    their joint lattice has far more sites than there are samples.
    """
    n_samples = X_transposed.shape[1]
    sample_indices = np.arange(n_samples)
    if is_evenly_spaced.all():
        log_n_sites = sum(np.log(len(np.unique(values))) for values in X_transposed)
        if log_n_sites <= np.log(_MIN_SITES_PER_SAMPLE * n_samples):
            return sample_indices
    else:
        X_transposed = X_transposed[~is_evenly_spaced]
    first_indices, inverse_indices = find_unique_rows(X_transposed.T)
    multiplicities = np.bincount(inverse_indices)[inverse_indices]
    is_grouped = multiplicities <= _MAX_DUPLICATE_FRACTION * n_samples
    return np.where(is_grouped, first_indices[inverse_indices], sample_indices)


def _compute_tie_offsets(
    values: np.ndarray, is_observed: np.ndarray, spacing: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Compute offsets that spread each group of equal values evenly, in random order.

    A group is spread over ``spacing``, with two exceptions. A frequent value does not overlap its
    neighbors. A rare repeated value far from all others is spread wider, because a sentinel would
    otherwise have the highest density.

    Returns
    -------
    offsets : ndarray of shape (n_samples,)
    frequent_intervals : ndarray of shape (n_frequent_values,), dtype=INTERVAL_DTYPE
    """
    n_samples = len(values)
    order = rng.permutation(n_samples)
    order = order[values[order].argsort(kind="stable")]
    differences = np.diff(values[order], prepend=-np.inf)
    group_starts = np.flatnonzero(differences > _TIE_TOLERANCE)
    group_sizes = np.diff(group_starts, append=n_samples)

    distances_below = differences[group_starts]
    distances_above = np.append(distances_below[1:], np.inf)
    radii = np.minimum(distances_below, distances_above) / 2
    is_duplicate = (group_sizes > 1) & (group_sizes <= _MAX_DUPLICATE_FRACTION * n_samples)
    is_isolated = is_duplicate & (radii > _MIN_ISOLATION_RADIUS)
    is_frequent = group_sizes >= max(_MIN_FREQUENT_FRACTION * n_samples, _MIN_FREQUENT_COUNT)
    widths = np.where(is_frequent, np.minimum(spacing, 2 * radii), spacing)
    widths = np.where(is_isolated, np.maximum(radii, spacing), widths)

    # The marginals are fitted on the observed values alone, so those must be even by themselves.
    group_indices = np.arange(len(group_sizes)).repeat(group_sizes)
    offsets = np.empty(n_samples)
    for mask in (is_observed[order], ~is_observed[order]):
        counts = np.bincount(group_indices[mask], minlength=len(group_sizes))
        ranks = np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)
        fractions = (ranks + 0.5) / counts.repeat(counts)
        offsets[order[mask]] = (fractions - 0.5) * widths.repeat(counts)

    frequent_intervals = np.empty(np.count_nonzero(is_frequent), INTERVAL_DTYPE)
    frequent_intervals["center"] = values[order[group_starts[is_frequent]]]
    frequent_intervals["width"] = widths[is_frequent]
    return offsets, frequent_intervals


def get_narrow_interval_edges(intervals: np.ndarray) -> np.ndarray:
    """Return both edges of each interval that is too narrow for the regular knot candidates."""
    narrow = intervals[intervals["width"] < _MAX_NARROW_WIDTH]
    half_widths = narrow["width"] / 2
    return np.append(narrow["center"] - half_widths, narrow["center"] + half_widths)


def snap_to_frequent_values(X_transposed: np.ndarray, frequent_intervals: list[np.ndarray]) -> None:
    """Replace each value that lies in the interval of a frequent value by that value, in place."""
    nearest_indices = np.empty(X_transposed.shape[1], np.uint32)
    for values, intervals in zip(X_transposed, frequent_intervals, strict=True):
        if len(intervals):
            centers = intervals["center"]
            lower_edges = np.append(-np.inf, centers[:-1] + np.diff(centers) / 2)
            find_bin_indices(lower_edges, values, nearest_indices)
            _snap_to_centers(values, nearest_indices, intervals)


@kernel(allocates=False)
def _snap_to_centers(
    values: np.ndarray, nearest_indices: np.ndarray, intervals: np.ndarray
) -> None:
    """Replace each value by the center of its nearest interval, if it lies in that interval.

    Parameters
    ----------
    values : ndarray of shape (n_samples,), dtype=float64
        Modified in place.
    nearest_indices : ndarray of shape (n_samples,), dtype=uint32
        Indices into ``intervals``.
    intervals : ndarray of shape (n_intervals,), dtype=INTERVAL_DTYPE
    """
    for i in range(len(values)):
        interval = intervals[nearest_indices[i]]
        center = interval["center"]
        is_inside = abs(values[i] - center) <= interval["width"] / 2
        values[i] = center if is_inside else values[i]
