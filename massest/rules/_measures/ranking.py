"""Score and rank rules by many measures at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from massest._base import Estimator, rollback_on_error
from massest._utils._parallel import Runner
from massest._utils._serialization import stored
from massest._utils._validation import check_choice, check_count
from massest.rules._measures._counts import read_counts
from massest.rules._measures._scoring import compute_scores, compute_sort_keys
from massest.rules._measures.catalogue import Measure, resolve_measures, warn_leverage_definition

_KEY_CHUNK_SIZE = 2**21


def _count_smaller_keys(
    sorted_keys: np.ndarray, keys: np.ndarray, tie_weight: float = 0
) -> np.ndarray:
    """Count the entries of ``sorted_keys`` below each key, plus ``tie_weight`` per equal entry."""
    n_better = np.empty(len(keys))
    for start in range(0, len(keys), _KEY_CHUNK_SIZE):
        # Searching in order is several times faster, and so is sorting without NaN.
        order = start + np.argsort(np.fmin(keys[start : start + _KEY_CHUNK_SIZE], np.inf))
        chunk = keys[order]
        n_smaller = np.searchsorted(sorted_keys, chunk)
        n_tied = np.searchsorted(sorted_keys, chunk, "right") - n_smaller if tie_weight else 0
        n_better[order] = n_smaller + tie_weight * n_tied
    return n_better


@stored("reference rules")
@dataclass(frozen=True)
class _ReferenceRules:
    """The counts of the fitted rules, relative to which any rule is ranked."""

    measures: list[Measure]
    counts: np.ndarray

    def compute_scores(self, counts: np.ndarray, runner: Runner) -> np.ndarray:
        """Return the scores of the rules ``counts``, of shape (n_measures, n_rules)."""
        return compute_scores([measure.formula for measure in self.measures], counts, runner)

    def compute_keys(self, counts: np.ndarray, runner: Runner) -> np.ndarray:
        """Return the rules' sort keys, lowest for the best, of shape (n_measures, n_rules)."""
        return compute_sort_keys(self.measures, counts, runner)

    @cached_property
    def sorted_keys(self) -> np.ndarray:
        """The sort keys of the fitted rules, sorted separately for each measure."""
        keys = self.compute_keys(self.counts, Runner())
        for row in keys:  # Sorting one row per call keeps the loop responsive to Ctrl-C.
            row.sort()
        return keys

    @cached_property
    def sorted_consensus_keys(self) -> np.ndarray:
        """The negated consensus scores of the fitted rules, sorted."""
        return np.sort(-self.compute_consensus(self.counts, Runner()))

    def count_better_rules(
        self, counts: np.ndarray, runner: Runner, tie_weight: float = 0
    ) -> np.ndarray:
        """Count the fitted rules that are better than each rule; return (n_measures, n_rules)."""
        sorted_keys = self.sorted_keys
        keys = self.compute_keys(counts, runner)

        def rank_measure(row: int, _: int) -> None:
            keys[row] = _count_smaller_keys(sorted_keys[row], keys[row], tie_weight)

        runner.map_chunks(rank_measure, len(keys), 1, "Ranking rules")
        return keys

    def compute_consensus(self, counts: np.ndarray, runner: Runner) -> np.ndarray:
        """Return the fraction of fitted rules that each rule beats, averaged over the measures."""
        n_comparisons = len(self.measures) * max(len(self.counts), 1)
        return (
            1 - self.count_better_rules(counts, runner, tie_weight=0.5).sum(axis=0) / n_comparisons
        )


class MeasureRankingTransformer(TransformerMixin, Estimator):
    """Turn rules into one column of ranks or scores per measure.

    A rule is its counts ``f11, f10, f01, f00``: an array in that order, a frame with those columns
    (others are ignored), or mlxtend's rule table together with ``n_baskets``.

    x/0 is ±inf and ranks by its sign. 0/0 is NaN and ranks last. 0 log 0 is 0.

    Parameters
    ----------
    measures : "all", "paper", a measure or a list of them, default="all"
        Keys of ``MEASURES``, formulas or ``Measure`` objects. "paper" is the 50 measures of
        Sudarsanam et al. (2020); "all" adds six that arules and mlxtend users know.
    output : {"rank", "score"}, default="rank"
        A rank is one more than the number of fitted rules that are more interesting, so the best
        has rank 1, ties share a rank, and a new rule is placed among the fitted ones.
    consensus : bool, default=False
        Add a last column, "consensus". Its score is the fraction of fitted rules that a rule beats,
        averaged over the measures, a tie counting half. That orders rules by their mean rank.
    n_baskets : int, default=None
        The number of baskets behind a table of supports, such as mlxtend's. If ``fit`` is given
        counts instead, those of each rule must sum to it.
    n_jobs : int, default=None
        The number of threads.
    verbose : int, default=0
        Whether to show progress.

    Attributes
    ----------
    measures_ : list of Measure
        The measure of each column.
    n_features_in_ : int
        Always 4.

    See Also
    --------
    MeasureClustering : Group the measures that rank rules similarly.

    References
    ----------
    Sudarsanam, Kumar, Sharma and Ravindran, "Rate of change analysis for interestingness
    measures", Knowledge and Information Systems, 2020.

    Examples
    --------
    >>> from massest.rules import MeasureRankingTransformer
    >>> rules = [[40, 10, 20, 30], [5, 0, 15, 80], [10, 30, 30, 30]]
    >>> MeasureRankingTransformer(["support", "lift"]).fit_transform(rules)
    array([[1., 2.],
           [3., 1.],
           [2., 3.]])
    """

    def __init__(
        self,
        measures: Any = "all",
        output: str = "rank",
        *,
        consensus: bool = False,
        n_baskets: int | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.measures = measures
        self.output = output
        self.consensus = consensus
        self.n_baskets = n_baskets
        self.n_jobs = n_jobs
        self.verbose = verbose

    @rollback_on_error
    def fit(self, X: Any, y: Any = None) -> Self:
        """Resolve the measures, and keep the rules that ranks refer to."""
        self._fit(X)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return an array of shape (n_rules, n_measures)."""
        check_is_fitted(self)
        return self._transform(self._read_counts(X))

    @rollback_on_error
    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Score the rules, or rank them among themselves."""
        return self._transform(self._fit(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the measures' keys."""
        check_is_fitted(self)
        if isinstance(self.measures, str) and self.measures == "all" and not self._outputs_ranks:
            # This is the only method that names a leverage score that was not requested by key.
            warn_leverage_definition()
        return np.array(self._get_output_names(), dtype=object)

    def _get_output_names(self) -> list[str]:
        """Return the names of the output columns."""
        keys = [measure.key for measure in self.measures_]
        return [*keys, "consensus"] if self._consensus else keys

    def _read_counts(self, X: Any) -> np.ndarray:
        """Validate ``X`` and return its counts, of shape (n_rules, 4)."""
        n_baskets = None if self.n_baskets is None else check_count(self.n_baskets, "n_baskets")
        return read_counts(X, n_baskets)

    def _fit(self, X: Any) -> np.ndarray:
        """Validate the parameters, fit to the rules ``X``, and return their counts."""
        self._outputs_ranks = check_choice(self.output, "output", ("rank", "score")) == "rank"
        self._consensus = bool(self.consensus)
        self.measures_ = resolve_measures(self.measures)
        keys = self._get_output_names()
        if len(set(keys)) < len(keys):
            duplicate = next(key for key in keys if keys.count(key) > 1)
            raise ValueError(f"Two columns would be named {duplicate!r}; give each measure once.")
        counts = self._read_counts(X)
        if self.n_baskets is not None and not np.allclose(counts.sum(axis=1), self.n_baskets, 1e-9):
            raise ValueError(
                f"n_baskets={self.n_baskets} applies to a table of supports, but X holds counts "
                "with another sum. Leave it at its default, None."
            )
        self.n_features_in_ = 4
        reference_counts = counts if self._outputs_ranks or self._consensus else counts[:0]
        self._reference_rules = _ReferenceRules(self.measures_, reference_counts.copy())
        return counts

    def _transform(self, counts: np.ndarray) -> np.ndarray:
        """Return the ranks or scores of validated ``counts``, of shape (n_rules, n_outputs)."""
        reference = self._reference_rules
        runner = self._runner
        rows = (
            reference.count_better_rules(counts, runner)
            if self._outputs_ranks
            else reference.compute_scores(counts, runner)
        )
        if self._consensus:
            consensus = reference.compute_consensus(counts, runner)
            consensus = (
                _count_smaller_keys(reference.sorted_consensus_keys, -consensus)
                if self._outputs_ranks
                else consensus
            )
            rows = np.vstack([rows, consensus])
        if self._outputs_ranks:
            rows += 1
        return rows.T

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.input_tags.sparse = True
        return tags
