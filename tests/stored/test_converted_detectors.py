"""Detectors of formats 1 and 2 are converted to an error posterior, and keep their methods."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from massest import MassAnomalyDetector
from massest._detection import _error_models, _posterior
from massest._migrations._format2._scorer import _marginals, _odds
from massest._utils._serialization import serialize_state
from massest.anomaly import _scorer
from tests.conventions import load_plain, round_trip_pickle
from tests.stored.models import DATETIME_FRAME, STORED_DIRECTORY
from tests.stored.rescored import DATETIME_TEST, TRAIN, get_test_rows
from tests.stored.test_stored_models import read_stored_file

FORMAT_2_NAMES = [
    "format2/rescored/detector",
    "format2/rescored/detector-dates",
    "format2/rescored/detector-novelty",
]
NAMES = ["format1/rescored/detector", *FORMAT_2_NAMES]


def load_detector(name):
    """Return a stored detector, the rows that it was scored on, and its recorded outputs."""
    pickled, outputs = read_stored_file(STORED_DIRECTORY / f"{name}.pickle.gz")
    return load_plain(pickled), get_test_rows(name), outputs


def describe_layout(value):
    """Return the keys of nested dictionaries, with the dtype and dimensions of each array."""
    if isinstance(value, dict):
        return {key: describe_layout(item) for key, item in value.items()}
    return (value.dtype, value.ndim) if isinstance(value, np.ndarray) else None


def test_converter_assumes_the_constants_of_the_scorer():
    assert _odds.MIN_ODDS == _posterior.MIN_ODDS
    assert _odds.PRIOR_LOG_ODDS == _scorer.PRIOR_LOG_ODDS
    assert _marginals.EXTREME_RANGE == _error_models._EXTREME_RANGE


@pytest.mark.parametrize("name", NAMES)
def test_converted_components_have_the_layout_of_fitted_ones(name):
    converted = serialize_state(vars(load_detector(name)[0]))["_scorer"]
    detector = MassAnomalyDetector(n_estimators=4, random_state=0).fit(DATETIME_FRAME)
    fitted = serialize_state(vars(detector))["_scorer"]
    for component in ("datetime_features", "posterior", "row_rule"):
        assert describe_layout(converted[component]) == describe_layout(fitted[component])


@pytest.mark.parametrize("name", NAMES)
def test_converted_detector_explains_its_scores_and_can_be_stored_again(name):
    detector, rows, _ = load_detector(name)
    scores = detector.score_samples(rows)
    assert_allclose(detector.explain(rows).sum(axis=1) + detector.baseline_, scores, atol=1e-3)
    assert sorted(detector.report(rows).index) == np.flatnonzero(scores < detector.offset_).tolist()
    assert_array_equal(round_trip_pickle(detector).score_samples(rows), scores)
    parameters = clone(detector).get_params()
    assert parameters["ignore_features"] is None
    assert parameters["context_features"] is None


@pytest.mark.parametrize("name", FORMAT_2_NAMES)
def test_converted_detector_keeps_its_tail_probabilities(name):
    detector, rows, outputs = load_detector(name)
    differences = np.abs(detector.tail_probability(rows) - outputs["tail_probability"])
    assert np.mean(differences < 0.01) >= 0.99


@pytest.mark.parametrize("name", ["format1/rescored/detector", "format2/rescored/detector"])
def test_converted_detector_finds_wrong_cells(name):
    detector, rows, _ = load_detector(name)
    errors = detector.find_errors(rows)
    assert np.mean(errors["row"] < 55) >= 0.9
    assert ((errors["column"] == "age") & errors["row"].between(20, 39)).sum() >= 15
    assert set(errors["row"][errors["column"] == "kind"]) >= set(range(50, 55))


@pytest.mark.parametrize("name", NAMES)
def test_expected_range_covers_most_correct_values(name):
    detector, rows, _ = load_detector(name)
    reason = detector.report(rows.loc[[rows["age"].idxmax()]])["reason"].iloc[0]
    low, high = map(float, reason.split("expected ")[1].split(" to "))
    assert 0.85 <= TRAIN["age"].dropna().between(low, high).mean() <= 0.998


def test_converted_detector_tests_spans_products_signs_and_missing_values():
    detector, _, _ = load_detector("format2/rescored/detector-dates")
    report = detector.report(DATETIME_TEST).sort_index()
    assert set(report.index) >= set(range(60, 90))
    assert set(report.loc[60:69, "column"]) == {"shipped"}
    spans = pd.to_datetime(report.loc[60:69, "expected"]) - DATETIME_TEST.loc[60:69, "ordered"]
    assert spans.dt.days.between(2, 12).all()
    assert set(report.loc[70:79, "column"]) <= {"price", "quantity", "total"}
    assert set(report.loc[80:84, "column"]) == {"quantity"}
    assert set(report.loc[85:89, "column"]) == {"city"}


def test_unfitted_detector_gets_the_new_parameters():
    state = MassAnomalyDetector().get_params() | {"_format": 2}
    del state["ignore_features"], state["context_features"]
    detector = MassAnomalyDetector.__new__(MassAnomalyDetector)
    detector.__setstate__(state)
    assert detector.get_params() == MassAnomalyDetector().get_params()
