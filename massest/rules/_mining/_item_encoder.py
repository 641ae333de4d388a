"""Encode the items of Python collections as integers. This can take longer than the search."""

import struct
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import reduce
from itertools import count
from operator import iadd, itemgetter
from typing import Any

import numpy as np

# The number of items that are encoded at once, so that they stay in the CPU cache between passes.
_ITEMS_PER_CHUNK = 2**12
_N_BYTE_VALUES = 256


def encode_items(baskets: Sequence[Collection[Any]]) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """Number the distinct items of the baskets in order of first appearance.

    Returns
    -------
    items : list
        The distinct items.
    offsets : ndarray of shape (n_baskets + 1,), dtype=int64
    item_codes : ndarray of shape (n_occurrences,), dtype=int32
        Basket i has the items ``item_codes[offsets[i]:offsets[i + 1]]``.
    """
    offsets = np.zeros(len(baskets) + 1, np.int64)
    np.fromiter(map(len, baskets), np.int64, len(baskets)).cumsum(out=offsets[1:])
    item_codes = np.empty(offsets[-1], np.int32)
    code_by_item: dict[Any, int] = defaultdict(count().__next__)
    baskets_per_chunk = 1 + _ITEMS_PER_CHUNK * len(baskets) // (len(item_codes) + 1)
    for start in range(0, len(baskets), baskets_per_chunk):
        # Each step loops in C. Together they take at least a fifth less time than
        # np.fromiter(map(code_by_item.__getitem__, chain.from_iterable(baskets))).
        items: list[Any] = reduce(iadd, baskets[start : start + baskets_per_chunk], [])
        codes = _look_up_codes(items, code_by_item)
        first = offsets[start]
        if len(code_by_item) <= _N_BYTE_VALUES:  # bytearray converts twice as fast as struct.
            item_codes[first : first + len(codes)] = bytearray(codes)
        else:
            struct.pack_into(f"{len(codes)}i", item_codes.data, item_codes.itemsize * first, *codes)
    return list(code_by_item), offsets, item_codes


def _look_up_codes(items: list[Any], code_by_item: dict[Any, int]) -> Sequence[int]:
    """Return ``code_by_item[item]`` for each item; raise a ``TypeError`` if one is unhashable."""
    try:
        if len(items) < 2:  # itemgetter returns a tuple only for two or more keys.
            return [code_by_item[item] for item in items]
        return itemgetter(*items)(code_by_item)
    except TypeError as error:
        raise TypeError(f"Items must be hashable, such as strings or numbers: {error}.") from None
