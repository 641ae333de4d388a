"""Convert the schema and the sample from format 2 to format 3."""

from massest._migrations._migration import FORMAT_2_TO_3
from massest._utils._serialization import State

FORMAT_2_TO_3.rename("folding", "feature aggregator")


@FORMAT_2_TO_3.register("sample")
def _add_sparse_rows(sample: State) -> State:
    """Mark the raw rows of an aggregated sample as absent, so that its buckets stay fixed."""
    return sample | {"sparse_rows": None}


@FORMAT_2_TO_3.register("encoder")
def _add_mode_imputed_columns(encoder: State) -> State:
    """Let every column take the median of the nearest donors, so that answers stay the same."""
    return encoder | {"mode_imputed_columns": []}


@FORMAT_2_TO_3.register("TableEstimator")
def _keep_stored_sample(state: State) -> State:
    """Let a model that was stored with a sample keep it in later pickles, for ``partial_fit``."""
    state = {name: value for name, value in state.items() if name != "_n_stored_rows"}
    return state | {"_pickles_sample": True} if "_sample" in state else state


FORMAT_2_TO_3.rename(
    "TableEstimator", _width="_values_per_row", _column_numbers="_non_string_names"
)
FORMAT_2_TO_3.rename(
    "LeafIndexEstimator", _collection="_leaf_index", _most_remote="_max_out_of_range_penalty"
)
FORMAT_2_TO_3.rename(
    "schema",
    kinds="column_types",
    codes="category_codes",
    counts="category_counts",
    folding="aggregator",
)
FORMAT_2_TO_3.rename(
    "folding", pools="buckets", n_mixed="n_hashed_buckets", n_common="n_dense_columns"
)
FORMAT_2_TO_3.rename("strata", counts="class_counts", weights="class_weights")
FORMAT_2_TO_3.rename("sample", weight="total_weight", rising="increasing_columns")
FORMAT_2_TO_3.rename("encoder", corners="category_embeddings")
FORMAT_2_TO_3.rename(
    "scaling", centre="center", unit="scale", point_mass="sentinel", rarities="category_exceedances"
)
