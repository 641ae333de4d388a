"""The clusterers never misread their input, and store no row that they do not predict from."""

import copy
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs

from massest import DEMassDBSCAN

X = make_blobs(300, 3, random_state=0)[0]
DBSCAN_MODES = [DEMassDBSCAN(), DEMassDBSCAN(1.0), DEMassDBSCAN(algorithm="demass")]


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("estimator", DBSCAN_MODES, ids=repr)
def test_masked_values_are_rejected_as_missing(estimator, dtype, is_lazy):
    masked = np.ma.masked_array(X.astype(dtype))
    model = clone(estimator).fit(masked)
    assert_array_equal(model.labels_, clone(estimator).fit_predict(masked.data))
    masked[5, 1] = np.ma.masked
    masked = da.from_array(masked, chunks=100) if is_lazy else masked
    for method in (model.fit, model.predict, model.score):
        with pytest.raises(ValueError, match="NaN"):
            np.asarray(method(masked))


def test_list_of_masked_rows_is_rejected_as_missing():
    rows = list(np.ma.masked_greater(X, X[:, 0].max() - 0.1))
    with pytest.raises(ValueError, match="NaN"):
        DEMassDBSCAN().fit(rows)


@pytest.mark.parametrize(
    "names",
    [[0, 1, 2], [0.5, 1.5, 2.5], pd.date_range("2024", periods=3), [("a", 1), ("a", 2), ("b", 1)]],
    ids=["integer", "float", "timestamp", "tuple"],
)
@pytest.mark.parametrize("estimator", DBSCAN_MODES, ids=repr)
def test_non_string_column_names_must_match(estimator, names):
    frame = pd.DataFrame(X, columns=names)
    model = pickle.loads(pickle.dumps(clone(estimator).fit(frame)))
    assert_array_equal(model.predict(frame), model.labels_)
    assert_array_equal(model.predict(X), model.labels_)
    for mismatched in (frame.iloc[:, ::-1], frame.set_axis([7, 8, 9], axis=1)):
        for method in (model.predict, model.score):
            with pytest.raises(ValueError, match="same names, in the same order"):
                method(mismatched)


@pytest.mark.parametrize("source", ["shuffle", "parquet"])
def test_dask_weights_stay_with_their_rows(source, tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame["weight"] = np.random.default_rng(0).choice([0.1, 3.0], len(frame))
    frame["key"] = np.arange(len(frame)) % 7
    lazy = dd.from_pandas(frame, npartitions=6)
    if source == "shuffle":
        lazy = lazy.shuffle("key")
    else:  # Dask merges the partitions when it optimizes a projection of Parquet files.
        lazy.to_parquet(tmp_path)
        lazy = dd.read_parquet(tmp_path)
    model = DEMassDBSCAN(0.4).fit(lazy[["a", "b"]], sample_weight=lazy["weight"])
    expected = DBSCAN(0.4).fit(X[:, :2], sample_weight=frame["weight"])
    assert_array_equal(*(np.unique(fitted.components_, axis=0) for fitted in (model, expected)))


@pytest.mark.parametrize("eps", ["auto", 2.0])
def test_demass_pickle_holds_no_training_row(eps):
    model = DEMassDBSCAN(eps, algorithm="demass").fit(X)
    pickled = pickle.dumps(model)
    assert not any(all(value.tobytes() in pickled for value in row) for row in X)
    assert_array_equal(pickle.loads(pickled).predict(X), model.labels_)
    for fitted in (model, copy.deepcopy(model)):
        assert_array_equal(fitted.components_, X[model.core_sample_indices_])
