"""The steps that all k-d tree searches share, for a batch of up to 64 queries at once.

A search prunes in three stages. Bounding boxes exclude whole nodes. A vectorized float32 loop then
excludes most samples of a leaf. Only for the remaining candidates is the float64 distance computed,
so float32 rounding never affects a result.

All distances are reduced distances, and ``p=None`` is the Euclidean metric: see ``_distance``.
"""

from typing import Any, NamedTuple

import numpy as np

from massest._neighbors._distance import LOWER, UPPER, accumulate_distance, compute_interval_offset
from massest._neighbors._kd_tree import (
    FEATURES_PER_STEP,
    LEAF_SIZE,
    MAX_FLOAT32_NORM,
    KDTree,
    compute_float32_tolerance,
)
from massest._utils._aligned import allocate_aligned_zeros
from massest._utils._jit import inline_kernel, internal_kernel

# An absolute tolerance that covers underflow in float32.
_UNDERFLOW_TOLERANCE = 1 / MAX_FLOAT32_NORM
# The float32 estimates are biased low, so an upper bound needs a multiple of their tolerance.
_UPPER_BOUND_TOLERANCE_FACTOR = 8


class Workspace(NamedTuple):
    """The scratch arrays with which one thread searches the tree for one batch of queries.

    Attributes
    ----------
    batch_transposed : ndarray of shape (n_features, LEAF_SIZE), dtype=float64
        The queries of the batch. A query's column is its *lane*.
    batch_box : ndarray of shape (2, n_features), dtype=float64
        Their bounding box.
    box_distances : ndarray of shape (LEAF_SIZE,), dtype=float64
        The distance from each query to the bounding box of the current node.
    stack : ndarray of shape (n_nodes + 1,), dtype=intp
        The nodes that a depth-first search has yet to visit.
    coefficients : ndarray of shape (n_padded_features,), dtype=float32
        The vector that is multiplied with a leaf's block.
    estimates : ndarray of shape (LEAF_SIZE,), dtype=float32
        The float32 estimate for one query and each sample of the current leaf.
    tolerance : float
        A bound on the relative error of those estimates.
    """

    batch_transposed: np.ndarray
    batch_box: np.ndarray
    box_distances: np.ndarray
    stack: np.ndarray
    coefficients: np.ndarray
    estimates: np.ndarray
    tolerance: float


def allocate_workspace(tree: KDTree) -> Workspace:
    """Allocate the scratch arrays with which one thread searches ``tree``."""
    n_features = tree.X.shape[1]
    return Workspace(
        batch_transposed=np.zeros((n_features, LEAF_SIZE)),
        batch_box=np.empty((2, n_features)),
        box_distances=np.empty(LEAF_SIZE),
        stack=np.empty(len(tree.left_child) + 1, dtype=np.intp),
        coefficients=np.zeros(tree.leaf_blocks.shape[1] // LEAF_SIZE, dtype=np.float32),
        estimates=allocate_aligned_zeros(np.float32, LEAF_SIZE),
        tolerance=compute_float32_tolerance(n_features),
    )


@internal_kernel
def load_batch(workspace: Workspace, batch: np.ndarray) -> None:
    """Copy a batch of queries and its bounding box to the workspace, and push the root node.

    Parameters
    ----------
    workspace : Workspace
        Its stack has size 1 afterward.
    batch : ndarray of shape (batch_size, n_features), dtype=float64
        From 1 to ``LEAF_SIZE`` scaled queries.
    """
    for feature in range(batch.shape[1]):
        lower = batch[0, feature]
        upper = lower
        for lane in range(len(batch)):
            workspace.batch_transposed[feature, lane] = batch[lane, feature]
            lower = min(lower, batch[lane, feature])
            upper = max(upper, batch[lane, feature])
        workspace.batch_box[LOWER, feature] = lower
        workspace.batch_box[UPPER, feature] = upper
    workspace.stack[0] = 0


@inline_kernel
def push_children(tree: KDTree, node: int, workspace: Workspace, stack_size: int) -> int:
    """Push both children of an internal node onto the stack, and return the new stack size.

    The child on the side of the batch's center goes on top, so that searches can end early.
    """
    feature = tree.feature[node]
    center = workspace.batch_box[LOWER, feature] / 2 + workspace.batch_box[UPPER, feature] / 2
    goes_right = center > tree.threshold[node]
    workspace.stack[stack_size] = tree.left_child[node] + 1 - goes_right
    workspace.stack[stack_size + 1] = tree.left_child[node] + goes_right
    return stack_size + 2


@internal_kernel
def compute_box_distances(
    batch_transposed: np.ndarray, batch_size: int, box: np.ndarray, p: Any, out: np.ndarray
) -> None:
    """Write to ``out`` the reduced distance from each query of a batch to a bounding box.

    Parameters
    ----------
    batch_transposed : ndarray of shape (n_features, LEAF_SIZE), dtype=float64
    batch_size : int
        The number of lanes in use. The other entries of ``out`` are meaningless.
    box : ndarray of shape (2, n_features), dtype=float64
    p : float or None
    out : ndarray of shape (LEAF_SIZE,), dtype=float64
    """
    for lane in range(LEAF_SIZE):
        out[lane] = 0.0
    for feature in range(len(batch_transposed)):
        lower = box[LOWER, feature]
        upper = box[UPPER, feature]
        # Squares are cheap enough that a constant trip count is faster than skipping lanes.
        for lane in range(LEAF_SIZE if p is None else batch_size):
            delta = compute_interval_offset(batch_transposed[feature, lane], lower, upper)
            out[lane] = accumulate_distance(out[lane], delta, p)


@inline_kernel
def _get_four_values(array: np.ndarray, start: int) -> tuple[float, float, float, float]:
    """Return ``array[start:start + 4]`` as a tuple, which stays in registers during a loop."""
    return array[start], array[start + 1], array[start + 2], array[start + 3]


@inline_kernel(fastmath={"contract"})
def _add_four_products(total: float, factors: Any, block: np.ndarray, j: int) -> float:
    """Return ``total + sum(factors[i] * block[j + i * LEAF_SIZE] for i in range(4))``."""
    total = total + factors[0] * block[j] + factors[1] * block[j + LEAF_SIZE]
    return total + factors[2] * block[j + 2 * LEAF_SIZE] + factors[3] * block[j + 3 * LEAF_SIZE]


@inline_kernel(fastmath={"contract", "reassoc"})
def _find_euclidean_candidates(
    block: np.ndarray, center: np.ndarray, query: np.ndarray, radius: float, workspace: Workspace
) -> np.uint64:
    """Implement ``find_candidates`` for the Euclidean metric, with dot products.

    For offsets ``q`` and ``x`` from the leaf's center, ``|q - x|**2 = |q|**2 + |x|**2 - 2 q.x``.
    The last two terms are the product of ``(-2 q, 1)`` and the block, and are left in
    ``workspace.estimates``.
    """
    coefficients = workspace.coefficients
    estimates = workspace.estimates
    tolerance = workspace.tolerance
    squared_norm = 0.0
    for feature in range(len(query)):
        coefficients[feature] = -2 * (query[feature] - center[feature])
        squared_norm += (query[feature] - center[feature]) ** 2
    coefficients[len(query)] = 1
    threshold = np.float32(
        radius * (1 + tolerance) - squared_norm * (1 - tolerance) + _UNDERFLOW_TOLERANCE
    )

    # Each pass over the leaf takes two steps, and the last step is fused with the comparison.
    last_step = len(coefficients) - FEATURES_PER_STEP
    for j in range(LEAF_SIZE):
        estimates[j] = 0
    for feature in range(0, last_step - FEATURES_PER_STEP, 2 * FEATURES_PER_STEP):
        factors = _get_four_values(coefficients, feature)
        next_factors = _get_four_values(coefficients, feature + FEATURES_PER_STEP)
        values = block[feature * LEAF_SIZE :]
        for j in range(LEAF_SIZE):
            total = _add_four_products(estimates[j], factors, values, j)
            next_j = j + FEATURES_PER_STEP * LEAF_SIZE
            estimates[j] = _add_four_products(total, next_factors, values, next_j)
    if last_step % (2 * FEATURES_PER_STEP):
        factors = _get_four_values(coefficients, last_step - FEATURES_PER_STEP)
        values = block[(last_step - FEATURES_PER_STEP) * LEAF_SIZE :]
        for j in range(LEAF_SIZE):
            estimates[j] = _add_four_products(estimates[j], factors, values, j)
    factors = _get_four_values(coefficients, last_step)
    values = block[last_step * LEAF_SIZE :]
    excluded = np.uint64(0)
    for j in range(LEAF_SIZE):
        total = _add_four_products(estimates[j], factors, values, j)
        estimates[j] = total
        excluded |= np.uint64(total > threshold) << np.uint64(j)
    return ~excluded if squared_norm < MAX_FLOAT32_NORM else ~np.uint64(0)


@inline_kernel(fastmath={"contract", "reassoc"})
def _find_minkowski_candidates(
    block: np.ndarray,
    center: np.ndarray,
    query: np.ndarray,
    radius: float,
    p: float,
    workspace: Workspace,
) -> np.uint64:
    """Implement ``find_candidates`` for a Minkowski metric that is not Euclidean.

    The estimate is the Manhattan distance if ``p`` is 1. Otherwise it is the Chebyshev distance,
    which is a lower bound on every Minkowski distance.
    """
    estimates = workspace.estimates
    query_norm = 0.0
    for j in range(LEAF_SIZE):
        estimates[j] = 0
    for feature in range(len(query)):
        offset = np.float32(query[feature] - center[feature])
        values = block[feature * LEAF_SIZE :]
        query_norm += abs(query[feature] - center[feature])
        for j in range(LEAF_SIZE):
            delta = abs(values[j] - offset)
            total = estimates[j]
            estimates[j] = total + delta if p == 1 else (delta if delta > total else total)

    max_distance = radius if p == 1 or p == np.inf else radius ** (1 / p)
    max_error = (max_distance + 2 * query_norm) * workspace.tolerance
    threshold = np.float32(max_distance + max_error + _UNDERFLOW_TOLERANCE)
    excluded = np.uint64(0)
    for j in range(LEAF_SIZE):
        excluded |= np.uint64(estimates[j] > threshold) << np.uint64(j)
    return ~excluded if query_norm < MAX_FLOAT32_NORM else ~np.uint64(0)


@inline_kernel
def find_candidates(
    tree: KDTree, leaf: int, query: np.ndarray, radius: float, p: Any, workspace: Workspace
) -> np.uint64:
    """Return a mask of the samples of a leaf that a float32 distance bound does not exclude.

    The mask includes every sample within the radius and few others. Bits beyond the size of the
    leaf are meaningless.

    Parameters
    ----------
    tree : KDTree
    leaf : int
        The leaf index.
    query : ndarray of shape (n_features,), dtype=float64
        Already scaled.
    radius : float
        A reduced distance.
    p : float or None
    workspace : Workspace
    """
    block = tree.leaf_blocks[leaf]
    center = tree.leaf_centers[leaf]
    if p is None:
        return _find_euclidean_candidates(block, center, query, radius, workspace)
    return _find_minkowski_candidates(block, center, query, radius, p, workspace)


@inline_kernel
def find_certain_neighbors(
    tree: KDTree, leaf: int, query: np.ndarray, radius: float, workspace: Workspace
) -> np.uint64:
    """Return a mask of the samples of a leaf that are within a radius despite float32 rounding.

    It reads ``workspace.estimates``, so it must directly follow a call of ``find_candidates`` with
    the same arguments and ``p=None``.
    """
    tolerance = _UPPER_BOUND_TOLERANCE_FACTOR * workspace.tolerance
    squared_norm = 0.0
    for feature in range(len(query)):
        squared_norm += (query[feature] - tree.leaf_centers[leaf, feature]) ** 2
    threshold = np.float32(radius * (1 - tolerance) - squared_norm * (1 + tolerance))
    mask = np.uint64(0)
    for j in range(LEAF_SIZE):
        mask |= np.uint64(workspace.estimates[j] < threshold) << np.uint64(j)
    return mask
