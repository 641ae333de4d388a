"""A set of rules without counts, and its application to baskets."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress
from operator import iadd, iand
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from massest._preprocessing._item_columns import (
    make_item_column,
    make_itemset_column,
    make_object_array,
    split_into_lists,
)
from massest._utils._jit import internal_kernel, kernel
from massest._utils._parallel import Runner
from massest._utils._serialization import stored
from massest.rules._mining._baskets import Baskets
from massest.rules._mining._bitsets import (
    ONE,
    count_intersection,
    count_trailing_zeros,
    set_bit,
    write_intersection,
)

Result = TypeVar("Result")

# The limits on a chunk of baskets: they keep its bitsets in the CPU cache, bound the size of its
# output, and bound the time between two checks for Ctrl-C.
_MAX_BASKETS_PER_CHUNK = 8192
_MAX_OUTPUTS_PER_CHUNK = 2**22
_MAX_RULE_MATCHES_PER_CHUNK = 2**29
_MAX_CONSEQUENT_BITS_PER_CHUNK = 2**28
_RULES_PER_CHUNK = 2**16
_NO_RANK = np.iinfo(np.int32).max


class _RuleArrays(NamedTuple):
    """The fields of a ``RuleSet``, as a kernel takes them. ``consequents`` are bitset rows."""

    n_items: int
    antecedents: np.ndarray
    group_sizes: np.ndarray
    consequents: np.ndarray


@stored("rule set")
@dataclass(frozen=True)
class RuleSet:
    """Rules grouped by antecedent, the shortest antecedent first.

    Attributes
    ----------
    items : list
    antecedents : ndarray of shape (n_antecedents, max_length), dtype=int32
        Indices into ``items``, padded with ``len(items)``.
    group_sizes : ndarray of shape (n_antecedents,), dtype=int32
        The number of consecutive rules that have each antecedent.
    consequents : ndarray of shape (n_rules,), dtype=int32
        Indices into ``consequent_itemsets`` or, if that is None, into ``items``.
    consequent_itemsets : ndarray of shape (n_itemsets, max_length) or None, dtype=int32
        The distinct consequents, in the form of ``antecedents``. None means that each consequent
        is one item.
    """

    items: list[Any]
    antecedents: np.ndarray
    group_sizes: np.ndarray
    consequents: np.ndarray
    consequent_itemsets: np.ndarray | None = None

    def count_contingency_tables(self, baskets: Baskets, runner: Runner) -> np.ndarray:
        """Count f11, f10, f01 and f00 of each rule on the baskets, as shape (n_rules, 4)."""
        rules = self._compact_rules
        shape = (4, len(self.consequents))
        tables_by_thread: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(shape, np.int64))
        arrays = rules._arrays
        itemsets = rules.consequent_itemsets
        chunk_size = _MAX_BASKETS_PER_CHUNK
        if itemsets is not None:
            arrays = arrays._replace(consequents=arrays.consequents + (arrays.n_items + 1))
            chunk_size = _MAX_CONSEQUENT_BITS_PER_CHUNK // (len(itemsets) + 1)

        def count_chunk(bitsets: np.ndarray, n_baskets: int) -> None:
            if itemsets is not None:
                bitsets = _append_itemset_bitsets(bitsets, arrays.n_items, itemsets)
            tables = tables_by_thread[threading.get_ident()]
            _add_contingency_tables(bitsets, n_baskets, arrays, tables)

        rules._map_chunks(count_chunk, baskets, chunk_size, runner, "Counting rules")
        return reduce(iadd, list(tables_by_thread.values()) or [np.zeros(shape, np.int64)]).T

    def count_supports(self, baskets: Baskets, runner: Runner) -> np.ndarray:
        """Count the baskets that contain all items of each rule (f11)."""
        return self.count_contingency_tables(baskets, runner)[:, 0].copy()

    def recommend_items(
        self, baskets: Baskets, rule_ranks: np.ndarray, n: int, runner: Runner
    ) -> list[list[Any]]:
        """Return, for each basket, up to ``n`` consequents that it does not contain, best first.

        An item is ordered by the lowest ``rule_ranks`` value among the rules that have it as the
        consequent, and whose antecedent is in the basket. Each consequent must be one item.
        """
        rules = self._compact_rules
        items = make_object_array(rules.items)

        def recommend_chunk(bitsets: np.ndarray, n_baskets: int) -> list[list[Any]]:
            best_ranks = np.full((n_baskets, len(items)), _NO_RANK, np.int32)
            _find_best_rule_ranks(bitsets, n_baskets, rules._arrays, rule_ranks, best_ranks)
            top_items = np.empty((n_baskets, min(n, len(items)) + 1), np.int32)
            lengths = np.empty(n_baskets, np.int64)
            _select_top_items(best_ranks, top_items, lengths)
            is_filled = np.arange(top_items.shape[1]) < lengths[:, None]
            return split_into_lists(items[top_items[is_filled]], np.append(0, lengths.cumsum()))

        chunk_size = min(
            _MAX_OUTPUTS_PER_CHUNK // (len(items) + 1),
            _MAX_RULE_MATCHES_PER_CHUNK // (len(rule_ranks) + 1),
        )
        chunks = rules._map_chunks(recommend_chunk, baskets, chunk_size, runner, "Recommending")
        return [recommendations for chunk in chunks for recommendations in chunk]

    def match_antecedents(self, baskets: Baskets, runner: Runner) -> sparse.csr_array:
        """Return a boolean (n_baskets, n_antecedents) matrix of which basket contains which."""
        rules = self._compact_rules
        n_antecedents = len(rules.antecedents)

        def match_chunk(bitsets: np.ndarray, n_baskets: int) -> sparse.csr_array:
            offsets = np.zeros(n_antecedents + 1, np.int32)
            tidlists = np.empty(n_baskets * n_antecedents, np.int32)
            _write_antecedent_tidlists(bitsets, n_baskets, rules._arrays, offsets, tidlists)
            csc_arrays = np.ones(offsets[-1], bool), tidlists[: offsets[-1]], offsets
            return sparse.csc_array(csc_arrays, shape=(n_baskets, n_antecedents)).tocsr()

        chunk_size = _MAX_OUTPUTS_PER_CHUNK // (n_antecedents + 1)
        chunks = rules._map_chunks(match_chunk, baskets, chunk_size, runner, "Matching patterns")
        if len(chunks) == 1:
            return chunks[0]
        return sparse.vstack(chunks or [sparse.csr_array((0, n_antecedents))], "csr")

    def split_consequents(self) -> tuple["RuleSet", np.ndarray]:
        """Replace each rule ``A => {b, c}`` by ``A => b`` and ``A => c``.

        Returns the new rules, and for each the index of the rule that it came from.
        """
        if self.consequent_itemsets is None:
            return self, np.arange(len(self.consequents))
        members = self.consequent_itemsets[self.consequents]
        is_member = members < len(self.items)
        source_rules, _ = np.nonzero(is_member)
        group_sizes = np.bincount(self._antecedent_indices[source_rules]).astype(np.int32)
        return RuleSet(self.items, self.antecedents, group_sizes, members[is_member]), source_rules

    def prepend_unconditional_rules(self, consequents: np.ndarray) -> "RuleSet":
        """Return a copy that starts with the rules ``{} => b``, for each b in ``consequents``.

        Each consequent must be one item. Only ``recommend_items`` supports an empty antecedent.
        """
        return RuleSet(
            self.items,
            np.insert(self.antecedents, 0, len(self.items), axis=0),
            np.insert(self.group_sizes, 0, len(consequents)),
            np.insert(self.consequents, 0, consequents),
        )

    def drop_unused_items(self) -> "RuleSet":
        """Return the same rules, with ``items`` reduced to those that occur in a rule."""
        itemsets = self.consequent_itemsets
        is_used = np.zeros(len(self.items) + 1, bool)
        is_used[self.antecedents] = True
        is_used[self.consequents if itemsets is None else itemsets] = True
        is_used[-1] = True  # The padding value stays the last index.
        new_indices = np.cumsum(is_used, dtype=np.int32) - 1
        return RuleSet(
            list(compress(self.items, is_used)),
            new_indices[self.antecedents],
            self.group_sizes,
            new_indices[self.consequents] if itemsets is None else self.consequents,
            None if itemsets is None else new_indices[itemsets],
        )

    def make_columns(self, library: str | None) -> dict[str, Any]:
        """Build the "antecedent" and "consequent" columns of all rules, in ``library``."""
        antecedents = make_itemset_column(self.items, self.antecedents, library)
        if isinstance(antecedents, np.ndarray):
            antecedents = antecedents.repeat(self.group_sizes)
        else:
            antecedents = antecedents[self._antecedent_indices]
        if self.consequent_itemsets is None:
            consequents = make_item_column(self.items, self.consequents, library)
        else:
            itemsets = make_itemset_column(self.items, self.consequent_itemsets, library)
            consequents = itemsets[self.consequents]
        return {"antecedent": antecedents, "consequent": consequents}

    def select_columns(self, rule_indices: np.ndarray, library: str | None) -> dict[str, Any]:
        """Build the rows ``rule_indices`` of ``make_columns``, without building the others."""
        antecedent_indices = self._antecedent_indices[rule_indices]
        antecedents = _take_itemsets(self.items, self.antecedents, antecedent_indices, library)
        indices = self.consequents[rule_indices]
        if self.consequent_itemsets is None:
            consequents = make_item_column(self.items, indices, library)
        else:
            consequents = _take_itemsets(self.items, self.consequent_itemsets, indices, library)
        return {"antecedent": antecedents, "consequent": consequents}

    def iter_named_rules(
        self, rule_indices: np.ndarray, item_names: list[Any]
    ) -> Iterator[tuple[tuple[Any, ...], Any]]:
        """Yield (antecedent, consequent) of the given rules, written with ``item_names``.

        ``item_names`` has one entry for each of ``items``. Itemsets are tuples.
        """
        renamed_rules = replace(self, items=item_names)
        for start in range(0, len(rule_indices), _RULES_PER_CHUNK):
            chunk = rule_indices[start : start + _RULES_PER_CHUNK]
            yield from zip(*renamed_rules.select_columns(chunk, None).values(), strict=True)

    def format_rules(self, rule_indices: np.ndarray) -> np.ndarray:
        """Format the given rules as strings such as ``{tea, jam} => {milk}``."""
        rules = self.iter_named_rules(rule_indices, list(map(str, self.items)))
        if self.consequent_itemsets is not None:
            rules = ((antecedent, ", ".join(consequent)) for antecedent, consequent in rules)
        texts = (f"{{{', '.join(left)}}} => {{{right}}}" for left, right in rules)
        return np.fromiter(texts, object)

    @property
    def used_items(self) -> list[Any]:
        """The items that occur in a rule."""
        return self._compact_rules.items

    @cached_property
    def antecedent_items(self) -> list[Any]:
        """The items that occur in an antecedent."""
        return RuleSet(
            self.items, self.antecedents, self.group_sizes, self.consequents[:0]
        ).used_items

    @cached_property
    def _antecedent_indices(self) -> np.ndarray:
        """The row of ``antecedents`` for each rule."""
        return np.arange(len(self.group_sizes), dtype=np.int32).repeat(self.group_sizes)

    @cached_property
    def _compact_rules(self) -> "RuleSet":
        """The rules without the unused items, each of which would cost a bitset."""
        return self.drop_unused_items()

    @cached_property
    def _index_by_item(self) -> dict[Any, int]:
        return {item: index for index, item in enumerate(self.items)}

    @property
    def _arrays(self) -> _RuleArrays:
        return _RuleArrays(len(self.items), self.antecedents, self.group_sizes, self.consequents)

    def _map_chunks(
        self,
        process_chunk: Callable[[np.ndarray, int], Result],
        baskets: Baskets,
        max_chunk_size: int,
        runner: Runner,
        description: str,
    ) -> list[Result]:
        """Return ``process_chunk(bitsets, n_baskets)`` for each chunk of the baskets.

        ``bitsets`` has one row for each of ``items``, and a last row of scratch space.
        """
        n_items = len(self.items)
        row_by_code = np.array(
            [self._index_by_item.get(item, n_items) for item in baskets.items], np.int32
        )

        def process_range(start: int, stop: int) -> Result:
            n_words = (stop - start + 63) // 64
            bitsets = np.zeros((n_items + 1) * n_words, np.uint64)
            offsets = baskets.offsets[start : stop + 1]
            _fill_item_bitsets(offsets, baskets.item_codes, row_by_code, bitsets)
            return process_chunk(bitsets, stop - start)

        chunk_size = 64 * max(1, min(max_chunk_size, _MAX_BASKETS_PER_CHUNK) // 64)
        return runner.map_chunks(process_range, len(baskets), chunk_size, description)


def _take_itemsets(
    items: list[Any], itemsets: np.ndarray, indices: np.ndarray, library: str | None
) -> Any:
    """Return the rows ``indices`` of ``make_itemset_column``, building each distinct row once."""
    is_used = np.zeros(len(itemsets), bool)
    is_used[indices] = True
    return make_itemset_column(items, itemsets[is_used], library)[is_used.cumsum()[indices] - 1]


def _append_itemset_bitsets(bitsets: np.ndarray, n_items: int, itemsets: np.ndarray) -> np.ndarray:
    """Return ``bitsets`` followed by one bitset per itemset, the intersection of its items'.

    ``bitsets`` is flat, with a row for each item and a scratch row, which is set to all ones in
    place. ``itemsets`` has rows of item indices, padded with ``n_items``.
    """
    item_bitsets = bitsets.reshape(n_items + 1, -1)
    item_bitsets[n_items] = ~np.uint64(0)  # The padding must not clear any bit.
    itemset_bitsets = reduce(iand, (item_bitsets[column] for column in itemsets.T))
    return np.concatenate([bitsets, itemset_bitsets.ravel()])


@kernel(allocates=False)
def _fill_item_bitsets(
    offsets: np.ndarray, item_codes: np.ndarray, row_by_code: np.ndarray, bitsets: np.ndarray
) -> None:
    """Set bit i in the bitset of each item of basket i.

    Parameters
    ----------
    offsets : ndarray of shape (n_baskets + 1,), dtype=int64
        A slice of ``Baskets.offsets``.
    item_codes : ndarray of shape (n_occurrences,), dtype=int32
    row_by_code : ndarray of shape (n_distinct_items,), dtype=int32
    bitsets : ndarray of shape (n_rows * ceil(n_baskets / 64),), dtype=uint64
        Zero-initialized output.
    """
    n_baskets = len(offsets) - 1
    n_words = (n_baskets + 63) >> 6
    for basket in range(n_baskets):
        for position in range(offsets[basket], offsets[basket + 1]):
            set_bit(bitsets, n_words, np.int64(row_by_code[item_codes[position]]), basket)


@internal_kernel
def _intersect_antecedent(
    bitsets: np.ndarray, n_words: int, n_items: int, antecedents: np.ndarray, index: int
) -> int:
    """Compute the bitset of the baskets that contain one antecedent, and return its row.

    Parameters
    ----------
    bitsets : ndarray of shape ((n_items + 1) * n_words,), dtype=uint64
        The last row is overwritten if the antecedent has several items, and is returned unchanged
        if it has none.
    n_words, n_items : int
    antecedents : ndarray of shape (n_antecedents, max_length), dtype=int32
    index : int
        The row of ``antecedents``.
    """
    row = np.int64(antecedents[index, 0])
    for position in range(1, antecedents.shape[1]):
        if antecedents[index, position] == n_items:
            break
        write_intersection(bitsets, n_words, row, np.int64(antecedents[index, position]), n_items)
        row = np.int64(n_items)
    return row  # type: ignore[return-value]


@kernel
def _add_contingency_tables(
    bitsets: np.ndarray, n_baskets: int, rules: _RuleArrays, tables: np.ndarray
) -> None:
    """Add f11, f10, f01 and f00 of each rule, on one chunk of baskets, to ``tables``.

    Parameters
    ----------
    bitsets : ndarray of shape (n_rows * ceil(n_baskets / 64),), dtype=uint64
        One row for each item, a scratch row, and one row for each consequent itemset.
    n_baskets : int
    rules : _RuleArrays
    tables : ndarray of shape (4, n_rules), dtype=int64
    """
    n_words = (n_baskets + 63) >> 6
    row_counts = np.empty(len(bitsets) // n_words, np.int64)
    for row in range(len(row_counts)):
        row_counts[row] = count_intersection(bitsets, n_words, row, row)
    rule = 0
    for group in range(len(rules.antecedents)):
        row = _intersect_antecedent(bitsets, n_words, rules.n_items, rules.antecedents, group)
        antecedent_count = count_intersection(bitsets, n_words, row, row)
        for _ in range(rules.group_sizes[group]):
            consequent = np.int64(rules.consequents[rule])
            f11 = count_intersection(bitsets, n_words, row, consequent) if antecedent_count else 0
            f01 = row_counts[consequent] - f11
            tables[0, rule] += f11
            tables[1, rule] += antecedent_count - f11
            tables[2, rule] += f01
            tables[3, rule] += n_baskets - antecedent_count - f01
            rule += 1


@kernel(allocates=False)
def _find_best_rule_ranks(
    bitsets: np.ndarray,
    n_baskets: int,
    rules: _RuleArrays,
    rule_ranks: np.ndarray,
    best_ranks: np.ndarray,
) -> None:
    """Find, for each basket and absent item, the lowest rank of a rule that recommends the item.

    Parameters
    ----------
    bitsets : ndarray of shape ((n_items + 1) * ceil(n_baskets / 64),), dtype=uint64
    n_baskets : int
    rules : _RuleArrays
        Only the first antecedent may be empty.
    rule_ranks : ndarray of shape (n_rules,), dtype=int32
    best_ranks : ndarray of shape (n_baskets, n_items), dtype=int32
        Output, initialized to ``_NO_RANK``.
    """
    n_words = (n_baskets + 63) >> 6
    # The empty antecedent reads the scratch row, and is in every basket.
    for basket_index in range(n_baskets):
        set_bit(bitsets, n_words, rules.n_items, basket_index)
    first_rule = 0
    for group in range(len(rules.antecedents)):
        row = _intersect_antecedent(bitsets, n_words, rules.n_items, rules.antecedents, group)
        for word in range(n_words):
            antecedent_bits = bitsets[np.uint64(row * n_words + word)]
            if not antecedent_bits:
                continue
            for rule in range(first_rule, first_rule + rules.group_sizes[group]):
                item = np.uint32(rules.consequents[rule])
                remaining_bits = antecedent_bits & ~bitsets[np.uint64(item * n_words + word)]
                while remaining_bits:
                    basket = np.uint64(64 * word + count_trailing_zeros(remaining_bits))
                    best_ranks[basket, item] = min(best_ranks[basket, item], rule_ranks[rule])
                    remaining_bits &= remaining_bits - ONE
        first_rule += rules.group_sizes[group]


@kernel(allocates=False)
def _select_top_items(best_ranks: np.ndarray, top_items: np.ndarray, lengths: np.ndarray) -> None:
    """Select the n items of the lowest rank for each basket, by insertion sort.

    Parameters
    ----------
    best_ranks : ndarray of shape (n_baskets, n_items), dtype=int32
        An item with ``_NO_RANK`` is never selected.
    top_items : ndarray of shape (n_baskets, n + 1), dtype=int32
        Output, by ascending rank. The last column is scratch space.
    lengths : ndarray of shape (n_baskets,), dtype=int64
        Output: the number of items selected.
    """
    n = top_items.shape[1] - 1
    for basket in range(len(best_ranks)):
        length = 0
        cutoff = _NO_RANK
        for item in range(best_ranks.shape[1]):
            rank = best_ranks[basket, item]
            if rank < cutoff:
                position = length
                while position and best_ranks[basket, top_items[basket, position - 1]] > rank:
                    top_items[basket, position] = top_items[basket, position - 1]
                    position -= 1
                top_items[basket, position] = item
                length = min(length + 1, n)
                if length == n:
                    cutoff = best_ranks[basket, top_items[basket, n - 1]]
        lengths[basket] = length


@kernel(allocates=False)
def _write_antecedent_tidlists(
    bitsets: np.ndarray,
    n_baskets: int,
    rules: _RuleArrays,
    offsets: np.ndarray,
    tidlists: np.ndarray,
) -> None:
    """List the baskets that contain each antecedent, as the index arrays of a CSC matrix.

    Parameters
    ----------
    bitsets : ndarray of shape ((n_items + 1) * ceil(n_baskets / 64),), dtype=uint64
    n_baskets : int
    rules : _RuleArrays
    offsets : ndarray of shape (n_antecedents + 1,), dtype=int32
        Zero-initialized output: ``indptr``.
    tidlists : ndarray of shape (n_baskets * n_antecedents,), dtype=int32
        Output: ``indices``, in the first ``offsets[-1]`` entries.
    """
    n_words = (n_baskets + 63) >> 6
    n_written = 0
    for group in range(len(rules.antecedents)):
        row = _intersect_antecedent(bitsets, n_words, rules.n_items, rules.antecedents, group)
        for word in range(n_words):
            remaining_bits = bitsets[row * n_words + word]
            while remaining_bits:
                tidlists[n_written] = 64 * word + count_trailing_zeros(remaining_bits)
                n_written += 1
                remaining_bits &= remaining_bits - ONE
        offsets[group + 1] = n_written
