"""Partial histogram equalization, which lets midpoint splits reach the bulk of a skewed feature.

The map is the same for every class, so its Jacobian cancels in Bayes' rule.
"""

from dataclasses import dataclass

import numpy as np

from massest._utils._jit import kernel
from massest._utils._serialization import stored

_N_SEGMENTS = 8
_RANK_WEIGHT = 0.7  # The remaining linear term preserves the empty intervals between clusters.
_MAX_QUANTILE_SAMPLES = 1024
_MIN_SEGMENT_LENGTH = 1e-30
_MIN_RANGE = 1e-6


@stored("histogram equalizer")
@dataclass(frozen=True)
class HistogramEqualizer:
    """The map ``0.7 * cdf(x) + 0.3 * x / range``, with a piecewise-linear CDF for each feature.

    Attributes
    ----------
    knots : ndarray of shape (n_features, n_segments + 1), dtype=float32
        Equidistant quantiles.
    segment_slopes : ndarray of shape (n_features, n_segments), dtype=float32
        The slopes of the CDF term.
    linear_slopes : ndarray of shape (n_features,), dtype=float32
    """

    knots: np.ndarray
    segment_slopes: np.ndarray
    linear_slopes: np.ndarray

    @classmethod
    def fit(cls, X_transposed: np.ndarray) -> "HistogramEqualizer":
        """Fit the map to the quantiles of ``X_transposed``, of shape (n_features, n_samples)."""
        stride = X_transposed.shape[1] // _MAX_QUANTILE_SAMPLES + 1
        sorted_values = np.sort(X_transposed[:, ::stride])
        probabilities = np.linspace(0, 1, _N_SEGMENTS + 1)
        ranks = np.round(probabilities * (sorted_values.shape[1] - 1)).astype(np.intp)
        knots = sorted_values[:, ranks]
        # Equal knots share the mean of their probabilities.
        is_tied = knots[:, :, None] == knots[:, None]
        cdf_values = is_tied @ probabilities / is_tied.sum(axis=2)
        segment_lengths = np.maximum(np.diff(knots), _MIN_SEGMENT_LENGTH)
        segment_slopes = _RANK_WEIGHT * np.diff(cdf_values) / segment_lengths
        ranges = knots[:, -1] - knots[:, 0]
        linear_slopes = (1 - _RANK_WEIGHT) / np.where(ranges > _MIN_RANGE, ranges, 1)
        arrays = knots, segment_slopes, linear_slopes
        return cls(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    def transform(self, X_transposed: np.ndarray) -> np.ndarray:
        """Apply the map to ``X_transposed``, of shape (n_features, n_samples)."""
        out = np.empty(X_transposed.shape, dtype=np.float32)
        _equalize_features(X_transposed, self.knots, self.segment_slopes, self.linear_slopes, out)
        return out


@kernel
def _equalize_features(
    X_transposed: np.ndarray,
    knots: np.ndarray,
    segment_slopes: np.ndarray,
    linear_slopes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the linear term plus one clipped ramp per segment to ``out``, without a search.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    knots : ndarray of shape (n_features, _N_SEGMENTS + 1), dtype=float32
    segment_slopes : ndarray of shape (n_features, _N_SEGMENTS), dtype=float32
    linear_slopes : ndarray of shape (n_features,), dtype=float32
    out : ndarray of shape (n_features, n_samples), dtype=float32
    """
    for feature in range(len(X_transposed)):
        values = X_transposed[feature]
        equalized = out[feature]
        linear_slope = linear_slopes[feature]
        for i in range(len(values)):
            equalized[i] = linear_slope * values[i]
        for segment in range(_N_SEGMENTS):
            slope = segment_slopes[feature, segment]
            if not slope:
                continue
            low = knots[feature, segment]
            high = knots[feature, segment + 1]
            for i in range(len(values)):
                clipped = values[i] if values[i] > low else low
                clipped = clipped if clipped < high else high
                equalized[i] += slope * (clipped - low)
