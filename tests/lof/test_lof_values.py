"""Compare DEMassLOF's scores with scikit-learn's and with the definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.metrics import pairwise_distances, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

from massest import DEMassLOF
from tests.naive.lof import compute_outlier_factors


def make_gaussian(n_rows, n_columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns))


def fit_factors(X, **params):
    return -DEMassLOF(**params).fit(X).negative_outlier_factor_


def assert_matches_sklearn(X, queries, **params):
    """Assert that DEMassLOF and LocalOutlierFactor agree on the training rows and the queries."""
    model = DEMassLOF(novelty=True, **params).fit(X)
    reference = LocalOutlierFactor(novelty=True, **params).fit(X)
    # scikit-learn adds 1e-10 to each mean distance.
    assert_allclose(model.negative_outlier_factor_, reference.negative_outlier_factor_, rtol=1e-5)
    assert_allclose(model.score_samples(queries), reference.score_samples(queries), rtol=1e-5)
    assert model.effective_metric_ == reference.effective_metric_
    np.testing.assert_equal(model.effective_metric_params_, reference.effective_metric_params_)


@pytest.mark.parametrize("n_rows", [2, 3, 32, 33, 65, 700])
@pytest.mark.parametrize("n_columns", [1, 4, 7, 30])
@pytest.mark.parametrize("n_neighbors", [1, 20, 63])
def test_factors_match_sklearn(n_rows, n_columns, n_neighbors):
    X = make_gaussian(n_rows, n_columns)
    queries = 2 * make_gaussian(30, n_columns, seed=1)
    assert_matches_sklearn(X, queries, n_neighbors=min(n_neighbors, n_rows - 1))


@pytest.mark.parametrize("n_columns", [2, 10, 40])
@pytest.mark.parametrize("distribution", ["standard_normal", "standard_cauchy"])
def test_factors_match_sklearn_on_many_rows(n_columns, distribution):
    X = getattr(np.random.default_rng(0), distribution)((3100, n_columns))
    assert_matches_sklearn(X[:3000], X[3000:])


@pytest.mark.parametrize("seed", range(3))
def test_ties_and_duplicates_select_the_lowest_indices(seed):
    X, queries = np.split(np.random.default_rng(seed).integers(0, 3, (650, 5)), [600])
    model = DEMassLOF(novelty=True).fit(X)
    assert_allclose(-model.negative_outlier_factor_, compute_outlier_factors(X, 20))
    assert_allclose(-model.score_samples(queries), compute_outlier_factors(X, 20, queries))


@pytest.mark.parametrize(
    "params",
    [
        {"metric": "manhattan"},
        {"metric": "chebyshev"},
        {"metric": "cosine"},
        {"p": 3},
        {"p": 1.5},
        {"metric_params": {"w": np.arange(6.0)}},
        {"metric": "canberra"},
        {"metric": lambda a, b: abs(a[0] - b[0])},
    ],
    ids=lambda params: next(iter(params)),
)
def test_factors_match_sklearn_for_each_metric(params):
    assert_matches_sklearn(make_gaussian(200, 6), make_gaussian(20, 6, seed=1), **params)


def test_haversine_and_precomputed_match_sklearn():
    X = make_gaussian(300, 2) / 4
    queries = make_gaussian(20, 2, seed=1) / 3
    assert_matches_sklearn(X, queries, metric="haversine")
    assert_matches_sklearn(
        pairwise_distances(X), pairwise_distances(queries, X), metric="precomputed"
    )


def test_zero_vector_has_cosine_distance_one():
    X = np.abs(make_gaussian(100, 3))
    X[0] = 0
    expected = -LocalOutlierFactor(99, metric="cosine").fit(X).negative_outlier_factor_
    assert_allclose(fit_factors(X, n_neighbors=99, metric="cosine"), expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("n_columns", [8, 100])
def test_sparse_and_dense_input_give_equal_scores(metric, n_columns):
    X = make_gaussian(260, n_columns)
    X[(np.abs(X) < 1.3) & (np.arange(n_columns) > 2)] = 0
    X[:40] = X[0]
    params = {"metric": metric, "novelty": True}
    dense = DEMassLOF(**params).fit(X[:240])
    model = DEMassLOF(**params).fit(sparse.csc_matrix(X[:240]))
    assert_allclose(model.negative_outlier_factor_, dense.negative_outlier_factor_)
    for estimator, rows in ((model, X), (model, sparse.csr_array(X)), (dense, sparse.coo_array(X))):
        assert_allclose(estimator.score_samples(rows), dense.score_samples(X))


@pytest.mark.parametrize("n_unique", [2, 8, 150])
def test_duplicate_correction_matches_the_naive_implementation(n_unique):
    counts = np.resize([40, 1, 11, 10, 1, 3, 1, 1], n_unique)
    X = make_gaussian(n_unique, 3).repeat(counts, axis=0)
    queries = make_gaussian(30, 3, seed=1)
    model = DEMassLOF(10, novelty=True).fit(X)
    assert_allclose(-model.negative_outlier_factor_, compute_outlier_factors(X, 10))
    assert_allclose(-model.score_samples(queries), compute_outlier_factors(X, 10, queries))


@pytest.mark.parametrize("rounding_error", [0, 1e-16])
def test_outliers_rank_first_despite_duplicates(rounding_error):
    X = make_gaussian(600, 4)
    X[-180:] = 0.3 + rounding_error * (np.arange(180) % 12)[:, None]
    X[:4] += 8 * np.eye(4)
    factors = fit_factors(X)
    assert set(np.argsort(-factors)[:4]) == {0, 1, 2, 3}
    assert_allclose(factors[-180:], 1, rtol=0.1)


def test_constant_data_makes_every_other_row_an_outlier():
    model = DEMassLOF(novelty=True).fit(np.ones((50, 3)))
    assert_allclose(model.negative_outlier_factor_, -1)
    assert model.predict([[1, 1, 1], [1, 1.001, 1]]).tolist() == [1, -1]


@pytest.mark.parametrize(
    "transform", [lambda X: X + 1.7e9, lambda X: X * 1e-200, lambda X: X * 1e200]
)
def test_factors_are_invariant_to_translation_and_scale(transform):
    X = make_gaussian(300, 6)
    assert_allclose(fit_factors(transform(X)), fit_factors(X), rtol=1e-3)


@pytest.mark.parametrize("sentinel", [1e12, -1e300])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sentinel_value_does_not_mask_other_outliers(sentinel, dtype):
    X = make_gaussian(600, 6)
    X[0, 0] = max(sentinel, -3e38) if dtype == np.float32 else sentinel
    X[1:3, 0] = [9, -9]
    factors = fit_factors(X.astype(dtype))
    assert np.isfinite(factors).all()
    assert set(np.argsort(-factors)[:3]) == {0, 1, 2}


def test_scores_decrease_with_distance():
    rows = np.outer([3, 6, 50, 1e4, 1e12, 1e250], np.eye(6)[1])
    assert (
        np.diff(DEMassLOF(novelty=True).fit(make_gaussian(600, 6)).score_samples(rows)) < 0
    ).all()


def test_approximation_improves_with_max_candidates():
    X = make_gaussian(4000, 10)
    exact = -LocalOutlierFactor(algorithm="brute").fit(X).negative_outlier_factor_
    coarse = fit_factors(X, max_candidates=1)
    fine = fit_factors(X, max_candidates=1000)
    assert spearmanr(coarse, exact).statistic < spearmanr(fine, exact).statistic
    assert spearmanr(fine, exact).statistic > 0.95
    assert np.mean((fine > 1.5) == (exact > 1.5)) > 0.995


@pytest.mark.parametrize("n_columns", [2, 10])
def test_local_outliers_near_a_dense_cluster_rank_first(n_columns):
    directions = make_gaussian(10, n_columns, seed=2)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    outliers = 0.01 * (np.sqrt(n_columns) + 5) * directions
    X = np.vstack(
        [
            outliers,
            0.01 * make_gaussian(1000, n_columns),
            20 + make_gaussian(1000, n_columns, seed=1),
        ]
    )
    assert roc_auc_score(np.arange(len(X)) < 10, fit_factors(X)) > 0.99


@pytest.mark.parametrize("params", [{}, {"max_candidates": 300}, {"algorithm": "demass"}], ids=str)
@pytest.mark.parametrize("n_columns", [12, 37])
def test_scores_are_independent_of_batch_size_and_n_jobs(params, n_columns):
    X = make_gaussian(4000, n_columns)
    queries = make_gaussian(2000, n_columns, seed=1)
    model, threaded = (DEMassLOF(novelty=True, n_jobs=n, **params).fit(X) for n in (None, 2))
    assert_array_equal(model.negative_outlier_factor_, threaded.negative_outlier_factor_)
    scores = model.score_samples(queries)
    assert_array_equal(threaded.score_samples(queries), scores)
    assert_array_equal([model.score_samples(row[None])[0] for row in queries[:30]], scores[:30])


def test_high_dimensional_factors_are_exact_with_tight_clusters_and_sentinels():
    X = make_gaussian(300, 100)
    X[:100] = 50 + 1e-6 * X[:100]
    X[-1, 0] = 1e30
    queries = X[::10] + 1e-7 * make_gaussian(30, 100, seed=1)
    model = DEMassLOF(novelty=True).fit(X)
    assert_allclose(
        -model.negative_outlier_factor_[:-1], compute_outlier_factors(X, 20)[:-1], rtol=1e-6
    )
    scores = model.score_samples(queries)
    assert_allclose(-scores, compute_outlier_factors(X, 20, queries), rtol=1e-6)
    assert_array_equal([model.score_samples(row[None])[0] for row in queries], scores)


@pytest.mark.parametrize(
    ("inliers", "outliers"),
    [
        (np.random.default_rng(0).integers(1, 11, (1000, 1)), [[15]]),
        (np.random.default_rng(0).integers(0, 2, (1000, 3)), [[1000] * 3]),
        (np.zeros((500, 1)), [[9], [9]]),
        (np.zeros((500, 10)), make_gaussian(25, 10)),
    ],
)
def test_outlier_is_flagged_among_few_unique_rows(inliers, outliers):
    labels = DEMassLOF().fit_predict(np.vstack([inliers, outliers]))
    assert (labels[: len(inliers)] == 1).all()
    assert labels[len(inliers)] == -1


@pytest.mark.parametrize(("n_categories", "scale"), [(100, 10), (30, 3)])
def test_labels_match_sklearn_on_one_hot_columns(n_categories, scale):
    rng = np.random.default_rng(0)
    X = np.c_[
        make_gaussian(3000, 5), scale * np.eye(n_categories)[rng.integers(n_categories, size=3000)]
    ]
    assert_array_equal(DEMassLOF().fit_predict(X), LocalOutlierFactor().fit_predict(X))
