"""Synthetic data sets for the density tests."""

import numpy as np

from massest import DEMassDensity

DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(50, 7, size),
    "lognormal": lambda rng, size: rng.lognormal(size=size),
    "uniform": lambda rng, size: rng.random(size) / 1000,
    "bimodal": lambda rng, size: rng.normal(size=size) + 8 * (rng.random((size[0], 1)) < 0.3),
    "counts": lambda rng, size: rng.poisson(4, size).cumsum(axis=1).astype(float),
    "curved": lambda rng, size: rng.normal(size=size).cumsum(axis=1) ** np.arange(1, size[1] + 1),
}


def make_samples(distribution, n_samples, n_features, seed=0):
    return DISTRIBUTIONS[distribution](np.random.default_rng(seed), (n_samples, n_features))


def fit_density(X, algorithm="adaptive", **parameters):
    return DEMassDensity(algorithm, random_state=0, **parameters).fit(X)


def make_integration_nodes(values, n_nodes):
    """Return sorted nodes that are densest where ``values`` are, and extend far beyond them."""
    distances = np.ptp(values) * np.geomspace(1e-10, 100, n_nodes // 4)
    equidistant = np.linspace(values.min(), values.max(), n_nodes // 2)
    quantiles = np.quantile(values, np.linspace(0, 1, n_nodes // 2))
    outside = np.append(values.min() - distances, values.max() + distances)
    return np.unique(np.hstack([equidistant, quantiles, outside]))
