"""Recovery from an abrupt concept drift, compared with river's HalfSpaceTrees."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.report import Table
from benchmarks.streams import score_stream_with_massest, score_stream_with_river

WINDOW_SIZE = 1000
N_SEEDS = 5
DRIFTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda X: X,
    "one column shifts by 4σ": lambda X: X + np.array([4, 0, 0, 0]),
    "all shift by 1,000σ": lambda X: X + 1000,
    "spread × 100": lambda X: X * 100,
    "spread / 100": lambda X: X / 100,
    "a correlation changes sign": lambda X: X * np.array([1, -1, 1, 1]),
}


def make_stream(drift: Callable[..., np.ndarray], seed: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Generate (X, is_anomaly, change_index), with drift applied to X[change_index:]."""
    rng = np.random.default_rng(seed)
    change_index = 4 * WINDOW_SIZE + 1 + seed * WINDOW_SIZE // N_SEEDS
    X = rng.normal(size=(change_index + 4 * WINDOW_SIZE, 4))
    X[:, 1] = 0.95 * X[:, 0] + 0.3 * X[:, 1]
    y = rng.random(len(X)) < 0.01
    # An anomaly violates the correlation, or is extreme in one column.
    anomaly_offsets = np.array([[2, -2, 0, 0], [0, 0, 6, 0]])
    X[y] = 0.3 * X[y] + anomaly_offsets[rng.integers(2, size=y.sum())] * rng.choice(
        [-1, 1], (y.sum(), 1)
    )
    X[change_index:] = drift(X[change_index:])
    return X, y, change_index


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the ROC-AUC in four windows after each drift, and the false alarm rate."""
    table = Table(
        "Four normal columns, two of them correlated, with 1% planted anomalies. Both libraries "
        "have windows of 1,000 rows, and the change falls at 5 offsets within a window. The "
        "columns give the mean ROC-AUC in each 1,000 rows after it, and then the fraction of "
        "normal rows in the fourth thousand that score below the 1% quantile from before the "
        "change.",
        ["drift", "library", "1st", "2nd", "3rd", "4th", "false alarms"],
    )
    for name, drift in DRIFTS.items():
        for library, scorer in (
            ("massest", score_stream_with_massest),
            ("river", score_stream_with_river),
        ):
            results = []
            for seed in range(N_SEEDS):
                X, y, change_index = make_stream(drift, seed)
                scores = scorer(X, seed, window_size=WINDOW_SIZE)
                before_change = slice(2 * WINDOW_SIZE, change_index)
                threshold = np.quantile(scores[before_change][~y[before_change]], 0.01)
                scores = scores[change_index:].reshape(4, -1)
                y = y[change_index:].reshape(4, -1)
                false_alarm_rate = np.mean(scores[3, ~y[3]] < threshold)
                results.append([*map(roc_auc_score, y, -scores), false_alarm_rate])
            *aucs, false_alarm_rate = np.mean(results, axis=0)
            table.add_row(name, library, *aucs, f"{false_alarm_rate:.1%}")
    yield table
