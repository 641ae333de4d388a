"""DEMassDBSCAN with default parameters on suites and generated families of shapes."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from sklearn.cluster import HDBSCAN

from benchmarks.cluster_families import (
    DEVELOPMENT_FAMILIES,
    HELD_OUT_FAMILIES,
    make_family_dataset,
)
from benchmarks.clustering import compute_adjusted_rand_index
from benchmarks.datasets import load_array_suite
from benchmarks.report import Table
from massest import DEMassDBSCAN

# The defaults were chosen on lower seeds.
SEEDS = range(100, 112)
COLUMNS = ["DEMassDBSCAN", "HDBSCAN, 5", "HDBSCAN, 15", "better HDBSCAN", "difference"]


def compare_with_hdbscan(datasets: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the mean of each entry of COLUMNS over the (X, y) datasets."""
    models = [DEMassDBSCAN(), HDBSCAN(5, copy=True), HDBSCAN(15, copy=True)]
    rows = []
    for X, y in datasets:
        ours, *peers = (compute_adjusted_rand_index(y, model.fit_predict(X)) for model in models)
        rows.append([ours, *peers, max(peers), ours - max(peers)])
    return np.mean(rows, axis=0)


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the mean adjusted Rand index by suite, and then by generated family."""
    table = Table(
        "Mean adjusted Rand index with default parameters, over the rows that are not true noise; "
        "each row called noise is a cluster of its own. HDBSCAN has a ``min_cluster_size`` of 5 "
        "and 15, and the better of the two is chosen for each set with the true labels. Our "
        "defaults were chosen on both suites.",
        ["suite", *COLUMNS],
    )
    for suite in ("clustering", "shapes"):
        datasets = [(X, y) for _, X, y in load_array_suite(data_directory, suite)]
        table.add_row(f"{suite} ({len(datasets)} sets)", *compare_with_hdbscan(datasets))
    yield table

    for families, usage in [(DEVELOPMENT_FAMILIES, "a part"), (HELD_OUT_FAMILIES, "no part")]:
        table = Table(
            f"The same on generated families that had {usage} in choosing the defaults. Each has "
            f"{len(SEEDS)} new draws of its parameters, half of them with uniform noise.",
            ["family", *COLUMNS],
        )
        family_means = []
        for name in families:
            means = compare_with_hdbscan(make_family_dataset(name, seed) for seed in SEEDS)
            family_means.append(means)
            table.add_row(name, *means)
        table.add_row("mean", *np.mean(family_means, axis=0))
        yield table
