"""What a few labels, and a review of 100 rows, add to the anomaly detector."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.datasets import load_anomaly_suite
from benchmarks.report import Table
from massest import MassAnomalyDetector, SemiSupervisedMassDetector

MAX_ROWS = 5000
MAX_COLUMNS = 200
N_SEEDS = 3
N_LABELS = 5
MIN_ANOMALIES_FOR_LABELS = 15
MIN_ANOMALIES_FOR_REVIEW = 30
N_ROUNDS = 5
ROUND_SIZE = 20

# Maps X and the labels so far, with NaN for no label, to the positions of the rows to review.
QuerySelector = Callable[[np.ndarray, np.ndarray], np.ndarray]


def select_lowest_scores(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the positions of the ROUND_SIZE unlabeled rows with the lowest scores."""
    return np.argsort(np.where(np.isnan(labels), scores, np.inf), kind="stable")[:ROUND_SIZE]


def make_mass_selector(seed: int) -> QuerySelector:
    """Return a selector that fits one SemiSupervisedMassDetector again in each round."""
    model = SemiSupervisedMassDetector(random_state=seed)
    return lambda X, labels: model.fit(X, labels).select_queries(X, ROUND_SIZE)


def make_unsupervised_selector(seed: int) -> QuerySelector:
    """Return a selector that follows the detector's ranking, and ignores the labels."""
    model = MassAnomalyDetector(random_state=seed)
    return lambda X, labels: select_lowest_scores(model.fit(X).score_samples(X), labels)


def make_pine_forest_selector(seed: int) -> QuerySelector:
    """Return a selector that updates one PineForest in each round."""
    from coniferest.pineforest import PineForest

    model = PineForest(n_jobs=1, random_seed=seed)

    def select_rows(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
        is_known = ~np.isnan(labels)
        model.fit_known(X, X[is_known], np.where(labels[is_known] == 1, -1, 1))
        return select_lowest_scores(model.score_samples(X), labels)

    return select_rows


SELECTORS = {
    "SemiSupervisedMassDetector": make_mass_selector,
    "MassAnomalyDetector, no labels": make_unsupervised_selector,
    "coniferest PineForest": make_pine_forest_selector,
}


def run_review(select_rows: QuerySelector, X: np.ndarray, y: np.ndarray) -> float:
    """Return the number of anomalies that a review finds, over the most that it could find."""
    labels = np.full(len(y), np.nan)
    for _ in range(N_ROUNDS):
        rows = select_rows(X, labels)
        labels[rows] = y[rows]
    return np.nansum(labels) / min(y.sum(), N_ROUNDS * ROUND_SIZE)


def evaluate_labels(X: np.ndarray, y: np.ndarray, seed: int) -> list[list[float]]:
    """Return ROC-AUC and average precision on the unlabeled rows, with and without labels."""
    labels = np.full(len(y), np.nan)
    labels[np.random.default_rng(seed).choice(np.flatnonzero(y), N_LABELS, replace=False)] = 1
    model = SemiSupervisedMassDetector(random_state=seed).fit(X, labels)
    is_test = np.isnan(labels)
    return [
        [metric(y[is_test], -scores) for metric in (roc_auc_score, average_precision_score)]
        for scores in (model.score_samples(X[is_test]), model.detector_.score_samples(X[is_test]))
    ]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the ranking quality with five labels, and the yield of a review."""
    suite = load_anomaly_suite(data_directory, MAX_ROWS)
    datasets = [(X, y) for _, X, y in suite if X.shape[1] <= MAX_COLUMNS]
    selected = [(X, y) for X, y in datasets if y.sum() >= MIN_ANOMALIES_FOR_LABELS]
    table = Table(
        f"{N_LABELS} random anomalies are labeled, and the other rows are scored. Mean over "
        f"{N_SEEDS} seeds and {len(selected)} ADBench sets, capped at {MAX_ROWS:,} rows.",
        ["detector", "ROC-AUC", "average precision"],
    )
    results = [evaluate_labels(X, y, seed) for X, y in selected for seed in range(N_SEEDS)]
    for name, metrics in zip(SELECTORS, np.mean(results, axis=0), strict=False):
        table.add_row(name, *metrics)
    yield table

    selected = [(X, y) for X, y in datasets if y.sum() >= MIN_ANOMALIES_FOR_REVIEW]
    table = Table(
        f"A review of {N_ROUNDS} rounds, each labeling the top {ROUND_SIZE} unreviewed rows. Mean "
        f"over {N_SEEDS} seeds and {len(selected)} sets.",
        ["detector", "anomalies found, over the most possible"],
    )
    for name, make_selector in SELECTORS.items():
        yields = [
            run_review(make_selector(seed), X, y) for X, y in selected for seed in range(N_SEEDS)
        ]
        table.add_row(name, np.mean(yields))
    yield table
