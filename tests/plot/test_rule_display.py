import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from massest.plot import RuleDisplay
from massest.rules import RuleMiner

BASKETS = [["tea", r"$\nonsense$"], ["tea", r"$\nonsense$", "jam"], ["tea"], ["jam", "bun"]]


def test_scatter_has_one_marker_per_rule_with_the_best_last():
    pipeline = make_pipeline(RuleMiner()).fit(BASKETS)
    dots = RuleDisplay.from_estimator(pipeline, by="jaccard").scatter_
    table = pipeline[0].top_rules(None, by="jaccard")[::-1]
    assert_allclose(dots.get_offsets(), table[["support", "confidence"]])
    assert_allclose(dots.get_array(), table["jaccard"])


def test_graph_has_each_item_once_as_plain_text():
    miner = RuleMiner().fit(BASKETS)
    display = RuleDisplay.from_estimator(miner, kind="graph", by="conviction", n=20)
    display.figure_.canvas.draw()
    assert set(display.labels_) == set().union(*BASKETS)
    assert len(display.scatter_.get_offsets()) == len(miner.rules_)
    assert np.isinf(display.scores).any() and np.isfinite(display.scatter_.get_clim()).all()
    assert pdist([label.get_position() for label in display.labels_.values()]).min() > 0.5


@pytest.mark.parametrize(("max_consequent_length", "n_arrows"), [(1, 9), (None, 15)])
def test_graph_has_one_arrow_for_each_consequent_item(max_consequent_length, n_arrows):
    items = [("tea", "green"), ("jam", "plum"), ("bun", "plain")]
    miner = RuleMiner(max_consequent_length=max_consequent_length).fit([items])
    display = RuleDisplay.from_estimator(miner, kind="graph", n=20)
    assert set(display.labels_) == set(items)
    assert sum(hasattr(text, "arrow_patch") for text in display.ax_.texts) == n_arrows


def test_invalid_rule_count_raises():
    with pytest.raises(NotFittedError):
        RuleDisplay.from_estimator(RuleMiner())
    with pytest.raises(ValueError, match="no rules to draw"):
        RuleDisplay.from_estimator(RuleMiner(1.0).fit(BASKETS))
    with pytest.raises(ValueError, match="at most n=100"):
        RuleDisplay.from_estimator(RuleMiner().fit([range(7)]), kind="graph", n=200)
