import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from massest.rules import (
    MeasureClustering,
    MeasureRankingTransformer,
    make_dense_grid,
    make_sparse_grid,
)
from tests.conventions import assert_parameters_have_effect
from tests.rules.reference import PAPER


@pytest.mark.parametrize(
    ("grid", "column", "plain"),
    [(make_sparse_grid, "sparse_cluster", 0.90), (make_dense_grid, "dense_cluster", 0.96)],
)
def test_papers_clusters_are_reproduced(grid, column, plain):
    clustering = MeasureClustering(merge_smallest=True)
    pipeline = make_pipeline(MeasureRankingTransformer("paper", "score"), clustering)
    assert grid().shape == (1372, 4)
    assert adjusted_rand_score(PAPER[column], pipeline.fit_predict(grid())) == 1
    labels = pipeline.set_params(measureclustering=MeasureClustering()).fit_predict(grid())
    assert adjusted_rand_score(PAPER[column], labels) == pytest.approx(plain, abs=0.006)


def test_correlations_are_spearmans_with_nan_lowest():
    scores = np.random.default_rng(0).integers(0, 9, (200, 4)).astype(float)
    scores[:, 3] = 1
    expected = spearmanr(scores[:, :3])[0]
    for old, new in [(0, np.nan), (1, -np.inf), (8, np.inf)]:
        scores[scores == old] = new
    actual = MeasureClustering().fit(scores).correlation_
    assert_allclose(actual[:3, :3], expected, atol=1e-12)
    assert actual[3].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "sizes", [(3, 3, 3), (2, 2, 2), (6, 5, 1), (8, 1, 1), (10, 3, 2), (1, 1, 1)]
)
def test_separated_clusters_are_recovered(sizes):
    rng = np.random.default_rng(0)
    groups = np.repeat(range(3), sizes)
    scores = rng.normal(size=(300, 3))[:, groups] + 0.1 * rng.normal(size=(300, len(groups)))
    assert MeasureClustering().fit_predict(scores).tolist() == groups.tolist()


def test_score_selects_the_number_of_clusters():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(300, 4)).repeat(3, axis=1) + 0.3 * rng.normal(size=(300, 12))
    search = GridSearchCV(MeasureClustering(), {"n_clusters": [1, 2, 3, 4, 6, 12]}, cv=2)
    assert search.fit(scores).best_params_ == {"n_clusters": 4}


def test_more_clusters_than_measures_raises():
    with pytest.raises(ValueError, match="more than the 2 measures"):
        MeasureClustering().fit(np.eye(2))


def test_every_parameter_has_an_effect():
    scores = MeasureRankingTransformer("paper", "score").fit_transform(make_sparse_grid())
    alternatives = {"n_clusters": 4, "linkage": "single", "merge_smallest": True}
    assert_parameters_have_effect(
        MeasureClustering(), alternatives, lambda model: model.fit_predict(scores)
    )
