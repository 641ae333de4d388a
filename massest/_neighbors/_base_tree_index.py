"""The base class of the two k-d tree indexes, which scales, sorts and batches their queries."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from massest._neighbors._distance import get_distance_exponent
from massest._neighbors._kd_tree import (
    LEAF_SIZE,
    aggregate_leaf_values,
    build_kd_tree,
    compute_binary_scale,
    find_leaf_indices,
)
from massest._neighbors._pruning import Workspace, allocate_workspace
from massest._utils._parallel import Runner

# KeyboardInterrupt takes effect between chunks, so these constants trade its latency against the
# overhead of a chunk. This is the number of coordinate differences in a chunk without any pruning.
_OPERATIONS_PER_CHUNK = 4e9
# With few features, pruning is effective for any number of samples, so a chunk has at least this
# many batches divided by n_features.
_MIN_BATCH_FEATURES_PER_CHUNK = 32
_MAX_BATCHES_PER_CHUNK = 512
# With this many features or more, a query may be compared with most samples.
_MIN_HIGH_DIMENSION = 8
# The cost of raising a difference to an arbitrary power, relative to squaring it.
_POWER_COST = 200


class SortedQueries(NamedTuple):
    """Scaled queries sorted by leaf, with the leaf index and the original row of each."""

    X: np.ndarray
    leaf_indices: np.ndarray
    order: np.ndarray


class BaseKDTreeIndex:
    """A k-d tree of dense samples under a Minkowski metric.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
    p : float
        The order of the metric, at least 1.
    length_scale : float
        The order of magnitude of the relevant distances. The samples are scaled to bring it near
        1, so that reduced distances neither overflow nor underflow.
    """

    def __init__(self, X: np.ndarray, p: float, length_scale: float) -> None:
        self._p = None if p == 2 else p
        self._exponent = get_distance_exponent(p)
        self._scale = compute_binary_scale(length_scale)
        self._tree, self._order, self._leaf_nodes = build_kd_tree(X, self._scale)
        self._leaf_starts = self._tree.start[self._leaf_nodes]
        self._leaf_bounds = np.append(self._leaf_starts, len(X))
        self._positions = restore_order(np.arange(len(X)), self._order)

    def _reduce_distance(self, distance: float) -> float:
        """Convert a distance to the scaled, reduced distance that the kernels compare."""
        scaled = float(distance) * self._scale
        return scaled * scaled if self._p is None else scaled**self._exponent

    def _aggregate_by_node(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce ``values``, in tree order, over each node with ``np.add`` or ``np.minimum``."""
        leaf_values = operation.reduceat(values, self._leaf_starts)
        node_values = np.empty(len(self._tree.left_child))
        aggregate_leaf_values(self._tree.left_child, leaf_values, operation is np.add, node_values)
        return node_values

    def _sort_queries(self, queries: np.ndarray) -> SortedQueries:
        """Scale the queries and sort them by leaf, so that nearby queries share a batch."""
        queries = queries * self._scale
        leaf_indices = np.empty(len(queries), dtype=np.intp)
        find_leaf_indices(self._tree, queries, leaf_indices)
        order = np.argsort(leaf_indices)
        return SortedQueries(queries.take(order, axis=0), leaf_indices[order], order)

    def _run_batches(
        self,
        search_chunk: Callable[[Workspace, np.ndarray], None],
        batch_bounds: np.ndarray,
        runner: Runner,
        description: str,
        batch_size: int | None = None,
    ) -> None:
        """Call ``search_chunk(workspace, chunk_batch_bounds)`` on consecutive chunks of batches.

        If ``batch_size`` is None, a batch that exceeds the work limit of a chunk is split.
        Otherwise the batches are kept, and ``batch_size`` is their nominal number of queries.
        ``description`` is the text of the progress bar.
        """
        n_samples, n_features = self._tree.X.shape
        is_high_dimensional = n_features >= _MIN_HIGH_DIMENSION
        operations_per_query = n_samples * n_features
        if is_high_dimensional and self._p not in (None, 1, math.inf):
            operations_per_query *= _POWER_COST
        queries_per_chunk = int(_OPERATIONS_PER_CHUNK / operations_per_query)
        if is_high_dimensional and queries_per_chunk < LEAF_SIZE and batch_size is None:
            batch_bounds = _split_batches(batch_bounds, max(queries_per_chunk, 1))

        min_batches = max(1, _MIN_BATCH_FEATURES_PER_CHUNK // n_features)
        chunk_size = min(max(queries_per_chunk // LEAF_SIZE, min_batches), _MAX_BATCHES_PER_CHUNK)
        if batch_size is not None:
            chunk_size *= LEAF_SIZE // batch_size

        def run_chunk(start: int, stop: int) -> None:
            search_chunk(allocate_workspace(self._tree), batch_bounds[start : stop + 1])

        runner.map_chunks(run_chunk, len(batch_bounds) - 1, chunk_size, description)


def _split_batches(batch_bounds: np.ndarray, max_size: int) -> np.ndarray:
    """Add a bound at every multiple of ``max_size``, so that no batch is larger."""
    is_bound = np.zeros(batch_bounds[-1] + 1, dtype=bool)
    is_bound[batch_bounds] = True
    is_bound[::max_size] = True
    return np.flatnonzero(is_bound)


def make_batch_bounds(leaf_indices: np.ndarray) -> np.ndarray:
    """Return the bounds that divide sorted ``leaf_indices`` into runs of up to 64 equal values."""
    rank_in_leaf = np.arange(len(leaf_indices)) - np.searchsorted(leaf_indices, leaf_indices)
    return np.append(np.flatnonzero(rank_in_leaf % LEAF_SIZE == 0), len(leaf_indices))


def restore_order(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Invert a permutation: return ``original`` such that ``original[order] == values``."""
    original = np.empty_like(values)
    original[order] = values
    return original


def to_dense(X: Any) -> np.ndarray:
    """Convert a sparse matrix to an array, and return an array unchanged."""
    return X.toarray() if sparse.issparse(X) else X
