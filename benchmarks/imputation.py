"""The imputation task, its error measure, and the peers of MassImputer."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import KNNImputer

from benchmarks.datasets import load_frames
from massest import MassImputer

N_ROWS = 3000
HIDDEN_FRACTION = 0.1
MAX_RELATIVE_ERROR = 2


def hide_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of frame in which a random HIDDEN_FRACTION of the cells is missing."""
    return frame.mask(np.random.default_rng(0).random(frame.shape) < HIDDEN_FRACTION)


def load_tasks(data_directory: Path) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """Return the first N_ROWS rows of each frame, and a copy with hidden cells, by name."""
    frames = {name: frame.head(N_ROWS) for name, frame in load_frames(data_directory).items()}
    return {name: (frame, hide_cells(frame)) for name, frame in frames.items()}


def is_categorical(column: pd.Series) -> bool:
    """Return whether column has the category dtype."""
    return isinstance(column.dtype, pd.CategoricalDtype)


def impute_with_constants(X: pd.DataFrame) -> pd.DataFrame:
    """Fill each column with its median or its mode."""
    return X.fillna(
        {
            name: column.mode()[0] if is_categorical(column) else column.median()
            for name, column in X.items()
        }
    )


def compute_relative_error(truth: pd.DataFrame, X: pd.DataFrame, filled: pd.DataFrame) -> float:
    """Average over the columns the error on the hidden cells, over that of the median or mode."""
    baseline = impute_with_constants(X)
    ratios = []
    for name, column in truth.items():
        is_hidden = X[name].isna() & column.notna()
        error, baseline_error = (
            (estimates != column if is_categorical(column) else abs(estimates - column))[
                is_hidden
            ].mean()
            for estimates in (filled[name], baseline[name])
        )
        if baseline_error > 0:
            ratios.append(min(error / baseline_error, MAX_RELATIVE_ERROR))
    return float(np.mean(ratios))


def impute_with_massest(X: pd.DataFrame) -> pd.DataFrame:
    """Fit MassImputer on X, and fill X."""
    return MassImputer(random_state=0).fit_transform(X)


def impute_with_neighbors(X: pd.DataFrame) -> pd.DataFrame:
    """Run KNNImputer on standardized numbers and one-hot categories, and decode its result."""
    blocks = [
        pd.get_dummies(column, dtype=float).mask(column.isna(), axis=0).to_numpy()
        if is_categorical(column)
        else ((column - column.mean()) / (column.std() or 1)).to_numpy()[:, None]
        for _, column in X.items()
    ]
    imputed = KNNImputer().fit_transform(np.hstack(blocks))
    boundaries = np.cumsum([block.shape[1] for block in blocks])[:-1]
    filled = X.copy()
    for (name, column), block in zip(X.items(), np.hsplit(imputed, boundaries), strict=True):
        if is_categorical(column):
            filled[name] = pd.Categorical.from_codes(block.argmax(axis=1), dtype=column.dtype)
        else:
            filled[name] = block[:, 0] * (column.std() or 1) + column.mean()
    return filled


def impute_with_missforest(X: pd.DataFrame) -> pd.DataFrame:
    """Run three passes of missForest, with scikit-learn's forests of 50 trees."""
    filled = impute_with_constants(X)
    values = np.column_stack(
        [column.cat.codes if is_categorical(column) else column for _, column in filled.items()]
    ).astype(float)
    is_missing = X.isna().to_numpy()
    for _ in range(3):
        for index in np.argsort(is_missing.sum(axis=0)):
            is_class = is_categorical(X.iloc[:, index])
            forest = (RandomForestClassifier if is_class else RandomForestRegressor)(
                50, random_state=0
            )
            rows = is_missing[:, index]
            predictors = np.delete(values, index, axis=1)
            forest.fit(predictors[~rows], values[~rows, index])
            values[rows, index] = forest.predict(predictors[rows])
    for (name, column), estimates in zip(X.items(), values.T, strict=True):
        if is_categorical(column):
            filled[name] = pd.Categorical.from_codes(estimates.astype(int), dtype=column.dtype)
        else:
            filled[name] = estimates
    return filled
