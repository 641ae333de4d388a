"""A value is the same category in every dtype."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from massest._preprocessing._category_matching import match_categories
from massest._preprocessing._table import as_table

DURATIONS = pd.to_timedelta(["1 day", "-90min", "2 days 00:00:01.5"])
DATES = pd.to_datetime(["2024-01-01", "2024-02-01 08:30", "1960-03-01 00:00:00.25"], format="mixed")
FRACTIONS = np.array([0.1, 0.7, 1 / 3])

EQUIVALENT_VALUES = {
    "timedelta": (DURATIONS, DURATIONS),
    "timedelta as text": (DURATIONS, DURATIONS.astype(str)),
    "timedelta as objects": (DURATIONS, pd.Series(DURATIONS.to_pytimedelta(), dtype=object)),
    "Python's timedelta text": ([str(value) for value in DURATIONS.to_pytimedelta()], DURATIONS),
    "NumPy's timedelta text": (["90 minutes", "2 days"], pd.to_timedelta(["90min", "48h"])),
    "time of day": ([dt.time(8, 30), dt.time(17)], [dt.time(8, 30), dt.time(17)]),
    "date": (DATES, DATES),
    "date in nanoseconds": (DATES, DATES.as_unit("ns")),
    "date as text": (DATES, [value.isoformat() for value in DATES]),
    "time zone": (DATES.tz_localize("UTC"), DATES.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "to float32": (FRACTIONS, FRACTIONS.astype(np.float32)),
    "from float32": (FRACTIONS.astype(np.float32), FRACTIONS),
    "float32 category": (FRACTIONS, pd.Categorical(FRACTIONS.astype(np.float32))),
    "boolean as text": ([True, False], ["True", "false"]),
    "text as boolean": (["TRUE", "False"], [True, False]),
    "integer as float text": ([1, 20], ["1.0", "20.0"]),
    "float text as integer": (["1.0", "20.0"], pd.Categorical([1, 20])),
    "zero-padded code": (["01234", "00007"], [1234, 7]),
}


def read_column(values):
    return as_table(pd.DataFrame({"x": values})).read_columns(0, len(values))[0]


def match_values(values, categories):
    _, codes, names = match_categories(read_column(values), categories)
    return [names[code] if code >= 0 else None for code in codes]


@pytest.mark.parametrize("case", EQUIVALENT_VALUES)
def test_equal_values_match_across_dtypes(case):
    fitted_values, later_values = EQUIVALENT_VALUES[case]
    categories = read_column(pd.Categorical(fitted_values)).labels
    assert match_values(later_values, categories) == categories


@pytest.mark.parametrize(
    ("category", "value"),
    [
        ("7", "007"),
        ("1.1", "1.10"),
        ("100", "1e2"),
        ("0.1", 0.1 + 1e-12),
        (str(2**24), 2**24 + 1),
        (str(2**60), str(2**60 + 1)),
        ("60", dt.timedelta(seconds=60)),
        ("2024-13-45", "2024-13-46"),
    ],
)
def test_different_values_do_not_match(category, value):
    assert match_values([value], [category]) != [category]


def test_exact_name_has_priority_and_missing_values_stay_missing():
    assert_array_equal(match_values([1, np.nan, 2], ["01", "1", None, "02"]), ["1", None, "02"])
