"""Slow, literal reference implementations of the quantities that derive from tree paths."""

import math
from itertools import pairwise

import numpy as np


def find_path(trees, root, row):
    """Return the nodes from ``root`` to the leaf that contains ``row``."""
    node = root
    nodes = [node]
    while trees.left_child[node] != node:
        goes_right = row[trees.feature[node]] >= trees.threshold[node]
        node = trees.left_child[node] + goes_right
        nodes.append(node)
    return nodes


def find_lowest_common_ancestor(first_path, second_path):
    """Return the last node that is on both paths."""
    return [a for a, b in zip(first_path, second_path, strict=False) if a == b][-1]


def count_paths_through(node, paths):
    """Return the number of ``paths`` that contain ``node``."""
    return sum(node in nodes for nodes in paths)


def compute_grid_masses(query_path, paths, labels):
    """Compute the fraction of each class in the deepest non-empty node of ``query_path``."""
    node = [node for node in query_path if count_paths_through(node, paths)][-1]
    is_in_node = np.array([node in nodes for nodes in paths])
    return np.array([is_in_node[labels == label].mean() for label in np.unique(labels)])


def compute_log_density(query_path, paths, pseudocount):
    """Sum log(2 * child's smoothed fraction) over the path's nodes that hold two rows or more."""
    total = 0.0
    for parent, child in pairwise(query_path):
        parent_count = count_paths_through(parent, paths)
        child_count = count_paths_through(child, paths)
        if parent_count > 1:
            total += math.log(2 * (child_count + pseudocount) / (parent_count + 2 * pseudocount))
    return total


def compute_similarities(trees, queries_transposed, X_transposed, measure):
    """Compute ``measure`` between each query and each training row, with one row per query."""
    sums = np.zeros((queries_transposed.shape[1], X_transposed.shape[1]))
    for root in trees.roots:
        paths = [find_path(trees, root, row) for row in X_transposed.T]
        counts = {node: count_paths_through(node, paths) for node in set().union(*paths)}
        for i, query in enumerate(queries_transposed.T):
            query_path = find_path(trees, root, query)
            for j, row_path in enumerate(paths):
                ancestor_count = counts[find_lowest_common_ancestor(query_path, row_path)]
                sums[i, j] += {
                    "mass": 1 - ancestor_count / len(paths),
                    "isolation": query_path[-1] == row_path[-1],
                    "relative-mass": counts[query_path[-1]] / ancestor_count,
                }[measure]
    return sums / len(trees.roots)
