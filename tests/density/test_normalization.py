"""DEMassDensity has a total probability of 1 for any column types and missing rates."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import trapezoid

from massest import DEMassDensity
from tests.density.datasets import DISTRIBUTIONS, fit_density, make_integration_nodes, make_samples

N_SAMPLES = 1500
SECONDS_PER_DAY = 86_400


class Column(NamedTuple):
    """Training values, and the nodes and weights of a quadrature rule over their domain."""

    values: pd.Series
    nodes: pd.Series
    weights: np.ndarray


def make_discrete_column(latent, domain, resolution=1):
    """Map standard normal values to ``domain``, whose entries are ``resolution`` apart."""
    domain = pd.Series(domain)
    indices = stats.binom(len(domain) - 1, 0.5).ppf(stats.norm.cdf(latent)).astype(int)
    values = domain[indices].reset_index(drop=True)
    return Column(values, domain, np.full(len(domain), resolution))


def make_continuous_column(latent, transform):
    """Apply the increasing function ``transform``, and integrate by the midpoint rule."""
    edges = transform(np.linspace(-4.5, 4.5, 61))
    return Column(
        pd.Series(transform(latent)), pd.Series((edges[1:] + edges[:-1]) / 2), np.diff(edges)
    )


COLUMN_TYPES = {
    "normal": lambda latent: make_continuous_column(latent, lambda z: 50 + 7 * z),
    "lognormal": lambda latent: make_continuous_column(latent, np.exp),
    "uniform": lambda latent: make_continuous_column(latent, stats.norm.cdf),
    "integer": lambda latent: make_discrete_column(latent, pd.array(range(11), dtype="Int64")),
    "decimal": lambda latent: make_discrete_column(latent, np.arange(20, 50) / 10, 0.1),
    "boolean": lambda latent: make_discrete_column(latent, pd.array([False, True])),
    "text": lambda latent: make_discrete_column(latent, list("abcde")),
    "date": lambda latent: make_discrete_column(
        latent, pd.date_range("2024-01-01", periods=14), SECONDS_PER_DAY
    ),
    "duration": lambda latent: make_discrete_column(latent, pd.to_timedelta(range(9), "min"), 60),
    "constant": lambda latent: make_discrete_column(latent, [2.5]),
}


def integrate_density(model, columns):
    """Apply the product of the columns' quadrature rules to the density."""
    grid = np.indices([len(column.nodes) for column in columns]).reshape(len(columns), -1)
    nodes = {}
    weights = 1.0
    for position, (column, indices) in enumerate(zip(columns, grid, strict=True)):
        nodes[position] = column.nodes.array[indices]
        weights = weights * column.weights[indices]
    return np.exp(model.score_samples(pd.DataFrame(nodes))) @ weights


@pytest.mark.parametrize("missing_rate", [0, 0.05, 0.4])
@pytest.mark.parametrize(("seed", "column_type"), list(enumerate(COLUMN_TYPES)))
def test_total_probability_is_one_with_random_other_columns(seed, column_type, missing_rate):
    rng = np.random.default_rng([seed, round(100 * missing_rate)])
    column_types = [column_type, *rng.choice(list(COLUMN_TYPES), rng.integers(1, 3))]
    correlation = rng.uniform(0, 0.7)
    common_factor = np.sqrt(correlation) * rng.normal(size=N_SAMPLES)
    columns = [
        COLUMN_TYPES[name](common_factor + np.sqrt(1 - correlation) * rng.normal(size=N_SAMPLES))
        for name in column_types
    ]
    X = pd.DataFrame(dict(enumerate(column.values for column in columns)))
    X = X.mask(rng.random(X.shape) < missing_rate)
    model = DEMassDensity(n_estimators=12, random_state=seed).fit(X)
    assert integrate_density(model, columns) == pytest.approx(1, abs=0.1), column_types


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("distribution", "quantiles"),
    [
        (stats.uniform(-3, 10), [0, 0.001, 0.01, 0.99, 0.999, 1]),
        (stats.expon(scale=20), [0, 0.001, 0.01]),
        (stats.halfnorm(5), [0, 0.001, 0.01]),
    ],
    ids=["uniform", "exponential", "half-normal"],
)
def test_density_is_accurate_at_the_bounds_of_the_support(distribution, quantiles, seed):
    X = distribution.rvs((5000, 1), random_state=seed)
    model = DEMassDensity(n_estimators=12, random_state=0).fit(X)
    queries = distribution.ppf(quantiles)
    density = np.exp(model.score_samples(queries[:, None]))
    assert_allclose(density, distribution.pdf(queries), rtol=0.3)


@pytest.mark.parametrize("algorithm", ["adaptive", "demass"])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("n_features", [1, 2])
def test_numeric_density_integrates_to_one(algorithm, distribution, n_features):
    X = make_samples(distribution, 2000, n_features)
    all_nodes = [make_integration_nodes(values, 5000 if n_features == 1 else 400) for values in X.T]
    grid = np.stack(np.meshgrid(*all_nodes, indexing="ij"), axis=-1)
    model = fit_density(X, algorithm, n_estimators=12)
    integral = np.exp(model.score_samples(grid.reshape(-1, n_features))).reshape(grid.shape[:-1])
    for nodes in reversed(all_nodes):
        integral = trapezoid(integral, nodes)
    assert integral == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("n_samples", [2, 3, 5, 30])
def test_density_of_a_tiny_sample_integrates_to_one(n_samples):
    model = fit_density(make_samples("normal", n_samples, 1))
    nodes = 50 + np.sinh(np.linspace(-300, 300, 300_001))
    density = np.exp(model.score_samples(nodes[:, None]))
    assert trapezoid(density, nodes) == pytest.approx(1, abs=0.01)
