"""Sum one value per leaf over many trees and rows, and find the rows with the highest sums.

As in product quantization, a row's leaves in a group of trees are packed into one integer code, so
one table look-up serves the whole group. The top-k search is block-max pruning: it skips each block
of rows whose upper bound is below a sum that k rows are known to reach.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from massest._neighbors._base_tree_index import restore_order
from massest._partitions._leaf_index import LeafIndex
from massest._partitions._ordering import order_by_leaves
from massest._utils._aligned import allocate_aligned, allocate_aligned_zeros
from massest._utils._jit import inline_kernel, kernel
from massest._utils._parallel import Runner

# A larger look-up table would not fit the L1 cache.
_MAX_TABLE_SIZE = 4096
# Filling a table must cost less than reading it.
_MIN_ROWS_PER_TABLE_ENTRY = 8
# One pass over the rows reads the tables of this many groups. The kernel is unrolled.
_GROUPS_PER_PASS = 4
# Ctrl-C takes effect between two chunks of this many codes. Each chunk fills its own tables, so it
# also has a minimum number of rows.
_MAX_CODES_PER_CHUNK = 2**27
_MIN_ROWS_PER_CHUNK = 2**14

# Smaller blocks have tighter bounds, but there are more bounds to compute.
BLOCK_SIZE = 16
# Masks and quantized values take one byte each, so that a vector instruction handles the most.
_MASK_BITS = 8
_MAX_QUANTIZED_VALUE = 255
# The blocks are padded to a multiple of this number, as a remainder takes a scalar loop.
_BLOCKS_PER_VECTOR = 128
# Rows are pruned after each stage of this many trees, whose quantized values sum within 16 bits.
_TREES_PER_STAGE = 128
# The pruning threshold comes from exact sums in k plus this many of the most promising blocks.
_N_EXTRA_SEED_BLOCKS = 16
# Pruning is skipped unless there are this many times as many blocks as that.
_MIN_BLOCKS_PER_SEED_BLOCK = 8
# The threshold is lowered by this relative amount, so that rounding prunes no row at the top.
_RELATIVE_TOLERANCE = 1e-9


class BlockBounds(NamedTuple):
    """Upper bounds on what the trees from each stage on can add to a row of each block.

    Attributes
    ----------
    quantized_bounds : ndarray of shape (n_stages + 1, n_blocks), dtype=int32
        The bound above ``offsets``, in multiples of ``quantum``.
    quantum : float
    offsets : ndarray of shape (n_stages + 1,)
        The sum of each remaining tree's minimum value.
    """

    quantized_bounds: np.ndarray
    quantum: float
    offsets: np.ndarray

    def get_bounds(self, stage: int, blocks: np.ndarray) -> np.ndarray:
        """Return the bound of each of ``blocks`` on the sum over the trees from ``stage`` on."""
        return self.quantized_bounds[stage].take(blocks) * self.quantum + self.offsets[stage]


@dataclass(frozen=True)
class PackedLeaves:
    """The leaves of the indexed rows as codes, with one base-``radix`` digit for each tree.

    Rows are sorted so that a block of adjacent positions has few different leaves in each tree.

    Attributes
    ----------
    digit_nodes : ndarray of shape (n_passes, 4, trees_per_group, radix), dtype=int
        The leaf that each digit stands for. An unused digit has the tree's first leaf, and a
        padding tree has -1.
    order : ndarray of shape (n_rows,), dtype=int
        The row at each position.
    codes : ndarray of shape (n_passes, n_rows, 4), dtype=unsigned int
        The code of each position in each group of trees.
    block_masks : ndarray of shape (n_estimators, n_blocks), dtype=uint8
        The digits are divided into 8 ranges. A bit is set if the block has a digit in that range.
    """

    digit_nodes: np.ndarray
    order: np.ndarray
    codes: np.ndarray
    block_masks: np.ndarray

    @classmethod
    def from_index(cls, index: LeafIndex) -> Self:
        """Sort the rows of ``index`` into blocks, and pack their leaves."""
        trees = index.trees
        n_trees = trees.n_estimators
        leaf_nodes = np.flatnonzero(trees.is_leaf)
        leaf_trees = np.searchsorted(trees.roots, leaf_nodes, side="right") - 1
        first_leaves = np.searchsorted(leaf_trees, np.arange(n_trees))
        digits = np.arange(len(leaf_nodes)) - first_leaves[leaf_trees]
        radix = max(int(digits.max()) + 1, 2)

        max_table_size = min(_MAX_TABLE_SIZE, index.n_rows / _MIN_ROWS_PER_TABLE_ENTRY)
        trees_per_group = 1
        while radix ** (trees_per_group + 1) <= max_table_size:
            trees_per_group += 1
        n_passes = math.ceil(n_trees / (trees_per_group * _GROUPS_PER_PASS))
        tree_leaves = np.full((n_passes * _GROUPS_PER_PASS * trees_per_group, radix), -1)
        tree_leaves[:n_trees] = leaf_nodes[first_leaves, None]
        tree_leaves[leaf_trees, digits] = leaf_nodes
        digit_nodes = tree_leaves.reshape(n_passes, _GROUPS_PER_PASS, trees_per_group, radix)

        code_dtype = np.min_scalar_type(radix**trees_per_group - 1)
        code_terms = np.zeros(len(trees.threshold), code_dtype)
        code_terms[leaf_nodes] = digits * radix ** (leaf_trees % trees_per_group)
        mask_terms = np.zeros(len(trees.threshold), np.uint8)
        mask_terms[leaf_nodes] = 1 << (digits // math.ceil(radix / _MASK_BITS))

        order = order_by_leaves(index, BLOCK_SIZE)
        codes = np.zeros((n_passes, index.n_rows, _GROUPS_PER_PASS), code_dtype)
        n_blocks = math.ceil(index.n_rows / (BLOCK_SIZE * _BLOCKS_PER_VECTOR)) * _BLOCKS_PER_VECTOR
        block_masks = allocate_aligned_zeros(np.uint8, n_trees, n_blocks)
        for tree, root in enumerate(trees.roots):
            pass_index, group = divmod(tree // trees_per_group, _GROUPS_PER_PASS)
            _pack_tree(
                index.leaves[tree],
                order,
                code_terms[root:],
                mask_terms[root:],
                group,
                codes[pass_index],
                block_masks[tree],
            )
        return cls(digit_nodes, order, codes, block_masks)

    def compute_sums(self, node_values: np.ndarray, runner: Runner) -> np.ndarray:
        """Sum ``node_values``, of shape (n_nodes,), over the leaves of each indexed row."""
        digit_values = self.gather_digit_values(node_values)
        _, sums = self._sum_positions(digit_values, np.arange(len(self.order)), runner)
        return restore_order(sums, self.order)

    def find_top_candidates(
        self, node_values: np.ndarray, k: int, runner: Runner
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find a superset of the ``k`` rows with the highest sums of ``node_values``, with ties.

        Returns the row indices, in no particular order, and their exact sums.
        """
        n_rows = len(self.order)
        digit_values = self.gather_digit_values(node_values)
        n_seed_blocks = k + _N_EXTRA_SEED_BLOCKS
        if n_rows < n_seed_blocks * _MIN_BLOCKS_PER_SEED_BLOCK * BLOCK_SIZE:
            _, sums = self._sum_positions(digit_values, np.arange(n_rows), runner)
            return self.order, sums

        bounds = self.compute_block_bounds(digit_values)
        total_bounds = bounds.get_bounds(0, np.arange(math.ceil(n_rows / BLOCK_SIZE)))
        seed_blocks = np.argpartition(total_bounds, -n_seed_blocks)[-n_seed_blocks:]
        _, seed_sums = self._sum_positions(digit_values, self._get_positions(seed_blocks), runner)
        threshold = np.partition(seed_sums, -k)[-k]
        threshold -= _RELATIVE_TOLERANCE * abs(node_values).max() * len(self.block_masks)

        def compute_required_sums(stage: int, blocks: np.ndarray) -> np.ndarray:
            return threshold - bounds.get_bounds(stage, blocks)

        positions = self._get_positions(np.flatnonzero(total_bounds >= threshold))
        positions, sums = self._sum_positions(
            digit_values, positions, runner, compute_required_sums
        )
        return self.order[positions], sums

    def gather_digit_values(self, node_values: np.ndarray) -> np.ndarray:
        """Return the value of each digit's leaf, shaped as ``digit_nodes``, with 0 for padding."""
        return np.append(node_values, 0.0).take(self.digit_nodes)

    def compute_block_bounds(self, digit_values: np.ndarray) -> BlockBounds:
        """Compute, for each stage and block, an upper bound on the sum over the remaining trees.

        ``digit_values`` is the result of ``gather_digit_values``. The leaf values are rounded up to
        one byte before they are summed.
        """
        n_trees, n_blocks = self.block_masks.shape
        trees_per_group, radix = digit_values.shape[2:]
        values = digit_values.reshape(-1, radix)[:n_trees].T.copy()
        tree_minima = values.min(axis=0)
        values -= tree_minima
        quantum = values.max() / (_MAX_QUANTIZED_VALUE - 1) or 1.0
        digits_per_bit = math.ceil(radix / _MASK_BITS)
        quantized_values = np.zeros((_MASK_BITS * digits_per_bit, n_trees))
        quantized_values[:radix] = np.ceil(values / quantum)
        bit_bounds = quantized_values.reshape(_MASK_BITS, digits_per_bit, n_trees).max(axis=1)
        bit_bounds = bit_bounds.T.astype(np.uint8, order="C")

        trees_per_stage = self._passes_per_stage * _GROUPS_PER_PASS * trees_per_group
        n_stages = math.ceil(n_trees / trees_per_stage)
        stage_bounds = allocate_aligned_zeros(np.uint16, n_stages, n_blocks)
        remaining_bounds = np.zeros((n_stages + 1, n_blocks), np.int32)
        offsets = np.zeros(n_stages + 1)
        for stage in reversed(range(n_stages)):
            trees = slice(stage * trees_per_stage, (stage + 1) * trees_per_stage)
            _add_block_bounds(self.block_masks[trees], bit_bounds[trees], stage_bounds[stage])
            np.add(remaining_bounds[stage + 1], stage_bounds[stage], out=remaining_bounds[stage])
            offsets[stage] = tree_minima[trees.start :].sum()
        return BlockBounds(remaining_bounds, quantum, offsets)

    @property
    def _passes_per_stage(self) -> int:
        return _TREES_PER_STAGE // (_GROUPS_PER_PASS * self.digit_nodes.shape[2])

    def _get_positions(self, blocks: np.ndarray) -> np.ndarray:
        """Return the positions of all rows in ``blocks``."""
        positions = (blocks[:, None] * BLOCK_SIZE + np.arange(BLOCK_SIZE)).ravel()
        return positions[positions < len(self.order)]

    def _sum_positions(
        self,
        digit_values: np.ndarray,
        positions: np.ndarray,
        runner: Runner,
        compute_required_sums: Callable[[int, np.ndarray], np.ndarray] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sum the digit values of the rows at ``positions``; return the unpruned ones and the sums.

        A row is pruned if its partial sum before a stage is below
        ``compute_required_sums(stage, its block)``.
        """
        n_passes, _, trees_per_group, radix = digit_values.shape

        def sum_chunk(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            tables = allocate_aligned(np.float64, _GROUPS_PER_PASS, radix**trees_per_group)
            remaining = positions[start:stop]
            sums = np.zeros(stop - start)
            for stage, first_pass in enumerate(range(0, n_passes, self._passes_per_stage)):
                passes = slice(first_pass, first_pass + self._passes_per_stage)
                _add_code_values(digit_values[passes], self.codes[passes], remaining, tables, sums)
                if compute_required_sums is not None:
                    required_sums = compute_required_sums(stage + 1, remaining // BLOCK_SIZE)
                    kept = np.flatnonzero(sums >= required_sums)
                    remaining = remaining.take(kept)
                    sums = sums.take(kept)
            return remaining, sums

        max_chunk_size = _MAX_CODES_PER_CHUNK // (n_passes * _GROUPS_PER_PASS)
        rows_per_thread = math.ceil(len(positions) / runner.n_threads)
        chunk_size = max(min(max_chunk_size, rows_per_thread), _MIN_ROWS_PER_CHUNK)
        chunks = runner.map_chunks(sum_chunk, len(positions), chunk_size, "Scoring")
        chunk_positions, chunk_sums = zip(*chunks, strict=True)
        return np.concatenate(chunk_positions), np.concatenate(chunk_sums)


@kernel(allocates=False)
def _pack_tree(
    leaves: np.ndarray,
    order: np.ndarray,
    code_terms: np.ndarray,
    mask_terms: np.ndarray,
    group: int,
    codes: np.ndarray,
    block_masks: np.ndarray,
) -> None:
    """Add one tree's digit to each row's code, and write that tree's mask for each block.

    Parameters
    ----------
    leaves : ndarray of shape (n_rows,), dtype=unsigned int
        Each row's leaf, as an offset from the root.
    order : ndarray of shape (n_rows,), dtype=int
        The row at each position.
    code_terms, mask_terms : ndarray, dtype=unsigned int
        For each leaf offset, its digit times the tree's power of the radix, and its mask bit.
    group : int
        The column of ``codes`` that the tree belongs to.
    codes : ndarray of shape (n_rows, 4), dtype=unsigned int
    block_masks : ndarray of shape (n_blocks,), dtype=uint8
    """
    for block in range(len(block_masks)):
        mask = 0
        for position in range(block * BLOCK_SIZE, min((block + 1) * BLOCK_SIZE, len(order))):
            leaf = leaves[np.uintp(order[np.uintp(position)])]
            codes[np.uintp(position), np.uintp(group)] += code_terms[leaf]
            mask |= mask_terms[leaf]
        block_masks[block] = mask


@inline_kernel
def _find_max_below(bit_bounds: np.ndarray, limit: int) -> tuple[np.uint8, np.uint8]:
    """Return the largest of ``bit_bounds`` that is below ``limit``, and the mask of its indices.

    ``bit_bounds`` is uint8, of shape (8,). Both results are 0 if no positive value qualifies.
    """
    maximum = 0
    for bit_index in range(_MASK_BITS):
        maximum = max(maximum, bit_bounds[bit_index] * (bit_bounds[bit_index] < limit))
    mask = 0
    for bit_index in range(_MASK_BITS):
        mask |= (0 < bit_bounds[bit_index] == maximum) << bit_index
    return np.uint8(maximum), np.uint8(mask)


@kernel(allocates=False)
def _add_block_bounds(block_masks: np.ndarray, bit_bounds: np.ndarray, sums: np.ndarray) -> None:
    """Add to ``sums``, for each tree, an upper bound on the quantized values in each block.

    The bound is the largest value among a mask's bits. Positive values below the third largest are
    rounded up to it, so a block takes three tests and not eight.

    Parameters
    ----------
    block_masks : ndarray of shape (n_trees, n_blocks), dtype=uint8
    bit_bounds : ndarray of shape (n_trees, 8), dtype=uint8
        The largest quantized value among the digits of each mask bit.
    sums : ndarray of shape (n_blocks,), dtype=uint16
    """
    for tree in range(len(block_masks)):
        masks = block_masks[tree]
        tree_bounds = bit_bounds[tree]
        first, first_mask = _find_max_below(tree_bounds, _MAX_QUANTIZED_VALUE + 1)
        second, second_mask = _find_max_below(tree_bounds, first)
        third, _ = _find_max_below(tree_bounds, second)
        positive_mask = np.uint8(0)
        for bit_index in range(_MASK_BITS):
            positive_mask = np.uint8(positive_mask | (tree_bounds[bit_index] > 0) << bit_index)
        for block in range(len(masks)):
            bound = third if np.uint8(masks[block] & positive_mask) else np.uint8(0)
            bound = second if np.uint8(masks[block] & second_mask) else bound
            sums[block] += first if np.uint8(masks[block] & first_mask) else bound


@inline_kernel
def _tabulate_code_values(digit_values: np.ndarray, table: np.ndarray) -> None:
    """Fill ``table[code]`` with the sum of the values of that code's digits.

    Parameters
    ----------
    digit_values : ndarray of shape (trees_per_group, radix), dtype=float64
        The first tree has the least significant digit.
    table : ndarray of shape (radix**trees_per_group,), dtype=float64
    """
    table[0] = 0.0
    n_filled = 1
    for values in digit_values:
        for digit in range(len(values) - 1, 0, -1):
            entries = table[digit * n_filled :]
            value = values[digit]
            for code in range(n_filled):
                entries[code] = table[code] + value
        value = values[0]
        for code in range(n_filled):
            table[code] += value
        n_filled *= len(values)


@kernel(allocates=False)
def _add_code_values(
    digit_values: np.ndarray,
    codes: np.ndarray,
    positions: np.ndarray,
    tables: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the values of all digits in the codes at ``positions`` to ``sums``.

    Parameters
    ----------
    digit_values : ndarray of shape (n_passes, 4, trees_per_group, radix), dtype=float64
    codes : ndarray of shape (n_passes, n_rows, 4), dtype=unsigned int
    positions : ndarray of shape (n_positions,), dtype=int
    tables : ndarray of shape (4, radix**trees_per_group), dtype=float64
        Scratch space.
    sums : ndarray of shape (n_positions,), dtype=float64
    """
    table_0 = tables[0]
    table_1 = tables[1]
    table_2 = tables[2]
    table_3 = tables[3]
    for pass_index in range(len(codes)):
        for group in range(_GROUPS_PER_PASS):
            _tabulate_code_values(digit_values[pass_index, group], tables[group])
        pass_codes = codes[pass_index]
        for i in range(len(positions)):
            position = np.uintp(positions[i])
            first_pair = table_0[pass_codes[position, 0]] + table_1[pass_codes[position, 1]]
            second_pair = table_2[pass_codes[position, 2]] + table_3[pass_codes[position, 3]]
            sums[i] += first_pair + second_pair
