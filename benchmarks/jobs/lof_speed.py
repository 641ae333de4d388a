"""Speed of DEMassLOF and LocalOutlierFactor on long real tables."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.preprocessing import minmax_scale

from benchmarks.datasets import sample_dataset_rows
from benchmarks.lof import benchmark_lof_speed
from benchmarks.report import Table


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fit times on 100,000 rows of donors and http."""
    donors = minmax_scale(sample_dataset_rows(data_directory, "donors", 100_000))
    yield benchmark_lof_speed(
        "Most rows of donors are duplicates, which DEMassLOF merges, so it is also timed with "
        "noise added.",
        [
            ("donors", donors),
            ("donors, with noise", donors + np.random.default_rng(0).normal(0, 0.01, donors.shape)),
            ("http", sample_dataset_rows(data_directory, "http", 100_000)),
        ],
    )
