"""Trees with one leaf for each category of a key, such as a store or a customer."""

from dataclasses import replace

import numpy as np

from massest._conditional._forest import NODE_DTYPE, TREE_DTYPE, Forest
from massest._conditional._grower import GrownForest
from massest._conditional._layout import FIRST_VALUE_STATE

_MIN_KEY_COUNT = 5
_MIN_MAJORITY = 0.7  # Of the rows with one key.
_MIN_DETERMINED_FRACTION = 0.9  # Of all rows.
# If one state is more frequent, a key can agree with it in most rows without determining anything.
_MAX_STATE_FRACTION = 0.25


def fit_dependency_tree(
    key: int, key_bins: np.ndarray, n_key_bins: int, states: np.ndarray, fractions: np.ndarray
) -> Forest | None:
    """Return a tree with one leaf for each value of ``key``, if those determine ``states``.

    A leaf allows its majority state only, so that every exception counts as an error however many
    there are. A key that is rare or has no clear majority stays at the root, which allows all.
    """
    if fractions.max() > _MAX_STATE_FRACTION:
        return None
    n_states = len(fractions)
    counts = np.bincount(key_bins.astype(np.intp) * n_states + states, None, n_key_bins * n_states)
    counts = counts.reshape(n_key_bins, n_states)
    majorities = counts.argmax(axis=1)
    majority_counts = counts.max(axis=1)
    is_determined = majority_counts >= np.maximum(
        _MIN_MAJORITY * counts.sum(axis=1), _MIN_KEY_COUNT
    )
    is_determined &= majorities >= FIRST_VALUE_STATE
    is_determined[0] = False  # A missing key determines nothing.
    if majority_counts[is_determined].sum() < _MIN_DETERMINED_FRACTION * len(states):
        return None

    # Keys with the same majority share the leaf 1 + state.
    forest = _make_key_forest(key, np.where(is_determined, 1 + majorities, 0), 1 + n_states)
    forest.nodes["ratio_offset"] = np.arange(1 + n_states) * n_states
    ratios = np.vstack([np.ones(n_states), np.diag(1 / fractions)])
    return replace(forest, state_ratios=ratios.astype(np.float32).ravel())


def grow_key_tree(key: int, key_bins: np.ndarray, n_key_bins: int) -> GrownForest:
    """Return a tree with one leaf for each frequent value of ``key_bins``, the training rows' keys.

    It describes a key with hundreds of categories better than a few binary splits do.
    """
    has_leaf = np.bincount(key_bins, minlength=n_key_bins) >= _MIN_KEY_COUNT
    key_nodes = (has_leaf.cumsum() * has_leaf).astype(np.uint32)
    forest = _make_key_forest(key, key_nodes, 1 + int(has_leaf.sum()))
    parents = np.zeros(len(forest.nodes), np.uint32)
    return GrownForest(forest, parents, key_nodes[key_bins][None], np.array([key]))


def _make_key_forest(key: int, key_nodes: np.ndarray, n_nodes: int) -> Forest:
    """Return one tree whose root sends each bin of ``key`` to its entry of ``key_nodes``."""
    nodes = np.zeros(n_nodes, NODE_DTYPE)
    nodes["feature"] = key
    nodes["step_offset"][0] = len(key_nodes)
    steps = np.append(np.zeros(len(key_nodes)), key_nodes).astype(np.uint32)
    return Forest(np.array([(0, 1)], TREE_DTYPE), nodes, steps, np.empty(0, np.float32))
