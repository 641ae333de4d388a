"""The adjusted Rand index, for labelings that contain noise."""

import numpy as np


def compute_adjusted_rand_index(
    reference_labels: np.ndarray, labels: np.ndarray, split_weight: float = 0.5
) -> float:
    """Compute the adjusted Rand index of two labelings of the same samples, clipped below at 0.

    With ``r``, ``c`` and ``b`` the numbers of sample pairs that share a cluster in
    ``reference_labels``, in ``labels`` and in both, and ``e = r * c / n_pairs``, the index is
    ``(b - e) / (split_weight * r + (1 - split_weight) * c - e)``. Each noise sample (-1) counts as
    a cluster of its own.

    A ``split_weight`` of 0.5 gives the usual, symmetric index. At 0, splitting a reference cluster
    costs nothing, and only merging two lowers the index. scikit-learn's ``adjusted_rand_score`` has
    neither this weight nor a notion of noise.
    """
    is_clustered = (reference_labels >= 0) & (labels >= 0)
    if not is_clustered.any():
        return 0.0
    joint_labels = reference_labels.astype(np.int64) * (int(labels.max()) + 1) + labels
    n_joint_pairs = _count_pairs_within_clusters(joint_labels[is_clustered])
    n_reference_pairs = _count_pairs_within_clusters(reference_labels[reference_labels >= 0])
    n_cluster_pairs = _count_pairs_within_clusters(labels[labels >= 0])
    n_pairs = max(len(labels) * (len(labels) - 1), 1)
    expected_pairs = n_reference_pairs * n_cluster_pairs / n_pairs
    max_pairs = split_weight * n_reference_pairs + (1 - split_weight) * n_cluster_pairs
    return max(n_joint_pairs - expected_pairs, 0) / (max_pairs - expected_pairs or 1)


def _count_pairs_within_clusters(labels: np.ndarray) -> float:
    """Count the ordered pairs of different samples that have the same label."""
    cluster_sizes = np.unique(labels, return_counts=True)[1]
    return float(np.sum(cluster_sizes * (cluster_sizes - 1)))
