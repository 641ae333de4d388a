"""Evaluate an outlier ranking without labels, against synthetic outliers and a reference model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from massest._detection._mixture import MixtureScore
from massest._partitions._subsamples import Subsamples
from massest._preprocessing._encoder import Encoder

# More samples lower the variance of the score, and take proportionally longer.
MAX_EVALUATION_SAMPLES = 4096
# The reference ensemble is large, so that its ranks have little variance.
_REFERENCE_N_ESTIMATORS = 400
_REFERENCE_MAX_SAMPLES = 256


class RankingScoreMixin:
    """Implement ``score`` for an estimator that gives outliers low scores."""

    _encoder: Encoder
    _draw_values: Callable[[Any, int, np.random.Generator], np.ndarray]

    def score(self, X: Any, y: Any = None) -> float:
        """Evaluate the model on held-out rows, without labels. Higher is better.

        The score is the ROC AUC of these rows against synthetic outliers, minus the mean absolute
        difference between the normalized ranks of the model and of a large reference ensemble.
        Half of the synthetic outliers have independently permuted columns, and half have added
        noise with the covariance of the data.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns seen in ``fit``. At most 4,096 of them are used.
        y : ignored
            Present for scikit-learn's conventions.

        Returns
        -------
        float
            At most 1. It compares settings on the same rows, not one table with another.
        """
        rng = np.random.default_rng(0)
        values = self._select_stationary_features(self._draw_values(X, MAX_EVALUATION_SAMPLES, rng))
        X_transposed = self._encoder.encode(values).X_transposed
        auc = compute_synthetic_outlier_auc(self._score_encoded, X_transposed, rng)
        scores = self._score_encoded(X_transposed)
        return auc - _compute_rank_distance(
            scores, X_transposed, self._encoder.feature_weights, rng
        )

    def _score_encoded(self, X_transposed: np.ndarray) -> np.ndarray:
        """Score encoded rows of shape (n_features, n_samples). Outliers get lower scores.

        Subclasses must implement this method.
        """
        raise NotImplementedError

    def _select_stationary_features(self, values: np.ndarray) -> np.ndarray:
        """Select the features that the encoder takes. By default these are the table's columns."""
        return values


def compute_synthetic_outlier_auc(
    score_samples: Callable[[np.ndarray], np.ndarray],
    X_transposed: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Compute the ROC AUC with which ``score_samples`` ranks real samples above synthetic ones.

    Each sample x gives two synthetic outliers: one from permuting every feature independently, and
    ``x + (a - b) / sqrt(2)`` for two random samples a and b, which doubles the covariance.
    ``X_transposed`` and the argument of ``score_samples`` have shape (n_features, n_samples).
    """
    n_samples = X_transposed.shape[1]
    random_pairs = X_transposed[:, rng.integers(n_samples, size=(2, n_samples))]
    noise = (random_pairs[:, 0] - random_pairs[:, 1]) / np.float32(np.sqrt(2))
    permuted = rng.permuted(X_transposed, axis=1)
    all_samples = np.hstack([X_transposed, permuted, X_transposed + noise])
    scores = score_samples(np.ascontiguousarray(all_samples))
    is_real = np.arange(len(scores)) < n_samples
    return float(roc_auc_score(is_real, scores))


def _compute_rank_distance(
    scores: np.ndarray,
    X_transposed: np.ndarray,
    feature_weights: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Compute Spearman's footrule between ``scores`` and a reference ensemble fitted to the data.

    It is ``mean(|rank - reference_rank|) / n_samples``. The AUC against synthetic outliers favors
    models with high variance, which this term penalizes.
    """
    n_samples = X_transposed.shape[1]
    subsample_size = min(_REFERENCE_MAX_SAMPLES, n_samples)
    subsamples = Subsamples(
        X_transposed, feature_weights, _REFERENCE_N_ESTIMATORS, subsample_size, rng
    )
    _, reference_scores = MixtureScore.fit(subsamples, None)
    return float(np.abs(rankdata(reference_scores) - rankdata(scores)).mean() / n_samples)
