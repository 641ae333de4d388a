"""The change of variables between a table's values and the coordinates of a density model."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from massest._preprocessing._categories import PSEUDOCOUNT
from massest._preprocessing._columns import count_codes
from massest._preprocessing._feature_stats import compute_full_feature_stats
from massest._preprocessing._imputer import (
    build_donors,
    compute_feature_association,
    impute_missing,
)
from massest._preprocessing._sample import Sample
from massest._preprocessing._scaling import Scaling
from massest._preprocessing._schema import INFREQUENT_CATEGORY
from massest._preprocessing._symlog import inverse_symlog
from massest._utils._jit import kernel
from massest._utils._serialization import stored
from massest.density._array_utils import sum_over_features
from massest.density._hot_deck import impute_hot_deck
from massest.density._support import Support
from massest.density._value_bins import ValueBins

_MAX_COORDINATE = 1e300
_CONSTANT_PENALTY_EXPONENT = 2  # The score decays as this power of the distance from a constant.
_MIN_BIN_WIDTH = 1e-9  # Relative to the feature's scale.
_MIN_TAIL_RATE = 1.0  # On the symlog scale, this is the tail of the Cauchy distribution.
_MAX_TAIL_RATE = 1e3  # The normal scores of a lighter tail would overflow float32.


@kernel(allocates=False)
def invert_symlog_in_place(X_transposed: np.ndarray) -> None:
    """Apply ``inverse_symlog`` in place, skipping the values in [-1, 1], which it leaves unchanged.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float64
    """
    for values in X_transposed:
        for i in range(len(values)):
            if abs(values[i]) > 1:
                values[i] = inverse_symlog(values[i])


def compute_symlog_log_jacobian(X_symlog: np.ndarray) -> np.ndarray:
    """Compute each sample's log Jacobian determinant of symlog, from the transformed values.

    ``X_symlog`` has shape (n_features, n_samples). A value y contributes ``-max(|y| - 1, 0)``.
    """
    return -sum_over_features(np.maximum(np.abs(X_symlog) - 1, 0))


class Coordinates(NamedTuple):
    """Samples in the coordinates of a ``CoordinateMap``.

    Attributes
    ----------
    numeric : ndarray of shape (n_numeric_features, n_samples), dtype=float64
    categorical : ndarray of shape (n_categorical_features, n_samples), dtype=float32
    log_jacobian : ndarray of shape (n_samples,)
        The term that converts a log density over the coordinates to one in the table's units.
    """

    numeric: np.ndarray
    categorical: np.ndarray
    log_jacobian: np.ndarray

    def stack(self) -> np.ndarray:
        """Stack the numeric and then the categorical coordinates into one array."""
        return np.vstack([self.numeric, self.categorical])


@stored("coordinate map")
@dataclass(frozen=True)
class CoordinateMap:
    """An invertible map from a table's values to real coordinates.

    A numeric feature maps to ``(value - center) / scale``. A categorical feature maps to the unit
    interval, in which each category has a subinterval as long as its probability, rarest first. A
    constant feature has no coordinate.

    Attributes
    ----------
    scaling : Scaling
    numeric_features : ndarray of shape (n_numeric_features,)
        The indices of the features that are neither categorical nor constant.
    support : Support
        The values that ``inverse_transform`` may return for those features.
    category_probabilities : dict of int to ndarray of shape (n_categories + 1,)
        For each categorical feature, by category code. The last entry is for an unseen category.
    infrequent_categories : dict of int to (int, int)
        For each feature whose rarest categories share one code, that code and its sample count.
    donors : ndarray of shape (n_features, n_donors)
        The imputer's donors.
    n_samples : int
        The size of the training sample.
    """

    scaling: Scaling
    numeric_features: np.ndarray
    support: Support
    category_probabilities: dict[int, np.ndarray]
    infrequent_categories: dict[int, tuple[int, int]]
    donors: np.ndarray
    n_samples: int

    @classmethod
    def fit(
        cls, sample: Sample, rng: np.random.Generator, use_hot_deck: bool
    ) -> tuple["CoordinateMap", Coordinates, np.ndarray]:
        """Fit the map to a training sample, and transform that sample.

        Its missing values are imputed by hot deck if ``use_hot_deck``, and else as in scoring.

        Returns
        -------
        coordinate_map : CoordinateMap
        coordinates : Coordinates
            The imputed sample.
        tail_rates : ndarray of shape (n_numeric_features, 2)
            The decay rates of the lower and upper tails, per unit of the symlog of a coordinate.
        """
        X = sample.values
        # The statistics use every row, because a feature that is rarely set needs a scale too.
        feature_stats = compute_full_feature_stats(X)
        scaling = Scaling.fit(sample, feature_stats)
        X_scaled, _, n_missing = scaling.transform(X)
        category_probabilities = {
            feature: _estimate_category_probabilities(sample, feature)
            for feature in sorted(sample.schema.category_counts)
        }
        bounds = np.array([np.fmin.reduce(X), np.fmax.reduce(X)])
        is_numeric = bounds[0] < bounds[1]
        is_numeric[list(category_probabilities)] = False
        point_masses = feature_stats["point_masses"][is_numeric]
        coordinate_map = cls(
            scaling=scaling,
            numeric_features=np.flatnonzero(is_numeric),
            support=Support.fit(X.T[is_numeric], point_masses),
            category_probabilities=category_probabilities,
            infrequent_categories=_find_infrequent_categories(sample),
            donors=build_donors(X_scaled, list(category_probabilities)),
            n_samples=len(X),
        )
        if n_missing and use_hot_deck:
            X = impute_hot_deck(X, X_scaled, coordinate_map._feature_association, rng)
        tail_rates = _convert_tail_rates(feature_stats, scaling, bounds)
        return coordinate_map, coordinate_map.transform(X), tail_rates[is_numeric]

    @cached_property
    def category_edges(self) -> list[np.ndarray]:
        """The edges of the categories' subintervals, for each categorical feature."""
        return [
            np.append(0, np.cumsum(np.sort(probabilities)))
            for probabilities in self.category_probabilities.values()
        ]

    @cached_property
    def _codes_by_rank(self) -> list[np.ndarray]:
        """The category code of each subinterval, for each categorical feature."""
        return [
            np.argsort(probabilities, kind="stable")
            for probabilities in self.category_probabilities.values()
        ]

    @cached_property
    def _midpoints_by_code(self) -> list[np.ndarray]:
        """The coordinate of each category code, for each categorical feature."""
        return [
            compute_midpoints(edges)[np.argsort(codes)]
            for edges, codes in zip(self.category_edges, self._codes_by_rank, strict=True)
        ]

    @cached_property
    def _constant_features(self) -> np.ndarray:
        """The indices of the non-categorical features with exactly one observed value."""
        is_constant = np.isfinite(self.scaling.scale)
        is_constant[self.numeric_features] = False
        is_constant[list(self.category_probabilities)] = False
        return np.flatnonzero(is_constant)

    @cached_property
    def _log_scale(self) -> float:
        return np.log(self.scaling.scale[self.numeric_features]).sum()

    @cached_property
    def _feature_association(self) -> np.ndarray:
        return compute_feature_association(self.donors)

    def transform(self, X: np.ndarray) -> Coordinates:
        """Map ``X``, of shape (n_samples, n_features), to coordinates, imputing missing values."""
        X_scaled = self._scale_and_impute(X)
        log_jacobian = np.full(len(X), -self._log_scale)
        if len(self._constant_features):
            log_jacobian -= self._compute_constant_penalty(X_scaled)
        categorical = np.empty((len(self.category_probabilities), len(X)), dtype=np.float32)
        for index, (feature, probabilities) in enumerate(self.category_probabilities.items()):
            codes = X_scaled[feature].astype(np.intp)
            categorical[index] = self._midpoints_by_code[index][codes]
            log_jacobian += np.log(probabilities[codes])
            if feature in self.infrequent_categories:
                # Each category under the shared code gets the probability of one of its samples.
                infrequent_code, count = self.infrequent_categories[feature]
                log_jacobian[codes == infrequent_code] -= math.log(count)
        return Coordinates(X_scaled[self.numeric_features], categorical, log_jacobian)

    def _scale_and_impute(self, X: np.ndarray) -> np.ndarray:
        """Compute ``((X - center) / scale).T`` in float64, with missing values imputed."""
        with np.errstate(over="ignore", invalid="ignore"):
            X_scaled = np.subtract(X.T, self.scaling.center[:, None], order="C")
            X_scaled /= self.scaling.scale[:, None]
        X_scaled.clip(-_MAX_COORDINATE, _MAX_COORDINATE, out=X_scaled)
        is_missing = np.isnan(X_scaled)
        if is_missing.any():
            X_imputed = self.scaling.transform(X)[0]
            impute_missing(X_imputed, self.donors, self._feature_association)
            X_imputed = X_imputed.astype(np.float64)
            numeric = X_imputed[self.numeric_features]
            invert_symlog_in_place(numeric)
            X_imputed[self.numeric_features] = numeric
            X_scaled[is_missing] = X_imputed[is_missing]
        return X_scaled

    def _compute_constant_penalty(self, X_scaled: np.ndarray) -> np.ndarray:
        """Compute each sample's penalty, in nats, for deviating in the constant features.

        The scale of a constant feature is its rounding error, so a deviation up to 1 costs nothing.
        A greater deviation d costs ``log(1 + n_samples) + 2 * log(1 + d)``.
        """
        deviations = np.abs(X_scaled[self._constant_features])
        penalties = np.log1p(self.n_samples) + _CONSTANT_PENALTY_EXPONENT * np.log1p(deviations)
        return sum_over_features(np.where(deviations > 1, penalties, 0))

    def compute_optimism(self, X: np.ndarray) -> np.ndarray:
        """Compute how much each training row raises the log probability of its own categories."""
        optimism = np.zeros(len(X))
        for feature, probabilities in self.category_probabilities.items():
            is_observed = ~np.isnan(X[:, feature])
            counts = np.maximum(self.n_samples * probabilities, 1)
            log_ratios = np.log(counts / np.maximum(counts - 1, PSEUDOCOUNT))
            optimism[is_observed] += log_ratios[X[is_observed, feature].astype(np.intp)]
        return optimism

    def make_value_bins(self, feature: int, values: np.ndarray, is_used: np.ndarray) -> ValueBins:
        """Make histogram bins over the support of ``feature``, from the ``is_used`` values."""
        if feature in self.category_probabilities:
            volumes = np.ones(len(self.category_probabilities[feature]) - 1)
            if feature in self.infrequent_categories:
                code, count = self.infrequent_categories[feature]
                volumes[code] = count
            return ValueBins.from_categories(volumes)
        scale = self.scaling.scale[feature]
        if feature not in self.numeric_features:
            constant = self.scaling.center[feature] if np.isfinite(scale) else np.nan
            return ValueBins.from_constant(constant, scale)
        low, high, denominator, stride, offset = self._get_constraint(feature).tolist()
        is_observed = ~np.isnan(values)
        observed = values[is_observed & is_used if (is_observed & is_used).any() else is_observed]
        lattice = (denominator, stride, offset) if stride else None
        return ValueBins.from_numbers(observed, low, high, _MIN_BIN_WIDTH * scale, lattice)

    def is_supported(self, feature: int, value: float) -> bool:
        """Tell whether a draw of ``feature`` can be ``value``, which is not NaN."""
        if feature in self.category_probabilities:
            unseen_code = len(self.category_probabilities[feature]) - 1
            return value != self.infrequent_categories.get(feature, [unseen_code])[0]
        scale = self.scaling.scale[feature]
        if feature not in self.numeric_features:
            return bool(abs(value - self.scaling.center[feature]) <= scale < np.inf)
        low, high, denominator, stride, offset = self._get_constraint(feature).tolist()
        n_strides = (value * denominator - offset) / stride if stride else 0
        return low <= value <= high and math.isclose(n_strides, round(n_strides), abs_tol=1e-6)

    def _get_constraint(self, feature: int) -> np.void:
        """Return the ``CONSTRAINT_DTYPE`` record of a numeric feature."""
        return self.support.constraints[np.searchsorted(self.numeric_features, feature)]

    def inverse_transform(
        self, coordinates: np.ndarray, row_indices: np.ndarray, out: np.ndarray
    ) -> None:
        """Map coordinates to the nearest values in the support, and write ``out[row_indices]``.

        Parameters
        ----------
        coordinates : ndarray of shape (n_numeric_features + n_categorical_features, n_samples)
            Overwritten.
        row_indices : ndarray of shape (n_samples,)
            A permutation.
        out : ndarray of shape (n_samples, n_features), dtype=float64
            An unseen category is written as NaN.
        """
        center = self.scaling.center
        scale = self.scaling.scale
        numeric, categorical = np.split(coordinates, [len(self.numeric_features)])
        if len(coordinates) < len(center):
            out[:] = np.where(np.isfinite(scale), center, np.nan)
        self.support.project(numeric, center, scale, self.numeric_features, row_indices, out)
        for index, (feature, probabilities) in enumerate(self.category_probabilities.items()):
            inner_edges = self.category_edges[index][1:-1]
            ranks = np.searchsorted(inner_edges, categorical[index], side="right")
            codes = self._codes_by_rank[index][ranks]
            unseen_code = len(probabilities) - 1
            out[row_indices, feature] = np.where(codes == unseen_code, np.nan, codes)


def compute_midpoints(edges: np.ndarray) -> np.ndarray:
    """Compute the midpoints between consecutive ``edges``, as float32."""
    return ((edges[:-1] + edges[1:]) / 2).astype(np.float32)


@np.errstate(all="ignore")
def _convert_tail_rates(
    feature_stats: np.ndarray, scaling: Scaling, bounds: np.ndarray
) -> np.ndarray:
    """Convert the tail rates in ``feature_stats`` to the symlog scale of the coordinates.

    The two scales have different origins and units, so a rate is multiplied by the ratio of their
    slopes at the feature's minimum or maximum. ``bounds`` has shape (2, n_features), and the result
    has shape (n_features, 2).
    """
    stats_units = np.maximum(
        np.abs(bounds - feature_stats["origin"]), 1 / feature_stats["inverse_scale"]
    )
    coordinate_units = np.maximum(np.abs(bounds - scaling.center), scaling.scale)
    rates = feature_stats["tail_rates"] * (coordinate_units / stats_units).T
    return np.nan_to_num(rates, nan=_MIN_TAIL_RATE).clip(_MIN_TAIL_RATE, _MAX_TAIL_RATE)


def _estimate_category_probabilities(sample: Sample, feature: int) -> np.ndarray:
    """Estimate the probability of each category code of ``feature``, and last of an unseen one.

    The counts come from the sample, because only it reflects ``sample_weight``. A category that the
    sample misses gets its expected count there, up to 1. An unseen category gets ``PSEUDOCOUNT``
    rows of the full table.
    """
    codes = sample.values[:, feature]
    table_counts = sample.schema.category_counts[feature]
    sample_counts = count_codes(codes, len(table_counts))
    expected_counts = table_counts * sample_counts.sum() / max(table_counts.sum(), 1)
    counts = np.where(sample_counts > 0, sample_counts, np.minimum(expected_counts, 1))
    unseen_count = PSEUDOCOUNT * len(codes) / max(sample.n_rows, len(codes))
    counts = np.append(np.maximum(counts, unseen_count), unseen_count)
    return counts / counts.sum()


def _find_infrequent_categories(sample: Sample) -> dict[int, tuple[int, int]]:
    """Map each feature whose rarest categories share a code to that code and its sample count."""
    return {
        feature: (
            codes[INFREQUENT_CATEGORY],
            max(int(sample.schema.category_counts[feature][codes[INFREQUENT_CATEGORY]]), 1),
        )
        for feature, codes in sample.schema.category_codes.items()
        if INFREQUENT_CATEGORY in codes
    }
