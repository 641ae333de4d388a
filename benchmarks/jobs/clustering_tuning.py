"""Unsupervised hyperparameter search for the clusterers, compared with their defaults."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import silhouette_score
from sklearn.model_selection import GridSearchCV, KFold, ParameterGrid

from benchmarks.clustering import compute_adjusted_rand_index, make_dbscan_settings
from benchmarks.datasets import load_array_suite
from benchmarks.report import Table
from massest.cluster import DEMassDBSCAN, LiNearNCluster, MassTER


def make_searches(X: np.ndarray) -> Iterator[tuple[str, Any, Any]]:
    """Yield (name, baseline estimator, parameter grid) for each search on X."""
    settings = [
        {key: [value] for key, value in setting.items()} for setting in make_dbscan_settings(X)
    ]
    yield "eps, min_samples; from eps=0.5", DEMassDBSCAN(0.5), settings
    yield 'the same and "auto"', DEMassDBSCAN(), [{"eps": ["auto"]}, *settings]
    yield 'min_samples; eps="auto"', DEMassDBSCAN(), {"min_samples": [5, 10, 20, 50]}
    eps_values = [
        "auto",
        *(setting["eps"][0] for setting in settings if setting["min_samples"] == [10]),
    ]
    yield 'eps; algorithm="demass"', DEMassDBSCAN(algorithm="demass"), {"eps": eps_values}
    yield "MassTER level", MassTER(random_state=0), {"level": [None, *range(1, 9)]}
    center_counts = [None, 8, 16, 32, 64, 128, 256]
    yield "LiNearNCluster n_centers", LiNearNCluster(random_state=0), {"n_centers": center_counts}


def compute_silhouette(X: np.ndarray, labels: np.ndarray) -> float:
    """Compute the silhouette score on at most 500 rows, or return -1 if it is undefined."""
    stride = len(X) // 500 + 1
    X = X[::stride]
    labels = labels[::stride]
    n_labels = len(np.unique(labels))
    return silhouette_score(X, labels) if 1 < n_labels < len(X) else -1


def evaluate_selection_methods(
    X: np.ndarray, y: np.ndarray, estimator: Any, grid: Any
) -> list[float]:
    """Return the adjusted Rand index of the setting that each selection method chooses.

    The order is: no search, ``score`` on all rows, ``score`` on 3 folds, silhouette, true labels.
    """
    models = [clone(estimator).set_params(**setting).fit(X) for setting in ParameterGrid(grid)]
    ari_values = np.array([compute_adjusted_rand_index(y, model.labels_) for model in models])
    splits = [[(np.arange(len(X)),) * 2], KFold(3, shuffle=True, random_state=0)]
    selected_indices = [
        GridSearchCV(estimator, grid, cv=cv, refit=False).fit(X).best_index_ for cv in splits
    ]
    selected_indices.append(np.argmax([compute_silhouette(X, model.labels_) for model in models]))
    return [
        compute_adjusted_rand_index(y, clone(estimator).fit_predict(X)),
        *ari_values[selected_indices],
        ari_values.max(),
    ]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the mean ARI of each search and selection method on the clustering suite."""
    results: dict[str, list[list[float]]] = {}
    for _, X, y in load_array_suite(data_directory, "clustering"):
        for name, estimator, grid in make_searches(X):
            results.setdefault(name, []).append(evaluate_selection_methods(X, y, estimator, grid))
    table = Table(
        "Mean adjusted Rand index on the clustering sets of the setting that each rule selects. "
        "``score`` is used by ``GridSearchCV`` on one split of all the rows, and on 3 shuffled "
        "folds. The silhouette, on at most 500 rows, is the usual unsupervised criterion. Half of "
        'the score is agreement with the modes that ``eps="auto"`` finds, so it favors that '
        "setting; its form was chosen on these sets.",
        ["search", "default", "score, one split", "score, folds", "silhouette", "true labels"],
    )
    for name, rows in results.items():
        table.add_row(name, *np.mean(rows, axis=0))
    yield table
