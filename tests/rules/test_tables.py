"""Order lines, attribute tables, measurements, and ambiguous tables."""

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

from massest.rules import RuleFeatures, RuleMiner, make_baskets
from tests.conventions import round_trip_pickle
from tests.naive import rules as naive
from tests.rules.test_miner import index_rules


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def make_order_lines():
    orders, products = np.nonzero(np.random.default_rng(0).random((200, 12)) < 0.3)
    return pd.DataFrame({"order": orders, "product": products})


def make_customers(n=600):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "spend": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(3, 1, n)),
            "plan": rng.choice(["free", "paid", None], n),
            "member": rng.random(n) < 0.5,
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 400, n), "D"),
        }
    )


def convert_to_polars(frame):
    return pl.DataFrame(frame.astype(object).where(frame.notna(), None).to_dict("list"))


FORMS = {
    "pandas": lambda frame: frame,
    "polars": convert_to_polars,
    "dask": lambda frame: dd.from_pandas(frame, 3),
    "records": lambda frame: frame.to_dict("records"),
}


@pytest.mark.parametrize("form", FORMS)
def test_make_baskets_groups_shuffled_and_repeated_lines(form):
    lines = make_order_lines().sample(frac=2, replace=True, random_state=0, ignore_index=True)
    expected = [set(lines["product"][lines["order"] == key]) for key in lines["order"].unique()]
    baskets = make_baskets(FORMS[form](lines), basket="order", item="product")
    item_lists = (baskets.compute() if form == "dask" else baskets).to_list()
    assert sorted(map(sorted, item_lists)) == sorted(map(sorted, expected))
    if form != "dask":  # A Dask shuffle does not keep the order of the baskets.
        assert list(map(set, item_lists)) == expected
    miner = RuleMiner(3, max_length=2).set_output(transform="pandas").fit(baskets)
    assert index_rules(miner.rules_) == naive.mine_rules(expected, 3, max_length=2)


@pytest.mark.parametrize("form", ["pandas", "polars"])
def test_make_baskets_handles_composite_keys_and_missing_values(form):
    lines = pd.DataFrame({"who": list("aabb"), "day": [1, 2, 1, 1], "item": ["x", None, "x", "y"]})
    assert make_baskets(FORMS[form](lines), ["who", "day"]).to_list() == [["x"], [], ["x", "y"]]
    with pytest.raises(ValueError, match="'item' is missing in 1 of the lines"):
        make_baskets(FORMS[form](lines), basket="item", item="who")
    with pytest.raises(ValueError, match="no column 'basket'"):
        make_baskets(FORMS[form](lines))


@pytest.mark.parametrize("key", ["order", "visit"])
@pytest.mark.parametrize("item_type", [int, str])
@pytest.mark.parametrize("form", ["pandas", "polars"])
def test_ungrouped_order_lines_raise_with_make_baskets_call(key, item_type, form):
    lines = make_order_lines().astype({"product": item_type}).rename(columns={"order": key})
    with pytest.raises(ValueError, match=rf"make_baskets\(X, basket='{key}', item='product'\)"):
        RuleMiner().fit(FORMS[form](lines.assign(quantity=1)))


def test_sorted_quantities_are_not_mistaken_for_order_lines():
    table = pd.DataFrame(np.random.default_rng(0).poisson([8, 1, 0.3], (500, 3))).sort_values(0)
    with pytest.warns(UserWarning, match="Column 0 is almost never 0"):
        rules = RuleMiner().fit(table).rules_
    assert_frame_equal(rules, RuleMiner().fit(table > 0).rules_)


def evaluate_item(frame, item):
    """Evaluate an item's text as a condition on the rows of the frame."""
    if item.startswith(("plan=", "member=")):
        name, value = item.split("=")
        return frame[name].astype(str) == value
    if "joined" in item:
        item = pd.Series([item]).str.replace(r"(\d{4}-\d\d-\d\d)", r"'\1'", regex=True)[0]
    return frame.eval(item)


def test_item_count_matches_condition_in_item_text():
    frame = make_customers()
    single_items = RuleMiner(1, max_length=2).fit(frame).itemsets().iloc[:16]
    assert single_items["items"].map(len).eq(1).all()
    for (item,), count in zip(single_items["items"], single_items["count"], strict=True):
        assert evaluate_item(frame, item).sum() == count
    ages = {item: n for (item,), n, _ in single_items.to_numpy() if "age" in item}
    assert set(ages) == {"age<35", "35<=age<50", "50<=age<65", "age>=65"}
    assert all(110 < n < 190 for n in ages.values())


@pytest.mark.parametrize("form", ["polars", "dask", "records"])
def test_every_attribute_table_form_gives_same_rules(form):
    miner = RuleMiner(0.03, consequents="plan").set_output(transform="pandas")
    expected = miner.fit(make_customers()).rules_
    assert set(expected["consequent"]) == {"plan=free", "plan=paid"}
    assert_frame_equal(miner.fit(FORMS[form](make_customers())).rules_, expected)


def test_transform_uses_fitted_bin_edges():
    frame = make_customers()
    miner = RuleMiner(0.03).fit(frame)
    young, old = (
        miner.transform(part[part.columns[::-1]]) for _, part in frame.groupby(frame["age"] > 40)
    )
    assert_frame_equal(young.iloc[:, 2:] + old.iloc[:, 2:], miner.rules_.iloc[:, 2:])
    with pytest.raises(ValueError, match="no column 'age'"):
        miner.transform(frame.drop(columns="age"))


def test_rating_scale_raises_and_categories_are_accepted():
    answers = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (500, 3)), columns=list("pqr"))
    for table in (
        answers,
        answers.to_numpy(),
        answers.mask(answers == 3),
        convert_to_polars(answers),
    ):
        with pytest.raises(ValueError, match="category"):
            RuleMiner().fit(table)
    assert "p=5" in set(RuleMiner().fit(answers.astype("category")).rules_["consequent"])


def test_padded_item_ids_raise_and_lists_are_accepted():
    baskets = [[11, 12, 13], [11, 12], [12, 14], [11, 12, 14]]
    padded = pd.DataFrame([[*basket, None][:3] for basket in baskets])
    with pytest.raises(ValueError, match=r"X\.values\.tolist"):
        RuleMiner().fit(padded)
    rules = RuleMiner().fit(padded.values.tolist()).rules_
    assert index_rules(rules) == naive.mine_rules(baskets, 1)


def test_yes_no_answers_require_column_names():
    answers = pd.DataFrame({"smokes": ["yes", "no"] * 5, "runs": ["no", "yes"] * 5})
    assert "{smokes=yes} => {runs=no}" in set(RuleMiner().fit(answers).top_rules()["rule"])
    with pytest.raises(ValueError, match="Pass them as a frame"):
        RuleMiner().fit(answers.to_numpy())


@pytest.mark.parametrize("support", [0, 0.0, -1, 1.5])
def test_invalid_min_support_message_names_both_forms(support):
    with pytest.raises(ValueError, match=r"a fraction of the baskets.*or a whole number"):
        RuleMiner(support).fit([["a"]])


def make_measurements(scenario, seed, n_rows=300):
    """Make a table of non-negative numbers that are not purchase quantities."""
    rng = np.random.default_rng(seed)
    flags = {name: rng.random(n_rows) < 0.5 for name in ("smoker", "ill")}
    age = rng.integers(18, 80, n_rows)
    bmi = rng.normal(27, 4, n_rows).round(1)
    columns = {
        "fractions": {"x": rng.random(n_rows), "y": rng.random(n_rows)},
        "beside booleans": {"age": age, "bmi": bmi, **flags},
        "beside counts": {"children": rng.poisson(0.5, n_rows), "age": age, "ill": flags["ill"]},
        "zero placeholders": {"bmi": np.where(rng.random(n_rows) < 0.04, 0, bmi), **flags},
        "missing values": {"age": np.where(rng.random(n_rows) < 0.3, np.nan, age), "bmi": bmi},
        "large integers": {"age": age, "income": rng.integers(1000, 9000, n_rows)},
        "different scales": {"rooms": rng.integers(1, 4, n_rows), "years": age // 4, **flags},
    }
    return pd.DataFrame(columns[scenario])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "scenario",
    [
        "fractions",
        "beside booleans",
        "beside counts",
        "zero placeholders",
        "missing values",
        "large integers",
        "different scales",
    ],
)
def test_measurements_are_binned(scenario, seed):
    frame = make_measurements(scenario, seed)
    itemsets = RuleMiner(1, max_length=2).fit(frame).itemsets()
    counts = {items[0]: count for items, count, _ in itemsets.to_numpy() if len(items) == 1}
    assert set(counts).isdisjoint(frame.columns)
    for item, count in counts.items():
        condition = item if "<" in item or ">" in item else item.replace("=", "==")
        assert frame.eval(condition).sum() == count
    assert set().union(*RuleFeatures().fit(frame).patterns_) <= set(counts)


@pytest.mark.parametrize("form", ["polars", "dask", "records"])
def test_every_measurement_table_form_gives_same_rules(form):
    frame = make_measurements("beside booleans", 0).sort_values("age", ignore_index=True)
    miner = RuleMiner(0.05).set_output(transform="pandas")
    expected = miner.fit(frame).rules_
    assert_frame_equal(miner.fit(FORMS[form](frame)).rules_, expected)
    assert_frame_equal(miner.transform(FORMS[form](frame)), expected)


def test_measurement_arrays_are_binned():
    array = make_measurements("fractions", 0).to_numpy()
    expected = RuleMiner().fit(pd.DataFrame(array, columns=["x0", "x1"])).rules_
    for X in (array, da.from_array(array, (100, 1))):
        assert_frame_equal(RuleMiner().fit(X).rules_, expected)


def test_measurements_that_cannot_be_binned_raise():
    rng = np.random.default_rng(0)
    beside_items = pd.DataFrame(rng.random((200, 9)) < 0.2).assign(age=rng.integers(18, 80, 200))
    often_missing = pd.DataFrame(rng.random((200, 3)), columns=["age", "x", "y"])
    often_missing = often_missing.mask(rng.random((200, 3)) < 0.3)
    records = db.from_sequence(make_measurements("beside booleans", 0).to_dict("records"), 100)
    for X in (beside_items, often_missing, records):
        with pytest.raises(ValueError, match="Column 'age' looks like a measurement"):
            RuleMiner().fit(X)
    names = RuleFeatures().fit(beside_items.rename(columns=str)).get_feature_names_out()
    assert any(name.startswith("age<") for name in names)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"seats": [12, 3] * 10, "addon": [1, 0] * 10}),
        pd.DataFrame(np.random.default_rng(0).poisson(4, (200, 6))),
        pd.DataFrame(np.random.default_rng(0).poisson(12, (200, 6))),
    ],
)
def test_dense_small_counts_are_quantities_with_warning(table):
    with pytest.warns(UserWarning, match="almost never 0"):
        rules = RuleMiner().fit(table).rules_
    assert rules.equals(RuleMiner().fit(table > 0).rules_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("absent_value", [0, np.nan])
def test_fractional_quantities_are_not_binned(absent_value):
    rng = np.random.default_rng(0)
    is_bought = rng.random((300, 6)) < [0.7, 0.4, 0.3, 0.2, 0.1, 0.1]
    amounts = np.where(is_bought, rng.lognormal(3, 1, is_bought.shape), absent_value)
    assert RuleMiner().fit(amounts).rules_.equals(RuleMiner().fit(is_bought).rules_)


DATES = pd.to_datetime(["2024-01-01", "2024-02-01"])
DURATIONS = pd.to_timedelta(["1h", "2 days"])


@pytest.mark.parametrize(
    ("fitted_values", "new_values"),
    [
        (pd.Categorical(["007", "012"]), np.array([7, 12])),
        (pd.Categorical([1, 2]), np.array(["1.0", "2.0"])),
        (pd.Categorical([False, True]), np.array(["False", "True"])),
        (np.array(["false", "true"]), np.array([False, True])),
        (pd.Categorical(DATES), DATES),
        (pd.Categorical(DURATIONS), DURATIONS),
        (pd.Categorical([0.1, 0.7]), np.float32([0.1, 0.7])),
        (np.array([0.1, 0.7]), np.float32([0.1, 0.7])),
        (np.float32([0.1, 0.7]), np.array([0.1, 0.7])),
        (np.arange(1, 11) / 10, np.float32(np.arange(1, 11) / 10)),
    ],
)
def test_counts_do_not_depend_on_column_dtype(fitted_values, new_values):
    codes = np.arange(200) % len(fitted_values)
    outcome = np.array(["x", "y"])[codes % 2]
    fitted_frame = pd.DataFrame({"code": fitted_values[codes], "outcome": outcome})
    new_frame = pd.DataFrame({"code": new_values[codes], "outcome": outcome})
    miner = round_trip_pickle(RuleMiner().fit(fitted_frame))
    assert len(miner.rules_) >= 4
    assert_frame_equal(miner.transform(new_frame), miner.rules_)
    recommendations = miner.recommend(new_frame.assign(outcome=None))
    assert recommendations.equals(miner.recommend(fitted_frame.assign(outcome=None)))
    features = RuleFeatures().fit(fitted_frame)
    assert (features.transform(new_frame) != features.transform(fitted_frame)).nnz == 0


def test_float32_value_at_bin_edge_falls_in_upper_bin():
    frame = pd.DataFrame({"dose": np.arange(40, 100) / 100, "plan": "free"})
    miner = RuleMiner(n_bins=2).fit(frame)
    assert "dose>=0.7" in set(miner.rules_["consequent"])
    assert_frame_equal(miner.transform(frame.astype({"dose": np.float32})), miner.rules_)
