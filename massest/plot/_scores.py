"""Plot a detector's sorted scores and its threshold."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from massest.plot._inputs import get_or_create_axes, unwrap_pipeline

_MAX_DRAWN_ROWS = 2000
_LINEAR_RANGE = 10


class ScoreDisplay:
    """The scores from the worst row to the best, with the threshold.

    Ranks are on a logarithmic axis, so the worst rows show one by one. A drop between two of them
    is a natural threshold.

    Parameters
    ----------
    scores : ndarray of shape (n_samples,)
        Lower is more anomalous.
    threshold : float, default=None
        Rows that score below it are flagged.

    Attributes
    ----------
    flagged_, normal_ : matplotlib PathCollection
        The rows on each side of the threshold. Of a long table, about 2,000 ranks are drawn.
    line_ : matplotlib Line2D or None
        The threshold.
    ax_, figure_ : matplotlib Axes and Figure
        Where it is drawn.

    See Also
    --------
    ExplanationDisplay : Plot the contributions to one row's score.

    Examples
    --------
    >>> from massest import DEMassLOF
    >>> from massest.plot import ScoreDisplay
    >>> ScoreDisplay.from_estimator(DEMassLOF(2).fit([[0], [1], [2], [30]])).threshold
    -1.5
    """

    def __init__(self, *, scores: np.ndarray, threshold: float | None = None) -> None:
        self.scores = scores
        self.threshold = threshold

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any = None, *, ax: Any = None, **kwargs: Any
    ) -> Self:
        """Score the rows and draw them.

        Parameters
        ----------
        estimator : estimator, or a Pipeline that ends in one
            Fitted, with ``score_samples``. Its ``offset_``, if it has one, is the threshold.
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features), default=None
            The rows to score. Leave it out for the training rows of a ``DEMassLOF``.
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs
            Passed to ``Axes.scatter``.

        Returns
        -------
        ScoreDisplay
            The drawn display.
        """
        estimator, X = unwrap_pipeline(estimator, X)
        check_is_fitted(estimator)
        has_training_scores = hasattr(estimator, "negative_outlier_factor_")
        if X is None and not has_training_scores:
            raise ValueError(f"{type(estimator).__name__} stores no training scores, so pass X.")
        if has_training_scores and X is not None and not estimator.novelty:
            raise ValueError("With novelty=False only the training rows have scores: leave X out.")
        scores = estimator.negative_outlier_factor_ if X is None else estimator.score_samples(X)
        display = cls(scores=np.asarray(scores), threshold=getattr(estimator, "offset_", None))
        return display.plot(ax=ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the sorted scores against their ranks, with the threshold; return ``self``.

        With ``ax=None``, a new figure is created. ``kwargs`` are passed to ``Axes.scatter``.
        """
        ax = get_or_create_axes(ax)
        sorted_scores = np.sort(self.scores)
        n_rows = len(sorted_scores)
        threshold = -np.inf if self.threshold is None else self.threshold
        n_flagged = np.count_nonzero(sorted_scores < threshold)
        ranks = np.unique(np.geomspace(1, n_rows, _MAX_DRAWN_ROWS).round().astype(np.intp))
        ranks = np.arange(1, n_rows + 1) if n_rows <= _MAX_DRAWN_ROWS else ranks
        flagged_ranks, normal_ranks = np.split(ranks, [np.count_nonzero(ranks <= n_flagged)])
        self.flagged_, self.normal_ = (
            ax.scatter(
                group_ranks, sorted_scores[group_ranks - 1], **{"s": 12, "color": color} | kwargs
            )
            for group_ranks, color in ((flagged_ranks, "C3"), (normal_ranks, "C0"))
        )
        ax.set(xscale="log", xlabel="Rank, from the worst row", ylabel="Score")
        # On a linear axis, one extreme score would compress all the others.
        typical_magnitude = max(abs(np.median(sorted_scores)), abs(self.threshold or 0))
        if 0 < _LINEAR_RANGE * typical_magnitude < -sorted_scores[0]:
            ax.set_yscale("symlog", linthresh=2 * typical_magnitude, linscale=3, subs=[2, 5])
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter(
                "{x:g}" if -sorted_scores[0] < 1e3 * typical_magnitude else ""
            )
            ax.autoscale_view()
        self.line_ = None
        if self.threshold is not None:
            label = f"{n_flagged:,} of {n_rows:,} flagged"
            self.line_ = ax.axhline(threshold, color="black", linestyle="--", label=label)
            ax.legend(loc="best")
        self.ax_ = ax
        self.figure_ = ax.figure
        return self
