import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from massest import DEMassDensity, DEMassLOF, MassAnomalyDetector, MassEstimator
from massest.plot import ExplanationDisplay, MassDisplay, ScoreDisplay

X = np.random.default_rng(0).normal(size=(600, 3))
X[7, 1] = 9
INVALID_MATHTEXT = r"$\nonsense$ for $5"
FRAME = pd.DataFrame(
    X, columns=["a", INVALID_MATHTEXT, "c"], index=np.arange(600)[::-1] * 2
).assign(
    kind=[INVALID_MATHTEXT, "plain"] * 300,
    c=lambda frame: frame.c.where(frame[INVALID_MATHTEXT] < 9),
)
CONTAINERS = {
    "array": X,
    "lists": X.tolist(),
    "sparse": sparse.csr_array(X),
    "unnamed": pd.DataFrame(X),
    "pandas": FRAME,
    "polars": pl.from_pandas(FRAME),
    "objects": FRAME.to_numpy(),
}
parametrize_containers = pytest.mark.parametrize("table", CONTAINERS.values(), ids=CONTAINERS)


@parametrize_containers
def test_contours_slice_through_highest_scoring_row(table):
    model = MassEstimator(random_state=0).fit(table)
    display = MassDisplay.from_estimator(model, table, [1, 0], grid_resolution=9)
    display.figure_.draw_without_rendering()
    rows = (
        pd.DataFrame(X)
        if display.names[0] != INVALID_MATHTEXT and np.shape(table)[1] == 3
        else FRAME
    )
    query_row = rows.iloc[[model.score_samples(table).argmax()]].copy()
    query_row.iloc[0, :2] = display.grid[1][4], display.grid[0][3]
    expected = model.score_samples(
        query_row if display.names[0] == INVALID_MATHTEXT else query_row.to_numpy()
    )
    assert display.values[4, 3] == expected[0] > 0


def test_density_curve_limits_exclude_sentinel():
    column = pd.DataFrame({INVALID_MATHTEXT: np.append(X[:, 0], 1e12)})
    display = MassDisplay.from_estimator(
        DEMassDensity(random_state=0).fit(column), column, INVALID_MATHTEXT
    )
    display.figure_.draw_without_rendering()
    grid, heights = display.surface_.get_data()
    assert grid[-1] < 5
    assert heights.sum() * (grid[1] - grid[0]) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("features", "message"),
    [(None, "one column"), ([0, "a"], "different"), ("z", "no column"), ("kind", "numbers")],
)
def test_invalid_features_raise(features, message):
    with pytest.raises(ValueError, match=message):
        MassDisplay.from_estimator(MassEstimator().fit(FRAME), FRAME, features)


def test_flagged_rows_match_predict():
    pipeline = make_pipeline(StandardScaler(), MassAnomalyDetector(random_state=0)).fit(X)
    display = ScoreDisplay.from_estimator(pipeline, X)
    flagged = pipeline.score_samples(X)[pipeline.predict(X) == -1]
    assert_array_equal(display.flagged_.get_offsets()[:, 1], np.sort(flagged))
    assert len(display.normal_.get_offsets()) == len(X) - len(flagged)
    assert display.line_.get_ydata()[0] == pipeline[-1].offset_


def test_subsampled_plot_keeps_the_lowest_scores():
    display = ScoreDisplay(scores=np.arange(10**5, 0, -1.0), threshold=100.5).plot()
    assert display.flagged_.get_offsets()[:, 1].tolist() == list(range(1, 101))
    assert len(display.normal_.get_offsets()) < 2000


def test_lof_training_scores_are_drawn_without_x():
    model = DEMassLOF().fit(X)
    assert_array_equal(ScoreDisplay.from_estimator(model).scores, model.negative_outlier_factor_)
    with pytest.raises(ValueError, match="leave X out"):
        ScoreDisplay.from_estimator(model, X)
    with pytest.raises(ValueError, match="pass X"):
        ScoreDisplay.from_estimator(MassEstimator().fit(X))
    with pytest.raises(NotFittedError):
        ScoreDisplay.from_estimator(DEMassLOF())


@parametrize_containers
def test_bars_sum_to_score_with_main_contribution_first(table):
    detector = MassAnomalyDetector(random_state=0).fit(table)
    display = ExplanationDisplay.from_estimator(detector, table, max_columns=2)
    display.figure_.draw_without_rendering()
    total = display.bars_.datavalues.sum() + detector.baseline_
    assert_allclose(total, detector.score_samples(table)[7], rtol=1e-5)
    assert display.ax_.get_yticklabels()[0].get_text() in (
        f"{INVALID_MATHTEXT} = 9",
        "x1 = 9",
        "1 = 9",
    )


@pytest.mark.parametrize("table", [FRAME, CONTAINERS["polars"]], ids=["pandas", "polars"])
def test_selected_row_shows_missing_values_and_categories(table):
    detector = MassAnomalyDetector(random_state=0).fit(table)
    labels = ExplanationDisplay.from_estimator(detector, table, row=7 - len(X)).labels
    assert labels[2:] == ["c is missing", "kind = plain"]
