"""Converters for ``MassAnomalyDetector`` and ``StreamingMassDetector``.

Format 1 penalized a value by its distance past a fence, and format 2 by its surprisal past a
threshold. The fences become exponential tails that give about the same penalty.
"""

import math

import numpy as np

from massest._migrations._format1._feature_stats import (
    FEATURE_STATS_DTYPE,
    FENCE_TOLERANCE,
    TAILS_DTYPE,
    convert_excess_to_surprisal,
    convert_fences_to_tails,
    flatten_records,
    summarize_features,
)
from massest._migrations._migration import FORMAT_1_TO_2
from massest._utils._serialization import COMPONENT_KEY, State

_SURPRISAL_THRESHOLD = 8.0

# The array layouts of format 2. An unused index is -1.
_MAX_BIN_EDGES = 16
_MAX_TABLE_PREDICTORS = 3
_MAX_REGRESSION_TERMS = 5
_N_TERM_FIELDS = 7
_N_REGRESSION_INDEX_FIELDS = 5

_STREAM_STATS_DTYPE = np.dtype(
    [
        ("stats", FEATURE_STATS_DTYPE),
        ("column_type", float),
        ("center", float),
        ("scale", float),
        ("position_offset", float),
        ("position_scale", float),
    ]
)
_STREAM_NUMERIC_TYPE = 1
_STREAM_CATEGORICAL_TYPE = 2
_STREAM_MISSING_CODE = 2**16 - 1
_STREAM_BASE_THRESHOLD = 6.3
_STREAM_FALSE_ALARM_RATE = 0.001
_STREAM_HISTORY_SHAPE = (3, 905)
_MAX_POSITION_SCALE = 1e30


@FORMAT_1_TO_2.register("MassAnomalyDetector")
def _convert_detector(state: State) -> State:
    """Replace the fences of a detector by a conditional model with equivalent outlier tests."""
    state["novelty"] = False
    scorer = state.get("_scorer")
    if not scorer:
        return state
    scaling = scorer["encoder"]["scaling"]
    group_fences = scorer.pop("fences")
    tables = _convert_category_fences(group_fences, scaling)
    terms, regressions = _convert_numeric_fences(group_fences, scaling)
    stats = _convert_feature_fences(scaling, state["_sample"]["values"])
    n_tests = len(stats) + len(tables["layout"]) + len(regressions["layout"])
    scorer["cells"] = {
        COMPONENT_KEY: "conditional mass",
        "models": flatten_records(stats),
        "rarities": {
            feature: convert_excess_to_surprisal(excess, _SURPRISAL_THRESHOLD)
            for feature, excess in scaling["rarities"].items()
        },
        "levels": _make_category_binnings(scaling["rarities"]),
        "terms": terms,
        "tables": tables,
        "regressions": regressions,
        "onsets": np.full(n_tests, _SURPRISAL_THRESHOLD, np.float32),
    }
    scorer["calendar"] = {
        COMPONENT_KEY: "calendar",
        "moving": np.empty(0, int),
        "day_starts": np.empty(0),
        "added": np.empty((0, 3), int),
    }
    scorer["segments"] = {COMPONENT_KEY: "ordinary segments"}
    del state["_encoder"]
    return state


def _convert_feature_fences(scaling: State, X: np.ndarray) -> np.ndarray:
    """Return feature statistics whose tails match each feature's fences in ``scaling``."""
    unit = np.where(np.isfinite(scaling["unit"]), scaling["unit"], 0)
    low = scaling["centre"] + unit * scaling["low_fence"]
    high = scaling["centre"] + unit * scaling["high_fence"]
    stats = summarize_features(X)
    stats["tails"] = convert_fences_to_tails(low, high, unit, _SURPRISAL_THRESHOLD)
    stats["point_masses"][:, 0] = scaling["point_mass"]
    return stats


def _make_category_binnings(category_excess: dict[int, np.ndarray]) -> np.ndarray:
    """Return the row ``[feature, n_bins, is_categorical, *edges]`` of each categorical feature."""
    binnings = np.full((len(category_excess), 3 + _MAX_BIN_EDGES), np.inf)
    for binning, (feature, excess) in zip(binnings, category_excess.items(), strict=True):
        n_bins = len(excess) + 1  # Missing values have a bin of their own.
        binning[:3] = feature, n_bins, True
    return binnings


def _list_group_fences(group_fences: State) -> list[tuple[int, int, np.ndarray]]:
    """Return ``(predictor, target, limits)`` for each pair of features with per-category fences.

    The rows of ``limits`` are the low fence, high fence, unit, point mass and maximum excess. Its
    columns are the bins of the predictor, with NaN in the first, which is for missing values.
    """
    pairs = zip(group_fences["labels"], group_fences["numbers"], strict=True)
    return [
        (predictor, target, np.insert(limits, 0, np.nan, axis=1))
        for (predictor, target), limits in zip(pairs, group_fences["limits"], strict=True)
    ]


def _convert_category_fences(group_fences: State, scaling: State) -> State:
    """Convert each categorical feature that another one determines to a contingency table."""
    categorical_features = list(scaling["rarities"])
    layout = []
    surprisals = np.empty(0)
    for predictor, target, limits in _list_group_fences(group_fences):
        if target not in categorical_features:
            continue
        expected_codes, *_, max_excess = limits
        unused_predictors = [-1] * (_MAX_TABLE_PREDICTORS - 1)
        predictor_binning = categorical_features.index(predictor)
        target_binning = categorical_features.index(target)
        layout.append([len(surprisals), predictor_binning, *unused_predictors, target_binning])
        target_codes = np.append(np.nan, np.arange(len(scaling["rarities"][target])))
        is_unexpected = np.abs(target_codes - expected_codes[:, None]) > 0
        surprisal = convert_excess_to_surprisal(_soften_excess(max_excess), _SURPRISAL_THRESHOLD)
        surprisals = np.append(surprisals, np.where(is_unexpected, surprisal[:, None], 0))
    return {
        COMPONENT_KEY: "contingency tables",
        "layout": np.array(layout, np.int64).reshape(-1, _MAX_TABLE_PREDICTORS + 2),
        "surprises": surprisals.astype(np.float32),
    }


def _convert_numeric_fences(group_fences: State, scaling: State) -> tuple[np.ndarray, State]:
    """Convert each numeric feature's per-category fences to a regression without linear terms.

    The category sets the offset and the spread, such that the fences are at residuals of about -1
    and 1. Return the standardization of each target, and the regressions.
    """
    categorical_features = list(scaling["rarities"])
    layout = []
    terms: list[list[float]] = []
    bin_values = np.empty(0)
    tails = np.empty(0, TAILS_DTYPE)
    for predictor, target, limits in _list_group_fences(group_fences):
        low, high, unit, point_masses, _ = limits
        if target in categorical_features or not np.isfinite(low).any():
            continue
        binning = categorical_features.index(predictor)
        offsets_start = len(bin_values)
        spreads_start = offsets_start + len(low)
        unused_terms = [-1] * _MAX_REGRESSION_TERMS
        layout.append([len(terms), binning, offsets_start, binning, spreads_start, *unused_terms])

        center = scaling["centre"][target]
        scale = 1 / scaling["unit"][target]
        global_point_mass = scaling["point_mass"][target]
        is_log = False
        terms.append([target, is_log, center, scale, global_point_mass, np.nan, np.nan])

        # A regression skips only the global point mass, so the fences must include the others.
        point_masses[point_masses == global_point_mass] = np.nan
        low = np.fmin(low, point_masses)
        high = np.fmax(high, point_masses)
        half_width = (high - low) / 2 + FENCE_TOLERANCE * unit
        offsets = ((low + high) / 2 - center) * scale
        bin_values = np.concatenate([bin_values, offsets, half_width * scale])

        residual_unit = np.nanmedian(unit / half_width)
        fence = 1 - FENCE_TOLERANCE * residual_unit
        residual_tails = convert_fences_to_tails(-fence, fence, residual_unit, _SURPRISAL_THRESHOLD)
        tails = np.append(tails, residual_tails)
    n_layout_fields = _N_REGRESSION_INDEX_FIELDS + _MAX_REGRESSION_TERMS
    regressions = {
        COMPONENT_KEY: "regressions",
        "layout": np.array(layout, np.int64).reshape(-1, n_layout_fields),
        "weights": np.zeros((len(layout), _MAX_REGRESSION_TERMS + 1), np.float32),
        "by_level": bin_values.astype(np.float32),
        "tails": flatten_records(tails),
    }
    return np.array(terms, float).reshape(-1, _N_TERM_FIELDS), regressions


def _soften_excess(excess: np.ndarray) -> np.ndarray:
    """Apply the soft threshold of format 1, ``excess**2 / (excess + 2 * FENCE_TOLERANCE)``."""
    return excess**2 / (excess + 2 * FENCE_TOLERANCE)


@FORMAT_1_TO_2.register("StreamingMassDetector")
def _convert_stream(state: State) -> State:
    """Convert each window's fences to tails, and start the score calibration with no history.

    Also add ``false_alarm_rate``, and the map from category codes to ids.
    """
    state["false_alarm_rate"] = _STREAM_FALSE_ALARM_RATE
    windows = state.get("_windows")
    if not windows:
        return state
    n_windows, n_features, window_size = windows["points"].shape
    stats = _convert_window_fences(windows["columns"].reshape(-1, 5), n_features)
    windows["columns"] = flatten_records(stats).reshape(n_windows, n_features, -1)
    windows["history"] = _make_empty_history(window_size)

    # Format 2 reserves the last code for missing values, and an extra one for unseen categories.
    category_ids = {
        feature: np.arange(len(codes) + 1) % _STREAM_MISSING_CODE
        for feature, codes in state["_schema"]["codes"].items()
    }
    windows["values"] = np.array(windows["values"])
    windows["values"][list(category_ids), :-1] %= _STREAM_MISSING_CODE
    state["_labels"] = {COMPONENT_KEY: "stream labels", "ids": category_ids}
    state["_rate"] = _STREAM_FALSE_ALARM_RATE
    return state


def _convert_window_fences(fences: np.ndarray, n_features: int) -> np.ndarray:
    """Convert rows of ``[type, low, high, penalty_scale, position_scale]`` to stream statistics.

    ``penalty_scale`` is the inverse unit of a numeric feature, and the excess of an unseen
    category for a categorical one.
    """
    column_types, low, high, penalty_scale, position_scale = fences.T
    is_numeric = column_types == _STREAM_NUMERIC_TYPE
    is_categorical = column_types == _STREAM_CATEGORICAL_TYPE
    threshold = _STREAM_BASE_THRESHOLD + math.log(n_features + 2)
    unit = np.divide(1, penalty_scale, out=np.zeros_like(penalty_scale), where=is_numeric)
    tails = convert_fences_to_tails(low, high, unit, threshold)
    unseen_surprisal = convert_excess_to_surprisal(_soften_excess(penalty_scale), threshold)

    records = np.zeros(len(fences), _STREAM_STATS_DTYPE)
    stats = records["stats"]
    stats["tails"] = tails
    stats["continuous_surprisal"] = np.where(is_categorical, unseen_surprisal, 0)
    stats["quantiles"] = np.column_stack([low, low, (low + high) / 2, high, high])
    stats["point_masses"] = np.nan
    records["column_type"] = column_types
    records["center"] = tails["origin"]
    records["scale"] = tails["scale"]
    records["position_offset"] = (low - tails["origin"]) * tails["scale"]
    position_scale = position_scale / np.where(is_numeric, tails["scale"], 1)
    records["position_scale"] = np.minimum(position_scale, _MAX_POSITION_SCALE)
    return records


def _make_empty_history(window_size: int) -> np.ndarray:
    """Make the calibration array of format 2: two empty histograms, and a row of settings."""
    # The history spans at least 10 windows, and enough of them to expect 50 false alarms.
    n_windows = max(10, 50 / _STREAM_FALSE_ALARM_RATE / window_size)
    fault_exceedance = math.log(0.02 / _STREAM_FALSE_ALARM_RATE)
    settings = {
        "false_alarm_rate": _STREAM_FALSE_ALARM_RATE,
        "decay": 1 - 1 / n_windows,
        "first_band_exceedance": fault_exceedance,
        "fault_exceedance": fault_exceedance,
        "lowest_depth": 1,
        "skippable_windows": 4,
    }
    history = np.zeros(_STREAM_HISTORY_SHAPE)
    history[-1, : len(settings)] = list(settings.values())
    return history
