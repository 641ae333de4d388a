"""Hash the rows of a matrix, and find its unique rows in linear time."""

from typing import Any

import numpy as np
from scipy import sparse

from massest._utils._jit import kernel

# With at most this many unique rows, a table is a few point masses and has no density gradient.
MAX_DISCRETE_UNIQUE_ROWS = 32

_HASH_CHUNK_VALUES = 50_000  # The temporary arrays of this many values stay in the CPU cache.
_HALF_WORD_BITS = np.uint64(32)


def find_unique_rows(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Find the unique rows of ``X``, numbered in order of first appearance.

    Parameters
    ----------
    X : ndarray or CSR matrix of shape (n_rows, n_columns)
        Dense rows are compared as float64, with -0.0 equal to 0.0. Sparse rows are compared as
        stored, so they need sorted indices and no explicit zeros.

    Returns
    -------
    first_indices : ndarray of shape (n_unique,), dtype=int64
        The index of the first occurrence of each unique row, ascending.
    inverse_indices : ndarray of shape (n_rows,), dtype=int64
        The number of each row's unique row: ``X[first_indices][inverse_indices]`` equals ``X``.
    """
    if sparse.issparse(X):
        return _find_unique_sparse_rows(X)
    bits = np.add(X, 0.0, order="C", dtype=np.float64).view(np.uint64)  # Turns -0.0 into 0.0.
    first_indices, inverse_indices = np.empty((2, len(X)), dtype=np.int64)
    slots = np.full(2 << len(X).bit_length(), -1, dtype=np.int32)
    n_unique = _number_unique_rows(bits, hash_rows(X), slots, first_indices, inverse_indices)
    return first_indices[:n_unique], inverse_indices


def hash_rows(X: Any) -> np.ndarray:
    """Hash each row to a uint64, as the dot product of its bits with fixed odd multipliers.

    Zeros contribute nothing, so a sparse row has the same hash as its dense form.
    """
    multipliers = np.random.default_rng(0).integers(2**63, size=X.shape[1], dtype=np.uint64) | 1
    if sparse.issparse(X):
        return sparse.csr_array((_fold_bits(X.data), X.indices, X.indptr), X.shape) @ multipliers
    chunk_size = _HASH_CHUNK_VALUES // max(X.shape[1], 1) + 1
    chunks = (X[start : start + chunk_size] for start in range(0, len(X) or 1, chunk_size))
    return np.concatenate([_fold_bits(chunk) @ multipliers for chunk in chunks])


def _fold_bits(values: np.ndarray) -> np.ndarray:
    """Return the float64 bits of the values, with the high half XORed into the low half.

    Round numbers differ only in their high bits, which a multiplication would discard.
    """
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # This turns -0.0 into 0.0.
    return bits ^ (bits >> _HALF_WORD_BITS)


def _find_unique_sparse_rows(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Implement ``find_unique_rows`` for a CSR matrix, with the bytes of each row as its key."""
    row_indices = np.split(X.indices, X.indptr[1:-1])
    row_values = np.split(X.data, X.indptr[1:-1])
    unique_indices: dict[bytes, int] = {}
    inverse_indices = np.array(
        [
            unique_indices.setdefault(indices.tobytes() + values.tobytes(), len(unique_indices))
            for indices, values in zip(row_indices, row_values, strict=True)
        ]
    )
    return np.unique(inverse_indices, return_index=True)[1], inverse_indices


@kernel
def _number_unique_rows(
    bits: np.ndarray,
    hashes: np.ndarray,
    slots: np.ndarray,
    first_indices: np.ndarray,
    inverse_indices: np.ndarray,
) -> int:
    """Number the unique rows with a linear-probing hash table, and return how many there are.

    Parameters
    ----------
    bits : ndarray of shape (n_rows, n_columns), dtype=uint64
    hashes : ndarray of shape (n_rows,), dtype=uint64
    slots : ndarray of shape (n_slots,), dtype=int32
        The hash table, filled with -1. n_slots is a power of two above n_rows.
    first_indices : ndarray of shape (n_rows,), dtype=int64
        Output: its first n_unique entries receive the first occurrence of each unique row.
    inverse_indices : ndarray of shape (n_rows,), dtype=int64
        Output: the number of each row's unique row.
    """
    n_unique = 0
    slot_mask = np.uint64(len(slots) - 1)
    for row in range(len(bits)):
        slot = (hashes[row] ^ (hashes[row] >> _HALF_WORD_BITS)) & slot_mask
        while slots[slot] >= 0:
            other_row = first_indices[slots[slot]]
            differing_bits = np.uint64(0)
            for column in range(bits.shape[1]):
                differing_bits |= bits[row, column] ^ bits[other_row, column]
            if not differing_bits:
                break
            slot = (slot + np.uint64(1)) & slot_mask
        if slots[slot] < 0:
            slots[slot] = n_unique
            first_indices[n_unique] = row
            n_unique += 1
        inverse_indices[row] = slots[slot]
    return n_unique
