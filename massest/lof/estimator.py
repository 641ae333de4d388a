"""The local outlier factor, with scikit-learn's interface."""

import warnings
from dataclasses import is_dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import Tags, check_scalar
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from massest._base import TableEstimator, rollback_on_error
from massest._neighbors._metric import check_metric_input, parse_minkowski_metric
from massest._preprocessing._column_names import are_strings, check_non_string_names
from massest._preprocessing._dataframes import get_column_names, unwrap_dataframe
from massest._preprocessing._encoder import Encoder
from massest._preprocessing._table import as_table
from massest._utils._dask import blockwise, is_dask, raise_if_dask
from massest._utils._validation import (
    check_choice,
    check_contamination,
    check_count,
    reject_unused_parameters,
)
from massest.lof._demass import DensityRatioLOF, compute_auto_threshold
from massest.lof._kneighbors import NeighborQueriesMixin
from massest.lof._minkowski import MinkowskiLOF
from massest.lof._prediction import LOFPredictionMixin
from massest.lof._sklearn import SklearnIndex, SklearnMetricLOF
from massest.metrics._local import compute_lof_score
from massest.metrics._ranking import RankingScoreMixin

# The offset_ of LocalOutlierFactor for contamination="auto".
_AUTO_OFFSET = -1.5
_ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute", "demass")
_SKLEARN_INDEX_PARAMETERS = (
    "n_neighbors",
    "algorithm",
    "leaf_size",
    "metric",
    "p",
    "metric_params",
    "n_jobs",
)


class DEMassLOF(LOFPredictionMixin, NeighborQueriesMixin, RankingScoreMixin, TableEstimator):
    """Find rows whose density is below that of their neighbors: a fast ``LocalOutlierFactor``.

    By default it measures distances, and computes the local outlier factor [1]_, which it keeps
    finite among duplicates. ``algorithm="demass"`` estimates densities from mass instead [2]_, so
    it takes linear time and any raw table. See :doc:`/migrating_lof`.

    Parameters
    ----------
    n_neighbors : int, default=20
        The number of neighbors, limited to ``n_samples - 1``. For ``"demass"``, the maximum number
        of a tree's rows in one leaf.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute", "demass"}, default="auto"
        ``"demass"`` is DEMass-LOF: the density of the parent of a row's leaf over that of the
        leaf. The other values choose only the index behind ``kneighbors``, and behind the metrics
        that scikit-learn measures.
    leaf_size : int, default=30
        The leaf size of that index.
    metric : str or callable, default="minkowski"
        ``"euclidean"``, ``"manhattan"``, ``"chebyshev"``, ``"minkowski"`` with ``p`` of 1 or more,
        ``"cosine"`` and ``"haversine"`` are fast. ``"precomputed"``, a callable or any other metric
        has scikit-learn's speed, and its unbounded factors near duplicates. ``"demass"`` takes no
        ``metric``, ``p`` or ``metric_params``.
    p : float, default=2
        The order of the Minkowski metric.
    metric_params : dict, default=None
        Further arguments of the metric.
    contamination : "auto" or float, default="auto"
        ``"auto"`` flags a factor above 1.5, or for ``"demass"`` above a threshold between 8 and
        16. A fraction in (0, 0.5] flags that fraction of the training rows.
    novelty : bool, default=False
        If false, ``fit_predict`` labels the training rows. If true, ``predict``,
        ``decision_function`` and ``score_samples`` apply to new rows.
    n_jobs : int, default=None
        The number of threads; -1 uses every core. Results do not depend on it.
    max_candidates : "auto" or int, default="auto"
        ``"auto"`` finds the exact neighbors. A number makes the search approximate, and its time
        linear: each row is compared with about this many others. A number raises an error with
        ``"demass"``, with a metric that is not fast, and with wide sparse rows.
    n_estimators : int, default=50
        The number of trees for ``"demass"``. The other algorithms accept only the default.
    max_samples : int or float, default=1024
        The rows in each of those trees, as a count or a fraction; at most half of all rows. The
        other algorithms accept only the default.
    random_state : int, RandomState or Generator, default=0
        Seeds those subsamples and trees.
    verbose : int, default=0
        If positive, show progress bars. Needs tqdm.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        The negative factor of each training row: about -1 for an inlier, and lower for an outlier.
        With ``"demass"`` it is lazy for a Dask collection, absent after ``partial_fit``, and left
        out of pickles if ``novelty=True``.
    offset_ : float
        Rows that score below it are outliers.
    n_neighbors_ : int
        The number of neighbors that was used.
    n_samples_fit_ : int
        The number of training rows.
    effective_metric_ : str or callable
        The metric, under its most specific name. Absent with ``"demass"``.
    effective_metric_params_ : dict
        The keyword arguments of that metric. Absent with ``"demass"``.
    feature_types_ : dict
        Only with ``"demass"``: the type of each column; see :ref:`text-columns`.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if ``X`` had names.

    See Also
    --------
    sklearn.neighbors.LocalOutlierFactor : The estimator whose interface this one has.
    MassAnomalyDetector : Detects and explains anomalies in raw tables.

    References
    ----------
    .. [1] M. M. Breunig, H.-P. Kriegel, R. T. Ng and J. Sander, "LOF: identifying density-based
       local outliers", ACM SIGMOD, 2000.
    .. [2] K. M. Ting, T. Washio, J. R. Wells, F. T. Liu and S. Aryal, "DEMass: a new density
       estimator for big data", Knowledge and Information Systems 35(3), 2013.

    Examples
    --------
    >>> from massest import DEMassLOF
    >>> DEMassLOF(n_neighbors=2).fit_predict([[0.0], [0.4], [25.0], [0.9]])
    array([ 1,  1, -1,  1])
    """

    _model: MinkowskiLOF | SklearnMetricLOF | DensityRatioLOF
    # A distance-based model that was stored before format 3 has no record of non-string names.
    _non_string_names: Any = ()

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: str | float = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        max_candidates: str | int = "auto",
        n_estimators: int = 50,
        max_samples: float = 1024,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.contamination = contamination
        self.novelty = novelty
        self.n_jobs = n_jobs
        self.max_candidates = max_candidates
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.random_state = random_state
        self.verbose = verbose

    @rollback_on_error
    def fit(self, X: Any, y: Any = None) -> Self:
        """Compute the outlier factor of each training row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, or the distances between them if ``metric="precomputed"``. ``"demass"`` also
            takes raw data frames and Dask collections.
        y : ignored
            Present for scikit-learn's conventions.

        Returns
        -------
        self
            The fitted estimator.
        """
        contamination = self._check_parameters()
        self._clear_fitted_state()
        if self.algorithm == "demass":
            self._fit_density_ratios(X, contamination, is_partial=False)
            self.negative_outlier_factor_ = self._compute_scores(X)
        else:
            self.negative_outlier_factor_ = self._fit_neighbors(X)
            self.offset_ = _AUTO_OFFSET
        if contamination is not None and not is_dask(X):
            self.offset_ = np.percentile(self.negative_outlier_factor_, 100 * contamination)
        return self

    @available_if(lambda self: self.algorithm == "demass" and self.novelty)
    @rollback_on_error
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a chunk of rows. Needs ``algorithm="demass"`` and ``novelty=True``.

        The model is rebuilt from a uniform, bounded sample of all rows so far, so their order does
        not matter. Unlike ``fit``, it leaves that sample in a pickle.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection
            Rows with the same columns in each call.
        y : ignored
            Present for scikit-learn's conventions.

        Returns
        -------
        self
            The fitted estimator.
        """
        contamination = self._check_parameters()
        self._fit_density_ratios(X, contamination, is_partial=True)
        # The scores from an earlier fit do not describe the updated model.
        self.__dict__.pop("negative_outlier_factor_", None)
        return self

    def _check_parameters(self) -> float | None:
        """Validate the parameters, and return ``contamination`` as a fraction, or None for auto."""
        check_count(self.n_neighbors, "n_neighbors")
        check_choice(self.algorithm, "algorithm", _ALGORITHMS)
        check_count(self.leaf_size, "leaf_size")
        check_scalar(self.novelty, "novelty", (bool, np.bool_))
        mode = f"algorithm={self.algorithm!r}"
        if self.algorithm == "demass":
            check_count(self.n_estimators, "n_estimators")
            reject_unused_parameters(self, ["p", "metric_params", "max_candidates"], mode)
            # The default metric with the default p is the Euclidean metric, so that name passes.
            if self.metric != "euclidean":
                reject_unused_parameters(self, ["metric"], mode)
        else:
            reject_unused_parameters(self, ["n_estimators", "max_samples"], mode)
            if parse_minkowski_metric(self.metric, self.p, self.metric_params) is None:
                reject_unused_parameters(self, ["max_candidates"], f"metric={self.metric!r}")
            self._resolve_max_candidates()
        return check_contamination(self.contamination)

    def _resolve_max_candidates(self) -> int | None:
        """Validate ``max_candidates``, and return it as an integer, or None for an exact search."""
        if isinstance(self.max_candidates, str):
            check_choice(self.max_candidates, "max_candidates, if not a number,", ("auto",))
            return None
        return check_count(self.max_candidates, "max_candidates")

    def _clear_fitted_state(self) -> None:
        """Remove the public attributes and the components of an earlier fit, by any algorithm."""
        parameters = self.get_params(deep=False)
        self.__dict__ = {
            name: value
            for name, value in vars(self).items()
            if name in parameters or not (name.endswith("_") or is_dataclass(value))
        }

    def _fit_neighbors(self, X: Any) -> np.ndarray:
        """Fit the distance-based model, and return the negative factors of the training rows."""
        metric = parse_minkowski_metric(self.metric, self.p, self.metric_params)
        X = self._validate_samples(X, reset=True)
        self.n_samples_fit_ = X.shape[0]
        self.n_neighbors_ = self._resolve_n_neighbors(self.n_samples_fit_)
        index = SklearnIndex(X, {name: getattr(self, name) for name in _SKLEARN_INDEX_PARAMETERS})
        if metric is None:
            self._model, factors = SklearnMetricLOF.fit(index, self.n_neighbors_, self._runner)
        else:
            self._model, factors = MinkowskiLOF.fit(
                index, metric, self.n_neighbors_, self._resolve_max_candidates(), self._runner
            )
        self.effective_metric_, self.effective_metric_params_ = self._model.get_effective_metric()
        return _cast_scores(-factors, X.dtype)

    def _resolve_n_neighbors(self, n_samples: int) -> int:
        """Limit ``n_neighbors`` to ``n_samples - 1``, with ``LocalOutlierFactor``'s warning."""
        if n_samples == 1:
            raise ValueError(
                "Expected n_neighbors < n_samples_fit, but n_neighbors = 1, n_samples_fit = 1, "
                "n_samples = 1. A single row has no neighbors."
            )
        if self.n_neighbors > n_samples:
            warnings.warn(
                f"n_neighbors is {self.n_neighbors}, but there are only {n_samples} rows, so "
                "n_neighbors will be set to (n_samples - 1).",
                stacklevel=5,
            )
        return min(int(self.n_neighbors), n_samples - 1)

    def _validate_samples(self, X: Any, reset: bool = False) -> Any:
        """Convert ``X`` to an array or a CSR matrix, and record or check its columns."""
        raise_if_dask(X, "X")
        self._check_non_string_names(X, reset)
        # validate_data would use the values under a mask, where as_table puts NaN.
        has_masked_rows = isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X))
        if has_masked_rows or np.ma.isMaskedArray(X):
            X = as_table(X, self).native_data
        ensure_all_finite = "allow-nan" if self.metric == "nan_euclidean" else True
        X = validate_data(
            self, X, reset=reset, accept_sparse="csr", ensure_all_finite=ensure_all_finite
        )
        return check_metric_input(self.metric, X)

    def _check_non_string_names(self, X: Any, reset: bool) -> None:
        """Record or check the column names that ``validate_data`` ignores, such as integers."""
        names = None
        if type(X) is not np.ndarray:  # open_frame is slow compared with scoring one row.
            frame, library = unwrap_dataframe(X)
            names = None if library is None else get_column_names(frame, library)
        if reset:
            self._non_string_names = [] if names is None or are_strings(names) else names
        else:
            check_non_string_names(names, self._fitted_names)

    def _get_nearest_neighbors(self) -> NearestNeighbors:
        """Return the ``NearestNeighbors`` of the distance-based model, fitting it on first use."""
        check_is_fitted(self)
        if isinstance(self._model, DensityRatioLOF):
            raise NotFittedError(
                "This model was fitted with algorithm='demass', which stores no rows. Call fit "
                f"again to find neighbors with algorithm={self.algorithm!r}."
            )
        return self._model.sklearn_index.estimator

    def _fit_density_ratios(self, X: Any, contamination: float | None, is_partial: bool) -> None:
        """Fit DEMass-LOF and ``offset_`` on a sample of ``X``, or of all chunks if partial."""
        sample, rng = self._draw_sample(X, None, None, is_partial)
        self._encoder, encoded = Encoder.fit(sample)
        subsamples = self._draw_subsamples(encoded.X_transposed, self._encoder.feature_weights, rng)
        self.n_neighbors_ = int(self.n_neighbors)
        self.n_samples_fit_ = sample.n_rows
        self._model = model = DensityRatioLOF.fit(subsamples, self.n_neighbors_)
        factors = model.compute_factors(*self._encoder.encode(sample.values))
        if contamination is None:
            self.offset_ = -compute_auto_threshold(factors)
        else:
            self.offset_ = -np.quantile(factors, 1 - contamination)

    def _resolve_max_samples(self, n_rows: int) -> int:
        """Limit each tree to half of the rows, since a row's own count hides it as an outlier."""
        return min(super()._resolve_max_samples(n_rows), (n_rows + 1) // 2)

    @blockwise
    def _compute_scores(self, X: Any) -> np.ndarray:
        """Validate ``X``, and compute the negative outlier factor of each row."""
        # check_is_fitted is slow compared with scoring one row.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        model = self._model
        if not isinstance(model, DensityRatioLOF):
            return self._score_validated_samples(model, self._validate_samples(X))

        def score_chunk(values: np.ndarray) -> np.ndarray:
            return -model.compute_factors(*self._encoder.encode(values))

        values_per_row = max(
            model.log_ratios.partition.n_estimators, len(self._encoder.feature_columns)
        )
        return self._map_chunks(X, score_chunk, values_per_row=values_per_row)

    def _score_validated_samples(
        self, model: MinkowskiLOF | SklearnMetricLOF, X: Any
    ) -> np.ndarray:
        """Compute the negative factors under a distance-based model, in the precision of ``X``."""
        return _cast_scores(-model.compute_factors(X, self._runner), X.dtype)

    def _score_encoded(self, X_transposed: np.ndarray) -> np.ndarray:
        """Compute DEMass-LOF's negative log factors of encoded rows, for ``RankingScoreMixin``."""
        assert isinstance(self._model, DensityRatioLOF)
        return -self._model.compute_log_factors(X_transposed)

    @available_if(lambda self: self.metric != "precomputed")
    def score(self, X: Any, y: Any = None) -> float:
        """Evaluate the model on held-out rows, without labels. Higher is better.

        The score is a product. One factor measures how well the model separates these rows from
        synthetic outliers, which penalizes too many neighbors. The other is the rank correlation
        with a model that is fitted on these rows alone, which penalizes the noise of too few.
        With ``"demass"`` it is the score of :class:`MassEstimator`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            New rows. At most 2,048 of them are used.
        y : ignored
            Present for scikit-learn's conventions.

        Returns
        -------
        float
            At most 1. It compares settings on the same rows, not one table with another.
        """
        check_is_fitted(self)
        model = self._model
        if isinstance(model, DensityRatioLOF):
            return super().score(X)

        def refit_and_score(rows: np.ndarray) -> np.ndarray:
            estimator = clone(self).set_params(n_neighbors=min(self.n_neighbors_, len(rows) - 1))
            return estimator.fit(rows).negative_outlier_factor_

        score_rows = partial(self._score_validated_samples, model)
        return compute_lof_score(self._validate_samples(X), score_rows, refit_and_score)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        # The size of a stored DEMass-LOF for new rows must not depend on the number of rows.
        if self.novelty and isinstance(getattr(self, "_model", None), DensityRatioLOF):
            state.pop("negative_outlier_factor_", None)
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.metric == "nan_euclidean" or self.algorithm == "demass"
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.positive_only = self.metric == "precomputed"
        return tags


def _cast_scores(scores: np.ndarray, input_dtype: np.dtype) -> np.ndarray:
    """Cast negative scores to float32, without overflow, for float32 input; else to float64."""
    if input_dtype != np.float32:
        return scores.astype(np.float64, copy=False)
    return np.maximum(scores, np.finfo(np.float32).min).astype(np.float32)
