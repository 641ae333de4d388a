"""The algorithms among which ``partition``, ``relative`` and ``novelty`` select."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from massest._detection._components import PartitionScore, ScoreComponent, fit_log_mass_score
from massest._detection._mixture import MixtureScore
from massest._detection._reconstruction import Reconstruction
from massest._partitions._builder import grow_isolation_trees
from massest._partitions._partition import RegionValues
from massest._partitions._path_encoding import PathEncodedTrees
from massest._partitions._registry import MAX_LEVEL, PARTITION_BUILDERS
from massest._partitions._subsamples import Subsamples
from massest._partitions._trees import Trees

TREE_PARTITIONS = ("isolation", "half-space", "grid")
_RELATIVE_LEAF_SIZE = 4  # Smaller leaves give more local, and noisier, ratios.
_EMPTY_LEAF_COUNT = 0.5
# The number of copies of the encoded features that scoring holds at once.
_MIXTURE_COPIES = 4
_RECONSTRUCTION_COPIES = 4


class FitResult(NamedTuple):
    """A fitted component, the scores that standardize it, and the memory that it needs to score."""

    component: ScoreComponent
    scores: np.ndarray
    values_per_row: int


class Algorithm(Protocol):
    """A method of fitting the component that scores a row as a whole."""

    def fit(self, subsamples: Subsamples) -> FitResult:
        """Fit the score component to the encoded training samples of ``subsamples``."""


@dataclass(frozen=True)
class MixtureAlgorithm:
    """The default: half-space trees on the features and on the principal axes, and a radius."""

    max_depth: int | None

    def fit(self, subsamples: Subsamples) -> FitResult:
        """Fit a ``Mixture`` to the encoded training samples."""
        mixture, scores = MixtureScore.fit(subsamples, self.max_depth)
        # Path-encoded trees are scored without an array of leaf indices.
        if isinstance(mixture.feature_trees.region_values.partition, PathEncodedTrees):
            return FitResult(mixture, scores, _MIXTURE_COPIES * len(subsamples.X_transposed))
        return FitResult(mixture, scores, subsamples.values_per_row)


@dataclass(frozen=True)
class ReconstructionAlgorithm:
    """The default for clean training data: reconstruction from the nearest neighbors."""

    def fit(self, subsamples: Subsamples) -> FitResult:
        """Fit a ``Reconstruction`` to all encoded training samples, without subsampling."""
        reconstruction = Reconstruction.fit(subsamples.X_transposed, subsamples.feature_weights)
        # Its scores are already standardized. These two have a median of 0 and a variance of 1.
        unit_scores = np.array([-1.0, 1.0])
        values_per_row = _RECONSTRUCTION_COPIES * len(subsamples.X_transposed)
        return FitResult(reconstruction, unit_scores, values_per_row)


@dataclass(frozen=True)
class LogMassAlgorithm:
    """The mean log mass in one type of partition."""

    partition: str
    level: int | None

    def fit(self, subsamples: Subsamples) -> FitResult:
        """Build the partition on the subsamples, and score its regions by log mass."""
        partition, counts = PARTITION_BUILDERS[self.partition](subsamples, self.level)
        component, scores = fit_log_mass_score(partition, counts, subsamples.X_transposed)
        return FitResult(component, scores, subsamples.values_per_row)


@dataclass(frozen=True)
class RelativeMassAlgorithm:
    """Relative mass (Aryal et al., 2014) in one of the ``TREE_PARTITIONS``."""

    partition: str
    max_depth: int | None

    def fit(self, subsamples: Subsamples) -> FitResult:
        """Grow the trees, and score each leaf by ``-parent_count / leaf_count``."""
        if self.partition == "isolation":
            max_depth = self.max_depth or MAX_LEVEL
            trees, counts = grow_isolation_trees(subsamples, max_depth, _RELATIVE_LEAF_SIZE)
        else:
            partition, counts = PARTITION_BUILDERS[self.partition](subsamples, self.max_depth)
            assert isinstance(partition, Trees)
            trees = partition
        ratios = -counts[trees.parent] / np.maximum(counts, _EMPTY_LEAF_COUNT)
        component = PartitionScore(RegionValues(trees, ratios))
        return FitResult(
            component, component.score_samples(subsamples.X_transposed), subsamples.values_per_row
        )
