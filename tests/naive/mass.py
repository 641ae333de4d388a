"""Slow, literal reference implementations of the mass equations."""

from itertools import pairwise

import numpy as np


def compute_exact_mass(x, values, level):
    """Compute the mass of ``x``, one of ``values``, by recursion over every possible split."""
    if level == 0:
        return len(values)
    mass = 0.0
    for low, high in pairwise(sorted(set(values))):
        same_side = [value for value in values if (value <= low) == (x <= low)]
        split_probability = (high - low) / (max(values) - min(values))
        mass += split_probability * compute_exact_mass(x, same_side, level - 1)
    return mass


def compute_half_space_mass(x, rows, features, work_space, leaf_size):
    """Compute count * 2**depth at the leaf of ``x``; ``work_space`` maps features to ranges."""
    work_space = dict(work_space)
    for depth, feature in enumerate(features):
        if len(rows) <= leaf_size:
            return len(rows) * 2.0**depth
        low, high = work_space[feature]
        midpoint = (low + high) / 2
        goes_right = x[feature] >= np.float32(midpoint)
        rows = rows[(rows[:, feature] >= np.float32(midpoint)) == goes_right]
        work_space[feature] = (midpoint, high) if goes_right else (low, midpoint)
    return len(rows) * 2.0 ** len(features)


def compute_grid_mass(x, rows, work_space, level):
    """Count the rows in the same region as ``x`` of a grid with 2**level bins on each feature."""
    for feature, (low, high) in work_space.items():
        edges = np.linspace(low, high, 2**level + 1)[1:-1].astype(np.float32)
        rows = rows[np.digitize(rows[:, feature], edges) == np.digitize(x[feature], edges)]
    return len(rows)


def compute_isolation_depths(rows, features, fractions):
    """Map each row to its depth in a tree whose splits take the draws in depth-first order."""
    draws = iter(zip(features, fractions, strict=True))

    def grow_subtree(rows, depth):
        if len(rows) == 1:
            return {tuple(rows[0]): depth}
        feature, fraction = next(draws)
        values = rows[:, feature]
        goes_right = values >= np.float32(values.max() - fraction * np.ptp(values))
        left_depths = grow_subtree(rows[~goes_right], depth + 1)
        return left_depths | grow_subtree(rows[goes_right], depth + 1)

    return grow_subtree(rows, 0)


def compute_interval_mass(x, values, level):
    """Compute the exact mass of the value nearest to ``x``, or 0 outside the outer bins."""
    unique_values = sorted(set(values))
    lower_edge = unique_values[0] - (unique_values[1] - unique_values[0]) / 2
    upper_edge = unique_values[-1] + (unique_values[-1] - unique_values[-2]) / 2
    if not lower_edge <= x <= upper_edge:
        return 0.0
    nearest_value = min(unique_values, key=lambda value: abs(value - x))
    return compute_exact_mass(nearest_value, values, level)


def encode_window_path(row, splits):
    """Compute the 16-bit path of a row of values in [0, 1] in one tree of the stream detector."""
    code = 0
    for feature, multiplier, offset in zip(*splits, strict=True):
        goes_right = (int(4096 * row[feature]) * multiplier + offset) % 2**16 >= 2**15
        code = 2 * code + int(goes_right)
    return code


def compute_window_log_mass(path, window_paths, max_depth):
    """Compute the log mass at the first node of ``path`` with at most a tenth of the window."""
    for depth in range(max_depth + 1):
        count = sum(other >> (16 - depth) == path >> (16 - depth) for other in window_paths)
        if count <= len(window_paths) // 10:
            break
    return np.log2(count + 0.5) + depth
