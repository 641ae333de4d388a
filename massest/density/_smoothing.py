"""Select the smoothing of trees and the weights of a mixture by leave-one-out likelihood."""

from typing import NamedTuple

import numpy as np

from massest._partitions._subsamples import Subsamples
from massest._utils._jit import kernel
from massest.density._box_trees import BoxTrees
from massest.density._hot_deck import count_non_donors

_SMOOTHING_CANDIDATES = 0.1 * 3.0 ** np.arange(12)
_MAX_VALIDATION_SAMPLES = 1024
_MISSING_COUNT_QUANTILE = 0.1  # Only the most complete samples serve for validation.
_LEAF_SIZE_PER_SMOOTHING = 6  # Smoothing flattens a split of fewer samples.
# On a large subsample the leaf size grows up to a limit, which bounds the size of a tree.
_TARGET_N_LEAVES = 3072
_MAX_BASE_LEAF_SIZE = 10
# In nats. Splitting a uniform box increases the log-likelihood by 0.5 on average.
_MIN_SPLIT_PENALTY = 0.4
_MAX_SPLIT_PENALTY = 1.5
_N_EM_ITERATIONS = 30
_MIN_VOLUME_FRACTION = 1e-300


class ValidationSet(NamedTuple):
    """Training samples whose likelihood is evaluated as if the trees had not counted them.

    Attributes
    ----------
    X_transposed : ndarray of shape (n_features, n_validation_samples), dtype=float32
    multiplicities : ndarray of shape (n_estimators, n_validation_samples), dtype=float64
        The number of copies of each sample in each tree's subsample.
    """

    X_transposed: np.ndarray
    multiplicities: np.ndarray

    @classmethod
    def from_subsamples(
        cls, subsamples: Subsamples, validation_indices: np.ndarray, duplicate_groups: np.ndarray
    ) -> "ValidationSet":
        """Select the validation samples, and count their duplicates in each subsample.

        Samples with equal entries in ``duplicate_groups`` are duplicates.
        """
        validation_groups = duplicate_groups[validation_indices]
        multiplicities = [
            np.bincount(duplicate_groups[rows], minlength=len(duplicate_groups))[validation_groups]
            for rows in subsamples.row_indices
        ]
        X_transposed = subsamples.X_transposed.take(validation_indices, axis=1)
        return cls(X_transposed, np.array(multiplicities, dtype=np.float64))


def select_validation_indices(is_observed: np.ndarray) -> np.ndarray:
    """Select validation samples that have few missing values and are not imputation donors.

    ``is_observed`` has shape (n_features, n_samples), with the samples in random order.
    """
    n_samples = is_observed.shape[1]
    if is_observed.all():
        return np.arange(min(_MAX_VALIDATION_SAMPLES, n_samples))
    missing_counts = np.sum(~is_observed[:, : count_non_donors(n_samples)], axis=0)
    max_missing_count = np.quantile(missing_counts, _MISSING_COUNT_QUANTILE)
    return np.flatnonzero(missing_counts <= max_missing_count)[:_MAX_VALIDATION_SAMPLES]


def compute_leaf_size(smoothing: float, subsample_size: int) -> int:
    """Compute the sample count up to which a node is not split."""
    base_leaf_size = min(subsample_size // _TARGET_N_LEAVES, _MAX_BASE_LEAF_SIZE)
    return max(1, int(_LEAF_SIZE_PER_SMOOTHING * smoothing), base_leaf_size)


def compute_split_penalty(smoothing: float) -> float:
    """Compute the gain in log-likelihood, in nats, that a split needs to survive pruning."""
    return min(_MIN_SPLIT_PENALTY + smoothing, _MAX_SPLIT_PENALTY)


def select_smoothing(
    box_trees: BoxTrees, counts: np.ndarray, validation_set: ValidationSet, smoothing: float | None
) -> tuple[float, np.ndarray]:
    """Select the smoothing with the highest leave-one-out likelihood, unless one is given.

    Returns
    -------
    smoothing : float
    log_ratios : ndarray of shape (n_validation_samples,)
        The leave-one-out log densities on the unit cube under that smoothing.
    """
    candidates = _SMOOTHING_CANDIDATES if smoothing is None else np.array([smoothing])
    subsample_size = int(counts[0])
    leaf_sizes = [compute_leaf_size(candidate, subsample_size) for candidate in candidates]
    leaves = box_trees.trees.apply(validation_set.X_transposed)
    n_estimators, n_validation_samples = leaves.shape
    ratio_sums = np.zeros((n_validation_samples, len(candidates)))
    _add_leave_one_out_ratios(
        leaves,
        validation_set.multiplicities,
        box_trees.trees.parent,
        counts,
        box_trees.volume_fractions,
        candidates,
        np.array(leaf_sizes, dtype=np.float64),
        np.empty(len(candidates)),
        ratio_sums,
    )
    log_ratios = np.log(ratio_sums / n_estimators)
    # Searching in reverse breaks ties in favor of more smoothing.
    best = len(candidates) - 1 - log_ratios.sum(axis=0)[::-1].argmax()
    return float(candidates[best]), log_ratios[:, best]


def fit_mixture_weights(log_likelihoods: np.ndarray) -> np.ndarray:
    """Fit the maximum-likelihood weights of fixed components by expectation-maximization.

    ``log_likelihoods`` has shape (n_components, n_samples).
    """
    n_components, n_samples = log_likelihoods.shape
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=0))
    weights = np.ones(n_components)
    for _ in range(_N_EM_ITERATIONS):
        weights *= likelihoods @ (1 / (weights @ likelihoods)) / n_samples
    return weights


@kernel
def _add_leave_one_out_ratios(
    leaves: np.ndarray,
    multiplicities: np.ndarray,
    parent: np.ndarray,
    counts: np.ndarray,
    volume_fractions: np.ndarray,
    smoothings: np.ndarray,
    leaf_sizes: np.ndarray,
    products: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to ``out`` each tree's density ratio at each sample, with the sample's copies removed.

    The ratio is that of ``BoxTrees.compute_log_ratios``, and is computed for every smoothing.

    Parameters
    ----------
    leaves : ndarray of shape (n_estimators, n_samples), dtype=int32
    multiplicities : ndarray of shape (n_estimators, n_samples), dtype=float64
    parent : ndarray of shape (n_nodes,), dtype=int32
        A root is its own parent.
    counts : ndarray of shape (n_nodes,)
    volume_fractions : ndarray of shape (n_nodes,), dtype=float64
    smoothings, leaf_sizes : ndarray of shape (n_candidates,), dtype=float64
        A node with at most ``leaf_sizes[k]`` remaining samples counts as a leaf.
    products : ndarray of shape (n_candidates,), dtype=float64
        A scratch buffer.
    out : ndarray of shape (n_samples, n_candidates), dtype=float64
    """
    for tree in range(leaves.shape[0]):
        for i in range(leaves.shape[1]):
            for k in range(len(products)):
                products[k] = 1.0
            node = leaves[tree, i]
            while parent[node] != node:
                child_count = max(counts[node] - multiplicities[tree, i], 0.0)
                scaled_count = child_count / max(volume_fractions[node], _MIN_VOLUME_FRACTION)
                node = parent[node]
                parent_count = counts[node] - multiplicities[tree, i]
                for k in range(len(products)):
                    ratio = (scaled_count + smoothings[k]) / (parent_count + smoothings[k])
                    products[k] *= ratio if parent_count > leaf_sizes[k] else 1.0
            for k in range(len(products)):
                out[i, k] += products[k]
