"""The per-feature statistics of format 2, as far as converted detectors use them."""

import math
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

MAX_POINT_MASSES = 3
# Each tail is exponential in ``symlog((value - origin) * scale)``.
TAILS_DTYPE = np.dtype(
    [(name, float) for name in ("origin", "scale", "low", "high", "low_rate", "high_rate")]
)
# Format 2 stores each record as a row of floats, in this order.
FEATURE_STATS_DTYPE = np.dtype(
    [
        ("tails", TAILS_DTYPE),
        ("missing_surprisal", float),
        ("continuous_surprisal", float),
        ("zero_surprisal", float),
        ("negative_surprisal", float),
        ("zero_tolerance", float),
        ("resolution", float),
        ("quantiles", float, 5),
        ("point_masses", float, MAX_POINT_MASSES),
        ("point_mass_fractions", float, MAX_POINT_MASSES),
    ]
)

# Format 2 penalizes an exceedance e by ``log1p(e / _PENALTY_KNEE)``, up to a constant factor.
_PENALTY_KNEE = 5.0
_TAIL_START_SURPRISAL = math.log(5)
# Format 1 let a value exceed its fence by about this many units without a penalty.
FENCE_TOLERANCE = 0.1
# The penalties of the two formats are matched at this many units past the tolerance, where the
# excess of format 1 is about _MATCHED_EXCESS.
_MATCHED_DISTANCE = 1.9
_MATCHED_EXCESS = 1.8

_MAX_SAMPLES = 2048
_QUANTILE_LEVELS = (0.05, 0.5, 0.95)
_MIN_POINT_MASS_COUNT = 8
_MIN_POINT_MASS_FRACTION = 0.03
# A point mass is this many times as frequent as the adjacent values, or else it is an extreme
# that lies this many 90% ranges from the other values.
_MIN_POINT_MASS_RATIO = 3
_MIN_SENTINEL_DISTANCE = 2.0


def flatten_records(records: np.ndarray) -> np.ndarray:
    """Convert records of floats to the float64 rows that format 2 stores."""
    return structured_to_unstructured(records, dtype=np.float64, copy=True)


def convert_excess_to_surprisal(excess: np.ndarray, threshold: float) -> np.ndarray:
    """Return the surprisal at which format 2 gives about the penalty that ``excess`` had.

    It is ``threshold + 5 * log1p(excess)`` for a positive excess, and otherwise 0.
    """
    return np.where(excess > 0, threshold + _PENALTY_KNEE * np.log1p(excess), 0)


@np.errstate(all="ignore")
def convert_fences_to_tails(low: Any, high: Any, unit: Any, threshold: float) -> np.ndarray:
    """Return ``TAILS_DTYPE`` records whose surprisal reaches ``threshold`` at the fences.

    ``low``, ``high`` and ``unit`` are scalars or arrays of shape (n_features,). A feature whose
    ``unit`` is 0 is never penalized.
    """
    half_width = (high - low) / 2 + FENCE_TOLERANCE * unit
    matched_position = np.log1p(_MATCHED_DISTANCE * unit / half_width)
    rate = _PENALTY_KNEE * np.log(1 + _MATCHED_EXCESS) / matched_position
    rate = np.nan_to_num(rate, nan=_PENALTY_KNEE)
    tails = np.empty(np.size(rate), TAILS_DTYPE)
    tails["origin"] = (low + high) / 2
    tails["scale"] = np.where(unit > 0, 1 / half_width, 0)
    tails["high"] = 1 - (threshold - _TAIL_START_SURPRISAL) / rate
    tails["low"] = -tails["high"]
    tails["low_rate"] = rate
    tails["high_rate"] = rate
    return tails


def summarize_features(X: np.ndarray) -> np.ndarray:
    """Return ``FEATURE_STATS_DTYPE`` records with the resolution and quantiles of each column.

    ``report`` derives its expected values from these fields, and scores do not use them. The
    quantiles are the minimum, the 5%, 50% and 95% points and the maximum, without point masses.
    """
    stats = np.zeros(X.shape[1], FEATURE_STATS_DTYPE)
    stats["point_masses"] = np.nan
    for feature_index, column in enumerate(X[:_MAX_SAMPLES].T):
        observed = np.sort(column[~np.isnan(column)])
        values = _remove_point_masses(observed) if len(observed) else np.zeros(1)
        low, median, high = (_get_quantile(values, level) for level in _QUANTILE_LEVELS)
        stats["quantiles"][feature_index] = values[0], low, median, high, values[-1]
        stats["resolution"][feature_index] = _compute_resolution(observed, median)
    return stats


def _compute_resolution(values: np.ndarray, median: float) -> float:
    """Return the smallest difference between values, or a rounding error if all are equal."""
    differences = np.diff(np.unique(values))
    if len(differences):
        return float(differences.min())
    relative_error = 1e-12 if median == np.rint(median) else 1e-6
    return max(abs(median) * relative_error, 1e-100)


def _remove_point_masses(sorted_values: np.ndarray) -> np.ndarray:
    """Drop the point masses from ``sorted_values``, or return them if too few values remain."""
    unique_values, counts = np.unique(sorted_values, return_counts=True)
    if len(unique_values) == 1:
        return sorted_values
    padded_counts = np.pad(counts, 1)
    stands_out = counts > _MIN_POINT_MASS_RATIO * np.maximum(padded_counts[:-2], padded_counts[2:])
    for end in (0, -1):
        other_values = sorted_values[sorted_values != unique_values[end]]
        low = _get_quantile(other_values, _QUANTILE_LEVELS[0])
        high = _get_quantile(other_values, _QUANTILE_LEVELS[-1])
        distance = max(low - unique_values[end], unique_values[end] - high)
        stands_out[end] |= distance > _MIN_SENTINEL_DISTANCE * (high - low) > 0
    min_count = max(_MIN_POINT_MASS_COUNT, _MIN_POINT_MASS_FRACTION * len(sorted_values))
    point_masses = unique_values[stands_out & (counts >= min_count)][:MAX_POINT_MASSES]
    remaining_values = sorted_values[~np.isin(sorted_values, point_masses)]
    if len(point_masses) and len(remaining_values) < _MIN_POINT_MASS_COUNT:
        return point_masses
    return remaining_values


def _get_quantile(sorted_values: np.ndarray, level: float) -> float:
    """Return the order statistic nearest to ``level``, but no extreme of five or more values."""
    last_index = len(sorted_values) - 1
    min_rank = 1 if len(sorted_values) >= 5 else 0
    rank = max(int(min(level, 1 - level) * last_index + 0.5), min_rank)
    return sorted_values[rank if level <= 0.5 else last_index - rank]
