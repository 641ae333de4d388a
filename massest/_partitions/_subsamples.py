"""The random subsamples and feature choices from which every partition is built."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from massest._utils._memory import require_memory
from massest._utils._parallel import Runner

# Building a partition takes a few arrays of each estimator's row indices, and nodes for those rows.
_BYTES_PER_SUBSAMPLE_ROW = 80
_BYTES_PER_ESTIMATOR = 4096


@dataclass(frozen=True)
class Subsamples:
    """One random subsample of the rows for each estimator of an ensemble.

    Attributes
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
        The encoded data. Its rows must already be in random order.
    feature_weights : ndarray of shape (n_features,)
        The relative probability of splitting on each feature.
    n_estimators : int
        The number of subsamples.
    subsample_size : int
        The number of rows in each subsample, at most n_samples.
    rng : Generator
        The source of every random choice.
    runner : Runner
        Runs batches of estimators on threads.
    """

    X_transposed: np.ndarray
    feature_weights: np.ndarray
    n_estimators: int
    subsample_size: int
    rng: np.random.Generator
    runner: Runner = field(default_factory=Runner)

    def __post_init__(self) -> None:
        self.check_memory(_BYTES_PER_SUBSAMPLE_ROW * self.subsample_size + _BYTES_PER_ESTIMATOR)

    @property
    def values_per_row(self) -> int:
        """The number of temporary values that one row takes while a partition is applied to it."""
        return max(len(self.X_transposed), self.n_estimators)

    def check_memory(self, bytes_per_estimator: float) -> None:
        """Raise a ``ValueError`` if ``n_estimators * bytes_per_estimator`` exceeds the memory."""
        require_memory(
            self.n_estimators * bytes_per_estimator,
            f"{self.n_estimators:,} models of {self.subsample_size:,} rows",
            "Lower n_estimators, max_samples or level.",
        )

    @cached_property
    def row_indices(self) -> np.ndarray:
        """The row indices of each subsample: uint32, of shape (n_estimators, subsample_size).

        Each subsample is an arithmetic progression modulo n_samples. Its stride is coprime to
        n_samples, so no row repeats, and the rows are shuffled already, so the draw is uniform.
        """
        n_samples = self.X_transposed.shape[1]
        strides = self.rng.integers(n_samples, size=self.n_estimators)
        while True:
            has_common_factor = np.gcd(strides, n_samples) != 1
            if not has_common_factor.any():
                break
            strides[has_common_factor] += 1
        starts = self.rng.integers(n_samples, size=(self.n_estimators, 1))
        progressions = starts + strides[:, None] * np.arange(self.subsample_size)
        # NumPy vectorizes floor division by a scalar, but not the remainder.
        return (progressions - progressions // n_samples * n_samples).astype(np.uint32)

    @cached_property
    def feature_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and the maximum of each feature over all rows."""
        return self.X_transposed.min(axis=1), self.X_transposed.max(axis=1)

    @cached_property
    def feature_probabilities(self) -> np.ndarray:
        """The probability of drawing each feature: 0 for a constant one, unless all are."""
        minima, maxima = self.feature_bounds
        weights = self.feature_weights * (minima < maxima)
        if not weights.any():
            weights = self.feature_weights
        return weights / weights.sum()

    def draw_features(self, n_draws: int) -> np.ndarray:
        """Draw feature indices with replacement, weighted by ``feature_probabilities``.

        The result has shape (n_estimators, n_draws).
        """
        cumulative_probabilities = np.cumsum(self.feature_probabilities)
        quantiles = self.rng.random((self.n_estimators, n_draws)) * cumulative_probabilities[-1]
        return np.searchsorted(cumulative_probabilities[:-1], quantiles, side="right")
