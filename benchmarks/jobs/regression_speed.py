"""Speed of MassSpaceTransformer, compared with random Fourier features."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sklearn.kernel_approximation import RBFSampler
from sklearn.preprocessing import scale

from benchmarks.datasets import sample_dataset_rows
from benchmarks.measurement import measure_interleaved_times
from benchmarks.report import Table, format_duration, format_speedup
from massest import MassSpaceTransformer

N_ROWS = 50_000


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fit_transform times in float32 and float64."""
    table = Table(
        f"fit_transform of {N_ROWS:,} standardized rows to 1,000 features of their own type, on "
        "one thread. Times are the best of nine, interleaved.",
        ["set", "columns", "type", "MassSpaceTransformer", "RBFSampler", "speed-up"],
    )
    for name in ("http", "donors", "celeba"):
        for dtype in ("float32", "float64"):
            X = scale(sample_dataset_rows(data_directory, name, N_ROWS)).astype(dtype)
            models = MassSpaceTransformer(), RBFSampler(n_components=1000)
            our_time, peer_time = measure_interleaved_times(
                *(partial(model.fit_transform, X) for model in models)
            )
            table.add_row(
                name,
                X.shape[1],
                dtype,
                format_duration(our_time),
                format_duration(peer_time),
                format_speedup(our_time, peer_time),
            )
    yield table
