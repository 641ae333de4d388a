"""Speed of DEMassDBSCAN with a numeric eps on Gaussian blobs, compared with two peers."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.clustering import add_dbscan_row, create_dbscan_table, make_ten_blobs
from benchmarks.report import Table

SETTINGS = [(100_000, 2, 0.1), (1_000_000, 2, 0.05), (100_000, 5, 0.8), (100_000, 10, 2.0)]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fit times for each (n_rows, n_columns, eps) of SETTINGS."""
    table = create_dbscan_table(
        "Fitting ``DEMassDBSCAN`` with a numeric eps on ten blobs. The dbscan package is in C++."
    )
    for n_rows, n_columns, eps in SETTINGS:
        add_dbscan_row(table, "blobs", make_ten_blobs(n_rows, n_columns), eps)
    yield table
