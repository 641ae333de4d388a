"""LiNearN matches its published formula, and ranks outliers last."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import trapezoid
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

from massest import LiNearN
from tests.naive.density import compute_half_widths, count_in_containing_cube


def test_length_divisor_matches_the_published_formula():
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = LiNearN(n_estimators=20, n_centers=8, divisor="length", random_state=0).fit(X)
    X_encoded = model._encoder.encode(X).X_transposed.T
    cube_sets = [
        compute_half_widths(centers) for centers in model._cube_densities.partition.centers
    ]
    rows = np.flatnonzero(np.abs(X).max(axis=1) < 2)[:40]
    expected = []
    for x in X_encoded[rows]:
        counts, lengths = np.transpose(
            [count_in_containing_cube(x, cubes, X_encoded) for cubes in cube_sets]
        )
        # Each center is a row of X, and is not counted.
        expected.append(np.mean(np.maximum(counts - 1, 0) / (len(X) * lengths)))
    assert_allclose(np.exp(model.score_samples(X[rows])), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("distribution", ["normal", "lognormal"])
@pytest.mark.parametrize("n_features", [1, 2])
def test_volume_divisor_integrates_to_one(distribution, n_features):
    X = 30 * getattr(np.random.default_rng(0), distribution)(size=(2000, n_features))
    nodes = 30 * np.sinh(np.linspace(-5, 5, 400))
    grid = np.stack(np.meshgrid(*[nodes] * n_features), axis=-1)
    model = LiNearN(random_state=0).fit(X)
    integral = np.exp(model.score_samples(grid.reshape(-1, n_features))).reshape(grid.shape[:-1])
    for _ in range(n_features):
        integral = trapezoid(integral, nodes)
    assert integral == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("divisor", ["length", "volume"])
@pytest.mark.parametrize("n_features", [2, 20, 500])
def test_outliers_rank_last_even_if_the_cubes_are_empty(divisor, n_features):
    X = np.random.default_rng(0).normal(size=(1000, n_features))
    X[:20] *= (np.sqrt(n_features) + 3) / np.linalg.norm(X[:20], axis=1, keepdims=True)
    scores = LiNearN(divisor=divisor, random_state=0).fit(X).score_samples(X)
    assert roc_auc_score(np.arange(1000) >= 20, scores) > 0.97


def test_grid_search_selects_n_centers_without_labels():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 1500)
    ring = np.column_stack([np.sin(angles), np.cos(angles)])
    search = GridSearchCV(LiNearN(random_state=0), {"n_centers": [2, 64]}, cv=2).fit(ring)
    assert search.best_params_ == {"n_centers": 64}
