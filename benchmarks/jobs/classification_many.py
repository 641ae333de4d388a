"""Time, memory and accuracy of the Bayes classifiers with thousands of classes."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.naive_bayes import GaussianNB

from benchmarks.measurement import get_peak_rss_megabytes, measure_best_time, run_in_subprocess
from benchmarks.report import Table, format_duration
from massest import DEMassBayes, MassBayes

N_TRAIN_ROWS = 20_000
N_TEST_ROWS = 2000


def measure_classifier(estimator_class: type, n_classes: int) -> tuple[str, str, str, float]:
    """Return the formatted fit time, predict time and peak memory growth, and the accuracy."""
    rng = np.random.default_rng(0)
    y = np.arange(N_TRAIN_ROWS + N_TEST_ROWS) % n_classes
    X = 3 * rng.normal(size=(n_classes, 10))[y] + rng.normal(size=(len(y), 10))
    # Load the compiled code, so that it does not count as memory growth.
    estimator_class().fit(X[:100], y[:100] % 2).fit(X[:100], y[:100] % 10).predict(X[:10])
    baseline_megabytes = get_peak_rss_megabytes()
    model = estimator_class()
    fit_time = measure_best_time(lambda: model.fit(X[:N_TRAIN_ROWS], y[:N_TRAIN_ROWS]))
    start = time.perf_counter()
    accuracy = model.score(X[N_TRAIN_ROWS:], y[N_TRAIN_ROWS:])
    predict_time = time.perf_counter() - start
    return (
        format_duration(fit_time),
        format_duration(predict_time),
        f"{get_peak_rss_megabytes() - baseline_megabytes:.0f}",
        accuracy,
    )


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the measurements for 500 and 5,000 classes, each from a new process."""
    table = Table(
        f"Fit on {N_TRAIN_ROWS:,} rows of 10 columns and predict {N_TEST_ROWS:,}, on one thread. "
        "Each class is a normal cluster, which is what GaussianNB assumes. Memory is the growth "
        "of the process's peak after a small first call.",
        ["classes", "classifier", "fit", "predict", "MB", "accuracy"],
    )
    for n_classes in (500, 5000):
        for estimator_class in (DEMassBayes, MassBayes, GaussianNB):
            table.add_row(
                f"{n_classes:,}",
                estimator_class.__name__,
                *run_in_subprocess(measure_classifier, estimator_class, n_classes),
            )
    yield table
