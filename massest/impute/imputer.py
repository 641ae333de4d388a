"""The transformer that fills the missing values of a raw table."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from massest._base import DEFAULT_SAMPLE_ROWS, SampleEstimator
from massest._preprocessing._column_names import are_strings
from massest._preprocessing._editing import append_columns, rename_columns, replace_cells
from massest._preprocessing._table import Table, as_table
from massest._preprocessing._time_zones import find_time_zones
from massest._utils._dask import (
    blockwise,
    is_dask,
    make_example_rows,
    make_transform_lazy,
    reduce_blocks,
)
from massest._utils._validation import check_count
from massest.impute._model import ImputationModel, make_settings

_VALUES_PER_COLUMN = 8  # The number of working copies of a chunk.
_SCORE_SAMPLES = 1000
_SCORE_FOLDS = 10
_MAX_RELATIVE_ERROR = 2  # So that one almost constant column cannot dominate the score.


def _keep_dask_dtypes(cls: type["MassImputer"]) -> type["MassImputer"]:
    """Make ``transform`` fill a Dask collection lazily, without converting its blocks to arrays.

    Like ``make_transform_lazy``, this dispatches outside the wrapper that ``set_output`` adds.
    """
    eager_transform: Callable[..., Any] = cls.transform

    @wraps(eager_transform)
    def transform(imputer: "MassImputer", /, X: Any) -> Any:
        return imputer._fill_table(X) if is_dask(X) else eager_transform(imputer, X)

    cls.transform = transform  # type: ignore[method-assign, assignment]
    return cls


@_keep_dask_dtypes
@make_transform_lazy
class MassImputer(OneToOneFeatureMixin, TransformerMixin, SampleEstimator):
    """Fill the missing values of a raw table, and change nothing else.

    Each missing cell gets the most probable category, or the median number, of its column given
    the rest of its row. That distribution is the conditional mass: a robust linear fit and a few
    randomized trees for each column. Filled values keep the column's dtype, resolution and range,
    and exact relations such as a total. See :doc:`/cleaning`.

    Parameters
    ----------
    n_estimators : int, default=8
        The number of trees for each column. More lower the error a little, and take
        proportionally longer.
    min_samples_leaf : int, default=2
        The fewest training rows in a leaf. Higher values suit noisy tables.
    max_samples : int or float, default=8192
        The number of rows that the model is fitted on, or their fraction.
    add_indicator : bool, default=False
        Whether to append a boolean column ``missingindicator_<name>`` for each column that had a
        missing value in ``fit``.
    n_jobs : int, default=None
        The number of threads. None means 1, and -1 all processors.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the sample and the trees.
    verbose : int, default=0
        If positive, show progress bars, which need tqdm.

    Attributes
    ----------
    indicator_features_ : ndarray of shape (n_indicators,)
        The positions of the columns that have an indicator. Empty without ``add_indicator``.
    feature_types_ : dict
        How each column is read. An ``"ignored"`` column is not filled.
    n_samples_seen_ : int
        The number of training rows.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if they are all strings.

    See Also
    --------
    MassAnomalyDetector.repair : Correct or blank the wrong cells, before they are imputed.
    sklearn.impute.SimpleImputer : Fill each column with one value.
    sklearn.impute.IterativeImputer : Fill a numeric array by repeated regression.

    Notes
    -----
    A column that has no value in ``fit`` stays missing.

    Examples
    --------
    >>> import numpy as np
    >>> from massest import MassImputer
    >>> parts = np.random.default_rng(0).integers(100, size=(500, 2))
    >>> X = np.column_stack([parts, parts.sum(axis=1)])
    >>> MassImputer(random_state=0).fit(X).transform([[20, np.nan, 50]])
    array([[20., 30., 50.]])
    """

    def __init__(
        self,
        n_estimators: int = 8,
        *,
        min_samples_leaf: int = 2,
        max_samples: float = DEFAULT_SAMPLE_ROWS,
        add_indicator: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.min_samples_leaf = min_samples_leaf
        self.max_samples = max_samples
        self.add_indicator = add_indicator
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, X: Any, sample_weight: Any, is_partial: bool) -> None:
        n_trees = check_count(self.n_estimators, "n_estimators")
        min_samples_leaf = check_count(self.min_samples_leaf, "min_samples_leaf")
        check_scalar(self.add_indicator, "add_indicator", (bool, np.bool_))
        self._resolve_max_samples(1)
        is_update = is_partial and self.__sklearn_is_fitted__()

        sample, rng = self._draw_sample(X, None, sample_weight, is_partial)
        table = self._validate_table(make_example_rows(X) if is_dask(X) else X)
        if sample.schema.aggregator:
            raise ValueError(
                f"X has {table.n_columns:,} columns of mostly zeros, which are too many to impute. "
                "Use sklearn.impute.SimpleImputer, or select fewer columns."
            )
        time_zones = find_time_zones(table, sample.schema.column_types)
        settings = make_settings(n_trees, min_samples_leaf, len(sample.values))
        seed = int(rng.integers(2**63))
        self._model = ImputationModel.fit(sample, time_zones, settings, seed, self._runner)
        incomplete = np.empty(0, np.intp)
        if self.add_indicator:
            incomplete = self._find_incomplete_columns(X if is_dask(X) else table)
            if is_update:
                incomplete = np.union1d(self.indicator_features_, incomplete)
        self.indicator_features_: np.ndarray = incomplete

    def _compute_sample_size(self, n_rows: int) -> int:
        return self._resolve_max_samples(n_rows)

    def _find_incomplete_columns(self, X: Any) -> np.ndarray:
        """Return the columns with a missing value in any row of a Table or a Dask collection."""
        schema = self._schema

        def find_in_block(_: int, block: Any) -> np.ndarray:
            table = block if isinstance(block, Table) else as_table(block)
            chunk_size = table.compute_chunk_size()
            has_missing = np.zeros(table.n_columns, bool)
            for start in range(0, table.n_rows, chunk_size):
                stop = min(start + chunk_size, table.n_rows)
                has_missing |= np.isnan(schema.read_values(table, start, stop)).any(axis=0)
            return np.flatnonzero(has_missing)

        return reduce_blocks(find_in_block, np.union1d, X) if is_dask(X) else find_in_block(0, X)

    def transform(self, X: Any) -> Any:
        """Return a copy of ``X`` with its missing values filled.

        Text that does not parse in a column of numbers or dates, such as "n/a", is missing too.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection
            Rows with the columns seen in ``fit``.

        Returns
        -------
        array, sparse matrix, data frame or Dask collection
            In the library of ``X``, with its index and dtypes, and then any indicator columns.
            The result for a Dask collection is lazy.
        """
        return self._fill_table(X)

    @blockwise
    def _fill_table(self, X: Any) -> Any:
        """Implement ``transform``."""
        table = self._validate_table(X)

        def impute_chunk(start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            values = self._schema.read_values(table, start, stop)
            is_missing = np.isnan(values)
            is_incomplete = is_missing.any(axis=1)
            filled = self._model.impute(values[is_incomplete])
            rows, columns = np.nonzero(is_missing)
            return start + rows, columns, filled[is_missing[is_incomplete]]

        chunk_size = table.compute_chunk_size(_VALUES_PER_COLUMN * table.n_columns)
        chunks = self._runner.map_chunks(impute_chunk, table.n_rows, chunk_size, "Imputing")
        rows, columns, values = map(np.concatenate, zip(*chunks, strict=True))
        is_filled = ~np.isnan(values)
        filled = replace_cells(
            table, self._schema, rows[is_filled], columns[is_filled], values[is_filled]
        )
        if table.library and not self._fitted_names and are_strings(table.column_names or []):
            # scikit-learn has warned that the model was fitted without names, and expects its own.
            filled = rename_columns(filled, super().get_feature_names_out().tolist())
        if not len(self.indicator_features_):
            return filled
        is_missing = np.zeros((table.n_rows, table.n_columns), bool)
        is_missing[rows, columns] = True
        names = self.get_feature_names_out()[table.n_columns :].tolist()
        return append_columns(table, filled, names, is_missing[:, self.indicator_features_])

    def score(self, X: Any, y: Any = None) -> float:
        """Measure how well the observed values of ``X`` are recovered when they are hidden.

        A tenth of the cells is hidden at a time. For each column, the mean absolute error of a
        number or the error rate of a category is divided by that of the training median or mode,
        and capped at 2. Use rows that the model was not fitted on, as cross-validation does.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection
            Rows with the columns seen in ``fit``. At most 1,000 are used.
        y : ignored
            Present for scikit-learn's conventions.

        Returns
        -------
        float
            One minus the mean of those ratios: 1 is perfect, and 0 is no better than a constant.
        """
        rng = np.random.default_rng(0)  # Every candidate of a search must hide the same cells.
        values = self._draw_values(X, _SCORE_SAMPLES, rng)
        folds = rng.integers(_SCORE_FOLDS, size=values.shape)
        estimates = np.empty(values.shape)
        for fold in range(_SCORE_FOLDS):
            is_hidden = folds == fold
            estimates[is_hidden] = self._model.impute(np.where(is_hidden, np.nan, values))[
                is_hidden
            ]
        errors = self._sum_errors(values, estimates)
        baseline_errors = self._sum_errors(values, self._model.baselines)
        is_varying = baseline_errors > 0
        if not is_varying.any():
            return 0.0
        ratios = np.minimum(errors[is_varying] / baseline_errors[is_varying], _MAX_RELATIVE_ERROR)
        return float(1 - ratios.mean())

    def _sum_errors(self, values: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        """Sum each column's absolute errors, or count its wrong categories, skipping NaN."""
        errors = np.abs(values - estimates)
        categorical = list(self._schema.category_codes)
        errors[:, categorical] = np.sign(errors[:, categorical])
        return np.nansum(errors, axis=0)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the input columns, and then those of the indicators.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input names. By default those seen in ``fit``, or else ``x0``, ``x1`` and so on.

        Returns
        -------
        ndarray of str objects
            The names of the output columns.
        """
        check_is_fitted(self)
        names = super().get_feature_names_out(input_features)
        indicators = [f"missingindicator_{name}" for name in names[self.indicator_features_]]
        return np.array([*names, *indicators], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
