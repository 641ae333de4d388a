"""Partition the values of one feature into the bins of a histogram."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from massest._preprocessing._categories import PSEUDOCOUNT
from massest._utils._serialization import stored
from massest.density._array_utils import find_bin_indices

_MAX_QUANTILE_BINS = 64
_MIN_SAMPLES_PER_BIN = 4
_MIN_REPEATS = 3  # A rarer value gets no bin of its own, so draws do not copy it.
_MAX_REPEATED_VALUES = 192
# A spacing is an empty interval if it is this many times the span of the adjacent distinct values.
_EMPTY_INTERVAL_RATIO = 2
_N_ADJACENT_VALUES = 8
# A repeated value is a likely sentinel if it is this rare, and this fraction of the central range
# from all other values. Its bin is wide, so that it does not have the highest density.
_MAX_SENTINEL_FRACTION = 0.05
_MIN_SENTINEL_DISTANCE = 0.05
_MAX_EMPTY_BIN_COUNT = 0.5


@stored("value bins")
@dataclass(frozen=True)
class ValueBins:
    """Adjacent intervals that cover the support of a feature.

    Attributes
    ----------
    edges : ndarray of shape (n_bins + 1,)
        Ascending.
    point_values : ndarray of shape (n_bins,)
        The category code or repeated number that a bin stands for; NaN for a bin of many values.
    volumes : ndarray of shape (n_bins,)
        The divisor that converts a bin's probability to a density: its width for numbers.
    lattice : tuple of float, or None
        The ``denominator``, ``stride`` and ``offset`` of ``CONSTRAINT_DTYPE``.
    is_categorical : bool
    """

    edges: np.ndarray
    point_values: np.ndarray
    volumes: np.ndarray
    lattice: tuple[float, float, float] | None = None
    is_categorical: bool = False

    @classmethod
    def from_categories(cls, volumes: np.ndarray) -> "ValueBins":
        """Make one bin for each category code. ``volumes`` counts the categories that share it."""
        codes = np.arange(len(volumes) + 1.0)
        return cls(codes - 0.5, codes[:-1], volumes, is_categorical=True)

    @classmethod
    def from_constant(cls, value: float, tolerance: float) -> "ValueBins":
        """Make the single bin of a constant feature, which contributes a factor of 1."""
        return cls(np.array([value - tolerance, value + tolerance]), np.array([value]), np.ones(1))

    @classmethod
    def from_numbers(
        cls,
        values: np.ndarray,
        low: float,
        high: float,
        min_width: float,
        lattice: tuple[float, float, float] | None = None,
    ) -> "ValueBins":
        """Give each often repeated number a bin, and divide the other numbers at quantiles.

        Parameters
        ----------
        values : ndarray of shape (n_samples,)
            Not empty, and without NaN.
        low, high : float
            The bounds of the support.
        min_width : float
            The least width of a repeated number's bin, if there is no lattice.
        lattice : tuple of float, or None
        """
        if lattice:
            values, low, high = (_convert_to_steps(x, lattice) for x in (values, low, high))
        unique_values, counts = np.unique(values, return_counts=True)
        repeated = np.argsort(-counts, kind="stable")[:_MAX_REPEATED_VALUES]
        repeated = np.sort(repeated[counts[repeated] >= _MIN_REPEATS])
        points = unique_values[repeated]
        radii = 0.5 if lattice else _compute_radii(unique_values, counts, min_width)[repeated]
        counts[repeated] = 0
        edges = np.append(
            _find_quantile_edges(unique_values, counts), _find_empty_interval_edges(unique_values)
        )
        if lattice:
            edges = np.append(np.floor(edges) + 0.5, [low - 0.5, high + 0.5])
        else:
            edges = np.append(edges, [low - min_width / 2, high + min_width / 2])
        point_edges = np.column_stack([points - radii, points + radii]).ravel()
        is_outside_points = np.searchsorted(np.sort(point_edges), edges) % 2 == 0
        edges = np.union1d(edges[is_outside_points], point_edges)
        point_values = np.full(len(edges) - 1, np.nan)
        point_values[np.searchsorted(edges[1:-1], points, side="right")] = points
        if lattice:
            edges = _convert_from_steps(edges, lattice)
            point_values = _convert_from_steps(point_values, lattice)
        return cls(edges, point_values, np.diff(edges), lattice)

    @property
    def n_bins(self) -> int:
        return len(self.volumes)

    @property
    def resolution(self) -> float:
        """The distance between adjacent values of the lattice, or 0 if there is none."""
        return self.lattice[1] / self.lattice[0] if self.lattice else 0.0

    @cached_property
    def draw_intervals(self) -> np.ndarray:
        """The start and the width of the interval in which each bin is drawn, as (n_bins, 2)."""
        is_point = ~np.isnan(self.point_values)
        starts = np.where(is_point, self.point_values, self.edges[:-1])
        return np.column_stack([starts, np.where(is_point, 0, self.volumes)])

    def find_indices(self, values: np.ndarray) -> np.ndarray:
        """Return the uint32 index of the nearest bin to each value, and 0 for NaN."""
        indices = np.empty(len(values), np.uint32)
        find_bin_indices(self.edges[:-1], np.ascontiguousarray(values), indices)
        return indices

    def contains(self, values: np.ndarray) -> np.ndarray:
        """Tell which values lie in a bin. The result is False for NaN."""
        return (values >= self.edges[0]) & (values <= self.edges[-1])

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Round values to the lattice, if there is one."""
        if not self.lattice:
            return values
        return _convert_from_steps(_convert_to_steps(values, self.lattice), self.lattice)


def estimate_bin_probabilities(counts: np.ndarray) -> np.ndarray:
    """Normalize bin counts, giving the empty bins the Good-Turing share of the singletons."""
    n_empty = max(np.count_nonzero(counts == 0), 1)
    empty_count = np.clip(np.sum(counts == 1) / n_empty, PSEUDOCOUNT, _MAX_EMPTY_BIN_COUNT)
    counts = np.maximum(counts, empty_count)
    return counts / counts.sum()


def _convert_to_steps(values: Any, lattice: tuple[float, float, float]) -> Any:
    """Return the number of strides from the lattice's offset to the nearest lattice point."""
    denominator, stride, offset = lattice
    return np.rint((values * denominator - offset) / stride)


def _convert_from_steps(steps: np.ndarray, lattice: tuple[float, float, float]) -> np.ndarray:
    """Invert ``_convert_to_steps``."""
    denominator, stride, offset = lattice
    return (offset + stride * steps) / denominator + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def _compute_radii(unique_values: np.ndarray, counts: np.ndarray, min_width: float) -> np.ndarray:
    """Compute half the width that each distinct value's own bin would have.

    The width is the median spacing, except for a sentinel. Bins of adjacent values do not overlap.
    """
    spacings = np.diff(unique_values)
    if not len(spacings):
        return np.array([min_width / 2])
    distances = np.minimum(np.append(np.inf, spacings), np.append(spacings, np.inf))
    radii = np.minimum(max(np.median(spacings), min_width), distances) / 2
    margin = len(unique_values) // 20
    central_range = unique_values[-1 - margin] - unique_values[margin]
    is_sentinel = counts <= _MAX_SENTINEL_FRACTION * counts.sum()
    is_sentinel &= distances > _MIN_SENTINEL_DISTANCE * central_range
    return np.where(is_sentinel, distances / 4, radii)


def _find_quantile_edges(unique_values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return midpoints between distinct values, at quantiles that are closest in the tails.

    The smallest and the largest value are always set apart, as their bins extend to the bounds.
    """
    if len(unique_values) < 2:
        return np.empty(0)
    n_bins = np.clip(counts.sum() // _MIN_SAMPLES_PER_BIN, 1, _MAX_QUANTILE_BINS)
    levels = (1 - np.cos(np.pi * np.arange(1, n_bins) / n_bins)) / 2
    indices = np.searchsorted(np.cumsum(counts), levels * counts.sum())
    indices = np.append(indices, [0, len(counts)]).clip(0, len(counts) - 2)
    return unique_values[indices] / 2 + unique_values[indices + 1] / 2


def _find_empty_interval_edges(unique_values: np.ndarray) -> np.ndarray:
    """Return the edges at which a cluster of distinct values borders on a wide empty interval."""
    spans = unique_values[_N_ADJACENT_VALUES:] - unique_values[:-_N_ADJACENT_VALUES]
    spacings = np.diff(unique_values)
    ends = np.flatnonzero(spacings[_N_ADJACENT_VALUES:] > _EMPTY_INTERVAL_RATIO * spans[:-1])
    starts = 1 + np.flatnonzero(spacings[:-_N_ADJACENT_VALUES] > _EMPTY_INTERVAL_RATIO * spans[1:])
    half_spacings = spans / (2 * _N_ADJACENT_VALUES)
    return np.append(
        unique_values[ends + _N_ADJACENT_VALUES] + half_spacings[ends],
        unique_values[starts] - half_spacings[starts],
    )
