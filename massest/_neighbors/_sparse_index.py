"""The blocked index for sparse samples under a Minkowski metric.

The reduced distance is ``norm(q) + norm(x) + sum(cross_term(q[f], x[f]))``, where ``norm`` is the
reduced distance from the origin. The cross term vanishes unless both values are nonzero, so an
inverted index of the samples gives the sum in time proportional to the shared features.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from massest._neighbors._blocked import BlockedIndex
from massest._neighbors._distance import DISTANCE_TOLERANCE, get_distance_exponent
from massest._utils._jit import inline_kernel, internal_kernel, kernel

# The number of distances that one vectorized loop checks for cancellation.
_CHECK_SIZE = 256
# Above this fraction of nonzeros, a column is read faster in dense form.
_MIN_DENSE_COLUMN_FRACTION = 1 / 6
# A reduced distance below this fraction of the two norms has lost too many digits to cancellation.
_MIN_RELATIVE_DISTANCE = 1e-6


class _CompressedArrays(NamedTuple):
    """The arrays of a CSR or CSC matrix, with intp indices and float64 data, for use in kernels."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


class SparseIndex(BlockedIndex):
    """A blocked index for sparse samples under a Minkowski metric.

    Parameters
    ----------
    X : sparse array of shape (n_samples, n_features), dtype=float64
        In canonical CSR format.
    p : float
        The order of the metric, at least 1.
    radius : float, default=0.0
    """

    def __init__(self, X: Any, p: float, radius: float = 0.0) -> None:
        super().__init__(X, radius, get_distance_exponent(p))
        self._p = p
        self._rows = _get_compressed_arrays(X)
        self._columns = _build_inverted_index(X)
        self._norms = abs(X).power(self._exponent).sum(axis=1)

    def _compute_distances(self, queries: Any) -> np.ndarray:
        distances = np.empty((queries.shape[0], len(self._norms)))
        self._compare_queries(queries, 0.0, distances)
        return distances

    def _compute_adjacency(self, queries: Any) -> np.ndarray:
        # All queries reuse one row of distances, which stays in the CPU cache.
        buffer = np.empty((1, len(self._norms)))
        return self._compare_queries(queries, self._reduced_radius, buffer)

    def _compare_queries(self, queries: Any, radius: float, distances: np.ndarray) -> np.ndarray:
        """Write the reduced distances to ``distances``, and return which are at most ``radius``."""
        if not sparse.issparse(queries):
            queries = sparse.csr_array(queries)
        adjacency = np.empty((queries.shape[0], len(self._norms)), dtype=bool)
        _compute_sparse_distances(
            _get_compressed_arrays(queries),
            self._rows,
            self._columns,
            self._norms,
            self._p,
            radius,
            distances,
            adjacency,
        )
        return adjacency


def _get_compressed_arrays(X: Any) -> _CompressedArrays:
    """Return the arrays of a CSR matrix, with its indices cast to intp."""
    return _CompressedArrays(X.indptr.astype(np.intp), X.indices.astype(np.intp), X.data)


def _build_inverted_index(X: Any) -> _CompressedArrays:
    """Convert ``X`` to CSC arrays in which the columns with many nonzeros are stored densely.

    A dense column has ``n_samples`` values in sample order, and its ``indices`` are not used.
    """
    n_samples, n_features = X.shape
    X_csc = X.tocsc()
    nonzero_counts = np.diff(X_csc.indptr)
    is_dense = nonzero_counts > _MIN_DENSE_COLUMN_FRACTION * n_samples
    indptr = np.append(0, np.where(is_dense, n_samples, nonzero_counts).cumsum())

    features = np.repeat(np.arange(n_features), nonzero_counts)
    ranks_in_column = np.arange(X_csc.nnz) - X_csc.indptr[features]
    destinations = indptr[features] + np.where(is_dense[features], X_csc.indices, ranks_in_column)
    indices = np.zeros(indptr[-1], dtype=np.intp)
    indices[destinations] = X_csc.indices
    data = np.zeros(indptr[-1])
    data[destinations] = X_csc.data
    return _CompressedArrays(indptr, indices, data)


@inline_kernel
def _compute_term(delta: float, p: float) -> float:
    """Compute one term of a reduced distance: ``|delta| ** p``, or ``|delta|`` for infinite p."""
    if p == 2:
        return delta * delta
    return abs(delta) if p == 1 or p == np.inf else abs(delta) ** p


@inline_kernel
def _compute_cross_term(a: float, b: float, p: float) -> float:
    """Compute ``|a - b| ** p - |a| ** p - |b| ** p``."""
    if p == 2:
        return -2 * a * b
    return _compute_term(a - b, p) - _compute_term(a, p) - _compute_term(b, p)


@inline_kernel
def _add_cross_terms(
    query_value: float, indices: np.ndarray, values: np.ndarray, p: float, distances: np.ndarray
) -> None:
    """Add one feature's cross terms to the reduced distances from a query to all samples.

    Parameters
    ----------
    query_value : float
    indices : ndarray of shape (n_entries,), dtype=intp
    values : ndarray of shape (n_entries,), dtype=float64
        The feature's column of the inverted index. It is dense if it has ``n_samples`` entries.
    p : float
        Finite.
    distances : ndarray of shape (n_samples,), dtype=float64
    """
    if len(values) == len(distances):
        for j in range(len(distances)):
            distances[j] += _compute_cross_term(query_value, values[j], p)
    else:
        for entry in range(len(values)):
            cross_term = _compute_cross_term(query_value, values[entry], p)
            distances[np.uintp(indices[entry])] += cross_term


@internal_kernel
def _compute_direct_distance(
    X: _CompressedArrays, i: int, Y: _CompressedArrays, j: int, p: float
) -> float:
    """Compute the reduced distance between ``X[i]`` and ``Y[j]`` by merging their sorted entries.

    Parameters
    ----------
    X, Y : _CompressedArrays
        In canonical CSR format.
    i, j : int
    p : float
    """
    x_entry = X.indptr[i]
    y_entry = Y.indptr[j]
    x_stop = X.indptr[i + 1]
    y_stop = Y.indptr[j + 1]
    total = 0.0
    while x_entry < x_stop or y_entry < y_stop:
        in_x = x_entry < x_stop and (y_entry == y_stop or X.indices[x_entry] <= Y.indices[y_entry])
        in_y = y_entry < y_stop and (x_entry == x_stop or Y.indices[y_entry] <= X.indices[x_entry])
        x_value = X.data[x_entry] if in_x else 0.0
        y_value = Y.data[y_entry] if in_y else 0.0
        term = _compute_term(x_value - y_value, p)
        total = max(total, term) if p == np.inf else total + term
        x_entry += in_x
        y_entry += in_y
    return total


@inline_kernel
def _is_accurate(distance: float, norm_sum: float, radius: float) -> bool:
    """Return whether a distance is far enough from 0 and from ``radius`` to ignore cancellation.

    ``norm_sum`` is the magnitude of the terms that canceled in the reduced ``distance``.
    """
    is_far_from_zero = distance > _MIN_RELATIVE_DISTANCE * norm_sum
    return is_far_from_zero & (abs(distance - radius) > DISTANCE_TOLERANCE * norm_sum)


@kernel(allocates=False)
def _compute_sparse_distances(
    queries: _CompressedArrays,
    rows: _CompressedArrays,
    columns: _CompressedArrays,
    norms: np.ndarray,
    p: float,
    radius: float,
    distances: np.ndarray,
    adjacency: np.ndarray,
) -> None:
    """Write the reduced distances between sparse queries and samples, and compare with a radius.

    Distances that cancellation makes inaccurate, and all Chebyshev distances, are computed
    directly.

    Parameters
    ----------
    queries, rows : _CompressedArrays
        The queries and the samples, in canonical CSR format.
    columns : _CompressedArrays
        The samples, from ``_build_inverted_index``.
    norms : ndarray of shape (n_samples,), dtype=float64
        The reduced distance of each sample from the origin.
    p : float
    radius : float
        A reduced distance.
    distances : ndarray of shape (n_queries, n_samples) or (1, n_samples), dtype=float64
        The output. If it has one row, each query overwrites it.
    adjacency : ndarray of shape (n_queries, n_samples), dtype=bool
        Set to whether each distance is at most ``radius``.
    """
    is_chebyshev = p == np.inf
    for i in range(len(adjacency)):
        query_distances = distances[i % len(distances)]
        for j in range(len(query_distances)):
            query_distances[j] = norms[j]
        query_norm = 0.0
        for entry in range(queries.indptr[i], queries.indptr[i + 1]):
            feature = queries.indices[entry]
            value = queries.data[entry]
            query_norm += _compute_term(value, p)
            column_start = columns.indptr[feature]
            column_stop = columns.indptr[feature + 1]
            indices = columns.indices[column_start:column_stop]
            values = columns.data[column_start:column_stop]
            # A literal order lets the compiler remove the general power from the inlined loop.
            if p == 2:
                _add_cross_terms(value, indices, values, 2.0, query_distances)
            elif p == 1:
                _add_cross_terms(value, indices, values, 1.0, query_distances)
            elif not is_chebyshev:
                _add_cross_terms(value, indices, values, p, query_distances)

        for start in range(0, len(query_distances), _CHECK_SIZE):
            chunk = query_distances[start : start + _CHECK_SIZE]
            chunk_norms = norms[start : start + _CHECK_SIZE]
            is_adjacent = adjacency[i, start : start + _CHECK_SIZE]
            n_inaccurate = 0
            for j in range(len(chunk)):
                chunk[j] += query_norm
                is_adjacent[j] = chunk[j] <= radius
                n_inaccurate += not _is_accurate(chunk[j], query_norm + chunk_norms[j], radius)
            if not (n_inaccurate or is_chebyshev):
                continue
            for j in range(len(chunk)):
                if is_chebyshev or not _is_accurate(chunk[j], query_norm + chunk_norms[j], radius):
                    chunk[j] = _compute_direct_distance(queries, i, rows, start + j, p)
                    is_adjacent[j] = chunk[j] <= radius
