"""Read the data frames and series that hold market baskets or order lines."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from massest._preprocessing._output import make_dataframe

NUMERIC_TYPES = Real | Decimal | np.bool_


class QuantityFrame(NamedTuple):
    """A frame with one column of booleans or quantities for each item."""

    column_names: list[Any]
    quantities: Any  # A 2-D array, or a CSC matrix of the signs of the values.
    first_rows: np.ndarray  # The values of the first rows, with NaN where they are missing.
    is_boolean: bool


class OrderLines(NamedTuple):
    """Order lines as codes. A missing item has the code -1."""

    basket_keys: Any  # A pandas index, in order of first appearance.
    basket_codes: np.ndarray
    items: list[Any]
    item_codes: np.ndarray


def is_frame_or_series(X: Any) -> bool:
    """Return whether ``X`` is an in-memory data frame or series of any library."""
    return nw.dependencies.is_into_dataframe(X) or nw.dependencies.is_into_series(X)


def is_pandas_or_polars_frame(X: Any) -> bool:
    """Return whether ``X`` is a pandas or an eager polars data frame."""
    return nw.dependencies.is_pandas_dataframe(X) or nw.dependencies.is_polars_dataframe(X)


def get_column_names(X: Any) -> list[Any] | None:
    """Return the column names of an in-memory data frame, or None for any other object."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame.columns if isinstance(frame, nw.DataFrame) else None


def make_frame_from_records(records: list[Mapping[Any, Any]], keys: Any = None) -> Any:
    """Build a frame with the columns ``keys``, by default all. An absent key is a missing value."""
    keys = keys or dict.fromkeys(key for record in records for key in record)
    columns = {
        key: np.fromiter((record.get(key) for record in records), object, len(records))
        for key in keys
    }
    return make_dataframe(columns, None)


def has_attribute_column(X: Any, n_inspected_rows: int) -> bool:
    """Return whether ``X`` is a frame with a categorical column, or text or times beside others.

    A column of collections holds baskets, as does a single column of text.
    """
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return False
    # narwhals is slow to convert the dtypes of a wide frame.
    if frame.implementation.is_pandas() and all(dtype.kind in "biuf" for dtype in set(X.dtypes)):
        return False
    for name, dtype in frame.schema.items():
        if dtype in (nw.Categorical, nw.Enum):
            return True
        if len(frame.columns) > 1 and not (dtype.is_numeric() or dtype == nw.Boolean):
            values = frame.get_column(name).drop_nulls()[:n_inspected_rows].to_list()
            if any(isinstance(value, list | tuple | set | np.ndarray) for value in values):
                return False
            if not all(isinstance(value, int | float | np.number | np.bool_) for value in values):
                return True
    return False


def read_basket_frame(X: Any, n_inspected_rows: int) -> QuantityFrame | list[Any] | None:
    """Read a frame of quantities, or a series or one-column frame of baskets as a list.

    Return None if ``X`` is neither a frame nor a series.
    """
    frame = nw.from_native(X, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"X is a {type(X).__name__}. Call its collect() first.")
    if isinstance(frame, nw.Series):
        return frame.to_list()
    if not isinstance(frame, nw.DataFrame):
        return None
    if _has_single_numpy_dtype(frame):
        values = frame.to_native().to_numpy()
        return QuantityFrame(frame.columns, values, values[:n_inspected_rows], values.dtype == bool)

    row_indices = [np.empty(0, np.intp)]
    signs = [np.empty(0, np.int8)]
    first_rows = np.empty((min(len(frame), n_inspected_rows), len(frame.columns)))
    is_boolean = True
    for position, name in enumerate(frame.columns):
        column = frame.get_column(name)
        values = _read_numeric_series(column)
        if values is None:
            if len(frame.columns) == 1 and column.dtype != nw.Categorical:
                return column.to_list()
            raise ValueError(
                f"Column {name!r} holds {column.dtype}, where one column per item, holding "
                "booleans or quantities was expected. Pass a column of baskets by itself, and new "
                "baskets in the form that was mined."
            )
        is_boolean &= values.dtype == bool
        rows = np.flatnonzero(values if values.dtype == bool else (values > 0) | (values < 0))
        row_indices.append(rows)
        signs.append(np.where(values[rows] > 0, np.int8(1), np.int8(-1)))
        first_rows[:, position] = values[:n_inspected_rows]
    column_offsets = np.cumsum(list(map(len, row_indices)))
    csc_arrays = np.concatenate(signs), np.concatenate(row_indices), column_offsets
    quantities = sparse.csc_array(csc_arrays, shape=frame.shape)
    return QuantityFrame(frame.columns, quantities, first_rows, is_boolean)


def read_numeric_column(X: Any, name: Any) -> np.ndarray | None:
    """Read a column of a frame as numbers, with NaN for missing; None if it has other values."""
    return _read_numeric_series(nw.from_native(X, eager_only=True).get_column(name))


def read_first_numeric_rows(X: Any, n_rows: int) -> np.ndarray | None:
    """Read the first rows of a frame as float64, or return None if no column is numeric."""
    frame = nw.from_native(X, eager_only=True)[:n_rows]
    if not any(dtype.is_numeric() for dtype in frame.schema.values()):
        return None
    return np.column_stack([column.cast(nw.Float64).to_numpy() for column in frame.iter_columns()])


def _has_single_numpy_dtype(frame: nw.DataFrame[Any]) -> bool:
    """Return whether a frame is a pandas frame that converts to a numeric array as a whole."""
    if not frame.implementation.is_pandas():
        return False
    dtypes = set(frame.to_native().dtypes)
    return len(dtypes) == 1 and all(
        isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes
    )


def _read_numeric_series(series: nw.Series[Any]) -> np.ndarray | None:
    """Convert a series to booleans or numbers, with NaN for missing; None for other values."""
    if series.dtype in (nw.Array, nw.Categorical):
        return None
    values = series.to_numpy()
    if values.dtype == object:
        is_present = ~series.is_null().to_numpy()
        if all(isinstance(value, NUMERIC_TYPES) for value in values[is_present]):
            return np.where(is_present, values, np.nan).astype(float)
    return values if values.dtype.kind in "biuf" else None


def encode_pandas_order_lines(lines: Any, key_columns: list[Any], item_column: Any) -> OrderLines:
    """Encode the basket and the item of each row of a pandas frame as integers."""
    for key_column in key_columns:
        _raise_if_missing_keys(key_column, int(lines[key_column].isna().sum()))
    groups = lines.groupby(key_columns, sort=False, observed=True)
    item_codes, items = lines[item_column].factorize()
    # A missing value turns a column of integers into floats.
    if items.dtype.kind == "f" and (items % 1 == 0).all():
        items = items.astype(np.int64)
    return OrderLines(
        basket_keys=groups.size().index,
        basket_codes=groups.ngroup().to_numpy(np.int64),
        items=items.tolist(),
        item_codes=item_codes.astype(np.int32),
    )


def group_polars_order_lines(lines: Any, key_columns: list[Any], item_column: Any) -> Any:
    """Group a polars frame into a series with the list of distinct items of each basket."""
    import polars as pl

    for key_column in key_columns:
        keys = lines[key_column]
        if keys.dtype.is_float():
            keys = keys.fill_nan(None)
        _raise_if_missing_keys(key_column, keys.null_count())
    distinct_items = pl.col(item_column).drop_nulls().unique(maintain_order=True)
    return lines.group_by(key_columns, maintain_order=True).agg(distinct_items)[item_column]


def _raise_if_missing_keys(key_column: Any, n_missing: int) -> None:
    if n_missing:
        raise ValueError(
            f"Column {key_column!r} is missing in {n_missing:,} of the lines, which would all "
            "become one basket. Drop those lines, or fill the column in."
        )
