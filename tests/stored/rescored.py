"""Rows on which to compare the stored models whose scoring has changed since.

A format's ``rescored`` directory holds each model as that release fitted it on ``TRAIN``, with its
``score_samples`` for ``TEST`` and, of a detector, its ``predict``. Format 2 also recorded
``tail_probability``, and ``detector-dates`` uses ``DATETIME_TRAIN`` and ``DATETIME_TEST``.
"""

import numpy as np
import pandas as pd

_N_SAMPLES = 3000
_rng = np.random.RandomState(0)  # Unlike a Generator, it gives the same numbers in every release.
_product_codes = _rng.randint(3, size=_N_SAMPLES)
_city_codes = _rng.randint(9, size=_N_SAMPLES)
_ROWS = pd.DataFrame(
    {
        "kind": np.array(["mug", "lamp", "sofa"])[_product_codes],
        "price": _rng.lognormal(2 + 1.5 * _product_codes, 0.3),
        "age": np.where(_rng.rand(_N_SAMPLES) < 0.1, np.nan, _rng.normal(45, 12, _N_SAMPLES)),
        "rebate": _rng.gamma(2, 5, _N_SAMPLES) * (_rng.rand(_N_SAMPLES) < 0.3),
        "city": np.array(list("abcdefghi"))[_city_codes],
        "country": np.array(["FR", "DE", "IT"])[_city_codes % 3],
    }
)
TRAIN = _ROWS[:2000]
TEST = _ROWS[2000:].reset_index(drop=True)
TEST.loc[:19, "price"] *= 20
TEST.loc[20:39, "age"] = _rng.uniform(70, 300, 20)
TEST.loc[40:49, "country"] = "FR"
TEST.loc[50:54, "kind"] = "bed"

_ordered = pd.Timestamp("2024-01-01") + pd.to_timedelta(
    24 * _rng.randint(360, size=_N_SAMPLES) + _rng.normal(13, 2, _N_SAMPLES), unit="h"
).round("s")
_quantities = _rng.randint(1, 30, _N_SAMPLES)
_DATETIME_ROWS = _ROWS.assign(
    ordered=_ordered,
    shipped=_ordered.normalize() + pd.to_timedelta(_rng.randint(2, 12, _N_SAMPLES), unit="D"),
    quantity=_quantities,
    total=_ROWS["price"] * _quantities,
)
DATETIME_TRAIN = _DATETIME_ROWS[:2000]
DATETIME_TEST = _DATETIME_ROWS[2000:].reset_index(drop=True).assign(**TEST)
DATETIME_TEST.loc[60:69, "shipped"] -= pd.Timedelta(days=60)
DATETIME_TEST.loc[70:79, "total"] *= 3
DATETIME_TEST.loc[80:84, "quantity"] *= -1
DATETIME_TEST.loc[85:89, "city"] = None


def get_test_rows(file_name):
    """Return the rows that the model in a ``rescored`` directory was scored on."""
    return DATETIME_TEST if "dates" in file_name else TEST
