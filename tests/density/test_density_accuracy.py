"""DEMassDensity converges to the true density, and is robust to duplicates and sentinels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import trapezoid
from sklearn.model_selection import GridSearchCV

from massest import DEMassDensity
from tests.density.datasets import fit_density, make_samples


def test_kl_divergence_decreases_with_the_sample_size():
    X_test = make_samples("bimodal", 5000, 2, seed=1)
    first_mode, second_mode = (stats.norm(mean).pdf(X_test).prod(axis=1) for mean in (0, 8))
    expected = np.log(0.7 * first_mode + 0.3 * second_mode)
    models = [fit_density(make_samples("bimodal", size, 2)) for size in (200, 2000, 20_000)]
    small, medium, large = (np.mean(expected - model.score_samples(X_test)) for model in models)
    assert 0 < large < medium / 2 < small / 4
    assert large < 0.03


@pytest.mark.parametrize(
    ("n_samples", "n_features", "correlation", "max_divergence"),
    [(3000, 10, 0.95, 0.15), (100, 200, 0, 15)],
)
def test_correlations_are_learned_without_overfitting(
    n_samples, n_features, correlation, max_divergence
):
    covariance = correlation + (1 - correlation) * np.eye(n_features)
    distribution = stats.multivariate_normal(cov=covariance, seed=0)
    X_test = distribution.rvs(2000)
    model = fit_density(distribution.rvs(n_samples))
    assert np.mean(distribution.logpdf(X_test) - model.score_samples(X_test)) < max_divergence


def test_importance_weights_give_the_target_density():
    target = stats.norm(50, 7)
    X = 2 * make_samples("normal", 8000, 2) - 50
    X_test = make_samples("normal", 2000, 2, seed=1)
    weights = np.exp((target.logpdf(X) - stats.norm(50, 14).logpdf(X)).sum(axis=1))
    model = DEMassDensity(random_state=0).fit(X, sample_weight=weights)
    assert np.mean(target.logpdf(X_test).sum(axis=1) - model.score_samples(X_test)) < 0.03


def test_frequency_weights_give_the_probabilities_of_a_contingency_table():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    counts = np.array([6000, 500, 500, 3000])
    model = DEMassDensity(random_state=0).fit(X, sample_weight=counts)
    assert_allclose(np.exp(model.score_samples(X)), counts / counts.sum(), atol=0.03)


def test_duplicated_rows_do_not_cause_overfitting():
    X = make_samples("curved", 500, 2)
    X_test = make_samples("curved", 2000, 2, seed=1)
    expected = fit_density(X).score_samples(X_test).mean()
    assert fit_density(X.repeat(20, axis=0)).score_samples(X_test).mean() > expected - 0.1


def test_duplicated_integer_rows_do_not_cause_overfitting():
    X, X_test = np.split(np.random.default_rng(0).normal(0, 30, (5200, 3)).round(), [200])
    expected = fit_density(X).score_samples(X_test).mean()
    assert fit_density(X.repeat(10, axis=0)).score_samples(X_test).mean() > expected - 0.3


def test_grid_search_selects_smoothing_without_labels():
    X = make_samples("curved", 1500, 2)
    search = GridSearchCV(DEMassDensity(random_state=0), {"smoothing": [1e-3, 3, 1e5]}, cv=3).fit(X)
    assert search.best_params_ == {"smoothing": 3}
    assert search.score(X) == pytest.approx(search.score_samples(X).sum())


@pytest.mark.parametrize("sentinel", [-999, 6])
def test_repeated_outlier_has_low_density(sentinel):
    X = np.random.default_rng(0).normal(size=(20_000, 4))
    X[:100, 0] = sentinel
    scores = fit_density(X).score_samples(X)
    assert np.median(scores[:100]) < np.quantile(scores[100:], 0.1)


@pytest.mark.parametrize("seed", range(3))
def test_far_tail_of_skewed_data_has_negligible_probability(seed):
    X = make_samples("lognormal", 300, 1, seed)
    nodes = X.max() * np.geomspace(100, 1e200, 20_000)
    assert trapezoid(np.exp(fit_density(X).score_samples(nodes[:, None])), nodes) < 1e-5


def test_value_in_two_of_many_rows_gets_its_probability():
    X = np.column_stack([make_samples("normal", 30_000, 1), np.arange(30_000) < 2])
    expected = stats.norm(0, 7).logpdf(0) + np.log([1, 2 / 30_000])
    assert fit_density(X).score_samples([[50, 0], [50, 1]]) == pytest.approx(expected, abs=2)
