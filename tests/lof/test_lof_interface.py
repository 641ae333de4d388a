"""Check that DEMassLOF has the interface of LocalOutlierFactor, and validates its input."""

import inspect

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import LocalOutlierFactor
from sklearn.utils.estimator_checks import parametrize_with_checks

from massest import DEMassLOF
from tests.conventions import (
    assert_parameters_have_effect,
    check_names_and_output,
    round_trip_pickle,
)

X = load_wine().data
ESTIMATORS = [DEMassLOF(), DEMassLOF(novelty=True)]
ESTIMATORS += [DEMassLOF(algorithm="demass", novelty=novelty) for novelty in (False, True)]
pytestmark = pytest.mark.filterwarnings("ignore:n_neighbors is")


@parametrize_with_checks(ESTIMATORS)
def test_sklearn_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_column_names_are_checked(estimator):
    check_names_and_output(estimator)


def test_signature_extends_that_of_sklearn():
    def describe_parameters(cls):
        parameters = inspect.signature(cls).parameters.values()
        return [(parameter.name, parameter.kind, parameter.default) for parameter in parameters]

    expected = describe_parameters(LocalOutlierFactor)
    assert describe_parameters(DEMassLOF)[: len(expected)] == expected


@pytest.mark.parametrize("novelty", [False, True])
def test_public_attributes_match_sklearn(novelty):
    model = DEMassLOF(novelty=novelty).fit(X)
    reference = LocalOutlierFactor(novelty=novelty).fit(X)
    names = {name for name in dir(LocalOutlierFactor) + list(vars(reference)) if name[0] != "_"}
    assert {"predict", "fit_predict", "offset_"} < names
    for name in names - {"radius"}:  # An argument of a base class that LOF does not take.
        assert hasattr(model, name) == hasattr(reference, name), name


@pytest.mark.parametrize(("novelty", "method"), [(False, "predict"), (True, "fit_predict")])
def test_unavailable_method_error_names_novelty(novelty, method):
    with pytest.raises(AttributeError) as raised:
        getattr(DEMassLOF(novelty=novelty), method)
    assert f"{method} is not available when novelty={novelty}" in str(raised.value.__cause__)


def test_fit_predict_flags_two_outliers_among_eight_rows():
    rows = [[0, 0], [0, 1], [1, 0], [3, 3], [3, 4], [4, 3], [9, 6], [-5, 5]]
    assert DEMassLOF(5, contamination=0.25).fit_predict(rows).tolist() == [1] * 6 + [-1] * 2


def test_training_scores_are_independent_of_novelty():
    outlier_model = DEMassLOF()
    novelty_model = DEMassLOF(novelty=True).fit(X)
    assert_array_equal(outlier_model.fit_predict(X), novelty_model.predict())
    assert_array_equal(
        outlier_model.negative_outlier_factor_, novelty_model.negative_outlier_factor_
    )
    assert novelty_model.offset_ == -1.5
    assert_allclose(novelty_model.decision_function(X), novelty_model.score_samples(X) + 1.5)


@pytest.mark.parametrize("n_outliers", [1, 17, 60])
def test_contamination_sets_the_number_of_outliers(n_outliers):
    assert np.sum(DEMassLOF(contamination=n_outliers / len(X)).fit_predict(X) == -1) == n_outliers


@pytest.mark.parametrize("metric", ["minkowski", "canberra"])
@pytest.mark.parametrize("contamination", ["auto", 0.3])
def test_float32_input_gives_float32_scores(metric, contamination):
    params = {"metric": metric, "contamination": contamination, "novelty": True}
    float32_model = DEMassLOF(**params).fit(X.astype(np.float32))
    float64_model = DEMassLOF(**params).fit(X)
    for method in ("score_samples", "decision_function"):
        scores = getattr(float32_model, method)(X.astype(np.float32))
        assert scores.dtype == float32_model.negative_outlier_factor_.dtype == np.float32
        assert_allclose(scores, getattr(float64_model, method)(X), atol=1e-3)


def test_n_neighbors_is_capped_with_a_warning():
    with pytest.warns(UserWarning, match=r"will be set to \(n_samples - 1\)"):
        assert DEMassLOF(1000).fit(X).n_neighbors_ == len(X) - 1


def test_kneighbors_matches_sklearn():
    frame = pd.DataFrame(X).add_prefix("x")
    model = DEMassLOF(7, p=1).fit(frame)
    reference = LocalOutlierFactor(7, p=1).fit(frame)
    assert_array_equal(model.kneighbors(), reference.kneighbors())
    assert_array_equal(model.kneighbors(frame, 3, False), reference.kneighbors(frame, 3, False))
    graph = model.kneighbors_graph(frame, mode="distance")
    assert_array_equal(
        graph.toarray(), reference.kneighbors_graph(frame, mode="distance").toarray()
    )


def test_pickle_references_no_private_class_after_kneighbors():
    model = DEMassLOF(novelty=True).fit(X)
    expected = model.kneighbors()
    restored = round_trip_pickle(model)
    assert_array_equal(restored.score_samples(X), model.score_samples(X))
    assert_array_equal(restored.kneighbors(), expected)


@pytest.mark.parametrize(
    ("params", "rows", "message"),
    [
        ({}, X[:1], "n_samples_fit = 1"),
        ({}, X * np.nan, "NaN"),
        ({}, X * np.inf, "infinity"),
        ({"contamination": 0.7}, X, "contamination"),
        ({"n_neighbors": 0}, X, "n_neighbors"),
        ({"max_candidates": "all"}, X, "max_candidates"),
        ({"metric": "nonsense"}, X, "metric"),
        (
            {"n_neighbors": 10**6},
            np.arange(1e6 + 1)[:, None],
            "n_neighbors=1,000,000.*above the limit",
        ),
    ],
)
def test_invalid_input_raises_and_keeps_the_fitted_model(params, rows, message):
    model = DEMassLOF(novelty=True).fit(X)
    expected = model.score_samples(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(rows)
    assert_array_equal(model.score_samples(X), expected)


def test_grid_search_selects_n_neighbors_without_labels():
    rng = np.random.default_rng(0)
    centers = 30 * rng.normal(size=(20, 1, 5))
    scales = 10 ** rng.uniform(-1.5, 0, (20, 1, 1))
    rows = np.vstack(centers + scales * rng.normal(size=(20, 60, 5)))
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(DEMassLOF(), {"n_neighbors": [1, 10, 100]}, cv=folds).fit(rows)
    assert search.best_params_ == {"n_neighbors": 10}
    assert not hasattr(DEMassLOF(metric="precomputed"), "score")


@pytest.mark.parametrize("method", ["score_samples", "decision_function", "predict"])
def test_dask_arrays_give_lazy_results(method):
    compute_output = getattr(DEMassLOF(novelty=True).fit(X[::2]), method)
    assert_array_equal(compute_output(da.from_array(X, chunks=50)).compute(), compute_output(X))


def test_verbose_shows_a_progress_bar(capsys):
    DEMassLOF(verbose=1).fit(np.random.default_rng(0).normal(size=(50_000, 2)))
    assert "Finding neighbors: 100%" in capsys.readouterr().err


@pytest.mark.parametrize("novelty", [False, True])
@pytest.mark.parametrize(
    ("params", "alternative_metric"),
    [
        ({}, {"metric": "manhattan", "p": 1, "metric_params": {"w": np.arange(8.0)}}),
        ({"metric": "canberra"}, {"metric": "braycurtis"}),
        ({"algorithm": "demass"}, {"metric": "manhattan", "p": 1, "metric_params": {"p": 1}}),
    ],
    ids=["minkowski", "canberra", "demass"],
)
def test_each_parameter_has_an_effect_or_is_rejected(params, alternative_metric, novelty):
    rows = np.random.default_rng(0).normal(size=(400, 8))

    def compute_margins(model):
        model.fit(rows)
        return model.negative_outlier_factor_ - model.offset_

    alternatives = {
        "n_neighbors": 7,
        "contamination": 0.2,
        "max_candidates": 30,
        "n_estimators": 9,
        "max_samples": 100,
    }
    estimator = DEMassLOF(novelty=novelty, **params)
    assert_parameters_have_effect(estimator, alternatives | alternative_metric, compute_margins)


def test_max_candidates_is_rejected_for_wide_sparse_rows():
    rows = sparse.random(100, 200, density=0.05, format="csr", random_state=0)
    with pytest.raises(ValueError, match="max_candidates=30 has no effect"):
        DEMassLOF(max_candidates=30).fit(rows)


@pytest.mark.parametrize("algorithm", ["auto", "ball_tree", "kd_tree", "brute"])
def test_sklearn_parameters_are_accepted_even_without_an_effect(algorithm):
    model = DEMassLOF(algorithm=algorithm, leaf_size=5, metric="euclidean", p=1, random_state=3)
    assert_array_equal(model.fit_predict(X), DEMassLOF().fit_predict(X))


@pytest.mark.parametrize("container", [np.ma.asarray, list])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_masked_values_are_rejected_like_nan(container, dtype):
    rows = np.ma.masked_array(X.astype(dtype))
    model = DEMassLOF(novelty=True).fit(container(rows))
    assert_array_equal(model.score_samples(container(rows)), model.score_samples(rows.data))
    rows[3, 2] = np.ma.masked
    for method in (model.fit, model.score_samples, model.kneighbors, model.score):
        with pytest.raises(ValueError, match="NaN"):
            method(container(rows))


@pytest.mark.parametrize("params", [{"metric": "nan_euclidean"}, {"algorithm": "demass"}], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_masked_values_are_missing_where_nan_is_allowed(params, seed):
    mask = np.random.default_rng(seed).random(X.shape) < 0.05
    masked_rows = np.ma.masked_array(np.where(mask, -1e6, X), mask)
    model = DEMassLOF(**params).fit(masked_rows)
    reference = DEMassLOF(**params).fit(np.where(mask, np.nan, X))
    assert_array_equal(model.negative_outlier_factor_, reference.negative_outlier_factor_)


@pytest.mark.parametrize("algorithm", ["auto", "demass"])
@pytest.mark.parametrize(
    "names",
    [
        pd.RangeIndex(4),
        pd.Index([0.5, 1.5, 2.5, 3.5]),
        pd.date_range("2020-01-01", periods=4),
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
    ],
    ids=["integers", "floats", "dates", "tuples"],
)
def test_reordered_or_renamed_non_string_columns_are_rejected(algorithm, names):
    frame = pd.DataFrame(X[:, :4], columns=names)
    model = DEMassLOF(algorithm=algorithm, novelty=True).fit(frame)
    assert_array_equal(model.score_samples(frame), model.score_samples(X[:, :4]))
    for changed_frame in (frame.iloc[:, ::-1], frame.set_axis([5, 6, 7, 8], axis=1)):
        with pytest.raises(ValueError, match="same order"):
            model.score_samples(changed_frame)
