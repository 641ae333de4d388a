"""Plot each column's contribution to the anomaly score of one row."""

import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse

from massest._preprocessing._frame_access import take_native_rows
from massest._preprocessing._table import as_table
from massest._utils._validation import check_count
from massest.plot._inputs import PLAIN_TEXT, get_feature_names, get_or_create_axes, unwrap_pipeline

_MAX_LABEL_LENGTH = 48


class ExplanationDisplay:
    """Each column's contribution to a row's score, as bars. The main cause is on top.

    Parameters
    ----------
    contributions : ndarray of shape (n_features,)
        One row of :meth:`~massest.MassAnomalyDetector.explain`.
    labels : sequence of str
        What to write beside each column's bar.
    baseline : float, default=0
        What the contributions are added to.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
        The bars, from the top down. They add up to the score less the baseline.
    ax_, figure_ : matplotlib Axes and Figure
        Where it is drawn.

    See Also
    --------
    ScoreDisplay : Plot the scores of all rows.

    Examples
    --------
    >>> import numpy as np
    >>> from massest import MassAnomalyDetector
    >>> from massest.plot import ExplanationDisplay
    >>> detector = MassAnomalyDetector().fit(np.random.default_rng(0).normal(size=(500, 2)))
    >>> display = ExplanationDisplay.from_estimator(detector, [[0, 1], [0, 9]])
    >>> display.labels[display.contributions.argmin()]
    'x1 = 9'
    """

    def __init__(
        self, *, contributions: np.ndarray, labels: Sequence[str], baseline: float = 0.0
    ) -> None:
        self.contributions = contributions
        self.labels = labels
        self.baseline = baseline

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        row: int | None = None,
        *,
        max_columns: int = 10,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Explain one row and draw the result.

        Parameters
        ----------
        estimator : MassAnomalyDetector, or a Pipeline that ends in one
            Fitted. In a Pipeline, the columns are those that reach the detector.
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns seen in ``fit``.
        row : int, default=None
            The row's position in ``X``; by default that of the lowest score.
        max_columns : int, default=10
            The columns with the largest contributions get a bar each; the others are summed.
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs
            Passed to ``Axes.barh``.

        Returns
        -------
        ExplanationDisplay
            The drawn display.
        """
        estimator, X = unwrap_pipeline(estimator, X)
        if not hasattr(estimator, "explain"):
            raise TypeError(f"Expected a MassAnomalyDetector, not {type(estimator).__name__}.")
        table = as_table(X)
        row_index = estimator.score_samples(X).argmin() if row is None else row
        selected_row = take_native_rows(table, [range(table.n_rows)[operator.index(row_index)]])
        row_table = as_table(
            selected_row.toarray() if sparse.issparse(selected_row) else selected_row
        )
        values = (
            row_table.narwhals_data.row(0) if row_table.column_names else row_table.data[0].tolist()
        )
        display = cls(
            contributions=np.asarray(estimator.explain(selected_row))[0],
            labels=list(map(_format_bar_label, get_feature_names(table), values)),
            baseline=estimator.baseline_,
        )
        return display.plot(ax=ax, max_columns=max_columns, **kwargs)

    def plot(self, ax: Any = None, *, max_columns: int = 10, **kwargs: Any) -> Self:
        """Draw the ``max_columns`` largest contributions as bars; return ``self``.

        With ``ax=None``, a new figure is created. ``kwargs`` are passed to ``Axes.barh``.
        """
        contributions = np.asarray(self.contributions)
        by_magnitude = np.argsort(-np.abs(contributions), kind="stable")
        drawn_columns, remaining_columns = np.split(
            by_magnitude, [check_count(max_columns, "max_columns")]
        )
        drawn_columns = drawn_columns[np.argsort(contributions[drawn_columns], kind="stable")]
        widths = list(contributions[drawn_columns])
        labels = [self.labels[j] for j in drawn_columns]
        colors = ["C3" if width < 0 else "C0" for width in widths]
        if len(remaining_columns):
            widths.append(contributions[remaining_columns].sum())
            labels.append(f"the other {len(remaining_columns):,} together")
            colors.append("0.7")
        ax = get_or_create_axes(ax)
        self.bars_ = ax.barh(range(len(widths)), widths, **{"color": colors} | kwargs)
        ax.set_yticks(range(len(widths)), labels, **PLAIN_TEXT)
        ax.yaxis.set_inverted(True)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set_xlabel(f"Contribution to the score of {self.baseline + contributions.sum():.1f}")
        self.ax_ = ax
        self.figure_ = ax.figure
        return self


def _format_bar_label(name: str, value: Any) -> str:
    """Format a bar label as "name = value" or "name is missing", truncated if it is too long."""
    text = f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)
    is_missing = value is None or (not isinstance(value, str) and text in ("nan", "<NA>", "NaT"))
    label = f"{name} is missing" if is_missing else f"{name} = {text}"
    return label if len(label) <= _MAX_LABEL_LENGTH else label[: _MAX_LABEL_LENGTH - 1] + "…"
