"""Integer weights act as repeated rows."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import massest as m

PARAMETERS = {"n_estimators": 8, "random_state": 0}


def make_counts(seed, max_count):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=60), "group": np.resize(list("abcd"), 60)})
    counts = rng.integers(max_count, size=60)
    counts[:4] += 1  # The categories then appear in the same order in the repeated table.
    return X, rng.integers(3, size=60), counts


@pytest.mark.parametrize(("seed", "max_count"), [(0, 3), (1, 30), (2, 1000)])
@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (m.MassEstimator, "score_samples"),
        (m.MassSpaceTransformer, "transform"),
        (m.MassAnomalyDetector, "decision_function"),
        (m.DEMassDensity, "score_samples"),
        (m.LiNearN, "score_samples"),
        (m.MassBayes, "predict_proba"),
        (m.DEMassBayes, "predict_proba"),
    ],
)
def test_integer_weights_give_the_model_of_repeated_rows(estimator, method, seed, max_count):
    X, y, counts = make_counts(seed, max_count)
    rows = np.arange(len(X)).repeat(counts)
    weighted = estimator(**PARAMETERS).fit(X, y, sample_weight=counts)
    repeated = clone(weighted).fit(X.iloc[rows], y[rows])
    assert weighted.n_samples_seen_ == counts.sum()
    assert_array_equal(getattr(weighted, method)(X), getattr(repeated, method)(X))


def test_partial_fit_counts_weights_as_repeated_rows():
    weighted = m.MassBayes(**PARAMETERS)
    repeated = m.MassBayes(**PARAMETERS)
    for seed in range(3):
        X, y, counts = make_counts(seed, 20)
        rows = np.arange(len(X)).repeat(counts)
        weighted.partial_fit(X, y, sample_weight=counts)
        repeated.partial_fit(X.iloc[rows], y[rows])
    assert_array_equal(weighted.predict_proba(X), repeated.predict_proba(X))


def test_dask_blocks_count_weights_as_repeated_rows():
    X = np.arange(12.0)[:, None]
    counts = np.arange(12)
    model = m.MassEstimator(**PARAMETERS).fit(da.from_array(X, chunks=5), sample_weight=counts)
    assert_array_equal(np.bincount(model._sample.values[:, 0].astype(int)), counts)


@pytest.mark.parametrize("scale", [0.001, 1.5, 1e9, 1e30])
def test_rows_are_drawn_in_proportion_to_weights_of_any_scale(scale):
    X = (np.arange(10_000) % 2.0)[:, None]
    model = m.MassEstimator(**PARAMETERS).fit(X, sample_weight=scale * (1 + 2 * X[:, 0]))
    assert_allclose(model._sample.values.mean(), 0.75, atol=0.02)
