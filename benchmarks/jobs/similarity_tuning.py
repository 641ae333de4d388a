"""Unsupervised hyperparameter search for the similarity estimators."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid, train_test_split

from benchmarks.clustering import compute_adjusted_rand_index
from benchmarks.datasets import load_array_suite, load_classification_suite
from benchmarks.report import Table
from massest import MBSCAN, MassDissimilarity, MassRetriever

MAX_SAMPLES_VALUES = [2, 8, 32, 256]
N_QUERIES = 150
N_NEAREST = 5


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the quality of the default, selected, mean and best setting of each estimator."""
    table = Table(
        "Settings selected by ``score``, without labels, and evaluated with them. For the first "
        "two: both measures with four values of max_samples, evaluated by the fraction of a "
        "held-out row's five nearest rows that are of its class, on the 12 classification tables. "
        "For MBSCAN: eight values of eps, evaluated by the adjusted Rand index on the clustering "
        "sets of at most 3,200 rows. The default is among the choices.",
        ["estimator", "default", "selected", "mean of the choices", "best of them"],
    )
    grids = {
        MassDissimilarity: {"measure": ["mass", "isolation"], "max_samples": MAX_SAMPLES_VALUES},
        MassRetriever: {
            "measure": ["relative-mass", "path-length"],
            "max_samples": MAX_SAMPLES_VALUES,
        },
        MBSCAN: {"eps": [0.03, 0.06, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4]},
    }
    clustering_datasets = [
        (X, y) for _, X, y in load_array_suite(data_directory, "clustering") if len(X) <= 3200
    ]
    classification_datasets = [
        (X, y.to_numpy()) for _, X, y in load_classification_suite(data_directory)
    ]
    for estimator_class, grid in grids.items():
        evaluate, datasets = (
            (evaluate_clustering, clustering_datasets)
            if estimator_class is MBSCAN
            else (evaluate_neighbors, classification_datasets)
        )
        models = [
            estimator_class(random_state=0, **params) for params in [{}, *ParameterGrid(grid)]
        ]
        results = []
        for X, y in datasets:
            scores, quality = np.transpose([evaluate(clone(model), X, y) for model in models])
            results.append([quality[0], quality[scores.argmax()], quality.mean(), quality.max()])
        table.add_row(estimator_class.__name__, *np.mean(results, axis=0))
    yield table


def evaluate_neighbors(model: Any, X: Any, y: np.ndarray) -> tuple[float, float]:
    """Return model.score on a test split, and the class precision of the nearest rows."""
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=1 / 3, random_state=0)
    queries = X_test[:N_QUERIES]
    if isinstance(model.fit(X_train), MassRetriever):
        nearest = [model.query(queries[i : i + 1], k=N_NEAREST)[1] for i in range(len(queries))]
    else:
        nearest = model.transform(queries).argsort(axis=1, kind="stable")[:, :N_NEAREST]
    return model.score(X_test), np.mean(y_train[nearest] == y_test[:N_QUERIES, None])


def evaluate_clustering(model: MBSCAN, X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Fit model on X, and return its unsupervised score and its adjusted Rand index."""
    labels = model.fit_predict(X)
    return model.score(X), compute_adjusted_rand_index(y, labels)
