"""The distribution of a number around a linear function of earlier numbers or their logarithms."""

from dataclasses import dataclass, replace

import numpy as np

from massest._conditional._linear import LinearRelation
from massest._conditional._terms import compute_terms
from massest._utils._serialization import stored
from massest.density._histogram_tree import HistogramTree
from massest.density._value_bins import ValueBins

_MAX_REFIT_SAMPLES = 2048
_INLIER_SCALES = 5
_RELATIVE_TOLERANCE = 1e-11  # A smaller residual, relative to the values, is floating-point error.
_COEFFICIENT_DECIMALS = 2
_RESIDUAL_MARGIN = 0.1  # How far a drawn residual may exceed their range, as a fraction of it.


@stored("linear predictor")
@dataclass(frozen=True)
class LinearPredictor:
    """``t(target) = intercept + sum(coefficients * t(features)) + residual``, in float64.

    Each ``t`` is the identity or the logarithm, so this expresses sums, products and ratios.

    Attributes
    ----------
    features, is_log, coefficients : ndarray of shape (n_terms,)
    intercept : float
    is_log_target : bool
    tolerance : float
        A residual up to this is 0.
    """

    features: np.ndarray
    is_log: np.ndarray
    coefficients: np.ndarray
    intercept: float
    is_log_target: bool
    tolerance: float

    @classmethod
    def from_relation(
        cls, relation: LinearRelation, X_transposed: np.ndarray, bins: ValueBins
    ) -> "LinearPredictor | None":
        """Refit a robust relation on its inliers, precisely enough to keep a total to the cent.

        Round coefficients are preferred if they predict more values exactly. ``bins`` are those of
        the target. The result is None if the relation has no inliers.
        """
        X_transposed = np.ascontiguousarray(X_transposed[:, :_MAX_REFIT_SAMPLES])
        terms = np.append(relation.terms, relation.target_term)
        term_values = compute_terms(terms, X_transposed)
        residuals = term_values[-1] - relation.intercept - term_values[:-1].sum(axis=0)
        X_inliers = X_transposed[:, np.abs(residuals) < _INLIER_SCALES * relation.scale]
        if X_inliers.shape[1] <= len(terms):
            return None
        is_log = terms["lower_limit"] > 0
        columns = np.array(list(map(_transform, X_inliers[terms["feature"]], is_log)))
        deviations = columns - columns.mean(axis=1, keepdims=True)
        scales = np.abs(deviations).max(axis=1).clip(np.finfo(float).tiny)
        deviations /= scales[:, None]
        solution = np.linalg.lstsq(deviations[:-1].T, deviations[-1], rcond=None)[0]
        fitted = solution * scales[-1] / scales[:-1]

        tolerance = _RELATIVE_TOLERANCE * float(np.abs(columns[-1]).max())
        predictor = cls(terms["feature"][:-1], is_log[:-1], fitted, 0, bool(is_log[-1]), tolerance)
        candidates = [
            replace(
                predictor,
                coefficients=coefficients,
                intercept=float(np.median(columns[-1] - coefficients @ columns[:-1])),
            )
            for coefficients in (fitted, fitted.round(_COEFFICIENT_DECIMALS))
        ]
        targets = X_inliers[terms["feature"][-1]]
        n_misses, n_round_misses = (
            np.count_nonzero(each.compute_residuals(targets, each.predict(X_inliers), bins))
            for each in candidates
        )
        return candidates[1] if n_round_misses < n_misses / 2 else candidates[0]

    def predict(self, X_transposed: np.ndarray) -> np.ndarray:
        """Predict each sample's transformed target. The result is NaN where a term is undefined."""
        predictions = np.full(X_transposed.shape[1], self.intercept)
        terms = zip(self.features, self.is_log, self.coefficients, strict=True)
        for feature, is_log, coefficient in terms:
            predictions += coefficient * _transform(X_transposed[feature], is_log)
        return np.where(np.isfinite(predictions), predictions, np.nan)

    def invert_target(self, transformed: np.ndarray) -> np.ndarray:
        """Convert transformed values of the target to its own units."""
        return np.exp(transformed) if self.is_log_target else transformed

    def compute_residuals(
        self, values: np.ndarray, predictions: np.ndarray, bins: ValueBins
    ) -> np.ndarray:
        """Compute each residual: 0 if the prediction rounds to the value, and NaN if undefined."""
        residuals = _transform(values, self.is_log_target) - predictions
        is_exact = np.abs(residuals) <= self.tolerance
        if bins.lattice:
            is_exact |= bins.round_values(self.invert_target(predictions)) == values
        return np.where(is_exact, 0, np.where(np.isfinite(residuals), residuals, np.nan))

    def make_residual_bins(self, residuals: np.ndarray) -> ValueBins:
        """Make the bins of a histogram of ``residuals``, which are not empty and have no NaN."""
        margin = _RESIDUAL_MARGIN * np.ptp(residuals)
        low = residuals.min() - margin
        high = residuals.max() + margin
        return ValueBins.from_numbers(residuals, low, high, self.tolerance)


@stored("residual model")
@dataclass(frozen=True)
class ResidualModel:
    """A linear prediction of a number, plus a residual from the histogram in a tree's node.

    Attributes
    ----------
    predictor : LinearPredictor
    tree : HistogramTree
    """

    predictor: LinearPredictor
    tree: HistogramTree

    def compute_densities(
        self, values: np.ndarray, predictions: np.ndarray, nodes: np.ndarray, bins: ValueBins
    ) -> np.ndarray:
        """Compute the density of each value of the target, whose bins are ``bins``.

        On a lattice it is the probability of rounding to the value, over the lattice's resolution.
        """
        if bins.lattice:
            values = bins.round_values(values)
            below = self.compute_cdf(values - bins.resolution / 2, predictions, nodes)
            above = self.compute_cdf(values + bins.resolution / 2, predictions, nodes)
            return np.maximum(above - below, 0) / bins.resolution
        residuals = self.predictor.compute_residuals(values, predictions, bins)
        densities = self.tree.compute_densities(nodes, residuals)
        if self.predictor.is_log_target:
            return np.where(values > 0, densities / values, 0)
        return densities

    def compute_cdf(
        self, limits: np.ndarray, predictions: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        """Compute the probability that each sample's target is below its limit."""
        transformed = np.log(np.maximum(limits, 0)) if self.predictor.is_log_target else limits
        return self.tree.compute_cdf(nodes, transformed - predictions)


def _transform(values: np.ndarray, is_log: bool) -> np.ndarray:
    """Return ``values``, or their logarithms."""
    return np.log(values) if is_log else values
