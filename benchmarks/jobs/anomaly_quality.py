"""Ranking quality of the anomaly detector on real tables."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import minmax_scale

from benchmarks.datasets import (
    load_anomaly_suite,
    load_arrays,
    load_held_out_suite,
    make_downsampled_datasets,
)
from benchmarks.report import Table
from massest import MassAnomalyDetector, MassEstimator

Scorer = Callable[[np.ndarray], list[np.ndarray]]


def make_seeded_scorer(model: object, n_seeds: int = 3) -> Scorer:
    """Return a function that fits model on X and scores X, once for each of n_seeds seeds."""
    return lambda X: [
        clone(model).set_params(random_state=seed).fit(X).score_samples(X)
        for seed in range(n_seeds)
    ]


def score_with_knn(X: np.ndarray) -> list[np.ndarray]:
    """Score X by minus the min-max scaled distance to the 50th neighbor, as a one-item list."""
    return [-NearestNeighbors(n_neighbors=50).fit(minmax_scale(X)).kneighbors()[0][:, -1]]


DETECTORS = {
    "MassAnomalyDetector": make_seeded_scorer(MassAnomalyDetector()),
    "IsolationForest": make_seeded_scorer(IsolationForest()),
    "kNN, k = 50": score_with_knn,
}


def compute_ranking_metrics(scorer: Scorer, datasets: list) -> np.ndarray:
    """Return an array of shape (n_datasets, 2): ROC-AUC and average precision, mean over seeds."""
    metrics = (roc_auc_score, average_precision_score)
    return np.array(
        [
            np.mean([[metric(y, -scores) for metric in metrics] for scores in scorer(X)], axis=0)
            for _, X, y in datasets
        ]
    )


def format_mean_metrics(results: np.ndarray) -> str:
    """Format the column means of results as "ROC-AUC / average precision"."""
    return "{:.3f} / {:.3f}".format(*results.mean(axis=0))


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the comparison with peers, and the comparison with published figures."""
    suites = {
        "ADBench": list(load_anomaly_suite(data_directory)),
        "downsampled": list(make_downsampled_datasets(load_held_out_suite())),
    }
    table = Table(
        "Mean ROC-AUC / average precision with default parameters and three seeds. ADBench sets "
        "are capped at 10,000 rows. The downsampled sets had no part in choosing the defaults: "
        "each is a table from an R package with one class cut to 4% of the rows, one-hot for all "
        "detectors. kNN gets min-max scaled columns.",
        ["suite", "sets", *DETECTORS, "a peer leads by 0.05 on"],
    )
    for name, datasets in suites.items():
        all_metrics = [compute_ranking_metrics(scorer, datasets) for scorer in DETECTORS.values()]
        our_metrics, *peer_metrics = all_metrics
        n_losses = np.count_nonzero(np.max(peer_metrics, axis=0)[:, 0] > our_metrics[:, 0] + 0.05)
        table.add_row(name, len(datasets), *map(format_mean_metrics, all_metrics), n_losses)
    yield table

    table = Table(
        "MassEstimator with interval models, on all rows.", ["set", "ROC-AUC", "published"]
    )
    for name, published in (("http", "1.00"), ("smtp", "0.86")):
        full_dataset = [(name, *load_arrays(data_directory, "anomaly", name))]
        table.add_row(
            name,
            compute_ranking_metrics(make_seeded_scorer(MassEstimator("interval")), full_dataset)[
                0, 0
            ],
            published,
        )
    yield table
