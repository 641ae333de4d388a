"""The score component for clean training data: reconstruct a sample from its nearest neighbors.

The distance to the nearest neighbors detects a sample that is far from the data. The residual of
their ridge-regularized affine combination (the weights of locally linear embedding) detects one
that is near the data but off its manifold. Neighbors are searched in an inverted file: each
k-means center lists a fixed number of candidates, so a query's cost does not grow with the data.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from massest._detection._contributions import distribute_by_weight
from massest._detection._reconstruction_kernels import (
    LIST_SIZE,
    N_NEAREST,
    search_lists,
    solve_reconstruction,
)
from massest._neighbors._kmeans import run_kmeans
from massest._preprocessing._unique_rows import find_unique_rows
from massest._utils._serialization import stored

MAX_REFERENCE_SAMPLES = 8192
N_NEIGHBORS = 8
_MAX_REFERENCE_VALUES = 2**21  # A wide table retains fewer samples.
_SAMPLES_PER_CENTER = 32
_N_CALIBRATION_SAMPLES = 1024
_MIN_LOG_STD = 0.1
# A duplicate of a training sample has an error of 0, so a floor is added before the logarithm.
_RELATIVE_FLOOR = 0.05
_ABSOLUTE_FLOOR = 1e-4
_NO_SAMPLE = -1


@stored("reconstruction")
@dataclass(frozen=True)
class Reconstruction:
    """A ``ScoreComponent`` that compares a sample with its nearest training samples.

    A sample has two errors: its mean distance to its two nearest neighbors, and its reconstruction
    residual. Its score is minus the larger ``(log(error + error_floors) - log_means) / log_stds``.

    Attributes
    ----------
    feature_means, inverse_scales : ndarray of shape (n_features,), dtype=float32
        Samples are standardized as ``(x - feature_means) * inverse_scales``.
    reference_samples : ndarray of shape (n_references, n_features), dtype=float32
        The standardized training samples.
    centers : ndarray of shape (n_centers, n_features), dtype=float32
    candidate_lists : ndarray of shape (n_centers, list_size), dtype=int32
        The indices of the reference samples that are searched for a query near each center.
    error_floors, log_means, log_stds : ndarray of shape (2,)
    """

    feature_means: np.ndarray
    inverse_scales: np.ndarray
    reference_samples: np.ndarray
    centers: np.ndarray
    candidate_lists: np.ndarray
    error_floors: np.ndarray
    log_means: np.ndarray
    log_stds: np.ndarray

    @classmethod
    def fit(cls, X_transposed: np.ndarray, feature_weights: np.ndarray) -> "Reconstruction":
        """Index the samples, and standardize the errors by leave-one-out queries.

        ``X_transposed`` has shape (n_features, n_samples), with the samples in random order.
        """
        n_features, n_samples = X_transposed.shape
        means = X_transposed.mean(axis=1, dtype=float).astype(np.float32)
        # One pseudo-sample at unit distance gives a constant feature a scale too.
        variances = X_transposed.var(axis=1, dtype=float) + 1 / n_samples
        inverse_scales = np.sqrt(feature_weights / variances, dtype=np.float32)
        X = _standardize(X_transposed, means, inverse_scales)
        n_allowed = min(MAX_REFERENCE_SAMPLES, max(LIST_SIZE, _MAX_REFERENCE_VALUES // n_features))
        retained = _drop_excess_duplicates(X)[:n_allowed]
        references = X[retained]
        centers, candidate_lists = _build_inverted_file(references)
        unset = np.zeros(2)
        model = cls(
            means, inverse_scales, references, centers, candidate_lists, unset, unset, unset
        )

        reference_indices = np.full(n_samples, _NO_SAMPLE)
        if len(retained) > 1:
            reference_indices[retained] = np.arange(len(retained))
        queries = X[-_N_CALIBRATION_SAMPLES:]
        neighbors = model._find_neighbors(queries, reference_indices[-_N_CALIBRATION_SAMPLES:])
        errors, _ = solve_reconstruction(queries, references, neighbors)
        return model._calibrate(errors)

    def score_samples(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return minus the larger standardized log error of each sample. Higher is more normal.

        A training sample is its own neighbor, so it scores higher than a new one.
        """
        queries = _standardize(X_transposed, self.feature_means, self.inverse_scales)
        neighbors = self._find_neighbors(queries)
        errors, _ = solve_reconstruction(queries, self.reference_samples, neighbors)
        return -self._combine_errors(errors)

    def compute_contributions(self, X_transposed: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Split each sample's score in proportion to its features' squared residuals."""
        residuals = (X_transposed - self.reconstruct(X_transposed)) * self.inverse_scales[:, None]
        return distribute_by_weight(self.score_samples(X_transposed), residuals**2)

    def reconstruct(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the affine combination of each sample's neighbors that best approximates it."""
        queries = _standardize(X_transposed, self.feature_means, self.inverse_scales)
        neighbors = self._find_neighbors(queries)
        _, weights = solve_reconstruction(queries, self.reference_samples, neighbors)
        combination = sum(
            rank_weights[:, None] * self.reference_samples[indices]
            for rank_weights, indices in zip(weights, neighbors.T, strict=True)
        )
        return np.ascontiguousarray((combination / self.inverse_scales + self.feature_means).T)

    def _calibrate(self, errors: np.ndarray) -> "Reconstruction":
        """Return a copy whose scores for these ``errors`` have mean 0 and a variance of about 1."""
        floors = _RELATIVE_FLOOR * errors.mean(axis=1, dtype=float) + _ABSOLUTE_FLOOR
        log_errors = np.log(errors + floors[:, None])
        means = log_errors.mean(axis=1)
        stds = np.maximum(log_errors.std(axis=1), _MIN_LOG_STD)
        model = replace(self, error_floors=floors, log_means=means, log_stds=stds)
        # The maximum of two standardized variables has a positive mean.
        return replace(model, log_means=means + model._combine_errors(errors).mean() * stds)

    def _combine_errors(self, errors: np.ndarray) -> np.ndarray:
        """Return each sample's larger standardized log error; ``errors`` is (2, n_samples)."""
        log_errors = np.log(errors + self.error_floors[:, None])
        distances, residuals = (log_errors - self.log_means[:, None]) / self.log_stds[:, None]
        return np.maximum(distances, residuals)

    def _find_neighbors(
        self, queries: np.ndarray, excluded: np.ndarray | None = None
    ) -> np.ndarray:
        """Find the approximate nearest reference samples of standardized ``queries``, in order.

        ``excluded`` has one reference index for each query that may not be its neighbor, or -1.
        The result has shape (n_queries, n_neighbors).
        """
        center_block, candidate_blocks = self._search_blocks
        no_exclusions = np.full(len(queries), _NO_SAMPLE)
        # The centers are searched as a single list.
        center_list = np.arange(len(self.centers), dtype=np.int32)[None]
        first_list = np.zeros(len(queries), np.int32)
        list_indices = search_lists(
            queries, first_list, center_block, center_list, no_exclusions, 1
        )
        return search_lists(
            queries,
            list_indices.ravel(),
            candidate_blocks,
            self.candidate_lists,
            no_exclusions if excluded is None else excluded,
            min(N_NEIGHBORS, max(1, len(self.reference_samples) - 1)),
        )

    @cached_property
    def _search_blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """The centers and the candidates, in the layout that ``search_lists`` takes."""
        candidates = self.reference_samples[self.candidate_lists]
        return self.centers.T[None].copy(), candidates.transpose(0, 2, 1).copy()


def _standardize(
    X_transposed: np.ndarray, means: np.ndarray, inverse_scales: np.ndarray
) -> np.ndarray:
    """Center and scale each feature, and return float32 of shape (n_samples, n_features)."""
    standardized = (X_transposed - means[:, None]) * inverse_scales[:, None]
    return np.ascontiguousarray(standardized.T, np.float32)


def _drop_excess_duplicates(X: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the first ``N_NEAREST`` occurrences of each unique row."""
    _, inverse_indices = find_unique_rows(X)
    order = np.argsort(inverse_indices, kind="stable")
    is_excess = inverse_indices[order[N_NEAREST:]] == inverse_indices[order[:-N_NEAREST]]
    return np.sort(np.append(order[:N_NEAREST], order[N_NEAREST:][~is_excess]))


def _build_inverted_file(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find k-means centers, and list ``LIST_SIZE`` candidate rows of ``X`` for each.

    A center lists the rows for which it is least farther than their nearest center: its cluster,
    and the rows just outside it. Returns the centers and the lists of row indices.
    """
    if len(X) <= LIST_SIZE:
        return X[:1], np.arange(len(X), dtype=np.int32)[None]
    centers, _ = run_kmeans(X, X[: len(X) // _SAMPLES_PER_CENTER], max_iter=1)
    distances = (-2 * centers) @ X.T
    distances += np.square(centers).sum(axis=1)[:, None]
    distances += np.square(X).sum(axis=1)
    np.abs(distances, out=distances)  # Rounding can make a squared distance slightly negative.
    np.sqrt(distances, out=distances)
    distances -= distances.min(axis=0)
    candidate_lists = distances.argpartition(LIST_SIZE)[:, :LIST_SIZE]
    return centers, np.sort(candidate_lists).astype(np.int32)
