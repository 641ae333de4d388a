import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from massest.plot import MeasureCorrelationDisplay, RateOfChangeDisplay
from massest.rules import Measure, MeasureClustering, MeasureRankingTransformer, make_sparse_grid

MATHTEXT_MEASURE = Measure("odd", "P(B|A)", name=r"$\nonsense$ for $5")


def fit_pipeline(measures, **parameters):
    scores = MeasureRankingTransformer(measures, "score", **parameters)
    return make_pipeline(scores, MeasureClustering(2)).fit(make_sparse_grid())


def test_curves_are_the_derivatives():
    _, ax = plt.subplots()
    display = RateOfChangeDisplay.from_measure("piatetsky_shapiro", (5, 2, 3, 7), ax=ax)
    x, y = display.lines_["f11"].get_data()
    assert_allclose(y, (3 + 7) * (2 + 7) / (x + 12) ** 2, rtol=1e-5)
    assert display.ax_ is ax and (display.rates["f10"] < 0).all()


@pytest.mark.parametrize("measure", [MATHTEXT_MEASURE, "information_gain"])
def test_curves_with_invalid_mathtext_names_or_no_finite_values_are_drawn(measure):
    display = RateOfChangeDisplay.from_measure(measure, (0, 2, 3, 7))
    display.figure_.canvas.draw()
    assert not display.ax_.title.get_parse_math()


@pytest.mark.parametrize("measure", ["odds_ratio", "conviction", "relative_risk", "lift"])
def test_pole_in_one_curve_does_not_flatten_the_others(measure):
    display = RateOfChangeDisplay.from_measure(measure)
    data_to_axes = display.ax_.transData + display.ax_.transAxes.inverted()
    for line in display.lines_.values():
        assert np.abs(data_to_axes.transform(line.get_xydata())[:, 1] - 0.5).max() > 0.08


def test_rounding_error_is_not_drawn_as_a_rate():
    rates = RateOfChangeDisplay.from_measure("exp(log(support) - log(coverage))").rates
    assert not rates["f00"].any() and rates["f11"].all()


def test_invalid_curve_input_raises():
    with pytest.raises(ValueError, match="no derivative"):
        RateOfChangeDisplay.from_measure("Fisher's exact test")
    with pytest.raises(ValueError, match="f10 is -1"):
        RateOfChangeDisplay.from_measure("lift", (1, -1, 1, 1))


def test_every_panel_has_the_measures_in_the_same_order():
    pipeline = fit_pipeline(["lift", "coverage", MATHTEXT_MEASURE, "fisher", "kappa"])
    display = MeasureCorrelationDisplay.from_estimator(pipeline, properties="unzr")
    display.figure_.canvas.draw()
    order = display.order_
    panel = display.axes_["properties"]
    names = [label.get_text() for label in panel.get_yticklabels()]
    assert names == [display.names[row] for row in order] and MATHTEXT_MEASURE.name in names
    assert_array_equal(display.image_.get_array(), pipeline[-1].correlation_[np.ix_(order, order)])
    assert panel.images[0].get_array()[names.index("Lift")].tolist() == [1, 1, 1, 0.5]
    clusters = display.axes_["clusters"].images[0].get_array()
    assert_array_equal(clusters.ravel(), pipeline[-1].labels_[order])


def test_measures_are_inferred_from_column_names_or_required():
    ranker = MeasureRankingTransformer(["lift", "kappa"], "score").set_output(transform="pandas")
    clustering = MeasureClustering(2).fit(ranker.fit_transform(make_sparse_grid()))
    assert MeasureCorrelationDisplay.from_estimator(clustering).names == ["Lift", "Kappa"]
    for unnamed in (
        fit_pipeline(["lift", "kappa"])[-1],
        fit_pipeline(["lift", "kappa"], consensus=True),
    ):
        with pytest.raises(ValueError, match="Pass measures"):
            MeasureCorrelationDisplay.from_estimator(unnamed)
    with pytest.raises(NotFittedError):
        MeasureCorrelationDisplay.from_estimator(MeasureClustering())
