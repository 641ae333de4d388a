"""Models that a release stored can be loaded, and give the outputs that they gave then."""

import gzip
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from sklearn.base import BaseEstimator

import massest
from massest._utils import _serialization
from tests.conventions import load_plain
from tests.stored.models import CASES, STORED_DIRECTORY, Y, compute_outputs
from tests.stored.rescored import get_test_rows

PATHS = sorted(STORED_DIRECTORY.glob("format*/*.pickle.gz"))
# A later format changed the scoring of these models, so their conversion is approximate.
RESCORED_PATHS = [path for path in PATHS if (path.parent / "rescored" / path.name).exists()]
EXACT_PATHS = [path for path in PATHS if path not in RESCORED_PATHS]


def get_test_id(path):
    return f"{path.parent.name}/{path.name}"


def read_stored_file(path):
    """Return the pickled model in a file, and the outputs that were recorded with it."""
    return pickle.loads(gzip.decompress(path.read_bytes()))


def load_case(path):
    """Return the model in a file, the rows that it was fitted on, and its recorded outputs."""
    pickled, expected_outputs = read_stored_file(path)
    _, rows = CASES[path.name.removesuffix(".pickle.gz")]
    return load_plain(pickled), rows, expected_outputs


def assert_partial_fit_continues(model, rows):
    n_samples_seen = model.n_samples_seen_
    assert model.partial_fit(rows, Y).n_samples_seen_ == n_samples_seen + len(Y)


@pytest.mark.parametrize("path", EXACT_PATHS, ids=get_test_id)
def test_stored_model_gives_its_recorded_outputs(path):
    model, rows, expected_outputs = load_case(path)
    outputs = compute_outputs(model, rows)
    for name, expected in expected_outputs.items():
        if np.asarray(expected).dtype.kind == "U":
            assert outputs[name] == expected
        else:
            assert_allclose(outputs[name], expected, rtol=1e-4, atol=1e-4, err_msg=name)
    if not hasattr(model, "partial_fit"):
        return
    is_incremental = "stream" in path.name or "partial" in path.name
    if path.parent.name in ("format1", "format2") or is_incremental:
        assert_partial_fit_continues(model, rows)
    else:  # From format 3 on, the pickle of a fit holds no training rows.
        with pytest.raises(ValueError, match="partial_fit"):
            model.partial_fit(rows, Y)


@pytest.mark.parametrize("path", RESCORED_PATHS, ids=get_test_id)
def test_rescored_model_gives_approximately_its_recorded_outputs(path):
    model, rows, expected_outputs = load_case(path)
    outputs = compute_outputs(model, rows)
    for name, expected in expected_outputs.items():
        assert np.shape(outputs[name]) == np.shape(expected)
    if "predict" in expected_outputs:  # The stream had no such method in format 1.
        assert outputs["predict"] == expected_outputs["predict"]
    scores = outputs["score_samples"]
    assert spearmanr(scores, expected_outputs["score_samples"]).statistic >= 0.99
    assert_partial_fit_continues(model, rows)


@pytest.mark.parametrize("path", RESCORED_PATHS, ids=get_test_id)
def test_rescored_model_keeps_its_ranks_and_labels_on_new_rows(path):
    pickled, expected = read_stored_file(path.parent / "rescored" / path.name)
    model = load_plain(pickled)
    rows = get_test_rows(path.name)
    assert spearmanr(model.score_samples(rows), expected["score_samples"]).statistic >= 0.99
    if "predict" in expected:
        is_flagged = model.predict(rows) < 0
        was_flagged = np.less(expected["predict"], 0)
        assert np.mean(is_flagged == was_flagged) >= 0.99
        assert (is_flagged & was_flagged).sum() >= 0.9 * (is_flagged | was_flagged).sum()
        assert (model.report(rows[20:40]).column == "age").sum() >= 15


def test_component_names_are_unique():
    assert len(_serialization._names_by_class) == len(_serialization._classes_by_name)


def test_every_estimator_and_component_is_stored_in_the_current_format():
    paths = [path for path in PATHS if path.parent.name == f"format{_serialization.FORMAT}"]
    pickles = b"".join(read_stored_file(path)[0] for path in paths)
    classes = inspect.getmembers(massest, inspect.isclass)
    classes += inspect.getmembers(massest.rules, inspect.isclass)
    names = [name for name, cls in classes if issubclass(cls, BaseEstimator)]
    names += _serialization._classes_by_name
    assert [name for name in names if name.encode() not in pickles] == []
