"""The conditional mass as a joint density: ``p(x) = p(x[0]) * p(x[1] | x[0]) * ...``.

The features are ordered by their number of distinct values. Unlike the copula model, this one
keeps exact relations, repeated values and the pattern of missing values.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from massest._conditional._grower import BinnedFeatures
from massest._conditional._layout import FeatureInfo
from massest._conditional._linear import (
    MIN_REGRESSION_SAMPLES,
    LinearRelation,
    fit_linear_relations,
)
from massest._preprocessing._categories import PSEUDOCOUNT
from massest._preprocessing._feature_stats import compute_feature_stats
from massest._preprocessing._unique_rows import find_unique_rows
from massest._utils._serialization import stored
from massest.density._coordinates import CoordinateMap
from massest.density._histogram_tree import HistogramTree, TrainingSet
from massest.density._relations import LinearPredictor, ResidualModel
from massest.density._value_bins import ValueBins

MAX_FEATURES = 128  # The time to select predictors is quadratic in their number.
_MAX_WIDE_CANDIDATES = 4  # Features that are missing together tend to be adjacent in the order.
_VALIDATION_FRACTION = 0.15
_MAX_VALIDATION_SAMPLES = 512
_RESIDUAL_WEIGHTS = np.array([0, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1])
_N_COPY_TEST_SAMPLES = 4096
# A tree selects a lower novelty weight if held-out values nearly always occur in their node.
_MIN_NOISY_NOVELTY_WEIGHT = 1.0
_SPREAD_NOVELTY_WEIGHT = 1000.0
_MIN_DENSITY = 1e-300
_MISSING = 1  # The category of a missing value in a missing-value tree.


@stored("feature model")
@dataclass(frozen=True)
class FeatureModel:
    """The distribution of one feature, given the earlier features.

    A value is drawn from ``value_tree``. Unless it is a point mass, it is then replaced with
    probability ``residual_weight`` by a draw from ``residual_model``, if that lies in the support.
    Last, ``missing_tree`` decides whether the value is missing.

    Attributes
    ----------
    feature : int
    value_tree : HistogramTree
    missing_tree : HistogramTree or None
        None if the feature is always observed.
    residual_model : ResidualModel or None
    residual_weight : float
    is_point_mass : ndarray of shape (n_bins,), dtype=bool, or None
        The bins of ``value_tree`` that ``residual_model`` does not describe.
    """

    feature: int
    value_tree: HistogramTree
    missing_tree: HistogramTree | None = None
    residual_model: ResidualModel | None = None
    residual_weight: float = 0.0
    is_point_mass: np.ndarray | None = None

    @cached_property
    def _mean_log_densities(self) -> np.ndarray:
        """The expected log density of a value of ``value_tree``, in each of its nodes."""
        probabilities = self.value_tree.probabilities
        return xlogy(probabilities, probabilities / self.value_tree.bins.volumes).sum(axis=1)

    def compute_log_densities(self, X_transposed: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """Compute each sample's log density; for a missing value, the expected log density.

        A category that no sample had counts as ``PSEUDOCOUNT`` samples in every node.
        """
        values = X_transposed[self.feature]
        log_densities = np.log(self.compute_densities(values, X_transposed, bins))
        is_missing = np.isnan(values)
        if self.value_tree.bins.is_categorical:
            counts = np.append(self.value_tree.marginal_counts, 0)
            is_unseen = counts[np.nan_to_num(values).astype(np.intp)] == 0
            log_densities[is_unseen] = np.log(PSEUDOCOUNT / max(counts.sum(), 1))
        if is_missing.any():
            nodes = self.value_tree.apply(bins.compress(is_missing, axis=1))
            log_densities[is_missing] = self._mean_log_densities[nodes]
        return log_densities

    def compute_densities(
        self, values: np.ndarray, X_transposed: np.ndarray, bins: np.ndarray
    ) -> np.ndarray:
        """Compute the density of observed ``values``, given the earlier features and their bins."""
        nodes = self.value_tree.apply(bins)
        densities = self.value_tree.compute_densities(nodes, values)
        model = self.residual_model
        if model is None or self.is_point_mass is None:
            return densities
        value_bins = self.value_tree.bins
        predictions = model.predictor.predict(X_transposed)
        residual_nodes = model.tree.apply(bins)
        low, high = (
            model.compute_cdf(edge, predictions, residual_nodes)
            for edge in value_bins.edges[[0, -1]]
        )
        is_replaceable = ~self.is_point_mass[value_bins.find_indices(values)]
        removed = densities * is_replaceable * (high - low)
        added = model.compute_densities(values, predictions, residual_nodes, value_bins)
        added *= self._replaceable_probabilities[nodes]
        mixed = np.maximum(densities + self.residual_weight * (added - removed), 0)
        return np.where(value_bins.contains(values) & ~np.isnan(predictions), mixed, densities)

    @cached_property
    def _replaceable_probabilities(self) -> np.ndarray:
        """The probability of the bins that are no point mass, in each node of ``value_tree``."""
        return 1 - self.value_tree.probabilities[:, self.is_point_mass].sum(axis=1)

    def compute_missing_probabilities(self, bins: np.ndarray) -> np.ndarray:
        """Compute the probability of a missing value, given the bins of the earlier features."""
        if self.missing_tree is None:
            return np.zeros(bins.shape[1])
        return self.missing_tree.probabilities[:, _MISSING][self.missing_tree.apply(bins)]

    def compute_likelihood_ratios(
        self, value: float, X_transposed: np.ndarray, bins: np.ndarray
    ) -> np.ndarray:
        """Compute ``p(value | earlier features) / p(value)`` for each sample. NaN is a value."""
        missing_probabilities = self.compute_missing_probabilities(bins)
        missing_rate = self.missing_tree.probabilities[0, _MISSING] if self.missing_tree else 0
        if np.isnan(value):
            return missing_probabilities / max(missing_rate, _MIN_DENSITY)
        values = np.full(bins.shape[1], value)
        marginal = self.value_tree.compute_densities(np.zeros(1, np.uint32), values[:1])
        ratios = self.compute_densities(values, X_transposed, bins) / max(marginal[0], _MIN_DENSITY)
        return ratios * (1 - missing_probabilities) / (1 - missing_rate)

    def draw_values(
        self, X_transposed: np.ndarray, bins: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw an observed value for each sample. Return the values and their bin indices."""
        values, indices = self.value_tree.draw_values(self.value_tree.apply(bins), rng)
        model = self.residual_model
        if model is None or self.is_point_mass is None:
            return values, indices
        value_bins = self.value_tree.bins
        residuals, _ = model.tree.draw_values(model.tree.apply(bins), rng)
        proposals = model.predictor.invert_target(model.predictor.predict(X_transposed) + residuals)
        is_replaced = value_bins.contains(proposals) & ~self.is_point_mass.take(indices)
        is_replaced &= rng.random(len(values)) < self.residual_weight
        values = np.where(is_replaced, value_bins.round_values(proposals), values)
        return values, value_bins.find_indices(values)


@stored("autoregressive density")
@dataclass(frozen=True)
class AutoregressiveDensity:
    """A product of the distributions of each feature given the earlier ones.

    Attributes
    ----------
    feature_models : list of FeatureModel
        In the order of the factorization. The trees' predictors are indices into this list.
    """

    feature_models: list[FeatureModel]

    @classmethod
    @np.errstate(all="ignore")
    def fit(
        cls,
        X: np.ndarray,
        features: np.ndarray,
        coordinate_map: CoordinateMap,
        duplicate_groups: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple["AutoregressiveDensity", np.ndarray]:
        """Fit the distributions of ``features``.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
            Samples in random order.
        features : ndarray of shape (n_modeled_features,)
        coordinate_map : CoordinateMap
            It defines the type and the support of each feature.
        duplicate_groups : ndarray of shape (n_samples,)
            Equal samples are copies of each other only if their entries are equal.
        rng : Generator

        Returns
        -------
        density : AutoregressiveDensity
        log_likelihoods : ndarray of shape (n_validation_samples,)
            The held-out log densities of the first samples.
        """
        trainer = _Trainer(X, features, coordinate_map, duplicate_groups)
        fits = [trainer.fit_feature(position, rng) for position in range(len(features))]
        feature_models, log_likelihoods = zip(*fits, strict=True)
        return cls(list(feature_models)), np.sum(log_likelihoods, axis=0)

    @np.errstate(all="ignore")
    def compute_log_density(self, X: np.ndarray) -> np.ndarray:
        """Compute the log density of each row of ``X``. It is -inf outside the support."""
        X_transposed = np.ascontiguousarray(X.T)
        bins = np.empty((len(self.feature_models), len(X)), np.uint16)
        log_densities = np.zeros(len(X))
        for position, model in enumerate(self.feature_models):
            log_densities += model.compute_log_densities(X_transposed, bins)
            bins[position] = _bin_predictor(X_transposed[model.feature], model.value_tree.bins)
        return log_densities

    @np.errstate(all="ignore")
    def draw_samples(
        self, n_samples: int, fixed_values: dict[int, float], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw each feature in turn, except those in ``fixed_values`` (likelihood weighting).

        Returns the samples, of shape (n_features, n_samples), and each one's importance weight:
        the product of ``p(value | earlier features) / p(value)`` over the fixed values.
        """
        X_transposed = np.empty((len(self.feature_models), n_samples))
        bins = np.empty(X_transposed.shape, np.uint16)
        weights = np.ones(n_samples)
        for position, model in enumerate(self.feature_models):
            values = X_transposed[model.feature]
            if model.feature in fixed_values:
                values[:] = fixed_values[model.feature]
                weights *= model.compute_likelihood_ratios(values[0], X_transposed, bins)
                bins[position] = _bin_predictor(values, model.value_tree.bins)
                continue
            values[:], indices = model.draw_values(X_transposed, bins, rng)
            bins[position] = indices + 1
            if model.missing_tree is not None:
                is_missing = rng.random(n_samples) < model.compute_missing_probabilities(bins)
                values[is_missing] = np.nan
                bins[position, is_missing] = 0
        return X_transposed, weights

    def limit_copies(self, X: np.ndarray, rng: np.random.Generator) -> "AutoregressiveDensity":
        """Return a density whose draws equal rows of ``X`` less often, if that happens too often.

        New real rows would equal one as often as the rows of ``X`` equal each other. If draws do
        so more often, and the last feature is a number that the others do not determine, it is
        drawn from the spread counts of its nodes instead of the exact ones.
        """
        *earlier_models, last_model = self.feature_models
        tree = last_model.value_tree
        if tree.bins.is_categorical or tree.novelty_weight < _MIN_NOISY_NOVELTY_WEIGHT:
            return self
        draws = self.draw_samples(_N_COPY_TEST_SAMPLES, {}, rng)[0].T
        _, groups = find_unique_rows(np.nan_to_num(np.vstack([X, draws]), nan=np.inf))
        training_counts = np.bincount(groups[: len(X)], minlength=len(groups))[groups]
        if np.mean(training_counts[len(X) :] > 0) <= np.mean(training_counts[: len(X)] > 1):
            return self
        tree = replace(tree, novelty_weight=_SPREAD_NOVELTY_WEIGHT)
        return AutoregressiveDensity([*earlier_models, replace(last_model, value_tree=tree)])

    def draw_missing_values(self, X: np.ndarray, rng: np.random.Generator) -> None:
        """Set values of complete rows to NaN, each with its probability given the earlier ones."""
        if all(model.missing_tree is None for model in self.feature_models):
            return
        bins = np.empty((len(self.feature_models), len(X)), np.uint16)
        for position, model in enumerate(self.feature_models):
            values = X[:, model.feature]
            if model.missing_tree is not None:
                values[rng.random(len(X)) < model.compute_missing_probabilities(bins)] = np.nan
            bins[position] = _bin_predictor(values, model.value_tree.bins)


def _bin_predictor(values: np.ndarray, value_bins: ValueBins) -> np.ndarray:
    """Return the bins that trees split on: 0 for a missing value, and else 1 + the bin's index."""
    indices = values if value_bins.is_categorical else value_bins.find_indices(values)
    return np.where(np.isnan(values), 0, indices + 1).astype(np.uint16)


class _Trainer:
    """The order, bins, validation split and linear relations that all features' fits share.

    The parameters are those of ``AutoregressiveDensity.fit``.
    """

    def __init__(
        self,
        X: np.ndarray,
        features: np.ndarray,
        coordinate_map: CoordinateMap,
        duplicate_groups: np.ndarray,
    ) -> None:
        self._X_transposed = np.ascontiguousarray(X.T)
        self._is_wide = X.shape[1] > MAX_FEATURES
        self._n_validation = min(int(_VALIDATION_FRACTION * len(X)), _MAX_VALIDATION_SAMPLES)
        is_validation = np.arange(len(X)) < self._n_validation
        _, row_groups = find_unique_rows(np.column_stack([X, duplicate_groups]))
        is_training = row_groups > row_groups[is_validation].max(initial=-1)

        sorted_values = np.sort(self._X_transposed[features])
        n_distinct = np.count_nonzero(sorted_values[:, 1:] > sorted_values[:, :-1], axis=1)
        self._features = features[np.argsort(n_distinct, kind="stable")]
        self._value_bins = [
            coordinate_map.make_value_bins(feature, self._X_transposed[feature], is_training)
            for feature in self._features
        ]
        predictors = BinnedFeatures(
            np.array(
                list(map(_bin_predictor, self._X_transposed[self._features], self._value_bins))
            ),
            # The grower reserves the first and the last bin.
            np.array([bins.n_bins + 2 for bins in self._value_bins]),
            np.array([bins.is_categorical for bins in self._value_bins]),
        )
        self._training_set = TrainingSet(predictors, is_validation, is_training)
        self._X_validation = self._X_transposed[:, : self._n_validation].copy()
        self._validation_bins = predictors.bins[:, : self._n_validation].copy()

        self._X_training = self._X_transposed.compress(is_training, axis=1)
        self._stats = compute_feature_stats(X)
        positions = np.zeros(X.shape[1], int)
        positions[self._features] = np.arange(len(features))
        is_target = np.ones(X.shape[1], bool)
        info = FeatureInfo(self._stats, {}, positions, is_target, {})
        numeric = np.intersect1d(features, coordinate_map.numeric_features)
        self._relations: dict[int, LinearRelation] = {}
        if not self._is_wide:
            self._relations = fit_linear_relations(
                self._X_training, info, numeric, is_discrete=~is_target, is_ordered=True
            )

    def fit_feature(
        self, position: int, rng: np.random.Generator
    ) -> tuple[FeatureModel, np.ndarray]:
        """Fit the feature at ``position``; also return its held-out log-likelihoods."""
        feature = int(self._features[position])
        values = self._X_transposed[feature]
        # Only the missing-value trees of a wide table are used.
        n_predictors = 0 if self._is_wide else position
        trees = self._fit_tree(values, self._value_bins[position], n_predictors, rng)
        held_out_model, model = (FeatureModel(feature, tree) for tree in trees)
        if feature in self._relations:
            held_out_model, model = self._add_residual_model(held_out_model, model, position, rng)
        is_missing = np.isnan(values)
        if is_missing.any():
            indicator_bins = ValueBins.from_categories(np.ones(2))
            _, tree = self._fit_tree(is_missing.astype(float), indicator_bins, position, rng)
            model = replace(model, missing_tree=tree)
        return model, held_out_model.compute_log_densities(
            self._X_validation, self._validation_bins
        )

    def _fit_tree(
        self, values: np.ndarray, bins: ValueBins, position: int, rng: np.random.Generator
    ) -> tuple[HistogramTree, HistogramTree]:
        """Call ``HistogramTree.fit`` with the features before ``position`` as the predictors."""
        first_candidate = max(position - _MAX_WIDE_CANDIDATES, 0) if self._is_wide else 0
        candidates = np.arange(first_candidate, position)
        return HistogramTree.fit(values, bins, candidates, self._training_set, rng)

    def _add_residual_model(
        self,
        held_out_model: FeatureModel,
        model: FeatureModel,
        position: int,
        rng: np.random.Generator,
    ) -> tuple[FeatureModel, FeatureModel]:
        """Give both models the feature's linear relation, weighted by held-out likelihood."""
        feature = model.feature
        value_bins = self._value_bins[position]
        values = self._X_transposed[feature]
        relation = self._relations[feature]
        predictor = LinearPredictor.from_relation(relation, self._X_training, value_bins)
        if predictor is None:
            return held_out_model, model
        predictions = predictor.predict(self._X_transposed)
        residuals = predictor.compute_residuals(values, predictions, value_bins)
        is_point_mass = np.zeros(value_bins.n_bins, bool)
        for point_mass in self._stats["point_masses"][feature]:
            if np.any(residuals[values == point_mass] != 0):
                is_point_mass |= value_bins.point_values == point_mass
        residuals[np.isin(values, value_bins.point_values[is_point_mass])] = np.nan
        training_residuals = residuals[self._training_set.is_training & ~np.isnan(residuals)]
        if len(training_residuals) < MIN_REGRESSION_SAMPLES:
            return held_out_model, model

        residual_bins = predictor.make_residual_bins(training_residuals)
        held_out_tree, tree = self._fit_tree(residuals, residual_bins, position, rng)
        candidate = replace(
            held_out_model,
            residual_model=ResidualModel(predictor, held_out_tree),
            residual_weight=1.0,
            is_point_mass=is_point_mass,
        )
        without_relation, with_relation = (
            each.compute_densities(
                self._X_validation[feature], self._X_validation, self._validation_bins
            )
            for each in (held_out_model, candidate)
        )
        weights = _RESIDUAL_WEIGHTS[:, None]
        mixtures = (1 - weights) * without_relation + weights * with_relation
        weight = _RESIDUAL_WEIGHTS[np.log(mixtures + _MIN_DENSITY).sum(axis=1).argmax()]
        if not weight:
            return held_out_model, model
        candidate = replace(candidate, residual_weight=float(weight))
        residual_model = ResidualModel(predictor, tree)
        return candidate, replace(
            candidate, value_tree=model.value_tree, residual_model=residual_model
        )
