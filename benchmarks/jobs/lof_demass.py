"""Fit time and model size of DEMassLOF(algorithm="demass") by row count."""

import pickle
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.neighbors import NearestNeighbors

from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest import DEMassLOF

N_QUERIES = 1000


def estimate_sklearn_fit_time(X: np.ndarray) -> float:
    """Extrapolate the seconds of LocalOutlierFactor.fit from its index and N_QUERIES queries."""
    index = NearestNeighbors(n_neighbors=21)
    build_time = measure_best_time(partial(index.fit, X), is_warm=True)
    query_time = measure_best_time(partial(index.kneighbors, X[:N_QUERIES]), is_warm=True)
    return build_time + query_time * len(X) / N_QUERIES


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fit time and pickle size for 10,000 to 1,000,000 rows."""
    rng = np.random.default_rng(0)
    table = Table(
        'Fitting and scoring 10 normal columns with algorithm="demass", and the pickled model with '
        f"novelty=True. LocalOutlierFactor's time is projected from its index and {N_QUERIES:,} "
        "of its searches.",
        ["rows", '"demass"', "model", "LocalOutlierFactor", "ratio"],
    )
    for n_rows in (10_000, 100_000, 1_000_000):
        X = rng.normal(size=(n_rows, 10))
        model = DEMassLOF(algorithm="demass", novelty=True)
        our_time = measure_best_time(partial(model.fit, X))
        peer_time = estimate_sklearn_fit_time(X)
        model_size = f"{len(pickle.dumps(model.fit(X))) / 1e6:.2f} MB"
        table.add_row(
            f"{n_rows:,}",
            format_duration(our_time),
            model_size,
            format_duration(peer_time),
            format_speedup(our_time, peer_time),
        )
    yield table
