"""Trees as piecewise-constant densities: each leaf is a box with a uniform density."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from massest._partitions._lca import compute_path_sums
from massest._partitions._trees import Trees
from massest._utils._jit import kernel
from massest._utils._serialization import stored
from massest.density._coordinates import compute_midpoints

# The extent of an ancestor's box along its split feature.
_EXTENT_DTYPE = np.dtype([("low", np.float64), ("high", np.float64)])
# One node on the path from a root, with what is needed to step back to its parent.
_PATH_ENTRY_DTYPE = np.dtype(
    [
        ("node", np.uintp),
        ("cumulative_end", np.float64),  # The cumulative probability after the node's last leaf.
        ("bound_index", np.uintp),  # The bound of the box that entering the node changed.
        ("previous_bound", np.float64),
    ]
)


@stored("box trees")
@dataclass(frozen=True)
class BoxTrees:
    """Trees with a bounded root box, so that every node has a volume.

    Attributes
    ----------
    trees : Trees
    low, high : ndarray of shape (n_estimators, n_features), dtype=float64
        The corners of each tree's root box.
    category_edges : list of ndarray
        The edges of the categories' subintervals, for the categorical features, which come last.
    """

    trees: Trees
    low: np.ndarray
    high: np.ndarray
    category_edges: list[np.ndarray]

    @property
    def n_numeric_features(self) -> int:
        return self.low.shape[1] - len(self.category_edges)

    @cached_property
    def _max_depth(self) -> int:
        return int(self.trees.depth.max())

    @cached_property
    def _split_positions(self) -> np.ndarray:
        """Each node's threshold, moved to a category edge so that no category is divided."""
        thresholds = self.trees.threshold
        positions = thresholds.astype(np.float64)
        for feature, edges in enumerate(self.category_edges, self.n_numeric_features):
            nodes = np.flatnonzero(self.trees.feature == feature)
            positions[nodes] = edges[np.searchsorted(compute_midpoints(edges), thresholds[nodes])]
        return positions

    @cached_property
    def volume_fractions(self) -> np.ndarray:
        """Each node's volume divided by its parent's, or 1 for a root."""
        trees = self.trees
        fractions = np.ones(len(trees.left_child))
        _compute_volume_fractions(
            trees.roots,
            trees.feature,
            trees.left_child,
            trees.parent,
            self._split_positions,
            self.low.copy(),
            self.high.copy(),
            np.empty(self._max_depth, _EXTENT_DTYPE),
            fractions,
        )
        return fractions

    def compute_log_ratios(self, counts: np.ndarray, smoothing: float) -> np.ndarray:
        """Compute the log ratio of each node's density to the uniform density on its root box.

        A child with the volume fraction v and m of its parent's M samples gets the fraction
        ``(m + smoothing * v) / (M + smoothing)`` of the parent's probability, which is the
        posterior mean of a Polya tree. With ``smoothing=0`` the result is a histogram.
        """
        fractions = self.volume_fractions
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = (counts / fractions + smoothing) / (counts[self.trees.parent] + smoothing)
            return self._sum_along_paths(np.log(np.where(fractions > 0, ratios, 0)))

    def _sum_along_paths(self, values: np.ndarray) -> np.ndarray:
        """Sum ``values`` over the path to each node, without the root, whose entry is zeroed."""
        values[self.trees.roots] = 0
        return compute_path_sums(self.trees, values)

    def prune(
        self, counts: np.ndarray, leaf_size: int, split_penalty: float
    ) -> tuple["BoxTrees", np.ndarray]:
        """Apply cost-complexity pruning, and return the pruned trees and their node counts.

        A node becomes a leaf if it has at most ``leaf_size`` samples, or if no subtree below it
        increases the log-likelihood by ``split_penalty`` per split.
        """
        trees = self.trees
        is_split = (counts > leaf_size) & (trees.left_child != np.arange(len(counts)))
        gains = np.zeros(len(counts))
        _prune_splits(
            trees.left_child,
            trees.parent,
            counts,
            self.volume_fractions,
            split_penalty,
            gains,
            is_split,
        )
        is_kept = is_split[trees.parent] | (trees.depth == 0)
        new_indices = np.cumsum(is_kept, dtype=np.int32) - np.int32(1)
        pruned_trees = replace(
            trees,
            roots=new_indices[trees.roots],
            feature=trees.feature[is_kept],
            threshold=np.where(is_split, trees.threshold, np.float32(np.inf))[is_kept],
            left_child=np.where(is_split, new_indices[trees.left_child], new_indices)[is_kept],
            depth=trees.depth[is_kept],
        )
        return replace(self, trees=pruned_trees), counts[is_kept]

    def compute_cumulative_probabilities(self, log_ratios: np.ndarray) -> np.ndarray:
        """Compute, for each node, the total probability of the leaves to its left in its tree."""
        with np.errstate(divide="ignore"):
            log_volumes = self._sum_along_paths(np.log(self.volume_fractions))
        probabilities = np.exp(log_ratios + log_volumes)
        is_right_child = self.trees.left_child[self.trees.parent] != np.arange(len(probabilities))
        left_sibling_probabilities = np.where(is_right_child, np.roll(probabilities, 1), 0)
        return self._sum_along_paths(left_sibling_probabilities)

    def draw_samples(
        self, cumulative_probabilities: np.ndarray, n_samples: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw from the mean of the trees' densities by inverse transform sampling.

        The result has shape (n_features, n_samples). It is sorted by leaf, not shuffled.
        """
        trees = self.trees
        n_features = self.low.shape[1]
        quantiles = np.sort(rng.random(n_samples)) * trees.n_estimators
        X_transposed = rng.random((n_features, n_samples))
        _map_into_leaves(
            quantiles,
            trees.roots,
            trees.feature,
            trees.left_child,
            self._split_positions,
            cumulative_probabilities,
            self.low,
            self.high,
            np.empty(2 * n_features),
            np.empty(self._max_depth + 1, _PATH_ENTRY_DTYPE),
            X_transposed,
        )
        return X_transposed


@kernel(allocates=False)
def _map_into_leaves(
    quantiles: np.ndarray,
    roots: np.ndarray,
    features: np.ndarray,
    left_child: np.ndarray,
    split_positions: np.ndarray,
    cumulative_probabilities: np.ndarray,
    root_low: np.ndarray,
    root_high: np.ndarray,
    bounds: np.ndarray,
    path: np.ndarray,
    X_transposed: np.ndarray,
) -> None:
    """Map each sample from the unit cube into the box of the leaf that its quantile selects.

    The quantiles ascend, so each search resumes from the deepest ancestor that it shares with the
    previous one.

    Parameters
    ----------
    quantiles : ndarray of shape (n_samples,), dtype=float64
        Ascending. The integer part selects a tree, and the fractional part a leaf.
    roots : ndarray of shape (n_estimators,), dtype=int32
    features, left_child : ndarray of shape (n_nodes,), dtype=int32
        A leaf is its own left child. The right child follows the left one.
    split_positions, cumulative_probabilities : ndarray of shape (n_nodes,), dtype=float64
    root_low, root_high : ndarray of shape (n_estimators, n_features), dtype=float64
    bounds : ndarray of shape (2 * n_features,), dtype=float64
        A scratch buffer for the current box: the lower and then the upper bound of each feature.
    path : ndarray of shape (max_depth + 1,), dtype=_PATH_ENTRY_DTYPE
        A scratch buffer.
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float64
        Uniform in [0, 1). Modified in place.
    """
    uintp = np.uintp
    tree = -1
    depth = 0
    for i in range(len(quantiles)):
        if int(quantiles[i]) != tree:
            tree = min(int(quantiles[i]), len(roots) - 1)
            depth = 0
            path[0]["node"] = roots[tree]
            path[0]["cumulative_end"] = np.inf
            for j in range(len(X_transposed)):
                bounds[2 * j] = root_low[tree, j]
                bounds[2 * j + 1] = root_high[tree, j]
        quantile = quantiles[i] - tree
        while quantile >= path[depth]["cumulative_end"]:
            bounds[path[depth]["bound_index"]] = path[depth]["previous_bound"]
            depth -= 1

        node = path[depth]["node"]
        cumulative_end = path[depth]["cumulative_end"]
        while uintp(left_child[node]) != node:
            right_start = cumulative_probabilities[uintp(left_child[node] + 1)]
            goes_right = quantile >= right_start
            low_index = uintp(2 * features[node])
            high_index = low_index + uintp(1)
            bound_index = low_index + uintp(not goes_right)
            position = min(max(split_positions[node], bounds[low_index]), bounds[high_index])
            node = uintp(left_child[node] + goes_right)
            cumulative_end = cumulative_end if goes_right else min(right_start, cumulative_end)
            depth += 1
            entry = path[depth]
            entry["node"] = node
            entry["cumulative_end"] = cumulative_end
            entry["bound_index"] = bound_index
            entry["previous_bound"] = bounds[bound_index]
            bounds[bound_index] = position

        for j in range(len(X_transposed)):
            low = bounds[uintp(2 * j)]
            X_transposed[j, i] = low + X_transposed[j, i] * (bounds[uintp(2 * j + 1)] - low)


@kernel(allocates=False)
def _compute_volume_fractions(
    roots: np.ndarray,
    features: np.ndarray,
    left_child: np.ndarray,
    parent: np.ndarray,
    split_positions: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    extents: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each non-root node's fraction of its parent's volume, in a depth-first traversal.

    Parameters
    ----------
    roots : ndarray of shape (n_estimators,), dtype=int32
    features, left_child, parent : ndarray of shape (n_nodes,), dtype=int32
        A leaf is its own left child. The right child follows the left one.
    split_positions : ndarray of shape (n_nodes,), dtype=float64
    low, high : ndarray of shape (n_estimators, n_features), dtype=float64
        The root boxes. Overwritten with the box of the current node.
    extents : ndarray of shape (max_depth,), dtype=_EXTENT_DTYPE
        A scratch buffer.
    out : ndarray of shape (n_nodes,), dtype=float64
    """
    for tree in range(len(roots)):
        node = roots[tree]
        depth = 0
        while True:
            # Descend to the leftmost leaf.
            while left_child[node] != node:
                feature = features[node]
                node_low = low[tree, feature]
                node_high = high[tree, feature]
                position = min(max(split_positions[node], node_low), node_high)
                extents[depth]["low"] = node_low
                extents[depth]["high"] = node_high
                high[tree, feature] = position
                length = node_high - node_low
                left_fraction = (position - node_low) / length if length > 0 else 0.5
                node = left_child[node]
                depth += 1
                out[node] = left_fraction
                out[node + 1] = 1 - left_fraction
            # Ascend to the nearest left child.
            while depth and node != left_child[parent[node]]:
                node = parent[node]
                depth -= 1
                low[tree, features[node]] = extents[depth]["low"]
            if not depth:
                break
            # Move to its right sibling.
            feature = features[parent[node]]
            low[tree, feature] = high[tree, feature]
            high[tree, feature] = extents[depth - 1]["high"]
            node += 1


@kernel(allocates=False)
def _prune_splits(
    left_child: np.ndarray,
    parent: np.ndarray,
    counts: np.ndarray,
    volume_fractions: np.ndarray,
    split_penalty: float,
    gains: np.ndarray,
    is_split: np.ndarray,
) -> None:
    """Clear ``is_split`` at and below each node whose best subtree has a negative penalized gain.

    The gain of a split is ``sum(count * log(count / expected_count))`` over the two children, where
    the expected counts are proportional to the volumes.

    Parameters
    ----------
    left_child, parent : ndarray of shape (n_nodes,), dtype=int32
        Children come after their parent. A root is its own parent.
    counts : ndarray of shape (n_nodes,)
    volume_fractions : ndarray of shape (n_nodes,), dtype=float64
    split_penalty : float
        In nats.
    gains : ndarray of shape (n_nodes,), dtype=float64
        Zeros. Receives the penalized gain of each node's best subtree.
    is_split : ndarray of shape (n_nodes,), dtype=bool
        False at the leaves. Modified in place.
    """
    for node in range(len(left_child) - 1, -1, -1):
        if is_split[node]:
            gain = -split_penalty
            for child in range(left_child[node], left_child[node] + 2):
                if counts[child]:
                    expected_count = counts[node] * volume_fractions[child]
                    gain += gains[child] + counts[child] * math.log(counts[child] / expected_count)
            gains[node] = max(gain, 0.0)
            is_split[node] = gain >= 0
    for node in range(len(left_child)):
        is_split[node] &= is_split[parent[node]]
