"""Convert the densities and the classifiers from format 2 to format 3."""

import numpy as np

from massest._migrations._migration import FORMAT_2_TO_3
from massest._utils._serialization import COMPONENT_KEY, State


def _convert_to_records(rows: np.ndarray, field_names: list[str]) -> np.ndarray:
    """Convert an array of shape (n_records, n_fields) to a record array with float64 fields."""
    dtype = np.dtype([(name, np.float64) for name in field_names])
    return np.array([tuple(row) for row in rows], dtype)


@FORMAT_2_TO_3.register("support")
def convert_support(state: State) -> State:
    """Convert each feature's row of five numbers to a record."""
    field_names = ["low", "high", "denominator", "stride", "offset"]
    return {
        COMPONENT_KEY: "support",
        "constraints": _convert_to_records(state["rules"], field_names),
        "point_masses": state["masses"],
    }


@FORMAT_2_TO_3.register("adaptive density")
def convert_adaptive_density(state: State) -> State:
    """Rename the fields, and convert each feature's array of centers and widths to records."""
    return {
        COMPONENT_KEY: "adaptive density",
        "marginals": state["margins"],
        "components": state["frames"],
        "weights": state["weights"],
        "frequent_intervals": [
            _convert_to_records(intervals.T, ["center", "width"])
            for intervals in state["point_masses"]
        ],
    }


@FORMAT_2_TO_3.register("DEMassDensity")
def convert_density(state: State) -> State:
    """Make the density a mixture with no autoregressive part, on dates as plain numbers."""
    if "_columns" not in state:
        return state
    state = dict(state)
    calendar = {COMPONENT_KEY: "calendar map", "weekly_dates": [], "anchors": {}, "time_zones": {}}
    state["_density"] = {
        COMPONENT_KEY: "table density",
        "calendar": calendar,
        "coordinate_map": state.pop("_columns"),
        "box_density": state.pop("_model"),
        "autoregressive": None,
        "weight": 0.0,
    }
    state["_table_format"] = {COMPONENT_KEY: "table format", "library": state.pop("_library")}
    return state


@FORMAT_2_TO_3.register("BayesClassifier")
def convert_classifier(state: State) -> State:
    """Keep the answers of a fitted classifier, which did not impute unseen categories."""
    return state | {"_unseen_codes": {}} if "classes_" in state else state


@FORMAT_2_TO_3.register("DEMassBayes")
def convert_demass_bayes(state: State) -> State:
    """Add the attribute for small classes, which a model converted from format 1 lacks."""
    return {"_small": None} | state if "classes_" in state else state


FORMAT_2_TO_3.rename(
    "density columns",
    "coordinate map",
    varying="numeric_features",
    shares="category_probabilities",
    pools="infrequent_categories",
    n_rows="n_samples",
)
FORMAT_2_TO_3.rename("normal scores", "marginal transform", rates="tail_rates")
FORMAT_2_TO_3.rename("boxes", "box trees", edges="category_edges")
FORMAT_2_TO_3.rename(
    "density frame", "mixture component", turn="whitening_matrix", boxes="box_trees"
)
FORMAT_2_TO_3.rename("grid density", boxes="box_trees")
FORMAT_2_TO_3.rename(
    "LiNearN",
    _numbers="_numeric_features",
    _cells="_cube_densities",
    _log_unit="_log_scale",
    _log_gain="_log_density_offset",
    _log_count="_log_total_count",
)

FORMAT_2_TO_3.rename("class masses", starts="indptr", labels="class_indices", floor="base_masses")
FORMAT_2_TO_3.rename(
    "equalization",
    "histogram equalizer",
    marks="knots",
    slopes="segment_slopes",
    base="linear_slopes",
)
FORMAT_2_TO_3.rename(
    "small classes",
    "small class densities",
    cuts="path_encoder",
    classes="class_indices",
    starts="class_starts",
)
FORMAT_2_TO_3.rename("BayesClassifier", _gap_columns="_indicator_columns")
FORMAT_2_TO_3.rename("MassBayes", _masses="_class_masses")
FORMAT_2_TO_3.rename(
    "DEMassBayes",
    _equalization="_equalizer",
    _densities="_large_classes",
    _small="_small_classes",
    _sharpness="_inverse_temperature",
    _offsets="_class_offsets",
)
