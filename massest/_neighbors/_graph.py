"""Modularity of a clustering on a neighbor graph.

The modularity of Newman and Girvan is ``coverage - expected_coverage``, where the coverage is the
fraction of the edge weight that lies within clusters. In the graphs of this package every node has
about the same degree, so the expected coverage depends on the cluster sizes alone.
"""

from typing import TypeVar

import numpy as np

FloatOrArray = TypeVar("FloatOrArray", float, np.ndarray)


def compute_coverage(source_labels: np.ndarray, target_labels: np.ndarray) -> tuple[float, float]:
    """Compute the fraction of the edges that lie within a cluster, with and without noise.

    Parameters
    ----------
    source_labels, target_labels : ndarray of shape (n_edges,), dtype=int
        The cluster label at each end of each edge, or -1 for noise.

    Returns
    -------
    coverage : float
        The edges within a cluster, as a fraction of all edges.
    uncut_fraction : float
        The same edges, as a fraction of the edges that have no noise at either end.
    """
    is_clustered = (source_labels >= 0) & (target_labels >= 0)
    n_clustered = int(np.count_nonzero(is_clustered))
    n_within = int(np.count_nonzero(is_clustered & (source_labels == target_labels)))
    return n_within / max(is_clustered.size, 1), n_within / max(n_clustered, 1)


def compute_expected_coverage(labels: np.ndarray) -> float:
    """Compute the probability that a random edge lies within a cluster: sum_c (n_c / n) ** 2.

    ``labels`` has the cluster of each node. Noise (-1) counts towards n, but is not a cluster.
    """
    cluster_fractions = np.bincount(labels + 1)[1:] / len(labels)
    return float(np.sum(cluster_fractions**2))


def compute_modularity(
    coverage: FloatOrArray,
    expected_coverage: FloatOrArray,
    uncut_fraction: FloatOrArray | float = 1.0,
    cut_penalty: int = 0,
) -> FloatOrArray:
    """Compute max(coverage - expected_coverage, 0) * uncut_fraction ** cut_penalty, elementwise.

    The terms come from ``compute_coverage`` and ``compute_expected_coverage``. Plain modularity
    (``cut_penalty=0``) rewards cutting an elongated cluster into pieces; a positive
    ``cut_penalty`` discounts it for the edges that run between two clusters.
    """
    return np.maximum(coverage - expected_coverage, 0) * uncut_fraction**cut_penalty
