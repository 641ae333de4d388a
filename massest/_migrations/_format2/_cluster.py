"""Convert the clusterers, other than MBSCAN, from format 2 to format 3."""

import numpy as np

from massest._migrations._migration import FORMAT_2_TO_3
from massest._utils._serialization import State

_CORE_SAMPLE_FIELDS = {"cores": "core_samples", "rows": "core_indices", "labels": "core_labels"}

FORMAT_2_TO_3.rename("fixed reach", "radius predictor", **_CORE_SAMPLE_FIELDS)
FORMAT_2_TO_3.rename("reach by cluster", "nearest core predictor", **_CORE_SAMPLE_FIELDS)
FORMAT_2_TO_3.rename("reach by cells", "grid predictor", cells="regions")
FORMAT_2_TO_3.rename("joined cells", "merged regions")
FORMAT_2_TO_3.rename("lattices", "hashed grids", width="cell_width", table="hash_table")
FORMAT_2_TO_3.rename(
    "segments",
    "cluster model",
    axes="features",
    cores="core_samples",
    labels="core_labels",
    firmness="membership_strength",
    is_shape="is_low_dimensional",
)

FORMAT_2_TO_3.rename("DEMassDBSCAN", _model="_predictor")
FORMAT_2_TO_3.rename("MassClusterer", _segments="_cluster_model")
FORMAT_2_TO_3.rename("MassTER", _cells="_regions", _limits="_max_penalties")
FORMAT_2_TO_3.rename("LiNearNCluster", _cells="_regions", _limits="_max_penalties")


@FORMAT_2_TO_3.register("MassClusterer")
def _add_cluster_stability(state: State) -> State:
    """Mark the stability of a fitted model's clusters as unknown, since it takes a refit."""
    if "n_clusters_" not in state:
        return state
    return state | {"cluster_stability_": np.full(state["n_clusters_"], np.nan)}
