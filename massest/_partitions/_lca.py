"""Paths through trees, and similarity by the lowest common ancestor of two leaves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from massest._neighbors._bitmask import make_bit_mask, pop_lowest_bit
from massest._partitions._trees import Trees
from massest._utils._aligned import allocate_aligned, allocate_aligned_zeros
from massest._utils._jit import inline_kernel, internal_kernel, kernel
from massest._utils._memory import allocate_prefaulted

# This many queries are compared with a reference row at once, each in one vector lane. It is also
# the number of bits in a mask.
N_LANES = 64
# One pass over the reference rows reads the tables of this many trees. The kernel is unrolled.
_TREES_PER_PASS = 4
# The transposition works on this many reference rows at a time, so that they stay in the L1 cache.
_ROWS_PER_TILE = 128
# Ctrl-C takes effect between two chunks of reference rows, which have at most these sizes.
_MAX_LEAVES_PER_CHUNK = 2**24
_MAX_ROWS_PER_CHUNK = 2**14


def iterate_ancestors(trees: Trees, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield ``nodes``, then their parents, and so on until every path has reached its root.

    Each item is a pair: the indices into ``nodes`` of the unfinished paths, and their ancestors.
    """
    indices = np.arange(len(nodes))
    while len(nodes):
        yield indices, nodes
        has_parent = trees.depth[nodes] > 0
        indices = indices[has_parent]
        nodes = trees.parent[nodes[has_parent]]


def compute_subtree_sums(trees: Trees, node_values: np.ndarray) -> np.ndarray:
    """Compute, for each node, the sum of ``node_values`` over it and all its descendants."""
    sums = node_values.astype(np.float64)
    _accumulate_toward_roots(trees.parent, sums)
    return sums


def compute_path_sums(trees: Trees, node_values: np.ndarray) -> np.ndarray:
    """Compute, for each node, the sum of ``node_values`` over it and all its ancestors."""
    sums = node_values.astype(np.float64)
    _accumulate_toward_leaves(trees.parent, sums)
    return sums


class NodeSimilarity(NamedTuple):
    """A similarity ``sum over trees of factors[query leaf] * values[ancestor] / divisor``.

    Here ``ancestor`` is the lowest common ancestor of the leaves of the two rows.

    Attributes
    ----------
    values : ndarray of shape (n_nodes,), dtype=float32
        Not negative, and never lower at a child than at its parent.
    factors : ndarray of shape (n_nodes,), dtype=float32
    divisor : int
    """

    values: np.ndarray
    factors: np.ndarray
    divisor: int


def compute_leaf_similarities(
    trees: Trees,
    similarity: NodeSimilarity,
    query_leaves: np.ndarray,
    reference_leaves: np.ndarray,
    first_reference: int = 0,
) -> np.ndarray:
    """Compute the similarity of each query to each reference row from ``first_reference`` on.

    Parameters
    ----------
    trees : Trees
    similarity : NodeSimilarity
    query_leaves : ndarray of shape (n_estimators, n_queries)
        The leaves of at most ``N_LANES`` rows, as offsets from each tree's root.
    reference_leaves : ndarray of shape (n_estimators, n_references), dtype=unsigned int
        Also offsets from each tree's root.
    first_reference : int, default=0

    Returns
    -------
    similarities : ndarray of shape (n_queries, n_references - first_reference), dtype=float64
    """
    n_trees, n_queries = query_leaves.shape
    n_references = reference_leaves.shape[1] - first_reference
    n_lanes = 1 if n_queries == 1 else N_LANES
    tree_offsets = np.append(trees.roots, len(similarity.values))
    tables = allocate_aligned(np.float32, _TREES_PER_PASS, np.diff(tree_offsets).max(), n_lanes)
    table_rows = np.empty(tables.shape[:2], dtype=np.uint64)
    query_leaves = np.array(query_leaves, dtype=np.int32, order="C")
    similarities = allocate_prefaulted((n_queries, n_references))
    chunk_size = min(_MAX_LEAVES_PER_CHUNK // n_trees + 1, _MAX_ROWS_PER_CHUNK)
    for start in range(0, n_references, chunk_size):
        sums = allocate_aligned_zeros(np.float32, min(chunk_size, n_references - start), n_lanes)
        _add_ancestor_values(
            tree_offsets,
            trees.parent,
            similarity.values,
            similarity.factors,
            query_leaves,
            reference_leaves,
            first_reference + start,
            table_rows,
            tables,
            sums,
        )
        _transpose_and_divide(sums, float(similarity.divisor), start, similarities)
    return similarities


@kernel
def _accumulate_toward_roots(parent: np.ndarray, sums: np.ndarray) -> None:
    """Add each node's entry of ``sums`` to that of its parent, from the leaves up.

    Parameters
    ----------
    parent : ndarray of shape (n_nodes,), dtype=int32
        A parent precedes its children, and a root is its own parent.
    sums : ndarray of shape (n_nodes,), dtype=float64
    """
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] != node:
            sums[parent[node]] += sums[node]


@kernel
def _accumulate_toward_leaves(parent: np.ndarray, sums: np.ndarray) -> None:
    """Add each node's entry of ``sums`` to those of its children, from the roots down.

    Parameters
    ----------
    parent : ndarray of shape (n_nodes,), dtype=int32
        A parent precedes its children, and a root is its own parent.
    sums : ndarray of shape (n_nodes,), dtype=float64
    """
    for node in range(len(parent)):
        if parent[node] != node:
            sums[node] += sums[parent[node]]


@inline_kernel
def _compute_query_masks(
    root: int, parent: np.ndarray, query_leaves: np.ndarray, out: np.ndarray
) -> None:
    """Write to ``out``, for each node of one tree, the bit mask of the queries in its subtree.

    Parameters
    ----------
    root : int
    parent : ndarray, dtype=int32
        ``Trees.parent[root:]``. Siblings are adjacent.
    query_leaves : ndarray of shape (n_queries,), dtype=int32
        At most 64 offsets from ``root``.
    out : ndarray of shape (n_tree_nodes,), dtype=uint64
    """
    for node in range(len(out)):
        out[node] = 0
    for lane in range(len(query_leaves)):
        out[np.uintp(query_leaves[lane])] |= make_bit_mask(lane)
    for node in range(len(out) - 2, 0, -2):
        left_child = np.uintp(node)
        out[np.uintp(parent[node] - root)] = out[left_child] | out[left_child + np.uintp(1)]


@internal_kernel
def _tabulate_ancestor_values(
    root: int,
    parent: np.ndarray,
    values: np.ndarray,
    factors: np.ndarray,
    query_leaves: np.ndarray,
    table_rows: np.ndarray,
    table: np.ndarray,
) -> None:
    """Fill ``table[table_rows[node], query]`` with one tree's similarity of a node to a query.

    A node that is on no query's path reuses its parent's table row, so the table fits the L1 cache.

    Parameters
    ----------
    root : int
    parent, values, factors : ndarray
        ``Trees.parent`` and the fields of ``NodeSimilarity``, from ``root`` on.
    query_leaves : ndarray of shape (n_queries,), dtype=int32
        Offsets from ``root``. With no queries, the table is all zero.
    table_rows : ndarray of shape (n_tree_nodes,), dtype=uint64
    table : ndarray of shape (max_tree_nodes, n_lanes), dtype=float32
    """
    # Each entry of table_rows holds the node's query mask until the loop below replaces it.
    _compute_query_masks(root, parent, query_leaves, table_rows)
    for lane in range(table.shape[1]):
        table[0, lane] = 0
    n_table_rows = np.uint64(0)
    for node in range(len(table_rows)):
        mask = table_rows[node]
        parent_row = table_rows[np.uintp(parent[node] - root)] if node else np.uint64(0)
        table_rows[node] = parent_row
        if mask:
            node_entries = table[n_table_rows]
            parent_entries = table[parent_row]
            value = values[node]
            for lane in range(len(node_entries)):
                node_entries[lane] = parent_entries[lane]
            while mask:
                lane, mask = pop_lowest_bit(mask)
                query_leaf = np.uintp(query_leaves[np.uintp(lane)])
                node_entries[np.uintp(lane)] = factors[query_leaf] * value
            table_rows[node] = n_table_rows
            n_table_rows += np.uint64(1)


@kernel(allocates=False)
def _add_ancestor_values(
    tree_offsets: np.ndarray,
    parent: np.ndarray,
    values: np.ndarray,
    factors: np.ndarray,
    query_leaves: np.ndarray,
    reference_leaves: np.ndarray,
    first_reference: int,
    table_rows: np.ndarray,
    tables: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add every tree's value of the lowest common ancestor to ``sums[reference, query]``.

    Parameters
    ----------
    tree_offsets : ndarray of shape (n_estimators + 1,), dtype=int
        The roots, and then the number of nodes.
    parent, values, factors : ndarray of shape (n_nodes,)
        ``Trees.parent`` and the fields of ``NodeSimilarity``.
    query_leaves : ndarray of shape (n_estimators, n_queries), dtype=int32
    reference_leaves : ndarray of shape (n_estimators, n_references), dtype=unsigned int
        Both are offsets from each tree's root.
    first_reference : int
        The reference row that ``sums[0]`` belongs to.
    table_rows : ndarray of shape (4, max_tree_nodes), dtype=uint64
    tables : ndarray of shape (4, max_tree_nodes, n_lanes), dtype=float32
        Both are scratch space. n_lanes is 1 or ``N_LANES``.
    sums : ndarray of shape (chunk_size, n_lanes), dtype=float32
    """
    last_tree = len(query_leaves) - 1
    table_0 = tables[0]
    table_1 = tables[1]
    table_2 = tables[2]
    table_3 = tables[3]
    rows_0 = table_rows[0]
    rows_1 = table_rows[1]
    rows_2 = table_rows[2]
    rows_3 = table_rows[3]
    for first_tree in range(0, len(query_leaves), _TREES_PER_PASS):
        for k in range(_TREES_PER_PASS):
            # The last pass repeats the last tree with no queries, which adds zeros.
            tree = min(first_tree + k, last_tree)
            n_queries = query_leaves.shape[1] if first_tree + k <= last_tree else 0
            root = tree_offsets[tree]
            _tabulate_ancestor_values(
                root,
                parent[root:],
                values[root:],
                factors[root:],
                query_leaves[tree, :n_queries],
                table_rows[k, : tree_offsets[tree + 1] - root],
                tables[k],
            )

        leaves_0 = reference_leaves[first_tree, first_reference:]
        leaves_1 = reference_leaves[min(first_tree + 1, last_tree), first_reference:]
        leaves_2 = reference_leaves[min(first_tree + 2, last_tree), first_reference:]
        leaves_3 = reference_leaves[min(first_tree + 3, last_tree), first_reference:]
        if sums.shape[1] == 1:
            for i in range(len(sums)):
                sums[i, 0] = (
                    sums[i, 0]
                    + table_0[rows_0[leaves_0[i]], 0]
                    + table_1[rows_1[leaves_1[i]], 0]
                    + table_2[rows_2[leaves_2[i]], 0]
                    + table_3[rows_3[leaves_3[i]], 0]
                )
        else:
            for i in range(len(sums)):
                row_sums = sums[i]
                terms_0 = table_0[rows_0[leaves_0[i]]]
                terms_1 = table_1[rows_1[leaves_1[i]]]
                terms_2 = table_2[rows_2[leaves_2[i]]]
                terms_3 = table_3[rows_3[leaves_3[i]]]
                for lane in range(N_LANES):
                    partial_sum = row_sums[lane] + terms_0[lane] + terms_1[lane]
                    row_sums[lane] = partial_sum + terms_2[lane] + terms_3[lane]


@kernel(allocates=False)
def _transpose_and_divide(
    sums: np.ndarray, divisor: float, first_column: int, out: np.ndarray
) -> None:
    """Write ``sums.T / divisor`` to the columns of ``out`` from ``first_column`` on.

    Parameters
    ----------
    sums : ndarray of shape (chunk_size, n_lanes), dtype=float32
        Only the first n_queries lanes are read.
    divisor : float
    first_column : int
    out : ndarray of shape (n_queries, n_references), dtype=float64
    """
    for start in range(0, len(sums), _ROWS_PER_TILE):
        tile = sums[start : start + _ROWS_PER_TILE]
        for query in range(len(out)):
            out_row = out[query, first_column + start : first_column + start + len(tile)]
            for i in range(len(out_row)):
                out_row[i] = tile[i, query]
            for i in range(len(out_row)):  # A separate loop is contiguous, so it vectorizes.
                out_row[i] /= divisor
