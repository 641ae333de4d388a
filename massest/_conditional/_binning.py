"""Map feature values to the bins that trees split on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from massest._utils._jit import kernel
from massest._utils._serialization import stored

_TILE_SIZE = 1024  # A tile of one feature stays in the L1 cache while it meets every edge.


@stored("binner")
@dataclass(frozen=True)
class Binner:
    """Bin 0 is a missing value. Any other is 1 plus a code, or 1 plus the edges that are reached.

    Attributes
    ----------
    is_categorical : ndarray of shape (n_features,), dtype=bool
    n_bins : ndarray of shape (n_features,), dtype=int64
        For a categorical feature, the last bin is for an unseen category.
    edges : ndarray of shape (n_edges,), dtype=float64
        The ``n_bins - 2`` ascending edges of each numeric feature, concatenated.
    """

    is_categorical: np.ndarray
    n_bins: np.ndarray
    edges: np.ndarray

    @cached_property
    def _edge_offsets(self) -> np.ndarray:
        n_edges = np.where(self.is_categorical, 0, self.n_bins - 2)
        return np.append(0, np.cumsum(n_edges))

    def transform(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the uint16 bin of each value of a C-ordered (n_features, n_samples) array."""
        bins = np.empty(X_transposed.shape, np.uint16)
        _bin_features(X_transposed, self.is_categorical, self.edges, self._edge_offsets, bins)
        return bins


@kernel(allocates=False)
def _bin_features(
    X_transposed: np.ndarray,
    is_categorical: np.ndarray,
    edges: np.ndarray,
    edge_offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the bin of each value to ``out``.

    Counting the edges is vectorized, and so faster than a binary search among these few.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float64
    is_categorical : ndarray of shape (n_features,), dtype=bool
    edges : ndarray of shape (n_edges,), dtype=float64
    edge_offsets : ndarray of shape (n_features + 1,), dtype=int64
    out : ndarray of shape (n_features, n_samples), dtype=uint16
    """
    for feature in range(len(X_transposed)):
        for start in range(0, out.shape[1], _TILE_SIZE):
            values = X_transposed[feature, start : start + _TILE_SIZE]
            bins = out[feature, start : start + _TILE_SIZE]
            code_weight = 1.0 if is_categorical[feature] else 0.0
            for i in range(len(values)):
                bins[i] = np.int32(1 + code_weight * values[i] if values[i] == values[i] else 0.0)
            for edge in edges[edge_offsets[feature] : edge_offsets[feature + 1]]:
                for i in range(len(values)):
                    bins[i] += np.uint16(values[i] >= edge)
