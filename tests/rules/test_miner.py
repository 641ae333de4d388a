"""Exact rules and counts from every form of baskets, and the errors for invalid input."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from massest.rules import MeasureRankingTransformer, RuleFeatures, RuleMiner
from massest.rules._mining import _item_encoder
from tests.conventions import assert_parameters_have_effect, round_trip_pickle
from tests.naive import rules as naive
from tests.rules.reference import CELLS

COLUMNS = ["antecedent", "consequent", *CELLS]
NAMES = ["bread", "eggs", "jam", "milk", "tea"]
ONE_HOT = (np.random.default_rng(0).random((90, 5)) < 0.4) & (np.arange(90) % 9 > 0)[:, None]
BASKETS = [[NAMES[column] for column in np.flatnonzero(row)] for row in ONE_HOT]


def index_rules(table):
    """Map each (antecedent, consequent) of a table of rules to its four counts."""
    rows = zip(*(table[column].to_list() for column in COLUMNS), strict=True)
    rules = {
        (tuple(antecedent), consequent): tuple(counts) for antecedent, consequent, *counts in rows
    }
    assert len(rules) == len(table)
    return rules


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.sampled_from("abcdefg"), max_size=9), min_size=1, max_size=20),
    st.integers(1, 4),
    st.sampled_from([0, Fraction(1, 3), Fraction(5, 7), 1]),
    st.sampled_from([None, 2, 3, 4]),
)
def test_rules_equal_brute_force(baskets, count, confidence, max_length):
    miner = RuleMiner(count, float(confidence), max_length).fit(baskets)
    assert index_rules(miner.rules_) == naive.mine_rules(baskets, count, confidence, max_length)
    new_baskets = [*baskets[::2], ["a", "unseen"]]
    for rule, counts in index_rules(miner.transform(new_baskets)).items():
        assert counts == naive.count_contingency_table(new_baskets, *rule)


def test_large_one_hot_counts_equal_matrix_products():
    one_hot = np.random.default_rng(1).random((9000, 90)) < np.linspace(0.3, 0.08, 90)
    miner = RuleMiner(14, max_length=3, n_jobs=2).fit(one_hot)
    X = one_hot.astype(np.float32)
    triples = np.array([X[column].T @ X[column] for column in one_hot.T])
    i, j, k = np.nonzero(triples >= 14)
    is_rule = (i <= j) & (k != i) & (k != j)
    expected = {
        ((a,) if a == b else (a, b), c): triples[a, b, c]
        for a, b, c in np.column_stack([i, j, k])[is_rule].tolist()
    }
    assert {rule: counts[0] for rule, counts in index_rules(miner.rules_).items()} == expected
    assert miner.transform(one_hot).equals(miner.rules_)


def test_transform_counts_are_additive_over_batches():
    miner = RuleMiner(2).fit(BASKETS)
    blocks = [BASKETS[:1], [], BASKETS[1:70], BASKETS[70:]]
    total = sum(miner.transform(block)[CELLS].to_numpy() for block in blocks)
    assert_array_equal(total, miner.rules_[CELLS])


FRAME = pd.DataFrame(ONE_HOT, columns=NAMES)
FORMS = {
    "sets": lambda: list(map(set, BASKETS)),
    "generator": lambda: (iter(basket) for basket in BASKETS),
    "repeats": lambda: [basket[::-1] * 2 for basket in BASKETS],
    "arrays": lambda: list(map(np.array, BASKETS)),
    "dictionaries": lambda: (FRAME * 3).to_dict("records"),
    "padded": lambda: np.array([basket + [None] * (5 - len(basket)) for basket in BASKETS]),
    "blanks": lambda: [[*basket, "", float("nan"), pd.NA] for basket in BASKETS],
    "series": lambda: pd.Series(BASKETS),
    "column of lists": lambda: pd.DataFrame({"items": BASKETS}),
    "polars lists": lambda: pl.Series(BASKETS),
    "polars column of lists": lambda: pl.DataFrame({"items": BASKETS}),
    "frame": lambda: FRAME[NAMES[::-1]],
    "quantities": lambda: FRAME * 7,
    "pivot": lambda: (FRAME * 2.5).where(FRAME),
    "nullable": lambda: FRAME.astype("boolean").where(FRAME),
    "sparse frame": lambda: FRAME.astype(pd.SparseDtype(bool, False)),
    "polars": lambda: pl.DataFrame(FRAME.to_dict("list")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_input_form_gives_same_rules_in_same_order(form):
    miner = RuleMiner(2).fit(BASKETS)
    expected = list(index_rules(miner.rules_).items())
    assert list(index_rules(RuleMiner(2).fit(FORMS[form]()).rules_).items()) == expected
    assert list(index_rules(miner.transform(FORMS[form]())).items()) == expected


def test_matrix_items_are_column_indices():
    expected = naive.mine_rules([np.flatnonzero(row).tolist() for row in ONE_HOT], 2)
    explicit_zeros = sparse.csc_array(np.ones(ONE_HOT.shape))
    explicit_zeros.data[:] = ONE_HOT.T.ravel()
    for form in (
        ONE_HOT,
        ONE_HOT.astype("float16") * 3,
        sparse.coo_matrix(ONE_HOT),
        explicit_zeros,
    ):
        assert index_rules(RuleMiner(2).fit(form).rules_) == expected
    assert explicit_zeros.nnz == ONE_HOT.size


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.text("aé", max_size=3) | st.integers(0, 3), max_size=8), max_size=6),
    st.sampled_from([1, 5, 1000]),
)
def test_items_are_encoded_in_order_of_first_appearance(baskets, items_per_chunk):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(_item_encoder, "_ITEMS_PER_CHUNK", items_per_chunk)
        items, offsets, codes = _item_encoder.encode_items(baskets)
    assert items == list(dict.fromkeys(item for basket in baskets for item in basket))
    decoded = [[items[code] for code in codes[start:stop]] for start, stop in pairwise(offsets)]
    assert decoded == baskets


def test_item_codes_are_exact_beyond_one_byte(monkeypatch):
    monkeypatch.setattr(_item_encoder, "_ITEMS_PER_CHUNK", 1)
    _, _, codes = _item_encoder.encode_items([[str(code), "0"] for code in range(300)])
    assert_array_equal(codes, np.column_stack([np.arange(300), np.zeros(300)]).ravel())


def test_modifying_rules_does_not_change_the_miner():
    miner = RuleMiner().fit(BASKETS)
    expected = miner.top_rules()
    miner.rules_.loc[:, "f11"] = 1
    assert miner.top_rules().equals(expected)


def test_items_of_mixed_types_are_distinct():
    assert len(RuleMiner().fit([[1, "1", (2, 3)], [1, "1"]]).rules_) == 9


@pytest.mark.parametrize("fraction", [0.07, 0.14, 0.28, 0.55, 0.1 + 0.2, np.float32(0.1)])
def test_rule_exactly_at_threshold_is_kept(fraction):
    count = round(100 * fraction)
    for n_both, is_kept in [(count, True), (count - 1, False)]:
        baskets = [["a", "b"]] * n_both + [["a"]] * (100 - n_both)
        for miner in (RuleMiner(fraction), RuleMiner(1, fraction)):
            assert ((("a",), "b") in index_rules(miner.fit(baskets).rules_)) == is_kept


@pytest.mark.parametrize("library", ["default", "pandas", "polars"])
@pytest.mark.parametrize(
    "baskets", [FRAME, [[], []], [["a"], ["b"]]], ids=["rules", "empty", "disjoint"]
)
def test_pipeline_ranks_rules_in_each_output_library(baskets, library):
    pipeline = make_pipeline(RuleMiner(0.1), MeasureRankingTransformer(["lift", "conviction"]))
    ranks = pipeline.set_output(transform=library).fit_transform(baskets)
    rules = pipeline[0].rules_
    assert list(rules.columns) == COLUMNS
    assert isinstance(rules, pl.DataFrame if library == "polars" else pd.DataFrame)
    assert ranks.shape == (len(rules), 2) and bool(len(rules)) == (baskets is FRAME)
    assert_array_equal(pipeline.transform(baskets), ranks)


@pytest.mark.parametrize(
    ("invalid_input", "message"),
    [
        (["milk,tea", "jam"], "one string"),
        (pd.Series(["milk,tea"]), "one string"),
        (pd.DataFrame({"items": ["milk,tea"]}), "one string"),
        ([["milk,tea"], ["jam"]], "one string"),
        ("milk", "lists of items"),
        ([["milk"], None], "Basket 1 is None"),
        ([[["milk"]]], "hashable"),
        (ONE_HOT.tolist(), "one-hot"),
        (ONE_HOT.astype(int).tolist(), "one-hot"),
        (pd.DataFrame({"order": [1, 1], "item": ["milk", "tea"]}), "make_baskets"),
        (FRAME * -1, "'bread' has a quantity below 0"),
        (np.array([[1, 0], [0, -1]]), "item 1 has a quantity below 0"),
        (pd.DataFrame({"order": np.arange(60) // 3, "item": np.arange(60) % 9}), "order lines"),
        (np.arange(90).reshape(30, 3), "identifiers"),
        ([], "no baskets"),
    ],
)
def test_invalid_baskets_raise_and_keep_fitted_state(invalid_input, message):
    miner = RuleMiner().fit(BASKETS)
    before = index_rules(miner.rules_)
    with pytest.raises((ValueError, TypeError), match=message):
        miner.fit(invalid_input)
    assert index_rules(miner.rules_) == before and miner.n_baskets_ == len(BASKETS)


def test_transform_rejects_another_input_form():
    with pytest.raises(ValueError, match="form that was mined"):
        RuleMiner().fit(FRAME).transform(ONE_HOT)
    with pytest.raises(ValueError, match="expecting 5"):
        RuleMiner().fit(ONE_HOT).transform(ONE_HOT[:, 1:])


def test_max_rules_is_enforced_exactly():
    n_rules = len(RuleMiner().fit(BASKETS).rules_)
    assert len(RuleMiner(max_rules=n_rules).fit(BASKETS).rules_) == n_rules
    with pytest.raises(ValueError, match=f"{n_rules} rules, more than max_rules"):
        RuleMiner(max_rules=n_rules - 1).fit(BASKETS)
    for max_length in (None, 6):
        with pytest.raises(ValueError, match=r"itemsets .* frequent.*Raise min_support"):
            RuleMiner(max_length=max_length).fit([range(300)] * 2)


@pytest.mark.parametrize(
    "parameters",
    [
        {"min_support": 0.0},
        {"min_support": 1.5},
        {"min_confidence": 80},
        {"max_length": 1},
        {"max_consequent_length": 0},
        {"min_lift": -1},
        {"min_lift": np.nan},
    ],
)
def test_invalid_parameter_raises_before_input_is_read(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        RuleMiner(**parameters).fit("unreadable input")


def test_plain_pickle_round_trip_keeps_rules():
    miner = RuleMiner().fit(FRAME)
    expected = miner.rules_
    assert round_trip_pickle(miner).rules_.equals(expected)


@pytest.mark.parametrize("dtype", [float, "Int64"])
def test_missing_dictionary_quantity_means_absent(dtype):
    frame = pd.DataFrame({"tea": [2, 1, None, None], "milk": [1, 3, 1, None]}, dtype=dtype)
    assert RuleMiner(0.25).fit(frame.to_dict("records")).rules_["f11"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("baskets", "message"),
    [
        ([{"tea": -1}], "not a quantity"),
        ([{"size": [1]}], "not a quantity"),
        (pd.DataFrame([[101, 205, 307], [101, 205, None], [205, None, None]] * 9), "identifiers"),
        ([[2, 0, 0, 1], [0, 1, 1, 3]] * 15, "quantities"),
    ],
)
def test_ambiguous_input_raises(baskets, message):
    with pytest.raises(ValueError, match=message):
        RuleMiner().fit(baskets)


def test_polars_array_column_is_read_as_item_lists():
    frame = pl.DataFrame({"items": np.array([[1, 2], [1, 2], [1, 3]])})
    assert RuleMiner(0.5).fit(frame).rules_["f11"].to_list() == [2, 2]


@pytest.mark.parametrize("padding", [None, np.nan, pd.NA, ""])
def test_padding_does_not_count_as_repeated_item(padding):
    rules = RuleMiner(0.9).fit([[0, 1, padding, padding], [0, 1, 2, 3]] * 10).rules_
    assert rules["f11"].tolist() == [20, 20]


def test_fitted_item_with_comma_is_accepted():
    miner = RuleMiner().fit([["milk, whole", "tea"]])
    assert sorted(miner.transform([["milk, whole"]])["f10"]) == [0, 1]


@pytest.mark.parametrize("item_type", [str, int, float])
@pytest.mark.parametrize("min_support", [1, 10**6])
def test_polars_output_equals_pandas_output(item_type, min_support):
    baskets = [[item_type(item) for item in np.flatnonzero(row)] for row in ONE_HOT]
    miner = RuleMiner(min_support).fit(baskets)
    expected = [(list(rule[0]), *rule[1:]) for rule in miner.rules_.itertuples(index=False)]
    assert miner.set_output(transform="polars").rules_.rows() == expected


def test_set_output_applies_to_every_table_and_survives_clone_and_pickle():
    miner = round_trip_pickle(clone(RuleMiner().set_output(transform="polars"))).fit(BASKETS)
    for table in (miner.rules_, miner.transform(BASKETS), miner.top_rules(), miner.itemsets()):
        assert isinstance(table, pl.DataFrame)
    assert isinstance(miner.set_output(transform="default").rules_, pd.DataFrame)


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_masked_values_are_absent_items(dtype):
    mask = np.random.default_rng(2).random(ONE_HOT.shape) < 0.3
    masked = np.ma.array(ONE_HOT.astype(dtype), mask=mask)
    unmasked = ONE_HOT & ~mask
    expected = RuleMiner(2).fit(unmasked)
    assert RuleMiner(2).fit(masked).rules_.equals(expected.rules_)
    assert expected.transform(masked).equals(expected.rules_)
    expected_features = RuleFeatures().fit_transform(unmasked).toarray()
    assert_array_equal(RuleFeatures().fit_transform(masked).toarray(), expected_features)


@pytest.mark.parametrize("estimator", [RuleMiner(2), RuleFeatures()])
def test_integer_column_names_are_matched_by_name(estimator):
    frame = pd.DataFrame(ONE_HOT, columns=[4, 2, 0, 1, 3])
    estimator = clone(estimator).fit(frame)
    expected = estimator.transform(frame)
    assert not (estimator.transform(frame.sort_index(axis=1)) != expected).sum().sum()
    with pytest.raises(ValueError, match="no column names"):
        estimator.transform(ONE_HOT)
    with pytest.raises(ValueError, match=r"none of those columns|no column 4"):
        estimator.transform(frame.set_axis(range(10, 15), axis=1))
    with pytest.raises(ValueError, match="other column names"):
        estimator.fit(ONE_HOT).transform(frame.set_axis(range(1, 6), axis=1))


def test_rule_features_reject_one_renamed_integer_column():
    frame = pd.DataFrame(ONE_HOT)
    with pytest.raises(ValueError, match="no column 3"):
        RuleFeatures().fit(frame).transform(frame.rename(columns={3: 9}))


ATTRIBUTE_TABLE = FRAME.assign(age=np.arange(90) * 7 % 61, plan=["free", "paid", "trial"] * 30)


@pytest.mark.parametrize(
    ("X", "item"),
    [(BASKETS, "jam"), (ATTRIBUTE_TABLE, "plan"), (FRAME.astype("category"), "jam")],
    ids=["baskets", "attributes", "categories"],
)
def test_miner_parameters_have_effect_or_are_rejected(X, item):
    alternatives = {
        "min_support": 0.2,
        "min_confidence": 0.5,
        "max_length": 2,
        "max_consequent_length": 2,
        "min_lift": 1.1,
        "antecedents": item,
        "consequents": item,
        "min_improvement": 0,
        "n_bins": 2,
        "max_rules": 3,
    }
    assert_parameters_have_effect(
        RuleMiner(3), alternatives, lambda miner: miner.fit(X).top_rules(None)["rule"].to_numpy()
    )


@pytest.mark.parametrize(
    ("X", "max_features"), [(BASKETS, 8), (ATTRIBUTE_TABLE, 30)], ids=["baskets", "attributes"]
)
@pytest.mark.parametrize("y", [None, np.arange(90) % 2], ids=["unsupervised", "supervised"])
def test_rule_features_parameters_have_effect_or_are_rejected(X, max_features, y):
    alternatives = {
        "max_features": 3,
        "measure": "support",
        "min_support": 0.5,
        "max_length": 1,
        "n_bins": 2,
    }
    assert_parameters_have_effect(
        RuleFeatures(max_features),
        alternatives,
        lambda features: features.fit(X, y).get_feature_names_out(),
    )
