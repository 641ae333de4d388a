"""Clocks, calendar columns and running totals, in the training rows and in later ones."""

import numpy as np
import pandas as pd
import pytest

from massest import MassAnomalyDetector


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def fit(X, **parameters):
    return MassAnomalyDetector(random_state=0, **parameters).fit(X)


def make_log(rng, n_rows=4000):
    seconds = np.sort(rng.integers(0, 4 * 365 * 86_400, n_rows))
    time = pd.Timestamp("2019-01-01", tz="UTC") + pd.to_timedelta(seconds, "s")
    local = time.tz_convert("Australia/Sydney")
    fields = {name: getattr(local, name) for name in ("year", "month", "day", "hour")}
    return pd.DataFrame({"time": time, **fields, "load": rng.normal(50, 5, n_rows)})


@pytest.mark.parametrize("parameters", [{}, {"false_alarm_rate": 0.01}])
def test_calendar_columns_restate_their_date_in_later_rows(rng, parameters):
    X = make_log(rng)
    assert (fit(X[:2800], **parameters).predict(X[2800:]) < 0).mean() <= 0.025


def test_a_calendar_column_that_contradicts_its_date_is_corrected(rng):
    clean = make_log(rng)
    X = clean.copy()
    X.loc[500, "year"] += 1
    X.loc[900, "hour"] = (X.hour[900] + 9) % 24
    errors = fit(X).find_errors(X).set_index("row")
    assert errors.column.to_dict() == {500: "year", 900: "hour"}
    assert errors.expected[500] == clean.year[500]
    assert abs((errors.expected[900] - clean.hour[900] + 12) % 24 - 12) <= 1
    assert 0 <= errors.expected[900] < 24


def test_a_clock_wraps_at_midnight(rng):
    start = rng.integers(0, 1440, 5000)
    X = pd.DataFrame({"start": start, "end": (start + rng.integers(5, 20, 5000)) % 1440})
    X.loc[0] = 600, 800
    is_flagged = fit(X).predict(X) < 0
    assert is_flagged[0]
    assert is_flagged[X.end < X.start].mean() <= 0.05


@pytest.mark.parametrize("factor", [0, 0.7, 1.5, 300])
def test_a_running_total_is_compared_with_its_neighbors_in_time(rng, factor):
    days = pd.date_range("2020-01-01", periods=1500)
    X = pd.DataFrame({"day": days, "odometer": rng.gamma(9, 4, 1500).cumsum().round()})
    X.loc[600, "odometer"] *= factor
    detector = fit(X[:1000])
    assert detector.report(X).column.to_dict() == {600: "odometer"}


def test_sorting_a_table_hides_no_outlier(rng):
    X = pd.DataFrame(
        {"price": np.append(rng.uniform(10, 50, 1999), 180), "x": rng.normal(size=2000)}
    )
    X = X.sort_values("price")
    assert fit(X).predict(X)[-1] == -1


def test_later_years_and_their_new_categories_are_normal(rng):
    year = np.sort(rng.integers(1995, 2020, 6000))
    campaign = [f"campaign {k}" for k in year * 4 + rng.integers(4, size=6000)]
    X = pd.DataFrame({"year": year, "campaign": campaign, "spend": rng.lognormal(5, 0.5, 6000)})
    detector = fit(X[year < 2014])
    assert (detector.predict(X[year >= 2014]) < 0).mean() <= 0.01
    assert detector.predict(X[:1].assign(year=2091)) == -1
