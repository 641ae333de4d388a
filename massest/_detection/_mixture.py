"""The default score component: the sum of three scores that detect different anomalies.

Trees on the features detect clusters and empty regions, but not broken correlations. Trees on the
principal axes detect those. The Mahalanobis radius accumulates small deviations over many
features, which a few splits cannot.
"""

from dataclasses import dataclass, replace

import numpy as np

from massest._detection._components import PartitionScore, compute_score_scale, fit_log_mass_score
from massest._detection._contributions import MIN_WEIGHT, distribute_by_weight
from massest._detection._principal import PrincipalAxes
from massest._partitions._half_space import grow_half_space_trees
from massest._partitions._path_encoding import MAX_ENCODED_DEPTH
from massest._partitions._projection import project_rows
from massest._partitions._registry import compute_half_space_leaf_size
from massest._partitions._subsamples import Subsamples
from massest._utils._serialization import stored

_PRINCIPAL_TREE_FRACTION = 0.4
# The principal axes are fitted to the highest-scoring fraction of the first samples, of which the
# fraction with the smallest radius is retained. Lower fractions resist more outliers.
_MAX_PRINCIPAL_SAMPLES = 2048
_INLIER_FRACTION = 0.7
_RETAINED_FRACTION = 0.85
_RADIUS_WEIGHT = 2.0  # Relative to the weight of each set of trees.
# The radius score is linear in the squared radius up to this many medians, and then logarithmic.
_RADIUS_KNEE = 3


@stored("mixture")
@dataclass(frozen=True)
class MixtureScore:
    """A ``ScoreComponent`` that adds two log masses and a radius score.

    Each term is scaled by its standard deviation over the training samples.
    """

    feature_trees: PartitionScore
    principal_axes: PrincipalAxes
    principal_trees: PartitionScore
    median_squared_radius: float
    radius_weight: float

    @classmethod
    def fit(
        cls, subsamples: Subsamples, max_depth: int | None
    ) -> tuple["MixtureScore", np.ndarray]:
        """Fit the three terms, and return the component and its scores for the training samples."""
        X_transposed = subsamples.X_transposed
        n_principal_trees = max(1, round(_PRINCIPAL_TREE_FRACTION * subsamples.n_estimators))
        n_feature_trees = max(1, subsamples.n_estimators - n_principal_trees)
        feature_trees, feature_scores = _fit_trees(
            replace(subsamples, n_estimators=n_feature_trees), max_depth
        )

        ranking = np.argsort(-feature_scores[:_MAX_PRINCIPAL_SAMPLES], kind="stable")
        inliers = ranking[: int(np.ceil(_INLIER_FRACTION * len(ranking)))]
        inliers = _trim_by_radius(inliers, subsamples)
        principal_axes = PrincipalAxes.fit(
            X_transposed.take(inliers, axis=1), subsamples.feature_weights, subsamples.rng
        )
        projected = principal_axes.project(X_transposed)
        principal_subsamples = replace(
            subsamples,
            X_transposed=projected,
            feature_weights=np.ones(len(projected)),
            n_estimators=n_principal_trees,
        )
        principal_trees, principal_scores = _fit_trees(principal_subsamples, max_depth)

        squared_radii = principal_axes.compute_squared_radii(X_transposed, projected)
        squared_radii = np.maximum(squared_radii, np.float32(1))
        median = float(np.median(squared_radii))
        weight = _RADIUS_WEIGHT / compute_score_scale(np.log(squared_radii / median + _RADIUS_KNEE))
        mixture = cls(feature_trees, principal_axes, principal_trees, median, weight)
        return mixture, feature_scores + principal_scores + mixture._score_radii(squared_radii)

    def score_samples(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the sum of the three terms for each sample. Higher is more normal."""
        axes = self.principal_axes
        projected = axes.project(X_transposed)
        scores = self.feature_trees.score_samples(X_transposed)
        scores += self.principal_trees.score_samples(projected)
        scores += self._score_radii(axes.compute_squared_radii(X_transposed, projected))
        return scores

    def compute_contributions(self, X_transposed: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Split each sample's score among its features, up to a constant.

        A principal axis's contribution is split in proportion to ``(loading * deviation) ** 2``,
        and the radius score in proportion to the squared conditional residuals.
        """
        axes = self.principal_axes
        projected = axes.project(X_transposed)
        by_axis = self.principal_trees.compute_contributions(projected, axes.project(background))
        squared_loadings = axes.directions**2
        squared_deviations = (X_transposed - axes.mean[:, None]) ** 2 + MIN_WEIGHT
        normalized = by_axis / project_rows(squared_deviations, squared_loadings)
        normalized = normalized.astype(np.float32, order="C")
        from_principal = squared_deviations * project_rows(normalized, squared_loadings.T.copy())

        # The radius score absorbs the float32 rounding error, so that the sum is exact.
        radius_scores = self._score_radii(axes.compute_squared_radii(X_transposed, projected))
        radius_scores = radius_scores + by_axis.sum(axis=0)
        radius_scores -= from_principal.sum(axis=0, dtype=np.float64)
        squared_residuals = axes.compute_squared_residuals(X_transposed, projected)
        from_radius = distribute_by_weight(radius_scores, squared_residuals)
        from_features = self.feature_trees.compute_contributions(X_transposed, background)
        return from_features + from_principal + from_radius

    def _score_radii(self, squared_radii: np.ndarray) -> np.ndarray:
        """Compute ``-weight * log((max(squared_radius / median, 1) + 3) / 4)``.

        A radius below the median scores no higher, as a center may lie between two clusters.
        """
        ratios = np.maximum(squared_radii / self.median_squared_radius, 1)
        return -self.radius_weight * np.log((ratios + _RADIUS_KNEE) / (1 + _RADIUS_KNEE))


def _fit_trees(subsamples: Subsamples, max_depth: int | None) -> tuple[PartitionScore, np.ndarray]:
    """Grow half-space trees, and return their standardized log mass and its training scores."""
    leaf_size = compute_half_space_leaf_size(subsamples)
    # A tight work space spends no splits on the empty space around the data.
    trees, counts = grow_half_space_trees(
        subsamples, max_depth or MAX_ENCODED_DEPTH, leaf_size, range_factor=1.0
    )
    return fit_log_mass_score(trees, counts, subsamples.X_transposed)


def _trim_by_radius(sample_indices: np.ndarray, subsamples: Subsamples) -> np.ndarray:
    """Return the 85% of ``sample_indices`` with the smallest radius under a preliminary fit.

    This removes samples that break the correlations, which trees on the features do not detect.
    """
    X_transposed = subsamples.X_transposed.take(sample_indices, axis=1)
    axes = PrincipalAxes.fit(X_transposed, subsamples.feature_weights, subsamples.rng)
    squared_radii = axes.compute_squared_radii(X_transposed, axes.project(X_transposed))
    rank = int(_RETAINED_FRACTION * len(sample_indices))
    return sample_indices[squared_radii <= np.partition(squared_radii, rank)[rank]]
