import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from massest.rules import MeasureRankingTransformer, describe
from massest.rules._describing import _describe as module
from tests.rules.reference import CELLS


def make_frame(n_rows=8000):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 100, n_rows), "D")
    return pd.DataFrame(
        {
            "amount": rng.integers(800, 950, n_rows),
            "country": rng.choice(list("ABCDEF"), n_rows),
            "day": days,
            "local": days.tz_localize("Europe/Paris"),
            "wait": pd.to_timedelta(rng.integers(0, 72, n_rows), "h"),
            "member": rng.random(n_rows) < 0.3,
            "age": np.where(rng.random(n_rows) < 0.2, np.nan, rng.integers(18, 80, n_rows)),
            "tiny": rng.integers(1, 50, n_rows) * 1e-12,
            "shop": pd.Categorical(rng.choice([3, 5, 8, None], n_rows)),
            "noise": rng.normal(size=n_rows),
        }
    ).assign(local=lambda frame: rng.permutation(frame.local))


X = make_frame()
SEGMENTS = {
    "amount > 912 and country = C": (X.amount > 912) & (X.country == "C"),
    "amount <= 850 and member = True and age > 50": (X.amount <= 850) & X.member & (X.age > 50),
    "country in {B, E} and day > 2024-03-01": X.country.isin(["B", "E"]) & (X.day > "2024-03-01"),
    "country != A and age is missing": (X.country != "A") & X.age.isna(),
    "860 < amount <= 890 and shop = 5": X.amount.between(861, 890) & (X.shop == 5),
    "local <= 2024-01-20 00:00:00+01:00": X.local <= "2024-01-20",
    "wait > 2 days and shop is missing": (X.wait > "2 days") & X.shop.isna(),
    "member = False and tiny > 4.1e-11": ~X.member & (X.tiny > 4.15e-11),
}


def describe_rules(table):
    return table["rule"].to_list()


@pytest.mark.parametrize("text", SEGMENTS)
def test_planted_segment_is_the_only_rule(text):
    inside = SEGMENTS[text]
    actual = describe(X, np.where(inside, -1, 1))
    assert describe_rules(actual) == [text]
    assert actual[CELLS].to_numpy().tolist() == [[inside.sum(), 0, 0, (~inside).sum()]]


@pytest.mark.parametrize("measure", ["phi", "f_measure", "implication_index", "fisher"])
def test_segments_are_recovered_despite_noisy_labels(measure):
    first = "amount > 912 and country = C"
    second = "wait > 2 days and shop is missing"
    flips = np.random.default_rng(1).random(len(X)) < 0.01
    actual = describe(X, (SEGMENTS[first] | SEGMENTS[second]) ^ flips, True, measure=measure)
    assert describe_rules(actual) == [second, first]
    scores = MeasureRankingTransformer(measure, "score").fit_transform(actual)
    assert actual["score"].tolist() == scores.ravel().tolist()


@pytest.mark.parametrize("measure", ["lift", "confidence", "odds_ratio"])
def test_measure_favoring_small_subgroups_recovers_full_subgroup(measure):
    text = "amount > 912 and country = C"
    assert describe_rules(describe(X, SEGMENTS[text], True, measure=measure)) == [text]


def test_random_labels_get_no_rules():
    for seed, measure in enumerate(["phi", "jaccard", "lift", "novelty"]):
        labels = np.random.default_rng(seed).random(len(X)) < 0.05
        actual = describe(X, labels, True, measure=measure)
        assert actual.shape == (0, 6)


def test_shown_thresholds_give_the_shown_counts():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(4000, 3)), columns=list("abc")).astype({"b": "float32"})
    labels = np.where((frame**2).sum(axis=1) > 8, -1, 1)
    frame["c"] += 1.7e9
    actual = describe(frame, labels)
    assert len(actual) == 5 and actual["score"].is_monotonic_decreasing
    for text, f11, f10 in actual[["rule", "f11", "f10"]].itertuples(index=False):
        inside = labels[frame.eval(text)]
        assert ((inside == -1).sum(), (inside == 1).sum()) == (f11, f10)


def test_sampled_search_still_counts_every_row(monkeypatch):
    monkeypatch.setattr(module, "MAX_SEARCH_ROWS", 0)
    text = "amount <= 850 and member = True and age > 50"
    actual = describe(X, SEGMENTS[text], True)
    assert describe_rules(actual) == [text] and actual[CELLS].to_numpy().sum() == len(X)


def test_other_input_containers():
    text = "country in {B, E} and day > 2024-03-01"
    days = [day.date() for day in X.day]
    frame = pl.DataFrame({"country": X.country.tolist(), "day": days})
    actual = describe(frame, pl.Series(np.where(SEGMENTS[text], "odd", "usual")), "odd")
    assert isinstance(actual, pl.DataFrame) and describe_rules(actual) == [text]
    rows = list(zip(X.country, days, strict=True))
    assert describe_rules(describe(rows, SEGMENTS[text], True)) == [
        "x0 in {B, E} and x1 > 2024-03-01"
    ]
    flags = np.eye(3)[np.arange(90) % 3]
    assert describe_rules(describe(sparse.csr_array(flags), flags[:, 1], 1)) == ["x1 = 1"]


def test_small_table_with_empty_and_constant_columns():
    times = [dt.time(9), dt.time(10), dt.time(23), dt.time(11)]
    frame = pd.DataFrame({"empty": None, "same": 1.0, "at": times})
    labels = pd.Series([1, None, -1, 1], dtype="Int64").astype(object)
    assert describe_rules(describe(frame, labels)) == ["at > 17:00:00"]


def test_rule_limits_are_applied():
    labels = (
        SEGMENTS["amount > 912 and country = C"] | SEGMENTS["wait > 2 days and shop is missing"]
    )
    assert len(describe(X, labels, True, max_rules=1)) == 1
    assert len(describe(X, labels, True, min_recall=0.5)) == 1
    assert all(
        " and " not in text for text in describe_rules(describe(X, labels, True, max_length=1))
    )


@pytest.mark.parametrize(
    ("table", "labels", "cause"),
    [
        (X, np.arange(len(X)) % 2, "No row has the label target=-1. The labels include 0, 1"),
        (X, np.full(len(X), -1), "Every row"),
        (X, [1, -1], "2 labels"),
        (X.assign(noise=np.inf), np.arange(len(X)) - 1, "'noise' contains infinity"),
        (X.assign(id=[f"u{i}" for i in X.index]), np.arange(len(X)) - 1, "'id' is text"),
    ],
)
def test_invalid_input_raises(table, labels, cause):
    with pytest.raises(ValueError, match=cause):
        describe(table, labels)


def test_one_arbitrary_row_has_no_rule():
    X = np.random.default_rng(0).normal(size=(1000, 8))
    assert len(describe(X, np.arange(1000) == 0, True)) == 0


def test_extreme_outliers_each_get_a_rule():
    X = np.random.default_rng(0).normal(size=(1000, 8))
    X[range(3), range(3)] = 50
    rules = describe(X, np.arange(1000) < 3, True)
    assert sorted(rule[:4] for rule in rules["rule"]) == ["x0 >", "x1 >", "x2 >"]


def test_reordered_label_index_raises():
    frame = pd.DataFrame({"k": np.arange(100)}, index=np.arange(100)[::-1])
    with pytest.raises(ValueError, match="different orders"):
        describe(frame, (frame.k > 90).sort_index(), True)
