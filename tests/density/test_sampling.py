"""DEMassDensity.sample follows the fitted density, and respects each column's support."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import cumulative_trapezoid

from massest import DEMassDensity
from tests.density.datasets import fit_density, make_integration_nodes, make_samples

ALGORITHMS = pytest.mark.parametrize("algorithm", ["adaptive", "demass"])


@ALGORITHMS
@pytest.mark.parametrize("distribution", ["lognormal", "bimodal"])
def test_samples_follow_the_fitted_cdf(algorithm, distribution):
    X = make_samples(distribution, 2000, 1)
    model = fit_density(X, algorithm)
    nodes = make_integration_nodes(X[:, 0], 20_000)
    cdf = cumulative_trapezoid(np.exp(model.score_samples(nodes[:, None])), nodes, initial=0)
    samples = model.sample(20_000, random_state=0)[:, 0]
    assert stats.kstest(samples, lambda x: np.interp(x, nodes, cdf)).statistic < 0.015


# Smoothing weakens the rank correlations of the curved data by up to 0.08 at this sample size.
@pytest.mark.parametrize(("distribution", "tolerance"), [("bimodal", 0.05), ("curved", 0.1)])
def test_multivariate_samples_are_consistent_with_scores(distribution, tolerance):
    """Over draws from a normalized density f, the mean of g / f is 1 for any density g."""
    X = make_samples(distribution, 2000, 4)
    model = fit_density(X)
    other_model = DEMassDensity(random_state=1).fit(X)
    samples = model.sample(50_000, random_state=0)
    ratios = np.exp(other_model.score_samples(samples) - model.score_samples(samples))
    assert ratios.mean() == pytest.approx(1, abs=0.03)
    expected = stats.spearmanr(X).statistic
    assert_allclose(stats.spearmanr(samples).statistic, expected, atol=tolerance)


def test_samples_of_a_binary_column_are_binary():
    X = np.random.default_rng(0).random((300, 2)).round() * [1, 7]
    assert set(fit_density(X).sample(100_000, random_state=0)[:, 0]) == {0, 1}


def test_samples_reproduce_frequent_values():
    rng = np.random.default_rng(0)
    amounts = (rng.random(20_000) < 0.3) * rng.lognormal(3, 1, 20_000).round(2)
    statuses = rng.choice([200, 201, 204, 404, 500], 20_000, p=[0.75, 0.1, 0.08, 0.04, 0.03])
    samples = fit_density(np.column_stack([amounts, statuses])).sample(20_000, random_state=0)
    assert np.mean(samples[:, 0] == 0) == pytest.approx(0.7, abs=0.03)
    assert np.mean(samples[:, 1] == 200) == pytest.approx(0.75, abs=0.03)
    assert np.mean(samples[:, 1] == 404) == pytest.approx(0.04, abs=0.01)


@pytest.mark.parametrize("frequency", [0.015, 0.03, 0.1])
def test_frequent_value_inside_a_continuous_column_keeps_its_frequency(frequency):
    X = np.random.default_rng(0).normal(size=(5000, 2))
    X[: int(5000 * frequency), 0] = 0.1
    samples = fit_density(X).sample(20_000, random_state=0)
    assert np.mean(samples[:, 0] == 0.1) == pytest.approx(frequency, rel=0.2)


@ALGORITHMS
def test_every_slice_of_a_long_sample_is_representative(algorithm):
    X = make_samples("bimodal", 2000, 2)
    samples = fit_density(X, algorithm).sample(300_000, random_state=0)
    assert len(np.unique(samples[:, 0])) > 0.999 * len(samples)
    upper_mode_fractions = np.mean(samples[:, 0].reshape(100, -1) > 4, axis=1)
    assert_allclose(upper_mode_fractions, np.mean(X[:, 0] > 4), atol=0.04)


@ALGORITHMS
def test_samples_keep_the_range_sign_and_lattice_of_each_column(algorithm):
    rng = np.random.default_rng(0)
    positive = rng.lognormal(3, 2, 1000)
    negative = -positive * rng.random(1000)
    strided = 5 * rng.poisson(positive) + 2
    with_point_mass = np.where(positive < 10, 0.3, rng.normal(size=1000))
    X = np.column_stack([positive, negative, positive.round(2), strided, with_point_mass])
    samples = fit_density(X, algorithm).sample(50_000, random_state=0)
    exceedances = np.abs(samples - samples.clip(X.min(axis=0), X.max(axis=0)))
    assert (exceedances <= 0.1001 * np.ptp(X, axis=0)).all()
    assert samples[:, 0].min() > 0 > samples[:, 1].max()
    assert_array_equal(samples[:, 2], samples[:, 2].round(2))
    assert set(samples[:, 3] % 5) == {2}
    if algorithm == "adaptive":
        assert np.mean(samples[:, 4] == 0.3) == pytest.approx(np.mean(positive < 10), abs=0.03)
