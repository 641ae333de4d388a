"""The methods that the batch and the streaming anomaly detector share."""

import warnings
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from massest._base import TableEstimator
from massest._detection._reasons import Finding
from massest._preprocessing._output import make_row_report
from massest._preprocessing._schema import Schema, read_finite_sparse
from massest._preprocessing._table import Table
from massest._utils._dask import blockwise

# The warning about a single cause needs a batch of this many rows, and explains at most this many.
_MIN_WARNING_ROWS = 30
_MAX_WARNING_EXPLANATIONS = 64


class Explainer(Protocol):
    """Attributes a detector's scores to columns, and describes the values at fault."""

    @property
    def n_tests(self) -> int:
        """The number of surprisals that are computed for each row."""

    def compute_contributions(self, X: np.ndarray) -> np.ndarray:
        """Split the score of each row of the schema's float values, with the shape of ``X``."""

    def describe_anomalies(self, table: Table, schema: Schema, causes: np.ndarray) -> list[Finding]:
        """Describe the value at fault in each row of ``table``.

        ``causes`` has shape (2, n_rows): the column with the lowest contribution, and the next.
        """


class OutlierDetectorMixin(TableEstimator):
    """Implements predictions, explanations and reports, given scores and an ``Explainer``."""

    offset_: float

    def _compute_scores(self, X: Any) -> np.ndarray:
        """Return the score of each row of an in-memory table. Lower is more anomalous."""
        raise NotImplementedError

    def _compute_tail_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the probability that a normal row scores at most as high as each score."""
        raise NotImplementedError

    def _get_explainer(self) -> Explainer:
        """Return the explainer of the current model."""
        raise NotImplementedError

    @blockwise
    def decision_function(self, X: Any) -> np.ndarray:
        """Return each row's score minus ``offset_``, which is negative for an anomaly.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
            The shifted scores.
        """
        return self._compute_scores(X) - self.offset_

    @blockwise
    def predict(self, X: Any) -> np.ndarray:
        """Return -1 for each anomaly and 1 for each other row.

        If one column flags most of a batch, a warning names it.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        table = self._validate_table(X)
        is_anomaly = self._compute_scores(table) < self.offset_
        self._warn_if_single_cause(table, is_anomaly)
        return np.where(is_anomaly, -1, 1)

    @blockwise
    def tail_probability(self, X: Any) -> np.ndarray:
        """Return the probability that a new normal row scores as low as each row.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
            Probabilities, no smaller than about one over the rows that calibrated the model.
        """
        return self._compute_tail_probabilities(self._compute_scores(X))

    @blockwise
    def explain(self, X: Any) -> Any:
        """Split each row's score among its columns. The most negative is the main cause.

        A row's contributions and ``baseline_`` add up to its score.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns seen in ``fit``.

        Returns
        -------
        ndarray, sparse matrix or data frame of shape (n_samples, n_features)
            A frame of the same type, columns and index if ``X`` is one. It is sparse if ``X``
            is, and has over 2,048 columns.
        """
        table = self._validate_table(
            X, allow_empty=True
        )  # X may be an empty selection of flagged rows.
        if not table.n_rows:
            return table.wrap_like_input(np.empty((0, table.n_columns)))
        contributions = self._compute_contributions(table)
        if sparse.issparse(contributions) and sparse.issparse(table.data):
            return contributions
        return table.wrap_like_input(
            contributions.toarray() if self._schema.aggregator else contributions
        )

    def report(self, X: Any) -> Any:
        """List the anomalies, worst first, each with the value at fault and what was expected.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns seen in ``fit``.

        Returns
        -------
        data frame
            Columns ``score``; ``column``, the main cause; its ``value``; ``expected``; and
            ``reason``, a sentence. A pandas frame keeps its index, and anything else gets a first
            column ``row`` of row numbers. In polars and Arrow, ``value`` and ``expected`` are text
            unless every column holds numbers.
        """
        table = self._validate_table(X, allow_empty=True)
        scores = self._compute_scores(table) if table.n_rows else np.empty(0)
        is_anomaly = scores < self.offset_
        self._warn_if_single_cause(table, is_anomaly)
        rows = np.flatnonzero(is_anomaly)[np.argsort(scores[is_anomaly], kind="stable")]

        names = table.column_names or range(table.n_columns)
        chunk_size = table.compute_chunk_size(self._count_explanation_values(self._get_explainer()))
        records = []
        for start in range(0, len(rows), chunk_size):
            anomalies = table.take_rows(rows[start : start + chunk_size])
            causes = self._find_causes(anomalies)
            findings = self._describe_anomalies(anomalies, causes)
            for column, finding in zip(causes[0].tolist(), findings, strict=True):
                records.append({"column": names[column], **finding._asdict()})
        columns = {"score": scores[rows]}
        for field in ("column", "value", "expected", "reason"):
            columns[field] = np.fromiter((record[field] for record in records), object, len(rows))
        return make_row_report(table, rows, columns)

    def _compute_contributions(self, table: Table) -> Any:
        """Split each row's score among the columns of ``table``.

        The result is a sparse matrix if the schema aggregates the columns, and else an array.
        """
        explainer = self._get_explainer()
        contributions = self._map_chunks(
            table,
            explainer.compute_contributions,
            len(self._schema.column_types),
            self._count_explanation_values(explainer),
        )
        if self._schema.aggregator:
            return self._schema.aggregator.distribute_to_columns(
                contributions, read_finite_sparse(table, 0, table.n_rows)
            )
        return contributions

    def _count_explanation_values(self, explainer: Explainer) -> int:
        """Estimate how many intermediate values the explanation of one row holds in memory."""
        return 2 * (self._values_per_row + self.n_estimators + explainer.n_tests)

    def _find_causes(self, table: Table) -> np.ndarray:
        """Find each row's two columns with the lowest contributions, as shape (2, n_rows).

        The first is repeated if there is only one column, or if the columns are aggregated.
        """
        contributions = self._compute_contributions(table)
        if self._schema.aggregator:
            return np.tile(np.ravel(contributions.argmin(axis=1)), (2, 1))
        ranking = np.argsort(contributions, axis=1, kind="stable")
        return ranking[:, [0, min(1, table.n_columns - 1)]].T

    def _describe_anomalies(self, table: Table, causes: np.ndarray) -> list[Finding]:
        """Describe the value at fault in each row of ``table``, given ``_find_causes(table)``."""
        if not self._schema.aggregator:
            return self._get_explainer().describe_anomalies(table, self._schema, causes)
        # The model tests sums of columns, so it has no expected value for a single column.
        findings = []
        for row, column in enumerate(causes[0]):
            value = table.read_objects(np.array([row]), column)[0]
            clause = "few rows have that beside this row's other values"
            findings.append(
                Finding(value, None, f"{table.describe_column(column)} is {value:g}; {clause}")
            )
        return findings

    def _warn_if_single_cause(self, table: Table, is_anomaly: np.ndarray) -> None:
        """Warn if one column is the main cause of an anomaly in over half of the rows."""
        if len(is_anomaly) < _MIN_WARNING_ROWS or is_anomaly.mean() <= 0.5:
            return
        rows = np.flatnonzero(is_anomaly)
        stride = 1 + len(rows) // _MAX_WARNING_EXPLANATIONS
        causes = self._find_causes(table.take_rows(rows[::stride]))[0]
        column = int(np.bincount(causes).argmax())
        fraction = is_anomaly.mean() * np.mean(causes == column)
        if fraction > 0.5:
            warnings.warn(
                f"{table.describe_column(column)} alone flags {fraction:.0%} of these rows. "
                "If it has changed for a good reason, such as a new period or unit, convert it, "
                "drop it or fit again.",
                stacklevel=4,
            )
