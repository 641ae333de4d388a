"""DEMass-LOF: a ratio of density estimates at two scales, from half-space trees."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from massest._partitions._half_space import grow_half_space_trees
from massest._partitions._partition import RegionValues
from massest._partitions._subsamples import Subsamples
from massest._preprocessing._unique_rows import find_unique_rows
from massest._utils._serialization import stored

# This many splits of each feature resolve a cluster 65,000 times narrower than the data.
_SPLITS_PER_FEATURE = 18
_MAX_DEPTH = 128
# A leaf holds at most a quarter of the subsample, so that it has a larger region to compare with.
_MIN_LEAVES = 4
# This keeps the density ratio of an empty leaf finite.
_PSEUDOCOUNT = 0.5
# Larger base-2 logarithms of a factor are clipped, to prevent overflow.
_MAX_LOG_FACTOR = 1000
# On Gaussian data with 1 to 30 features, all but this fraction of the factors are below 16.
_TAIL_FRACTION = 0.004
_MIN_THRESHOLD = 8
_MAX_THRESHOLD = 16


@stored("demass lof")
@dataclass(frozen=True)
class DensityRatioLOF:
    """The outlier factor as the density of a leaf's parent over the density of the leaf.

    A leaf has half the volume of its parent, so the ratio in one tree is
    ``(parent_count / 2 + 0.5) / (leaf_count + 0.5)``. The factor is its geometric mean over the
    trees.

    Attributes
    ----------
    log_ratios : RegionValues
        The trees, with the base-2 logarithm of that ratio for each leaf.
    """

    log_ratios: RegionValues

    @classmethod
    def fit(cls, subsamples: Subsamples, max_leaf_size: int) -> Self:
        """Grow a half-space tree on each subsample, and store each leaf's log density ratio.

        The ratio is the density of the leaf's parent over that of the leaf. ``max_leaf_size`` is
        capped at ``subsample_size // _MIN_LEAVES``.
        """
        max_leaf_size = max(1, min(max_leaf_size, subsamples.subsample_size // _MIN_LEAVES))
        subsamples = _limit_duplicates(subsamples, max_leaf_size)
        # A constant feature, such as an ignored column, is never split.
        n_features = np.count_nonzero(subsamples.feature_probabilities)
        max_depth = min(_SPLITS_PER_FEATURE * int(n_features), _MAX_DEPTH)
        trees, counts = grow_half_space_trees(subsamples, max_depth, max_leaf_size)
        ratios = (counts[trees.parent] / 2 + _PSEUDOCOUNT) / (counts + _PSEUDOCOUNT)
        # A leaf that is still too large at the maximum depth is a point mass, and so an inlier.
        ratios = np.where(counts > max_leaf_size, 1, ratios)
        return cls(RegionValues(trees, np.log2(ratios)))

    def compute_log_factors(self, X_transposed: np.ndarray) -> np.ndarray:
        """Compute the base-2 logarithm of the factor of each column of encoded ``X_transposed``."""
        return self.log_ratios.compute_mean(X_transposed)

    def compute_factors(self, X_transposed: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Compute the outlier factors, increased by the out-of-range ``penalties`` in bits."""
        log_factors = penalties + self.compute_log_factors(X_transposed)
        return np.exp2(np.minimum(log_factors, _MAX_LOG_FACTOR))


def compute_auto_threshold(factors: np.ndarray) -> float:
    """Compute the threshold for ``contamination="auto"``: the 99.6% quantile, clipped to [8, 16].

    A constant would not do, because the tail of the factors depends on the number of features.
    """
    quantile = np.quantile(factors, 1 - _TAIL_FRACTION)
    return float(np.clip(quantile, _MIN_THRESHOLD, _MAX_THRESHOLD))


def _limit_duplicates(subsamples: Subsamples, max_leaf_size: int) -> Subsamples:
    """Drop duplicates until those of any row are expected to fill at most half a leaf of a tree.

    Otherwise every sample near a point mass would have a high density ratio.
    """
    _, inverse_indices = find_unique_rows(subsamples.X_transposed.T)
    n_samples = len(inverse_indices)
    max_duplicates = max_leaf_size / 2 * n_samples / subsamples.subsample_size
    order = np.argsort(inverse_indices, kind="stable")
    sorted_indices = inverse_indices[order]
    n_earlier_duplicates = np.arange(n_samples) - np.searchsorted(sorted_indices, sorted_indices)
    selected = np.sort(order[n_earlier_duplicates < max_duplicates])
    return replace(
        subsamples,
        X_transposed=subsamples.X_transposed.take(selected, axis=1),
        subsample_size=min(subsamples.subsample_size, len(selected)),
    )
