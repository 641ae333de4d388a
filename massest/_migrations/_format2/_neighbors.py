"""Convert the metrics, the metric spaces and ``DEMassLOF`` from format 2 to format 3."""

from massest._migrations._migration import FORMAT_2_TO_3
from massest._utils._serialization import COMPONENT_KEY, State

FORMAT_2_TO_3.rename("metric", "minkowski metric")
FORMAT_2_TO_3.rename("native space", "minkowski space")
FORMAT_2_TO_3.rename("foreign space", "sklearn space", options="metric_params")
FORMAT_2_TO_3.rename("training rows", "sklearn index", arguments="params")
FORMAT_2_TO_3.rename(
    "distinct points", "unique samples", unit="length_unit", homes="inverse_indices"
)
FORMAT_2_TO_3.rename(
    "outlier factors",
    "minkowski lof",
    points="unique_samples",
    k="n_neighbors",
    radii="k_distances",
)
FORMAT_2_TO_3.rename("original factors", "sklearn metric lof", k="n_neighbors", radii="k_distances")


@FORMAT_2_TO_3.register("DEMassLOF")
def convert_lof(state: State) -> State:
    """Move the training rows into a distance-based model, or wrap the trees of DEMass-LOF."""
    if "_model" not in state:
        return state
    state = dict(state)
    if "_training" in state:
        state["_model"] = state["_model"] | {"sklearn_index": state.pop("_training")}
    else:
        state["_model"] = {COMPONENT_KEY: "demass lof", "log_ratios": state["_model"]}
    return state
