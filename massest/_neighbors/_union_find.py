"""Union-find on an array of parents, and the relabeling of its components as 0, 1, 2 and so on.

A forest starts as ``parent = np.arange(n)``. Every operation keeps ``parent[i] <= i``, so the root
of a set is its lowest member.
"""

import numpy as np

from massest._utils._jit import inline_kernel, kernel


@inline_kernel
def find_root(parent: np.ndarray, member: int) -> int:
    """Return the root of the set that contains ``member``, with path halving.

    Parameters
    ----------
    parent : ndarray of shape (n_members,), dtype=int
        The forest, updated in place.
    member : int
        Non-negative.
    """
    while parent[np.uintp(member)] != member:
        parent[np.uintp(member)] = parent[np.uintp(parent[np.uintp(member)])]
        member = parent[np.uintp(member)]
    return member


@inline_kernel
def union_sets(parent: np.ndarray, a: int, b: int) -> int:
    """Merge the sets that contain ``a`` and ``b`` by Rem's algorithm, and return a common ancestor.

    If ``a`` and ``b`` are roots, that ancestor is the root of the merged set.

    Parameters
    ----------
    parent : ndarray of shape (n_members,), dtype=int
        The forest, updated in place.
    a, b : int
    """
    while parent[a] != parent[b]:
        if parent[a] < parent[b]:
            a, b = b, a
        former_parent = parent[a]
        parent[a] = parent[b]
        a = former_parent
    return parent[a]


@kernel(allocates=False)
def union_pairs(parent: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> None:
    """Merge the sets of ``sources[i]`` and ``targets[i]`` for every edge ``i``.

    Parameters
    ----------
    parent : ndarray of shape (n_members,), dtype=int
        The forest, updated in place.
    sources, targets : ndarray of shape (n_edges,), dtype=int
    """
    for i in range(len(sources)):
        union_sets(parent, sources[i], targets[i])


@kernel(allocates=False)
def compress_paths(parent: np.ndarray) -> None:
    """Set the parent of every member to its root, in place.

    Parameters
    ----------
    parent : ndarray of shape (n_members,), dtype=int
        One ascending pass suffices because ``parent[i] <= i``.
    """
    for member in range(len(parent)):
        parent[member] = parent[parent[member]]


def relabel_by_first_occurrence(groups: np.ndarray) -> np.ndarray:
    """Relabel integer ``groups`` as 0, 1, 2, ... in order of first occurrence; -1 stays -1."""
    n_samples = len(groups)
    # The extra last entry absorbs the group -1.
    first_indices = np.full(groups.max() + 2, n_samples)
    np.minimum.at(first_indices, groups, np.arange(n_samples))
    first_indices = first_indices[:-1]
    return _rank_selected(first_indices, first_indices < n_samples)[groups]


def rank_groups_by_weight(group_weights: np.ndarray, min_weight: float) -> np.ndarray:
    """Return a lookup table from each group to its rank by descending weight.

    Groups below ``min_weight`` map to -1. The table has one extra entry, so that -1 maps to -1.
    """
    return _rank_selected(-group_weights, group_weights >= min_weight)


def _rank_selected(keys: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """Rank the selected ``keys`` in stable ascending order; give -1 to the rest, and append -1."""
    selected = np.flatnonzero(is_selected)
    ranks = np.full(len(keys) + 1, -1)
    ranks[selected[np.argsort(keys[selected], kind="stable")]] = np.arange(len(selected))
    return ranks
