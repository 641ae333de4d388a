"""Draw the rows on which ``DEMassDBSCAN`` is fitted, from memory or from a Dask collection."""

from collections.abc import Callable
from operator import add
from typing import Any, NamedTuple

import numpy as np

from massest._preprocessing._sampler import choose_rows
from massest._preprocessing._unique_rows import hash_rows
from massest._utils._dask import reduce_blocks
from massest._utils._memory import require_memory
from massest._utils._validation import make_rng, resolve_sample_size
from massest.cluster._validation import check_numeric_block, check_signed_weights

# max_samples="auto" takes this fraction of the rows, and at least _MIN_DENSITY_SAMPLES. The limit
# on the values applies to wide tables, where a neighbor search takes quadratic time.
_DENSITY_SAMPLE_FRACTION = 0.25
_MIN_DENSITY_SAMPLES = 50_000
_MAX_DENSITY_VALUES = 2**24
_BYTES_PER_VALUE = 64  # This includes the copies that clustering makes.


class DaskSample(NamedTuple):
    """Rows of a Dask collection, their weights, and their indices among its ``n_total`` rows."""

    X: np.ndarray
    weights: np.ndarray
    row_indices: np.ndarray
    n_total: int


def draw_dask_sample(
    X: Any, sample_weight: Any, compute_size: Callable[[int], int], seed: int
) -> DaskSample:
    """Draw ``compute_size(n_rows)`` validated rows of a Dask collection, in their original order.

    A first pass counts the rows, so that each block sends only its proportion of the sample.
    """

    def count_rows(block_index: int, block: Any, block_weights: Any) -> list[tuple[int, int]]:
        return [(block_index, block.shape[0])]

    # Both passes include the weights, because Dask may partition X differently without them.
    block_indices, row_counts = np.transpose(reduce_blocks(count_rows, add, X, sample_weight))
    row_offsets = np.append(0, np.cumsum(row_counts))
    n_total = int(row_offsets[-1])
    n_sampled = min(compute_size(n_total), n_total)
    n_bytes = _BYTES_PER_VALUE * n_sampled * X.shape[1]
    require_memory(n_bytes, f"A sample of {n_sampled:,} rows", "Lower max_samples.")
    sample_sizes = np.diff(np.rint(row_offsets * (n_sampled / n_total))).astype(np.intp)

    def sample_block(block_index: int, block: Any, block_weights: Any) -> list[DaskSample]:
        rank = np.searchsorted(block_indices, block_index)  # Empty blocks were not counted.
        rng = np.random.default_rng([seed, block_index])
        indices = np.sort(choose_rows(row_counts[rank], sample_sizes[rank], rng))
        rows = check_numeric_block(block).take(indices, axis=0)
        weights = check_signed_weights(block_weights, len(block))[indices]
        return [DaskSample(rows, weights, row_offsets[rank] + indices, n_total)]

    samples = reduce_blocks(sample_block, add, X, sample_weight)
    return DaskSample(
        X=np.concatenate([sample.X for sample in samples], dtype=np.float64),
        weights=np.concatenate([sample.weights for sample in samples]),
        row_indices=np.concatenate([sample.row_indices for sample in samples]),
        n_total=n_total,
    )


def draw_density_sample(
    X: Any, weights: np.ndarray, max_samples: float | str, random_state: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the rows for ``eps="auto"``; return their indices, and the mass that each represents.

    Only rows of positive weight are drawn. They are ordered by a hash of their values and weights,
    so neither the sample nor the breaking of ties depends on the order of the rows in X.
    """
    if weights.min() < 0:
        raise ValueError("A negative sample_weight needs a numeric eps.")
    indices = np.argsort(hash_rows(X) + hash_rows(weights[:, None]))
    indices = indices[weights[indices] > 0]
    n_rows = len(indices)
    if max_samples == "auto":
        size = min(int(_DENSITY_SAMPLE_FRACTION * n_rows), _MAX_DENSITY_VALUES // X.shape[1])
        size = max(size, _MIN_DENSITY_SAMPLES)
    else:
        size = resolve_sample_size(max_samples, n_rows)
    if size >= n_rows:
        return indices, weights[indices]
    indices = indices[np.sort(choose_rows(n_rows, size, make_rng(random_state)))]
    return indices, weights[indices] * (n_rows / size)
