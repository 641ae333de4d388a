"""The fitted model of ``MassClusterer``: a nearest-neighbor classifier on its core samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from massest._neighbors._space import make_metric_space
from massest._preprocessing._sample import group_rows_by_class
from massest._utils._parallel import Runner
from massest._utils._serialization import stored

EUCLIDEAN_SPACE = make_metric_space("euclidean", None, None)
_BANDWIDTHS_PER_RADIUS = 3


@stored("cluster model")
@dataclass(frozen=True)
class ClusterModel:
    """The core samples of the clusters, in a space of weighted features.

    Attributes
    ----------
    features : ndarray of shape (n_selected,)
        The indices of the encoded features in use.
    factors : ndarray of shape (n_selected,)
        The multiplier of each.
    core_samples : ndarray of shape (n_core_samples, n_selected)
    core_labels, membership_strength : ndarray of shape (n_core_samples,)
    radii : ndarray of shape (n_clusters,)
        The distance from its core samples up to which each cluster extends.
    is_low_dimensional : bool
        Whether the samples span so few dimensions that the density shows every saddle.
    """

    features: np.ndarray
    factors: np.ndarray
    core_samples: np.ndarray
    core_labels: np.ndarray
    membership_strength: np.ndarray
    radii: np.ndarray
    is_low_dimensional: bool

    @property
    def n_clusters(self) -> int:
        return len(self.radii)

    def transform(self, X_transposed: np.ndarray) -> np.ndarray:
        """Select and weight the encoded features; the result has shape (n_samples, n_selected)."""
        return np.multiply(X_transposed[self.features].T, self.factors, order="C")

    def predict(self, X: np.ndarray, assign_noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the label and membership strength of each transformed row's nearest core sample.

        A row beyond that cluster's radius has strength 0, and label -1 unless ``assign_noise``.
        """
        if not len(self.core_samples):
            return np.full(len(X), -1), np.zeros(len(X))
        distances, neighbors = self._index.query_nearest(X, 1, Runner())
        nearest = neighbors[:, 0]
        labels = self.core_labels[nearest]
        is_within_radius = distances[:, 0] <= self.radii[labels]
        strengths = np.where(is_within_radius, self.membership_strength[nearest], 0)
        return np.where(is_within_radius | assign_noise, labels, -1), strengths

    def compute_memberships(self, X: np.ndarray) -> np.ndarray:
        """Compute each transformed row's membership of each cluster; a row's memberships sum to 1.

        A membership is proportional to ``exp(-(d / bandwidth) ** 2 / 2)``, where ``d`` is the
        distance to the cluster's nearest core sample. The bandwidth is a third of the radius of
        the row's nearest cluster.
        """
        distances = np.empty((len(X), self.n_clusters))
        if not self.n_clusters:
            return distances
        for label, index in enumerate(self._cluster_indexes):
            distances[:, label] = index.query_nearest(X, 1, Runner())[0][:, 0]
        # Only a lone cluster of one repeated row has a radius of 0.
        bandwidths = np.where(self.radii > 0, self.radii, 1) / _BANDWIDTHS_PER_RADIUS
        scaled_distances = distances / bandwidths[distances.argmin(axis=1), None]
        return softmax(-(scaled_distances**2) / 2, axis=1)

    def compute_column_importances(self, feature_columns: np.ndarray) -> np.ndarray:
        """Compute each input column's fraction of the between-cluster sum of squares.

        ``feature_columns`` has the column of each encoded feature. All fractions are 0 if there
        are fewer than two clusters.
        """
        n_columns = feature_columns[-1] + 1
        if self.n_clusters < 2:
            return np.zeros(n_columns)
        centered = self.core_samples - self.core_samples.mean(axis=0)
        cluster_sums = np.zeros((self.n_clusters, len(self.features)))
        np.add.at(cluster_sums, self.core_labels, centered)
        sums_of_squares = np.sum(cluster_sums**2 / np.bincount(self.core_labels)[:, None], axis=0)
        column_sums = np.bincount(feature_columns[self.features], sums_of_squares, n_columns)
        return column_sums / (sums_of_squares.sum() or 1)

    @cached_property
    def _cluster_indexes(self) -> list[Any]:
        """A nearest-neighbor index of the core samples of each cluster."""
        return [
            EUCLIDEAN_SPACE.build_nearest_index(self.core_samples[indices], None, None)
            for indices in group_rows_by_class(self.core_labels, self.n_clusters)
        ]

    @cached_property
    def _index(self) -> Any:
        return EUCLIDEAN_SPACE.build_nearest_index(self.core_samples, None, None)
