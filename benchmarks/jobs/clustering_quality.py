"""Clustering quality, and agreement of DEMassDBSCAN with scikit-learn for a numeric eps."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import clone
from sklearn.cluster import DBSCAN, HDBSCAN
from sklearn.datasets import load_digits, load_wine, make_classification, make_swiss_roll
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from benchmarks.clustering import (
    PUBLISHED_METHODS,
    compute_adjusted_rand_index,
    make_dbscan_settings,
    make_noisy_shapes,
)
from benchmarks.datasets import load_array_suite
from benchmarks.report import Table
from massest.cluster import DEMassDBSCAN

METHODS = {
    "DEMassDBSCAN": DEMassDBSCAN(),
    **PUBLISHED_METHODS,
    "HDBSCAN, min_cluster_size=15": HDBSCAN(15, copy=True),
    "HDBSCAN": HDBSCAN(copy=True),
    "DBSCAN, standardized": make_pipeline(StandardScaler(), DBSCAN()),
}


def make_other_datasets() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (X, labels from 1) for real and generated datasets outside the clustering suite."""
    digits = load_digits()
    wine = load_wine()
    yield digits.data, digits.target + 1
    yield scale(wine.data), wine.target + 1
    for seed, n_columns in enumerate([3, 5, 8, 12, 20, 40]):
        options = {"n_redundant": 0, "n_clusters_per_class": 1, "flip_y": 0, "random_state": seed}
        X, y = make_classification(
            3000, n_columns, n_informative=n_columns, n_classes=6, class_sep=3, **options
        )
        yield X, y + 1
        rng = np.random.default_rng(seed)
        y = rng.choice(5, 3000, p=[0.45, 0.25, 0.15, 0.1, 0.05])
        centers = rng.normal(0, 12, (5, n_columns))
        scales = rng.uniform(0.3, 2, (5, 1))
        yield centers[y] + scales[y] * rng.standard_t(4, (3000, n_columns)), y + 1
    X, angle = make_swiss_roll(5000, noise=0.2, random_state=0)
    is_kept = np.abs(angle % np.pi - np.pi / 2) < 1.35
    yield X[is_kept], (angle[is_kept] // np.pi).astype(int)


def compare_with_dbscan(X: np.ndarray, y: np.ndarray) -> tuple[float, int]:
    """Return DBSCAN's best ARI over 24 settings, and at how many DEMassDBSCAN equals it."""
    best_ari = 0.0
    n_equal = 0
    for setting in make_dbscan_settings(X):
        model = DEMassDBSCAN(**setting).fit(X)
        reference = DBSCAN(**setting).fit(X)
        best_ari = max(best_ari, compute_adjusted_rand_index(y, reference.labels_))
        attribute_names = ("labels_", "core_sample_indices_")
        if all(
            np.array_equal(getattr(model, name), getattr(reference, name))
            for name in attribute_names
        ):
            n_equal += 1
    return best_ari, n_equal


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the mean ARI of each method, the agreement counts, and the noisy-shape results."""
    suite = [(X, y) for _, X, y in load_array_suite(data_directory, "clustering")]
    other_datasets = list(make_other_datasets())
    datasets = suite + other_datasets
    is_low_dimensional = np.array([X.shape[1] <= 3 for X, _ in suite])
    n_low = is_low_dimensional.sum()
    table = Table(
        f"Mean adjusted Rand index with default parameters on the {len(suite)} clustering sets, "
        "over the rows that are not true noise; each row called noise is a cluster of its own. "
        "The last row is chosen with the true labels, which a user does not have. Our defaults "
        f"were chosen on this suite, so the last column has {len(other_datasets)} other sets: "
        "digits, wine, a cut Swiss roll, and correlated or heavy-tailed clusters in 3 to 40 "
        "columns.",
        ["method", "suite", f"2-3 columns ({n_low})", f"more ({len(suite) - n_low})", "other sets"],
    )
    ari_by_method = {
        name: [compute_adjusted_rand_index(y, clone(method).fit_predict(X)) for X, y in datasets]
        for name, method in METHODS.items()
    }
    best_ari, n_equal = np.transpose([compare_with_dbscan(X, y) for X, y in datasets])
    for name, ari_values in (ari_by_method | {"DBSCAN, best of 24 settings": best_ari}).items():
        suite_ari, other_ari = np.split(np.array(ari_values), [len(suite)])
        table.add_row(
            name,
            suite_ari.mean(),
            suite_ari[is_low_dimensional].mean(),
            suite_ari[~is_low_dimensional].mean(),
            other_ari.mean(),
        )
    yield table

    table = Table(
        "Fits with a numeric eps whose ``labels_`` and ``core_sample_indices_`` equal "
        "scikit-learn's, at those 24 settings.",
        ["sets", "fits", "equal"],
    )
    for name, counts in zip(["suite", "other sets"], np.split(n_equal, [len(suite)]), strict=True):
        table.add_row(name, 24 * len(counts), int(counts.sum()))
    yield table
    yield benchmark_published_methods()


def benchmark_published_methods() -> Table:
    """Tabulate the ARI and the noise recall of the published methods on noisy shapes."""
    table = Table(
        "The published methods on shapes of 5,000 rows plus 5% uniform noise; mean of 5 draws. "
        "Each cell is the index, then the fraction called noise of the noise rows that lie clear "
        "of the shapes (by 4% of the range).",
        ["method", "rings", "moons", "blobs"],
    )
    for name, method in PUBLISHED_METHODS.items():
        results = []
        shapes = (shape for seed in range(10, 15) for shape in make_noisy_shapes(5000, seed))
        for _, X, y in shapes:
            labels = clone(method).fit_predict(X)
            is_isolated = KDTree(X[y > 0]).query(X)[0] > 0.04 * np.ptp(X)
            results.append(
                [compute_adjusted_rand_index(y, labels), np.mean(labels[is_isolated] < 0)]
            )
        means = np.reshape(results, (5, 3, 2)).mean(axis=0)
        table.add_row(name, *(f"{ari:.3f}, {noise_recall:.0%}" for ari, noise_recall in means))
    return table
