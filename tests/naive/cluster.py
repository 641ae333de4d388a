"""Slow reference implementations of the clustering algorithms, written from their definitions."""

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra


def run_dbscan(distances, eps, min_samples, weights):
    """Return DBSCAN's labels and core sample indices for a distance matrix."""
    is_neighbor = distances <= eps
    core_indices = np.flatnonzero(is_neighbor @ weights >= min_samples)
    core_labels = connected_components(is_neighbor[np.ix_(core_indices, core_indices)])[1]
    return find_lowest_labels(is_neighbor[:, core_indices], core_labels), core_indices


def find_lowest_labels(is_neighbor, labels):
    """Return the lowest of the labels that each row of is_neighbor selects, or -1."""
    return np.array([min(labels[row], default=-1) for row in is_neighbor])


def merge_dense_regions(regions, is_dense, min_size):
    """Connect the samples that share a dense region, and return the clusters as sets of indices."""
    is_covered = is_dense[regions].any(axis=0)
    adjacency = sum((row[:, None] == row) & is_dense[row] for row in regions)
    labels = connected_components(adjacency)[1]
    clusters = {frozenset(np.flatnonzero(labels == label)) for label in labels[is_covered]}
    return {cluster for cluster in clusters if len(cluster) >= min_size}


def run_demass_dbscan(X, origin, cell_width, shifts, min_samples):
    """Return the clusters of DEMass-DBSCAN on these grids, as sets of indices."""
    regions = []
    for grid, shift in enumerate(shifts):
        coordinates = np.floor((X - origin) / cell_width + shift)
        cell_indices = np.unique(coordinates, axis=0, return_inverse=True)[1].ravel()
        regions.append(grid * len(X) + cell_indices)
    regions = np.array(regions)
    return merge_dense_regions(regions, np.bincount(regions.ravel()) >= min_samples, min_samples)


def compute_within_cluster_probability(distances, centers_by_partition, labels):
    """Average, over the partitions, the fraction of each sample's region that has its label."""
    partitions = [distances[:, centers].argmin(axis=1) for centers in centers_by_partition]
    return [
        np.mean([np.mean(labels[regions == regions[sample]] == label) for regions in partitions])
        for sample, label in enumerate(labels)
    ]


def find_basins(graph, mass, min_mass):
    """Return a dictionary from each basin, as a set of samples, to the log density of its mode."""
    components = {sample: frozenset([sample]) for sample in range(len(mass))}
    modes = {}
    for (source, target), log_density in zip(graph.edges, graph.edge_log_density, strict=True):
        heights = [modes.get(components[sample], -np.inf) for sample in (source, target)]
        if components[source] == components[target] or min(heights) > log_density:
            continue
        merged = components[source] | components[target]
        if mass[list(merged)].sum() >= min_mass:
            heights.append(graph.log_density[list(merged)].mean() - 2 / len(merged) ** 0.5)
        modes[merged] = max(heights)
        components.update(dict.fromkeys(merged, merged))
    return {basin: modes.get(basin, -np.inf) for basin in components.values()}


def compute_separation(graph, mode_log_density, in_a, in_b):
    """Compute the separation of two sample masks, given the mode of each sample's basin."""
    is_neighbor = np.zeros((len(in_a), len(in_a)), dtype=bool)
    np.put_along_axis(is_neighbor, graph.neighbors, True, axis=1)
    is_across = np.outer(in_a, in_b) | np.outer(in_b, in_a)
    is_cut = is_neighbor & is_neighbor.T & is_across
    saddle_edge = np.flatnonzero(is_across[tuple(graph.edges.T)])[0]
    boundary = np.union1d(np.flatnonzero(is_cut.any(axis=1)), graph.edges[saddle_edge])

    is_inside = np.outer(in_a, in_a) | np.outer(in_b, in_b)
    hops = 1 + dijkstra(is_neighbor & is_inside, indices=boundary, min_only=True)
    hops = np.minimum(hops, hops[hops < np.inf].max())
    distance = min(hops[in_a].mean() + hops[in_b].mean(), 64)
    lower_mode = min(mode_log_density[in_a].max(), mode_log_density[in_b].max())
    depth = lower_mode - graph.edge_log_density[saddle_edge]
    reduced_size = in_a.sum() * in_b.sum() / (in_a.sum() + in_b.sum())
    crossing_time = graph.n_neighbors * reduced_size / (is_cut.sum() / 2 + 1)
    return depth**0.35 * np.exp(depth) * crossing_time / distance**2


def compute_stability(labels, label, refits):
    """Average a cluster's best Jaccard index over the refits that contain any of its samples."""
    best_indices = []
    for indices, refit_labels in refits:
        members = set(indices[labels[indices] == label])
        is_clustered = labels[indices] >= 0
        others = [
            set(indices[is_clustered & (refit_labels == other)]) for other in {*refit_labels} - {-1}
        ]
        if members:
            best_indices.append(
                max(len(members & other) / len(members | other) for other in others)
            )
    return np.mean(best_indices)
