"""Accuracy of the density estimators, compared with kernel and neighbor estimators."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.integrate import trapezoid
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from benchmarks.datasets import load_array_suite, load_arrays
from benchmarks.report import Table
from massest import DEMassDensity, LiNearN

REAL_DATASETS = "http", "smtp", "skin", "magic.gamma", "PageBlocks", "Wilt", "thyroid", "pendigits"
N_ROWS = 5000
TOLERANCE = 0.05
BANDWIDTHS = np.geomspace(0.01, 1, 12)
NamedSplit = tuple[str, np.ndarray, np.ndarray]


class BimodalDistribution:
    """A mixture of two normal components, eight standard deviations apart in every column."""

    def rvs(self, size: tuple[int, int], random_state: np.random.Generator) -> np.ndarray:
        """Draw samples, with the signature of a frozen scipy.stats distribution."""
        return random_state.normal(size=size) + 8 * (random_state.random((size[0], 1)) < 0.3)

    def compute_log_density(self, X: np.ndarray) -> np.ndarray:
        """Return the joint log density of each row of X."""
        component_log_densities = [
            np.log(weight) + stats.norm(mean).logpdf(X).sum(axis=1)
            for weight, mean in ((0.7, 0), (0.3, 8))
        ]
        return np.logaddexp(*component_log_densities)


DISTRIBUTIONS = {
    "normal": stats.norm(),
    "log-normal": stats.lognorm(1),
    "bimodal": BimodalDistribution(),
}


def sample_distribution(
    name: str, n_rows: int, n_columns: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Sample rows from DISTRIBUTIONS[name], and return them with their true log density."""
    distribution = DISTRIBUTIONS[name]
    X = distribution.rvs(size=(n_rows, n_columns), random_state=np.random.default_rng(seed))
    if isinstance(distribution, BimodalDistribution):
        return X, distribution.compute_log_density(X)
    return X, distribution.logpdf(X).sum(axis=1)


def preprocess_and_split(name: str, X: np.ndarray, is_real: bool = True) -> NamedSplit:
    """Subsample and standardize X, and return (name, X_train, X_test) with 20% for testing.

    Constant columns are dropped. If is_real, each column is dequantized with uniform noise as wide
    as the median difference between its distinct values.
    """
    rng = np.random.default_rng(0)
    X = rng.permutation(X)[:N_ROWS]
    X = X[:, np.ptp(X, axis=0) > 0]
    if is_real:
        resolutions = [np.median(np.diff(np.unique(column))) for column in X.T]
        X = X + resolutions * rng.uniform(-0.5, 0.5, X.shape)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return name, X[len(X) // 5 :], X[: len(X) // 5]


def make_density_splits(data_directory: Path) -> Iterator[NamedSplit]:
    """Yield (name, X_train, X_test) for six generated and eight real datasets."""
    for name in ("normal", "log-normal"):
        for n_columns in (1, 2, 5):
            yield preprocess_and_split(
                name, sample_distribution(name, N_ROWS, n_columns)[0], is_real=False
            )
    for name in REAL_DATASETS:
        yield preprocess_and_split(name, load_arrays(data_directory, "anomaly", name)[0])


def compute_kde_log_densities(X_train: np.ndarray, X_test: np.ndarray) -> list[np.ndarray]:
    """Return the exact Gaussian KDE log density (Eqn 9) of X_test for each of BANDWIDTHS."""
    squared_distances = cdist(X_test, X_train, "sqeuclidean")
    return [
        logsumexp(squared_distances / (-2 * bandwidth**2), axis=1)
        - np.log(len(X_train))
        - X_train.shape[1] * np.log(bandwidth * np.sqrt(2 * np.pi))
        for bandwidth in BANDWIDTHS
    ]


def compute_log_likelihoods(X_train: np.ndarray, X_test: np.ndarray) -> tuple[float, float]:
    """Return the mean test log-likelihood of DEMassDensity and of the best KDE."""
    our_score = DEMassDensity(random_state=0).fit(X_train).score(X_test) / len(X_test)
    return our_score, max(map(np.mean, compute_kde_log_densities(X_train, X_test)))


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the tables of log-likelihood, rank correlation and convergence."""
    table = Table(
        "Mean held-out log-likelihood on standardized tables of at most 5,000 rows, a fifth held "
        "out. Real columns first get uniform noise of one median spacing. The exact Gaussian KDE "
        "has the best of 12 bandwidths, chosen on the held-out rows. The largest differences are "
        "on skewed tables or those with point masses, which no single bandwidth suits.",
        ["table", "columns", "DEMassDensity", "best KDE", "difference"],
    )
    differences = []
    for name, X_train, X_test in make_density_splits(data_directory):
        our_score, kde_score = compute_log_likelihoods(X_train, X_test)
        table.add_row(name, X_train.shape[1], our_score, kde_score, our_score - kde_score)
        differences.append(our_score - kde_score)
    n_close = np.sum(np.array(differences) > -TOLERANCE)
    table.add_row("within 0.05, or above", "", "", "", f"{n_close} of {len(differences)}")
    yield table
    yield benchmark_other_datasets(data_directory)
    yield benchmark_rank_correlation()
    yield benchmark_convergence()


def benchmark_other_datasets(data_directory: Path) -> Table:
    """Summarize the log-likelihood difference from KDE on the rest of two suites."""
    table = Table(
        "The same comparison on every other table of two suites. KDE wins on vowels, and on small "
        "tables of round clusters and thin curves: smooth kernels fit a few hundred such rows "
        "better than boxes do.",
        ["suite", "tables", "within 0.05, or above", "median difference", "worst"],
    )
    for suite in ("anomaly", "clustering"):
        splits = (
            preprocess_and_split(name, X)
            for name, X, _ in load_array_suite(data_directory, suite)
            if name not in REAL_DATASETS
        )
        differences = {
            name: np.subtract(*compute_log_likelihoods(X_train, X_test))
            for name, X_train, X_test in splits
        }
        values = np.array(list(differences.values()))
        worst_name = min(differences, key=differences.get)
        n_close = np.sum(values > -TOLERANCE)
        table.add_row(
            suite,
            len(values),
            n_close,
            np.median(values),
            f"{differences[worst_name]:.2f} ({worst_name})",
        )
    return table


def benchmark_rank_correlation() -> Table:
    """Tabulate each estimator's Spearman correlation with the true density."""
    table = Table(
        "Spearman correlation with the true density at 1,000 new rows, from 4,000 training rows. "
        "Eqns 9 to 12 are KDE, k nearest neighbors, their mean distance, and the ε-neighborhood; "
        "each has the best of 12 settings, chosen with the truth. Eqns 7 and 8 are the published "
        "forms of massest's two estimators, which are not tuned. Round neighborhoods with such a "
        "setting win where the clusters are round.",
        [
            "distribution",
            "columns",
            "DEMassDensity",
            "Eqn 7",
            "LiNearN",
            "Eqn 8",
            *(f"Eqn {n}" for n in range(9, 13)),
        ],
    )
    models = DEMassDensity(), DEMassDensity("demass"), LiNearN(), LiNearN(divisor="length")
    neighbor_counts = np.geomspace(2, 1000, 12).astype(int)
    for name in DISTRIBUTIONS:
        for n_columns in (2, 5):
            X_train = sample_distribution(name, 4000, n_columns)[0]
            X_test, true_log_density = sample_distribution(name, 1000, n_columns, 1)
            distances = np.sort(cdist(X_test, X_train))
            candidates_by_method = [
                *(
                    [model.set_params(random_state=0).fit(X_train).score_samples(X_test)]
                    for model in models
                ),
                compute_kde_log_densities(X_train, X_test),
                [-distances[:, k - 1] for k in neighbor_counts],
                [-distances[:, :k].sum(axis=1) for k in neighbor_counts],
                [
                    np.sum(distances <= radius, axis=1)
                    for radius in np.median(distances[:, neighbor_counts], 0)
                ],
            ]
            best_correlations = (
                max(stats.spearmanr(true_log_density, scores)[0] for scores in candidates)
                for candidates in candidates_by_method
            )
            table.add_row(name, n_columns, *best_correlations)
    return table


def benchmark_convergence() -> Table:
    """Tabulate the KL divergence by training size, and the integral of the density."""
    row_counts = 100, 1000, 10_000, 100_000
    table = Table(
        "DEMassDensity's Kullback-Leibler divergence from a known density, in nats, by the number "
        "of training rows; and its integral from 10,000 rows, by the trapezoid rule. By default "
        "at most 32,768 rows are used.",
        ["distribution", "columns", *(f"{size:,}" for size in row_counts), "integral"],
    )
    for name in DISTRIBUTIONS:
        for n_columns in (1, 2):
            X_test, true_log_density = sample_distribution(name, 100_000, n_columns, seed=1)
            models = [
                DEMassDensity(random_state=0).fit(sample_distribution(name, n, n_columns)[0])
                for n in row_counts
            ]
            divergences = [
                f"{np.mean(true_log_density - model.score_samples(X_test)):.4f}" for model in models
            ]
            coordinates = np.sinh(np.linspace(-7, 7, 2000))
            grid = np.stack(np.meshgrid(*[coordinates] * n_columns), axis=-1)
            density = np.exp(models[2].score_samples(grid.reshape(-1, n_columns)))
            density = density.reshape(grid.shape[:-1])
            for _ in range(n_columns):
                density = trapezoid(density, coordinates)
            table.add_row(name, n_columns, *divergences, float(density))
    return table
