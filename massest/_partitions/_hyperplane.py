"""Half-space mass: one random hyperplane in each estimator (Chen et al., 2015)."""

from dataclasses import dataclass

import numpy as np

from massest._partitions._partition import Partition
from massest._partitions._projection import project_rows
from massest._partitions._subsamples import Subsamples
from massest._utils._serialization import stored

# A direction is held in two float64 arrays and one float32 array while it is drawn.
_BYTES_PER_FEATURE = 20


@stored("hyperplanes")
@dataclass(frozen=True)
class Hyperplanes(Partition):
    """Estimator k has region ``2 * k`` below its hyperplane, and region ``2 * k + 1`` above.

    Attributes
    ----------
    directions : ndarray of shape (n_estimators, n_features), dtype=float32
    offsets : ndarray of shape (n_estimators,), dtype=float32
        Hyperplane k is the set where ``directions[k] @ x == offsets[k]``.
    subsample_size : int
        A region's mass is its count divided by this.
    """

    directions: np.ndarray
    offsets: np.ndarray
    subsample_size: int

    @property
    def n_estimators(self) -> int:
        return len(self.offsets)

    @property
    def log2_scale(self) -> float:
        """The base-2 exponent that converts a region's count to a fraction of the subsample."""
        return -np.log2(self.subsample_size)

    def apply(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the index of each row's half-space: int32, of shape (n_estimators, n_samples)."""
        is_above = project_rows(X_transposed, self.directions) >= self.offsets[:, None]
        return np.arange(0, 2 * self.n_estimators, 2, dtype=np.int32)[:, None] + is_above


def build_hyperplanes(subsamples: Subsamples) -> tuple[Hyperplanes, np.ndarray]:
    """Split each subsample uniformly within its range along a random direction.

    Returns the hyperplanes and the number of subsample rows on each side of each.
    """
    n_features = len(subsamples.X_transposed)
    subsamples.check_memory(_BYTES_PER_FEATURE * n_features)
    normal_variates = subsamples.rng.standard_normal((subsamples.n_estimators, n_features))
    directions = (normal_variates * np.sqrt(subsamples.feature_probabilities)).astype(np.float32)
    projections = np.vstack(
        [
            project_rows(subsamples.X_transposed.take(rows, axis=1), direction[None])
            for rows, direction in zip(subsamples.row_indices, directions, strict=True)
        ]
    )
    offsets = subsamples.rng.uniform(projections.min(axis=1), projections.max(axis=1))
    offsets = offsets.astype(np.float32)
    n_above = (projections >= offsets[:, None]).sum(axis=1)
    counts = np.column_stack([subsamples.subsample_size - n_above, n_above]).ravel()
    return Hyperplanes(directions, offsets, subsamples.subsample_size), counts.astype(np.float64)
