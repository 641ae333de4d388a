"""Allocate and transpose arrays for vectorized loops: C-ordered, and aligned to cache lines."""

import math

import numpy as np

from massest._utils._jit import kernel

_CACHE_LINE_BYTES = 64
_FLOAT32_PER_CACHE_LINE = 16
# The number of rows that are transposed together, so that reads and writes both stay in cache.
_TRANSPOSE_BLOCK_ROWS = 16


def allocate_aligned(dtype: type, *shape: int) -> np.ndarray:
    """Allocate an uninitialized C-ordered array whose rows start on cache lines, if possible.

    The array is aligned if its last dimension is a multiple of 16. Vectorized loops read aligned
    rows up to 1.5 times as fast.
    """
    if shape[-1] % _FLOAT32_PER_CACHE_LINE:
        return np.empty(shape, dtype)
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + _CACHE_LINE_BYTES, dtype=np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def allocate_aligned_zeros(dtype: type, *shape: int) -> np.ndarray:
    """Allocate an array of zeros with the layout of ``allocate_aligned``."""
    zeros = allocate_aligned(dtype, *shape)
    zeros.fill(0)
    return zeros


def transpose_contiguous(X: np.ndarray) -> np.ndarray:
    """Return ``X.T`` as a writable C-ordered array, and copy only if it is not one already.

    ``X`` is a float64 array of shape (n_samples, n_features). Numba compiles a kernel once for
    each memory layout, so kernels receive their input in this one.
    """
    if X.T.flags.carray:
        return X.T
    if not X.flags.c_contiguous:
        return X.T.copy()
    X_transposed = allocate_aligned(np.float64, *X.T.shape)
    # With a read-only view, writable and read-only inputs use the same compiled signature.
    X_read_only = X.view()
    X_read_only.flags.writeable = False
    _transpose_in_blocks(X_read_only, X_transposed)
    return X_transposed


@kernel(allocates=False)
def _transpose_in_blocks(X: np.ndarray, out: np.ndarray) -> None:
    """Write the transpose of ``X`` to ``out``, one cache-sized block of rows at a time.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
        C-ordered.
    out : ndarray of shape (n_features, n_samples), dtype=float64
        C-ordered. It must not overlap ``X``.
    """
    n_blocked_rows = len(X) - len(X) % _TRANSPOSE_BLOCK_ROWS
    for start in range(0, n_blocked_rows, _TRANSPOSE_BLOCK_ROWS):
        for feature in range(len(out)):
            for offset in range(_TRANSPOSE_BLOCK_ROWS):
                # An unsigned index needs no check for wraparound.
                row = np.uint64(start + offset)
                out[feature, row] = X[row, feature]
    for remaining_row in range(n_blocked_rows, len(X)):
        for feature in range(len(out)):
            out[feature, remaining_row] = X[remaining_row, feature]
