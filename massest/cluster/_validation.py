"""Validate ``max_samples``, and the input of ``DEMassDBSCAN``, which must be numeric."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from massest._preprocessing._dataframes import find_non_numeric_columns, unwrap_dataframe
from massest._preprocessing._sampler import read_weights
from massest._preprocessing._table import as_table
from massest._utils._validation import check_choice, resolve_sample_size

# Up to this size, check_array takes longer than the prediction itself.
_MAX_FAST_PATH_VALUES = 100_000


def check_max_samples(max_samples: Any) -> None:
    """Raise unless ``max_samples`` is ``"auto"``, a positive count or a fraction in (0, 1]."""
    if isinstance(max_samples, str):
        check_choice(max_samples, "max_samples", ["auto"])
    else:
        resolve_sample_size(max_samples, n_rows=1)


def validate_numeric_data(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """Convert X to a finite numeric array or CSR matrix, and record or check its columns.

    This is scikit-learn's ``validate_data``, except that masked values count as missing, and that
    the error for text or missing values recommends ``MassClusterer``.
    """
    if _is_small_finite_array(X):
        has_fitted_width = not reset and X.shape[1] == estimator.n_features_in_
        if not has_fitted_width or hasattr(estimator, "feature_names_in_"):
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        return X
    try:
        return validate_data(estimator, _fill_masked(X), accept_sparse="csr", reset=reset)
    except (TypeError, ValueError) as error:
        frame, library = unwrap_dataframe(X)
        has_other_types = library is not None and find_non_numeric_columns(frame, library)
        if not (has_other_types or "NaN" in str(error)) or "feature names" in str(error):
            raise
        raise ValueError(
            "DEMassDBSCAN measures distances, so every value must be a number. MassClusterer "
            f"accepts text, categories, dates and missing values. ({str(error).splitlines()[0]})"
        ) from error


def get_pandas_column_names(X: Any) -> list[Any] | None:
    """Return the column names of a pandas-like frame, which may have any type, or else ``None``."""
    columns: Any = getattr(X, "columns", None)
    return columns.tolist() if hasattr(columns, "tolist") else None


def check_numeric_block(block: Any) -> np.ndarray:
    """Convert a block of a Dask collection to a finite numeric array; masked values raise."""
    return check_array(_fill_masked(block))


def check_signed_weights(sample_weight: Any, n_samples: int) -> np.ndarray:
    """Return one finite weight of either sign for each sample; ``None`` gives ones."""
    return np.ones(n_samples) if sample_weight is None else read_weights(sample_weight, n_samples)


def _is_small_finite_array(X: Any) -> bool:
    is_float_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f"
    return is_float_matrix and 0 < X.size <= _MAX_FAST_PATH_VALUES and bool(np.isfinite(X).all())


def _fill_masked(X: Any) -> Any:
    """Replace the masked values of a masked array, or of a list of them, by NaN."""
    has_masked_rows = isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X))
    return as_table(X).data if has_masked_rows or np.ma.isMaskedArray(X) else X
