"""Classify measures by their properties."""

import csv
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from massest._base import Estimator, rollback_on_error
from massest._preprocessing._frame_access import get_row_iterable
from massest._utils._parallel import Runner
from massest._utils._validation import check_choice, reject_unused_parameters
from massest.rules._measures._analysis import analyze
from massest.rules._measures._polynomial import CELLS
from massest.rules._measures.catalogue import MEASURES, Measure, resolve_measures
from massest.rules._measures.report import (
    CLASSICAL,
    NOT_SATISFIED,
    PARTIAL,
    SATISFIED,
    UNDECIDED,
    Analysis,
    get_worst_verdict,
)

PROPERTY_NAMES = [*(f"{name}_{cell}" for name in ("unai", "unzr") for cell in CELLS), *CLASSICAL]
VERDICT_LETTERS = {SATISFIED: "Y", PARTIAL: "P", NOT_SATISFIED: "N", UNDECIDED: "?"}
VERDICT_VALUES = {SATISFIED: 1.0, PARTIAL: 0.5, NOT_SATISFIED: 0.0, UNDECIDED: np.nan}
_PROPERTY_SLICES = {
    "all": slice(16),
    "rate": slice(8),
    "unai": slice(4),
    "unzr": slice(4, 8),
    "classical": slice(8, 16),
}


def flatten_verdicts(analysis: Analysis) -> list[str]:
    """Return the 16 verdicts of ``analysis`` in the order of ``PROPERTY_NAMES``."""
    return [*analysis.unai.values(), *analysis.unzr.values(), *analysis.classical.values()]


@cache
def _get_verdict_cache() -> dict[str, list[str]]:
    """Return the mutable cache of verdicts by formula, initialized from ``verdicts.csv``."""
    verdict_by_letter = {letter: verdict for verdict, letter in VERDICT_LETTERS.items()}
    _, *rows = csv.reader(
        (files("massest.rules._measures") / "verdicts.csv").read_text().splitlines()
    )
    return {
        MEASURES[key].formula: [verdict_by_letter[letter] for letter in letters]
        for key, *letters in rows
    }


def get_verdicts(measure: Measure) -> list[str]:
    """Return the 16 verdicts of ``measure``, running ``analyze`` if they are not cached."""
    verdict_cache = _get_verdict_cache()
    if measure.formula not in verdict_cache:
        verdict_cache[measure.formula] = flatten_verdicts(analyze(measure))
    return verdict_cache[measure.formula]


class MeasurePropertyClassifier(ClassifierMixin, TransformerMixin, Estimator):
    """Classify measures by what ``analyze`` proves about them.

    Its samples are measures: a list or a single column of keys, formulas or ``Measure`` objects,
    or "all" or "paper". Fitted without ``y``, it predicts each measure's overall verdict. Fitted
    with ``y``, it predicts the most common label among the fitted measures whose verdicts are
    nearest, in the sum of absolute differences.

    Parameters
    ----------
    target : {"unzr", "unai"}, default="unzr"
        The property whose overall verdict is predicted when there is no ``y``. With ``y`` it must
        keep its default.
    properties : {"all", "rate", "unai", "unzr", "classical"}, default="all"
        The verdicts that ``transform`` gives and that ``y`` is predicted from. "rate" is UNAI and
        UNZR.
    verbose : int, default=0
        Whether to show progress. The catalogue's verdicts are instant; others are derived once.

    Attributes
    ----------
    classes_ : ndarray
        The labels in ``y``, or else the four verdicts.

    See Also
    --------
    analyze : Derive the verdicts of one measure.

    References
    ----------
    Sudarsanam, Kumar, Sharma and Ravindran, "Rate of change analysis for interestingness
    measures", Knowledge and Information Systems, 2020.

    Examples
    --------
    >>> from massest.rules import MeasurePropertyClassifier
    >>> measures = ["lift", "piatetsky_shapiro", "confidence"]
    >>> MeasurePropertyClassifier().fit(measures).predict(measures).tolist()
    ['partial', 'satisfied', 'not satisfied']
    >>> MeasurePropertyClassifier(properties="unzr").fit_transform(["lift"])
    array([[1. , 1. , 1. , 0.5]])
    """

    def __init__(self, target: str = "unzr", *, properties: str = "all", verbose: int = 0) -> None:
        self.target = target
        self.properties = properties
        self.verbose = verbose

    @rollback_on_error
    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the measures ``X`` and, given ``y``, keep their verdicts and labels."""
        self._target = check_choice(self.target, "target", ("unai", "unzr"))
        self._properties = check_choice(self.properties, "properties", _PROPERTY_SLICES)
        if y is not None:
            reject_unused_parameters(self, ["target"], "class labels in y")
        measures = _read_measures(X)
        self.classes_ = np.array(sorted(VERDICT_LETTERS))
        self._examples = self._labels = None
        if y is not None:
            y = column_or_1d(y, warn=True)
            check_consistent_length(measures, y)
            check_classification_targets(y)
            self.classes_, self._labels = np.unique(y, return_inverse=True)
            self._examples = self._encode_verdicts(measures)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the verdicts: 1 if satisfied, 0.5 if partial, 0 if not, and NaN if undecided."""
        return self._encode_verdicts(X)

    def predict(self, X: Any) -> np.ndarray:
        """Return each measure's label, or its overall verdict if there was no ``y``."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the class fractions among the nearest measures, or the one-hot verdict."""
        check_is_fitted(self)
        if self._examples is None:
            overall = [
                [get_worst_verdict(row[_PROPERTY_SLICES[self._target]])]
                for row in self._collect_verdicts(X)
            ]
            return (self.classes_ == np.array(overall)).astype(float)
        differences = np.abs(self._encode_verdicts(X)[:, None] - self._examples)
        distances = np.nan_to_num(differences, nan=0.5).sum(axis=2)
        is_nearest = distances == distances.min(axis=1, keepdims=True)
        votes = is_nearest @ np.eye(len(self.classes_))[self._labels]
        return votes / votes.sum(axis=1, keepdims=True)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the properties' names, such as "unzr_f00" and "P1"."""
        check_is_fitted(self)
        return np.array(PROPERTY_NAMES[_PROPERTY_SLICES[self._properties]], dtype=object)

    def _collect_verdicts(self, X: Any) -> list[list[str]]:
        """Return the 16 verdicts of each measure in ``X``."""
        measures = _read_measures(X)
        runner = Runner(verbose=self.verbose)
        return runner.map_chunks(
            lambda row, _: get_verdicts(measures[row]), len(measures), 1, "Analyzing"
        )

    def _encode_verdicts(self, X: Any) -> np.ndarray:
        """Return the selected verdicts as numbers, of shape (n_measures, n_properties)."""
        check_is_fitted(self)
        values = [[VERDICT_VALUES[verdict] for verdict in row] for row in self._collect_verdicts(X)]
        return np.array(values)[:, _PROPERTY_SLICES[self._properties]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = tags.target_tags.required = False
        return tags


def _read_measures(X: Any) -> list[Measure]:
    """Resolve a group name, a list or a single-column table to a list of ``Measure`` objects."""
    if isinstance(X, str) or not isinstance(X, Iterable):
        return resolve_measures(X)
    rows = get_row_iterable(X)
    row_types = list | tuple | np.ndarray
    entries = (row[0] if isinstance(row, row_types) and len(row) == 1 else row for row in rows)
    # No scores are computed, so keys are looked up directly to skip the leverage warning.
    return resolve_measures([MEASURES.get(x, x) if isinstance(x, str) else x for x in entries])
