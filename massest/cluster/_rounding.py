"""Dequantize rounded features, such as ages, in which each value would look like a cluster."""

from typing import Any

import numpy as np
from scipy import sparse

from massest._neighbors._space import MetricSpace, MinkowskiSpace
from massest._preprocessing._feature_stats import (
    MAX_STATS_SAMPLES,
    compute_full_feature_stats,
    compute_resolution,
)
from massest._utils._parallel import Runner

_MIN_SAMPLES_PER_VALUE = 4
# Values that differ by less than this fraction of the central range count as equal.
_EQUALITY_TOLERANCE = 1e-9
# A value that is this many times rarer than the median sample's value may lie off the grid.
_RARE_VALUE_RATIO = 8
# A feature with few unique values is a category code. From _MIN_VALUES_WITH_TAILS values on, it is
# a measurement if the counts at both ends are _MIN_TAIL_DROP standard errors below the highest.
_MIN_VALUES_WITH_TAILS = 5
_MIN_TAIL_DROP = 3
MIN_MEASUREMENT_VALUES = 16
# The spacings of a grid may differ by this ratio: inches rounded to centimeters are 2 or 3 apart.
_MAX_SPACING_RATIO = 1.6
_MIN_REGULAR_FRACTION = 0.75
_SPACING_QUANTILE = 0.75
_MAX_DISTANCE_QUERIES = 1024
_DISTANCE_TOLERANCE = 1e-6


def find_rounding_resolutions(X_transposed: np.ndarray) -> np.ndarray:
    """Find the resolution to which each feature was rounded, or 0 if it is no rounded measurement.

    ``X_transposed`` has shape (n_features, n_samples).
    """
    sorted_values = np.sort(X_transposed[:, :: X_transposed.shape[1] // MAX_STATS_SAMPLES + 1])
    n_features, n_samples = sorted_values.shape
    central_ranges = sorted_values[:, -1 - n_samples // 10] - sorted_values[:, n_samples // 10]
    tolerances = _EQUALITY_TOLERANCE * central_ranges[:, None]
    is_first = np.diff(sorted_values, prepend=-np.inf) > tolerances
    n_unique = np.count_nonzero(is_first, axis=1)
    has_ties = n_unique * _MIN_SAMPLES_PER_VALUE <= n_samples
    resolutions = np.zeros(n_features)
    for feature in np.flatnonzero(has_ties & (n_unique >= _MIN_VALUES_WITH_TAILS)):
        starts = np.flatnonzero(is_first[feature])
        unique_values = sorted_values[feature, starts].astype(np.float64)
        counts = np.diff(starts, append=n_samples)
        # A point mass, such as the zeros of a count, says nothing about the grid of the others.
        stats = compute_full_feature_stats(unique_values.repeat(counts)[:, None])
        is_continuous = ~np.isin(unique_values, stats["point_masses"])
        resolutions[feature] = _find_grid_spacing(unique_values, counts) or _find_grid_spacing(
            unique_values[is_continuous], counts[is_continuous]
        )
    return resolutions


def _find_grid_spacing(unique_values: np.ndarray, counts: np.ndarray) -> float:
    """Return the spacing of the sorted values if they are a measurement on a grid, or else 0."""
    common_values = unique_values[counts * _RARE_VALUE_RATIO > np.median(counts.repeat(counts))]
    n_common = len(common_values)
    tail_drop = np.sqrt(2 * counts.max()) - np.sqrt(2 * counts[[0, -1]].max())
    is_measurement = tail_drop > _MIN_TAIL_DROP or len(unique_values) >= MIN_MEASUREMENT_VALUES
    if n_common < 3 or not is_measurement:
        return 0.0
    # One value off the grid, such as an imputed mean, spoils the resolution of only one half.
    halves = [common_values[: n_common // 2 + 1], common_values[(n_common - 1) // 2 :]]
    resolution = max(compute_resolution(half) for half in halves)
    spacings = np.diff(common_values)
    is_regular = np.abs(np.log(spacings / resolution)) < np.log(_MAX_SPACING_RATIO)
    if is_regular.mean() <= _MIN_REGULAR_FRACTION:
        return 0.0
    return float(np.quantile(spacings[is_regular], _SPACING_QUANTILE))


def find_coarse_resolutions(
    space: MetricSpace, X_unique: Any, inverse_indices: np.ndarray, runner: Runner
) -> np.ndarray:
    """Find each feature's rounding resolution, if it reaches the median nearest-neighbor distance.

    Finer rounding does not separate neighbors, and gives 0. The samples are
    ``X_unique[inverse_indices]``. Sparse rows and metrics without coordinates give a single 0.
    """
    if not isinstance(space, MinkowskiSpace) or sparse.issparse(X_unique):
        return np.zeros(1)
    resolutions = find_rounding_resolutions(X_unique.T)
    n_samples = len(inverse_indices)
    if len(X_unique) < n_samples:
        # If the unique rows fill a grid, only the numbers of their duplicates show its tails.
        X_sampled = X_unique[inverse_indices[:: n_samples // MAX_STATS_SAMPLES + 1]]
        resolutions = np.where(resolutions, resolutions, find_rounding_resolutions(X_sampled.T))
    if resolutions.any():
        queries = X_unique[:: len(X_unique) // _MAX_DISTANCE_QUERIES + 1]
        distances, _ = space.build_nearest_index(X_unique, None, None).query_nearest(
            queries, 2, runner
        )
        resolutions[resolutions < np.median(distances[:, 1]) * (1 - _DISTANCE_TOLERANCE)] = 0
    return resolutions


def dequantize_features(X_transposed: np.ndarray, resolutions: np.ndarray) -> np.ndarray:
    """Add uniform noise of plus or minus half its resolution to each feature, with a fixed seed.

    ``X_transposed`` has shape (n_features, n_samples). It is returned itself if every resolution
    is 0, and is never modified.
    """
    if not resolutions.any():
        return X_transposed
    features = np.flatnonzero(resolutions)
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (len(features), X_transposed.shape[1]))
    dequantized = X_transposed.copy()
    dequantized[features] += resolutions[features, None] * noise
    return dequantized


def dequantize_rows(X: Any, resolutions: np.ndarray) -> Any:
    """Apply ``dequantize_features`` to an X of shape (n_samples, n_features)."""
    return dequantize_features(X.T, resolutions).T.copy() if resolutions.any() else X
