"""Each parameter of a clusterer changes its output, or raises an error that names it."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_wine, make_blobs
from sklearn.exceptions import ConvergenceWarning

from massest import DEMassDBSCAN, LiNearNCluster, MassClusterer, MassTER
from tests.conventions import assert_parameters_have_effect

X = make_blobs([300, 200, 100, 20], cluster_std=[1, 0.7, 0.5, 0.2], random_state=3)[0]
WINES = load_wine().data
WINES = np.vstack([WINES, 1.5 * WINES.max(axis=0)])  # The last row is noise.


@pytest.mark.filterwarnings("ignore:Every row is noise")
@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("algorithm", ["auto", "demass"])
@pytest.mark.parametrize("eps", ["auto", 0.3])
def test_dbscan_parameters_have_effect(eps, algorithm, is_lazy):
    def compute_labels(model):
        model.fit(da.from_array(X, chunks=200) if is_lazy else X)
        return np.append(np.asarray(model.labels_), model.predict(1.1 * X))

    model = DEMassDBSCAN(eps, algorithm=algorithm)
    alternatives = {
        "eps": 0.6,
        "min_samples": 30,
        "metric": "manhattan",
        "n_estimators": 3,
        "max_samples": 0.3,
    }
    assert_parameters_have_effect(model, alternatives, compute_labels)
    alternatives = {"p": 1, "metric_params": {"w": np.array([1, 0.01])}}
    model.set_params(metric="minkowski")
    assert_parameters_have_effect(model, alternatives, compute_labels)


@pytest.mark.parametrize("algorithm", ["auto", "ball_tree", "kd_tree", "brute"])
def test_dbscan_accepts_arguments_that_scikit_learn_ignores(algorithm):
    options = {"eps": 0.3, "algorithm": algorithm, "leaf_size": 7, "p": 2, "metric": "manhattan"}
    labels = DEMassDBSCAN(**options, max_samples=1.0, random_state=5).fit_predict(X)
    assert_array_equal(labels, DBSCAN(**options).fit_predict(X))


@pytest.mark.filterwarnings("ignore:n_clusters=")
@pytest.mark.parametrize("n_clusters", [None, 5])
def test_mass_clusterer_parameters_have_effect(n_clusters):
    alternatives = {
        "n_clusters": 2,
        "min_cluster_size": 70,
        "assign_noise": True,
        "n_estimators": 3,
        "max_samples": 0.5,
    }
    assert_parameters_have_effect(
        MassClusterer(n_clusters), alternatives, lambda model: model.fit_predict(WINES)
    )


@pytest.mark.parametrize("seed", range(3))
def test_min_cluster_size_takes_precedence_over_n_clusters(seed):
    with pytest.warns(ConvergenceWarning, match="n_clusters=8"):
        model = MassClusterer(8, min_cluster_size=25, random_state=seed).fit(WINES)
    assert 0 < model.n_clusters_ < 8
    assert np.bincount(model.labels_ + 1)[1:].min() >= 25


@pytest.mark.parametrize(
    ("model", "alternatives"),
    [
        (MassTER(random_state=0), {"level": 8}),
        (MassTER(level=6, random_state=0), {"level": 8}),
        (LiNearNCluster(random_state=0), {"n_centers": 200, "dense_fraction": 0.3}),
        (LiNearNCluster(n_centers=40, random_state=0), {"n_centers": 200, "dense_fraction": 0.3}),
    ],
    ids=repr,
)
def test_cell_clusterer_parameters_have_effect(model, alternatives):
    shared = {"n_estimators": 3, "max_samples": 30, "min_cluster_size": 150}
    assert_parameters_have_effect(model, shared | alternatives, lambda model: model.fit_predict(X))
