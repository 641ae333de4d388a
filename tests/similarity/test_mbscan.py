"""MBSCAN is DBSCAN on mass-based dissimilarity."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV

from massest import MBSCAN, MassDissimilarity
from massest._partitions._leaf_candidates import compare_with_leaf_candidates
from massest._partitions._leaf_index import LeafIndex
from tests.conventions import round_trip_pickle

BLOB_PARAMETERS = {"centers": [[0, 0], [2, 0], [12, 9]], "cluster_std": [0.2, 0.2, 2]}
X, y = make_blobs(600, **BLOB_PARAMETERS, random_state=0)


@pytest.mark.parametrize("min_samples", [1, 5, 20])
@pytest.mark.parametrize(
    ("measure", "eps"), [("mass", 0.0801), ("mass", 0.1501), ("isolation", 0.101), ("mass", "auto")]
)
def test_labels_equal_dbscan_on_the_precomputed_matrix(measure, eps, min_samples):
    parameters = {"measure": measure, "n_estimators": 50, "random_state": 0}
    model = MBSCAN(eps, min_samples=min_samples, **parameters).fit(X)
    dissimilarities = MassDissimilarity(**parameters).fit_transform(X)
    dissimilarities[dissimilarities == dissimilarities.diagonal()[:, None]] = 0
    expected = DBSCAN(model.eps_, min_samples=min_samples, metric="precomputed").fit(
        dissimilarities
    )
    core_rows = expected.core_sample_indices_
    assert_array_equal(model.core_sample_indices_, core_rows)
    assert_array_equal(model.labels_[core_rows], expected.labels_[core_rows])
    assert_array_equal(model.labels_ < 0, expected.labels_ < 0)
    assert_array_equal(model.predict(X), model.labels_)


def test_automatic_eps_finds_dense_and_sparse_clusters():
    model = MBSCAN(random_state=0).fit(X)
    assert adjusted_rand_score(y, model.labels_) > 0.9
    assert_array_equal(MBSCAN(model.eps_, random_state=0, n_jobs=2).fit_predict(X), model.labels_)
    lazy_labels = round_trip_pickle(model).predict(da.from_array(X, chunks=250))
    assert_array_equal(lazy_labels.compute(), model.labels_)
    assert model.predict([[1e6, 9], [12, 9]]).tolist() == [-1, model.labels_[y == 2].max()]


@pytest.mark.parametrize("eps", ["auto", 0.15])
def test_duplicate_rows_form_a_cluster(eps):
    rows = np.vstack([X, np.full((400, 2), -6.0)])
    model = MBSCAN(eps, random_state=0).fit(rows)
    assert adjusted_rand_score(np.append(y, [3] * 400), model.labels_) > 0.9
    assert model.predict(rows[-1:]) == model.labels_[-1] >= 0


@pytest.mark.parametrize("seed", range(3))
def test_core_rows_of_a_large_table_come_from_a_sample(seed):
    rows, true_labels = make_blobs(6000, **BLOB_PARAMETERS, random_state=seed)
    model = MBSCAN(n_estimators=100, random_state=seed).fit(rows)
    assert len(model.core_sample_indices_) <= 2048
    assert adjusted_rand_score(true_labels, model.labels_) > 0.9
    assert_array_equal(model.predict(rows), model.labels_)


@pytest.mark.parametrize("max_rows", [300, 0.5, 1.0])
def test_predict_uses_a_core_row_within_eps_for_any_batch(max_rows):
    parameters = {"n_estimators": 50, "random_state": 0}
    model = MBSCAN(0.1301, max_rows=max_rows, n_jobs=2, **parameters).fit(X)
    core_rows = model.core_sample_indices_
    X_new = X + np.random.default_rng(0).normal(0, 0.1, X.shape)
    labels = model.predict(X_new)
    is_neighbor = (
        MassDissimilarity(**parameters).fit(X).transform(X_new)[:, core_rows] <= model.eps_
    )
    assert 0 < np.mean(labels < 0) < 0.5
    assert_array_equal(labels >= 0, is_neighbor.any(axis=1))
    assert_array_equal(
        labels >= 0, (is_neighbor & (labels[:, None] == model.labels_[core_rows])).any(1)
    )
    assert_array_equal(np.hstack([model.predict(batch) for batch in np.split(X_new, 20)]), labels)


@pytest.mark.parametrize("measure", ["mass", "isolation"])
def test_leaf_candidate_similarities_equal_the_matrix(measure):
    model = MassDissimilarity(measure, n_estimators=30, random_state=0).fit(X)
    X_new = np.vstack([X[:50], X + np.random.default_rng(0).normal(0, 0.3, X.shape)])
    index: LeafIndex = model._leaf_index
    X_transposed = model._encoder.encode(X_new).X_transposed
    leaves = index.apply(X_transposed)
    similarity = index.make_node_similarity(measure)
    candidates, actual = compare_with_leaf_candidates(index, similarity, 3, X_transposed)
    assert_array_equal(index.leaves[3, candidates], leaves[3])
    expected = index.compute_similarities(measure, leaves, model._runner)[
        np.arange(len(X_new)), candidates
    ]
    is_duplicate = (index.leaves[:, candidates] == leaves).all(axis=0)
    assert_array_equal(actual, np.where(is_duplicate, 1, expected))


def test_frame_with_categories_and_missing_values_is_clustered():
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(group=np.array(["x", "y", "z"])[y])
    frame.loc[::10, "b"] = np.nan
    assert adjusted_rand_score(y, MBSCAN(random_state=0).fit_predict(frame)) > 0.9


def test_one_blob_is_one_cluster():
    labels = MBSCAN(random_state=0).fit_predict(np.random.default_rng(0).normal(size=(500, 3)))
    assert np.mean(labels == np.bincount(labels + 1)[1:].argmax()) > 0.85


@pytest.mark.parametrize(("rows", "label"), [(X[:1], -1), (X[:2], -1), (np.ones((9, 2)), 0)])
def test_degenerate_tables_get_one_label(rows, label):
    assert set(MBSCAN().fit_predict(rows)) == {label}


def test_unsupervised_grid_search_selects_the_right_eps():
    search = GridSearchCV(MBSCAN(random_state=0), {"eps": [0.03, 0.2, 0.9]}, cv=2).fit(X)
    assert search.best_params_ == {"eps": 0.2}


@pytest.mark.parametrize(
    "params",
    [{"eps": 2}, {"eps": "x"}, {"min_samples": 0}, {"measure": "l2"}]
    + [{"max_rows": value} for value in (0, 1.5, "all")],
)
def test_invalid_parameters_raise_before_data_is_read(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        MBSCAN(**params).fit("not a table")
