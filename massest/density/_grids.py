"""The density model of ``algorithm="demass"``: an average of histograms on random grids."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from massest._partitions._builder import MidpointSplits, grow_midpoint_trees
from massest._partitions._half_space import draw_round_robin_features, draw_work_spaces
from massest._partitions._subsamples import Subsamples
from massest._utils._serialization import stored
from massest.density._box_trees import BoxTrees
from massest.density._coordinates import Coordinates

_MAX_COORDINATE = 1e37  # A work space three times as wide still fits in float32.
# One split for the constant factor of the bin count, and one for the work space's empty margins.
_BASE_LEVEL = 2


@stored("grid density")
@dataclass(frozen=True)
class GridDensity:
    """The DEMass estimate: the mean over trees of ``leaf_count / (subsample_size * leaf_volume)``.

    Attributes
    ----------
    box_trees : BoxTrees
        Each root box is a random work space, outside which the tree's density is 0.
    log_ratios : ndarray of shape (n_nodes,)
        The log ratio of each node's density to the uniform density on its work space.
    """

    box_trees: BoxTrees
    log_ratios: np.ndarray

    @classmethod
    def fit(
        cls, subsamples: Subsamples, category_edges: list[np.ndarray], level: int | None
    ) -> "GridDensity":
        """Count each subsample in a random grid with ``2**level`` bins per feature.

        By default the bin count grows as ``subsample_size ** (1 / (n_features + 2))``, which is the
        optimal rate for a histogram.
        """
        n_features = len(subsamples.X_transposed)
        subsamples = replace(subsamples, X_transposed=_convert_to_float32(subsamples.X_transposed))
        if level is None:
            level = _BASE_LEVEL + round(np.log2(subsamples.subsample_size) / (n_features + 2))
        depth = level * int(np.count_nonzero(subsamples.feature_probabilities))
        features = draw_round_robin_features(subsamples, depth)
        centers, radii, n_earlier_splits = draw_work_spaces(subsamples, features, range_factor=1)
        splits = MidpointSplits(features, centers, np.ldexp(radii, -n_earlier_splits))
        trees, counts = grow_midpoint_trees(subsamples, splits, depth, leaf_size=0)

        low = np.zeros((subsamples.n_estimators, n_features))
        high = np.zeros((subsamples.n_estimators, n_features))
        np.put_along_axis(low, features, centers - radii, axis=1)
        np.put_along_axis(high, features, centers + radii, axis=1)
        n_numeric_features = n_features - len(category_edges)
        low[:, n_numeric_features:] = 0
        high[:, n_numeric_features:] = 1
        box_trees = BoxTrees(trees, low, high, category_edges)
        return cls(box_trees, box_trees.compute_log_ratios(counts, smoothing=0))

    @cached_property
    def _cumulative_probabilities(self) -> np.ndarray:
        return self.box_trees.compute_cumulative_probabilities(self.log_ratios)

    def compute_log_density(self, coordinates: Coordinates) -> np.ndarray:
        """Compute each sample's log density per unit of the coordinates, which may be -inf."""
        X_transposed = _convert_to_float32(coordinates.stack())
        low = self.box_trees.low
        high = self.box_trees.high
        log_densities = self.log_ratios[self.box_trees.trees.apply(X_transposed)]
        log_densities -= np.log(high - low).sum(axis=1, keepdims=True)
        for feature, values in enumerate(X_transposed):
            is_below = values < low[:, feature, None].astype(np.float32)
            is_above = values > high[:, feature, None].astype(np.float32)
            log_densities[is_below | is_above] = -np.inf
        # Summing contiguous rows makes the rounding independent of the batch size.
        return logsumexp(log_densities.T.copy(), axis=1) - np.log(len(log_densities))

    def draw_samples(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        """Draw coordinates of shape (n_features, n_samples), sorted by leaf."""
        return self.box_trees.draw_samples(self._cumulative_probabilities, n_samples, rng)


def _convert_to_float32(X_transposed: np.ndarray) -> np.ndarray:
    """Clip the coordinates to a safe range, and return them as a C-contiguous float32 array."""
    clipped = X_transposed.clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    return np.ascontiguousarray(clipped, dtype=np.float32)
