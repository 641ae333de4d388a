"""The time of a review of a long table, and of a drift test."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict

from benchmarks.datasets import load_arrays, load_frames
from benchmarks.jobs.labels_quality import (
    N_ROUNDS,
    ROUND_SIZE,
    QuerySelector,
    make_mass_selector,
    make_pine_forest_selector,
    run_review,
)
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest import MassAnomalyDetector

N_REVIEW_ROWS = 200_000
N_TRAINING_ROWS = 4000
BATCH_SIZE = 1000


def review_table(
    make_selector: Callable[[int], QuerySelector], X: np.ndarray, y: np.ndarray
) -> None:
    """Run a whole review with a new model."""
    run_review(make_selector(0), X, y)


def run_classifier_test(training: pd.DataFrame, batch: pd.DataFrame) -> float:
    """Return the p-value with which gradient boosting tells the batch from the training rows."""
    X = pd.concat([training, batch])
    X = X.assign(**{name: X[name].factorize()[0] for name in X.select_dtypes(exclude="number")})
    is_batch = np.arange(len(X)) >= len(training)
    model = HistGradientBoostingClassifier(random_state=0)
    scores = cross_val_predict(model, X, is_batch, cv=2, method="decision_function")
    return mannwhitneyu(scores[is_batch], scores[~is_batch], alternative="greater").pvalue


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the time of a review against PineForest, and of a drift test against boosting."""
    table = Table(
        f"A review of {N_REVIEW_ROWS:,} rows in {N_ROUNDS} rounds of {ROUND_SIZE} labels, with the "
        "first fit.",
        ["set", "columns", "SemiSupervisedMassDetector", "PineForest", "speedup"],
    )
    for name in ("http", "donors", "celeba"):
        X, y = load_arrays(data_directory, "anomaly", name)
        rows = np.random.default_rng(0).choice(len(X), N_REVIEW_ROWS, len(X) < N_REVIEW_ROWS)
        X, y = X[rows], y[rows]
        our_time = measure_best_time(partial(review_table, make_mass_selector, X, y))
        peer_time = measure_best_time(
            partial(review_table, make_pine_forest_selector, X, y), is_warm=True
        )
        times = our_time, peer_time
        table.add_row(name, X.shape[1], *map(format_duration, times), format_speedup(*times))
    yield table

    table = Table(
        f"A test of {BATCH_SIZE:,} rows against {N_TRAINING_ROWS:,} training rows. The peer is a "
        "two-sample test by two-fold HistGradientBoostingClassifier. "
        "Ours is already fitted.",
        ["table", "columns", "detect_drift", "gradient boosting", "speedup"],
    )
    frames = load_frames(data_directory)
    for name in ("Computers", "diamonds", "nycflights", "hotel_rates"):
        frame = frames[name].sample(N_TRAINING_ROWS + BATCH_SIZE, random_state=0)
        training, batch = frame[:N_TRAINING_ROWS], frame[N_TRAINING_ROWS:]
        detector = MassAnomalyDetector(random_state=0).fit(training)
        our_time = measure_best_time(partial(detector.detect_drift, batch))
        peer_time = measure_best_time(partial(run_classifier_test, training, batch))
        times = our_time, peer_time
        table.add_row(name, frame.shape[1], *map(format_duration, times), format_speedup(*times))
    yield table
