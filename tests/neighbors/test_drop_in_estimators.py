"""Check the input handling and pickling that DEMassLOF and DEMassDBSCAN share, for each metric."""

import warnings
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.metrics import pairwise_distances

from massest import DEMassDBSCAN, DEMassLOF
from tests.conventions import round_trip_pickle

X = np.random.default_rng(0).random((60, 2))
ESTIMATOR_FACTORIES = {
    "lof": partial(DEMassLOF, 5, novelty=True),
    "dbscan": partial(DEMassDBSCAN, 0.1),
    "dbscan-auto": DEMassDBSCAN,
}
parametrize_estimators = pytest.mark.parametrize(
    "make_estimator", ESTIMATOR_FACTORIES.values(), ids=ESTIMATOR_FACTORIES
)
METRIC_CASES = [
    *(({"metric": "l1"}, algorithm) for algorithm in ("ball_tree", "kd_tree", "brute")),
    *(({"metric": "canberra"}, algorithm) for algorithm in ("auto", "ball_tree", "brute")),
    *(({"metric": name}, "auto") for name in ("cosine", "haversine", "sqeuclidean", "precomputed")),
    ({"metric": "seuclidean", "metric_params": {"V": np.ones(2)}}, "auto"),
    ({"metric": "mahalanobis", "metric_params": {"VI": np.eye(2)}}, "ball_tree"),
]


@parametrize_estimators
@pytest.mark.parametrize(("params", "algorithm"), METRIC_CASES, ids=str)
def test_pickle_references_no_private_class(make_estimator, params, algorithm):
    X_input = pairwise_distances(X) if params["metric"] == "precomputed" else X
    model = make_estimator(algorithm=algorithm, **params).fit(X_input)
    expected = model.predict(X_input)
    assert_array_equal(round_trip_pickle(model).predict(X_input), expected)


@parametrize_estimators
@pytest.mark.filterwarnings("ignore:Every row is noise")
@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
def test_non_canonical_sparse_input_is_not_modified(make_estimator, metric):
    indices = [150, 3, 90, 3] * 30
    data = np.arange(120.0)
    X_sparse = sparse.csr_matrix((data.copy(), indices, range(0, 121, 4)), shape=(30, 200))
    make_estimator(metric=metric).fit(X_sparse).predict(X_sparse)
    assert X_sparse.indices.tolist() == indices
    assert_array_equal(X_sparse.data, data)


@parametrize_estimators
@pytest.mark.parametrize("coordinates", [(48.8, 2.3), (-0.2, -78.5)])
def test_haversine_warns_for_degrees_but_not_for_radians(make_estimator, coordinates):
    degrees = X / 10 + coordinates
    model = make_estimator(metric="haversine")
    with pytest.warns(UserWarning, match="np.radians"):
        model.fit(degrees)
    with warnings.catch_warnings(action="error"):
        model.fit(np.radians(np.vstack([degrees, [90, 360], [-90, -180]])))
    with pytest.warns(UserWarning, match="np.radians"):
        model.predict(degrees)


def test_dbscan_accepts_sample_weight_by_position():
    assert DEMassDBSCAN(1, min_samples=3).fit_predict([[0], [9]], None, [3, 1]).tolist() == [0, -1]


def test_lof_fit_rejects_a_dask_frame():
    with pytest.raises(TypeError, match="compute"):
        DEMassLOF().fit(dd.from_pandas(pd.DataFrame(X), 2))
