"""Access the columns and rows of a data frame as they are, without inferring column types."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from massest._preprocessing._table import Table


class NamedColumns(NamedTuple):
    """The column names of a table, and a function that reads one column by its name."""

    names: Sequence[Any]
    read_column: Callable[[Any], np.ndarray]


def get_named_columns(X: Any) -> NamedColumns | None:
    """Return the columns of a data frame or a structured array, or None for any other input."""
    dataframe = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(dataframe, nw.DataFrame):
        return NamedColumns(dataframe.columns, lambda name: dataframe.get_column(name).to_numpy())
    if isinstance(X, np.ndarray) and X.dtype.names:
        return NamedColumns(X.dtype.names, X.__getitem__)
    return None


def get_row_iterable(X: Any) -> Any:
    """Return the rows of a data frame as tuples, and any other input unchanged."""
    dataframe = nw.from_native(X, eager_only=True, pass_through=True)
    return dataframe.rows() if isinstance(dataframe, nw.DataFrame) else X


def take_native_rows(table: Table, row_indices: list[int]) -> Any:
    """Select rows by position, and return them in the container type of the input."""
    return nw.to_native(table.narwhals_data[row_indices], pass_through=True)


def repeat_dataframe_row(
    table: Table, row_index: int, new_columns: Mapping[Any, np.ndarray]
) -> Any:
    """Return a native data frame that repeats one row, except in the columns of ``new_columns``.

    ``new_columns`` maps column names to arrays whose common length is the number of output rows.
    """
    n_rows = len(next(iter(new_columns.values())))
    repeated = table.narwhals_data[[row_index] * n_rows]
    backend = repeated.implementation
    if backend.is_pandas_like():
        repeated = nw.maybe_reset_index(repeated)
    series = [nw.new_series(name, values, backend=backend) for name, values in new_columns.items()]
    return repeated.with_columns(*series).to_native()
