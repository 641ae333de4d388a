"""Read the four counts of each rule from an array, a frame or mlxtend's rule table."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from massest._preprocessing._frame_access import get_named_columns
from massest._utils._dask import raise_if_dask
from massest.rules._measures._polynomial import CELLS

MAX_COUNT = 2.0**53
# Supports may be rounded to six decimals, as long as the nearest count stays unambiguous.
_SUPPORT_TOLERANCE = 5.1e-7
_MAX_COUNT_ERROR = 0.25
_SUPPORT_COLUMNS = ("support", "antecedent support", "consequent support")


def read_counts(X: Any, n_baskets: int | None = None) -> np.ndarray:
    """Validate a table of rules, and return its counts f11, f10, f01, f00 of shape (n_rules, 4).

    The result may be a view of ``X``. ``n_baskets`` is required for a table of supports.
    """
    raise_if_dask(X, "The table of rules")
    columns = get_named_columns(X)
    if columns is not None:
        X = _read_named_columns(columns.names, columns.read_column, n_baskets)
    elif sparse.issparse(X):
        X = X.toarray() if X.shape[-1] == 4 else np.empty((0, X.shape[-1]))
    if not (type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "iuf"):
        X = check_array(X, dtype=np.float64, ensure_min_samples=0, ensure_all_finite=False)
    if X.shape[1] != 4:
        raise ValueError(
            f"X has {X.shape[1]} features, but a rule is four counts: {', '.join(CELLS)}."
        )
    if len(X) and not (X.min() >= 0 and float(X.max()) <= MAX_COUNT):
        row, cell = np.argwhere(~((X >= 0) & (X.astype(float) <= MAX_COUNT)))[0]
        cause = "Negative values in data" if X[row, cell] < 0 else "NaN, inf or too large a count"
        raise ValueError(
            f"{cause}: {CELLS[cell]} is {X[row, cell]} in row {row}. Counts run from 0 to 2**53."
        )
    return X


def _read_named_columns(names: Any, read_column: Any, n_baskets: int | None) -> np.ndarray:
    """Return the counts from named count columns, support columns or four unnamed columns."""

    def stack_columns(selected_names: Any) -> np.ndarray:
        """Return the named columns as float64, in an array of shape (n_names, n_rules)."""
        values = np.empty((len(selected_names), len(read_column(selected_names[0]))))
        for row, name in zip(values, selected_names, strict=True):
            try:
                row[:] = read_column(name)
            except (TypeError, ValueError) as error:
                raise ValueError(f"Column {name!r} must hold numbers: {error}") from None
        return values

    if set(CELLS) <= set(names):
        return stack_columns(CELLS).T
    if set(_SUPPORT_COLUMNS) <= set(names):
        return _convert_supports(stack_columns(_SUPPORT_COLUMNS), n_baskets)
    if len(names) == 4 and not any(isinstance(name, str) for name in names):
        return stack_columns(names).T
    missing = ", ".join(cell for cell in CELLS if cell not in names)
    raise ValueError(
        f"The table has no column {missing}. Name the counts {', '.join(CELLS)}, pass them as an "
        "array in that order, or pass a miner's rules_ or mlxtend's rule table."
    )


def _convert_supports(supports: np.ndarray, n_baskets: int | None) -> np.ndarray:
    """Convert joint, antecedent and consequent supports of shape (3, n_rules) to the counts."""
    if n_baskets is None:
        raise ValueError(
            "This table holds supports, as mlxtend's does. Set n_baskets to the number of baskets "
            "that were mined, so that the counts can be rebuilt."
        )
    scaled = supports * n_baskets
    rounded = np.rint(scaled)
    if not np.abs(scaled - rounded).max(initial=0) <= min(
        _SUPPORT_TOLERANCE * n_baskets, _MAX_COUNT_ERROR
    ):
        raise ValueError(
            f"The supports are not whole counts out of n_baskets={n_baskets}. Give the number of "
            "baskets that were mined, and supports that are neither rounded nor missing."
        )
    joint_count, antecedent_count, consequent_count = rounded
    return np.array(
        [
            joint_count,
            antecedent_count - joint_count,
            consequent_count - joint_count,
            n_baskets - antecedent_count - consequent_count + joint_count,
        ]
    ).T
