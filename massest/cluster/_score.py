"""Score a clustering without true labels, by the density modes and the neighbor graph."""

from typing import Any

import numpy as np

from massest._base import Estimator, TableEstimator
from massest._neighbors._graph import (
    compute_coverage,
    compute_expected_coverage,
    compute_modularity,
)
from massest._neighbors._space import MetricSpace
from massest._preprocessing._encoder import EncodedRows, Encoder
from massest._preprocessing._unique_rows import find_unique_rows
from massest._utils._parallel import Runner
from massest.cluster._cluster_model import EUCLIDEAN_SPACE
from massest.cluster._modes import MIN_CLUSTER_SAMPLES, cluster_by_modes
from massest.cluster._rand_index import compute_adjusted_rand_index
from massest.cluster._rounding import dequantize_rows, find_coarse_resolutions

MAX_SCORED_SAMPLES = 20_000
# The seed is fixed so that all models are scored on the same rows of a table.
SCORE_SEED = 0
_N_GRAPH_NEIGHBORS = 4
_CUT_PENALTY = 3


class ClusterScoreMixin(TableEstimator):
    """Provide ``score`` for a clusterer that labels the output of an ``Encoder``."""

    _encoder: Encoder

    def _predict_encoded(self, encoded: EncodedRows) -> np.ndarray:
        """Return the cluster label of each encoded row, or -1 for noise."""
        raise NotImplementedError

    def score(self, X: Any, y: Any = None) -> float:
        """Rate the clusters on some rows, as :meth:`DEMassDBSCAN.score` does. Higher is better.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection
            Rows with the columns seen in ``fit``. At most 20,000 are used.
        y : ignored
            Present for scikit-learn's conventions.

        Returns
        -------
        float
            From 0 to 1.
        """
        values = self._draw_values(X, MAX_SCORED_SAMPLES, np.random.default_rng(SCORE_SEED))
        encoded = self._encoder.encode(values)
        X_weighted = EUCLIDEAN_SPACE.embed_samples(
            encoded.X_transposed.T * np.sqrt(self._encoder.feature_weights)
        )
        labels = self._predict_encoded(encoded)
        n_fitted = count_fitted_samples(self)
        return compute_cluster_score(EUCLIDEAN_SPACE, X_weighted, labels, n_fitted, self._runner)


def count_fitted_samples(estimator: Estimator) -> int:
    """Count a clusterer's training rows, up to MAX_SCORED_SAMPLES, which also means unknown."""
    labels = getattr(estimator, "labels_", None)
    n_labels = len(labels) if isinstance(labels, np.ndarray) else MAX_SCORED_SAMPLES
    return min(getattr(estimator, "n_samples_seen_", n_labels), MAX_SCORED_SAMPLES)


def compute_cluster_score(
    space: MetricSpace, X: Any, labels: np.ndarray, n_fitted: int, runner: Runner
) -> float:
    """Compute (ARI + modularity) / 2 * sqrt(1 - noise fraction); 0 for fewer than two clusters.

    The adjusted Rand index compares ``labels`` with the density modes of X, and the modularity is
    on its nearest-neighbor graph. Alone, the modularity would reward splitting an elongated
    cluster, and the index would be 0 where X has too few rows to show a saddle.

    Parameters
    ----------
    space : Space
    X : ndarray or sparse matrix of shape (n_samples, n_features)
        Rows embedded in ``space``.
    labels : ndarray of shape (n_samples,)
    n_fitted : int
        The number of rows that the clusterer was fitted on.
    runner : Runner
    """
    if len(np.unique(labels[labels >= 0])) < 2:
        return 0.0
    unique_indices, inverse_indices = find_unique_rows(X)
    X_unique = X[unique_indices]
    mass = np.bincount(inverse_indices).astype(np.float64)
    modes = cluster_by_modes(space, X_unique, unique_indices, mass, MIN_CLUSTER_SAMPLES, runner)
    size_ratio = min(len(labels) / n_fitted, 1)
    rand_index = _compare_with_modes(labels, modes.labels[inverse_indices], size_ratio)

    resolutions = find_coarse_resolutions(space, X_unique, inverse_indices, runner)
    X_unique = dequantize_rows(X_unique, resolutions)
    n_neighbors = min(_N_GRAPH_NEIGHBORS, len(unique_indices) - 1)
    index = space.build_nearest_index(X_unique, unique_indices, None)
    _, neighbors = index.query_nearest(X_unique, n_neighbors + 1, runner)
    unique_labels = labels[unique_indices]
    coverage, uncut_fraction = compute_coverage(
        unique_labels.repeat(n_neighbors), unique_labels[neighbors[:, 1:]].ravel()
    )
    expected_coverage = compute_expected_coverage(unique_labels)
    modularity = compute_modularity(coverage, expected_coverage, uncut_fraction, _CUT_PENALTY)
    return float((rand_index + modularity) / 2 * np.sqrt(np.mean(labels >= 0)))


def _compare_with_modes(labels: np.ndarray, mode_labels: np.ndarray, size_ratio: float) -> float:
    """Compute the adjusted Rand index on the samples that are noise in neither labeling.

    ``size_ratio`` is the number of scored rows over that of fitted rows, at most 1. Fewer rows miss
    some saddles, so splitting a mode costs less for them, and nothing at a ratio of 0.5 or below.
    """
    is_clustered = (labels >= 0) & (mode_labels >= 0)
    labels = labels[is_clustered]
    mode_labels = mode_labels[is_clustered]
    if min(len(np.unique(mode_labels)), len(np.unique(labels))) < 2:
        return 0.0
    return compute_adjusted_rand_index(mode_labels, labels, split_weight=max(size_ratio - 0.5, 0))
