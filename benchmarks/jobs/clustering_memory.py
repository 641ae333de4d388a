"""Peak memory of DEMassDBSCAN.fit on data whose neighbor lists would take terabytes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measurement import get_peak_rss_megabytes, run_in_subprocess
from benchmarks.report import Table
from massest.cluster import DEMassDBSCAN

SETTINGS = [
    (1_000_000, 2, 3.0),
    (1_000_000, 5, 5.0),
    (1_000_000, 10, 6.0),
    (1_000_000, 2, "auto"),
    (10_000_000, 2, 3.0),
    (10_000_000, 2, 0.005),
]


def measure_fit_memory(n_rows: int, n_columns: int, eps: float | str) -> list[str]:
    """Fit on normal data; return the formatted input size, memory growth and cluster count."""
    X = np.random.default_rng(0).standard_normal((n_rows, n_columns))
    DEMassDBSCAN(eps).fit(X[:500])  # Loads the compiled code.
    baseline_megabytes = get_peak_rss_megabytes()
    model = DEMassDBSCAN(eps).fit(X)
    growth_megabytes = get_peak_rss_megabytes() - baseline_megabytes
    n_clusters = len(model.cluster_eps_)
    return [f"{X.nbytes / 1e6:.0f} MB", f"{growth_megabytes:,.0f} MB", f"{n_clusters:,}"]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the memory use for each (n_rows, n_columns, eps) of SETTINGS."""
    table = Table(
        "Growth of the peak resident size during ``DEMassDBSCAN.fit`` on one standard normal "
        "blob, in a fresh process. An eps of 3 to 6 covers most of the blob, so scikit-learn's "
        "neighbor lists would take terabytes. The figure includes ``components_``, a copy of the "
        "core rows.",
        ["rows", "eps", "input", "beyond the input", "clusters"],
    )
    for n_rows, n_columns, eps in SETTINGS:
        cells = run_in_subprocess(measure_fit_memory, n_rows, n_columns, eps)
        table.add_row(f"{n_rows:,} × {n_columns}", str(eps), *cells)
    yield table
