"""Cluster samples by the modes of their k-nearest-neighbor density, with no given radius."""

from typing import Any, NamedTuple

import numpy as np

from massest._neighbors._space import MetricSpace
from massest._neighbors._union_find import rank_groups_by_weight
from massest._preprocessing._unique_rows import find_unique_rows
from massest._utils._parallel import Runner
from massest.cluster._basins import find_basins
from massest.cluster._cores import CoreSamples, find_core_samples
from massest.cluster._density_graph import MAX_NEIGHBORS, build_density_graph
from massest.cluster._rounding import dequantize_rows, find_coarse_resolutions
from massest.cluster._separation import BasinMerger

# A cluster needs this many sampled rows, however many rows each of them represents.
MIN_CLUSTER_SAMPLES = 5


class ModeClustering(NamedTuple):
    """The result of ``cluster_by_modes``.

    Attributes
    ----------
    cores : CoreSamples
        The core samples among the unique rows.
    unique_indices : ndarray of shape (n_unique,)
        The index of the first occurrence of each unique row.
    inverse_indices : ndarray of shape (n_samples,)
        The unique row that each sample equals.
    dimension : float
        The intrinsic dimension, or 0 if there are too few unique rows for an estimate.
    """

    cores: CoreSamples
    unique_indices: np.ndarray
    inverse_indices: np.ndarray
    dimension: float

    @property
    def labels(self) -> np.ndarray:
        """The cluster of each sample that is core, and -1 for the others."""
        return self.cores.labels[self.inverse_indices]


def cluster_by_modes(
    space: MetricSpace,
    X: Any,
    row_indices: np.ndarray,
    mass: np.ndarray,
    min_mass: float,
    runner: Runner,
    n_clusters: int | None = None,
) -> ModeClustering:
    """Cluster X by merging the basins of its density until all clusters are separated.

    A row outside those clusters that is repeated ``min_mass`` times becomes a cluster of its own.

    Parameters
    ----------
    space : Space
    X : ndarray or sparse matrix of shape (n_samples, n_features)
        Rows embedded in ``space``.
    row_indices : ndarray of shape (n_samples,)
        Their indices in the training data, which a precomputed metric needs.
    mass : ndarray of shape (n_samples,)
        Positive sample weights.
    min_mass : float
        The minimum mass of a cluster.
    runner : Runner
    n_clusters : int, default=None
        If given, merge until this many remain, separated or not. There may be too few basins.
    """
    unique_indices, inverse_indices = find_unique_rows(X)
    n_unique = len(unique_indices)
    X_unique = X[unique_indices]
    unique_row_indices = row_indices[unique_indices]
    unique_mass = np.bincount(inverse_indices, mass)
    no_cores = CoreSamples(np.full(n_unique, -1), np.empty(0), np.ones(n_unique))

    def add_repeated_rows(cores: CoreSamples, candidate_mass: np.ndarray) -> CoreSamples:
        return _add_repeated_row_clusters(
            space, X_unique, unique_row_indices, cores, candidate_mass, min_mass, runner
        )

    resolutions = find_coarse_resolutions(space, X_unique, inverse_indices, runner)
    is_grid = resolutions.all()
    is_discrete = n_unique <= MAX_NEIGHBORS and np.median(unique_mass) >= min_mass and not is_grid
    if n_unique <= 2 or is_discrete:
        cores = add_repeated_rows(no_cores, unique_mass)
        return ModeClustering(cores, unique_indices, inverse_indices, dimension=0.0)

    # If every feature is rounded, duplicates are separate observations, and each gets a node of the
    # graph. Otherwise they are repeats of one record, and share a node.
    if is_grid:
        node_to_unique = inverse_indices
        node_mass = mass
        X_nodes = X_unique[inverse_indices]
    else:
        node_to_unique = np.arange(n_unique)
        node_mass = unique_mass
        X_nodes = X_unique
    X_nodes = dequantize_rows(X_nodes, resolutions)
    graph = build_density_graph(space, X_nodes, unique_row_indices, node_mass, min_mass, runner)
    basins = find_basins(graph, node_mass, min_mass)
    merger = BasinMerger(graph, basins)
    if n_clusters is None:
        component_labels = merger.merge_until_separated()
    else:
        component_labels = merger.merge_to_count(n_clusters)
    cores = find_core_samples(graph, component_labels, node_mass, min_mass)

    if resolutions.any():
        cores = _merge_duplicate_nodes(cores, node_to_unique)
        return ModeClustering(cores, unique_indices, inverse_indices, graph.dimension)

    # Weight alone does not count as repetition, or each row of a weighted table would be a cluster.
    is_repeated = (np.bincount(inverse_indices) >= min_mass) & (unique_mass >= min_mass)
    repeated_mass = np.where(is_repeated, unique_mass, 0)
    is_mostly_repeated = 2 * np.count_nonzero(is_repeated[inverse_indices]) >= len(inverse_indices)
    if cores.n_clusters < 2 and np.count_nonzero(is_repeated) >= 2 and is_mostly_repeated:
        # Most samples are repeated rows, which describe the data better than a single mode.
        cores = add_repeated_rows(no_cores, repeated_mass)
    elif is_repeated[cores.labels < 0].any():
        cores = add_repeated_rows(cores, np.where(cores.labels < 0, repeated_mass, unique_mass))
    return ModeClustering(cores, unique_indices, inverse_indices, graph.dimension)


def _merge_duplicate_nodes(cores: CoreSamples, node_to_unique: np.ndarray) -> CoreSamples:
    """Give each unique row the label of its core node with the highest membership strength.

    Clusters that lose all their rows are removed, and the others are renumbered in order.
    """
    order = np.lexsort((-cores.membership_strength, cores.labels < 0, node_to_unique))
    strongest_nodes = order[np.flatnonzero(np.diff(node_to_unique[order], prepend=-1))]
    labels = cores.labels[strongest_nodes]
    remaining_labels = np.unique(labels[labels >= 0])
    return CoreSamples(
        labels=np.where(labels < 0, -1, np.searchsorted(remaining_labels, labels)),
        radii=cores.radii[remaining_labels],
        membership_strength=cores.membership_strength[strongest_nodes],
    )


def _add_repeated_row_clusters(
    space: MetricSpace,
    X_unique: Any,
    row_indices: np.ndarray,
    cores: CoreSamples,
    mass: np.ndarray,
    min_mass: float,
    runner: Runner,
) -> CoreSamples:
    """Add a cluster for each unique row that is not core and has at least ``min_mass``.

    Their radius is half the shortest distance from any of them to another row. All clusters are
    then renumbered by descending mass.
    """
    added_indices = np.flatnonzero((cores.labels < 0) & (mass >= min_mass))
    n_added = len(added_indices)
    labels = cores.labels.copy()
    labels[added_indices] = cores.n_clusters + np.arange(n_added)
    membership_strength = cores.membership_strength.copy()
    membership_strength[added_indices] = 1
    radii = np.append(cores.radii, np.zeros(n_added))
    if n_added and len(mass) > 1:
        index = space.build_nearest_index(X_unique, row_indices, None)
        distances, _ = index.query_nearest(X_unique[added_indices], 2, runner)
        radii[cores.n_clusters :] = distances[:, 1].min() / 2
    new_labels = rank_groups_by_weight(np.bincount(labels + 1, mass)[1:], 0)
    return CoreSamples(new_labels[labels], radii[np.argsort(new_labels[:-1])], membership_strength)
