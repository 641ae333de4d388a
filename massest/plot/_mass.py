"""Plot mass, density or another score over one or two columns."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse

from massest._preprocessing._columns import IGNORED, NUMBER, TEXT
from massest._preprocessing._frame_access import repeat_dataframe_row, take_native_rows
from massest._preprocessing._sampler import choose_rows
from massest._preprocessing._table import Table, as_table
from massest._preprocessing._text_parsing import parse_column
from massest._preprocessing._text_types import infer_text_types
from massest._utils._validation import check_count
from massest.density import DEMassDensity, LiNearN
from massest.mass import MassEstimator
from massest.plot._inputs import PLAIN_TEXT, get_feature_names, get_or_create_axes, unwrap_pipeline

_MAX_DRAWN_ROWS = 2000
_PADDING_FRACTION = 0.1
_TAIL_FRACTION = 0.01


class MassDisplay:
    """Mass, density or any other score: a curve along one column, or a map over two.

    Parameters
    ----------
    grid : sequence of one or two ndarrays
        The values along each column.
    values : ndarray of shape (len(grid[0]),) or (len(grid[1]), len(grid[0]))
        The height at each point of the grid.
    names : sequence of str
        The names of the columns.
    quantity : str, default="Mass"
        What the heights are.
    rows : ndarray of shape (n_samples, len(grid)), default=None
        Rows to draw too.
    threshold : float, default=None
        A height to mark.

    Attributes
    ----------
    surface_ : matplotlib Line2D or QuadContourSet
        The curve or the map.
    ax_, figure_ : matplotlib Axes and Figure
        Where it is drawn.

    See Also
    --------
    ScoreDisplay : Plot the sorted scores of the rows.

    Examples
    --------
    >>> import numpy as np
    >>> from massest import DEMassDensity
    >>> from massest.plot import MassDisplay
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> MassDisplay.from_estimator(DEMassDensity().fit(X), X).values.shape
    (200, 200)
    """

    def __init__(
        self,
        *,
        grid: Sequence[np.ndarray],
        values: np.ndarray,
        names: Sequence[str],
        quantity: str = "Mass",
        rows: np.ndarray | None = None,
        threshold: float | None = None,
    ) -> None:
        self.grid = grid
        self.values = values
        self.names = names
        self.quantity = quantity
        self.rows = rows
        self.threshold = threshold

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        features: Sequence[int | str] | int | str | None = None,
        *,
        grid_resolution: int = 200,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Score a grid over the range of ``X`` without outliers; draw it with up to 2,000 rows.

        Parameters
        ----------
        estimator : estimator, or a Pipeline that ends in one
            Fitted, with ``score_samples``. Its ``offset_``, if it has one, is marked.
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns seen in ``fit``.
        features : int, str, or a sequence of one or two, default=None
            The columns of numbers to draw, by name or position; by default all. Any others are
            fixed at their values in the row that scores highest, so the plot is then a slice.
        grid_resolution : int, default=200
            The number of values along each column.
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs
            Passed to ``Axes.plot`` or ``Axes.contourf``.

        Returns
        -------
        MassDisplay
            The drawn display.
        """
        size = check_count(grid_resolution, "grid_resolution", minimum=2)
        full_table = as_table(X)
        row_indices = choose_rows(full_table.n_rows, _MAX_DRAWN_ROWS, np.random.default_rng(0))
        table = as_table(take_native_rows(full_table, row_indices.tolist()))
        feature_indices = _resolve_feature_indices(features, table)
        columns = {j: _read_axis_values(table, j) for j in feature_indices}
        grid = [np.linspace(*_compute_axis_limits(columns[j]), size) for j in feature_indices]
        mesh = np.meshgrid(*grid)
        best_row = int(np.argmax(estimator.score_samples(table.native_data)))
        grid_columns = {
            j: coordinates.ravel() for j, coordinates in zip(feature_indices, mesh, strict=True)
        }
        values = estimator.score_samples(_build_grid_rows(table, best_row, grid_columns)).reshape(
            mesh[0].shape
        )
        estimator, _ = unwrap_pipeline(estimator, None)
        quantity = "Mass" if isinstance(estimator, MassEstimator) else "Score"
        if isinstance(estimator, DEMassDensity | LiNearN):
            values = np.exp(values)
            quantity = "Density"
        display = cls(
            grid=grid,
            values=values,
            names=[get_feature_names(table)[j] for j in feature_indices],
            quantity=quantity,
            rows=np.column_stack([columns[j] for j in feature_indices]),
            threshold=getattr(estimator, "offset_", None),
        )
        return display.plot(ax=ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the scores as a curve over one column or as contours over two; return ``self``.

        With ``ax=None``, a new figure is created. ``kwargs`` are passed to ``Axes.plot`` or
        ``Axes.contourf``.
        """
        ax = get_or_create_axes(ax)
        (self._draw_curve if len(self.grid) == 1 else self._draw_map)(ax, kwargs)
        ax.set_xlim(self.grid[0][[0, -1]])
        ax.set_xlabel(self.names[0], **PLAIN_TEXT)
        self.ax_ = ax
        self.figure_ = ax.figure
        return self

    def _draw_curve(self, ax: Any, style: dict[str, Any]) -> None:
        """Draw the score against one feature, with a rug plot of the rows and the threshold."""
        (self.surface_,) = ax.plot(self.grid[0], self.values, **style)
        ax.set_ylabel(self.quantity)
        if self.rows is not None:
            rug_heights = np.full(len(self.rows), 0.015)
            rug_style = {"transform": ax.get_xaxis_transform()}
            ax.plot(self.rows[:, 0], rug_heights, "|", color="0.2", alpha=0.2, **rug_style)
        if self.threshold is not None:
            ax.axhline(self.threshold, color="C3", linestyle="--")

    def _draw_map(self, ax: Any, style: dict[str, Any]) -> None:
        """Draw filled contours over two features, with the rows and the threshold contour."""
        style = {"levels": 12, "cmap": "Blues"} | style
        self.surface_ = ax.contourf(*self.grid, self.values, **style)
        ax.figure.colorbar(self.surface_, ax=ax, label=self.quantity)
        if self.rows is not None:
            ax.scatter(*self.rows.T, s=3, color="black", alpha=0.4, linewidths=0)
        if self.threshold is not None:
            ax.contour(*self.grid, self.values, [self.threshold], colors="C3", linestyles="--")
        ax.set_ylim(self.grid[1][[0, -1]])
        ax.set_ylabel(self.names[1], **PLAIN_TEXT)


def _resolve_feature_indices(features: Any, table: Table) -> list[int]:
    """Convert ``features``, given by name or index, to one or two distinct column indices."""
    all_indices = range(table.n_columns)
    names = get_feature_names(table)
    requested: Any = (
        all_indices if features is None else [features] if np.isscalar(features) else features
    )
    for feature in requested:
        if feature not in (names if isinstance(feature, str) else all_indices):
            raise ValueError(f"X has no column {feature!r}.")
    feature_indices = [
        names.index(feature) if isinstance(feature, str) else int(feature) for feature in requested
    ]
    if len(feature_indices) not in (1, 2) or len(set(feature_indices)) < len(feature_indices):
        raise ValueError("features must name one column, or two different ones.")
    return feature_indices


def _read_axis_values(table: Table, index: int) -> np.ndarray:
    """Read column ``index`` as numbers, which may be text; raise ValueError if it has none."""
    expected_types = [TEXT if column == index else IGNORED for column in range(table.n_columns)]
    column = table.read_columns(0, table.n_rows, expected_types=expected_types)[index]
    if column.column_type == NUMBER and not column.find_missing().all():
        return column.values
    if column.column_type == TEXT and column.categories:
        counts = np.bincount(column.values[column.values >= 0], minlength=len(column.categories))
        if infer_text_types(table, {index: (column.categories, counts)}) == {index: NUMBER}:
            return parse_column(column, NUMBER, ())
    raise ValueError(
        f"{table.describe_column(index)} does not hold numbers, so it cannot be an axis."
    )


def _compute_axis_limits(values: np.ndarray) -> tuple[float, float]:
    """Return padded axis limits for ``values``, excluding extreme outliers."""
    low, high = np.nanquantile(values, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], method="nearest")
    inliers = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    padding = _PADDING_FRACTION * (np.ptp(inliers) or abs(low) or 1)
    return inliers.min() - padding, inliers.max() + padding


def _build_grid_rows(table: Table, row: int, grid_columns: dict[int, np.ndarray]) -> Any:
    """Repeat one row of ``table``, and replace the columns in ``grid_columns`` by their values."""
    if table.column_names:
        new_columns = {
            table.column_names[column]: values for column, values in grid_columns.items()
        }
        return repeat_dataframe_row(table, row, new_columns)
    copies = table.narwhals_data[[row] * len(next(iter(grid_columns.values())))]
    copies = copies.astype(np.float64 if table.is_numeric else object)
    copies = copies.tolil() if sparse.issparse(copies) else copies
    copies[:, list(grid_columns)] = np.column_stack(list(grid_columns.values()))
    return copies
