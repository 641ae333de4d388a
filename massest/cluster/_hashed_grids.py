"""Randomly shifted grids with hashed cells, for MassTER and DEMass-DBSCAN.

A complete h:d-tree is such a grid. Hashing the integer coordinates of the cells allows any cell
width, however far apart the samples are. ``X_transposed`` has shape (n_features, n_samples).
"""

from dataclasses import dataclass, replace

import numpy as np

from massest._partitions._partition import Partition
from massest._preprocessing._unique_rows import MAX_DISCRETE_UNIQUE_ROWS, find_unique_rows
from massest._utils._jit import kernel
from massest._utils._serialization import stored

# Stored models hold cell keys, which cannot be converted. So these constants, and the hash
# function, are part of the stored format.
_EMPTY_KEY = 0
_NONEMPTY_BIT = np.uint64(1 << 63)
_COMBINING_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MIXING_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_HALF_WORD_BITS = np.uint64(32)

_N_ORIGIN_SAMPLES = 999
# The search for a cell width bisects an interval of log2 widths, and counts in a few grids only.
# The upper end is _MAX_WIDTH_FACTOR * n_features times a quantile of the distances to the origin.
_N_PILOT_GRIDS = 3
_N_BISECTIONS = 8
_LOG2_WIDTH_RANGE = 24
_MAX_WIDTH_FACTOR = 4
_EXTENT_QUANTILE = 0.9


@stored("hashed grids")
@dataclass(frozen=True)
class HashedGrids(Partition):
    """Shifted grids of cubic cells, of which only those in a hash table have a region of their own.

    The index of a region is its slot in the table. Every other cell maps to an empty slot.

    Attributes
    ----------
    origin : ndarray of shape (n_features,)
    cell_width : float
    shifts : ndarray of shape (n_grids, n_features)
        The offset of each grid from the origin, as a fraction of ``cell_width``.
    hash_table : ndarray of shape (n_slots,), dtype=uint64
        The keys of the cells, with linear probing. n_slots is a power of two.
    """

    origin: np.ndarray
    cell_width: float
    shifts: np.ndarray
    hash_table: np.ndarray

    @classmethod
    def draw(
        cls, X_transposed: np.ndarray, n_grids: int, rng: np.random.Generator
    ) -> "HashedGrids":
        """Draw the shifts of ``n_grids`` grids, with a cell width of 1 and no hash table yet."""
        shifts = rng.random((n_grids, len(X_transposed)))
        # An origin among the samples avoids rounding errors in features with a large offset.
        origin = np.median(X_transposed[:, :_N_ORIGIN_SAMPLES], axis=1)
        return cls(origin, 1.0, shifts, np.empty(0))

    @property
    def n_estimators(self) -> int:
        return len(self.shifts)

    @property
    def is_occupied(self) -> np.ndarray:
        """A mask of the regions that are cells of the hash table."""
        return self.hash_table != _EMPTY_KEY

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Return the region of each sample in each grid, with shape (n_grids, n_samples).

        ``points`` has shape (n_features, n_samples).
        """
        X_transposed = points.astype(np.float64, copy=False)  # The features may be unscaled.
        regions = np.empty((self.n_estimators, X_transposed.shape[1]), dtype=np.int32)
        for grid in range(self.n_estimators):
            _look_up_keys(self.compute_keys(X_transposed, grid), self.hash_table, regions[grid])
        return regions

    def compute_keys(self, X_transposed: np.ndarray, grid: int) -> np.ndarray:
        """Compute the 64-bit hash of the cell that holds each sample in the grid of this index."""
        keys = np.full(X_transposed.shape[1], grid, dtype=np.uint64)
        _hash_cells(X_transposed, self.origin, self.cell_width, self.shifts[grid], keys)
        return keys

    def find_dense_keys(
        self, X_transposed: np.ndarray, grid: int, weights: np.ndarray, min_mass: float
    ) -> np.ndarray:
        """Return the keys of one grid's cells whose total weight is at least ``min_mass`` > 0."""
        hash_table, slots = _build_hash_table(self.compute_keys(X_transposed, grid))
        return hash_table[np.bincount(slots, weights, len(hash_table)) >= min_mass]

    def replace_cells(self, keys_by_grid: list[np.ndarray]) -> "HashedGrids":
        """Return a copy whose hash table holds the cells with these keys."""
        hash_table, _ = _build_hash_table(np.concatenate(keys_by_grid))
        return replace(self, hash_table=hash_table)

    def find_cell_width(
        self, X_transposed: np.ndarray, weights: np.ndarray, target_mass: float
    ) -> float:
        """Find by bisection the cell width at which the median sample's cell has target_mass."""
        unique_indices, _ = find_unique_rows(X_transposed.T)
        if MAX_DISCRETE_UNIQUE_ROWS < len(unique_indices) < len(weights):
            # Duplicates fill a cell of any width, so each unique row counts once.
            unique_fraction = len(unique_indices) / len(weights)
            target_mass = max(target_mass * unique_fraction ** (1 / 3), 2)
            X_transposed = X_transposed.take(unique_indices, axis=1)
            weights = weights[unique_indices]
        distances = np.abs(X_transposed - self.origin[:, None]).max(axis=0)
        if not distances.any():
            return 1.0
        extent = np.quantile(distances[distances > 0], _EXTENT_QUANTILE)
        high = np.log2(extent) + np.log2(_MAX_WIDTH_FACTOR * len(X_transposed))
        low = high - _LOG2_WIDTH_RANGE
        for _ in range(_N_BISECTIONS):
            middle = (low + high) / 2
            grids = replace(self, cell_width=2.0**middle)
            if grids._compute_median_cell_mass(X_transposed, weights) >= target_mass:
                high = middle
            else:
                low = middle
        return float(2.0**high)

    def _compute_median_cell_mass(self, X_transposed: np.ndarray, weights: np.ndarray) -> float:
        """Compute the median, over the samples and a few grids, of the mass of a sample's cell."""
        cell_masses = []
        for grid in range(min(_N_PILOT_GRIDS, self.n_estimators)):
            _, slots = _build_hash_table(self.compute_keys(X_transposed, grid))
            cell_masses.append(np.bincount(slots, weights)[slots])
        return float(np.median(cell_masses))


def _build_hash_table(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash table of the keys, at most two thirds full, and the slot of each key."""
    hash_table = np.zeros(1 << (3 * len(keys) // 2).bit_length(), dtype=np.uint64)
    slots = np.empty(len(keys), dtype=np.int32)
    _insert_keys(keys, hash_table, slots)
    return hash_table, slots


@kernel(allocates=False)
def _hash_cells(
    X_transposed: np.ndarray,
    origin: np.ndarray,
    cell_width: float,
    shifts: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Hash each sample's cell coordinates, floor((x - origin) / cell_width + shift), into keys.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float64
    origin, shifts : ndarray of shape (n_features,), dtype=float64
    cell_width : float
    keys : ndarray of shape (n_samples,), dtype=uint64
        Filled with the seed of the hash. No resulting key equals _EMPTY_KEY.
    """
    for feature in range(len(X_transposed)):
        values = X_transposed[feature]
        offset = origin[feature]
        shift = shifts[feature]
        for sample in range(len(keys)):
            # Adding 0.0 turns -0.0 into 0.0, which has other bits.
            coordinate = np.floor((values[sample] - offset) / cell_width + shift) + 0.0
            key = (keys[sample] * _COMBINING_MULTIPLIER) ^ np.float64(coordinate).view(np.uint64)
            key = (key ^ (key >> _HALF_WORD_BITS)) * _MIXING_MULTIPLIER
            keys[sample] = key ^ (key >> _HALF_WORD_BITS)
    for sample in range(len(keys)):
        keys[sample] |= _NONEMPTY_BIT


@kernel(allocates=False, forceinline=True)
def _find_slot(hash_table: np.ndarray, key: np.uint64) -> np.uint64:
    """Return the slot that holds key, or else the empty slot where linear probing would put it.

    Parameters
    ----------
    hash_table : ndarray of shape (n_slots,), dtype=uint64
        n_slots is a power of two, and at least one slot is empty.
    key : uint64
    """
    slot_mask = np.uint64(len(hash_table) - 1)
    slot = key & slot_mask
    while hash_table[slot] != key and hash_table[slot] != _EMPTY_KEY:
        slot = (slot + np.uint64(1)) & slot_mask
    return slot


@kernel(allocates=False)
def _look_up_keys(keys: np.ndarray, hash_table: np.ndarray, slots: np.ndarray) -> None:
    """Write the slot of each key to slots; an absent key gets an empty slot.

    Parameters
    ----------
    keys : ndarray of shape (n_keys,), dtype=uint64
    hash_table : ndarray of shape (n_slots,), dtype=uint64
    slots : ndarray of shape (n_keys,), dtype=int32
    """
    for index in range(len(keys)):
        slots[index] = _find_slot(hash_table, keys[index])


@kernel(allocates=False)
def _insert_keys(keys: np.ndarray, hash_table: np.ndarray, slots: np.ndarray) -> None:
    """Insert the keys into hash_table, and write the slot of each to slots.

    Parameters
    ----------
    keys : ndarray of shape (n_keys,), dtype=uint64
    hash_table : ndarray of shape (n_slots,), dtype=uint64
        Has more than n_keys empty slots.
    slots : ndarray of shape (n_keys,), dtype=int32
    """
    for index in range(len(keys)):
        slots[index] = _find_slot(hash_table, keys[index])
        hash_table[slots[index]] = keys[index]
