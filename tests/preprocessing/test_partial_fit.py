"""``partial_fit`` gives the model that one ``fit`` would."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr

from massest import MassAnomalyDetector, MassEstimator

X = np.random.default_rng(0).normal(size=(30_000, 3))
SORTED = X[X[:, 0].argsort()]


def fit_in_chunks(model, chunks):
    for chunk in chunks:
        model.partial_fit(chunk)
    return model


@pytest.mark.parametrize("estimator", [MassAnomalyDetector, MassEstimator])
def test_sorted_chunks_rank_like_one_fit(estimator):
    chunks = np.split(SORTED, [1, 3, 50, 12_000, 12_001, 13_000, 29_000])
    scores = fit_in_chunks(estimator(random_state=0), chunks).score_samples(X)
    assert spearmanr(scores, estimator(random_state=1).fit(X).score_samples(X)).statistic > 0.96


def test_chunks_are_sampled_in_proportion_to_weight():
    chunks = [np.full((size, 1), i) for i, size in enumerate([20_000, 100, 5_000, 30_000])]
    model = MassEstimator(random_state=0).fit(chunks[0])
    fit_in_chunks(model, chunks[1:3]).partial_fit(chunks[3], sample_weight=0.5)
    chunk_indices = model._sample.values[:, 0].astype(int)
    assert_allclose(
        np.bincount(chunk_indices) / len(chunk_indices),
        np.array([200, 1, 50, 150]) / 401,
        atol=0.01,
    )
    assert model.n_samples_seen_ == 55_100


def test_small_chunks_are_all_kept():
    model = fit_in_chunks(MassEstimator(n_estimators=2), np.array_split(X[:100], 33))
    assert_array_equal(np.sort(model._sample.values, axis=0), np.sort(X[:100], axis=0))


def test_memory_is_constant():
    model = MassAnomalyDetector(random_state=0).partial_fit(X)
    size = len(pickle.dumps(model))
    assert len(pickle.dumps(fit_in_chunks(model, [X] * 10))) < 1.1 * size


def test_later_chunks_add_categories():
    chunks = [
        pd.DataFrame({"x": X[:500, 0] + 10 * i, "group": group})
        for i, group in enumerate([None, "b", "a", 7, "b"])
    ]
    model = fit_in_chunks(MassAnomalyDetector(random_state=0), chunks)
    rows = pd.DataFrame({"x": [10, 20, 30, 40, 20], "group": ["b", "a", "7", "b", "new"]})
    assert model.predict(rows).tolist() == [1, 1, 1, 1, -1]


@pytest.mark.parametrize(
    "invalid_row", [{"x": np.inf, "group": "z"}, {"x": "text", "group": "z"}, {"group": "z"}]
)
def test_invalid_chunk_leaves_model_unchanged(invalid_row):
    model = MassAnomalyDetector().partial_fit(pd.DataFrame({"x": X[:99, 0], "group": "a"}))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="x"):
        model.partial_fit(pd.DataFrame([invalid_row] * 50))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("make_copy", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("estimator", [MassAnomalyDetector, MassEstimator])
def test_copy_continues_partial_fit_like_the_original(estimator, make_copy):
    model = estimator(n_estimators=8, random_state=0).fit(X[:20_000])
    duplicate = make_copy(model)
    expected = model.partial_fit(X[20_000:]).score_samples(X[:100])
    assert duplicate.n_samples_seen_ == 20_000
    assert_array_equal(duplicate.partial_fit(X[20_000:]).score_samples(X[:100]), expected)
