"""The densities of classes with few samples per tree, stored as the paths of those samples.

The trees of all classes make the same splits, and a path encodes each left or right turn as one
bit. The density of a small class at a query therefore depends only on the training path that has
the longest common prefix with the query's path, and on the length of that prefix.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from massest._partitions._path_encoding import MAX_ENCODED_DEPTH, PathEncodedTrees
from massest._utils._jit import kernel
from massest._utils._parallel import Runner
from massest._utils._serialization import stored
from massest.bayes._subsamples import StratifiedSubsamples

MAX_SMALL_CLASS_SIZE = 32  # Scoring time is linear in the class size, so larger classes get trees.
_SPLIT_PSEUDOCOUNT = 0.1
_TREES_PER_CHUNK = 2**12  # Python handles KeyboardInterrupt between chunks.
_BYTES_PER_PATH = 8 * (
    MAX_ENCODED_DEPTH + 3
)  # Calibration needs two float32 lookup tables for each path.

_FLOAT32_MANTISSA_BITS = 23
_FLOAT32_MANTISSA_MASK = (1 << _FLOAT32_MANTISSA_BITS) - 1
_FLOAT32_EXPONENT_MASK = 255 << _FLOAT32_MANTISSA_BITS
_FLOAT32_EXPONENT_BIAS = 127
_MAX_KEY = 2**31 - 1


def compute_split_log_ratio(counts: np.ndarray, parent_counts: np.ndarray) -> np.ndarray:
    """Compute the smoothed log ratio of a child's density to its parent's, at half the volume."""
    return np.log(2 * (counts + _SPLIT_PSEUDOCOUNT) / (parent_counts + 2 * _SPLIT_PSEUDOCOUNT))


@stored("small class densities")
@dataclass(frozen=True)
class SmallClassDensities:
    """The densities of all small classes.

    Attributes
    ----------
    path_encoder : PathEncodedTrees
        Trees of one node each, which define the splits.
    depth : int
        The number of leading bits of a path that are splits.
    class_indices : ndarray of shape (n_small_classes,)
    class_starts : ndarray of shape (n_small_classes + 1,)
        Class k has the rows of ``paths`` from ``class_starts[k]`` to ``class_starts[k + 1]``.
    paths : ndarray of shape (n_paths, n_estimators), dtype=uint16
        The paths of each tree's subsample, with the root's split in the highest bit.
    """

    path_encoder: PathEncodedTrees
    depth: int
    class_indices: np.ndarray
    class_starts: np.ndarray
    paths: np.ndarray

    @classmethod
    def fit(
        cls,
        path_encoder: PathEncodedTrees,
        depth: int,
        subsamples: StratifiedSubsamples,
        is_small: np.ndarray,
    ) -> "SmallClassDensities":
        """Encode the paths of the subsampled rows of each class for which ``is_small`` is True."""
        class_sizes = subsamples.class_sizes[is_small]
        subsamples.check_memory(_BYTES_PER_PATH * class_sizes.sum())
        rows = subsamples.row_indices[:, is_small.repeat(subsamples.class_sizes)]
        paths = np.take_along_axis(
            path_encoder.encode_paths(subsamples.X_transposed), rows, axis=1
        ).T.copy()
        class_starts = np.append(0, np.cumsum(class_sizes))
        _truncate_paths(class_starts, paths)
        return cls(path_encoder, depth, np.flatnonzero(is_small), class_starts, paths)

    def compute_log_densities(self, X_transposed: np.ndarray) -> np.ndarray:
        """Average the trees' log densities into an array of shape (n_small_classes, n_samples)."""
        n_samples = X_transposed.shape[1]
        totals = np.zeros((len(self.class_indices), n_samples))
        _add_log_densities(
            self.path_encoder.encode_paths(X_transposed),
            self.class_starts,
            self.paths,
            self._lookup_table.ravel(),
            np.empty(n_samples, dtype=np.uint32),
            totals,
        )
        totals /= self.path_encoder.n_estimators
        return totals

    def compute_optimism(self, subsamples: StratifiedSubsamples) -> np.ndarray:
        """Compute each training sample's in-sample minus leave-one-out mean log density.

        The density is that of the sample's own class. The result is 0 outside the small classes.
        """
        gains = self._lookup_table[..., 0] - self._build_lookup_table(n_left_out=1)[..., 0]
        is_small = np.isin(subsamples.labels[subsamples.row_indices[0]], self.class_indices)
        rows = subsamples.row_indices[:, is_small]
        total_gains = np.bincount(rows.ravel(), gains.T.ravel(), len(subsamples.labels))
        return total_gains / self.path_encoder.n_estimators

    @cached_property
    def _lookup_table(self) -> np.ndarray:
        """The log densities of ``_build_lookup_table`` with no sample left out."""
        return self._build_lookup_table(n_left_out=0)

    def _build_lookup_table(self, n_left_out: int) -> np.ndarray:
        """Tabulate the log density of a query by its nearest path, with reduced node counts.

        Entry [path, tree, k] is for a query that shares all but the last k bits of that path.
        ``n_left_out`` is subtracted from every count.
        """
        counts = np.maximum(np.arange(MAX_SMALL_CLASS_SIZE + 1) - n_left_out, 0)
        parent_counts = counts[:, None]
        log_ratios = compute_split_log_ratio(counts, parent_counts)
        log_ratios_by_leaf_size = np.array(
            [np.where(parent_counts > leaf_size, log_ratios, 0) for leaf_size in (0, 1)]
        )
        table = np.empty((*self.paths.shape, MAX_ENCODED_DEPTH + 1), dtype=np.float32)
        node_counts = np.empty(MAX_ENCODED_DEPTH + 1, np.intp)

        def fill_classes(start: int, stop: int) -> None:
            class_starts = self.class_starts[start : stop + 1]
            _fill_lookup_table(
                class_starts, self.paths, self.depth, log_ratios_by_leaf_size, node_counts, table
            )

        chunk_size = max(1, _TREES_PER_CHUNK // self.path_encoder.n_estimators)
        Runner().map_chunks(fill_classes, len(self.class_indices), chunk_size, "Counting")
        return table


@kernel(allocates=False)
def _truncate_paths(class_starts: np.ndarray, paths: np.ndarray) -> None:
    """Zero the bits of each path after the split that isolates it from the rest of its class.

    Those bits do not affect the density, but would reveal the training sample's exact position. A
    class of one sample is left unchanged, because its density depends on every bit.

    Parameters
    ----------
    class_starts : ndarray of shape (n_classes + 1,), dtype=intp
    paths : ndarray of shape (n_paths, n_estimators), dtype=uint16
        Modified in place.
    """
    for class_index in range(len(class_starts) - 1):
        start = class_starts[class_index]
        stop = class_starts[class_index + 1]
        if stop - start == 1:
            continue
        for row in range(start, stop):
            for tree in range(paths.shape[1]):
                min_difference = np.intp(1 << MAX_ENCODED_DEPTH)
                for other in range(start, stop):
                    if other != row:
                        difference = np.intp(paths[row, tree] ^ paths[other, tree])
                        if difference < min_difference:
                            min_difference = difference
                n_unused_bits = 0
                while min_difference >> (n_unused_bits + 1):
                    n_unused_bits += 1
                paths[row, tree] = paths[row, tree] >> n_unused_bits << n_unused_bits


@kernel(allocates=False)
def _fill_lookup_table(
    class_starts: np.ndarray,
    paths: np.ndarray,
    max_depth: int,
    log_ratios_by_leaf_size: np.ndarray,
    node_counts: np.ndarray,
    table: np.ndarray,
) -> None:
    """Write the log density of a query that leaves each training path at each depth.

    Parameters
    ----------
    class_starts : ndarray of shape (n_classes + 1,), dtype=intp
        The rows of ``paths`` and ``table`` that belong to each class to process.
    paths : ndarray of shape (n_paths, n_estimators), dtype=uint16
    max_depth : int
    log_ratios_by_leaf_size : ndarray of shape (2, max_count + 1, max_count + 1), dtype=float64
        Indexed by leaf size, parent count and child count. A class of one sample has leaf size 0.
    node_counts : ndarray of shape (MAX_ENCODED_DEPTH + 1,), dtype=intp
        A scratch buffer.
    table : ndarray of shape (n_paths, n_estimators, MAX_ENCODED_DEPTH + 1), dtype=float32
        The last index is the number of bits after the common prefix.
    """
    for class_index in range(len(class_starts) - 1):
        start = class_starts[class_index]
        stop = class_starts[class_index + 1]
        log_ratios = log_ratios_by_leaf_size[1 if stop - start > 1 else 0]
        for row in range(start, stop):
            for tree in range(paths.shape[1]):
                for depth in range(MAX_ENCODED_DEPTH + 1):
                    node_counts[depth] = 0
                for other in range(start, stop):
                    difference = np.intp(paths[row, tree] ^ paths[other, tree])
                    for depth in range(MAX_ENCODED_DEPTH + 1):
                        node_counts[depth] += difference >> (MAX_ENCODED_DEPTH - depth) == 0
                log_density = 0.0
                for depth in range(MAX_ENCODED_DEPTH):
                    # The query's side is empty, or another path would share a longer prefix.
                    count = node_counts[depth]
                    table[row, tree, MAX_ENCODED_DEPTH - depth] = log_density + log_ratios[count, 0]
                    if depth < max_depth:
                        log_density += log_ratios[count, node_counts[depth + 1]]
                table[row, tree, 0] = log_density


@kernel(allocates=False)
def _add_log_densities(
    query_paths: np.ndarray,
    class_starts: np.ndarray,
    paths: np.ndarray,
    flat_table: np.ndarray,
    keys: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each tree's log density of each query under each class to ``out``.

    The float32 exponent of ``2 * (query ^ path) + 1`` is the number of bits after the common
    prefix. A key has that exponent above the path's index, so one vectorized minimum finds both.

    Parameters
    ----------
    query_paths : ndarray of shape (n_estimators, n_queries), dtype=uint16
    class_starts : ndarray of shape (n_classes + 1,), dtype=intp
    paths : ndarray of shape (n_paths, n_estimators), dtype=uint16
    flat_table : ndarray of shape (n_paths * n_estimators * (MAX_ENCODED_DEPTH + 1),), dtype=float32
        The flattened output of ``_fill_lookup_table``.
    keys : ndarray of shape (n_queries,), dtype=uint32
        A scratch buffer.
    out : ndarray of shape (n_classes, n_queries), dtype=float64
    """
    uint32 = np.uint32
    n_estimators, n_queries = query_paths.shape
    row_stride = uint32(n_estimators * (MAX_ENCODED_DEPTH + 1))
    for class_index in range(len(out)):
        start = class_starts[class_index]
        totals = out[class_index]
        for tree in range(n_estimators):
            queries = query_paths[tree]
            for i in range(n_queries):
                keys[i] = _MAX_KEY
            for row in range(class_starts[class_index + 1] - start):
                path = paths[start + row, tree]
                for i in range(n_queries):
                    bits = np.float32(np.int32(2 * uint32(queries[i] ^ path) + 1)).view(np.uint32)
                    key = uint32(uint32(bits & _FLOAT32_EXPONENT_MASK) | uint32(row))
                    keys[i] = min(keys[i], key)
            # Convert the keys to indices into the part of the table for this class and tree.
            for i in range(n_queries):
                row_offset = uint32(uint32(keys[i] & _FLOAT32_MANTISSA_MASK) * row_stride)
                exponent = uint32(keys[i] >> _FLOAT32_MANTISSA_BITS)
                keys[i] = uint32(row_offset + exponent - _FLOAT32_EXPONENT_BIAS)
            table = flat_table[(start * n_estimators + tree) * (MAX_ENCODED_DEPTH + 1) :]
            for i in range(n_queries):
                totals[i] += table[keys[i]]
