"""Time of DEMassDBSCAN with a numeric eps by row count, on high-dimensional data."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.clustering import estimate_eps
from benchmarks.measurement import LONG_CALL_SECONDS, measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest import DEMassDBSCAN

SHAPES = (10_000, 20), (100_000, 20), (10_000, 500)
N_FACTORS = 8
N_CLUSTERS = 7
# Rows per matrix product, which limits the size of the temporary array.
CHUNK_ROWS = 10_000


def make_latent_clusters(n_rows: int, n_columns: int) -> np.ndarray:
    """Generate unequal clusters of heavy-tailed latent factors, plus exponential noise."""
    rng = np.random.default_rng([0, n_columns])
    loadings = rng.normal(size=(N_FACTORS, n_columns))
    centers = rng.normal(0, 6, (N_CLUSTERS, N_FACTORS))
    weights = np.arange(1, N_CLUSTERS + 1)
    labels = rng.choice(N_CLUSTERS, n_rows, p=weights / weights.sum())
    scales = 0.5 + labels[:, None] / N_CLUSTERS
    factors = centers[labels] + rng.standard_t(8, (n_rows, N_FACTORS)) * scales
    X = rng.standard_exponential((n_rows, n_columns))
    for start in range(0, n_rows, CHUNK_ROWS):
        X[start : start + CHUNK_ROWS] += factors[start : start + CHUNK_ROWS] @ loadings
    return X


def time_fit_and_predict(X: np.ndarray) -> float:
    """Return the seconds to fit and predict X, at the eps that makes 70% of the rows core."""
    model = DEMassDBSCAN(estimate_eps(X, 0.7, 5)).fit(X[:10_000])
    return measure_best_time(lambda: model.fit(X).predict(X), is_warm=True)


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the time at each of SHAPES and at ten times its row count."""
    table = Table(
        "``DEMassDBSCAN.fit`` and then ``predict``, on seven clusters that vary in eight "
        "directions, with noise in every column. Each table has the eps that makes 70% of its rows "
        f"core. Best of 3 on one thread, or one run if it takes over {LONG_CALL_SECONDS:g} s.",
        ["table", "time", "at 10× the rows", "growth"],
    )
    for n_rows, n_columns in SHAPES:
        times = [
            time_fit_and_predict(make_latent_clusters(n, n_columns)) for n in (n_rows, 10 * n_rows)
        ]
        table.add_row(
            f"{n_rows:,} × {n_columns}", *map(format_duration, times), format_speedup(*times)
        )
    yield table
