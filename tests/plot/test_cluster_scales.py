import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_moons
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from massest.cluster import DEMassDBSCAN, MassClusterer
from massest.plot import ClusterScalesDisplay, MassDisplay, ScoreDisplay

X = make_moons(400, noise=0.05, random_state=0)[0]


def test_default_scales_range_from_noise_to_one_cluster():
    model = DEMassDBSCAN().fit(X)
    display = ClusterScalesDisplay.from_estimator(model, X)
    assert np.mean(display.labels[0] == -1) > 0.9
    assert set(display.labels[-1]) == {0}
    assert display.line_.get_xdata()[0] == model.eps_


def test_pipeline_is_drawn_in_transformed_units():
    pipeline = make_pipeline(StandardScaler(), DEMassDBSCAN(0.3, min_samples=8)).fit(X)
    display = ClusterScalesDisplay.from_estimator(pipeline, X, eps=[0.3, 0.1])
    scaled = pipeline[0].transform(X)
    expected = [DBSCAN(eps, min_samples=8).fit_predict(scaled) for eps in (0.1, 0.3)]
    assert_array_equal(display.labels, expected)


def test_largest_child_cluster_inherits_color():
    labels = np.array([[0, 1, -1, 1, 1, 0], [0] * 6])
    display = ClusterScalesDisplay(eps=np.array([1.0, 2.0]), labels=labels).plot()
    assert display.mesh_.get_array().filled(-1).T.tolist() == [[0, 0, 0, 1, 1, -1], [0] * 6]


def test_mass_clusterer_is_drawn_at_each_number_of_clusters():
    model = MassClusterer().fit(X)
    display = ClusterScalesDisplay.from_estimator(model, X)
    assert_array_equal(display.labels.max(axis=1) + 1, display.eps)
    assert display.line_.get_xdata()[0] == 2
    assert display.mesh_.get_array()[:, 0].max() == 0
    assert_array_equal(ScoreDisplay.from_estimator(model, X).scores, model.probabilities_)
    assert MassDisplay.from_estimator(model, X, grid_resolution=30).values.max() > 0.9


def test_invalid_input_raises():
    with pytest.raises(NotFittedError):
        ClusterScalesDisplay.from_estimator(DEMassDBSCAN(), X)
    with pytest.raises(TypeError, match="DEMassDBSCAN"):
        ClusterScalesDisplay.from_estimator(DBSCAN().fit(X), X)
    with pytest.raises(ValueError, match="pass eps"):
        ClusterScalesDisplay.from_estimator(DEMassDBSCAN().fit(X[:2]), X)
