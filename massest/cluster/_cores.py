"""Separate the core samples of each density mode from its tail and from background noise."""

import math
from typing import NamedTuple

import numpy as np

from massest._neighbors._union_find import rank_groups_by_weight
from massest.cluster._density_graph import DensityGraph

# The depth of a sample is the log density of its mode minus its own, in bins of this width (in two
# dimensions). No core sample is deeper than _MAX_DEPTH bins.
_DEPTH_BIN_WIDTH = 0.6
_MAX_DEPTH = 12
# A dip of this many standard errors in the histogram of depths marks the start of the background.
_MIN_BACKGROUND_DIP = 1.5
# Tukey's factor for far outliers. It multiplies an interquartile range or a standard deviation.
FENCE_FACTOR = 3.0
# The fence lies at least this many bins beyond the upper quartile of the depths.
_MIN_FENCE_WIDTH = 2


class CoreSamples(NamedTuple):
    """The core samples of a clustering.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
        The cluster of each core sample, by descending mass, and -1 for the other samples.
    radii : ndarray of shape (n_clusters,)
        The distance from its core samples up to which each cluster extends.
    membership_strength : ndarray of shape (n_samples,)
        1 at the center of a cluster, and towards 0 in its tail.
    """

    labels: np.ndarray
    radii: np.ndarray
    membership_strength: np.ndarray

    @property
    def n_clusters(self) -> int:
        return len(self.radii)


def find_core_samples(
    graph: DensityGraph, component_labels: np.ndarray, mass: np.ndarray, min_mass: float
) -> CoreSamples:
    """Select the samples of each component whose density is not far below that of its mode.

    A sample is core if its depth is above the background and within Tukey's fence of the depths in
    its component. A component whose core samples have less than ``min_mass`` is noise. The
    membership strength is ``(density / density of the mode) ** (1 / dimension)``, at most 1.
    """
    sizes = np.bincount(component_labels)
    starts = np.cumsum(sizes) - sizes
    order = _sort_by_component_and_density(component_labels, len(sizes), graph.log_density)
    # The sqrt(size)-th highest density is a robust estimate of the density at the mode.
    mode_log_density = graph.log_density[order[starts + np.sqrt(sizes - 1).astype(np.intp)]]
    log_density_drop = np.maximum(mode_log_density[component_labels] - graph.log_density, 0)
    dimension_scale = math.sqrt(max(graph.dimension / 2, 1))
    depths = log_density_drop / (_DEPTH_BIN_WIDTH * dimension_scale)

    # Of n bivariate normal samples, about one is more than log(n) below the mode. Adding
    # n_neighbors relaxes this for a tiny component, which one lost sample can turn into noise.
    tail_depths = np.log(sizes + graph.n_neighbors) * dimension_scale / _DEPTH_BIN_WIDTH
    background_depths = _find_background_depths(depths, component_labels, graph.n_neighbors)
    max_depths = np.minimum(background_depths, tail_depths)
    is_foreground = depths < max_depths[component_labels]
    foreground_sizes = np.bincount(component_labels, is_foreground).astype(np.intp)
    lower_quartiles = depths[order[starts + foreground_sizes // 4]]
    upper_quartiles = depths[order[starts + 3 * foreground_sizes // 4]]
    fence_widths = np.maximum(FENCE_FACTOR * (upper_quartiles - lower_quartiles), _MIN_FENCE_WIDTH)
    is_core = is_foreground & (depths < (upper_quartiles + fence_widths)[component_labels])

    cluster_labels = rank_groups_by_weight(np.bincount(component_labels, mass * is_core), min_mass)
    labels = np.where(is_core, cluster_labels[component_labels], -1)
    membership_strength = np.exp(-log_density_drop / graph.dimension)
    return CoreSamples(labels, _compute_cluster_radii(graph, labels), membership_strength)


def _sort_by_component_and_density(
    component_labels: np.ndarray, n_components: int, log_density: np.ndarray
) -> np.ndarray:
    """Return the sample indices by ascending component, and within each by descending density."""
    by_density = np.argsort(-log_density)
    # NumPy's stable sort is a radix sort for integers of up to 16 bits.
    narrow_labels = component_labels[by_density].astype(np.min_scalar_type(n_components))
    return by_density[np.argsort(narrow_labels, kind="stable")]


def _compute_cluster_radii(graph: DensityGraph, labels: np.ndarray) -> np.ndarray:
    """Compute each cluster's radius: the mean neighbor distance of its core samples.

    In high dimensions, a new sample is often farther than that from its nearest neighbor. So the
    radius is at least the mean nearest-neighbor distance plus FENCE_FACTOR standard deviations.
    """
    core_indices = np.flatnonzero(labels >= 0)
    core_labels = labels[core_indices]

    def average_by_cluster(values: np.ndarray) -> np.ndarray:
        return np.bincount(core_labels, values) / np.bincount(core_labels)

    nearest_distances = graph.nearest_distance[core_indices]
    nearest_means = average_by_cluster(nearest_distances)
    # Relative deviations do not overflow when they are squared.
    relative_variances = average_by_cluster(
        (nearest_distances / nearest_means[core_labels] - 1) ** 2
    )
    min_radii = nearest_means * (1 + FENCE_FACTOR * np.sqrt(relative_variances))
    return np.maximum(average_by_cluster(graph.mean_distance[core_indices]), min_radii)


def _find_background_depths(
    depths: np.ndarray, component_labels: np.ndarray, n_neighbors: int
) -> np.ndarray:
    """Find the depth at which background noise starts in each component, or else _MAX_DEPTH.

    The histogram of the depths decreases along the tail of a cluster. Background noise adds a
    second mode to it, and starts at the dip before that mode.
    """
    n_bins = 2 * _MAX_DEPTH
    n_components = component_labels.max() + 1
    bin_indices = component_labels * n_bins + np.minimum(depths, n_bins - 1).astype(np.intp)
    counts = np.bincount(bin_indices, minlength=n_components * n_bins).reshape(-1, n_bins)
    # The last histogram pools all components, for those that are too small to show a dip.
    counts = np.vstack([counts, counts.sum(axis=0)])
    # The densities of neighbors are correlated, so a neighborhood counts as one observation.
    dips = compute_histogram_dips(counts / n_neighbors)[:, :_MAX_DEPTH]
    has_background = dips.max(axis=1) > _MIN_BACKGROUND_DIP
    dip_depths = dips.argmax(axis=1) + 0.5
    pooled_depth = dip_depths[-1] if has_background[-1] else _MAX_DEPTH
    return np.where(has_background, dip_depths, pooled_depth)[:-1]


def compute_histogram_dips(counts: np.ndarray) -> np.ndarray:
    """Compute how far each bin lies below the lower of the maxima on its left and on its right.

    The histograms run along the last axis. The result is in standard errors of Poisson counts: the
    difference of two values of ``sqrt(2 * count)`` has a variance of 1.
    """
    stabilized = np.sqrt(2 * counts)
    left_maxima = np.maximum.accumulate(stabilized, axis=-1)
    right_maxima = np.maximum.accumulate(stabilized[..., ::-1], axis=-1)[..., ::-1]
    return np.minimum(left_maxima, right_maxima) - stabilized
