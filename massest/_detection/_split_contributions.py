"""Attribute the score of an axis-aligned partition to the features that it splits on.

Each split on the path to a sample's leaf contributes the change in value from parent to child to
the feature that it tests (Saabas's method).
"""

from typing import NamedTuple

import numpy as np

from massest._partitions._interval import Intervals
from massest._partitions._partition import RegionValues
from massest._partitions._trees import Trees
from massest._utils._jit import kernel
from massest._utils._memory import require_memory

# One record for each pair of an estimator and a feature that it splits on. The pair's contribution
# in a region is at `offset + region` in the lookup table.
_PAIR_DTYPE = np.dtype([("estimator", np.intp), ("feature", np.intp), ("offset", np.intp)])


class _Splits(NamedTuple):
    """One entry for each split above each region: the region, the feature, and the value change.

    ``first_regions`` has the index of each estimator's first region.
    """

    first_regions: np.ndarray
    regions: np.ndarray
    features: np.ndarray
    value_changes: np.ndarray


def is_axis_aligned(region_values: RegionValues) -> bool:
    """Test whether every split of the partition tests a single feature."""
    return isinstance(region_values.partition, Trees | Intervals)


class SplitContributions:
    """A lookup table of each feature's contribution in each region of an axis-aligned partition."""

    def __init__(self, region_values: RegionValues) -> None:
        self._partition = region_values.partition
        splits = _list_splits(region_values)
        estimators = np.searchsorted(splits.first_regions, splits.regions, side="right") - 1
        stride = splits.features.max(initial=0) + 1
        keys, pair_indices = np.unique(estimators * stride + splits.features, return_inverse=True)
        pairs = np.empty(len(keys), _PAIR_DTYPE)
        pairs["estimator"], pairs["feature"] = np.divmod(keys, stride)

        region_counts = np.diff(splits.first_regions, append=len(region_values.values))
        sizes = region_counts[pairs["estimator"]]
        require_memory(8 * sizes.sum(), "Explanations", "Lower n_estimators or max_samples.")
        pairs["offset"] = np.cumsum(sizes) - sizes - splits.first_regions[pairs["estimator"]]
        self._pairs = pairs
        self._table = np.bincount(
            pairs["offset"][pair_indices] + splits.regions,
            weights=splits.value_changes / len(splits.first_regions),
            minlength=sizes.sum(),
        )

    def compute_contributions(self, X_transposed: np.ndarray) -> np.ndarray:
        """Compute each feature's contribution to the mean region value, up to a constant.

        ``X_transposed`` and the result have shape (n_features, n_samples).
        """
        contributions = np.zeros(X_transposed.shape)
        regions = self._partition.apply(X_transposed)
        _add_contributions(regions, self._pairs, self._table, contributions)
        return contributions


def _list_splits(region_values: RegionValues) -> _Splits:
    """List the splits on the path to each leaf. An interval counts as a single split."""
    partition = region_values.partition
    values = region_values.values
    regions = np.arange(len(values))
    if isinstance(partition, Intervals):
        n_intervals = partition.edges.shape[1]
        return _Splits(
            regions[::n_intervals], regions, partition.features.repeat(n_intervals), values
        )
    assert isinstance(partition, Trees)
    leaves = regions[partition.left_child == regions]
    nodes = leaves
    splits = []
    while len(nodes):
        parents = partition.parent[nodes]
        splits.append((leaves, partition.feature[parents], values[nodes] - values[parents]))
        is_below_root = parents != nodes
        leaves = leaves[is_below_root]
        nodes = parents[is_below_root]
    return _Splits(partition.roots, *map(np.concatenate, zip(*splits, strict=True)))


@kernel
def _add_contributions(
    regions: np.ndarray, pairs: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """Look up the contribution of each (estimator, feature) pair, and add it to ``out``.

    Parameters
    ----------
    regions : ndarray of shape (n_estimators, n_samples), of integers
        The region of each sample, numbered across all estimators.
    pairs : ndarray of shape (n_pairs,), dtype=_PAIR_DTYPE
    table : ndarray of shape (n_entries,), dtype=float64
    out : ndarray of shape (n_features, n_samples), dtype=float64
    """
    for pair in range(len(pairs)):
        estimator = pairs[pair]["estimator"]
        feature = pairs[pair]["feature"]
        offset = pairs[pair]["offset"]
        for i in range(regions.shape[1]):
            out[feature, i] += table[np.uint64(offset + regions[estimator, i])]
