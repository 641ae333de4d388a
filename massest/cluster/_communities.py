"""Spectral clustering on the isolation kernel, which needs no density saddle between clusters.

The kernel of two samples is the fraction of random Voronoi partitions that put them in one region.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from sklearn.metrics import euclidean_distances
from sklearn.utils.extmath import randomized_svd

from massest._neighbors._graph import compute_expected_coverage, compute_modularity
from massest._neighbors._kmeans import run_kmeans
from massest._neighbors._union_find import rank_groups_by_weight
from massest._preprocessing._unique_rows import find_unique_rows
from massest._utils._jit import kernel
from massest._utils._memory import require_memory
from massest.cluster._cores import FENCE_FACTOR, CoreSamples

# The time and the memory of a graph are quadratic in its samples.
MAX_GRAPH_SAMPLES = 2048
# A partition has this factor times sqrt(n_samples) centers.
_CENTER_FACTOR = 2
_BYTES_PER_ASSIGNMENT = 32
_SVD_POWER_ITERATIONS = 7
_SVD_OVERSAMPLES = 20
_MAX_K_MEANS_ITERATIONS = 30
_N_OUTLIER_NEIGHBORS = 5
# Samples that are closer than this are duplicates.
_DISTANCE_TOLERANCE = 1e-6
# The radius of a community is at least this multiple of the upper quartile of its distances.
_MIN_RADIUS_FACTOR = 2


@dataclass(frozen=True)
class IsolationGraph:
    """A random walk that picks a partition, and then a sample in the current sample's region.

    Attributes
    ----------
    distances : ndarray of shape (n_samples, n_samples), dtype=float32
        The Euclidean distances.
    feature_map : sparse matrix of shape (n_samples, n_regions)
        The transition matrix of the walk is ``feature_map @ feature_map.T``.
    n_unique : int
        The number of unique samples.
    rounding_variance : float
        The expected squared distance between two samples that were rounded to the same values.
    """

    distances: np.ndarray
    feature_map: sparse.csr_array
    n_unique: int
    rounding_variance: float

    @property
    def n_samples(self) -> int:
        return len(self.distances)

    @cached_property
    def _dequantized_distances(self) -> np.ndarray:
        """The distances with the rounding variance added, so that duplicates do not look tight."""
        if not self.rounding_variance:
            return self.distances
        distances = np.sqrt(self.distances**2 + np.float32(self.rounding_variance))
        np.fill_diagonal(distances, 0)
        return distances

    @classmethod
    def build(
        cls,
        X: np.ndarray,
        n_partitions: int,
        n_clusters: int,
        rng: np.random.Generator,
        rounding_variance: float = 0.0,
    ) -> "IsolationGraph":
        """Build the graph of X from Voronoi partitions with at least 2 * n_clusters centers."""
        n_samples = len(X)
        n_centers = min(int(_CENTER_FACTOR * max(math.sqrt(n_samples), n_clusters)), n_samples)
        n_bytes = _BYTES_PER_ASSIGNMENT * n_partitions * n_samples
        require_memory(n_bytes, "The isolation kernel", "Lower n_estimators.")
        distances = euclidean_distances(X).astype(np.float32)
        nearest_centers = np.zeros((n_partitions, n_samples), dtype=np.int32)
        for partition in range(n_partitions):
            center_indices = rng.choice(n_samples, n_centers, replace=False)
            _find_nearest_centers(distances, center_indices, nearest_centers[partition])
        regions = (nearest_centers.T + n_centers * np.arange(n_partitions, dtype=np.int32)).ravel()
        return cls(
            distances,
            _build_feature_map(regions, n_partitions),
            len(find_unique_rows(X)[0]),
            rounding_variance,
        )

    def select_samples(self, indices: np.ndarray) -> "IsolationGraph":
        """Return the graph of the walk among only these samples, on the same partitions."""
        n_partitions = self.feature_map.indptr[1]
        feature_map = _build_feature_map(self.feature_map[indices].indices, n_partitions)
        return IsolationGraph(
            self.distances[indices][:, indices], feature_map, self.n_unique, self.rounding_variance
        )

    def compute_within_cluster_probability(self, labels: np.ndarray) -> np.ndarray:
        """Compute the probability that one transition from each sample ends in its own cluster."""
        probabilities = self.feature_map @ (self.feature_map.T @ _encode_one_hot(labels))
        return probabilities[np.arange(len(labels)), labels]

    def score_clustering(self, labels: np.ndarray) -> float:
        """Score a clustering by silhouette times modularity, from 0 (as for one cluster) to 1.

        Alone, the silhouette favors too few clusters, and the modularity too many.
        """
        labels = np.unique(labels, return_inverse=True)[1]
        if not labels.any():
            return 0.0
        coverage = self.compute_within_cluster_probability(labels).mean()
        modularity = compute_modularity(float(coverage), compute_expected_coverage(labels))
        return max(compute_silhouette(self._dequantized_distances, labels), 0) * modularity

    def find_core_samples(self, community_labels: np.ndarray, min_size: float) -> CoreSamples:
        """Select the samples that are no outliers in a community of at least ``min_size`` samples.

        The radius of a community is Tukey's fence on the log mean neighbor distances of its
        samples, and a sample is an outlier if its own distance exceeds that.
        """
        mean_distances = self._compute_mean_neighbor_distances()
        log_distances = np.log(mean_distances)
        sizes = np.bincount(community_labels)
        quartiles = [
            np.quantile(log_distances[community_labels == community], [0.25, 0.75])
            for community in range(len(sizes))
        ]
        lower, upper = np.transpose(quartiles)
        fence_widths = np.maximum(FENCE_FACTOR * (upper - lower), np.log(_MIN_RADIUS_FACTOR))
        radii = np.exp(upper + fence_widths)

        cluster_labels = rank_groups_by_weight(sizes, min_size)
        is_core = mean_distances <= radii[community_labels]
        labels = np.where(is_core, cluster_labels[community_labels], -1)
        by_label = np.argsort(cluster_labels[:-1])
        cluster_radii = radii[by_label[cluster_labels[by_label] >= 0]]

        centrality = np.exp(-np.maximum(log_distances - lower[community_labels], 0))
        probability = np.minimum(self.compute_within_cluster_probability(community_labels), 1)
        return CoreSamples(labels, cluster_radii, probability * centrality)

    def _compute_mean_neighbor_distances(self) -> np.ndarray:
        """Compute each sample's mean distance to its nearest neighbors, as a positive number.

        For duplicates, it is at least half the distance to the nearest sample that differs.
        """
        n_neighbors = min(_N_OUTLIER_NEIGHBORS, len(self.distances) - 1)
        nearest = np.partition(self.distances, n_neighbors, axis=1)[:, : n_neighbors + 1]
        mean_distances = nearest.sum(axis=1, dtype=float) / max(n_neighbors, 1)
        is_distinct = self.distances > _DISTANCE_TOLERANCE
        separations = np.min(self.distances, axis=1, where=is_distinct, initial=np.inf)
        min_distances = np.where(separations < np.inf, separations / 2, _DISTANCE_TOLERANCE)
        return np.maximum(mean_distances, min_distances)


class SpectralEmbedding:
    """Normalized spectral clustering of the graph that ``build_graph`` returns on first use.

    One SVD of the sparse feature map serves every count up to ``max_clusters``. On 2,048 samples,
    one call of scikit-learn's ``spectral_clustering`` takes three times as long as 19 counts here.
    """

    def __init__(
        self, build_graph: Callable[[], IsolationGraph], max_clusters: int, rng: np.random.Generator
    ) -> None:
        self._build_graph = build_graph
        self._max_clusters = max_clusters
        self._seed = int(rng.integers(2**31))

    def find_communities(self, n_clusters: int) -> np.ndarray:
        """Return consecutive labels for at most ``n_clusters`` communities."""
        embedding = self._eigenvectors[:, :n_clusters]
        norms = np.linalg.norm(embedding, axis=1, keepdims=True)
        return _cluster_embedding(embedding / np.maximum(norms, np.finfo(np.float32).tiny))

    @cached_property
    def _eigenvectors(self) -> np.ndarray:
        """The leading eigenvectors of the transition matrix, as columns."""
        eigenvectors, _, _ = randomized_svd(
            self._build_graph().feature_map,
            self._max_clusters,
            n_oversamples=_SVD_OVERSAMPLES,
            n_iter=_SVD_POWER_ITERATIONS,
            transpose=False,
            random_state=self._seed,
        )
        return eigenvectors


def compute_silhouette(distances: np.ndarray, labels: np.ndarray) -> float:
    """Compute the mean silhouette coefficient, for labels 0 to n_clusters - 1 that all occur.

    On 2,048 samples, scikit-learn's ``silhouette_score`` takes seven times as long, which would
    make a fit of ``MassClusterer`` 70% slower.
    """
    sizes = np.bincount(labels)
    sample_indices = np.arange(len(labels))
    distance_sums = distances @ _encode_one_hot(labels)
    within = distance_sums[sample_indices, labels] / np.maximum(sizes[labels] - 1, 1)
    distance_sums[sample_indices, labels] = np.inf
    between = (distance_sums / sizes).min(axis=1)
    silhouettes = (between - within) / np.maximum(np.maximum(within, between), np.finfo(float).tiny)
    return float(np.mean(np.where(sizes[labels] > 1, silhouettes, 0)))


def _encode_one_hot(labels: np.ndarray) -> np.ndarray:
    return np.equal.outer(labels, np.arange(labels.max() + 1)).astype(np.float32)


def _build_feature_map(regions: np.ndarray, n_partitions: int) -> sparse.csr_array:
    """Build the matrix with 1 / sqrt(region size * n_partitions) at each sample's regions.

    ``regions`` is the flattened array of region indices, of shape (n_samples, n_partitions).
    """
    values = (np.bincount(regions)[regions] * n_partitions) ** -0.5
    row_starts = np.arange(0, len(regions) + 1, n_partitions, dtype=np.int32)
    return sparse.csr_array((values.astype(np.float32), regions, row_starts))


def _cluster_embedding(embedding: np.ndarray) -> np.ndarray:
    """Run k-means on unit vectors with one cluster per dimension, and return consecutive labels.

    The initial centers are the most nearly orthogonal rows, as a pivoted QR decomposition finds.
    """
    n_clusters = embedding.shape[1]
    _, pivots = linalg.qr(embedding.T, pivoting=True, mode="r", check_finite=False)
    _, labels = run_kmeans(embedding, embedding[pivots[:n_clusters]], _MAX_K_MEANS_ITERATIONS)
    return labels


@kernel
def _find_nearest_centers(
    distances: np.ndarray, center_indices: np.ndarray, out: np.ndarray
) -> None:
    """Write the index in center_indices of each sample's nearest center to out.

    Parameters
    ----------
    distances : ndarray of shape (n_samples, n_samples), dtype=float32
    center_indices : ndarray of shape (n_centers,), dtype=int64
        The samples that serve as centers. The first one wins a tie.
    out : ndarray of shape (n_samples,), dtype=int32
        Filled with zeros.
    """
    min_distances = distances[center_indices[0]].copy()
    for center in range(1, len(center_indices)):
        center_distances = distances[center_indices[center]]
        for sample in range(len(out)):
            is_nearer = center_distances[sample] < min_distances[sample]
            out[sample] = center if is_nearer else out[sample]
            min_distances[sample] = min(center_distances[sample], min_distances[sample])
