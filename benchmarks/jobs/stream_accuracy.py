"""ROC-AUC of the stream detector, compared with river's HalfSpaceTrees."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.datasets import load_anomaly_suite, load_arrays
from benchmarks.report import Table
from benchmarks.streams import STREAM_DATASETS, score_stream_with_massest, score_stream_with_river

SEEDS = range(2)
CONFIGURATIONS = [
    (scorer, window_size)
    for window_size in (1000, 250)
    for scorer in (score_stream_with_massest, score_stream_with_river)
]
HEADER = ["massest, 1,000 (default)", "river, 1,000", "massest, 250", "river, 250 (default)"]


def compute_aucs(X: np.ndarray, y: np.ndarray, seeds: range) -> list[float]:
    """Return the prequential ROC-AUC of each of CONFIGURATIONS, averaged over seeds."""
    return [
        float(
            np.mean([roc_auc_score(y, -scorer(X, seed, window_size=window_size)) for seed in seeds])
        )
        for scorer, window_size in CONFIGURATIONS
    ]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the ROC-AUC by library and window size."""
    table = Table(
        "ROC-AUC by window size, each row scored before it is learned; mean of 2 seeds. The three "
        "streams are whole and in file order, as none is sorted by label. massest takes raw "
        "columns, and river's HalfSpaceTrees follows its online MinMaxScaler. Most anomalies of "
        "http come in one burst of 2,000 rows, which both libraries can learn "
        "as normal when the window is 250. The last row is the mean over the anomaly sets with "
        "over 2,000 rows, shuffled and capped at 10,000, with one seed.",
        ["stream", "rows", *HEADER],
    )
    for name in STREAM_DATASETS:
        X, y = load_arrays(data_directory, "anomaly", name)
        table.add_row(name, f"{len(X):,}", *compute_aucs(X, y, SEEDS))
    aucs = []
    for _, X, y in load_anomaly_suite(data_directory):
        if len(X) > 2000:
            order = np.random.default_rng(0).permutation(len(X))
            aucs.append(compute_aucs(X[order], y[order], range(1)))
    table.add_row(f"{len(aucs)} sets", "-", *np.mean(aucs, axis=0))
    yield table
