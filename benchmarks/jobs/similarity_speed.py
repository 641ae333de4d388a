"""Speed of MassRetriever and MBSCAN, compared with distance-based peers."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fast_hdbscan
import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.neighbors import NearestNeighbors

from benchmarks.clustering import estimate_eps, make_ten_blobs
from benchmarks.datasets import sample_dataset_rows
from benchmarks.measurement import measure_best_time, measure_interleaved_times
from benchmarks.report import Table, format_duration, format_speedup
from massest import MBSCAN, MassRetriever

N_QUERIES = 20
N_NEW = 10_000


class FastHDBSCAN:
    """Adapter that runs fast_hdbscan on a C-contiguous copy of its input."""

    def fit(self, X: np.ndarray) -> None:
        """Cluster X with default parameters."""
        fast_hdbscan.HDBSCAN().fit_predict(np.ascontiguousarray(X))


def format_comparison(our_time: float, peer_time: float) -> list[str]:
    """Return both formatted durations and their ratio."""
    return [
        format_duration(our_time),
        format_duration(peer_time),
        format_speedup(our_time, peer_time),
    ]


def make_query_loop(search: partial, X: np.ndarray) -> Callable[[], object]:
    """Return a function that calls search on each of the first N_QUERIES rows separately."""
    return lambda: [search(row) for row in X[:N_QUERIES, None]]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the query times of MassRetriever, and the fit and predict times of MBSCAN."""
    table = Table(
        f"The best 10 of 150,000 rows of 10 columns, for one example: the mean over {N_QUERIES} "
        "examples, best of 9, on one thread. The peer is brute-force NearestNeighbors.",
        ["table", "MassRetriever.query", "peer", "ratio"],
    )
    datasets = {
        "donors": sample_dataset_rows(data_directory, "donors", 150_000),
        "blobs": make_ten_blobs(150_000, 10),
        "normal": np.random.default_rng(0).normal(size=(150_000, 10)),
    }
    for name, X in datasets.items():
        our_query = partial(MassRetriever(random_state=0).fit(X).query, k=10)
        peer_query = partial(NearestNeighbors(algorithm="brute").fit(X).kneighbors, n_neighbors=10)
        seconds = (
            measure_interleaved_times(make_query_loop(our_query, X), make_query_loop(peer_query, X))
            / N_QUERIES
        )
        table.add_row(name, *format_comparison(*seconds))
    yield table

    table = Table(
        "MBSCAN() on ten blobs, on one thread. The peer's fit is fast_hdbscan's in 2 columns, and "
        "in 10 that of scikit-learn's DBSCAN, at an eps that makes 70% of the rows core. The peer "
        f"of predict, on {N_NEW:,} new rows, is NearestNeighbors with one neighbor.",
        ["table", "fit", "peer", "ratio", "predict", "peer", "ratio"],
    )
    for n_rows, n_columns in [(10**4, 2), (10**5, 2), (10**4, 10), (10**5, 10)]:
        X_new, X = np.split(make_ten_blobs(N_NEW + n_rows, n_columns), [N_NEW])
        model = MBSCAN(random_state=0).fit(X)
        index = NearestNeighbors(n_neighbors=1).fit(X)
        peer = FastHDBSCAN() if n_columns == 2 else DBSCAN(estimate_eps(X, 0.7, 5))
        peer.fit(X[:1000])
        fit_times = [
            measure_best_time(partial(estimator.fit, X), is_warm=True)
            for estimator in (model, peer)
        ]
        predict_times = measure_interleaved_times(
            partial(model.predict, X_new), partial(index.kneighbors, X_new)
        )
        table.add_row(
            f"{n_rows:,} × {n_columns}",
            *format_comparison(*fit_times),
            *format_comparison(*predict_times),
        )
    yield table
