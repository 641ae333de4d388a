"""Half-space trees and grids, which halve a random work space recursively.

The feature is drawn for each depth, not for each node. The region around any one row has the same
distribution either way, and a shallow tree can then be applied by path encoding.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from massest._partitions._builder import MidpointSplits, grow_midpoint_trees
from massest._partitions._path_encoding import (
    MAX_ENCODED_DEPTH,
    PathEncodedTrees,
    encode_splits,
    fit_lattice,
    round_to_lattice,
    snap_work_spaces,
)
from massest._partitions._splitters import find_previous_depths, find_value_range
from massest._partitions._subsamples import Subsamples
from massest._partitions._trees import Trees
from massest._utils._jit import kernel

# By default a grid splits each feature at most this many times, and has at most this many more
# splits than subsample_size has bits. A finer grid would have mostly empty regions.
_DEFAULT_GRID_LEVEL = 4
_EXTRA_GRID_DEPTH = 3
# A feature that is constant in a subsample gets this fraction of its overall range on each side,
# so that the tree still separates the rare rows with another value.
_CONSTANT_FEATURE_MARGIN = 1 / 64

# Takes the subsamples, leaf_size and balanced. Returns the trees and each node's count.
TreeGrower = Callable[[Subsamples, int, bool], tuple[Trees, np.ndarray]]


class WorkSpaces(NamedTuple):
    """The interval ``center ± radius`` that each tree halves, on the feature of each depth.

    Every field has shape (n_estimators, max_depth). ``n_earlier_splits`` counts the smaller depths
    that have the same feature.
    """

    centers: np.ndarray
    radii: np.ndarray
    n_earlier_splits: np.ndarray


def grow_half_space_trees(
    subsamples: Subsamples, max_depth: int, leaf_size: int, range_factor: float = 2.0
) -> tuple[Trees, np.ndarray]:
    """Grow trees that halve a random feature at each depth; return them and each node's count.

    A node with at most ``leaf_size`` rows is a leaf. See ``draw_work_spaces`` for ``range_factor``.
    """
    return grow_work_space_trees(
        subsamples, subsamples.draw_features(max_depth), leaf_size, range_factor
    )


def grow_grid_trees(subsamples: Subsamples, level: int | None) -> tuple[Trees, np.ndarray]:
    """Grow h:d-trees, which halve every feature ``level`` times; return them and each node's count.

    If ``level`` is ``None``, the depth is limited so that regions still hold rows.
    """
    n_varying_features = int(np.count_nonzero(subsamples.feature_probabilities))
    if level is None:
        max_depth = min(
            _DEFAULT_GRID_LEVEL * n_varying_features,
            subsamples.subsample_size.bit_length() + _EXTRA_GRID_DEPTH,
        )
    else:
        max_depth = level * n_varying_features
    features = draw_round_robin_features(subsamples, max_depth)
    return grow_work_space_trees(subsamples, features, leaf_size=0, range_factor=1.0, balanced=True)


def draw_round_robin_features(subsamples: Subsamples, max_depth: int) -> np.ndarray:
    """Draw a random order of the non-constant features for each tree, and repeat it cyclically.

    The result has shape (n_estimators, max_depth). Features with more weight tend to come first.
    """
    varying_features = np.flatnonzero(subsamples.feature_probabilities)
    n_varying = len(varying_features)
    # A tree takes three 8-byte values for each feature here, and eight for each depth later.
    subsamples.check_memory(8 * (3 * n_varying + 8 * max_depth))
    # Sorting exponential variates by rate is weighted sampling without replacement.
    sort_keys = subsamples.rng.exponential(size=(subsamples.n_estimators, n_varying))
    sort_keys /= subsamples.feature_probabilities[varying_features]
    orders = varying_features[sort_keys.argsort(axis=1)]
    return orders.take(np.arange(max_depth) % n_varying, axis=1)


def grow_work_space_trees(
    subsamples: Subsamples,
    features: np.ndarray,
    leaf_size: int,
    range_factor: float,
    balanced: bool = False,
) -> tuple[Trees, np.ndarray]:
    """Draw work spaces, and grow trees that halve them on ``features[tree, depth]``.

    Returns the trees and each node's count. See ``draw_work_spaces`` for ``range_factor``.
    """
    return make_work_space_grower(subsamples, features, range_factor)(
        subsamples, leaf_size, balanced
    )


def make_work_space_grower(
    subsamples: Subsamples, features: np.ndarray, range_factor: float
) -> TreeGrower:
    """Draw work spaces on ``subsamples``, and return a function that grows trees within them.

    Trees that the function grows on different subsamples share their splits, which halve
    ``features[tree, depth]``. They are path-encoded if they are shallow enough.
    """
    max_depth = features.shape[1]
    if max_depth <= MAX_ENCODED_DEPTH:
        return _make_path_encoded_grower(subsamples, features, range_factor)
    splits = _make_splits(features, draw_work_spaces(subsamples, features, range_factor))

    def grow_plain_trees(
        target: Subsamples, leaf_size: int, balanced: bool
    ) -> tuple[Trees, np.ndarray]:
        return grow_midpoint_trees(target, splits, max_depth, leaf_size, balanced)

    return grow_plain_trees


def _make_path_encoded_grower(
    subsamples: Subsamples, features: np.ndarray, range_factor: float
) -> TreeGrower:
    """Draw work spaces on the 16-bit lattice, and return a function that grows encoded trees."""
    origin, spacing = fit_lattice(*subsamples.feature_bounds)

    def round_subsamples(target: Subsamples) -> Subsamples:
        return replace(
            target,
            X_transposed=round_to_lattice(target.X_transposed, origin, spacing).astype(np.float32),
        )

    rounded_subsamples = round_subsamples(subsamples)
    centers, radii, n_earlier_splits = draw_work_spaces(rounded_subsamples, features, range_factor)
    snapped = WorkSpaces(*snap_work_spaces(centers, radii), n_earlier_splits)
    splits = _make_splits(features, snapped)
    encoded_splits = encode_splits(features, *snapped)

    def grow_encoded_trees(
        target: Subsamples, leaf_size: int, balanced: bool
    ) -> tuple[Trees, np.ndarray]:
        rounded = rounded_subsamples if target is subsamples else round_subsamples(target)
        trees, counts = grow_midpoint_trees(rounded, splits, features.shape[1], leaf_size, balanced)
        encoded_trees = PathEncodedTrees(
            **vars(trees),
            lattice_origin=origin,
            lattice_spacing=spacing,
            encoded_splits=encoded_splits,
        )
        return encoded_trees, counts

    return grow_encoded_trees


def _make_splits(features: np.ndarray, spaces: WorkSpaces) -> MidpointSplits:
    """Convert work spaces to midpoint splits, whose half-width is ``radius / 2**n_earlier``."""
    return MidpointSplits(
        features, spaces.centers, np.ldexp(spaces.radii, -spaces.n_earlier_splits)
    )


def draw_work_spaces(
    subsamples: Subsamples, features: np.ndarray, range_factor: float
) -> WorkSpaces:
    """Draw the interval that each tree halves on each of its features.

    The interval is ``z ± range_factor * max(z - minimum, maximum - z)``, where ``z`` is uniform
    within the feature's range in the tree's subsample. ``features`` has shape
    (n_estimators, max_depth), and depths with the same feature get the same interval.
    """
    minima, maxima = np.empty((2, *features.shape))
    first_depths, n_earlier_splits = np.empty((2, *features.shape), dtype=np.int32)
    _compute_feature_ranges(
        subsamples.X_transposed,
        subsamples.row_indices,
        features,
        find_previous_depths(features),
        minima,
        maxima,
        first_depths,
        n_earlier_splits,
    )
    overall_minima, overall_maxima = subsamples.feature_bounds
    overall_ranges = overall_maxima - overall_minima
    margins = np.where(overall_ranges > 0, overall_ranges * _CONSTANT_FEATURE_MARGIN, 1)
    margins = np.where(minima == maxima, margins[features], 0)
    minima -= margins
    maxima += margins

    fractions = np.take_along_axis(subsamples.rng.random(features.shape), first_depths, axis=1)
    centers = minima + fractions * (maxima - minima)
    radii = range_factor * np.maximum(fractions, 1 - fractions) * (maxima - minima)
    return WorkSpaces(centers, radii, n_earlier_splits)


@kernel(allocates=False)
def _compute_feature_ranges(
    X_transposed: np.ndarray,
    row_indices: np.ndarray,
    features: np.ndarray,
    previous_depths: np.ndarray,
    minima: np.ndarray,
    maxima: np.ndarray,
    first_depths: np.ndarray,
    n_earlier_splits: np.ndarray,
) -> None:
    """Compute the range of ``features[tree, depth]`` in each tree's subsample.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    row_indices : ndarray of shape (n_estimators, subsample_size), dtype=uint32
    features : ndarray of shape (n_estimators, max_depth), dtype=int
    previous_depths : ndarray of shape (n_estimators, max_depth), dtype=int32
        The result of ``find_previous_depths(features)``.
    minima, maxima : ndarray of shape (n_estimators, max_depth), dtype=float64
        Receive the ranges.
    first_depths, n_earlier_splits : ndarray of shape (n_estimators, max_depth), dtype=int32
        Receive the smallest depth with the same feature, and the number of smaller ones with it.
    """
    for tree in range(features.shape[0]):
        for depth in range(features.shape[1]):
            previous_depth = previous_depths[tree, depth]
            if previous_depth < 0:
                values = X_transposed[features[tree, depth]]
                minimum, maximum = find_value_range(values, row_indices[tree])
                minima[tree, depth] = minimum
                maxima[tree, depth] = maximum
                first_depths[tree, depth] = depth
                n_earlier_splits[tree, depth] = 0
            else:
                minima[tree, depth] = minima[tree, previous_depth]
                maxima[tree, depth] = maxima[tree, previous_depth]
                first_depths[tree, depth] = first_depths[tree, previous_depth]
                n_earlier_splits[tree, depth] = n_earlier_splits[tree, previous_depth] + 1
