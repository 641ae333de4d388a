"""The prefix tree of the frequent itemsets, and the closed and maximal itemsets in it.

The tree refers to an item by its *rank*. Items that can only be consequents have the lowest ranks,
then those allowed on either side of a rule, then those that can only be in antecedents. Within each
group the most frequent item comes first. A child adds an item of a lower rank to the itemset of its
parent. Node 0 is the empty itemset, and siblings are adjacent and sorted by rank.

A child with the same count as its parent is a *perfect extension* (Borgelt, 2012). Its subtree
would repeat the subtrees of its left siblings, so a condensed tree omits it. That makes the tree of
a dense table smaller by orders of magnitude.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from massest._utils._jit import kernel
from massest._utils._memory import require_memory
from massest._utils._serialization import stored

_NODE_FIELDS = ("item_rank", "count", "first_child", "n_children")
NODE_DTYPE = np.dtype([(name, np.int32) for name in _NODE_FIELDS])
# A Dask collection can have more than 2**31 baskets.
LARGE_NODE_DTYPE = np.dtype([(name, np.int64) for name in _NODE_FIELDS])
# The n_children of a perfect extension. Its first_child is the index of its leftmost sibling.
PERFECT_EXTENSION = -1
# A node at depth d implies 2**d nodes, one for each subset, so no tree reaches this depth.
MAX_DEPTH = 64
# The number of nodes that a kernel visits before it returns, so that Ctrl-C is handled.
NODES_PER_CHUNK = 2**16

# The links from which the closure of a node is read. Index 0 means that there is no such node.
_LINK_DTYPE = np.dtype(
    [
        ("parent", np.int32),
        ("closure_length", np.int32),
        ("first_perfect_child", np.int32),
        ("next_perfect_sibling", np.int32),
    ]
)
_TRAVERSAL_FRAME_DTYPE = np.dtype(
    [("next_child", np.int64), ("children_stop", np.int64), ("n_perfect", np.int64)]
)
_SUBSUMPTION_FRAME_DTYPE = np.dtype([("node", np.uint32), ("n_unvisited_children", np.uint32)])
# Bit flags. An itemset that is not closed is not maximal either.
_NOT_MAXIMAL = 1
_NOT_CLOSED = 2


class ItemsetLayer(NamedTuple):
    """All frequent itemsets of one length, with the perfect extensions expanded.

    Attributes
    ----------
    node_indices : ndarray of shape (n_itemsets,), dtype=int64
    counts : ndarray of shape (n_itemsets,), dtype=int64
    item_ranks : ndarray of shape (n_itemsets, length), dtype=int32
        The items of each itemset, by descending rank.
    subset_indices : ndarray of shape (n_itemsets, length), dtype=int32
        For each item, the index in the previous layer of the itemset without that item.
    child_offsets : ndarray of shape (n_itemsets + 1,), dtype=int64
        The children of itemset i are ``child_offsets[i]:child_offsets[i + 1]`` in the next layer.
    """

    node_indices: np.ndarray
    counts: np.ndarray
    item_ranks: np.ndarray
    subset_indices: np.ndarray
    child_offsets: np.ndarray


class TreeSize(NamedTuple):
    """Counts of the non-empty itemsets that contain an allowed consequent."""

    n_itemsets: float
    n_extensible_itemsets: float  # Those shorter than max_length.
    max_n_rules: float  # An upper bound: the sum of the lengths of the itemsets.


@stored("prefix tree")
@dataclass(frozen=True)
class PrefixTree:
    """The frequent itemsets and their counts.

    Attributes
    ----------
    items : list
        The frequent items, sorted.
    item_indices : ndarray of shape (n_items,), dtype=int32
        The item of rank r is ``items[item_indices[r]]``.
    n_consequent_only : int
        The items of a lower rank than this are not allowed in an antecedent.
    n_consequents : int
        The items of a lower rank than this are allowed as consequents.
    max_length : int
        The limit on the length of an itemset during the search.
    nodes : ndarray of shape (n_nodes,), dtype=NODE_DTYPE or LARGE_NODE_DTYPE
    """

    items: list[Any]
    item_indices: np.ndarray
    n_consequent_only: int
    n_consequents: int
    max_length: int
    nodes: np.ndarray

    @property
    def n_baskets(self) -> int:
        return int(self.nodes[0]["count"])

    @property
    def item_counts(self) -> np.ndarray:
        """The number of baskets that contain each item, by rank."""
        return self.nodes["count"][1 : len(self.items) + 1].astype(np.int64)

    def compute_size(self) -> TreeSize:
        """Count the itemsets without expanding the perfect extensions."""
        _, size = self._run_traversal(np.empty(0, _LINK_DTYPE), np.empty(0, np.int32))
        return size

    def iter_layers(self) -> Iterator[ItemsetLayer]:
        """Yield the itemsets of each length, starting with the layer of the empty itemset."""
        layer = ItemsetLayer(
            node_indices=np.zeros(1, np.int64),
            counts=np.array([self.n_baskets]),
            item_ranks=np.empty((1, 0), np.int32),
            subset_indices=np.empty((1, 0), np.int32),
            child_offsets=np.array([0, len(self.items)]),
        )
        previous_offsets = layer.child_offsets
        while True:
            yield layer
            n_children = int(layer.child_offsets[-1])
            if n_children == 0:
                return
            next_layer = _allocate_layer(n_children, layer.item_ranks.shape[1] + 1)
            for start in range(0, len(layer.counts), NODES_PER_CHUNK):
                stop = min(start + NODES_PER_CHUNK, len(layer.counts))
                _fill_next_layer(
                    self.nodes, self.n_consequents, previous_offsets, layer, next_layer, start, stop
                )
            previous_offsets = layer.child_offsets
            layer = next_layer

    def list_frequent_itemsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every itemset that contains an allowed consequent, and its count.

        The itemsets are in the form of ``decode_itemsets``, shortest first.
        """
        n_itemsets = self.compute_size().n_itemsets
        require_memory(250 * n_itemsets, "The itemsets", 'Ask for kind="closed".')
        rank_arrays = []
        counts = [np.empty(0, np.int64)]
        for layer in list(self.iter_layers())[1:]:
            has_consequent = layer.item_ranks[:, -1] < self.n_consequents
            rank_arrays.append(layer.item_ranks[has_consequent])
            counts.append(layer.counts[has_consequent])
        return self.decode_itemsets(rank_arrays), np.concatenate(counts)

    def list_closed_itemsets(self, only_maximal: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the closed or maximal itemsets that contain a consequent, and their counts.

        The itemsets are in the form of ``decode_itemsets``, shortest first. Each is the closure of
        a node, which is its itemset with all of its perfect extensions.
        """
        links = np.zeros(len(self.nodes), _LINK_DTYPE)
        candidates = np.empty(len(self.nodes), np.int32)
        n_candidates, _ = self._run_traversal(links, candidates)
        candidates = candidates[:n_candidates]
        excluding_flags = _NOT_CLOSED | _NOT_MAXIMAL if only_maximal else _NOT_CLOSED
        selected = candidates[self._flag_subsumed_nodes()[candidates] & excluding_flags == 0]

        lengths = links["closure_length"][selected]
        n_bytes = 200.0 * len(selected) + 12.0 * lengths.sum()
        require_memory(n_bytes, "The itemsets", "Raise min_support.")
        rank_arrays = []
        counts = [np.empty(0, np.int64)]
        for length in np.flatnonzero(np.bincount(lengths)):
            node_indices = selected[lengths == length]
            item_ranks = np.empty((len(node_indices), length), np.int32)
            _write_closures(self.nodes, links, node_indices, item_ranks)
            rank_arrays.append(item_ranks)
            counts.append(self.nodes["count"][node_indices])
        return self.decode_itemsets(rank_arrays), np.concatenate(counts)

    def decode_itemsets(self, rank_arrays: list[np.ndarray]) -> np.ndarray:
        """Convert arrays of item ranks, each of one itemset length, to one array of item indices.

        Each output row has the sorted indices into ``items``, padded with ``len(items)``.
        """
        max_length = max([1, *(ranks.shape[1] for ranks in rank_arrays if len(ranks))])
        itemsets = np.full((sum(map(len, rank_arrays)), max_length), len(self.items), np.int32)
        start = 0
        for item_ranks in rank_arrays:
            _write_sorted_item_indices(item_ranks, self.item_indices, itemsets[start:])
            start += len(item_ranks)
        return itemsets

    def _run_traversal(self, links: np.ndarray, candidates: np.ndarray) -> tuple[int, TreeSize]:
        """Run ``_traverse_depth_first``; return the number of candidates and the tree's size."""
        stack = np.zeros(MAX_DEPTH + 1, _TRAVERSAL_FRAME_DTYPE)
        n_candidates, *size = _traverse_depth_first(
            self.nodes, self.n_consequents, self.max_length, stack, links, candidates
        )
        return n_candidates, TreeSize(*size)

    def _flag_subsumed_nodes(self) -> np.ndarray:
        """Return, for each node, the flags that say whether its closure has a frequent superset."""
        flags = np.zeros(len(self.nodes), np.uint8)
        stack = np.zeros(MAX_DEPTH + 1, _SUBSUMPTION_FRAME_DTYPE)
        stack[0]["n_unvisited_children"] = len(self.items)
        subset_nodes = np.zeros((MAX_DEPTH + 1, MAX_DEPTH), np.uint32)
        depth = 0
        while depth >= 0:
            depth = _flag_subsets(self.nodes, self.n_consequents, stack, subset_nodes, depth, flags)
        return flags


def _allocate_layer(n_itemsets: int, length: int) -> ItemsetLayer:
    """Allocate an uninitialized layer, after checking that it fits in memory."""
    require_memory(40 * n_itemsets * length, "The frequent itemsets", "Raise min_support.")
    return ItemsetLayer(
        node_indices=np.empty(n_itemsets, np.int64),
        counts=np.empty(n_itemsets, np.int64),
        item_ranks=np.empty((n_itemsets, length), np.int32),
        subset_indices=np.empty((n_itemsets, length), np.int32),
        child_offsets=np.zeros(n_itemsets + 1, np.int64),
    )


@kernel(allocates=False)
def _fill_next_layer(
    nodes: np.ndarray,
    n_consequents: int,
    previous_offsets: np.ndarray,
    layer: ItemsetLayer,
    next_layer: ItemsetLayer,
    start: int,
    stop: int,
) -> None:
    """Write the children of the itemsets ``start:stop`` of ``layer`` to ``next_layer``.

    A child that has no allowed consequent and no children is in no rule, and its subsets may be
    absent from the tree. Its last subset index is set to -1, and the others are undefined.

    Parameters
    ----------
    nodes : ndarray of shape (n_nodes,), dtype=NODE_DTYPE
    n_consequents : int
    previous_offsets : ndarray, dtype=int64
        The ``child_offsets`` of the layer before ``layer``.
    layer, next_layer : ItemsetLayer
        ``next_layer`` is already filled for the itemsets before ``start``.
    start, stop : int
    """
    length = layer.item_ranks.shape[1]
    for parent in range(start, stop):
        children_start = layer.child_offsets[parent]
        children_stop = layer.child_offsets[parent + 1]
        if children_start == children_stop:
            continue
        first_node = nodes[layer.node_indices[parent]]["first_child"]
        for child in range(np.uint64(children_start), np.uint64(children_stop)):
            node_index = first_node + np.int64(child) - children_start
            node = nodes[np.uint64(node_index)]
            n_children = np.int64(node["n_children"])
            if n_children == PERFECT_EXTENSION:
                n_children = node_index - node["first_child"]
            next_layer.node_indices[child] = node_index
            next_layer.counts[child] = node["count"]
            next_layer.child_offsets[child + np.uint64(1)] = (
                next_layer.child_offsets[child] + n_children
            )
            for position in range(length):
                next_layer.item_ranks[child, position] = layer.item_ranks[parent, position]
            next_layer.item_ranks[child, length] = node["item_rank"]
            is_in_rule = node["item_rank"] < n_consequents or n_children > 0
            next_layer.subset_indices[child, length] = parent if is_in_rule else -1
        for position in range(length):
            # Siblings are sorted by rank, so each linear search resumes where the last one ended.
            subset = np.uint64(previous_offsets[layer.subset_indices[parent, position]])
            for child in range(np.uint64(children_start), np.uint64(children_stop)):
                if next_layer.subset_indices[child, length] >= 0:
                    item_rank = next_layer.item_ranks[child, length]
                    while layer.item_ranks[subset, length - 1] != item_rank:
                        subset += np.uint64(1)
                next_layer.subset_indices[child, position] = subset


@kernel(allocates=False)
def _traverse_depth_first(
    nodes: np.ndarray,
    n_consequents: int,
    max_length: int,
    stack: np.ndarray,
    links: np.ndarray,
    candidates: np.ndarray,
) -> tuple[int, float, float, float]:
    """Count the itemsets of a condensed tree, and optionally link each node to its closure.

    A node with k perfect extensions stands for 2**k itemsets.

    Parameters
    ----------
    nodes : ndarray of shape (n_nodes,), dtype=NODE_DTYPE
    n_consequents, max_length : int
    stack : ndarray of shape (MAX_DEPTH + 1,), dtype=_TRAVERSAL_FRAME_DTYPE
        Scratch space.
    links : ndarray of shape (n_nodes,) or (0,), dtype=_LINK_DTYPE
        Zero-initialized output. If it is empty, ``candidates`` is not written either.
    candidates : ndarray of shape (n_nodes,) or (0,), dtype=int32
        Output: the nodes that contain an allowed consequent and are not perfect extensions.

    Returns
    -------
    n_candidates : int
    n_itemsets, n_extensible_itemsets, max_n_rules : float
        The fields of ``TreeSize``.
    """
    n_candidates = 0
    n_itemsets = 0.0
    n_extensible = 0.0
    max_n_rules = 0.0
    node = 0
    depth = 0
    n_perfect = 0
    while True:
        children_start = np.int64(nodes[node]["first_child"])
        children_stop = children_start + nodes[node]["n_children"]
        perfect_child = 0
        for child in range(children_stop - 1, children_start - 1, -1):
            if len(links):
                links[child]["parent"] = node
                links[child]["next_perfect_sibling"] = perfect_child
            if nodes[child]["n_children"] == PERFECT_EXTENSION:
                perfect_child = child
                n_perfect += 1
        if nodes[node]["item_rank"] < n_consequents:
            # A shift is faster than a power, but it overflows.
            multiplicity = np.float64(1 << n_perfect) if n_perfect < 60 else 2.0**n_perfect
            n_itemsets += multiplicity
            n_extensible += multiplicity if depth < max_length else 0.0
            max_n_rules += multiplicity * (depth + n_perfect / 2)
            if len(links) and depth + n_perfect > 0:
                links[node]["closure_length"] = depth + n_perfect
                links[node]["first_perfect_child"] = perfect_child
                candidates[n_candidates] = node
                n_candidates += 1
        stack[depth]["next_child"] = children_start
        stack[depth]["children_stop"] = children_stop
        stack[depth]["n_perfect"] = n_perfect
        # Advance to the next regular node. It inherits the perfect extensions to its right.
        while depth >= 0:
            frame = stack[depth]
            node = frame["next_child"]
            frame["next_child"] += 1
            if node >= frame["children_stop"]:
                depth -= 1
            elif nodes[node]["n_children"] == PERFECT_EXTENSION:
                frame["n_perfect"] -= 1
            else:
                break
        if depth < 0:
            # The empty itemset is not counted.
            return n_candidates, n_itemsets - 1, n_extensible - 1, max_n_rules
        n_perfect = stack[depth]["n_perfect"]
        depth += 1


@kernel(allocates=False)
def _flag_subsets(
    nodes: np.ndarray,
    n_consequents: int,
    stack: np.ndarray,
    subset_nodes: np.ndarray,
    depth: int,
    flags: np.ndarray,
) -> int:
    """Flag the immediate subsets of each itemset as not maximal or, at equal count, not closed.

    This reaches every node that has a frequent superset, through the extending item of the lowest
    rank. One call takes ``NODES_PER_CHUNK`` steps of a depth-first traversal.

    Parameters
    ----------
    nodes : ndarray of shape (n_nodes,), dtype=NODE_DTYPE
    n_consequents : int
    stack : ndarray of shape (MAX_DEPTH + 1,), dtype=_SUBSUMPTION_FRAME_DTYPE
        The path from the root to the current node.
    subset_nodes : ndarray of shape (MAX_DEPTH + 1, MAX_DEPTH), dtype=uint32
        ``subset_nodes[d, :d]`` represent the itemset at depth d without each of its items.
    depth : int
        0, or the result of the previous call.
    flags : ndarray of shape (n_nodes,), dtype=uint8
        Updated in place.

    Returns
    -------
    depth : int
        The depth at which to resume, or -1 if the traversal is complete.
    """
    for _ in range(NODES_PER_CHUNK):
        node = stack[depth]["node"]
        n_unvisited = stack[depth]["n_unvisited_children"]
        if n_unvisited == 0:
            if nodes[node]["item_rank"] < n_consequents:
                for position in range(depth):
                    subset = subset_nodes[depth, position]
                    has_equal_count = nodes[subset]["count"] == nodes[node]["count"]
                    flags[subset] |= _NOT_CLOSED if has_equal_count else _NOT_MAXIMAL
            depth -= 1
            if depth < 0:
                break
            continue
        stack[depth]["n_unvisited_children"] = n_unvisited - 1
        child = np.uint32(nodes[node]["first_child"] + n_unvisited - 1)
        item_rank = nodes[child]["item_rank"]
        n_children = nodes[child]["n_children"]
        if n_children == 0 and item_rank >= n_consequents:
            continue
        # A perfect extension joins the itemset of its parent, so it does not add a level.
        child_depth = depth if n_children == PERFECT_EXTENSION else depth + 1
        for position in range(depth):
            subset = subset_nodes[depth, position]
            subset_nodes[child_depth, position] = _find_extension(nodes, subset, item_rank)
        if n_children != PERFECT_EXTENSION:
            stack[child_depth]["node"] = child
            stack[child_depth]["n_unvisited_children"] = n_children
            subset_nodes[child_depth, depth] = node
        depth = child_depth
    return depth


@kernel(allocates=False, inline="always")
def _find_extension(nodes: np.ndarray, node: np.uint32, item_rank: int) -> np.uint32:
    """Find, by binary search, the node that represents an itemset extended by one item.

    That is the child with the item, or ``node`` itself if the child is a perfect extension.

    Parameters
    ----------
    nodes : ndarray of shape (n_nodes,), dtype=NODE_DTYPE
    node : uint32
    item_rank : int
        The node must have a child with this item.
    """
    child = np.uint64(nodes[node]["first_child"])
    n_remaining = np.uint64(nodes[node]["n_children"])
    while n_remaining > 1:
        half = n_remaining >> np.uint64(1)
        # The multiplication avoids a branch that the processor cannot predict.
        child += half * np.uint64(nodes[child + half]["item_rank"] <= item_rank)
        n_remaining -= half
    return node if nodes[child]["n_children"] == PERFECT_EXTENSION else np.uint32(child)


@kernel(allocates=False)
def _write_closures(
    nodes: np.ndarray, links: np.ndarray, node_indices: np.ndarray, out: np.ndarray
) -> None:
    """Write the item ranks of each node's itemset and of its perfect extensions to ``out``.

    Parameters
    ----------
    nodes : ndarray of shape (n_nodes,), dtype=NODE_DTYPE
    links : ndarray of shape (n_nodes,), dtype=_LINK_DTYPE
    node_indices : ndarray of shape (n_itemsets,), dtype=int32
        Nodes whose ``closure_length`` is ``length``.
    out : ndarray of shape (n_itemsets, length), dtype=int32
    """
    for row in range(len(node_indices)):
        node = node_indices[row]
        perfect_node = links[node]["first_perfect_child"]
        for position in range(out.shape[1]):
            current = np.uint32(perfect_node if perfect_node else node)
            out[row, position] = nodes[current]["item_rank"]
            if not perfect_node:
                node = links[current]["parent"]
            perfect_node = links[current]["next_perfect_sibling"]


@kernel(allocates=False)
def _write_sorted_item_indices(
    item_ranks: np.ndarray, item_indices: np.ndarray, out: np.ndarray
) -> None:
    """Write ``sort(item_indices[item_ranks[i]])`` to the start of row i of ``out``.

    Parameters
    ----------
    item_ranks : ndarray of shape (n_itemsets, length), dtype=int32
    item_indices : ndarray of shape (n_items,), dtype=int32
    out : ndarray of at least the shape of item_ranks, dtype=int32
    """
    for row in range(len(item_ranks)):
        for position in range(item_ranks.shape[1]):
            item_index = item_indices[np.uint32(item_ranks[row, position])]
            for earlier_position in range(position):  # This is a branchless insertion sort.
                earlier_index = out[row, earlier_position]
                out[row, earlier_position] = min(earlier_index, item_index)
                item_index = max(earlier_index, item_index)
            out[row, position] = item_index
