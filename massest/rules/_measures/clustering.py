"""Cluster measures by the rank correlation of their scores."""

from typing import Any, Self

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import silhouette_score
from sklearn.utils.validation import check_is_fitted, validate_data

from massest._base import Estimator, rollback_on_error
from massest._neighbors._union_find import relabel_by_first_occurrence
from massest._utils._validation import check_choice, check_count

# A cut of the dendrogram is ambiguous if the next split is higher than this fraction of the last.
_AMBIGUOUS_HEIGHT_RATIO = 0.8


class MeasureClustering(Estimator):
    """Cluster the columns of a score matrix by their rank correlation.

    The distance between two measures is (1 - ρ) / 2, with Spearman's ρ on the scores as they are.
    NaN counts as the lowest score, and a constant measure has ρ = 0 with every other.

    Parameters
    ----------
    n_clusters : int, default=3
        The number of groups.
    linkage : {"complete", "average", "single"}, default="complete"
        The distance between two groups.
    merge_smallest : bool, default=False
        Where the tree gives no clear cut, because its next split is over 80% as high as the last,
        make that split too and join the two smallest groups, which may rank in opposite orders.
        Its only use is to reproduce the clusters of Sudarsanam et al. (2020).

    Attributes
    ----------
    labels_ : ndarray of shape (n_measures,)
        Each measure's group, numbered in order of first appearance.
    correlation_ : ndarray of shape (n_measures, n_measures)
        Spearman's ρ.
    linkage_ : ndarray of shape (n_measures - 1, 4)
        The tree, in SciPy's form.
    n_features_in_ : int
        The number of measures.
    feature_names_in_ : ndarray of shape (n_measures,)
        Their keys, if the scores came as a frame.

    See Also
    --------
    MeasureRankingTransformer : Compute the score matrix.

    References
    ----------
    Sudarsanam, Kumar, Sharma and Ravindran, "Rate of change analysis for interestingness
    measures", Knowledge and Information Systems, 2020.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from massest.rules import MeasureClustering, MeasureRankingTransformer, make_sparse_grid
    >>> scores = MeasureRankingTransformer(["lift", "yules_q", "coverage"], output="score")
    >>> make_pipeline(scores, MeasureClustering(2)).fit_predict(make_sparse_grid())
    array([0, 0, 1])
    """

    def __init__(
        self, n_clusters: int = 3, *, linkage: str = "complete", merge_smallest: bool = False
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.merge_smallest = merge_smallest

    @rollback_on_error
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the measures, given scores of shape (n_rules, n_measures)."""
        method = check_choice(self.linkage, "linkage", ("complete", "average", "single"))
        n_clusters = check_count(self.n_clusters, "n_clusters")
        X = validate_data(
            self, X, ensure_all_finite=False, ensure_min_samples=2, ensure_min_features=2
        )
        if n_clusters > X.shape[1]:
            raise ValueError(f"n_clusters={n_clusters} is more than the {X.shape[1]} measures.")
        self.correlation_ = _compute_spearman_correlation(X)
        self.linkage_ = linkage(squareform((1 - self.correlation_) / 2, checks=False), method)
        self.labels_ = self._compute_labels(n_clusters)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Return ``labels_``, one entry per measure."""
        return self.fit(X).labels_

    def score(self, X: Any, y: Any = None) -> float:
        """Return the clusters' mean silhouette on the scores ``X``, or 0 if it is undefined."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, ensure_all_finite=False)
        if not 0 < self.labels_.max() < len(self.labels_) - 1:
            return 0.0
        return float(
            silhouette_score(
                (1 - _compute_spearman_correlation(X)) / 2, self.labels_, metric="precomputed"
            )
        )

    def _compute_labels(self, n_clusters: int) -> np.ndarray:
        """Cut the dendrogram into ``n_clusters`` clusters, applying ``merge_smallest`` if set."""

        def cut_dendrogram(n_groups: int) -> np.ndarray:
            return cut_tree(self.linkage_, n_groups).ravel()

        # splits[k] is the height at which k + 1 clusters become k + 2.
        splits = self.linkage_[::-1, 2]
        can_split = self.merge_smallest and 1 < n_clusters < self.n_features_in_
        if (
            not can_split
            or splits[n_clusters - 1] <= _AMBIGUOUS_HEIGHT_RATIO * splits[n_clusters - 2]
        ):
            return cut_dendrogram(n_clusters)
        labels = cut_dendrogram(n_clusters + 1)
        first, second = np.sort(np.argsort(np.bincount(labels), kind="stable")[:2])
        return relabel_by_first_occurrence(np.where(labels == second, first, labels))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _compute_spearman_correlation(X: np.ndarray) -> np.ndarray:
    """Return the matrix of Spearman correlations between the columns of ``X``.

    Ties get their average rank, NaN ranks lowest, and a constant column has correlation 0 with the
    others.
    """
    ranks = np.empty(X.shape[::-1])
    for row, scores in zip(ranks, X.T, strict=True):
        is_present = ~np.isnan(scores)
        _, inverse_indices, tie_counts = np.unique(
            scores[is_present], return_inverse=True, return_counts=True
        )
        row[:] = (is_present.sum() - len(X)) / 2
        row[is_present] = (np.cumsum(tie_counts) - tie_counts / 2)[inverse_indices]
        row -= row.mean()
        row /= np.linalg.norm(row) or 1
    correlation = np.clip(ranks @ ranks.T, -1, 1)
    np.fill_diagonal(correlation, 1)
    return correlation
