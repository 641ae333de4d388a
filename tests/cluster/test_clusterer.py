"""MassClusterer on tables of mixed column types."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_iris, load_wine, make_blobs, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from massest import MassClusterer
from massest.cluster._communities import IsolationGraph, compute_silhouette
from massest.cluster._stability import compute_cluster_stability
from massest.rules import describe
from tests.naive import cluster as naive

WINES, WINE_LABELS = load_wine(return_X_y=True)


def make_customers(seed, n_rows=1200):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    plan = np.where(rng.random(n_rows) < 0.95, y, rng.integers(3, size=n_rows))
    frame = {
        "age": rng.normal(np.array([25, 45, 65])[y], 4).round(),
        "spend": rng.lognormal(np.array([9, 11, 10])[y], 0.2),
        "visits": np.where(rng.random(n_rows) < 0.1, np.nan, rng.poisson(5 + 15 * y)),
        "plan": np.array(["basic", "family", "senior"])[plan],
        "region": rng.choice(list("NESW"), n_rows),
        "noise": rng.normal(size=n_rows),
    }
    return pd.DataFrame(frame), y


@pytest.mark.parametrize("seed", range(3))
def test_mixed_frame_is_clustered_by_its_informative_columns(seed):
    frame, y = make_customers(seed)
    model = MassClusterer(random_state=seed).fit(frame)
    assert model.n_clusters_ == 3
    assert np.mean(model.labels_ == y) > 0.93
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[4:].sum() < 0.01
    new_frame, new_y = make_customers(seed + 10)
    assert np.mean(model.predict(new_frame) == new_y) > 0.93


def test_probabilities_exemplars_and_assign_noise():
    frame, _ = make_customers(0)
    frame.loc[7, ["age", "spend"]] = 200, 1e9
    model = MassClusterer().fit(frame)
    assert (model.labels_[7], model.probabilities_[7]) == (-1, 0)
    assert_array_equal(model.probabilities_ > 0, model.labels_ >= 0)
    assert_array_equal(model.score_samples(frame), model.probabilities_)
    for label, rows in enumerate(model.exemplars_):
        assert model.labels_[rows].tolist() == [label] * 5
        assert 0.9 < model.probabilities_[rows[0]] <= 1
        assert np.abs(frame["age"][rows] - (25 + 20 * label)).max() <= 7
        rule = describe(frame, model.labels_, label).iloc[0]
        assert rule["f11"] > 8 * (rule["f10"] + rule["f01"])
    assigned = MassClusterer(assign_noise=True).fit_predict(frame)
    assert assigned.min() == 0
    assert_array_equal(assigned[model.labels_ >= 0], model.labels_[model.labels_ >= 0])


def test_labels_are_invariant_to_units_and_dataframe_library():
    frame, _ = make_customers(0)
    labels = MassClusterer().fit_predict(frame)
    assert_array_equal(MassClusterer().fit_predict(pl.DataFrame(frame.to_dict("list"))), labels)
    scaled = frame.assign(age=frame["age"] + 1.7e9, spend=frame["spend"] * 1e-12)
    assert adjusted_rand_score(labels, MassClusterer().fit_predict(scaled)) > 0.99


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer])
def test_overlapping_classes_are_recovered(load, seed):
    X, y = load(return_X_y=True)
    assert adjusted_rand_score(y, MassClusterer(random_state=seed).fit_predict(X)) > 0.7


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", ["blobs", "moons"])
def test_noise_columns_are_ignored(shape, seed):
    X, y = make_moons(1000, noise=0.05, random_state=seed)
    if shape == "blobs":
        X, y = make_blobs(1000, centers=[[0, 0], [9, 0], [0, 9]], random_state=seed)
    model = MassClusterer().fit(np.c_[X, np.random.default_rng(seed).normal(0, 50, (1000, 40))])
    assert adjusted_rand_score(y, model.labels_) > 0.9
    assert model.feature_importances_[:2].sum() > 0.99


@pytest.mark.parametrize("n_columns", [1, 2, 5, 20])
@pytest.mark.parametrize("distribution", ["normal", "uniform", "correlated"])
def test_unimodal_data_gives_one_cluster(distribution, n_columns):
    rng = np.random.default_rng(0)
    X = (rng.uniform if distribution == "uniform" else rng.normal)(size=(1000, n_columns))
    if distribution == "correlated":
        X = X @ rng.normal(size=(n_columns, n_columns))
    model = MassClusterer().fit(X)
    assert model.n_clusters_ == 1
    assert np.mean(model.labels_ < 0) < 0.05
    assert not model.feature_importances_.any()


@pytest.mark.parametrize("seed", range(2))
def test_high_dimensional_background_is_noise(seed):
    blobs, y = make_blobs(1500, centers=np.eye(3, 7) * 14, random_state=seed)
    background = np.random.default_rng(seed).uniform(-12, 26, (1500, 7))
    labels = MassClusterer().fit_predict(np.r_[blobs, background])
    assert adjusted_rand_score(y, labels[:1500]) > 0.95
    assert np.mean(labels[1500:] == -1) > 0.9


def test_sparse_word_counts_are_clustered_by_topic():
    rng = np.random.default_rng(0)
    topic = np.arange(600) % 3
    words = np.c_[rng.integers(40, size=(600, 15)) + 40 * topic[:, None]]
    words = np.c_[words, rng.integers(50_000, size=(600, 10))]
    X = sparse.csr_array((np.ones(words.size), (np.arange(600).repeat(25), words.ravel())))
    model = MassClusterer().fit(X)
    assert adjusted_rand_score(topic, model.labels_) > 0.9
    assert model.feature_importances_.shape == (X.shape[1],)
    assert model.feature_importances_[:120].sum() > 0.9


def test_independent_categorical_column_makes_no_clusters():
    assert MassClusterer().fit(make_customers(0)[0][["region", "noise"]]).n_clusters_ == 1


@pytest.mark.parametrize("seed", range(3))
def test_small_cluster_is_kept_unless_below_min_cluster_size(seed):
    X, y = make_blobs([5000, 3000, 30], 8, random_state=seed)
    assert np.mean(MassClusterer().fit_predict(X)[y == 2] == 2) > 0.8
    assert MassClusterer(min_cluster_size=100).fit(X).n_clusters_ == 2


@pytest.mark.parametrize("n_clusters", [1, 2, 5, 30])
@pytest.mark.parametrize("X", [WINES, WINES[:, :2]], ids=["wide", "narrow"])
def test_n_clusters_is_respected(X, n_clusters):
    model = MassClusterer(n_clusters).fit(X)
    assert model.n_clusters_ == len(set(model.labels_) - {-1}) == n_clusters


def test_n_clusters_above_the_unique_rows_warns():
    with pytest.warns(ConvergenceWarning, match="only 2"):
        MassClusterer(4).fit(np.repeat([[0.0], [1]], 20, axis=0))


@pytest.mark.parametrize(
    ("X", "expected"),
    [([[1.0]], [-1]), ([[1.0, 2], [2, 3]], [-1, -1]), ([[1.0, np.nan]] * 9, [0] * 9)],
)
def test_labels_of_tiny_tables(X, expected):
    assert MassClusterer().fit_predict(X).tolist() == expected


@pytest.mark.parametrize("table", ["wines", "blobs"])
def test_grid_search_selects_the_true_n_clusters(table):
    X = WINES if table == "wines" else make_blobs(900, centers=np.eye(3, 2) * 9, random_state=0)[0]
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(MassClusterer(), {"n_clusters": [1, 2, 3, 5, 9]}, cv=folds).fit(X)
    assert search.best_params_ == {"n_clusters": 3}


def test_partial_fit_on_chunks_sorted_by_cluster():
    frame, y = make_customers(0)
    model = MassClusterer()
    for label in range(3):
        model.partial_fit(frame[y == label])
    assert adjusted_rand_score(y, model.predict(frame)) > 0.85


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 0},
        {"min_cluster_size": 0},
        {"n_estimators": 0},
        {"n_estimators": 10**12},
        {"max_samples": "all"},
        {"assign_noise": "no"},
    ],
    ids=str,
)
def test_invalid_fit_raises_and_keeps_the_fitted_model(options):
    model = MassClusterer().fit(WINES)
    labels = model.labels_
    defaults = model.get_params()
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        model.set_params(**options).fit(WINES[:, 1:])
    assert_array_equal(model.set_params(**defaults).predict(WINES), labels)


def test_within_cluster_probability_matches_naive_random_walk():
    graph = IsolationGraph.build(WINES, 7, 2, np.random.default_rng(0))
    rng = np.random.default_rng(0)
    centers = [rng.choice(len(WINES), int(2 * len(WINES) ** 0.5), replace=False) for _ in range(7)]
    expected = naive.compute_within_cluster_probability(cdist(WINES, WINES), centers, WINE_LABELS)
    assert_allclose(graph.compute_within_cluster_probability(WINE_LABELS), expected, rtol=1e-4)


def test_subgraph_keeps_the_regions_and_renormalizes_the_transitions():
    graph = IsolationGraph.build(WINES, 7, 2, np.random.default_rng(0))
    indices = np.arange(0, len(WINES), 3)
    feature_map = graph.select_samples(indices).feature_map.toarray()
    assert_allclose((feature_map @ feature_map.T).sum(axis=1), 1, rtol=1e-5)
    expected = graph.feature_map[indices].toarray()[:, : feature_map.shape[1]] > 0
    assert_array_equal(feature_map > 0, expected)


def test_silhouette_matches_scikit_learn():
    expected = silhouette_score(WINES, WINE_LABELS)
    assert compute_silhouette(cdist(WINES, WINES), WINE_LABELS) == pytest.approx(expected)


def test_many_collinear_clusters_are_not_merged():
    centers = np.outer(np.arange(12), [6, 0])
    datasets = [make_blobs(4000, centers=centers, random_state=seed) for seed in range(5)]
    assert (
        np.mean([adjusted_rand_score(y, MassClusterer().fit_predict(X)) for X, y in datasets]) > 0.9
    )


@pytest.mark.parametrize("n_segments", [2, 3, 4])
def test_noisy_categories_give_one_cluster_per_segment(n_segments):
    rng = np.random.default_rng(n_segments)
    segment = rng.integers(n_segments, size=800)
    codes = np.where(rng.random((4, 800)) < 0.88, segment, rng.integers(n_segments, size=(4, 800)))
    model = MassClusterer().fit(pd.DataFrame(np.array(list("abcd"))[codes.T]).add_prefix("c"))
    assert model.n_clusters_ == n_segments
    assert adjusted_rand_score(segment, model.labels_) > 0.85


def test_transform_gives_memberships_that_agree_with_predict():
    frame, y = make_customers(0)
    new_frame, new_y = make_customers(1)
    model = MassClusterer(assign_noise=True).set_output(transform="pandas").fit(frame)
    memberships = model.transform(new_frame)
    assert list(memberships) == ["massclusterer0", "massclusterer1", "massclusterer2"]
    assert_allclose(memberships.sum(axis=1), 1)
    assert_array_equal(memberships.to_numpy().argmax(axis=1), model.predict(new_frame))
    pipeline = make_pipeline(MassClusterer(), LogisticRegression()).fit(frame, y)
    assert pipeline.score(new_frame, new_y) > 0.93


def test_transform_without_clusters_has_no_columns():
    assert MassClusterer().fit_transform([[1.0, 2], [2, 3]]).shape == (2, 0)


def test_stability_is_high_for_a_true_cluster_and_low_for_arbitrary_splits():
    X, y = make_blobs([900, 150], centers=[np.zeros(6), np.full(6, 9)], random_state=0)
    assert MassClusterer().fit(X).cluster_stability_.min() > 0.95
    model = MassClusterer(5).fit(X)
    is_true_cluster = np.arange(5) == np.median(model.labels_[y == 1])
    assert model.cluster_stability_[is_true_cluster] > 0.9
    assert model.cluster_stability_[~is_true_cluster].max() < 0.7


def test_cluster_stability_matches_naive_jaccard_indices():
    rng = np.random.default_rng(0)
    labels = np.append(rng.integers(-1, 4, 199), 4)
    refits = [(indices, rng.integers(-1, 3, 100)) for indices in np.arange(200).reshape(2, 100)]
    expected = [naive.compute_stability(labels, label, refits) for label in range(5)]
    assert_allclose(compute_cluster_stability(labels, refits), expected)
