import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from massest import StreamingMassDetector
from massest._detection._posterior import MIN_ODDS
from tests.conventions import round_trip_pickle

SENSOR_LEVELS = np.linspace(10, 100, 40)


def make_orders(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    price = rng.lognormal(3, 0.5, n_rows).round(2)
    count = rng.integers(1, 9, n_rows)
    total = (price * count).round(2)
    age = rng.integers(18, 80, n_rows)
    return pd.DataFrame({"price": price, "count": count, "total": total, "age": age})


def make_sensor_readings(n_rows, seed=0, levels=SENSOR_LEVELS):
    rng = np.random.default_rng(seed)
    indices = rng.integers(len(levels), size=n_rows)
    names = [f"sensor {index}" for index in indices]
    return pd.DataFrame({"sensor": names, "pressure": rng.normal(levels[indices], 0.5)})


@pytest.mark.parametrize("seed", range(3))
def test_wrong_total_is_reported_with_its_expected_value(seed):
    model = StreamingMassDetector(random_state=seed).fit(make_orders(3000, seed))
    orders = make_orders(200, seed + 10)
    rows = orders.copy()
    rows.loc[:19, "total"] = (1.3 * rows["total"][:20]).round(2)
    report = model.report(rows)
    assert np.isin(np.arange(20), report.index).sum() >= 19
    assert (report.index >= 20).sum() <= 2
    totals = report[(report["column"] == "total") & (report.index < 20)]
    assert len(totals) >= 10  # A wrong price would break the relation in the same way.
    assert_allclose(totals["expected"].astype(float), orders["total"][totals.index], rtol=0.02)
    assert totals["reason"].str.contains("given price = ").all()
    assert_allclose(model.explain(rows).sum(axis=1), model.score_samples(rows), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_fault_of_one_sensor_is_flagged_until_it_is_learned(seed):
    levels = SENSOR_LEVELS.copy()
    levels[7] = 70
    model = StreamingMassDetector(random_state=seed).fit(make_sensor_readings(6000, seed))
    rows = make_sensor_readings(8000, seed + 10, levels)
    is_faulty = (rows["sensor"] == "sensor 7").to_numpy()
    report = model.report(rows[:1000])
    assert report["reason"][is_faulty[report.index]].str.contains("sensor 7").all()
    is_alarm = model.score_and_learn(rows) < model.offset_
    assert is_alarm[:1000][is_faulty[:1000]].mean() > 0.9
    assert is_alarm[3000:].mean() < 0.003
    old_reading = pd.DataFrame({"sensor": ["sensor 7"], "pressure": [SENSOR_LEVELS[7]]})
    assert model.predict(old_reading) == -1


def test_relation_that_fails_in_the_next_window_is_not_tested():
    rows = make_orders(3000)
    rows.loc[1000:, "total"] = np.random.default_rng(0).permutation(rows["total"][1000:])
    model = StreamingMassDetector(random_state=0).fit(rows[:2000])
    assert np.mean(model.score_and_learn(rows[2000:]) < model.offset_) < 0.01


def test_exceedances_match_the_error_posterior():
    X = make_orders(2500).to_numpy()
    relations = StreamingMassDetector(random_state=0).fit(X[:2000])._windows.relations
    rows = X[2000:].copy()
    rows[:100, 2] = rows[100:200, 2]
    posterior = relations.posterior
    odds = posterior.compute_row_odds(posterior.model.bin_rows(rows.T.copy()))
    exceedances = relations.compute_exceedances(rows, learn=False)
    assert np.mean(exceedances[:100] > 1) > 0.9
    assert np.mean(np.abs(exceedances - np.log1p(odds / MIN_ODDS)) < 0.1) > 0.98


def test_relation_tests_are_invariant_to_batching_and_pickling():
    rows = make_orders(2600).assign(shop=lambda rows: np.where(rows["age"] > 40, "a", "b"))
    rows.loc[1300:, "total"] *= 1.5
    expected = StreamingMassDetector(window_size=200, random_state=0).score_and_learn(rows)
    model = StreamingMassDetector(window_size=200, random_state=0)
    scores = []
    start = 0
    for stop in (150, 200, 390, 1290, 1590, 2500):
        scores.extend(model.score_and_learn(rows[start:stop]))
        start = stop + 30
        for record in rows[stop:start].to_dict("records"):
            scores.extend(model.score_and_learn(record))
        model = round_trip_pickle(model)
    assert_array_equal(scores, expected[:start])
    assert np.mean(expected[1300:1400] < model.offset_) > 0.5


def test_scoring_and_rejected_batches_do_not_count_violations():
    X = make_orders(3000).to_numpy()
    model = StreamingMassDetector(random_state=0).fit(X[:2500])
    before = pickle.dumps(model)
    rows = X * [1, 1, 1.5, 1]
    model.score_samples(rows)
    rows[-1, 0] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        model.score_and_learn(rows)
    assert pickle.dumps(model) == before
