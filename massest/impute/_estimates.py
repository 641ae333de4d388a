"""Summarize the conditional distribution of a missing cell by its mode or its median."""

import numpy as np

from massest._conditional._density import MEDIAN, P03, P10, P25, P75, P90, P97
from massest._conditional._layout import FIRST_VALUE_STATE, OTHER_STATE
from massest._conditional._model import Cells, ConditionalModel, Prediction, Rows
from massest._conditional._terms import invert_terms

_KNOT_LEVELS = {P03: 0.03, P10: 0.1, P25: 0.25, MEDIAN: 0.5, P75: 0.75, P90: 0.9, P97: 0.97}
# The continuous part is represented by this many equally likely quantiles. The number is odd, so
# that one of them is the median.
_N_QUANTILES = 15
_QUANTILE_LEVELS = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES


def estimate_cells(
    model: ConditionalModel, rows: Rows, feature: int, row_indices: np.ndarray
) -> np.ndarray:
    """Return the likeliest category, or the median number, of ``feature`` in each given row.

    The distribution is conditional on the rest of the row, and on the value being observed. The
    result is NaN for a categorical feature that has no frequent category.
    """
    distribution = model.distributions[feature]
    states = model.states[slice(*distribution["states"])]
    cells = Cells(np.full(len(row_indices), feature), row_indices)
    prediction = model.predict(rows, cells, np.tile(np.arange(len(states)), (len(row_indices), 1)))
    probabilities = prediction.ratios * states["fraction"]
    state_values = states["value"][FIRST_VALUE_STATE:]
    state_probabilities = probabilities[:, FIRST_VALUE_STATE:]
    if not distribution["is_numeric"]:
        if not len(state_values):
            return np.full(len(row_indices), np.nan)
        return state_values[state_probabilities.argmax(axis=1)]

    quantiles = _compute_quantiles(distribution, prediction)
    if distribution["is_discrete"] and len(state_values):
        estimates = compute_weighted_medians(state_values[None], state_probabilities)
        # A discrete feature has a location only if a linear relation predicts it closely.
        has_location = ~np.isnan(prediction.locations)
        distances = np.abs(quantiles[has_location, _N_QUANTILES // 2, None] - state_values)
        estimates[has_location] = state_values[distances.argmin(axis=1)]
        return estimates
    if not len(state_values):
        return quantiles[:, _N_QUANTILES // 2]
    values = np.hstack([quantiles, np.tile(state_values, (len(row_indices), 1))])
    quantile_weights = probabilities[:, [OTHER_STATE]].repeat(_N_QUANTILES, axis=1) / _N_QUANTILES
    return compute_weighted_medians(values, np.hstack([quantile_weights, state_probabilities]))


def compute_weighted_medians(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each row, the lowest value at which the cumulative weight reaches one half.

    ``weights`` has shape (n_rows, n_values), and ``values`` broadcasts to it.
    """
    order = np.argsort(values, axis=1, kind="stable")
    cumulative_weights = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    ranks = np.sum(cumulative_weights < cumulative_weights[:, -1:] / 2, axis=1, keepdims=True)
    return np.take_along_axis(np.take_along_axis(values, order, axis=1), ranks, axis=1)[:, 0]


def _compute_quantiles(distribution: np.void, prediction: Prediction) -> np.ndarray:
    """Return the quantiles of each cell's continuous part, as (n_cells, _N_QUANTILES).

    A cell that has no predicted location gets those of the marginal density.
    """
    residuals = _interpolate_knots(distribution["residual_density"])
    term = distribution["target_term"]
    term_values = prediction.locations[:, None] + prediction.scales[:, None] * residuals
    quantiles = invert_terms(term, term_values)
    if distribution["period"] > 0:
        quantiles %= np.rint(distribution["period"] / term["weight"] / term["inverse_scale"])
    marginal = _interpolate_knots(distribution["marginal_density"])
    quantiles[np.isnan(prediction.locations)] = invert_terms(
        distribution["marginal_term"], marginal
    )
    return quantiles


def _interpolate_knots(density: np.void) -> np.ndarray:
    """Return the ``_QUANTILE_LEVELS`` quantiles of a ``DENSITY_DTYPE`` record."""
    return np.interp(
        _QUANTILE_LEVELS, list(_KNOT_LEVELS.values()), density["knots"][list(_KNOT_LEVELS)]
    )
