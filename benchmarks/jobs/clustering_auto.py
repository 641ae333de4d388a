"""Speed and quality of DEMassDBSCAN with automatic eps, compared with fast_hdbscan."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fast_hdbscan
from sklearn.datasets import make_blobs

from benchmarks.clustering import TIMING_NOTE, compute_adjusted_rand_index
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest.cluster import DEMassDBSCAN

N_ROWS = 100_000


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fit time and adjusted Rand index on blobs in 2 and 10 columns."""
    table = Table(
        f"Fitting with no parameters on ten blobs of {N_ROWS:,} rows in all, and the adjusted "
        "Rand index (ARI). The default estimates density on 50,000 of the rows and labels all; "
        "``max_samples=1.0`` estimates it on every row. fast_hdbscan has ``min_cluster_size=15``. "
        f"{TIMING_NOTE}",
        ["columns", "max_samples", "massest", "ARI", "fast_hdbscan", "its ARI", "ratio"],
    )
    for n_columns in (2, 10):
        X, y = make_blobs(N_ROWS, n_columns, centers=10, center_box=(-30, 30), random_state=0)
        peer = fast_hdbscan.HDBSCAN(min_cluster_size=15).fit(X[:500])
        peer_time = measure_best_time(partial(peer.fit, X), is_warm=True)
        for max_samples in ("auto", 1.0):
            model = DEMassDBSCAN(max_samples=max_samples)
            model.fit(X[:500])
            our_time = measure_best_time(partial(model.fit, X), is_warm=True)
            our_cells = [
                format_duration(our_time),
                compute_adjusted_rand_index(y + 1, model.labels_),
            ]
            peer_cells = [
                format_duration(peer_time),
                compute_adjusted_rand_index(y + 1, peer.labels_),
            ]
            table.add_row(
                n_columns,
                str(max_samples),
                *our_cells,
                *peer_cells,
                format_speedup(our_time, peer_time),
            )
    yield table
