"""Build format 3's "detector scorer" from the components of format 2's "anomaly scorer".

Each test of format 2 becomes one distribution, so a feature may have several. Its marginal one
comes first.
"""

import math

import numpy as np

from massest._migrations._format2._records import FEATURE_STATS_FIELDS, convert_to_records
from massest._migrations._format2._scorer._bins import Binning, FeatureBins
from massest._migrations._format2._scorer._layout import (
    TERM_DTYPE,
    Distribution,
    assemble_posterior,
)
from massest._migrations._format2._scorer._marginals import (
    convert_categorical_marginal,
    convert_numeric_marginal,
)
from massest._migrations._format2._scorer._odds import OddsScale
from massest._migrations._format2._scorer._regressions import convert_regression, read_regressions
from massest._migrations._format2._scorer._subgroups import convert_segments
from massest._migrations._format2._scorer._tables import (
    convert_contingency_table,
    convert_surprisal_floors,
)
from massest._utils._serialization import COMPONENT_KEY, State

_FEATURE_DTYPE = np.dtype(
    [
        ("type", "i8"),
        ("column", "i8"),
        ("reference", "i8"),
        ("offset", "f8"),
        ("calendar_field", "i8"),
        ("tolerance", "f8"),
    ]
)
# The feature types of format 3, and the one that each type of added column of format 2 becomes.
_PRESENCE, _TIME_OF_DAY, _POSITION, _WEEKDAY, _SPAN = range(1, 6)
_ADDED_FEATURE_TYPES = {2: _POSITION, 3: _WEEKDAY, 4: _SPAN}
# The typical joint score of a row in the tail of a feature, and of a residual, over the offset.
_MARGINAL_JOINT_FRACTION = 0.55
_RESIDUAL_JOINT_FRACTION = 0.3
_UNPARSABLE_RATE = 0.01  # Format 3's prior rate for a row. Format 2 rejected such text.


def convert_scorer(scorer: State, offset: float, category_counts: dict[int, np.ndarray]) -> State:
    """Convert the scorer of a detector that flags the scores below ``offset``."""
    tests = scorer["cells"]
    stats = convert_to_records(tests["models"], FEATURE_STATS_FIELDS)
    datetime_features = _convert_calendar(scorer["calendar"], len(stats))
    n_columns = len(stats) - len(scorer["calendar"]["added"])
    scale = OddsScale(float(offset), _MARGINAL_JOINT_FRACTION)
    binnings = [Binning.from_row(row) for row in tests["levels"]]
    n_codes = {feature: len(surprisals) for feature, surprisals in tests["rarities"].items()}
    bins = FeatureBins(stats, n_codes, binnings)

    marginals = _convert_marginal_tests(tests, stats, category_counts, bins, scale)
    for marginal in marginals[:n_columns]:
        marginal.rates["unparsable"] = _UNPARSABLE_RATE / n_columns
    conditionals = _convert_conditional_tests(tests, stats, marginals, binnings, bins, scale)
    distributions = sorted(marginals + conditionals, key=lambda part: int(part.record["feature"]))
    return {
        COMPONENT_KEY: "detector scorer",
        "datetime_features": datetime_features,
        "posterior": assemble_posterior(distributions, bins.make_binner()),
        "joint": {
            COMPONENT_KEY: "joint model",
            "features": _select_joint_features(datetime_features["features"], stats, n_columns),
            "encoder": scorer["encoder"],
            "component": scorer["model"],
            "center": scorer["centre"],
            "scale": scorer["unit"],
        },
        "row_rule": {
            COMPONENT_KEY: "row outlier rule",
            "threshold": scale.threshold,
            "gaussian": {
                COMPONENT_KEY: "gaussian model",
                "terms": np.empty(0, TERM_DTYPE),
                "mean": np.empty(0),
                "covariance": np.empty((0, 0)),
            },
            "max_squared_distance": np.inf,
            "subgroups": convert_segments(scorer["segments"], distributions),
        },
    }


def _convert_calendar(calendar: State, n_features: int) -> State:
    """Describe each of the calendar's ``n_features`` output columns by a feature record."""
    features = np.zeros(n_features, _FEATURE_DTYPE)
    features["column"] = features["reference"] = np.arange(n_features)
    has_time = ~np.isnan(calendar["day_starts"])
    features["type"][calendar["moving"]] = np.where(has_time, _TIME_OF_DAY, _PRESENCE)
    features["offset"][calendar["moving"]] = np.nan_to_num(calendar["day_starts"])
    n_columns = n_features - len(calendar["added"])
    for index, (added_type, column, reference) in enumerate(calendar["added"], n_columns):
        feature_type = _ADDED_FEATURE_TYPES[added_type]
        day_start = features["offset"][column] if feature_type == _WEEKDAY else 0
        features[index] = feature_type, column, reference, day_start, 0, 0
    return {
        COMPONENT_KEY: "datetime features",
        "features": features,
        "time_zones": calendar.get("zones", {}),
        "placeholders": calendar.get("placeholders", []),
    }


def _select_joint_features(features: np.ndarray, stats: np.ndarray, n_columns: int) -> np.ndarray:
    """Return the feature that the encoder reads for each column: its own, or a date's span."""
    selected = np.arange(n_columns)
    is_constant = stats["minimum"] == stats["maximum"]
    spans = np.flatnonzero((features["type"] == _SPAN) & is_constant[features["column"]])
    selected[features["column"][spans]] = spans
    return selected


def _convert_marginal_tests(
    tests: State,
    stats: np.ndarray,
    category_counts: dict[int, np.ndarray],
    bins: FeatureBins,
    scale: OddsScale,
) -> list[Distribution]:
    """Return the marginal distribution of each feature."""
    marginals = []
    for feature, threshold in enumerate(tests["onsets"][: len(stats)].tolist()):
        if feature in tests["rarities"]:
            surprisals = tests["rarities"][feature]
            counts = category_counts.get(feature)
            marginal = convert_categorical_marginal(
                feature, stats[feature], surprisals, counts, threshold, scale
            )
        else:
            marginal = convert_numeric_marginal(
                feature, stats[feature], bins.values[feature], threshold, scale
            )
        marginals.append(marginal)
    return marginals


def _convert_conditional_tests(
    tests: State,
    stats: np.ndarray,
    marginals: list[Distribution],
    binnings: list[Binning],
    bins: FeatureBins,
    scale: OddsScale,
) -> list[Distribution]:
    """Convert the surprisal floors, the contingency tables that can fail, and the regressions."""
    tables = tests["tables"]
    marginal_thresholds, table_thresholds, regression_thresholds = np.split(
        tests["onsets"].astype(float), np.cumsum([len(stats), len(tables["layout"])])
    )
    distributions = []
    for feature, threshold in enumerate(marginal_thresholds):
        if feature not in tests["rarities"]:
            floors = convert_surprisal_floors(
                marginals[feature], stats[feature], bins, threshold, scale
            )
            distributions += [floors] if floors else []

    for (start, *indices), threshold in zip(tables["layout"], table_thresholds, strict=True):
        axes = [binnings[index] for index in indices if index >= 0]
        size = math.prod(axis.n_levels for axis in axes)
        exceedances = tables["surprises"][start : start + size] - threshold
        if exceedances.max() > 0:
            target = axes[-1].feature
            odds = scale.compute_odds(exceedances)
            distributions.append(
                convert_contingency_table(marginals[target], stats[target], axes, odds, bins)
            )

    scale = OddsScale(scale.offset, _RESIDUAL_JOINT_FRACTION)
    regressions = read_regressions(tests["regressions"], tests["terms"], binnings)
    for regression, threshold in zip(regressions, regression_thresholds, strict=True):
        marginal = marginals[int(regression.target[0])]
        distributions.append(convert_regression(regression, marginal, bins, threshold, scale))
    return distributions
