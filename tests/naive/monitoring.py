"""Literal versions of the two-sample tests and of the mass ratio."""

import math

import numpy as np
from scipy.stats import norm


def compare_covariances(first, second):
    """Return the p-value that two arrays of shape (2, n_samples) have the same covariance."""
    products = [(x - x.mean()) * (y - y.mean()) for x, y in (first, second)]
    n, m = map(len, products)
    welch = products[0].var() / n + products[1].var() / m
    pooled = products[0].var() / m + products[1].var() / n
    difference = max(abs(products[0].mean() - products[1].mean()) - 1 / min(n, m), 0)
    return 2 * norm.sf(difference / math.sqrt(max(welch, pooled)))


def compute_mass_ratio(trees, positives, others, row):
    """Return the mean over the trees of ``a / (a + b)`` in the leaf of ``row``."""

    def find_leaf(node, point):
        while trees.left_child[node] != node:
            node = trees.left_child[node] + (point[trees.feature[node]] >= trees.threshold[node])
        return node

    ratios = []
    for root in trees.roots:
        leaf = find_leaf(root, row)
        a = np.mean([find_leaf(root, point) == leaf for point in positives])
        b = np.mean([find_leaf(root, point) == leaf for point in others])
        ratios.append(a / (a + b))
    return np.mean(ratios)
