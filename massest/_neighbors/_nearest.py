"""The kernels of the best-first k-nearest-neighbor search in a k-d tree."""

from typing import Any, NamedTuple

import numpy as np

from massest._neighbors._bitmask import make_prefix_mask, pop_lowest_bit
from massest._neighbors._distance import compute_center_distance, compute_distance_unordered
from massest._neighbors._kd_tree import LEAF_SIZE, KDTree
from massest._neighbors._pruning import (
    Workspace,
    compute_box_distances,
    find_candidates,
    load_batch,
)
from massest._neighbors._top_k import (
    EMPTY_KEY,
    KEYS_PER_INSERT,
    MAX_DISTANCE,
    get_distance_bound,
    get_key_index,
    insert_four_keys,
    make_key,
    select_min,
)
from massest._utils._jit import inline_kernel, kernel

# No distance is within this bound, which disables the unused lanes of a batch.
_UNUSED_LANE_BOUND = -1.0


class NearestSearch(NamedTuple):
    """The settings of a k-nearest-neighbor search, and one thread's scratch arrays.

    Attributes
    ----------
    n_neighbors : int
    order : ndarray of shape (n_samples,), dtype=intp
        The sample index at each position of the tree.
    index_mask : int
        The bits of a key that hold a sample index or a node.
    excludes_self : bool
        If true, the queries are ``tree.X``, and none is its own neighbor.
    max_candidates : int
        The search for a batch ends once the leaves that it has scanned hold this many samples.
    distance_bounds : ndarray of shape (LEAF_SIZE,), dtype=float64
        For each query of the batch, the reduced distance to its k-th nearest sample so far.
    new_keys : ndarray of shape (LEAF_SIZE + KEYS_PER_INSERT,), dtype=float64
        The keys of one query's candidates in one leaf.
    heap : ndarray of shape (n_nodes + 1,), dtype=float64
        A binary min-heap of keys, each a node and its distance from the center of the batch.
    """

    n_neighbors: int
    order: np.ndarray
    index_mask: int
    excludes_self: bool
    max_candidates: int
    distance_bounds: np.ndarray
    new_keys: np.ndarray
    heap: np.ndarray


class LabelPruning(NamedTuple):
    """The state with which a 1-nearest-neighbor search skips nodes that cannot change a label.

    Once a query is within the radius of its nearest sample so far, that sample's label becomes its
    provisional label. It then skips the nodes in which all samples have that label.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,), dtype=int
    radii : ndarray of shape (n_samples,), dtype=float64
        The label and the reduced radius of each sample, by sample index.
    node_labels : ndarray of shape (n_nodes,), dtype=float64
        The label that all samples of a node have, or NaN if they differ.
    provisional_labels : ndarray of shape (n_queries,), dtype=float64
        Initially NaN, and written by the search.
    """

    labels: np.ndarray
    radii: np.ndarray
    node_labels: np.ndarray
    provisional_labels: np.ndarray


@inline_kernel
def _push_heap(heap: np.ndarray, size: int, key: float) -> None:
    """Add ``key`` to the binary min-heap ``heap[:size]``, which grows by one entry."""
    slot = size
    while slot and heap[(slot - 1) >> 1] > key:
        parent = (slot - 1) >> 1
        heap[slot] = heap[parent]
        slot = parent
    heap[slot] = key


@inline_kernel
def _remove_heap_minimum(heap: np.ndarray, new_size: int) -> None:
    """Remove the root of the binary min-heap ``heap[:new_size + 1]``."""
    key = heap[new_size]
    slot = 0
    while 2 * slot + 1 < new_size:
        left_child = 2 * slot + 1
        smaller_child = left_child + (heap[left_child + 1] < heap[left_child])
        if key <= heap[smaller_child]:
            break
        heap[slot] = heap[smaller_child]
        slot = smaller_child
    heap[slot] = key


@inline_kernel
def _insert_candidates(
    X: np.ndarray,
    leaf_start: int,
    candidates: np.uint64,
    queries: np.ndarray,
    query_index: int,
    p: Any,
    search: NearestSearch,
    keys: np.ndarray,
) -> None:
    """Compute one query's distances to its candidates in a leaf, and insert them into its keys.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
        The samples in tree order.
    leaf_start : int
    candidates : uint64
        Bit ``j`` selects the sample at position ``leaf_start + j``.
    queries : ndarray of shape (n_queries, n_features), dtype=float64
    query_index : int
    p : float or None
    search : NearestSearch
    keys : ndarray of shape (n_keys,), dtype=float64
        The sorted keys of the query, updated in place.
    """
    new_keys = search.new_keys
    n_new_keys = 0
    while candidates:
        j, candidates = pop_lowest_bit(candidates)
        position = leaf_start + j
        distance = compute_distance_unordered(queries, query_index, X, position, p)
        sample_index = search.order[np.uintp(position)]
        new_keys[np.uintp(n_new_keys)] = make_key(distance, sample_index, search.index_mask)
        # The key of the query itself is not counted, so the next key overwrites it.
        is_self = search.excludes_self & (position == query_index)
        n_new_keys += not is_self
    for padding in range(KEYS_PER_INSERT - 1):
        new_keys[n_new_keys + padding] = EMPTY_KEY
    for start in range(0, n_new_keys, KEYS_PER_INSERT):
        group = new_keys[start:]
        insert_four_keys(keys, group[0], group[1], group[2], group[3])


@kernel(allocates=False)
def search_nearest(
    tree: KDTree,
    workspace: Workspace,
    p: Any,
    batch_bounds: np.ndarray,
    queries: np.ndarray,
    search: NearestSearch,
    keys: np.ndarray,
    pruning: LabelPruning | None,
) -> int:
    """Write the keys of each query's nearest samples to ``keys``, by a best-first search.

    The queries of a batch share one traversal. Return the number of scanned (query, leaf) pairs.

    Parameters
    ----------
    tree : KDTree
    workspace : Workspace
    p : float or None
        The order of the Minkowski metric, or None for the Euclidean metric.
    batch_bounds : ndarray of shape (n_batches + 1,), dtype=intp
        Batch ``b`` is ``queries[batch_bounds[b]:batch_bounds[b + 1]]``, of 1 to 64 queries.
    queries : ndarray of shape (n_queries, n_features), dtype=float64
        Already multiplied by the scale of the tree.
    search : NearestSearch
    keys : ndarray of shape (batch_bounds[-1] - batch_bounds[0], n_keys), dtype=float64
        From ``allocate_keys``. Its first row belongs to query ``batch_bounds[0]``.
    pruning : LabelPruning or None
        Requires ``search.n_neighbors == 1``.
    """
    index_mask = search.index_mask
    distance_bounds = search.distance_bounds
    heap = search.heap
    box_distances = workspace.box_distances
    n_leaf_scans = 0
    for batch in range(len(batch_bounds) - 1):
        batch_start = batch_bounds[batch]
        batch_size = batch_bounds[batch + 1] - batch_start
        load_batch(workspace, queries[batch_start : batch_start + batch_size])
        for lane in range(LEAF_SIZE):
            distance_bounds[lane] = np.inf if lane < batch_size else _UNUSED_LANE_BOUND
        heap[0] = 0.0  # This is the key of the root node at distance 0.
        heap_size = 1
        n_candidates = 0

        while heap_size and n_candidates < search.max_candidates:
            node_key = heap[0]
            node = get_key_index(node_key, index_mask)
            heap_size -= 1
            _remove_heap_minimum(heap, heap_size)

            # Select the queries for which the node can hold a nearer sample.
            active_lanes = np.uint64(0)
            if batch_size > 1:
                compute_box_distances(
                    workspace.batch_transposed, batch_size, tree.boxes[node], p, box_distances
                )
                for lane in range(LEAF_SIZE):
                    is_active = box_distances[lane] <= distance_bounds[lane]
                    active_lanes |= np.uint64(is_active) << np.uint64(lane)
            else:
                # The heap is ordered by the distance from this query, so later nodes are farther.
                bound_key = make_key(distance_bounds[0], 0, index_mask)
                if node_key > get_distance_bound(bound_key, index_mask):
                    break
                active_lanes = np.uint64(1)
            if pruning is not None:
                for lane in range(batch_size):
                    label = pruning.provisional_labels[batch_start + lane]
                    is_pruned = label == pruning.node_labels[node]
                    active_lanes &= ~(np.uint64(is_pruned) << np.uint64(lane))
            if not active_lanes:
                continue

            left_child = tree.left_child[node]
            if left_child >= 0:
                for child in range(left_child, left_child + 2):
                    distance = compute_center_distance(workspace.batch_box, tree.boxes[child], p)
                    _push_heap(heap, heap_size, make_key(distance, child, index_mask))
                    heap_size += 1
                continue

            leaf = ~left_child
            leaf_start = tree.start[node]
            leaf_size = tree.stop[node] - leaf_start
            leaf_mask = make_prefix_mask(leaf_size)
            n_candidates += leaf_size
            while active_lanes:
                lane, active_lanes = pop_lowest_bit(active_lanes)
                query_index = batch_start + lane
                n_leaf_scans += 1
                candidates = leaf_mask & find_candidates(
                    tree, leaf, queries[query_index], distance_bounds[lane], p, workspace
                )
                if not candidates:
                    continue
                query_keys = keys[query_index - batch_bounds[0]]
                _insert_candidates(
                    tree.X, leaf_start, candidates, queries, query_index, p, search, query_keys
                )
                last_key = query_keys[search.n_neighbors - 1]
                distance_bounds[lane] = get_distance_bound(last_key, index_mask)
                if pruning is not None and np.isnan(pruning.provisional_labels[query_index]):
                    nearest_index = get_key_index(query_keys[0], index_mask)
                    if distance_bounds[lane] < pruning.radii[nearest_index]:
                        pruning.provisional_labels[query_index] = pruning.labels[nearest_index]
    return n_leaf_scans


@kernel(allocates=False)
def unpack_keys(
    keys: np.ndarray,
    index_mask: int,
    queries: np.ndarray,
    X: np.ndarray,
    positions: np.ndarray,
    p: Any,
    output_rows: np.ndarray,
    distances: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Write the sample indices in ``keys``, and their unrounded reduced distances, to the outputs.

    Parameters
    ----------
    keys : ndarray of shape (n_queries, n_keys), dtype=float64
        The first ``n_neighbors`` keys of each row must not be empty.
    index_mask : int
    queries : ndarray of shape (n_queries, n_features), dtype=float64
        Already multiplied by the scale of the tree.
    X : ndarray of shape (n_samples, n_features), dtype=float64
        The samples in tree order.
    positions : ndarray of shape (n_samples,), dtype=intp
        The row of ``X`` for each sample index.
    p : float or None
    output_rows : ndarray of shape (n_queries,), dtype=intp
        The row of the outputs for each query.
    distances : ndarray of shape (n_output_rows, n_neighbors), dtype=float64
    indices : ndarray of shape (n_output_rows, n_neighbors), dtype=int32 or intp
    """
    for query_index in range(len(keys)):
        query_distances = distances[output_rows[query_index]]
        query_indices = indices[output_rows[query_index]]
        for slot in range(len(query_indices)):
            index = get_key_index(keys[query_index, slot], index_mask)
            distance = compute_distance_unordered(queries, query_index, X, positions[index], p)
            query_indices[slot] = index
            query_distances[slot] = select_min(distance, MAX_DISTANCE)
