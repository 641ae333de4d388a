"""The training baskets, in memory or in a Dask collection, with the counts of their items."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import add
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from massest._preprocessing._basket_frames import make_frame_from_records
from massest._utils._dask import is_dask, reduce_blocks
from massest._utils._validation import reject_unused_parameters
from massest.rules._mining._attributes import as_attribute_table, fit_attributes, is_record_list
from massest.rules._mining._baskets import Baskets, is_numeric_matrix
from massest.rules._mining._input_format import InputFormat
from massest.rules._mining._measurements import QuantitySummary, find_measurement_column
from massest.rules._mining._validation import AmbiguousInputError


@dataclass(frozen=True)
class Dataset:
    """Baskets to fit on.

    Attributes
    ----------
    X : object
        The input, which ``input_format`` reads.
    input_format : InputFormat
    baskets : Baskets or None
        None if ``X`` is a Dask collection.
    n_baskets : int
    items : list
        The distinct items.
    item_counts : ndarray of shape (n_items,), dtype=int64
    is_table : bool
        Whether the items are the columns of a table.
    has_quantities : bool
        Whether the input is dense and has a number for each item.
    """

    X: Any
    input_format: InputFormat
    baskets: Baskets | None
    n_baskets: int
    items: list[Any]
    item_counts: np.ndarray
    is_table: bool
    has_quantities: bool

    @property
    def items_by_column(self) -> dict[Any, list[str]]:
        """The items of each column of an attribute table; empty for other input."""
        return {attribute.name: attribute.items for attribute in self.input_format.attributes or ()}

    def summarize_quantities(self, items: list[Any]) -> QuantitySummary:
        """Summarize the original quantities of ``items``. For Dask, this takes one pass."""
        if self.baskets is not None:
            return QuantitySummary.from_baskets(self.baskets, items)
        read_baskets = self.input_format.read_baskets
        return reduce_blocks(
            lambda _, block: QuantitySummary.from_baskets(read_baskets(block), items),
            QuantitySummary.merge,
            self.X,
        )


def load_dataset(X: Any, n_bins: int, always_bin_measurements: bool = False) -> Dataset:
    """Decide whether ``X`` holds baskets or an attribute table, read it, and count its items.

    A numeric table with a column of measurements is an attribute table. If it otherwise resembles
    baskets, an ``AmbiguousInputError`` is raised, unless ``always_bin_measurements`` is set.
    """
    if isinstance(X, Iterator):
        X = list(X)
    attribute_table = as_attribute_table(X)
    if attribute_table is not None:
        return load_attribute_table(attribute_table, n_bins)

    dataset = _count_items(X, InputFormat())
    if dataset.has_quantities:
        measurement = find_measurement_column(
            dataset.items, dataset.item_counts, dataset.n_baskets, dataset.summarize_quantities
        )
        if measurement is not None:
            can_bin = dataset.is_table or is_record_list(X)
            if not (can_bin and (measurement.is_conclusive or always_bin_measurements)):
                raise measurement.make_error()
            table = X if dataset.is_table else make_frame_from_records(X)
            return load_attribute_table(table, n_bins)
    if not dataset.is_table:
        return dataset
    if is_numeric_matrix(X) or (is_dask(X) and not hasattr(X, "columns")):
        return replace(dataset, input_format=InputFormat(n_columns=len(dataset.items)))
    return replace(dataset, input_format=InputFormat(column_names=dataset.items))


def load_attribute_table(X: Any, n_bins: int) -> Dataset:
    """Read a table as ``column=value`` items, with at most ``n_bins`` bins for a numeric column."""
    return _count_items(X, InputFormat(attributes=fit_attributes(X, n_bins)))


def reject_unused_n_bins(estimator: BaseEstimator, dataset: Dataset) -> None:
    """Raise a ``ValueError`` if the estimator sets ``n_bins``, and there is nothing to bin."""
    if not dataset.input_format.has_numeric_attribute:
        reject_unused_parameters(estimator, ["n_bins"], "input that has no numeric column to bin")


def _count_items(X: Any, input_format: InputFormat) -> Dataset:
    """Read the baskets once, and count how many contain each item."""
    if is_dask(X):
        n_baskets, counter, n_tables, n_with_quantities = sum_over_blocks(
            _count_block_items, X, input_format.read_baskets
        )
        return Dataset(
            X,
            input_format,
            baskets=None,
            n_baskets=n_baskets,
            items=list(counter),
            item_counts=np.array(list(counter.values()), np.int64),
            is_table=n_tables > 0,
            has_quantities=n_with_quantities > 0,
        )
    baskets = input_format.read_baskets(X)
    baskets.raise_if_invalid()
    if len(baskets) == 0:
        raise ValueError("There are no baskets to mine.")
    return Dataset(
        X,
        input_format,
        baskets=baskets,
        n_baskets=len(baskets),
        items=baskets.items,
        item_counts=baskets.item_counts,
        is_table=baskets.is_table,
        has_quantities=baskets.read_quantities is not None,
    )


class _ItemCounter(Counter[Any]):
    """A ``Counter`` whose sum keeps zero counts, so that an all-zero column stays an item."""

    def __add__(self, other: Any) -> "_ItemCounter":  # type: ignore[override]
        total = _ItemCounter(self)
        total.update(other)
        return total


def _count_block_items(baskets: Baskets) -> tuple[int, _ItemCounter, int, int]:
    """Return the number of baskets, the item counts, and 0/1 for is_table and has_quantities."""
    counter = _ItemCounter(dict(zip(baskets.items, baskets.item_counts.tolist(), strict=True)))
    return len(baskets), counter, int(baskets.is_table), int(baskets.read_quantities is not None)


def sum_over_blocks(
    count_block: Callable[..., tuple[Any, ...]],
    X: Any,
    read_block: Callable[[Any], Baskets],
    *row_data: Any,
) -> list[Any]:
    """Sum each element of ``count_block(baskets, *row_data)`` over the blocks of a Dask collection.

    ``row_data`` are collections with one value for each basket, such as labels. A block's
    ``validation_error`` is raised only if that is the outcome for the largest number of baskets.
    """

    def summarize_block(_: int, block: Any, *block_data: Any) -> list[Any]:
        baskets = read_block(block)
        error_message = str(baskets.validation_error or "")
        return [*count_block(baskets, *block_data), Counter({error_message: len(baskets)})]

    def add_summaries(earlier: list[Any], later: list[Any]) -> list[Any]:
        return list(map(add, earlier, later))

    *totals, baskets_by_message = reduce_blocks(summarize_block, add_summaries, X, *row_data)
    error_message, _ = baskets_by_message.most_common(1)[0]
    if error_message:
        raise AmbiguousInputError(error_message)
    return totals
