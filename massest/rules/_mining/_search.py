"""Find the frequent itemsets: choose the algorithm, and run Eclat on threads."""

from dataclasses import replace
from functools import partial

import numpy as np

from massest._utils._memory import require_memory
from massest._utils._parallel import Runner
from massest.rules._mining._baskets import Baskets
from massest.rules._mining._constraints import SearchConstraints, create_prefix_tree
from massest.rules._mining._count_distribution import find_itemsets_by_count_distribution
from massest.rules._mining._dataset import Dataset
from massest.rules._mining._eclat import (
    CURSOR_DTYPE,
    STACK_FRAME_DTYPE,
    BasketIndex,
    SearchSettings,
    build_basket_index,
    resume_search,
)
from massest.rules._mining._prefix_tree import MAX_DEPTH, NODE_DTYPE, PERFECT_EXTENSION, PrefixTree
from massest.rules._mining._size_estimate import check_estimated_size, count_rule_extensions

# Operations on a word between two checks for Ctrl-C. A round takes some hundredths of a second.
_OPERATIONS_PER_ROUND = 2**27
# The size of the result is estimated once the search has run for longer than the estimate takes:
# after a fixed number of rounds, plus one for every _ESTIMATE_BASKETS_PER_ROUND baskets.
_MIN_ROUNDS_BEFORE_ESTIMATE = 6
_ESTIMATE_BASKETS_PER_ROUND = 200_000
_N_PROGRESS_STEPS = 50
# The initial sizes of a worker's buffers, which are enough for searches of a few milliseconds.
_INITIAL_NODES = 2**18
_INITIAL_WORDS = 2**17
_GROWTH_FACTOR = 3


def find_frequent_itemsets(
    dataset: Dataset, constraints: SearchConstraints, runner: Runner
) -> PrefixTree:
    """Return the prefix tree of the itemsets that satisfy ``constraints``.

    The itemsets, their counts and their order do not depend on the form of the input or on the
    number of threads.
    """
    tree, item_codes = create_prefix_tree(dataset.items, dataset.item_counts, constraints)
    if dataset.baskets is None:
        nodes = find_itemsets_by_count_distribution(dataset, item_codes, tree, constraints)
    else:
        nodes = _EclatSearch(dataset.baskets, item_codes, tree, constraints, runner).run()
    return replace(tree, nodes=nodes)


class _EclatSearch:
    """An Eclat search in which each thread takes every ``n_workers``-th branch of the tree.

    Parameters
    ----------
    baskets : Baskets
    item_codes : ndarray of shape (n_items,)
        The code in ``baskets`` of the item of each rank.
    tree : PrefixTree
        The result of ``create_prefix_tree``, which has no nodes yet.
    constraints : SearchConstraints
    runner : Runner
    """

    def __init__(
        self,
        baskets: Baskets,
        item_codes: np.ndarray,
        tree: PrefixTree,
        constraints: SearchConstraints,
        runner: Runner,
    ) -> None:
        self.tree = tree
        self.constraints = constraints
        self.verbose = runner.verbose
        self.n_items = len(item_codes)
        self.index = build_basket_index(baskets, item_codes)
        # With a limit on the length or on the sides of a rule, the subtree of a perfect extension
        # differs from the subtrees of its left siblings, so it cannot be omitted.
        n_unrestricted_items = tree.n_consequents - tree.n_consequent_only
        is_condensed = constraints.max_length is None and n_unrestricted_items == self.n_items
        self.settings = SearchSettings(
            min_count=constraints.min_count,
            max_length=tree.max_length,
            n_terminal_items=constraints.count_terminal_items(tree),
            n_consequents=tree.n_consequents,
            is_condensed=is_condensed,
            n_workers=max(1, min(runner.n_threads, self.n_items)),
        )
        item_counts = baskets.item_counts[item_codes]
        self.top_nodes = _create_top_nodes(item_counts, len(baskets), is_condensed)
        self.workers = [
            _Worker(self.top_nodes, first_branch=self.n_items - 1 - worker_index)
            for worker_index in range(self.settings.n_workers)
        ]
        self.n_rounds = 0
        self.estimate_round = (
            _MIN_ROUNDS_BEFORE_ESTIMATE + len(baskets) // _ESTIMATE_BASKETS_PER_ROUND
        )

    def run(self) -> np.ndarray:
        """Search all branches, and return the nodes of the prefix tree."""
        if self.tree.max_length > 1:
            n_steps = _N_PROGRESS_STEPS if self.verbose else 1
            branches_per_step = max(1, self.n_items // n_steps)
            Runner(1, self.verbose).map_chunks(
                self._search_branches, self.n_items, branches_per_step, "Finding itemsets"
            )
        return self._merge_nodes()

    def _search_branches(self, start: int, stop: int) -> None:
        """Run rounds until the branches ``start:stop``, counted from the highest rank, are done."""
        min_rank = max(self.n_items - stop, self.settings.n_terminal_items)
        while not all(worker.has_finished(min_rank) for worker in self.workers):
            self._run_round(
                [worker for worker in self.workers if not worker.has_finished(min_rank)]
            )

    def _run_round(self, workers: list["_Worker"]) -> None:
        """Let each worker search for one round on its own thread, and check the size limits."""

        def resume_worker(worker_index: int, _: int) -> None:
            workers[worker_index].resume(self.index, self.settings)

        Runner(len(workers)).map_chunks(resume_worker, len(workers), 1, "")
        n_new_nodes = sum(worker.n_nodes - len(self.top_nodes) for worker in self.workers)
        self.constraints.check_node_count(self.n_items + n_new_nodes)
        self.n_rounds += 1
        if self.n_rounds == self.estimate_round:
            count_extensions = partial(count_rule_extensions, self.index)
            check_estimated_size(count_extensions, self.tree, self.constraints)

    def _merge_nodes(self) -> np.ndarray:
        """Concatenate the nodes of all workers into one tree, and adjust the child indices."""
        n_top_nodes = len(self.top_nodes)
        node_arrays = [self.top_nodes]
        offset = 0
        for worker_index, worker in enumerate(self.workers):
            nodes = worker.nodes[: worker.n_nodes]
            if offset:
                first_children = nodes["first_child"]
                first_children[first_children >= n_top_nodes] += offset
            branch_nodes = slice(n_top_nodes - 1 - worker_index, 0, -len(self.workers))
            self.top_nodes[branch_nodes] = nodes[branch_nodes]
            node_arrays.append(nodes[n_top_nodes:])
            offset += worker.n_nodes - n_top_nodes
        # NumPy copies records field by field, which is several times slower than copying bytes.
        return np.concatenate([nodes.view(np.uint8) for nodes in node_arrays]).view(NODE_DTYPE)


class _Worker:
    """The state of one thread's part of the search. See ``resume_search`` for the arrays."""

    def __init__(self, top_nodes: np.ndarray, first_branch: int) -> None:
        self.cursor = np.zeros(1, CURSOR_DTYPE)
        self.cursor["next_branch"] = first_branch
        self.cursor["n_nodes"] = len(top_nodes)
        self.stack = np.zeros(MAX_DEPTH, STACK_FRAME_DTYPE)
        self.nodes = np.empty(len(top_nodes) + _INITIAL_NODES, NODE_DTYPE)
        self.nodes[: len(top_nodes)] = top_nodes
        self.bitsets = np.empty(_INITIAL_WORDS, np.uint64)
        self.item_buffer = np.empty(len(top_nodes), np.int64)

    @property
    def n_nodes(self) -> int:
        return int(self.cursor[0]["n_nodes"])

    def has_finished(self, min_rank: int) -> bool:
        """Return whether this worker has searched all its branches of rank >= ``min_rank``."""
        return self.cursor[0]["depth"] == 0 and self.cursor[0]["next_branch"] < min_rank

    def resume(self, index: BasketIndex, settings: SearchSettings) -> None:
        """Enlarge the buffers if necessary, and search for one round."""
        self.nodes = _ensure_capacity(self.nodes, self.n_nodes + len(self.item_buffer))
        self.bitsets = _ensure_capacity(self.bitsets, int(self.cursor[0]["required_words"]))
        resume_search(
            index,
            settings,
            _OPERATIONS_PER_ROUND,
            self.cursor,
            self.stack,
            self.nodes,
            self.bitsets,
            self.item_buffer,
        )


def _create_top_nodes(item_counts: np.ndarray, n_baskets: int, is_condensed: bool) -> np.ndarray:
    """Create the root of the prefix tree, followed by one childless node for each item."""
    n_items = len(item_counts)
    nodes = np.zeros(n_items + 1, NODE_DTYPE)
    nodes["item_rank"] = np.arange(-1, n_items)
    nodes["count"] = np.append(n_baskets, item_counts)
    nodes["first_child"] = 1
    if is_condensed:
        nodes["n_children"][nodes["count"] == n_baskets] = PERFECT_EXTENSION
    nodes["n_children"][0] = n_items
    return nodes


def _ensure_capacity(buffer: np.ndarray, size: int) -> np.ndarray:
    """Return the 1-D ``buffer`` if it has at least ``size`` elements, or else a larger copy."""
    if size <= len(buffer):
        return buffer
    capacity = _GROWTH_FACTOR * size
    # The nodes are copied once more when the search ends.
    require_memory(2 * capacity * buffer.itemsize, "The frequent itemsets", "Raise min_support.")
    larger_buffer = np.empty(capacity, buffer.dtype)
    larger_buffer.view(np.uint8)[: buffer.nbytes] = buffer.view(np.uint8)
    return larger_buffer
