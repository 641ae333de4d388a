"""Convert the sample of a wide table between its sparse rows and the form that models fit on.

Chunks and Dask blocks are merged as sparse rows, and the aggregator is fitted on the merged
sample. So the buckets do not depend on which chunk came first.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from massest._preprocessing._aggregation import FeatureAggregator
from massest._preprocessing._columns import NUMBER
from massest._preprocessing._sample import Sample, SparseRows
from massest._preprocessing._schema import Schema
from massest._preprocessing._table import as_table
from massest._utils._memory import require_memory


def to_sparse_sample(sample: Sample) -> Sample:
    """Return a numeric sample with unaggregated columns as a CSR matrix, and an empty schema."""
    aggregator = sample.schema.aggregator
    if aggregator is None or sample.sparse_rows is None:
        return replace(sample, schema=Schema([]), values=sparse.csr_array(sample.values))
    bucket_columns = {bucket: column for column, bucket in aggregator.dense_buckets.items()}
    return replace(
        sample,
        schema=Schema([]),
        values=sample.sparse_rows.to_csr(aggregator.n_columns),
        increasing_columns=_map_columns(sample.increasing_columns, bucket_columns),
        sparse_rows=None,
    )


def to_aggregated_sample(sample: Sample) -> Sample:
    """Fit an aggregator on a sample of sparse rows, and return the sample of their bucket sums."""
    rows = sparse.csr_array(sample.values)
    table = as_table(rows)
    labels = sample.strata.labels if sample.strata else None
    aggregator = FeatureAggregator.fit(table, np.arange(table.n_rows), labels)
    return replace(
        sample,
        schema=Schema.from_table(table, aggregator),
        values=aggregator.transform(rows),
        increasing_columns=_map_columns(sample.increasing_columns, aggregator.dense_buckets),
        sparse_rows=SparseRows(rows.data, rows.indices, rows.indptr),
    )


def to_dense_sample(sample: Sample) -> Sample:
    """Return a sample of sparse rows as a dense one with the same columns."""
    n_rows, n_columns = sample.values.shape
    require_memory(8 * n_rows * n_columns, f"A sample of {n_rows:,} rows", "Lower max_samples.")
    values = sparse.csr_array(sample.values).toarray()
    return replace(sample, schema=Schema([NUMBER] * n_columns), values=values)


def _map_columns(columns: list[int] | None, new_indices: dict[int, int]) -> list[int] | None:
    """Return the sorted new indices of those ``columns`` that have one."""
    if columns is None:
        return None
    return sorted(new_indices[column] for column in columns if column in new_indices)
