"""Display classes in the style of scikit-learn. They import matplotlib on first use."""

from massest.plot._cluster_scales import ClusterScalesDisplay
from massest.plot._explanation import ExplanationDisplay
from massest.plot._mass import MassDisplay
from massest.plot._measure_correlation import MeasureCorrelationDisplay
from massest.plot._rate_of_change import RateOfChangeDisplay
from massest.plot._rules import RuleDisplay
from massest.plot._scores import ScoreDisplay

__all__ = [
    "ClusterScalesDisplay",
    "ExplanationDisplay",
    "MassDisplay",
    "MeasureCorrelationDisplay",
    "RateOfChangeDisplay",
    "RuleDisplay",
    "ScoreDisplay",
]
