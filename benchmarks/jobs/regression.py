"""Support vector regression in mass space, by the published protocol."""

from collections.abc import Iterator
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import mean_squared_error
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVR

from benchmarks.report import Table
from massest import MassSpaceTransformer

PUBLISHED_ERRORS = {
    "concrete": (0.57, 0.33),
    "wine_white": (1.36, 1.21),
    "wine_red": (1.62, 1.62),
    "quake": (2.92, 2.86),
}
# Each setting is (gamma, C, epsilon), sorted by gamma.
GRID = list(product(2.0 ** np.arange(-15, 6, 2), (0.1, 1, 10), (0.01, 0.05, 0.1)))
MAX_TUNING_ROWS = 1500


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the measured and the published errors on each regression table."""
    table = Table(
        "Mean squared error × 100 on a held-out third, with columns and target scaled to [0, 1]; "
        "the mean over the splits. The RBF SVR's γ, C and ε are chosen among 99 settings on a "
        "validation part of the training rows. A default random forest is shown for scale. Where "
        "it wins, it gains from cuts that see the target, which mass space does not.",
        ["table", "splits", "SVR, raw", "published", "SVR, mass space", "published", "forest"],
    )
    for name, (published_raw, published_mass) in PUBLISHED_ERRORS.items():
        frame = pd.read_csv(data_directory / "regression" / f"{name}.csv.gz")
        y = minmax_scale(frame.pop("target"))
        X = minmax_scale(frame)
        seeds = range(10 if name == "concrete" else 2)
        raw_error, mass_error, forest_error = 100 * np.mean(
            [compute_test_errors(X, y, seed) for seed in seeds], axis=0
        )
        table.add_row(
            name,
            len(seeds),
            raw_error,
            f"{published_raw}",
            mass_error,
            f"{published_mass}",
            forest_error,
        )
    yield table


def compute_test_errors(X: np.ndarray, y: np.ndarray, seed: int) -> list[float]:
    """Return the test MSE of SVR on X, SVR in mass space, and a random forest, for one split."""
    train_indices, test_indices = train_test_split(
        np.arange(len(y)), test_size=1 / 3, random_state=seed
    )
    X_mass = MassSpaceTransformer(random_state=seed).fit(X[train_indices]).transform(X)
    forest = RandomForestRegressor(random_state=seed).fit(X[train_indices], y[train_indices])
    svr_errors = [
        compute_tuned_svr_error(features, y, train_indices, test_indices)
        for features in (X, X_mass)
    ]
    return [*svr_errors, mean_squared_error(y[test_indices], forest.predict(X[test_indices]))]


def compute_tuned_svr_error(
    X: np.ndarray, y: np.ndarray, train_indices: np.ndarray, test_indices: np.ndarray
) -> float:
    """Select an RBF SVR from GRID on a validation split, refit it, and return its test MSE."""
    # Precompute the distances, which all settings share.
    squared_distances = euclidean_distances(X, squared=True)

    def iterate_errors(
        settings: list, fit_indices: np.ndarray, evaluation_indices: np.ndarray
    ) -> Iterator[float]:
        """Yield the MSE on evaluation_indices of an SVR fitted with each setting."""
        for gamma, group in groupby(settings, key=lambda setting: setting[0]):
            train_kernel, evaluation_kernel = (
                np.exp(-gamma * squared_distances[np.ix_(rows, fit_indices)])
                for rows in (fit_indices, evaluation_indices)
            )
            for _, C, epsilon in group:
                model = SVR(kernel="precomputed", C=C, epsilon=epsilon)
                model.fit(train_kernel, y[fit_indices])
                yield mean_squared_error(y[evaluation_indices], model.predict(evaluation_kernel))

    n_fit = min(3 * len(train_indices) // 4, MAX_TUNING_ROWS)
    validation_errors = list(iterate_errors(GRID, train_indices[:n_fit], train_indices[n_fit:]))
    best_setting = GRID[np.argmin(validation_errors)]
    return next(iterate_errors([best_setting], train_indices, test_indices))
