"""The marginal surprisal of a value: -log of its tail probability within its feature."""

from typing import Any

import numpy as np

from massest._preprocessing._categories import compute_category_surprisal
from massest._preprocessing._symlog import approximate_symlog
from massest._preprocessing._tails import (
    compute_tail_surprisal,
    get_tail_parameters,
)
from massest._utils._jit import internal_kernel, kernel


def compute_marginal_surprisal(
    X: np.ndarray, feature_stats: np.ndarray, category_counts: dict[int, np.ndarray]
) -> np.ndarray:
    """Compute the surprisal of each value within its feature, in nats.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
    feature_stats : ndarray of shape (n_features,), with ``FEATURE_STATS_FIELDS``
    category_counts : dict of int to ndarray
        The count of each code, for each categorical feature.

    Returns
    -------
    surprisal : ndarray of shape (n_features, n_samples), dtype=float32
    """
    surprisal = np.zeros(X.shape[::-1], np.float32)
    for feature, values in enumerate(np.array(X.T, order="C")):
        stats = feature_stats[feature]
        if feature in category_counts:
            is_missing = np.isnan(values)
            codes = np.where(is_missing, 0, values).astype(np.intp)
            observed_surprisal = compute_category_surprisal(category_counts[feature])[codes]
            surprisal[feature] = np.where(
                is_missing, stats["missing_surprisal"], observed_surprisal
            )
        else:
            add_marginal_exceedance(values, stats, np.float32(0), surprisal[feature])
    return surprisal


@kernel(allocates=False)
def add_marginal_exceedance(
    values: np.ndarray, stats: Any, threshold: Any, out: np.ndarray
) -> None:
    """Add ``max(surprisal - threshold, 0)`` of each value of one feature to ``out``.

    The surprisal is 0 for a point mass, ``missing_surprisal`` for NaN, and otherwise
    ``continuous_surprisal`` plus the surprisal in the tail.

    Parameters
    ----------
    values : ndarray of shape (n_values,), dtype=float64
        Only the first ``len(out)`` values are read.
    stats : record with ``FEATURE_STATS_FIELDS``
    threshold : float32
        In nats.
    out : ndarray of shape (n_samples,), dtype=float32
    """
    origin = stats["origin"]
    inverse_scale = stats["inverse_scale"]
    zero_tolerance = stats["zero_tolerance"]
    point_masses = get_point_mass_tuple(stats["point_masses"])
    tail_parameters = get_tail_parameters(stats)
    continuous_surprisal = np.float32(stats["continuous_surprisal"])
    missing_surprisal = np.float32(stats["missing_surprisal"])
    zero_surprisal = np.float32(stats["zero_surprisal"])
    negative_surprisal = np.float32(stats["negative_surprisal"])
    for i in range(len(out)):
        value = 0.0 if abs(values[i]) <= zero_tolerance else values[i]
        transformed = approximate_symlog((value - origin) * inverse_scale)
        surprisal = continuous_surprisal + compute_tail_surprisal(transformed, tail_parameters)
        sign_surprisal = negative_surprisal if value < 0 else zero_surprisal
        surprisal = max(surprisal, sign_surprisal) if value <= 0 else surprisal
        surprisal = np.float32(0) if is_point_mass(value, point_masses) else surprisal
        surprisal = surprisal if value == value else missing_surprisal
        out[i] += max(surprisal - threshold, np.float32(0))


@internal_kernel
def get_point_mass_tuple(point_masses: np.ndarray) -> tuple[float, float, float]:
    """Copy an array of three point masses to a tuple, which a loop can keep in registers."""
    return point_masses[0], point_masses[1], point_masses[2]


@internal_kernel
def is_point_mass(value: float, point_masses: tuple[float, float, float]) -> bool:
    """Test without branches whether ``value`` equals one of three point masses."""
    return (value == point_masses[0]) | (value == point_masses[1]) | (value == point_masses[2])
