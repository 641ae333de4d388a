"""The error of MassImputer on real mixed tables, beside KNNImputer and missForest."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.imputation import (
    HIDDEN_FRACTION,
    MAX_RELATIVE_ERROR,
    N_ROWS,
    compute_relative_error,
    impute_with_massest,
    impute_with_missforest,
    impute_with_neighbors,
    load_tasks,
)
from benchmarks.report import Table

IMPUTERS = {
    "MassImputer": impute_with_massest,
    "missForest": impute_with_missforest,
    "KNNImputer": impute_with_neighbors,
}


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the relative error of each imputer on each table."""
    table = Table(
        f"{HIDDEN_FRACTION:.0%} of the cells of the first {N_ROWS:,} rows are hidden. A column's "
        "mean absolute error or error rate is divided by that of its median or mode, capped at "
        f"{MAX_RELATIVE_ERROR}, and averaged over the columns; lower is better. missForest has 50 "
        "trees and three passes. KNNImputer gets standardized numbers and one-hot categories. The "
        "defaults were chosen on the first table and every second one after it.",
        ["table", *IMPUTERS],
    )
    errors = []
    for name, (truth, X) in load_tasks(data_directory).items():
        errors.append([compute_relative_error(truth, X, impute(X)) for impute in IMPUTERS.values()])
        table.add_row(name, *errors[-1])
    table.add_row("mean", *np.mean(errors, axis=0))
    table.add_row("mean of the other five", *np.mean(errors[1::2], axis=0))
    yield table
