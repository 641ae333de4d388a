"""Trees whose random splits are selected by how well they separate the classes."""

import numpy as np

from massest._partitions._builder import build_trees
from massest._partitions._splitters import GiniSplitter
from massest._partitions._subsamples import Subsamples
from massest._partitions._trees import Trees

# All trees share one pool of random features. It is large enough to hold nearly every feature.
_MIN_DRAWS_PER_TREE = 256
_MIN_DRAWS_PER_FEATURE = 16


def grow_supervised_trees(
    subsamples: Subsamples, labels: np.ndarray, n_candidates: int
) -> tuple[Trees, np.ndarray, np.ndarray]:
    """Grow trees with ``GiniSplitter`` until each leaf holds one class.

    Parameters
    ----------
    subsamples : Subsamples
        The ``row_indices`` of each subsample must be sorted by label.
    labels : ndarray of shape (n_samples,), dtype=int
        The class of each row, from 0.
    n_candidates : int
        The number of random splits among which each node chooses.

    Returns
    -------
    trees : Trees
    leaves, rows : ndarray of shape (n_estimators * subsample_size,)
        The rows of every subsample, and the leaf of each in the tree that was grown on it.
    """
    n_trees = subsamples.n_estimators
    n_features = len(subsamples.X_transposed)
    n_draws = max(_MIN_DRAWS_PER_TREE, _MIN_DRAWS_PER_FEATURE * n_features // n_trees)
    offsets_shape = (n_trees, labels.max() + 2)
    splitter = GiniSplitter(
        labels=labels.astype(np.int32),
        features=subsamples.draw_features(n_draws).ravel(),
        seeds=subsamples.rng.integers(2**63, size=n_trees, dtype=np.uint64),
        n_candidates=n_candidates,
        class_offsets=np.zeros(offsets_shape, dtype=np.int64),
        probe_offsets=np.zeros(offsets_shape, dtype=np.int64),
    )
    trees, row_indices, starts, counts = build_trees(
        subsamples, splitter, max_depth=subsamples.subsample_size, leaf_size=1
    )
    leaves = np.flatnonzero(trees.is_leaf).astype(np.int32)
    tree_offsets = np.repeat(np.arange(n_trees) * subsamples.subsample_size, trees.tree_sizes)
    leaves = leaves[np.argsort((tree_offsets + starts)[leaves])]
    return trees, leaves.repeat(counts[leaves]), row_indices.ravel()
