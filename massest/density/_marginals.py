"""The normal score transform, which gives each feature a standard normal marginal distribution."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from massest._utils._jit import kernel
from massest._utils._serialization import stored
from massest.density._array_utils import find_bin_indices
from massest.density._knots import fit_knots


class _Segments(NamedTuple):
    """The linear segments of all features, concatenated into float64 arrays for the kernels.

    Feature j has the knots from ``offsets[j]`` to ``offsets[j + 1]``, and ``slopes[k]`` applies
    between knots k and k + 1.
    """

    offsets: np.ndarray
    knots: np.ndarray
    scores: np.ndarray
    slopes: np.ndarray
    log_slopes: np.ndarray


@stored("marginal transform")
@dataclass(frozen=True)
class MarginalTransform:
    """An increasing piecewise-linear map from each feature to a normal score z.

    At a distance d beyond an outer knot with score ``z0``, ``|z|`` is the greater of
    ``|z0| + log(1 + slope * d)`` and ``sqrt(z0**2 + 2 * rate * d)``. The first continues the outer
    segment and suits a sharp edge, but is heavy-tailed. The second is an exponential tail.

    Attributes
    ----------
    knots, scores : list of ndarray
        The vertices of each feature's map.
    tail_rates : ndarray of shape (n_features, 2)
        The rates of the lower and upper exponential tails.
    """

    knots: list[np.ndarray]
    scores: list[np.ndarray]
    tail_rates: np.ndarray

    @classmethod
    def fit(
        cls,
        observed_values: list[np.ndarray],
        mean_multiplicity: float,
        is_discrete: np.ndarray,
        tail_rates: np.ndarray,
        extra_candidates: list[np.ndarray],
    ) -> "MarginalTransform":
        """Fit the knots of each feature to its dequantized values.

        Parameters
        ----------
        observed_values : list of ndarray
            At least two distinct values for each feature.
        mean_multiplicity : float
            The mean number of copies of a sample. Continuous features are thinned by this factor.
        is_discrete : ndarray of shape (n_features,), dtype=bool
        tail_rates : ndarray of shape (n_features, 2)
        extra_candidates : list of ndarray
            For each feature, further positions at which to try a knot.
        """
        all_knots = []
        all_scores = []
        for feature, values in enumerate(observed_values):
            sorted_values = np.sort(values)
            if not is_discrete[feature]:
                sorted_values = _thin_values(sorted_values, mean_multiplicity)
            knots, scores = fit_knots(
                sorted_values, extra_candidates[feature], is_discrete[feature]
            )
            all_knots.append(knots)
            all_scores.append(scores)
        return cls(all_knots, all_scores, tail_rates)

    @property
    def n_features(self) -> int:
        return len(self.knots)

    @cached_property
    def _segments(self) -> _Segments:
        """The knots, normal scores and slopes of all features, concatenated for the kernels."""
        offsets = np.cumsum([0, *map(len, self.knots)])
        knots = np.concatenate([[], *self.knots])
        scores = np.concatenate([[], *self.scores])
        # The slope from one feature's last knot to the next feature's first knot is never read.
        with np.errstate(all="ignore"):
            slopes = np.diff(scores) / np.diff(knots)
            return _Segments(offsets, knots, scores, slopes, np.log(slopes))

    def transform(self, X_transposed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the normal scores, (n_features, n_samples), and each sample's log Jacobian."""
        return self._transform_rows(X_transposed, np.arange(self.n_features))

    def transform_values(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the normal score of each ``values[i]`` under the map of ``features[i]``."""
        scores, _ = self._transform_rows(values.astype(np.float64)[:, None], features)
        return scores[:, 0]

    def _transform_rows(
        self, X_transposed: np.ndarray, features: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Apply the map of ``features[i]`` to row i, and return the scores and log Jacobians."""
        scores = np.empty(X_transposed.shape)
        log_jacobians = np.zeros(X_transposed.shape[1])
        _compute_normal_scores(
            X_transposed,
            features.astype(np.intp),
            self._segments,
            self.tail_rates,
            np.empty(X_transposed.shape[1], np.uint32),
            scores,
            log_jacobians,
        )
        return scores, log_jacobians

    def invert_in_place(self, scores: np.ndarray) -> None:
        """Overwrite normal scores, of shape (n_features, n_samples), with the feature values."""
        segment_indices = np.empty(scores.shape[1], np.uint32)
        _invert_normal_scores(scores, self._segments, self.tail_rates, segment_indices)


def _thin_values(sorted_values: np.ndarray, factor: float) -> np.ndarray:
    """Keep one in ``factor`` of the sorted values at even ranks, including both extremes."""
    if factor == 1:
        return sorted_values
    n_kept = max(2, round(len(sorted_values) / factor))
    return sorted_values[np.arange(n_kept) * (len(sorted_values) - 1) // (n_kept - 1)]


@kernel(allocates=False)
def _compute_normal_scores(
    X_transposed: np.ndarray,
    features: np.ndarray,
    segments: _Segments,
    tail_rates: np.ndarray,
    segment_indices: np.ndarray,
    out: np.ndarray,
    log_jacobians: np.ndarray,
) -> None:
    """Write each value's normal score to ``out``, and add its log slope to ``log_jacobians``.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_rows, n_samples), dtype=float64
    features : ndarray of shape (n_rows,), dtype=intp
        The feature whose map applies to each row of ``X_transposed``.
    segments : _Segments
    tail_rates : ndarray of shape (n_features, 2), dtype=float64
    segment_indices : ndarray of shape (n_samples,), dtype=uint32
        A scratch buffer.
    out : ndarray of shape (n_rows, n_samples), dtype=float64
    log_jacobians : ndarray of shape (n_samples,), dtype=float64
    """
    offsets, knots, scores, slopes, log_slopes = segments
    for row in range(len(X_transposed)):
        feature = features[row]
        first = offsets[feature]
        last = offsets[feature + 1] - 1
        find_bin_indices(knots[first:last], X_transposed[row], segment_indices)
        for i in range(X_transposed.shape[1]):
            value = X_transposed[row, i]
            segment = np.uintp(first + segment_indices[i])
            log_slope = log_slopes[segment]
            if knots[first] <= value <= knots[last]:
                out[row, i] = scores[segment] + slopes[segment] * (value - knots[segment])
            else:
                is_below = value < knots[first]
                end = first if is_below else last
                rate = tail_rates[feature, 0 if is_below else 1]
                distance = abs(value - knots[end])
                increment = math.log1p(slopes[segment] * distance)
                heavy_tail_score = abs(scores[end]) + increment
                light_tail_score = math.sqrt(scores[end] ** 2 + 2 * rate * distance)
                out[row, i] = math.copysign(max(heavy_tail_score, light_tail_score), scores[end])
                if light_tail_score > heavy_tail_score:
                    log_slope = math.log(rate / light_tail_score)
                else:
                    log_slope -= increment
            log_jacobians[i] += log_slope


@kernel(allocates=False)
def _invert_normal_scores(
    X_transposed: np.ndarray,
    segments: _Segments,
    tail_rates: np.ndarray,
    segment_indices: np.ndarray,
) -> None:
    """Replace each normal score by the feature value that has it.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float64
        Modified in place.
    segments : _Segments
    tail_rates : ndarray of shape (n_features, 2), dtype=float64
    segment_indices : ndarray of shape (n_samples,), dtype=uint32
        A scratch buffer.
    """
    offsets, knots, scores, slopes, _ = segments
    for feature in range(len(X_transposed)):
        values = X_transposed[feature]
        first = offsets[feature]
        last = offsets[feature + 1] - 1
        find_bin_indices(scores[first:last], values, segment_indices)
        for i in range(len(values)):
            score = values[i]
            segment = np.uintp(first + segment_indices[i])
            if scores[first] <= score <= scores[last]:
                values[i] = knots[segment] + (score - scores[segment]) / slopes[segment]
            else:
                is_below = score < scores[first]
                end = first if is_below else last
                rate = tail_rates[feature, 0 if is_below else 1]
                heavy_tail_distance = math.expm1(abs(score - scores[end])) / slopes[segment]
                light_tail_distance = (score**2 - scores[end] ** 2) / (2 * rate)
                distance = min(heavy_tail_distance, light_tail_distance)
                values[i] = knots[end] + (-distance if is_below else distance)
