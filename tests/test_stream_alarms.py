import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import massest
from massest import StreamingMassDetector
from massest._preprocessing._schema import MAX_CATEGORIES
from massest.stream._category_ids import EVICTION_INTERVAL

N_ROWS = 100_000
STREAMS = {
    "normal": lambda rng: rng.normal(size=(N_ROWS, 4)),
    "heavy tails": lambda rng: rng.standard_t(2, (N_ROWS, 3)),
    "point masses": lambda rng: np.where(
        rng.random((N_ROWS, 2)) < 0.4, [-999, 0], rng.random((N_ROWS, 2))
    ),
    "rare missing values": lambda rng: np.where(
        rng.random((N_ROWS, 3)) < 0.001, np.nan, rng.random((N_ROWS, 3))
    ),
    "categories": lambda rng: pd.DataFrame(rng.zipf(2, (N_ROWS, 2))).astype("category"),
    "slow drift": lambda rng: rng.normal(size=(N_ROWS, 3)) + np.arange(N_ROWS)[:, None] / 5000,
}


def compute_alarms(stream, **parameters):
    model = StreamingMassDetector(random_state=0, **parameters)
    return model.score_and_learn(stream) < model.offset_


def make_readings(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"heat": rng.normal(60, 2, n_rows), "amount": rng.lognormal(3, 1, n_rows)}
    return pd.DataFrame(columns | {"site": rng.choice(["north", "south"], n_rows)})


def make_sessions(start, stop):
    rows = np.arange(start, stop)
    return pd.DataFrame({"x": np.sin(rows), "session": [f"s{row // 3}" for row in rows]})


@pytest.mark.parametrize("rate", [0.01, 0.001])
@pytest.mark.parametrize("name", STREAMS)
def test_false_alarm_rate_is_calibrated(name, rate):
    stream = STREAMS[name](np.random.default_rng(0))
    assert rate / 2 < compute_alarms(stream, false_alarm_rate=rate)[2000:].mean() < 2 * rate


def test_frequent_categories_raise_no_alarm():
    categories = np.random.default_rng(0).choice(list("abc"), 30_000)
    assert not compute_alarms(pd.DataFrame({"kind": categories})).any()


def test_recurring_errors_are_flagged_within_the_alarm_budget():
    stream = np.random.default_rng(0).normal(size=(60_000, 4))
    stream[1500::100, 0] = 12  # Ten times as many as the default rate allows.
    assert compute_alarms(stream, false_alarm_rate=0.01)[1500::100].mean() > 0.9
    model = StreamingMassDetector(random_state=0)
    scores = model.score_and_learn(stream)
    is_alarm = scores < model.offset_
    assert is_alarm[1500:10_000:100].mean() > 0.9
    assert 0.001 < is_alarm[20_000:].mean() < 0.002
    assert np.mean(scores[1500::100] < np.quantile(scores, 0.02)) > 0.9


def test_burst_and_gross_error_are_flagged_after_the_alarm_budget_is_spent():
    stream = np.random.default_rng(0).normal(size=(21_000, 4))
    stream[1500::50, 0] = 12
    stream[19_010, 2] = 1e12
    stream[20_000:, 1] += 12
    is_alarm = compute_alarms(stream)
    assert is_alarm[15_000:20_000].mean() < 0.003
    assert is_alarm[19_010]
    assert is_alarm[20_000:].mean() > 0.9


def test_stepwise_column_is_tested_once_in_each_run():
    rng = np.random.default_rng(0)
    daily_rates = np.append(rng.normal(100, 2, 100), np.full(20, 200))
    stream = np.column_stack([daily_rates.repeat(50), rng.normal(size=6000)])
    stream[5500, 0] = 1e4
    is_alarm = compute_alarms(stream)
    assert is_alarm[[5000, 5500]].all()
    assert is_alarm[5000:].sum() < 10
    model = StreamingMassDetector(random_state=0)
    scores = np.hstack([model.score_and_learn(rows) for rows in np.array_split(stream, 461)])
    assert_array_equal(scores, clone(model).score_and_learn(stream))


def test_incident_does_not_shift_the_threshold():
    stream = np.random.default_rng(0).normal(size=(14_000, 4))
    stream[4200:, 0] += 4
    stream[8000::300, 1] = 6
    is_alarm = compute_alarms(stream)
    assert is_alarm[4200:5000].mean() > 0.5 and is_alarm[8000::300].mean() > 0.9


def test_prediction_methods_are_consistent_and_leave_state_unchanged():
    model = StreamingMassDetector(random_state=0).fit(make_readings(5000))
    rows = make_readings(3000, 1)
    rows.loc[:9, "heat"] = 90
    before = pickle.dumps(model)
    scores = model.score_samples(rows)
    assert_array_equal(model.decision_function(rows), scores - model.offset_)
    assert_array_equal(model.predict(rows) == -1, model.tail_probability(rows) < 0.001)
    assert_allclose(model.explain(rows).sum(axis=1) + model.baseline_, scores, atol=1e-4)
    assert set(model.report(rows).index) == set(np.flatnonzero(scores < model.offset_))
    assert np.mean(model.tail_probability(rows) < 0.2) == pytest.approx(0.2, abs=0.04)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("column", "value"), [("heat", 80), ("heat", np.nan), ("amount", 1e7), ("site", "moon")]
)
def test_a_report_names_the_cause(column, value):
    model = StreamingMassDetector(random_state=0).fit(make_readings(5000))
    report = model.report(make_readings(20, 1).assign(**{column: value}))
    assert report["column"].tolist() == [column] * 20
    assert report["reason"].str.startswith(f"{column} is ").all()
    if column == "heat":
        assert_allclose(report["expected"].astype(float), 60, atol=1)


@pytest.mark.parametrize("rate", [0, 0.6, "low"])
def test_invalid_false_alarm_rate_is_rejected(rate):
    with pytest.raises((TypeError, ValueError), match="false_alarm_rate"):
        StreamingMassDetector(false_alarm_rate=rate).fit(make_readings(10))


def test_dictionaries_score_as_the_frame_across_an_eviction():
    start = EVICTION_INTERVAL - 200
    frame = make_readings(start + 400).assign(session=make_sessions(0, start + 400)["session"])
    frame.loc[::7, "heat"] = np.nan
    model = StreamingMassDetector(random_state=0).fit(frame[:start])
    expected = copy.copy(model).score_and_learn(frame[start:])
    events = [row.dropna().to_dict() for _, row in frame[start:].iterrows()]
    assert_array_equal(np.hstack([model.score_and_learn(event) for event in events]), expected)


def test_dictionaries_of_numbers_score_as_the_frame():
    frame = make_readings(400).drop(columns="site").round().astype({"heat": int})
    frame.loc[5::7, "amount"] = np.nan
    model, expected = (StreamingMassDetector(random_state=0) for _ in range(2))
    events = [{k: v for k, v in row.items() if v == v} for row in frame.to_dict("records")]
    events[1::2] = [dict(reversed(event.items())) for event in events[1::2]]
    scores = np.hstack([model.score_and_learn(event) for event in events])
    assert_array_equal(scores, expected.score_and_learn(frame))
    for bad in ({"heat": np.inf}, {"wind": 1.0}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            model.score_and_learn({"amount": 1.0} | bad)
    assert model.n_samples_seen_ == 400


@pytest.mark.parametrize("event", [{"heat": np.inf}, {"heat": 1, "wind": 2}])
def test_rejected_dictionary_leaves_state_unchanged(event):
    model = StreamingMassDetector(random_state=0).fit(make_readings(300))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"heat|wind"):
        model.score_and_learn({"site": "north"} | event)
    assert pickle.dumps(model) == before


def test_unparsable_number_is_flagged():
    model = StreamingMassDetector(random_state=0).fit(make_readings(5000))
    event = {"heat": "warm", "amount": 20.0, "site": "north"}
    assert model.report(event)["column"].tolist() == ["heat"]
    assert model.score_and_learn(event) < model.offset_


def test_category_eviction_is_invariant_to_batching():
    stream = make_sessions(0, 27 * EVICTION_INTERVAL)  # More categories than there are ids.
    model = StreamingMassDetector(random_state=0)
    scores = []
    sizes = []
    for start in range(0, len(stream), 3 * EVICTION_INTERVAL):
        scores.append(model.score_and_learn(stream[start : start + 777]))
        scores.append(model.score_and_learn(stream[start + 777 : start + 3 * EVICTION_INTERVAL]))
        sizes.append(len(pickle.dumps(model)))
    assert max(sizes) < 1.1 * sizes[0]
    assert_array_equal(np.hstack(scores), clone(model).score_and_learn(stream))


LEARNERS = [
    getattr(massest, name)()
    for name in massest.__all__
    if hasattr(getattr(massest, name), "partial_fit") and name != "DEMassLOF"
] + [massest.DEMassLOF(algorithm="demass", novelty=True)]


@pytest.mark.parametrize("model", LEARNERS, ids=lambda model: type(model).__name__)
def test_partial_fit_keeps_a_bounded_number_of_categories(model):
    model = clone(model)
    size = 2 * EVICTION_INTERVAL
    for start in range(0, 4 * size, size):
        model.partial_fit(make_sessions(start, start + size), np.arange(size) % 2)
    assert len(set(re.findall(rb"s\d{2,}", pickle.dumps(model)))) <= MAX_CATEGORIES


def test_value_in_an_always_missing_column_is_flagged():
    rng = np.random.default_rng(0)
    events = [{"x": rng.normal(), "note": None, "ok": rng.random() < 0.9} for _ in range(6000)]
    stream = StreamingMassDetector(random_state=0).fit(events)
    assert stream.report({"x": 0.0, "note": "hi", "ok": True})["column"].tolist() == ["note"]


def test_a_running_total_raises_no_alarms():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.exponential(size=20_000).cumsum(), rng.normal(size=20_000)])
    model = StreamingMassDetector(random_state=0).fit(X[:5000])
    assert np.mean(model.score_and_learn(X[5000:]) < model.offset_) < 0.002


def test_the_cause_is_found_among_many_columns():
    X = np.random.default_rng(0).normal(size=(3100, 200))
    X[3000 + np.arange(100), np.arange(100)] = 30
    contributions = StreamingMassDetector(random_state=0).fit(X[:3000]).explain(X[3000:])
    assert contributions.argmin(axis=1).tolist() == list(range(100))
