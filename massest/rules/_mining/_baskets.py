"""Read baskets from collections of items, or from a table with one column per item."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from massest._preprocessing._basket_frames import (
    NUMERIC_TYPES,
    QuantityFrame,
    read_basket_frame,
    read_numeric_column,
)
from massest._preprocessing._table import fill_masked
from massest._utils._jit import kernel
from massest.rules._mining._item_encoder import encode_items
from massest.rules._mining._validation import (
    N_INSPECTED_ROWS,
    AmbiguousInputError,
    check_item_lists,
    check_quantity_table,
)

# The number of values of a dense matrix that are scanned at once, to bound the temporary memory.
_VALUES_PER_CHUNK = 2**21
_TALLY_DTYPE = np.dtype([("count", np.int64), ("last_basket", np.int64)])


@dataclass(frozen=True)
class Baskets:
    """Baskets in compressed sparse row form. No basket has an item twice.

    Attributes
    ----------
    items : list
        The distinct items. The code of an item is its index in this list.
    offsets : ndarray of shape (n_baskets + 1,), dtype=int64
    item_codes : ndarray of shape (n_occurrences,), dtype=int32
        Basket i has the items ``item_codes[offsets[i]:offsets[i + 1]]``.
    item_counts : ndarray of shape (n_items,), dtype=int64
        The number of baskets that contain each item.
    is_table : bool
        Whether the items are the columns of a table.
    read_quantities : callable or None
        Maps an item to its original quantity in each basket, with NaN where that is missing. It is
        None if the input was sparse or had no quantities.
    validation_error : AmbiguousInputError or None
        Why the input does not look like baskets. Raising it is left to the caller, because one
        small block of a Dask collection can look wrong by chance.
    """

    items: list[Any]
    offsets: np.ndarray
    item_codes: np.ndarray
    item_counts: np.ndarray
    is_table: bool = False
    read_quantities: Callable[[Any], Any] | None = None
    validation_error: AmbiguousInputError | None = None

    @classmethod
    def from_codes(cls, items: list[Any], offsets: np.ndarray, item_codes: np.ndarray) -> Self:
        """Build baskets from raw codes, dropping repeats, missing items and the code -1.

        ``offsets`` and ``item_codes`` are modified in place.
        """
        # The extra entry is for the code -1.
        is_present = np.array([*(not _is_missing(item) for item in items), False])
        present_items = [items[code] for code in np.flatnonzero(is_present).tolist()]
        new_codes = is_present.cumsum(dtype=np.int32) - 1
        new_codes[~is_present] = len(present_items)
        return cls._from_recoded(present_items, offsets, item_codes, new_codes)

    @classmethod
    def _from_recoded(
        cls, items: list[Any], offsets: np.ndarray, item_codes: np.ndarray, new_codes: np.ndarray
    ) -> Self:
        """Build baskets by applying ``_recode_and_deduplicate`` to the arrays, in place."""
        tallies = np.zeros(len(items) + 1, _TALLY_DTYPE)
        _recode_and_deduplicate(offsets, item_codes, new_codes, tallies)
        return cls(items, offsets, item_codes[: offsets[-1]], tallies["count"][:-1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def defer_check(self, check: Callable[..., None], *arguments: Any) -> Self:
        """Run ``check(*arguments)``; keep an ``AmbiguousInputError`` as ``validation_error``."""
        try:
            check(*arguments)
        except AmbiguousInputError as error:
            return replace(self, validation_error=error.with_traceback(None))
        return self

    def raise_if_invalid(self) -> None:
        """Raise ``validation_error``, if there is one."""
        if self.validation_error is not None:
            raise self.validation_error

    def select_items(self, items: list[Any]) -> "Baskets":
        """Return the baskets restricted to ``items``, and coded by position in that list."""
        code_by_item = {item: code for code, item in enumerate(items)}
        new_codes = np.array([code_by_item.get(item, len(items)) for item in self.items], np.int32)
        return self._from_recoded(items, self.offsets.copy(), self.item_codes.copy(), new_codes)

    def take_rows(self, rows: np.ndarray) -> "Baskets":
        """Return the baskets at the indices ``rows``."""
        lengths = np.diff(self.offsets)[rows]
        offsets = np.concatenate([[0], lengths.cumsum()])
        shifts = (self.offsets[rows] - offsets[:-1]).repeat(lengths)
        item_codes = self.item_codes[np.arange(offsets[-1]) + shifts]
        item_counts = np.bincount(item_codes, minlength=len(self.items))
        return Baskets(self.items, offsets, item_codes, item_counts)


@kernel(allocates=False)
def _recode_and_deduplicate(
    offsets: np.ndarray, item_codes: np.ndarray, new_codes: np.ndarray, tallies: np.ndarray
) -> None:
    """Replace each item code, remove the repeats within a basket, and count the items.

    Parameters
    ----------
    offsets : ndarray of shape (n_baskets + 1,), dtype=int64
        Updated in place.
    item_codes : ndarray of shape (n_occurrences,), dtype=int32
        Updated in place; afterwards only the first ``offsets[-1]`` entries are valid.
    new_codes : ndarray, dtype=int32
        The new code for each old one. The new code ``n_items`` removes an item.
    tallies : ndarray of shape (n_items + 1,), dtype=_TALLY_DTYPE
        Zero-initialized output.
    """
    position = np.uint64(0)
    n_kept = np.uint64(0)
    for basket in range(1, len(offsets)):
        # An item that is to be removed counts as a repeat in every basket.
        tallies[-1]["last_basket"] = basket
        stop = np.uint64(offsets[basket])
        while position < stop:
            code = np.uint32(new_codes[item_codes[position]])
            tally = tallies[code]
            if tally["last_basket"] != basket:
                tally["count"] += 1
                tally["last_basket"] = basket
                item_codes[n_kept] = code
                n_kept += np.uint64(1)
            position += np.uint64(1)
        offsets[basket] = n_kept


def argsort_codes(codes: np.ndarray) -> np.ndarray:
    """Return the stable argsort of integers in [0, 2**31).

    Sorting packed (code, index) keys is several times faster than NumPy's stable argsort.
    """
    return np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes))) & (2**32 - 1)


def is_numeric_matrix(X: Any) -> bool:
    """Return whether ``X`` is a sparse matrix or a 2-D array of booleans or numbers."""
    is_array = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"
    return is_array or sparse.issparse(X)


def fill_masked_quantities(X: Any) -> Any:
    """Convert a numeric masked array to a plain one, with NaN for each masked value."""
    if not (np.ma.isMaskedArray(X) and X.dtype.kind in "biuf"):
        return X
    # Without the cast, fill_masked returns objects for integers of 2**53 or more.
    return fill_masked(X.astype(float) if np.ma.is_masked(X) else X)


def read_baskets(X: Any) -> Baskets:
    """Read collections of items, or a frame or matrix with one column per item.

    The items of a matrix are its column indices. Call ``raise_if_invalid`` on the result.
    """
    if type(X) is list:
        return _read_collections(X)
    if is_numeric_matrix(X):
        return _read_matrix(fill_masked_quantities(X))
    content = read_basket_frame(X, N_INSPECTED_ROWS)
    if isinstance(content, QuantityFrame):
        baskets = _read_quantities(content.quantities, content.column_names)
        if not content.is_boolean:
            baskets = replace(baskets, read_quantities=partial(read_numeric_column, X))
        return baskets.defer_check(check_quantity_table, content.first_rows, content.column_names)
    if content is not None:
        return _read_collections(content)
    if isinstance(X, np.ndarray) and X.ndim == 2:
        return _read_collections(X.tolist())
    if isinstance(X, str | bytes | Mapping) or not isinstance(X, Iterable):
        raise TypeError(
            "Baskets are a list of lists of items, or a table with one column per item, holding "
            f"booleans or quantities; got {type(X).__name__}."
        )
    return _read_collections(list(X))


def _read_matrix(X: Any) -> Baskets:
    """Read a numeric array or a sparse matrix, whose items are its column indices."""
    baskets = _read_quantities(X, list(range(X.shape[1])))
    if sparse.issparse(X) or X.dtype == bool:
        return baskets
    array = np.asarray(X)
    baskets = replace(baskets, read_quantities=lambda column: array[:, column])
    return baskets.defer_check(check_quantity_table, array[:N_INSPECTED_ROWS], None)


def _read_quantities(quantities: Any, items: list[Any]) -> Baskets:
    """Read a dense or sparse matrix in which a positive value means that the item is present."""
    if sparse.issparse(quantities):
        matrix = sparse.csr_array(quantities, copy=True)
        matrix.sum_duplicates()
        _raise_if_negative(matrix.indices[matrix.data < 0], items)
        offsets = matrix.indptr.astype(np.int64)
        item_codes = np.where(matrix.data > 0, matrix.indices, -1).astype(np.int32, copy=False)
    else:
        offsets, item_codes = _find_positive_values(np.asarray(quantities), items)
    return replace(Baskets.from_codes(items, offsets, item_codes), is_table=True)


def _find_positive_values(array: np.ndarray, items: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the CSR row offsets and column indices of the positive values of a 2-D array."""
    n_rows = len(array)
    n_columns = max(array.shape[1], 1)
    rows_per_chunk = max(1, _VALUES_PER_CHUNK // n_columns)
    offsets = np.zeros(n_rows + 1, np.int64)
    column_indices = [np.empty(0, np.int32)]
    for start in range(0, n_rows, rows_per_chunk):
        chunk = array[start : start + rows_per_chunk]
        if chunk.dtype.kind in "if" and (chunk < 0).any():
            _raise_if_negative(np.nonzero(chunk < 0)[1], items)
        # NumPy searches a flat boolean array several times faster than a 2-D or numeric one.
        flat_indices = np.flatnonzero(chunk if chunk.dtype == bool else chunk > 0).astype(np.int32)
        row_ends = np.arange(1, len(chunk) + 1, dtype=np.int32) * n_columns
        chunk_offsets = flat_indices.searchsorted(row_ends)
        offsets[start + 1 : start + len(chunk) + 1] = offsets[start] + chunk_offsets
        # NumPy vectorizes the integer division by a scalar, but not the remainder.
        column_indices.append(flat_indices - flat_indices // n_columns * n_columns)
    return offsets, np.concatenate(column_indices)


def _raise_if_negative(negative_columns: np.ndarray, items: list[Any]) -> None:
    """Raise a ``ValueError`` that names the first item in ``negative_columns``, if any."""
    if len(negative_columns):
        raise ValueError(
            f"Negative values in data: item {items[negative_columns.min()]!r} has a quantity below "
            "0. If these are measurements, pass a frame in which some column is text or a category."
        )


def _read_collections(collections: list[Any]) -> Baskets:
    """Read a list in which each basket is a collection of items or a dictionary of quantities."""
    item_lists = collections
    read_quantities = None
    basket_types = set(map(type, collections))
    if not basket_types <= {list, tuple, set, frozenset}:
        item_lists = [_list_items(basket, row) for row, basket in enumerate(collections)]
        if all(issubclass(basket_type, Mapping) for basket_type in basket_types):
            read_quantities = partial(_read_record_quantities, collections)
    raw_items, offsets, item_codes = encode_items(item_lists)
    items = [item.item() if isinstance(item, np.number | np.str_) else item for item in raw_items]
    raw_lengths = np.diff(offsets)
    baskets = Baskets.from_codes(items, offsets, item_codes)
    baskets = replace(baskets, read_quantities=read_quantities)
    first_baskets = item_lists[:N_INSPECTED_ROWS]
    return baskets.defer_check(check_item_lists, baskets.items, raw_lengths, first_baskets)


def _list_items(basket: Any, row: int) -> list[Any]:
    """Convert one basket to a list of items. ``row`` is its index, for error messages."""
    if isinstance(basket, np.ndarray) and basket.ndim == 1 and basket.dtype.kind in "OUiuf":
        return basket.tolist()
    if isinstance(basket, str | bytes):
        raise ValueError(
            f"Basket {row} is one string, {basket[:40]!r}, whose letters would be taken for items. "
            "Split each basket into a list of items, for example with line.split(','). If these "
            "are the items of a single basket, put it in a list."
        )
    if isinstance(basket, Mapping):
        return [item for item, quantity in basket.items() if _is_positive_quantity(item, quantity)]
    if not isinstance(basket, Iterable):
        raise ValueError(
            f"Basket {row} is {basket!r}, not a collection of items; [] is an empty one."
        )
    return list(basket)


def _read_record_quantities(records: list[Mapping[Any, Any]], item: Any) -> np.ndarray:
    """Return the quantity of ``item`` in each dictionary: 0 if absent, and NaN if missing."""
    quantities = (record.get(item, 0) for record in records)
    return np.array([np.nan if _is_missing(value) else float(value) for value in quantities])


def _is_positive_quantity(item: Any, quantity: Any) -> bool:
    """Return whether a quantity is above 0; raise a ``ValueError`` unless it is >= 0 or missing."""
    if _is_missing(quantity):
        return False
    if not isinstance(quantity, NUMERIC_TYPES) or quantity < 0:
        raise ValueError(f"Item {item!r} has {quantity!r}, which is not a quantity of 0 or more.")
    return bool(quantity)


def _is_missing(value: Any) -> bool:
    """Return whether a value is None, NaN, NA or an empty string, all of which pad a basket."""
    if isinstance(value, str):
        return not value
    return value is None or type(value).__name__ == "NAType" or bool(value != value)
