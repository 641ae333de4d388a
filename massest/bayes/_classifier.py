"""The base class of the classifiers, which applies Bayes' rule to their likelihoods."""

from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from sklearn.utils import check_array

from massest._base import TableEstimator, rollback_on_error
from massest._partitions._subsamples import Subsamples
from massest._preprocessing._class_labels import encode_class_labels
from massest._preprocessing._columns import count_codes
from massest._preprocessing._encoder import Encoder
from massest._preprocessing._sample import Sample, Strata, compute_max_samples_per_class
from massest._utils._dask import DaskClassifierMixin, blockwise
from massest._utils._validation import check_choice, check_count, resolve_sample_size
from massest.bayes._subsamples import StratifiedSubsamples

# The chance of splitting on a missing-value indicator, relative to that of splitting on a column.
_MISSING_INDICATOR_WEIGHT = 0.5
# max_samples="auto" is this fraction of the rows, within these limits.
_AUTO_SAMPLE_FRACTION = 0.1
_AUTO_MIN_SAMPLES = 10_000
_AUTO_MAX_SAMPLES = 50_000
_MAX_SAMPLE_VALUES = 2**23
_MAX_REPORTED_LABELS = 10


class BayesClassifier(DaskClassifierMixin, TableEstimator):
    """A classifier whose posterior is proportional to each class's likelihood times its prior.

    It draws and encodes a stratified sample. A subclass estimates the likelihoods.
    """

    n_estimators: int
    max_samples: float | str
    priors: Any

    def _check_parameters(self) -> None:
        """Raise an error if a parameter is invalid, as far as that does not depend on the data."""
        check_count(self.n_estimators, "n_estimators")
        self._resolve_max_samples(1)
        _check_priors(self.priors)

    def _fit_likelihoods(self, subsamples: StratifiedSubsamples) -> None:
        """Grow the trees, and count each class in them.

        Subclasses must implement this method.
        """
        raise NotImplementedError

    def _compute_likelihoods(self, X_transposed: np.ndarray) -> np.ndarray:
        """Compute the likelihoods of encoded samples, up to a factor for each sample.

        The result has shape (n_samples, n_classes), and is positive for each class that has rows.

        Subclasses must implement this method.
        """
        raise NotImplementedError

    @rollback_on_error
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Build the model from a bounded sample of each class.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection
            Rows of numbers, booleans, text, categories, dates and durations. Values may be missing.
        y : array-like or Dask collection of shape (n_samples,)
            The class of each row: integers, text, booleans, categories or dates.
        sample_weight : array-like of shape (n_samples,), default=None
            Rows are drawn in proportion to these weights, which also set the default priors.

        Returns
        -------
        self
            The fitted classifier.
        """
        self._check_parameters()
        self._fit_sample(*self._draw_sample(X, y, sample_weight))
        return self

    @rollback_on_error
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a chunk of rows, and rebuild the model from a random sample of each class so far.

        Memory stays constant, and the order of the chunks does not matter.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection
            Rows with the same columns in each call.
        y : array-like or Dask collection of shape (n_samples,)
            The class of each row. A new class may appear in any chunk.
        classes : array-like, default=None
            Every class, if ``classes_`` or ``priors`` should cover those still to come. A class
            has probability 0 until it has a row.
        sample_weight : array-like of shape (n_samples,), default=None
            Rows are drawn in proportion to these weights, which also set the default priors.

        Returns
        -------
        self
            The fitted classifier.
        """
        self._check_parameters()
        sample, rng = self._draw_sample(X, y, sample_weight, is_partial=True)
        if classes is not None:
            sample = _declare_classes(sample, encode_class_labels(classes)[0])
            self._sample = sample
        self._fit_sample(sample, rng)
        return self

    def _resolve_max_samples(self, n_rows: int) -> int:
        """Validate ``max_samples``, and resolve it to the number of rows in each tree."""
        if not isinstance(self.max_samples, str):
            return resolve_sample_size(self.max_samples, n_rows)
        check_choice(self.max_samples, "max_samples, if not a number,", ("auto",))
        size = max(_AUTO_MIN_SAMPLES, min(int(_AUTO_SAMPLE_FRACTION * n_rows), _AUTO_MAX_SAMPLES))
        return min(n_rows, size)

    def _compute_sample_size(self, n_rows: int) -> int:
        """Return the size of the training sample for a table of ``n_rows`` rows."""
        max_size = max(_MAX_SAMPLE_VALUES // self.n_features_in_, self._resolve_max_samples(n_rows))
        return min(super()._compute_sample_size(n_rows), max_size)

    def _fit_sample(self, sample: Sample, rng: np.random.Generator) -> None:
        """Fit the priors, the encoder and the likelihoods to a stratified sample."""
        strata = cast(Strata, sample.strata)
        self.classes_ = strata.classes
        self.class_count_ = strata.class_weights
        self.class_prior_ = _resolve_priors(_check_priors(self.priors), strata.class_weights)

        self._encoder, (X_transposed, _) = Encoder.fit(sample)
        self._unseen_codes = _find_unseen_codes(sample)
        is_missing = np.isnan(sample.values)
        self._indicator_columns = np.flatnonzero(is_missing.any(axis=0) & ~is_missing.all(axis=0))
        X_transposed = self._append_missing_indicators(X_transposed, sample.values)
        indicator_weights = np.full(len(self._indicator_columns), _MISSING_INDICATOR_WEIGHT)
        feature_weights = np.append(self._encoder.feature_weights, indicator_weights)

        class_counts = np.bincount(strata.labels, minlength=len(strata.classes))
        max_class_size = compute_max_samples_per_class(
            class_counts, self._resolve_max_samples(sample.n_rows)
        )
        class_sizes = np.minimum(class_counts, max_class_size)
        self.max_samples_ = int(class_sizes.sum())
        n_estimators = int(self.n_estimators)
        self._values_per_row = max(len(feature_weights), n_estimators, len(class_sizes))
        subsamples = Subsamples(
            X_transposed, feature_weights, n_estimators, self.max_samples_, rng, self._runner
        )
        self._fit_likelihoods(StratifiedSubsamples.stratify(subsamples, strata.labels, class_sizes))

    def _append_missing_indicators(self, X_transposed: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Append a binary feature for each column that had missing values in training.

        ``X_transposed`` is the encoded form of ``X``. A missing value may itself predict the class.
        """
        if not len(self._indicator_columns):
            return X_transposed
        indicators = np.isnan(X[:, self._indicator_columns]).T
        return np.ascontiguousarray(np.vstack([X_transposed, indicators]))

    def _mask_unseen_categories(self, X: np.ndarray) -> np.ndarray:
        """Return ``X`` with NaN for each category that the training sample lacks.

        Such a category is no evidence for any class, so it is imputed. Its own code would lie in a
        region without training rows, where the other columns have no effect.
        """
        X_masked = X.copy() if self._unseen_codes else X
        for column, codes in self._unseen_codes.items():
            X_masked[np.isin(X[:, column], codes), column] = np.nan
        return X_masked

    def _compute_posteriors(self, X: np.ndarray) -> np.ndarray:
        """Compute the class probabilities of rows that the schema has encoded."""
        X_transposed = self._encoder.encode(self._mask_unseen_categories(X)).X_transposed
        likelihoods = self._compute_likelihoods(self._append_missing_indicators(X_transposed, X))
        joint = np.multiply(likelihoods, self.class_prior_, order="C")
        return joint / joint.sum(axis=1, keepdims=True)

    @blockwise
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class for each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection
            Rows with the columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``. Only a class with no rows or no prior has probability 0.
        """
        table = self._validate_table(X)
        return self._map_chunks(
            table, self._compute_posteriors, len(self.classes_), self._values_per_row
        )

    @blockwise
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the natural logarithm of ``predict_proba``.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection
            Rows with the columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @blockwise
    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection
            Rows with the columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
            The classes.
        """
        table = self._validate_table(X)
        class_indices = self._map_chunks(
            table,
            lambda chunk: self._compute_posteriors(chunk).argmax(axis=1),
            values_per_row=self._values_per_row,
        )
        return self.classes_[class_indices.astype(np.intp)]


def _find_unseen_codes(sample: Sample) -> dict[int, np.ndarray]:
    """Map each categorical column to the category codes that no row of ``sample`` has."""
    return {
        column: np.flatnonzero(count_codes(sample.values[:, column], len(counts) + 1) == 0)
        for column, counts in sample.schema.category_counts.items()
    }


def _declare_classes(sample: Sample, classes: np.ndarray) -> Sample:
    """Return ``sample`` with a stratum for each of ``classes``, which must cover its labels."""
    strata = cast(Strata, sample.strata).add_classes(classes)
    if len(strata.classes) > len(classes):
        undeclared = np.setdiff1d(strata.classes, classes)[:_MAX_REPORTED_LABELS].tolist()
        raise ValueError(f"classes must contain every label in y, but lacks {undeclared}.")
    return replace(sample, strata=strata)


def _check_priors(priors: Any) -> np.ndarray | None:
    """Validate that ``priors`` is None or a probability distribution, and convert it to floats."""
    if priors is None:
        return None
    if isinstance(priors, dict):
        raise TypeError("priors must list one probability for each class, in sorted order.")
    priors = check_array(np.atleast_1d(priors), ensure_2d=False, dtype=float, input_name="priors")
    if priors.min() < 0 or not np.isclose(priors.sum(), 1):
        raise ValueError("priors must not be negative, and must sum to 1.")
    return priors


def _resolve_priors(priors: np.ndarray | None, class_weights: np.ndarray) -> np.ndarray:
    """Check ``priors`` against the classes, or derive them from ``class_weights`` if None."""
    if priors is None:
        return class_weights / class_weights.sum()
    if priors.shape != class_weights.shape:
        raise ValueError(
            f"priors has shape {priors.shape}, but there are {len(class_weights)} classes. Give "
            "one prior for each class in sorted order, and pass classes to partial_fit."
        )
    if not priors[class_weights > 0].any():
        raise ValueError("priors are 0 for every class that has rows.")
    return priors / priors.sum()
