"""Convert format 2's test of each feature on its own to a marginal distribution."""

import numpy as np

from massest._migrations._format2._scorer._layout import (
    CATEGORY_DTYPE,
    DISTRIBUTION_DTYPE,
    FIRST_VALUE_STATE,
    MISSING_STATE,
    OTHER_STATE,
    Distribution,
    make_states,
    make_term,
)
from massest._migrations._format2._scorer._odds import (
    PENALTY_KNEE,
    SIDES,
    OddsScale,
    compute_tail_positions,
)
from massest._migrations._format2._scorer._symlog import invert_symlog, symlog

EXTREME_RANGE = 20  # In format 3, an extreme value is uniform over this many symlog units.
_MISSING_WEIGHT = 2  # Format 2 multiplied the surprisal of a missing value by this.
_MIN_FRACTION = 1e-9
# A factor below 1 keeps the expected range non-negative. This one leaves the odds as they are.
_BOUNDED_FACTOR = 0.999


def convert_numeric_marginal(
    feature: int, stats: np.void, bin_values: np.ndarray, threshold: float, scale: OddsScale
) -> Distribution:
    """Convert the tails to a density with an "extreme" rate, and the point masses to states."""
    record, extreme_rate = _make_marginal_record(feature, stats, threshold, scale)
    is_mass = ~np.isnan(stats["point_masses"])
    masses = stats["point_masses"][is_mass]
    missing_fraction, missing_rate = _convert_missing_surprisal(stats, threshold, scale)
    fractions = [
        missing_fraction,
        record["continuous_fraction"],
        *np.maximum(stats["point_mass_fractions"][is_mass], _MIN_FRACTION),
    ]
    bin_states = np.where(np.isnan(bin_values), MISSING_STATE, OTHER_STATE)
    for state, mass in enumerate(masses, FIRST_VALUE_STATE):
        bin_states[round_to_zero(bin_values, stats) == mass] = state
    rates = {"extreme": extreme_rate, "missing": missing_rate}
    return Distribution(record, make_states(masses, np.array(fractions)), bin_states, rates)


def convert_categorical_marginal(
    feature: int,
    stats: np.void,
    surprisals: np.ndarray,
    counts: np.ndarray | None,
    threshold: float,
    scale: OddsScale,
) -> Distribution:
    """Convert the ``surprisals`` of each code, and of an unseen one, to "extreme" odds.

    Format 3 tests only the categories in the "other" state, so those that fail get no state.
    ``counts`` is None for a weekday.
    """
    record, _ = _make_marginal_record(feature, stats, threshold, scale)
    record["is_numeric"] = False
    frequencies = np.exp(-surprisals[:-1]) if counts is None else counts
    probabilities = np.append(frequencies, 0) / max(frequencies.sum(), 1) + _MIN_FRACTION
    categories = np.zeros(len(surprisals), CATEGORY_DTYPE)
    categories["probability"] = probabilities
    categories["novelty"] = probabilities * scale.compute_odds(surprisals - threshold)

    codes = np.flatnonzero(surprisals[:-1] <= threshold)
    bin_states = np.append(MISSING_STATE, np.full(len(surprisals), OTHER_STATE))
    bin_states[1 + codes] = FIRST_VALUE_STATE + np.arange(len(codes))
    missing_fraction, missing_rate = _convert_missing_surprisal(stats, threshold, scale)
    fractions = np.bincount(bin_states, np.append(missing_fraction, probabilities))
    rates = {"extreme": 1.0, "missing": missing_rate}
    states = make_states(codes, fractions)
    return Distribution(record, states, bin_states, rates, categories=categories)


def round_to_zero(values: np.ndarray, stats: np.void) -> np.ndarray:
    """Replace the values that format 2 read as a rounding error of 0."""
    return np.where(np.abs(values) <= stats["zero_tolerance"], 0, values)


def _make_marginal_record(
    feature: int, stats: np.void, threshold: float, scale: OddsScale
) -> tuple[np.ndarray, float]:
    """Return a distribution record with the feature's tails, and their "extreme" rate."""
    has_tails = stats["inverse_scale"] > 0
    inverse_scale = stats["inverse_scale"] if has_tails else 1
    origin = stats["origin"] if has_tails else stats["median"]
    quantiles = np.array([stats["p05"], stats["median"], stats["p95"]])
    positions = symlog((quantiles - origin) * inverse_scale)
    density, numerator = _convert_tails(stats, positions, threshold, scale)
    continuous_fraction = np.exp(-stats["continuous_surprisal"])
    record = np.zeros((), DISTRIBUTION_DTYPE)
    record["feature"] = feature
    record["is_numeric"] = True
    record["predictors"] = -1
    record["continuous_fraction"] = continuous_fraction
    record["resolution"] = stats["resolution"]
    record["off_grid_fraction"] = 1
    is_bounded = stats["minimum"] >= 0 and not (stats["point_masses"] < 0).any()
    record["negative_factor"] = _BOUNDED_FACTOR if is_bounded else 1
    record["marginal_term"] = record["target_term"] = make_term(feature, origin, inverse_scale)
    record["marginal_density"] = record["residual_density"] = density
    record["linear_range"] = -np.inf, np.inf
    return record, EXTREME_RANGE * continuous_fraction * numerator if has_tails else 0.0


def _convert_tails(
    stats: np.void, quantiles: np.ndarray, threshold: float, scale: OddsScale
) -> tuple[np.ndarray, float]:
    """Return the density on the symlog scale and its numerator, as ``make_density`` does.

    ``quantiles`` has the symlog positions of the 5%, 50% and 95% points.

    Format 3 multiplies the odds by the distance from the origin over that from the median, if that
    is over 1. Each tail is widened to cancel this factor at its onset.
    """
    onsets = compute_tail_positions(stats, threshold - stats["continuous_surprisal"])
    widths = PENALTY_KNEE / stats["tail_rates"]
    median = quantiles[1]
    inner_bounds = _extend_tail_starts(stats["tail_starts"], quantiles[[0, 2]], onsets, widths)
    density, _ = scale.make_density(onsets, widths, inner_bounds, median)
    p10, p50, p90 = invert_symlog(density["knots"][[1, 3, 5]])
    positions = invert_symlog(onsets)
    median_distances = np.maximum(np.abs(positions - p50), max(p90 - p10, _MIN_FRACTION))
    factors = np.maximum(np.maximum(np.abs(positions), 1) / median_distances, 1)
    extensions = widths * (factors ** (1 / scale.exponent) - 1)
    return scale.make_density(
        onsets + SIDES * extensions, widths + extensions, inner_bounds, median
    )


def _extend_tail_starts(
    tail_starts: np.ndarray, targets: np.ndarray, onsets: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Move each tail's start outward to ``targets``, but keep it half a width from its onset.

    The knots are the range that a report expects, and format 1's tails start near the center.
    """
    limits = np.minimum(SIDES * targets, SIDES * onsets - widths / 2)
    return SIDES * np.maximum(SIDES * tail_starts, limits)


def _convert_missing_surprisal(
    stats: np.void, threshold: float, scale: OddsScale
) -> tuple[float, float]:
    """Return the fraction of missing values, and the rate for odds ``rate / (fraction - rate)``."""
    surprisal = stats["missing_surprisal"]
    if not surprisal:  # Format 1 and the features that are derived from dates have no such test.
        return _MIN_FRACTION, 0.0
    fraction = np.exp(-surprisal / _MISSING_WEIGHT)
    odds = scale.compute_odds(surprisal - threshold)
    return fraction, fraction * odds / (1 + odds)
