"""Encode rows as the features on which the trees of labeled rows split."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from massest._conditional._model import ConditionalModel
from massest._conditional._terms import compute_terms
from massest._utils._serialization import stored

_MAX_INDICATORS = 256


@stored("label features")
@dataclass(frozen=True)
class LabelFeatures:
    """Encodes derived features so that a split can single out any value of a labeled row.

    A number is standardized, and 0 if missing. Each category and each missing value that a labeled
    row has gets an indicator.

    Attributes
    ----------
    terms : ndarray of shape (n_terms,), dtype=TERM_DTYPE
    is_position : ndarray of shape (n_terms,), dtype=bool
        True for a date or a counter. It is encoded as 0 within its plausible range, so that labels
        apply to later rows.
    indicator_features, indicator_values : ndarray of shape (n_indicators,)
        The value is a category code, or NaN.
    """

    terms: np.ndarray
    is_position: np.ndarray
    indicator_features: np.ndarray
    indicator_values: np.ndarray

    @classmethod
    def fit(
        cls, model: ConditionalModel, is_position: np.ndarray, X_labeled: np.ndarray
    ) -> "LabelFeatures":
        """Choose the indicators for the labeled rows, of shape (n_features, n_labeled).

        ``is_position`` has shape (n_features,). Of too many indicators, the most frequent stay.
        """
        # A migrated model can have several distributions for one feature.
        first = np.unique(model.distributions["feature"], return_index=True)[1]
        distributions = model.distributions[first]
        is_numeric = distributions["is_numeric"]
        features, rows = np.nonzero(np.isnan(X_labeled) | ~is_numeric[:, None])
        codes = np.nan_to_num(X_labeled[features, rows], nan=-1)
        pairs, counts = np.unique(np.column_stack([features, codes]), axis=0, return_counts=True)
        features, codes = pairs[np.argsort(-counts, kind="stable")[:_MAX_INDICATORS]].T
        return cls(
            distributions["marginal_term"][is_numeric],
            is_position[is_numeric],
            features.astype(np.int64),
            np.where(codes < 0, np.nan, codes),
        )

    @cached_property
    def source_features(self) -> np.ndarray:
        """The derived feature that each encoded feature comes from."""
        return np.append(self.terms["feature"], self.indicator_features)

    @property
    def feature_weights(self) -> np.ndarray:
        """The weight of each encoded feature, such that those of each source sum to 1."""
        return 1 / np.bincount(self.source_features)[self.source_features]

    def encode(self, X_transposed: np.ndarray) -> np.ndarray:
        """Encode a C-ordered array (n_features, n_samples), as float32 (n_encoded, n_samples)."""
        numbers = compute_terms(self.terms, X_transposed)
        np.copyto(numbers, 0, where=np.isnan(numbers))
        numbers[self.is_position] *= np.abs(numbers[self.is_position]) > 1
        indicators = np.empty((len(self.indicator_features), X_transposed.shape[1]), np.float32)
        for indicator, feature, value in zip(
            indicators, self.indicator_features, self.indicator_values, strict=True
        ):
            values = X_transposed[feature]
            indicator[:] = np.isnan(values) if np.isnan(value) else values == value
        return np.vstack([numbers, indicators]) if len(indicators) else numbers
