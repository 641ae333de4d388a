"""Check the embedding of each metric against scikit-learn's pairwise distances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances

from massest._neighbors._base_tree_index import to_dense
from massest._neighbors._metric import parse_minkowski_metric


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("name", "metric_params"),
    [
        ("l2", {}),
        ("cityblock", {}),
        ("chebyshev", {}),
        ("cosine", {}),
        ("haversine", {}),
        ("minkowski", {"p": 3}),
        ("minkowski", {"p": 1.5, "w": [0.5, 4]}),
    ],
)
def test_embedded_distances_convert_to_the_metric(name, metric_params, container):
    X = np.random.default_rng(0).uniform(-1.5, 1.5, (30, 2))
    metric = parse_minkowski_metric(name, None, metric_params)
    X_embedded = to_dense(metric.embed_samples(container(X)))
    embedded_distances = cdist(X_embedded, X_embedded, "minkowski", p=metric.p)
    expected = pairwise_distances(X, metric=name, **metric_params)
    assert_allclose(metric.from_embedded_distance(embedded_distances), expected, atol=1e-7)
    assert_allclose(metric.to_embedded_distance(expected), embedded_distances, atol=1e-6)


@pytest.mark.parametrize(("metric", "p"), [("precomputed", 2), (max, 2), ("minkowski", 0.5)])
def test_metrics_without_a_minkowski_form_parse_to_none(metric, p):
    assert parse_minkowski_metric(metric, p, None) is None


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_cosine_embedding_is_scale_invariant(scale):
    X = np.array([[3, 4], [0, 0]]) * scale
    X_embedded = parse_minkowski_metric("cosine", None, None).embed_samples(X)
    assert_allclose(X_embedded, [[0.6, 0.8], [0, 0]])
