"""Rounded measurements do not split into one cluster for each value."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from massest import DEMassDBSCAN, LiNearNCluster, MassClusterer, MassTER
from massest.cluster._feature_weights import compute_feature_weights

_rng = np.random.default_rng(0)
Y = _rng.integers(3, size=5000)
UNROUNDED = _rng.normal(np.array([[25, 20], [45, 80], [70, 40]])[Y], 3)
AGES = UNROUNDED[:, 0].round()
TABLES = {
    "one rounded": (np.c_[AGES, UNROUNDED[:, 1]], Y),
    "both rounded": (UNROUNDED.round(), Y),
    "inches": (np.c_[((UNROUNDED[:, 0] / 2.54).round() * 2.54).round(), UNROUNDED[:, 1]], Y),
    "imputed": (np.c_[np.where(_rng.random(5000) < 0.02, 46.6, AGES), UNROUNDED[:, 1]], Y),
    "off grid": (np.c_[AGES + (_rng.random(5000) < 0.005) * _rng.random(5000), UNROUNDED[:, 1]], Y),
    "computed": (np.c_[(AGES / 10 + UNROUNDED[:, 1]) - UNROUNDED[:, 1], UNROUNDED[:, 1] / 10], Y),
    "duplicated": (UNROUNDED[:300].repeat(10, axis=0), Y[:300].repeat(10)),
}
CLUSTERERS = [
    DEMassDBSCAN(),
    DEMassDBSCAN(algorithm="demass"),
    MassClusterer(),
    MassTER(random_state=0),
    LiNearNCluster(random_state=0),
]


@pytest.mark.parametrize("model", CLUSTERERS, ids=repr)
@pytest.mark.parametrize("table", TABLES)
def test_rounding_and_duplicates_add_no_clusters(model, table):
    X, y = TABLES[table]
    assert adjusted_rand_score(y, model.fit_predict(X)) > 0.85
    assert_array_equal(model.predict(X), model.labels_)


def test_score_prefers_true_clusters_to_one_per_rounded_value():
    X = TABLES["one rounded"][0]
    assert DEMassDBSCAN(3).fit(X).score(X) > 2 * DEMassDBSCAN(0.9).fit(X).score(X)


@pytest.mark.parametrize("n_values", [2, 5, 10])
def test_few_equally_frequent_values_separate_clusters(n_values):
    y = np.arange(3000) % n_values
    X = np.c_[100 * y, np.random.default_rng(1).normal(size=3000)]
    assert adjusted_rand_score(y, DEMassDBSCAN().fit_predict(X)) > 0.85


@pytest.mark.parametrize("model", [DEMassDBSCAN(), MassClusterer()], ids=repr)
@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_gaussian_that_fills_a_small_grid_is_one_cluster(model, n_columns):
    rng = np.random.default_rng(n_columns)
    X = rng.normal(rng.normal(0, 0.7, (2000, 1)), 0.7, (2000, n_columns)).round().clip(-2, 2)
    assert model.fit_predict(X).max() == 0


def test_independent_bimodal_integer_features_give_four_clusters():
    y = np.arange(1600) % 4
    centers = 3 + 6 * np.c_[y % 2, y // 2]
    tables = np.random.default_rng(0).normal(centers, 0.8, (5, 1600, 2)).round()
    scores = [adjusted_rand_score(y, MassClusterer().fit_predict(X)) for X in tables]
    assert np.mean(scores) > 0.95


@pytest.mark.parametrize("seed", range(5))
def test_values_off_the_grid_do_not_make_a_feature_multimodal(seed):
    rng = np.random.default_rng(seed)
    offsets = np.where(rng.random(4000) < 0.02, rng.random(4000), 0)
    X_transposed = (rng.integers(30, size=4000) + offsets)[None]
    weights = compute_feature_weights(X_transposed, np.array([0]), np.array([True]))
    assert weights.tolist() == [0]


@pytest.mark.parametrize("zero_fraction", [0.3, 0.6, 0.85])
def test_zero_inflated_count_gives_two_clusters(zero_fraction):
    rng = np.random.default_rng(1)
    is_zero = rng.random(3000) < zero_fraction
    X = np.c_[np.where(is_zero, 0, rng.poisson(45, 3000)), rng.normal(size=(3000, 3))]
    model = MassClusterer().fit(X)
    assert model.n_clusters_ == 2
    assert adjusted_rand_score(is_zero, model.labels_) > 0.95
