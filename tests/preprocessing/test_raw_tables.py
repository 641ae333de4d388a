"""Raw tables of every container and dtype, with missing values, sentinels and categories."""

import datetime as dt
import io
from decimal import Decimal

import narwhals
import narwhals.stable.v1
import narwhals.stable.v2
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.base import clone

from massest import MassAnomalyDetector, MassBayes, MassEstimator, MassSpaceTransformer

N_ROWS = 600
SCORERS = [
    MassAnomalyDetector(random_state=0),
    MassEstimator(random_state=0),
    MassSpaceTransformer(n_estimators=200, random_state=0),
]


@pytest.fixture(params=SCORERS, ids=lambda estimator: type(estimator).__name__)
def model(request):
    return clone(request.param)


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(N_ROWS, 4))


def fit_and_score(model, X):
    return clone(model).fit(X).score_samples(X)


def make_mixed_columns():
    rng = np.random.default_rng(0)
    start = dt.datetime(2024, 1, 1)
    columns = {
        "amount": rng.lognormal(size=N_ROWS).tolist(),
        "count": rng.poisson(3, N_ROWS).tolist(),
        "country": rng.choice(["FR", "DE", "US"], N_ROWS, p=[0.6, 0.3, 0.1]).tolist(),
        "plan": rng.choice(list("abcde"), N_ROWS).tolist(),
        "active": (rng.random(N_ROWS) < 0.7).tolist(),
        "when": [start + dt.timedelta(hours=int(h)) for h in rng.integers(9000, size=N_ROWS)],
        "day": [start.date() + dt.timedelta(int(d)) for d in rng.integers(300, size=N_ROWS)],
        "wait": [dt.timedelta(seconds=int(s)) for s in rng.integers(900, size=N_ROWS)],
    }
    for values in columns.values():
        for row in rng.choice(N_ROWS, 20):
            values[row] = None
    return columns


def test_mixed_table_scores_are_equal_across_libraries(model):
    columns = make_mixed_columns()
    in_pandas = pd.DataFrame(columns)
    nullable = in_pandas.convert_dtypes().astype({"plan": "category"})
    nullable["when"] = nullable["when"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    in_polars = pl.DataFrame(columns).with_columns(pl.col("plan").cast(pl.Categorical))
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    expected = fit_and_score(model, in_pandas)
    assert np.isfinite(expected).all()
    for table in (nullable, nullable.astype(object), in_polars, rows):
        assert_array_equal(fit_and_score(model, table), expected)
    model.fit(in_polars)
    assert_array_equal(
        [model.score_samples(in_pandas[i : i + 1])[0] for i in range(40)], expected[:40]
    )


def test_category_names_and_order_do_not_matter(model):
    frame = pd.DataFrame(make_mixed_columns())
    renamed = frame["plan"].map(dict(zip("abcde", [5, 3, 1, 4, 2], strict=True)))
    changed = frame.assign(plan=pd.Categorical(renamed, categories=[9, 5, 4, 3, 2, 1]))
    expected = fit_and_score(model, frame)
    assert_array_equal(model.fit(changed).score_samples(changed), expected)
    assert_array_equal(model.score_samples(frame.assign(plan=renamed)), expected)


def test_all_missing_row_has_finite_score(model):
    frame = pd.DataFrame(make_mixed_columns()).assign(never=np.nan)
    missing_row = pd.DataFrame([dict.fromkeys(frame.columns)])
    assert np.isfinite(model.fit(frame).score_samples(missing_row)).all()


def test_missing_value_is_imputed_from_observed_values(X):
    X[: N_ROWS // 2] += 20
    X[: N_ROWS // 2, 1] -= 40
    X[::10, 1] = np.nan
    model = MassAnomalyDetector(random_state=0).fit(X)
    rows = [[20, np.nan, 20, 20], [0, np.nan, 0, 0], [0, np.nan, 20, 0]]
    assert model.predict(rows).tolist() == [1, 1, -1]


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinity_raises_with_column_name_and_keeps_model(model, X, value):
    frame = pd.DataFrame(X, columns=list("abcd"))
    before = model.fit(frame).score_samples(frame)
    infinite = frame.copy()
    infinite.loc[5, "c"] = value
    for call, table in (
        (model.score_samples, infinite),
        (model.fit, infinite[["c", "d"]].assign(e="x")),
    ):
        with pytest.raises(ValueError, match="'c' contains infinity"):
            call(table)
    assert_array_equal(model.score_samples(frame), before)


@pytest.mark.parametrize(
    "rescale",
    [lambda X: X + 1.7e9, lambda X: X * 1e-12, lambda X: X * 1e200, lambda X: X * [1e9, 1, 1, 1]],
)
def test_ranking_is_invariant_to_units(model, X, rescale):
    assert spearmanr(fit_and_score(model, rescale(X)), fit_and_score(model, X)).statistic > 0.999


@pytest.mark.parametrize(("sentinel", "n_sentinels"), [(1e12, 1), (-1e300, 3), (1e12, 60)])
def test_sentinel_ranks_first_and_masks_no_outlier(model, X, sentinel, n_sentinels):
    X[:n_sentinels, 0] = sentinel
    X[n_sentinels : n_sentinels + 2, 0] = [7, -7]
    lowest_rows = np.argsort(fit_and_score(model, X))[: n_sentinels + 2]
    assert set(lowest_rows) == set(range(n_sentinels + 2))


def test_outliers_rank_first_despite_duplicates(model, X):
    X[-int(0.3 * N_ROWS) :] = X[-1]
    X[:4] += 8 * np.eye(4)
    scores = fit_and_score(model, X)
    assert np.isfinite(scores).all()
    assert set(np.argsort(scores)[:4]) == {0, 1, 2, 3}


def test_score_decreases_with_distance(model, X):
    rows = np.zeros((6, 4))
    rows[:, 1] = [X[:, 1].max(), 6, 50, 1e4, 1e12, 1e250]
    assert (np.diff(model.fit(X).score_samples(rows)) < 0).all()


@pytest.mark.parametrize(("constant", "changed"), [(0, 1e-6), (5, 5.001), (1.7e9, 1.7e9 - 1)])
def test_change_in_constant_column_scores_lowest(model, X, constant, changed):
    X[:, 2] = constant
    assert model.fit(X).score_samples([[0, 0, changed, 0]]) < model.score_samples(X).min()


@pytest.mark.parametrize("n_categories", [2, 5, 40, 200])
def test_unseen_category_scores_below_all_seen(X, n_categories):
    model = MassEstimator(random_state=0)
    weights = 1 / np.arange(1, n_categories + 1)
    codes = np.random.default_rng(0).choice(n_categories, N_ROWS, p=weights / weights.sum())
    frame = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "group": [f"k{group}" for group in codes]})
    frame.loc[0, "group"] = "once"
    rows = pd.DataFrame({"x": 0.0, "y": 0.0, "group": ["new", *frame["group"].unique()]})
    scores = model.fit(frame).score_samples(rows)
    assert scores[0] < scores[1:].min()


def test_columns_must_match_the_fit(model, X):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model.fit(frame)
    for changed in (frame[list("bacd")], frame[list("abc")]):
        with pytest.raises(ValueError, match="feature names should match"):
            model.score_samples(changed)
    with pytest.raises(ValueError, match="'b' holds text where earlier rows held numbers"):
        model.score_samples(frame.assign(b="n/a"))


def test_array_scores_are_equal_across_containers(model, X, tmp_path):
    X = np.round(3 * X)
    np.save(tmp_path / "X.npy", X)
    original = X.copy()
    expected = fit_and_score(model, X)
    containers = [
        X.tolist(), X.astype(int), X.astype(np.float32), np.asfortranarray(X),
        np.load(tmp_path / "X.npy", mmap_mode="r"), sparse.csc_matrix(X), sparse.coo_array(X),
        [[Decimal(value) for value in row] for row in X], pd.DataFrame(X), X.repeat(2, 1)[:, ::2],
    ]  # fmt: skip
    for container in containers:
        assert_array_equal(fit_and_score(model, container), expected)
    assert_array_equal(X, original)


def test_masked_values_are_missing(model, X):
    assert_array_equal(
        fit_and_score(model, np.ma.masked_greater(X, 2)),
        fit_and_score(model, np.where(X > 2, np.nan, X)),
    )


@pytest.mark.parametrize(
    "table", [[[1.0, 2]], [[1.0, 2], [3, 5]], np.ones((50, 3)), np.eye(4, 300), [["a"]], [[np.nan]]]
)
def test_degenerate_tables_get_finite_scores(model, table):
    assert np.isfinite(fit_and_score(model, table)).all()


def test_excessive_n_estimators_raises(model, X):
    with pytest.raises(ValueError, match="above the limit"):
        model.set_params(n_estimators=10**10).fit(X)


def test_categories_in_later_chunks_are_counted():
    frame = pd.DataFrame({"group": [None] * 20_000 + ["a", "b"] * 10_000 + ["c"] * 2_000})
    rows = pd.DataFrame({"group": ["a", "c", "new"]})
    assert (np.diff(MassAnomalyDetector(random_state=0).fit(frame).score_samples(rows)) < 0).all()


def test_weights_act_as_repetition(model, X):
    model.set_params(n_estimators=1000)
    weights = np.where(X[:, 0] > 0, 5, 1)
    weighted = clone(model).fit(X, sample_weight=weights).score_samples(X)
    repeated = clone(model).fit(X.repeat(weights, axis=0)).score_samples(X)
    assert (
        spearmanr(weighted, repeated).statistic
        > 0.97
        > spearmanr(weighted, fit_and_score(model, X))[0]
    )
    dropped = clone(model).fit(X, sample_weight=X[:, 0] > 0).score_samples(X)
    assert_allclose(dropped, model.fit(X[X[:, 0] > 0]).score_samples(X))


@pytest.mark.parametrize("fraction", [0.07, 0.3])
@pytest.mark.parametrize("code", [-999, 0, 1e12])
def test_frequent_sentinel_masks_no_outlier(code, fraction):
    X = np.random.default_rng(0).normal([20, 0, 0], size=(5000, 3))
    X[:20, 0] += np.resize([8, -8], 20)
    X[-int(fraction * 5000) :, 0] = code
    is_flagged = MassAnomalyDetector(random_state=0).fit_predict(X) < 0
    assert is_flagged[:20].mean() >= 0.9
    assert is_flagged[20:][X[20:, 0] != code].mean() <= 0.03
    # A value as extreme as 1e12 is normal only if an eighth of the rows have it.
    is_anomalous = code == 1e12 and fraction < 0.125
    assert is_flagged[X[:, 0] == code].mean() == pytest.approx(float(is_anomalous), abs=0.03)


@pytest.mark.parametrize(("sigma", "nonzero_fraction"), [(1, 1), (2, 1), (1, 0.3)])
def test_heavy_tails_mask_no_outlier_in_another_column(sigma, nonzero_fraction):
    rng = np.random.default_rng(0)
    skewed = rng.lognormal(0, sigma, (5000, 4)) * (rng.random((5000, 4)) < nonzero_fraction)
    X = np.c_[np.r_[np.full(20, 6), rng.normal(size=4980)], skewed]
    assert np.mean(MassAnomalyDetector(random_state=0).fit_predict(X)[:20] < 0) >= 0.9


@pytest.mark.parametrize("missing", ["correlated", "group"])
def test_missing_value_is_imputed_from_associated_columns(missing):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(5000, 10))).add_prefix("x")
    frame["correlated"] = frame.x0 + frame.x1 / 20
    frame["group"] = rng.choice(list("abc"), 5000)
    frame["x1"] = rng.normal(size=5000) + 12 * frame.group.map({"a": 0, "b": 1, "c": 2})
    frame.loc[::10, missing] = None
    model = MassAnomalyDetector(random_state=0).fit(frame)
    assert np.mean(model.predict(frame.assign(**{missing: None})) < 0) <= 0.03


@pytest.mark.parametrize(
    "categories",
    [
        pd.to_datetime(["2024-01-01", "2024-02-01 08:30"], format="mixed"),
        ["01234", "90210"],
        ["true", "false"],
        ["1.50", "2.25"],
    ],
)
def test_categories_survive_csv_round_trip(model, X, categories):
    frame = pd.DataFrame({"x": X[:, 0], "group": pd.Categorical(np.resize(categories, N_ROWS))})
    dates = ["group"] if isinstance(categories, pd.DatetimeIndex) else []
    reloaded = pd.read_csv(io.StringIO(frame.to_csv(index=False)), parse_dates=dates)
    expected = model.fit(frame).score_samples(frame)
    assert_array_equal(model.score_samples(reloaded.assign(x=frame.x)), expected)


@pytest.mark.parametrize(("first", "later"), [("f8", "f4"), ("f4", "f8")])
def test_constant_column_is_unaffected_by_float32_cast(model, X, first, later):
    X[:, 2] = 0.1
    expected = model.fit(X.astype(first)).score_samples(X.astype(first))
    assert np.median(model.score_samples(X.astype(later)) / expected) == pytest.approx(1, abs=0.02)


def test_text_column_may_start_with_only_missing_values(model, X):
    frame = pd.DataFrame({"x": X[:, 0], "note": np.nan})
    model.partial_fit(frame).partial_fit(frame.assign(note=np.resize(["a", "b"], N_ROWS)))
    seen, unseen = model.score_samples(pd.DataFrame({"x": 0.0, "note": ["a", "c"]}))
    assert seen > unseen


def test_reordered_integer_column_names_raise(model, X):
    with pytest.raises(ValueError, match="same order"):
        model.fit(pd.DataFrame(X)).score_samples(pd.DataFrame(X)[[1, 0, 2, 3]])


def test_lazy_frame_raises(model, X):
    with pytest.raises(TypeError, match="collect"):
        model.fit(pl.DataFrame(X).lazy())


def make_balances(rng, open_fraction):
    a, b = rng.lognormal(3, 1, (2, 5000)).round(2)
    return a + b - a - b + (rng.random(5000) < open_fraction) * rng.uniform(1, 10, 5000)


@pytest.mark.parametrize(
    "make_column",
    [
        lambda rng: rng.choice([1, 2, 3, 12], 5000, p=[0.5, 0.3, 0.12, 0.08]),
        lambda rng: np.where(rng.random(5000) < 0.08, 30_000, rng.lognormal(5, 0.5, 5000)),
        lambda rng: (rng.random(5000) < 0.05) * rng.exponential(50, 5000),
        lambda rng: make_balances(rng, 0.1),
        lambda rng: make_balances(rng, 0.2),
    ],
    ids=["dozens", "timeouts", "refunds", "few open balances", "open balances"],
)
@pytest.mark.parametrize("seed", range(3))
def test_point_masses_are_normal_and_mask_no_outlier(make_column, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[make_column(rng), rng.normal(size=(5000, 4))]
    X[:20, 1] = 6
    is_flagged = MassAnomalyDetector(random_state=seed).fit_predict(X) < 0
    assert is_flagged[:20].mean() >= 0.9
    assert is_flagged[20:].mean() <= 0.03


def test_category_with_large_weight_is_not_rare(X):
    frame = pd.DataFrame({"x": X[:, 0], "group": ["heavy", *np.resize(list("abc"), N_ROWS - 1)]})
    weights = np.r_[N_ROWS, np.ones(N_ROWS - 1)]
    model = MassAnomalyDetector(random_state=0).fit(frame, sample_weight=weights)
    assert model.score_samples(frame[:1]) > -1


@pytest.mark.parametrize("api", [narwhals, narwhals.stable.v1, narwhals.stable.v2])
@pytest.mark.parametrize("library", [pd, pl])
def test_narwhals_wrapper_scores_as_native_frame(api, library, X):
    frame = library.DataFrame({"x": X[:, 0], "group": np.where(X[:, 1] > 0, "a", "b")})
    assert_array_equal(
        fit_and_score(SCORERS[0], api.from_native(frame)), fit_and_score(SCORERS[0], frame)
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_wide_frame_scores_are_independent_of_batch_size(convert):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 20))).add_prefix("x")
    X = X.mask(X > 1.5).assign(
        n=rng.integers(9, size=300),
        group=rng.choice(["a", "b", None], 300),
        flag=X.x0 > 0,
        day=pd.date_range("2025", periods=300, tz="CET"),
    )
    model = MassEstimator(random_state=0).fit(convert(X))
    assert_array_equal(model.score_samples(convert(X[:30])), model.score_samples(convert(X))[:30])
    with pytest.raises(ValueError, match="'x7' contains infinity"):
        model.score_samples(convert(X[:1].assign(x7=np.inf)))
    assert_array_equal(
        model.score_samples(convert(X[:1].assign(x7="many"))),
        model.score_samples(convert(X[:1].assign(x7=np.nan))),
    )


def test_dictionary_of_columns_raises():
    with pytest.raises(TypeError, match="Make a data frame"):
        MassEstimator().fit({"a": [1, 2], "b": np.arange(2)})


@pytest.mark.parametrize(
    "names",
    [
        pd.Index([3, 1, 2, 7]),
        pd.Index([0.25, 0.5, 0.75, np.nan]),
        pd.date_range("2025", periods=4),
        pd.interval_range(0, 4),
        pd.MultiIndex.from_product([["a", "b"], ["min", np.nan]]),
    ],
    ids=["integer", "float", "date", "interval", "multiindex"],
)
def test_non_string_column_names_must_match_the_fit(X, names):
    frame = pd.DataFrame(X, columns=names)
    model = MassEstimator(random_state=0).fit(frame)
    assert_array_equal(model.score_samples(frame.copy()), model.score_samples(X))
    for changed in (frame.iloc[:, ::-1], pd.DataFrame(X), pd.DataFrame(X, columns=list("abcd"))):
        with pytest.raises(ValueError, match="same names, in the same order"):
            model.score_samples(changed)
    with pytest.raises(ValueError, match="same names, in the same order"):
        model.fit(pd.DataFrame(X, columns=list("abcd"))).score_samples(frame)


@pytest.mark.parametrize("dtype", ["float32", "int64", "datetime64[s]", "timedelta64[s]", "object"])
@pytest.mark.parametrize("convert", [np.ma.asarray, list])
def test_masks_are_read_for_every_dtype(X, dtype, convert):
    integers = (100 * X).astype(int)
    masked = np.ma.array(integers.astype(dtype), mask=X > 1)
    expected = fit_and_score(SCORERS[1], np.where(X > 1, np.nan, integers))
    assert_array_equal(fit_and_score(SCORERS[1], convert(masked)), expected)


def test_masked_text_is_missing(X):
    text = np.where(X > 0, "a", "b")
    expected = fit_and_score(SCORERS[1], np.where(X > 1, None, text))
    assert_array_equal(fit_and_score(SCORERS[1], np.ma.array(text, mask=X > 1)), expected)


def test_masked_class_label_raises(X):
    with pytest.raises(ValueError, match="missing label"):
        MassBayes().fit(X, np.ma.array(X[:, 0] > 0, mask=X[:, 1] > 1))


@pytest.mark.parametrize("dtype", [pa.int64(), pa.uint64()])
@pytest.mark.parametrize("first_value", [None, 2**60 + 1])
def test_arrow_integers_above_2_to_53_are_read_as_floats(dtype, first_value):
    integers = [first_value, *(2**60 + 1 + 10**9 * index for index in range(199))]
    table = pa.table({"time": pa.array(integers, dtype), "site": ["a", "b"] * 100})
    frame = pd.DataFrame({"time": np.array(integers, float), "site": ["a", "b"] * 100})
    expected = fit_and_score(SCORERS[1], frame)
    assert_array_equal(fit_and_score(SCORERS[1], table), expected)
    in_pandas = table.to_pandas(types_mapper=pd.ArrowDtype)
    assert_array_equal(fit_and_score(SCORERS[1], in_pandas), expected)


@pytest.mark.parametrize(
    "make_labels",
    [
        lambda values: pd.cut(values, [-9, -1, 1, 9]),
        lambda values: pd.Series(pd.qcut(values, 3)),
        lambda values: pd.period_range("2024-01", periods=2, freq="M")[(values > 0).astype(int)],
    ],
    ids=["cut", "qcut", "period"],
)
def test_class_labels_may_be_intervals_or_periods(X, make_labels):
    y = make_labels(X[:, 0])
    model = MassBayes(random_state=0).partial_fit(X[:300], y[:300]).partial_fit(X[300:], y[300:])
    assert list(model.classes_) == sorted(set(y))
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize(
    ("categories", "later_values"),
    [
        (pd.to_timedelta(["1h", "36h"]), pd.to_timedelta(["1h", "36h"])),
        ([0.1, 0.7], np.array([0.1, 0.7], np.float32)),
        ([True, False], ["True", "False"]),
        ([1, 2], ["1.0", "2.0"]),
    ],
    ids=["timedelta", "float32", "boolean text", "float text"],
)
def test_category_in_another_dtype_is_seen(categories, later_values):
    rows = np.arange(100) % 2
    fitted = pd.DataFrame({"code": pd.Categorical(categories)}).iloc[rows]
    later = pd.DataFrame({"code": later_values}).iloc[rows]
    model = MassEstimator(random_state=0).fit(fitted)
    assert_array_equal(model.score_samples(later), model.score_samples(fitted))
    assert model.partial_fit(later)._schema.category_counts[0].tolist() == [100, 100]
