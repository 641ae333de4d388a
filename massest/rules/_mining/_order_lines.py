"""Group order lines into baskets."""

from functools import partial
from typing import Any

import numpy as np

from massest._preprocessing._basket_frames import (
    encode_pandas_order_lines,
    group_polars_order_lines,
    is_pandas_or_polars_frame,
    make_frame_from_records,
)
from massest._preprocessing._item_columns import (
    get_output_library,
    make_item_column,
    make_pandas_series,
    split_into_lists,
)
from massest._utils._dask import is_dask, make_empty_frame
from massest.rules._mining._baskets import Baskets, argsort_codes

_MAX_LISTED_COLUMNS = 30


def make_baskets(lines: Any, basket: Any = "basket", item: Any = "item") -> Any:
    """Group order lines, with one item in each row, into baskets.

    A basket's lines need not be adjacent. An item that a basket has twice is listed once, and a
    line with no item adds nothing but its basket. Other columns are ignored, so drop returns and
    cancelled lines first.

    Parameters
    ----------
    lines : pandas, polars or Dask frame, or list of dictionaries
        The order lines.
    basket : column name or list of them, default="basket"
        What identifies a basket, such as ``"order"`` or ``["customer", "day"]``.
    item : column name, default="item"
        The column of items.

    Returns
    -------
    Series of lists
        One list for each basket, in order of first appearance; from Dask, in no set order. A
        pandas series has the baskets' identifiers as its index. A polars series is in the order
        of ``lines.unique(basket, maintain_order=True)``.

    See Also
    --------
    RuleMiner : Find association rules in the baskets.

    Examples
    --------
    >>> import pandas as pd
    >>> from massest.rules import make_baskets
    >>> lines = pd.DataFrame({"order": [7, 9, 7], "product": ["tea", "jam", "milk"]})
    >>> make_baskets(lines, basket="order", item="product").to_dict()
    {7: ['tea', 'milk'], 9: ['jam']}
    """
    key_columns = basket if isinstance(basket, list) else [basket]
    if isinstance(lines, list):
        lines = make_frame_from_records(lines)
    _check_order_lines(lines, key_columns, item)
    if is_dask(lines):
        lines = lines[[*key_columns, item]]
        group_lines = partial(_group_pandas_order_lines, key_columns=key_columns, item_column=item)
        meta = group_lines(make_empty_frame(lines))
        return lines.shuffle(key_columns).map_partitions(group_lines, meta=meta)
    if get_output_library(lines) == "polars":
        return group_polars_order_lines(lines, key_columns, item)
    return _group_pandas_order_lines(lines, key_columns, item)


def _check_order_lines(lines: Any, key_columns: list[Any], item_column: Any) -> None:
    """Raise an error unless ``lines`` is a frame that has these distinct columns."""
    if not (is_pandas_or_polars_frame(lines) or (is_dask(lines) and hasattr(lines, "columns"))):
        raise TypeError(
            f"Order lines are a pandas, polars or Dask frame, not {type(lines).__name__}. Call "
            "collect() on a LazyFrame."
        )
    column_names = list(lines.columns)
    for name in [*key_columns, item_column]:
        if name not in column_names:
            raise ValueError(
                f"The lines have no column {name!r}. Set basket and item to two of "
                f"{column_names[:_MAX_LISTED_COLUMNS]}."
            )
    if not key_columns or item_column in key_columns:
        raise ValueError(f"basket must name columns other than the item's, {item_column!r}.")


def _group_pandas_order_lines(lines: Any, key_columns: list[Any], item_column: Any) -> Any:
    """Group a pandas frame into a series of lists of distinct items, indexed by the basket key."""
    encoded = encode_pandas_order_lines(lines, key_columns, item_column)
    lengths = np.bincount(encoded.basket_codes, minlength=len(encoded.basket_keys))
    item_codes = encoded.item_codes[argsort_codes(encoded.basket_codes)]
    baskets = Baskets.from_codes(encoded.items, np.append(0, lengths.cumsum()), item_codes)
    items = make_item_column(baskets.items, baskets.item_codes, None)
    item_lists = split_into_lists(items, baskets.offsets)
    return make_pandas_series(item_lists, encoded.basket_keys, item_column)
