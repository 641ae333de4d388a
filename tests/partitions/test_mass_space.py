"""MassSpaceTransformer preserves float32, and confines an out-of-range value to its features."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from massest import MassSpaceTransformer

X = np.random.default_rng(0).standard_cauchy(size=(1500, 3)).astype(np.float32)


@pytest.mark.parametrize(
    "convert", [np.asarray, sparse.csr_array, pd.DataFrame, pl.DataFrame, da.from_array]
)
def test_float32_input_gives_the_same_masses_in_float32(convert):
    model = MassSpaceTransformer(random_state=0).fit(convert(X))
    float32_output = model.transform(convert(X))
    float64_output = model.transform(convert(X.astype(np.float64)))
    assert float32_output.dtype == np.float32
    assert float64_output.dtype == np.float64
    assert_allclose(float32_output, float64_output, rtol=1e-6)


def test_mixed_dtypes_give_float64():
    frame = pd.DataFrame(X, columns=list("abc")).assign(d=np.arange(1500))
    assert MassSpaceTransformer(n_estimators=5).fit_transform(frame).dtype == np.float64


@pytest.mark.parametrize("seed", range(3))
def test_unseen_category_and_later_date_keep_regression_accurate(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"area": rng.uniform(30, 200, 600), "agent": rng.choice(list("abc"), 600)})
    rows["day"] = pd.date_range("2024", periods=600)
    model = make_pipeline(MassSpaceTransformer(random_state=seed), Ridge(10)).fit(rows, rows.area)
    shifted_rows = rows.assign(agent="z", day=rows.day + pd.Timedelta(days=600))
    assert model.score(shifted_rows, rows.area) > 0.95


def test_discounted_masses_average_to_the_score():
    model = MassSpaceTransformer(discount=True, random_state=0).fit(X)
    rows = 50.0 * X.astype(float)
    assert_allclose(model.transform(rows).mean(axis=1), model.score_samples(rows))
