"""Quality of a detector fitted with partial_fit, compared with a single fit."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.datasets import load_array_suite
from benchmarks.report import Table
from massest import MassAnomalyDetector

MIN_ROWS = 40_000
N_CHUNKS = 20
N_SEEDS = 10
MAX_EVALUATION_ROWS = 50_000


def compute_aucs(
    X: np.ndarray, y: np.ndarray, sorted_indices: np.ndarray, seed: int
) -> list[float]:
    """Return the ROC-AUC after fit, partial_fit on shuffled chunks, and on sorted chunks."""
    models = [MassAnomalyDetector(random_state=seed) for _ in range(3)]
    models[0].fit(X)
    orders = np.random.default_rng(seed).permutation(len(X)), sorted_indices
    for model, order in zip(models[1:], orders, strict=True):
        for rows in np.array_split(order, N_CHUNKS):
            model.partial_fit(X[rows])
    rows = slice(None, None, len(X) // MAX_EVALUATION_ROWS + 1)
    return [roc_auc_score(y[rows], -model.score_samples(X[rows])) for model in models]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the mean ROC-AUC of each fitting mode on the large anomaly datasets."""
    table = Table(
        f"The detector's ROC-AUC on the ADBench sets of over {MIN_ROWS:,} rows, fitted at once and "
        f"by partial_fit on {N_CHUNKS} chunks; the mean of {N_SEEDS} seeds, and the standard "
        "deviation of a single fit. At most 50,000 rows are scored.",
        ["set", "rows", "fit", "shuffled chunks", "sorted chunks", "deviation"],
    )
    for name, X, y in load_array_suite(data_directory, "anomaly"):
        if len(X) > MIN_ROWS:
            sorted_indices = np.lexsort(X.T[::-1])
            aucs = np.array([compute_aucs(X, y, sorted_indices, seed) for seed in range(N_SEEDS)])
            table.add_row(name, f"{len(X):,}", *aucs.mean(axis=0), aucs[:, 0].std(ddof=1))
    yield table
