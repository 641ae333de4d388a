"""Clustering of Dask collections, on a worker process."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from massest.cluster import DEMassDBSCAN, LiNearNCluster, MassClusterer, MassTER, dbscan
from tests.conventions import round_trip_pickle

X, Y = make_moons(12_000, noise=0.05, shuffle=False, random_state=0)
LAZY = da.from_array(X, chunks=((4_000, 0, 1, 7_999), (1, 1)))


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # Any free port.
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


def test_unsampled_collection_matches_scikit_learn():
    weights = np.random.default_rng(0).integers(-1, 4, len(X))
    model = DEMassDBSCAN(0.015).fit(LAZY, sample_weight=weights)
    expected = DBSCAN(0.015).fit(X, sample_weight=weights)
    assert expected.labels_.max() > 5
    assert_array_equal(model.labels_.compute(), expected.labels_)
    assert_array_equal(model.core_sample_indices_, expected.core_sample_indices_)


@pytest.mark.parametrize("algorithm", ["auto", "demass"])
def test_unsampled_collection_matches_the_in_memory_fit(algorithm):
    model = DEMassDBSCAN(algorithm=algorithm)
    assert_array_equal(model.fit_predict(LAZY).compute(), model.fit_predict(X))


@pytest.mark.parametrize(
    "method",
    [
        DEMassDBSCAN(max_samples=0.2),
        DEMassDBSCAN(0.08, max_samples=2_400),
        DEMassDBSCAN(algorithm="demass", max_samples=2_400),
        MassClusterer(max_samples=2_400),
        MassTER(random_state=0),
        LiNearNCluster(random_state=0),
    ],
    ids=repr,
)
def test_sample_of_sorted_blocks_labels_every_row(method):
    model = clone(method).fit(LAZY)
    assert isinstance(model.labels_, da.Array)
    labels = model.labels_.compute()
    assert adjusted_rand_score(Y, labels) > 0.95
    assert model.score(LAZY) == model.score(X) > 0.4
    unpickled = round_trip_pickle(model)
    assert not hasattr(unpickled, "labels_")
    assert_array_equal(unpickled.predict(X), labels)


def test_automatic_sample_warns_and_has_only_true_core_samples(monkeypatch):
    monkeypatch.setattr(dbscan, "_MAX_DASK_ROWS", 1_500)
    with pytest.warns(UserWarning, match="1,500 of 12,000 rows"):
        model = DEMassDBSCAN(0.03).fit(LAZY)
    core_indices = model.core_sample_indices_
    assert len(core_indices) > 100
    assert np.isin(core_indices, DBSCAN(0.03).fit(X).core_sample_indices_).all()
    assert_array_equal(model.components_, X[core_indices])


def test_sampled_rows_are_weighted_by_the_inverse_sampling_rate():
    labels = DEMassDBSCAN(0.08, min_samples=80, max_samples=0.2).fit_predict(LAZY)
    assert adjusted_rand_score(Y, labels.compute()) > 0.95


@pytest.mark.parametrize("method", [DEMassDBSCAN(), MassTER(random_state=0)], ids=repr)
def test_frame_with_nullable_columns_and_empty_partitions(method):
    frame = pd.DataFrame(X, columns=["a", "b"], dtype="Float64")
    lazy = dd.from_pandas(frame, npartitions=7)
    lazy = lazy[lazy["a"] > -0.5]
    model = clone(method).fit(lazy)
    labeled = lazy.assign(label=model.labels_).compute()
    assert adjusted_rand_score(Y[labeled.index], labeled["label"]) > 0.95
    assert model.score(lazy) == model.score(labeled[["a", "b"]])
    with pytest.raises(ValueError, match="feature names should match"):
        model.score(lazy[["b", "a"]])


def test_invalid_collections_raise():
    with pytest.raises(ValueError, match="NaN"):
        DEMassDBSCAN(max_samples=10).fit(da.vstack([LAZY, np.full((1, 2), np.nan)]))
    with pytest.raises(ValueError, match="in memory"):
        DEMassDBSCAN(metric="precomputed").fit(LAZY[:2])
    with pytest.raises(ValueError, match="GB of memory"):
        DEMassDBSCAN(max_samples=1.0).fit(da.broadcast_to(da.zeros(1), (10**9, 1000), chunks=-1))
