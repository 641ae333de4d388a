"""MassRetriever equals its definitions, and feedback helps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV

from massest import MassRetriever
from massest._partitions._packed import BLOCK_SIZE
from tests.conventions import round_trip_pickle
from tests.naive import trees as naive

X, y = load_digits(return_X_y=True)
parametrize_measure = pytest.mark.parametrize("measure", ["relative-mass", "path-length"])


def fit_small_retriever(measure):
    """Fit on 100 rows; return the model, its trees, and those rows and five more, encoded."""
    model = MassRetriever(measure, n_estimators=21, random_state=0).fit(X[:100])
    return model, model._leaf_index.trees, model._encoder.encode(X[:105]).X_transposed


def compute_soft_maximum(similarities, temperature):
    return temperature * np.log(np.exp(similarities / temperature).mean(axis=0))


def test_relative_mass_equals_its_definition():
    model, trees, X_transposed = fit_small_retriever("relative-mass")
    similarities = naive.compute_similarities(
        trees, X_transposed[:, 100:], X_transposed[:, :100], "relative-mass"
    )
    assert_allclose(model.relevance(X[100:101]), similarities[0], rtol=1e-6)
    temperature = similarities[:3].std(axis=1).mean() / 3
    positive_scores = compute_soft_maximum(similarities[:3], temperature)
    negative_scores = compute_soft_maximum(similarities[3:], temperature)
    expected = positive_scores - negative_scores / 2
    assert_allclose(model.relevance(X[100:103], X[103:105]), expected, atol=1e-6)


def test_path_length_equals_its_definition():
    model, trees, X_transposed = fit_small_retriever("path-length")
    lengths = np.array(
        [[len(naive.find_path(trees, root, x)) - 1 for root in trees.roots] for x in X_transposed.T]
    )
    weights = lengths[100:] / lengths[:100].mean() - 1
    expected = (lengths[:100] * (weights[:3].mean(axis=0) - weights[3:].mean(axis=0) / 4)).mean(1)
    assert_allclose(model.relevance(X[100:103], X[103:105]), expected, atol=1e-9)


@parametrize_measure
def test_feedback_improves_the_ranking(measure):
    model = MassRetriever(measure, random_state=0).fit(X[300:])
    precisions = []
    for digit in range(10):
        positives = X[:300][y[:300] == digit]
        negatives = X[:300][y[:300] != digit]
        rankings = model.relevance(positives[:1]), model.relevance(positives[:10], negatives[:10])
        precisions.append(
            [average_precision_score(y[300:] == digit, scores) for scores in rankings]
        )
    initial_precision, refined_precision = np.mean(precisions, axis=0)
    assert initial_precision > 0.45
    assert refined_precision > initial_precision + 0.08


@parametrize_measure
def test_query_returns_the_top_k_rows_that_are_not_excluded(measure):
    model = MassRetriever(measure, n_estimators=100, random_state=0).fit(np.vstack([X, X[:5]]))
    relevance = model.relevance(X[:1])
    order = np.argsort(-relevance, kind="stable")
    scores, rows = round_trip_pickle(model).query(X[:1], [], k=7)
    assert_array_equal(rows, order[:7])
    assert_array_equal(scores, relevance[rows])
    mask = np.isin(np.arange(len(order)), rows)
    for exclude in (rows, set(rows), mask):
        assert_array_equal(model.query(X[:1], k=3, exclude=exclude)[1], order[7:10])
    assert_array_equal(model.query(X[:1], k=10**6)[1], order)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(("n_columns", "max_samples"), [(2, 8), (10, 8), (3, 300)])
def test_block_pruning_keeps_every_top_row(n_columns, max_samples, n_jobs):
    rows = np.random.default_rng(0).normal(size=(34_000, n_columns)).round(1)
    options = {"n_estimators": 203, "max_samples": max_samples, "n_jobs": n_jobs}
    model = MassRetriever(random_state=0, **options).fit(rows)
    leaves = model._apply_trees(rows[:3])[0]
    unpacked = model._leaf_index.compute_similarities("relative-mass", leaves, model._runner)
    for example, expected in zip(rows[:3, None], unpacked, strict=True):
        relevance = model.relevance(example)
        assert_allclose(relevance, expected, rtol=1e-5)
        order = np.argsort(-relevance, kind="stable")
        scores, retrieved = model.query(example, k=5, exclude=order[:4])
        assert_array_equal(retrieved, order[4:9])
        assert_array_equal(scores, relevance[retrieved])


@pytest.mark.parametrize("max_samples", [1, 2, 8, 21])
@pytest.mark.parametrize("measure", ["relative-mass", "path-length"])
def test_no_score_exceeds_the_bound_of_its_block(measure, max_samples):
    rows = np.random.default_rng(0).lognormal(size=(5003, 3)).round(1)
    model = MassRetriever(measure, n_estimators=300, max_samples=max_samples, random_state=0)
    model.fit(rows)
    examples = rows[:1], rows[1:3] if measure == "path-length" else None
    packed = model._packed_leaves
    relevance = model.relevance(*examples)
    node_scores = model._compute_node_scores(*model._find_example_leaves(*examples))
    leaf_nodes = model._leaf_index.trees.roots[:, None] + model._leaf_index.leaves
    assert_allclose(relevance, node_scores[leaf_nodes].sum(axis=0), atol=1e-12)
    block_bounds = packed.compute_block_bounds(packed.gather_digit_values(node_scores))
    bounds = block_bounds.get_bounds(0, np.arange(len(rows)) // BLOCK_SIZE)
    assert np.all(relevance[packed.order] <= bounds + 1e-12)
    assert_array_equal(model.query(*examples)[1], np.argsort(-relevance, kind="stable")[:10])


def test_batched_examples_equal_the_definition():
    model, trees, X_transposed = fit_small_retriever("relative-mass")
    similarities = naive.compute_similarities(
        trees, X_transposed[:, 85:], X_transposed[:, :100], "relative-mass"
    )
    expected = compute_soft_maximum(similarities, temperature=similarities.std(axis=1).mean() / 3)
    assert_allclose(model.relevance(X[85:105]), expected, atol=1e-6)


def test_refit_discards_the_packed_leaves():
    model, _, _ = fit_small_retriever("relative-mass")
    assert len(model.relevance(X[:1])) == 100
    assert len(model.fit(X[:50]).relevance(X[:1])) == 50


def test_query_matches_categories_despite_missing_values():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"price": rng.lognormal(size=500), "group": rng.choice(list("abc"), 500)})
    model = MassRetriever(random_state=0).fit(frame)
    retrieved = frame.iloc[
        model.query(pd.DataFrame({"price": [1.0], "group": ["b"]}), frame[:0])[1]
    ]
    assert set(retrieved["group"]) == {"b"}
    assert retrieved["price"].between(0.8, 1.25).all()
    retrieved = frame.iloc[model.query(pd.DataFrame({"price": [np.nan], "group": ["c"]}))[1]]
    assert set(retrieved["group"]) == {"c"}


@parametrize_measure
@pytest.mark.parametrize("rows", [X[:1], np.ones((9, 2))])
def test_constant_data_gives_finite_scores_in_index_order(rows, measure):
    scores, retrieved = MassRetriever(measure).fit(rows).query(rows[:2], rows[:1])
    assert np.isfinite(scores).all()
    assert_array_equal(retrieved, np.arange(len(rows)))


def test_invalid_queries_raise_errors():
    with pytest.raises(NotFittedError):
        MassRetriever().query(X[:1])
    model = fit_small_retriever("relative-mass")[0]
    for positives, message in [(X[:0], "0 sample"), (X[:1, :3], "64 features"), (X[0], "2D")]:
        with pytest.raises(ValueError, match=message):
            model.query(positives)
    with pytest.raises(ValueError, match="k == 0"):
        model.query(X[:1], k=0)


@parametrize_measure
def test_score_increases_with_the_number_of_trees(measure):
    search = GridSearchCV(MassRetriever(measure, random_state=0), {"n_estimators": [3, 200]}, cv=2)
    few_trees_score, many_trees_score = search.fit(X[:600]).cv_results_["mean_test_score"]
    assert 0 < few_trees_score < many_trees_score - 0.15
