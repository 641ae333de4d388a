"""Imputation from the nearest donors."""

import numpy as np
import pytest

from massest._preprocessing._imputer import impute_missing


@pytest.mark.parametrize(
    ("nearest_values", "mode", "median"),
    [([7, 0, 3], 7, 3), ([0, 7, 3], 0, 3), ([0, 7, 7], 7, 7), ([7, 0, 7], 7, 7)],
)
def test_category_takes_mode_and_number_takes_median(nearest_values, mode, median):
    values = [*nearest_values, 5]
    donors = np.array([[0.1, 0.2, 0.3, 0.4], values, values], np.float32)
    row = np.array([[0], [np.nan], [np.nan]], np.float32)
    impute_missing(row, donors, np.zeros((3, 3), np.float32), categorical_columns=[1])
    assert row.ravel().tolist() == [0, mode, median]
