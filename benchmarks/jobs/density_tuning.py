"""Unsupervised hyperparameter search for the density estimators, compared with defaults."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import minmax_scale

from benchmarks.datasets import load_anomaly_suite
from benchmarks.jobs.density_quality import make_density_splits
from benchmarks.report import Table
from massest import DEMassDensity, DEMassLOF, LiNearN

SEARCHES = [
    (DEMassLOF(), {"n_neighbors": [5, 10, 20, 40, 80]}),
    (LiNearN(random_state=0), {"n_centers": [2, 4, 8, 16, 32], "divisor": ["length", "volume"]}),
]
DENSITY_GRID = {"smoothing": ["auto", 0.1, 1, 10, 100], "level": [None, 2]}


def fit_best_estimator(model: Any, grid: dict[str, list[Any]], X: np.ndarray) -> Any:
    """Run a 3-fold grid search without labels, and return the best estimator refitted on X."""
    folds = KFold(3, shuffle=True, random_state=0)
    return GridSearchCV(model, grid, cv=folds).fit(X).best_estimator_


def compute_training_auc(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    """Return the ROC-AUC of a fitted LiNearN or DEMassLOF on its training rows X."""
    scores = (
        model.score_samples(X) if isinstance(model, LiNearN) else model.negative_outlier_factor_
    )
    return roc_auc_score(y, -scores)


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the quality of the default and the selected settings of each estimator."""
    warnings.filterwarnings("ignore", "n_neighbors is")
    table = Table(
        "A 3-fold GridSearchCV with no labels, beside the defaults. DEMassLOF searches n_neighbors "
        "from 5 to 80, and LiNearN searches n_centers from 2 to 32 and both divisors, on the "
        "anomaly sets (min-max scaled, at most 3,000 rows). DEMassDensity searches smoothing and "
        "level on the 14 density tables. A set is better or worse if it moves by more than 0.01.",
        ["estimator", "mean of", "defaults", "selected", "sets better", "sets worse"],
    )

    def add_result_row(model: Any, metric_name: str, score_pairs: list[list[float]]) -> None:
        """Add the means of the (default, tuned) score_pairs, and the win and loss counts."""
        gains = np.diff(score_pairs).ravel()
        counts = np.sum(gains > 0.01), np.sum(gains < -0.01)
        table.add_row(type(model).__name__, metric_name, *np.mean(score_pairs, axis=0), *counts)

    datasets = [
        (minmax_scale(X), y) for _, X, y in load_anomaly_suite(data_directory, max_rows=3000)
    ]
    for model, grid in SEARCHES:
        score_pairs = [
            [
                compute_training_auc(fitted, X, y)
                for fitted in (clone(model).fit(X), fit_best_estimator(model, grid, X))
            ]
            for X, y in datasets
        ]
        add_result_row(model, "ROC-AUC", score_pairs)
    model = DEMassDensity(random_state=0)
    score_pairs = [
        [
            fitted.score(X_test) / len(X_test)
            for fitted in (clone(model).fit(X), fit_best_estimator(model, DENSITY_GRID, X))
        ]
        for _, X, X_test in make_density_splits(data_directory)
    ]
    add_result_row(model, "held-out log-likelihood", score_pairs)
    yield table
