"""Unsupervised hyperparameter search for the anomaly detectors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, ParameterGrid, ShuffleSplit
from sklearn.utils import shuffle

from benchmarks.datasets import load_anomaly_suite
from benchmarks.report import Table
from massest import MassAnomalyDetector, MassEstimator, MassSpaceTransformer, StreamingMassDetector

GRID = {"max_samples": [8, 64, 256, 1024], "n_estimators": [10, 100], "level": [2, None]}
STREAM_GRID = {"window_size": [8, 64, 256, 1000], "n_estimators": [2, 20], "level": [2, 15]}
SEARCHES = [
    (MassAnomalyDetector(random_state=0), GRID),
    (MassEstimator(random_state=0), GRID),
    (MassSpaceTransformer(random_state=0), GRID | {"n_estimators": [10, 1000]}),
    (StreamingMassDetector(random_state=0), STREAM_GRID),
]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the results of the grid searches on the anomaly suite."""
    yield benchmark_grid_search(list(load_anomaly_suite(data_directory)))


def benchmark_grid_search(datasets: list) -> Table:
    """Tabulate the ROC-AUC of the setting selected without labels, the default and the mean."""
    table = Table(
        f"GridSearchCV without labels selects one of {len(ParameterGrid(GRID))} settings of "
        "max_samples, n_estimators and level for each ADBench set. The stream detector has "
        "window_size instead of max_samples. Mean ROC-AUC.",
        ["estimator", "selected", "default", "average setting"],
    )
    splitter = ShuffleSplit(1, test_size=0.3, random_state=0)
    for model, grid in SEARCHES:
        results = []
        for _, X, y in datasets:
            X, y = shuffle(X, y, random_state=0)
            best_params = GridSearchCV(model, grid, cv=splitter, refit=False).fit(X).best_params_
            selected_auc, default_auc, *grid_aucs = [
                roc_auc_score(y, -clone(model).set_params(**params).fit(X).score_samples(X))
                for params in (best_params, {}, *ParameterGrid(grid))
            ]
            results.append([selected_auc, default_auc, np.mean(grid_aucs)])
        table.add_row(type(model).__name__, *np.mean(results, axis=0))
    return table
