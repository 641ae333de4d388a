"""Baskets in Dask collections. ``tests/test_dask.py`` repeats one case on worker processes."""

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline

from massest.rules import MeasureRankingTransformer, RuleFeatures, RuleMiner, describe
from massest.rules._mining import _count_distribution, _dataset, _miner, _search

ONE_HOT = np.random.default_rng(0).random((600, 12)) < np.linspace(0.05, 0.8, 12)
ONE_HOT = ONE_HOT[np.lexsort(ONE_HOT.T)]  # Sorted, so that no block is representative.
FRAME = pd.DataFrame(ONE_HOT, columns=list("lkjihgfedcba"))
BASKETS = [list(FRAME.columns[row]) for row in ONE_HOT]
CHUNKS = ((1, 0, 299, 300), (5, 7))


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def make_bag(*blocks):
    return db.from_delayed([dask.delayed(block, traverse=False) for block in blocks])


@pytest.mark.parametrize(
    ("lazy", "in_memory"),
    [
        (make_bag(BASKETS[:1], [], BASKETS[1:500], BASKETS[500:]), BASKETS),
        (db.from_sequence(map(",".join, BASKETS), npartitions=11).str.split(","), BASKETS),
        (da.from_array(ONE_HOT, CHUNKS), ONE_HOT),
        (da.from_array(ONE_HOT, CHUNKS).map_blocks(np.float32), ONE_HOT),
        (da.from_array(ONE_HOT, (250, -1)).map_blocks(sparse.csr_matrix), ONE_HOT),
        (dd.from_pandas(FRAME, npartitions=4).query("a"), FRAME.query("a")),
        (dd.from_pandas(FRAME, npartitions=4).to_dask_array(), ONE_HOT),
    ],
    ids=["bag", "lines", "array", "floats", "sparse", "frame", "unknown sizes"],
)
def test_dask_rules_equal_in_memory_rules(lazy, in_memory):
    expected = RuleMiner(0.02, 0.4).fit(in_memory)
    actual = RuleMiner(0.02, 0.4).fit(lazy)
    assert expected.rules_["antecedent"].map(len).max() > 4
    assert actual.n_baskets_ == expected.n_baskets_
    assert_frame_equal(actual.rules_, expected.rules_)
    assert_frame_equal(expected.transform(lazy), expected.rules_)


@pytest.mark.parametrize(
    "arguments", [(1, 0, 2), (3, 0.5, 3), (1, 1.0), (0.5, 0), (0.75, 0), (1.0, 0), (601, 0)]
)
def test_dask_thresholds_match_in_memory_thresholds(arguments, monkeypatch):
    monkeypatch.setattr(_count_distribution, "_JOINS_PER_CHUNK", 50)
    actual = RuleMiner(*arguments).fit_transform(db.from_sequence(BASKETS, npartitions=3))
    assert_frame_equal(actual, RuleMiner(*arguments).fit_transform(BASKETS))


def test_counts_do_not_overflow_32_bits(monkeypatch):
    sum_over_blocks = _dataset.sum_over_blocks
    n_doublings = 25

    def sum_over_copies(*arguments):
        totals = sum_over_blocks(*arguments)
        for _ in range(n_doublings):
            totals = [total + total for total in totals]
        return totals

    for module in (_count_distribution, _dataset):
        monkeypatch.setattr(module, "sum_over_blocks", sum_over_copies)
    actual = RuleMiner(0.1, 0.612345679).fit_transform(make_bag(BASKETS))
    expected = RuleMiner(0.1, 0.612345679).fit_transform(BASKETS)
    expected[["f11", "f10", "f01", "f00"]] *= 2**n_doublings
    assert_frame_equal(actual, expected)


def test_pipeline_ranks_rules_of_dask_collection():
    pipeline = make_pipeline(RuleMiner(0.2), MeasureRankingTransformer(["lift"]))
    assert (pipeline.fit_transform(make_bag(BASKETS)) == pipeline.fit_transform(BASKETS)).all()


def test_validation_error_in_minority_of_blocks_is_ignored():
    blocks = [[["salt, fine"]], [[7]], [["salt, fine", "tea"]] * 3]
    miner = RuleMiner(2).fit(make_bag(*blocks))
    assert miner.transform(make_bag(*blocks))[["f11", "f00"]].values.tolist() == [[3, 1], [3, 1]]


@pytest.mark.parametrize(
    ("invalid_input", "message"),
    [
        (make_bag(["a,b"], ["b,c"]), "one string"),
        (make_bag([["a,b"]], [["b,c"]], [["a"]]), "some with commas"),
        (make_bag([], []), "no rows"),
        (da.from_array(-1 * ONE_HOT, 100), "Negative"),
    ],
)
def test_invalid_collection_raises_and_keeps_fitted_state(invalid_input, message):
    miner = RuleMiner(0.3).fit(BASKETS)
    before = miner.rules_.copy()
    for method in (miner.fit, miner.transform):
        with pytest.raises(ValueError, match=message):
            method(invalid_input)
    assert_frame_equal(miner.rules_, before)


@pytest.mark.parametrize("n_identical_passes", [1, 2])
def test_nondeterministic_collection_raises(n_identical_passes):
    shuffled = (
        np.random.default_rng(0).permuted(ONE_HOT, axis=0) if n_identical_passes > 1 else ~ONE_HOT
    )
    passes = iter([ONE_HOT] * n_identical_passes + [shuffled] * 9)
    lazy = da.from_delayed(dask.delayed(lambda: next(passes))(), ONE_HOT.shape, bool)
    with pytest.raises(ValueError, match="other baskets when it was read again"):
        RuleMiner(0.1).fit(lazy)


def test_too_many_candidates_raise(monkeypatch):
    monkeypatch.setattr(_miner, "_MIN_ITEMSET_LIMIT", 100)
    with pytest.raises(ValueError, match="More than 100 itemsets may be frequent"):
        RuleMiner(1, max_rules=100).fit(make_bag(BASKETS))


def test_size_estimate_on_sorted_blocks_equals_in_memory_estimate(monkeypatch):
    lazy = make_bag(BASKETS[:1], [], BASKETS[1:500], BASKETS[500:])
    expected = RuleMiner(3, 0.4).fit(BASKETS)
    monkeypatch.setattr(_count_distribution, "_MIN_CANDIDATES_FOR_ESTIMATE", 10)
    monkeypatch.setattr(_search, "_OPERATIONS_PER_ROUND", 100)
    assert_frame_equal(RuleMiner(3, 0.4).fit(lazy).rules_, expected.rules_)
    messages = set()
    for baskets in (lazy, BASKETS):
        with pytest.raises(ValueError, match="an estimated") as error_info:
            RuleMiner(3, 0.4, max_rules=len(expected.rules_) // 2).fit(baskets)
        messages.add(str(error_info.value))
    assert len(messages) == 1


def test_in_memory_functions_reject_dask_input():
    rules = dd.from_pandas(RuleMiner(0.3).fit_transform(BASKETS)[["f00", "f01", "f10", "f11"]])
    with pytest.raises(TypeError, match="compute"):
        MeasureRankingTransformer().fit(rules)
    with pytest.raises(TypeError, match="compute"):
        describe(dd.from_pandas(FRAME), FRAME["a"], True)


def make_labeled_frame():
    """Make a frame whose label is exactly the conjunction of the items a and e."""
    rng = np.random.default_rng(0)
    return FRAME.assign(
        label=FRAME["a"] & FRAME["e"], key=rng.integers(12, size=len(FRAME))
    ).sample(frac=1, random_state=0, ignore_index=True)


@pytest.mark.parametrize("operation", ["shuffle", "sort_values", "set_index"])
def test_rule_features_pair_labels_with_shuffled_rows(operation):
    frame = make_labeled_frame()
    columns = list(FRAME.columns)
    shuffled = getattr(dd.from_pandas(frame, npartitions=4), operation)("key")
    expected = RuleFeatures(6, max_length=2).fit(frame[columns], frame["label"])
    actual = RuleFeatures(6, max_length=2).fit(shuffled[columns], shuffled["label"])
    assert ("a", "e") in expected.patterns_
    assert actual.patterns_ == expected.patterns_


def test_rule_features_reject_labels_from_another_shuffle():
    lazy = dd.from_pandas(make_labeled_frame(), npartitions=4)
    with pytest.raises(ValueError, match="different Dask shuffles"):
        RuleFeatures().fit(lazy.shuffle("key")[list(FRAME.columns)], lazy["label"])


def test_lazy_recommendations_support_tail():
    miner = RuleMiner(0.1).fit(FRAME)
    recommendations = miner.recommend(dd.from_pandas(FRAME, npartitions=3))
    assert recommendations.tail(5).to_dict() == miner.recommend(FRAME).tail(5).to_dict()
