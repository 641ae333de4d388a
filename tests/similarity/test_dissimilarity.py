"""MassDissimilarity equals its definition, and accepts frames and Dask collections."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_circles
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from massest import MBSCAN, MassDissimilarity, MassRetriever
from tests.conventions import check_names_and_output, round_trip_pickle
from tests.naive import trees as naive

X = np.random.default_rng(0).normal(size=(5000, 4))
parametrize_measure = pytest.mark.parametrize("measure", ["mass", "isolation"])


def fit_dissimilarity(rows, measure="mass", **params):
    return MassDissimilarity(measure, random_state=0, **params).fit(rows)


@parametrize_with_checks(
    [
        MassDissimilarity(n_estimators=10),
        MassDissimilarity("isolation", output="features", n_estimators=10),
        MassRetriever(n_estimators=10),
        MBSCAN(n_estimators=50),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator_class", [MassDissimilarity, MassRetriever, MBSCAN])
def test_feature_names_and_set_output_follow_conventions(estimator_class):
    check_names_and_output(estimator_class(n_estimators=10))


@parametrize_measure
def test_large_matrix_is_symmetric_and_equals_the_definition(measure):
    model = fit_dissimilarity(X, measure, n_estimators=5, max_samples=64)
    X_transposed = model._encoder.encode(X).points
    rows = [0, 63, 64, 4999]
    expected = naive.compute_similarities(
        model._leaf_index.trees, X_transposed[:, rows], X_transposed, measure
    )
    matrix = model.transform(X)
    assert_allclose(matrix[rows], 1 - expected, atol=1e-12)
    assert_array_equal(matrix[-500:, :500], matrix[:500, -500:].T)


@pytest.mark.parametrize("n_trees", [1, 4, 7])
@pytest.mark.parametrize("n_rows", [1, 6, 7, 32, 33, 65])
def test_partial_batches_of_rows_and_trees_equal_the_definition(n_rows, n_trees):
    model = fit_dissimilarity(X[:150], n_estimators=n_trees)
    X_transposed = model._encoder.encode(X[:300]).points
    queries = X_transposed[:, 10 : 10 + n_rows]
    expected = naive.compute_similarities(
        model._leaf_index.trees, queries, X_transposed[:, :150], "mass"
    )
    assert_allclose(model.transform(X[10 : 10 + n_rows]), 1 - expected, atol=1e-12)


@parametrize_measure
def test_feature_dot_products_equal_the_similarity(measure):
    X_new = np.vstack([X[300:340], [[50, 0, 0, 0]]])
    transformer = fit_dissimilarity(X[:300], measure, output="features")
    features = transformer.transform(X_new)
    assert sparse.issparse(features)
    assert features.has_canonical_format
    assert features.shape[1] == len(transformer.get_feature_names_out())
    similarity = fit_dissimilarity(X[:300], measure, output="similarity").transform(X_new)
    assert_allclose((features @ transformer.transform(X[:300]).T).toarray(), similarity, atol=1e-9)


def test_isolation_features_are_one_hot_in_each_tree():
    features = fit_dissimilarity(X, "isolation", output="features").transform(X)
    assert features.shape == (5000, 1600)
    assert set(features.getnnz(axis=1)) == {100}


@parametrize_measure
def test_output_is_invariant_to_batch_pickle_threads_and_units(measure):
    model = fit_dissimilarity(X[:300], measure)
    expected = model.transform(X[:400])
    assert_array_equal(model.transform(X[333:334]), expected[333:334])
    assert_array_equal(round_trip_pickle(model).transform(X[:400]), expected)
    assert_array_equal(fit_dissimilarity(X[:300], measure, n_jobs=2).transform(X[:400]), expected)
    assert_array_equal(model.transform(da.from_array(X[:400], chunks=150)).compute(), expected)
    X_rescaled = X[:400] * [2.0**600, 2.0**-40, 1, 1]
    assert_array_equal(fit_dissimilarity(X_rescaled[:300], measure).transform(X_rescaled), expected)


def test_dask_features_equal_in_memory_features():
    model = fit_dissimilarity(X, "isolation", output="features")
    lazy_features = model.transform(da.from_array(X[:400], chunks=150))
    assert_array_equal(lazy_features.compute().toarray(), model.transform(X[:400]).toarray())


@parametrize_measure
def test_equidistant_rows_are_more_similar_in_sparse_regions(measure):
    X_1d = np.hstack([np.linspace(0, 1, 901), np.linspace(2, 3, 101)])[:, None]
    dissimilarities = fit_dissimilarity(X_1d, measure).transform(X_1d)
    assert dissimilarities[941, 961] < dissimilarities[360, 540]


def test_out_of_range_values_and_unseen_categories_increase_dissimilarity():
    frame = pd.DataFrame({"x": X[:300, 0], "group": np.where(X[:300, 1] > 0, "a", "b")})
    frame.loc[::9, "x"] = np.nan
    X_new = pd.DataFrame({"x": [2, 10, 1e6, 2], "group": ["a", "a", "a", "new"]})
    matrix = fit_dissimilarity(frame).transform(X_new)
    in_range, far, farther, unseen = matrix.min(axis=1)
    assert in_range < far < farther <= 1
    assert in_range < unseen
    assert_array_equal(
        fit_dissimilarity(pl.from_pandas(frame)).transform(pl.from_pandas(X_new)), matrix
    )


@pytest.mark.parametrize(
    ("output", "classifier"), [("similarity", SVC(kernel="precomputed")), ("features", LinearSVC())]
)
def test_the_kernel_separates_circles(output, classifier):
    model = make_pipeline(MassDissimilarity("isolation", output=output, random_state=0), classifier)
    circles = make_circles(300, noise=0.05, factor=0.5, random_state=0)
    assert cross_val_score(model, *circles, cv=3).mean() > 0.97


def test_memory_limit_and_dask_fit_raise_errors(monkeypatch):
    model = fit_dissimilarity(X)
    monkeypatch.setattr("massest._utils._memory.memory_limit", lambda: 2e7)
    with pytest.raises(ValueError, match="matrix of 5,000 by 5,000 rows would need"):
        model.transform(X)
    with pytest.raises(ValueError, match="every pair of 5,000 rows"):
        MBSCAN(0.1).fit(X)
    with pytest.raises(TypeError, match=r"Pass X.compute\(\)"):
        model.fit(da.from_array(X))
    assert model.transform(X[:5]).shape == (5, 5000)


@parametrize_measure
@pytest.mark.parametrize("rows", [X[:1], np.ones((9, 2))])
def test_constant_data_has_the_dissimilarity_of_one_leaf(rows, measure):
    assert (fit_dissimilarity(rows, measure).transform(rows) == (measure == "mass")).all()


def test_verbose_shows_a_progress_bar(capsys):
    fit_dissimilarity(X[:100], verbose=1).transform(X[:100])
    assert "Comparing: 100%" in capsys.readouterr().err


@parametrize_measure
def test_score_is_high_only_for_correlated_columns(measure):
    X_correlated = X[:, :1] + X / 10
    assert fit_dissimilarity(X_correlated[:500], measure).score(X_correlated[500:1000]) > 0.7
    assert abs(fit_dissimilarity(X[:500], measure).score(X[500:1000])) < 0.1
    assert fit_dissimilarity(np.ones((9, 2)), measure).score(np.ones((9, 2))) == 0
