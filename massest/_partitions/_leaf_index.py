"""The leaves of the training rows in isolation trees, by which other rows are compared to them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from massest._partitions._lca import (
    N_LANES,
    NodeSimilarity,
    compute_leaf_similarities,
    compute_subtree_sums,
)
from massest._partitions._trees import Trees
from massest._utils._memory import allocate_prefaulted, require_memory
from massest._utils._parallel import Runner
from massest._utils._serialization import stored
from massest._utils._validation import check_choice

# The isolation kernel needs leaves that hold many rows, while mass is more local in deep trees.
_DEFAULT_MAX_SAMPLES = {"mass": 256, "isolation": 16}
# Up to this many queries are compared one at a time, as most vector lanes would be empty.
_MAX_UNBATCHED_QUERIES = 6


def check_measure(measure: Any, max_samples: float | None) -> tuple[str, float]:
    """Validate ``measure``, and return it with ``max_samples`` or else that measure's default."""
    measure = check_choice(measure, "measure", _DEFAULT_MAX_SAMPLES)
    return measure, _DEFAULT_MAX_SAMPLES[measure] if max_samples is None else max_samples


def find_leaf_offsets(trees: Trees, X_transposed: np.ndarray) -> np.ndarray:
    """Find each row's leaves as offsets from the roots: int32, of shape (n_trees, n_samples)."""
    return trees.apply(X_transposed) - trees.roots[:, None]


@stored("leaf index")
@dataclass(frozen=True)
class LeafIndex:
    """Isolation trees, with the leaves of the indexed rows and each node's row count.

    Attributes
    ----------
    trees : Trees
    leaves : ndarray of shape (n_estimators, n_rows), dtype=unsigned int
        The leaf of each indexed row, as an offset from the tree's root so that the dtype is small.
    counts : ndarray of shape (n_nodes,), dtype=float64
        The number of training rows in each node, even if only some of them are indexed.
    """

    trees: Trees
    leaves: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_leaves(cls, trees: Trees, leaves: np.ndarray) -> Self:
        """Create the index of the rows that have these ``leaves``, counting them in every node."""
        leaf_counts = [
            np.bincount(tree_leaves, minlength=n_nodes)
            for tree_leaves, n_nodes in zip(leaves, trees.tree_sizes, strict=True)
        ]
        return cls(trees, leaves, compute_subtree_sums(trees, np.hstack(leaf_counts)))

    @property
    def n_rows(self) -> int:
        """The number of indexed rows."""
        return self.leaves.shape[1]

    @cached_property
    def path_lengths(self) -> np.ndarray:
        """The depth of each indexed row's leaf, with shape (n_estimators, n_rows)."""
        depth = self.trees.depth.astype(np.min_scalar_type(self.trees.depth.max()))
        pairs = zip(self.trees.roots, self.leaves, strict=True)
        return np.array([depth[root:].take(tree_leaves) for root, tree_leaves in pairs])

    def select_rows(self, row_indices: np.ndarray) -> Self:
        """Return an index of only these rows, which keeps the node counts of all rows."""
        return replace(self, leaves=self.leaves.take(row_indices, axis=1))

    def apply(self, X_transposed: np.ndarray) -> np.ndarray:
        """Return the leaves of new rows, in the layout and dtype of the ``leaves`` attribute."""
        return find_leaf_offsets(self.trees, X_transposed).astype(self.leaves.dtype)

    def make_node_similarity(self, measure: str) -> NodeSimilarity:
        """Express ``measure`` as values of the lowest common ancestor of two rows.

        In each tree, ``"mass"`` is ``1 - count(ancestor) / n_samples``, ``"isolation"`` is 1 if the
        ancestor is a leaf, and ``"relative-mass"`` is ``count(query leaf) / count(ancestor)``.
        """
        n_trees = self.trees.n_estimators
        counts = self.counts.astype(np.float32)
        ones = np.ones_like(counts)
        if measure == "mass":
            n_samples = int(self.counts[0])
            return NodeSimilarity(n_samples - counts, ones, n_trees * n_samples)
        if measure == "isolation":
            return NodeSimilarity(self.trees.is_leaf.astype(np.float32), ones, n_trees)
        return NodeSimilarity(1 / counts, counts, n_trees)

    def compare_in_batches(
        self,
        measure: str,
        query_leaves: np.ndarray,
        store_batch: Callable[[slice, np.ndarray], None],
        runner: Runner,
        upper_triangle: bool = False,
    ) -> None:
        """Compute the similarities of batches of queries to the indexed rows, on threads.

        Each batch is passed to ``store_batch(query_slice, similarities)``. With ``upper_triangle``,
        it omits the indexed rows before ``query_slice.start``.
        """
        similarity = self.make_node_similarity(measure)

        def compare_batch(start: int, stop: int) -> None:
            first_reference = start if upper_triangle else 0
            similarities = compute_leaf_similarities(
                self.trees, similarity, query_leaves[:, start:stop], self.leaves, first_reference
            )
            store_batch(slice(start, stop), similarities)

        n_queries = query_leaves.shape[1]
        batch_size = N_LANES if n_queries > _MAX_UNBATCHED_QUERIES else 1
        runner.map_chunks(compare_batch, n_queries, batch_size, "Comparing")

    def compute_similarities(
        self, measure: str, query_leaves: np.ndarray, runner: Runner
    ) -> np.ndarray:
        """Compute the similarity, from 0 to 1, of each query to each indexed row.

        ``query_leaves`` is the result of ``apply``. The output has shape (n_queries, n_rows).
        """
        n_queries = query_leaves.shape[1]
        require_memory(
            8 * n_queries * self.n_rows,
            f"A matrix of {n_queries:,} by {self.n_rows:,} rows",
            "Pass fewer rows in each call.",
        )
        matrix = allocate_prefaulted((n_queries, self.n_rows))
        self.compare_in_batches(measure, query_leaves, matrix.__setitem__, runner)
        return matrix
