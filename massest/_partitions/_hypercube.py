"""Disjoint hypercubes around random rows, as in LiNearN (Wells, Ting and Washio, 2014).

A row is not compared with every cube. A bitmap index bins a few features, and records for each bin
the cubes that overlap it. Only the cubes that overlap all of a row's bins are tested.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from massest._neighbors._bitmask import pop_lowest_bit
from massest._partitions._partition import Partition
from massest._partitions._subsamples import Subsamples
from massest._utils._jit import kernel
from massest._utils._serialization import stored

# More bins and more indexed features leave fewer cubes to test, but make the index larger.
_N_BINS = 64
_MAX_INDEXED_FEATURES = 32
# The indexed features and their bin edges are chosen from this many cubes.
_N_SAMPLED_CUBES = 512
# Cubes are indexed slightly enlarged, so that rounding cannot hide a cube from a row inside it.
_RADIUS_TOLERANCE = np.float32(1 + 1e-6)
# Bitmaps are padded to whole vectors of this many bits.
_BITS_PER_VECTOR = 256
_INDEX_BYTES_PER_CUBE = 40 * _MAX_INDEXED_FEATURES
# Ctrl-C takes effect between two batches of this many coordinate differences.
_DIFFERENCES_PER_BATCH = 2**24


class _BitmapIndex(NamedTuple):
    """For each bin of a few features, the set of cubes that overlap it.

    Attributes
    ----------
    features : ndarray of shape (n_indexed_features,), dtype=intp
    bin_edges : ndarray of shape (n_indexed_features, _N_BINS - 1), dtype=float32
    bitmaps : ndarray of shape (n_indexed_features, _N_BINS, n_words), dtype=uint64
        One bit for each cube of the ensemble.
    """

    features: np.ndarray
    bin_edges: np.ndarray
    bitmaps: np.ndarray


@stored("hypercubes")
@dataclass(frozen=True)
class Hypercubes(Partition):
    """Open, disjoint cubes. Estimator k has the regions from ``k * (n_cubes + 1)`` on.

    An estimator's last region is the space outside all its cubes.

    Attributes
    ----------
    centers : ndarray of shape (n_estimators, n_cubes, n_features), dtype=float32
        Encoded training rows. Like a nearest-neighbor method, this partition stores them.
    radii : ndarray of shape (n_estimators, n_cubes), dtype=float32
        The half-width of each cube, which is 0 for a duplicate center.
    """

    centers: np.ndarray
    radii: np.ndarray

    @property
    def n_estimators(self) -> int:
        return len(self.radii)

    @cached_property
    def outside_regions(self) -> np.ndarray:
        """The index of each estimator's region for the rows that are in no cube."""
        regions_per_estimator = self.radii.shape[1] + 1
        return np.arange(1, self.n_estimators + 1, dtype=np.int32) * regions_per_estimator - 1

    def apply(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the index of each row's region: int32, of shape (n_estimators, n_samples)."""
        regions = np.repeat(self.outside_regions[:, None], X_transposed.shape[1], axis=1)
        self._search_cubes(X_transposed, regions=regions)
        return regions

    def make_lookup_table(self, region_values: np.ndarray) -> np.ndarray:
        """Return each cube's value minus the value outside it, then the sum of outside values."""
        values = region_values.reshape(self.n_estimators, -1)
        return np.append(values[:, :-1] - values[:, -1:], values[:, -1].sum())

    def sum_values(self, X_transposed: np.ndarray, lookup_table: np.ndarray) -> np.ndarray:
        """Sum the values of each row's regions over the estimators, without storing the regions."""
        sums = np.full(X_transposed.shape[1], lookup_table[-1])
        self._search_cubes(X_transposed, cube_values=lookup_table, sums=sums)
        return sums

    def _search_cubes(
        self,
        X_transposed: np.ndarray,
        regions: np.ndarray | None = None,
        cube_values: np.ndarray | None = None,
        sums: np.ndarray | None = None,
    ) -> None:
        """Write the cubes that contain each row to ``regions``, or add their values to ``sums``."""
        index = self._bitmap_index
        _test_candidate_cubes(
            X_transposed.T.copy(),
            _compute_bins(X_transposed, index.features, index.bin_edges),
            index.bitmaps,
            self.centers.reshape(self.radii.size, -1),
            self.radii.ravel(),
            self._early_reject_features,
            self.radii.shape[1],
            np.empty(index.bitmaps.shape[2], dtype=np.uint64),
            regions,
            cube_values,
            sums,
        )

    @cached_property
    def _early_reject_features(self) -> np.ndarray:
        """The feature of each cube to test first, which is where its center is most extreme.

        It is empty if the index covers at least half of the features, where it saves no time.
        """
        if self.centers.shape[2] <= 2 * _MAX_INDEXED_FEATURES:
            return np.empty(0, dtype=np.uint32)
        return np.abs(self.centers).argmax(axis=2).ravel().astype(np.uint32)

    @cached_property
    def _bitmap_index(self) -> _BitmapIndex:
        """The index that finds the candidate cubes of a row, built on first use."""
        return _build_bitmap_index(self.centers.reshape(self.radii.size, -1), self.radii.ravel())


def build_hypercubes(
    subsamples: Subsamples, n_centers: int | None = None, count_centers: bool = True
) -> tuple[Hypercubes, np.ndarray]:
    """Place disjoint cubes around random rows, and count each subsample's rows in them.

    A cube's half-width is half the Chebyshev distance to the nearest different center.

    Parameters
    ----------
    subsamples : Subsamples
    n_centers : int, default=None
        The number of cubes in each estimator. ``None`` is the square root of the subsample size.
    count_centers : bool, default=True
        Whether a center that is also in the subsample counts toward its own cube.

    Returns
    -------
    cubes : Hypercubes
    counts : ndarray of shape (n_estimators * (n_centers + 1),), dtype=float64
        The count of each region. It is 0 for the space outside the cubes.
    """
    n_features, n_samples = subsamples.X_transposed.shape
    n_centers = min(n_centers or max(2, round(math.sqrt(subsamples.subsample_size))), n_samples)
    # The centers take one float32 for each feature, and the regions one int32 for each row.
    subsamples.check_memory(n_centers * (4 * n_features + _INDEX_BYTES_PER_CUBE) + 4 * n_samples)
    center_rows = replace(subsamples, subsample_size=n_centers).row_indices
    centers = np.ascontiguousarray(subsamples.X_transposed.T[center_rows])
    radii = np.empty(centers.shape[:2], dtype=np.float32)

    def fill_radii(start: int, stop: int) -> None:
        centers_transposed = centers[start:stop].transpose(0, 2, 1).copy()
        _compute_radii(centers_transposed, np.empty(n_centers, dtype=np.float32), radii[start:stop])

    batch_size = max(1, _DIFFERENCES_PER_BATCH // (n_centers**2 * n_features))
    subsamples.runner.map_chunks(fill_radii, len(radii), batch_size, "Growing")
    # If all of an estimator's centers are equal, the range of the data replaces the distance.
    minima, maxima = subsamples.feature_bounds
    radii[np.isinf(radii)] = (maxima - minima).max() / 2 or 1

    cubes = Hypercubes(centers, radii)
    regions = cubes.apply(subsamples.X_transposed)
    if not count_centers:
        np.put_along_axis(regions, center_rows, cubes.outside_regions[:, None], axis=1)
    subsample_regions = np.take_along_axis(regions, subsamples.row_indices, axis=1)
    n_regions = cubes.outside_regions[-1] + 1
    counts = np.bincount(subsample_regions.ravel(), minlength=n_regions).astype(np.float64)
    counts[cubes.outside_regions] = 0
    return cubes, counts


def _build_bitmap_index(centers: np.ndarray, radii: np.ndarray) -> _BitmapIndex:
    """Index cubes on the features of highest variance, with bin edges at quantiles of their faces.

    ``centers`` has shape (n_cubes, n_features), and ``radii`` has shape (n_cubes,).
    """
    variances = centers[:_N_SAMPLED_CUBES].var(axis=0)
    features = np.argsort(-variances, kind="stable")[:_MAX_INDEXED_FEATURES]
    lower_faces = np.ascontiguousarray(centers.T[features] - radii * _RADIUS_TOLERANCE)
    upper_faces = np.ascontiguousarray(centers.T[features] + radii * _RADIUS_TOLERANCE)
    faces = np.hstack([lower_faces[:, :_N_SAMPLED_CUBES], upper_faces[:, :_N_SAMPLED_CUBES]])
    faces.sort(axis=1)
    bin_edges = faces.take(np.arange(1, _N_BINS) * faces.shape[1] // _N_BINS, axis=1)

    first_bins = _compute_bins(lower_faces, np.arange(len(features)), bin_edges)
    last_bins = _compute_bins(upper_faces, np.arange(len(features)), bin_edges)
    n_bytes = math.ceil(len(radii) / _BITS_PER_VECTOR) * _BITS_PER_VECTOR // 8
    bitmaps = np.zeros((len(features), _N_BINS, n_bytes), dtype=np.uint8)
    for bin_index in range(_N_BINS):
        overlaps = (first_bins <= bin_index) & (bin_index <= last_bins) & (radii > 0)
        packed_bits = np.packbits(overlaps, axis=1, bitorder="little")
        bitmaps[:, bin_index, : packed_bits.shape[1]] = packed_bits
    return _BitmapIndex(features, bin_edges, bitmaps.view(np.uint64))


def _compute_bins(
    X_transposed: np.ndarray, features: np.ndarray, bin_edges: np.ndarray
) -> np.ndarray:
    """Return each row's bin on each of ``features``: uint8, of shape (len(features), n_samples)."""
    bins = np.empty((len(features), X_transposed.shape[1]), dtype=np.uint8)
    _count_edges_below(X_transposed, features, bin_edges, bins)
    return bins


@kernel
def _count_edges_below(
    X_transposed: np.ndarray, features: np.ndarray, bin_edges: np.ndarray, out: np.ndarray
) -> None:
    """Write the number of ``bin_edges[k]`` at or below each value of ``features[k]`` to ``out``.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    features : ndarray of shape (n_indexed_features,), dtype=intp
    bin_edges : ndarray of shape (n_indexed_features, _N_BINS - 1), dtype=float32
    out : ndarray of shape (n_indexed_features, n_samples), dtype=uint8
    """
    for k in range(len(features)):
        values = X_transposed[features[k]]
        for i in range(len(values)):
            n_below = np.int32(0)
            for edge in range(_N_BINS - 1):
                n_below = np.int32(n_below + (bin_edges[k, edge] <= values[i]))
            out[k, i] = n_below


@kernel
def _compute_radii(centers: np.ndarray, distances: np.ndarray, out: np.ndarray) -> None:
    """Write half the Chebyshev distance from each center to the nearest different one to ``out``.

    The result is 0 for a duplicate of an earlier center, and infinite if no center differs.

    Parameters
    ----------
    centers : ndarray of shape (n_estimators, n_features, n_cubes), dtype=float32
    distances : ndarray of shape (n_cubes,), dtype=float32
        Scratch space.
    out : ndarray of shape (n_estimators, n_cubes), dtype=float32
    """
    n_estimators, n_features, n_cubes = centers.shape
    for estimator in range(n_estimators):
        for cube in range(n_cubes):
            for other in range(n_cubes):
                distances[other] = 0
            for feature in range(n_features):
                coordinate = centers[estimator, feature, cube]
                for other in range(n_cubes):
                    delta = abs(centers[estimator, feature, other] - coordinate)
                    distances[other] = delta if delta > distances[other] else distances[other]
            min_distance = np.float32(np.inf)
            for other in range(n_cubes):
                if distances[other] < min_distance and (distances[other] > 0 or other < cube):
                    min_distance = distances[other]
            out[estimator, cube] = min_distance / 2


@kernel
def _test_candidate_cubes(
    X: np.ndarray,
    bins: np.ndarray,
    bitmaps: np.ndarray,
    centers: np.ndarray,
    radii: np.ndarray,
    early_reject_features: np.ndarray,
    cubes_per_estimator: int,
    candidates: np.ndarray,
    regions: np.ndarray | None,
    cube_values: np.ndarray | None,
    sums: np.ndarray | None,
) -> None:
    """Intersect the bitmaps of each row's bins, and record the remaining cubes that contain it.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float32
    bins : ndarray of shape (n_indexed_features, n_samples), dtype=uint8
    bitmaps : ndarray of shape (n_indexed_features, _N_BINS, n_words), dtype=uint64
    centers : ndarray of shape (n_cubes, n_features), dtype=float32
    radii : ndarray of shape (n_cubes,), dtype=float32
        The cubes of all estimators.
    early_reject_features : ndarray of shape (n_cubes,) or (0,), dtype=uint32
    cubes_per_estimator : int
    candidates : ndarray of shape (n_words,), dtype=uint64
        Scratch space.
    regions : ndarray of shape (n_estimators, n_samples), dtype=int32, or None
        Receives the region of each cube that contains a row. Other entries are unchanged.
    cube_values : ndarray of shape (n_cubes + 1,), dtype=float64, or None
    sums : ndarray of shape (n_samples,), dtype=float64, or None
        The value of each cube that contains a row is added to it.
    """
    for i in range(len(X)):
        for word in range(len(candidates)):
            candidates[word] = bitmaps[0, bins[0, i], word]
        for k in range(1, len(bins)):
            bin_index = bins[k, i]
            for word in range(len(candidates)):
                candidates[word] &= bitmaps[k, bin_index, word]

        for word in range(len(candidates)):
            mask = candidates[word]
            while mask:
                bit_index, mask = pop_lowest_bit(mask)
                cube = np.uint64(64 * word + bit_index)
                radius = radii[cube]
                if len(early_reject_features):
                    first_feature = early_reject_features[cube]
                    if abs(X[i, first_feature] - centers[cube, first_feature]) >= radius:
                        continue
                n_outside = np.int32(0)
                for feature in range(X.shape[1]):
                    is_outside = abs(X[i, feature] - centers[cube, feature]) >= radius
                    n_outside = np.int32(n_outside + is_outside)
                if sums is not None and cube_values is not None:
                    # Multiplying avoids a branch that is hard to predict.
                    sums[i] += cube_values[cube] * (n_outside == 0)
                if regions is not None and n_outside == 0:
                    estimator = np.uint32(cube) // np.uint32(cubes_per_estimator)
                    regions[estimator, i] = cube + estimator
