"""Form clusters by merging the dense regions of random partitions that share a sample.

DEMass-DBSCAN, MassTER and LiNearN-Cluster differ only in their regions, and in which are dense.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from massest._neighbors._graph import compute_expected_coverage
from massest._neighbors._union_find import compress_paths, rank_groups_by_weight, union_sets
from massest._partitions._partition import Partition
from massest._utils._jit import kernel
from massest._utils._parallel import Runner
from massest._utils._serialization import stored
from massest.cluster._rand_index import compute_adjusted_rand_index

# The region look-ups in a chunk. Ctrl-C takes effect only between two chunks.
_CHUNK_LOOKUPS = 2**21
# A look-up counts once more for each so many features.
_FEATURES_PER_LOOKUP = 16
_MIN_STABILITY = 0.35


@stored("merged regions")
@dataclass(frozen=True)
class MergedRegions:
    """A partition, and in ``labels`` (int32) the cluster of each of its regions, or -1."""

    partition: Partition
    labels: np.ndarray

    def predict(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the lowest cluster label among each sample's regions, or -1 if they have none."""
        labels = self.labels.take(self.partition.apply(X_transposed))
        # As an unsigned integer, -1 is larger than every label.
        return labels.view(np.uint32).min(axis=0).view(np.int32).astype(np.intp)


class RegionClustering(NamedTuple):
    """The merged regions, and the label that they give each training sample."""

    regions: MergedRegions
    labels: np.ndarray


def compute_chunk_size(partition: Partition, n_features: int) -> int:
    """Compute the number of samples to look up in ``partition`` at a time."""
    lookups_per_sample = partition.n_estimators * (1 + n_features // _FEATURES_PER_LOOKUP)
    return max(1, _CHUNK_LOOKUPS // lookups_per_sample)


def merge_dense_regions(
    partition: Partition,
    is_dense: np.ndarray,
    X_transposed: np.ndarray,
    weights: np.ndarray,
    min_mass: float,
    runner: Runner,
) -> RegionClustering:
    """Find the connected components of the dense regions, where a shared sample connects two.

    Components are labeled by descending total weight, and those below ``min_mass`` are noise.

    Parameters
    ----------
    partition : Partition
    is_dense : ndarray of shape (n_regions,), dtype=bool
    X_transposed : ndarray of shape (n_features, n_samples)
    weights : ndarray of shape (n_samples,)
    min_mass : float
    runner : Runner
    """
    n_features, n_samples = X_transposed.shape
    parent = np.arange(len(is_dense), dtype=np.int32)
    representatives = np.full(n_samples, -1, dtype=np.int32)

    def merge_chunk(start: int, stop: int) -> None:
        regions = partition.apply(np.ascontiguousarray(X_transposed[:, start:stop]))
        _union_dense_regions(regions, is_dense, representatives[start:stop], parent)

    # The chunks share one union-find forest, so they run on one thread.
    serial_runner = replace(runner, n_jobs=1)
    chunk_size = compute_chunk_size(partition, n_features)
    serial_runner.map_chunks(merge_chunk, n_samples, chunk_size, "Merging regions")
    compress_paths(parent)
    is_covered = representatives >= 0
    roots = np.where(is_covered, parent[representatives], -1)
    component_mass = np.bincount(roots[is_covered], weights[is_covered], len(parent))
    root_labels = rank_groups_by_weight(component_mass, min_mass).astype(np.int32)
    return RegionClustering(MergedRegions(partition, root_labels[parent]), root_labels[roots])


def select_most_stable_clustering(candidates: Iterable[RegionClustering]) -> RegionClustering:
    """Select the candidate with the highest summed, discounted ARI to the adjacent scales.

    ``candidates`` must be sorted by scale. If every sum is below _MIN_STABILITY, return the
    candidate whose largest cluster (label 0) has the most samples.
    """
    clusterings = list(candidates)
    labelings = [clustering.labels for clustering in clusterings]
    adjacent_ari = [_compute_discounted_ari(*pair) for pair in pairwise(labelings)]
    stability = np.add([0, *adjacent_ari], [*adjacent_ari, 0])
    if stability.max() < _MIN_STABILITY:
        largest_cluster_sizes = [np.count_nonzero(labels == 0) for labels in labelings]
        return clusterings[np.argmax(largest_cluster_sizes)]
    return clusterings[stability.argmax()]


def _compute_discounted_ari(labels: np.ndarray, other_labels: np.ndarray) -> float:
    """Compute the adjusted Rand index, discounted for noise and for one dominant cluster.

    The factors are the fraction of the samples that are noise in neither labeling, and the square
    root of the fraction of the clustered pairs that lie in different clusters.
    """
    is_clustered = (labels >= 0) & (other_labels >= 0)
    if min(labels.max(), other_labels.max()) < 1 or not is_clustered.any():
        return 0.0
    within_pairs = max(compute_expected_coverage(labels), compute_expected_coverage(other_labels))
    clustered_pairs = max(np.mean(labels >= 0), np.mean(other_labels >= 0)) ** 2
    separated_fraction = 1 - within_pairs / clustered_pairs
    rand_index = compute_adjusted_rand_index(labels, other_labels)
    return float(rand_index * np.sqrt(separated_fraction) * is_clustered.mean())


@kernel(allocates=False)
def _union_dense_regions(
    regions: np.ndarray, is_dense: np.ndarray, representatives: np.ndarray, parent: np.ndarray
) -> None:
    """Merge, for each sample, all the dense regions that contain it.

    Parameters
    ----------
    regions : ndarray of shape (n_estimators, n_samples), dtype=int32
    is_dense : ndarray of shape (n_regions,), dtype=bool
    representatives : ndarray of shape (n_samples,), dtype=int32
        Filled with -1. Receives a region of each sample's component, if it is in a dense region.
    parent : ndarray of shape (n_regions,), dtype=int32
        The union-find forest of the regions, updated in place.
    """
    for estimator in range(len(regions)):
        for sample in range(len(representatives)):
            region = regions[estimator, sample]
            representative = representatives[sample]
            if is_dense[region]:
                if representative < 0:
                    representatives[sample] = parent[region]
                else:
                    representatives[sample] = union_sets(parent, region, representative)
