"""Choose the floating-point dtype of a transformer's output from that of its input."""

import narwhals.stable.v2 as nw
import numpy as np

from massest._preprocessing._table import Table


def select_output_dtype(table: Table) -> np.dtype:
    """Return float32 if every column of ``table`` is float32, and float64 otherwise."""
    if not table.library:
        is_float32 = table.data.dtype == np.float32
    elif table.library.is_pandas_like():
        # Reading the schema through narwhals would take longer than transforming one row.
        is_float32 = set(table.native_data.dtypes) == {np.dtype(np.float32)}
    else:
        is_float32 = set(table.narwhals_data.schema.values()) == {nw.Float32()}
    return np.dtype(np.float32 if is_float32 else np.float64)
