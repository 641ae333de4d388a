"""Time, memory and quality of the estimators on sparse tf-idf matrices."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import MultinomialNB

from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration
from massest import (
    DEMassBayes,
    DEMassDensity,
    MassAnomalyDetector,
    MassBayes,
    MassDissimilarity,
    MassEstimator,
)

PACKAGES = [
    "sklearn",
    "scipy",
    "pandas",
    "sympy",
    "matplotlib",
    "numba",
    "dask",
    "numpy",
    "narwhals",
    "polars",
]
N_LINES = 30
N_TRAIN = 10_000
N_OUTLIERS = 40


def load_source_passages() -> tuple[list[str], np.ndarray]:
    """Return shuffled passages of the source of PACKAGES, and the package index of each."""
    rng = np.random.default_rng(0)
    passages = []
    for label, name in enumerate(PACKAGES):
        paths = sorted(Path(find_spec(name).origin).parent.rglob("*.py"))
        lines = [line for path in paths for line in path.read_text(errors="ignore").splitlines()]
        starts = rng.permutation(len(lines) // N_LINES)[:1400] * N_LINES
        passages += [("\n".join(lines[start : start + N_LINES]), label) for start in starts]
    texts, labels = zip(*(passages[i] for i in rng.permutation(len(passages))), strict=True)
    return list(texts), np.array(labels)


def fit_and_evaluate(model: Any, X: Any, y: np.ndarray) -> None:
    """Fit model, and call score_samples on X if it exists, or else predict."""
    model.fit(X, y)
    if hasattr(model, "score_samples"):
        model.score_samples(X)
    else:
        model.predict(X)


def measure_traced_megabytes(call: Callable[[], Any]) -> float:
    """Return the peak megabytes that tracemalloc records during call."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def benchmark_time_and_memory(matrices: dict[str, Any], y: np.ndarray) -> Table:
    """Tabulate each estimator's time and peak memory on each of matrices."""
    table = Table(
        f"Fit on {N_TRAIN:,} passages of {N_LINES} lines from the source of {len(PACKAGES)} Python "
        "packages, as tf-idf, and score them, on one thread. Memory is the peak of NumPy's arrays.",
        ["estimator", *(f"{name}: {quantity}" for name in matrices for quantity in ("time", "MB"))],
    )
    for estimator_class in (MassAnomalyDetector, IsolationForest, MassEstimator, DEMassDensity,
                 MassBayes, DEMassBayes, MultinomialNB):  # fmt: skip
        calls = [
            partial(fit_and_evaluate, estimator_class(), X[:N_TRAIN], y[:N_TRAIN])
            for X in matrices.values()
        ]
        cells = [
            (format_duration(measure_best_time(call)), f"{measure_traced_megabytes(call):.0f}")
            for call in calls
        ]
        table.add_row(estimator_class.__name__, *np.ravel(cells))
    return table


def benchmark_quality(X: Any, y: np.ndarray) -> Table:
    """Tabulate the quality of classification, outlier detection and retrieval."""
    table = Table(
        "The same passages: the accuracy of naming the package of others; the ROC-AUC of finding "
        f"{N_OUTLIERS} passages of another package among one package's, as a mean over the "
        "packages; and the fraction of the 10 passages retrieved that come from the query's "
        "package.",
        ["job", "estimator", "result"],
    )
    train = slice(N_TRAIN)
    test = slice(N_TRAIN, None)
    randomized_classes = (MassBayes, DEMassBayes, RandomForestClassifier)
    for model in (
        *(estimator_class(random_state=0) for estimator_class in randomized_classes),
        MultinomialNB(alpha=0.03),
    ):
        accuracy = model.fit(X[train], y[train]).score(X[test], y[test])
        table.add_row("classify", type(model).__name__, accuracy)
    for estimator_class in (MassAnomalyDetector, IsolationForest):
        aucs = []
        for label in range(len(PACKAGES)):
            outlier_indices = np.flatnonzero(y == (label + 3) % len(PACKAGES))[:N_OUTLIERS]
            rows = np.union1d(np.flatnonzero(y == label), outlier_indices)
            scores = estimator_class(random_state=0).fit(X[rows]).score_samples(X[rows])
            aucs.append(roc_auc_score(y[rows] == label, scores))
        table.add_row("detect outliers", estimator_class.__name__, np.mean(aucs))
    queries = slice(-500, None)
    dissimilarities = MassDissimilarity(random_state=0).fit(X[train]).transform(X[queries])
    cosine_distances = -(X[queries] @ X[train].T).toarray()
    for name, distances in (("MassDissimilarity", dissimilarities), ("cosine", cosine_distances)):
        table.add_row("retrieve", name, np.mean(y[distances.argsort()[:, :10]] == y[queries, None]))
    return table


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the tables of time and memory, and of quality."""
    texts, y = load_source_passages()
    X = TfidfVectorizer().fit_transform(texts)
    hashed = TfidfTransformer().fit_transform(
        HashingVectorizer(alternate_sign=False).transform(texts)
    )
    yield benchmark_time_and_memory(
        {f"{matrix.shape[1]:,} columns": matrix for matrix in (X, hashed)}, y
    )
    yield benchmark_quality(X, y)
