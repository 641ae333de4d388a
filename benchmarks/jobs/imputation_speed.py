"""The time of MassImputer beside KNNImputer and missForest, and its growth with the rows."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.imputation import (
    N_ROWS,
    hide_cells,
    impute_with_massest,
    impute_with_missforest,
    impute_with_neighbors,
    load_tasks,
)
from benchmarks.measurement import measure_best_time, measure_mean_time
from benchmarks.report import Table, format_duration, format_speedup

TABLE_NAMES = ("credit_data", "diamonds", "storms")
ROW_COUNTS = (10_000, 100_000, 1_000_000)


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the speedups at N_ROWS rows, and the time per row on longer tables."""
    tasks = load_tasks(data_directory)
    table = Table(
        f"Fit on {N_ROWS:,} rows and fill them.",
        ["table", "MassImputer", "over KNNImputer", "over missForest"],
    )
    for name in TABLE_NAMES:
        _, X = tasks[name]
        our_time = measure_best_time(partial(impute_with_massest, X))
        neighbors_time = measure_best_time(partial(impute_with_neighbors, X), is_warm=True)
        forest_time = measure_mean_time(partial(impute_with_missforest, X))
        speedups = [format_speedup(our_time, time) for time in (neighbors_time, forest_time)]
        table.add_row(name, format_duration(our_time), *speedups)
    yield table

    table = Table(
        "The same on rows of diamonds, drawn with replacement.", ["rows", "time", "per row"]
    )
    truth, _ = tasks["diamonds"]
    for n_rows in ROW_COUNTS:
        X = hide_cells(truth.sample(n_rows, replace=True, random_state=0, ignore_index=True))
        seconds = measure_mean_time(partial(impute_with_massest, X))
        table.add_row(f"{n_rows:,}", format_duration(seconds), format_duration(seconds / n_rows))
    yield table
