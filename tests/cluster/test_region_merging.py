"""The methods that merge dense regions: DEMass-DBSCAN, MassTER and LiNearN-Cluster."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV

from massest._partitions._registry import PARTITION_BUILDERS
from massest._partitions._subsamples import Subsamples
from massest._utils._parallel import Runner
from massest.cluster import DEMassDBSCAN, LiNearNCluster, MassTER, _region_merging
from tests.naive import cluster as naive

TABLE_METHODS = [MassTER(random_state=0), LiNearNCluster(random_state=0)]
METHODS = [DEMassDBSCAN(algorithm="demass"), *TABLE_METHODS]
SHAPES = {
    "moons": make_moons(2000, noise=0.05, random_state=0),
    "rings": make_circles(2000, noise=0.04, factor=0.5, random_state=0),
    "blobs": make_blobs(2000, centers=[[0, 0], [12, 0], [6, 10]], random_state=0),
}
MOONS, MOON_LABELS = SHAPES["moons"]


def convert_to_index_sets(labels):
    return {frozenset(np.flatnonzero(labels == label)) for label in range(labels.max() + 1)}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_clusters_are_recovered_among_uniform_noise(method, shape):
    X, y = SHAPES[shape]
    noise = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (100, 2))
    labels = clone(method).fit_predict(np.r_[X, noise])
    assert adjusted_rand_score(y, labels[:2000]) > 0.85
    # Noise within the margin lies on a cluster. The cubes of LiNearN overhang the thin rings.
    margin = 0.08 if isinstance(method, LiNearNCluster) and shape == "rings" else 0.04
    is_outside = cdist(noise, X).min(axis=1) > margin * np.ptp(X)
    assert np.count_nonzero(is_outside) >= 15
    assert np.mean(labels[2000:][is_outside] == -1) > 0.8


@pytest.mark.parametrize(("name", "level"), [("grid", 6), ("hypercube", None)])
def test_merging_matches_naive_connected_components(name, level, monkeypatch):
    monkeypatch.setattr(_region_merging, "_CHUNK_LOOKUPS", 200)
    rng = np.random.default_rng(0)
    X_transposed = rng.normal(size=(2, 400)).astype(np.float32)
    partition, counts = PARTITION_BUILDERS[name](
        Subsamples(X_transposed, np.ones(2), 4, 400, rng), level
    )
    is_dense = counts >= 2
    regions, labels = _region_merging.merge_dense_regions(
        partition, is_dense, X_transposed, np.ones(400), 4, Runner()
    )
    assert_array_equal(regions.predict(X_transposed), labels)
    assert labels.max() > 1
    expected = naive.merge_dense_regions(partition.apply(X_transposed), is_dense, 4)
    assert convert_to_index_sets(labels) == expected
    assert np.all(np.diff(np.bincount(labels[labels >= 0])) <= 0)


@pytest.mark.parametrize(("n_columns", "eps"), [(1, 0.1), (2, 0.9), (4, 2.5)])
def test_demass_matches_naive_grids(n_columns, eps):
    X = make_blobs(400, n_columns, centers=8, random_state=0)[0] + 1.7e9
    model = DEMassDBSCAN(eps, algorithm="demass", n_estimators=5).fit(X)
    grids = model._predictor.regions.partition
    assert model.labels_.max() > 2
    assert convert_to_index_sets(model.labels_) == naive.run_demass_dbscan(
        X, grids.origin, model.eps, grids.shifts, 5
    )


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_extreme_rows_are_noise_and_do_not_affect_the_clusters(method):
    model = clone(method).fit(np.r_[MOONS, [[1e12, 0]]])
    assert adjusted_rand_score(MOON_LABELS, model.labels_[:-1]) > 0.9
    assert set(model.predict([[1e12, 0], [-40, 0.1], [0, 40], [1e300, -1e300]])) == {-1}


@pytest.mark.parametrize("X", [[[1.0, 2]], [[1.0, 2]] * 30, np.eye(3, 40)], ids=len)
@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_labels_of_tiny_tables(method, X):
    assert set(clone(method).fit_predict(X)) == {0 if len(X) == 30 else -1}


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_sparse_and_dense_inputs_agree(method):
    assert_array_equal(*(clone(method).fit_predict(X) for X in (MOONS, sparse.csr_array(MOONS))))


@pytest.mark.parametrize("method", TABLE_METHODS, ids=repr)
def test_clusters_are_recovered_at_any_feature_scale(method):
    labels = clone(method).fit_predict(MOONS * [1e-12, 1e3] + [0, 1.7e9])
    assert adjusted_rand_score(MOON_LABELS, labels) > 0.9


@pytest.mark.parametrize("method", TABLE_METHODS, ids=repr)
def test_mixed_table_with_missing_values(method):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    amount = np.array([0, 0, 20])[y] + rng.uniform(size=1500)
    amount[:20] = np.nan
    columns = {"amount": amount, "plan": np.array(["a", "b", "b"])[y].tolist()}
    model = clone(method).fit(pd.DataFrame(columns))
    assert adjusted_rand_score(y, model.labels_) > 0.85
    assert_array_equal(clone(method).fit_predict(pl.DataFrame(columns)), model.labels_)
    assert model.predict(pd.DataFrame({"amount": [0.5], "plan": ["new"]})).tolist() == [-1]
    assert model.score(pd.DataFrame(columns)) > 0.5


@pytest.mark.parametrize(
    ("method", "grid"),
    [
        (METHODS[0], {"eps": [0.01, 0.15, 2]}),
        (METHODS[1], {"level": [1, 6, 12]}),
        (METHODS[2], {"n_centers": [3, 80, 1000]}),
    ],
    ids=repr,
)
def test_grid_search_selects_the_intermediate_scale(method, grid):
    assert GridSearchCV(method, grid, cv=2).fit(MOONS).best_index_ == 1
