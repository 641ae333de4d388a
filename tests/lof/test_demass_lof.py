"""Check DEMassLOF with algorithm="demass"."""

import pickle
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from massest import DEMassLOF
from massest._partitions._half_space import grow_half_space_trees
from massest._partitions._subsamples import Subsamples
from massest.lof._demass import DensityRatioLOF
from tests.conventions import round_trip_pickle
from tests.naive.lof import compute_demass_factor

make_demass = partial(DEMassLOF, algorithm="demass")


def make_frame(n_rows, seed=0):
    """Make a frame with a category and missing values, whose first row is an outlier."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n_rows), "category": rng.choice(["a", "b"], n_rows)})
    frame["y"] = np.where(rng.random(n_rows) < 0.1, np.nan, 1e6 * rng.normal(size=n_rows))
    frame.loc[0, "x"] = 9
    return frame


def test_factors_match_the_naive_density_ratio():
    X_transposed = np.random.default_rng(0).normal(size=(2, 400)).astype(np.float32)

    def draw_subsamples():
        return Subsamples(X_transposed, np.ones(2), 5, 200, np.random.default_rng(1))

    trees, counts = grow_half_space_trees(draw_subsamples(), 36, 10)
    expected = [compute_demass_factor(trees, counts, sample) for sample in X_transposed.T]
    model = DensityRatioLOF.fit(draw_subsamples(), 10)
    assert_allclose(np.exp2(model.compute_log_factors(X_transposed)), expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_columns", [2, 10])
def test_local_outliers_rank_first_in_clusters_of_different_scales(seed, n_columns):
    clusters = np.random.default_rng(seed).normal(size=(2, 1500, n_columns))
    outliers = clusters[:, :10]
    outliers *= (np.sqrt(n_columns) + 4) / np.linalg.norm(outliers, axis=2, keepdims=True)
    X = np.vstack([0.02 * clusters[0], 15 + clusters[1]])
    scores = make_demass(random_state=seed).fit(X).negative_outlier_factor_
    assert roc_auc_score(np.arange(3000) % 1500 < 10, -scores) > 0.98


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_duplicates", [0, 1500])
def test_auto_threshold_flags_outliers_with_few_false_positives(seed, n_duplicates):
    X = np.random.default_rng(seed).normal(size=(5000, 4))
    X[:8] = 6 * np.vstack([np.eye(4), -np.eye(4)])
    X[len(X) - n_duplicates :] = 0.3
    model = make_demass(random_state=seed)
    assert np.mean(model.fit_predict(X)[8:] == -1) < 0.005
    assert set(np.argsort(model.negative_outlier_factor_)[:8]) == set(range(8))
    assert (model.negative_outlier_factor_[:8] < model.offset_).all()


def test_scores_decrease_with_distance():
    model = make_demass(novelty=True).fit(np.random.default_rng(0).normal(size=(600, 3)))
    assert (np.diff(model.score_samples(np.outer([0, 6, 50, 1e12, 1e250], [0, 1, 0]))) < 0).all()


def test_pandas_and_dask_frames_with_mixed_columns_are_accepted():
    frame = make_frame(3000)
    model = make_demass(contamination=0.01)
    assert np.sum(model.fit_predict(frame) == -1) == 30
    assert model.negative_outlier_factor_.argmin() == 0
    labels = model.fit_predict(dd.from_pandas(frame, 3)).compute()
    assert 25 < np.sum(labels == -1) < 35
    assert model.negative_outlier_factor_.compute().idxmin() == 0


def test_partial_fit_is_unbiased_by_sorted_chunks():
    frame = make_frame(6000).sort_values("x")
    model = make_demass(novelty=True)
    for start in range(0, 6000, 2000):
        model = round_trip_pickle(model.partial_fit(frame[start : start + 2000]))
    labels = model.predict(make_frame(2000, seed=1))
    assert labels[0] == -1
    assert model.n_samples_fit_ == 6000
    assert np.mean(labels == -1) < 0.01


def test_partial_fit_requires_demass_and_novelty():
    assert not hasattr(make_demass(), "partial_fit")
    assert not hasattr(DEMassLOF(novelty=True), "partial_fit")


def test_pickle_size_is_independent_of_the_number_of_rows():
    X = np.random.default_rng(0).normal(size=(100_000, 3))
    small_model = make_demass(novelty=True).fit(X[:10_000])
    large_model = make_demass(novelty=True).fit(X)
    assert len(pickle.dumps(large_model)) < 1.1 * len(pickle.dumps(small_model))
    restored = round_trip_pickle(large_model)
    assert_array_equal(restored.score_samples(X[:99]), large_model.negative_outlier_factor_[:99])
    with pytest.raises(ValueError, match="partial_fit from the start"):
        restored.partial_fit(X)
    with pytest.raises(ValueError, match="pass X"):
        restored.predict()


def collect_float_arrays(value):
    """Yield every float array within nested dictionaries, lists and tuples."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from collect_float_arrays(item)
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield value


@pytest.mark.parametrize("novelty", [False, True])
@pytest.mark.parametrize("missing_rate", [0, 0.05])
def test_pickle_holds_no_training_row_after_fit(novelty, missing_rate):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1)) + rng.normal(size=(300, 6))
    X[rng.random(X.shape) < missing_rate] = np.nan
    model = make_demass(novelty=novelty).fit(X)
    assert not any(row.tobytes() in pickle.dumps(model) for row in X)

    encoded_rows = model._encoder.encode(X).X_transposed.T
    for array in collect_float_arrays(model.__getstate__()):
        for candidate in (array, array.T):
            if candidate.shape[1:] == (6,):
                assert not (cdist(candidate, encoded_rows, "chebyshev") < 1e-4).any()


@pytest.mark.parametrize(("first", "second"), [("auto", "demass"), ("demass", "auto")])
def test_refit_with_another_algorithm_replaces_the_fitted_state(first, second):
    X = np.random.default_rng(0).normal(size=(200, 3))
    # A Pipeline sets attributes on its steps during fit, which must survive the reset.
    pipeline = make_pipeline(DEMassLOF(algorithm=first)).fit(X + 1)
    model = pipeline.set_params(demasslof__algorithm=second).fit(X)[0]
    reference = DEMassLOF(algorithm=second).fit(X)
    assert hasattr(model, "kneighbors") == (second == "auto")
    assert vars(model).keys() - {"_pickles_sample"} == vars(reference).keys() - {"_pickles_sample"}
    assert_array_equal(model.negative_outlier_factor_, reference.negative_outlier_factor_)


def test_metric_is_rejected_unless_euclidean():
    X = np.random.default_rng(0).normal(size=(200, 3))
    assert_array_equal(make_demass(metric="euclidean").fit_predict(X), make_demass().fit_predict(X))
    with pytest.raises(ValueError, match="metric='cosine' has no effect"):
        make_demass(metric="cosine").fit(X)
