"""Exact one-dimensional mass."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d

from massest._partitions._exact_1d import compute_exact_mass
from massest._utils._validation import check_count


def exact_mass(values: Any, level: int = 1, *, at: Any = None) -> np.ndarray:
    """Compute one-dimensional mass exactly.

    A split falls between two adjacent values with a probability in proportion to their spacing. A
    value's mass is the expected number of values that remain on its side after ``level`` splits.

    Parameters
    ----------
    values : array-like of shape (n,)
        Finite numbers, in any order. Ties are allowed; if all are equal, each has mass n.
    level : int, default=1
        Level 1 is concave and takes O(n log n) time. Higher levels show more local detail and
        take O(level · n²) time and O(n²) memory. A side with one distinct value and levels
        remaining scores 0.
    at : array-like of shape (m,), default=None
        Points at which to evaluate the mass, instead of ``values``. Mass is linear between
        values. Outside their range it falls linearly to 0, where the level-1 mass does.

    Returns
    -------
    ndarray of shape (n,) or (m,)
        The masses, in input order.

    See Also
    --------
    MassEstimator : Estimate mass in any number of dimensions, from subsamples.

    References
    ----------
    K. M. Ting, G.-T. Zhou, F. T. Liu and S. C. Tan, "Mass estimation and its applications",
    KDD 2010.

    Examples
    --------
    >>> from massest import exact_mass
    >>> exact_mass([0, 1, 3, 6, 10]).round(2)
    array([3. , 3.3, 3.5, 3.2, 2. ])
    """
    level = check_count(level, "level")
    unique_values, inverse_indices, counts = np.unique(
        _check_vector(values, "values"), return_inverse=True, return_counts=True
    )
    mass = compute_exact_mass(unique_values, counts, level)
    if at is None:
        return mass[inverse_indices]
    return _interpolate_mass(_check_vector(at, "at"), unique_values, counts, mass)


def _interpolate_mass(
    queries: np.ndarray, unique_values: np.ndarray, counts: np.ndarray, mass: np.ndarray
) -> np.ndarray:
    """Interpolate the ``mass`` of ``unique_values`` linearly at ``queries``.

    Outside the data the level-1 mass has the slope ``n / range``. The result falls linearly to 0
    at the two points where that mass does.
    """
    # The outer knots lie up to one range outside the data. Dividing by 4 keeps them finite.
    knots = unique_values / 4
    if len(knots) > 1:
        outer_masses = compute_exact_mass(unique_values, counts, level=1)[[0, -1]]
        lower_margin, upper_margin = outer_masses / counts.sum() * np.ptp(knots)
        knots = np.r_[knots[0] - lower_margin, knots, knots[-1] + upper_margin]
        mass = np.r_[0, mass, 0]
    return np.interp(queries / 4, knots, mass, left=0, right=0)


def _check_vector(values: Any, name: str) -> np.ndarray:
    """Convert the parameter ``name`` to a finite one-dimensional float64 array, or raise."""
    array = check_array(np.atleast_1d(values), ensure_2d=False, dtype=np.float64, input_name=name)
    if array.ndim > 1 and array.shape[1] > 1:
        raise ValueError(f"{name} must be one column; for a table, use MassEstimator.")
    return column_or_1d(array)
