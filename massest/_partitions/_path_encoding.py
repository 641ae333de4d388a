"""Apply shallow midpoint trees without traversing them.

Rows are rounded to a 16-bit lattice. The side of each split is then the top bit of one wrapping
16-bit product, so vector instructions compute the 16-bit path codes of many rows at once. A path
code gives the leaf by two table look-ups.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from massest._partitions._trees import Trees
from massest._utils._aligned import allocate_aligned
from massest._utils._jit import kernel
from massest._utils._serialization import stored

# A path code has one bit for each depth, with the root's split in the top bit.
MAX_ENCODED_DEPTH = 16
_N_CODES = 2**MAX_ENCODED_DEPTH
_ALL_CODES = np.arange(_N_CODES, dtype=np.uint16)
# The first look-up takes this many leading bits of a code.
_PREFIX_BITS = 8
# A directory entry packs two numbers, as offset << _SHIFT_FIELD_BITS | shift, to take one load.
_SHIFT_FIELD_BITS = 8
# A shift is at most 16. Processors apply this mask to a shift anyway, so it costs nothing.
_SHIFT_MASK = 63
# Codes are computed for this many rows at a time, so that they stay in the L1 cache.
_ROWS_PER_TILE = 1024

_LATTICE_SIZE = 2**16
# The training data spans _DATA_SPAN lattice units from _DATA_START. This leaves space for any work
# space on both sides, and keeps every threshold exact enough in float32.
_DATA_SPAN = 4096
_DATA_START = 12288
# This keeps the spacing of a constant feature positive.
_MIN_FEATURE_RANGE = np.float32(1e-30)
# A work space is widened by a margin that covers rounding, and has a minimum radius, in units.
_RADIUS_MARGIN = 4
_MIN_RADIUS = 64

# A row goes right if the top bit of uint16(clip(value - low, 0, width) * factor) is set.
ENCODED_SPLIT_DTYPE = np.dtype(
    [("feature", np.uint32), ("low", np.uint32), ("width", np.uint32), ("factor", np.uint32)]
)


class _LeafTable(NamedTuple):
    """A two-level table that maps a path code to a leaf.

    Attributes
    ----------
    directory : ndarray of shape (n_estimators, 256), dtype=int64
        A packed offset and shift for each leading byte of a code. The code's slot is
        ``offset + (code >> shift)``.
    leaves : ndarray of shape (n_slots,), dtype=int32
        The leaf in each slot.
    """

    directory: np.ndarray
    leaves: np.ndarray


@stored("path-encoded trees")
@dataclass(frozen=True)
class PathEncodedTrees(Trees):
    """Midpoint trees of depth at most 16, whose thresholds are in lattice units.

    Attributes
    ----------
    lattice_origin, lattice_spacing : ndarray of shape (n_features,), dtype=float32
        The result of ``fit_lattice``.
    encoded_splits : ndarray of shape (n_estimators, 16), dtype=ENCODED_SPLIT_DTYPE
        The split at each depth of each tree.
    """

    lattice_origin: np.ndarray
    lattice_spacing: np.ndarray
    encoded_splits: np.ndarray

    @cached_property
    def _leaf_table(self) -> _LeafTable:
        heights = np.zeros(len(self.left_child), dtype=np.int32)
        directory = np.empty((self.n_estimators, 1 << _PREFIX_BITS), dtype=np.int64)
        n_subtrees = np.count_nonzero(self.depth == _PREFIX_BITS)
        max_slots = len(self.left_child) + (n_subtrees << (MAX_ENCODED_DEPTH - _PREFIX_BITS))
        leaves = np.empty(max_slots, dtype=np.int32)
        n_slots = _build_leaf_table(self.roots, self.left_child, heights, directory, leaves)
        return _LeafTable(directory, leaves[:n_slots].copy())

    @cached_property
    def _identity_directory(self) -> np.ndarray:
        """A directory with offset 0 and shift 0, under which each code is its own slot."""
        return np.zeros((self.n_estimators, 1 << _PREFIX_BITS), dtype=np.int64)

    def make_lookup_table(self, region_values: np.ndarray) -> np.ndarray:
        """Return the value of the leaf in each slot of the leaf table."""
        return region_values.take(self._leaf_table.leaves)

    def sum_values(self, X_transposed: np.ndarray, lookup_table: np.ndarray) -> np.ndarray:
        """Sum the values of each row's leaves over the trees, without storing the leaves."""
        sums = np.zeros((1, X_transposed.shape[1]))
        self._add_slot_values(X_transposed, self._leaf_table.directory, lookup_table, sums)
        return sums[0]

    def apply(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the index of each row's leaf: int32, of shape (n_estimators, n_samples)."""
        leaves = np.zeros((self.n_estimators, X_transposed.shape[1]), dtype=np.int32)
        table = self._leaf_table
        self._add_slot_values(X_transposed, table.directory, table.leaves, leaves)
        return leaves

    def encode_paths(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return each row's path code to full depth: uint16, of shape (n_estimators, n_samples).

        The code continues below the row's leaf, as if the tree were complete.
        """
        codes = np.zeros((self.n_estimators, X_transposed.shape[1]), dtype=np.uint16)
        self._add_slot_values(X_transposed, self._identity_directory, _ALL_CODES, codes)
        return codes

    def _add_slot_values(
        self,
        X_transposed: np.ndarray,
        directory: np.ndarray,
        slot_values: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Round the rows to the lattice, and add the value of each row's slots to ``out``."""
        X_lattice = round_to_lattice(X_transposed, self.lattice_origin, self.lattice_spacing)
        codes = np.empty(_ROWS_PER_TILE, dtype=np.uint16)
        _encode_and_look_up(X_lattice, self.encoded_splits, directory, slot_values, codes, out)


def fit_lattice(minima: np.ndarray, maxima: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's lattice origin, and the spacing that gives its range 4,096 units."""
    return minima, np.maximum(maxima - minima, _MIN_FEATURE_RANGE) / np.float32(_DATA_SPAN)


def round_to_lattice(
    X_transposed: np.ndarray, origin: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """Round ``(X - origin) / spacing + 12288`` to uint16, clipping values that are out of range."""
    X_lattice = allocate_aligned(np.uint16, *X_transposed.shape)
    _quantize_features(X_transposed, origin, spacing, X_lattice)
    return X_lattice


def snap_work_spaces(centers: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Widen intervals so that each starts on the lattice and 2**16 is a multiple of its width.

    The arguments and the returned centers and radii are in lattice units.
    """
    max_radius = _LATTICE_SIZE / 2
    n_repeats = np.floor(max_radius / np.maximum(radii + _RADIUS_MARGIN, _MIN_RADIUS))
    radii = max_radius / n_repeats
    return np.round(centers - radii) + radii, radii


def encode_splits(
    features: np.ndarray, centers: np.ndarray, radii: np.ndarray, n_earlier_splits: np.ndarray
) -> np.ndarray:
    """Convert snapped work spaces to records of ``ENCODED_SPLIT_DTYPE``.

    The arguments have shape (n_estimators, max_depth), and the result (n_estimators, 16). The
    records beyond max_depth are zero, which sends every row left.
    """
    n_estimators, max_depth = features.shape
    # Multiplying by n_repeats stretches a work space over all 16 bits. Each earlier split on the
    # feature has used one leading bit, which a further doubling shifts out.
    n_repeats = np.round(_LATTICE_SIZE / 2 / radii).astype(np.int64)
    splits = np.zeros((n_estimators, MAX_ENCODED_DEPTH), dtype=ENCODED_SPLIT_DTYPE)
    splits["feature"][:, :max_depth] = features
    splits["low"][:, :max_depth] = np.round(centers - radii)
    splits["width"][:, :max_depth] = (_LATTICE_SIZE - 1) // n_repeats
    splits["factor"][:, :max_depth] = (n_repeats << n_earlier_splits) % _LATTICE_SIZE
    return splits


@kernel(allocates=False)
def _quantize_features(
    X_transposed: np.ndarray, origin: np.ndarray, spacing: np.ndarray, out: np.ndarray
) -> None:
    """Write the nearest lattice coordinate of each value to ``out``, clipped to 16 bits.

    Parameters
    ----------
    X_transposed : ndarray of shape (n_features, n_samples), dtype=float32
    origin, spacing : ndarray of shape (n_features,), dtype=float32
    out : ndarray of shape (n_features, n_samples), dtype=uint16
    """
    min_position = np.float32(0)
    max_position = np.float32(_LATTICE_SIZE - 1)
    offset = np.float32(_DATA_START + 0.5)  # The half turns truncation into rounding.
    for feature in range(len(X_transposed)):
        feature_origin = origin[feature]
        scale = np.float32(1) / spacing[feature]
        for i in range(X_transposed.shape[1]):
            position = (X_transposed[feature, i] - feature_origin) * scale + offset
            position = position if position > min_position else min_position
            out[feature, i] = np.int32(position if position < max_position else max_position)


@kernel(allocates=False)
def _build_leaf_table(
    roots: np.ndarray,
    left_child: np.ndarray,
    heights: np.ndarray,
    directory: np.ndarray,
    leaves: np.ndarray,
) -> int:
    """Fill the two-level table from path codes to leaves, and return its number of slots.

    A subtree of height h at depth 8 takes 2**h slots, and a leaf above that depth takes one.

    Parameters
    ----------
    roots, left_child : ndarray
        The fields of ``Trees``, whose depth is at most 16.
    heights : ndarray of shape (n_nodes,), dtype=int32
        Scratch space, initially zero.
    directory : ndarray of shape (n_estimators, 256), dtype=int64
    leaves : ndarray of shape (max_slots,), dtype=int32
        These two receive the fields of ``_LeafTable``.
    """
    for node in range(len(left_child) - 1, -1, -1):
        if left_child[node] != node:
            heights[node] = 1 + max(heights[left_child[node]], heights[left_child[node] + 1])

    n_slots = 0
    for tree in range(len(roots)):
        code = 0
        subtree_stop_code = 0
        offset = 0
        shift = 0
        while code < _N_CODES:  # Each iteration visits the next leaf from left to right.
            node = roots[tree]
            subtree_root = node
            depth = 0
            while left_child[node] != node:
                node = left_child[node] + ((code >> (MAX_ENCODED_DEPTH - 1 - depth)) & 1)
                depth += 1
                subtree_root = node if depth <= _PREFIX_BITS else subtree_root
            if code == subtree_stop_code:
                subtree_depth = min(depth, _PREFIX_BITS)
                shift = MAX_ENCODED_DEPTH - subtree_depth - heights[subtree_root]
                subtree_stop_code = code + (_N_CODES >> subtree_depth)
                offset = n_slots - (code >> shift)
                first_prefix = code >> (MAX_ENCODED_DEPTH - _PREFIX_BITS)
                for prefix in range(
                    first_prefix, subtree_stop_code >> (MAX_ENCODED_DEPTH - _PREFIX_BITS)
                ):
                    directory[tree, prefix] = (offset << _SHIFT_FIELD_BITS) | shift
            code += _N_CODES >> depth
            while n_slots < offset + (code >> shift):
                leaves[n_slots] = node
                n_slots += 1
    return n_slots


@kernel(allocates=False)
def _encode_and_look_up(
    X_lattice: np.ndarray,
    encoded_splits: np.ndarray,
    directory: np.ndarray,
    slot_values: np.ndarray,
    codes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute each row's path code in each tree, and add the value of its slot to ``out``.

    Parameters
    ----------
    X_lattice : ndarray of shape (n_features, n_samples), dtype=uint16
    encoded_splits : ndarray of shape (n_estimators, 16), dtype=ENCODED_SPLIT_DTYPE
    directory : ndarray of shape (n_estimators, 256), dtype=int64
        See ``_LeafTable``.
    slot_values : ndarray of shape (n_slots,)
    codes : ndarray of shape (_ROWS_PER_TILE,), dtype=uint16
        Scratch space. Its old bits are shifted out, so it needs no initialization.
    out : ndarray of shape (n_estimators, n_samples) or (1, n_samples)
        With one row, it receives the sum over the trees.
    """
    n_samples = X_lattice.shape[1]

    def load_split(tree: int, depth: int) -> tuple[int, ...]:
        """Copy a record to scalars, which stay in registers during the vector loop."""
        split = encoded_splits[tree, depth]
        return split["feature"], split["low"], split["width"], split["factor"]

    def append_bit(code: Any, split: tuple[int, ...], row: Any) -> Any:
        """Shift the row's side of ``split`` into ``code``. The casts keep vector lanes 16-bit."""
        feature, wide_low, wide_width, wide_factor = split
        low = np.uint16(wide_low)
        width = np.uint16(wide_width)
        value = X_lattice[feature, row]
        position = np.uint16((value if value > low else low) - low)
        product = np.uint16((position if position < width else width) * np.uint16(wide_factor))
        return np.uint16(np.uint16(code << 1) | np.uint16(product >> 15))

    for start in range(0, n_samples, _ROWS_PER_TILE):
        tile_size = _ROWS_PER_TILE if start + _ROWS_PER_TILE < n_samples else n_samples - start
        first_row = np.uint64(start)
        for tree in range(len(encoded_splits)):
            for depth in range(
                0, MAX_ENCODED_DEPTH, 4
            ):  # Four splits in each pass fill the registers.
                split_0 = load_split(tree, depth)
                split_1 = load_split(tree, depth + 1)
                split_2 = load_split(tree, depth + 2)
                split_3 = load_split(tree, depth + 3)
                for i in range(tile_size):
                    row = first_row + np.uint64(i)
                    partial_code = append_bit(append_bit(codes[i], split_0, row), split_1, row)
                    codes[i] = append_bit(append_bit(partial_code, split_2, row), split_3, row)
            out_row = tree if len(out) > 1 else 0
            for i in range(tile_size):
                code = np.int64(codes[i])
                entry = directory[tree, np.uint64(code >> (MAX_ENCODED_DEPTH - _PREFIX_BITS))]
                slot = np.uint64((entry >> _SHIFT_FIELD_BITS) + (code >> (entry & _SHIFT_MASK)))
                out[out_row, first_row + np.uint64(i)] += slot_values[slot]
