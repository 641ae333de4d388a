"""Consequents of several items, and the minimum lift."""

from fractions import Fraction

import dask
import dask.bag as db
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy.stats import false_discovery_control, hypergeom

from massest.rules import Measure, MeasureRankingTransformer, RuleMiner
from massest.rules._mining import _itemset_derivation, _rule_set
from tests.conventions import round_trip_pickle
from tests.naive import rules as naive
from tests.rules.test_miner import index_rules
from tests.rules.test_search import BASKETS, HYPOTHESIS_SETTINGS, SIDES, make_side_parameters
from tests.rules.test_using_rules import make_random_baskets

# The pair i0, i1 brings the pair i6, i7.
SHOP = [
    [*basket, "i6", "i7"] if {"i0", "i1"} <= set(basket) else basket
    for basket in make_random_baskets()
]


def list_sides(table):
    return list(zip(table["antecedent"], table["consequent"], strict=True))


def to_optional_float(value):
    return None if value is None else float(value)


@settings(max_examples=100, **HYPOTHESIS_SETTINGS)
@given(
    BASKETS,
    st.integers(1, 2),
    st.sampled_from([0, Fraction(1, 2), Fraction(5, 7)]),
    st.sampled_from([None, None, 3, 4]),
    st.sampled_from([None, None, 1, 2, 3]),
    st.tuples(SIDES, SIDES),
    st.sampled_from([None, 0, Fraction(1, 6)]),
    st.sampled_from([None, 1, Fraction(4, 3)]),
)
def test_rules_equal_brute_force(
    baskets, count, confidence, max_length, max_consequent_length, sides, improvement, lift
):
    sides = make_side_parameters(baskets, *sides)
    miner = RuleMiner(
        count,
        float(confidence),
        max_length,
        max_consequent_length=max_consequent_length,
        min_improvement=to_optional_float(improvement),
        min_lift=to_optional_float(lift),
        **sides,
    ).fit(baskets)
    rules = naive.mine_rules(baskets, count, confidence, max_length, max_consequent_length)
    expected = naive.filter_rules(
        baskets, rules, min_improvement=improvement, min_lift=lift, **sides
    )
    assert index_rules(miner.rules_) == expected
    assert miner.transform(baskets).equals(miner.rules_)


@pytest.mark.parametrize("max_consequent_length", [1, None])
@pytest.mark.parametrize("min_lift", [1.1, 1.7, 2.3, np.float32(1.1), 10 / 7])
def test_rule_exactly_at_min_lift_is_kept(min_lift, max_consequent_length):
    # Each item is in a tenth of the baskets, so the lift is n_both / ratio.denominator.
    ratio = Fraction(str(min_lift)).limit_denominator(100)
    item_count = 10 * ratio.denominator
    miner = RuleMiner(1, max_consequent_length=max_consequent_length, min_lift=min_lift)
    for n_both, n_rules in [(ratio.numerator, 2), (ratio.numerator - 1, 0)]:
        baskets = [["a", "b"]] * n_both + [["a"], ["b"]] * (item_count - n_both)
        baskets += [[]] * (10 * item_count - len(baskets))
        assert len(miner.fit(baskets).rules_) == n_rules


@pytest.mark.parametrize("parameters", [{}, {"min_improvement": 0.02, "antecedents": ["i0", "i1"]}])
def test_dask_chunks_and_pickle_give_same_rules(parameters, monkeypatch):
    def fit_miner(X):
        return RuleMiner(5, max_consequent_length=3, **parameters).fit(X)

    expected = fit_miner(SHOP).rules_
    assert expected["consequent"].map(len).max() == 3
    monkeypatch.setattr(_itemset_derivation, "_MAX_CANDIDATES_PER_CHUNK", 50)
    monkeypatch.setattr(_rule_set, "_MAX_CONSEQUENT_BITS_PER_CHUNK", 1)
    bag = db.from_sequence(SHOP, npartitions=2)
    with dask.config.set(scheduler="synchronous"):
        miner = round_trip_pickle(fit_miner(bag))
        assert_frame_equal(miner.rules_, expected)
        assert_frame_equal(miner.transform(bag), expected)


def test_transform_counts_itemset_consequents_on_new_baskets():
    miner = RuleMiner(15, max_consequent_length=None).fit(SHOP)
    new_baskets = [*make_random_baskets(1, 70), ["unseen"]]
    for rule, counts in index_rules(miner.transform(new_baskets)).items():
        assert counts == naive.count_contingency_table(new_baskets, *rule)


def test_top_rules_have_text_and_items_in_both_libraries():
    miner = RuleMiner(10, max_consequent_length=2).fit(SHOP)
    table = miner.top_rules(None)
    texts = [f"{{{', '.join(a)}}} => {{{', '.join(b)}}}" for a, b in list_sides(table)]
    assert texts == table["rule"].tolist()
    assert sorted(list_sides(table)) == sorted(list_sides(miner.rules_))
    assert MeasureRankingTransformer(["lift"]).fit_transform(miner.rules_).shape == (len(table), 1)
    polars_table = miner.set_output(transform="polars").top_rules(None)
    assert polars_table["consequent"].to_list() == list(map(list, table["consequent"]))
    assert polars_table["antecedent"].to_list() == list(map(list, table["antecedent"]))
    with pytest.raises(ValueError, match="Two columns would be named 'consequent'"):
        miner.top_rules(measures=Measure("consequent", "f11"))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_miner_without_rules_returns_empty_results(library):
    miner = RuleMiner(1.0, max_consequent_length=None).set_output(transform=library).fit(SHOP)
    assert miner.rules_.shape == miner.transform(SHOP).shape == miner.top_rules().shape == (0, 6)
    assert miner.recommend([["i0"]]) == [[]]


def test_false_discovery_rate_counts_every_frequent_consequent():
    miner = RuleMiner(10, max_consequent_length=2).fit(SHOP)
    rules = miner.rules_
    itemsets = naive.mine_itemsets(SHOP, 10, "all")
    p_values = np.ones(len(itemsets) * sum(len(itemset) <= 2 for itemset in itemsets))
    p_values[: len(rules)] = hypergeom.sf(
        rules["f11"] - 1, 300, rules["f11"] + rules["f10"], rules["f11"] + rules["f01"]
    )
    significant = rules.iloc[np.flatnonzero(false_discovery_control(p_values) <= 0.05)]
    actual = set(list_sides(miner.top_rules(None, false_discovery_rate=0.05)))
    assert actual == set(list_sides(significant))
    assert (("i0", "i1"), ("i6", "i7")) in actual


@pytest.mark.parametrize("by", ["confidence", "lift"])
def test_recommendations_follow_best_rule_that_has_the_item(by):
    miner = RuleMiner(8, 0.5, max_consequent_length=None).fit(SHOP)
    sorted_rules = list_sides(miner.top_rules(None, by))
    new_baskets = make_random_baskets(1, 100)
    expected = [naive.recommend_items(sorted_rules, basket, 3) for basket in new_baskets]
    assert miner.recommend(new_baskets, 3, by) == expected


def test_max_rules_counts_itemset_consequents():
    baskets = [list("abcdef")] * 2
    n_rules = 3**6 - 2 * 2**6 + 1
    miner = RuleMiner(max_consequent_length=None, max_rules=n_rules)
    assert len(miner.fit(baskets).rules_) == n_rules
    with pytest.raises(ValueError, match="more than max_rules"):
        miner.set_params(max_rules=n_rules - 1).fit(baskets)
