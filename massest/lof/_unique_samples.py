"""The neighbor search among the unique training samples, and its expansion to their duplicates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from massest._neighbors._base_tree_index import to_dense
from massest._neighbors._index import NearestIndex
from massest._neighbors._kd_tree import compute_binary_scale, estimate_length_scale
from massest._neighbors._metric import SPHERICAL_METRICS, MinkowskiMetric
from massest._neighbors._space import ORTHOGONAL_DISTANCE, MinkowskiSpace
from massest._preprocessing._unique_rows import find_unique_rows
from massest._utils._jit import kernel
from massest._utils._parallel import Runner
from massest._utils._serialization import stored

# Coordinates are clipped to this value, so that squared distances stay finite.
_MAX_COORDINATE = 1e140
# Two distances are tied if their ratio is at most this.
_MAX_TIE_RATIO = 1 + 1e-10
# With this length scale, the k-d tree does not rescale coordinates that are already normalized.
_NORMALIZED_LENGTH_SCALE = 0.5


class _DuplicateLists(NamedTuple):
    """For each unique sample, a linked list of the training rows that equal it, in ascending order.

    Attributes
    ----------
    first_indices : ndarray of shape (n_unique_samples,), dtype=int32
    next_indices : ndarray of shape (n_samples,), dtype=int32
        The next duplicate of each row, or ``n_samples`` after the last one.
    """

    first_indices: np.ndarray
    next_indices: np.ndarray


@stored("unique samples")
@dataclass(frozen=True)
class UniqueSamples:
    """The training samples with duplicates merged, and a neighbor index of them.

    Attributes
    ----------
    X : {ndarray, sparse matrix} of shape (n_samples, n_features)
        All training samples. It is the array of ``SklearnIndex``, so a pickle holds it once.
    metric : MinkowskiMetric
    is_sparse : bool
        Whether the embedded samples are indexed in sparse form.
    length_unit : float
        A power of two. Dense coordinates, and so all distances, are divided by it.
    inverse_indices : ndarray of shape (n_samples,), dtype=int32
        The unique sample of each row of ``X``.
    max_candidates : int or None
        The limit of an approximate search.
    """

    X: Any
    metric: MinkowskiMetric
    is_sparse: bool
    length_unit: float
    inverse_indices: np.ndarray
    max_candidates: int | None

    @classmethod
    def fit(cls, X: Any, metric: MinkowskiMetric, max_candidates: int | None) -> Self:
        """Embed the validated samples ``X``, merge their duplicates, and index the rest."""
        X_embedded = _embed_samples(X, metric)
        is_sparse = sparse.issparse(X_embedded)
        if is_sparse and max_candidates is not None:
            raise ValueError(
                f"max_candidates={max_candidates} has no effect on a wide sparse X, whose search "
                "is exhaustive. Leave it at its default, 'auto', or pass a dense array."
            )
        length_unit = 1.0
        if not is_sparse and metric.name not in SPHERICAL_METRICS:
            scale = compute_binary_scale(estimate_length_scale(X_embedded))
            length_unit = _NORMALIZED_LENGTH_SCALE / scale
        X_embedded = _normalize_coordinates(X_embedded, is_sparse, length_unit)
        inverse_indices = find_unique_rows(X_embedded)[1].astype(np.int32)
        samples = cls(X, metric, is_sparse, length_unit, inverse_indices, max_candidates)
        # Filling the cached property here avoids embedding X a second time.
        vars(samples)["_index"] = samples._build_index(X_embedded)
        return samples

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of occurrences of each unique sample."""
        return np.bincount(self.inverse_indices)

    def query_nearest(
        self, X: Any, n_neighbors: int, runner: Runner
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and int32 indices of the unique samples nearest to each row of X.

        If ``X`` is None, the queries are the unique samples, and none is its own neighbor.
        """
        queries = None if X is None else self._transform_samples(X)
        distances, indices = self._index.query_nearest(
            queries, n_neighbors, runner, self.max_candidates
        )
        return self.metric.from_embedded_distance(distances), indices.astype(np.int32, copy=False)

    def expand_duplicates(
        self, distances: np.ndarray, indices: np.ndarray, n_neighbors: int, is_self_query: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Repeat each result of ``query_nearest`` for its duplicates, up to ``n_neighbors``.

        The returned indices still refer to unique samples. In a self-query, the first neighbors of
        a sample are its own duplicates.
        """
        if len(self.counts) == len(self.inverse_indices):
            return distances, indices
        n_queries, n_unique_neighbors = indices.shape
        expanded_distances = np.zeros((n_queries, n_neighbors))
        expanded_indices = np.empty((n_queries, n_neighbors), dtype=np.int32)
        cursors = np.empty(n_unique_neighbors, dtype=np.int32)
        _expand_neighbors(
            distances,
            indices,
            self.counts,
            self._duplicate_lists,
            is_self_query,
            cursors,
            expanded_distances,
            expanded_indices,
        )
        return expanded_distances, expanded_indices

    @cached_property
    def _duplicate_lists(self) -> _DuplicateLists:
        n_samples = len(self.inverse_indices)
        lists = _DuplicateLists(
            first_indices=np.full(len(self.counts), n_samples, dtype=np.int32),
            next_indices=np.empty(n_samples, dtype=np.int32),
        )
        _link_duplicates(self.inverse_indices, lists)
        return lists

    @cached_property
    def _index(self) -> NearestIndex:
        """The nearest-neighbor index of the unique samples, rebuilt lazily after unpickling."""
        return self._build_index(self._transform_samples(self.X))

    def _transform_samples(self, X: Any) -> Any:
        """Map validated samples to the coordinates and the storage format of the index."""
        X_embedded = _embed_samples(X, self.metric)
        return _normalize_coordinates(X_embedded, self.is_sparse, self.length_unit)

    def _build_index(self, X_embedded: Any) -> NearestIndex:
        """Index the first occurrence of each unique sample among the embedded training samples."""
        if len(self.counts) < X_embedded.shape[0]:
            rows = self._duplicate_lists.first_indices
            X_embedded = X_embedded[rows] if self.is_sparse else X_embedded.take(rows, axis=0)
        return MinkowskiSpace(self.metric).build_nearest_index(
            X_embedded, None, _NORMALIZED_LENGTH_SCALE
        )


def _embed_samples(X: Any, metric: MinkowskiMetric) -> Any:
    """Embed ``X`` so that, under the cosine metric, a zero vector is orthogonal to the others."""
    return MinkowskiSpace(metric).embed_samples(X, eps=ORTHOGONAL_DISTANCE)


def _normalize_coordinates(X: Any, is_sparse: bool, length_unit: float) -> Any:
    """Convert embedded samples to CSR without stored zeros, or to dense ``X / length_unit``."""
    if is_sparse:
        X = sparse.csr_array(X)
        X.eliminate_zeros()
        return X
    with np.errstate(over="ignore"):
        X_scaled = to_dense(X) / length_unit
    return X_scaled.clip(-_MAX_COORDINATE, _MAX_COORDINATE, out=X_scaled)


@kernel(allocates=False)
def _link_duplicates(inverse_indices: np.ndarray, lists: _DuplicateLists) -> None:
    """Fill the linked lists of duplicates by prepending the rows in descending order.

    Parameters
    ----------
    inverse_indices : ndarray of shape (n_samples,), dtype=int32
        The unique sample of each row.
    lists : _DuplicateLists
        Its ``first_indices`` must be filled with ``n_samples``.
    """
    for row in range(len(inverse_indices) - 1, -1, -1):
        unique_index = inverse_indices[row]
        lists.next_indices[row] = lists.first_indices[unique_index]
        lists.first_indices[unique_index] = row


@kernel(allocates=False)
def _expand_neighbors(
    distances: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
    lists: _DuplicateLists,
    is_self_query: bool,
    cursors: np.ndarray,
    expanded_distances: np.ndarray,
    expanded_indices: np.ndarray,
) -> None:
    """Expand the nearest unique samples to the neighbors that a search of all rows would return.

    The linked lists of tied unique samples are merged, so that the lowest rows are selected.

    Parameters
    ----------
    distances : ndarray of shape (n_queries, n_unique_neighbors), dtype=float64
    indices : ndarray of shape (n_queries, n_unique_neighbors), dtype=int32
        The nearest unique samples, which must cover at least ``n_neighbors`` rows.
    counts : ndarray of shape (n_unique_samples,), dtype=intp
    lists : _DuplicateLists
    is_self_query : bool
        If true, query ``i`` is the unique sample ``i``, and its other occurrences come first.
    cursors : ndarray of shape (n_unique_neighbors,), dtype=int32
        Scratch space for the next unselected row of each list.
    expanded_distances : ndarray of shape (n_queries, n_neighbors), dtype=float64
        Initially 0.
    expanded_indices : ndarray of shape (n_queries, n_neighbors), dtype=int32
    """
    n_neighbors = expanded_indices.shape[1]
    n_unique_neighbors = indices.shape[1]
    for i in range(len(indices)):
        n_selected = min(counts[i] - 1, n_neighbors) if is_self_query else 0
        for slot in range(n_selected):
            expanded_indices[i, slot] = i

        tie_stop = 0
        while n_selected < n_neighbors:
            tie_start = tie_stop
            max_tied_distance = distances[i, tie_start] * _MAX_TIE_RATIO
            n_tied_rows = 0
            while tie_stop == tie_start or (
                tie_stop < n_unique_neighbors and distances[i, tie_stop] <= max_tied_distance
            ):
                cursors[tie_stop] = lists.first_indices[indices[i, tie_stop]]
                n_tied_rows += counts[indices[i, tie_stop]]
                tie_stop += 1

            for _ in range(min(n_tied_rows, n_neighbors - n_selected)):
                lowest = tie_start
                for slot in range(tie_start + 1, tie_stop):
                    lowest = slot if cursors[slot] < cursors[lowest] else lowest
                cursors[lowest] = lists.next_indices[cursors[lowest]]
                expanded_distances[i, n_selected] = distances[i, lowest]
                expanded_indices[i, n_selected] = indices[i, lowest]
                n_selected += 1
