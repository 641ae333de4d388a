"""Build a k-d tree whose leaves are compared with a query in one vectorized loop.

A sample's *index* is its row in the input, and its *position* is its row in tree order, in which
every node is a contiguous range.
"""

import math
from typing import NamedTuple

import numpy as np

from massest._neighbors._bitmask import MASK_BITS
from massest._neighbors._distance import LOWER, UPPER
from massest._utils._aligned import allocate_aligned_zeros
from massest._utils._jit import inline_kernel, internal_kernel, kernel

# The maximum number of samples in a leaf, and of queries in a batch: one for each bit of a mask.
LEAF_SIZE = MASK_BITS
# The float32 dot products over a leaf process this many features in one step.
FEATURES_PER_STEP = 4
# Squared norms from this value up could overflow in float32 arithmetic.
MAX_FLOAT32_NORM = 1e30

# This bounds the number of leaves, and so the memory, when splits are unbalanced.
_MIN_LEAF_SIZE = 16
# The size of the subsample that selects a split. More give a better tree and a slower build.
_N_SPLIT_SAMPLES = 24
# A multiplier coprime to the period gives an irregular offset within each stride of the subsample.
_JITTER_MULTIPLIER = 37
_JITTER_PERIOD = 64
# Sums of squares are clipped to this value, because the difference of two infinities is NaN.
_MAX_SUM_OF_SQUARES = 1e300
# With this many features or more, a query scans so many leaves that full leaves repay the work of
# packing them. Only nodes up to the size below are packed.
_MIN_PACKING_FEATURES = 5
_MAX_PACKING_NODE_SIZE = 8 * LEAF_SIZE
# The size of the subsample that estimates the length scale.
_N_LENGTH_SCALE_SAMPLES = 64
# A lower exponent would make the scale factor overflow.
_MIN_LENGTH_EXPONENT = -1000
# The number of values that a kernel reads between two checks for KeyboardInterrupt.
_VALUES_PER_CHUNK = 2**22
# The number of values in a temporary copy that stays in the CPU cache.
_VALUES_PER_COPY = 2**16


class KDTree(NamedTuple):
    """A k-d tree in flat arrays. Node 0 is the root, and each child comes after its parent.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
        The samples in tree order, multiplied by the scale passed to ``build_kd_tree``.
    start, stop : ndarray of shape (n_nodes,), dtype=intp
        A node contains ``X[start[node]:stop[node]]``.
    left_child : ndarray of shape (n_nodes,), dtype=intp
        The right child is ``left_child + 1``. At a leaf this is ``~leaf_index``, which is negative.
    feature : ndarray of shape (n_nodes,), dtype=intp
    threshold : ndarray of shape (n_nodes,), dtype=float64
        The split. It only orders the search, because samples near the threshold can be on either
        side. Pruning uses ``boxes``.
    boxes : ndarray of shape (n_nodes, 2, n_features), dtype=float64
        The bounding box of each node.
    leaf_centers : ndarray of shape (n_leaves, n_features), dtype=float64
        The center of each leaf's bounding box.
    leaf_blocks : ndarray of shape (n_leaves, n_padded_features * LEAF_SIZE), dtype=float32
        Entry ``feature * LEAF_SIZE + j`` is the offset of the leaf's sample ``j`` from its center.
        One more feature holds a lower bound on the squared norm of that offset. Zeros pad the
        features to a multiple of ``FEATURES_PER_STEP``.
    """

    X: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    left_child: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    boxes: np.ndarray
    leaf_centers: np.ndarray
    leaf_blocks: np.ndarray


class _Nodes(NamedTuple):
    """The node arrays of ``KDTree`` during construction, with unused capacity at the end."""

    start: np.ndarray
    stop: np.ndarray
    left_child: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray


def build_kd_tree(X: np.ndarray, scale: float) -> tuple[KDTree, np.ndarray, np.ndarray]:
    """Build the k-d tree of ``X * scale``.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
    scale : float
        A power of two, which keeps squared distances in range and changes no rounding.

    Returns
    -------
    tree : KDTree
    order : ndarray of shape (n_samples,), dtype=intp
        The sample index at each position.
    leaf_nodes : ndarray of shape (n_leaves,), dtype=intp
        The node of each leaf, in tree order.
    """
    n_features = X.shape[1]
    nodes, order = _build_nodes(X, scale)
    n_nodes = len(nodes.start)

    leaf_nodes = np.flatnonzero(nodes.left_child < 0)
    leaf_nodes = leaf_nodes[np.argsort(nodes.start[leaf_nodes])]
    n_leaves = len(leaf_nodes)
    nodes.left_child[leaf_nodes] = ~np.arange(n_leaves)

    n_padded_features = math.ceil((n_features + 1) / FEATURES_PER_STEP) * FEATURES_PER_STEP
    tree = KDTree(
        X=take_scaled_rows(X, order, scale),
        **nodes._asdict(),
        boxes=np.empty((n_nodes, 2, n_features)),
        leaf_centers=np.empty((n_leaves, n_features)),
        leaf_blocks=allocate_aligned_zeros(np.float32, n_leaves, n_padded_features * LEAF_SIZE),
    )
    tolerance = compute_float32_tolerance(n_features)
    chunk_size = _VALUES_PER_CHUNK // (n_features * LEAF_SIZE) + 1
    for stop_node in range(n_nodes, 0, -chunk_size):
        _fill_boxes_and_blocks(tree, max(stop_node - chunk_size, 0), stop_node, tolerance)
    return tree, order, leaf_nodes


def _build_nodes(X: np.ndarray, scale: float) -> tuple[_Nodes, np.ndarray]:
    """Split ``X`` recursively, and return the nodes and the sample index at each position."""
    n_samples = len(X)
    capacity = 2 * (n_samples // _MIN_LEAF_SIZE) + 1
    nodes = _Nodes(
        start=np.zeros(capacity, dtype=np.intp),
        stop=np.zeros(capacity, dtype=np.intp),
        left_child=np.zeros(capacity, dtype=np.intp),
        feature=np.zeros(capacity, dtype=np.intp),
        threshold=np.zeros(capacity),
    )
    nodes.stop[0] = n_samples
    n_nodes = 1
    stack = np.zeros(capacity, dtype=np.intp)
    stack_size = 1
    order = np.arange(n_samples)
    buffer = np.empty_like(order)

    # Numba would otherwise compile the kernel twice, for writable and for read-only input.
    X = X.view()
    X.flags.writeable = False
    while stack_size:
        n_nodes, stack_size = _split_nodes(
            X, scale, order, buffer, nodes, n_nodes, stack, stack_size
        )
    return _Nodes(*(array[:n_nodes].copy() for array in nodes)), order


def take_scaled_rows(X: np.ndarray, indices: np.ndarray, scale: float) -> np.ndarray:
    """Return ``X[indices] * scale`` without a full-size temporary array."""
    X_scaled = np.empty((len(indices), X.shape[1]))
    chunk_size = _VALUES_PER_COPY // X.shape[1] + 1
    for start in range(0, len(indices), chunk_size):
        chunk = slice(start, start + chunk_size)
        np.multiply(X.take(indices[chunk], axis=0), scale, out=X_scaled[chunk])
    return X_scaled


def compute_float32_tolerance(n_features: int) -> float:
    """Compute a bound on the relative rounding error of a float32 dot product of this length."""
    return (n_features + 8) * 2.0**-22


def estimate_length_scale(X: np.ndarray) -> float:
    """Estimate the typical distance between samples, robustly to outliers and duplicates.

    The estimate is half the first quartile of the nonzero Chebyshev distances to the median,
    or 1 if all samples are equal.
    """
    subsample = X[:: len(X) // _N_LENGTH_SCALE_SAMPLES + 1]
    median = np.sort(subsample, axis=0)[len(subsample) // 2]
    # The second pass is needed only if the subsample consists of one repeated sample.
    for samples in (subsample, X):
        # Halving first prevents overflow in the difference.
        distances = np.abs(samples / 2 - median / 2).max(axis=1)
        distances = np.sort(distances[distances > 0])
        if len(distances):
            return float(distances[len(distances) // 4])
    return 1.0


def compute_binary_scale(length: float) -> float:
    """Compute the power of two by which to multiply ``length`` to bring it into [0.5, 1)."""
    _, exponent = math.frexp(length)
    return math.ldexp(1.0, -max(exponent, _MIN_LENGTH_EXPONENT))


@internal_kernel
def _select_split(
    X: np.ndarray, scale: float, order: np.ndarray, start: int, stop: int
) -> tuple[int, float]:
    """Select the feature with the highest variance in a subsample of a node, and its mean.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
        Not yet scaled.
    scale : float
    order : ndarray of shape (n_samples,), dtype=intp
    start, stop : int
        The node contains the samples ``order[start:stop]``.

    Returns
    -------
    feature : int
    threshold : float
        In scaled units. It is infinite if all samples of the node are equal.
    """
    stride = (stop - start) / _N_SPLIT_SAMPLES
    reference = order[start]
    best_scatter = 0.0
    best_feature = 0
    threshold = 0.0
    for feature in range(X.shape[1]):
        total = 0.0
        sum_of_squares = 0.0
        for draw in range(_N_SPLIT_SAMPLES):
            # With a constant stride, periodic data could give the same value in every draw.
            jitter = ((draw * draw * _JITTER_MULTIPLIER) & (_JITTER_PERIOD - 1)) / _JITTER_PERIOD
            index = order[start + int((draw + jitter) * stride)]
            offset = (X[index, feature] - X[reference, feature]) * scale
            total += offset
            sum_of_squares += offset * offset
        mean_correction = min(total * total / _N_SPLIT_SAMPLES, _MAX_SUM_OF_SQUARES / 2)
        scatter = min(sum_of_squares, _MAX_SUM_OF_SQUARES) - mean_correction
        if scatter > best_scatter:
            best_scatter = scatter
            best_feature = feature
            threshold = X[reference, feature] * scale + total / _N_SPLIT_SAMPLES
    if best_scatter > 0:
        return best_feature, threshold

    # The subsample is constant, so separate its duplicates from the first sample that differs.
    for position in range(start, stop):
        for feature in range(X.shape[1]):
            value = X[order[position], feature]
            if value != X[reference, feature]:
                return feature, (value / 2 + X[reference, feature] / 2) * scale
    return 0, np.inf


@inline_kernel
def _partition_samples(
    values: np.ndarray, scale: float, threshold: float, indices: np.ndarray, buffer: np.ndarray
) -> int:
    """Stably move the ``indices`` with ``values * scale <= threshold`` to the front; count them.

    Parameters
    ----------
    values : ndarray of shape (n_samples,), dtype=float64
        The split feature of all samples.
    scale, threshold : float
    indices : ndarray of shape (n_node_samples,), dtype=intp
        Reordered in place.
    buffer : ndarray of shape (n_samples,), dtype=intp
        Overwritten with each index shifted left by one bit, and its side in the lowest bit.
    """
    # The random reads have a loop of their own, so that their cache misses overlap.
    n_left = 0
    for i in range(len(indices)):
        goes_left = values[np.uintp(indices[i])] * scale <= threshold
        buffer[i] = 2 * indices[i] + goes_left
        n_left += goes_left

    # The side is unpredictable, so arithmetic selects the destination in place of a branch.
    next_left = 0
    next_right = n_left
    for i in range(len(indices)):
        left_bit = buffer[i] & 1
        indices[np.uintp(next_right + (next_left - next_right) * left_bit)] = buffer[i] >> 1
        next_left += left_bit
        next_right += 1 - left_bit
    return n_left


@internal_kernel
def _pack_leaves(values: np.ndarray, order: np.ndarray, start: int, middle: int, stop: int) -> int:
    """Shift a split until its two sides need no more leaves than the node's size requires.

    The samples nearest to the threshold change sides. Return the new value of ``middle``.

    Parameters
    ----------
    values : ndarray of shape (n_samples,), dtype=float64
        The split feature of all samples.
    order : ndarray of shape (n_samples,), dtype=intp
        Reordered in place.
    start, middle, stop : int
        The children contain ``order[start:middle]`` and ``order[middle:stop]``.
    """
    n_free_slots = (start - stop) % LEAF_SIZE
    n_free_slots_left = (start - middle) % LEAF_SIZE
    if n_free_slots_left <= n_free_slots:
        return middle

    n_moves_to_grow = n_free_slots_left - n_free_slots
    n_moves_to_shrink = LEAF_SIZE - n_free_slots_left
    grows_left = middle - start < LEAF_SIZE or (
        n_moves_to_grow < n_moves_to_shrink and stop - middle > LEAF_SIZE
    )
    direction = 1 if grows_left else -1
    for _ in range(n_moves_to_grow if grows_left else n_moves_to_shrink):
        boundary = middle if grows_left else middle - 1
        nearest = boundary
        for position in range(boundary, stop if grows_left else start - 1, direction):
            if direction * values[order[position]] < direction * values[order[nearest]]:
                nearest = position
        order[boundary], order[nearest] = order[nearest], order[boundary]
        middle += direction
    return middle


@kernel(allocates=False)
def _split_nodes(
    X: np.ndarray,
    scale: float,
    order: np.ndarray,
    buffer: np.ndarray,
    nodes: _Nodes,
    n_nodes: int,
    stack: np.ndarray,
    stack_size: int,
) -> tuple[int, int]:
    """Split the nodes on the stack depth-first, until about ``_VALUES_PER_CHUNK`` values are read.

    Return the new ``n_nodes`` and ``stack_size``, with which the next call resumes.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
        Not yet scaled.
    scale : float
    order : ndarray of shape (n_samples,), dtype=intp
        The sample index at each position, reordered in place.
    buffer : ndarray of shape (n_samples,), dtype=intp
        Scratch space.
    nodes : _Nodes
        Children are appended to it. A leaf gets a ``left_child`` of -1.
    n_nodes : int
        The number of nodes in use.
    stack : ndarray of shape (capacity,), dtype=intp
    stack_size : int
        The nodes ``stack[:stack_size]`` remain to be split.
    """
    n_features = X.shape[1]
    n_values_read = 0
    while stack_size and n_values_read < _VALUES_PER_CHUNK:
        stack_size -= 1
        node = stack[stack_size]
        start = nodes.start[node]
        stop = nodes.stop[node]
        if stop - start <= LEAF_SIZE:
            nodes.left_child[node] = -1
            continue

        n_values_read += stop - start + _N_SPLIT_SAMPLES * n_features
        feature, threshold = _select_split(X, scale, order, start, stop)
        values = X[:, feature]
        middle = start + _partition_samples(values, scale, threshold, order[start:stop], buffer)
        if not start < middle < stop:
            middle = (start + stop) // 2
        middle = min(max(middle, start + _MIN_LEAF_SIZE), stop - _MIN_LEAF_SIZE)
        if n_features >= _MIN_PACKING_FEATURES and stop - start <= _MAX_PACKING_NODE_SIZE:
            middle = _pack_leaves(values, order, start, middle, stop)

        left_child = n_nodes
        right_child = n_nodes + 1
        n_nodes += 2
        nodes.left_child[node] = left_child
        nodes.feature[node] = feature
        nodes.threshold[node] = threshold
        nodes.start[left_child] = start
        nodes.stop[left_child] = middle
        nodes.start[right_child] = middle
        nodes.stop[right_child] = stop
        stack[stack_size] = right_child
        stack[stack_size + 1] = left_child
        stack_size += 2
    return n_nodes, stack_size


@kernel(allocates=False)
def _fill_boxes_and_blocks(tree: KDTree, start_node: int, stop_node: int, tolerance: float) -> None:
    """Fill ``boxes``, ``leaf_centers`` and ``leaf_blocks`` for a range of nodes, bottom-up.

    Parameters
    ----------
    tree : KDTree
    start_node, stop_node : int
        The range. All nodes from ``stop_node`` on must be filled already.
    tolerance : float
        The result of ``compute_float32_tolerance``.
    """
    boxes = tree.boxes
    n_features = tree.X.shape[1]
    for node in range(stop_node - 1, start_node - 1, -1):
        left_child = tree.left_child[node]
        if left_child >= 0:
            left = boxes[left_child]
            right = boxes[left_child + 1]
            for feature in range(n_features):
                boxes[node, LOWER, feature] = min(left[LOWER, feature], right[LOWER, feature])
                boxes[node, UPPER, feature] = max(left[UPPER, feature], right[UPPER, feature])
            continue

        X_leaf = tree.X[tree.start[node] : tree.stop[node]]
        center = tree.leaf_centers[~left_child]
        for feature in range(n_features):
            lower = X_leaf[0, feature]
            upper = lower
            for j in range(len(X_leaf)):
                lower = min(lower, X_leaf[j, feature])
                upper = max(upper, X_leaf[j, feature])
            boxes[node, LOWER, feature] = lower
            boxes[node, UPPER, feature] = upper
            center[feature] = lower / 2 + upper / 2

        block = tree.leaf_blocks[~left_child]
        for j in range(len(X_leaf)):
            squared_norm = 0.0
            for feature in range(n_features):
                offset = X_leaf[j, feature] - center[feature]
                block[feature * LEAF_SIZE + j] = offset
                squared_norm += offset * offset
            # NaN never compares as too distant, which leaves the decision to float64.
            lower_bound = squared_norm * (1 - tolerance)
            is_safe = squared_norm < MAX_FLOAT32_NORM
            block[n_features * LEAF_SIZE + j] = lower_bound if is_safe else np.nan


@kernel(allocates=False)
def aggregate_leaf_values(
    left_child: np.ndarray, leaf_values: np.ndarray, use_sum: bool, out: np.ndarray
) -> None:
    """Write to ``out`` the sum or the minimum of ``leaf_values`` over each node's subtree.

    Parameters
    ----------
    left_child : ndarray of shape (n_nodes,), dtype=intp
        As in ``KDTree``.
    leaf_values : ndarray of shape (n_leaves,), dtype=float64
    use_sum : bool
        If false, take the minimum.
    out : ndarray of shape (n_nodes,), dtype=float64
    """
    for node in range(len(left_child) - 1, -1, -1):
        child = left_child[node]
        if child < 0:
            out[node] = leaf_values[~child]
        elif use_sum:
            out[node] = out[child] + out[child + 1]
        else:
            out[node] = min(out[child], out[child + 1])


@kernel(allocates=False)
def find_leaf_indices(tree: KDTree, X: np.ndarray, out: np.ndarray) -> None:
    """Write to ``out`` the index of the leaf to which the splits lead each sample.

    Parameters
    ----------
    tree : KDTree
    X : ndarray of shape (n_samples, n_features), dtype=float64
        Already multiplied by the scale passed to ``build_kd_tree``.
    out : ndarray of shape (n_samples,), dtype=intp
    """
    for sample_index in range(len(X)):
        node = 0
        while tree.left_child[node] >= 0:
            goes_right = X[sample_index, tree.feature[node]] > tree.threshold[node]
            node = tree.left_child[node] + goes_right
        out[sample_index] = ~tree.left_child[node]
