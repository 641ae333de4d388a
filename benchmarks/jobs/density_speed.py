"""Speed of the density estimators, compared with kernel density estimators."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import gaussian_kde
from sklearn.neighbors import KernelDensity
from sklearn.preprocessing import scale

from benchmarks.datasets import sample_dataset_rows
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest import DEMassDensity, LiNearN

N_GENERATED_ROWS = 100_000


def time_estimators(X_train: np.ndarray, X_test: np.ndarray) -> list[float]:
    """Time fit plus score for DEMassDensity, LiNearN, KernelDensity and gaussian_kde."""
    return [
        measure_best_time(lambda: DEMassDensity().fit(X_train).score_samples(X_test)),
        measure_best_time(lambda: LiNearN().fit(X_train).score_samples(X_test)),
        measure_best_time(lambda: KernelDensity().fit(X_train).score_samples(X_test), is_warm=True),
        measure_best_time(lambda: gaussian_kde(X_train.T).pdf(X_test.T), is_warm=True),
    ]


def benchmark_sampling(data_directory: Path) -> Table:
    """Tabulate the time of ``sample`` for DEMassDensity and KernelDensity."""
    table = Table(
        f"Draw {N_GENERATED_ROWS:,} rows from a model of 20,000, on one thread.",
        ["set", "columns", "DEMassDensity", "KernelDensity", "speed-up"],
    )
    for name in ("http", "magic.gamma", "donors", "celeba"):
        X = sample_dataset_rows(data_directory, name, 20_000)
        models = DEMassDensity(random_state=0).fit(X), KernelDensity().fit(X)
        our_time, peer_time = (
            measure_best_time(partial(model.sample, N_GENERATED_ROWS)) for model in models
        )
        table.add_row(
            name,
            X.shape[1],
            format_duration(our_time),
            format_duration(peer_time),
            format_speedup(our_time, peer_time),
        )
    return table


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the tables of scoring time and of sampling time."""
    table = Table(
        "Fit on 20,000 standardized rows of 10 columns and score 20,000, with default parameters, "
        "on one thread. Ratios are to DEMassDensity.",
        ["table", "DEMassDensity", "LiNearN", "KernelDensity", "ratio", "gaussian_kde", "ratio"],
    )
    normal = np.random.default_rng(0).normal(size=(40_000, 10))
    for name, X in (
        ("normal", normal),
        ("ALOI", sample_dataset_rows(data_directory, "ALOI", 40_000)[:, :10]),
    ):
        our_time, linearn_time, *peer_times = time_estimators(*np.split(scale(X), 2))
        cells = [
            cell
            for peer_time in peer_times
            for cell in (format_duration(peer_time), format_speedup(our_time, peer_time))
        ]
        table.add_row(name, format_duration(our_time), format_duration(linearn_time), *cells)
    yield table
    yield benchmark_sampling(data_directory)
