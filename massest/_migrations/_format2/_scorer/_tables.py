"""Convert format 2's tables of surprisals to trees of state ratios.

Format 3 gives a present value the odds ``rate / ratio``, and a missing one
``rate / (fraction * ratio - rate)``. The ratios here are those that reproduce given odds, so they
are only proportional to probabilities.
"""

import numpy as np

from massest._migrations._format2._scorer._bins import Binning, FeatureBins
from massest._migrations._format2._scorer._layout import (
    FIRST_VALUE_STATE,
    MISSING_STATE,
    OTHER_STATE,
    Distribution,
    make_states,
)
from massest._migrations._format2._scorer._marginals import round_to_zero
from massest._migrations._format2._scorer._odds import OddsScale

# Format 3 adds 1e-5 to each ratio, so a higher rate allows higher odds. With a much higher one,
# the ratio of a probable error would be too large for its reason to name the predictors.
_INCONSISTENT_RATE = 0.1
_MIN_ODDS = 1e-20  # Keeps a ratio within the range of float32.
_N_DECILE_EDGES = 9  # With fewer edges, format 2 had a level for each frequent value.


def convert_contingency_table(
    marginal: Distribution,
    stats: np.void,
    axes: list[Binning],
    odds: np.ndarray,
    bins: FeatureBins,
) -> Distribution:
    """Convert a table of ``odds`` whose ``axes`` are the predictors and then the target.

    ``marginal`` and ``stats`` describe the target. A target with two levels is missing or present.
    """
    *predictors, target = axes
    record = marginal.record.copy()
    record["predictors"][: len(predictors)] = [binning.feature for binning in predictors]
    tests_presence = target.n_levels == 2
    if tests_presence and record["is_numeric"]:
        values = np.empty(0)
        level_states = np.array([MISSING_STATE, OTHER_STATE])
    elif tests_presence:
        values = np.array([np.nan])
        level_states = np.array([MISSING_STATE, FIRST_VALUE_STATE])
    elif target.is_categorical:
        values = np.arange(target.n_levels - 2, dtype=float)
        code_states = FIRST_VALUE_STATE + np.arange(len(values))
        level_states = np.array([MISSING_STATE, *code_states, OTHER_STATE])
    else:
        record["is_discrete"] = True
        values = _choose_level_values(target.edges, stats)
        level_states = np.append(MISSING_STATE, FIRST_VALUE_STATE + np.arange(len(values)))

    fraction = 1 / target.n_levels
    states = make_states(values, fraction)
    level_odds = np.maximum(odds, _MIN_ODDS).reshape(-1, target.n_levels)
    ratios = np.zeros((len(level_odds), len(states)))
    ratios[:, level_states] = _INCONSISTENT_RATE / level_odds
    rates = {"inconsistent": _INCONSISTENT_RATE}
    if tests_presence:
        ratios[:, MISSING_STATE] += _INCONSISTENT_RATE
        rates["missing"] = _INCONSISTENT_RATE * fraction
    else:
        ratios[:, MISSING_STATE] = 0
    tree = bins.make_ratio_tree(predictors, ratios)
    bin_states = level_states[bins.map_to_levels(target)]
    return Distribution(record, states, bin_states, rates, state_trees=[tree])


def convert_surprisal_floors(
    marginal: Distribution, stats: np.void, bins: FeatureBins, threshold: float, scale: OddsScale
) -> Distribution | None:
    """Convert the least surprisals of 0, of negative values and of values that are no point mass.

    The result splits on the numeric feature's own bins. It is None if no floor exceeds
    ``threshold``.
    """
    feature = int(marginal.record["feature"])
    values = round_to_zero(bins.values[feature], stats)
    floors = [stats["negative_surprisal"], stats["zero_surprisal"]]
    surprisals = np.maximum(
        np.select([values < 0, values == 0], floors), stats["continuous_surprisal"]
    )
    surprisals[marginal.bin_states != OTHER_STATE] = 0
    if surprisals.max() <= threshold:
        return None
    odds = np.maximum(scale.compute_odds(surprisals - threshold), _MIN_ODDS)
    ratios = np.repeat(_INCONSISTENT_RATE / odds[:, None], len(marginal.states), axis=1)
    binning = Binning(feature, len(values), False, bins.values[feature][2:])
    tree = bins.make_ratio_tree([binning], ratios)
    rates = {"inconsistent": _INCONSISTENT_RATE}
    record = marginal.record.copy()
    return Distribution(record, marginal.states, marginal.bin_states, rates, state_trees=[tree])


def _choose_level_values(edges: np.ndarray, stats: np.void) -> np.ndarray:
    """Return the value that a report gives as expected for each interval of ``edges``."""
    minimum = np.fmin.reduce([stats["minimum"], *stats["point_masses"]])
    lower_ends = np.append(minimum, edges)
    if len(edges) < _N_DECILE_EDGES:
        return lower_ends
    upper_ends = np.append(edges, stats["maximum"])
    midpoints = np.clip(lower_ends / 2 + upper_ends / 2, stats["p05"], stats["p95"])
    is_single_value = upper_ends - lower_ends < 1.5 * stats["resolution"]
    return np.where(is_single_value, lower_ends, np.clip(midpoints, lower_ends, upper_ends))
