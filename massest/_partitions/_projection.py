"""Linear and quadratic forms of rows.

These kernels replace BLAS, which rounds differently for different batch sizes. The result for a row
must not depend on its batch.
"""

import numpy as np

from massest._utils._aligned import allocate_aligned, allocate_aligned_zeros
from massest._utils._jit import inline_kernel, kernel

# The kernels work on this many rows at a time, so that they stay in the L1 cache.
_ROWS_PER_TILE = 1024


def project_rows(X_transposed: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Compute ``directions @ X_transposed`` in float32, with shape (n_directions, n_samples)."""
    projections = allocate_aligned(np.float32, len(directions), X_transposed.shape[1])
    _multiply_matrices(X_transposed, directions, projections)
    return projections


def compute_squared_distances(
    X_leading: np.ndarray, X_trailing: np.ndarray, centers: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Compute the weighted squared distance ``weights @ (x - center)**2`` to each center.

    Parameters
    ----------
    X_leading : ndarray of shape (n_leading_features, n_samples), dtype=float32
        The first features of the rows.
    X_trailing : ndarray of shape (n_trailing_features, n_samples), dtype=float32
        The remaining features. It is ignored if ``n_features == n_leading_features``.
    centers : ndarray of shape (n_centers, n_features), dtype=float32
    weights : ndarray of shape (n_features,), dtype=float32

    Returns
    -------
    squared_distances : ndarray of shape (n_centers, n_samples), dtype=float32
    """
    sums = allocate_aligned_zeros(np.float32, len(centers), X_leading.shape[1])
    _add_weighted_squares(X_leading, 0, centers, weights, sums)
    if len(weights) > len(X_leading):
        _add_weighted_squares(X_trailing, len(X_leading), centers, weights, sums)
    return sums


@inline_kernel
def _load_four_features(
    X_transposed: np.ndarray, first_feature: int, first_row: int
) -> tuple[np.ndarray, ...]:
    """Return views of four consecutive features from ``first_row`` on, repeating the last one.

    ``X_transposed`` has shape (n_features, n_samples).
    """
    last_feature = len(X_transposed) - 1
    return (
        X_transposed[first_feature, first_row:],
        X_transposed[min(first_feature + 1, last_feature), first_row:],
        X_transposed[min(first_feature + 2, last_feature), first_row:],
        X_transposed[min(first_feature + 3, last_feature), first_row:],
    )


@inline_kernel
def _load_four_values(values: np.ndarray, start: int, stop: int) -> tuple[np.float32, ...]:
    """Return the first four of the non-empty float32 ``values[start:stop]``, padded with zeros."""
    zero = np.float32(0)
    return (
        values[start],
        values[start + 1] if start + 1 < stop else zero,
        values[start + 2] if start + 2 < stop else zero,
        values[start + 3] if start + 3 < stop else zero,
    )


@kernel(allocates=False, fastmath={"contract"})
def _multiply_matrices(X_transposed: np.ndarray, directions: np.ndarray, out: np.ndarray) -> None:
    """Write ``directions @ X_transposed`` to ``out``, adding four features in each pass.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
        Finite.
    directions : ndarray of shape (n_directions, n_features), dtype=float32
    out : ndarray of shape (n_directions, n_samples), dtype=float32
    """
    n_features, n_samples = X_transposed.shape
    zero = np.float32(0)
    for start in range(0, n_samples, _ROWS_PER_TILE):
        tile_size = _ROWS_PER_TILE if start + _ROWS_PER_TILE < n_samples else n_samples - start
        for feature in range(0, n_features, 4):
            x0, x1, x2, x3 = _load_four_features(X_transposed, feature, start)
            for k in range(len(directions)):
                w0, w1, w2, w3 = _load_four_values(directions[k], feature, n_features)
                sums = out[k, start:]
                for i in range(tile_size):
                    partial_sum = (sums[i] if feature else zero) + w0 * x0[i] + w1 * x1[i]
                    sums[i] = partial_sum + w2 * x2[i] + w3 * x3[i]


@kernel(allocates=False, fastmath={"contract"})
def _add_weighted_squares(
    X_transposed: np.ndarray, offset: int, centers: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Add ``weight * (x - center)**2`` for each feature to ``out``, four features in each pass.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
        Finite.
    offset : int
        Feature j of ``X_transposed`` is feature ``offset + j`` of ``centers`` and ``weights``.
    centers : ndarray of shape (n_centers, n_total_features), dtype=float32
    weights : ndarray of shape (n_total_features,), dtype=float32
    out : ndarray of shape (n_centers, n_samples), dtype=float32
    """
    n_features, n_samples = X_transposed.shape
    for start in range(0, n_samples, _ROWS_PER_TILE):
        tile_size = _ROWS_PER_TILE if start + _ROWS_PER_TILE < n_samples else n_samples - start
        for feature in range(0, n_features, 4):
            x0, x1, x2, x3 = _load_four_features(X_transposed, feature, start)
            w0, w1, w2, w3 = _load_four_values(weights, offset + feature, offset + n_features)
            for k in range(len(centers)):
                center = centers[k]
                c0, c1, c2, c3 = _load_four_values(center, offset + feature, offset + n_features)
                sums = out[k, start:]
                for i in range(tile_size):
                    d0 = x0[i] - c0
                    d1 = x1[i] - c1
                    d2 = x2[i] - c2
                    d3 = x3[i] - c3
                    sums[i] = sums[i] + w0 * d0 * d0 + w1 * d1 * d1 + w2 * d2 * d2 + w3 * d3 * d3
