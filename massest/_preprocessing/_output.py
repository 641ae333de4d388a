"""Build output data frames in the library of the input."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from massest._preprocessing._table import Table

# The report columns that hold values of the input table, and so numbers if it is numeric.
_VALUE_COLUMNS = ("value", "expected")


def make_dataframe(columns: dict[str, Any], library: str | None) -> Any:
    """Build a data frame from 1-D arrays, in ``library`` or else in pandas or polars.

    If none of them is installed, return a structured array.
    """
    candidates = (library, "pandas", "polars")
    library = next((name for name in candidates if name and find_spec(name)), None)
    if library is None:
        dtype = np.dtype([(name, values.dtype) for name, values in columns.items()])
        return np.rec.fromarrays(list(columns.values()), dtype).view(np.ndarray)
    module = import_module(library)
    if library == "pandas":
        index = module.RangeIndex(len(next(iter(columns.values()))))
        # With an explicit dtype, pandas does not scan the objects to infer one.
        object_series = {
            name: module.Series(values, index, object, copy=False)
            for name, values in columns.items()
            if values.dtype == object
        }
        return module.DataFrame(columns | object_series, index, copy=False)
    object_lists = {
        name: values.tolist()
        for name, values in columns.items()
        if isinstance(values, np.ndarray) and values.dtype == object
    }
    return module.DataFrame(columns | object_lists, strict=False)


def make_row_report(table: Table, rows: np.ndarray, columns: dict[str, np.ndarray]) -> Any:
    """Build a data frame of ``columns``, with one row for each of these ``rows`` of ``table``.

    For pandas input it has the index of those rows; otherwise a column "row" holds their indices.
    """
    if table.library and table.library.is_pandas_like():
        return make_table_like(table, columns).set_axis(table.native_data.index[rows])
    return make_table_like(table, {"row": rows, **columns})


def get_row_labels(table: Table, rows: np.ndarray) -> list[Any]:
    """Return the index labels of these ``rows`` of a pandas frame, and else the row numbers."""
    if table.library and table.library.is_pandas_like():
        return table.native_data.index[rows].tolist()
    return rows.tolist()


def make_table_like(table: Table, columns: dict[str, np.ndarray]) -> Any:
    """Build a data frame of ``columns`` in the library of ``table``, or in the default one."""
    if not table.library or table.library.is_pandas_like():
        return make_dataframe(columns, "pandas" if table.library else None)
    # The other libraries need one type in each column.
    data: dict[str, Any] = {}
    dtypes: dict[str, Any] = {}
    for name, values in columns.items():
        if values.dtype.kind in "ib":
            data[name] = values
            dtypes[name] = nw.Int64() if values.dtype.kind == "i" else nw.Boolean()
            continue
        is_numeric = values.dtype != object or (table.is_numeric and name in _VALUE_COLUMNS)
        convert = float if is_numeric else str
        data[name] = [None if value is None else convert(value) for value in values]
        dtypes[name] = nw.Float64() if is_numeric else nw.String()
    return nw.from_dict(data, dtypes, backend=table.library.to_native_namespace()).to_native()
