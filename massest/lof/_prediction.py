"""The prediction methods of ``LocalOutlierFactor``, whose availability depends on ``novelty``."""

from typing import Any

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from massest._utils._dask import blockwise, is_dask


def _require_novelty(required_value: bool, method_name: str) -> Any:
    """Return a decorator that makes a method available only if ``novelty == required_value``."""
    if required_value:
        remedy = (
            "Use fit_predict or negative_outlier_factor_ for the training rows, or novelty=True to "
            "score new rows."
        )
    else:
        remedy = "Use novelty=False to label the training rows."

    def check_novelty(estimator: Any) -> bool:
        if bool(estimator.novelty) != required_value:
            raise AttributeError(
                f"{method_name} is not available when novelty={not required_value}. {remedy}"
            )
        return True

    return available_if(check_novelty)


class LOFPredictionMixin(OutlierMixin):
    """Derive the public scores and labels from ``_compute_scores`` and ``offset_``."""

    offset_: float
    negative_outlier_factor_: Any

    def _compute_scores(self, X: Any) -> np.ndarray:
        """Validate ``X``, and compute the negative outlier factor of each row.

        Subclasses must implement this method.
        """
        raise NotImplementedError

    @_require_novelty(False, "fit_predict")
    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return -1 for each outlier and 1 for each other row. Needs ``novelty=False``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, or the distances between them if ``metric="precomputed"``. ``"demass"`` also
            takes raw data frames and Dask collections.
        y : ignored
            Present for scikit-learn's conventions.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        self.fit(X)
        if is_dask(X):
            return self._predict_rows(X)
        return self._threshold_scores(self.negative_outlier_factor_)

    @_require_novelty(True, "score_samples")
    def score_samples(self, X: Any) -> np.ndarray:
        """Return the negative outlier factor of each new row. Needs ``novelty=True``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            New rows, or their distances to the training rows if ``metric="precomputed"``.

        Returns
        -------
        ndarray of shape (n_queries,)
            About -1 for an inlier, and lower for an outlier.
        """
        return self._compute_scores(X)

    @_require_novelty(True, "decision_function")
    @blockwise
    def decision_function(self, X: Any) -> np.ndarray:
        """Return each new row's score minus ``offset_``. Needs ``novelty=True``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            New rows, or their distances to the training rows if ``metric="precomputed"``.

        Returns
        -------
        ndarray of shape (n_queries,)
            Negative for an outlier.
        """
        scores = self.score_samples(X)
        return scores - scores.dtype.type(self.offset_)

    @_require_novelty(True, "predict")
    def predict(self, X: Any = None) -> np.ndarray:
        """Return -1 for each outlier among new rows, and 1 for the others. Needs ``novelty=True``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            New rows, as for ``score_samples``. By default, label the training rows.

        Returns
        -------
        ndarray of shape (n_queries,)
            The labels.
        """
        if X is not None:
            return self._predict_rows(X)
        check_is_fitted(self)
        if not hasattr(self, "negative_outlier_factor_") or is_dask(self.negative_outlier_factor_):
            raise ValueError("This model holds no scores of its training rows, so pass X.")
        return self._threshold_scores(self.negative_outlier_factor_)

    @blockwise
    def _predict_rows(self, X: Any) -> np.ndarray:
        """Score and label the rows of ``X``, lazily if it is a Dask collection."""
        return self._threshold_scores(self._compute_scores(X))

    def _threshold_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return -1 for each score below ``offset_``, and 1 for the others."""
        return np.where(scores < scores.dtype.type(self.offset_), -1, 1)
