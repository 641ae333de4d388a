"""Keep the k nearest samples of a query as a sorted array of packed keys.

A key is a float64 distance whose lowest mantissa bits, those of ``index_mask``, are replaced by a
sample index. A sorted array of keys is updated by minima and maxima alone, which vectorize without
branches. If two distances differ only by rounding, the lower index has the lower key.
"""

import math

import numpy as np

from massest._utils._jit import inline_kernel

# Distances are clipped to MAX_DISTANCE, so that every real key sorts before EMPTY_KEY.
MAX_DISTANCE = 1e300
EMPTY_KEY = 1e308
# The number of keys that insert_four_keys inserts.
KEYS_PER_INSERT = 4

# Arrays of keys are padded to whole SIMD vectors, or to half a vector if that suffices.
_KEYS_PER_VECTOR = 8


def allocate_keys(n_queries: int, n_neighbors: int) -> np.ndarray:
    """Allocate ``n_queries`` rows of at least ``n_neighbors`` keys, filled with ``EMPTY_KEY``."""
    if n_neighbors <= _KEYS_PER_VECTOR // 2:
        n_keys = _KEYS_PER_VECTOR // 2
    else:
        n_keys = math.ceil(n_neighbors / _KEYS_PER_VECTOR) * _KEYS_PER_VECTOR
    return np.full((n_queries, n_keys), EMPTY_KEY)


def make_index_mask(n_samples: int) -> int:
    """Return the mask of the low bits that can hold any index up to ``n_samples``."""
    return (1 << n_samples.bit_length()) - 1


@inline_kernel
def make_key(distance: float, index: int, index_mask: int) -> float:
    """Pack a distance and an index into one key, by rounding off the bits of ``index_mask``."""
    clipped = abs(distance) if distance < MAX_DISTANCE else MAX_DISTANCE
    rounded_bits = (np.float64(clipped).view(np.int64) + (index_mask >> 1)) & ~index_mask
    return np.int64(rounded_bits | index).view(np.float64)


@inline_kernel
def get_key_index(key: float, index_mask: int) -> np.int64:
    """Return the index that is packed into ``key``."""
    return np.float64(key).view(np.int64) & index_mask


@inline_kernel
def get_distance_bound(key: float, index_mask: int) -> float:
    """Return a bound above which no distance gives a key below ``key``; inf for an empty key."""
    bound = np.int64(np.float64(key).view(np.int64) | index_mask).view(np.float64)
    return bound if key < MAX_DISTANCE / 2 else np.inf


@inline_kernel
def get_strict_distance_bound(key: float, index_mask: int) -> float:
    """Return the maximum distance that rounds to less than that of ``key``; inf for an empty key.

    Unlike ``get_distance_bound``, this excludes ties, except at distance 0.
    """
    bits = (np.float64(key).view(np.int64) & ~index_mask) - (index_mask >> 1) - 1
    bound = np.int64(bits if bits > 0 else 0).view(np.float64)
    return bound if key < MAX_DISTANCE / 2 else np.inf


@inline_kernel
def select_min(a: float, b: float) -> float:
    """Return the minimum, or ``b`` if either is NaN. Unlike ``min``, this is one instruction."""
    return a if a < b else b


@inline_kernel
def _select_max(a: float, b: float) -> float:
    """Return the maximum. Unlike ``max``, this compiles to one instruction, as it ignores NaN."""
    return a if a > b else b


@inline_kernel
def _sort_pair(a: float, b: float) -> tuple[float, float]:
    """Return the two values in ascending order."""
    return select_min(a, b), _select_max(a, b)


@inline_kernel
def insert_key(keys: np.ndarray, key: float) -> None:
    """Insert ``key`` into the sorted array ``keys``, and drop the largest key.

    Parameters
    ----------
    keys : ndarray of shape (n_keys,), dtype=float64
        Non-negative and ascending. Updated in place.
    key : float
    """
    previous = 0.0
    for slot in range(len(keys)):
        current = keys[slot]
        keys[slot] = select_min(current, _select_max(previous, key))
        previous = current


@inline_kernel
def insert_four_keys(keys: np.ndarray, a: float, b: float, c: float, d: float) -> None:
    """Insert four keys into the sorted array ``keys`` in one pass, and drop the four largest.

    A sorting network orders the new keys. Slot ``i`` of the merged array is then the minimum, over
    ``j`` from 0 to 4, of ``max(keys[i - j], the j-th smallest new key)``.

    Parameters
    ----------
    keys : ndarray of shape (n_keys,), dtype=float64
        Non-negative and ascending. Updated in place.
    a, b, c, d : float
        The new keys, in any order.
    """
    a, b = _sort_pair(a, b)
    c, d = _sort_pair(c, d)
    a, c = _sort_pair(a, c)
    b, d = _sort_pair(b, d)
    b, c = _sort_pair(b, c)
    lag_1 = lag_2 = lag_3 = lag_4 = 0.0
    for slot in range(len(keys)):
        current = keys[slot]
        up_to_two = select_min(select_min(current, _select_max(lag_1, a)), _select_max(lag_2, b))
        three_or_four = select_min(_select_max(lag_3, c), _select_max(lag_4, d))
        keys[slot] = select_min(up_to_two, three_or_four)
        lag_4 = lag_3
        lag_3 = lag_2
        lag_2 = lag_1
        lag_1 = current
