"""The k-nearest-neighbor index for dense samples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from massest._neighbors._base_tree_index import (
    BaseKDTreeIndex,
    make_batch_bounds,
    restore_order,
    to_dense,
)
from massest._neighbors._brute import search_brute_force
from massest._neighbors._distance import DISTANCE_TOLERANCE
from massest._neighbors._index import NearestIndex
from massest._neighbors._kd_tree import LEAF_SIZE, estimate_length_scale
from massest._neighbors._nearest import LabelPruning, NearestSearch, search_nearest, unpack_keys
from massest._neighbors._pruning import Workspace, allocate_workspace
from massest._neighbors._top_k import KEYS_PER_INSERT, allocate_keys, make_index_mask
from massest._utils._memory import allocate_prefaulted
from massest._utils._parallel import Runner

# Below this number of features or of values, the tree is used without a trial.
_MIN_BRUTE_FORCE_FEATURES = 16
_MIN_BRUTE_FORCE_VALUES = 2**15
# Brute force is faster if the trial queries scan more than this fraction of the leaves.
_MAX_SCANNED_FRACTION = 0.3
_N_TRIAL_QUERIES = 8
# The number of values that unpack_keys reads between two checks for KeyboardInterrupt.
_VALUES_PER_CHUNK = 2**24


class KDTreeIndex(BaseKDTreeIndex, NearestIndex):
    """A k-d tree for k-nearest-neighbor queries, which uses brute force where pruning fails.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
    p : float
        The order of the Minkowski metric, at least 1.
    length_scale : float or None
        The order of magnitude of the relevant distances. If None, it is estimated from ``X``.
    """

    def __init__(self, X: np.ndarray, p: float, length_scale: float | None) -> None:
        super().__init__(X, p, estimate_length_scale(X) if length_scale is None else length_scale)
        self._index_mask = make_index_mask(len(X))

    def query_nearest(
        self, queries: Any, n_neighbors: int, runner: Runner, max_candidates: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and indices of each query's nearest samples: see ``NearestIndex``.

        If ``queries`` is None, the indices are int32, to save memory.
        """
        if max_candidates is not None and max_candidates >= len(self._order):
            max_candidates = None
        distances, indices, _ = self._search(queries, n_neighbors, runner, max_candidates)
        return distances, indices

    def make_label_query(
        self, labels: np.ndarray, radii: np.ndarray
    ) -> Callable[[Any, Runner], Any]:
        """Return a faster 1-nearest-neighbor query, for callers that only assign a label.

        If a query's nearest sample is within the radius of that sample's label, the result may
        be another sample with the same label that is also within the radius.

        Parameters
        ----------
        labels : ndarray of shape (n_samples,), dtype=int
            The label of each indexed sample.
        radii : ndarray of shape (n_labels,), dtype=float64
            The radius of each label.

        Returns
        -------
        query_label : callable
            Maps ``(queries, runner)`` to distances and indices, both of shape (n_queries, 1).
        """
        sorted_labels = labels[self._order].astype(np.float64)
        min_labels = self._aggregate_by_node(np.minimum, sorted_labels)
        max_labels = -self._aggregate_by_node(np.minimum, -sorted_labels)
        node_labels = np.where(min_labels == max_labels, min_labels, np.nan)
        label_radii = [self._reduce_distance(radius * (1 - DISTANCE_TOLERANCE)) for radius in radii]
        sample_radii = np.array(label_radii)[labels]

        def query_label(queries: Any, runner: Runner) -> tuple[np.ndarray, np.ndarray]:
            provisional_labels = np.full(queries.shape[0], np.nan)
            pruning = LabelPruning(labels, sample_radii, node_labels, provisional_labels)
            distances, indices, order = self._search(queries, 1, runner, pruning=pruning)
            provisional_labels = restore_order(provisional_labels, order)
            # If a sample with another label was nearer, a skipped sample may be nearer still.
            is_overturned = (provisional_labels >= 0) & (
                provisional_labels != labels[indices[:, 0]]
            )
            repeated = np.flatnonzero(is_overturned)
            if len(repeated):
                distances[repeated], indices[repeated] = self.query_nearest(
                    queries[repeated], 1, runner
                )
            return distances, indices

        return query_label

    def _search(
        self,
        X: Any,
        n_neighbors: int,
        runner: Runner,
        max_candidates: int | None = None,
        pruning: LabelPruning | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find the nearest samples of the queries ``X``, by tree search or by brute force.

        Return the distances and the indices in the order of ``X``, and the permutation in which
        the queries were searched. If ``X`` is None, the queries are the indexed samples.
        """
        tree = self._tree
        is_self_query = X is None
        if is_self_query:
            queries = tree.X
            query_order = self._order
            batch_bounds = self._leaf_bounds
        else:
            queries, leaf_indices, query_order = self._sort_queries(to_dense(X))
            batch_bounds = make_batch_bounds(leaf_indices)
        batch_size = None
        if max_candidates is not None:
            # With one query per batch, the approximate result is independent of the other queries.
            batch_size = 1
            batch_bounds = np.arange(len(queries) + 1)
        distances = allocate_prefaulted((len(queries), n_neighbors))
        indices = allocate_prefaulted(distances.shape, np.int32 if is_self_query else np.intp)

        def write_results(keys: np.ndarray, start: int, stop: int) -> None:
            unpack_keys(
                keys,
                self._index_mask,
                queries[start:stop],
                tree.X,
                self._positions,
                self._p,
                query_order[start:stop],
                distances,
                indices,
            )

        def search_chunk(workspace: Workspace, bounds: np.ndarray) -> None:
            keys = allocate_keys(bounds[-1] - bounds[0], n_neighbors)
            search = self._make_search(n_neighbors, is_self_query, max_candidates)
            search_nearest(tree, workspace, self._p, bounds, queries, search, keys, pruning)
            write_results(keys, bounds[0], bounds[-1])

        is_exact = pruning is None and max_candidates is None
        if is_exact and len(queries) >= LEAF_SIZE and self._is_brute_force_faster(n_neighbors):
            all_keys = search_brute_force(
                tree.X, self._order, self._index_mask, queries, n_neighbors, runner
            )
            chunk_size = _VALUES_PER_CHUNK // (n_neighbors * tree.X.shape[1]) + 1
            replace(runner, verbose=0).map_chunks(
                lambda start, stop: write_results(all_keys[start:stop], start, stop),
                len(queries),
                chunk_size,
                "",
            )
        else:
            self._run_batches(search_chunk, batch_bounds, runner, "Finding neighbors", batch_size)
        distances **= 1 / self._exponent
        distances /= self._scale
        return distances, indices, query_order

    def _make_search(
        self, n_neighbors: int, excludes_self: bool = False, max_candidates: int | None = None
    ) -> NearestSearch:
        """Create the settings and scratch arrays for one call of ``search_nearest``."""
        if max_candidates is None:
            max_candidates = len(self._order)
        return NearestSearch(
            n_neighbors=n_neighbors,
            order=self._order,
            index_mask=self._index_mask,
            excludes_self=excludes_self,
            max_candidates=max(max_candidates, n_neighbors + 1),
            distance_bounds=np.empty(LEAF_SIZE),
            new_keys=np.empty(LEAF_SIZE + KEYS_PER_INSERT),
            heap=np.empty(len(self._tree.left_child) + 1),
        )

    def _is_brute_force_faster(self, n_neighbors: int) -> bool:
        """Return whether trial queries scan so many leaves that matrix products would be faster."""
        X = self._tree.X
        is_small = X.shape[1] < _MIN_BRUTE_FORCE_FEATURES or X.size < _MIN_BRUTE_FORCE_VALUES
        if is_small or self._p is not None:
            return False
        queries = X[:: len(X) // _N_TRIAL_QUERIES + 1].copy()
        workspace = allocate_workspace(self._tree)
        batch_bounds = np.arange(len(queries) + 1)
        search = self._make_search(n_neighbors)
        keys = allocate_keys(len(queries), n_neighbors)
        n_leaf_scans = search_nearest(
            self._tree, workspace, self._p, batch_bounds, queries, search, keys, None
        )
        return n_leaf_scans > _MAX_SCANNED_FRACTION * len(queries) * len(self._leaf_nodes)
