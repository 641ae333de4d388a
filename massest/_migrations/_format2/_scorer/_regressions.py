"""Convert format 2's regressions to distributions with linear terms and residual trees.

Format 2 tested ``(target - weights @ [*terms, 1] - offset) / spread`` against two tails. Format 3
gives the odds ``rate * marginal / conditional``, so with a flat marginal density they depend on the
residual alone.
"""

from typing import NamedTuple

import numpy as np

from massest._migrations._format2._records import TAIL_FIELDS, convert_to_records
from massest._migrations._format2._scorer._bins import Binning, FeatureBins
from massest._migrations._format2._scorer._layout import (
    DENSITY_DTYPE,
    FIRST_VALUE_STATE,
    MISSING_STATE,
    OTHER_STATE,
    TERM_DTYPE,
    Distribution,
    Tree,
    make_states,
    make_term,
)
from massest._migrations._format2._scorer._odds import (
    MIN_ODDS,
    PENALTY_KNEE,
    SIDES,
    OddsScale,
    compute_tail_positions,
)
from massest._migrations._format2._scorer._symlog import invert_symlog
from massest._utils._serialization import State

# These are the odds where a residual is undefined, so they must count as 0. Format 3 bounds the
# odds by 1e5 times this rate.
_INCONSISTENT_RATE = 0.95 * MIN_ODDS
# A plain term is linear within this many standard deviations.
_LINEAR_RANGE = 1e6
# A logarithmic term is exact down to exp(-_LOG_RANGE) of its center. More costs float32 digits.
_LOG_RANGE = 12
_MAX_SPREAD_RATIO = 100  # Correcting for a spread lowers the bound on the odds by its ratio.
_SYMLOG_LIMIT = 100  # Beyond the symlog of any float32.
_NORMAL_INNER_KNOTS = np.array([-1.28, -0.67, 0, 0.67, 1.28])


class Regression(NamedTuple):
    """One regression of format 2.

    Attributes
    ----------
    target : ndarray of shape (7,)
        ``[feature, is_log, center, factor, *sentinels]``.
    terms : ndarray of shape (n_terms, 7)
    weights : ndarray of shape (n_terms,)
    intercept : float
    offsets, spreads : (Binning, ndarray) or None
        A binning, and the value for each of its levels. NaN means that a level is not tested.
    tails : record with ``TAIL_FIELDS``
    """

    target: np.ndarray
    terms: np.ndarray
    weights: np.ndarray
    intercept: float
    offsets: tuple[Binning, np.ndarray] | None
    spreads: tuple[Binning, np.ndarray] | None
    tails: np.void


def read_regressions(stored: State, terms: np.ndarray, binnings: list[Binning]) -> list[Regression]:
    """Unpack the stored "regressions", whose layout indexes ``terms`` and ``binnings``."""

    def read_lookup(index: int, start: int) -> tuple[Binning, np.ndarray] | None:
        if index < 0:
            return None
        values = stored["by_level"][start : start + binnings[index].n_levels]
        return binnings[index], values.astype(float)

    all_tails = convert_to_records(stored["tails"], TAIL_FIELDS)
    regressions = []
    for layout, weights, tails in zip(stored["layout"], stored["weights"], all_tails, strict=True):
        target, offset_binning, offset_start, spread_binning, spread_start = layout[:5]
        term_indices = layout[5:]
        is_used = term_indices >= 0
        regression = Regression(
            target=terms[target],
            terms=terms[term_indices[is_used]],
            weights=weights[:-1][is_used].astype(float),
            intercept=float(weights[-1]),
            offsets=read_lookup(offset_binning, offset_start),
            spreads=read_lookup(spread_binning, spread_start),
            tails=tails,
        )
        regressions.append(regression)
    return regressions


def convert_regression(
    regression: Regression,
    marginal: Distribution,
    bins: FeatureBins,
    threshold: float,
    scale: OddsScale,
) -> Distribution:
    """Convert a format 2 regression test to a distribution with linear terms and a residual.

    ``marginal`` is the distribution of the target. The test's ``threshold`` and ``scale`` determine
    the residual density.
    """
    target_term, target_shift = _convert_term(regression.target)
    terms = np.empty(len(regression.terms), TERM_DTYPE)
    shifts = np.empty(len(terms))
    for index, row in enumerate(regression.terms):
        terms[index], shifts[index] = _convert_term(row)
    terms["weight"] *= regression.weights

    record = marginal.record.copy()
    record["has_residual"] = True
    record["negative_factor"] = 1
    record["target_term"] = target_term
    record["intercept"] = regression.intercept + target_shift - regression.weights @ shifts
    if regression.offsets:
        record["predictors"][0] = regression.offsets[0].feature
    unit = 1 / regression.tails["inverse_scale"]
    record["scale"] = 0 if regression.spreads else unit
    state_trees, reference_spread = _make_spread_correction(regression, bins)
    record["residual_density"], numerator = _convert_tails(regression.tails, threshold, scale)

    record["marginal_term"] = target_term
    record["marginal_term"]["lower_limit"] = -np.inf
    record["marginal_term"]["sentinels"] = np.nan
    limit = _SYMLOG_LIMIT * target_term["weight"]
    knots = [-limit, *(target_shift + _NORMAL_INNER_KNOTS), limit]
    height = numerator / (_INCONSISTENT_RATE * unit * reference_spread)
    record["marginal_density"] = np.array((knots, height, 0.01 * limit, 1), DENSITY_DTYPE)

    return Distribution(
        record,
        states=make_states(np.empty(0), marginal.states["fraction"][:FIRST_VALUE_STATE]),
        bin_states=np.where(marginal.bin_states == MISSING_STATE, MISSING_STATE, OTHER_STATE),
        rates={"inconsistent": _INCONSISTENT_RATE},
        terms=terms,
        state_trees=state_trees,
        residual_trees=_make_residual_trees(regression, unit, bins),
    )


def _convert_term(row: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a symlog term, and the constant by which it exceeds format 2's term ``row``."""
    feature, is_log, center, factor, *sentinels = row
    if is_log:
        term = make_term(int(feature), 0, np.exp(_LOG_RANGE - center), factor)
        term["lower_limit"] = np.finfo(float).tiny
    else:
        term = make_term(int(feature), center, factor / _LINEAR_RANGE, _LINEAR_RANGE)
    term["sentinels"] = sentinels
    return term, factor * (1 + _LOG_RANGE) if is_log else 0.0


def _convert_tails(tails: np.void, threshold: float, scale: OddsScale) -> tuple[np.ndarray, float]:
    """Return the residual's density and its numerator, as ``OddsScale.make_density`` does.

    The exceedance is linear in the symlog of the residual, and is approximated by the line in the
    residual itself that is exact at 0 and at even odds. The knots are the range that a report
    expects, so they lie at least halfway to format 1's fences, which are at -1 and 1.
    """
    exceedance = scale.even_odds_exceedance
    onsets = invert_symlog(compute_tail_positions(tails, threshold))
    even_odds_positions = invert_symlog(compute_tail_positions(tails, threshold + exceedance))
    distances = np.maximum(SIDES * (even_odds_positions - onsets), 1e-9 * np.abs(onsets))
    min_extents = np.minimum(SIDES * onsets, 1) / 2
    tail_starts = SIDES * np.maximum(SIDES * invert_symlog(tails["tail_starts"]), min_extents)
    return scale.make_density(onsets, distances * PENALTY_KNEE / exceedance, tail_starts, 0)


def _make_spread_correction(regression: Regression, bins: FeatureBins) -> tuple[list[Tree], float]:
    """Return the state trees that cancel the density's factor ``1 / spread``, and their unit.

    A tree's ratio is the level's spread in that unit, and at least 1.
    """
    if not regression.spreads:
        return [], 1.0
    binning, spreads = regression.spreads
    reference_spread = max(np.nanmin(spreads), np.nanmax(spreads) / _MAX_SPREAD_RATIO)
    ratios = np.fmax(spreads / reference_spread, 1)[:, None].repeat(FIRST_VALUE_STATE, axis=1)
    return [bins.make_ratio_tree([binning], ratios)], reference_spread


def _make_residual_trees(regression: Regression, unit: float, bins: FeatureBins) -> list[Tree]:
    """Return trees whose mean location is the offset, and mean scale ``unit`` times the spread."""
    lookups = [
        (field, factor, lookup)
        for field, factor, lookup in (
            ("location", 1.0, regression.offsets),
            ("scale", unit, regression.spreads),
        )
        if lookup
    ]
    trees = []
    for field, factor, (binning, values) in lookups:
        tree, leaves = bins.make_lookup_tree([binning])
        tree.nodes[field][leaves] = len(lookups) * factor * values
        trees.append(tree)
    return trees
