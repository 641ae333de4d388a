"""Converters for ``DEMassDensity``."""

import numpy as np

from massest._migrations._migration import FORMAT_1_TO_2
from massest._utils._serialization import COMPONENT_KEY, State

# The fraction of a column's range by which generated samples may exceed the observed extremes.
_RANGE_MARGIN = 0.1
_MAX_DECIMALS = 6
_MAX_EXACT_INTEGER = 2**52
_N_SUPPORT_FIELDS = 5

FORMAT_1_TO_2.rename("adaptive density", heaps="point_masses")


@FORMAT_1_TO_2.register("normal scores")
def _convert_marginal_transform(transform: State) -> State:
    """Add a rate of 0 for both tails of each feature, which selects the tails of format 1."""
    return transform | {"rates": np.zeros((len(transform["knots"]), 2))}


@FORMAT_1_TO_2.register("DEMassDensity")
def _convert_density(state: State) -> State:
    """Restrict generated samples to the range and the decimal grid of the stored rows."""
    columns = state.get("_columns")
    if not columns:
        return state
    del columns["is_whole"], columns["is_flag"]
    stored_columns = state["_sample"]["values"].T[columns["varying"]]
    supports = [_compute_support(column[~np.isnan(column)]) for column in stored_columns]
    columns["support"] = {
        COMPONENT_KEY: "support",
        "rules": np.reshape(supports, (-1, _N_SUPPORT_FIELDS)),
        "masses": np.empty((len(stored_columns), 0)),
    }
    columns["pools"] = {}
    return state


@np.errstate(over="ignore")
def _compute_support(values: np.ndarray) -> list[float]:
    """Return ``[low, high, scale, stride, base]`` for the non-missing ``values`` of a column.

    The column holds values in ``[low, high]``. If ``stride`` is not 0, they are also of the form
    ``(base + k * stride) / scale`` for integers k. An extreme that occurs more than once is a
    bound. Any other is extended by a margin, but not across 0.
    """
    if not len(values):
        return [-np.inf, np.inf, 1, 0, 0]
    extremes = np.array([values.min(), values.max()])
    is_unique = np.count_nonzero(values == extremes[:, None], axis=1) == 1
    margins = np.where(is_unique, _RANGE_MARGIN * extremes[1] - _RANGE_MARGIN * extremes[0], 0)
    extends_toward_zero = [extremes[0] >= 0, extremes[1] <= 0]
    margins = np.where(extends_toward_zero, np.minimum(margins, abs(extremes) / 2), margins)
    scale, stride = _find_decimal_grid(values)
    if not stride:
        return [*np.nan_to_num(extremes + margins * [-1, 1]), 1, 0, 0]
    scaled_bounds = np.round(extremes * scale) + margins * scale // stride * stride * [-1, 1]
    return [*scaled_bounds / scale, scale, stride, scaled_bounds[0]]


def _find_decimal_grid(values: np.ndarray) -> tuple[float, float]:
    """Return the smallest power of 10 that scales ``values`` to integers, and their stride.

    The stride is the greatest common divisor of the integers' differences. Return ``(1, 0)`` if
    there is no such power.
    """
    for scale in 10.0 ** np.arange(_MAX_DECIMALS + 1):
        integers = np.round(values * scale)
        if (integers / scale == values).all() and np.abs(integers).max() < _MAX_EXACT_INTEGER:
            return scale, np.gcd.reduce((integers - integers[0]).astype(np.int64))
    return 1, 0
