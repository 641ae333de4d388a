"""Explain a stream's scores by the feature statistics of one window, and by its relations."""

import numpy as np

from massest._detection._contributions import (
    MIN_EVIDENCE_SURPRISAL,
    distribute_by_weight,
    redistribute_losses,
)
from massest._detection._penalty import compute_penalty, compute_surprisal_threshold
from massest._detection._reasons import Finding, ReasonWriter, Suspect
from massest._preprocessing._datetime import DatetimeFeatures
from massest._preprocessing._feature_stats import get_typical_values
from massest._preprocessing._schema import Schema
from massest._preprocessing._surprisal import compute_marginal_surprisal
from massest._preprocessing._table import Table
from massest.anomaly._suspects import CellErrors, make_suspects
from massest.stream._category_ids import CategoryIds
from massest.stream._quantization import MISSING_CODE
from massest.stream._windows import Windows

_MAX_SUBSTITUTIONS = 24  # Each one scores all rows again.
_MIN_GAIN = 1e-9
_BLAME_POWER = 4  # A higher power concentrates a loss more on the likeliest wrong cell.


class StreamExplainer:
    """An ``Explainer`` for the current state of a stream.

    It uses the older window, which is less likely to have learned a recent change.
    """

    def __init__(self, windows: Windows, category_ids: CategoryIds) -> None:
        self._windows = windows
        self._category_ids = category_ids
        self._feature_stats, quantized_rows = windows.get_older_window()
        self._category_counts = {
            feature: np.bincount(quantized_rows[feature], minlength=MISSING_CODE)[ids[:-1]]
            for feature, ids in category_ids.ids.items()
        }
        self._typical_values = get_typical_values(self._feature_stats)
        for feature, counts in self._category_counts.items():
            self._typical_values[feature] = np.append(counts, 0).argmax()

    @property
    def n_tests(self) -> int:
        return len(self._feature_stats)

    def compute_contributions(self, X: np.ndarray) -> np.ndarray:
        """Split the score of each row among its features, as an array with the shape of ``X``.

        The loss from violated relations goes to the cells by their probability of being wrong.
        """
        scores = self._score_rows(X)
        contributions = self._split_window_scores(X, scores)
        if self._windows.relations.is_active:
            X_encoded = self._category_ids.encode(X)
            diagnosis = self._windows.relations.diagnose_cells(X_encoded)
            blame = np.zeros(X.shape)
            blame[diagnosis.rows, diagnosis.distributions] = diagnosis.probabilities
            blame /= blame.max(axis=1, keepdims=True) + 1e-300
            losses = scores - self._windows.score_rows(X_encoded)
            contributions -= distribute_by_weight(losses, blame.T**_BLAME_POWER).T
        return contributions

    def describe_anomalies(self, table: Table, schema: Schema, causes: np.ndarray) -> list[Finding]:
        """Describe the value at fault in each row, by its relation if it violates one."""
        values = schema.read_values(table, 0, table.n_rows)
        features = DatetimeFeatures.make_identity(table.n_columns).features
        writer = ReasonWriter(table, schema)
        findings = self._describe_marginals(values, features, causes, writer)
        for suspect in self._find_violations(values, features, causes[0]):
            findings[suspect.row] = writer.describe_error(suspect)
        return findings

    def _find_violations(
        self, X: np.ndarray, features: np.ndarray, columns: np.ndarray
    ) -> list[Suspect]:
        """Return a ``Suspect`` for each row whose cell in ``columns`` violates its relation."""
        relations = self._windows.relations
        if relations.posterior is None:
            return []
        diagnosis = relations.diagnose_cells(self._category_ids.encode(X))
        for feature, ids in self._category_ids.ids.items():
            codes = {category_id: code for code, category_id in enumerate(ids[:-1].tolist())}
            is_selected = diagnosis.distributions == feature
            expected_ids = diagnosis.expected[is_selected].tolist()
            diagnosis.expected[is_selected] = [codes.get(id_, np.nan) for id_ in expected_ids]
        errors = CellErrors(diagnosis, diagnosis.distributions)
        errors = errors.select(errors.columns == columns[diagnosis.rows])
        return make_suspects(relations.posterior.model, features, X.T, errors)

    def _split_window_scores(self, X: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Split ``scores``, which leave out the relations, as an array with the shape of ``X``.

        The evidence against a feature is its surprisal, and the gain in score from replacing its
        value by a typical one.
        """
        surprisal = compute_marginal_surprisal(X, self._feature_stats, self._category_counts)
        threshold = np.float32(compute_surprisal_threshold(self.n_tests))
        penalty = compute_penalty(np.maximum(surprisal - threshold, 0).sum(axis=0))
        gains = self._compute_substitution_gains(X, scores, surprisal)
        # The calibrated score includes the penalty, so that is added back evenly before it is
        # subtracted from the features with the most evidence.
        contributions = np.minimum(scores, 0) * gains / gains.sum(axis=0)
        contributions += (np.maximum(scores, 0) + penalty) / len(gains)
        evidence = np.maximum(surprisal.astype(float) - MIN_EVIDENCE_SURPRISAL, 0)
        return redistribute_losses(contributions, evidence, penalty).T

    def _describe_marginals(
        self, values: np.ndarray, features: np.ndarray, causes: np.ndarray, writer: ReasonWriter
    ) -> list[Finding]:
        """Compare the value at fault in each row of ``values`` with its feature in the window."""
        surprisal = compute_marginal_surprisal(values, self._feature_stats, self._category_counts)
        findings = []
        for row, (column, second) in enumerate(causes.T.tolist()):
            stats = self._feature_stats[column]
            typical = self._typical_values[column] if stats["inverse_scale"] else np.nan
            suspect = Suspect(
                row,
                column,
                features[column],
                actual=values[row, column],
                expected=typical,
                low=np.fmin(stats["p05"], typical),
                high=np.fmax(stats["p95"], typical),
                resolution=stats["resolution"],
                error_type="extreme",
                predictors=[],
                frequent_values=stats["point_masses"][stats["point_mass_fractions"] > 0].tolist(),
            )
            if surprisal[column, row] > MIN_EVIDENCE_SURPRISAL or second == column:
                findings.append(writer.describe_error(suspect))
            else:
                findings.append(writer.describe_unusual_row(suspect._replace(predictors=[second])))
        return findings

    def _compute_substitution_gains(
        self, X: np.ndarray, scores: np.ndarray, surprisal: np.ndarray
    ) -> np.ndarray:
        """Compute how much each row's score rises if one value is replaced by a typical one.

        Only the most surprising values of a row are tried. ``surprisal`` and the result have shape
        (n_features, n_samples).
        """
        gains = np.full(surprisal.shape, _MIN_GAIN)
        rows = np.arange(len(X))
        for features in np.argsort(-surprisal, axis=0, kind="stable")[:_MAX_SUBSTITUTIONS]:
            X_substituted = X.copy()
            X_substituted[rows, features] = self._typical_values[features]
            gains[features, rows] = np.maximum(self._score_rows(X_substituted) - scores, _MIN_GAIN)
        return gains

    def _score_rows(self, X: np.ndarray) -> np.ndarray:
        """Score rows that hold the schema's category codes, without testing their relations."""
        return self._windows.score_rows(self._category_ids.encode(X), test_relations=False)
