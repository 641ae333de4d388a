import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from massest.rules import MEASURES, MeasurePropertyClassifier
from tests.conventions import assert_parameters_have_effect, round_trip_pickle
from tests.rules.reference import PAPER, VERDICTS

KEYS = list(PAPER.index)
VERDICT_BY_LETTER = {"Y": "satisfied", "P": "partial", "N": "not satisfied"}


@pytest.mark.parametrize("target", ["unai", "unzr"])
def test_without_labels_it_predicts_the_overall_verdict(target):
    actual = MeasurePropertyClassifier(target).fit(["lift"]).predict(KEYS)
    assert actual.tolist() == VERDICTS[target.upper()].map(VERDICT_BY_LETTER).tolist()


def test_transform_returns_the_verdict_matrix():
    matrix = MeasurePropertyClassifier().set_output(transform="pandas").fit_transform(KEYS)
    expected = VERDICTS.rename(columns=str.lower)[matrix.columns.str.lower()]
    assert_array_equal(matrix, expected.map({"Y": 1, "P": 0.5, "N": 0}.get))


def test_output_is_independent_of_input_container():
    keys = ["lift", "yules_q"]
    model = MeasurePropertyClassifier().fit(keys)
    containers = [
        np.array(keys),
        np.array(keys)[:, None],
        pd.Series(keys),
        pd.DataFrame({"m": keys}),
    ]
    for container in [
        *containers,
        [MEASURES["lift"], "Yule's Q"],
        ["P(AB) / P(A) / P(B)", "yules_q"],
    ]:
        assert_array_equal(model.transform(container), model.transform(keys))


@pytest.mark.parametrize("tree", [[], [DecisionTreeClassifier(random_state=0)]])
def test_verdicts_predict_the_empirical_clusters(tree):
    model = make_pipeline(MeasurePropertyClassifier(), *tree)
    assert cross_val_score(model, KEYS, PAPER.sparse_cluster).mean() > 0.7  # Guessing gives 0.42.


def test_labels_come_from_the_nearest_verdicts():
    model = MeasurePropertyClassifier().fit(["precision", "confidence", "novelty"], ["x", "y", "z"])
    model = round_trip_pickle(model)
    assert model.predict_proba(["ganascia", "kappa"]).tolist() == [[0.5, 0.5, 0], [0, 0, 1]]
    assert model.fit(["lift"]).predict(["lift"]) == ["partial"]


def test_undecided_measure_is_reported_as_such():
    model = MeasurePropertyClassifier().fit("all")
    assert model.predict(["fisher"]) == ["undecided"]
    assert np.isnan(model.transform(["fisher"])[0, :8]).all()
    assert model.fit(["fisher", "lift"], [0, 1]).predict(["fisher", "lift"]).tolist() == [0, 1]


def test_failed_fit_preserves_state():
    model = MeasurePropertyClassifier().fit(["lift", "recall"], [3, 4])
    for X, y, cause in [(["lfit"], None, "lift"), (["lift"], [1, 2], "inconsistent")]:
        with pytest.raises(ValueError, match=cause):
            model.fit(X, y)
    assert model.predict(["recall"]) == [4]


@pytest.mark.filterwarnings("error")
def test_list_of_every_key_gives_no_warning():
    assert len(MeasurePropertyClassifier().fit_transform(list(MEASURES))) == len(MEASURES)


@pytest.mark.parametrize("y", [None, PAPER.sparse_cluster])
def test_every_parameter_has_an_effect(y):
    classifier = MeasurePropertyClassifier()
    assert_parameters_have_effect(
        classifier, {"target": "unai"}, lambda model: model.fit(KEYS, y).predict(KEYS)
    )
    method = "transform" if y is None else "predict_proba"
    assert_parameters_have_effect(
        classifier, {"properties": "unai"}, lambda model: getattr(model.fit(KEYS, y), method)(KEYS)
    )
