"""Slow, literal implementations of the local outlier factor and of DEMass-LOF."""

import numpy as np
from scipy.spatial.distance import cdist


def compute_outlier_factors(X, n_neighbors, queries=None):
    """Compute the local outlier factor of each query or, by default, of each training sample.

    A k-distance of 0 is replaced by the distance to the k-th sample that is no duplicate, times
    ``min(1, n_others / n_duplicates)``.
    """
    training_distances = cdist(X, X)
    np.fill_diagonal(training_distances, np.inf)
    k_distances = np.sort(training_distances)[:, n_neighbors - 1]
    for i in np.flatnonzero(k_distances == 0):
        distances = training_distances[i]
        other_distances = np.sort(distances[(distances > 0) & np.isfinite(distances)])
        n_others = len(other_distances)
        n_duplicates = len(X) - n_others
        k_distances[i] = other_distances[:n_neighbors][-1] * min(1, n_others / n_duplicates)

    def find_neighbors(distances):
        return np.argsort(distances, kind="stable")[:n_neighbors]

    def compute_density(distances):
        neighbors = find_neighbors(distances)
        return 1 / np.maximum(distances[neighbors], k_distances[neighbors]).mean()

    densities = np.array([compute_density(distances) for distances in training_distances])
    query_distances = training_distances if queries is None else cdist(queries, X)
    return np.array(
        [
            densities[find_neighbors(distances)].mean() / compute_density(distances)
            for distances in query_distances
        ]
    )


def compute_demass_factor(trees, counts, sample):
    """Compute the geometric mean, over the trees, of the parent's density over the leaf's."""
    ratios = []
    for node in trees.roots:
        while trees.left_child[node] != node:
            parent = node
            goes_right = sample[trees.feature[node]] >= trees.threshold[node]
            node = trees.left_child[node] + goes_right
        ratios.append((counts[parent] / 2 + 0.5) / (counts[node] + 0.5))
    return np.exp(np.mean(np.log(ratios)))
