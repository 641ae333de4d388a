"""Build output columns of items, itemsets and lists of items, in the user's data frame library."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import pairwise
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

# The number of tuples that are built at once, so that the temporary array stays in the CPU cache.
_TUPLES_PER_CHUNK = 2**11


def get_output_library(X: Any) -> str | None:
    """Return "polars" if ``X`` is a polars frame or series, and None for the default library."""
    is_polars = nw.dependencies.is_polars_dataframe(X) or nw.dependencies.is_polars_series(X)
    return "polars" if is_polars else None


def make_object_array(values: list[Any]) -> np.ndarray:
    """Convert a list to a 1-D object array, even if its elements are sequences."""
    return np.fromiter(values, object, len(values))


def make_series_like(values: list[Any], X: Any, name: str) -> Any:
    """Wrap one value per row of ``X`` in a series of its library, with its index.

    If ``X`` is neither a pandas nor a polars object, return ``values`` unchanged.
    """
    if get_output_library(X) == "polars":
        return import_module("polars").Series(name, values, strict=False)
    if nw.dependencies.is_pandas_dataframe(X) or nw.dependencies.is_pandas_series(X):
        return make_pandas_series(values, X.index, name)
    return values


def make_pandas_series(values: list[Any], index: Any, name: Any) -> Any:
    """Build a pandas series of dtype object."""
    return import_module("pandas").Series(make_object_array(values), index, object, name)


def make_item_column(items: list[Any], indices: np.ndarray, library: str | None) -> Any:
    """Return ``items[i]`` for each i in ``indices``, as a polars series or an object array."""
    if _use_polars_dtype(items, library):
        return import_module("polars").Series(items, strict=False)[indices]
    return make_object_array(items)[indices]


def make_itemset_column(items: list[Any], itemsets: np.ndarray, library: str | None) -> Any:
    """Convert rows of item indices to a polars series of lists or an object array of tuples.

    Parameters
    ----------
    items : list
    itemsets : ndarray of shape (n_itemsets, max_length), dtype=int
        Indices into ``items``, padded on the right with ``len(items)``. The rows are not empty,
        and are sorted by length.
    library : str or None
    """
    if _use_polars_dtype(items, library):
        rows, positions = np.nonzero(itemsets < len(items))
        members = make_item_column(items, itemsets[rows, positions], library)
        frame = import_module("polars").DataFrame({"row": rows, "item": members})
        return frame.group_by("row", maintain_order=True).agg("item")["item"]
    item_array = make_object_array(items)
    tuples = np.empty(len(itemsets), object)
    # The rows that have no item at position k are those of length k or less.
    length_offsets = [int(np.count_nonzero(column == len(items))) for column in itemsets.T]
    for length, (first, last) in enumerate(pairwise([*length_offsets, len(itemsets)]), start=1):
        for start in range(first, last, _TUPLES_PER_CHUNK):
            stop = min(start + _TUPLES_PER_CHUNK, last)
            # Zipping one flat iterator with itself is a fifth faster than zipping the columns.
            members = item_array.take(itemsets[start:stop, :length]).flat
            rows_as_tuples = zip(*[members] * length, strict=True)
            tuples[start:stop] = np.fromiter(rows_as_tuples, object, stop - start)
    return tuples


def split_into_lists(values: np.ndarray, offsets: np.ndarray) -> list[list[Any]]:
    """Return ``values[offsets[i]:offsets[i + 1]]`` as a list, for each i."""
    value_list = values.tolist()
    with _pause_garbage_collection():
        return [value_list[start:stop] for start, stop in pairwise(offsets.tolist())]


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector, which would scan a growing number of new lists repeatedly."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def _use_polars_dtype(items: list[Any], library: str | None) -> bool:
    """Return whether to build a typed polars column, which is much faster than Python tuples."""
    return library == "polars" and set(map(type, items)) in ({str}, {int})
