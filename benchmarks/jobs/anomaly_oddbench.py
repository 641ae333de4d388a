"""Ranking quality on OddBench, with clean and with contaminated training rows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.datasets import list_suite_files
from benchmarks.report import Table
from massest import MassAnomalyDetector


def evaluate_detector(
    model: MassAnomalyDetector | IsolationForest,
    X_train: np.ndarray,
    X_test: np.ndarray,
    y: np.ndarray,
) -> tuple[float, float]:
    """Fit on X_train, and return the ROC-AUC and average precision on X_test."""
    scores = -model.fit(X_train).score_samples(X_test)
    return roc_auc_score(y, scores), average_precision_score(y, scores)


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the mean metrics in both settings."""
    results: dict[str, list] = {"clean, ``novelty=True``": [], "contaminated": []}
    paths = list_suite_files(data_directory, "oddbench", "*.npz")
    for path in paths:
        with np.load(path) as arrays:
            X_train, X_test, y_test = arrays["train"], arrays["test"], arrays["y"]
        X = np.vstack([X_train, X_test])
        y = np.append(np.zeros(len(X_train), int), y_test)
        settings = (True, (X_train, X_test, y_test)), (False, (X, X, y))
        for metrics, (novelty, data) in zip(results.values(), settings, strict=True):
            ours = MassAnomalyDetector(novelty=novelty, random_state=0)
            models = ours, IsolationForest(random_state=0)
            metrics.append([evaluate_detector(model, *data) for model in models])
    table = Table(
        f"Mean ROC-AUC / average precision on {len(paths)} OddBench tables, one seed. The "
        "contaminated setting joins the training and test rows.",
        ["training rows", "MassAnomalyDetector", "IsolationForest"],
    )
    for setting, metrics in results.items():
        table.add_row(setting, *("{:.3f} / {:.3f}".format(*row) for row in np.mean(metrics, 0)))
    yield table
