"""Compare the k-d tree, the brute-force and blocked searches, and union-find with SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from massest._neighbors._base_tree_index import _POWER_COST, BaseKDTreeIndex
from massest._neighbors._blocked import PairwiseIndex
from massest._neighbors._principal import compute_principal_components
from massest._neighbors._radius_index import KDTreeRadiusIndex
from massest._neighbors._sparse_index import SparseIndex
from massest._neighbors._tree_index import KDTreeIndex
from massest._neighbors._union_find import compress_paths, relabel_by_first_occurrence, union_pairs
from massest._utils._parallel import Runner


def make_data_with_sentinels(rng):
    X = rng.normal(size=(1100, 6))
    X[::90, 0] = 1e4
    X[5, 1] = -1e30
    return X


DATA_GENERATORS = {
    "ties": lambda rng: rng.integers(0, 4, (1100, 7)).astype(float),
    "tight clusters": lambda rng: rng.normal(size=(1600, 5)) + 1e6 * rng.integers(0, 3, (1600, 1)),
    "heavy tails": lambda rng: rng.standard_cauchy((1025, 20)),
    "sentinels": make_data_with_sentinels,
}


def assert_nearest_are_exact(index, X, queries, n_neighbors, p, runner):
    """Assert that ``query_nearest`` agrees with ``cdist``, and on integers in tie-breaking too."""
    all_distances = cdist(X if queries is None else queries, X, "minkowski", p=p)
    if queries is None:
        np.fill_diagonal(all_distances, np.inf)
    distances, indices = index.query_nearest(queries, n_neighbors, runner)
    assert_allclose(distances, np.sort(all_distances)[:, :n_neighbors], rtol=1e-9)
    assert_allclose(distances, np.take_along_axis(all_distances, indices, axis=1), rtol=1e-9)
    if (np.round(X) == X).all():
        expected_indices = np.argsort(all_distances.round(9), kind="stable")[:, :n_neighbors]
        assert_array_equal(indices, expected_indices)


@pytest.mark.parametrize("data_name", DATA_GENERATORS)
@pytest.mark.parametrize("uses_brute_force", [False, True])
@pytest.mark.parametrize(("n_neighbors", "n_jobs"), [(1, 1), (20, 2), (600, 1)])
def test_tree_and_brute_force_searches_are_exact(
    data_name, uses_brute_force, n_neighbors, n_jobs, monkeypatch
):
    monkeypatch.setattr(KDTreeIndex, "_is_brute_force_faster", lambda *_: uses_brute_force)
    X = DATA_GENERATORS[data_name](np.random.default_rng(0))
    queries = DATA_GENERATORS[data_name](np.random.default_rng(1))[:600]
    index = KDTreeIndex(X, 2.0, None)
    assert_nearest_are_exact(index, X, None, n_neighbors, 2, Runner(n_jobs))
    assert_nearest_are_exact(index, X, queries, n_neighbors, 2, Runner(n_jobs))


@pytest.mark.parametrize("p", [1.0, 2.0, np.inf])
def test_ties_in_distance_go_to_the_lower_index(p):
    X = np.random.default_rng(0).integers(0, 3, (300, 8)).astype(float)
    for index in KDTreeIndex(X, p, None), SparseIndex(sparse.csr_array(X), p):
        assert_nearest_are_exact(index, X, None, 9, p, Runner())
        assert_nearest_are_exact(index, X, X[:70] + 1, 9, p, Runner())


@pytest.mark.parametrize("p", [1.0, 2.0])
def test_query_radius_returns_the_minimum_label_within_the_radius(p):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 12, (400, 4)).astype(float)
    queries = rng.integers(-1, 13, (200, 4)).astype(float)
    labels = rng.integers(0, 9, len(X))
    radius = 2.0
    is_neighbor = cdist(queries, X, "minkowski", p=p) <= radius
    expected = [labels[mask].min() if mask.any() else -1 for mask in is_neighbor]
    assert set(expected) == set(range(-1, 9))
    for index in (
        KDTreeRadiusIndex(X, p, radius),
        SparseIndex(sparse.csr_array(X), p, radius),
        PairwiseIndex(X, lambda rows: cdist(rows, X, "minkowski", p=p), radius),
    ):
        index.set_labels(labels)
        assert_array_equal(index.query_radius(queries, Runner()), expected)


def test_splitting_batches_into_small_chunks_does_not_change_results(monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 12))
    expected, _ = KDTreeRadiusIndex(X, 3.0, 2.0).run_dbscan(4, np.ones(300), Runner())
    assert {-1, 0} <= set(expected)

    queries_per_chunk = 7
    monkeypatch.setattr(
        f"{BaseKDTreeIndex.__module__}._OPERATIONS_PER_CHUNK",
        queries_per_chunk * X.size * _POWER_COST,
    )
    labels, _ = KDTreeRadiusIndex(X, 3.0, 2.0).run_dbscan(4, np.ones(300), Runner())
    assert_array_equal(labels, expected)
    for queries in (None, X[:100] + 0.1):
        assert_nearest_are_exact(KDTreeIndex(X, 3.0, None), X, queries, 5, 3, Runner())


def test_brute_force_is_selected_only_if_pruning_fails():
    rng = np.random.default_rng(0)
    X_isotropic = rng.normal(size=(4000, 30))
    X_elongated = X_isotropic + 1e3 * rng.random((4000, 1))
    assert KDTreeIndex(X_isotropic, 2.0, None)._is_brute_force_faster(20)
    assert not KDTreeIndex(X_elongated, 2.0, None)._is_brute_force_faster(20)


@pytest.mark.parametrize("seed", range(3))
def test_union_find_matches_connected_components(seed):
    sources, targets = np.random.default_rng(seed).integers(0, 500, (2, 300))
    parent = np.arange(500)
    union_pairs(parent, sources, targets)
    compress_paths(parent)
    graph = sparse.coo_array((np.ones(300), (sources, targets)), shape=(500, 500))
    _, expected = connected_components(graph, directed=False)
    assert_array_equal(relabel_by_first_occurrence(parent), expected)


@pytest.mark.parametrize("n_components", [6, 40])
def test_principal_components_match_the_covariance_eigenvectors(n_components):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 40)) + 0.1 * rng.normal(size=(300, 40))
    variances, components = compute_principal_components(X - X.mean(axis=0), n_components, rng)
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(X.T, bias=True))
    assert_allclose(variances[-3:], eigenvalues[-3:], rtol=1e-6)
    assert_allclose(abs(components[:, -3:].T @ eigenvectors[:, -3:]), np.eye(3), atol=1e-4)
