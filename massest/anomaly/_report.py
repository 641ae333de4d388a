"""Select the rows and cells that the detector's HTML report shows."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from massest._preprocessing._output import get_row_labels
from massest._preprocessing._table import Table
from massest.anomaly._errors import CellError, ErrorReportMixin, count_errors
from massest.anomaly._mixin import OutlierDetectorMixin
from massest.anomaly._report_page import Mark, Report, ReportRow, render_page

# These limits bound the size of the page, whatever the size of the table.
_MAX_ERROR_ROWS = 50
_MAX_ROWS_PER_GROUP = 15
_MAX_UNUSUAL_ROWS = 20
_MAX_COLUMNS = 10

_MIN_PROBABILITY = 0.5  # The default of find_errors, so that both give the same counts.


class HtmlReportMixin(ErrorReportMixin, OutlierDetectorMixin):
    """Implements ``render_report``, given cell errors, scores and explanations."""

    def render_report(self, X: Any) -> str:
        """Render the wrong cells and the anomalous rows as one self-contained HTML page.

        The page has the counts of :meth:`summarize_errors`, a histogram of the scores with the
        threshold, the worst rows with wrong cells, and the worst of the other anomalies. It has no
        script, and loads nothing.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns seen in ``fit``.

        Returns
        -------
        str
            The page. It is ASCII, with other characters as character references, so it can be
            written to a file without naming an encoding.

        See Also
        --------
        find_errors : Every wrong cell, as a data frame.
        report : Every anomalous row, as a data frame.

        Notes
        -----
        The page shows up to 50 rows with wrong cells, 20 other rows, and 10 columns of each, and
        states what it omits. It includes those rows' values in ``ignore_features``.
        """
        table = self._validate_table(X, allow_empty=True)
        scores = self._compute_scores(table) if table.n_rows else np.empty(0)
        has_cell_tests = not self._schema.aggregator
        errors = self._list_errors(table, _MIN_PROBABILITY)[1] if has_cell_tests else []
        errors_by_position = defaultdict(list)
        for error in errors:
            errors_by_position[error.position].append(error)

        is_unusual = scores < self.offset_
        is_unusual[list(errors_by_position)] = False
        unusual_positions = np.flatnonzero(is_unusual)
        unusual_positions = unusual_positions[np.argsort(scores[is_unusual], kind="stable")]
        report = Report(
            n_columns=table.n_columns,
            scores=scores,
            threshold=self.offset_,
            has_cell_tests=has_cell_tests,
            summary=count_errors(errors),
            n_error_rows=len(errors_by_position),
            error_rows=[
                _make_row(table, position, list(map(_make_mark, errors_by_position[position])))
                for position in _select_error_positions(errors, scores)
            ],
            n_unusual_rows=len(unusual_positions),
            unusual_rows=self._describe_unusual_rows(table, unusual_positions[:_MAX_UNUSUAL_ROWS]),
        )
        return render_page(report)

    def _describe_unusual_rows(self, table: Table, positions: np.ndarray) -> list[ReportRow]:
        """Return the rows at ``positions``, each with the main cause of its score marked."""
        if not len(positions):
            return []
        anomalies = table.take_rows(positions)
        causes = self._find_causes(anomalies)
        findings = self._describe_anomalies(anomalies, causes)
        return [
            _make_row(table, int(position), [Mark(int(column), finding.reason)])
            for position, column, finding in zip(positions, causes[0], findings, strict=True)
        ]


def _select_error_positions(errors: list[CellError], scores: np.ndarray) -> list[int]:
    """Return the positions of the rows with wrong cells to show, in order.

    Errors are grouped by column and error type. The worst row of each group comes first, then the
    second worst of each, and so on, so that thousands of errors of one type hide no other type.
    """
    group_sizes: Counter[tuple[int, str | None]] = Counter()
    priorities = []
    for error in sorted(errors, key=lambda error: scores[error.position]):
        group = error.column_index, error.error_type
        group_sizes[group] += 1
        if group_sizes[group] <= _MAX_ROWS_PER_GROUP:
            priorities.append((group_sizes[group], scores[error.position], error.position))
    positions = dict.fromkeys(position for _, _, position in sorted(priorities))
    return list(positions)[:_MAX_ERROR_ROWS]


def _make_mark(error: CellError) -> Mark:
    """Convert ``error`` to the annotation of its cell."""
    return Mark(
        error.column_index, error.reason, error.expected, error.error_type, error.probability
    )


def _make_row(table: Table, position: int, marks: list[Mark]) -> ReportRow:
    """Read the row at ``position``: every cell, or in a wide table the marked and first ones."""
    columns = list(range(min(table.n_columns, _MAX_COLUMNS)))
    if table.n_columns > _MAX_COLUMNS:
        marked_columns = [mark.column_index for mark in marks]
        columns = list(dict.fromkeys(marked_columns + columns))[:_MAX_COLUMNS]
    names = table.column_names or range(table.n_columns)
    positions = np.array([position])
    row_table = table.take_rows(positions)
    return ReportRow(
        label=get_row_labels(table, positions)[0],
        names={column: names[column] for column in columns},
        values={column: row_table.read_objects(np.array([0]), column)[0] for column in columns},
        marks=marks,
    )
