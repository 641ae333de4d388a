"""Order rows so that those with many leaves in common are adjacent."""

import numpy as np

from massest._partitions._lca import compute_path_sums
from massest._partitions._leaf_index import LeafIndex

# More features and more sampled rows give more compact blocks, and a slower sort.
_MAX_FEATURES = 24
_N_VARIANCE_SAMPLES = 32


def order_by_leaves(index: LeafIndex, block_size: int) -> np.ndarray:
    """Return a permutation of the indexed rows in which each ``block_size`` rows are similar.

    As in the construction of a k-d tree, each segment is sorted along its feature of highest
    variance and then halved. The feature values are the ranks of ``_compute_root_split_ranks``.
    """
    ranks = _compute_root_split_ranks(index)
    n_rows = index.n_rows
    order = np.arange(n_rows)
    for n_halvings in range(((n_rows - 1) // block_size).bit_length(), 0, -1):
        segment_size = block_size << n_halvings
        starts = np.arange(0, n_rows, segment_size)
        lengths = np.minimum(segment_size, n_rows - starts)
        n_sampled = min(segment_size, _N_VARIANCE_SAMPLES)
        sampled_rows = order[starts + np.arange(n_sampled)[:, None] * lengths // n_sampled]
        variances = [feature_ranks.take(sampled_rows).var(axis=0) for feature_ranks in ranks]
        split_features = np.argmax(variances, axis=0)
        segments = np.arange(n_rows) // segment_size
        sort_keys = (
            segments * (index.trees.n_estimators + 1) + ranks[split_features[segments], order]
        )
        order = order[np.argsort(sort_keys, kind="stable")]
    return order


def _compute_root_split_ranks(index: LeafIndex) -> np.ndarray:
    """Count, for each feature and indexed row, the root splits at which the row goes right.

    This recovers a coarse rank of each row's values from its leaves alone. The result has shape
    (n_features, n_rows), and covers only the features on which the most roots split.
    """
    trees = index.trees
    split_roots = trees.roots[~trees.is_leaf[trees.roots]]
    is_right_child_of_root = np.zeros(len(trees.left_child))
    is_right_child_of_root[trees.left_child[split_roots] + 1] = 1
    is_right_of_root = compute_path_sums(trees, is_right_child_of_root).astype(np.uint8)

    root_features = trees.feature[trees.roots]
    features = np.argsort(-np.bincount(root_features), kind="stable")[:_MAX_FEATURES]
    ranks = np.zeros((len(features), index.n_rows), np.min_scalar_type(trees.n_estimators))
    for feature_ranks, feature in zip(ranks, features, strict=True):
        for tree in np.flatnonzero(root_features == feature):
            feature_ranks += is_right_of_root[trees.roots[tree] :].take(index.leaves[tree])
    return ranks
