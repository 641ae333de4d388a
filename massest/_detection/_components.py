"""The protocol of a score component, and the component that scores by one partition."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from massest._detection._contributions import distribute_by_weight
from massest._detection._split_contributions import SplitContributions, is_axis_aligned
from massest._partitions._partition import Partition, RegionValues, compute_log_masses
from massest._utils._serialization import stored

_MIN_SCORE_SCALE = 0.01


class ScoreComponent(Protocol):
    """A fitted model that scores encoded samples as a whole.

    Samples are float32 arrays of shape (n_features, n_samples).
    """

    def score_samples(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the score of each sample. Higher is more normal."""

    def compute_contributions(self, X_transposed: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Split each sample's score among its features, up to a constant that all samples share.

        ``background`` holds typical samples, as a reference for a model that has none of its own.
        The result has the shape of ``X_transposed``.
        """


@stored("partition score")
@dataclass(frozen=True)
class PartitionScore:
    """A ``ScoreComponent``: the mean, over a partition's estimators, of the value of a region."""

    region_values: RegionValues

    def score_samples(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the mean value of the regions that contain each sample."""
        return self.region_values.compute_mean(X_transposed)

    def compute_contributions(self, X_transposed: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Attribute each sample's score to the features of the splits that lead to its regions.

        Hypercubes and hyperplanes use all features at once, so their score is split in proportion
        to each feature's squared distance from the median of ``background``.
        """
        if is_axis_aligned(self.region_values):
            return self._split_contributions.compute_contributions(X_transposed)
        median = np.median(background, axis=1, keepdims=True)
        losses = self.score_samples(X_transposed) - self.score_samples(background).max()
        return distribute_by_weight(losses, (X_transposed - median) ** 2)

    @cached_property
    def _split_contributions(self) -> SplitContributions:
        return SplitContributions(self.region_values)


def compute_score_scale(scores: np.ndarray) -> float:
    """Compute the standard deviation of ``scores``, with a floor that makes it a safe divisor."""
    return max(float(scores.std()), _MIN_SCORE_SCALE)


def fit_log_mass_score(
    partition: Partition, counts: np.ndarray, X_transposed: np.ndarray
) -> tuple[PartitionScore, np.ndarray]:
    """Build the mean log mass of a partition, scaled to unit variance on ``X_transposed``.

    ``counts`` has the number of samples in each region. Returns the component, and its scores for
    ``X_transposed``.
    """
    region_values = compute_log_masses(partition, counts)
    scores = region_values.compute_mean(X_transposed)
    scale = compute_score_scale(scores)
    scaled_values = replace(region_values, values=region_values.values / scale)
    return PartitionScore(scaled_values), scores / scale
