"""The fitted models with which ``DEMassDBSCAN`` labels new rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from massest._neighbors._space import MetricSpace
from massest._neighbors._tree_index import KDTreeIndex
from massest._utils._memory import require_memory
from massest._utils._parallel import Runner
from massest._utils._serialization import stored
from massest.cluster._region_merging import MergedRegions, compute_chunk_size

# A neighbor search copies its queries, but is faster on large chunks.
_SEARCH_CHUNK_VALUES = 2**24
_GRID_CHUNK_VALUES = 2**22
_BYTES_PER_DENSE_VALUE = 16  # A float64 array and its transposed copy.


@dataclass(frozen=True)
class CoreSamplePredictor(ABC):
    """Label rows by a neighbor search among the core samples.

    Attributes
    ----------
    space : Space
    core_samples : ndarray or sparse matrix of shape (n_core_samples, n_features)
    core_indices : ndarray of shape (n_core_samples,)
        Their indices in the training data, which a precomputed metric needs.
    core_labels : ndarray of shape (n_core_samples,)
    """

    space: MetricSpace
    core_samples: Any
    core_indices: np.ndarray
    core_labels: np.ndarray

    def predict(self, X: Any, runner: Runner) -> np.ndarray:
        """Return the cluster of each validated row, or -1 for noise."""
        n_samples, n_features = X.shape
        if not len(self.core_indices):
            return np.full(n_samples, -1)
        chunk_size = max(1, _SEARCH_CHUNK_VALUES // n_features)
        if n_samples <= chunk_size or sparse.issparse(X):
            return self._predict_chunk(X, runner)

        def predict_slice(start: int, stop: int) -> np.ndarray:
            return self._predict_chunk(X[start:stop], runner)

        # The threads and the progress bar of runner belong to the search within each chunk.
        return np.concatenate(Runner().map_chunks(predict_slice, n_samples, chunk_size, ""))

    @abstractmethod
    def _predict_chunk(self, X: Any, runner: Runner) -> np.ndarray:
        """Label the rows of X in one search; there is at least one core sample."""


@stored("radius predictor")
@dataclass(frozen=True)
class RadiusPredictor(CoreSamplePredictor):
    """Give a row the lowest label among the core samples within ``eps``, like a border sample."""

    eps: float

    def _predict_chunk(self, X: Any, runner: Runner) -> np.ndarray:
        return self._query_lowest_label(
            self.space.embed_samples(X, self.eps, is_query=True), runner
        )

    @cached_property
    def _query_lowest_label(self) -> Callable[[Any, Runner], np.ndarray]:
        """A function from embedded rows to the lowest label of the core samples within ``eps``."""
        embedded_cores = self.space.embed_samples(self.core_samples, self.eps)
        index = self.space.build_radius_index(embedded_cores, self.core_indices, self.eps)
        return index.make_radius_query(self.core_labels)


@stored("nearest core predictor")
@dataclass(frozen=True)
class NearestCorePredictor(CoreSamplePredictor):
    """Give a row the label of its nearest core sample, if that is within ``radii[label]``."""

    radii: np.ndarray

    def _predict_chunk(self, X: Any, runner: Runner) -> np.ndarray:
        distances, neighbors = self._query_nearest(
            self.space.embed_samples(X, is_query=True), runner
        )
        labels = self.core_labels[neighbors[:, 0]]
        return np.where(distances[:, 0] <= self.radii[labels], labels, -1)

    @cached_property
    def _query_nearest(self) -> Callable[[Any, Runner], tuple[np.ndarray, np.ndarray]]:
        index = self.space.build_nearest_index(
            self.space.embed_samples(self.core_samples), self.core_indices, None
        )
        if isinstance(index, KDTreeIndex):  # This search stops as soon as the label is certain.
            return index.make_label_query(self.core_labels, self.radii)
        return lambda queries, runner: index.query_nearest(queries, 1, runner)


@stored("grid predictor")
@dataclass(frozen=True)
class GridPredictor:
    """Give a row the lowest label among the dense grid cells that contain it."""

    space: MetricSpace
    regions: MergedRegions

    def predict(self, X: Any, runner: Runner) -> np.ndarray:
        """Return the cluster of each validated row, or -1 for noise."""
        n_samples, n_features = X.shape
        chunk_size = min(
            compute_chunk_size(self.regions.partition, n_features),
            _GRID_CHUNK_VALUES // n_features + 1,
        )

        def predict_slice(start: int, stop: int) -> np.ndarray:
            X_embedded = self.space.embed_samples(X[start:stop], is_query=True)
            return self.regions.predict(transpose_to_dense(X_embedded))

        return np.concatenate(
            runner.map_chunks(predict_slice, n_samples, chunk_size, "Labeling rows")
        )


def transpose_to_dense(X: Any) -> np.ndarray:
    """Return a dense, C-ordered copy of ``X.T``, if there is enough memory for it."""
    if sparse.issparse(X):
        n_bytes = _BYTES_PER_DENSE_VALUE * np.prod(X.shape, dtype=float)
        advice = "Reduce the columns, or leave algorithm at 'auto'."
        require_memory(n_bytes, "algorithm='demass'", advice)
        X = X.toarray()
    return np.array(X.T, order="C")
