"""Kernels on bitsets of baskets.

Bitsets of equal length are the rows of one flat uint64 array: row ``r`` is
``bitsets[r * n_words : (r + 1) * n_words]``, and basket ``i`` is bit ``i % 64`` of word
``i // 64``. The indices are unsigned so that Numba omits the check for negative indices, which
would prevent vectorization.
"""

import numpy as np

from massest._utils._jit import internal_kernel

ONE = np.uint64(1)


@internal_kernel
def count_set_bits(word: np.uint64) -> int:
    """Return the population count of a uint64."""
    # LLVM recognizes this idiom and emits the processor's popcount instruction.
    word -= (word >> ONE) & np.uint64(0x5555555555555555)
    pair_mask = np.uint64(0x3333333333333333)
    word = (word & pair_mask) + ((word >> np.uint64(2)) & pair_mask)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56))  # type: ignore[return-value]


@internal_kernel
def count_trailing_zeros(word: np.uint64) -> int:
    """Return the index of the lowest set bit of a nonzero uint64."""
    return count_set_bits(~word & (word - ONE))


@internal_kernel
def count_intersection(bitsets: np.ndarray, n_words: int, left_row: int, right_row: int) -> int:
    """Count the bits that are set in both of two bitsets.

    Parameters
    ----------
    bitsets : ndarray of shape (n_rows * n_words,), dtype=uint64
    n_words : int
        The length of one bitset.
    left_row, right_row : int
        Pass the same row twice to count the bits of one bitset.
    """
    left_start = np.uint64(left_row * n_words)
    right_start = np.uint64(right_row * n_words)
    count = 0
    for word in range(np.uint64(n_words)):
        count += count_set_bits(bitsets[left_start + word] & bitsets[right_start + word])
    return count


@internal_kernel
def write_intersection(
    bitsets: np.ndarray, n_words: int, left_row: int, right_row: int, output_row: int
) -> None:
    """Write the bitwise AND of two bitsets to a third.

    Parameters
    ----------
    bitsets : ndarray of shape (n_rows * n_words,), dtype=uint64
    n_words : int
        The length of one bitset.
    left_row, right_row, output_row : int
        ``output_row`` may equal either input row.
    """
    left_start = np.uint64(left_row * n_words)
    right_start = np.uint64(right_row * n_words)
    output_start = np.uint64(output_row * n_words)
    for word in range(np.uint64(n_words)):
        bitsets[output_start + word] = bitsets[left_start + word] & bitsets[right_start + word]


@internal_kernel
def set_bit(bitsets: np.ndarray, n_words: int, row: int, bit_index: int) -> None:
    """Set one bit of one bitset.

    Parameters
    ----------
    bitsets : ndarray of shape (n_rows * n_words,), dtype=uint64
    n_words : int
        The length of one bitset.
    row : int
    bit_index : int
        Less than ``64 * n_words``.
    """
    bitsets[np.uint64(row * n_words + (bit_index >> 6))] |= ONE << np.uint64(bit_index & 63)
