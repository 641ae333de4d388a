"""The score component that reconstructs a sample from its nearest neighbors."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from massest._detection._reconstruction import Reconstruction
from massest._utils._serialization import from_plain, to_plain
from tests.naive.reconstruction import score_and_reconstruct


def make_normal_samples(n_features, n_samples, seed=0):
    return np.random.default_rng(seed).standard_normal((n_features, n_samples), dtype=np.float32)


def fit_reconstruction(X_transposed):
    return Reconstruction.fit(X_transposed, np.ones(len(X_transposed)))


@pytest.mark.parametrize("shape", [(1, 50), (3, 5), (3, 2000), (13, 257), (70, 600)])
def test_scores_and_reconstructions_match_the_reference_implementation(shape):
    model = fit_reconstruction(make_normal_samples(*shape))
    queries = make_normal_samples(shape[0], 70, seed=1)
    scores, reconstructed = zip(
        *(score_and_reconstruct(model, query) for query in queries.T), strict=True
    )
    assert_allclose(model.score_samples(queries), scores, atol=1e-3)
    assert_allclose(model.reconstruct(queries).T, reconstructed, atol=1e-3)


def test_a_score_depends_on_neither_the_batch_nor_storage():
    model = fit_reconstruction(make_normal_samples(7, 1000))
    queries = make_normal_samples(7, 150, seed=1)
    loaded = from_plain(to_plain(model))
    single_scores = [loaded.score_samples(queries[:, [i]])[0] for i in range(150)]
    assert_array_equal(model.score_samples(queries), single_scores)


@pytest.mark.parametrize("shape", [(2, 300), (5, 20_000), (40, 2000)])
def test_scores_of_new_inliers_are_standardized(shape):
    scores = fit_reconstruction(make_normal_samples(*shape)).score_samples(
        make_normal_samples(shape[0], 2000, seed=1)
    )
    assert abs(scores.mean()) < 0.2
    assert 0.8 < scores.std() < 1.2


def test_approximate_search_has_high_recall():
    model = fit_reconstruction(make_normal_samples(5, 8000))
    queries = make_normal_samples(5, 500, seed=1).T.copy()
    nearest = cdist(queries, model.reference_samples).argmin(axis=1)
    assert np.mean(model._find_neighbors(queries)[:, 0] == nearest) > 0.97


def test_sample_off_the_manifold_scores_low_and_is_projected_on_it():
    X_transposed = make_normal_samples(6, 3200)
    X_transposed[5] = X_transposed[:5].sum(axis=0)
    model = fit_reconstruction(X_transposed[:, :3000])
    X_test = X_transposed[:, 3000:]
    X_shifted = X_test.copy()
    X_shifted[5] += 3
    assert np.median(model.score_samples(X_shifted)) < np.quantile(
        model.score_samples(X_test), 0.05
    )
    reconstructed = model.reconstruct(X_shifted)
    assert_allclose(reconstructed[5], reconstructed[:5].sum(axis=0), atol=1e-3)


@pytest.mark.parametrize("n_samples", [1, 2, 3, 1000])
def test_any_other_sample_is_anomalous_among_duplicates(n_samples):
    model = fit_reconstruction(np.ones((2, n_samples), dtype=np.float32))
    same, near, far = model.score_samples(np.float32([[1, 1.1, 8], [1, 1, 1]]))
    assert -np.inf < far < near < -5 < same < 1


def test_duplicates_do_not_displace_rare_samples():
    X_transposed = np.zeros((2, 30_000), dtype=np.float32)
    X_transposed[:, -300:] = make_normal_samples(2, 300)
    assert len(fit_reconstruction(X_transposed).reference_samples) == 302


def test_the_size_is_bounded():
    sizes = [
        len(pickle.dumps(to_plain(fit_reconstruction(make_normal_samples(3, n_samples)))))
        for n_samples in (10_000, 40_000)
    ]
    assert sizes[1] < 1.02 * sizes[0] < 400_000
