"""Slow, literal implementations of the density equations."""

import numpy as np


def compute_half_widths(centers):
    """Map each distinct center to half the Chebyshev distance to the nearest other one."""
    distinct = {tuple(center) for center in centers}
    return {
        center: min(np.abs(np.subtract(center, other)).max() for other in distinct - {center}) / 2
        for center in distinct
    }


def count_in_containing_cube(x, cubes, X):
    """Return the count of ``X`` in the cube that contains ``x``, and that cube's half-width.

    The count is 0 if ``x`` is outside all cubes.
    """
    for center, half_width in cubes.items():
        if np.abs(x - center).max() < half_width:
            return np.sum(np.abs(X - center).max(axis=1) < half_width), half_width
    return 0, 1.0


def compute_grid_density(x, X, low, high, level):
    """Compute the histogram density of ``X`` at ``x``, with ``2**level`` bins per feature."""
    if np.any((x < low) | (x > high)):
        return 0.0
    bin_widths = (high - low) / 2**level
    bin_indices = np.clip((np.vstack([x, X]) - low) // bin_widths, 0, 2**level - 1)
    count = np.all(bin_indices[1:] == bin_indices[0], axis=1).sum()
    return count / (len(X) * bin_widths.prod())


def compute_smoothed_density(x, X, trees, root, smoothing, leaf_size):
    """Compute one tree's density on the unit cube, dividing the probability at each split."""
    low = np.zeros(len(x))
    high = np.ones(len(x))
    node = root
    probability = 1.0
    while trees.left_child[node] != node and len(X) > leaf_size:
        feature = trees.feature[node]
        threshold = trees.threshold[node]
        parent_volume = np.prod(high - low)
        goes_right = x[feature] >= threshold
        (low if goes_right else high)[feature] = np.clip(threshold, low[feature], high[feature])
        volume_fraction = np.prod(high - low) / parent_volume
        X_child = X[(X[:, feature] >= threshold) == goes_right]
        probability *= (len(X_child) + smoothing * volume_fraction) / (len(X) + smoothing)
        X = X_child
        node = trees.left_child[node] + goes_right
    return probability / np.prod(high - low)


def compute_node_probabilities(
    node, parents, counts, marginal, transitions, novelty, parent_weight
):
    """Compute a node's smoothed bin probabilities, recursively from the root.

    ``counts[node]`` are the bin counts of the samples that pass through a node. ``transitions`` is
    None for a categorical target.
    """
    if node == 0:
        return marginal
    backoff = compute_node_probabilities(
        parents[node], parents, counts, marginal, transitions, novelty, parent_weight
    )
    size = counts[node].sum()
    if transitions is not None:
        backoff = (counts[node] @ transitions + parent_weight * backoff) / (size + parent_weight)
    pseudocount = novelty * sum(1 / count for count in counts[node] if count)
    return (counts[node] + pseudocount * backoff) / (size + pseudocount)
