"""The semi-supervised score: a detector's score, adjusted by confirmed and dismissed rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from massest._detection._calibration import Calibrator
from massest._detection._contributions import distribute_by_weight
from massest._detection._label_features import LabelFeatures
from massest._detection._label_mass import (
    Dismissals,
    TrainingRows,
    fit_mass_ratio,
    select_first_trees,
    select_ratio_threshold,
)
from massest._detection._reasons import Finding, format_value
from massest._detection._split_contributions import SplitContributions
from massest._partitions._partition import RegionValues
from massest._preprocessing._datetime import FeatureType
from massest._preprocessing._schema import Schema
from massest._preprocessing._table import Table
from massest._utils._parallel import Runner
from massest._utils._serialization import stored
from massest.anomaly._reviewed_rows import ReviewedRows, hash_rows
from massest.anomaly._scorer import Scorer

# The weight of the detector's score, against the log mass ratio of the confirmed anomalies.
_DETECTOR_WEIGHT = 0.2
_RATIO_FLOOR = 0.03  # Lower mass ratios are mostly noise, and hardly change a score.
# While no anomaly is confirmed, this weight steers queries away from the rows labeled normal.
_EXPLORATION_WEIGHT = 2
_MARGIN = 1e-3  # A score that must cross the threshold ends within this distance of it.
_N_SCREENING_TREES = 12


@stored("label model")
@dataclass(frozen=True)
class LabelModel:
    """What the labels add to a detector.

    Attributes
    ----------
    reviewed : ReviewedRows
    features : LabelFeatures
    dismissals : Dismissals or None
        None if no flag was dismissed.
    anomaly_ratios : RegionValues or None
        The mass ratio of the confirmed anomalies, if there are any.
    normal_ratios : RegionValues or None
        Otherwise, the mass ratio of the rows labeled normal, if there are any.
    ratio_threshold : float
        A row with a higher anomaly ratio and a typical detector score is flagged.
    """

    reviewed: ReviewedRows
    features: LabelFeatures
    dismissals: Dismissals | None = None
    anomaly_ratios: RegionValues | None = None
    normal_ratios: RegionValues | None = None
    ratio_threshold: float = 1.0

    @cached_property
    def anomaly_contributions(self) -> SplitContributions:
        """The attribution of the anomaly ratio to the encoded features."""
        assert self.anomaly_ratios is not None
        return SplitContributions(self.anomaly_ratios)


class LabeledSample(NamedTuple):
    """The labeled rows and a sample of the others, with NaN as their label."""

    values: np.ndarray
    labels: np.ndarray
    reviewed: ReviewedRows


class LabelScorer(NamedTuple):
    """Scores and explains rows of the schema's float values, of shape (n_samples, n_columns).

    With ``s`` the detector's score and ``m`` the mass ratio of the confirmed anomalies, the score
    is ``0.2 * asinh(s) - log(1 + m / 0.03)``, or ``s`` if none is confirmed. Before that, ``s`` of
    a row like a dismissed flag becomes typical. The detector's other flags stay below ``offset``.
    """

    scorer: Scorer
    detector_offset: float
    model: LabelModel

    @classmethod
    def fit(
        cls,
        scorer: Scorer,
        detector_offset: float,
        sample: LabeledSample,
        rng: np.random.Generator,
        runner: Runner,
    ) -> tuple["LabelScorer", Calibrator | None]:
        """Fit the trees of the labels, and a calibrator unless the detector's still applies."""
        X_transposed = scorer.transform(sample.values)
        is_position = scorer.datetime_features.features["type"] == FeatureType.POSITION
        is_labeled = ~np.isnan(sample.labels)
        features = LabelFeatures.fit(
            scorer.posterior.model, is_position, X_transposed[:, is_labeled]
        )
        label_scorer = cls(scorer, detector_offset, LabelModel(sample.reviewed, features))
        if not is_labeled.any() or not len(features.source_features):
            return label_scorer, None

        training = TrainingRows(
            features.encode(X_transposed), features.feature_weights, rng, runner
        )
        scores = scorer.score_samples(sample.values)
        is_flagged = scores < detector_offset
        confirmed = np.flatnonzero(sample.labels == 1)
        normal = np.flatnonzero(sample.labels == 0)
        unlabeled = np.flatnonzero(~is_labeled)
        dismissed = normal[is_flagged[normal]]
        model = label_scorer.model
        if len(dismissed):
            others = np.union1d(np.flatnonzero(~is_flagged), confirmed)
            contributions = scorer.compute_contributions(sample.values[dismissed])
            dismissals = Dismissals.fit(
                training, dismissed, others, scores[dismissed], contributions
            )
            model = replace(model, dismissals=dismissals)

        background = unlabeled if len(unlabeled) else normal
        if len(confirmed) and len(background):
            ratios, confirmed_ratios = fit_mass_ratio(training, confirmed, normal, unlabeled)
            row_ratios = ratios.compute_mean(training.X_transposed)
            row_ratios[confirmed] = confirmed_ratios
            # This ratio gives the same score with a detector score of 0. A row that the detector
            # flags is above every threshold.
            row_ratios = _RATIO_FLOOR * np.expm1(-_combine_evidence(scores, row_ratios))
            row_ratios[is_flagged] = 1
            threshold = select_ratio_threshold(
                row_ratios[confirmed],
                row_ratios[background],
                float(is_flagged[background].mean()),
            )
            model = replace(model, anomaly_ratios=ratios, ratio_threshold=threshold)
            label_scorer = cls(scorer, detector_offset, model)
            return label_scorer, Calibrator.fit(
                label_scorer.score_samples(sample.values[background])
            )
        if len(normal) and len(unlabeled):
            ratios, _ = fit_mass_ratio(training, normal, confirmed, unlabeled)
            model = replace(model, normal_ratios=ratios)
        return cls(scorer, detector_offset, model), None

    @property
    def n_tests(self) -> int:
        """The number of conditional distributions."""
        return self.scorer.n_tests

    @property
    def offset(self) -> float:
        """The score below which a row is an anomaly."""
        if self.model.anomaly_ratios is None:
            return self.detector_offset
        return -float(np.log1p(self.model.ratio_threshold / _RATIO_FLOOR))

    @property
    def baseline(self) -> float:
        """The score of a row whose contributions are all 0."""
        return self.scorer.joint.baseline if self.model.anomaly_ratios is None else 0.0

    def score_samples(self, values: np.ndarray) -> np.ndarray:
        """Return each row's score. Lower is more anomalous."""
        scores = self.scorer.score_samples(values)
        if not len(self.model.reviewed.hashes):
            return scores
        is_confirmed, is_normal = self.model.reviewed.match_labels(hash_rows(values))
        is_excused = self.find_excused(values, scores) & ~is_confirmed
        is_excused |= is_normal & (scores < self.detector_offset)
        scores = np.where(is_excused, max(self.detector_offset + 1, 0), scores)
        must_flag = is_confirmed | (scores < self.detector_offset)
        ratios = self.model.anomaly_ratios
        if ratios is not None:
            scores = _combine_evidence(scores, ratios.compute_mean(self._encode(values)))
        # Both adjustments keep the order of the rows that they move across the threshold.
        excess = scores - self.offset
        shrunk = _MARGIN / (1 + np.abs(excess))
        scores = np.where(must_flag & (excess >= 0), self.offset - shrunk, scores)
        return np.where(is_normal & (excess < 0), self.offset + shrunk, scores)

    def compute_priorities(
        self, values: np.ndarray, scores: np.ndarray, is_approximate: bool = False
    ) -> np.ndarray:
        """Return the key by which to review rows, lowest first, given the detector's ``scores``.

        If ``is_approximate``, only the first few trees are used.
        """
        ratios = self.model.anomaly_ratios or self.model.normal_ratios
        if ratios is None:
            return scores
        if is_approximate:
            ratios = select_first_trees(ratios, _N_SCREENING_TREES)
        row_ratios = ratios.compute_mean(self._encode(values))
        if self.model.anomaly_ratios is None:
            return np.arcsinh(scores) + _EXPLORATION_WEIGHT * row_ratios
        return _combine_evidence(scores, row_ratios)

    def find_excused(self, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Mask the rows that the detector flags with these ``scores``, but a dismissal covers."""
        is_excused = np.zeros(len(values), bool)
        dismissals = self.model.dismissals
        flagged = np.flatnonzero(scores < self.detector_offset)
        if dismissals is None or not len(flagged):
            return is_excused
        is_accepted = dismissals.find_accepted_columns(
            self._encode(values[flagged]), scores[flagged]
        )
        is_candidate = is_accepted.any(axis=1)
        if is_candidate.any():
            rows = flagged[is_candidate]
            contributions = self.scorer.compute_contributions(values[rows])
            is_excused[rows] = dismissals.are_causes_accepted(
                is_accepted[is_candidate], contributions
            )
        return is_excused

    def compute_contributions(self, values: np.ndarray) -> np.ndarray:
        """Split each row's score among its columns, as an array with the shape of ``values``.

        The detector's contributions are scaled as its score is. The rest goes to the columns by
        their losses if the detector flags the row, and else by their part of the mass ratio.
        """
        contributions = self.scorer.compute_contributions(values)
        if not len(self.model.reviewed.hashes):
            return contributions
        weights = np.maximum(-contributions.T, 0)
        if self.model.anomaly_ratios is not None:
            scores = self.scorer.score_samples(values)
            magnitudes = np.maximum(np.abs(scores), 1)[:, None]
            contributions *= _DETECTOR_WEIGHT * np.arcsinh(magnitudes) / magnitudes
            weights = np.where(
                scores < self.detector_offset, weights, self._attribute_ratio(values)
            )
        remainders = self.score_samples(values) - self.baseline - contributions.sum(axis=1)
        return contributions + distribute_by_weight(remainders, weights).T

    def describe_anomalies(self, table: Table, schema: Schema, causes: np.ndarray) -> list[Finding]:
        """Describe each row, given its two ``causes`` as column indices of shape (2, n_rows).

        A row that ``scorer`` flags, and that is not excused, gets its finding from ``scorer``. Any
        other finding states the value in the first cause, and that the row is a confirmed anomaly
        or resembles one.
        """
        values = schema.read_values(table, 0, table.n_rows)
        scores = self.scorer.score_samples(values)
        is_confirmed, _ = self.model.reviewed.match_labels(hash_rows(values))
        is_excused = self.find_excused(values, scores) & ~is_confirmed
        flagged = np.flatnonzero((scores < self.detector_offset) & ~is_excused)
        findings = {}
        if len(flagged):
            described = self.scorer.describe_anomalies(
                table.take_rows(flagged), schema, causes[:, flagged]
            )
            findings = dict(zip(flagged.tolist(), described, strict=True))
        names = table.column_names
        other_rows = np.setdiff1d(np.arange(table.n_rows), flagged)
        for column in np.unique(causes[0, other_rows]).tolist():
            rows = other_rows[causes[0, other_rows] == column]
            name = names[column] if names else f"column {column}"
            for row, value in zip(rows.tolist(), table.read_objects(rows, column), strict=True):
                clause = (
                    "is a confirmed anomaly"
                    if is_confirmed[row]
                    else "resembles confirmed anomalies"
                )
                findings[row] = Finding(
                    value, None, f"{name} is {format_value(value)}; the row {clause}"
                )
        return [findings[row] for row in range(table.n_rows)]

    def _attribute_ratio(self, values: np.ndarray) -> np.ndarray:
        """Return how much each column raises the anomaly ratio, as (n_columns, n_samples)."""
        gains = self.model.anomaly_contributions.compute_contributions(self._encode(values))
        columns = self.scorer.datetime_features.features["column"]
        totals = np.zeros(values.shape[::-1])
        np.add.at(totals, columns[self.model.features.source_features], gains)
        return np.maximum(totals, 0)

    def _encode(self, values: np.ndarray) -> np.ndarray:
        """Return the features of the trees, of shape (n_encoded, n_samples)."""
        return self.model.features.encode(self.scorer.transform(values))


def _combine_evidence(scores: np.ndarray, anomaly_ratios: np.ndarray) -> np.ndarray:
    """Add the detector's compressed ``scores`` to minus the log mass ratio."""
    return _DETECTOR_WEIGHT * np.arcsinh(scores) - np.log1p(anomaly_ratios / _RATIO_FLOOR)
