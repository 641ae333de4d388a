"""DBSCAN at every quantized value of eps at once, from one minimum spanning tree.

A dissimilarity d in [0, 1] is stored in one byte, as ``ceil(d * MAX_DISTANCE)``. As in HDBSCAN, the
tree spans the mutual reachability distances ``max(d(a, b), core(a), core(b))``.
"""

from typing import NamedTuple, Self

import numpy as np

from massest._neighbors._graph import (
    compute_coverage,
    compute_expected_coverage,
    compute_modularity,
)
from massest._utils._jit import kernel
from massest._utils._parallel import Runner

# The largest quantized distance. It also marks a distance that no eps reaches.
MAX_DISTANCE = 255
# Ctrl-C takes effect between two chunks of this many rows.
ROWS_PER_CHUNK = 256

# Automatic eps is evaluated on a nearest-neighbor graph of at most this many rows, in which each
# row has edges to this fraction of the others, and to at least _MIN_NEIGHBORS.
_MAX_GRAPH_ROWS = 500
_NEIGHBOR_FRACTION = 0.03
_MIN_NEIGHBORS = 4
# Clusters must stay separate when eps grows by this factor. A larger one merges close clusters.
_STABILITY_FACTOR = 1.1
# A larger exponent favors fewer clusters, with fewer edges between them.
_CUT_PENALTY = 6
# Below this modularity the data is taken to be one cluster. Then eps is the smallest value at which
# the expected coverage reaches this fraction of its maximum.
_MIN_MODULARITY = 0.1
_SINGLE_CLUSTER_COVERAGE = 0.9


class ReachabilityTree(NamedTuple):
    """The minimum spanning tree from which the DBSCAN clusters at any quantized eps follow.

    Every field has shape (n_samples,). Distances are uint8, and row indices are int32.

    Attributes
    ----------
    core_distances : ndarray
        The smallest eps at which each row is a core row.
    parents, parent_distances : ndarray
        Each row's parent in the tree, and their mutual reachability distance.
    nearest_cores, reachability_distances : ndarray
        The first core row to have each row within eps as eps grows, and the eps at which it does.
    """

    core_distances: np.ndarray
    parents: np.ndarray
    parent_distances: np.ndarray
    nearest_cores: np.ndarray
    reachability_distances: np.ndarray

    @classmethod
    def build(cls, distances: np.ndarray, core_distances: np.ndarray, verbose: int) -> Self:
        """Build the tree by Prim's algorithm, from a square matrix of quantized distances."""
        n_samples = len(core_distances)
        tree = cls(
            core_distances=core_distances,
            parents=np.arange(n_samples, dtype=np.int32),
            parent_distances=np.full(n_samples, MAX_DISTANCE, dtype=np.uint8),
            nearest_cores=np.arange(n_samples, dtype=np.int32),
            reachability_distances=np.full(n_samples, MAX_DISTANCE, dtype=np.uint8),
        )
        is_in_tree = np.zeros(n_samples, dtype=np.uint8)

        def add_chunk(start: int, stop: int) -> None:
            _add_rows_by_prim(distances, *tree, is_in_tree, stop - start)

        Runner(verbose=verbose).map_chunks(add_chunk, n_samples, ROWS_PER_CHUNK, "Linking")
        return tree

    def find_clusters(self, quantized_eps: int) -> np.ndarray:
        """Return a representative row index for each row's DBSCAN cluster, or -1 for noise."""
        rows = np.arange(len(self.parents))
        roots = np.where(self.parent_distances <= quantized_eps, self.parents, rows)
        # Pointer jumping doubles the distance covered toward the root in each iteration.
        for _ in range(len(roots).bit_length()):
            roots = roots[roots]
        return np.where(self.reachability_distances <= quantized_eps, roots[self.nearest_cores], -1)


def select_quantized_eps(
    tree: ReachabilityTree, distances: np.ndarray, rng: np.random.Generator
) -> int:
    """Select the quantized eps whose clusters have the highest modularity on a k-NN graph.

    The expected coverage is taken at ``1.1 * eps``, and edges between clusters are penalized.
    Otherwise the fragments of one cluster would win just before they merge. The result is the
    geometric mean of the best eps and ``1.1 * eps``.
    """
    # Edges between duplicate rows carry no information, so each set of duplicates is one node.
    unique_rows = np.unique(distances.argmin(axis=1))
    sources, targets = _sample_neighbor_edges(distances, unique_rows, rng)
    coverage, uncut_fraction, expected_coverage = np.zeros((3, MAX_DISTANCE))
    change_points = np.unique(np.hstack([tree.parent_distances, tree.reachability_distances]))
    for eps in change_points[change_points < MAX_DISTANCE]:
        labels = tree.find_clusters(eps)
        coverage[eps:], uncut_fraction[eps:] = compute_coverage(labels[sources], labels[targets])
        expected_coverage[eps:] = compute_expected_coverage(labels[unique_rows])

    larger_eps = np.ceil(_STABILITY_FACTOR * np.arange(MAX_DISTANCE)).astype(int)
    modularity = compute_modularity(
        coverage, expected_coverage.take(larger_eps, mode="clip"), uncut_fraction, _CUT_PENALTY
    )
    if modularity.max() < _MIN_MODULARITY:
        min_coverage = _SINGLE_CLUSTER_COVERAGE * expected_coverage.max()
        return int(np.argmax(expected_coverage >= min_coverage))
    return min(int(modularity.argmax() * _STABILITY_FACTOR**0.5), MAX_DISTANCE - 1)


def _sample_neighbor_edges(
    distances: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Build the k-NN graph of a sample of ``rows``, with ties; return its sources and targets."""
    rows = rng.permutation(rows)[:_MAX_GRAPH_ROWS]
    sample_distances = distances[np.ix_(rows, rows)]
    n_neighbors = min(max(_MIN_NEIGHBORS, int(_NEIGHBOR_FRACTION * len(rows))), len(rows) - 1)
    is_edge = sample_distances <= np.sort(sample_distances)[:, n_neighbors, None]
    np.fill_diagonal(is_edge, False)
    sources, targets = np.nonzero(is_edge)
    return rows[sources], rows[targets]


@kernel
def compute_core_distances(
    distances: np.ndarray, min_samples: int, histogram: np.ndarray, out: np.ndarray
) -> None:
    """Write the ``min_samples``-th smallest distance of each row to ``out``, by counting.

    Parameters
    ----------
    distances : ndarray of shape (n_rows, n_samples), dtype=uint8
    min_samples : int
        If it exceeds n_samples, the result is ``MAX_DISTANCE``.
    histogram : ndarray of shape (MAX_DISTANCE + 1,), dtype=int64
        Scratch space.
    out : ndarray of shape (n_rows,), dtype=uint8
    """
    for row in range(len(distances)):
        for distance in range(len(histogram)):
            histogram[distance] = 0
        for other in range(distances.shape[1]):
            histogram[distances[row, other]] += 1
        distance = 0
        n_neighbors = histogram[0]
        while n_neighbors < min_samples and distance < MAX_DISTANCE:
            distance += 1
            n_neighbors += histogram[distance]
        out[row] = distance


@kernel
def _add_rows_by_prim(
    distances: np.ndarray,
    core_distances: np.ndarray,
    parents: np.ndarray,
    parent_distances: np.ndarray,
    nearest_cores: np.ndarray,
    reachability_distances: np.ndarray,
    is_in_tree: np.ndarray,
    n_rows: int,
) -> None:
    """Add the next ``n_rows`` rows to the minimum spanning tree, by Prim's algorithm.

    Parameters
    ----------
    distances : ndarray of shape (n_samples, n_samples), dtype=uint8
    core_distances, parents, parent_distances, nearest_cores, reachability_distances : ndarray
        The fields of ``ReachabilityTree``. All but the first are updated in place.
    is_in_tree : ndarray of shape (n_samples,), dtype=uint8
        1 for the rows that have been added. Updated in place.
    n_rows : int
    """
    # A row that is in the tree already gets this penalty, so it is never selected again.
    in_tree_penalty = MAX_DISTANCE + 1
    for _ in range(n_rows):
        row = 0
        min_cost = in_tree_penalty
        for other in range(len(core_distances)):
            cost = parent_distances[other] + in_tree_penalty * is_in_tree[other]
            if cost < min_cost:
                row = other
                min_cost = cost
        is_in_tree[row] = 1

        core_distance = core_distances[row]
        for other in range(len(core_distances)):
            reachability = max(distances[row, other], core_distance)
            if reachability < reachability_distances[other]:
                reachability_distances[other] = reachability
                nearest_cores[other] = row
            mutual_reachability = max(reachability, core_distances[other])
            if mutual_reachability < parent_distances[other] and not is_in_tree[other]:
                parent_distances[other] = mutual_reachability
                parents[other] = row
