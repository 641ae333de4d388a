"""One small fitted model for each estimator and each type of stored component.

``python -m tests.stored.models`` writes the files that the current format lacks. A written file
never changes, because it represents a model that a user has stored.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import massest
from massest import rules
from massest._partitions._registry import PARTITION_BUILDERS
from massest._utils._serialization import FORMAT

STORED_DIRECTORY = Path(__file__).parent

_rng = np.random.RandomState(0)  # Unlike a Generator, it gives the same numbers in every release.
Y = np.arange(90) % 2
X = _rng.normal(size=(90, 2)) + 8 * Y[:, None]
WIDE = sparse.csr_array(_rng.random((90, 40)) * (_rng.random((90, 40)) < 0.2))
VERY_WIDE = sparse.hstack([WIDE, sparse.csr_array((90, 3000))], format="csr")
FRAME = pd.DataFrame(
    {"x": X[:, 0], "y": np.where(X[:, 1] > 9, np.nan, X[:, 1]), "kind": np.array(["a", "b"])[Y]}
)
DATETIME_FRAME = FRAME.assign(at=pd.date_range("2025-01-01", periods=90, freq="11h"), z=3 * X[:, 0])
# The first row is a flag that is dismissed, and the second a confirmed anomaly.
REVIEWED_FRAME = FRAME.assign(x=np.append(500.0, X[1:, 0]))
REVIEW_LABELS = np.append([0, 1], np.full(88, np.nan))
COUNTS = _rng.randint(1, 99, (20, 4))
BASKETS = [list("abcd"[: 1 + i % 4]) for i in range(20)]
MEASURES = ["lift", "support", rules.Measure("gain", "P(B|A) - P(B|~A)")]
SCORES = COUNTS @ _rng.random((4, 5))

SMALL_ENSEMBLE = {"n_estimators": 4, "random_state": 0}
CASES = {
    **{
        f"mass-{name}": (massest.MassEstimator(name, **SMALL_ENSEMBLE), FRAME)
        for name in PARTITION_BUILDERS
    },
    "mass-space": (massest.MassSpaceTransformer(**SMALL_ENSEMBLE), FRAME),
    "detector": (massest.MassAnomalyDetector(**SMALL_ENSEMBLE), FRAME),
    "detector-dates": (massest.MassAnomalyDetector(**SMALL_ENSEMBLE), DATETIME_FRAME),
    "detector-novelty": (massest.MassAnomalyDetector(novelty=True, random_state=0), FRAME),
    "semi-supervised": (massest.SemiSupervisedMassDetector(random_state=0), REVIEWED_FRAME),
    "stream": (massest.StreamingMassDetector(window_size=32, **SMALL_ENSEMBLE), FRAME),
    "density": (massest.DEMassDensity(**SMALL_ENSEMBLE), FRAME),
    "density-dates": (massest.DEMassDensity(**SMALL_ENSEMBLE), DATETIME_FRAME),
    "density-demass": (massest.DEMassDensity("demass", **SMALL_ENSEMBLE), FRAME),
    "linearn": (massest.LiNearN(**SMALL_ENSEMBLE), FRAME),
    "lof": (massest.DEMassLOF(5, novelty=True), X),
    "lof-wide": (massest.DEMassLOF(5, novelty=True), WIDE.toarray()),
    "lof-sparse": (massest.DEMassLOF(5, novelty=True), WIDE),
    "lof-demass": (massest.DEMassLOF(5, algorithm="demass", novelty=True, **SMALL_ENSEMBLE), X),
    "lof-foreign": (massest.DEMassLOF(5, metric="canberra", novelty=True), X),
    "dbscan": (massest.DEMassDBSCAN(), X),
    "dbscan-eps": (massest.DEMassDBSCAN(0.8), X),
    "dbscan-demass": (massest.DEMassDBSCAN(algorithm="demass", **SMALL_ENSEMBLE), X),
    "dbscan-foreign": (massest.DEMassDBSCAN(0.3, metric="canberra"), X),
    "clusterer": (massest.MassClusterer(**SMALL_ENSEMBLE), FRAME),
    "masster": (massest.MassTER(**SMALL_ENSEMBLE), FRAME),
    "linearn-cluster": (massest.LiNearNCluster(**SMALL_ENSEMBLE), FRAME),
    "mbscan": (massest.MBSCAN(**SMALL_ENSEMBLE), FRAME),
    "mass-bayes": (massest.MassBayes(**SMALL_ENSEMBLE), FRAME),
    "demass-bayes": (massest.DEMassBayes(**SMALL_ENSEMBLE), FRAME),
    "demass-bayes-small": (massest.DEMassBayes(max_samples=16, **SMALL_ENSEMBLE), FRAME),
    "mass-bayes-folded": (massest.MassBayes(**SMALL_ENSEMBLE), VERY_WIDE),
    "mass-bayes-partial": (massest.MassBayes(**SMALL_ENSEMBLE), VERY_WIDE),
    "imputer": (massest.MassImputer(**SMALL_ENSEMBLE), DATETIME_FRAME[["x", "y", "z"]]),
    "dissimilarity": (massest.MassDissimilarity(**SMALL_ENSEMBLE), FRAME),
    "retriever": (massest.MassRetriever(**SMALL_ENSEMBLE), FRAME),
    "miner": (rules.RuleMiner(min_support=0.2), BASKETS),
    "miner-itemsets": (rules.RuleMiner(min_support=0.2, max_consequent_length=None), BASKETS),
    "miner-cases": (rules.RuleMiner(0.2, consequents="kind", min_improvement=0), FRAME),
    "rule-features": (rules.RuleFeatures(5), FRAME),
    "ranking": (rules.MeasureRankingTransformer(MEASURES), COUNTS),
    "measure-clustering": (rules.MeasureClustering(2), SCORES),
    "measure-properties": (rules.MeasurePropertyClassifier(), MEASURES[:2]),
}
METHODS = (
    "score_samples", "predict", "predict_proba", "transform", "explain", "tail_probability",
    "relevance", "score_and_learn",
)  # fmt: skip


def compute_outputs(model, rows):
    """Return the output of each method in METHODS on the first rows, and ``labels_``, as lists."""
    outputs = {name: getattr(model, name)(rows[:8]) for name in METHODS if hasattr(model, name)}
    if isinstance(model, rules.RuleMiner):
        outputs["transform"] = outputs["transform"][["f11", "f10", "f01", "f00"]]
    if isinstance(model, rules.RuleFeatures):
        outputs["transform"] = outputs["transform"].toarray()
    outputs["labels_"] = getattr(model, "labels_", [])
    return {name: np.asarray(value).tolist() for name, value in outputs.items()}


def write_missing_models():
    """Store the pickle and the outputs of each case that has no file in the current format."""
    for name, (model, rows) in CASES.items():
        path = STORED_DIRECTORY / f"format{FORMAT}" / f"{name}.pickle.gz"
        if not path.exists():
            y = REVIEW_LABELS if name == "semi-supervised" else Y if "bayes" in name else None
            if name.endswith("-partial"):  # Only then does a pickle hold the sample.
                model.partial_fit(rows, y, classes=np.unique(y))
            else:
                model.fit(rows, y)
            pickled = pickle.dumps(model)
            path.parent.mkdir(exist_ok=True)
            content = pickle.dumps((pickled, compute_outputs(model, rows)))
            path.write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    write_missing_models()
