"""Merge the basins of a density graph until all adjacent clusters are separated.

The separation of two clusters compares the time that a random walk takes to cross their boundary
with the time that it would take to travel the same distance freely::

    separation = depth ** 0.35 * exp(depth) * crossing_time / distance ** 2
    crossing_time = n_neighbors * (n_a * n_b / (n_a + n_b)) / (cut_size + 1)

``depth`` is the log density of the lower mode minus that of the saddle. ``n_a`` and ``n_b`` count
the samples, and ``cut_size`` the pairs of mutual neighbors that have a sample in each cluster.
``distance`` is the mean number of hops from a sample to that boundary, summed over both clusters.
Two clusters that consist of ``n_basins`` basins stay apart if::

    separation > MIN_SEPARATION * min((n_basins - 1) ** 0.75, max_ratio ** 0.1)

The first term corrects for multiple comparisons, since an elongated cluster has many saddles by
chance. The second limits that correction where no split is much clearer: ``max_ratio`` is the
highest ``separation / MIN_SEPARATION`` before the correction, infinite for a disconnected graph.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from massest._utils._jit import kernel
from massest.cluster._basins import Basins
from massest.cluster._density_graph import DensityGraph

# A lower value splits more clusters that touch, and also more elongated ones by chance.
MIN_SEPARATION = 0.65
# This power of the depth takes the separation to 0 where the density has no dip at all.
_DEPTH_EXPONENT = 0.35
# Higher exponents split fewer elongated clusters, and merge more elongated ones that touch.
_MULTIPLICITY_EXPONENT = 0.75
_MAX_RATIO_EXPONENT = 0.1
# The distance is capped at this many hops. That bounds the time of each search, and keeps a vast
# background from absorbing the small clusters in it.
MAX_DISTANCE = 64.0
# The threshold on the log separation rises in steps, so that the least separated clusters merge
# first. It starts this many steps below log(MIN_SEPARATION).
_N_LOWER_STEPS = 4
_THRESHOLD_STEP = 0.5
# With this tolerance, a search that stops early gives a separation strictly below the threshold.
_LOG_TOLERANCE = 1e-9


@dataclass
class _Cluster:
    """A union of basins.

    Attributes
    ----------
    basins : list of int
    n_samples : int
    mode_log_density : float
        That of its densest basin.
    saddle_edges : dict
        For the label of each adjacent cluster, the index of the densest graph edge to it.
    """

    basins: list[int]
    n_samples: int
    mode_log_density: float
    saddle_edges: dict[int, int] = field(default_factory=dict)


class BasinMerger:
    """Agglomerative clustering of basins by their separation. A cluster's label is a basin's."""

    def __init__(self, graph: DensityGraph, basins: Basins) -> None:
        self._graph = graph
        self._sample_labels = basins.labels.copy()
        sizes = np.bincount(basins.labels)
        self._basin_samples = np.split(np.argsort(basins.labels), np.cumsum(sizes)[:-1])
        self._basin_labels = list(range(len(sizes)))
        self._clusters = {
            basin: _Cluster([basin], int(sizes[basin]), float(basins.mode_log_density[basin]))
            for basin in self._basin_labels
        }
        label_pairs = basins.labels[graph.edges[basins.saddle_edges]].tolist()
        for edge, (a, b) in zip(basins.saddle_edges.tolist(), label_pairs, strict=True):
            self._clusters[a].saddle_edges[b] = edge
            self._clusters[b].saddle_edges[a] = edge
        # Isolated basins without a mode become noise, so they do not count as clusters.
        self._n_clusters = int(np.count_nonzero(basins.mode_log_density > -np.inf))
        self._separation_cache: dict[tuple[int, ...], float] = {}
        self._queue = np.empty(len(basins.labels), dtype=np.intp)
        self._is_visited = np.zeros(len(basins.labels), dtype=bool)

    def merge_until_separated(self) -> np.ndarray:
        """Merge until the criterion in the module docstring holds; return each sample's cluster."""
        log_min_separation = math.log(MIN_SEPARATION)
        for step in range(-_N_LOWER_STEPS, 1):
            self._merge_pairs_below(log_min_separation + step * _THRESHOLD_STEP)
        log_max_ratio = self._compute_max_log_separation() - log_min_separation
        self._merge_pairs_below(log_min_separation, _MAX_RATIO_EXPONENT * log_max_ratio)
        return np.unique(self._sample_labels, return_inverse=True)[1]

    def merge_to_count(self, n_clusters: int) -> np.ndarray:
        """Merge the least separated clusters until n_clusters remain; return each sample's cluster.

        More remain if the graph has more connected components, and fewer if it has fewer basins.
        """
        threshold = math.log(MIN_SEPARATION) - _N_LOWER_STEPS * _THRESHOLD_STEP
        while self._n_clusters > n_clusters and self._list_adjacent_pairs():
            self._merge_pairs_below(threshold, min_clusters=n_clusters)
            threshold += _THRESHOLD_STEP
        return np.unique(self._sample_labels, return_inverse=True)[1]

    def compute_log_separation(self, a: int, b: int, threshold: float = -math.inf) -> float:
        """Compute the log separation of two adjacent clusters, as the module docstring defines it.

        If it is at most ``threshold``, the result may be any value that is at most ``threshold``.
        """
        if self._clusters[a].n_samples > self._clusters[b].n_samples:
            a, b = b, a
        smaller = self._clusters[a]
        larger = self._clusters[b]
        # A cluster changes only by growing, so its label and size identify it.
        key = (a, b, smaller.n_samples, larger.n_samples)
        if key in self._separation_cache:
            return self._separation_cache[key]

        graph = self._graph
        samples = np.concatenate([self._basin_samples[basin] for basin in smaller.basins])
        saddle_samples = graph.edges[smaller.saddle_edges[b]]
        self._queue[:2] = saddle_samples
        self._is_visited[saddle_samples] = True
        search_arrays = (graph.neighbors, self._sample_labels, self._is_visited, self._queue)
        cut_size, n_queued = _enqueue_boundary(*search_arrays, samples, b)

        reduced_size = 1 / (1 / smaller.n_samples + 1 / larger.n_samples)
        crossing_time = graph.n_neighbors * reduced_size / (cut_size + 1)
        depth = self._compute_depth(a, b)
        log_time = _DEPTH_EXPONENT * math.log(depth) + depth + math.log(crossing_time)
        # Beyond this distance the pair is merged, so the search can stop there.
        log_distance_limit = (log_time - threshold) / 2
        max_distance = math.exp(min(log_distance_limit + _LOG_TOLERANCE, math.log(MAX_DISTANCE)))
        distance = _measure_boundary_distance(
            *search_arrays, n_queued, a, smaller.n_samples, larger.n_samples, max_distance
        )
        self._separation_cache[key] = log_time - 2 * math.log(min(distance, MAX_DISTANCE))
        return self._separation_cache[key]

    def _compute_depth(self, a: int, b: int) -> float:
        """Compute the log density of the lower mode of two clusters, minus that of their saddle.

        It is positive, or the two would be one basin.
        """
        lower_mode = min(self._clusters[a].mode_log_density, self._clusters[b].mode_log_density)
        return lower_mode - self._graph.edge_log_density.item(self._clusters[a].saddle_edges[b])

    def _list_adjacent_pairs(self) -> list[tuple[int, int]]:
        """List the pairs of adjacent clusters, by ascending depth of their saddle."""
        pairs = [(a, b) for a, cluster in self._clusters.items() for b in cluster.saddle_edges]
        return sorted(((a, b) for a, b in pairs if a < b), key=lambda p: self._compute_depth(*p))

    def _compute_max_log_separation(self) -> float:
        """Compute the highest log separation, which is infinite if some clusters have no path."""
        pairs = self._list_adjacent_pairs()
        n_basins = len(self._basin_labels)
        sources, targets = np.array(pairs, dtype=np.int32).reshape(-1, 2).T
        adjacency = sparse.coo_array(
            (np.ones(len(pairs)), (sources, targets)), (n_basins, n_basins)
        )
        _, components = connected_components(adjacency, directed=False)
        labels = [a for a, cluster in self._clusters.items() if cluster.mode_log_density > -np.inf]
        if len(np.unique(components[labels])) > 1:
            return math.inf
        return max((self.compute_log_separation(a, b) for a, b in pairs), default=0.0)

    def _merge_pairs_below(
        self, threshold: float, max_correction: float = 0.0, min_clusters: int = 1
    ) -> None:
        """Merge pairs until each log separation exceeds ``threshold``, or ``min_clusters`` remain.

        The correction for multiple comparisons raises the threshold by up to ``max_correction``.
        """
        n_clusters_before = math.inf
        while self._n_clusters < n_clusters_before:
            n_clusters_before = self._n_clusters
            for first_basin, second_basin in self._list_adjacent_pairs():
                a = self._basin_labels[first_basin]
                b = self._basin_labels[second_basin]
                if a == b or self._n_clusters <= min_clusters:
                    continue
                n_basins = len(self._clusters[a].basins) + len(self._clusters[b].basins)
                correction = min(_MULTIPLICITY_EXPONENT * math.log(n_basins - 1), max_correction)
                pair_threshold = threshold + correction
                if self.compute_log_separation(a, b, pair_threshold) <= pair_threshold:
                    self._merge_pair(a, b)

    def _merge_pair(self, a: int, b: int) -> None:
        """Move the basins and the saddles of the smaller of two clusters to the larger one."""
        if self._clusters[a].n_samples > self._clusters[b].n_samples:
            a, b = b, a
        smaller = self._clusters.pop(a)
        larger = self._clusters[b]
        self._n_clusters -= 1
        for basin in smaller.basins:
            self._basin_labels[basin] = b
            self._sample_labels[self._basin_samples[basin]] = b
        larger.basins += smaller.basins
        larger.n_samples += smaller.n_samples
        larger.mode_log_density = max(larger.mode_log_density, smaller.mode_log_density)
        for label, edge in smaller.saddle_edges.items():
            adjacent = self._clusters[label]
            del adjacent.saddle_edges[a]
            if label != b:
                # The edges of the graph are sorted by descending density.
                densest_edge = min(edge, larger.saddle_edges.get(label, edge))
                larger.saddle_edges[label] = densest_edge
                adjacent.saddle_edges[b] = densest_edge


@kernel(allocates=False)
def _enqueue_boundary(
    neighbors: np.ndarray,
    labels: np.ndarray,
    is_visited: np.ndarray,
    queue: np.ndarray,
    samples: np.ndarray,
    other_label: int,
) -> tuple[int, int]:
    """Enqueue the mutual neighbors between two clusters; return their pair count and queue length.

    Parameters
    ----------
    neighbors : ndarray of shape (n_samples, n_neighbors + 1), dtype=intp
    labels : ndarray of shape (n_samples,), dtype=intp
    is_visited : ndarray of shape (n_samples,), dtype=bool
        Marks the samples in ``queue``. Updated in place.
    queue : ndarray of shape (n_samples,), dtype=intp
        Initially holds the two ends of the saddle edge.
    samples : ndarray of shape (n_cluster_samples,), dtype=intp
        The samples of the first cluster.
    other_label : int
        The label of the second cluster.
    """
    cut_size = 0
    n_queued = 2
    for sample in samples:
        for neighbor in neighbors[sample]:
            if labels[neighbor] != other_label:
                continue
            n_reverse_edges = 0
            for reverse_neighbor in neighbors[neighbor]:
                n_reverse_edges += reverse_neighbor == sample
            if not n_reverse_edges:
                continue
            cut_size += 1
            for end in (sample, neighbor):
                if not is_visited[end]:
                    is_visited[end] = True
                    queue[n_queued] = end
                    n_queued += 1
    return cut_size, n_queued


@kernel(allocates=False)
def _measure_boundary_distance(
    neighbors: np.ndarray,
    labels: np.ndarray,
    is_visited: np.ndarray,
    queue: np.ndarray,
    n_queued: int,
    first_label: int,
    first_size: int,
    second_size: int,
    max_distance: float,
) -> float:
    """Sum the mean hop counts of two clusters, by a breadth-first search from their boundary.

    A boundary sample counts one hop, and an unreachable one as many as the farthest reachable one.
    The search stops early once the sum exceeds ``max_distance``.

    Parameters
    ----------
    neighbors : ndarray of shape (n_samples, n_neighbors + 1), dtype=intp
    labels : ndarray of shape (n_samples,), dtype=intp
        The search does not leave a cluster.
    is_visited : ndarray of shape (n_samples,), dtype=bool
        Marks the samples in ``queue``. It is all False on return.
    queue : ndarray of shape (n_samples,), dtype=intp
    n_queued : int
        ``queue[:n_queued]`` holds the boundary samples of both clusters.
    first_label : int
    first_size, second_size : int
        The number of samples in each cluster.
    max_distance : float
    """
    distance = 0.0
    # This is the sum, over both clusters, of the fraction of the samples that are not yet expanded.
    remaining_fraction = 2.0
    level_start = 0
    while level_start < n_queued:
        distance += remaining_fraction
        if distance > max_distance:
            break
        level_stop = n_queued
        for position in range(level_start, level_stop):
            sample = queue[position]
            label = labels[sample]
            remaining_fraction -= 1 / (first_size if label == first_label else second_size)
            for neighbor in neighbors[sample]:
                if not is_visited[neighbor] and labels[neighbor] == label:
                    is_visited[neighbor] = True
                    queue[n_queued] = neighbor
                    n_queued += 1
        level_start = level_stop
    for position in range(n_queued):
        is_visited[queue[position]] = False
    return distance
