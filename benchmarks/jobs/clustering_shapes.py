"""Speed of DEMassDBSCAN with a numeric eps on varied distributions and matrix shapes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import make_moons
from sklearn.preprocessing import scale

from benchmarks.clustering import add_dbscan_row, create_dbscan_table, estimate_eps, make_ten_blobs
from benchmarks.datasets import load_arrays
from benchmarks.report import Table

CORE_FRACTION = 0.7
REAL_DATASETS = ["smtp", "skin", "PageBlocks", "magic.gamma", "pendigits"]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fit times on long datasets, and on short or wide ones."""
    rng = np.random.default_rng(0)
    table = create_dbscan_table(
        "Fitting ``DEMassDBSCAN`` on shapes that are not blobs, at an eps that makes about 70% of "
        "the rows core. Real tables are standardized, and capped at 100,000 rows."
    )
    datasets = [("moons", make_moons(100_000, noise=0.05, random_state=0)[0])]
    datasets += [
        ("uniform", rng.random(shape)) for shape in [(100_000, 2), (100_000, 3), (30_000, 8)]
    ]
    datasets += [("Unix times", rng.normal(1.7e9, 1e3, (100_000, 2)).round())]
    datasets += [
        (name, scale(load_arrays(data_directory, "anomaly", name)[0][:100_000]))
        for name in REAL_DATASETS
    ]
    for name, X in datasets:
        add_dbscan_row(table, name, X, estimate_eps(X, CORE_FRACTION))
    yield table

    table = create_dbscan_table("The same with few rows or many columns.")
    datasets = [("blobs", make_ten_blobs(1_000, n_columns)) for n_columns in (2, 10, 100)]
    datasets += [("blobs", make_ten_blobs(20_000, 100))]
    datasets += [("normal", rng.normal(size=(n_rows, 100))) for n_rows in (1_000, 20_000)]
    datasets += [("mnist", scale(load_arrays(data_directory, "anomaly", "mnist")[0]))]
    for name, X in datasets:
        add_dbscan_row(table, name, X, estimate_eps(X, CORE_FRACTION))
    yield table
