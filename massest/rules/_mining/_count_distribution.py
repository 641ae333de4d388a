"""Mine a Dask collection exactly, with one pass over its blocks for each length of itemset.

This is the count distribution algorithm (Agrawal and Shafer, 1996): every block counts the same
candidates, and the counts are summed. Small or sorted blocks do not affect it, as they would if
each block were mined separately.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from massest._utils._jit import kernel
from massest._utils._memory import require_memory
from massest._utils._parallel import Runner
from massest.rules._mining._baskets import Baskets
from massest.rules._mining._constraints import SearchConstraints
from massest.rules._mining._dataset import Dataset, sum_over_blocks
from massest.rules._mining._eclat import (
    allocate_bitset_buffer,
    build_basket_index,
    count_items,
    get_tidlist,
)
from massest.rules._mining._prefix_tree import LARGE_NODE_DTYPE, PrefixTree
from massest.rules._mining._rule_set import RuleSet
from massest.rules._mining._size_estimate import (
    ExtensionCounts,
    check_estimated_size,
    count_rule_extensions,
)

# The number of sibling pairs that are generated at once, which bounds the temporary memory.
_JOINS_PER_CHUNK = 2**22
# Counting this many candidates takes about as long as estimating the size of the result.
_MIN_CANDIDATES_FOR_ESTIMATE = 2**18


def find_itemsets_by_count_distribution(
    dataset: Dataset, item_codes: np.ndarray, tree: PrefixTree, constraints: SearchConstraints
) -> np.ndarray:
    """Find the frequent itemsets of a Dask collection, and return the prefix tree's nodes.

    ``tree`` and ``item_codes`` are the result of ``create_prefix_tree``. The nodes are in
    breadth-first order, and perfect extensions are not condensed.
    """
    items = [dataset.items[code] for code in item_codes]
    n_items = len(items)
    scanner = _CollectionScanner(dataset, items, dataset.item_counts[item_codes])
    itemsets = np.arange(n_items, dtype=np.int32)[:, None]
    root = np.array([(-1, dataset.n_baskets, 1, n_items)], LARGE_NODE_DTYPE)
    layers = [root, _create_leaf_nodes(itemsets[:, 0], scanner.item_counts)]
    if tree.max_length == 1:
        return np.concatenate(layers)

    # A candidate is the itemset `parents[i]` with the last item of its sibling `left_siblings[i]`.
    pair_counts = sparse.coo_array(*scanner.sum_counts(_count_pairs))
    pair_counts.sum_duplicates()  # This also sorts the pairs.
    parents = pair_counts.row
    left_siblings = pair_counts.col
    counts = pair_counts.data
    n_terminal_items = constraints.count_terminal_items(tree)
    is_frequent = (counts >= constraints.min_count) & (parents >= n_terminal_items)
    frequent_pair_keys = (parents * np.int64(n_items) + left_siblings)[is_frequent]
    has_estimated_size = False
    while True:
        added_ranks = itemsets[left_siblings, -1]
        # An itemset is needed only if it contains a consequent or can gain one.
        is_needed = itemsets[:, -1] < tree.n_consequents
        is_needed[parents[is_frequent & (added_ranks < tree.n_consequents)]] = True
        is_kept = is_frequent & is_needed[parents] & is_needed[left_siblings]
        parents = parents[is_kept]
        added_ranks = added_ranks[is_kept]

        n_nodes = sum(map(len, layers))
        constraints.check_node_count(n_nodes - 1 + len(parents))
        n_children = np.bincount(parents, minlength=len(itemsets))
        child_offsets = np.cumsum(n_children) - n_children
        layers[-1]["first_child"] = n_nodes + child_offsets
        layers[-1]["n_children"] = n_children
        layers.append(_create_leaf_nodes(added_ranks, counts[is_kept]))
        itemsets = np.column_stack([itemsets[parents], added_ranks])
        if itemsets.shape[1] == tree.max_length:
            break

        parents, left_siblings = _generate_candidates(
            added_ranks, child_offsets[parents], frequent_pair_keys, n_items, constraints
        )
        if len(parents) == 0:
            break
        if len(parents) > _MIN_CANDIDATES_FOR_ESTIMATE and not has_estimated_size:
            check_estimated_size(scanner.count_extensions, tree, constraints)
            has_estimated_size = True
        # The count of the rule "parent => added item" is the count of the candidate.
        distinct_parents, n_candidates = np.unique(parents, return_counts=True)
        candidates = RuleSet(
            items,
            itemsets[distinct_parents],
            n_candidates.astype(np.int32),
            added_ranks[left_siblings],
        )
        (counts,) = scanner.sum_counts(partial(_count_candidates, candidates))
        is_frequent = counts >= constraints.min_count
    return np.concatenate(layers)


@dataclass
class _CollectionScanner:
    """Makes passes over a Dask collection, and checks that each pass reads the same baskets.

    ``items`` are the frequent items by rank, and ``item_counts`` their counts in the first pass.
    """

    dataset: Dataset
    items: list[Any]
    item_counts: np.ndarray
    checksums: set[int] = field(default_factory=set)

    def sum_counts(self, count_block: Callable[[Baskets], tuple[Any, ...]]) -> list[Any]:
        """Sum each result of ``count_block`` over the blocks, whose item codes are ranks."""
        items = self.items  # The tasks must not refer to self, which holds the collection.

        def count_with_checksum(baskets: Baskets) -> tuple[Any, ...]:
            baskets = baskets.select_items(items)
            item_keys = np.random.RandomState(0).randint(2**63, size=len(items), dtype=np.uint64)
            checksum = int(_compute_checksum(baskets.offsets, baskets.item_codes, item_keys))
            return *count_block(baskets), len(baskets), baskets.item_counts, checksum

        *totals, n_baskets, item_counts, checksum = sum_over_blocks(
            count_with_checksum, self.dataset.X, self.dataset.input_format.read_baskets
        )
        self.checksums.add(checksum % 2**64)
        if (
            n_baskets != self.dataset.n_baskets
            or not np.array_equal(item_counts, self.item_counts)
            or len(self.checksums) > 1
        ):
            raise ValueError(
                "The Dask collection gave other baskets when it was read again. Seed its random "
                "steps, or call persist() on it first."
            )
        return totals

    def count_extensions(self, rules: np.ndarray) -> ExtensionCounts:
        """Sum ``count_rule_extensions`` over the blocks."""
        item_codes = np.arange(len(self.items))

        def count_block(baskets: Baskets) -> ExtensionCounts:
            return count_rule_extensions(build_basket_index(baskets, item_codes), rules)

        return ExtensionCounts(*self.sum_counts(count_block))


def _create_leaf_nodes(item_ranks: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Create prefix tree nodes that have no children."""
    nodes = np.zeros(len(counts), LARGE_NODE_DTYPE)
    nodes["item_rank"] = item_ranks
    nodes["count"] = counts
    return nodes


@kernel(allocates=False)
def _compute_checksum(
    offsets: np.ndarray, item_codes: np.ndarray, item_keys: np.ndarray
) -> np.uint64:
    """Compute a checksum that ignores the order of the baskets and of their items.

    It is the sum over the baskets, modulo 2**64, of a nonlinear hash of each basket.

    Parameters
    ----------
    offsets, item_codes : ndarray
        The arrays of ``Baskets``.
    item_keys : ndarray of shape (n_items,), dtype=uint64
        A random number for each item.
    """
    checksum = np.uint64(0)
    for basket in range(len(offsets) - 1):
        key_sum = np.uint64(0)
        for position in range(np.uint64(offsets[basket]), np.uint64(offsets[basket + 1])):
            key_sum += item_keys[np.uint32(item_codes[position])]
        checksum += key_sum * (key_sum >> np.uint64(32))
    return checksum


def _count_pairs(baskets: Baskets) -> tuple[sparse.csr_array]:
    """Return the strictly lower triangle of the items' co-occurrence matrix, in a 1-tuple."""
    n_items = len(baskets.items)
    present_items = np.flatnonzero(baskets.item_counts)
    n_pair_occurrences = np.square(np.diff(baskets.offsets), dtype=float).sum()
    max_n_pairs = min(len(present_items) ** 2, n_pair_occurrences)
    require_memory(24 * max_n_pairs, "Counting the pairs of frequent items", "Raise min_support.")
    index = build_basket_index(baskets, present_items)
    bitsets = allocate_bitset_buffer(index)
    row_counts = np.empty(len(present_items), np.int64)
    row_lengths = np.zeros(n_items + 1, np.int64)
    columns = [np.empty(0, np.intp)]
    counts = [np.empty(0, np.int64)]
    for rank, item in enumerate(present_items.tolist()):
        count_items(index, get_tidlist(index, rank), bitsets, row_counts[:rank])
        partner_ranks = np.flatnonzero(row_counts[:rank] > 0)
        columns.append(present_items[partner_ranks])
        counts.append(row_counts[partner_ranks])
        row_lengths[item + 1] = len(partner_ranks)
    csr_arrays = np.concatenate(counts), np.concatenate(columns), row_lengths.cumsum()
    return (sparse.csr_array(csr_arrays, shape=(n_items, n_items)),)


def _count_candidates(candidates: RuleSet, baskets: Baskets) -> tuple[np.ndarray]:
    """Return the number of baskets that contain all items of each rule, in a 1-tuple."""
    return (candidates.count_supports(baskets, Runner()),)


def _generate_candidates(
    last_ranks: np.ndarray,
    first_siblings: np.ndarray,
    frequent_pair_keys: np.ndarray,
    n_items: int,
    constraints: SearchConstraints,
) -> tuple[np.ndarray, np.ndarray]:
    """Join each itemset with each left sibling whose last item forms a frequent pair with its own.

    Parameters
    ----------
    last_ranks : ndarray of shape (n_itemsets,)
        The rank of the last item of each itemset of the current layer.
    first_siblings : ndarray of shape (n_itemsets,)
        The index in the layer of each itemset's leftmost sibling.
    frequent_pair_keys : ndarray
        ``higher_rank * n_items + lower_rank`` for each frequent pair.
    n_items : int
    constraints : SearchConstraints

    Returns
    -------
    parents, left_siblings : ndarray of shape (n_candidates,)
        The indices in the layer of the two itemsets whose union is each candidate.
    """
    itemset_indices = np.arange(len(last_ranks))
    n_left_siblings = itemset_indices - first_siblings
    chunk_starts = np.flatnonzero(np.diff(np.cumsum(n_left_siblings) // _JOINS_PER_CHUNK)) + 1
    parent_chunks = []
    sibling_chunks = []
    n_candidates = 0
    for chunk in np.split(itemset_indices, chunk_starts):
        n_joins = n_left_siblings[chunk]
        parents = chunk.repeat(n_joins)
        siblings = np.arange(len(parents)) + (chunk - np.cumsum(n_joins)).repeat(n_joins)
        pair_keys = last_ranks[parents] * np.int64(n_items) + last_ranks[siblings]
        is_candidate = np.isin(pair_keys, frequent_pair_keys)
        parent_chunks.append(parents[is_candidate])
        sibling_chunks.append(siblings[is_candidate])
        n_candidates += len(parent_chunks[-1])
        constraints.check_node_count(n_candidates, "may be")
        require_memory(100 * n_candidates, "The candidate itemsets", "Raise min_support.")
    return np.concatenate(parent_chunks), np.concatenate(sibling_chunks)
