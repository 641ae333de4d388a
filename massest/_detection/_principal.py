"""The Mahalanobis distance to the nearest k-means center, under a pooled covariance."""

from dataclasses import dataclass

import numpy as np

from massest._neighbors._kmeans import run_kmeans
from massest._neighbors._principal import compute_principal_components
from massest._partitions._projection import compute_squared_distances, project_rows
from massest._utils._serialization import stored

_MAX_EXACT_FEATURES = 64  # With more features, only the leading principal axes are computed.
_N_LEADING_AXES = 24
_MAX_CLUSTERS = 12
_SAMPLES_PER_CLUSTER = 24
_MIN_CLUSTER_SIZE = 5  # A center is stored, so it must not reveal a single training sample.
_KMEANS_ITERATIONS = 2
_RIDGE = 0.03  # Added to each variance, as a fraction of the mean variance.
_MIN_WITHIN_VARIANCE_FRACTION = 1e-3  # Of the total variance, for the purpose of the ridge.
_MIN_VARIANCE_RATIO = 1e-5  # An axis with less of the largest variance is dropped.


@stored("principal axes")
@dataclass(frozen=True)
class PrincipalAxes:
    """The principal axes of the within-cluster covariance, and the cluster centers.

    A squared radius is ``min over centers of sum(weights * (coordinates - center) ** 2)``. The
    coordinates are the projections on the axes, followed by the original features if the axes do
    not span them. The remaining directions then share one variance, as in probabilistic PCA.

    Attributes
    ----------
    directions : ndarray of shape (n_axes, n_features), dtype=float32
    centers : ndarray of shape (n_clusters, n_coordinates), dtype=float32
    weights : ndarray of shape (n_coordinates,), dtype=float32
    mean : ndarray of shape (n_features,), dtype=float32
    """

    directions: np.ndarray
    centers: np.ndarray
    weights: np.ndarray
    mean: np.ndarray

    @classmethod
    def fit(
        cls, X_transposed: np.ndarray, feature_weights: np.ndarray, rng: np.random.Generator
    ) -> "PrincipalAxes":
        """Cluster the samples, and fit a ridge-regularized PCA to their within-cluster offsets."""
        n_features, n_samples = X_transposed.shape
        feature_scales = np.sqrt(feature_weights, dtype=np.float32)[:, None]
        mean = X_transposed.mean(axis=1, keepdims=True)
        centered = (X_transposed - mean) * feature_scales
        centers, labels = _find_clusters(np.ascontiguousarray(centered.T), rng)
        offsets = centered - centers.T.take(labels, axis=1)
        n_axes = n_features if n_features <= _MAX_EXACT_FEATURES else _N_LEADING_AXES
        variances, vectors = compute_principal_components(offsets.T, n_axes, rng)

        within_variance = float(np.vdot(offsets, offsets)) / n_samples
        sum_of_squares = float(np.vdot(centered, centered))
        min_variance = _MIN_WITHIN_VARIANCE_FRACTION * sum_of_squares / n_samples + 1e-12
        # Few samples understate the small variances, so the ridge grows with features per sample.
        ridge = (_RIDGE + n_features / n_samples) * max(within_variance, min_variance) / n_features

        is_retained = variances >= _MIN_VARIANCE_RATIO * variances.max()
        variances = variances[is_retained]
        directions = (vectors * feature_scales).T[is_retained]
        unscaled_centers = centers.T / feature_scales + mean
        center_coordinates = directions @ unscaled_centers
        weights = 1 / (variances + ridge)
        n_remaining = n_features - len(variances)
        if n_remaining:
            remaining_weight = 1 / (max(within_variance - variances.sum(), 0) / n_remaining + ridge)
            center_coordinates = np.vstack([center_coordinates, unscaled_centers])
            weights = np.append(weights - remaining_weight, remaining_weight * feature_weights)
        arrays = (directions, center_coordinates.T, weights, mean[:, 0])
        return cls(*(np.ascontiguousarray(array, dtype=np.float32) for array in arrays))

    def project(self, X_transposed: np.ndarray) -> np.ndarray:
        """Project samples on the principal axes, giving an array of shape (n_axes, n_samples)."""
        return project_rows(X_transposed, self.directions)

    def compute_squared_radii(self, X_transposed: np.ndarray, projected: np.ndarray) -> np.ndarray:
        """Compute each sample's squared Mahalanobis distance to the nearest center.

        ``projected`` is the result of ``project(X_transposed)``.
        """
        distances = compute_squared_distances(projected, X_transposed, self.centers, self.weights)
        return np.minimum.reduce(distances)

    def compute_squared_residuals(
        self, X_transposed: np.ndarray, projected: np.ndarray
    ) -> np.ndarray:
        """Compute each feature's squared standardized residual given the other features.

        With precision matrix ``P`` and nearest center ``c``, that is ``(P (x - c))_j ** 2 / P_jj``.
        ``projected`` is ``project(X_transposed)``. The result has the shape of ``X_transposed``.
        """
        n_axes = len(projected)
        coordinates = np.vstack([projected, X_transposed])[: len(self.weights)]
        distances = compute_squared_distances(projected, X_transposed, self.centers, self.weights)
        nearest_centers = self.centers.T.take(distances.argmin(axis=0), axis=1)
        weighted_offsets = (coordinates - nearest_centers) * self.weights[:, None]
        gradient = project_rows(weighted_offsets[:n_axes], self.directions.T.copy())
        precision = self.weights[:n_axes] @ self.directions**2
        if len(coordinates) > n_axes:
            gradient += weighted_offsets[n_axes:]
            precision += self.weights[n_axes:]
        return gradient**2 / np.maximum(precision, 1e-30)[:, None]


def _find_clusters(X: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Run k-means from random samples, and dissolve clusters of fewer than five samples.

    ``X`` has shape (n_samples, n_features). Returns the centers, as rows, and the labels.
    """
    n_clusters = max(1, min(_MAX_CLUSTERS, len(X) // _SAMPLES_PER_CLUSTER))
    centers, labels = run_kmeans(X, X[rng.permutation(len(X))[:n_clusters]], _KMEANS_ITERATIONS)
    while len(centers) > 1 and np.bincount(labels).min() < _MIN_CLUSTER_SIZE:
        is_large = np.bincount(labels) >= _MIN_CLUSTER_SIZE
        centers, labels = run_kmeans(X, centers[is_large], max_iter=1)
    return centers, labels
