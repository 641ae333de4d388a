"""Convert the partitions and the estimators built directly on them from format 2 to format 3."""

import numpy as np

from massest._migrations._migration import FORMAT_2_TO_3
from massest._utils._serialization import State

_ENCODED_SPLIT_DTYPE = np.dtype(
    [("feature", np.uint32), ("low", np.uint32), ("width", np.uint32), ("factor", np.uint32)]
)


@FORMAT_2_TO_3.register("coded trees")
def _convert_levels_to_records(state: State) -> State:
    """Replace the last axis of ``levels``, which has four positional fields, by a record dtype."""
    records = np.ascontiguousarray(state["levels"], np.uint32).view(_ENCODED_SPLIT_DTYPE)
    return state | {"levels": records[..., 0].copy()}


FORMAT_2_TO_3.rename("coded trees", "path-encoded trees", levels="encoded_splits")
FORMAT_2_TO_3.rename("cell values", "region values")
FORMAT_2_TO_3.rename("collection", "leaf index")
FORMAT_2_TO_3.rename("hyperplanes", size="subsample_size")
FORMAT_2_TO_3.rename("MassEstimator", _cells="_region_masses", _in_bits="_is_log_mass")
FORMAT_2_TO_3.rename("MassSpaceTransformer", _cells="_region_masses", _in_bits="_is_log_mass")
FORMAT_2_TO_3.rename("trees", axis="feature", child="left_child")
FORMAT_2_TO_3.rename(
    "coded trees",
    axis="feature",
    child="left_child",
    origin="lattice_origin",
    step="lattice_spacing",
)
FORMAT_2_TO_3.rename("hypercubes", centres="centers")
FORMAT_2_TO_3.rename("intervals", axes="features")
