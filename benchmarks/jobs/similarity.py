"""Clustering and retrieval quality of mass-based dissimilarity."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.metrics import average_precision_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import minmax_scale

from benchmarks.report import Table
from massest import MBSCAN, MassRetriever

PUBLISHED_F1 = {load_iris: 0.966, load_wine: 0.927, load_breast_cancer: 0.895}
MIN_SAMPLES = (3, 5, 10, 20, 40)
N_QUERIES = 100
N_ROUNDS = 5
N_MARKED = 2


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the tables of clustering and of retrieval."""
    yield benchmark_clustering()
    yield benchmark_retrieval()


def benchmark_clustering() -> Table:
    """Tabulate the best F1 of MBSCAN and DBSCAN over parameter grids."""
    table = Table(
        "Best F1 (the mean over the classes, each matched to one cluster) in a search with the "
        "labels over eps, min_samples and, for isolation, max_samples; and MBSCAN's F1 with no "
        "search. DBSCAN takes columns scaled to [0, 1]. With no search, breast cancer's "
        "overlapping classes stay one cluster.",
        ["table", "published", "isolation", "mass", "DBSCAN", "MBSCAN()"],
    )
    make_mbscan = partial(MBSCAN, random_state=0)
    searches = [
        [
            make_mbscan(eps, min_samples=k, measure="isolation", max_samples=max_samples)
            for eps, k, max_samples in product(
                np.arange(0.3, 0.96, 0.02), MIN_SAMPLES, (8, 16, 32, 64)
            )
        ],
        [
            make_mbscan(eps, min_samples=k)
            for eps, k in product(np.arange(0.1, 0.6, 0.01), MIN_SAMPLES)
        ],
        [DBSCAN(eps, min_samples=k) for eps, k in product(np.arange(0.02, 1, 0.01), MIN_SAMPLES)],
        [make_mbscan()],
    ]
    for load_dataset, published in PUBLISHED_F1.items():
        X, y = load_dataset(return_X_y=True)
        X = minmax_scale(X)
        best_f1 = [
            max(compute_matched_f1(y, model.fit_predict(X)) for model in search)
            for search in searches
        ]
        table.add_row(load_dataset.__name__.removeprefix("load_"), published, *best_f1)
    return table


def compute_matched_f1(y: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean F1 over the classes, under the best one-to-one matching to clusters."""
    contingency = contingency_matrix(y, labels)
    if labels.min() < 0:
        contingency = contingency[:, 1:]  # The first column counts the noise label, -1.
    f1 = 2 * contingency / (np.bincount(y)[:, None] + contingency.sum(axis=0))
    return f1[linear_sum_assignment(f1, maximize=True)].sum() / len(f1)


def benchmark_retrieval() -> Table:
    """Tabulate the mean average precision on digits after each round of relevance feedback."""
    table = Table(
        f"Mean average precision of {N_QUERIES} queries on digits. A round of feedback marks the "
        f"{N_MARKED} best-ranked unmarked rows of the right digit and of wrong digits; marked rows "
        "are left out of the score. Rocchio's weights are 1, 0.75 and 0.15. Path length is the "
        "weaker published form: it sees only how deep a row lies in each tree, not in which leaf.",
        ["ranking", "query", *(f"round {index + 1}" for index in range(N_ROUNDS))],
    )
    X, y = load_digits(return_X_y=True)

    def score_with_rocchio(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
        """Score X by minus the distance to the Rocchio query. positives[0] is the query."""
        weighted_groups = [(1, positives[:1]), (0.75, positives[1:]), (-0.15, negatives)]
        weights = [weight for weight, rows in weighted_groups if len(rows)]
        means = [rows.mean(axis=0) for _, rows in weighted_groups if len(rows)]
        return -np.linalg.norm(X - np.average(means, axis=0, weights=weights), axis=1)

    rankers = {
        "MassRetriever": MassRetriever(random_state=0).fit(X).relevance,
        'measure="path-length"': MassRetriever("path-length", random_state=0).fit(X).relevance,
        "Euclidean with Rocchio": score_with_rocchio,
    }
    for name, score_relevance in rankers.items():
        table.add_row(name, *simulate_relevance_feedback(score_relevance, X, y))
    return table


def simulate_relevance_feedback(
    score_relevance: Callable, X: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Return the mean average precision for the query alone and after each feedback round.

    score_relevance(positives, negatives) returns one score per row of X.
    """
    precisions = np.empty((N_QUERIES, N_ROUNDS + 1))
    for index, query in enumerate(
        np.random.default_rng(0).choice(len(X), N_QUERIES, replace=False)
    ):
        positives = [query]
        negatives = []
        is_relevant = y == y[query]
        for round_index in range(N_ROUNDS + 1):
            scores = score_relevance(X[positives], X[negatives])
            unmarked = np.delete(np.arange(len(X)), positives + negatives)
            precisions[index, round_index] = average_precision_score(
                is_relevant[unmarked], scores[unmarked]
            )
            ranked = unmarked[np.argsort(-scores[unmarked], kind="stable")]
            positives += ranked[is_relevant[ranked]][:N_MARKED].tolist()
            negatives += ranked[~is_relevant[ranked]][:N_MARKED].tolist()
    return precisions.mean(axis=0)
