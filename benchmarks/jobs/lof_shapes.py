"""Speed of DEMassLOF and LocalOutlierFactor on data where neighbor search is difficult."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.lof import benchmark_lof_speed, make_difficult_datasets
from benchmarks.report import Table


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fit times on high-dimensional, heavy-tailed, one-hot and sparse data."""
    yield benchmark_lof_speed(
        "The tables are wide, heavy-tailed, one-hot or sparse.",
        make_difficult_datasets(data_directory),
    )
