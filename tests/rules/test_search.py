"""Constraints, pruning, itemsets and size limits."""

from fractions import Fraction
from functools import partial

import dask
import dask.bag as db
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from massest.rules import RuleMiner
from massest.rules._mining import _derivation, _eclat, _prefix_tree, _search, _size_estimate
from massest.rules._mining._constraints import RuleCriteria, SearchConstraints, create_prefix_tree
from massest.rules._mining._dataset import load_dataset
from tests.naive import rules as naive
from tests.rules.test_miner import index_rules

KINDS = ("all", "closed", "maximal")
ITEMS = st.sampled_from("abcdefg")
# Items that always occur together give perfect extensions.
ITEM_GROUPS = st.lists(st.sampled_from([*"abcdefg", "ab", "cde", "ag"]), max_size=6)
BASKETS = st.lists(ITEM_GROUPS.map(lambda parts: list("".join(parts))), min_size=1, max_size=16)
SIDES = st.none() | st.sets(ITEMS)
HYPOTHESIS_SETTINGS = {"derandomize": True, "deadline": None, "database": None}


def index_itemsets(miner, kind):
    table = miner.itemsets(kind)
    assert (table["support"] == table["count"] / miner.n_baskets_).all()
    assert table["items"].is_unique and table["items"].map(len).is_monotonic_increasing
    return dict(zip(table["items"], table["count"], strict=True))


def make_side_parameters(baskets, antecedents, consequents):
    """Restrict the drawn sets to the items that occur, as keyword arguments of ``RuleMiner``."""
    items = set().union(*baskets)
    return {
        "antecedents": None if antecedents is None else antecedents & items,
        "consequents": None if consequents is None else consequents & items,
    }


@settings(max_examples=150, **HYPOTHESIS_SETTINGS)
@given(
    BASKETS,
    st.integers(1, 3),
    st.sampled_from([None, None, 2, 3]),
    SIDES,
    SIDES,
    st.sampled_from([0, Fraction(1, 2)]),
    st.sampled_from([None, 0, Fraction(1, 10), Fraction(1, 6)]),
)
def test_constrained_and_pruned_rules_equal_brute_force(
    baskets, count, max_length, antecedents, consequents, confidence, improvement
):
    sides = make_side_parameters(baskets, antecedents, consequents)
    min_improvement = None if improvement is None else float(improvement)
    miner = RuleMiner(
        count, float(confidence), max_length, min_improvement=min_improvement, **sides
    )
    unconstrained = naive.mine_rules(baskets, count, confidence, max_length)
    expected = naive.filter_rules(baskets, unconstrained, min_improvement=improvement, **sides)
    assert index_rules(miner.fit(baskets).rules_) == expected
    for kind in KINDS:
        assert index_itemsets(miner, kind) == naive.mine_itemsets(
            baskets, count, kind, max_length, **sides
        )


@settings(max_examples=150, **HYPOTHESIS_SETTINGS)
@given(BASKETS, st.integers(1, 4), st.sampled_from([1, 2]))
def test_condensed_tree_itemsets_equal_brute_force(baskets, count, n_jobs):
    miner = RuleMiner(count, n_jobs=n_jobs).fit(baskets)
    for kind in KINDS:
        assert index_itemsets(miner, kind) == naive.mine_itemsets(baskets, count, kind)
    assert index_rules(miner.rules_) == naive.mine_rules(baskets, count)


@settings(max_examples=25, **HYPOTHESIS_SETTINGS)
@given(BASKETS, st.sampled_from([None, 3]), SIDES, SIDES)
def test_constrained_dask_search_equals_in_memory_search(
    baskets, max_length, antecedents, consequents
):
    def fit_miner(X):
        sides = make_side_parameters(baskets, antecedents, consequents)
        return RuleMiner(1, 0, max_length, min_improvement=0, **sides).fit(X)

    with dask.config.set(scheduler="synchronous"):
        actual = fit_miner(db.from_sequence(baskets, npartitions=2))
    expected = fit_miner(baskets)
    assert_frame_equal(actual.rules_, expected.rules_)
    assert actual._result.tree.compute_size() == expected._result.tree.compute_size()
    for kind in KINDS:
        assert_frame_equal(actual.itemsets(kind), expected.itemsets(kind))


def make_wide_one_hot(seed=0):
    rng = np.random.default_rng(seed)
    one_hot = rng.random((700, 90)) < np.linspace(0.4, 0.04, 90)
    one_hot[:, 3] |= one_hot[:, 80] | one_hot[:, 7]
    return one_hot


@pytest.mark.parametrize("sides", [{}, {"consequents": [85, 3], "antecedents": range(2, 88)}])
def test_result_is_independent_of_buffer_sizes_and_threads(sides, monkeypatch):
    def compute_tables(**parameters):
        miner = RuleMiner(12, min_improvement=0.01, **sides, **parameters).fit(make_wide_one_hot())
        return [miner.rules_, *map(miner.itemsets, KINDS)]

    expected = compute_tables()
    monkeypatch.setattr(_search, "_INITIAL_NODES", 0)
    monkeypatch.setattr(_search, "_INITIAL_WORDS", 1)
    monkeypatch.setattr(_search, "_OPERATIONS_PER_ROUND", 5000)
    monkeypatch.setattr(_eclat, "_OCCURRENCES_PER_CHUNK", 1000)
    for module in (_prefix_tree, _derivation):
        monkeypatch.setattr(module, "NODES_PER_CHUNK", 1000)
    for actual, table in zip(compute_tables(n_jobs=2), expected, strict=True):
        assert_frame_equal(actual, table)


@pytest.mark.parametrize(("items_per_mask", "n_masks"), [(99, 1), (3, 2), (0, 3)])
def test_common_and_rare_item_layouts_give_exact_counts(items_per_mask, n_masks, monkeypatch):
    monkeypatch.setattr(_eclat, "_ITEMS_PER_MASK", items_per_mask)
    rng = np.random.default_rng(0)
    one_hot = rng.random((300, 150)) < np.linspace(0.2, 0.05, 150)
    index = _eclat.build_basket_index(load_dataset(one_hot, 4).baskets, np.arange(150))
    assert len(index.common_masks) == n_masks
    rules = rng.integers(150, size=(200, 3))
    counts = _size_estimate.count_rule_extensions(index, rules)
    for rule, antecedent_count, rule_count, extension_counts in zip(rules, *counts, strict=True):
        has_rule = one_hot[:, rule].all(axis=1)
        assert antecedent_count == one_hot[:, rule[1:]].all(axis=1).sum()
        assert rule_count == has_rule.sum()
        assert extension_counts.tolist() == one_hot[has_rule].sum(axis=0).tolist()
    actual = RuleMiner(5).fit(one_hot).itemsets()
    assert all(one_hot[:, items].all(axis=1).sum() == count for items, count, _ in actual.values)
    triples = np.array([one_hot[column].T.astype(int) @ one_hot[column] for column in one_hot.T])
    i, j, k = np.nonzero(triples >= 5)
    assert (actual["items"].map(len) == 3).sum() == np.count_nonzero((i < j) & (j < k)) > 1000


def test_consequents_prune_the_search():
    unconstrained = RuleMiner(12).fit(make_wide_one_hot())
    constrained = RuleMiner(12, consequents=[85]).fit(make_wide_one_hot())
    expected = unconstrained.rules_[unconstrained.rules_["consequent"] == 85]
    assert index_rules(constrained.rules_) == index_rules(expected) != {}
    assert len(constrained._result.tree.nodes) < len(unconstrained._result.tree.nodes) / 10


def test_closed_itemsets_are_listed_without_expanding_the_tree():
    baskets = [range(200)] * 3 + [range(100, 300)] * 2
    miner = RuleMiner(2, max_rules=None).fit(baskets)
    assert miner.itemsets("closed")["count"].tolist() == [5, 3, 2]
    assert miner.itemsets("maximal")["items"].tolist() == [
        tuple(range(200)),
        tuple(range(100, 300)),
    ]
    for call in (miner.itemsets, miner.top_rules):
        with pytest.raises(ValueError, match="GB of memory"):
            call()


def test_unknown_constraint_item_warns_or_raises():
    baskets = [["tea", "milk"]] * 3
    with pytest.raises(ValueError, match=r"consequents has 'Milk'.*include 'milk'"):
        RuleMiner(consequents="Milk").fit(baskets)
    with pytest.warns(UserWarning, match="antecedents has 'jam'"):
        assert len(RuleMiner(antecedents=["tea", "jam"]).fit(baskets).rules_) == 1


@pytest.mark.parametrize(
    "sides", [{}, {"consequents": frozenset([5])}, {"antecedents": frozenset(range(40))}]
)
@pytest.mark.parametrize("confidence", [0, 0.3])
def test_size_estimate_is_within_20_percent(sides, confidence):
    dataset = load_dataset(make_wide_one_hot(), 4)
    criteria = RuleCriteria(Fraction(confidence).as_integer_ratio())
    constraints = SearchConstraints(8, rule_criteria=criteria, **sides)
    tree, item_codes = create_prefix_tree(dataset.items, dataset.item_counts, constraints)
    index = _eclat.build_basket_index(dataset.baskets, item_codes)
    count_extensions = partial(_size_estimate.count_rule_extensions, index)
    no_limit = _size_estimate.ResultSize(np.inf, np.inf)
    rng = np.random.default_rng(0)
    estimates = [
        _size_estimate.estimate_result_size(count_extensions, tree, constraints, no_limit, rng)
        for _ in range(20)
    ]
    actual = np.mean(estimates, axis=0)
    miner = RuleMiner(8, confidence, **sides).fit(make_wide_one_hot())
    assert actual == pytest.approx([len(miner.itemsets()), len(miner.rules_)], rel=0.2)


def test_oversized_request_raises_within_ten_rounds(monkeypatch):
    dense = np.random.default_rng(0).random((20_000, 60)) < 0.6
    rounds = []
    resume = _search._Worker.resume
    monkeypatch.setattr(_search._Worker, "resume", lambda *args: rounds.append(resume(*args)))
    with pytest.raises(ValueError, match=r"seem to be frequent|an estimated") as error_info:
        RuleMiner().fit(dense)
    assert "min_support" in str(error_info.value) and len(rounds) < 10


def test_size_estimate_accepts_request_just_within_limit(monkeypatch):
    n_rules = len(RuleMiner(8).fit(make_wide_one_hot()).rules_)
    monkeypatch.setattr(_search, "_OPERATIONS_PER_ROUND", 10**5)
    assert (
        len(RuleMiner(8, max_rules=int(1.1 * n_rules)).fit(make_wide_one_hot()).rules_) == n_rules
    )
    with pytest.raises(ValueError, match="an estimated"):
        RuleMiner(8, max_rules=n_rules // 2).fit(make_wide_one_hot())
