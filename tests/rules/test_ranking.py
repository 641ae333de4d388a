import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import rankdata

from massest.rules import MEASURES, Measure, MeasureRankingTransformer
from tests.conventions import assert_parameters_have_effect, round_trip_pickle
from tests.rules.reference import CELLS

RULES = np.random.default_rng(0).integers(0, 6, (300, 4))


def test_ranks_follow_scores_and_direction():
    scores = MeasureRankingTransformer(output="score").fit_transform(RULES)
    ranks = MeasureRankingTransformer().fit_transform(RULES)
    for measure, values, actual in zip(MEASURES.values(), scores.T, ranks.T, strict=True):
        is_defined = ~np.isnan(values)
        keys = -values if measure.greater_is_better else values
        assert_array_equal(actual[is_defined], rankdata(keys[is_defined], "min"))
        assert (actual[~is_defined] == is_defined.sum() + 1).all()
    assert not MEASURES["implication_index"].greater_is_better


def test_ranks_are_independent_of_chunk_size(monkeypatch):
    ranker = MeasureRankingTransformer(["lift", "phi"], consensus=True)
    expected = ranker.fit_transform(RULES).tolist()
    monkeypatch.setattr("massest.rules._measures.ranking._KEY_CHUNK_SIZE", 2)
    assert ranker.fit_transform(RULES).tolist() == expected


def test_underflowing_p_values_rank_and_converse_rules_tie():
    rules = [[k, 1000, 3000, 10**6] for k in (2000, 4000, 8000)] + [[4000, 3000, 1000, 10**6]]
    ranks = MeasureRankingTransformer("fishers_exact_test").fit_transform(rules)
    assert ranks.ravel().tolist() == [4, 2, 1, 2]


@pytest.mark.parametrize("measure", ["leverage", "Leverage", "2 * leverage", ["lift", "leverage"]])
def test_leverage_by_name_warns_about_its_definition(measure):
    with pytest.warns(UserWarning, match='mlxtend and arules.*"novelty"'):
        MeasureRankingTransformer(measure).fit(RULES)


def test_leverage_among_all_scores_warns_once_its_column_is_named(recwarn):
    MeasureRankingTransformer(MEASURES["leverage"]).fit(RULES).get_feature_names_out()
    scorer = MeasureRankingTransformer(output="score").fit(RULES)
    assert not recwarn
    with pytest.warns(UserWarning, match="novelty"):
        scorer.set_output(transform="pandas").transform(RULES)


def test_infinities_rank_by_sign_and_nan_last():
    rules = [[0, 0, 1, 1], [0, 2, 1, 1], [1, 1, 1, 1], [2, 0, 1, 1]]
    assert MeasureRankingTransformer("log(f11 / f10)").fit_transform(rules).ravel().tolist() == [
        4, 3, 2, 1,
    ]  # fmt: skip


def test_new_rule_is_ranked_among_the_fitted_ones():
    rules = np.array([[1, 9, 0, 0], [5, 5, 0, 0], [8, 2, 0, 0]])
    ranker = MeasureRankingTransformer("confidence").fit(rules)
    rules[:] = 0
    assert ranker.transform([[9, 1, 0, 0], [6, 4, 0, 0], [0, 1, 0, 0]]).ravel().tolist() == [
        1,
        2,
        4,
    ]


def test_consensus_is_by_mean_rank():
    rules = RULES + 1
    measures = ["lift", "support", "implication_index"]
    scores = MeasureRankingTransformer(measures, "score", consensus=True).fit_transform(rules)
    mean_rank = rankdata(scores[:, :3] * [-1, -1, 1], axis=0).sum(axis=1) / 3
    assert_allclose(scores[:, 3], 1 - (mean_rank - 0.5) / len(rules))
    ranker = MeasureRankingTransformer(measures, consensus=True)
    assert_array_equal(ranker.fit_transform(rules)[:, 3], rankdata(mean_rank, "min"))
    assert_array_equal(ranker.transform(rules[:7])[:, 3], rankdata(mean_rank, "min")[:7])
    assert ranker.get_feature_names_out().tolist() == [*measures, "consensus"]


def test_output_is_independent_of_input_container():
    frame = pd.DataFrame(RULES, columns=CELLS).assign(note="text")[["note", *CELLS[::-1]]]
    read_only = np.asfortranarray(RULES, dtype=np.float32)
    read_only.flags.writeable = False
    containers = [
        RULES.tolist(), RULES.astype(np.uint8), read_only, sparse.csr_array(RULES), frame,
        frame.convert_dtypes(), pl.DataFrame(frame.to_dict("list")), pd.DataFrame(RULES),
        frame.to_records(),
    ]  # fmt: skip
    expected = MeasureRankingTransformer().fit_transform(RULES)
    for container in containers:
        assert_array_equal(MeasureRankingTransformer().fit_transform(container), expected)


def test_frame_keeps_its_index():
    frame = pd.DataFrame(RULES[:3], columns=CELLS, index=["x", "y", "z"]).assign(note=1)
    ranker = MeasureRankingTransformer(["Yule's Q", "f11 + 1", Measure("mine", "N")])
    out = ranker.set_output(transform="pandas").fit_transform(frame)
    assert out.index.tolist() == ["x", "y", "z"]
    assert out.columns.tolist() == ["yules_q", "f11 + 1", "mine"]


def test_mlxtends_table_gives_exact_counts():
    n = 9835
    counts = np.random.default_rng(0).multinomial(n, [0.1, 0.0, 0.2, 0.7], 200)
    a, b, c, _ = counts.T
    table = pd.DataFrame(
        {"antecedent support": (a + b) / n, "consequent support": (a + c) / n, "support": a / n}
    )
    for container in (table, table.round(6), table.astype("float32")):
        actual = MeasureRankingTransformer(CELLS, "score", n_baskets=n).fit_transform(container)
        assert_array_equal(actual, counts)
    with pytest.raises(ValueError, match="Set n_baskets"):
        MeasureRankingTransformer().fit(table)
    with pytest.raises(ValueError, match="not whole counts"):
        MeasureRankingTransformer(n_baskets=n + 1).fit(table)


def test_no_rules_give_no_rows():
    ranker = MeasureRankingTransformer("paper", consensus=True)
    assert ranker.fit_transform(np.empty((0, 4))).shape == (0, 51)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([[1, 2, -3, 4]], "f01 is -3"),
        ([[1, np.nan, 3, 4]], "f10 is nan"),
        ([[1, 2, 3, np.inf]], "f00 is inf"),
        ([[1, 2, 3]], "four counts"),
        ([1, 2, 3, 4], "2D"),
        (
            pd.DataFrame([[1, 2, 3, 4]], columns=["tn", "fp", "fn", "f11"]),
            "no column f10, f01, f00",
        ),
        (pd.DataFrame([[1, 2, 3, "x"]], columns=CELLS), "'f00' must hold numbers"),
    ],
)
def test_invalid_counts_raise_and_preserve_state(bad, cause):
    ranker = MeasureRankingTransformer("lift")
    before = ranker.fit_transform(RULES)
    for method in (ranker.fit, ranker.transform, ranker.fit_transform):
        with pytest.raises(ValueError, match=cause):
            method(bad)
    assert_array_equal(ranker.transform(RULES), before)


@pytest.mark.parametrize(
    "parameters", [{"measures": []}, {"measures": ["lift", "Lift"]}, {"output": "ranks"}]
)
def test_invalid_parameters_raise(parameters):
    with pytest.raises(ValueError, match=r"measure|output"):
        MeasureRankingTransformer(**parameters).fit(RULES)


def test_pickle_round_trip_preserves_output():
    ranker = MeasureRankingTransformer(["lift", Measure("mine", "f10", greater_is_better=False)])
    expected = ranker.fit_transform(RULES)
    assert_array_equal(round_trip_pickle(ranker).transform(RULES), expected)


def test_pipelines_need_no_frame_library_and_no_sympy():
    script = """
import sys
from importlib.machinery import PathFinder

class Without(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        return None if name in ("pandas", "polars") else super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = Without
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from massest.rules import *
ranking = make_pipeline(RuleMiner(), MeasureRankingTransformer(["lift", "conviction"]))
assert ranking.fit_transform([["a", "b"], ["a"], ["c"]]).tolist() == [[1, 2], [1, 1]]
assert ranking[0].rules_["antecedent"].tolist() == [("a",), ("b",)]
make_pipeline(MeasureRankingTransformer(output="score"), MeasureClustering()).fit(make_dense_grid())
make_pipeline(MeasurePropertyClassifier(), DecisionTreeClassifier()).fit(["lift", "phi"], [0, 1])
assert describe([[1], [2], [9]], [1, 1, -1])["rule"].tolist() == ["x0 > 5"]
assert not {"pandas", "sympy", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("output", ["rank", "score"])
def test_every_parameter_has_an_effect(output):
    alternatives = {
        "measures": ["phi"],
        "output": "score" if output == "rank" else "rank",
        "consensus": True,
        "n_baskets": 1000,
    }
    ranker = MeasureRankingTransformer(["lift"], output)
    assert_parameters_have_effect(
        ranker, alternatives, lambda model: model.fit_transform(RULES + 1)
    )


def test_n_baskets_must_equal_the_sum_of_the_fitted_counts():
    MeasureRankingTransformer("lift", n_baskets=10).fit([[1, 2, 3, 4]])
    with pytest.raises(ValueError, match="n_baskets=11"):
        MeasureRankingTransformer("lift", n_baskets=11).fit([[1, 2, 3, 4]])
