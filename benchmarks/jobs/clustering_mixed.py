"""MassClusterer on a mixed-type frame, compared with peers on its one-hot encoding."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fast_hdbscan
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from benchmarks.clustering import TIMING_NOTE, compute_adjusted_rand_index
from benchmarks.labeled_tables import encode_for_peers
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest import MassClusterer

N_CLUSTERS = 8


def make_mixed_frame(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Generate a frame of 15 numeric and 5 categorical columns, and cluster labels from 1."""
    X, y = make_blobs(n_rows, 15, centers=N_CLUSTERS, cluster_std=2, random_state=0)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(X * np.logspace(-2, 5, 15)).add_prefix("x")
    for column_index in range(5):
        cluster_codes = rng.integers(4, size=N_CLUSTERS)[y]
        random_codes = rng.integers(4, size=n_rows)
        codes = np.where(rng.random(n_rows) < 0.8, cluster_codes, random_codes)
        frame[f"category{column_index}"] = np.array(list("abcd"))[codes]
    return frame, y + 1


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fit time and adjusted Rand index of each method by row count."""
    table = Table(
        f"Fitting and labeling {N_CLUSTERS} groups in a pandas frame of 15 numbers and 5 columns "
        "of text, and the adjusted Rand index (ARI). The peers get its standardized, one-hot form, "
        "whose encoding is not timed. fast_hdbscan has ``min_cluster_size=15``, and at this width "
        "searches with PyNNDescent. k-means is told the number of groups, and starts once. "
        f"{TIMING_NOTE}",
        ["rows", "massest", "ARI", "fast_hdbscan", "ARI", "ratio", "k-means", "ARI", "ratio"],
    )
    peers = [fast_hdbscan.HDBSCAN(min_cluster_size=15), KMeans(N_CLUSTERS, random_state=0)]
    for peer in peers:
        peer.fit(encode_for_peers(make_mixed_frame(500)[0]))
    for n_rows in (2_000, 20_000, 200_000):
        frame, y = make_mixed_frame(n_rows)
        model = MassClusterer()
        our_time = measure_best_time(partial(model.fit, frame))
        X = encode_for_peers(frame)
        cells = [format_duration(our_time), compute_adjusted_rand_index(y, model.labels_)]
        for peer in peers:
            peer_time = measure_best_time(partial(peer.fit, X), is_warm=True)
            cells += [
                format_duration(peer_time),
                compute_adjusted_rand_index(y, peer.labels_),
                format_speedup(our_time, peer_time),
            ]
        table.add_row(f"{n_rows:,}", *cells)
    yield table
