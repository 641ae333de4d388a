"""Render the detector's report as HTML. All of the user's text passes through ``_escape``."""

import html
from typing import Any, NamedTuple

import numpy as np

from massest._detection._reasons import format_value
from massest._preprocessing._columns import is_missing
from massest.anomaly._errors import CellError
from massest.anomaly._report_plot import render_score_histogram

# These limits bound the size of the page, whatever the size of the table.
_MAX_SUMMARY_LINES = 20
_MAX_REASONS_PER_ROW = 4
_MAX_VALUE_LENGTH = 40
_MAX_NAME_LENGTH = 80
_MAX_REASON_LENGTH = 300

_MAX_UNWRAPPED_LENGTH = 13  # Longer text may wrap; a date or a typical number does not.

_ERROR_TYPE_DESCRIPTIONS = {
    "unit": "is off by a power of ten",
    "placeholder": "stands for an unknown value",
    "missing": "is absent where similar rows have a value",
    "misspelling": "is close to a more frequent category",
    "unparsable": "is text among numbers or dates",
    "inconsistent": "disagrees with the rest of its row",
    "extreme": "is far from the expected values",
}

_STYLE = """
body { font: 14px/1.4 system-ui, sans-serif; color: #1f2328; background: #fff; margin: 0 auto;
  max-width: 1200px; padding: 20px 24px; print-color-adjust: exact }
h1 { font-size: 24px; margin: 0 }
h2 { font-size: 17px; margin: 24px 0 6px }
p { margin: 6px 0 }
.headline { font-size: 17px }
.note, thead, .header, .missing { color: #59636e }
.note { font-size: 13px }
.missing { font-style: italic }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: 4px 8px; text-align: left; vertical-align: top }
bdi { white-space: pre }
.long { white-space: pre-wrap; overflow-wrap: anywhere }
td:has(> .long), th:has(> .long) { min-width: 6em }
tbody { border-top: 1px solid #d8dee4; break-inside: avoid }
.header th { background: #f3f5f7; font-size: 13px }
.count { text-align: right }
.bar { min-width: 70px }
.bar div { height: 10px; min-width: 2px; margin-top: 5px; background: #c4302b }
.reason { padding-top: 0; color: #424a53; font-size: 13px }
#summary th bdi { display: block; width: max-content; max-width: 24em }
#summary th { white-space: nowrap }
#errors table, #unusual table { font-size: 13px }
.example { width: 100%; min-width: 16em; max-width: 0; overflow: hidden; text-overflow: ellipsis }
.example:not(:hover) bdi { white-space: nowrap }
.wrong { background: #ffe3e0; color: #a0191a; font-weight: 600 }
.unusual { background: #fff1c2; color: #6b4700; font-weight: 600 }
.headline a { padding: 1px 5px; border-radius: 4px; text-decoration: none }
.expected { display: block; color: #116329; font-weight: 400; white-space: nowrap }
.type { background: #eaeef2; border-radius: 9px; padding: 1px 7px; font-size: 12px;
  white-space: nowrap }
svg { width: 100%; height: auto; font-size: 13px }
"""


class Mark(NamedTuple):
    """The annotation of one cell. The cause of an unusual row has only the first two fields."""

    column_index: int
    reason: str
    expected: Any = None
    error_type: str | None = None
    probability: float | None = None


class ReportRow(NamedTuple):
    """One row to show. ``names`` and ``values`` are keyed by the indices of its shown columns."""

    label: Any
    names: dict[int, Any]
    values: dict[int, Any]
    marks: list[Mark]


class Report(NamedTuple):
    """The content of the page.

    Attributes
    ----------
    n_columns : int
    scores : ndarray of shape (n_samples,)
    threshold : float
    has_cell_tests : bool
        False if the model cannot test single cells.
    summary : list of (CellError, int)
        The result of ``count_errors``.
    n_error_rows, n_unusual_rows : int
        The number of rows with a wrong cell, and that of the other anomalies.
    error_rows, unusual_rows : list of ReportRow
        Those of them that are shown.
    """

    n_columns: int
    scores: np.ndarray
    threshold: float
    has_cell_tests: bool
    summary: list[tuple[CellError, int]]
    n_error_rows: int
    error_rows: list[ReportRow]
    n_unusual_rows: int
    unusual_rows: list[ReportRow]


def render_page(report: Report) -> str:
    """Return ``report`` as an HTML document of ASCII characters."""
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Anomaly report</title><style>{_STYLE}</style></head><body>",
        "<h1>Anomaly report</h1>",
        _render_headline(report),
        _render_summary(report.summary),
        _render_scores(report),
        _render_error_rows(report),
        _render_unusual_rows(report),
        "</body></html>\n",
    ]
    return "\n".join(filter(None, lines)).encode("ascii", "xmlcharrefreplace").decode()


def _render_headline(report: Report) -> str:
    """Render the size of the table, and the numbers of wrong cells and of unusual rows."""
    n_errors = sum(count for _, count in report.summary)
    sentences = []
    if n_errors:
        cells = _format_count(n_errors, "probably wrong cell")
        rows = _format_count(report.n_error_rows, "row")
        sentences.append(f'<a class="wrong" href="#errors">{cells}</a> in {rows}.')
    elif report.has_cell_tests:
        sentences.append("No wrong cells were found.")
    else:
        sentences.append("Single cells are not tested in a sparse table this wide.")
    if report.n_unusual_rows:
        rows = _format_count(report.n_unusual_rows, "other row" if n_errors else "row")
        verb = "is" if report.n_unusual_rows == 1 else "are"
        sentences.append(
            f'<a class="unusual" href="#unusual">{rows}</a> {verb} unusual as a whole.'
        )
    elif not n_errors:
        sentences.append("No row is unusual as a whole.")
    return (
        f'<p class="note">{_format_count(len(report.scores), "row")} and '
        f"{_format_count(report.n_columns, 'column')}, checked by massest.</p>\n"
        f'<p class="headline">{" ".join(sentences)}</p>'
    )


def _render_summary(summary: list[tuple[CellError, int]]) -> str:
    """Render the section that counts the wrong cells by column and error type."""
    if not summary:
        return ""
    shown = summary[:_MAX_SUMMARY_LINES]
    max_count = shown[0][1]
    lines = [
        '<section id="summary"><h2>Wrong cells by column</h2><div class="scroll"><table>',
        '<tbody><tr class="header"><th>Column</th><th>Error type</th><th class="count">Cells</th>'
        "<th></th><th>Example</th></tr></tbody>",
    ]
    for error, count in shown:
        lines.append(
            f"<tbody><tr><th>{_render_name(error.column)}</th>"
            f'<td>{_render_error_type(error.error_type)}</td><td class="count">{count:,}</td>'
            f'<td class="bar"><div style="width: {count / max_count:.0%}"></div></td>'
            f'<td class="example">{_escape(error.reason, _MAX_REASON_LENGTH)}</td></tr></tbody>'
        )
    lines.append("</table></div>")
    error_types = {error.error_type for error, _ in shown}
    notes = [
        f"<b>{error_type}</b>: the value {description}."
        for error_type, description in _ERROR_TYPE_DESCRIPTIONS.items()
        if error_type in error_types
    ]
    lines.append(f'<p class="note">{" ".join(notes)}</p>')
    omitted_counts = [count for _, count in summary[_MAX_SUMMARY_LINES:]]
    if omitted_counts:
        lines.append(
            f'<p class="note">Not shown: {_format_count(len(omitted_counts), "more line")} with '
            f"{_format_count(sum(omitted_counts), 'cell')}. "
            "<code>summarize_errors</code> lists them all.</p>"
        )
    return "\n".join([*lines, "</section>"])


def _render_scores(report: Report) -> str:
    """Render the section with the histogram of the scores."""
    if not len(report.scores):
        return ""
    histogram = render_score_histogram(report.scores, report.threshold)
    return f'<section id="scores"><h2>Scores of all rows</h2>\n{histogram}\n</section>'


def _render_error_rows(report: Report) -> str:
    """Render the section of the rows that have a wrong cell."""
    if not report.error_rows:
        return ""
    note = "The worst row of each column and error type comes first. Arrows show expected values."
    n_omitted = report.n_error_rows - len(report.error_rows)
    if n_omitted:
        note += (
            f" Not shown: {_format_count(n_omitted, 'more row')}. "
            "<code>find_errors</code> lists every cell."
        )
    return (
        f'<section id="errors"><h2>Rows with wrong cells</h2><p class="note">{note}</p>\n'
        f"{_render_rows(report.error_rows, report.n_columns, 'wrong')}\n</section>"
    )


def _render_unusual_rows(report: Report) -> str:
    """Render the section of the anomalies that have no wrong cell."""
    if not report.unusual_rows:
        return ""
    note = (
        "No single cell is clearly at fault: the values conflict, or are rare but valid. "
        "The worst row comes first, and the likeliest cause is marked."
    )
    n_omitted = report.n_unusual_rows - len(report.unusual_rows)
    if n_omitted:
        note += (
            f" Not shown: {_format_count(n_omitted, 'more row')}. "
            "<code>report</code> lists them all."
        )
    return (
        '<section id="unusual"><h2>Rows that are unusual as a whole</h2>'
        f'<p class="note">{note}</p>\n'
        f"{_render_rows(report.unusual_rows, report.n_columns, 'unusual')}\n</section>"
    )


def _render_rows(rows: list[ReportRow], n_columns: int, mark_class: str) -> str:
    """Render ``rows`` as a table, with a new header wherever the shown columns change.

    Each row is followed by its reasons. Marked cells get the CSS class ``mark_class``.
    """
    lines = []
    n_shown = len(rows[0].names)
    if n_shown < n_columns:
        lines.append(
            f'<p class="note">Each row shows {n_shown} of the {n_columns:,} columns: '
            "the marked ones, then the first ones.</p>"
        )
    lines.append('<div class="scroll"><table>')
    header_columns: list[int] = []
    for row in rows:
        lines.append("<tbody>")
        if list(row.names) != header_columns:
            header_columns = list(row.names)
            names = "".join(f"<th>{_render_name(name)}</th>" for name in row.names.values())
            lines.append(f'<tr class="header"><th>Row</th>{names}</tr>')
        marks = {mark.column_index: mark for mark in row.marks}
        cells = "".join(
            _render_cell(value, marks.get(column), mark_class)
            for column, value in row.values.items()
        )
        lines.append(f"<tr><th>{_render_value(row.label)}</th>{cells}</tr>")
        reasons = _render_reasons(row.marks)
        lines.append(f'<tr><td></td><td class="reason" colspan="{n_shown}">{reasons}</td></tr>')
        lines.append("</tbody>")
    return "\n".join([*lines, "</table></div>"])


def _render_cell(value: Any, mark: Mark | None, mark_class: str) -> str:
    """Render one table cell, with its expected value if ``mark`` has one."""
    if mark is None:
        return f"<td>{_render_value(value)}</td>"
    expected = ""
    if not is_missing(mark.expected):
        expected = f'<span class="expected">&rarr;&nbsp;{_render_value(mark.expected)}</span>'
    return f'<td class="{mark_class}">{_render_value(value)}{expected}</td>'


def _render_reasons(marks: list[Mark]) -> str:
    """Render one line for each of the first ``marks``, and the number of the others."""
    lines = []
    for mark in marks[:_MAX_REASONS_PER_ROW]:
        line = _escape(mark.reason, _MAX_REASON_LENGTH)
        if mark.probability is not None:
            probability = "over 99%" if mark.probability > 0.99 else f"{mark.probability:.0%}"
            line += f' {_render_error_type(mark.error_type)} <span class="note">{probability}'
            line += " likely</span>"
        lines.append(line)
    if len(marks) > _MAX_REASONS_PER_ROW:
        n_omitted = len(marks) - _MAX_REASONS_PER_ROW
        lines.append(f"Not shown: {_format_count(n_omitted, 'more reason')} for this row.")
    return "<br>".join(lines)


def _render_error_type(error_type: str | None) -> str:
    """Render the name of an error type as a badge."""
    return f'<span class="type">{error_type}</span>'


def _render_value(value: Any) -> str:
    """Render a table value, so that a missing value differs from the text "missing"."""
    if is_missing(value):
        return '<span class="missing">missing</span>'
    return _escape(value if isinstance(value, str) else format_value(value), _MAX_VALUE_LENGTH)


def _render_name(name: Any) -> str:
    """Render a column name of any type."""
    return _escape(str(name), _MAX_NAME_LENGTH)


def _escape(text: str, max_length: int) -> str:
    """Truncate and escape ``text``, and isolate its writing direction from the page's."""
    if len(text) > max_length:
        text = text[: max_length - 1] + "\N{HORIZONTAL ELLIPSIS}"
    attributes = ' class="long"' if len(text) > _MAX_UNWRAPPED_LENGTH else ""
    return f"<bdi{attributes}>{html.escape(text)}</bdi>"


def _format_count(count: int, noun: str) -> str:
    """Return ``count`` followed by the singular or plural of ``noun``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
