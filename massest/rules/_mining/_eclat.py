"""Kernels of Eclat (Zaki, 2000), a depth-first search for frequent itemsets.

The *tidlist* of an itemset is the sorted list of the baskets (transactions) that contain it. A
*branch* is the subtree under one item. Within a branch, tidlists are bitsets over the tidlist of
that item, which keeps them short. Items are identified by rank, as in ``_prefix_tree``.

All state is in the caller's arrays, so the search can pause for Ctrl-C or for larger buffers.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from massest._utils._jit import inline_kernel, internal_kernel, kernel
from massest._utils._parallel import Runner
from massest.rules._mining._baskets import Baskets
from massest.rules._mining._bitsets import ONE, count_intersection, set_bit, write_intersection
from massest.rules._mining._prefix_tree import MAX_DEPTH, PERFECT_EXTENSION

CURSOR_DTYPE = np.dtype(
    [
        ("next_branch", np.int64),  # The rank of the item whose branch is searched next.
        ("depth", np.int64),  # The depth within the current branch; 0 between two branches.
        ("n_nodes", np.int64),  # The number of nodes written so far.
        ("n_words", np.int64),  # The length of a bitset in the current branch.
        ("required_words", np.int64),  # The size of the bitset buffer that the next step needs.
    ]
)
STACK_FRAME_DTYPE = np.dtype(
    [
        ("parent", np.int64),
        ("next_child", np.int64),  # Counted from the parent's first child.
        ("first_bitset_row", np.int64),  # The row that holds the first child's tidlist.
    ]
)
# The fixed cost of one intersection, in operations on a word. It only paces the pauses.
_INTERSECTION_OVERHEAD = 24
# Counting one mask takes as long as counting this many rare items of a basket.
_ITEMS_PER_MASK = 3
# The number of item occurrences that are indexed at once, so that they stay in the CPU cache.
_OCCURRENCES_PER_CHUNK = 2**18


class BasketIndex(NamedTuple):
    """The frequent items of the baskets, in both the vertical and the horizontal layout.

    The first ``64 * n_masks`` items are *common*, and are stored as bit masks. The others are
    *rare*, and are stored as lists.

    Attributes
    ----------
    tidlist_offsets : ndarray of shape (n_items + 1,), dtype=int64
    tidlists : ndarray of shape (n_occurrences + 1,), dtype=int32
        Item r has the tidlist ``tidlists[tidlist_offsets[r]:tidlist_offsets[r + 1]]``.
    common_masks : ndarray of shape (n_masks, n_baskets), dtype=uint64
        Bit ``r % 64`` of ``common_masks[r // 64, i]`` is set if basket i contains item r.
    rare_offsets : ndarray of shape (n_baskets + 2,), dtype=int64
    rare_items : ndarray of shape (n_rare_occurrences,), dtype=int32
        Basket i has the sorted rare items ``rare_items[rare_offsets[i]:rare_offsets[i + 1]]``.
    """

    tidlist_offsets: np.ndarray
    tidlists: np.ndarray
    common_masks: np.ndarray
    rare_offsets: np.ndarray
    rare_items: np.ndarray


class SearchSettings(NamedTuple):
    """The constants of one search. See ``PrefixTree`` for the limits on length and ranks."""

    min_count: int
    max_length: int
    n_terminal_items: int  # The nodes of a lower rank than this are not extended.
    n_consequents: int
    is_condensed: bool  # Whether the subtrees of perfect extensions are omitted.
    n_workers: int  # Each worker searches every n_workers-th branch.


def build_basket_index(baskets: Baskets, item_codes: np.ndarray) -> BasketIndex:
    """Index the items ``item_codes`` of the baskets, giving ``item_codes[r]`` the rank r."""
    n_items = len(item_codes)
    item_counts = baskets.item_counts[item_codes]
    rank_by_code = np.full(len(baskets.items), n_items, np.int32)
    rank_by_code[item_codes] = np.arange(n_items)
    tidlist_offsets = np.zeros(n_items + 1, np.int64)
    item_counts.cumsum(out=tidlist_offsets[1:])
    # Use the number of masks that saves the most time over lists.
    occurrences_per_mask = np.bincount(np.arange(n_items) // 64, item_counts, minlength=1)
    savings = occurrences_per_mask - _ITEMS_PER_MASK * len(baskets)
    n_masks = 1 + int(savings.cumsum().argmax())
    index = BasketIndex(
        tidlist_offsets=tidlist_offsets,
        tidlists=np.empty(tidlist_offsets[-1] + 1, np.int32),
        common_masks=np.zeros((n_masks, len(baskets)), np.uint64),
        rare_offsets=np.zeros(len(baskets) + 2, np.int64),
        rare_items=np.empty(item_counts[64 * n_masks :].sum(), np.int32),
    )
    tidlist_ends = tidlist_offsets.copy()
    fill_chunk = partial(
        _fill_index, baskets.offsets, baskets.item_codes, rank_by_code, tidlist_ends, index
    )
    # Each chunk also loops over all items, so it must have several occurrences for each.
    n_chunks = 1 + len(baskets.item_codes) // max(_OCCURRENCES_PER_CHUNK, 8 * n_items)
    Runner().map_chunks(fill_chunk, len(baskets), 1 + len(baskets) // n_chunks, "")
    return index


def get_tidlist(index: BasketIndex, item_rank: int) -> np.ndarray:
    """Return the sorted indices of the baskets that contain an item."""
    return index.tidlists[index.tidlist_offsets[item_rank] : index.tidlist_offsets[item_rank + 1]]


def allocate_bitset_buffer(index: BasketIndex) -> np.ndarray:
    """Allocate a ``bitsets`` buffer that is large enough for ``count_items`` on any tidlist."""
    n_masks, n_baskets = index.common_masks.shape
    return np.empty(n_masks * (n_baskets + 64), np.uint64)


@kernel
def _fill_index(
    offsets: np.ndarray,
    item_codes: np.ndarray,
    rank_by_code: np.ndarray,
    tidlist_ends: np.ndarray,
    index: BasketIndex,
    start: int,
    stop: int,
) -> None:
    """Append the baskets ``start:stop`` to ``index``, which has all earlier baskets.

    Parameters
    ----------
    offsets, item_codes : ndarray
        The arrays of ``Baskets``.
    rank_by_code : ndarray of shape (n_distinct_items,), dtype=int32
        ``n_items`` for an item that is not indexed.
    tidlist_ends : ndarray of shape (n_items + 1,), dtype=int64
        The current end of each item's tidlist; updated in place. The last entry points to a dummy
        slot, which takes the items that are not indexed so that the loop needs no branch.
    index : BasketIndex
    start, stop : int
    """
    n_items = len(tidlist_ends) - 1
    n_in_first_mask = min(n_items, 64)
    n_common = 64 * len(index.common_masks)
    tidlists = index.tidlists
    chunk_starts = tidlist_ends.copy()
    for basket in range(start, stop):
        mask = np.uint64(0)
        n_rare = 0
        for position in range(np.uint64(offsets[basket]), np.uint64(offsets[basket + 1])):
            rank = np.uint32(rank_by_code[np.uint32(item_codes[position])])
            end = tidlist_ends[rank]
            tidlists[np.uint64(end)] = basket
            tidlist_ends[rank] = end + (rank < n_items)
            mask |= np.uint64(rank < n_in_first_mask) << np.uint64(rank & 63)
            n_rare += int((rank >= n_common) & (rank < n_items))
        index.common_masks[0, basket] = mask
        # The offsets are shifted by one basket until the last loop advances them.
        index.rare_offsets[basket + 2] = index.rare_offsets[basket + 1] + n_rare
    for common_rank in range(n_in_first_mask, min(n_common, n_items)):
        bit = ONE << np.uint64(common_rank & 63)
        for position in range(chunk_starts[common_rank], tidlist_ends[common_rank]):
            index.common_masks[common_rank >> 6, np.uint32(tidlists[position])] |= bit
    for rare_rank in range(n_common, n_items):
        for position in range(chunk_starts[rare_rank], tidlist_ends[rare_rank]):
            index.rare_items[index.rare_offsets[tidlists[position] + 1]] = rare_rank
            index.rare_offsets[tidlists[position] + 1] += 1


@kernel(allocates=False)
def filter_tidlist(index: BasketIndex, tidlist: np.ndarray, item_rank: int, out: np.ndarray) -> int:
    """Copy the baskets of ``tidlist`` that contain an item to ``out``, and return their number.

    Parameters
    ----------
    index : BasketIndex
    tidlist : ndarray of shape (n_tids,), dtype=int32
        Sorted.
    item_rank : int
    out : ndarray of at least shape (n_tids,), dtype=int32
        May start at the same address as ``tidlist``.
    """
    n_kept = 0
    if item_rank < 64 * len(index.common_masks):
        masks = index.common_masks[item_rank >> 6]
        shift = np.uint64(item_rank & 63)
        for basket in tidlist:
            out[np.uint64(n_kept)] = basket
            n_kept += int((masks[np.uint32(basket)] >> shift) & ONE != 0)
        return n_kept
    position = 0
    item_position = index.tidlist_offsets[item_rank]
    while position < len(tidlist) and item_position < index.tidlist_offsets[item_rank + 1]:
        basket = tidlist[np.uint64(position)]
        item_basket = index.tidlists[np.uint64(item_position)]
        if basket == item_basket:
            out[np.uint64(n_kept)] = basket
            n_kept += 1
        position += basket <= item_basket
        item_position += item_basket <= basket
    return n_kept


@internal_kernel
def _transpose_masks(masks: np.ndarray, tidlist: np.ndarray, bitsets: np.ndarray) -> None:
    """Transpose the 64-item masks of the baskets in ``tidlist`` into one bitset for each item.

    Parameters
    ----------
    masks : ndarray of shape (n_baskets,), dtype=uint64
    tidlist : ndarray of shape (n_tids,), dtype=int32
        Not empty.
    bitsets : ndarray of at least shape (64 * ceil(n_tids / 64),), dtype=uint64
        Output: bit j of row r is bit r of ``masks[tidlist[j]]``.
    """
    n_words = (len(tidlist) + 63) >> 6
    for row in range(64):
        bitsets[np.uint64(row * n_words + n_words - 1)] = 0
    for position in range(len(tidlist)):
        mask = masks[np.uint32(tidlist[position])]
        bitsets[np.uint64((position & 63) * n_words + (position >> 6))] = mask
    # Transpose all 64 x 64 bit matrices at once, by swapping blocks of halving size.
    block_size = np.uint64(32)
    block_mask = np.uint64(0xFFFFFFFF)
    while block_size:
        stride = block_size * np.uint64(n_words)
        for block_pair in range(np.uint64(32) // block_size):
            block_start = np.uint64(2) * block_pair * stride
            for word in range(block_start, block_start + stride):
                difference = ((bitsets[word] >> block_size) ^ bitsets[word + stride]) & block_mask
                bitsets[word] ^= difference << block_size
                bitsets[word + stride] ^= difference
        block_size >>= ONE
        block_mask ^= block_mask << block_size


@kernel(allocates=False)
def count_items(
    index: BasketIndex, tidlist: np.ndarray, bitsets: np.ndarray, out: np.ndarray
) -> None:
    """Count how many baskets of ``tidlist`` contain each of the first ``len(out)`` items.

    Parameters
    ----------
    index : BasketIndex
    tidlist : ndarray of shape (n_tids,), dtype=int32
        Not empty.
    bitsets : ndarray of at least shape (64 * n_masks * ceil(n_tids / 64),), dtype=uint64
        Output: row r is the bitset over ``tidlist`` of the common item r.
    out : ndarray of shape (n_counted_items,), dtype=int64
    """
    n_words = (len(tidlist) + 63) >> 6
    n_common = 64 * len(index.common_masks)
    for rank in range(0, min(n_common, len(out)), 64):
        _transpose_masks(index.common_masks[rank >> 6], tidlist, bitsets[rank * n_words :])
    for rank in range(len(out)):
        out[rank] = count_intersection(bitsets, n_words, rank, rank) if rank < n_common else 0
    if len(out) <= n_common:
        return
    for basket in tidlist:
        position = index.rare_offsets[basket]
        stop = index.rare_offsets[basket + 1]
        while position < stop and index.rare_items[position] < len(out):
            out[index.rare_items[position]] += 1
            position += 1


@internal_kernel
def _write_child_bitsets(
    index: BasketIndex,
    tidlist: np.ndarray,
    children: np.ndarray,
    bitsets: np.ndarray,
    row_by_rank: np.ndarray,
) -> None:
    """Write the bitset of each child of a branch's item, over the tidlist of that item.

    Parameters
    ----------
    index : BasketIndex
    tidlist : ndarray of shape (n_tids,), dtype=int32
    children : ndarray of shape (n_children,), dtype=NODE_DTYPE
        Not empty.
    bitsets : ndarray, dtype=uint64
        As ``count_items`` left it. Child c is written to row ``n_common + 1 + c``, and row
        ``n_common`` takes the bits of the infrequent items so that the loop needs no branch.
    row_by_rank : ndarray of shape (rank of the branch's item,), dtype=int64
        Scratch space.
    """
    n_words = (len(tidlist) + 63) >> 6
    n_common = 64 * len(index.common_masks)
    for rank in range(len(row_by_rank)):
        row_by_rank[rank] = n_common
    for child in range(len(children)):
        rank = children[child]["item_rank"]
        row = n_common + 1 + child
        row_by_rank[rank] = row
        for word in range(n_words):
            bits = bitsets[rank * n_words + word] if rank < n_common else np.uint64(0)
            bitsets[row * n_words + word] = bits
    if children[-1]["item_rank"] < n_common:
        return
    for bit_index in range(len(tidlist)):
        position = index.rare_offsets[tidlist[bit_index]]
        # The branch's item is in every one of these baskets, and acts as a sentinel.
        while index.rare_items[position] < len(row_by_rank):
            set_bit(bitsets, n_words, row_by_rank[index.rare_items[position]], bit_index)
            position += 1


@inline_kernel
def _write_child(
    nodes: np.ndarray,
    first_sibling: int,
    position: int,
    item_rank: int,
    count: int,
    is_perfect: bool,
) -> None:
    """Initialize ``nodes[first_sibling + position]`` as a leaf or as a perfect extension.

    Parameters
    ----------
    nodes : ndarray of shape (capacity,), dtype=NODE_DTYPE
    first_sibling, position, item_rank, count : int
    is_perfect : bool
    """
    node = nodes[np.uint64(first_sibling + position)]
    node["item_rank"] = item_rank
    node["count"] = count
    node["first_child"] = first_sibling
    node["n_children"] = PERFECT_EXTENSION if is_perfect else 0


@inline_kernel
def _append_frequent_pairs(
    settings: SearchSettings,
    pair_counts: np.ndarray,
    item_count: int,
    nodes: np.ndarray,
    n_nodes: int,
) -> int:
    """Append the children of a branch's item to ``nodes``, and return their number.

    Parameters
    ----------
    settings : SearchSettings
    pair_counts : ndarray of shape (rank of the item,), dtype=int64
        The count of the item together with each item of a lower rank.
    item_count : int
        The count of the item alone.
    nodes : ndarray of at least shape (n_nodes + len(pair_counts),), dtype=NODE_DTYPE
    n_nodes : int
        The number of nodes in use.
    """
    n_children = 0
    for rank in range(len(pair_counts)):
        if pair_counts[rank] >= settings.min_count:
            if n_children == 0 and rank >= settings.n_consequents:
                break  # No itemset of this branch can gain a consequent.
            is_perfect = settings.is_condensed and pair_counts[rank] == item_count
            _write_child(nodes, n_nodes, n_children, rank, pair_counts[rank], is_perfect)
            n_children += 1
    return n_children


@inline_kernel
def _join_left_siblings(
    settings: SearchSettings,
    nodes: np.ndarray,
    n_nodes: int,
    first_sibling: int,
    node: int,
    bitsets: np.ndarray,
    n_words: int,
    first_sibling_row: int,
    first_child_row: int,
    is_last_level: bool,
) -> int:
    """Intersect a node with each left sibling, append the frequent results, and count them.

    Parameters
    ----------
    settings : SearchSettings
    nodes : ndarray of at least shape (n_nodes + node - first_sibling,), dtype=NODE_DTYPE
    n_nodes : int
        The number of nodes in use.
    first_sibling, node : int
        Indices into ``nodes``.
    bitsets : ndarray, dtype=uint64
        The tidlists of the siblings start at ``first_sibling_row``. Those of the new children are
        written from ``first_child_row`` on.
    n_words, first_sibling_row, first_child_row : int
    is_last_level : bool
        Whether the children have ``max_length`` items, so that their tidlists are not needed.
    """
    node_count = nodes[node]["count"]
    node_row = first_sibling_row + node - first_sibling
    n_children = 0
    for sibling in range(np.uint64(first_sibling), np.uint64(node)):
        rank = nodes[sibling]["item_rank"]
        if rank >= settings.n_consequents:
            # This child has no consequent, so it is needed only if it can gain one.
            if n_children == 0 or is_last_level:
                break
            if nodes[sibling]["n_children"] == 0:
                continue
        sibling_row = first_sibling_row + np.int64(sibling) - first_sibling
        count = np.int64(node_count)
        if nodes[sibling]["n_children"] != PERFECT_EXTENSION:
            count = count_intersection(bitsets, n_words, node_row, sibling_row)
        if count >= settings.min_count:
            is_perfect = settings.is_condensed and count == node_count
            _write_child(nodes, n_nodes, n_children, rank, count, is_perfect)
            if not is_perfect and not is_last_level:
                child_row = first_child_row + n_children
                write_intersection(bitsets, n_words, node_row, sibling_row, child_row)
            n_children += 1
    return n_children


@kernel(allocates=False)
def resume_search(
    index: BasketIndex,
    settings: SearchSettings,
    budget: int,
    cursor: np.ndarray,
    stack: np.ndarray,
    nodes: np.ndarray,
    bitsets: np.ndarray,
    item_buffer: np.ndarray,
) -> None:
    """Continue one worker's Eclat search until it is done, out of budget, or out of buffer space.

    Parameters
    ----------
    index : BasketIndex
    settings : SearchSettings
    budget : int
        The approximate number of operations on a word after which to pause.
    cursor : ndarray of shape (1,), dtype=CURSOR_DTYPE
        The position of the search; updated in place.
    stack : ndarray of shape (MAX_DEPTH,), dtype=STACK_FRAME_DTYPE
        The path to the current node; updated in place.
    nodes : ndarray of shape (capacity,), dtype=NODE_DTYPE
        Starts with the root and one node for each item. New nodes are appended.
    bitsets : ndarray of shape (n_buffer_words,), dtype=uint64
        The tidlists of the children of the nodes on the stack.
    item_buffer : ndarray of shape (n_items + 1,), dtype=int64
        Scratch space.
    """
    state = cursor[0]
    branch = state["next_branch"]
    depth = state["depth"]
    n_nodes = state["n_nodes"]
    n_words = state["n_words"]
    required_words = 0
    while budget > 0 and n_nodes + len(item_buffer) <= len(nodes):
        n_children = 0
        if depth == 0:
            if branch < settings.n_terminal_items:
                break
            node = branch + 1
            tidlist_start = index.tidlist_offsets[branch]
            tidlist = index.tidlists[tidlist_start : index.tidlist_offsets[branch + 1]]
            n_words = (len(tidlist) + 63) >> 6
            first_child_row = 64 * len(index.common_masks) + 1
            required_words = first_child_row * n_words
            if required_words > len(bitsets):
                break
            if nodes[node]["n_children"] != PERFECT_EXTENSION:
                counts = item_buffer[:branch]
                count_items(index, tidlist, bitsets, counts)
                budget -= _INTERSECTION_OVERHEAD * (len(tidlist) * len(index.common_masks) + branch)
                n_children = _append_frequent_pairs(settings, counts, len(tidlist), nodes, n_nodes)
                if n_children > 1 and settings.max_length > 2:
                    required_words = (first_child_row + n_children) * n_words
                    if required_words > len(bitsets):
                        break
                    children = nodes[n_nodes : n_nodes + n_children]
                    _write_child_bitsets(index, tidlist, children, bitsets, item_buffer[:branch])
            branch -= settings.n_workers
        else:
            frame = stack[depth]
            parent = nodes[frame["parent"]]
            position = frame["next_child"]
            if position >= parent["n_children"]:
                depth -= 1
                continue
            first_sibling = np.int64(parent["first_child"])
            node = first_sibling + position
            first_child_row = frame["first_bitset_row"] + parent["n_children"]
            required_words = (first_child_row + position) * n_words
            if required_words > len(bitsets):
                break
            frame["next_child"] += 1
            is_perfect = nodes[node]["n_children"] == PERFECT_EXTENSION
            if is_perfect or nodes[node]["item_rank"] < settings.n_terminal_items:
                continue
            n_children = _join_left_siblings(
                settings,
                nodes,
                n_nodes,
                first_sibling,
                node,
                bitsets,
                n_words,
                frame["first_bitset_row"],
                first_child_row,
                depth + 2 == settings.max_length,
            )
            budget -= (position + n_children) * (n_words + _INTERSECTION_OVERHEAD)
        if n_children:
            nodes[node]["first_child"] = n_nodes
            nodes[node]["n_children"] = n_children
            n_nodes += n_children
        # The children have depth + 2 items. The first has no left sibling, and is not expanded.
        if n_children > 1 and depth + 2 < min(settings.max_length, MAX_DEPTH):
            depth += 1
            stack[depth]["parent"] = node
            stack[depth]["next_child"] = 1
            stack[depth]["first_bitset_row"] = first_child_row
    state["next_branch"] = branch
    state["depth"] = depth
    state["n_nodes"] = n_nodes
    state["n_words"] = n_words
    state["required_words"] = required_words
