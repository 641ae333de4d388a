"""Association rules: mine them, rank them by many measures, and prove how a measure behaves."""

from massest.rules._describing._describe import describe
from massest.rules._measures._analysis import analyze
from massest.rules._measures._grids import make_dense_grid, make_sparse_grid
from massest.rules._measures._suggestion import suggest_measures
from massest.rules._measures.catalogue import MEASURES, Measure
from massest.rules._measures.clustering import MeasureClustering
from massest.rules._measures.properties import MeasurePropertyClassifier
from massest.rules._measures.ranking import MeasureRankingTransformer
from massest.rules._measures.report import Analysis, Witness
from massest.rules._mining._features import RuleFeatures
from massest.rules._mining._miner import RuleMiner
from massest.rules._mining._order_lines import make_baskets

__all__ = [
    "MEASURES",
    "Analysis",
    "Measure",
    "MeasureClustering",
    "MeasurePropertyClassifier",
    "MeasureRankingTransformer",
    "RuleFeatures",
    "RuleMiner",
    "Witness",
    "analyze",
    "describe",
    "make_baskets",
    "make_dense_grid",
    "make_sparse_grid",
    "suggest_measures",
]

# Pickles refer to a class by its public path, so that the private modules can be moved.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
