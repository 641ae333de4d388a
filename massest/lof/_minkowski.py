"""The local outlier factor under a Minkowski metric, computed once for each unique sample.

For a sample ``a`` with the k nearest neighbors ``N(a)``:

    reachability_distance(a, b) = max(distance(a, b), k_distance(b))
    density(a) = 1 / mean(reachability_distance(a, b) for b in N(a))
    factor(a) = mean(density(b) for b in N(a)) / density(a)
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from massest._neighbors._metric import MinkowskiMetric
from massest._utils._jit import kernel
from massest._utils._memory import require_memory
from massest._utils._parallel import Runner
from massest._utils._serialization import stored
from massest.lof._sklearn import SklearnIndex
from massest.lof._unique_samples import UniqueSamples

# Samples are duplicates if their distance is below this fraction of the k-th unique distance.
_DUPLICATE_TOLERANCE = 1e-9
# The k-distance if all samples are equal, so that the data has no length scale.
_CONSTANT_DATA_K_DISTANCE = 1e-10
# This bounds the densities, so that the factors stay finite.
_MIN_K_DISTANCE = 1e-150
# A neighbor takes a float64 distance and an int32 index, before and after duplicates are expanded.
_BYTES_PER_NEIGHBOR = 24
# Large chunks of queries take more memory, and let more nearby queries share a tree traversal.
_VALUES_PER_CHUNK = 2**23


@stored("minkowski lof")
@dataclass(frozen=True)
class MinkowskiLOF:
    """The fitted local outlier factor for the metrics that this package searches itself.

    Attributes
    ----------
    sklearn_index : SklearnIndex
        Serves only the estimator's ``kneighbors`` methods.
    unique_samples : UniqueSamples
    n_neighbors : int
    k_distances, densities : ndarray of shape (n_unique_samples,), dtype=float64
        The k-distance and the local reachability density of each unique sample.
    """

    sklearn_index: SklearnIndex
    unique_samples: UniqueSamples
    n_neighbors: int
    k_distances: np.ndarray
    densities: np.ndarray

    @classmethod
    def fit(
        cls,
        sklearn_index: SklearnIndex,
        metric: MinkowskiMetric,
        n_neighbors: int,
        max_candidates: int | None,
        runner: Runner,
    ) -> tuple[Self, np.ndarray]:
        """Fit on the samples ``sklearn_index.X``, and return the model and each sample's factor."""
        unique_samples = UniqueSamples.fit(sklearn_index.X, metric, max_candidates)
        counts = unique_samples.counts
        n_unique = len(counts)
        k_distances = np.full(n_unique, _CONSTANT_DATA_K_DISTANCE)
        if n_unique == 1:
            densities = 1 / k_distances
            factors = np.ones(1)
        else:
            require_memory(
                _BYTES_PER_NEIGHBOR * n_unique * n_neighbors,
                f"Storing n_neighbors={n_neighbors:,} neighbors for each row",
                "Reduce n_neighbors.",
            )
            distances, indices = unique_samples.query_nearest(
                None, min(n_neighbors, n_unique - 1), runner
            )
            _compute_k_distances(distances, indices, counts, n_neighbors, k_distances)
            distances, indices = unique_samples.expand_duplicates(
                distances, indices, n_neighbors, is_self_query=True
            )
            mean_reachability = _average_over_neighbors(k_distances, indices, distances)
            densities = 1 / mean_reachability
            factors = mean_reachability * _average_over_neighbors(densities, indices)
        model = cls(sklearn_index, unique_samples, n_neighbors, k_distances, densities)
        return model, factors[unique_samples.inverse_indices]

    def compute_factors(self, X: Any, runner: Runner) -> np.ndarray:
        """Compute the local outlier factor of each new, validated sample."""
        unique_samples = self.unique_samples
        n_unique_neighbors = min(self.n_neighbors, len(self.k_distances))

        def compute_chunk(start: int, stop: int) -> np.ndarray:
            distances, indices = unique_samples.query_nearest(
                X[start:stop], n_unique_neighbors, runner
            )
            distances, indices = unique_samples.expand_duplicates(
                distances, indices, self.n_neighbors, is_self_query=False
            )
            mean_reachability = _average_over_neighbors(self.k_distances, indices, distances)
            return mean_reachability * _average_over_neighbors(self.densities, indices)

        values_per_query = self.n_neighbors + (0 if unique_samples.is_sparse else X.shape[1])
        chunk_size = _VALUES_PER_CHUNK // values_per_query + 1
        # The chunks run serially, because the search within each one uses the threads.
        return np.hstack(Runner(1).map_chunks(compute_chunk, X.shape[0], chunk_size, ""))

    def get_effective_metric(self) -> tuple[Any, dict[str, Any]]:
        """Return scikit-learn's ``effective_metric_`` and ``effective_metric_params_``."""
        metric = self.unique_samples.metric
        params = {"p": metric.p, "w": metric.column_weights} if metric.name == "minkowski" else {}
        return metric.name, params


def _average_over_neighbors(
    values: np.ndarray, indices: np.ndarray, lower_bounds: np.ndarray | None = None
) -> np.ndarray:
    """Return ``maximum(values[indices], lower_bounds).mean(axis=1)`` without temporary arrays."""
    means = np.empty(len(indices))
    _write_neighbor_means(values, indices, lower_bounds, means)
    return means


@kernel(allocates=False)
def _write_neighbor_means(
    values: np.ndarray, indices: np.ndarray, lower_bounds: np.ndarray | None, out: np.ndarray
) -> None:
    """Write ``maximum(values[indices], lower_bounds).mean(axis=1)`` to ``out``.

    Parameters
    ----------
    values : ndarray of shape (n_unique_samples,), dtype=float64
    indices : ndarray of shape (n_queries, n_neighbors), dtype=int32
    lower_bounds : ndarray of shape (n_queries, n_neighbors), dtype=float64, or None
        If None, the values are averaged as they are.
    out : ndarray of shape (n_queries,), dtype=float64
    """
    n_neighbors = indices.shape[1]
    for i in range(len(out)):
        total = 0.0
        for slot in range(n_neighbors):
            value = values[np.uintp(indices[i, slot])]
            if lower_bounds is not None:
                value = value if value > lower_bounds[i, slot] else lower_bounds[i, slot]
            total += value
        out[i] = total / n_neighbors


@kernel
def _compute_k_distances(
    distances: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
    n_neighbors: int,
    out: np.ndarray,
) -> None:
    """Write to ``out`` each unique sample's distance to its k-th neighbor, counting duplicates.

    If duplicates alone fill the neighborhood, that distance is 0 and the density infinite. The
    distance to the k-th sample that is no duplicate replaces it, multiplied by
    ``min(1, n_others / n_duplicates)``, so that a few others beside many duplicates are outliers.

    Parameters
    ----------
    distances : ndarray of shape (n_unique_samples, n_unique_neighbors), dtype=float64
    indices : ndarray of shape (n_unique_samples, n_unique_neighbors), dtype=int32
        The nearest other unique samples, in ascending order of distance.
    counts : ndarray of shape (n_unique_samples,), dtype=intp
        The number of occurrences of each unique sample.
    n_neighbors : int
        The value of k, less than ``counts.sum()``.
    out : ndarray of shape (n_unique_samples,), dtype=float64
    """
    n_samples = counts.sum()
    for i in range(len(out)):
        k_distance = 0.0
        n_remaining = n_neighbors - (counts[i] - 1)
        slot = 0
        while n_remaining > 0:
            k_distance = distances[i, slot]
            n_remaining -= counts[indices[i, slot]]
            slot += 1

        max_duplicate_distance = _DUPLICATE_TOLERANCE * distances[i, -1]
        if k_distance <= max_duplicate_distance:
            n_duplicates = counts[i]
            n_remaining = n_neighbors
            slot = 0
            while n_remaining > 0 and slot < distances.shape[1]:
                k_distance = distances[i, slot]
                if k_distance <= max_duplicate_distance:
                    n_duplicates += counts[indices[i, slot]]
                else:
                    n_remaining -= counts[indices[i, slot]]
                slot += 1
            k_distance *= min(1.0, (n_samples - n_duplicates) / n_duplicates)
        out[i] = k_distance if k_distance > _MIN_K_DISTANCE else _MIN_K_DISTANCE
