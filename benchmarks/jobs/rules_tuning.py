"""Unsupervised selection of MeasureClustering's n_clusters, compared with its default."""

from collections.abc import Iterator
from pathlib import Path

from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from benchmarks.baskets import load_baskets
from benchmarks.report import Table
from massest.rules import (
    MeasureClustering,
    MeasurePropertyClassifier,
    MeasureRankingTransformer,
    RuleMiner,
)

SUPPORTS = {"groceries": 0.002, "mushroom": 0.3, "adult": 0.05}


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the selected n_clusters and the adjusted Rand indices for each basket dataset."""
    table = Table(
        "A 3-fold GridSearchCV selects 2 to 8 groups of the 50 measures, from their scores on "
        "each file's rules. Measures have no true groups, so each result is evaluated by its "
        "adjusted Rand index with their UNZR verdicts.",
        ["baskets", "groups selected", "selected", "default, 3"],
    )
    for name, support in SUPPORTS.items():
        ranker = MeasureRankingTransformer("paper", output="score")
        scores = make_pipeline(RuleMiner(support), ranker).fit_transform(
            load_baskets(data_directory, name)
        )
        measures = ranker.measures_
        verdicts = MeasurePropertyClassifier().fit(measures).predict(measures)
        folds = KFold(3, shuffle=True, random_state=0)
        search = GridSearchCV(MeasureClustering(), {"n_clusters": range(2, 9)}, cv=folds)
        models = search.fit(scores).best_estimator_, MeasureClustering().fit(scores)
        ari_values = (adjusted_rand_score(verdicts, model.labels_) for model in models)
        table.add_row(name, models[0].n_clusters, *ari_values)
    yield table
