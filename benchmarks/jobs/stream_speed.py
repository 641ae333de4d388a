"""Time per row of the stream detector, compared with river's HalfSpaceTrees."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from river import anomaly, preprocessing

from benchmarks.datasets import load_arrays
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from benchmarks.streams import (
    STREAM_DATASETS,
    convert_to_dicts,
    score_and_learn,
    score_stream_with_massest,
)
from massest import StreamingMassDetector

N_ROWS = 90_000
N_SINGLE_ROWS = 3000


def measure_time_per_row(batches: list[Any], n_rows: int) -> float:
    """Return the seconds per row of score_and_learn over batches, which total n_rows rows."""
    model = StreamingMassDetector(random_state=0).fit(batches[0])
    seconds = measure_best_time(lambda: list(map(model.score_and_learn, batches)))
    return seconds / n_rows


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the comparison with river, and the times by input format."""
    table = Table(
        "Time per row to score and then learn, with default settings, on one thread. Batches of "
        "1,000 cover the first 90,000 rows from a new model; single rows and river cover 3,000, "
        "already cut into arrays or dictionaries. river takes one row at a time, and needs its "
        "scaler unless the columns lie between 0 and 1. Each of our times is followed by its "
        "ratios to river's two. Our time grows with the columns, as each is scaled and checked. "
        "Testing the relations between columns takes most of the time of a single row.",
        ["stream", "columns", "river", "with scaler", "batches", "one-row arrays", "dictionaries"],
    )
    for name in (*STREAM_DATASETS, "celeba"):
        X = load_arrays(data_directory, "anomaly", name)[0][:N_ROWS]
        X_head = X[:N_SINGLE_ROWS]
        X_scaled = (X_head - X_head.min(axis=0)) / np.maximum(np.ptp(X_head, axis=0), 1e-9)
        river_pipeline = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
        peer_times = [
            measure_best_time(partial(score_and_learn, model, convert_to_dicts(rows)))
            / N_SINGLE_ROWS
            for model, rows in (
                (anomaly.HalfSpaceTrees(seed=0), X_scaled),
                (river_pipeline, X_head),
            )
        ]
        cells = []
        batch_time = measure_best_time(partial(score_stream_with_massest, X, 0), n_calls=3) / len(X)
        single_row_times = (
            measure_time_per_row(rows, N_SINGLE_ROWS)
            for rows in (list(X_head[:, None]), convert_to_dicts(X_head))
        )
        for our_time in (batch_time, *single_row_times):
            speedups = [format_speedup(our_time, peer_time) for peer_time in peer_times]
            cells.append(f"{format_duration(our_time)}: {', '.join(speedups)}")
        table.add_row(name, X.shape[1], *map(format_duration, peer_times), *cells)
    yield table

    table = Table(
        "The same for other input formats of donors' rows. Reading a frame costs more than "
        "scoring one row, so for single rows in a frame river is faster. Pass a dictionary "
        "instead.",
        ["format", "batches", "single rows"],
    )
    X = load_arrays(data_directory, "anomaly", "donors")[0][:20_000]
    frame = pd.DataFrame(X).add_prefix("x")
    for input_format, rows in {
        "float32": X.astype(np.float32),
        "lists": X.tolist(),
        "5% missing values": np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X),
        "pandas": frame,
        "polars": pl.from_pandas(frame),
        "pandas with a text column": frame.assign(x0=np.where(X[:, 0] > 0, "yes", "no")),
    }.items():
        times = [
            measure_time_per_row(
                [rows[start : start + batch_size] for start in range(0, stop, batch_size)], stop
            )
            for batch_size, stop in ((1000, len(X)), (1, 1000))
        ]
        table.add_row(input_format, *map(format_duration, times))
    yield table
