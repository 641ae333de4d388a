"""Agreement of DEMassLOF with LocalOutlierFactor, and the ROC-AUC of both."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import minmax_scale

from benchmarks.datasets import load_anomaly_suite
from benchmarks.lof import format_shape, make_difficult_datasets
from benchmarks.report import Table
from massest import DEMassLOF

AUTO_THRESHOLD = 1.5
CONTAMINATION = 0.02
N_NEIGHBORS = 20
SEEDS = range(5)
CONTAMINATION_NAMES = ['"auto"', str(CONTAMINATION)]


def fit_outlier_factors(model: Any, X: Any) -> np.ndarray:
    """Fit model on X, and return the local outlier factors. Higher is more anomalous."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate values")
        return -model.fit(X).negative_outlier_factor_


def compute_overlaps(factors_a: np.ndarray, factors_b: np.ndarray) -> list[float]:
    """Return the Jaccard index of the flagged rows at contamination "auto" and CONTAMINATION."""
    quantile_flags = [
        values > np.quantile(values, 1 - CONTAMINATION) for values in (factors_a, factors_b)
    ]
    pairs = (factors_a > AUTO_THRESHOLD, factors_b > AUTO_THRESHOLD), quantile_flags
    return [np.sum(a & b) / np.sum(a | b) if np.any(a | b) else 1.0 for a, b in pairs]


def compare_with_sklearn(X: Any) -> list[float]:
    """Return the overlaps of the rows that DEMassLOF and LocalOutlierFactor flag in X."""
    our_factors = fit_outlier_factors(DEMassLOF(), X)
    return compute_overlaps(our_factors, fit_outlier_factors(LocalOutlierFactor(), X))


def make_planted_outliers(
    n_columns: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Generate (X, is_outlier) for three Gaussian clusters with scales 1, 0.1 and 0.01.

    Each has 10 outliers at sqrt(n_columns) + 4 standard deviations from its center.
    """
    directions = rng.normal(size=(3, 10, n_columns))
    directions *= (np.sqrt(n_columns) + 4) / np.linalg.norm(directions, axis=2, keepdims=True)
    clusters = np.hstack([directions, rng.normal(size=(3, 2000, n_columns))])
    X = np.vstack([20 * k + 0.1**k * cluster for k, cluster in enumerate(clusters)])
    return X, np.tile(np.arange(2010) < 10, 3)


def compute_aucs(X: np.ndarray, y: np.ndarray, seed: int) -> list[float]:
    """Return the ROC-AUC of DEMassLOF, its "demass" algorithm, and LocalOutlierFactor."""
    models = DEMassLOF(), DEMassLOF(algorithm="demass", random_state=seed), LocalOutlierFactor()
    return [roc_auc_score(y, fit_outlier_factors(model, X)) for model in models]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the overlaps without and with many duplicate rows, and the ROC-AUC table."""
    suite = [(name, minmax_scale(X), y) for name, X, y in load_anomaly_suite(data_directory)]
    table = Table(
        "The overlap (intersection over union) of the rows that DEMassLOF and LocalOutlierFactor "
        "flag, at two values of contamination; the worst of each group. The anomaly sets are "
        "min-max scaled and capped at 10,000 rows. The others are those of ``lof_shapes``. Tables "
        "with more copies of a row than n_neighbors are in the next table.",
        ["tables", "count", *CONTAMINATION_NAMES],
    )
    duplicates_table = Table(
        "Anomaly sets with more copies of a row than n_neighbors. There scikit-learn's factors "
        "diverge and it warns that they are incorrect, so DEMassLOF flags other rows. The last "
        "two columns keep 20 copies of each row: what still differs comes from neighbors at equal "
        "distances. So scikit-learn is also compared with itself: the worse of the rows in "
        'reverse order and algorithm="brute". Each cell is the overlap at '
        f"{CONTAMINATION_NAMES[0]}, then at {CONTAMINATION_NAMES[1]}.",
        ["set", "max copies", "all rows", "20 copies", "scikit-learn, with itself"],
    )
    results = []
    for name, X, _ in suite:
        duplicate_rank = pd.DataFrame(X).groupby(list(range(X.shape[1]))).cumcount().to_numpy()
        full_overlap = compare_with_sklearn(X)
        if duplicate_rank.max() < N_NEIGHBORS:
            results.append(full_overlap)
            continue
        X = X[duplicate_rank < N_NEIGHBORS]
        reference = fit_outlier_factors(LocalOutlierFactor(), X)
        reversed_overlap = compute_overlaps(
            fit_outlier_factors(LocalOutlierFactor(), X[::-1])[::-1], reference
        )
        brute_overlap = compute_overlaps(
            fit_outlier_factors(LocalOutlierFactor(algorithm="brute"), X), reference
        )
        pairs = (
            full_overlap,
            compute_overlaps(fit_outlier_factors(DEMassLOF(), X), reference),
            np.minimum(reversed_overlap, brute_overlap),
        )
        duplicates_table.add_row(
            name, f"{duplicate_rank.max() + 1:,}", *(f"{a:.2f}, {b:.2f}" for a, b in pairs)
        )
    table.add_row("anomaly sets", len(results), *np.min(results, axis=0))
    results = [compare_with_sklearn(X) for _, X in make_difficult_datasets(data_directory)]
    table.add_row("wide, heavy-tailed, one-hot, sparse", len(results), *np.min(results, axis=0))
    yield table
    yield duplicates_table

    table = Table(
        f"ROC-AUC: the mean over the {len(suite)} anomaly sets, and the worst of {len(SEEDS)} "
        "seeds on outliers planted beside three clusters whose spreads are 1, 0.1 and 0.01.",
        ["table", "DEMassLOF", 'algorithm="demass"', "LocalOutlierFactor"],
    )
    table.add_row("anomaly sets", *np.mean([compute_aucs(X, y, 0) for _, X, y in suite], axis=0))
    for n_columns in (2, 5, 10):
        planted_datasets = [
            make_planted_outliers(n_columns, np.random.default_rng(seed)) for seed in SEEDS
        ]
        results = [compute_aucs(X, y, seed) for seed, (X, y) in enumerate(planted_datasets)]
        table.add_row(f"planted, {format_shape(planted_datasets[0][0])}", *np.min(results, axis=0))
    yield table
