"""Fit time of the clusterers by row count, and their latency in handling Ctrl-C."""

import _thread
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.clustering import MIN_SAMPLES, PUBLISHED_METHODS, make_ten_blobs
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration
from massest.cluster import DEMassDBSCAN, MassClusterer

ROW_COUNTS = [10_000, 100_000, 1_000_000]


def measure_interrupt_latency(model: Any, X: np.ndarray, delay: float) -> float:
    """Interrupt model.fit after delay seconds, and return the seconds until it stops."""
    timer = threading.Timer(delay, _thread.interrupt_main)
    start = time.perf_counter()
    try:
        timer.start()
        while True:
            model.fit(X)
    except KeyboardInterrupt:
        return time.perf_counter() - start - delay


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fit times and the maximum interrupt latency of each clusterer."""
    table = Table(
        "Fitting and labeling ten blobs in 2 columns, on one thread; best of 3, or one run if it "
        "takes over 2 s. The last column is the longest of three waits for Ctrl-C to stop the "
        "largest fit.",
        ["method", *(f"{n_rows:,} rows" for n_rows in ROW_COUNTS), "Ctrl-C"],
    )
    fixed_eps_model = DEMassDBSCAN(0.05, min_samples=MIN_SAMPLES)
    datasets = [make_ten_blobs(n_rows, 2) for n_rows in ROW_COUNTS]
    models = {
        "MassClusterer": MassClusterer(),
        "eps=0.05": fixed_eps_model,
        'eps="auto"': DEMassDBSCAN(),
    }
    for name, model in (models | PUBLISHED_METHODS).items():
        model.fit(datasets[0])
        times = [measure_best_time(partial(model.fit, X), is_warm=True) for X in datasets]
        latency = max(
            measure_interrupt_latency(model, datasets[-1], fraction * times[-1])
            for fraction in (0.05, 0.2, 0.5)
        )
        table.add_row(name, *map(format_duration, [*times, latency]))
    yield table
