"""Scale the features for ``MassClusterer``, and weight them by their evidence of clusters.

A column of the input is encoded as one feature if it is numeric, and as several if it is
categorical. ``X_transposed`` has shape (n_features, n_samples), and ``feature_columns`` has the
column of each feature, in ascending order.
"""

import math

import numpy as np
from scipy.special import chdtri, ndtri
from scipy.stats import rankdata

from massest._preprocessing._feature_stats import compute_resolution
from massest.cluster._cores import compute_histogram_dips
from massest.cluster._rounding import MIN_MEASUREMENT_VALUES, find_rounding_resolutions

_CENTRAL_QUANTILES = (0.005, 0.995)
# A scale spans at least this many mean spacings, so that a binary feature does not outweigh every
# measurement.
_MIN_SPACINGS_PER_SCALE = 3
_N_COSINES = 3
# The probability that a table without structure gets any weight from one of the two tests.
_FAMILY_WISE_ERROR_RATE = 0.01
# Columns are compared in blocks of this size, so the time is linear in the number of columns.
_MAX_BLOCK_COLUMNS = 512
# A basis function is dropped if its variance is below _RANK_TOLERANCE times the largest. If that
# is below _MIN_VARIANCE, the column is constant but for rounding errors.
_RANK_TOLERANCE = 1e-6
_MIN_VARIANCE = 1e-3
# Rounding removes the float32 error of the weights, which depends on the order of the rows.
_WEIGHT_DECIMALS = 3


def compute_feature_scales(X_transposed: np.ndarray) -> np.ndarray:
    """Compute the central 99% range of each feature; it is infinite for a constant feature.

    The scale is at least three mean spacings of the unique values. If the central range is 0, it
    is also at least the full range.
    """
    low, high = np.quantile(X_transposed, _CENTRAL_QUANTILES, axis=1)
    n_spacings = _count_unique_values(X_transposed) - 1
    full_ranges = np.ptp(X_transposed, axis=1)
    min_scales = _MIN_SPACINGS_PER_SCALE * full_ranges / np.maximum(n_spacings, 1)
    scales = np.maximum(np.where(high > low, high - low, full_ranges), min_scales)
    return np.where(n_spacings > 0, scales, np.inf)


def find_continuous_features(X_transposed: np.ndarray) -> np.ndarray:
    """Return a mask of the features that have many unique values, or are rounded measurements."""
    min_unique = min(MIN_MEASUREMENT_VALUES, max(X_transposed.shape[1] // 2, 3))
    has_many_values = _count_unique_values(X_transposed) >= min_unique
    return has_many_values | (find_rounding_resolutions(X_transposed) > 0)


def compute_feature_weights(
    X_transposed: np.ndarray, feature_columns: np.ndarray, is_continuous: np.ndarray
) -> np.ndarray:
    """Return each feature's weight, from 0 to 1.

    Clusters make columns dependent, or make one of them multimodal. The weight of a column is the
    larger of those two effects, where each counts only if it is statistically significant.
    """
    column_weights = _compute_max_dependence(X_transposed, feature_columns)
    for feature in np.flatnonzero(is_continuous):
        column = feature_columns[feature]
        multimodality = _measure_multimodality(X_transposed[feature], n_tests=len(column_weights))
        column_weights[column] = max(column_weights[column], multimodality)
    return column_weights[feature_columns].round(_WEIGHT_DECIMALS)


def _count_unique_values(X_transposed: np.ndarray) -> np.ndarray:
    return np.count_nonzero(np.diff(np.sort(X_transposed)), axis=1) + 1


def _compute_max_dependence(X_transposed: np.ndarray, feature_columns: np.ndarray) -> np.ndarray:
    """Compute each column's strongest significant dependence on another column, from 0 to 1.

    The dependence is the sum ``s`` of the squared canonical correlations between basis functions
    of the ranks, which also detects patterns without a correlation, such as a ring. For independent
    columns, ``n_samples * s`` is chi-squared; the test has a Bonferroni correction.
    """
    n_samples = X_transposed.shape[1]
    angles = (np.pi / n_samples * (rankdata(X_transposed, axis=1) - 0.5)).astype(np.float32)
    column_starts = np.flatnonzero(np.diff(feature_columns)) + 1
    bases = [_build_orthonormal_basis(column) for column in np.split(angles, column_starts)]
    basis_sizes = np.array([len(basis) for basis in bases])
    varying_columns = np.flatnonzero(basis_sizes)
    max_dependence = np.zeros(len(bases))
    if len(varying_columns) < 2:
        return max_dependence

    n_blocks = math.ceil(len(varying_columns) / _MAX_BLOCK_COLUMNS)
    for columns in np.array_split(varying_columns, n_blocks):
        sizes = basis_sizes[columns]
        starts = np.cumsum(sizes) - sizes
        functions = np.vstack([bases[column] for column in columns])
        squared_correlations = (functions @ functions.T) ** 2
        pair_sums = np.add.reduceat(np.add.reduceat(squared_correlations, starts), starts, axis=1)
        np.fill_diagonal(pair_sums, 0)

        degrees_of_freedom = np.outer(sizes, sizes)
        n_tests = len(varying_columns) * (len(columns) - 1) / 2
        critical_values = chdtri(
            np.arange(1, degrees_of_freedom.max() + 1), _FAMILY_WISE_ERROR_RATE / n_tests
        )
        is_significant = n_samples * pair_sums > critical_values[degrees_of_freedom - 1]
        unbiased_sums = pair_sums - degrees_of_freedom / n_samples
        dependence = unbiased_sums / np.sqrt(np.minimum.outer(sizes, sizes))
        max_dependence[columns] = np.max(dependence, axis=1, where=is_significant, initial=0)
    return np.minimum(max_dependence, 1)


def _build_orthonormal_basis(angles: np.ndarray) -> np.ndarray:
    """Build centered orthonormal functions of one column, of shape (n_functions, n_samples).

    ``angles`` has the ranks of the column's features, scaled to (0, pi). The functions span the
    first cosines of a single feature, or the features themselves for a categorical column.
    """
    functions = angles
    if len(angles) == 1:
        functions = np.cos(angles * np.arange(1, _N_COSINES + 1)[:, None])
    functions = functions - functions.mean(axis=1, keepdims=True, dtype=np.float64)
    variances, directions = np.linalg.eigh(functions @ functions.T)
    is_kept = variances > _RANK_TOLERANCE * max(variances[-1], _MIN_VARIANCE)
    whitening_matrix = directions[:, is_kept] / np.sqrt(variances[is_kept])
    return (whitening_matrix.T @ functions).astype(np.float32)


def _measure_multimodality(values: np.ndarray, n_tests: int) -> float:
    """Return the multimodality of a feature's histogram, from 0 to 1.

    The multimodality is twice the fraction of the samples that it would take to fill the dips, or
    0 if none of them is significant after a Bonferroni correction for ``n_tests`` features.
    """
    low, high = np.quantile(values, _CENTRAL_QUANTILES)
    central_values = values[(values >= low) & (values <= high)]
    unique_values = np.unique(central_values)
    if len(unique_values) < 3:
        return 0.0
    n_bins = int(2 * len(values) ** (1 / 3))  # This is the Rice rule.
    # With a multiple of the resolution as the width, each bin holds equally many rounded values.
    resolution = find_rounding_resolutions(values[None])[0] or compute_resolution(unique_values)
    bin_width = resolution * math.ceil((high - low) / n_bins / resolution)
    bin_indices = ((central_values - unique_values[0] + resolution / 2) / bin_width).astype(np.intp)
    counts = np.bincount(bin_indices)

    dips = compute_histogram_dips(counts)
    threshold = -ndtri(_FAMILY_WISE_ERROR_RATE / (n_tests * n_bins**2))
    if dips.max() < threshold:
        return 0.0
    count_deficits = (np.sqrt(2 * counts) + dips) ** 2 / 2 - counts
    return min(2 * count_deficits.sum() / len(values), 1)
