"""Draw rows given fixed values of some columns, by importance sampling."""

import math
from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

_BATCH_SIZE = 8192
# A proposal that cannot fix a number must hit this fraction of the draws that lie nearest to it.
_WINDOW_FRACTION = 0.02
_MIN_EXACT_MATCHES = 8  # A number that one batch has this often must be hit exactly.
# More proposals take longer for a rare condition, and repeat fewer rows.
_MAX_PROPOSED_VALUES = 2**24
_MIN_PROPOSALS_PER_SAMPLE = 20
_MAX_REPEATED_FRACTION = 0.01
# Conditions have no mass if they are expected in fewer training rows than this, and are also this
# much rarer than if they were independent.
_MIN_EXPECTED_ROWS = 0.25
_MIN_LIFT = 0.01


class Proposals(NamedTuple):
    """Drawn rows, in some of which the conditions were fixed.

    Attributes
    ----------
    X : ndarray of shape (n_rows, n_columns)
    likelihood_ratios : ndarray of shape (n_rows,)
        The product of ``p(value | earlier features) / p(value)`` over a row's fixed values.
    is_fixed : ndarray of shape (n_rows,), dtype=bool
        Whether ``fixed_columns`` were fixed in a row, rather than drawn.
    fixed_columns : list of int
    """

    X: np.ndarray
    likelihood_ratios: np.ndarray
    is_fixed: np.ndarray
    fixed_columns: list[int]


def draw_conditional_rows(
    propose_rows: Callable[[int, dict[int, float]], Proposals],
    conditions: dict[int, float],
    exact_columns: Container[int],
    n_samples: int,
    n_training_rows: int,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """Draw ``n_samples`` rows that have the values of ``conditions``; None if those have no mass.

    A proposal's weight ``w`` estimates the probability of the conditions given the rest of it.
    Priority sampling keeps the rows with the largest ``w / uniform``. Once the least of those
    priorities exceeds every weight, that is exactly rejection sampling. If the limit on proposals
    comes first, a row with a greater weight is repeated in proportion. ``exact_columns`` are
    the categorical columns, in which no other value is near to the condition.
    """
    pilot = propose_rows(_BATCH_SIZE, {}).X
    windows = {
        column: _Window.fit(pilot[:, column], value, column in exact_columns)
        for column, value in conditions.items()
    }
    max_proposals = max(
        _MAX_PROPOSED_VALUES // pilot.shape[1], _MIN_PROPOSALS_PER_SAMPLE * n_samples
    )
    batch_size = max(_BATCH_SIZE, n_samples)
    X = pilot[:0]
    weights = np.empty(0)
    priorities = np.empty(0)
    threshold = 0.0
    total_weight = 0.0
    n_proposals = 0
    while n_proposals < max_proposals:
        proposals = propose_rows(batch_size, conditions)
        new_weights = _compute_weights(proposals, windows)
        n_proposals += batch_size
        total_weight += new_weights.sum()
        new_priorities = new_weights / (1 - rng.random(batch_size))
        is_candidate = new_priorities > threshold
        priorities = np.append(priorities, new_priorities[is_candidate])
        order = np.argsort(-priorities)
        if len(order) > n_samples:
            threshold = priorities[order[n_samples]]
        kept = order[:n_samples]
        priorities = priorities[kept]
        weights = np.append(weights, new_weights[is_candidate])[kept]
        X = np.vstack([X, proposals.X[is_candidate]])[kept]
        excess_weight = np.maximum(weights - threshold, 0).sum()
        if threshold and excess_weight <= _MAX_REPEATED_FRACTION * n_samples * threshold:
            break

    independent_probability = math.prod(window.probability for window in windows.values())
    min_probability = min(_MIN_EXPECTED_ROWS / n_training_rows, _MIN_LIFT * independent_probability)
    if total_weight <= min_probability * n_proposals:
        return None
    if n_proposals >= max_proposals:
        X = X[_resample_systematically(np.maximum(weights, threshold), n_samples, rng)]
    X[:, list(conditions)] = list(conditions.values())
    return rng.permutation(X)


class _Window(NamedTuple):
    """The values within ``radius`` of ``value``, and the marginal probability of drawing one."""

    value: float
    radius: float
    probability: float

    @classmethod
    def fit(cls, draws: np.ndarray, value: float, is_exact: bool) -> "_Window":
        """Make the window around ``value`` that holds ``_WINDOW_FRACTION`` of the non-NaN draws.

        The radius is 0 if ``is_exact``, or if at least ``_MIN_EXACT_MATCHES`` draws equal
        ``value``.
        """
        distances = np.abs(draws - value)
        distances = distances[~np.isnan(distances)]
        radius = 0.0
        is_exact |= bool(np.count_nonzero(distances == 0) >= _MIN_EXACT_MATCHES)
        if len(distances) and not is_exact:
            radius = float(np.quantile(distances, _WINDOW_FRACTION, method="lower"))
        n_inside = np.count_nonzero(cls(value, radius, 0).contains(draws))
        return cls(value, radius, max(int(n_inside), 1) / len(draws))

    def contains(self, values: np.ndarray) -> np.ndarray:
        """Tell which values lie in the window. The window of NaN holds the missing values."""
        if np.isnan(self.value):
            return np.isnan(values)
        return np.abs(values - self.value) <= self.radius


def _compute_weights(proposals: Proposals, windows: dict[int, _Window]) -> np.ndarray:
    """Estimate, for each proposal, the probability that all conditioned values are in a window."""
    weights = proposals.likelihood_ratios.copy()
    for column, window in windows.items():
        is_fixed = proposals.is_fixed & (column in proposals.fixed_columns)
        weights *= np.where(is_fixed, window.probability, window.contains(proposals.X[:, column]))
    return weights


def _resample_systematically(
    weights: np.ndarray, n_samples: int, rng: np.random.Generator
) -> np.ndarray:
    """Return ``n_samples`` indices, each repeated in proportion to its weight, to within one."""
    positions = (np.arange(n_samples) + rng.random()) / n_samples * weights.sum()
    return np.searchsorted(np.cumsum(weights)[:-1], positions, side="right")
