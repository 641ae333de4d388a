"""The quality metric, data generators and DBSCAN comparison that the clustering jobs share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from benchmarks.measurement import LONG_CALL_SECONDS, measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest.cluster import DEMassDBSCAN, LiNearNCluster, MassTER

MIN_SAMPLES = 10
N_EPS_QUERIES = 300
# The dbscan package rejects data with more columns.
MAX_DBSCAN_PACKAGE_COLUMNS = 20
PUBLISHED_METHODS = {
    'algorithm="demass"': DEMassDBSCAN(algorithm="demass"),
    "MassTER": MassTER(random_state=0),
    "LiNearNCluster": LiNearNCluster(random_state=0),
}
TIMING_NOTE = (
    f"Best of 3 on one thread; a peer that takes over {LONG_CALL_SECONDS:g} s is run once."
)


def compute_adjusted_rand_index(y_true: np.ndarray, labels: np.ndarray) -> float:
    """Compute the adjusted Rand index on the rows with y_true > 0, as 0 marks true noise.

    Each row that is predicted as noise (a negative label) counts as a singleton cluster.
    """
    singleton_labels = np.where(labels < 0, labels.max() + 1 + np.arange(len(labels)), labels)
    return adjusted_rand_score(y_true[y_true > 0], singleton_labels[y_true > 0])


def make_ten_blobs(n_rows: int, n_columns: int) -> np.ndarray:
    """Generate ten unit-variance Gaussian blobs with centers in [-30, 30]."""
    return make_blobs(n_rows, n_columns, centers=10, center_box=(-30, 30), random_state=0)[0]


def make_noisy_shapes(n_rows: int, seed: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield (name, X, y) for rings, moons and blobs, plus 5% uniform noise with the label 0."""
    shapes = {
        "rings": make_circles(n_rows, noise=0.04, factor=0.5, random_state=seed),
        "moons": make_moons(n_rows, noise=0.05, random_state=seed),
        "blobs": make_blobs(n_rows, centers=[[0, 0], [12, 0], [6, 10]], random_state=seed),
    }
    for name, (X, y) in shapes.items():
        noise = np.random.default_rng(seed).uniform(X.min(axis=0), X.max(axis=0), (n_rows // 20, 2))
        yield name, np.r_[X, noise], np.r_[y + 1, np.zeros(len(noise), dtype=int)]


def estimate_eps(X: Any, core_fraction: Any, min_samples: int = MIN_SAMPLES) -> Any:
    """Estimate the DBSCAN eps at which core_fraction of the rows are core samples.

    The estimate is a quantile of the nonzero distances to the min_samples-th neighbor, times 1.0001
    so that it ties with no distance. core_fraction may be an array.
    """
    query_indices = np.random.default_rng(0).permutation(X.shape[0])[:N_EPS_QUERIES]
    search = NearestNeighbors(n_neighbors=min_samples, algorithm="brute").fit(X)
    distances = search.kneighbors(X[query_indices])[0][:, -1]
    return np.quantile(distances[distances > 1e-6 * distances.max()], core_fraction) * 1.0001


def make_dbscan_settings(X: np.ndarray) -> list[dict[str, Any]]:
    """Return 24 DBSCAN parameter settings: 8 values of eps for each of 3 values of min_samples.

    eps ranges from the value that makes 30% of the rows core to twice the value that makes 99%
    core.
    """
    settings = []
    for min_samples in (4, 10, 20):
        eps_values = estimate_eps(X, [0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99], min_samples)
        settings += [
            {"eps": eps, "min_samples": min_samples} for eps in [*eps_values, 2 * eps_values[-1]]
        ]
    return settings


def create_dbscan_table(caption: str) -> Table:
    """Create an empty table with the columns that add_dbscan_row fills."""
    header = ["rows", "eps", "core", "massest", "dbscan", "ratio", "scikit-learn", "ratio"]
    return Table(f"{caption} min_samples={MIN_SAMPLES}. {TIMING_NOTE}", header)


def add_dbscan_row(table: Table, name: str, X: np.ndarray, eps: float) -> None:
    """Time DEMassDBSCAN.fit and both peers, and assert that the labels equal scikit-learn's."""
    import dbscan

    model = DEMassDBSCAN(eps, min_samples=MIN_SAMPLES)
    reference = DBSCAN(eps, min_samples=MIN_SAMPLES)
    our_time = measure_best_time(lambda: model.fit(X))
    cells = ["unsupported", ""]
    if X.shape[1] <= MAX_DBSCAN_PACKAGE_COLUMNS:
        cells = _time_peer(our_time, lambda: dbscan.DBSCAN(X, eps, MIN_SAMPLES))
    cells += _time_peer(our_time, lambda: reference.fit(X))
    np.testing.assert_array_equal(model.labels_, reference.labels_)
    core_percentage = f"{len(model.core_sample_indices_) / len(X):.0%}"
    table.add_row(
        f"{name} {len(X):,} × {X.shape[1]}",
        f"{eps:.3g}",
        core_percentage,
        format_duration(our_time),
        *cells,
    )


def _time_peer(our_time: float, peer: Callable[[], Any]) -> list[str]:
    """Time peer, and return its formatted duration and its ratio to our_time."""
    peer_time = measure_best_time(peer, is_warm=True)
    return [format_duration(peer_time), format_speedup(our_time, peer_time)]
