"""Wide tables of mostly zeros, whose columns are summed into buckets."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import massest as m
from massest._preprocessing._aggregation import FeatureAggregator
from massest._preprocessing._table import as_table

PARAMETERS = {"n_estimators": 8, "random_state": 0}


def make_documents(n_rows, n_columns=3000, n_topics=3, seed=0):
    """Return counts and topics: each row has 20 random terms, and 6 of its topic's 40."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(n_topics, size=n_rows)
    topic_words = 100 + 40 * topics[:, None] + rng.integers(40, size=(n_rows, 6))
    columns = np.hstack([topic_words, rng.integers(1, n_columns, size=(n_rows, 20))])
    indices = np.arange(n_rows).repeat(26), columns.ravel()
    return sparse.csr_array((np.ones(columns.size), indices), shape=(n_rows, n_columns)), topics


def set_first_column(X, prices):
    return sparse.hstack([prices[:, None], X[:, 1:]], format="csr")


def test_each_column_has_one_bucket_and_distribution_keeps_the_total():
    X = set_first_column(make_documents(300)[0], np.arange(300.0))
    aggregator = FeatureAggregator.fit(as_table(X), np.arange(300))
    buckets = np.arange(3000) % aggregator.n_hashed_buckets
    buckets[aggregator.columns] = aggregator.buckets
    sums = aggregator.transform(X)
    assert_allclose(sums, X.toarray() @ np.eye(aggregator.n_buckets)[buckets])
    assert_array_equal(sums[:, -1], np.arange(300))
    assert_allclose(aggregator.distribute_to_columns(sums, X).toarray(), X.toarray())
    assert_allclose(
        aggregator.distribute_to_columns(np.ones_like(sums), X).sum(axis=1), aggregator.n_buckets
    )


@pytest.mark.parametrize(
    "estimator",
    [m.MassAnomalyDetector, m.MassEstimator, m.MassSpaceTransformer, m.DEMassDensity, m.LiNearN,
     m.MassBayes, m.DEMassBayes, m.MassDissimilarity, m.MassRetriever, m.MassTER, m.MBSCAN],
)  # fmt: skip
def test_memory_scales_with_nonzeros(estimator):
    def fit_and_apply(X, y):
        model = estimator(**PARAMETERS).fit(X, y)
        names = "score_samples", "predict", "transform", "relevance"
        return next(getattr(model, name) for name in names if hasattr(model, name))(X[:100])

    X, y = make_documents(400, 2**20)
    fit_and_apply(X, y)  # Compiling takes memory too.
    tracemalloc.start()
    fit_and_apply(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # The rows would take 3.4 GB.


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, sparse.csc_matrix])
def test_dense_and_sparse_containers_score_equally(convert):
    X = make_documents(200)[0]
    model = m.MassEstimator(**PARAMETERS).fit(X)
    other = convert(X.toarray())
    expected = model.score_samples(X)
    assert_array_equal(m.MassEstimator(**PARAMETERS).fit(other).score_samples(other), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).score_samples(other), expected)
    assert_array_equal(model.score_samples(X[:2].toarray().astype(object)), expected[:2])


def test_wide_dense_table_is_not_aggregated():
    X = np.random.default_rng(0).random((20, 3000))
    assert m.DEMassDensity(**PARAMETERS).fit(sparse.csr_array(X)).sample(2).shape == (2, 3000)


@pytest.mark.parametrize("seed", range(3))
def test_buckets_preserve_topics(seed):
    X, y = make_documents(1200, 50_000, seed=seed)
    assert m.MassBayes(**PARAMETERS).fit(X[:900], y[:900]).score(X[900:], y[900:]) > 0.95
    nearest = m.MassDissimilarity(random_state=0).fit(X[:900]).transform(X[900:]).argmin(axis=1)
    assert np.mean(y[nearest] == y[900:]) > 0.8


def test_dense_column_keeps_missing_values():
    X = make_documents(600)[0]
    prices = np.where(np.arange(600) % 2, np.nan, 5.0)
    X = set_first_column(X, prices)
    assert m.MassBayes(**PARAMETERS).fit(X[:400], np.isnan(prices[:400])).score(
        X[400:], np.isnan(prices[400:])
    ) > 0.95  # fmt: skip


def test_shuffled_chunks_and_blocks_learn_the_topics():
    X, y = make_documents(900)
    chunked = (
        m.MassBayes(**PARAMETERS).partial_fit(X[:300], y[:300]).partial_fit(X[300:600], y[300:600])
    )
    blocks = da.from_array(X[:600].toarray(), chunks=(200, -1))
    for model in (chunked, m.MassBayes(**PARAMETERS).fit(blocks, y[:600])):
        assert model.n_samples_seen_ == 600
        assert model.score(X[600:], y[600:]) > 0.9


@pytest.mark.parametrize("n_rows", [1, 2, 50])
def test_tiny_and_all_zero_tables_have_finite_scores(n_rows):
    for X in (sparse.csr_array((n_rows, 3000)), make_documents(n_rows)[0]):
        assert np.isfinite(m.MassEstimator(**PARAMETERS).fit(X).score_samples(X)).all()


def test_errors_name_the_cause():
    X = make_documents(100)[0].tolil()
    model = m.DEMassDensity(**PARAMETERS).fit(X)
    with pytest.raises(ValueError, match="summed into"):
        model.sample()
    X[7, 2500] = np.inf
    for call in (model.fit, model.score_samples):
        with pytest.raises(ValueError, match="Column 2500 contains infinity"):
            call(X)


def fit_in_chunks(model, X, y, mode):
    if mode == "dask":
        return model.fit(da.from_array(X.toarray(), chunks=(200, -1)), y)
    for start in range(0, len(y), 200):
        model.partial_fit(X[start : start + 200], y[start : start + 200])
        model = pickle.loads(pickle.dumps(model))
    return model


@pytest.mark.parametrize("mode", ["partial_fit", "dask"])
@pytest.mark.parametrize("seed", range(3))
def test_chunks_sorted_by_class_learn_like_one_fit(mode, seed):
    X, y = make_documents(1100, n_topics=4, seed=seed)
    order = np.argsort(y[:800])
    expected = m.MassBayes(**PARAMETERS).fit(X[:800], y[:800])
    model = fit_in_chunks(m.MassBayes(**PARAMETERS), X[order], y[order], mode)
    assert_array_equal(model._schema.aggregator.columns, expected._schema.aggregator.columns)
    assert model.score(X[800:], y[800:]) > 0.95


@pytest.mark.parametrize("mode", ["partial_fit", "dask"])
@pytest.mark.parametrize(("fill", "is_aggregated"), [(0.15, True), (0.9, False)])
@pytest.mark.parametrize("step", [1, -1])
def test_aggregation_depends_on_all_chunks(mode, fill, is_aggregated, step):
    X, y = make_documents(400)
    filled = sparse.csr_array(np.random.default_rng(0).random((200, 3000)) < fill)
    X = sparse.vstack([X[:200], filled][::step], format="csr")
    model = fit_in_chunks(m.MassEstimator(**PARAMETERS), X, y, mode)
    assert (model._schema.aggregator is not None) == is_aggregated
    assert np.isfinite(model.score_samples(X)).all()


def test_unaggregated_model_reads_sparse_dask_blocks_by_column():
    X = make_documents(40)[0].toarray()
    model = m.MassEstimator(**PARAMETERS).fit(X + 1)
    values = model._draw_values(da.from_array(X, chunks=(20, -1)), 40, np.random.default_rng(0))
    assert_array_equal(values.sum(axis=0), X.sum(axis=0))
