"""Evaluate a similarity without labels, by predicting masked columns from nearest neighbors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from massest._partitions._leaf_index import LeafIndex
from massest._preprocessing._encoder import Encoder

# The time of an evaluation is quadratic in the samples, and linear in the folds.
_MAX_EVALUATION_SAMPLES = 1000
_N_COLUMN_FOLDS = 4
_N_NEIGHBORS = 5
_MIN_NORM = 1e-12


class SimilarityScoreMixin:
    """Implement ``score`` for an estimator that compares rows by their leaves in a forest."""

    _encoder: Encoder
    _leaf_index: LeafIndex
    _compute_similarities: Callable[[LeafIndex, np.ndarray], np.ndarray]
    _draw_values: Callable[[Any, int, np.random.Generator], np.ndarray]

    def score(self, X: Any, y: Any = None) -> float:
        """Evaluate the similarity on some rows, without labels. Higher is better.

        A quarter of the columns at a time are masked by permuting their values. They are then
        predicted for each row as the mean of the five most similar other rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Two rows or more, with the columns seen in ``fit``. At most 1,000 of them are used.
        y : ignored
            Present for scikit-learn's conventions.

        Returns
        -------
        float
            The mean correlation of the predictions with the true values: at most 1, and about 0
            if the columns are unrelated. It compares settings on the same rows.
        """
        rng = np.random.default_rng(0)
        values = self._draw_values(X, _MAX_EVALUATION_SAMPLES, rng)
        n_samples, n_columns = values.shape
        if n_samples < 2:
            raise ValueError("score compares rows with each other, but X has 1 sample.")
        X_transposed = self._encoder.encode(values).X_transposed
        column_folds = rng.permutation(n_columns) % _N_COLUMN_FOLDS
        feature_folds = column_folds[self._encoder.feature_columns]
        predictions = self._predict_masked_features(X_transposed, feature_folds, rng)
        is_varying = np.ptp(X_transposed, axis=1) > 0
        weights = self._encoder.feature_weights * is_varying
        correlations = _compute_row_correlations(X_transposed, predictions)
        return float(weights @ correlations / (weights.sum() or 1))

    def _predict_masked_features(
        self, X_transposed: np.ndarray, feature_folds: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Predict each fold of features from the neighbors found while that fold is permuted.

        ``X_transposed`` and the result have shape (n_features, n_samples). ``feature_folds`` holds
        the fold index of each feature. A sample is never its own neighbor.
        """
        n_samples = X_transposed.shape[1]
        n_neighbors = min(_N_NEIGHBORS, n_samples - 1)
        leaf_index = replace(self._leaf_index, leaves=self._leaf_index.apply(X_transposed))
        predictions = np.empty(X_transposed.shape)
        for fold in np.unique(feature_folds):
            is_masked = feature_folds == fold
            true_values = X_transposed[is_masked]
            queries = X_transposed.copy()
            queries[is_masked] = true_values[:, rng.permutation(n_samples)]
            similarities = self._compute_similarities(leaf_index, leaf_index.apply(queries))
            np.fill_diagonal(similarities, -np.inf)
            neighbors = np.argpartition(similarities, -n_neighbors, axis=1)[:, -n_neighbors:]
            predictions[is_masked] = true_values[:, neighbors].mean(axis=2)
        return predictions


def _compute_row_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute the Pearson correlation of corresponding rows, or 0 if either is constant."""
    first = first - first.mean(axis=1, keepdims=True)
    second = second - second.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(axis=1) / np.maximum(norms, _MIN_NORM)
