"""After ``fit``, a pickle holds no training row unless the method predicts from rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import massest as m
from massest._preprocessing._imputer import build_donors
from tests.stored.models import STORED_DIRECTORY, Y
from tests.stored.test_stored_models import load_case

PARAMETERS = {"n_estimators": 4, "random_state": 0}
ESTIMATORS = {
    "detector": m.MassAnomalyDetector(**PARAMETERS),
    "mass": m.MassEstimator(**PARAMETERS),
    "mass space": m.MassSpaceTransformer(**PARAMETERS),
    "density": m.DEMassDensity(**PARAMETERS),
    "published density": m.DEMassDensity("demass", **PARAMETERS),
    "mass bayes": m.MassBayes(**PARAMETERS),
    "demass bayes": m.DEMassBayes(**PARAMETERS),
    "masster": m.MassTER(**PARAMETERS),
    "lof": m.DEMassLOF(algorithm="demass", **PARAMETERS),
    "dissimilarity": m.MassDissimilarity(**PARAMETERS),
    "retriever": m.MassRetriever(**PARAMETERS),
    "mbscan": m.MBSCAN(**PARAMETERS),
}
INCREMENTAL = [name for name, model in ESTIMATORS.items() if hasattr(model, "partial_fit")]


def make_table(n_rows):
    X = np.random.default_rng(n_rows).normal(size=(n_rows, 8))
    return X, X[:, 0] > 0


def count_stored_rows(model, X):
    """Count the rows of which every value is in the pickle, raw or scaled, in either precision."""
    stored = pickle.dumps(model)
    encoder = (
        model._density.coordinate_map if isinstance(model, m.DEMassDensity) else model._encoder
    )
    versions = [X, X.astype(np.float32), encoder.scaling.transform(X)[0].T]
    versions.append(versions[-1].astype(np.float64))
    return sum(
        any(all(value.tobytes() in stored for value in rows[row]) for rows in versions)
        for row in range(len(X))
    )


@pytest.mark.parametrize("n_rows", [200, 1500])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_pickle_after_fit_holds_no_row(name, n_rows):
    X, y = make_table(n_rows)
    assert count_stored_rows(clone(ESTIMATORS[name]).fit(X, y), X[:200]) == 0


@pytest.mark.parametrize("name", INCREMENTAL)
def test_only_a_pickle_after_partial_fit_can_be_extended(name):
    X, y = make_table(200)
    loaded = pickle.loads(pickle.dumps(clone(ESTIMATORS[name]).fit(X, y)))
    with pytest.raises(ValueError, match="partial_fit from the start"):
        loaded.partial_fit(X, y)
    loaded = pickle.loads(pickle.dumps(clone(ESTIMATORS[name]).partial_fit(X, y)))
    assert count_stored_rows(loaded, X) == 200
    assert loaded.partial_fit(X, y).n_samples_seen_ == 400


def test_pickle_after_fit_holds_no_sparse_row():
    X = sparse.csr_array(sparse.random(100, 3000, density=0.01, random_state=0))
    stored = pickle.dumps(m.MassEstimator(**PARAMETERS).fit(X))
    for row in np.split(X.data, X.indptr[1:-1]):
        assert not all(value.tobytes() in stored for value in row)


@pytest.mark.parametrize("n_rows", [5, 100, 3000])
def test_donor_values_are_means_of_five_rows(n_rows):
    rows = np.random.default_rng(0).normal(size=(3, n_rows)).astype(np.float32)
    means = np.sort(rows[:, :1280]).reshape(3, -1, 5).mean(axis=2, dtype=float)
    donors = build_donors(rows)
    assert_allclose(np.sort(donors), means.repeat(donors.shape[1] // means.shape[1], axis=1), 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_donors_keep_categories_and_correlations(seed):
    rng = np.random.default_rng(seed)
    codes = rng.choice([0, 3, 7], 2000)
    x = rng.normal(size=2000) / 4
    rows = np.array([codes, codes / 7 + rng.normal(0, 0.01, 2000), x, -x], np.float32)
    rows[rng.random(rows.shape) < 0.2] = np.nan
    donors = build_donors(rows, [0])
    assert_array_equal(np.unique(donors[0]), [0, 3, 7])
    correlations = pd.DataFrame(donors.T).corr()
    assert correlations.loc[0, 1] > 0.95
    assert correlations.loc[2, 3] < -0.95


@pytest.mark.parametrize(
    "name", ["format1/mass-bayes", "format2/mass-isolation", "format2/mass-bayes-folded"]
)
def test_model_of_an_earlier_format_keeps_its_rows_when_pickled_again(name):
    model, rows, _ = load_case(STORED_DIRECTORY / f"{name}.pickle.gz")
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded._sample.values, model._sample.values)
    assert loaded.partial_fit(rows, Y).n_samples_seen_ == model.n_samples_seen_ + len(Y)
