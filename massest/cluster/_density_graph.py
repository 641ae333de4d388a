"""The k-nearest-neighbor graph of a sample, with a log density for each node and each edge."""

import math
from typing import Any, NamedTuple

import numpy as np

from massest._neighbors._space import MetricSpace
from massest._utils._jit import kernel
from massest._utils._parallel import Runner

# The number of neighbors is _NEIGHBOR_FACTOR * n_samples ** _NEIGHBOR_EXPONENT, up to
# MAX_NEIGHBORS. More neighbors lower the variance of the density, and smooth narrow saddles away.
_NEIGHBOR_FACTOR = 6
_NEIGHBOR_EXPONENT = 0.2
MAX_NEIGHBORS = 32
# The first estimate of the dimension uses only this many neighbors, which rarely span two clusters.
_N_PILOT_NEIGHBORS = 5
# The penalty for few shared neighbors is 0 in two dimensions, and nears its full value this fast.
_FADE_IN_EXPONENT = 3.0
# An edge is penalized if its ball, enlarged by this factor, has more volume than the ball whose
# radius is the mean neighbor distance.
_EDGE_VOLUME_FACTOR = 2.0
# Other edges get this fraction of the (negative) penalty, which breaks ties in favor of short ones.
_TIE_BREAKING_FRACTION = 1e-6


class DensityGraph(NamedTuple):
    """A k-nearest-neighbor graph with density estimates.

    Attributes
    ----------
    log_density : ndarray of shape (n_samples,)
        The log density at each sample, up to an additive constant.
    mean_distance : ndarray of shape (n_samples,)
        The mean distance from each sample to its neighbors.
    nearest_distance : ndarray of shape (n_samples,)
        The distance from each sample to its nearest neighbor.
    neighbors : ndarray of shape (n_samples, n_neighbors + 1)
        The indices of each sample and its nearest neighbors.
    edges : ndarray of shape (n_edges, 2)
        The sample indices of each edge, by descending ``edge_log_density``.
    edge_log_density : ndarray of shape (n_edges,)
        The density threshold at which each edge connects its samples.
    n_neighbors : int
        The number of neighbors behind each density estimate.
    dimension : float
        The intrinsic dimension of the samples.
    """

    log_density: np.ndarray
    mean_distance: np.ndarray
    nearest_distance: np.ndarray
    neighbors: np.ndarray
    edges: np.ndarray
    edge_log_density: np.ndarray
    n_neighbors: int
    dimension: float


def build_density_graph(
    space: MetricSpace,
    X: Any,
    row_indices: np.ndarray,
    mass: np.ndarray,
    min_mass: float,
    runner: Runner,
) -> DensityGraph:
    """Build the k-nearest-neighbor graph of X, and estimate the density at its nodes and edges.

    The estimate is ``log_density = log(mass) - dimension * log(mean neighbor distance)``.

    Parameters
    ----------
    space : Space
    X : ndarray or sparse matrix of shape (n_samples, n_features)
        At least three distinct rows, embedded in ``space``.
    row_indices : ndarray of shape (n_samples,)
        Their indices in the training data, which a precomputed metric needs.
    mass : ndarray of shape (n_samples,)
        Positive sample weights.
    min_mass : float
        The minimum mass of a cluster.
    runner : Runner
    """
    n_samples, n_features = X.shape
    target_n_neighbors = _NEIGHBOR_FACTOR * n_samples**_NEIGHBOR_EXPONENT
    n_neighbors = min(int(target_n_neighbors), MAX_NEIGHBORS, max(n_samples // 3, 2))
    # The first column of neighbors is the sample itself.
    distances, neighbors = space.build_nearest_index(X, row_indices, None).query_nearest(
        X, n_neighbors + 1, runner
    )
    distances = _check_distances(distances[:, 1:])
    log_distances = np.log(distances)
    neighbor_counts = _count_neighbors_before_jump(
        log_distances, neighbors, mass, min_mass, n_features
    )
    dimension = _estimate_intrinsic_dimension(log_distances, neighbor_counts, n_features)

    # In high dimensions, that many neighbors would span a whole cluster and smooth its saddle away.
    target_n_neighbors /= (dimension / 2) ** _NEIGHBOR_EXPONENT
    n_neighbors = min(n_neighbors, max(int(target_n_neighbors), 2))
    distances = distances[:, :n_neighbors]
    log_distances = log_distances[:, :n_neighbors]
    neighbors = np.ascontiguousarray(neighbors[:, : n_neighbors + 1])
    neighbor_counts = np.minimum(neighbor_counts, n_neighbors)
    is_counted = np.arange(n_neighbors) < neighbor_counts[:, None]

    # At a uniform density, the distance to the m-th neighbor grows as m ** (1 / dimension). This
    # extrapolates the mean distance of a truncated neighborhood to that of a complete one.
    expected_sums = np.cumsum(np.arange(1, n_neighbors + 1) ** (1 / dimension))
    sum_to_mean = expected_sums[-1] / n_neighbors / expected_sums
    mean_distance = np.sum(distances, axis=1, where=is_counted) * sum_to_mean[neighbor_counts - 1]
    log_mean_distance = np.log(mean_distance)

    log_mass = np.log(mass)
    smoothed_log_mass = log_mass
    if np.ptp(mass):  # The geometric mean keeps one heavy sample from making a mode around itself.
        neighbor_log_mass = np.sum(log_mass[neighbors[:, 1:]], axis=1, where=is_counted)
        smoothed_log_mass = (log_mass + neighbor_log_mass) / (neighbor_counts + 1)
    log_density = smoothed_log_mass - dimension * log_mean_distance

    edge_counts = np.minimum(neighbor_counts, max(n_neighbors // 2, 2))
    edges, edge_log_density = _build_edges(
        log_distances, neighbors, edge_counts, log_density, log_mean_distance, dimension
    )
    return DensityGraph(
        log_density=log_density,
        mean_distance=mean_distance,
        nearest_distance=distances[:, 0],
        neighbors=neighbors,
        edges=edges,
        edge_log_density=edge_log_density,
        n_neighbors=n_neighbors,
        dimension=dimension,
    )


def _check_distances(distances: np.ndarray) -> np.ndarray:
    """Raise if a neighbor distance is not finite, and replace zeros by the smallest other one."""
    if not np.isfinite(distances).all():
        raise ValueError(
            f"eps='auto' needs a finite distance from each row to its {distances.shape[1]} nearest "
            "neighbors. Store more distances in a sparse precomputed matrix, remove extreme "
            "values, or give eps a number."
        )
    if distances.all():
        return distances
    return np.maximum(distances, distances[distances > 0].min(initial=1.0))


def _count_neighbors_before_jump(
    log_distances: np.ndarray,
    neighbors: np.ndarray,
    mass: np.ndarray,
    min_mass: float,
    n_features: int,
) -> np.ndarray:
    """Count each sample's neighbors up to the first significant jump in their distances.

    At a uniform density, ``m * dimension * (log d[m + 1] - log d[m])`` has a standard exponential
    distribution. A jump is significant if that exceeds the Bonferroni threshold
    ``log(n_samples * n_neighbors ** 2)``, and the samples before it have at least ``min_mass``.
    """
    n_samples, n_neighbors = log_distances.shape
    pilot_counts = np.full(n_samples, min(_N_PILOT_NEIGHBORS, n_neighbors))
    dimension = _estimate_intrinsic_dimension(log_distances, pilot_counts, n_features)
    threshold = math.log(n_samples * n_neighbors**2)
    is_jump = np.diff(log_distances) > threshold / (dimension * np.arange(1, n_neighbors))

    candidates = np.flatnonzero(is_jump.any(axis=1))
    enclosed_mass = np.cumsum(mass[neighbors[candidates]], axis=1)[:, 1:-1]
    is_jump = is_jump[candidates] & (enclosed_mass >= min_mass)
    counts = np.full(n_samples, n_neighbors)
    counts[candidates] = np.where(is_jump.any(axis=1), is_jump.argmax(axis=1) + 1, n_neighbors)
    return counts


def _estimate_intrinsic_dimension(
    log_distances: np.ndarray, neighbor_counts: np.ndarray, n_features: int
) -> float:
    """Estimate the intrinsic dimension by maximum likelihood, between 1 and ``n_features``.

    This is the Levina-Bickel estimator, ``1 / mean_j log(d[k] / d[j])`` over ``j < k``, with the
    median taken over the samples. ``neighbor_counts`` has each sample's ``k``.
    """
    sample_indices = np.arange(len(log_distances))
    n_inner = np.maximum(neighbor_counts, 2) - 1
    outermost = log_distances[sample_indices, n_inner]
    cumulative_sums = np.cumsum(log_distances[:, : n_inner.max() + 1], axis=1)
    inner_mean = (cumulative_sums[sample_indices, n_inner] - outermost) / n_inner
    inverse_dimension = float(np.median(outermost - inner_mean))
    return max(1 / max(inverse_dimension, 1 / n_features), 1.0)


def _build_edges(
    log_distances: np.ndarray,
    neighbors: np.ndarray,
    edge_counts: np.ndarray,
    log_density: np.ndarray,
    log_mean_distance: np.ndarray,
    dimension: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Connect each sample to its ``edge_counts`` nearest neighbors.

    Return the edges and their log densities, in descending order of those. An edge has the lower
    log density of its two ends, less penalties for its length and for few shared neighbors.
    """
    sample_indices = np.arange(len(log_distances))
    max_edges = edge_counts.max()
    targets = np.ascontiguousarray(neighbors[:, 1 : max_edges + 1])
    log_lengths = log_distances[:, :max_edges]
    longest_edges = log_distances[sample_indices, edge_counts - 1]
    is_duplicate = (targets < sample_indices[:, None]) & (log_lengths < longest_edges[targets])
    flat_indices = np.flatnonzero((np.arange(max_edges) < edge_counts[:, None]) & ~is_duplicate)
    sources = flat_indices // max_edges
    targets = targets.take(flat_indices)

    # A long edge crosses empty space that the density at its ends is too smooth to show.
    log_radius = np.maximum(log_mean_distance[sources], log_mean_distance[targets])
    log_volume_ratio = dimension * (log_lengths.take(flat_indices) - log_radius)
    log_volume_ratio += math.log(_EDGE_VOLUME_FACTOR)
    length_penalty = np.maximum(log_volume_ratio, _TIE_BREAKING_FRACTION * log_volume_ratio)
    edge_log_density = np.minimum(log_density[sources], log_density[targets]) - length_penalty

    if dimension > 2:
        # Distances concentrate in high dimensions, so length no longer reveals an edge between two
        # clusters. Its ends still share unusually few neighbors. The penalty applies to each end.
        shared_counts = np.empty(len(sources))
        marks = np.full(len(sample_indices), -1)
        _count_shared_neighbors(neighbors, sources, targets, marks, shared_counts)
        log_deficit = np.maximum(np.log(np.median(shared_counts) / shared_counts), 0)
        fade_in = 1 - (2 / dimension) ** _FADE_IN_EXPONENT
        edge_log_density -= 2 * log_deficit * fade_in

    order = np.argsort(-edge_log_density)
    return np.column_stack([sources[order], targets[order]]), edge_log_density[order]


@kernel(allocates=False)
def _count_shared_neighbors(
    neighbors: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    marks: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the number of neighbors that the two ends of each edge share, at least 1, to out.

    Parameters
    ----------
    neighbors : ndarray of shape (n_samples, n_neighbors + 1), dtype=intp
        The indices of each sample's neighbors, itself included.
    sources, targets : ndarray of shape (n_edges,), dtype=intp
        The ends of the edges, sorted by source.
    marks : ndarray of shape (n_samples,), dtype=intp
        A buffer filled with -1. It records the latest source that has each sample as a neighbor.
    out : ndarray of shape (n_edges,), dtype=float64
    """
    for edge in range(len(sources)):
        source = sources[edge]
        if edge == 0 or source != sources[edge - 1]:
            for neighbor in neighbors[source]:
                marks[neighbor] = source
        count = 0
        for neighbor in neighbors[targets[edge]]:
            count += marks[neighbor] == source
        out[edge] = max(count, 1)
