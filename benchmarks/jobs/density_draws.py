"""Realism of the samples from DEMassDensity, measured by a classifier two-sample test."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import ndtr, ndtri
from sklearn.model_selection import StratifiedKFold, cross_val_score

from benchmarks.datasets import load_frames
from benchmarks.report import Table
from massest import DEMassDensity


def sample_gaussian_copula(train: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    """Sample each column's empirical quantiles, at ranks with the training rank correlations."""
    rng = np.random.default_rng(0)
    shuffled = train.sample(frac=1, random_state=0).reset_index(drop=True)
    # Sorting a shuffled column breaks its ties at random, and puts missing values last.
    sorted_columns = {
        name: shuffled[name].sample(frac=1, random_state=rng).sort_values(kind="stable")
        for name in train
    }
    ranks = np.column_stack([np.argsort(column.index) for column in sorted_columns.values()])
    correlations = np.corrcoef(ndtri((ranks + 0.5) / len(train)), rowvar=False)
    scores = rng.multivariate_normal(np.zeros(len(correlations)), correlations, n_rows)
    positions = (ndtr(scores) * len(train)).astype(int).clip(max=len(train) - 1)
    return pd.DataFrame(
        {
            name: column.array[positions[:, index]]
            for index, (name, column) in enumerate(sorted_columns.items())
        }
    )


def compute_detection_score(real: pd.DataFrame, generated: pd.DataFrame) -> float:
    """Return the 3-fold ROC-AUC with which LightGBM separates real from generated rows."""
    rows = pd.concat([real, generated], ignore_index=True)
    is_real = np.arange(len(rows)) < len(real)
    classifier = LGBMClassifier(n_jobs=1, random_state=0, verbose=-1)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return cross_val_score(classifier, rows, is_real, cv=folds, scoring="roc_auc").mean()


def compute_copy_percentage(train: pd.DataFrame, rows: pd.DataFrame) -> float:
    """Return the percentage of ``rows`` that equal a row of ``train`` in every column."""
    return 100 * len(rows.merge(train.drop_duplicates())) / len(rows)


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the table of detection scores and of copied rows."""
    table = Table(
        "The models learn every other row of each table, with all columns and missing values. The "
        "detection score is the three-fold ROC-AUC with which LightGBM tells draws from the other "
        "rows; 0.5 is best. The last two columns are the percentages of DEMassDensity's draws, and "
        "of the held-out real rows, that equal a training row.",
        ["table", "columns", "DEMassDensity", "Gaussian copula", "copies, %", "held-out, %"],
    )
    results = []
    for name, frame in load_frames(data_directory).items():
        train = frame.iloc[::2]
        test = frame.iloc[1::2]
        draws = DEMassDensity(random_state=0).fit(train).sample(len(test), random_state=0)
        results.append(
            [
                compute_detection_score(test, draws),
                compute_detection_score(test, sample_gaussian_copula(train, len(test))),
                compute_copy_percentage(train, draws),
                compute_copy_percentage(train, test),
            ]
        )
        table.add_row(name, frame.shape[1], *results[-1])
    table.add_row("mean", "", *np.mean(results, axis=0))
    yield table
