"""Every parameter of the similarity estimators has an effect, and features store no rows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from massest import MBSCAN, MassDissimilarity, MassRetriever
from tests.conventions import assert_parameters_have_effect

X = np.random.default_rng(0).normal(size=(300, 3))
ENSEMBLE_ALTERNATIVES = {"n_estimators": 7, "max_samples": 32}


@pytest.mark.parametrize("measure", ["mass", "isolation"])
@pytest.mark.parametrize("output", ["dissimilarity", "similarity", "features"])
def test_dissimilarity_parameters_have_an_effect(measure, output):
    assert_parameters_have_effect(
        MassDissimilarity(measure, output=output, n_estimators=20, random_state=0),
        ENSEMBLE_ALTERNATIVES,
        lambda model: sparse.csr_array(model.fit(X).transform(X[:10])).toarray(),
    )


@pytest.mark.parametrize("measure", ["relative-mass", "path-length"])
def test_retriever_parameters_have_an_effect(measure):
    assert_parameters_have_effect(
        MassRetriever(measure, n_estimators=20, random_state=0),
        ENSEMBLE_ALTERNATIVES | {"negative_weight": 1.0},
        lambda model: model.fit(X).relevance(X[:2], X[2:4]),
    )


@pytest.mark.parametrize("measure", ["mass", "isolation"])
@pytest.mark.parametrize("eps", ["auto", 0.2])
def test_mbscan_parameters_have_an_effect(measure, eps):
    assert_parameters_have_effect(
        MBSCAN(eps, measure=measure, n_estimators=20, random_state=0),
        ENSEMBLE_ALTERNATIVES | {"min_samples": 12, "max_rows": 150},
        lambda model: model.fit(X).core_sample_indices_,
    )


@pytest.mark.parametrize("measure", ["mass", "isolation"])
def test_feature_output_stores_no_leaves_of_training_rows(measure):
    model = MassDissimilarity(measure, output="features", n_estimators=20, random_state=0).fit(X)
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded._leaf_index.leaves.size == 0
    assert_array_equal(loaded.transform(X).toarray(), model.transform(X).toarray())
    matrix_model = MassDissimilarity(measure, n_estimators=20, random_state=0).fit(X)
    assert loaded.score(X) == matrix_model.score(X)
