"""Estimate the predictions that the nodes of a grown forest hold."""

from dataclasses import replace

import numpy as np

from massest._conditional._forest import Forest
from massest._conditional._grower import GrownForest
from massest._preprocessing._categories import PSEUDOCOUNT

_MIN_NOVEL_FRACTION = 0.1  # At least this fraction of the states that are alone in a leaf is clean.
_CONCENTRATION_RANGE = (0.003, 30.0)
_N_IRLS_ITERATIONS = 3
_SCALE_PRIOR_SAMPLES = 5
_MIN_RELATIVE_SCALE = 0.1  # Of the mean scale, for a leaf whose training values are all equal.
_OUTLIER_SCALES = 4


def fit_state_ratios(
    grown: GrownForest, states: np.ndarray, fractions: np.ndarray, swap_rate: float
) -> Forest:
    """Fill each node with ``P(state | node) / P(state)``.

    For a state with marginal probability ``m`` and count ``c`` among the node's ``n`` rows,

        P(state | node) = (max(c - 1 - swap_rate * n * m, 0) + alpha * m) / (n - 1 + alpha)

    Subtracting 1 leaves a row out of its own count, and the next term removes the expected number
    of errors. The Dirichlet concentration ``alpha`` is the Good-Turing estimate over all leaves: it
    makes the expected number of rows whose state is alone in its leaf equal the observed number.
    """
    counts = grown.count_by_node(states, len(fractions))
    node_sizes = counts.sum(axis=1, keepdims=True)
    is_leaf = grown.forest.nodes["step_offset"] == 0
    absent_mass = (counts[is_leaf] <= 1) @ fractions
    n_alone = np.count_nonzero(counts[is_leaf] == 1)
    n_errors = swap_rate * (node_sizes[is_leaf, 0] * absent_mass).sum()
    n_novel = max(n_alone - n_errors, _MIN_NOVEL_FRACTION * n_alone, len(grown.forest.trees) / 2)
    alpha = np.clip(n_novel / max(absent_mass.sum(), 1e-9), *_CONCENTRATION_RANGE)

    clean_counts = np.maximum(counts - 1 - swap_rate * node_sizes * fractions, 0)
    other_fractions = np.maximum(fractions - 1 / len(states), PSEUDOCOUNT / len(states))
    ratios = (clean_counts / other_fractions + alpha) / (node_sizes - 1 + alpha)
    nodes = grown.forest.nodes.copy()
    nodes["ratio_offset"] = np.arange(len(nodes)) * len(fractions)
    return replace(grown.forest, nodes=nodes, state_ratios=ratios.astype(np.float32).ravel())


def fit_locations_scales(
    grown: GrownForest, values: np.ndarray, winsorized: np.ndarray
) -> tuple[Forest, np.ndarray, np.ndarray]:
    """Fill each node with a robust mean of ``values`` and the mean absolute residual.

    The means come from iteratively reweighted least squares, which starts from ``winsorized``. A
    node's scale is shrunk toward the overall one. Also returns each row's location and scale.
    """
    weights = np.ones(len(values))
    node_sizes = grown.sum_by_node(weights)
    targets = winsorized
    max_errors = None
    for _ in range(_N_IRLS_ITERATIONS):
        node_locations = grown.sum_by_node(weights * targets) / grown.sum_by_node(weights)
        locations = grown.average_over_trees(node_locations)
        errors = np.abs(values - locations)
        if max_errors is None:
            rank = len(errors) * 49 // 50
            max_errors = np.partition(errors, rank)[rank]
        bounded_errors = np.minimum(errors, max_errors)
        mean_error = bounded_errors.mean() + 1e-12
        error_sums = grown.sum_by_node(bounded_errors) + _SCALE_PRIOR_SAMPLES * mean_error
        node_scales = error_sums / (node_sizes - 1 + _SCALE_PRIOR_SAMPLES)
        node_scales += _MIN_RELATIVE_SCALE * mean_error
        scales = grown.average_over_trees(node_scales)
        max_errors = _OUTLIER_SCALES * scales
        weights = 1 / (1 + np.minimum(errors / max_errors, 1e3) ** 2) ** 2
        targets = np.clip(values, winsorized - max_errors, winsorized + max_errors)
    nodes = grown.forest.nodes.copy()
    nodes["location"] = node_locations
    nodes["scale"] = node_scales
    return replace(grown.forest, nodes=nodes), locations, scales
