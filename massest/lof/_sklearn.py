"""The parts that run on scikit-learn's index: ``kneighbors``, and LOF under any other metric."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.neighbors import NearestNeighbors

from massest._utils._parallel import Runner
from massest._utils._serialization import stored

# As in LocalOutlierFactor, this is added to each mean reachability distance to keep it positive.
_REACHABILITY_EPSILON = 1e-10
# As in LocalOutlierFactor, a larger factor is taken as the effect of duplicates.
_MAX_PLAUSIBLE_FACTOR = 1e7
# The number of coordinate differences between two checks for KeyboardInterrupt.
_OPERATIONS_PER_CHUNK = 2**24
_MIN_QUERIES_PER_CHUNK = 64


@stored("sklearn index")
@dataclass(frozen=True)
class SklearnIndex:
    """The training samples, with a ``NearestNeighbors`` that is fitted on first use and not stored.

    Attributes
    ----------
    X : {ndarray, sparse matrix} of shape (n_samples, n_features)
    params : dict
        The parameters of ``NearestNeighbors``.
    """

    X: Any
    params: dict[str, Any]

    @cached_property
    def estimator(self) -> NearestNeighbors:
        """The fitted ``NearestNeighbors``."""
        return NearestNeighbors(**self.params).fit(self.X)

    def query_nearest(
        self, X: Any, n_neighbors: int, runner: Runner
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``kneighbors(X, n_neighbors)``, computed in chunks that Ctrl-C can interrupt."""
        if self.params["metric"] == "precomputed":
            return self.estimator.kneighbors(X, n_neighbors)

        def query_chunk(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            if X is None:
                return self._query_training_samples(start, stop, n_neighbors)
            return self.estimator.kneighbors(X[start:stop], n_neighbors)

        n_samples, n_features = self.X.shape
        n_queries = n_samples if X is None else X.shape[0]
        chunk_size = max(_MIN_QUERIES_PER_CHUNK, _OPERATIONS_PER_CHUNK // n_samples // n_features)
        # The chunks run serially, because NearestNeighbors uses n_jobs within each one.
        serial_runner = Runner(1, runner.verbose)
        chunks = serial_runner.map_chunks(query_chunk, n_queries, chunk_size, "Finding neighbors")
        distances, indices = zip(*chunks, strict=True)
        return np.vstack(distances), np.vstack(indices)

    def _query_training_samples(
        self, start: int, stop: int, n_neighbors: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and indices of the nearest other samples of ``X[start:stop]``."""
        distances, indices = self.estimator.kneighbors(self.X[start:stop], n_neighbors + 1)
        is_other = indices != np.arange(start, stop)[:, None]
        # If duplicates displaced a sample from its own result, drop one of them instead.
        is_other[is_other.all(axis=1), 0] = False
        shape = (stop - start, n_neighbors)
        return distances[is_other].reshape(shape), indices[is_other].reshape(shape)


@stored("sklearn metric lof")
@dataclass(frozen=True)
class SklearnMetricLOF:
    """The fitted local outlier factor for the metrics that only scikit-learn can search.

    Like ``LocalOutlierFactor``, it has no correction for duplicates.

    Attributes
    ----------
    sklearn_index : SklearnIndex
    n_neighbors : int
    k_distances, densities : ndarray of shape (n_samples,)
        The k-distance and the local reachability density of each training sample.
    """

    sklearn_index: SklearnIndex
    n_neighbors: int
    k_distances: np.ndarray
    densities: np.ndarray

    @classmethod
    def fit(
        cls, sklearn_index: SklearnIndex, n_neighbors: int, runner: Runner
    ) -> tuple[Self, np.ndarray]:
        """Fit on the samples ``sklearn_index.X``, and return the model and each sample's factor."""
        distances, indices = sklearn_index.query_nearest(None, n_neighbors, runner)
        k_distances = distances[:, -1].copy()
        mean_reachability = _compute_mean_reachability(distances, k_distances[indices])
        densities = 1 / mean_reachability
        factors = densities[indices].mean(axis=1) * mean_reachability
        if factors.max() > _MAX_PLAUSIBLE_FACTOR:
            warnings.warn(
                "Duplicate values are leading to incorrect results under this metric. Drop the "
                "duplicates, or increase n_neighbors.",
                stacklevel=2,
            )
        return cls(sklearn_index, n_neighbors, k_distances, densities), factors

    def compute_factors(self, X: Any, runner: Runner) -> np.ndarray:
        """Compute the local outlier factor of each new, validated sample."""
        distances, indices = self.sklearn_index.query_nearest(X, self.n_neighbors, runner)
        mean_reachability = _compute_mean_reachability(distances, self.k_distances[indices])
        return self.densities[indices].mean(axis=1) * mean_reachability

    def get_effective_metric(self) -> tuple[Any, dict[str, Any]]:
        """Return scikit-learn's ``effective_metric_`` and ``effective_metric_params_``."""
        estimator = self.sklearn_index.estimator
        return estimator.effective_metric_, estimator.effective_metric_params_


def _compute_mean_reachability(distances: np.ndarray, k_distances: np.ndarray) -> np.ndarray:
    """Compute each query's mean reachability distance from its neighbors' k-distances.

    Both arguments have shape (n_queries, n_neighbors).
    """
    return np.maximum(distances, k_distances).mean(axis=1) + _REACHABILITY_EPSILON
