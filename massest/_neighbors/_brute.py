"""Brute-force Euclidean k-nearest-neighbor search by matrix products.

Queries and samples are divided into blocks, and a *tile* is a pair of blocks. The float32 product
of a tile gives lower bounds through ``|q - x|**2 / 2 = |q|**2 / 2 + |x|**2 / 2 - q.x``. The pairs
that those do not exclude are measured in float64, so the rounding of the product, which depends on
the batch, never affects a result.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from massest._neighbors._bitmask import MASK_BITS, make_prefix_mask, pop_lowest_bit
from massest._neighbors._distance import (
    DISTANCE_TOLERANCE,
    LOWER,
    UPPER,
    compute_distance_unordered,
)
from massest._neighbors._kd_tree import compute_float32_tolerance
from massest._neighbors._top_k import allocate_keys, get_distance_bound, insert_key, make_key
from massest._utils._jit import inline_kernel, kernel
from massest._utils._parallel import Runner

# A multiple of MASK_BITS. The products of a tile then fit in the L2 cache.
_BLOCK_SIZE = 512
# Clipping offsets to this value keeps their products within float32, and increases no distance.
_MAX_OFFSET = 1e12
# An absolute tolerance that covers underflow in float32.
_UNDERFLOW_TOLERANCE = 1e-30
# The number of tiles times n_features between two checks for KeyboardInterrupt.
_TILE_FEATURES_PER_CHUNK = 4096


class _BruteForceSearch(NamedTuple):
    """The inputs and the running result of a search, which all threads share.

    Attributes
    ----------
    X, order, index_mask, queries, n_neighbors
        The arguments of ``search_brute_force``.
    is_self_query : bool
        Whether ``queries`` is ``X``. Each pair is then measured once, and updates both samples.
    tolerance : float
        A bound on the relative error of a float32 product.
    keys : ndarray of shape (n_queries, n_keys), dtype=float64
        The sorted keys of the nearest samples so far.
    distance_bounds : ndarray of shape (n_queries,), dtype=float64
        An upper bound on the squared distance to each query's k-th nearest sample.
    """

    X: np.ndarray
    order: np.ndarray
    index_mask: int
    queries: np.ndarray
    n_neighbors: int
    is_self_query: bool
    tolerance: float
    keys: np.ndarray
    distance_bounds: np.ndarray


class _Tile(NamedTuple):
    """One thread's float32 scratch arrays. A partial block uses their leading entries.

    Attributes
    ----------
    query_offsets, sample_offsets : ndarray of shape (_BLOCK_SIZE, n_features)
        The offsets of both blocks from a common center.
    query_half_norms, sample_half_norms : ndarray of shape (_BLOCK_SIZE,)
        Lower bounds on half the squared norms of those offsets.
    products : ndarray of shape (_BLOCK_SIZE, _BLOCK_SIZE)
        ``query_offsets @ sample_offsets.T``.
    sample_thresholds : ndarray of shape (_BLOCK_SIZE,)
        In a self-query, half the distance bound of each sample, plus the tolerance.
    """

    query_offsets: np.ndarray
    sample_offsets: np.ndarray
    query_half_norms: np.ndarray
    sample_half_norms: np.ndarray
    products: np.ndarray
    sample_thresholds: np.ndarray


def search_brute_force(
    X: np.ndarray,
    order: np.ndarray,
    index_mask: int,
    queries: np.ndarray,
    n_neighbors: int,
    runner: Runner,
) -> np.ndarray:
    """Return the sorted keys of each query's nearest samples under the Euclidean metric.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
        The samples in the order of a k-d tree, so that each block is spatially compact.
    order : ndarray of shape (n_samples,), dtype=intp
        The sample index of each row of ``X``.
    index_mask : int
        The bits of a key that hold the sample index.
    queries : ndarray of shape (n_queries, n_features), dtype=float64
        Sorted by leaf of the same tree. If it is ``X`` itself, no sample is its own neighbor.
    n_neighbors : int
    runner : Runner
    """
    n_features = X.shape[1]
    search = _BruteForceSearch(
        X=X,
        order=order,
        index_mask=index_mask,
        queries=queries,
        n_neighbors=n_neighbors,
        is_self_query=queries is X,
        tolerance=compute_float32_tolerance(n_features),
        keys=allocate_keys(len(queries), n_neighbors),
        distance_bounds=np.full(len(queries), np.inf),
    )
    sample_boxes = _compute_block_boxes(X)
    query_boxes = sample_boxes if search.is_self_query else _compute_block_boxes(queries)
    n_sample_blocks = len(sample_boxes)
    query_blocks = np.arange(len(query_boxes))
    nearest_blocks = query_blocks * n_sample_blocks // len(query_boxes)
    tile_runner = replace(runner, verbose=0)

    def run_round(round_index: int, _: int) -> None:
        # XOR pairs nearby blocks first. No two tiles of a round update the same block, so the
        # threads need no lock.
        sample_blocks = nearest_blocks ^ round_index
        is_needed = sample_blocks < n_sample_blocks
        if search.is_self_query:
            is_needed &= sample_blocks >= query_blocks
        block_pairs = np.column_stack([query_blocks, sample_blocks])[is_needed].tolist()

        def search_tiles(start: int, stop: int) -> None:
            tile = _allocate_tile(n_features)
            for query_block, sample_block in block_pairs[start:stop]:
                distance = _compute_box_distance(
                    query_boxes[query_block], sample_boxes[sample_block]
                )
                _search_tile(search, tile, query_block, sample_block, distance)

        tiles_per_thread = len(block_pairs) // tile_runner.n_threads
        chunk_size = max(1, min(_TILE_FEATURES_PER_CHUNK // n_features, tiles_per_thread))
        tile_runner.map_chunks(search_tiles, len(block_pairs), chunk_size, "")

    n_rounds = 1 << (n_sample_blocks - 1).bit_length()
    replace(runner, n_jobs=1).map_chunks(run_round, n_rounds, 1, "Finding neighbors")
    return search.keys


def _compute_block_boxes(X: np.ndarray) -> np.ndarray:
    """Compute the bounding box of each block of ``X``, with shape (n_blocks, 2, n_features)."""
    blocks = (X[start : start + _BLOCK_SIZE] for start in range(0, len(X), _BLOCK_SIZE))
    return np.array([(block.min(axis=0), block.max(axis=0)) for block in blocks])


def _compute_box_distance(box: np.ndarray, other: np.ndarray) -> float:
    """Compute a lower bound on the squared Euclidean distance between two bounding boxes."""
    deltas = np.maximum(box[LOWER] - other[UPPER], other[LOWER] - box[UPPER])
    return np.square(deltas.clip(0, _MAX_OFFSET)).sum() * (1 - DISTANCE_TOLERANCE)


def _allocate_tile(n_features: int) -> _Tile:
    """Allocate the scratch arrays with which one thread searches tiles."""
    return _Tile(
        query_offsets=np.empty((_BLOCK_SIZE, n_features), dtype=np.float32),
        sample_offsets=np.empty((_BLOCK_SIZE, n_features), dtype=np.float32),
        query_half_norms=np.zeros(_BLOCK_SIZE, dtype=np.float32),
        sample_half_norms=np.zeros(_BLOCK_SIZE, dtype=np.float32),
        products=np.empty((_BLOCK_SIZE, _BLOCK_SIZE), dtype=np.float32),
        sample_thresholds=np.zeros(_BLOCK_SIZE, dtype=np.float32),
    )


def _search_tile(
    search: _BruteForceSearch, tile: _Tile, query_block: int, sample_block: int, box_distance: float
) -> None:
    """Update ``search.keys`` from one block of queries and one block of samples.

    The tile is skipped if ``box_distance``, the squared distance between the bounding boxes of the
    blocks, exceeds all of their distance bounds.
    """
    query_rows = slice(query_block * _BLOCK_SIZE, (query_block + 1) * _BLOCK_SIZE)
    sample_rows = slice(sample_block * _BLOCK_SIZE, (sample_block + 1) * _BLOCK_SIZE)
    query_bounds = search.distance_bounds[query_rows]
    max_bound = query_bounds.max()
    if search.is_self_query:
        max_bound = max(max_bound, search.distance_bounds[sample_rows].max())
    if box_distance > max_bound:
        return

    queries = search.queries[query_rows]
    samples = search.X[sample_rows]
    n_queries = len(queries)
    n_samples = len(samples)
    center = queries[n_queries // 2]
    _center_as_float32(queries, center, search.tolerance, tile.query_offsets, tile.query_half_norms)
    _center_as_float32(
        samples, center, search.tolerance, tile.sample_offsets, tile.sample_half_norms
    )
    np.matmul(
        tile.query_offsets[:n_queries],
        tile.sample_offsets[:n_samples].T,
        out=tile.products[:n_queries, :n_samples],
    )
    if max_bound == np.inf and n_samples > search.n_neighbors:
        initial_bounds = _compute_initial_bounds(search, tile, n_queries, n_samples)
        np.minimum(query_bounds, initial_bounds, out=query_bounds)
    _scan_products(search, tile, query_rows.start, sample_rows.start)


def _compute_initial_bounds(
    search: _BruteForceSearch, tile: _Tile, n_queries: int, n_samples: int
) -> np.ndarray:
    """Bound each query's squared distance to its k-th neighbor from above, using a tile's products.

    Without these bounds, most pairs of a query's first tile would be measured in float64.
    """

    def to_upper_bounds(half_norms: np.ndarray) -> np.ndarray:
        # The factors undo the downward bias of the half norms, and add the product's own error.
        widened = half_norms * np.float32(1 + 3 * search.tolerance) + 10 * _UNDERFLOW_TOLERANCE
        is_unclipped = half_norms < _MAX_OFFSET**2 / 4
        return np.where(is_unclipped, widened, np.inf)

    products = tile.products[:n_queries, :n_samples]
    partial_bounds = to_upper_bounds(tile.sample_half_norms[:n_samples]) - products
    # This selects the (k + 1)-th smallest value, because one sample may be the query itself.
    partial_bounds.partition(search.n_neighbors)
    query_terms = to_upper_bounds(tile.query_half_norms[:n_queries])
    return 2 * (partial_bounds[:, search.n_neighbors] + query_terms)


@kernel(allocates=False, fastmath={"reassoc", "contract"})
def _center_as_float32(
    X: np.ndarray, center: np.ndarray, tolerance: float, offsets: np.ndarray, half_norms: np.ndarray
) -> None:
    """Write the clipped offsets ``X - center``, and lower bounds on half their squared norms.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
        At most ``_BLOCK_SIZE`` rows.
    center : ndarray of shape (n_features,), dtype=float64
    tolerance : float
        The fraction by which the norms are reduced, to cover float32 rounding.
    offsets : ndarray of shape (_BLOCK_SIZE, n_features), dtype=float32
    half_norms : ndarray of shape (_BLOCK_SIZE,), dtype=float32
    """
    for i in range(len(X)):
        squared_norm = 0.0
        for feature in range(len(center)):
            offset = X[i, feature] - center[feature]
            offset = _MAX_OFFSET if offset > _MAX_OFFSET else offset
            offset = -_MAX_OFFSET if offset < -_MAX_OFFSET else offset
            offsets[i, feature] = offset
            squared_norm += offset * offset
        half_norms[i] = squared_norm * (1 - tolerance) / 2 - _UNDERFLOW_TOLERANCE


@kernel(allocates=False)
def _scan_products(
    search: _BruteForceSearch, tile: _Tile, query_start: int, sample_start: int
) -> None:
    """Measure in float64 the pairs of a tile that its products do not exclude, and insert them.

    Parameters
    ----------
    search : _BruteForceSearch
        Its keys and distance bounds are updated.
    tile : _Tile
        Holds the products and the half norms of the two blocks.
    query_start, sample_start : int
        The first rows of the blocks in ``search.queries`` and ``search.X``.
    """
    bounds = search.distance_bounds
    is_self_query = search.is_self_query
    n_queries = min(_BLOCK_SIZE, len(search.queries) - query_start)
    n_samples = min(_BLOCK_SIZE, len(search.X) - sample_start)
    is_diagonal = is_self_query and query_start == sample_start
    threshold_factor = (1 + search.tolerance) / 2
    for j in range(n_samples):
        tile.sample_thresholds[j] = (
            bounds[sample_start + j] * threshold_factor if is_self_query else -np.inf
        )

    for i in range(n_queries):
        query = query_start + i
        query_half_norm = tile.query_half_norms[i]
        # A diagonal tile is symmetric, so only its strict lower triangle is scanned.
        n_columns = i if is_diagonal else n_samples
        for start in range(0, n_columns, MASK_BITS):
            products = tile.products[i, start:]
            half_norms = tile.sample_half_norms[start:]
            thresholds = tile.sample_thresholds[start:]
            query_threshold = np.float32(bounds[query] * threshold_factor)
            candidates = np.uint64(0)
            for j in range(MASK_BITS):
                threshold = query_threshold if query_threshold > thresholds[j] else thresholds[j]
                is_candidate = half_norms[j] + query_half_norm - products[j] <= threshold
                candidates |= np.uint64(is_candidate) << np.uint64(j)
            candidates &= make_prefix_mask(min(MASK_BITS, n_columns - start))

            while candidates:
                j, candidates = pop_lowest_bit(candidates)
                sample = sample_start + start + j
                distance = compute_distance_unordered(search.queries, query, search.X, sample, None)
                if distance <= bounds[query]:
                    _insert_neighbor(search, query, sample, distance)
                if is_self_query and distance <= bounds[sample]:
                    _insert_neighbor(search, sample, query, distance)
                    thresholds[j] = bounds[sample] * threshold_factor


@inline_kernel
def _insert_neighbor(search: _BruteForceSearch, query: int, sample: int, distance: float) -> None:
    """Insert ``search.X[sample]`` into the keys of a query, and tighten its distance bound."""
    keys = search.keys[query]
    insert_key(keys, make_key(distance, search.order[sample], search.index_mask))
    bound = get_distance_bound(keys[search.n_neighbors - 1], search.index_mask)
    search.distance_bounds[query] = min(search.distance_bounds[query], bound)
