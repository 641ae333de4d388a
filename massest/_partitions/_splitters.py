"""The rules by which the tree builder chooses the split of a node.

A splitter is a named tuple of arrays, with a kernel that returns the feature and the threshold for
one node. An infinite threshold makes the node a leaf.
"""

import math
from typing import NamedTuple

import numpy as np

from massest._utils._jit import inline_kernel, internal_kernel, kernel

# After this many random features turn out constant in a node, all features are scanned in order.
N_RANDOM_FEATURE_ATTEMPTS = 8

# The Gini impurity is estimated on about this many of a node's rows, plus a few for each class.
# More rows give a better choice among the candidates, and slower growth.
_N_PROBE_ROWS = 96
_N_EXTRA_PROBE_ROWS_PER_CLASS = 4
# A candidate is redrawn if its two rows have the same value, this many times on average at most.
_N_ATTEMPTS_PER_CANDIDATE = 8
# A candidate threshold is one of this many equally spaced values between its two rows.
_N_THRESHOLD_POSITIONS = 4096
# This keeps the purity of an empty child finite.
_MIN_CHILD_SIZE = 1e-9
# The constants of Knuth's 64-bit linear congruential generator.
_LCG_MULTIPLIER = np.uint64(6364136223846793005)
_LCG_INCREMENT = np.uint64(1442695040888963407)


class MidpointSplitter(NamedTuple):
    """Halve the node's extent on the feature that was drawn for its depth.

    Every field has shape (n_estimators, max_depth).

    Attributes
    ----------
    features : ndarray, dtype=int
        The feature that all nodes at a depth split on.
    centers : ndarray, dtype=float64
        The threshold of the first split on that feature.
    half_widths : ndarray, dtype=float64
        Half the extent of a node at that depth on that feature.
    previous_depths : ndarray, dtype=int32
        The result of ``find_previous_depths(features)``.
    """

    features: np.ndarray
    centers: np.ndarray
    half_widths: np.ndarray
    previous_depths: np.ndarray


class RandomSplitter(NamedTuple):
    """Split a random feature uniformly within the range of the node's rows, as iForest does.

    Both fields have shape (n_estimators, n_draws). Each attempt at a split takes the next draw.

    Attributes
    ----------
    features : ndarray, dtype=int
        Random feature indices.
    fractions : ndarray, dtype=float64
        Uniform numbers in [0, 1). The threshold is ``maximum - fraction * (maximum - minimum)``.
    """

    features: np.ndarray
    fractions: np.ndarray


class GiniSplitter(NamedTuple):
    """Keep the random candidate split with the lowest Gini impurity, as extra trees do.

    A candidate splits a random feature at a random value between two rows of different classes.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,), dtype=int32
        The class of each row. The rows of each subsample must be sorted by class.
    features : ndarray of shape (n_draws,), dtype=int
        Random feature indices, which each node reads cyclically from a random position.
    seeds : ndarray of shape (n_estimators,), dtype=uint64
        The initial state of each tree's random number generator.
    n_candidates : int
        The number of candidates at each node.
    class_offsets, probe_offsets : ndarray of shape (n_estimators, n_classes + 1), dtype=int64
        Scratch space for each tree, initially zero.
    """

    labels: np.ndarray
    features: np.ndarray
    seeds: np.ndarray
    n_candidates: int
    class_offsets: np.ndarray
    probe_offsets: np.ndarray


Splitter = MidpointSplitter | RandomSplitter | GiniSplitter


def find_previous_depths(features: np.ndarray) -> np.ndarray:
    """Find, for each tree and depth, the closest smaller depth with the same feature, or -1.

    ``features`` and the result have shape (n_estimators, max_depth).
    """
    previous_depths = np.empty(features.shape, dtype=np.int32)
    _fill_previous_depths(features, previous_depths)
    return previous_depths


@kernel(allocates=False)
def _fill_previous_depths(features: np.ndarray, out: np.ndarray) -> None:
    """Write the result of ``find_previous_depths`` to ``out``.

    Parameters
    ----------
    features : ndarray of shape (n_estimators, max_depth), dtype=int
    out : ndarray of shape (n_estimators, max_depth), dtype=int32
    """
    for tree in range(features.shape[0]):
        for depth in range(features.shape[1]):
            previous_depth = depth - 1
            while previous_depth >= 0 and features[tree, previous_depth] != features[tree, depth]:
                previous_depth -= 1
            out[tree, depth] = previous_depth


@inline_kernel
def find_value_range(values: np.ndarray, rows: np.ndarray) -> tuple[np.float32, np.float32]:
    """Return the minimum and the maximum of ``values[rows]``.

    Parameters
    ----------
    values : ndarray of shape (n_samples,), dtype=float32
    rows : ndarray of shape (n_rows,), dtype=uint32
        Not empty.
    """
    minimum = values[rows[0]]
    maximum = minimum
    for position in range(len(rows)):
        value = values[rows[position]]
        minimum = value if value < minimum else minimum
        maximum = value if value > maximum else maximum
    return minimum, maximum


@inline_kernel
def find_midpoint_split(
    splitter: MidpointSplitter, tree: int, depth: int, nodes: np.ndarray, path: np.ndarray
) -> tuple[int, float]:
    """Return the feature for ``depth``, and the midpoint of node ``path[depth]`` on that feature.

    Parameters
    ----------
    splitter : MidpointSplitter
    tree : int
    depth : int
    nodes : ndarray of shape (max_nodes,), dtype=NODE_DTYPE
        The node's ancestors must be split already.
    path : ndarray of shape (max_depth + 1,), dtype=int64
        The nodes from the root down to ``depth``.
    """
    feature = splitter.features[tree, depth]
    previous_depth = splitter.previous_depths[tree, depth]
    if previous_depth < 0:
        return feature, splitter.centers[tree, depth]
    ancestor = path[previous_depth]
    went_left = path[previous_depth + 1] == ancestor + nodes[ancestor]["left_child_offset"]
    half_width = splitter.half_widths[tree, depth]
    return feature, nodes[ancestor]["threshold"] + (-half_width if went_left else half_width)


@inline_kernel
def find_random_split(
    splitter: RandomSplitter, tree: int, X_transposed: np.ndarray, rows: np.ndarray, draw: int
) -> tuple[int, float, int]:
    """Choose a random non-constant feature, and a uniform threshold within its range in ``rows``.

    Parameters
    ----------
    splitter : RandomSplitter
    tree : int
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    rows : ndarray of shape (n_node_samples,), dtype=uint32
        Not empty.
    draw : int
        The index of the last draw that this tree has used.

    Returns
    -------
    feature : int
    threshold : float
        Infinite if all the rows are equal.
    draw : int
        The updated index.
    """
    n_features = len(X_transposed)
    n_draws = splitter.features.shape[1]
    feature = 0
    for attempt in range(N_RANDOM_FEATURE_ATTEMPTS + n_features):
        if attempt < N_RANDOM_FEATURE_ATTEMPTS:
            draw = draw + 1 if draw + 1 < n_draws else 0
            feature = splitter.features[tree, draw]
        else:
            feature = feature + 1 if feature + 1 < n_features else 0
        minimum, maximum = find_value_range(X_transposed[np.uint64(feature)], rows)
        if minimum < maximum:
            threshold = maximum - splitter.fractions[tree, draw] * (maximum - minimum)
            # Rounding to float32 must not leave the left child empty.
            return feature, threshold if np.float32(threshold) > minimum else maximum, draw
    return feature, math.inf, draw


@inline_kernel
def _advance_generator(state: np.uint64) -> np.uint64:
    """Return the next state of the linear congruential generator."""
    return state * _LCG_MULTIPLIER + _LCG_INCREMENT


@inline_kernel
def _scale_to_index(state: np.uint64, n_values: int) -> np.int64:
    """Map the high 32 bits of a generator state to a uniform integer in ``range(n_values)``."""
    return np.int64(((state >> np.uint64(32)) * np.uint64(n_values)) >> np.uint64(32))


@internal_kernel
def _select_probe_rows(
    labels: np.ndarray,
    rows: np.ndarray,
    class_offsets: np.ndarray,
    probe_rows: np.ndarray,
    probe_offsets: np.ndarray,
) -> int:
    """Copy the first few rows of each class to ``probe_rows``, and return the number of classes.

    Parameters
    ----------
    labels : ndarray of shape (n_samples,), dtype=int32
    rows : ndarray of shape (n_node_samples,), dtype=uint32
        Sorted by label.
    class_offsets : ndarray of shape (n_classes + 1,), dtype=int64
        Receives the start of each present class in ``rows``. The first entry must be 0.
    probe_rows : ndarray of shape (subsample_size,), dtype=uint32
    probe_offsets : ndarray of shape (n_classes + 1,), dtype=int64
        Receives the start of each present class in ``probe_rows``. The first entry must be 0.
    """
    n_classes = 0
    while class_offsets[n_classes] < len(rows):
        # Find the end of the class by bisection.
        low = class_offsets[n_classes]
        high = len(rows)
        label = labels[rows[low]]
        while high - low > 1:
            middle = (low + high) >> 1
            if labels[rows[middle]] == label:
                low = middle
            else:
                high = middle
        n_classes += 1
        class_offsets[n_classes] = high

    max_rows_per_class = _N_PROBE_ROWS // n_classes + _N_EXTRA_PROBE_ROWS_PER_CLASS
    for k in range(n_classes):
        n_rows = min(class_offsets[k + 1] - class_offsets[k], max_rows_per_class)
        for position in range(n_rows):
            probe_rows[probe_offsets[k] + position] = rows[class_offsets[k] + position]
        probe_offsets[k + 1] = probe_offsets[k] + n_rows
    return n_classes


@inline_kernel
def _estimate_purity(
    values: np.ndarray,
    threshold: np.float32,
    n_classes: int,
    class_offsets: np.ndarray,
    probe_rows: np.ndarray,
    probe_offsets: np.ndarray,
) -> float:
    """Estimate the sum over both children of ``sum_k count_k**2 / count`` from the probe rows.

    This is the node's size minus the size-weighted Gini impurity of its children.

    Parameters
    ----------
    values : ndarray of shape (n_samples,), dtype=float32
        The feature to split on.
    threshold : float32
    n_classes, class_offsets, probe_rows, probe_offsets
        The results of ``_select_probe_rows``.
    """
    left_size = 0.0
    left_squares = 0.0
    right_squares = 0.0
    for k in range(n_classes):
        class_size = class_offsets[k + 1] - class_offsets[k]
        n_probes_left = 0
        for position in range(probe_offsets[k], probe_offsets[k + 1]):
            n_probes_left += values[probe_rows[np.uint64(position)]] < threshold
        left_count = n_probes_left * class_size / (probe_offsets[k + 1] - probe_offsets[k])
        right_count = class_size - left_count
        left_size += left_count
        left_squares += left_count * left_count
        right_squares += right_count * right_count
    right_size = class_offsets[n_classes] - left_size
    left_purity = left_squares / (left_size + _MIN_CHILD_SIZE)
    return left_purity + right_squares / (right_size + _MIN_CHILD_SIZE)


@inline_kernel
def find_gini_split(
    splitter: GiniSplitter,
    tree: int,
    X_transposed: np.ndarray,
    rows: np.ndarray,
    probe_rows: np.ndarray,
    state: np.uint64,
) -> tuple[int, float, np.uint64]:
    """Draw candidate splits of ``rows``, and return the one with the lowest Gini impurity.

    Parameters
    ----------
    splitter : GiniSplitter
    tree : int
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    rows : ndarray of shape (n_node_samples,), dtype=uint32
        Not empty, and sorted by label.
    probe_rows : ndarray of shape (subsample_size,), dtype=uint32
        Scratch space.
    state : uint64
        The state of the tree's random number generator.

    Returns
    -------
    feature : int
    threshold : float
        Infinite if the rows have one class, or if no attempt found two different values.
    state : uint64
        The updated state.
    """
    best_feature = 0
    best_threshold = math.inf
    best_purity = -1.0
    n_rows = len(rows)
    if splitter.labels[rows[0]] == splitter.labels[rows[n_rows - 1]]:
        return best_feature, best_threshold, state

    class_offsets = splitter.class_offsets[tree]
    probe_offsets = splitter.probe_offsets[tree]
    n_classes = _select_probe_rows(splitter.labels, rows, class_offsets, probe_rows, probe_offsets)
    n_draws = len(splitter.features)
    draw = _scale_to_index(state * _LCG_MULTIPLIER, n_draws)
    n_evaluated = 0
    for _ in range(_N_ATTEMPTS_PER_CANDIDATE * splitter.n_candidates + len(X_transposed)):
        draw = draw + 1 if draw + 1 < n_draws else 0
        feature = splitter.features[draw]
        values = X_transposed[np.uint64(feature)]

        # Draw one row, and a second row from outside its class.
        state = _advance_generator(state)
        first_position = _scale_to_index(state, n_rows)
        k = 0
        while class_offsets[k + 1] <= first_position:
            k += 1
        class_size = class_offsets[k + 1] - class_offsets[k]
        state = _advance_generator(state)
        second_position = _scale_to_index(state, n_rows - class_size)
        second_position += class_size if second_position >= class_offsets[k] else 0
        first_value = values[rows[first_position]]
        second_value = values[rows[second_position]]
        if first_value == second_value:
            continue

        low = first_value if first_value < second_value else second_value
        high = second_value if first_value < second_value else first_value
        state = _advance_generator(state)
        fraction = _scale_to_index(state, _N_THRESHOLD_POSITIONS) / _N_THRESHOLD_POSITIONS
        threshold = np.float32(high - (high - low) * fraction)
        threshold = threshold if threshold > low else high
        purity = _estimate_purity(
            values, threshold, n_classes, class_offsets, probe_rows, probe_offsets
        )
        if purity > best_purity:
            best_feature = feature
            best_threshold = float(threshold)
            best_purity = purity
        n_evaluated += 1
        if n_evaluated == splitter.n_candidates:
            break
    return best_feature, best_threshold, state
