"""Accuracy and log loss of the Bayes classifiers on real tables."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from benchmarks.datasets import load_classification_suite
from benchmarks.report import Table
from massest import DEMassBayes, MassBayes

MASSEST_MODELS = {
    "MassBayes": MassBayes(random_state=0),
    'partition="grid"': MassBayes("grid", random_state=0),
    "DEMassBayes": DEMassBayes(random_state=0),
}
PEER_MODELS = {"RandomForest": RandomForestClassifier(random_state=0), "GaussianNB": GaussianNB()}


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the tables of accuracy and of log loss."""
    header = ["table", *MASSEST_MODELS, *PEER_MODELS]
    accuracy_table = Table(
        "Accuracy over three shuffled folds, with default parameters. Ours take the raw frame, the "
        "peers its one-hot form.",
        header,
    )
    loss_table = Table("Log loss on the same folds; lower is better.", header)
    results = []
    for name, frame, classes in load_classification_suite(data_directory):
        y = np.unique(classes, return_inverse=True)[1]
        inputs = [frame] * len(MASSEST_MODELS) + [pd.get_dummies(frame).to_numpy(float)] * len(
            PEER_MODELS
        )
        models = zip((MASSEST_MODELS | PEER_MODELS).values(), inputs, strict=True)
        results.append(
            np.transpose([cross_validate_classifier(model, X, y) for model, X in models])
        )
        for table, row in zip((accuracy_table, loss_table), results[-1], strict=True):
            table.add_row(name, *row)
    for table, row in zip((accuracy_table, loss_table), np.mean(results, axis=0), strict=True):
        table.add_row("**mean**", *row)
        yield table


def cross_validate_classifier(model: object, X: object, y: np.ndarray) -> tuple[float, float]:
    """Return the accuracy and the log loss of 3-fold out-of-fold predictions."""
    folds = KFold(3, shuffle=True, random_state=0)
    probabilities = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
    return np.mean(probabilities.argmax(axis=1) == y), log_loss(y, probabilities)
