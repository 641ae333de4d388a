"""Grow one tree on each subsample, depth first, with a choice of splitter."""

import math
from typing import NamedTuple

import numpy as np

from massest._partitions._splitters import (
    N_RANDOM_FEATURE_ATTEMPTS,
    GiniSplitter,
    MidpointSplitter,
    RandomSplitter,
    Splitter,
    find_gini_split,
    find_midpoint_split,
    find_previous_depths,
    find_random_split,
)
from massest._partitions._subsamples import Subsamples
from massest._partitions._trees import Trees
from massest._utils._jit import inline_kernel, kernel

# A batch of trees is the unit of work of a thread. Ctrl-C takes effect between two batches.
_NODES_PER_BATCH = 2**20
_GINI_NODES_PER_BATCH = 2**17
_BYTES_PER_NODE = 40

NODE_DTYPE = np.dtype(
    [
        # Midpoints derive from their ancestors, so float32 would accumulate rounding errors.
        ("threshold", np.float64),
        ("feature", np.int32),
        # The index of the left child minus that of the node, which is 0 at a leaf.
        ("left_child_offset", np.int32),
        ("depth", np.int32),
        # The node's rows are row_indices[tree, start : start + count].
        ("start", np.int32),
        ("count", np.int32),
    ],
    align=True,
)


class MidpointSplits(NamedTuple):
    """The split at each depth of midpoint trees. See ``MidpointSplitter`` for the fields."""

    features: np.ndarray
    centers: np.ndarray
    half_widths: np.ndarray


class GrownTrees(NamedTuple):
    """Trees, with the subsample rows that lie in each node.

    Attributes
    ----------
    trees : Trees
    row_indices : ndarray of shape (n_estimators, subsample_size), dtype=uint32
        Each tree's subsample, sorted by leaf from left to right.
    starts, counts : ndarray of shape (n_nodes,), dtype=int32
        The position of each node's first row in its tree's ``row_indices``, and its row count.
    """

    trees: Trees
    row_indices: np.ndarray
    starts: np.ndarray
    counts: np.ndarray


def build_trees(
    subsamples: Subsamples,
    splitter: Splitter,
    max_depth: int,
    leaf_size: int,
    balanced: bool = False,
) -> GrownTrees:
    """Grow one tree on each subsample.

    Parameters
    ----------
    subsamples : Subsamples
    splitter : MidpointSplitter, RandomSplitter or GiniSplitter
        The rule that chooses each split.
    max_depth : int
        A node at this depth is a leaf.
    leaf_size : int
        A node with at most this many rows is a leaf.
    balanced : bool, default=False
        Passed to ``Trees``.
    """
    max_nodes = _compute_max_nodes(splitter, subsamples.subsample_size, max_depth, leaf_size)
    subsamples.check_memory(max_nodes * _BYTES_PER_NODE)
    row_indices = subsamples.row_indices.copy()
    X_transposed = subsamples.X_transposed
    nodes_per_batch = _NODES_PER_BATCH
    if isinstance(splitter, GiniSplitter):
        # This splitter reads many features of a few rows, so each row should be contiguous.
        X_transposed = np.asfortranarray(X_transposed)
        nodes_per_batch = _GINI_NODES_PER_BATCH

    def grow_batch(first_tree: int, stop_tree: int) -> dict[str, np.ndarray]:
        nodes = np.empty((stop_tree - first_tree) * max_nodes, dtype=NODE_DTYPE)
        n_nodes = _grow_depth_first(
            X_transposed,
            row_indices,
            first_tree,
            stop_tree,
            splitter if isinstance(splitter, MidpointSplitter) else None,
            splitter if isinstance(splitter, RandomSplitter) else None,
            splitter if isinstance(splitter, GiniSplitter) else None,
            leaf_size,
            np.empty(max_depth + 1, dtype=np.int64),
            np.empty(subsamples.subsample_size, dtype=np.uint32),
            nodes,
        )
        return {name: nodes[name][:n_nodes].copy() for name in NODE_DTYPE.names or ()}

    trees_per_batch = max(1, nodes_per_batch // max_nodes)
    batches = subsamples.runner.map_chunks(
        grow_batch, subsamples.n_estimators, trees_per_batch, "Growing"
    )

    def concatenate_field(name: str, dtype: type = np.int32) -> np.ndarray:
        return np.concatenate([batch[name] for batch in batches], dtype=dtype)

    depth = concatenate_field("depth")
    roots = np.flatnonzero(depth == 0).astype(np.int32)
    feature = concatenate_field("feature")
    threshold = concatenate_field("threshold", np.float32)
    left_child = concatenate_field("left_child_offset") + np.arange(len(depth), dtype=np.int32)
    trees = Trees(roots, feature, threshold, left_child, depth, balanced)
    return GrownTrees(trees, row_indices, concatenate_field("start"), concatenate_field("count"))


def grow_midpoint_trees(
    subsamples: Subsamples,
    splits: MidpointSplits,
    max_depth: int,
    leaf_size: int,
    balanced: bool = False,
) -> tuple[Trees, np.ndarray]:
    """Grow trees that halve each node, and return them with each node's count of subsample rows."""
    splitter = MidpointSplitter(*splits, find_previous_depths(splits.features))
    grown = build_trees(subsamples, splitter, max_depth, leaf_size, balanced)
    return grown.trees, grown.counts.astype(np.float64)


def grow_isolation_trees(
    subsamples: Subsamples, max_depth: int, leaf_size: int
) -> tuple[Trees, np.ndarray]:
    """Grow isolation trees, and return them with each node's count of subsample rows.

    Each node splits a random feature uniformly within the range of its rows.
    """
    features = subsamples.draw_features(
        2 * subsamples.subsample_size + N_RANDOM_FEATURE_ATTEMPTS + 1
    )
    splitter = RandomSplitter(features, subsamples.rng.random(features.shape))
    grown = build_trees(subsamples, splitter, max_depth, leaf_size)
    return grown.trees, grown.counts.astype(np.float64)


def _compute_max_nodes(splitter: Splitter, n_rows: int, max_depth: int, leaf_size: int) -> int:
    """Compute an upper bound on the number of nodes in one tree that is grown on ``n_rows``."""
    max_splits = n_rows
    if isinstance(splitter, MidpointSplitter):
        # A midpoint split can leave one child empty, so each depth needs a bound of its own.
        max_splits_per_depth = n_rows // (leaf_size + 1)
        max_splits = sum(min(max_splits_per_depth, 1 << depth) for depth in range(max_depth))
    return 2 * max_splits + 1


@inline_kernel
def _partition_rows(values: np.ndarray, threshold: np.float32, rows: np.ndarray) -> int:
    """Move the rows whose value is below ``threshold`` to the front, and count them.

    This is Lomuto's partition without branches. It is faster than the stable one below.

    Parameters
    ----------
    values : ndarray of shape (n_samples,), dtype=float32
    threshold : float32
    rows : ndarray of shape (n_node_samples,), dtype=uint32
        Reordered in place.
    """
    n_left = 0
    for position in range(len(rows)):
        row = rows[position]
        rows[position] = rows[np.uint64(n_left)]
        rows[np.uint64(n_left)] = row
        n_left += values[row] < threshold
    return n_left


@inline_kernel
def _partition_rows_stably(
    values: np.ndarray, threshold: np.float32, rows: np.ndarray, row_buffer: np.ndarray
) -> int:
    """Stably move the rows whose value is below ``threshold`` to the front, and count them.

    Parameters
    ----------
    values : ndarray of shape (n_samples,), dtype=float32
    threshold : float32
    rows : ndarray of shape (n_node_samples,), dtype=uint32
        Reordered in place.
    row_buffer : ndarray of shape (subsample_size,), dtype=uint32
        Scratch space.
    """
    n_left = np.uint64(0)
    n_right = np.uint64(0)
    for position in range(len(rows)):
        # The row is written to both sides, and only its own side advances. This avoids a branch.
        row = rows[position]
        rows[n_left] = row
        row_buffer[n_right] = row
        goes_left = np.uint64(values[row] < threshold)
        n_left += goes_left
        n_right += np.uint64(1) - goes_left
    for position in range(n_right):
        rows[n_left + np.uint64(position)] = row_buffer[position]
    return int(np.int64(n_left))


@inline_kernel
def _initialize_leaf(nodes: np.ndarray, index: int, depth: int, start: int, count: int) -> None:
    """Make ``nodes[index]`` (of ``NODE_DTYPE``) a leaf that has ``count`` rows from ``start``."""
    node = nodes[index]
    node["threshold"] = math.inf
    node["feature"] = 0
    node["left_child_offset"] = 0
    node["depth"] = depth
    node["start"] = start
    node["count"] = count


@kernel(allocates=False)
def _grow_depth_first(
    X_transposed: np.ndarray,
    row_indices: np.ndarray,
    first_tree: int,
    stop_tree: int,
    midpoint_splitter: MidpointSplitter | None,
    random_splitter: RandomSplitter | None,
    gini_splitter: GiniSplitter | None,
    leaf_size: int,
    path: np.ndarray,
    row_buffer: np.ndarray,
    nodes: np.ndarray,
) -> int:
    """Grow the trees in ``range(first_tree, stop_tree)`` into ``nodes``; return the node count.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    row_indices : ndarray of shape (n_estimators, subsample_size), dtype=uint32
        Each tree's subsample, which is sorted by leaf in place.
    first_tree, stop_tree : int
    midpoint_splitter, random_splitter, gini_splitter : splitter or None
        Exactly one is given. Numba removes the branches of the others at compile time.
    leaf_size : int
        A node with at most this many rows is a leaf.
    path : ndarray of shape (max_depth + 1,), dtype=int64
        Scratch space for the nodes from the root to the current node. Its length sets max_depth.
    row_buffer : ndarray of shape (subsample_size,), dtype=uint32
        Scratch space.
    nodes : ndarray of shape (max_nodes,), dtype=NODE_DTYPE
        Must be large enough for all the trees.
    """
    max_depth = len(path) - 1
    n_nodes = 0
    for tree in range(first_tree, stop_tree):
        _initialize_leaf(nodes, n_nodes, 0, 0, row_indices.shape[1])
        path[0] = n_nodes
        n_nodes += 1
        depth = 0
        draw = 0
        generator_state = np.uint64(0)
        if gini_splitter is not None:
            generator_state = gini_splitter.seeds[tree]

        while True:
            node = nodes[path[depth]]
            start = node["start"]
            count = node["count"]
            if count > leaf_size and depth < max_depth:
                rows = row_indices[tree][start : start + count]
                feature = 0
                threshold = math.inf
                if midpoint_splitter is not None:
                    feature, threshold = find_midpoint_split(
                        midpoint_splitter, tree, depth, nodes, path
                    )
                if random_splitter is not None:
                    feature, threshold, draw = find_random_split(
                        random_splitter, tree, X_transposed, rows, draw
                    )
                if gini_splitter is not None:
                    feature, threshold, generator_state = find_gini_split(
                        gini_splitter, tree, X_transposed, rows, row_buffer, generator_state
                    )
                node["feature"] = feature
                node["threshold"] = threshold
                if threshold < math.inf:
                    values = X_transposed[feature]
                    stored_threshold = np.float32(threshold)
                    if gini_splitter is None:
                        n_left = _partition_rows(values, stored_threshold, rows)
                    else:  # This splitter needs the rows to stay sorted by label.
                        n_left = _partition_rows_stably(values, stored_threshold, rows, row_buffer)
                    node["left_child_offset"] = n_nodes - path[depth]
                    depth += 1
                    _initialize_leaf(nodes, n_nodes, depth, start, n_left)
                    _initialize_leaf(nodes, n_nodes + 1, depth, start + n_left, count - n_left)
                    path[depth] = n_nodes
                    n_nodes += 2
                    continue

            # The node is a leaf. Backtrack to the deepest left child, and visit its sibling.
            while depth > 0:
                parent = path[depth - 1]
                if path[depth] == parent + nodes[parent]["left_child_offset"]:
                    break
                depth -= 1
            if depth == 0:
                break
            path[depth] += 1
    return n_nodes
