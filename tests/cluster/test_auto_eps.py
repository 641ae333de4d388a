"""DEMassDBSCAN with eps="auto", and the score that compares values of eps."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV

from massest._neighbors._space import make_metric_space
from massest._utils._parallel import Runner
from massest.cluster import DEMassDBSCAN, MassClusterer, _predict
from massest.cluster._basins import find_basins
from massest.cluster._density_graph import _count_shared_neighbors, build_density_graph
from massest.cluster._rand_index import compute_adjusted_rand_index
from massest.cluster._sampling import draw_density_sample
from massest.cluster._separation import MIN_SEPARATION, BasinMerger
from tests.naive import cluster as naive

# The parameter grids include values of eps that are too small.
pytestmark = pytest.mark.filterwarnings("ignore:Every row is noise")

SHAPES = {
    "moons": make_moons(1500, noise=0.06, random_state=0),
    "rings": make_circles(1500, noise=0.04, factor=0.5, random_state=0),
    "few rows": make_blobs(60, cluster_std=0.5, random_state=1),
    "one column": make_blobs(900, centers=[[0], [9], [20]], random_state=0),
    "100 columns": make_blobs(900, 100, centers=6, random_state=0),
    "many clusters": make_blobs(
        5000, centers=np.mgrid[:5, :5].reshape(2, -1).T * 8, random_state=0
    ),
}
MOONS, MOON_LABELS = SHAPES["moons"]


def build_euclidean_graph(X, mass):
    space = make_metric_space("euclidean", None, None)
    return build_density_graph(space, X, np.arange(len(X)), mass, 5, Runner())


@pytest.mark.parametrize("shape", SHAPES)
def test_clusters_match_the_generating_labels(shape):
    X, y = SHAPES[shape]
    model = DEMassDBSCAN().fit(X)
    assert len(model.cluster_eps_) == y.max() + 1
    assert adjusted_rand_score(y, model.labels_) > 0.8
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("noise", [0.05, 0.06])
@pytest.mark.parametrize("make_data", [make_moons, partial(make_circles, factor=0.5)])
def test_elongated_clusters_are_neither_split_nor_merged(make_data, noise):
    for seed in range(40):
        X, y = make_data(1000, noise=noise, random_state=seed)
        labels = DEMassDBSCAN().fit_predict(X)
        assert labels.max() == 1, seed
        assert adjusted_rand_score(y, labels) > 0.9, seed


def test_touching_blobs_are_split_despite_a_more_distant_one():
    for seed in range(10):
        X = make_blobs(900, centers=[[0, 0], [4.5, 0], [30, 0]], random_state=seed)[0]
        assert DEMassDBSCAN().fit_predict(X).max() == 2, seed


@pytest.mark.parametrize("n_columns", [2, 5, 30])
@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_unimodal_data_gives_one_cluster(distribution, n_columns):
    X = getattr(np.random.default_rng(0), distribution)(size=(2000, n_columns))
    labels = DEMassDBSCAN().fit_predict(X)
    assert labels.max() == 0
    assert np.mean(labels < 0) < 0.1


def test_clusters_of_unequal_density_are_split_in_high_dimensions():
    scores = []
    for seed in range(10):
        centers = [np.zeros(10), np.full(10, 1.6)]
        X, y = make_blobs([400, 200], centers=centers, cluster_std=[0.6, 1], random_state=seed)
        scores.append(adjusted_rand_score(y, DEMassDBSCAN().fit_predict(X)))
    assert np.mean(scores) > 0.8


def test_shared_neighbor_counts_match_set_intersections():
    X = np.random.default_rng(0).normal(size=(200, 5))
    neighbors = np.argsort(cdist(X, X))[:, :12].copy()
    sources = np.arange(200).repeat(4)
    targets = neighbors[:, 1:5].ravel()
    counts = np.empty(800)
    _count_shared_neighbors(neighbors, sources, targets, np.full(200, -1), counts)
    edges = zip(sources, targets, strict=True)
    expected = [len({*neighbors[source]} & {*neighbors[target]}) for source, target in edges]
    assert counts.tolist() == expected


def test_cluster_eps_adapts_to_each_cluster():
    centers = [[0, 0], [0.2, 0], [30, 0]]
    X, y = make_blobs([900, 600, 300], centers=centers, cluster_std=[0.02, 0.02, 3], random_state=0)
    model = DEMassDBSCAN().fit(X)
    assert np.mean(model.labels_ == y) > 0.9
    assert model.cluster_eps_[2] > 50 * model.cluster_eps_[0]
    assert model.eps_ in model.cluster_eps_[:2]
    assert model.predict([[0.1, 1], [30, 1]]).tolist() == [-1, 2]


def test_uniform_background_and_outliers_are_noise():
    background = np.random.default_rng(0).uniform(-4, 4, (100, 2))
    labels = DEMassDBSCAN().fit_predict(np.r_[MOONS, background, [[1e12, 0]]])
    assert adjusted_rand_score(MOON_LABELS, labels[:1500]) > 0.95
    assert np.mean(labels[1500:] == -1) > 0.8
    assert labels[-1] == -1


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1.7e9)])
def test_labels_are_invariant_to_scale_and_offset(scale, offset):
    plain = DEMassDBSCAN().fit(MOONS)
    scaled = DEMassDBSCAN().fit(MOONS * scale + offset)
    assert_array_equal(scaled.labels_, plain.labels_)
    assert_allclose(scaled.cluster_eps_ / scale, plain.cluster_eps_, rtol=1e-4)


def test_integer_weights_equal_repeated_rows():
    weights = np.random.default_rng(0).integers(4, size=1500)
    weighted = DEMassDBSCAN().fit(MOONS, sample_weight=weights)
    assert_array_equal(
        weighted.labels_, DEMassDBSCAN().fit(MOONS.repeat(weights, 0)).predict(MOONS)
    )
    assert adjusted_rand_score(MOON_LABELS, weighted.labels_) > 0.9


def test_blobs_rounded_to_integers_are_recovered():
    X, y = make_blobs(20_000, centers=[[0, 0], [20, 0], [0, 20]], cluster_std=2.5, random_state=0)
    assert adjusted_rand_score(y, DEMassDBSCAN().fit_predict(X.round())) > 0.98


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        ([[1.0]], [-1]),
        ([[1.0], [2]], [-1, -1]),
        ([[1.0]] * 9, [0] * 9),
        ([[0.0]] * 6 + [[1]] * 9 + [[7]] * 5 + [[3]], [1] * 6 + [0] * 9 + [2] * 5 + [-1]),
    ],
)
def test_labels_of_tiny_tables(X, expected):
    assert DEMassDBSCAN().fit_predict(X).tolist() == expected


def test_min_samples_is_the_minimum_cluster_mass():
    X = make_blobs([500, 60], centers=[[0, 0], [30, 0]], random_state=0)[0]
    assert [DEMassDBSCAN(min_samples=m).fit(X).labels_.max() for m in (5, 100, 600)] == [1, 0, -1]


def test_rows_outside_the_sample_are_labeled():
    model = DEMassDBSCAN(max_samples=0.4).fit(MOONS)
    assert len(model.core_sample_indices_) <= 600
    assert adjusted_rand_score(MOON_LABELS, model.labels_) > 0.95
    assert_array_equal(model.predict(MOONS), model.labels_)


def test_dense_sparse_and_precomputed_inputs_agree():
    X = np.r_[MOONS[:500], MOONS[:50]]
    expected = DEMassDBSCAN().fit(X)
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((550, 40))])
    for table, metric in [(wide, "l2"), (cdist(X, X), "precomputed")]:
        model = DEMassDBSCAN(metric=metric).fit(table)
        assert_array_equal(model.labels_, expected.labels_)
        assert_array_equal(model.predict(table), expected.labels_)
        assert model.score(table) == pytest.approx(expected.score(X), abs=0.02)


def test_cosine_metric_clusters_directions_and_zero_rows_are_noise():
    rng = np.random.default_rng(0)
    X, y = make_blobs(900, centers=np.eye(3) * 9, random_state=0)
    X = np.r_[X * rng.lognormal(size=(900, 1)), np.zeros((20, 3))]
    labels = DEMassDBSCAN(metric="cosine").fit_predict(X)
    assert adjusted_rand_score(y, labels[:900]) > 0.9
    assert set(labels[900:]) == {-1}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_nearest_neighbors_match_brute_force(p, container):
    rng = np.random.default_rng(0)
    X = rng.integers(9, size=(600, 40)) * (rng.random((600, 40)) < 0.1) * 1.0
    space = make_metric_space("minkowski", p, None)
    distances = cdist(X[400:], X[:400], "minkowski", p=p)
    index = space.build_nearest_index(space.embed_samples(container(X[:400])), None, None)
    nearest_distances, neighbors = index.query_nearest(X[400:], 7, Runner())
    assert_allclose(nearest_distances, np.sort(distances)[:, :7])
    assert_allclose(nearest_distances, np.take_along_axis(distances, neighbors, axis=1))


@pytest.mark.parametrize("shape", ["moons", "rings", "many clusters"])
def test_grid_search_tunes_eps(shape):
    X, y = SHAPES[shape]
    search = GridSearchCV(DEMassDBSCAN(), {"eps": np.geomspace(0.005, 20, 25)}, cv=3).fit(X)
    assert adjusted_rand_score(y, search.best_estimator_.labels_) > 0.9
    assert search.cv_results_["mean_test_score"][[0, -1]].tolist() == [0, 0]


def test_score_prefers_whole_rings_to_fragments():
    X, y = SHAPES["rings"]
    grid = {"eps": np.geomspace(0.02, 0.3, 15)}
    search = GridSearchCV(DEMassDBSCAN(), grid, cv=[(np.arange(len(X)),) * 2]).fit(X)
    assert adjusted_rand_score(y, search.best_estimator_.labels_) > 0.97


@pytest.mark.parametrize("n_repeats", [1, 9])
def test_score_with_two_unique_rows(n_repeats):
    X = np.repeat([[0.0], [9.0]], n_repeats, axis=0)
    score = DEMassDBSCAN(1, min_samples=1).fit(X).score(X)
    assert score == (0.5 if n_repeats > 1 else 0)


@pytest.mark.parametrize("n_columns", [2, 12])
@pytest.mark.parametrize("p", [1.0, 2.0, np.inf])
@pytest.mark.parametrize("n_clusters", [1, 3, 40])
def test_prediction_is_the_label_of_the_nearest_core_sample(n_columns, p, n_clusters, monkeypatch):
    """The clusters touch and have different radii, so an early exit can give a wrong label."""
    monkeypatch.setattr(_predict, "_SEARCH_CHUNK_VALUES", 1400 * n_columns)
    rng = np.random.default_rng(0)
    cores, queries = rng.normal(size=(2, 3000, n_columns))
    labels = cdist(cores, cores[:n_clusters]).argmin(axis=1)
    distances = cdist(queries, cores, "minkowski", p=p)
    radii = np.median(distances.min(axis=1)) * np.geomspace(1, 4, n_clusters)
    space = make_metric_space("minkowski", p, None)
    predictor = _predict.NearestCorePredictor(space, cores, np.arange(3000), labels, radii)
    nearest_labels = labels[distances.argmin(axis=1)]
    expected = np.where(distances.min(axis=1) <= radii[nearest_labels], nearest_labels, -1)
    assert_array_equal(predictor.predict(queries, Runner()), expected)


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "size"),
    [(40_000, 500, 40_000), (10**6, 2, 250_000), (10**6, 128, 2**17), (10**6, 500, 50_000)],
)
def test_automatic_sample_size_is_bounded(n_rows, n_columns, size):
    indices, mass = draw_density_sample(
        sparse.csr_array((n_rows, n_columns)), np.ones(n_rows), "auto", 0
    )
    assert len(indices) == size
    assert mass.sum() == pytest.approx(n_rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("n_clusters", "cluster_size", "cluster_std"), [(50, 20, 0), (300, 8, 0.01)]
)
def test_many_small_clusters_are_recovered(n_clusters, cluster_size, cluster_std, seed):
    rng = np.random.default_rng(seed)
    y = np.arange(n_clusters).repeat(cluster_size)
    X = rng.normal(rng.uniform(0, 100, (n_clusters, 2))[y], cluster_std)
    assert adjusted_rand_score(y, DEMassDBSCAN().fit_predict(X)) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_dense_uniform_background_is_noise(seed):
    blobs, y = make_blobs(2000, centers=[[10, 10], [50, 20], [30, 50]], random_state=seed)
    background = np.random.default_rng(seed).uniform(0, 60, (4000, 2))
    labels = DEMassDBSCAN().fit_predict(np.r_[blobs, background])
    assert adjusted_rand_score(y, labels[:2000]) > 0.9
    assert np.mean(labels[2000:] == -1) > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_background_between_small_clusters_is_noise(seed):
    rng = np.random.default_rng(seed)
    y = np.arange(150).repeat(12)
    X = np.r_[rng.normal(rng.uniform(0, 100, (150, 2))[y], 0.03), rng.uniform(0, 100, (700, 2))]
    labels = DEMassDBSCAN().fit_predict(X)
    assert adjusted_rand_score(y, labels[: len(y)]) > 0.95
    assert np.mean(labels[len(y) :] == -1) > 0.95


@pytest.mark.parametrize(("n_rows", "n_background"), [(100, 20), (300, 50), (300, 80)])
def test_sparse_background_of_a_small_table_is_noise(n_rows, n_background):
    is_noise = []
    for seed in range(5):
        blobs = make_blobs(n_rows, centers=[[10, 10], [30, 30]], random_state=seed)[0]
        background = np.random.default_rng(seed).uniform(0, 40, (n_background, 2))
        is_noise.append(DEMassDBSCAN().fit_predict(np.r_[blobs, background]) < 0)
    noise_fractions = np.mean(is_noise, axis=0)
    assert noise_fractions[:n_rows].mean() < 0.02 and noise_fractions[n_rows:].mean() > 0.85


@pytest.mark.parametrize("min_mass", [1, 12])
def test_basins_match_naive_watershed(min_mass):
    X, _ = make_blobs(300, centers=8, random_state=0)
    mass = np.random.default_rng(0).uniform(0.5, 2, len(X))
    graph = build_euclidean_graph(X, mass)
    basins = find_basins(graph, mass, min_mass)
    expected = naive.find_basins(graph, mass, min_mass)
    assert len(expected) == len(basins.mode_log_density) > 3
    for label, mode in enumerate(basins.mode_log_density):
        assert expected[frozenset(np.flatnonzero(basins.labels == label))] == pytest.approx(mode)


@pytest.mark.parametrize("n_columns", [2, 3])
def test_separation_matches_its_formula_and_bounds_the_merged_clusters(n_columns):
    blobs = make_blobs(450, centers=4.5 * np.eye(3, n_columns), random_state=0)[0]
    strip = 30 + np.random.default_rng(0).random((300, n_columns)) * [10, 1, 1][:n_columns]
    X = np.r_[blobs, strip]
    mass = np.ones(len(X))
    graph = build_euclidean_graph(X, mass)
    basins = find_basins(graph, mass, 5)
    merger = BasinMerger(graph, basins)
    modes = basins.mode_log_density[basins.labels]
    for a, b in basins.labels[graph.edges[basins.saddle_edges]]:
        expected = naive.compute_separation(graph, modes, basins.labels == a, basins.labels == b)
        assert np.exp(merger.compute_log_separation(a, b)) == pytest.approx(expected)

    labels = BasinMerger(graph, basins).merge_until_separated()
    assert 0 < labels.max() < basins.labels.max()
    separations = [
        naive.compute_separation(graph, modes, labels == a, labels == b)
        for a, b in np.unique(np.sort(labels[graph.edges]), axis=0)
        if a != b
    ]
    assert min(separations) > MIN_SEPARATION


@pytest.mark.parametrize("estimator", [DEMassDBSCAN(), MassClusterer()], ids=repr)
def test_interlocked_rings_and_unequal_crescents_are_recovered(estimator):
    scores = []
    for seed in range(10, 15):
        rng = np.random.default_rng(seed)
        angle = rng.uniform(0, 2 * np.pi, 1200)
        ring = np.arange(1200) % 2
        X = np.c_[np.cos(angle) + ring, np.sin(angle) * (1 - ring), np.sin(angle) * ring]
        scores.append(adjusted_rand_score(ring, estimator.fit_predict(rng.normal(X, 0.06))))
        X, crescent = make_moons((300, 110), noise=0.07, random_state=seed)
        scores.append(adjusted_rand_score(crescent, estimator.fit_predict(X)))
    assert np.mean(scores) > 0.93


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_intrinsic_dimension_of_a_linear_subspace(dimension):
    rng = np.random.default_rng(0)
    orthonormal_basis, _ = np.linalg.qr(rng.normal(size=(8, dimension)))
    X = rng.random((3000, dimension)) @ orthonormal_basis.T
    assert build_euclidean_graph(X, np.ones(len(X))).dimension == pytest.approx(dimension, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_adjusted_rand_index_matches_scikit_learn_with_noise_as_singletons(seed):
    rng = np.random.default_rng(seed)
    reference = rng.integers(-1, 4, 300)
    labels = np.where(rng.random(300) < 0.7, reference, rng.integers(-1, 6, 300))
    singletons = 10 + np.arange(300)
    expected = adjusted_rand_score(*(np.where(y < 0, singletons, y) for y in (reference, labels)))
    assert compute_adjusted_rand_index(reference, labels) == pytest.approx(expected)


def test_zero_split_weight_penalizes_only_merges():
    fine = np.arange(120) % 4
    coarse = fine % 2
    assert compute_adjusted_rand_index(coarse, fine, split_weight=0) == pytest.approx(1)
    assert compute_adjusted_rand_index(fine, coarse, split_weight=0) < 0.4


@pytest.mark.parametrize("max_samples", ["auto", 0.3])
def test_labels_are_invariant_to_row_order(max_samples):
    X = make_blobs(6000, centers=12, random_state=1)[0].round(1)
    order = np.random.default_rng(0).permutation(6000)
    model = DEMassDBSCAN(max_samples=max_samples)
    assert_array_equal(model.fit_predict(X)[order], model.fit_predict(X[order]))


def test_cross_validation_on_small_folds_does_not_merge_until_separated():
    X, y = make_blobs(640, centers=np.mgrid[:4, :4].reshape(2, -1).T * 7, random_state=0)
    search = GridSearchCV(DEMassDBSCAN(), {"eps": [0.5, 2.5, 3, 4, "auto"]}, cv=3).fit(X)
    assert adjusted_rand_score(y, search.best_estimator_.labels_) > 0.9
