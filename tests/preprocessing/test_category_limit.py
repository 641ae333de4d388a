"""Categories stay distinct, and their number stays bounded."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from massest import MassAnomalyDetector, MassBayes, MassEstimator

IDS = 2**60 + np.arange(200) % 2


@pytest.mark.parametrize(
    "make_frame",
    [
        lambda ids: pd.DataFrame({"id": ids}),
        lambda ids: pd.DataFrame({"id": pd.array([*ids, None], "Int64")}),
        lambda ids: pd.DataFrame({"id": ids.astype(object)}),
        lambda ids: pl.DataFrame({"id": ids}),
        lambda ids: pl.DataFrame({"id": pl.Series(ids, dtype=pl.Int128)}),
    ],
)
def test_huge_integer_categories_stay_distinct(make_frame):
    model = MassBayes(n_estimators=5).fit(pd.DataFrame({"id": pd.Categorical(IDS)}), IDS % 2)
    assert (model.predict(make_frame(IDS))[:200] == IDS % 2).all()


def make_sessions(first_id, n_rows):
    names = [f"s{first_id + i}" if i % 4 else "guest" for i in range(n_rows)]
    return pd.DataFrame({"x": np.sin(np.arange(n_rows)), "session": pd.Categorical(names)})


def test_identifiers_are_not_stored_and_unseen_ones_score_equally():
    model = MassAnomalyDetector(random_state=0).fit(make_sessions(0, 40_000))
    assert list(model._schema.category_codes[1]) == ["guest", None]
    seen, new = (model.score_samples(make_sessions(first_id, 2000)) for first_id in (0, 10**6))
    assert (seen == new).all()


def test_partial_fit_drops_infrequent_categories():
    model = MassEstimator(n_estimators=2, random_state=0)
    sizes = []
    for first_id in range(0, 60_000, 3000):
        sizes.append(len(pickle.dumps(model.partial_fit(make_sessions(first_id, 3000)))))
    assert max(sizes[10:]) < 1.05 * max(sizes[:10])
    assert model._schema.category_counts[1][model._schema.category_codes[1]["guest"]] == 15_000
