"""Detection of data-entry errors that are injected into real mixed-type tables."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score

from benchmarks.datasets import load_frames
from benchmarks.measurement import measure_interleaved_times
from benchmarks.report import Table, format_duration, format_speedup
from massest import MassAnomalyDetector

CORRUPTED_FRACTION = 0.02
SEEDS = range(3)
# A float column with more distinct values than this is treated as a measured amount.
MAX_DISCRETE_VALUES = 20


def inject_errors(
    frame: pd.DataFrame, error_type: str, seed: int
) -> tuple[pd.DataFrame, pd.Series]:
    """Corrupt one value in each of CORRUPTED_FRACTION of the rows.

    error_type is "swap" (another row's value), "unit" (times 10 or 0.1) or "blank" (a missing
    value). Return the corrupted frame, and the name of the corrupted column indexed by row.
    """
    rng = np.random.default_rng(seed)
    if error_type == "swap":
        replacements = frame.apply(lambda column: rng.permutation(column.to_numpy()))
        is_eligible = replacements.notna() & (replacements.astype(object) != frame.astype(object))
    elif error_type == "unit":
        floats = frame.select_dtypes("float")
        amounts = floats.loc[:, floats.nunique() > MAX_DISCRETE_VALUES]
        replacements = amounts * rng.choice([0.1, 10], amounts.shape)
        is_eligible = amounts != 0
    else:
        replacements = frame.loc[:, frame.isna().mean() < 0.001].map(lambda _: None)
        is_eligible = replacements.isna()
    is_candidate = (is_eligible & frame[is_eligible.columns].notna()).stack()
    cells = is_candidate[is_candidate].index
    cells = cells.to_frame(name=["row", "column"]).sample(frac=1, random_state=seed)
    n_corrupted = int(CORRUPTED_FRACTION * len(frame))
    corrupted_columns = cells.drop_duplicates("row")[:n_corrupted].set_index("row")["column"]
    corrupted = frame.copy()
    for row, column in corrupted_columns.items():
        corrupted.at[row, column] = replacements.at[row, column]
    return corrupted, corrupted_columns


def has_amount_column(frame: pd.DataFrame) -> bool:
    """Return whether frame has a float column that can receive a unit error."""
    return (frame.select_dtypes("float").nunique() > MAX_DISCRETE_VALUES).any()


def score_with_isolation_forest(X: pd.DataFrame) -> np.ndarray:
    """Fit IsolationForest on the one-hot encoding of X, and score X."""
    datetime_columns = X.select_dtypes(["datetime", "datetimetz"]).columns
    encoded = X.astype(dict.fromkeys(datetime_columns, "int64"))
    one_hot = pd.get_dummies(encoded, dummy_na=True).to_numpy(np.float32, na_value=np.nan)
    return IsolationForest(random_state=0).fit(one_hot).score_samples(one_hot)


def score_with_massest(X: pd.DataFrame) -> np.ndarray:
    """Fit MassAnomalyDetector on X, and score X."""
    return MassAnomalyDetector(random_state=0).fit(X).score_samples(X)


def evaluate_error_detection(frame: pd.DataFrame, error_type: str, seed: int) -> list[Any]:
    """Inject errors into frame, and measure how well they are detected.

    Return the average precision of massest and of IsolationForest, the fraction of errors
    attributed to the correct column, and the flagged fractions of the corrupted and of the other
    rows.
    """
    X, corrupted_columns = inject_errors(frame, error_type, seed)
    model = MassAnomalyDetector(random_state=seed).fit(X)
    y = X.index.isin(corrupted_columns.index)
    is_flagged = model.predict(X) < 0
    contributions = model.explain(X.loc[corrupted_columns.index])
    is_cause_correct = contributions.idxmin(axis=1) == corrupted_columns
    precisions = [
        average_precision_score(y, -scores)
        for scores in (model.score_samples(X), score_with_isolation_forest(X))
    ]
    return [*precisions, is_cause_correct.mean(), is_flagged[y].mean(), is_flagged[~y].mean()]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the detection metrics for each error type."""
    frames = list(load_frames(data_directory).values())
    times = [
        measure_interleaved_times(
            partial(score_with_massest, X), partial(score_with_isolation_forest, X)
        )
        for X in frames
    ]
    our_time, peer_time = np.mean(times, axis=0)
    table = Table(
        f"One value in {CORRUPTED_FRACTION:.0%} of the rows of {len(frames)} real tables gets "
        "another row's value (swap), is multiplied or divided by ten (unit), or is emptied "
        f"(blank). The corrupted table is fitted and scored, in {format_duration(our_time)} on "
        f"average: {format_speedup(our_time, peer_time)} IsolationForest on its one-hot form. The "
        "other rows have real errors of their own.",
        ["error", "average precision", "IsolationForest's", "column named", "flagged", "others"],
    )
    for error_type in ("swap", "unit", "blank"):
        eligible_frames = [
            frame for frame in frames if error_type != "unit" or has_amount_column(frame)
        ]
        metrics = np.mean(
            [
                evaluate_error_detection(frame, error_type, seed)
                for frame, seed in product(eligible_frames, SEEDS)
            ],
            axis=0,
        )
        table.add_row(
            error_type,
            *(f"{value:.2f}" for value in metrics[:2]),
            *(f"{value:.1%}" for value in metrics[2:]),
        )
    yield table
