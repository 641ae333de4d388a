"""Ensembles of binary trees with axis-parallel splits, whichever splitter grew them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from massest._partitions._partition import Partition
from massest._utils._jit import kernel
from massest._utils._serialization import stored

# Testing every node on every row is faster than partitioning the rows up to this many nodes a tree.
_MAX_SWEEP_NODES = 280
# Starting the vector loop for one node costs as much as testing this many rows.
_SWEEP_OVERHEAD_ROWS = 64
# A sweep works on this many rows at a time, so that they stay in the L1 cache.
_ROWS_PER_TILE = 1024

# A node that remains to be visited. Its rows are row_buffers[buffer, start:stop].
_PENDING_NODE_DTYPE = np.dtype(
    [("node", np.uint64), ("buffer", np.uint64), ("start", np.uint64), ("stop", np.uint64)]
)


@stored("trees")
@dataclass(frozen=True)
class Trees(Partition):
    """The nodes of all trees in flat arrays. Every node is a region; ``apply`` returns leaves.

    Attributes
    ----------
    roots : ndarray of shape (n_estimators,), dtype=int32
        The first node of each tree. A tree's nodes are contiguous, and parents precede children.
    feature : ndarray of shape (n_nodes,), dtype=int32
        The feature that each node splits on.
    threshold : ndarray of shape (n_nodes,), dtype=float32
        A row goes left if its value is below the threshold. It is infinite at a leaf.
    left_child : ndarray of shape (n_nodes,), dtype=int32
        The right child is ``left_child + 1``. A leaf is its own left child.
    depth : ndarray of shape (n_nodes,), dtype=int32
        The number of splits above each node.
    balanced : bool
        If true, the trees stand for full grids, so a node's depth does not scale its mass.
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left_child: np.ndarray
    depth: np.ndarray
    balanced: bool

    @property
    def n_estimators(self) -> int:
        return len(self.roots)

    @property
    def log2_scale(self) -> np.ndarray | float:
        """The exponent in ``mass = count * 2**log2_scale``: each node's depth, or 0 if balanced."""
        return 0.0 if self.balanced else self.depth.astype(np.float64)

    @property
    def is_leaf(self) -> np.ndarray:
        """Whether each node is a leaf."""
        return np.isinf(self.threshold)

    @property
    def tree_sizes(self) -> np.ndarray:
        """The number of nodes in each tree."""
        return np.diff(self.roots, append=len(self.left_child))

    @cached_property
    def parent(self) -> np.ndarray:
        """The parent of each node. A root is its own parent."""
        parent = np.arange(len(self.left_child), dtype=np.int32)
        internal_nodes = np.flatnonzero(self.left_child != parent)
        parent[self.left_child[internal_nodes]] = internal_nodes
        parent[self.left_child[internal_nodes] + 1] = internal_nodes
        return parent

    @cached_property
    def _max_depth(self) -> int:
        return int(self.depth.max())

    def apply(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the index of each row's leaf: int32, of shape (n_estimators, n_samples)."""
        n_samples = X_transposed.shape[1]
        leaves = np.empty((self.n_estimators, n_samples), dtype=np.int32)
        node_arrays = (self.roots, self.feature, self.threshold, self.left_child)
        sweep_cost = len(self.left_child) * (n_samples + _SWEEP_OVERHEAD_ROWS)
        if sweep_cost < _MAX_SWEEP_NODES * leaves.size:
            _find_leaves_by_sweeping(X_transposed, *node_arrays, leaves)
        else:
            row_buffers = np.empty((2, n_samples), dtype=np.uint32)
            stack = np.empty(self._max_depth + 2, dtype=_PENDING_NODE_DTYPE)
            _find_leaves_by_partitioning(X_transposed, *node_arrays, row_buffers, stack, leaves)
        return leaves


@kernel(allocates=False)
def _find_leaves_by_sweeping(
    X_transposed: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    left_child: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each row's leaf to ``out``, by testing every split on every row in vector loops.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    roots, feature, threshold, left_child : ndarray
        The fields of ``Trees``.
    out : ndarray of shape (n_estimators, n_samples), dtype=int32
    """
    for start in range(0, X_transposed.shape[1], _ROWS_PER_TILE):
        for tree in range(len(roots)):
            current_nodes = out[tree, start : start + _ROWS_PER_TILE]
            for i in range(len(current_nodes)):
                current_nodes[i] = roots[tree]
            stop_node = roots[tree + 1] if tree + 1 < len(roots) else len(left_child)
            for node in range(roots[tree], stop_node):
                left = left_child[node]
                if left == node:
                    continue
                values = X_transposed[feature[node], start : start + _ROWS_PER_TILE]
                node_threshold = threshold[node]
                for i in range(len(current_nodes)):
                    child = left if values[i] < node_threshold else np.int32(left + 1)
                    is_at_node = current_nodes[i] == np.int32(node)
                    current_nodes[i] = child if is_at_node else current_nodes[i]


@kernel
def _find_leaves_by_partitioning(
    X_transposed: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    left_child: np.ndarray,
    row_buffers: np.ndarray,
    stack: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each row's leaf to ``out``, by partitioning all rows at each node as quicksort does.

    No branch depends on a single row. A node's rows are a slice of one buffer, and are partitioned
    into the same slice of the other buffer.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    roots, feature, threshold, left_child : ndarray
        The fields of ``Trees``.
    row_buffers : ndarray of shape (2, n_samples), dtype=uint32
        Scratch space.
    stack : ndarray of shape (max_depth + 2,), dtype=_PENDING_NODE_DTYPE
        Scratch space.
    out : ndarray of shape (n_estimators, n_samples), dtype=int32
    """
    one = np.uint64(1)
    for tree in range(len(roots)):
        for i in range(X_transposed.shape[1]):
            row_buffers[0, i] = i
        node = np.uint64(roots[tree])
        source = np.uint64(0)
        start = np.uint64(0)
        stop = np.uint64(X_transposed.shape[1])
        stack_size = 0
        while True:
            left = np.uint64(left_child[node])
            if left == node:
                for position in range(start, stop):
                    out[tree, row_buffers[source, position]] = node
                if stack_size == 0:
                    break
                stack_size -= 1
                pending = stack[stack_size]
                node = pending["node"]
                source = pending["buffer"]
                start = pending["start"]
                stop = pending["stop"]
                continue

            node_feature = np.uint64(feature[node])
            node_threshold = threshold[node]
            target = one - source
            left_stop = start
            right_position = stop - one
            for position in range(start, stop):
                # The row is written to both ends, and only the end that it belongs to advances.
                row = row_buffers[source, position]
                row_buffers[target, left_stop] = row
                row_buffers[target, right_position] = row
                goes_left = np.uint64(X_transposed[node_feature, row] < node_threshold)
                left_stop += goes_left
                right_position += goes_left - one

            source = target
            node = left + one if left_stop == start else left
            if start < left_stop < stop:
                pending = stack[stack_size]
                pending["node"] = left + one
                pending["buffer"] = source
                pending["start"] = left_stop
                pending["stop"] = stop
                stack_size += 1
                stop = left_stop
