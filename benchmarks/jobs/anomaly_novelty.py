"""Novelty detection: train on normal rows only, and rank the other rows."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import load_anomaly_suite, sample_dataset_rows
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest import MassAnomalyDetector

N_SEEDS = 3
N_TIMED_ROWS = 100_000


def score_with_massest(X_train: np.ndarray, X_test: np.ndarray, seed: int = 0) -> np.ndarray:
    """Fit MassAnomalyDetector(novelty=True) on X_train, and score X_test."""
    return MassAnomalyDetector(novelty=True, random_state=seed).fit(X_train).score_samples(X_test)


def score_with_knn(X_train: np.ndarray, X_test: np.ndarray, seed: int = 0) -> np.ndarray:
    """Score X_test by minus the mean standardized distance to 5 neighbors in X_train."""
    scaler = StandardScaler().fit(X_train)
    search = NearestNeighbors(n_neighbors=5).fit(scaler.transform(X_train))
    return -search.kneighbors(scaler.transform(X_test))[0].mean(axis=1)


def score_with_isolation_forest(
    X_train: np.ndarray, X_test: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Fit IsolationForest on X_train, and score X_test."""
    return IsolationForest(random_state=seed).fit(X_train).score_samples(X_test)


DETECTORS = {
    "``novelty=True``": score_with_massest,
    "5 neighbors": score_with_knn,
    "IsolationForest": score_with_isolation_forest,
}


def benchmark_quality(data_directory: Path) -> Table:
    """Tabulate each detector's mean ROC-AUC and average precision on the anomaly suite."""
    results: dict[str, list] = {name: [] for name in DETECTORS}
    datasets = list(load_anomaly_suite(data_directory))
    for _, X, y in datasets:
        for seed in range(N_SEEDS):
            normal_indices = np.random.default_rng(seed).permutation(np.flatnonzero(y == 0))
            is_train = np.isin(np.arange(len(y)), normal_indices[: len(normal_indices) // 2])
            for name, score_rows in DETECTORS.items():
                scores = -score_rows(X[is_train], X[~is_train], seed)
                y_test = y[~is_train]
                results[name].append(
                    [roc_auc_score(y_test, scores), average_precision_score(y_test, scores)]
                )
    table = Table(
        "Fit on a random half of the normal rows and score all others: the mean over "
        f"{len(datasets)} ADBench sets, capped at 10,000 rows, and {N_SEEDS} splits. The "
        "neighbors' score is their mean distance, on standardized columns.",
        ["detector", "ROC-AUC", "average precision"],
    )
    for name, metrics in results.items():
        table.add_row(name, *np.mean(metrics, axis=0))
    return table


def benchmark_speed(data_directory: Path) -> Table:
    """Tabulate the time to fit and score, for massest and k-nearest neighbors."""
    table = Table(
        f"Fit on {N_TIMED_ROWS:,} rows and score as many others, on one thread.",
        ["set", "columns", "``novelty=True``", "5 neighbors", "speed-up"],
    )
    for name in ("http", "donors", "celeba"):
        halves = np.split(sample_dataset_rows(data_directory, name, 2 * N_TIMED_ROWS), 2)
        our_time = measure_best_time(partial(score_with_massest, *halves))
        peer_time = measure_best_time(partial(score_with_knn, *halves), is_warm=True)
        table.add_row(
            name,
            halves[0].shape[1],
            format_duration(our_time),
            format_duration(peer_time),
            format_speedup(our_time, peer_time),
        )
    return table


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the tables of ranking quality and of speed."""
    yield benchmark_quality(data_directory)
    yield benchmark_speed(data_directory)
