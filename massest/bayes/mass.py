"""MassBayes: likelihoods from the mass of each class in shared trees."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from massest._partitions._half_space import draw_round_robin_features, grow_work_space_trees
from massest._partitions._lca import iterate_ancestors
from massest._partitions._registry import check_level
from massest._partitions._supervised import grow_supervised_trees
from massest._partitions._trees import Trees
from massest._utils._jit import kernel
from massest._utils._serialization import stored
from massest._utils._validation import check_choice, check_count, reject_unused_parameters
from massest.bayes._classifier import BayesClassifier
from massest.bayes._subsamples import StratifiedSubsamples

_DEFAULT_GRID_LEVEL = 10  # The published setting.
_MAX_GRID_DEPTH = 64
_MAX_CANDIDATES = 10_000
# Each class gets about this fraction of one tree's vote, so that no class has probability 0.
_BASE_VOTE = 0.2


@stored("class masses")
@dataclass(frozen=True)
class ClassMasses:
    """The mass of each class in each leaf, as a CSR matrix of shape (n_nodes, n_classes).

    Most leaves contain one class, so the size does not grow with the number of classes.

    Attributes
    ----------
    trees : Trees
    indptr : ndarray of shape (n_nodes + 1,), dtype=uint32
    class_indices : ndarray of shape (n_entries,), dtype=uint32
    masses : ndarray of shape (n_entries,), dtype=float32
    base_masses : ndarray of shape (n_classes,), dtype=float64
        A constant that is added to each class's sum over the trees.
    """

    trees: Trees
    indptr: np.ndarray
    class_indices: np.ndarray
    masses: np.ndarray
    base_masses: np.ndarray

    @classmethod
    def from_leaves(
        cls,
        trees: Trees,
        leaves: np.ndarray,
        row_indices: np.ndarray,
        subsamples: StratifiedSubsamples,
        divide_by_leaf_size: bool,
    ) -> "ClassMasses":
        """Compute the fraction of each class's subsample in each leaf.

        Leaf ``leaves[i]`` counts sample ``row_indices[i]``. If ``divide_by_leaf_size``, each
        fraction is divided by the number of samples in its leaf.
        """
        class_sizes = subsamples.class_sizes
        counts = sparse.csr_array(
            (np.ones(len(leaves)), (leaves, subsamples.labels[row_indices])),
            shape=(len(trees.left_child), len(class_sizes)),
        )
        masses = counts.data / class_sizes[counts.indices]
        if divide_by_leaf_size:
            masses /= counts.sum(axis=1).repeat(np.diff(counts.indptr))
        return cls(
            trees,
            counts.indptr.astype(np.uint32),
            counts.indices.astype(np.uint32),
            masses.astype(np.float32),
            np.where(class_sizes > 0, _BASE_VOTE / subsamples.subsample_size, 0),
        )

    def sum_masses(self, X_transposed: np.ndarray) -> np.ndarray:
        """Sum the base masses and each sample's leaf masses into shape (n_samples, n_classes)."""
        totals = np.tile(self.base_masses, (X_transposed.shape[1], 1))
        leaves = self.trees.apply(X_transposed)
        _add_leaf_masses(leaves, self.indptr, self.class_indices, self.masses, totals)
        return totals


class MassBayes(BayesClassifier):
    """Classify by the mass of each class in the region around a row.

    Each tree is grown on a subsample that contains every class, however rare. A class's likelihood
    is the fraction of its rows in the leaf, averaged over the trees, so no independence of the
    columns is assumed. :doc:`/classification` gives the formulas.

    Parameters
    ----------
    partition : {"guided", "grid"}, default="guided"
        ``"guided"`` keeps the best of a few random splits at each node, which avoids irrelevant
        columns. ``"grid"`` is the published form, whose splits ignore the labels.
    n_estimators : int, default=100
        The number of trees.
    max_samples : "auto", int or float, default="auto"
        The number of rows in each tree, as a count or a fraction, divided evenly among the classes.
        More is slower, and more accurate on large tables with complex class boundaries. ``"auto"``
        is a tenth of the rows, but from 10,000 to 50,000.
    n_candidates : int, default=None
        The number of random splits that a guided tree tries at each node. ``None`` is the square
        root of the number of encoded columns. With ``partition="grid"`` it must be ``None``.
    level : int, default=None
        The maximum number of splits of a grid on each column, within a depth of 64. ``None`` is 10.
        With ``partition="guided"`` it must be ``None``.
    priors : array-like of shape (n_classes,), default=None
        The probability of each class, in sorted order. ``None`` uses the class frequencies.
    random_state : int, RandomState or Generator, default=None
        Pass an integer for the same model on every fit.
    n_jobs : int, default=None
        The number of threads; -1 uses every core. Results do not depend on it.
    verbose : int, default=0
        If positive, show progress bars. Needs tqdm.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_count_ : ndarray of shape (n_classes,)
        The total weight of each class's rows.
    class_prior_ : ndarray of shape (n_classes,)
        The priors in use.
    max_samples_ : int
        The number of rows in each tree.
    n_samples_seen_ : int
        The number of rows with a positive weight.
    feature_types_ : dict
        The type of each column, by name or position; see :ref:`text-columns`.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if ``X`` had names.

    See Also
    --------
    DEMassBayes : A Bayes classifier with a separate density for each class.
    sklearn.ensemble.ExtraTreesClassifier : An ensemble of trees with random splits.

    References
    ----------
    Aryal and Ting, PAKDD 2013.
    This implementation is reconstructed from a summary, and may differ from the paper in detail.

    Examples
    --------
    >>> from massest import MassBayes
    >>> X = [[1.0, "red"], [1.2, "red"], [None, "red"], [5.0, "blue"], [5.5, "blue"]] * 4
    >>> y = (["cherry"] * 3 + ["plum"] * 2) * 4
    >>> model = MassBayes(random_state=0).fit(X, y)
    >>> model.predict([[1.1, "red"], [5.2, None]]).tolist()
    ['cherry', 'plum']
    """

    def __init__(
        self,
        partition: str = "guided",
        *,
        n_estimators: int = 100,
        max_samples: float | str = "auto",
        n_candidates: int | None = None,
        level: int | None = None,
        priors: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.partition = partition
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.n_candidates = n_candidates
        self.level = level
        self.priors = priors
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        partition = check_choice(self.partition, "partition", ("guided", "grid"))
        check_level(self.level)
        if self.n_candidates is not None:
            check_count(self.n_candidates, "n_candidates", maximum=_MAX_CANDIDATES)
        unused_parameter = "level" if partition == "guided" else "n_candidates"
        reject_unused_parameters(self, [unused_parameter], f'partition="{partition}"')

    def _fit_likelihoods(self, subsamples: StratifiedSubsamples) -> None:
        """Grow the trees that ``partition`` names, and store the class masses of their leaves."""
        if self.partition == "guided":
            self._class_masses = _fit_guided_masses(subsamples, self.n_candidates)
        else:
            self._class_masses = _fit_grid_masses(subsamples, self.level or _DEFAULT_GRID_LEVEL)

    def _compute_likelihoods(self, X_transposed: np.ndarray) -> np.ndarray:
        """Sum each class's mass over the leaves of each sample, to (n_samples, n_classes)."""
        return self._class_masses.sum_masses(X_transposed)


def _fit_guided_masses(subsamples: StratifiedSubsamples, n_candidates: int | None) -> ClassMasses:
    """Grow supervised trees to pure leaves, and compute the class masses in those leaves."""
    if n_candidates is None:
        n_candidates = math.ceil(math.sqrt(subsamples.n_varying_features))
    trees, leaves, row_indices = grow_supervised_trees(
        subsamples, subsamples.labels, int(n_candidates)
    )
    # Without the division, a large pure leaf would outweigh the leaves of all other trees.
    return ClassMasses.from_leaves(trees, leaves, row_indices, subsamples, divide_by_leaf_size=True)


def _fit_grid_masses(subsamples: StratifiedSubsamples, level: int) -> ClassMasses:
    """Grow round-robin midpoint trees to single samples, and compute their class masses.

    An empty leaf counts the samples of its parent.
    """
    depth = min(int(level) * subsamples.n_varying_features, _MAX_GRID_DEPTH)
    features = draw_round_robin_features(subsamples, depth)
    trees, counts = grow_work_space_trees(subsamples, features, leaf_size=1, range_factor=1.0)
    row_indices = subsamples.row_indices.ravel()
    leaves = np.take_along_axis(
        trees.apply(subsamples.X_transposed), subsamples.row_indices, axis=1
    ).ravel()
    all_leaves = [leaves]
    all_row_indices = [row_indices]
    for positions, nodes in iterate_ancestors(trees, leaves):
        left_children = trees.left_child[nodes]
        right_children = np.where(left_children == nodes, nodes, left_children + 1)
        for children in (left_children, right_children):
            is_empty = counts[children] == 0
            all_leaves.append(children[is_empty])
            all_row_indices.append(row_indices[positions[is_empty]])
    return ClassMasses.from_leaves(
        trees,
        np.hstack(all_leaves),
        np.hstack(all_row_indices),
        subsamples,
        divide_by_leaf_size=False,
    )


@kernel
def _add_leaf_masses(
    leaves: np.ndarray,
    indptr: np.ndarray,
    class_indices: np.ndarray,
    masses: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the class masses of each sample's leaf in every tree to ``out``.

    Parameters
    ----------
    leaves : ndarray of shape (n_estimators, n_samples), dtype=int32
    indptr : ndarray of shape (n_nodes + 1,), dtype=uint32
    class_indices : ndarray of shape (n_entries,), dtype=uint32
    masses : ndarray of shape (n_entries,), dtype=float32
        With ``indptr`` and ``class_indices``, a CSR matrix of shape (n_nodes, n_classes).
    out : ndarray of shape (n_samples, n_classes), dtype=float64
    """
    for tree in range(leaves.shape[0]):
        for i in range(leaves.shape[1]):
            leaf = np.uint64(leaves[tree, i])
            entry = np.uint64(indptr[leaf])
            stop = indptr[leaf + np.uint64(1)]
            while entry < stop:
                out[i, class_indices[entry]] += masses[entry]
                entry += np.uint64(1)
