"""Divide a density graph into basins, each of which holds one mode of the estimated density."""

import math
from typing import NamedTuple

import numpy as np

from massest._neighbors._union_find import compress_paths, find_root, union_sets
from massest._utils._jit import kernel
from massest.cluster._density_graph import DensityGraph

# The log density of a mode is a lower confidence bound: the mean over its component, less this
# many standard errors.
_MODE_STANDARD_ERRORS = 2.0

_COMPONENT_DTYPE = np.dtype(
    [
        ("n_samples", np.float64),
        ("log_density_sum", np.float64),
        ("mass", np.float64),
        ("mode_log_density", np.float64),
    ]
)


class Basins(NamedTuple):
    """The basins of a density graph, and the saddles between them.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
        The basin of each sample.
    mode_log_density : ndarray of shape (n_basins,)
        The log density at each basin's mode; -inf for an isolated basin below the minimum mass.
    saddle_edges : ndarray of shape (n_saddles,)
        For each pair of adjacent basins, the index of the densest graph edge between them.
    """

    labels: np.ndarray
    mode_log_density: np.ndarray
    saddle_edges: np.ndarray


def find_basins(graph: DensityGraph, mass: np.ndarray, min_mass: float) -> Basins:
    """Run the watershed algorithm on ``graph``. A component has a mode once it has ``min_mass``.

    By descending density, each edge merges its two components, unless both have a mode that is
    denser than the edge.
    """
    n_samples = len(mass)
    components = np.empty(n_samples, dtype=_COMPONENT_DTYPE)
    components["n_samples"] = 1
    components["log_density_sum"] = graph.log_density
    components["mass"] = mass
    components["mode_log_density"] = -np.inf
    parent = np.arange(n_samples)
    _merge_components(graph.edges, graph.edge_log_density, min_mass, components, parent)
    compress_paths(parent)
    roots, labels = np.unique(parent, return_inverse=True)

    source_labels, target_labels = labels[graph.edges].T
    boundary_edges = np.flatnonzero(source_labels != target_labels)
    label_pairs = np.sort(labels[graph.edges[boundary_edges]], axis=1)
    pair_codes = label_pairs[:, 0] * len(roots) + label_pairs[:, 1]
    _, first_indices = np.unique(pair_codes, return_index=True)
    return Basins(labels, components["mode_log_density"][roots], boundary_edges[first_indices])


@kernel(allocates=False)
def _merge_components(
    edges: np.ndarray,
    edge_log_density: np.ndarray,
    min_mass: float,
    components: np.ndarray,
    parent: np.ndarray,
) -> None:
    """Run Kruskal's algorithm, but skip the edges that are less dense than both of their modes.

    Parameters
    ----------
    edges : ndarray of shape (n_edges, 2), dtype=intp
    edge_log_density : ndarray of shape (n_edges,), dtype=float64
        In descending order.
    min_mass : float
        The mass from which a component has a mode.
    components : ndarray of shape (n_samples,), dtype=_COMPONENT_DTYPE
        Initially one component for each sample. The record of each root is kept up to date.
    parent : ndarray of shape (n_samples,), dtype=intp
        A union-find forest, initially ``arange(n_samples)``. Its sets become the basins.
    """
    for edge in range(len(edges)):
        left_root = find_root(parent, edges[edge, 0])
        right_root = find_root(parent, edges[edge, 1])
        if left_root == right_root:
            continue
        left = components[left_root]
        right = components[right_root]
        if min(left["mode_log_density"], right["mode_log_density"]) > edge_log_density[edge]:
            continue

        merged = components[union_sets(parent, left_root, right_root)]
        merged["n_samples"] = left["n_samples"] + right["n_samples"]
        merged["log_density_sum"] = left["log_density_sum"] + right["log_density_sum"]
        merged["mass"] = left["mass"] + right["mass"]
        merged["mode_log_density"] = max(left["mode_log_density"], right["mode_log_density"])
        if merged["mass"] >= min_mass:
            mean = merged["log_density_sum"] / merged["n_samples"]
            lower_bound = mean - _MODE_STANDARD_ERRORS / math.sqrt(merged["n_samples"])
            merged["mode_log_density"] = max(merged["mode_log_density"], lower_bound)
