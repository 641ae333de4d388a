"""Compare each query with one candidate: an indexed row that is in the same leaf of one tree.

Only the splits on the candidate's paths are tested, so the queries need not be applied to the other
trees. The queries that have the same candidate take each split together, in a vector loop.
On well-separated clusters this nearly halves the time of ``MBSCAN.predict``.
"""

from dataclasses import replace

import numpy as np

from massest._neighbors._base_tree_index import restore_order
from massest._partitions._lca import NodeSimilarity
from massest._partitions._leaf_index import LeafIndex, find_leaf_offsets
from massest._utils._jit import kernel

# Each group of queries is padded to a multiple of this size, as a remainder takes a scalar loop.
_VECTOR_SIZE = 8


def compare_with_leaf_candidates(
    index: LeafIndex, similarity: NodeSimilarity, tree: int, X_transposed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the last indexed row in each query's leaf of ``tree``, and compute their similarity.

    Parameters
    ----------
    index : LeafIndex
    similarity : NodeSimilarity
        All its factors must be 1.
    tree : int
        The tree whose leaves select the candidates.
    X_transposed : ndarray of shape (n_features, n_queries), dtype=float32

    Returns
    -------
    candidates : ndarray of shape (n_queries,)
        The index of each query's candidate, or -1 if its leaf has no indexed row.
    similarities : ndarray of shape (n_queries,)
        Exactly 1 if a query and its candidate have the same leaf in every tree, and meaningless
        if there is no candidate.
    """
    trees = index.trees
    single_tree = replace(trees, roots=trees.roots[tree : tree + 1])
    query_leaves = find_leaf_offsets(single_tree, X_transposed)[0].astype(index.leaves.dtype)
    leaf_counts = np.bincount(query_leaves, minlength=int(index.leaves[tree].max()) + 1)
    leaf_candidates = np.full(len(leaf_counts), -1)
    np.maximum.at(leaf_candidates, index.leaves[tree], np.arange(index.n_rows))

    # Group the queries by leaf, and pad each group with copies of its first query.
    order = np.argsort(query_leaves, kind="stable")
    occupied_leaves = np.flatnonzero(leaf_counts)
    group_sizes = leaf_counts[occupied_leaves]
    group_starts = np.cumsum(group_sizes) - group_sizes
    padded_sizes = group_sizes + -group_sizes % _VECTOR_SIZE
    padded_starts = np.cumsum(padded_sizes) - padded_sizes
    padded_positions = np.arange(len(order)) + (padded_starts - group_starts).repeat(group_sizes)
    padded_order = order[group_starts].repeat(padded_sizes)
    padded_order[padded_positions] = order
    X_grouped = X_transposed.take(padded_order, axis=1)

    sums = np.zeros(len(padded_order), np.float32)
    self_sums = np.zeros(len(occupied_leaves), np.float32)
    _add_values_along_candidate_paths(
        trees.roots,
        trees.parent,
        trees.left_child,
        trees.feature,
        trees.threshold,
        similarity.values,
        index.leaves.take(leaf_candidates[occupied_leaves], axis=1),
        padded_sizes,
        X_grouped,
        np.minimum.reduceat(X_grouped, padded_starts, axis=1),
        np.maximum.reduceat(X_grouped, padded_starts, axis=1),
        np.empty(padded_sizes.max(), np.float32),
        self_sums,
        sums,
    )
    # A query with all of its candidate's leaves counts as a duplicate, which is clipped to 1 below.
    sums[sums == self_sums.repeat(padded_sizes)] = np.inf
    similarities = np.minimum(sums[padded_positions].astype(np.float64) / similarity.divisor, 1)
    return leaf_candidates[query_leaves], restore_order(similarities, order)


@kernel(allocates=False)
def _add_values_along_candidate_paths(
    roots: np.ndarray,
    parent: np.ndarray,
    left_child: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    values: np.ndarray,
    candidate_leaves: np.ndarray,
    group_sizes: np.ndarray,
    X_grouped: np.ndarray,
    group_minima: np.ndarray,
    group_maxima: np.ndarray,
    query_bounds: np.ndarray,
    self_sums: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sum over the trees the value of the lowest common ancestor of each query and its candidate.

    Values never decrease with depth. So that value is the minimum over the candidate's leaf and the
    nodes on its path whose split separates the query from it.

    Parameters
    ----------
    roots, parent, left_child, feature, threshold : ndarray
        The attributes of ``Trees``.
    values : ndarray of shape (n_nodes,), dtype=float32
        ``NodeSimilarity.values``.
    candidate_leaves : ndarray of shape (n_estimators, n_groups), dtype=unsigned int
        Offsets from each tree's root.
    group_sizes : ndarray of shape (n_groups,), dtype=int
        The number of consecutive queries that have each candidate.
    X_grouped : ndarray of shape (n_features, n_queries), dtype=float32
    group_minima, group_maxima : ndarray of shape (n_features, n_groups), dtype=float32
        The bounding box of each group.
    query_bounds : ndarray of shape (max(group_sizes),), dtype=float32
        Scratch space.
    self_sums : ndarray of shape (n_groups,), dtype=float32
        Receives the sum for each candidate with itself. Initially zero.
    sums : ndarray of shape (n_queries,), dtype=float32
        Receives the result. Initially zero.
    """
    for tree in range(len(roots)):
        root = np.uint64(roots[tree])
        start = np.uint64(0)
        for group in range(len(group_sizes)):
            node = root + np.uint64(candidate_leaves[tree, group])
            group_size = np.uint64(group_sizes[group])
            leaf_value = values[node]
            self_sums[group] += leaf_value
            group_bound = leaf_value
            for i in range(group_size):
                query_bounds[i] = leaf_value

            while node != root:
                ancestor = np.uint64(parent[node])
                split_feature = np.uint64(feature[ancestor])
                split_threshold = threshold[ancestor]
                ancestor_value = values[ancestor]
                candidate_is_left = np.uint64(left_child[ancestor]) == node
                any_is_left = group_minima[split_feature, group] < split_threshold
                all_are_left = group_maxima[split_feature, group] < split_threshold
                if any_is_left != all_are_left:
                    left_bound = leaf_value if candidate_is_left else ancestor_value
                    right_bound = ancestor_value if candidate_is_left else leaf_value
                    for i in range(group_size):
                        is_left = X_grouped[split_feature, start + i] < split_threshold
                        bound = left_bound if is_left else right_bound
                        query_bounds[i] = bound if bound < query_bounds[i] else query_bounds[i]
                separates_group = (any_is_left != candidate_is_left) & (
                    all_are_left != candidate_is_left
                )
                group_bound = ancestor_value if separates_group else group_bound
                node = ancestor

            for i in range(group_size):
                sums[start + i] += group_bound if group_bound < query_bounds[i] else query_bounds[i]
            start += group_size
