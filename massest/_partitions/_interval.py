"""Interval models: the exact mass of a few values of one feature, as a step function."""

from dataclasses import dataclass

import numpy as np

from massest._partitions._exact_1d import compute_exact_mass, compute_level_one_mass
from massest._partitions._partition import Partition
from massest._partitions._subsamples import Subsamples
from massest._utils._jit import kernel
from massest._utils._serialization import stored

# Bins are found for this many rows at a time, so that they stay in the L1 cache.
_ROWS_PER_TILE = 1024
# Up to this many edges, comparing with all of them in vector loops is faster than bisection.
_MAX_LINEAR_SEARCH_EDGES = 64
_ESTIMATORS_PER_BATCH = 64


@stored("intervals")
@dataclass(frozen=True)
class Intervals(Partition):
    """Each estimator bins one feature.

    Attributes
    ----------
    features : ndarray of shape (n_estimators,), dtype=int
        The feature of each estimator.
    edges : ndarray of shape (n_estimators, n_edges), dtype=float32
        Ascending, and padded with infinity so that n_edges is a power of two. A row's region in
        estimator k is ``k * n_edges`` plus the number of edges at or below its value.
    """

    features: np.ndarray
    edges: np.ndarray

    @property
    def n_estimators(self) -> int:
        return len(self.features)

    def apply(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the index of each row's bin: int32, of shape (n_estimators, n_samples)."""
        regions = np.empty((self.n_estimators, X_transposed.shape[1]), dtype=np.int32)
        _find_bins(X_transposed, self.features, self.edges.ravel(), regions)
        return regions


def build_intervals(subsamples: Subsamples, level: int) -> tuple[Intervals, np.ndarray]:
    """Bin one random feature around each subsample's values; return the bins and their masses.

    A value's bin extends to the midpoints to its neighbors, and has the value's exact mass at
    ``level``. The mass is 0 outside all bins.
    """
    n_values = subsamples.subsample_size
    features = subsamples.draw_features(1)[:, 0].copy()
    sorted_values = np.sort(subsamples.X_transposed[features[:, None], subsamples.row_indices])
    n_edges = 1 << (n_values + 1).bit_length()
    edges = np.full((len(features), n_edges), np.inf, dtype=np.float32)
    edges[:, : n_values + 1] = _compute_bin_edges(sorted_values)
    masses = np.zeros(edges.shape)
    bin_masses = masses[:, 1 : n_values + 1]

    def fill_masses(start: int, stop: int) -> None:
        for estimator in range(start, stop):
            unique_values, counts = np.unique(sorted_values[estimator], return_counts=True)
            unique_masses = compute_exact_mass(unique_values.astype(float), counts, level)
            bin_masses[estimator] = unique_masses.repeat(counts)

    if level == 1:
        bin_masses[:] = compute_level_one_mass(sorted_values.astype(float), np.ones(n_values))
    else:
        subsamples.runner.map_chunks(fill_masses, len(features), _ESTIMATORS_PER_BATCH, "Growing")
    return Intervals(features, edges), masses.ravel()


def _compute_bin_edges(sorted_values: np.ndarray) -> np.ndarray:
    """Compute the midpoints between adjacent values, plus an outer edge at each end.

    ``sorted_values`` has shape (n_estimators, n_values), and the result has one more column. The
    outer bins are symmetric about their value. Tied values divide one bin among them.
    """
    minima = sorted_values[:, :1]
    maxima = sorted_values[:, -1:]
    is_above_minimum = sorted_values > minima
    is_below_maximum = sorted_values < maxima
    second_lowest = np.where(is_above_minimum, sorted_values, maxima).min(axis=1, keepdims=True)
    second_highest = np.where(is_below_maximum, sorted_values, minima).max(axis=1, keepdims=True)
    midpoints = (sorted_values[:, :-1] + sorted_values[:, 1:]) / 2
    upper_edges = np.hstack([midpoints, maxima + (maxima - second_highest) / 2])
    # Rounding must not push a value out of its own bin.
    upper_edges = np.maximum(upper_edges, np.nextafter(sorted_values, np.inf))
    return np.hstack([minima - (second_lowest - minima) / 2, upper_edges])


@kernel(allocates=False)
def _find_bins(
    X_transposed: np.ndarray, features: np.ndarray, edges: np.ndarray, out: np.ndarray
) -> None:
    """Write each row's region to ``out``, by linear search in few edges or bisection in many.

    Both searches process a tile of rows in lockstep, without branches.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    features : ndarray of shape (n_estimators,), dtype=int
    edges : ndarray of shape (n_estimators * n_edges,), dtype=float32
        The flattened ``Intervals.edges``. n_edges is a power of two, and at least 4.
    out : ndarray of shape (n_estimators, n_samples), dtype=int32
    """
    n_estimators, n_samples = out.shape
    n_edges = len(edges) // n_estimators
    for estimator in range(n_estimators):
        for start in range(0, n_samples, _ROWS_PER_TILE):
            values = X_transposed[features[estimator], start : start + _ROWS_PER_TILE]
            bins = out[estimator, start : start + _ROWS_PER_TILE]
            for i in range(len(bins)):
                bins[i] = estimator * n_edges

            if n_edges <= _MAX_LINEAR_SEARCH_EDGES and len(bins) >= n_edges:
                for first_edge in range(estimator * n_edges, (estimator + 1) * n_edges, 4):
                    edge_0 = edges[first_edge]
                    edge_1 = edges[first_edge + 1]
                    edge_2 = edges[first_edge + 2]
                    edge_3 = edges[first_edge + 3]
                    if edge_0 == np.inf:
                        break
                    for i in range(len(bins)):
                        x = values[i]
                        bins[i] = np.int32(
                            bins[i] + (edge_0 <= x) + (edge_1 <= x) + (edge_2 <= x) + (edge_3 <= x)
                        )
            else:
                stride = n_edges // 2
                while stride:
                    for i in range(len(bins)):
                        bins[i] += stride * (edges[np.uint32(bins[i] + stride - 1)] <= values[i])
                    stride //= 2
