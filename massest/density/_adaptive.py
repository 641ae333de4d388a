"""The density model of ``algorithm="adaptive"``, whose resolution is selected from the data.

Each numeric feature is transformed to a normal score. Trees then estimate the dependence between
the features, as in a copula model. The density is a mixture of up to four tree ensembles, which
split at midpoints of the ranks, of the feature values, and of the ZCA- and PCA-whitened scores.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from massest._partitions._builder import MidpointSplits, grow_midpoint_trees
from massest._partitions._half_space import draw_round_robin_features, draw_work_spaces
from massest._partitions._subsamples import Subsamples
from massest._preprocessing._symlog import symlog
from massest._utils._serialization import stored
from massest.density._box_trees import BoxTrees
from massest.density._components import MixtureComponent
from massest.density._coordinates import (
    Coordinates,
    compute_symlog_log_jacobian,
    invert_symlog_in_place,
)
from massest.density._dequantization import (
    dequantize,
    get_narrow_interval_edges,
    snap_to_frequent_values,
)
from massest.density._marginals import MarginalTransform
from massest.density._normal import (
    compute_normal_cdf,
    compute_normal_log_density,
    fit_whitening_matrices,
    whiten_scores,
)
from massest.density._smoothing import (
    ValidationSet,
    compute_leaf_size,
    compute_split_penalty,
    fit_mixture_weights,
    select_smoothing,
    select_validation_indices,
)

_MAX_DEPTH = 32
_MIN_COMPONENT_WEIGHT = 0.01  # A lighter component is not worth its scoring time.
# The indices of the two components without whitening.
_RANK_COMPONENT = 0
_VALUE_COMPONENT = 1


class Validation(NamedTuple):
    """The leave-one-out log densities of some training samples, per unit of the coordinates.

    ``indices`` are those samples. ``duplicate_groups`` has one entry for every training sample, and
    samples with equal entries were left out together.
    """

    indices: np.ndarray
    log_densities: np.ndarray
    duplicate_groups: np.ndarray


@stored("adaptive density")
@dataclass(frozen=True)
class AdaptiveDensity:
    """A mixture of tree ensembles on normal scores.

    Attributes
    ----------
    marginals : MarginalTransform
        The map from the symlog of each numeric coordinate to a normal score.
    components : list of MixtureComponent
    weights : ndarray of shape (n_components,)
    frequent_intervals : list of ndarray, dtype=INTERVAL_DTYPE
        For each numeric feature, the intervals in which a drawn value snaps to a frequent value.
    """

    marginals: MarginalTransform
    components: list[MixtureComponent]
    weights: np.ndarray
    frequent_intervals: list[np.ndarray]

    @classmethod
    def fit(
        cls,
        subsamples: Subsamples,
        is_observed: np.ndarray,
        category_edges: list[np.ndarray],
        tail_rates: np.ndarray,
        level: int | None,
        smoothing: float | None,
    ) -> tuple["AdaptiveDensity", Validation]:
        """Fit the marginal transform, the components and their weights, and validate the result.

        Parameters
        ----------
        subsamples : Subsamples
            The imputed training coordinates, numeric features first.
        is_observed : ndarray of shape (n_features, n_samples), dtype=bool
            False for an imputed value.
        category_edges : list of ndarray
            The edges of the categories' subintervals, for each categorical feature.
        tail_rates : ndarray of shape (n_numeric_features, 2)
        level : int or None
            The maximum number of splits per feature.
        smoothing : float or None
            None selects it by leave-one-out likelihood.
        """
        n_features = len(is_observed)
        numeric, categorical = np.split(subsamples.X_transposed, [len(tail_rates)])
        dequantized = dequantize(numeric, is_observed[: len(numeric)], subsamples.rng)
        numeric = symlog(dequantized.X_transposed)
        duplicate_groups = dequantized.duplicate_groups
        multiplicities = np.bincount(duplicate_groups)[duplicate_groups]
        marginals = MarginalTransform.fit(
            [values[is_observed[feature]] for feature, values in enumerate(numeric)],
            multiplicities.mean(),
            dequantized.is_discrete,
            tail_rates,
            [symlog(get_narrow_interval_edges(each)) for each in dequantized.frequent_intervals],
        )
        trainer = _MixtureTrainer(
            marginals=marginals,
            category_edges=category_edges,
            validation_indices=select_validation_indices(is_observed),
            duplicate_groups=duplicate_groups,
            max_depth=min(_MAX_DEPTH, (level or _MAX_DEPTH) * n_features),
            smoothing=smoothing,
        )
        components, log_likelihoods = trainer.fit_components(
            subsamples, numeric, categorical, multiplicities
        )
        weights = fit_mixture_weights(log_likelihoods)
        # One component without whitening always stays, for samples that violate the correlations.
        weights[_RANK_COMPONENT] = max(weights[_RANK_COMPONENT], _MIN_COMPONENT_WEIGHT)
        kept_indices = np.flatnonzero(weights >= _MIN_COMPONENT_WEIGHT)
        density = cls(
            marginals,
            [components[index] for index in kept_indices],
            weights[kept_indices] / weights[kept_indices].sum(),
            dequantized.frequent_intervals,
        )
        validation_numeric = numeric.take(trainer.validation_indices, axis=1)
        log_densities = (
            np.logaddexp.reduce(log_likelihoods[kept_indices] + np.log(density.weights)[:, None])
            + marginals.transform(validation_numeric)[1]
            + compute_symlog_log_jacobian(validation_numeric)
        )
        return density, Validation(trainer.validation_indices, log_densities, duplicate_groups)

    def compute_log_density(self, coordinates: Coordinates) -> np.ndarray:
        """Compute the log density of each sample, per unit of the coordinates."""
        numeric = symlog(coordinates.numeric)
        scores, marginal_log_jacobian = self.marginals.transform(numeric)
        log_densities = [
            component.compute_log_density(scores, coordinates.categorical)
            for component in self.components
        ]
        log_mixture = np.logaddexp.reduce(log_densities + np.log(self.weights)[:, None])
        return log_mixture + marginal_log_jacobian + compute_symlog_log_jacobian(numeric)

    def draw_samples(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        """Draw coordinates of shape (n_features, n_samples), sorted by component and leaf."""
        counts = rng.multinomial(n_samples, self.weights)
        X_transposed = np.hstack(
            [
                component.draw_samples(count, rng)
                for component, count in zip(self.components, counts, strict=True)
                if count
            ]
        )
        numeric = X_transposed[: self.marginals.n_features]
        self.marginals.invert_in_place(numeric)
        invert_symlog_in_place(numeric)
        snap_to_frequent_values(numeric, self.frequent_intervals)
        return X_transposed


@dataclass(frozen=True)
class _MixtureTrainer:
    """The settings that all components share while they are fitted."""

    marginals: MarginalTransform
    category_edges: list[np.ndarray]
    validation_indices: np.ndarray
    duplicate_groups: np.ndarray
    max_depth: int
    smoothing: float | None

    def fit_components(
        self,
        subsamples: Subsamples,
        numeric: np.ndarray,
        categorical: np.ndarray,
        multiplicities: np.ndarray,
    ) -> tuple[list[MixtureComponent], np.ndarray]:
        """Divide the trees evenly among the components, and fit each component.

        Parameters
        ----------
        subsamples : Subsamples
        numeric : ndarray of shape (n_numeric_features, n_samples)
            The symlog of the dequantized coordinates.
        categorical : ndarray of shape (n_categorical_features, n_samples)
        multiplicities : ndarray of shape (n_samples,)
            The number of copies of each sample.

        Returns
        -------
        components : list of MixtureComponent
        log_likelihoods : ndarray of shape (n_components, n_validation_samples)
            The leave-one-out log densities of the validation samples' normal scores.
        """
        scores, _ = self.marginals.transform(numeric)
        whitening_matrices, optimism = fit_whitening_matrices(
            scores, self.validation_indices, multiplicities[self.validation_indices]
        )
        matrices = [None, None, *whitening_matrices][: subsamples.n_estimators]
        components = []
        log_likelihoods = np.empty((len(matrices), len(self.validation_indices)))
        for index, matrix in enumerate(matrices):
            if index != _VALUE_COMPONENT:  # That one reuses the arrays of the rank component.
                whitened = whiten_scores(scores, matrix)
                X_cube = np.vstack([compute_normal_cdf(whitened), categorical], dtype=np.float32)
                log_normal = compute_normal_log_density(whitened[:, self.validation_indices])
            n_estimators = len(range(index, subsamples.n_estimators, len(matrices)))
            cube_subsamples = replace(subsamples, X_transposed=X_cube, n_estimators=n_estimators)
            if index == _VALUE_COMPONENT:
                X_values = np.vstack([numeric, categorical], dtype=np.float32)
                box_trees, counts = self._grow_on_values(
                    replace(cube_subsamples, X_transposed=X_values)
                )
            else:
                box_trees, counts = self._grow_on_cube(cube_subsamples)
            component, log_ratios = self._smooth_trees(box_trees, counts, cube_subsamples, matrix)
            components.append(component)
            log_likelihoods[index] = log_ratios + log_normal + component.log_determinant
            if matrix is not None:
                log_likelihoods[index] -= optimism
        return components, log_likelihoods

    def _grow_on_cube(self, subsamples: Subsamples) -> tuple[BoxTrees, np.ndarray]:
        """Grow trees that are deep enough for any smoothing, and return them with their counts."""
        leaf_size = compute_leaf_size(self.smoothing or 0, subsamples.subsample_size)
        return grow_unit_cube_trees(subsamples, self.max_depth, self.category_edges, leaf_size)

    def _grow_on_values(self, subsamples: Subsamples) -> tuple[BoxTrees, np.ndarray]:
        """Grow trees on the feature values, and map their numeric thresholds to the unit cube.

        Normal scores shrink the empty intervals between clusters, where splits are most useful.
        """
        box_trees, counts = self._grow_on_cube(subsamples)
        trees = box_trees.trees
        is_numeric_split = np.isfinite(trees.threshold) & (
            trees.feature < self.marginals.n_features
        )
        nodes = np.flatnonzero(is_numeric_split)
        scores = self.marginals.transform_values(trees.feature[nodes], trees.threshold[nodes])
        trees.threshold[nodes] = compute_normal_cdf(scores)
        return box_trees, counts

    def _smooth_trees(
        self,
        box_trees: BoxTrees,
        counts: np.ndarray,
        subsamples: Subsamples,
        whitening_matrix: np.ndarray | None,
    ) -> tuple[MixtureComponent, np.ndarray]:
        """Select the smoothing and prune the trees.

        Returns the component, and the validation samples' leave-one-out log densities on the cube.
        """
        validation_set = ValidationSet.from_subsamples(
            subsamples, self.validation_indices, self.duplicate_groups
        )
        smoothing, validation_log_ratios = select_smoothing(
            box_trees, counts, validation_set, self.smoothing
        )
        leaf_size = compute_leaf_size(smoothing, subsamples.subsample_size)
        box_trees, counts = box_trees.prune(counts, leaf_size, compute_split_penalty(smoothing))
        log_ratios = box_trees.compute_log_ratios(counts, smoothing)
        return MixtureComponent(whitening_matrix, box_trees, log_ratios), validation_log_ratios


def grow_unit_cube_trees(
    subsamples: Subsamples, max_depth: int, category_edges: list[np.ndarray], leaf_size: int
) -> tuple[BoxTrees, np.ndarray]:
    """Grow round-robin midpoint trees with the unit cube as their root box.

    Returns the trees and the sample count of each node.
    """
    features = draw_round_robin_features(subsamples, max_depth)
    centers, radii, n_earlier_splits = draw_work_spaces(subsamples, features, range_factor=1)
    splits = MidpointSplits(features, centers, np.ldexp(radii, -n_earlier_splits))
    trees, counts = grow_midpoint_trees(subsamples, splits, max_depth, leaf_size)
    shape = subsamples.n_estimators, len(subsamples.X_transposed)
    return BoxTrees(trees, np.zeros(shape), np.ones(shape), category_edges), counts
