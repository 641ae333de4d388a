"""Speed of the Bayes classifiers on 200,000 rows, compared with a random forest."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

from benchmarks.datasets import load_arrays
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest import DEMassBayes, MassBayes

N_ROWS = 200_000
N_TRAIN_ROWS = 150_000


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the time and accuracy of each classifier on four datasets."""
    datasets = {
        name: load_arrays(data_directory, "anomaly", name) for name in ("skin", "donors", "celeba")
    }
    datasets["synthetic"] = make_classification(
        N_ROWS, n_informative=10, n_classes=3, random_state=0
    )
    table = Table(
        "200,000 rows: fit on 150,000 and predict the rest, with default parameters on one thread. "
        "The synthetic set has 3 classes of 2 clusters each. "
        "Where the forest is more accurate, it is because each of its trees sees the whole "
        "table and ours a tenth; max_samples trades time for that.",
        ["set", "columns", "classifier", "time", "ratio", "accuracy"],
    )
    for name, (X, y) in datasets.items():
        row_indices = np.random.default_rng(0).permutation(len(X))[:N_ROWS]
        forest_time, forest_accuracy = measure_classifier(
            RandomForestClassifier(random_state=0), X[row_indices], y[row_indices]
        )
        for estimator_class in (MassBayes, DEMassBayes):
            seconds, accuracy = measure_classifier(
                estimator_class(random_state=0), X[row_indices], y[row_indices]
            )
            ratio = format_speedup(seconds, forest_time)
            table.add_row(
                name,
                X.shape[1],
                estimator_class.__name__,
                format_duration(seconds),
                ratio,
                accuracy,
            )
        table.add_row(
            name, X.shape[1], "RandomForest", format_duration(forest_time), "", forest_accuracy
        )
    yield table


def measure_classifier(model: object, X: np.ndarray, y: np.ndarray) -> tuple[float, str]:
    """Return the seconds to fit on N_TRAIN_ROWS and predict the rest, and the accuracy as text."""
    predictions = []

    def fit_and_predict() -> None:
        predictions.append(model.fit(X[:N_TRAIN_ROWS], y[:N_TRAIN_ROWS]).predict(X[N_TRAIN_ROWS:]))

    seconds = measure_best_time(fit_and_predict, is_warm=isinstance(model, RandomForestClassifier))
    return seconds, f"{np.mean(predictions[-1] == y[N_TRAIN_ROWS:]):.4f}"
