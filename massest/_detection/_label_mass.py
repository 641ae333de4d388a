"""Trees that compare the mass of labeled rows with the mass of the other rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from massest._partitions._partition import RegionValues
from massest._partitions._subsamples import Subsamples
from massest._partitions._supervised import grow_supervised_trees
from massest._partitions._trees import Trees
from massest._utils._parallel import Runner
from massest._utils._serialization import stored

N_TREES = 192  # More trees rank better, at a proportional cost in time.
_MAX_LABELED_ROWS_PER_TREE = 128
# Unlabeled rows include anomalies. The fewer a tree gets, the less often it splits those off.
_UNLABELED_ROWS_PER_TREE = 32
_IN_BAG_FRACTION = 0.8  # The other positive rows validate the threshold.
# A lower threshold on the mass ratio flags more anomalies, and more normal rows.
_THRESHOLDS = np.array([0.7, 0.6, 0.5, 0.4, 0.3, 0.2])
_MAX_THRESHOLD_P_VALUE = 0.01
_MIN_THRESHOLD_LIFT = 2
_MAX_ALARM_GROWTH = 2

_N_DISMISSAL_TREES = 32
_DISMISSAL_ROWS_PER_TREE = 256
_MAX_DISMISSAL_CANDIDATES = 256
_MIN_DISMISSAL_VOTES = 0.5  # As a fraction of the trees.
_MIN_CAUSE_LOSS = 0.5  # As a fraction of the row's largest loss.
_MAX_SEVERITY_RATIO = 3  # A dismissed flag covers scores down to this multiple of its own.


class TrainingRows(NamedTuple):
    """Encoded rows, and what growing trees on them takes.

    Attributes
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    feature_weights : ndarray of shape (n_features,)
    rng : Generator
    runner : Runner
    """

    X_transposed: np.ndarray
    feature_weights: np.ndarray
    rng: np.random.Generator
    runner: Runner

    def draw_subsets(self, rows: np.ndarray, size: int, n_trees: int) -> np.ndarray:
        """Draw at most ``size`` of ``rows`` for each tree, as an array (n_trees, n_drawn).

        The subsets are evenly spaced windows on one cyclic permutation, so each row is in about as
        many of them.
        """
        starts = self.rng.permutation(n_trees) * len(rows) // n_trees
        positions = starts[:, None] + np.arange(min(size, len(rows)))
        return self.rng.permutation(rows).take(positions, mode="wrap")

    def grow_trees(self, negatives: np.ndarray, positives: np.ndarray, n_candidates: int) -> Trees:
        """Grow extremely randomized trees until each separates its two subsets of the rows.

        The subsets have shape (n_trees, n_rows), and no row is both negative and positive.
        """
        # The splitter estimates the impurity from the first rows of each class.
        rows = np.hstack([self.rng.permuted(negatives, axis=1), positives])
        labels = np.zeros(self.X_transposed.shape[1], np.int32)
        labels[positives] = 1
        n_trees, size = rows.shape
        subsamples = _FixedSubsamples(
            self.X_transposed, self.feature_weights, n_trees, size, self.rng, self.runner, rows=rows
        )
        return grow_supervised_trees(subsamples, labels, n_candidates)[0]


@dataclass(frozen=True)
class _FixedSubsamples(Subsamples):
    """Subsamples with given ``rows``, of shape (n_estimators, subsample_size)."""

    rows: np.ndarray = field(kw_only=True)

    @cached_property
    def row_indices(self) -> np.ndarray:
        return np.ascontiguousarray(self.rows, np.uint32)


def fit_mass_ratio(
    training: TrainingRows, positives: np.ndarray, negatives: np.ndarray, unlabeled: np.ndarray
) -> tuple[RegionValues, np.ndarray]:
    """Grow trees whose nodes hold ``a / (a + b)``, given three arrays of row indices.

    ``a`` is the fraction of the tree's positive rows that lie in the node, and ``b`` the fraction
    of all negative and unlabeled rows. Also returns each positive row's out-of-bag mean of that
    ratio, which is 0 if no tree left it out.
    """
    n_in_bag = min(max(int(_IN_BAG_FRACTION * len(positives)), 1), _MAX_LABELED_ROWS_PER_TREE)
    in_bag = training.draw_subsets(positives, n_in_bag, N_TREES)
    others = [
        training.draw_subsets(unlabeled, _UNLABELED_ROWS_PER_TREE, N_TREES),
        training.draw_subsets(negatives, _MAX_LABELED_ROWS_PER_TREE, N_TREES),
    ]
    n_candidates = round(len(training.X_transposed) ** 0.5)
    trees = training.grow_trees(np.hstack(others), in_bag, n_candidates)
    leaves = trees.apply(training.X_transposed)
    positive_mass = _compute_node_masses(trees, np.take_along_axis(leaves, in_bag, axis=1))
    other_mass = _compute_node_masses(trees, leaves.take(np.append(negatives, unlabeled), axis=1))
    ratios = positive_mass / (positive_mass + other_mass)

    is_out_of_bag = np.ones(leaves.shape, bool)
    np.put_along_axis(is_out_of_bag, in_bag, False, axis=1)
    is_out_of_bag = is_out_of_bag[:, positives]
    sums = (ratios[leaves[:, positives]] * is_out_of_bag).sum(axis=0)
    return RegionValues(trees, ratios), sums / np.maximum(is_out_of_bag.sum(axis=0), 1)


def _compute_node_masses(trees: Trees, leaves: np.ndarray) -> np.ndarray:
    """Return the fraction of some rows in each node, given their ``leaves`` (n_trees, n_rows)."""
    masses = np.bincount(leaves.ravel(), minlength=len(trees.depth)) / leaves.shape[1]
    internal_nodes = np.flatnonzero(~trees.is_leaf)
    for depth in reversed(range(trees.depth.max())):
        nodes = internal_nodes[trees.depth[internal_nodes] == depth]
        masses[nodes] = masses[trees.left_child[nodes]] + masses[trees.left_child[nodes] + 1]
    return masses


def select_first_trees(ratios: RegionValues, n_trees: int) -> RegionValues:
    """Return the first ``n_trees`` trees of a result of ``fit_mass_ratio``, which has more."""
    trees = ratios.partition
    assert isinstance(trees, Trees)
    nodes = slice(trees.roots[n_trees])
    node_fields = ("feature", "threshold", "left_child", "depth")
    arrays = {name: getattr(trees, name)[nodes] for name in node_fields}
    return RegionValues(replace(trees, roots=trees.roots[:n_trees], **arrays), ratios.values[nodes])


def select_ratio_threshold(
    confirmed_ratios: np.ndarray, other_ratios: np.ndarray, flagged_rate: float
) -> float:
    """Return the ratio above which a row is flagged. The detector's flags have a ratio of 1.

    It is the lowest threshold that at most doubles the detector's ``flagged_rate`` among
    ``other_ratios``, or else the highest. It is lowered to the threshold above which the out-of-bag
    ``confirmed_ratios`` are most significantly enriched, if a binomial test finds one.
    """
    n_confirmed = len(confirmed_ratios)
    n_hits = (confirmed_ratios > _THRESHOLDS[:, None]).sum(axis=1)
    rates = ((other_ratios > _THRESHOLDS[:, None]).sum(axis=1) + 1) / (len(other_ratios) + 1)
    p_values = bdtrc(n_hits - 1, n_confirmed, rates)
    p_values[n_hits < _MIN_THRESHOLD_LIFT * rates * n_confirmed] = 1
    is_admissible = rates <= _MAX_ALARM_GROWTH * flagged_rate
    is_admissible[p_values.argmin()] |= p_values.min() <= _MAX_THRESHOLD_P_VALUE
    return float(_THRESHOLDS[is_admissible].min(initial=_THRESHOLDS[0]))


@stored("dismissals")
@dataclass(frozen=True)
class Dismissals:
    """Trees that separate dismissed flags from unflagged rows, with the causes in each leaf.

    Attributes
    ----------
    trees : Trees
    columns : ndarray of shape (n_causes,)
        The columns that caused a dismissed flag.
    min_scores : ndarray of shape (n_nodes, n_causes), dtype=float32
        The lowest score that a leaf accepts from each cause; infinite if it accepts none.
    """

    trees: Trees
    columns: np.ndarray
    min_scores: np.ndarray

    @classmethod
    def fit(
        cls,
        training: TrainingRows,
        dismissed: np.ndarray,
        others: np.ndarray,
        scores: np.ndarray,
        contributions: np.ndarray,
    ) -> "Dismissals":
        """Separate the rows with the indices ``dismissed`` from the ``others``.

        ``scores`` and ``contributions`` (n_dismissed, n_columns) are those of the dismissed rows.
        """
        trees = training.grow_trees(
            training.draw_subsets(others, _DISMISSAL_ROWS_PER_TREE, _N_DISMISSAL_TREES),
            training.draw_subsets(dismissed, _DISMISSAL_ROWS_PER_TREE, _N_DISMISSAL_TREES),
            # Nearly greedy splits use the features that set a flag apart, and no others.
            min(4 * len(training.X_transposed), _MAX_DISMISSAL_CANDIDATES),
        )
        leaves = trees.apply(training.X_transposed.take(dismissed, axis=1))
        rows, causes = np.nonzero(_find_causes(contributions))
        columns, cause_indices = np.unique(causes, return_inverse=True)
        min_scores = np.full((len(trees.depth), len(columns)), np.inf, np.float32)
        limits = np.broadcast_to(-_MAX_SEVERITY_RATIO * np.abs(scores[rows]), leaves[:, rows].shape)
        np.minimum.at(min_scores, (leaves[:, rows], cause_indices), limits)
        return cls(trees, columns, min_scores)

    def find_accepted_columns(self, X_transposed: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Mask the ``columns`` that most trees accept as a cause, as (n_samples, n_causes)."""
        votes = np.zeros((len(scores), len(self.columns)), np.int16)
        for leaves in self.trees.apply(X_transposed):
            votes += self.min_scores[leaves] <= scores[:, None]
        return votes >= _MIN_DISMISSAL_VOTES * self.trees.n_estimators

    def are_causes_accepted(self, is_accepted: np.ndarray, contributions: np.ndarray) -> np.ndarray:
        """Tell for each row whether all its causes are among its ``find_accepted_columns``."""
        is_open_cause = _find_causes(contributions)
        is_open_cause[:, self.columns] &= ~is_accepted
        return np.count_nonzero(is_open_cause, axis=1) == 0


def _find_causes(contributions: np.ndarray) -> np.ndarray:
    """Mask the columns whose loss is near the largest of their row, in (n_samples, n_columns)."""
    lowest = contributions.min(axis=1, keepdims=True)
    return contributions <= np.maximum(_MIN_CAUSE_LOSS * lowest, lowest)
